//! The members of an Open MPI group, read from the group itself.
//!
//! Open MPI's `MPI_Group_translate_ranks` searches the other group for each rank, and none of its other calls can
//! order processes, so through its interface a communicator of 100,000 ranks would take many seconds. Versions 4 to 6
//! lay a group out alike. A build that does not, such as one for debugging, fails the checks here.

use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering::Acquire};

/// The start of `ompi_group_t`.
#[repr(C)]
pub struct Group {
    pub object: [usize; 2],
    pub size: c_int,
    pub own_rank: c_int,
    pub fortran_handle: c_int,
    /// For each member, the address of its `ompi_proc_t`, or until it has one, its name with the lowest bit set.
    pub processes: *const AtomicUsize,
    pub flags: u32,
}

/// The flag of a group that lists its members, as all do unless Open MPI was built with sparse groups.
pub const DENSE: u32 = 4;

/// The start of `ompi_proc_t`.
#[repr(C)]
pub struct Process {
    pub list_item: [usize; 5],
    pub name: Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Name {
    pub job: u32,
    /// In the job's world.
    pub rank: u32,
}

impl Name {
    fn unpack(word: usize) -> Self {
        Self { job: (word & 0xffff_0000 | word >> 1 & 0x7fff) as u32, rank: (word >> 32) as u32 }
    }
}

impl Group {
    /// The name of each member. `None` unless the fields hold what MPI says of the group.
    ///
    /// # Safety
    /// This is a live group of Open MPI.
    pub unsafe fn names(&self, size: c_int, own_rank: c_int) -> Option<impl Iterator<Item = Name>> {
        if (self.size, self.own_rank) != (size, own_rank) || self.flags & DENSE == 0 || self.processes.is_null() {
            return None;
        }
        // SAFETY: a dense group has a word for each member, which Open MPI only replaces atomically.
        let words = unsafe { std::slice::from_raw_parts(self.processes, size as usize) };
        Some(words.iter().map(|word| match word.load(Acquire) {
            word if word & 1 == 1 || word == 0 => Name::unpack(word),
            // SAFETY: the group holds a reference to the process.
            address => unsafe { (*std::ptr::with_exposed_provenance::<Process>(address)).name },
        }))
    }
}

/// The job that these names are the world of. Reading the world so proves the layout before anything rests on it.
pub fn job_of_world(names: impl Iterator<Item = Name>) -> Option<u32> {
    let mut names = names.peekable();
    let job = names.peek()?.job;
    names.zip(0..).all(|(name, rank)| name == Name { job, rank }).then_some(job)
}
