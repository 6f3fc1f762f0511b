//! Sending without a copy: a message only says where its bytes lie, in memory that the receiver maps too.
//!
//! The receiver cannot tell such a message from any other. The sender's lane stays open until the last is released.

use allround_plan::Area;

use super::lane::Loan;
use super::operation::{Operation, Tools};
use super::transport::{Kind, Transport};

/// Enough to make the messages' own cost vanish, and little enough that a receiver can start early.
pub(super) const REFERENCE_BYTES: usize = 256 << 10;

impl Operation {
    /// Chooses the lanes of a send that go by reference. Only bytes that no later step writes may, so that nothing
    /// but the end of the call waits for a receiver. Some bytes must be ready, which makes the length final.
    #[inline]
    pub(super) fn choose_references<T: Transport>(&mut self, index: usize, tools: &mut Tools<T>) {
        let step = &mut self.steps[index];
        let (place, length, lanes) = (step.place, step.length, step.lanes.clone());
        if std::mem::take(&mut step.may_refer)
            && !matches!(place.area, Area::Scratch(_))
            && let Some(address) = self.address(place, 0, length)
        {
            let offers = self.makes_offers(index);
            for lane in &mut self.lanes[lanes] {
                if let Some(reference) = tools.transport.locate(lane.peer, address, length) {
                    lane.loan = if offers { Loan::Offering(reference) } else { Loan::Referring(reference) };
                }
            }
        }
    }

    /// Advances those lanes, up to byte `limit`.
    ///
    /// # Safety
    /// The call's buffers are valid.
    #[inline]
    pub(super) unsafe fn refer<T: Transport>(&mut self, index: usize, limit: usize, tools: &mut Tools<T>) -> bool {
        let (length, mut moved) = (self.steps[index].length, false);
        for position in self.steps[index].lanes.clone() {
            let (peer, cursor) = (self.lanes[position].peer, self.lanes[position].cursor);
            match self.lanes[position].loan {
                Loan::Referring(reference) if cursor < limit && self.is_within_window(position, cursor) => {
                    if !self.is_cleared(position, tools.transport) {
                        continue;
                    }
                    let bytes =
                        (limit - cursor).min(self.call.reducer.in_whole_elements(self.window.min(REFERENCE_BYTES)));
                    let lane = &mut self.lanes[position];
                    let envelope = Kind::Data.envelope(self.identity.with_key(lane.key), lane.number, length);
                    let Some(ticket) = tools.transport.refer(peer, envelope, reference.plus(cursor), bytes) else {
                        continue;
                    };
                    lane.cursor += bytes;
                    if lane.cursor == length {
                        lane.loan = Loan::Referred(ticket);
                    }
                }
                Loan::Referred(ticket) if tools.transport.is_released(peer, ticket) => {
                    (self.lanes[position].loan, self.lanes[position].finished) = (Loan::Closed, true);
                }
                Loan::Offering(_) | Loan::Delivering { .. } => {
                    // SAFETY: as the caller vouches.
                    moved |= unsafe { self.deliver(position, limit, tools) };
                    continue;
                }
                _ => continue,
            }
            moved = true;
        }
        moved
    }
}
