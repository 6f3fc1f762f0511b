//! Keeps the program's op and datatype alive while a call of ours may still hand them to the host.
//!
//! An op cannot be duplicated, and a duplicate of a type would run attribute callbacks and reach the op under another
//! handle. So the program's free is put off instead.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::host::abi::Handle;
use crate::process;
use allround_guest::lock;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Object {
    Op,
    Datatype,
}

#[derive(Default)]
struct Use {
    holds: usize,
    /// MPICH hands out the same handle for each reference to a type, so there may be several.
    frees: usize,
}

static IN_USE: Mutex<BTreeMap<(Object, usize), Use>> = Mutex::new(BTreeMap::new());
/// How many there are of all objects. The program orders a free after the calls that use its object have begun.
static HOLDS: AtomicUsize = AtomicUsize::new(0);

/// Dropping the last hold on an object makes the frees that were put off, so it may call the host.
pub struct Hold(Object, Handle);

impl Hold {
    pub fn new(object: Object, handle: Handle) -> Self {
        HOLDS.fetch_add(1, Relaxed);
        lock(&IN_USE).entry((object, handle.0)).or_default().holds += 1;
        Self(object, handle)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let Self(object, handle) = *self;
        let frees = match lock(&IN_USE).entry((object, handle.0)) {
            Entry::Occupied(entry) if entry.get().holds == 1 => entry.remove().frees,
            entry => {
                entry.and_modify(|used| used.holds -= 1);
                0
            }
        };
        HOLDS.fetch_sub(1, Relaxed);
        (0..frees).for_each(|_| free(object, handle));
    }
}

/// Whether the object is in use, in which case it will be freed later and the caller must not.
pub fn defer_free(object: Object, handle: Handle) -> bool {
    HOLDS.load(Relaxed) != 0 && lock(&IN_USE).get_mut(&(object, handle.0)).map(|used| used.frees += 1).is_some()
}

fn free(object: Object, mut handle: Handle) {
    // A request that the program never freed may outlast MPI.
    if process::private_comm().is_none() {
        return;
    }
    // SAFETY: the program asked for this free, and no call of ours will use the object again.
    unsafe {
        match object {
            Object::Op => host!(Op_free(&mut handle)),
            Object::Datatype => host!(Type_free(&mut handle)),
        }
    };
}
