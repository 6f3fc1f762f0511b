//! The operations that UCX has not completed yet.
//!
//! UCX is given our callback, and a [`Request`] as its user data, in place of the program's. A request is taken from
//! the pool of the thread that starts it and never freed, so any thread may look at any of them at any time.

use std::ptr::{self, null_mut};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};

use allround_record::Kind;

use crate::abi::{Handle, Param, attribute};
use crate::labels::{Labels, SharedLabels};
use allround_guest::lock;

const BATCH: usize = 64;
const HINTS: usize = 4096;

static ALL: Mutex<Vec<&'static [Request]>> = Mutex::new(Vec::new());
/// By a hash of UCX's own request, the last of ours to stand for one with that hash.
static RECENT: [AtomicPtr<Request>; HINTS] = [const { AtomicPtr::new(null_mut()) }; HINTS];

/// One thread's requests that are not in use.
#[derive(Default)]
#[repr(align(128))]
pub struct Pool {
    /// Only the owner touches this list.
    free: AtomicPtr<Request>,
    /// Those that other threads have completed.
    returned: AtomicPtr<Request>,
}

pub struct Request {
    /// Counts its starts and ends, so it is odd while the request is in use.
    turn: AtomicU64,
    /// The turn in which the program freed it early, which means that it wants no callback.
    muted: AtomicU64,
    /// UCX's own request, once the call has returned it.
    address: AtomicUsize,
    callback: AtomicUsize,
    user_data: AtomicUsize,
    labels: SharedLabels,
    next: AtomicPtr<Request>,
    home: &'static Pool,
}

/// A request in one of its turns.
#[derive(Clone, Copy)]
pub struct Pending {
    request: &'static Request,
    turn: u64,
}

/// What a completed request was.
pub struct Completed {
    pub labels: Labels,
    /// The program's callback, or 0 for none.
    pub callback: Handle,
    pub user_data: Handle,
}

fn follow(link: &AtomicPtr<Request>) -> Option<&'static Request> {
    // SAFETY: a link is null or leads to a request, and those live for ever.
    unsafe { link.load(Acquire).as_ref() }
}

fn hint(address: Handle) -> &'static AtomicPtr<Request> {
    &RECENT[((address as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - HINTS.ilog2())) as usize]
}

impl Pool {
    /// Puts `ours` in the place of the program's callback. Only the pool's owner may call this.
    #[inline(always)]
    pub fn start(&'static self, labels: Labels, param: &mut Param, ours: Handle) -> Pending {
        let request = follow(&self.free).unwrap_or_else(|| self.refill());
        self.free.store(request.next.load(Relaxed), Relaxed);
        request.address.store(0, Relaxed);
        request.callback.store(if param.has(attribute::CALLBACK) { param.callback } else { 0 }, Relaxed);
        request.user_data.store(if param.has(attribute::USER_DATA) { param.user_data } else { 0 }, Relaxed);
        request.labels.set(labels);
        let turn = request.turn.load(Relaxed) + 1;
        // Pairs with the acquire in `Request::pending`: nobody takes the last turn's address for this one's.
        request.turn.store(turn, Release);
        param.mask |= attribute::CALLBACK | attribute::USER_DATA;
        (param.callback, param.user_data) = (ours, ptr::from_ref(request) as Handle);
        Pending { request, turn }
    }

    #[cold]
    fn refill(&'static self) -> &'static Request {
        // Pairs with the release in `Request::recycle`.
        self.free.store(self.returned.swap(null_mut(), Acquire), Relaxed);
        follow(&self.free).unwrap_or_else(|| {
            let batch: &[Request] = Vec::from_iter((0..BATCH).map(|_| Request::new(self))).leak();
            batch[1..].iter().zip(batch).for_each(|(next, request)| request.next.store(next.link(), Relaxed));
            lock(&ALL).push(batch);
            &batch[0]
        })
    }
}

impl Request {
    fn new(home: &'static Pool) -> Self {
        let [address, callback, user_data] = Default::default();
        let (turn, muted, labels, next) = Default::default();
        Self { turn, muted, address, callback, user_data, labels, next, home }
    }

    fn link(&self) -> *mut Self {
        ptr::from_ref(self).cast_mut()
    }

    fn pending(&'static self) -> Option<Pending> {
        Some(Pending { request: self, turn: self.turn.load(Acquire) }).filter(|pending| pending.turn % 2 == 1)
    }

    /// `own` is the pool of the calling thread.
    ///
    /// # Safety
    /// `user_data` is what [`Pool::start`] gave UCX, which has just called back.
    #[inline(always)]
    pub unsafe fn complete(user_data: Handle, own: Option<&Pool>) -> Completed {
        // SAFETY: UCX hands back the request that the pool gave it.
        let request = unsafe { &*(user_data as *const Self) };
        let turn = request.turn.load(Relaxed);
        let completed = Completed {
            labels: request.labels.get(),
            callback: if request.muted.load(Relaxed) == turn { 0 } else { request.callback.load(Relaxed) },
            user_data: request.user_data.load(Relaxed),
        };
        request.turn.store(turn + 1, Release);
        request.recycle(own);
        completed
    }

    #[inline(always)]
    fn recycle(&self, own: Option<&Pool>) {
        if own.is_some_and(|own| ptr::eq(own, self.home)) {
            self.next.store(self.home.free.load(Relaxed), Relaxed);
            self.home.free.store(self.link(), Relaxed);
        } else {
            let _ = self.home.returned.fetch_update(Release, Relaxed, |first| {
                self.next.store(first, Relaxed);
                Some(self.link())
            });
        }
    }
}

impl Pending {
    /// Takes note of what the starting call returned: UCX's request, or none if there will be no callback. The
    /// callback may have run by now. `own` is the pool of the starting thread.
    #[inline(always)]
    pub fn settle(self, address: Option<Handle>, own: &Pool) {
        match address {
            _ if self.request.turn.load(Relaxed) != self.turn => {}
            Some(address) => {
                self.request.address.store(address, Relaxed);
                hint(address).store(self.request.link(), Release);
            }
            None => {
                self.request.turn.store(self.turn + 1, Release);
                self.request.recycle(Some(own));
            }
        }
    }

    pub fn labels(self) -> Labels {
        self.request.labels.get()
    }

    pub fn is_receive(self) -> bool {
        self.labels().function().is_some_and(|function| function.kind() == Kind::Receive)
    }

    /// Keeps the program's callback from being called.
    pub fn mute(self) {
        self.request.muted.fetch_max(self.turn, Relaxed);
    }

    /// Ends it, unless it has completed, once it is certain that UCX will not call back any more.
    pub fn abandon(self, own: Option<&Pool>) {
        if self.request.turn.compare_exchange(self.turn, self.turn + 1, AcqRel, Relaxed).is_ok() {
            self.request.recycle(own);
        }
    }

    pub fn stands_for(self, address: Handle) -> bool {
        self.request.address.load(Relaxed) == address
    }
}

/// Ours for one of UCX's requests, unless many others have been started since.
pub fn recent(address: Handle) -> Option<Pending> {
    follow(hint(address))?.pending().filter(|pending| pending.stands_for(address))
}

/// Up to `most` of the pending requests that pass a test.
pub fn search(most: usize, test: impl FnMut(&Pending) -> bool) -> Vec<Pending> {
    lock(&ALL).iter().copied().flatten().filter_map(Request::pending).filter(test).take(most).collect()
}
