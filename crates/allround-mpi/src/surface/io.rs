//! MPI-IO. An open file is recorded as a communicator of its own, since its collective calls have their own order, and
//! its path has totals that outlast it.

use std::ffi::{CStr, c_char, c_int};
use std::sync::Arc;
use std::time::Instant;

use allround_record::{Call, CommunicatorRef, Direction, FileRef, Function, Recorder, mix};

use crate::export::Invocation;
use crate::handle_map::HandleMap;
use crate::host::abi::{Address, Count, Handle, Handles, SUCCESS, Status, Statuses};
use crate::object::comm;
use crate::object::datatype::count::{bytes, fit};
use crate::object::envelope::{Scope, bytes_unless_cancelled, status_or};
use crate::object::request::pending::{self, State};
use crate::process::recorder;
use crate::recording::{leave, site};

/// `MPI_File` is a pointer in every ABI, even where other handles are not.
type FileHandle = usize;

arguments! {
    struct Open { comm: Handle, path: *const c_char, mode: c_int, info: Handle, new: *mut FileHandle }
    struct Close { file: *mut FileHandle }
    struct Delete { path: *const c_char, info: Handle }
    /// Of the calls that move no data. None has more than these words, which are only passed on.
    struct Control { file: FileHandle, a: usize, b: usize, c: usize, d: usize, e: usize }
    struct Access { file: FileHandle, buffer: Address, count: Count, datatype: Handle, status: Statuses }
    struct AccessAt { file: FileHandle, offset: i64, buffer: Address, count: Count, datatype: Handle, status: Statuses }
    struct Post { file: FileHandle, buffer: Address, count: Count, datatype: Handle, request: Handles }
    struct PostAt { file: FileHandle, offset: i64, buffer: Address, count: Count, datatype: Handle, request: Handles }
    struct Begin { file: FileHandle, buffer: Address, count: Count, datatype: Handle }
    struct BeginAt { file: FileHandle, offset: i64, buffer: Address, count: Count, datatype: Handle }
    struct End { file: FileHandle, buffer: Address, status: Statuses }
}

/// The hook of one form of call. A write counts what it was given. A read may meet the end of the file, so it counts
/// what its status says.
macro_rules! hook {
    (control $function:ident) => {
        |call, args| Operation::on(call, Function::$function, args.file).run(None, || call.forward(args))
    };
    (write $function:ident) => {
        hook!(@data $function, |operation, size, call, args| operation.write(size(), || call.forward(args)))
    };
    (read $function:ident) => {
        hook!(@data $function, |operation, size, call, args| {
            operation.read(size(), args.status, |status| call.forward({ args.status = status; args }))
        })
    };
    (post $direction:ident $function:ident) => {
        hook!(@data $function, |operation, size, call, args| {
            operation.post(Direction::$direction, size(), args.request, || call.forward(args))
        })
    };
    (begin_read $function:ident) => {
        hook!(@data $function, |operation, _size, call, args| operation.run(Some(Direction::Read), || call.forward(args)))
    };
    (end_read $function:ident) => {
        |call, args| {
            Operation::on(call, Function::$function, args.file).read(0, args.status, |status| call.forward(End { status, ..args }))
        }
    };
    (end_write $function:ident) => {
        |call, args| Operation::on(call, Function::$function, args.file).run(Some(Direction::Write), || call.forward(args))
    };
    (@data $function:ident, |$operation:ident, $size:ident, $call:ident, $args:ident| $work:expr) => {
        |$call, mut $args| {
            let _type = fit($call, &mut $args.count, &mut $args.datatype);
            let $operation = Operation::on($call, Function::$function, $args.file);
            let (is_known, count, datatype) = ($operation.file.is_some(), $args.count, $args.datatype);
            let $size = || if is_known { bytes(count, datatype) } else { 0 };
            $work
        }
    };
}

