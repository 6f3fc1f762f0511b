//! The layout of the node's memory: for each rank a home with its [`Desk`], its inbound rings and its
//! bounce buffers, and after all homes an arena for each.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::fs::{FallocateFlags, MemfdFlags, SeekFrom};
use rustix::process::{Resource, getrlimit};

use crate::endpoint::CellRing;
use crate::{Apart, Board, Doorbell, Node, Wakeup};

/// Whether the kernel grants a page of the file whenever it is first touched.
static OVERCOMMITS: LazyLock<bool> =
    LazyLock::new(|| std::fs::read("/proc/sys/vm/overcommit_memory").is_ok_and(|mode| mode != b"2\n"));

/// What a rank shows to all its peers.
#[repr(C)]
pub struct Desk {
    pub doorbell: Apart<Doorbell>,
    pub wakeup: Apart<Wakeup>,
    pub left: Apart<AtomicBool>,
    pub maps_arenas: Apart<AtomicBool>,
    /// One more than the CPU on which it last waited for long, or 0.
    pub cpu: Apart<AtomicUsize>,
    pub board: Apart<Board>,
    pub notes: [AtomicU64; Node::NOTES],
}

/// The sizes that follow from the number of ranks.
#[derive(Clone, Copy)]
pub struct Geometry {
    ranks: usize,
    /// Of each ring, and so how many tiny messages a sender can be ahead.
    cells: usize,
    /// The small bounce buffers and the large ones.
    pub classes: [Class; 2],
    /// The large buffers that a rank starts with for each peer. A large node has no room for them.
    ping_pong_buffers: usize,
}

/// Bounce buffers of one size.
#[derive(Clone, Copy)]
pub struct Class {
    pub bytes: usize,
    /// How many of them one peer may hold. A rank owns that many for each peer, so it never runs out.
    pub quota: u32,
    stride: usize,
}

impl Geometry {
    /// A rank's large buffers take about this much on a large node, where they shrink to fit.
    const POOL_BYTES: usize = 4 << 20;
    /// Staggers the large buffers, so that their first lines fall into different cache sets.
    const STAGGER: usize = 1152;

    fn new(ranks: usize) -> Self {
        let (quota, ping_pong_buffers) = match ranks {
            ..=8 => (8, 4),
            9..=16 => (8, 3),
            _ => (4, 0),
        };
        let bytes = (Self::POOL_BYTES / (quota * ranks.next_power_of_two())).clamp(2 << 10, 64 << 10);
        let large = Class { bytes, quota: quota as u32, stride: bytes + Self::STAGGER };
        let (cells, small) = match ranks {
            ..=32 => (128, Class { bytes: 512, quota: 64, stride: 512 }),
            _ => (32, Class { bytes: 0, quota: 0, stride: 0 }),
        };
        Self { ranks, cells, classes: [small, large], ping_pong_buffers }
    }

    fn pool_offset(&self) -> usize {
        size_of::<Desk>() + self.ranks * CellRing::bytes(self.cells)
    }

    /// The bytes of a rank's small buffers, large buffers and ping-pong buffers, which lie in that order.
    fn pool_parts(&self) -> [usize; 3] {
        let [small, large] = self.classes;
        let for_each_peer = [
            small.quota as usize * small.stride,
            large.quota as usize * large.stride,
            self.ping_pong_buffers * large.stride,
        ];
        for_each_peer.map(|bytes| bytes * (self.ranks - 1))
    }

    fn home_bytes(&self) -> usize {
        (self.pool_offset() + self.pool_parts().iter().sum::<usize>()).next_multiple_of(Region::PAGE)
    }
}

/// The mapped memory. It never has a name, takes no room in /dev/shm, and goes with the last process that has it.
pub struct Region {
    file: OwnedFd,
    map: MmapRaw,
    home_bytes: usize,
    arena_bytes: u64,
    process: u32,
    pub geometry: Geometry,
}

impl Region {
    /// The largest page size in use, so that no two homes or blocks share a page.
    pub const PAGE: usize = 64 << 10;
    const LARGEST_ARENA: u64 = 1 << 30;
    /// Under `ulimit -v` the homes may take one part in so many. The rest is the program's.
    const LIMIT_SHARE: u64 = 32;

    /// Makes the file, all zeros, for the ranks to map.
    pub fn create(ranks: usize) -> io::Result<OwnedFd> {
        let file = rustix::fs::memfd_create(c"allround", MemfdFlags::CLOEXEC)?;
        let homes = (ranks * Geometry::new(ranks).home_bytes()) as u64;
        // A fork copies what is in the arenas, so together they stay well below the node's memory.
        let memory = rustix::system::sysinfo();
        let share = memory.totalram * u64::from(memory.mem_unit) / (4 * ranks as u64);
        let arenas = ranks as u64 * share.min(Self::LARGEST_ARENA).next_multiple_of(Self::PAGE as u64);
        // Going past the limit would raise SIGXFSZ.
        let limit = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
        let bytes = [homes + arenas, homes].into_iter().find(|&bytes| bytes <= limit);
        rustix::fs::ftruncate(&file, bytes.ok_or(io::ErrorKind::FileTooLarge)?)?;
        Ok(file)
    }

