//! The new file, and its words as atomics.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, Read};
use std::ops::Deref;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::fs::{FallocateFlags, FlockOperation};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use crate::format::EXTENSION;

pub(crate) struct Mapping {
    map: MmapRaw,
    pub path: PathBuf,
    /// Whether the file system granted the lock that tells readers that this process lives.
    pub locked: bool,
    /// Closing it would release the lock.
    _file: File,
}

impl Mapping {
    /// Makes a zeroed file named after `stem`, with all its blocks reserved: a store into a hole on a full disk would
    /// be a SIGBUS.
    pub fn create(directory: &Path, stem: &str, bytes: usize) -> io::Result<Self> {
        // Growing a file past the limit raises SIGXFSZ, which would end the job.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < bytes as u64) {
            return Err(Errno::FBIG.into());
        }
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        let (file, path) = create_unused(directory, stem)?;
        Self::map(file, path.clone(), bytes).inspect_err(|_| drop(std::fs::remove_file(&path)))
    }

    fn map(opened: File, path: PathBuf, bytes: usize) -> io::Result<Self> {
        // With a standard stream closed the file would take its number, and receive the program's output.
        let mut file = File::from(rustix::io::fcntl_dupfd_cloexec(&opened, 3)?);
        drop(opened);
        if rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, bytes as u64).is_err() {
            io::copy(&mut io::repeat(0).take(bytes as u64), &mut file)?;
            // A network file system reports a lack of space only now.
            file.sync_data()?;
        }
        // Unlike flock, this kind of lock is not inherited by a child that outlives the rank.
        let locked = rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive).is_ok();
        let map = MmapOptions::new().len(bytes).map_raw(&file)?;
        // Takes the page faults now and not in the program's calls. Older kernels decline.
        let _ = map.advise(Advice::PopulateWrite);
        Ok(Self { map, path, locked, _file: file })
    }

    pub fn sync(&self) {
        // A failure leaves the pages dirty, for the next try or the kernel.
        let _ = self.map.flush();
    }

    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, writable, lives as long as `self` and is only accessed as atomics.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr().cast(), self.map.len() / 8) }
    }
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

/// Records of `N` words within a mapping, which it keeps alive.
#[derive(Clone)]
pub(crate) struct Table<const N: usize> {
    records: NonNull<[[AtomicU64; N]]>,
    _mapping: Arc<Mapping>,
}

// SAFETY: a table is a shared reference to atomics, with the owner of their memory.
unsafe impl<const N: usize> Send for Table<N> {}
// SAFETY: as for `Send`.
unsafe impl<const N: usize> Sync for Table<N> {}

impl<const N: usize> Table<N> {
    pub fn new(mapping: &Arc<Mapping>, offset: usize, records: usize) -> Self {
        let records = mapping.words()[offset..][..records * N].as_chunks().0.into();
        Self { records, _mapping: mapping.clone() }
    }
}

impl<const N: usize> Deref for Table<N> {
    type Target = [[AtomicU64; N]];

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        // SAFETY: the pointer came from a reference into `_mapping`, whose memory never moves.
        unsafe { self.records.as_ref() }
    }
}

#[inline(always)]
pub(crate) fn store<const N: usize>(to: &[AtomicU64], words: [u64; N]) {
    for (cell, word) in to.iter().zip(words) {
        cell.store(word, Relaxed);
    }
}
