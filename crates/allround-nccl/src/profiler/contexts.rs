//! One context for each communicator of each rank. Callbacks find it without a lock, even while it is being freed.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock};

use allround_record::nccl::{CommunicatorRef, Recorder};

use super::groups::Batch;
use super::handle::Handle;
use crate::abi::Opaque;
use crate::process;
use allround_guest::lock;

/// At one time.
pub const MOST: usize = 4096;

#[derive(Default)]
struct Entry {
    /// The handle that names it, or 0.
    handle: AtomicUsize,
    communicator: [AtomicU64; 3],
    has_graphs: AtomicBool,
    may_lag: AtomicBool,
    last_call: AtomicU64,
    batch_owner: AtomicUsize,
    batch: Mutex<Batch>,
}

static ENTRIES: OnceLock<Box<[Entry]>> = OnceLock::new();

#[derive(Clone, Copy)]
pub struct Context {
    pub handle: Opaque,
    pub recording: u8,
    pub recorder: &'static Recorder,
    pub communicator: CommunicatorRef,
    entry: &'static Entry,
}

impl Context {
    /// `None` if all are in use.
    pub fn add(recording: u8, communicator: CommunicatorRef) -> Option<Opaque> {
        static NEXT: Mutex<u32> = Mutex::new(0);
        let (entries, mut next) = (ENTRIES.get_or_init(|| (0..MOST).map(|_| Entry::default()).collect()), lock(&NEXT));
        let entry = |number: u32| &entries[number as usize % MOST];
        let mut numbers = (0..MOST as u32).map(|step| next.wrapping_add(step));
        let number = numbers.find(|number| entry(*number).handle.load(Relaxed) == 0)?;
        *next = number.wrapping_add(1);
        let (entry, handle) = (entry(number), Handle::Context { recording, number }.pack());
        entry.communicator.iter().zip(communicator.to_words()).for_each(|(cell, word)| cell.store(word, Relaxed));
        entry.has_graphs.store(false, Relaxed);
        entry.may_lag.store(false, Relaxed);
        entry.batch_owner.store(0, Relaxed);
        // Pairs with the acquire in `find`.
        entry.handle.store(handle, Release);
        Some(handle)
    }

    /// `None` for one that is stale or foreign.
    #[inline(always)]
    pub fn find(handle: Opaque) -> Option<Self> {
        let Some(Handle::Context { recording, number }) = Handle::unpack(handle) else { return None };
        let entry = ENTRIES.get()?.get(number as usize % MOST).filter(|entry| entry.handle.load(Acquire) == handle)?;
        let communicator = CommunicatorRef::from_words(entry.communicator.each_ref().map(|word| word.load(Relaxed)));
        Some(Self { handle, recording, recorder: &process::recording(recording)?.recorder, communicator, entry })
    }

    pub fn remove(self) {
        self.entry.handle.store(0, Relaxed);
    }

    /// The thread whose group has the batch, or 0.
    pub fn batch_owner(self) -> &'static AtomicUsize {
        &self.entry.batch_owner
    }

    pub fn batch(self) -> &'static Mutex<Batch> {
        &self.entry.batch
    }

    /// Whether it has had a call after which NCCL's count of its kernels may differ from the GPU's.
    pub fn may_lag(self) -> &'static AtomicBool {
        &self.entry.may_lag
    }

    /// When a send or receive was last called.
    pub fn last_call(self) -> &'static AtomicU64 {
        &self.entry.last_call
    }

    /// Whether any of its calls was captured in a CUDA graph.
    pub fn has_graphs(self) -> &'static AtomicBool {
        &self.entry.has_graphs
    }
}
