//! A sign that a rank has failed, which the others on its node can see although they have not met.

use std::io::ErrorKind;

use crate::socket::Socket;

/// It stands until it is dropped.
pub struct Tombstone(#[expect(dead_code, reason = "only its name is looked for")] Socket);

impl Tombstone {
    fn name(key: u64, rank: u32) -> u64 {
        (!key).wrapping_add(rank.into())
    }

    /// `key` is that of the job's [`Marker`](crate::Marker)s.
    pub fn raise(key: u64, rank: u32) -> Option<Self> {
        Socket::listen(Self::name(key, rank)).ok().map(Self)
    }

    /// The first of so many ranks that has one.
    pub fn find(key: u64, ranks: u32) -> Option<u32> {
        // Nobody accepts, so the queue of those who have looked may be full.
        let stands = |rank| {
            Socket::connect(Self::name(key, rank)).err().is_none_or(|error| error.kind() == ErrorKind::WouldBlock)
        };
        (0..ranks).find(|&rank| stands(rank))
    }
}
