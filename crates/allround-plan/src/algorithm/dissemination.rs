//! The dissemination barrier.

use crate::Area::Output;
use crate::builder::Builder;
use crate::pattern::strides;

/// `log2 P` rounds of one write and one read, at doubling distances. News of a rank can arrive twice, so it cannot reduce.
pub fn barrier(b: &mut Builder) {
    let news = Output.block(0);
    for distance in strides(2, b.ranks) {
        b.send(news, [b.ring.ahead(distance)]);
        b.reduce(news, news, [b.ring.behind(distance), b.rank]);
    }
}
