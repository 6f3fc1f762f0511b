//! A call, as far as choosing its algorithm goes.

use crate::{Arrangement, Collective, Placement};

/// Up to this size, an op that does not commute is given the whole vector in one call.
///
/// MPI lets a library cut the vector anywhere, but hosts do not, and programs such as hypre treat it as one record.
pub const WHOLE_VECTOR_BYTES: u64 = 64 << 10;

/// What a choice may depend on: only facts that are equal on all ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Query {
    pub collective: Collective,
    pub ranks: u32,
    pub nodes: u32,
    /// From [`Placement::layout`].
    pub layout: Arrangement,
    /// Of the vector, or of one block. 0 for barrier, reduce_scatter and the v, w and neighbour forms.
    pub bytes: u64,
    /// Whether the op commutes. It does not matter where there is none.
    pub commutative: bool,
    /// Whether a reduction must keep the canonical order.
    pub reproducible: bool,
    /// Whether the host cannot serve the call: there is none, or it would give a wrong or irreproducible result.
    pub host_unfit: bool,
}

impl Query {
    /// On one node, with an op that commutes.
    pub const fn new(collective: Collective, ranks: u32, bytes: u64) -> Self {
        let layout = Arrangement::Aligned;
        Self { collective, ranks, nodes: 1, layout, bytes, commutative: true, reproducible: false, host_unfit: false }
    }

    /// Whether the op must see the whole vector at once, so that neither a plan nor its executor may cut it.
    #[inline]
    pub const fn needs_whole_vector(&self) -> bool {
        !self.commutative
            && self.bytes <= WHOLE_VECTOR_BYTES
            && self.collective.reduces()
            && self.collective.is_vector()
    }

    /// The same call on the ranks of `placement`.
    pub fn on(self, placement: &Placement) -> Self {
        Self { ranks: placement.ranks(), nodes: placement.nodes(), layout: placement.layout(), ..self }
    }
}
