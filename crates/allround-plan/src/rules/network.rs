//! The kinds of network that the built-in rules tell apart.

use std::sync::LazyLock;

use super::{Rule, built_in};

/// What joins a job's nodes. Each kind leaves less to the host than the one before.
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
            Self::Rdma => "",
            Self::Tcp => include_str!("defaults/tcp.toml"),
        }
    }

    /// Those rules.
    pub fn rules(self) -> &'static [Rule] {
        static OFFLOAD: LazyLock<Vec<Rule>> = LazyLock::new(|| built_in(Network::Offload.text()));
        static TCP: LazyLock<Vec<Rule>> = LazyLock::new(|| built_in(Network::Tcp.text()));
        match self {
            Self::Offload => &OFFLOAD,
            Self::Rdma => &[],
            Self::Tcp => &TCP,
        }
    }
}
