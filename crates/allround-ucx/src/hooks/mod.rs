//! The exported functions. Each passes its call on, unchanged if nothing is being recorded.

mod active_messages;
mod compound;
mod datatypes;
mod lifecycle;
mod older;
mod receives;
mod sends;
mod waits;

use allround_record::Function;

pub use self::waits::aim_progress;
use crate::abi::{Handle, Outcome, Param};
use crate::host::Host;
use crate::labels::Labels;
use crate::thread::Thread;

/// A call of an export.
#[derive(Clone, Copy)]
pub struct Call {
    host: &'static Host,
    /// Its return address.
    caller: usize,
}

impl From<usize> for Call {
    #[inline(always)]
    fn from(caller: usize) -> Self {
        Self { host: Host::of(caller), caller }
    }
}

impl Call {
    /// `None` if the call is not to be counted.
    #[inline(always)]
    fn counted_as(self, function: Function, handle: Handle) -> Option<Counted> {
        let thread = Thread::current().filter(|_| self.host.is_recorded)?;
        // A callback that runs during a compound function makes calls of the program's.
        let is_part = thread.is_in_compound.get() && self.host.is_inside(self.caller);
        (!is_part).then_some(Counted { host: self.host, thread, labels: Labels::new(function, self.caller, handle) })
    }
}

#[derive(Clone, Copy)]
struct Counted {
    host: &'static Host,
    thread: &'static Thread,
    labels: Labels,
}

impl Counted {
    #[inline(always)]
    fn tagged(self, tag: u64) -> Self {
        Self { labels: self.labels.tagged(self.thread.tag(tag)), ..self }
    }

    /// Starts an operation with our `callback` in the place of the program's.
    #[inline(always)]
    fn follow(self, param: &mut Param, callback: *const (), start: impl FnOnce(*const Param) -> Outcome) -> Outcome {
        let pending = self.thread.pool.start(self.labels, param, callback as Handle);
        let outcome = start(param);
        pending.settle(outcome.request(), &self.thread.pool);
        outcome
    }
}

/// Calls a function that UCX declares with these arguments.
macro_rules! call_back {
    ($callback:expr, fn($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)?) => {
        std::mem::transmute::<Handle, unsafe extern "C-unwind" fn($($type),*) $(-> $result)?>($callback)($($argument),*)
    };
}
use call_back;

/// Opens a hook: gives the [`Counted`] call, or else passes it on and returns.
macro_rules! counted {
    ($call:ident, $function:ident, $name:ident($handle:ident $(, $argument:ident)*)) => {
        match $call.counted_as(allround_record::Function::$function, $handle) {
            Some(counted) => counted,
            None => return ($call.host.functions.$name)($handle $(, $argument)*),
        }
    };
}
use counted;
