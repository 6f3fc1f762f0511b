//! The new file, and its words as atomics.
//!
//! A store into a mapped file is a SIGBUS if the file system then finds no room for the page. So the file is mapped
//! only where that cannot happen. Elsewhere the words are private memory, and the [watcher](super::watcher) copies them.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io;
use std::ops::{Deref, Range};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::fs::{FallocateFlags, FlockOperation, StatVfs};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::copier::Copier;
use crate::format::EXTENSION;

/// Whether the user allows the file to be mapped.
pub(crate) static IS_WANTED: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("ALLROUND_MAP_RECORDING").is_none_or(|value| value != "0"));

pub(crate) struct Mapping {
    map: MmapRaw,
    /// `None` where the file itself is mapped.
    copier: Option<Copier>,
    pub path: PathBuf,
    /// Whether the file system granted the lock that tells readers that this process lives.
    pub locked: bool,
    /// Closing it would release the lock.
    file: File,
}

impl Mapping {
    /// Makes a zeroed file named after `stem`, without writing to it. Each of the job's `ranks` makes one like it.
    pub fn create(directory: &Path, stem: &str, bytes: usize, ranks: u32) -> io::Result<Self> {
        // Growing a file past the limit raises SIGXFSZ, which would end the job.
        if exceeds_size_limit(bytes) {
            return Err(Errno::FBIG.into());
        }
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        let (file, path) = create_unused(directory, stem)?;
        Self::map(file, path.clone(), bytes, ranks).inspect_err(|_| drop(std::fs::remove_file(&path)))
    }

    fn map(opened: File, path: PathBuf, bytes: usize, ranks: u32) -> io::Result<Self> {
        // With a standard stream closed the file would take its number, and receive the program's output.
        let file = File::from(rustix::io::fcntl_dupfd_cloexec(&opened, 3)?);
        drop(opened);
        // Unlike flock, this kind of lock is not inherited by a child that outlives the rank.
        let locked = rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive).is_ok();
        if may_be_mapped(&file) && reserve(&file, bytes as u64, ranks) {
            let map = MmapOptions::new().len(bytes).map_raw(&file)?;
            // Reading ahead makes large folios, and one store then dirties a whole one.
            let _ = map.advise(Advice::Random);
            return Ok(Self { map, copier: None, path, locked, file });
        }
        file.set_len(0)?;
        file.set_len(bytes as u64)?;
        Ok(Self { map: private_memory(bytes)?, copier: Some(Copier::new(bytes)?), path, locked, file })
    }

    pub fn is_copied(&self) -> bool {
        self.copier.is_some()
    }

    /// Brings the file up to date for readers on this host. It allocates nothing.
    pub fn write_out(&self) -> io::Result<()> {
        match &self.copier {
            // The program may have lowered the limit since.
            Some(_) if exceeds_size_limit(self.map.len()) => Err(Errno::FBIG.into()),
            Some(copier) => copier.copy(self.words(), &self.file),
            None => Ok(()),
        }
    }

    /// Takes now the page faults that the first stores to these words would take.
    pub fn prefault(&self, words: Range<usize>) {
        // Before Linux 5.14 this fails, and the stores take them.
        let _ = self.map.advise_range(Advice::PopulateWrite, 8 * words.start, 8 * words.len());
    }

    /// Sends what has been written to the disk or the server.
    pub fn sync(&self) {
        // A failure leaves the pages dirty, for the next try or the kernel.
        let _ = self.file.sync_data();
    }

    fn words(&self) -> &[AtomicU64] {
        words_of(&self.map)
    }
}

/// Whether a store never needs room once the file's blocks are reserved.
///
/// That holds on tmpfs and on ext4, which overwrites in place and keeps a reserve for marking blocks as written. Btrfs
/// and ZFS copy on write, and so does XFS after a plain `cp` has shared the blocks. An overlay may lie on any of them,
/// and a network file system asks its server.
fn may_be_mapped(file: &File) -> bool {
    let kind = rustix::fs::fstatfs(file).map(|system| system.f_type);
    *IS_WANTED && kind.is_ok_and(|kind| kind == libc::EXT4_SUPER_MAGIC || kind == libc::TMPFS_MAGIC)
}

