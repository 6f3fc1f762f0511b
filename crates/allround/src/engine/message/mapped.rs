//! Mapped get: a message only says where its bytes lie, in memory that the receiver maps too.
//!
//! The receiver cannot tell such a message from an eager one, so only the sender has states.

use allround_shm::{Reference, Ticket};

use super::select::{Need, Offer, Protocol};
use super::{Kind, Port, Span, Stream};
use crate::engine::transport::Local;

/// Enough to make the messages' own cost vanish, and little enough that a receiver can start early.
const SEGMENT: usize = 256 << 10;

#[derive(Clone, Copy)]
pub(crate) enum Get {
    /// The stream's bytes begin here.
    Sending(Reference),
    /// All is sent, and the bytes must stay until this last message is released.
    Sent(Ticket),
}

impl Protocol for Get {
    fn select<L: Local>(offer: &Offer, port: &mut Port<L>) -> Option<Self> {
        port.links.node.locate(offer.peer, offer.address, offer.length).map(Self::Sending)
    }

    unsafe fn advance<L: Local>(self, stream: &mut Stream, span: &Span, port: &mut Port<L>) -> bool {
        match self {
            Self::Sending(start) if stream.cursor < span.limit && stream.may_go_on(&mut port.links) => {
                let bytes =
                    (span.limit - stream.cursor).min(span.purpose.in_whole_elements(stream.window.min(SEGMENT)));
                let envelope = stream.label.envelope(Kind::DATA, span.length);
                let Some(ticket) = port.links.node.refer(stream.peer, envelope, start.plus(stream.cursor), bytes)
                else {
                    return false;
                };
                stream.cursor += bytes;
                if stream.cursor == span.length {
                    stream.protocol = Some(Self::Sent(ticket).into());
                }
            }
            Self::Sent(ticket) if port.links.node.is_released(stream.peer, ticket) => {
                stream.protocol = None;
                stream.is_finished = true;
            }
            _ => return false,
        }
        true
    }

    fn need(self) -> Need {
        if let Self::Sending(_) = self { Need::Room } else { Need::Nothing }
    }
}
