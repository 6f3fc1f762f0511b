//! The layout of the node's memory: for each rank a home with its [`Desk`], its inbound rings and its slots.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU64};

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::fs::{FallocateFlags, MemfdFlags};
use rustix::process::{Resource, getrlimit};

use crate::endpoint::Channel;
use crate::{Apart, Bell, Board, Node, Summons};

/// What a rank shows to all its peers.
#[repr(C)]
pub struct Desk {
    pub bell: Apart<Bell>,
    pub summons: Apart<Summons>,
    pub left: Apart<AtomicBool>,
    pub board: Apart<Board>,
    pub notes: [AtomicU64; Node::NOTES],
}

/// The sizes that follow from the number of ranks.
#[derive(Clone, Copy)]
pub struct Geometry {
    ranks: usize,
    pub slot_bytes: usize,
    /// The slots that one peer may hold. A rank owns that many for each peer, so it never runs out.
    pub quota: u32,
}

impl Geometry {
    /// A rank's slots take about this much on a large node, where they shrink to fit.
    const POOL_BYTES: usize = 4 << 20;
    /// Staggers the slots, so that their first lines fall into different cache sets.
    const STAGGER: usize = 1152;
    /// The largest page size in use, so that homes never share a page.
    const PAGE: usize = 64 << 10;

    fn new(ranks: usize) -> Self {
        let quota = if ranks <= 8 { 8 } else { 4 };
        let slot_bytes = (Self::POOL_BYTES / (quota * ranks.next_power_of_two())).clamp(2 << 10, 64 << 10);
        Self { ranks, slot_bytes, quota: quota as u32 }
    }

    pub fn slots(&self) -> usize {
        self.quota as usize * (self.ranks - 1)
    }

    #[inline]
    pub fn slot_stride(&self) -> usize {
        self.slot_bytes + Self::STAGGER
    }

    fn pool_offset(&self) -> usize {
        size_of::<Desk>() + self.ranks * size_of::<Channel>()
    }

    fn home_bytes(&self) -> usize {
        (self.pool_offset() + self.slots() * self.slot_stride()).next_multiple_of(Self::PAGE)
    }
}

/// The mapped memory. It never has a name, takes no room in /dev/shm, and goes with the last process that has it.
pub struct Region {
    file: OwnedFd,
    map: MmapRaw,
    home_bytes: usize,
    pub geometry: Geometry,
}

impl Region {
    /// Makes the file, all zeros, for the ranks to map.
    pub fn create(ranks: usize) -> io::Result<OwnedFd> {
        let file = rustix::fs::memfd_create(c"allround", MemfdFlags::CLOEXEC)?;
        let bytes = (ranks * Geometry::new(ranks).home_bytes()) as u64;
        // Going past the limit would raise SIGXFSZ.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < bytes) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        rustix::fs::ftruncate(&file, bytes)?;
        Ok(file)
    }

    pub fn map(file: OwnedFd, ranks: usize) -> io::Result<Self> {
        let geometry = Geometry::new(ranks);
        let home_bytes = geometry.home_bytes();
        let map = MmapOptions::new().len(ranks * home_bytes).map_raw(&file)?;
        let _ = map.advise(Advice::DontDump);
        Ok(Self { file, map, home_bytes, geometry })
    }

    /// Gives a home its pages, on the caller's NUMA node, so that touching them can never raise SIGBUS.
    pub fn reserve(&self, rank: u32) -> io::Result<()> {
        let (start, bytes) = (u64::from(rank) * self.home_bytes as u64, self.home_bytes as u64);
        Ok(rustix::io::retry_on_intr(|| rustix::fs::fallocate(&self.file, FallocateFlags::empty(), start, bytes))?)
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    #[inline]
    fn home(&self, rank: u32) -> *mut u8 {
        assert!((rank as usize) < self.geometry.ranks);
        self.map.as_mut_ptr().wrapping_add(rank as usize * self.home_bytes)
    }

    #[inline]
    pub fn desk(&self, rank: u32) -> &Desk {
        // SAFETY: a home is page-aligned and starts with a desk, which is all atomics and valid as zeros.
        unsafe { &*self.home(rank).cast() }
    }

    /// The ring lies in its reader's home, since the reader polls it.
    pub fn channel(&self, from: u32, to: u32) -> *const Channel {
        self.home(to).wrapping_add(size_of::<Desk>() + from as usize * size_of::<Channel>()).cast()
    }

    pub fn pool(&self, rank: u32) -> *mut u8 {
        self.home(rank).wrapping_add(self.geometry.pool_offset())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_needs_a_few_megabytes_on_any_node() {
        for ranks in 1..=256 {
            let geometry = Geometry::new(ranks);
            assert!(geometry.home_bytes() <= 6 << 20, "{ranks} ranks");
            assert_eq!(geometry.pool_offset() % 128, 0);
        }
        assert!(Geometry::new(crate::MAX_RANKS as usize).slots() < usize::from(u16::MAX));
    }
}
