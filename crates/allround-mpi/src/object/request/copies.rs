//! Stand-ins for buffers that the engine cannot use where they are.

use std::ops::Range;
use std::sync::Arc;

use allround::engine::{Buffer, Call, Layout, NoMemory};
use allround_plan::{Choice, Collective};

use crate::device::{self, Staging};
use crate::object::held::Hold;
use crate::room_for;

/// A call in the engine's terms.
pub struct Translation {
    pub call: Call,
    /// The input may overlap the output, and has to be copied first.
    pub aliased: bool,
    /// This rank sends more than it gives itself room for. It still does its part, so that the others can finish.
    pub truncated: bool,
    pub shortfall: Option<Box<Shortfall>>,
    /// Once the call is known to go to the engine.
    pub copies: Option<Box<Copies>>,
    /// A user op and its datatype, if the program could free them while the call runs.
    pub hold: Option<Hold>,
}

/// This rank's blocks are shorter than their slots. That is all the same to an algorithm that sends each block to
/// where it belongs, but others need blocks of one size.
pub enum Shortfall {
    /// The output of a gather, if all blocks are as short as the root's.
    Gathered(Buffer),
    /// The bytes of each block, which has to be filled up to its slot's size.
    Unpadded(usize),
}

/// It must outlive the engine's use of the call.
pub struct Copies {
    staging: Option<Staging>,
    /// The input of a call that names one buffer twice.
    snapshot: Vec<Part>,
    padded: Option<Padded>,
}

struct Part {
    base: *mut u8,
    bytes: usize,
    layout: Option<Arc<Layout>>,
    /// Only its capacity is used.
    copy: Vec<u8>,
}

/// Blocks that are filled up to the size of their slots. Each is filled from this rank's own slot for it, so that what
/// the receivers get there is what they had, as long as all ranks have prepared their slots alike.
struct Padded {
    input: Buffer,
    output: Buffer,
    slots: Range<usize>,
    sent: usize,
    room: usize,
    /// Only its capacity is used.
    copy: Vec<u8>,
}

impl Copies {
    /// Points a call that the engine will run with this `choice` at copies, where it needs any.
    #[inline(always)]
    pub fn provide(translation: &mut Translation, choice: &Choice, rank: u32) -> Result<(), NoMemory> {
        if translation.aliased || translation.shortfall.is_some() || device::is_possible() {
            translation.copies = Self::new(translation, choice, rank)?;
        }
        Ok(())
    }

    #[cold]
    fn new(translation: &mut Translation, choice: &Choice, rank: u32) -> Result<Option<Box<Self>>, NoMemory> {
        let call = &mut translation.call;
        let is_direct = choice.target.algorithm().is_some_and(|it| matches!(it.name, "direct" | "linear"));
        let mut unpadded = None;
        match translation.shortfall.take().filter(|_| !is_direct).map(|shortfall| *shortfall) {
            Some(Shortfall::Gathered(output)) => call.output = output,
            Some(Shortfall::Unpadded(sent)) => unpadded = Some(sent),
            None => {}
        }
        let staging = Staging::of(call, rank)?;
        let (mut snapshot, mut outcome) = (Vec::new(), Ok(()));
        if translation.aliased {
            call.input.replace_parts(&mut |base, bytes, layout| {
                let mut copy = room_for(bytes).inspect_err(|error| outcome = Err(*error)).ok().filter(|_| bytes > 0)?;
                let buffer = Buffer::dense(copy.as_mut_ptr(), bytes);
                snapshot.push(Part { base, bytes, layout: layout.cloned(), copy });
                Some(buffer)
            });
        }
        let padded = outcome.and(unpadded.map(|sent| Padded::new(call, sent, rank as usize)).transpose())?;
        let is_needed = staging.is_some() || !snapshot.is_empty() || padded.is_some();
        Ok(is_needed.then(|| Box::new(Self { staging, snapshot, padded })))
    }

    /// # Safety
    /// The call is about to start, so its buffers are valid.
    pub unsafe fn load(&mut self) {
        // SAFETY: the call is about to start, so its buffers are valid, and each copy has room for its part.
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
            if let Some(Padded { input, output, slots, sent, room, copy }) = &mut self.padded {
                for (block, slot) in slots.clone().enumerate() {
                    let to = copy.as_mut_ptr().add(block * *room);
                    input.read(block * *sent, to, *sent);
                    output.read(slot * *room + *sent, to.add(*sent), *room - *sent);
                }
            }
        }
    }

    /// # Safety
    /// The call is done, and the program has not yet been told.
    pub unsafe fn store(&mut self) {
        if let Some(staging) = &mut self.staging {
            // SAFETY: the program has not been told that the call is done, so its buffers are still ours.
            unsafe { staging.store() };
        }
    }
}

impl Padded {
    fn new(call: &mut Call, sent: usize, rank: usize) -> Result<Self, NoMemory> {
        let room = call.bytes;
        let slots =
            if call.collective == Collective::Alltoall { 0..call.output.bytes() / room } else { rank..rank + 1 };
        let mut copy = room_for(slots.len() * room)?;
        let input = std::mem::replace(&mut call.input, Buffer::dense(copy.as_mut_ptr(), slots.len() * room));
        Ok(Self { input, output: call.output.clone(), slots, sent, room, copy })
    }
}
