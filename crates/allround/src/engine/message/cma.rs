//! CMA rendezvous: the receiver reads the sender's own memory through the kernel's cross-memory attach, in one copy.
//!
//! The sender's RTS (request to send) has the address. The receiver's FIN says how many bytes it has read, and how long
//! that took. The kernel may refuse at any time, and the rest then travels eagerly.

use std::time::{Duration, Instant};

use super::select::{Need, Offer, Protocol, State};
use super::{Copier, Port, Span, Stream};
use crate::engine::transport::Local;

/// Below this, the system call and the round trip cost more than a copy.
const SMALLEST: usize = 128 << 10;

/// The most that one system call copies, which keeps turns short and the call's cost small.
const LARGEST_READ: usize = 1 << 20;

/// Below this, receivers that read from one sender at once mostly wait for each other in the kernel.
const SMALLEST_IN_PARALLEL: usize = 512 << 10;

#[derive(Clone, Copy)]
pub(crate) enum Rendezvous {
    SendRts { address: u64, copies: u16 },
    AwaitFin { length: usize, copies: u16 },
    Read { address: u64, nanoseconds: u64 },
    SendFin { nanoseconds: u64 },
}

impl Protocol for Rendezvous {
    /// An operand is never taken, since reducing from a message costs no more than the copy that the kernel would make.
    fn select<L: Local>(offer: &Offer, port: &mut Port<L>) -> Option<Self> {
        let suits = offer.length >= SMALLEST / port.copier.scale && offer.is_whole && !offer.purpose.is_operand;
        (suits && port.links.node.has_single_copy(offer.peer)).then_some(())?;
        let (address, copies) = (offer.address.expose_provenance() as u64, copies_replaced(offer, &port.copier));
        port.copier.favours_cma(copies).then_some(Self::SendRts { address, copies })
    }

    unsafe fn advance<L: Local>(self, stream: &mut Stream, span: &Span, port: &mut Port<L>) -> bool {
        let kind = State::from(self).control(!stream.is_outbound);
        let mut send = |total, word| port.links.send_words(stream.peer, stream.label.envelope(kind, total), &[word]);
        let next = match self {
            Self::SendRts { address, copies } if send(span.length, address) => {
                port.copier.count_choice(copies);
                Some(Self::AwaitFin { length: span.length, copies })
            }
            Self::SendFin { nanoseconds } if send(stream.cursor, nanoseconds) => None,
            Self::Read { address, nanoseconds } if stream.cursor < span.limit => {
                let bytes = (span.limit - stream.cursor).min(LARGEST_READ).min(span.extent.before_wrap(stream.cursor));
                let to = span.address(stream.cursor, bytes).filter(|_| span.length <= span.extent.bytes);
                let (from, start) = (address + stream.cursor as u64, Instant::now());
                // SAFETY: the extent has room for the whole stream, and these bytes of it lie together.
                let has_read = to.is_some_and(|to| unsafe { port.links.node.read(stream.peer, from, to, bytes) });
                let nanoseconds = nanoseconds + start.elapsed().as_nanos() as u64;
                stream.cursor += if has_read { bytes } else { 0 };
                let has_more = has_read && stream.cursor < span.length;
                Some(if has_more { Self::Read { address, nanoseconds } } else { Self::SendFin { nanoseconds } })
            }
            _ => return false,
        };
        stream.protocol = next.map(State::from);
        true
    }

    fn accept<L>(stream: &mut Stream, total: usize, word: u64, port: &mut Port<L>) {
        if let Some(State::Cma(Self::AwaitFin { length, copies })) = stream.protocol.take() {
            port.copier.learn_from_cma(total, Duration::from_nanos(word), copies);
            stream.cursor = total;
            stream.is_finished = total == length;
        } else {
            stream.protocol = Some(Self::Read { address: word, nanoseconds: 0 }.into());
        }
    }

    fn need(self) -> Need {
        match self {
            Self::SendRts { .. } | Self::SendFin { .. } => Need::Room,
            Self::AwaitFin { .. } => Need::Message,
            Self::Read { .. } => Need::Nothing,
        }
    }
}

/// How many eager copies of this size one core would make, one after another, in the time that a read has to beat.
fn copies_replaced(offer: &Offer, copier: &Copier) -> u16 {
    match offer.purpose {
        purpose if purpose.is_exchange || copier.is_oversubscribed => 2,
        purpose if offer.length >= SMALLEST_IN_PARALLEL => 1 + purpose.other_receivers,
        // The receiver makes its copy at the same time.
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use super::super::Purpose;
    use super::*;

    #[test]
    fn only_long_blocks_of_a_scatter_on_cores_of_their_own_are_read_in_parallel() {
        let copies = |length, other_receivers, is_oversubscribed| {
            let purpose = Purpose { other_receivers, ..Purpose::default() };
            let offer = Offer { peer: 1, address: std::ptr::null(), length, is_whole: true, purpose };
            copies_replaced(&offer, &Copier::new(8, is_oversubscribed))
        };
        assert_eq!([copies(1 << 20, 6, false), copies(SMALLEST, 6, false), copies(1 << 20, 0, false)], [7, 1, 1]);
        assert_eq!(copies(1 << 20, 6, true), 2);
    }
}
