//! Writing a result straight into a receiver's output, while it is still in this core's cache.
//!
//! The sender makes an offer, and the receiver answers with a place or with nothing. Each delivery is then a message
//! that only counts its bytes. A lane that is refused, at the start or later, goes on [by reference](super::refer).

use allround_plan::{Area, Collective};
use allround_reduce::copy_streaming;

use super::lane::{Lane, Loan};
use super::operation::{Operation, Tools};
use super::refer::REFERENCE_BYTES;
use super::transport::{Kind, Transport};

impl Operation {
    /// Whether a send that could refer should make an offer first. It pays for bytes that this call has just made, and
    /// in place no receiver has room for them yet.
    pub(super) fn makes_offers(&self, index: usize) -> bool {
        self.call.collective == Collective::Allreduce
            && !self.call.in_place
            && self.steps[index].place.area == Area::Output
    }

    /// Advances an outbound lane that offers or delivers, up to byte `limit`.
    ///
    /// # Safety
    /// The call's buffers are valid.
    pub(super) unsafe fn deliver<T: Transport>(&mut self, position: usize, limit: usize, tools: &mut Tools<T>) -> bool {
        let Lane { peer, key, number, cursor, loan, step, .. } = self.lanes[position];
        let (place, length, identity) =
            (self.steps[step as usize].place, self.steps[step as usize].length, self.identity.with_key(key));
        let envelope = |kind: Kind| kind.envelope(identity, number, length);
        match loan {
            Loan::Offering(own) if tools.transport.send_words(peer, envelope(Kind::Offer), &[]) => {
                self.lanes[position].loan = Loan::Offered(own);
            }
            Loan::Delivering { own, theirs } if cursor < limit && tools.transport.has_room(peer, size_of::<u64>()) => {
                let bytes = (limit - cursor).min(REFERENCE_BYTES);
                let from = self.address(place, cursor, bytes).expect("bytes that can be referred to lie together");
                let streams = self.bypasses_cache(step as usize, tools);
                // SAFETY: the receiver has named a place for all the lane's bytes, which it leaves to us.
                let copy = |to: *mut u8| unsafe {
                    if streams { copy_streaming(to, from, bytes) } else { to.copy_from_nonoverlapping(from, bytes) }
                };
                let lane = &mut self.lanes[position];
                if tools.transport.write(peer, theirs.plus(cursor), copy) {
                    tools.transport.send_words(peer, envelope(Kind::Delivery), &[bytes as u64]);
                    (lane.cursor, lane.finished) = (cursor + bytes, cursor + bytes == length);
                } else {
                    lane.loan = Loan::Referring(own);
                }
            }
            _ => return false,
        }
        true
    }

    /// Answers the offers to a step that may go as far as `limit`, where there is room.
    pub(super) fn answer<T: Transport>(&mut self, index: usize, limit: usize, tools: &mut Tools<T>) -> bool {
        let step = &self.steps[index];
        let (place, length, mut moved) = (step.place, step.length, false);
        let is_free = step.operands.len() == 1 && place.area == Area::Output && limit == length;
        for position in step.lanes.clone() {
            let Lane { peer, key, number, loan: Loan::Asked, .. } = self.lanes[position] else { continue };
            let address = is_free.then(|| self.address(place, 0, length)).flatten();
            let reference = address.and_then(|address| tools.transport.locate(peer, address, length));
            let words = reference.map(|reference| [reference.area, reference.offset]);
            let envelope = Kind::Answer.envelope(self.identity.with_key(key), number, length);
            if tools.transport.send_words(peer, envelope, words.as_slice().as_flattened()) {
                self.lanes[position].loan = if reference.is_some() { Loan::Hosting } else { Loan::Closed };
                moved = true;
            }
        }
        moved
    }
}
