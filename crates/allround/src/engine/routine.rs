//! A small call that has been worked out once, to be repeated on any buffers.

use allround_shm::Notice;

use super::Call;
use super::course::{Bases, Course};
use super::executor::Method;

/// It belongs to the group and the engine that it was made for, under the rules that then held.
pub struct Routine {
    /// On the buffers that it was made from.
    call: Call,
    pub(super) method: Method,
    pub(super) course: Course,
    /// Less its key.
    pub(super) notice: Notice,
}

impl Routine {
    /// `None` unless a sprint can run all of the call, on buffers of adjacent bytes.
    pub(super) fn new(call: &Call, method: Method, course: Course, notice: Notice) -> Option<Self> {
        let fits = course.is_whole && call.input.is_plain() && call.output.is_plain();
        fits.then(|| Self { call: call.clone(), method, course, notice })
    }

    /// The call on other buffers.
    #[inline]
    pub(super) fn call(&self, [input, output]: Bases) -> Call {
        let Call { collective, root, in_place, bytes, .. } = self.call;
        let (input, output) = (self.call.input.moved_to(input), self.call.output.moved_to(output));
        Call { collective, root, in_place, bytes, input, output, reducer: self.call.reducer.clone() }
    }
}