/// Reserves the file's blocks if half of the free room would hold the files of all ranks on this host.
///
/// A reservation that fails has taken all the room for a moment, and a write of another rank or of the program may
/// have failed with it.
fn reserve(file: &File, bytes: u64, ranks: u32) -> bool {
    const MOST_RANKS_ON_A_HOST: u32 = 256;
    let wanted = 2 * bytes * u64::from(ranks.min(MOST_RANKS_ON_A_HOST));
    // A tmpfs without a limit says that it has no blocks.
    let has_room = |it: StatVfs| it.f_blocks == 0 || it.f_bavail.saturating_mul(it.f_frsize) >= wanted;
    rustix::fs::fstatvfs(file).is_ok_and(has_room)
        && rustix::fs::fallocate(file, FallocateFlags::empty(), 0, bytes).is_ok()
}

fn exceeds_size_limit(bytes: usize) -> bool {
    getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < bytes as u64)
}

fn private_memory(bytes: usize) -> io::Result<MmapRaw> {
    let map = MmapOptions::new().len(bytes).map_anon()?;
    // Most of it stays untouched, and so takes no memory.
    let _ = map.advise(Advice::NoHugePage);
    Ok(map.into())
}

fn words_of(map: &MmapRaw) -> &[AtomicU64] {
    // SAFETY: the mapping is page-aligned, writable, outlives the result and is only accessed as atomics.
    unsafe { std::slice::from_raw_parts(map.as_ptr().cast(), map.len() / 8) }
}

fn create_unused(directory: &Path, stem: &str) -> io::Result<(File, PathBuf)> {
    let mut path = directory.join(format!("{stem}.{EXTENSION}"));
    for attempt in 2.. {
        match OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                path = directory.join(format!("{stem}-{attempt}.{EXTENSION}"));
            }
            result => return result.map(|file| (file, path)),
        }
    }
    Err(io::ErrorKind::AlreadyExists.into())
}

/// Atomics within a mapping, which it keeps alive.
pub(crate) struct View<T: ?Sized> {
    part: NonNull<T>,
    owner: Arc<dyn Send + Sync>,
}

/// Records of `N` words.
pub(crate) type Table<const N: usize> = View<[[AtomicU64; N]]>;

// SAFETY: a view is a shared reference, with the owner of its memory.
unsafe impl<T: ?Sized + Sync> Send for View<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: ?Sized + Sync> Sync for View<T> {}

impl<const N: usize> Table<N> {
    pub fn new(mapping: &Arc<Mapping>, offset: usize, records: usize) -> Self {
        let part = mapping.words()[offset..][..records * N].as_chunks().0.into();
        Self { part, owner: mapping.clone() }
    }

    /// Zeroed records that are no part of the file. Only those that are used take memory.
    pub fn private(records: usize) -> io::Result<Self> {
        let map = Arc::new(private_memory(8 * N * records.max(1))?);
        Ok(Self { part: words_of(&map)[..records * N].as_chunks().0.into(), owner: map })
    }
}

impl<T: ?Sized> View<T> {
    /// A part of it, such as one whose length is known when compiling and need not be checked at each use.
    pub fn part<U: ?Sized>(&self, select: impl FnOnce(&T) -> &U) -> View<U> {
        View { part: select(self).into(), owner: self.owner.clone() }
    }
}

impl<T: ?Sized> Clone for View<T> {
    fn clone(&self) -> Self {
        self.part(|whole| whole)
    }
}

impl<T: ?Sized> Deref for View<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the pointer came from a reference that lasts as long as `owner`, whose memory never moves.
        unsafe { self.part.as_ref() }
    }
}

/// The first `M` records of a table, or else as many that are no part of the file.
pub(crate) fn first_or_private<const N: usize, const M: usize>(
    table: &Table<N>,
) -> io::Result<View<[[AtomicU64; N]; M]>> {
    let table = if table.len() < M { &Table::private(M)? } else { table };
    Ok(table.part(|records| &records.as_chunks().0[0]))
}

/// `M` records that are no part of the file.
pub(crate) fn private_array<const N: usize, const M: usize>() -> io::Result<View<[[AtomicU64; N]; M]>> {
    first_or_private(&Table::private(M)?)
}

#[inline(always)]
pub(crate) fn store<const N: usize>(to: &[AtomicU64], words: [u64; N]) {
    for (cell, word) in to.iter().zip(words) {
        cell.store(word, Relaxed);
    }
}
