//! What NCCL is given in place of pointers. It hands them back late, twice, or in another process.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use allround_record::nccl::Ticket;

use crate::abi::Opaque;

/// Differs between processes. Its top bit is set, so no handle is null or looks like a pointer.
static SALT: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy)]
pub enum Handle {
    /// The number holds the context's index and how often that has been used.
    Context {
        recording: u8,
        number: u32,
    },
    /// Of calls, or of what one kernel runs.
    Group,
    /// A call that is counted when it is launched: each time, if it was captured in a graph.
    Deferred {
        site: u16,
        captured: bool,
    },
    /// A call that has been counted, with its ticket if it is followed.
    Counted {
        recording: u8,
        ticket: Option<Ticket>,
        numbered: bool,
    },
    Operation {
        recording: u8,
        ticket: Ticket,
    },
    Channel {
        recording: u8,
        ticket: Ticket,
        position: u8,
    },
}

/// Called before any handle is made.
pub fn choose_salt() {
    // The standard library's seeds come from the kernel, so processes differ even in separate pid namespaces.
    let random = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id());
    let _ = SALT.compare_exchange(0, random | 1 << 63, Relaxed, Relaxed);
}

impl Handle {
    /// From the lowest bit: a number (32 bits), a byte, the recording (5), the kind (3) and zeroes, all under the salt.
    #[inline(always)]
    pub fn pack(self) -> Opaque {
        let (kind, recording, byte, number) = match self {
            Self::Context { recording, number } => (1, recording, 0, number),
            Self::Group => (2, 0, 0, 0),
            Self::Deferred { site, captured } => (3, 0, captured.into(), site.into()),
            Self::Counted { recording, ticket, numbered } => (
                4,
                recording,
                u8::from(ticket.is_some()) | u8::from(numbered) << 1,
                ticket.map_or(0, |ticket| ticket.0),
            ),
            Self::Operation { recording, ticket } => (5, recording, 0, ticket.0),
            Self::Channel { recording, ticket, position } => (6, recording, position, ticket.0),
        };
        let word = kind << 45 | u64::from(recording) << 40 | u64::from(byte) << 32 | u64::from(number);
        (word ^ SALT.load(Relaxed)) as Opaque
    }

    /// `None` for null, a pointer, and nearly all that another process made. The rest names no open operation.
    #[inline(always)]
    pub fn unpack(opaque: Opaque) -> Option<Self> {
        let word = opaque as u64 ^ SALT.load(Relaxed);
        let (recording, byte, number) = ((word >> 40) as u8 & 31, (word >> 32) as u8, word as u32);
        Some(match (word >> 45, Ticket(number)) {
            (1, _) => Self::Context { recording, number },
            (2, _) => Self::Group,
            (3, _) => Self::Deferred { site: number as u16 % 1024, captured: byte != 0 },
            (4, ticket) => {
                Self::Counted { recording, ticket: (byte & 1 != 0).then_some(ticket), numbered: byte & 2 != 0 }
            }
            (5, ticket) => Self::Operation { recording, ticket },
            (6, ticket) => Self::Channel { recording, ticket, position: byte },
            _ => return None,
        })
    }
}