surface! {
    File_open: Open => open;
    File_close: Close => close;
    File_delete: Delete => delete;
    File_sync: Control => hook!(end_write FileSync);
    File_set_view: Control => hook!(control FileSetView);
    File_set_size: Control => hook!(control FileSetSize);
    File_preallocate: Control => hook!(control FilePreallocate);
    File_set_info: Control => hook!(control FileSetInfo);
    File_set_atomicity: Control => hook!(control FileSetAtomicity);
    File_get_size: Control => hook!(control FileGetSize);
    File_seek: Control => hook!(control FileSeek);
    File_seek_shared: Control => hook!(control FileSeekShared);
    File_get_position_shared: Control => hook!(control FileGetPositionShared);

    File_read, File_read_c: Access => hook!(read FileRead);
    File_read_all, File_read_all_c: Access => hook!(read FileReadAll);
    File_read_shared, File_read_shared_c: Access => hook!(read FileReadShared);
    File_read_ordered, File_read_ordered_c: Access => hook!(read FileReadOrdered);
    File_read_at, File_read_at_c: AccessAt => hook!(read FileReadAt);
    File_read_at_all, File_read_at_all_c: AccessAt => hook!(read FileReadAtAll);
    File_iread, File_iread_c: Post => hook!(post Read FileIread);
    File_iread_all, File_iread_all_c: Post => hook!(post Read FileIreadAll);
    File_iread_shared, File_iread_shared_c: Post => hook!(post Read FileIreadShared);
    File_iread_at, File_iread_at_c: PostAt => hook!(post Read FileIreadAt);
    File_iread_at_all, File_iread_at_all_c: PostAt => hook!(post Read FileIreadAtAll);
    File_read_all_begin, File_read_all_begin_c: Begin => hook!(begin_read FileReadAllBegin);
    File_read_ordered_begin, File_read_ordered_begin_c: Begin => hook!(begin_read FileReadOrderedBegin);
    File_read_at_all_begin, File_read_at_all_begin_c: BeginAt => hook!(begin_read FileReadAtAllBegin);
    File_read_all_end: End => hook!(end_read FileReadAllEnd);
    File_read_ordered_end: End => hook!(end_read FileReadOrderedEnd);
    File_read_at_all_end: End => hook!(end_read FileReadAtAllEnd);

    File_write, File_write_c: Access => hook!(write FileWrite);
    File_write_all, File_write_all_c: Access => hook!(write FileWriteAll);
    File_write_shared, File_write_shared_c: Access => hook!(write FileWriteShared);
    File_write_ordered, File_write_ordered_c: Access => hook!(write FileWriteOrdered);
    File_write_at, File_write_at_c: AccessAt => hook!(write FileWriteAt);
    File_write_at_all, File_write_at_all_c: AccessAt => hook!(write FileWriteAtAll);
    File_iwrite, File_iwrite_c: Post => hook!(post Write FileIwrite);
    File_iwrite_all, File_iwrite_all_c: Post => hook!(post Write FileIwriteAll);
    File_iwrite_shared, File_iwrite_shared_c: Post => hook!(post Write FileIwriteShared);
    File_iwrite_at, File_iwrite_at_c: PostAt => hook!(post Write FileIwriteAt);
    File_iwrite_at_all, File_iwrite_at_all_c: PostAt => hook!(post Write FileIwriteAtAll);
    File_write_all_begin, File_write_all_begin_c: Begin => hook!(write FileWriteAllBegin);
    File_write_ordered_begin, File_write_ordered_begin_c: Begin => hook!(write FileWriteOrderedBegin);
    File_write_at_all_begin, File_write_at_all_begin_c: BeginAt => hook!(write FileWriteAtAllBegin);
    File_write_all_end: End => hook!(end_write FileWriteAllEnd);
    File_write_ordered_end: End => hook!(end_write FileWriteOrderedEnd);
    File_write_at_all_end: End => hook!(end_write FileWriteAtAllEnd);
}

#[derive(Clone, Copy)]
struct OpenFile {
    totals: FileRef,
    order: CommunicatorRef,
}

static FILES: HandleMap<OpenFile, 256> = HandleMap::new();

/// A call on a file.
struct Operation {
    call: Call,
    /// `None` if nothing is recorded, or the handle is no open file.
    file: Option<(&'static Recorder, FileRef)>,
}

impl Operation {
    /// # Safety
    /// The program passed `handle` to the current call.
    unsafe fn on(call: Invocation, function: Function, handle: FileHandle) -> Self {
        // SAFETY: the program passed the file to the current call: a file is not closed during a call on it.
        let file = unsafe { FILES.get(Handle(handle)) }.copied();
        let communicator = file.map_or(CommunicatorRef::NONE, |file| file.order);
        Self {
            call: Call { communicator, ..Call::new(function, site(call)) },
            file: recorder().zip(file.map(|file| file.totals)),
        }
    }

    /// Records the call as it is described. Its time counts towards the file's bandwidth in this direction.
    fn run(self, direction: Option<Direction>, work: impl FnOnce() -> c_int) -> c_int {
        self.run_numbered(direction, work).0
    }

