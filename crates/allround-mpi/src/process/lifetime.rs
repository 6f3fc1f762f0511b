//! Learns from the host itself when an object ends, since a free may pass us by: Julia calls MPI through a `dlopen`
//! handle. The host gives the handle to its very next object, so nothing that we know of the old one may stay.
//!
//! Each object that we know carries an attribute of ours, whose delete callback the host calls.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use super::Anchor;
use crate::host::Argument;
use crate::host::abi::{Handle, SUCCESS};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Its duplicates are watched too, also those that may not be touched until a request completes.
    Communicator,
    Datatype,
    Window,
    /// A request has no attributes. So it is given a datatype of its own, which lasts as long as it does.
    TypeOfRequest,
}

/// The key of each kind's attribute, for one anchor.
pub struct Keys([AtomicI32; 4]);

/// What is told of an object's end, or of that of the request whose type it is.
pub static ON_END: OnceLock<fn(Kind, Handle)> = OnceLock::new();

thread_local! {
    /// The object that this thread is freeing or marking through us, whose callback tells nothing new.
    static HANDLED: Cell<Option<(Kind, Handle)>> = const { Cell::new(None) };
}

type Copy = unsafe extern "C" fn(usize, c_int, usize, usize, *mut usize, *mut c_int) -> c_int;
type Delete = extern "C" fn(usize, c_int, usize, usize) -> c_int;

unsafe extern "C" fn copy(_: usize, _: c_int, kind: usize, value: usize, to: *mut usize, copied: *mut c_int) -> c_int {
    // SAFETY: the host passes both to be filled.
    unsafe {
        to.write(value);
        copied.write((kind == Kind::Communicator as usize).into());
    }
    SUCCESS
}

extern "C" fn delete(object: usize, _: c_int, value: usize, kind: usize) -> c_int {
    let (kind, object) = (Kind::ALL[kind], Handle::from_word(object, false));
    if HANDLED.get() != Some((kind, object)) {
        ON_END.get().inspect(|on_end| on_end(kind, if kind == Kind::TypeOfRequest { Handle(value) } else { object }));
    }
    SUCCESS
}

impl Kind {
    const ALL: [Self; 4] = [Self::Communicator, Self::Datatype, Self::Window, Self::TypeOfRequest];
}

impl Keys {
    pub const fn new() -> Self {
        Self([const { AtomicI32::new(0) }; 4])
    }

    /// # Safety
    /// MPI is running.
    pub unsafe fn create(&self) -> Option<()> {
        let (copy, delete) = (copy as Copy as usize, delete as Delete as usize);
        Kind::ALL.into_iter().try_for_each(|kind| {
            let (key, state) = (self.0[kind as usize].as_ptr(), kind as usize);
            // SAFETY: MPI is running, and the callbacks have MPI's signatures.
            let code = unsafe {
                match kind {
                    Kind::Communicator => host!(Comm_create_keyval(copy, delete, key, state)),
                    Kind::Window => host!(Win_create_keyval(copy, delete, key, state)),
                    Kind::Datatype | Kind::TypeOfRequest => host!(Type_create_keyval(copy, delete, key, state)),
                }
            };
            (code == SUCCESS).then_some(())
        })
    }

    /// # Safety
    /// They have been created, and MPI is still running.
    pub unsafe fn free(&self) {
        let [communicator, datatype, window, of_request] = self.0.each_ref().map(AtomicI32::as_ptr);
        // SAFETY: the keys have been created, and MPI is still running.
        unsafe {
            host!(Comm_free_keyval(communicator));
            host!(Type_free_keyval(datatype));
            host!(Win_free_keyval(window));
            host!(Type_free_keyval(of_request));
        }
    }
}

/// Has the host tell of the object's end, along with `value`.
///
/// # Safety
/// The object is valid, and of the anchor's model.
pub unsafe fn watch(anchor: &Anchor, kind: Kind, object: Handle, value: Handle) {
    let key = anchor.keys.0[kind as usize].load(Relaxed);
    // SAFETY: the object is valid, and an open anchor has its keys.
    let set = || unsafe {
        match kind {
            Kind::Communicator => host!(Comm_set_attr(object, key, value)),
            Kind::Window => host!(Win_set_attr(object, key, value)),
            Kind::Datatype | Kind::TypeOfRequest => host!(Type_set_attr(object, key, value)),
        }
    };
    if anchor.comm().is_some() {
        handling(kind, object, set);
    }
}

/// Runs `work`, in which the deletion of this object's attribute is expected.
pub fn handling<R>(kind: Kind, object: Handle, work: impl FnOnce() -> R) -> R {
    struct Restore(Option<(Kind, Handle)>);
    impl Drop for Restore {
        fn drop(&mut self) {
            HANDLED.set(self.0);
        }
    }
    let _restore = Restore(HANDLED.replace(Some((kind, object))));
    work()
}
