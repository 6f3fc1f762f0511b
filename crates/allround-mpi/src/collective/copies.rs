//! Stand-ins for buffers that the engine cannot use where they are.

use std::sync::Arc;

use allround::engine::{Buffer, Layout};

use super::translate::Translation;
use crate::device::Staging;

/// It must outlive the engine's use of the call.
pub struct Copies {
    staging: Option<Staging>,
    /// The input of a call that names one buffer twice.
    snapshot: Vec<Part>,
}

struct Part {
    base: *mut u8,
    bytes: usize,
    layout: Option<Arc<Layout>>,
    /// Only its capacity is used.
    copy: Vec<u8>,
}

impl Copies {
    /// Points the call at copies, where it needs any.
    #[inline(always)]
    pub fn of(translation: &mut Translation, rank: u32) -> Option<Box<Self>> {
        let staging = Staging::of(&mut translation.call, rank);
        (staging.is_some() || translation.aliased).then(|| Self::new(translation, staging))
    }

    #[cold]
    fn new(translation: &mut Translation, staging: Option<Staging>) -> Box<Self> {
        let mut snapshot = Vec::new();
        if translation.aliased {
            translation.call.input.replace_parts(&mut |base, bytes, layout| {
                (bytes > 0).then(|| {
                    let mut copy = Vec::with_capacity(bytes);
                    let buffer = Buffer::dense(copy.as_mut_ptr(), bytes);
                    snapshot.push(Part { base, bytes, layout: layout.cloned(), copy });
                    buffer
                })
            });
        }
        Box::new(Self { staging, snapshot })
    }

    /// # Safety
    /// The call is about to start, so its buffers are valid.
    pub unsafe fn load(&mut self) {
        // SAFETY: the caller's promise, and each copy has room for its part.
        unsafe {
            if let Some(staging) = &mut self.staging {
                staging.load();
            }
            for Part { base, bytes, layout, copy } in &mut self.snapshot {
                match layout {
                    Some(layout) => layout.pack(*base, 0, copy.as_mut_ptr(), *bytes),
                    None => copy.as_mut_ptr().copy_from_nonoverlapping(*base, *bytes),
                }
            }
        }
    }

    /// # Safety
    /// The call is done, and the program has not yet been told.
    pub unsafe fn store(&mut self) {
        if let Some(staging) = &mut self.staging {
            // SAFETY: the caller's promise.
            unsafe { staging.store() };
        }
    }
}