    /// The same, with its sequence number if it is collective.
    fn run_numbered(self, direction: Option<Direction>, work: impl FnOnce() -> c_int) -> (c_int, Option<u64>) {
        let Some((recorder, file)) = self.file else { return (work(), None) };
        let (mut entered, started) = (recorder.enter(&self.call), Instant::now());
        let (sequence, code) = (entered.sequence(), leave(&mut entered, work()));
        let written = if code == SUCCESS { self.call.sent } else { 0 };
        recorder.count_io(file, direction, 1, written, started.elapsed());
        (code, sequence)
    }

    fn write(self, size: u64, work: impl FnOnce() -> c_int) -> c_int {
        Self { call: Call { size: Some(size), sent: size, ..self.call }, ..self }.run(Some(Direction::Write), work)
    }

    /// # Safety
    /// `status` is the program's argument, and `work` fills the one that it is given if it succeeds.
    unsafe fn read(self, room: u64, status: Statuses, work: impl FnOnce(Statuses) -> c_int) -> c_int {
        let Some((recorder, file)) = self.file else { return work(status) };
        let mut own = Status::default();
        let status = status_or(status, &mut own);
        let (mut entered, started) = (recorder.enter(&Call { received: room, ..self.call }), Instant::now());
        let code = work(status);
        // SAFETY: the status is read only if the call has filled it.
        let read =
            (code == SUCCESS && !status.is_ignored()).then(|| unsafe { bytes_unless_cancelled(status) }.unwrap_or(0));
        match read.and_then(|read| recorder.prepare(&Call { size: Some(read), received: read, ..self.call })) {
            Some(call) => entered.leave_moving(&call.movement),
            None => entered.end(false),
        }
        recorder.count_io(file, Some(Direction::Read), 1, read.unwrap_or(0), started.elapsed());
        code
    }

    /// # Safety
    /// `work` fills `request` if it succeeds.
    unsafe fn post(self, direction: Direction, size: u64, request: Handles, work: impl FnOnce() -> c_int) -> c_int {
        let file = self.file;
        let written = (direction == Direction::Write).then_some(size);
        let call = Call { size: written, sent: written.unwrap_or(0), ..self.call };
        let (code, sequence) = Self { call, file }.run_numbered(Some(direction), work);
        if let (SUCCESS, Some((recorder, file))) = (code, file)
            && let Some(origin) = &recorder.prepare(&call)
        {
            // SAFETY: the call has succeeded, and so filled `request`.
            pending::insert(unsafe { request.get(0) }, &origin.movement, State::of_file(sequence, file, direction));
        }
        code
    }
}

/// # Safety
/// `path` is null or a C string that outlasts the result.
unsafe fn text<'a>(path: *const c_char) -> std::borrow::Cow<'a, str> {
    // SAFETY: it is not null, so it is a C string that outlasts the result.
    if path.is_null() { "".into() } else { unsafe { CStr::from_ptr(path) }.to_string_lossy() }
}

unsafe fn open(call: Invocation, args: Open) -> c_int {
    // SAFETY: the program's own call and arguments. Success fills the handle.
    unsafe {
        let Some(recorder) = recorder() else { return call.forward(args) };
        let path = text(args.path);
        let totals = recorder.file(&path);
        let (mut entered, started) =
            (recorder.enter(&Scope::new(call, Function::FileOpen, args.comm).call), Instant::now());
        let turn = entered.sequence().unwrap_or(0);
        let code = leave(&mut entered, call.forward(args));
        recorder.count_io(totals, None, 1, 0, started.elapsed());
        if code == SUCCESS {
            let order = comm::find(args.comm).map_or(CommunicatorRef::NONE, |comm| {
                recorder.communicator(mix(!comm.recorded.id() ^ mix(turn)), &path, comm.shape.peers())
            });
            FILES.insert(Handle(args.new.read()), Arc::new(OpenFile { totals, order }));
        }
        code
    }
}

unsafe fn close(call: Invocation, args: Close) -> c_int {
    // SAFETY: the program's own call and arguments.
    unsafe {
        let handle = if args.file.is_null() { 0 } else { args.file.read() };
        let operation = Operation::on(call, Function::FileClose, handle);
        let order = operation.call.communicator;
        let code = operation.run(None, || call.forward(args));
        if let (SUCCESS, Some(recorder)) = (code, recorder()) {
            FILES.remove_if(Handle(handle), |file| file.order == order);
            recorder.free(order);
        }
        code
    }
}

unsafe fn delete(call: Invocation, args: Delete) -> c_int {
    // SAFETY: the program's own call and arguments.
    unsafe {
        let file = recorder().map(|recorder| (recorder, recorder.file(&text(args.path))));
        Operation { call: Call::new(Function::FileDelete, site(call)), file }.run(None, || call.forward(args))
    }
}
