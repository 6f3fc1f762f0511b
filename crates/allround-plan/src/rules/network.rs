//! The kinds of network that the built-in rules tell apart.

use std::sync::OnceLock;

use super::{Rule, built_in_part};

/// What joins a job's nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Network {
    /// The host hands its collectives to a library that may run them in the switches or adapters.
    Offload,
    /// InfiniBand, Slingshot or the like.
    #[default]
    Rdma,
    /// A message between nodes costs so much that saving some pays more often.
    Tcp,
}

impl Network {
    pub const ALL: [Self; 3] = [Self::Offload, Self::Rdma, Self::Tcp];

    pub const fn name(self) -> &'static str {
        ["offload", "rdma", "tcp"][self as usize]
    }

    /// The text of the rules that go before [`DEFAULTS`](super::DEFAULTS) on it.
    pub const fn text(self) -> &'static str {
        match self {
            Self::Offload => include_str!("defaults/offload.toml"),
            Self::Rdma => include_str!("defaults/rdma.toml"),
            Self::Tcp => include_str!("defaults/tcp.toml"),
        }
    }

    /// Those rules.
    pub fn rules(self) -> &'static [Rule] {
        static RULES: [OnceLock<Vec<Rule>>; Network::ALL.len()] = [const { OnceLock::new() }; _];
        RULES[self as usize].get_or_init(|| built_in_part(self.text()))
    }
}
