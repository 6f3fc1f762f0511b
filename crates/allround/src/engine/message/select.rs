//! The one table that says how a stream travels: by which protocol, and in segments of what size.

use super::{Kind, Port, Span, Stream, cma, mapped};
use crate::engine::transport::{Local, remote_rank};

/// A stream of up to this many bytes is one eager message, if a channel takes that.
pub(crate) const SINGLE_SEGMENT: usize = 16 << 10;

/// What a stream's bytes are for, as far as that bears on how they travel.
#[derive(Clone, Copy, Default)]
pub(crate) struct Purpose {
    /// They are reduced, in elements of so many bytes. 1 for data that only moves.
    pub grain: usize,
    pub is_operand: bool,
    /// The receiver is sending too.
    pub is_exchange: bool,
    /// How many other receivers get blocks of their own from a sender that receives nothing.
    pub other_receivers: u16,
    /// The segment that a rule or a network asks for.
    pub segment: Option<usize>,
}

/// Bytes that lie together, and stay unchanged until their call ends. Only such can travel without a copy.
pub(crate) struct Offer {
    pub peer: u32,
    pub address: *const u8,
    pub length: usize,
    /// Whether all of them are ready, and go to this peer alone.
    pub is_whole: bool,
    pub purpose: Purpose,
}

/// What a protocol is waiting for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    /// A message from the peer.
    Message,
    /// Room in the channel to it.
    Room,
    /// Nothing that a channel brings.
    Nothing,
}

/// The state of one end of a stream that does not travel [eagerly](super::eager).
pub(super) trait Protocol: Copy + Into<State> {
    /// The sender's first state, if the protocol takes these bytes.
    fn select<L: Local>(offer: &Offer, port: &mut Port<L>) -> Option<Self>;

    /// Gives this end a turn, and says whether it has moved. It keeps its next state in the stream. Once that is
    /// `None`, any bytes that remain travel eagerly.
    ///
    /// # Safety
    /// The span's buffer is valid.
    unsafe fn advance<L: Local>(self, stream: &mut Stream, span: &Span, port: &mut Port<L>) -> bool;

    /// Takes one of its control messages, with the envelope's `total` and the word that follows.
    fn accept<L>(_stream: &mut Stream, _total: usize, _word: u64, _port: &mut Port<L>) {}

    fn need(self) -> Need;
}

/// Makes [`State`] and [`select`] of a list of protocols.
macro_rules! protocols {
    ($($name:literal: $variant:ident($state:ty),)*) => {
        #[derive(Clone, Copy)]
        pub(crate) enum State { $($variant($state)),* }

        enum Row { $($variant),* }

        $(impl From<$state> for State {
            fn from(state: $state) -> Self {
                Self::$variant(state)
            }
        })*

        /// The first protocol that takes the bytes. `None` leaves them to the eager one.
        pub(crate) fn select<L: Local>(offer: &Offer, port: &mut Port<L>) -> Option<State> {
            remote_rank(offer.peer).is_none().then_some(())?;
            None$(.or_else(|| <$state>::select(offer, port).map(State::from)))*
        }

        impl State {
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant(_) => $name),* }
            }

            pub fn need(self) -> Need {
                match self { $(Self::$variant(state) => state.need()),* }
            }

            pub(super) fn control(self, is_from_receiver: bool) -> Kind {
                Kind::control(match self { $(Self::$variant(_) => Row::$variant as u16),* }, is_from_receiver)
            }

            pub(super) fn accept<L>(row: u16, stream: &mut Stream, total: usize, word: u64, port: &mut Port<L>) {
                $(if row == Row::$variant as u16 {
                    <$state>::accept(stream, total, word, port);
                })*
            }

            /// # Safety
            /// The span's buffer is valid.
            pub unsafe fn advance<L: Local>(self, stream: &mut Stream, span: &Span, port: &mut Port<L>) -> bool {
                // SAFETY: a valid buffer is all that a protocol demands.
                unsafe { match self { $(Self::$variant(state) => state.advance(stream, span, port)),* } }
            }
        }
    };
}

protocols! {
    "mapped": Mapped(mapped::Get),
    "cma": Cma(cma::Rendezvous),
}

/// The size of the eager messages for a stream of `length` bytes, on channels of this `capacity`. Each costs a round
/// trip, so there are several only to keep both sides busy, which they are anyway in an exchange or on shared cores.
#[inline]
pub(crate) fn segment<L>(length: usize, capacity: usize, purpose: &Purpose, port: &Port<L>) -> usize {
    let usual = match purpose.is_exchange || port.copier.is_oversubscribed {
        true => capacity,
        false => (length / 4).max(SINGLE_SEGMENT).next_multiple_of(4096),
    };
    let segment = purpose.segment.unwrap_or(usual).min(capacity);
    if length <= segment { segment } else { purpose.in_whole_elements(segment) }
}

impl Purpose {
    /// A message's size, cut so that no element is split if one fits. A power of two is taken to divide it.
    #[inline]
    pub(super) fn in_whole_elements(&self, bytes: usize) -> usize {
        if bytes > self.grain && !self.grain.is_power_of_two() { bytes - bytes % self.grain } else { bytes }
    }
}
