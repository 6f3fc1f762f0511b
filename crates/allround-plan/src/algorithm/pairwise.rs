//! Pairwise exchange.

use crate::Area::Output;
use crate::builder::Builder;

/// In round `k`, the ranks that add up to `k` modulo `P` swap blocks. `P` rounds, which write and read `(P - 1) m`.
/// The rounds set only the order in which a rank tries its peers: none waits for the one before it.
pub fn alltoall(b: &mut Builder) {
    for round in 0..b.ranks {
        let peer = (round + b.ranks - b.rank) % b.ranks;
        if peer != b.rank {
            b.send(b.input().block(peer), [peer]);
            b.receive(Output.block(peer), peer);
        }
    }
    b.copy(Output.block(b.rank), b.input().block(b.rank));
}
