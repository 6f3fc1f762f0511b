//! The loaded objects, and which of them belong to the host.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub struct Object {
    /// Empty for the program itself.
    pub path: CString,
    span: Range<usize>,
    /// Where the names lie that it exports or imports.
    names: Range<usize>,
}

impl Object {
    pub fn containing(address: usize) -> Option<Self> {
        all().into_iter().find(|object| object.span.contains(&address))
    }

    pub fn contains(&self, address: usize) -> bool {
        self.span.contains(&address)
    }

    /// Whether it exports or imports this name. It must be loaded for good.
    pub fn mentions(&self, name: &CStr) -> bool {
        let name = name.to_bytes_with_nul();
        // SAFETY: the loader has mapped the table, and a range that is not empty lies within the object.
        !self.names.is_empty()
            && unsafe { std::slice::from_raw_parts(self.names.start as *const u8, self.names.len()) }
                .windows(name.len())
                .any(|window| window == name)
    }

    fn name(&self) -> &[u8] {
        self.path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    /// With links resolved, since a program may have opened plain `libmpi.so`.
    pub fn file_name(&self) -> String {
        let path = Path::new(OsStr::from_bytes(self.path.to_bytes()));
        let path = path.canonicalize().unwrap_or_else(|_| path.into());
        path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

fn all() -> Vec<Object> {
    unsafe extern "C" fn collect(info: *mut libc::dl_phdr_info, _size: usize, objects: *mut c_void) -> c_int {
        // SAFETY: the loader describes an object that stays loaded during the call, and `objects` is our vector.
        let (info, objects) = unsafe { (&*info, &mut *objects.cast::<Vec<Object>>()) };
        // SAFETY: as above.
        let (path, headers) = unsafe {
            let path = if info.dlpi_name.is_null() { c"" } else { CStr::from_ptr(info.dlpi_name) };
            (path, std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()))
        };
        let segments = headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        let start = segments.clone().map(|header| header.p_vaddr).min().unwrap_or(0);
        let end = segments.map(|header| header.p_vaddr + header.p_memsz).max().unwrap_or(0);
        let span = info.dlpi_addr.wrapping_add(start) as usize..info.dlpi_addr.wrapping_add(end) as usize;
        let dynamic = headers.iter().find(|header| header.p_type == libc::PT_DYNAMIC);
        // SAFETY: as above.
        let names = dynamic.and_then(|header| unsafe { string_table(info.dlpi_addr as usize, header, &span) });
        objects.push(Object { path: path.into(), span, names: names.unwrap_or_default() });
        0
    }
    let mut objects: Vec<Object> = Vec::new();
    // SAFETY: the callback takes this vector.
    unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut objects).cast()) };
    objects
}

/// # Safety
/// `header` is the dynamic segment of an object that is loaded at `base`, and takes up `span`.
unsafe fn string_table(base: usize, header: &libc::Elf64_Phdr, span: &Range<usize>) -> Option<Range<usize>> {
    const DT_STRTAB: usize = 5;
    const DT_STRSZ: usize = 10;
    let start = base.wrapping_add(header.p_vaddr as usize) as *const [usize; 2];
    // SAFETY: the caller's promise. The segment is a list of tags with their values.
    let entries = unsafe { std::slice::from_raw_parts(start, header.p_memsz as usize / size_of::<[usize; 2]>()) };
    let value = |wanted| entries.iter().find(|[tag, _]| *tag == wanted).map(|&[_, value]| value);
    // The loader relocates the entry only where the segment is writable.
    let table = value(DT_STRTAB).map(|table| if span.contains(&table) { table } else { base.wrapping_add(table) })?;
    Some(table..table.checked_add(value(DT_STRSZ)?)?)
        .filter(|table| span.contains(&table.start) && table.end <= span.end)
}

/// A symbol of any loaded object. Those that lack it can still be unloaded afterwards.
pub fn find_anywhere(name: &CStr) -> Option<*mut c_void> {
    paths().iter().find_map(|path| {
        let scope = super::reopen(path)?;
        super::symbol(scope, name).or_else(|| {
            // SAFETY: it was opened above, and nothing of it has been kept.
            unsafe { libc::dlclose(scope) };
            None
        })
    })
}

pub fn paths() -> Vec<CString> {
    all().into_iter().map(|object| object.path).collect()
}

/// Whether code at this address works for the host: its main library, a component, or this library, to which a
/// host function's tail call returns. The Fortran and C++ bindings work for the program.
#[inline]
pub fn is_internal(address: usize) -> bool {
    role(address) == INTERNAL
}

/// Whether code at this address is the host's Fortran or C++ binding.
pub fn is_binding(address: usize) -> bool {
    role(address) == BINDING
}

const INTERNAL: usize = 1;
const BINDING: usize = 2;

#[inline]
fn role(address: usize) -> usize {
    /// A page number, and the answer for it in the lowest two bits. Components are loaded at any time.
    static ANSWERS: [AtomicUsize; 512] = [const { AtomicUsize::new(0) }; 512];
    let page = address >> 12;
    let slot = &ANSWERS[page % ANSWERS.len()];
    let mut answer = slot.load(Relaxed);
    if answer >> 2 != page {
        answer = page << 2 | classify(address);
        slot.store(answer, Relaxed);
    }
    answer & 3
}

#[cold]
fn classify(address: usize) -> usize {
    const COMPONENTS: [&str; 5] = ["mca_", "libmca_", "libopen-pal", "libopen_mpi", "libompi_"];
    const BINDINGS: [&str; 5] = ["libmpi_mpifh", "libmpi_usempi", "libmpifort", "libmpichfort", "libmpi_cxx"];
    let Some(object) = Object::containing(address) else { return 0 };
    let is_among = |prefixes: [&str; 5]| prefixes.iter().any(|prefix| object.name().starts_with(prefix.as_bytes()));
    let is_host = super::LIBRARY.get().is_some_and(|host| host.object.contains(address));
    if is_host || object.contains(classify as *const () as usize) || is_among(COMPONENTS) {
        INTERNAL
    } else {
        BINDING * usize::from(is_among(BINDINGS))
    }
}
