//! What a call is counted under, in the raw form in which the hooks have it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use allround_record::{Call, Envelope, Function, Site, SizeClass, Tag};

use crate::abi::Handle;
use crate::process::Process;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Labels {
    site: u64,
    /// The endpoint or the worker.
    handle: u64,
    /// The function's code plus one, and above it the tag's.
    what: u64,
}

const FUNCTION_BITS: u32 = 16;
const NO_TAG: u64 = 0;
const ANY_TAG: u64 = 1;
const OTHER_TAG: u64 = 2;
const FIRST_TAG: u64 = 3;

impl Labels {
    pub const NONE: Self = Self { site: 0, handle: 0, what: 0 };

    #[inline(always)]
    pub fn new(function: Function, caller: usize, handle: Handle) -> Self {
        Self { site: caller as u64, handle: handle as u64, what: function as u64 + 1 }
    }

    #[inline(always)]
    pub fn tagged(self, tag: Tag) -> Self {
        let code = match tag {
            Tag::None => NO_TAG,
            Tag::Any => ANY_TAG,
            Tag::Other => OTHER_TAG,
            Tag::Value(number) => u64::from(number) + FIRST_TAG,
        };
        Self { what: u64::from(self.what as u16) | code << FUNCTION_BITS, ..self }
    }

    pub fn tag(self) -> Tag {
        match self.what >> FUNCTION_BITS {
            NO_TAG => Tag::None,
            ANY_TAG => Tag::Any,
            OTHER_TAG => Tag::Other,
            code => Tag::Value((code - FIRST_TAG) as u32),
        }
    }

    pub fn function(self) -> Option<Function> {
        Function::ALL.get(usize::from(self.what as u16).checked_sub(1)?).copied()
    }

    pub fn handle(self) -> Handle {
        self.handle as Handle
    }

    /// Equal for the calls that share a row.
    #[inline(always)]
    pub fn key(self, size: Option<u64>) -> [u64; 3] {
        let class = size.map_or(0, |bytes| u64::from(SizeClass::of(bytes).0) + 1);
        [self.site, self.handle, self.what << 8 | class]
    }

    /// The labels, and a size of the same class.
    pub fn from_key([site, handle, word]: [u64; 3]) -> (Self, Option<u64>) {
        (Self { site, handle, what: word >> 8 }, (word as u8).checked_sub(1).map(|class| SizeClass(class).smallest()))
    }

    /// This takes a lock.
    pub fn describe(self, process: &Process, size: Option<u64>) -> Call {
        let function = self.function().unwrap_or(Function::UcpWorkerProgress);
        Call {
            communicator: process.parties.label(process.recorder, self.handle()),
            envelope: Envelope::NONE.with_tag(self.tag()),
            size,
            ..Call::new(function, Site::returning_to(self.site as usize))
        }
    }
}

/// Labels that another thread may look at. If they are changing then, it gets a mixture.
#[derive(Default)]
pub struct SharedLabels([AtomicU64; 3]);

impl SharedLabels {
    #[inline(always)]
    pub fn set(&self, labels: Labels) {
        self.0[0].store(labels.site, Relaxed);
        self.0[1].store(labels.handle, Relaxed);
        self.0[2].store(labels.what, Relaxed);
    }

    #[inline(always)]
    pub fn get(&self) -> Labels {
        Labels { site: self.0[0].load(Relaxed), handle: self.0[1].load(Relaxed), what: self.0[2].load(Relaxed) }
    }
}
