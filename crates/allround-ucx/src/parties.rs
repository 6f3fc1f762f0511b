//! Which worker or endpoint each handle is. A party gets a place in the file when it is first used, since MPI makes an
//! endpoint to every rank.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use allround_record::ucx::Party;
use allround_record::{CommunicatorRef, Recorder};

use crate::abi::Handle;
use allround_guest::lock;

#[derive(Clone, Copy, Hash)]
pub enum Origin {
    Worker(u64),
    /// An endpoint made from the address of the worker with this id.
    Address(u64),
    Server(SocketAddr),
    Client(SocketAddr),
    /// The n-th endpoint of which nothing is known, such as one that UCX made for replies.
    Unknown(u32),
}

impl Origin {
    fn party(self) -> Party {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        match self {
            Self::Worker(id) => Party::Worker(id),
            Self::Address(to) => Party::Endpoint { to },
            _ => Party::Endpoint { to: hasher.finish() },
        }
    }

    fn name(self) -> String {
        match self {
            Self::Worker(id) => format!("worker {:08x}", id as u32),
            Self::Address(id) => format!("endpoint to worker {:08x}", id as u32),
            Self::Server(socket) => format!("endpoint to {socket}"),
            Self::Client(socket) => format!("endpoint from {socket}"),
            Self::Unknown(number) => format!("endpoint {number}"),
        }
    }
}

/// Changes whenever a handle that threads may remember has lost its meaning.
pub static GENERATION: AtomicU32 = AtomicU32::new(0);

#[derive(Default)]
pub struct Parties {
    book: Mutex<Book>,
}

#[derive(Default)]
struct Book {
    handles: BTreeMap<Handle, Known>,
    labels: BTreeMap<Party, CommunicatorRef>,
    is_full: bool,
    unknown: u32,
}

struct Known {
    origin: Origin,
    /// The worker that it belongs to, or 0 if that is not known.
    worker: Handle,
    label: Option<CommunicatorRef>,
}

impl Parties {
    pub fn add(&self, handle: Handle, worker: Handle, origin: Option<Origin>) {
        self.remove(handle);
        let mut book = lock(&self.book);
        let origin = origin.unwrap_or_else(|| book.next_unknown());
        book.handles.insert(handle, Known { origin, worker, label: None });
    }

    pub fn remove(&self, handle: Handle) {
        if lock(&self.book).handles.remove(&handle).is_some_and(|known| known.label.is_some()) {
            GENERATION.fetch_add(1, Relaxed);
        }
    }

    /// Removes a worker and its endpoints, and returns their handles.
    pub fn remove_all_of(&self, worker: Handle) -> BTreeSet<Handle> {
        let mut book = lock(&self.book);
        GENERATION.fetch_add(1, Relaxed);
        book.handles.extract_if(.., |_, known| known.worker == worker).map(|(handle, _)| handle).collect()
    }

    pub fn label(&self, recorder: &Recorder, handle: Handle) -> CommunicatorRef {
        let mut book = lock(&self.book);
        let (origin, worker) = match book.handles.get(&handle) {
            Some(&Known { label: Some(label), .. }) => return label,
            Some(known) => (known.origin, known.worker),
            None => (book.next_unknown(), 0),
        };
        let label = book.label(recorder, origin).unwrap_or(CommunicatorRef::NONE);
        book.handles.insert(handle, Known { origin, worker, label: Some(label) });
        label
    }
}

impl Book {
    fn next_unknown(&mut self) -> Origin {
        self.unknown = self.unknown.wrapping_add(1);
        Origin::Unknown(self.unknown)
    }

    fn label(&mut self, recorder: &Recorder, origin: Origin) -> Option<CommunicatorRef> {
        let party = origin.party();
        if !self.is_full && !self.labels.contains_key(&party) {
            let label = recorder.party(party, &origin.name());
            self.is_full = label.is_none();
            self.labels.insert(party, label?);
        }
        self.labels.get(&party).copied()
    }
}
