//! The `[[nccl]]` entries, which guide NCCL's own choice of algorithm, protocol and channels.

use std::fmt;

use super::fields::Fields;
use super::file::{write_head, write_number, write_origin, write_scope, write_text};
use super::problem::{plain, quoted, suggestion};
use super::{Bounds, Origin, RuleFile, Scope, Unit, parse};

macro_rules! nccl_enum {
    ($(#[$doc:meta])* $name:ident, $what:literal: $($variant:ident $text:literal),*) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name { $($variant),* }

        impl $name {
            /// In the order of NCCL's numbers for them, which are also the discriminants.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $text),* }
            }

            /// In any case, with or without underscores. The error suggests a name.
            pub fn named(text: &str) -> Result<Self, String> {
                let bare = |name: &str| plain(name).replace('_', "").replace("bcast", "broadcast");
                Self::ALL.iter().copied().find(|known| bare(known.name()) == bare(text)).ok_or_else(|| {
                    let help = suggestion(text, Self::ALL.iter().map(|known| known.name()));
                    format!("NCCL has no {} {}; {help}", $what, quoted(text))
                })
            }
        }
    };
}

nccl_enum! {
    /// The collectives that NCCL asks a tuner about.
    NcclCollective, "tunable collective":
    Broadcast "broadcast", Reduce "reduce", AllGather "allgather", ReduceScatter "reduce_scatter", AllReduce "allreduce"
}
nccl_enum! {
    /// A row of NCCL's table of costs.
    NcclAlgorithm, "algorithm":
    Tree "tree", Ring "ring", CollnetDirect "collnet_direct", CollnetChain "collnet_chain", Nvls "nvls",
    NvlsTree "nvls_tree", Pat "pat"
}
nccl_enum! {
    /// A column of NCCL's table of costs.
    NcclProtocol, "protocol": Ll "ll", Ll128 "ll128", Simple "simple"
}

/// What NCCL tells a tuner about a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NcclQuery {
    pub collective: NcclCollective,
    /// The whole buffer, for allgather and reduce_scatter too.
    pub bytes: u64,
    pub ranks: u32,
    pub nodes: u32,
    /// How many calls NCCL has grouped into this one.
    pub operations: u32,
    /// Whether the buffers are registered.
    pub registered: bool,
}

/// What is `None` or 0 is left to NCCL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NcclRule {
    pub collective: NcclCollective,
    pub scope: Scope,
    pub operations: Bounds,
    pub registered: Option<bool>,
    pub algorithm: Option<NcclAlgorithm>,
    pub protocol: Option<NcclProtocol>,
    pub channels: u32,
    pub origin: Origin,
}

impl RuleFile {
    /// The entries that cover a call, best first. The caller takes the first whose choice NCCL can use.
    pub fn nccl_rules(&self, query: NcclQuery) -> impl Iterator<Item = &NcclRule> {
        self.nccl.iter().filter(move |rule| {
            rule.collective == query.collective
                && rule.scope.has_communicator(query.ranks, query.nodes)
                && rule.scope.size.contains(query.bytes)
                && rule.operations.contains(query.operations.into())
                && rule.registered.is_none_or(|registered| registered == query.registered)
        })
    }
}

impl NcclRule {
    pub const CHANNELS: Bounds = Bounds { min: 1, max: 256 };

    pub(super) const KEYS: [&str; 12] = [
        "collective",
        "ranks",
        "nodes",
        "per_node",
        "size",
        "operations",
        "registered",
        "algorithm",
        "protocol",
        "channels",
        "label",
        "note",
    ];

    pub(super) fn read(fields: &mut Fields) -> Vec<Self> {
        fn named<T>(fields: &mut Fields, key: &str, parse: fn(&str) -> Result<T, String>) -> Option<T> {
            parse(fields.text(key)?).map_err(|cause| fields.fault(key, cause)).ok()
        }
        fields.require("collective", "allreduce");
        if !fields.has("protocol") && !fields.has("channels") {
            fields.require("algorithm", "ring");
        }
        let rule = Self {
            collective: NcclCollective::AllReduce,
            scope: parse::scope(fields),
            operations: fields.bounds("operations", Unit::Count),
            registered: fields.flag("registered"),
            algorithm: named(fields, "algorithm", NcclAlgorithm::named),
            protocol: named(fields, "protocol", NcclProtocol::named),
            channels: fields.number("channels", Unit::Count, Self::CHANNELS),
            origin: fields.origin(),
        };
        let names = fields.names("collective");
        let is_all = names.iter().any(|name| plain(name) == "all");
        let listed: Result<Vec<_>, _> = if is_all {
            Ok(NcclCollective::ALL.into())
        } else {
            names.into_iter().map(NcclCollective::named).collect()
        };
        let listed = listed.map_err(|cause| fields.fault("collective", cause)).unwrap_or_default();
        let collectives = NcclCollective::ALL.iter().filter(|collective| listed.contains(collective));
        collectives.map(|&collective| Self { collective, ..rule.clone() }).collect()
    }

    pub(super) fn write_all(f: &mut fmt::Formatter<'_>, rules: &[Self]) -> fmt::Result {
        for alike in rules.chunk_by(|one, next| *one == Self { collective: one.collective, ..next.clone() }) {
            write_head(f, "nccl", alike.iter().map(|rule| rule.collective.name()).collect())?;
            alike[0].write_settings(f)?;
        }
        Ok(())
    }

    fn write_settings(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_scope(f, &self.scope)?;
        if self.operations != Bounds::ANY {
            write_number(f, "operations", &self.operations.show(Unit::Count))?;
        }
        if let Some(registered) = self.registered {
            writeln!(f, "registered = {registered}")?;
        }
        write_text(f, "algorithm", self.algorithm.map_or("", NcclAlgorithm::name))?;
        write_text(f, "protocol", self.protocol.map_or("", NcclProtocol::name))?;
        if self.channels != 0 || (self.algorithm.is_none() && self.protocol.is_none()) {
            writeln!(f, "channels = {}", self.channels)?;
        }
        write_origin(f, &self.origin)
    }
}