    pub fn map(given: OwnedFd, ranks: usize) -> io::Result<Self> {
        // With a standard stream closed the file may have its number, and would receive the program's output.
        let file = rustix::io::fcntl_dupfd_cloexec(&given, 3)?;
        drop(given);
        let geometry = Geometry::new(ranks);
        let (home_bytes, process) = (geometry.home_bytes(), std::process::id());
        if getrlimit(Resource::As).current.is_some_and(|limit| (ranks * home_bytes) as u64 > limit / Self::LIMIT_SHARE)
        {
            let message = format!("it would take {} MiB of a limited address space", (ranks * home_bytes) >> 20);
            return Err(io::Error::new(io::ErrorKind::OutOfMemory, message));
        }
        let map = MmapOptions::new().len(ranks * home_bytes).map_raw(&file)?;
        let _ = map.advise(Advice::DontDump);
        let arena_bytes = (rustix::fs::fstat(&file)?.st_size as u64 / ranks as u64).saturating_sub(home_bytes as u64);
        Ok(Self { file, map, home_bytes, arena_bytes, process, geometry })
    }

    /// False in a forked child.
    pub fn is_of_this_process(&self) -> bool {
        self.process == std::process::id()
    }

    /// Gives a home's rings their pages, on the caller's NUMA node. Its buffers get theirs when it first writes to them,
    /// unless the kernel could then refuse with SIGBUS.
    pub fn reserve(&self, rank: u32) -> io::Result<()> {
        let bytes = if *OVERCOMMITS { self.geometry.pool_offset() } else { self.home_bytes };
        self.fallocate(FallocateFlags::empty(), u64::from(rank) * self.home_bytes as u64, bytes)
    }

    fn fallocate(&self, flags: FallocateFlags, offset: u64, bytes: usize) -> io::Result<()> {
        Ok(rustix::io::retry_on_intr(|| rustix::fs::fallocate(&self.file, flags, offset, bytes as u64))?)
    }

    /// Where a rank's arena lies in the file. It may be empty.
    pub fn arena(&self, rank: u32) -> Range<u64> {
        let start = self.map.len() as u64 + u64::from(rank) * self.arena_bytes;
        start..start + self.arena_bytes
    }

    /// All arenas, for reading. Where address space is rationed, it is left to the program.
    pub fn map_arenas(&self) -> io::Result<MmapRaw> {
        if getrlimit(Resource::As).current.is_some() {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let mut options = MmapOptions::new();
        options.offset(self.arena(0).start).len(self.geometry.ranks * self.arena_bytes as usize);
        let map = options.map_raw_read_only(&self.file)?;
        let _ = map.advise(Advice::DontDump);
        Ok(map)
    }

    /// Maps part of an arena. Its pages come at their first touch, unless the kernel could then refuse with SIGBUS.
    pub fn map_pages(&self, offset: u64, bytes: usize) -> io::Result<MmapRaw> {
        let map = MmapOptions::new().offset(offset).len(bytes).map_raw(&self.file)?;
        if !*OVERCOMMITS {
            self.fallocate(FallocateFlags::empty(), offset, bytes)?;
        }
        Ok(map)
    }

    /// The parts of a range of the file that have been touched.
    pub fn touched(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let after = move |from| {
            let start = match rustix::fs::seek(&self.file, SeekFrom::Data(from)) {
                Err(rustix::io::Errno::NXIO) => range.end,
                found => found.unwrap_or(from),
            };
            let end =
                || rustix::fs::seek(&self.file, SeekFrom::Hole(start)).map_or(range.end, |end| end.min(range.end));
            (start < range.end).then(|| start..end())
        };
        std::iter::successors(after(range.start), move |part| after(part.end))
    }

    /// Gives pages back to the system, after which they read as zeros.
    pub fn discard(&self, offset: u64, bytes: usize) -> io::Result<()> {
        self.fallocate(FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, bytes)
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
    pub fn channel(&self, from: u32, to: u32) -> *const CellRing {
        let cells = self.geometry.cells;
        CellRing::at(self.home(to).wrapping_add(size_of::<Desk>() + from as usize * CellRing::bytes(cells)), cells)
    }

    pub fn base(&self) -> *mut u8 {
        self.map.as_mut_ptr()
    }

    /// Where one of [`Geometry::pool_parts`] lies.
    fn pool_part(&self, rank: u32, part: usize) -> Range<usize> {
        let parts = self.geometry.pool_parts();
        let start = rank as usize * self.home_bytes + self.geometry.pool_offset() + parts[..part].iter().sum::<usize>();
        start..start + parts[part]
    }

    /// The offsets of a rank's bounce buffers of one class.
    pub fn bounce_buffers(&self, rank: u32, class: usize) -> impl Iterator<Item = usize> {
        self.pool_part(rank, class).step_by(self.geometry.classes[class].stride.max(1))
    }

    /// The offsets of the ping-pong buffers that a rank starts with for `peer`.
    pub fn ping_pong_buffers(&self, rank: u32, peer: u32) -> impl Iterator<Item = usize> {
        let count = if peer == rank { 0 } else { self.geometry.ping_pong_buffers };
        let all = self.pool_part(rank, 2).step_by(self.geometry.classes[1].stride);
        all.skip(count * (peer - u32::from(peer > rank)) as usize).take(count)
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
        let most = crate::MAX_RANKS;
        assert!(Geometry::new(most as usize).classes[1].quota * most < u16::MAX.into());
    }
}
