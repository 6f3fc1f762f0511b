//! Keeps the program's op and datatype alive while a call of ours may still hand them to the host.
//!
//! An op cannot be duplicated, and a duplicate of a type would run attribute callbacks and reach the op under another
//! handle. So the program's free is put off instead.

use std::collections::hash_map::Entry;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::exclusive::Exclusive;
use crate::host::abi::Handle;
use crate::process;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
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

static IN_USE: Exclusive<FxHashMap<(Object, Handle), Use>> = Exclusive::new(FxHashMap::with_hasher(FxBuildHasher));

/// On an op and a datatype. Dropping the last hold on an object makes the frees that were put off, so it may call the host.
pub struct Hold([Handle; 2]);

impl Hold {
    #[inline(never)]
    pub fn new(handles: [Handle; 2]) -> Self {
        let (hold, mut in_use) = (Self(handles), IN_USE.take());
        hold.objects().into_iter().for_each(|object| in_use.entry(object).or_default().holds += 1);
        hold
    }

    pub fn handles(&self) -> [Handle; 2] {
        self.0
    }

    fn objects(&self) -> [(Object, Handle); 2] {
        [(Object::Op, self.0[0]), (Object::Datatype, self.0[1])]
    }
}

impl Drop for Hold {
    #[inline(never)]
    fn drop(&mut self) {
        let mut in_use = IN_USE.take();
        let frees = self.objects().map(|object| match in_use.entry(object) {
            Entry::Occupied(entry) if entry.get().holds == 1 => entry.remove().frees,
            entry => {
                entry.and_modify(|used| used.holds -= 1);
                0
            }
        });
        drop(in_use);
        for ((object, handle), frees) in self.objects().into_iter().zip(frees) {
            (0..frees).for_each(|_| free(object, handle));
        }
    }
}

/// Whether the object is in use, in which case it will be freed later and the caller must not.
pub fn defer_free(object: Object, handle: Handle) -> bool {
    IN_USE.take().get_mut(&(object, handle)).map(|used| used.frees += 1).is_some()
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
