//! What a rule can hand a call to.

use std::fmt;

use super::problem::{plain, quoted, suggestion};
use crate::Collective::{self, *};
use crate::{Algorithm, Query, algorithms};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Engine(&'static Algorithm),
    /// The host MPI's own collective.
    Host,
    /// The engine within each node, and the host's collective between the nodes.
    HostBetweenNodes,
}

impl Target {
    /// All that a rule for this collective can name.
    pub fn all(collective: Collective) -> impl Iterator<Item = Self> {
        let has_two_levels = matches!(collective, Allreduce | Barrier | Bcast | Reduce);
        algorithms(collective)
            .map(Self::Engine)
            .chain([Self::Host])
            .chain(has_two_levels.then_some(Self::HostBetweenNodes))
    }

    /// By its name in any case. The error suggests one.
    pub fn named(collective: Collective, name: &str) -> Result<Self, String> {
        let wanted = plain(name);
        Self::all(collective).find(|target| target.name() == wanted).ok_or_else(|| {
            let help = suggestion(name, Self::all(collective).map(Self::name));
            format!("{collective} has no algorithm {}; {help}", quoted(name))
        })
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::Engine(algorithm) => algorithm.name,
            Self::Host => "host",
            Self::HostBetweenNodes => "host_between_nodes",
        }
    }

    #[inline]
    pub const fn algorithm(self) -> Option<&'static Algorithm> {
        if let Self::Engine(algorithm) = self { Some(algorithm) } else { None }
    }

    /// Whether it gives the call a right result.
    #[inline]
    pub fn fits(self, query: &Query) -> bool {
        let reduces = || query.collective.reduces();
        let host_fits = || !(query.host_unfit || (query.reproducible && reduces()));
        match self {
            Self::Engine(algorithm) => algorithm.fits(query),
            Self::Host => host_fits(),
            // A node's ranks need not be adjacent, so combining them first may reorder the operands.
            Self::HostBetweenNodes => host_fits() && query.nodes > 1 && (query.commutative || !reduces()),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
