//! The numbers that describe a machine.

/// One way for ranks to exchange messages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Channel {
    /// LogGP's L: a message's time in flight, during which both ranks are free.
    pub latency_us: f64,
    /// LogGP's o: what a message costs the rank at each end.
    pub overhead_us: f64,
    /// How fast the rank at each end handles its bytes.
    pub gb_per_s: f64,
}

/// Each field is a key of a machine file, which docs/simulator.md explains.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Machine {
    pub call_us: f64,
    pub step_us: f64,
    pub rank_gb_per_s: f64,
    pub memory: Channel,
    pub node_gb_per_s: f64,
    pub network: Channel,
    /// LogGP's g. It and the rate, which is 1/G, hold for all ranks of a node together, in each direction.
    pub link_gap_us: f64,
    pub link_gb_per_s: f64,
    pub switch_nodes: f64,
    pub switch_latency_us: f64,
    pub switch_gb_per_s: f64,
    pub host_call_us: f64,
    pub host_memory: Channel,
    pub host_network: Channel,
}

/// Whose times a parameter is fitted to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fitted {
    Ours,
    Host,
    /// A few ranks on a few nodes cannot show it.
    Never,
}

pub(super) struct Parameter {
    pub table: &'static str,
    pub key: &'static str,
    pub fitted: Fitted,
    pub field: fn(&mut Machine) -> &mut f64,
}

macro_rules! parameters {
    ($($table:ident.$key:ident = $($field:ident).+, $fitted:ident;)*) => {
        &[$(Parameter {
            table: stringify!($table),
            key: stringify!($key),
            fitted: Fitted::$fitted,
            field: |machine| &mut machine.$($field).+,
        },)*]
    };
}

/// In the order of a machine file.
pub(super) const PARAMETERS: &[Parameter] = parameters! {
    rank.call_us = call_us, Ours;
    rank.step_us = step_us, Ours;
    rank.gb_per_s = rank_gb_per_s, Ours;
    memory.latency_us = memory.latency_us, Ours;
    memory.overhead_us = memory.overhead_us, Ours;
    memory.gb_per_s = memory.gb_per_s, Ours;
    memory.node_gb_per_s = node_gb_per_s, Never;
    network.latency_us = network.latency_us, Ours;
    network.overhead_us = network.overhead_us, Ours;
    network.gb_per_s = network.gb_per_s, Ours;
    link.gap_us = link_gap_us, Ours;
    link.gb_per_s = link_gb_per_s, Ours;
    switch.nodes = switch_nodes, Never;
    switch.latency_us = switch_latency_us, Never;
    switch.gb_per_s = switch_gb_per_s, Never;
    host.call_us = host_call_us, Host;
    host_memory.latency_us = host_memory.latency_us, Host;
    host_memory.overhead_us = host_memory.overhead_us, Host;
    host_memory.gb_per_s = host_memory.gb_per_s, Host;
    host_network.latency_us = host_network.latency_us, Host;
    host_network.overhead_us = host_network.overhead_us, Host;
    host_network.gb_per_s = host_network.gb_per_s, Host;
};

impl Parameter {
    pub fn of(&self, mut machine: Machine) -> f64 {
        *(self.field)(&mut machine)
    }
}

const BUILT_IN: [(&str, &str); 2] =
    [("infiniband", include_str!("machines/infiniband.toml")), ("ethernet", include_str!("machines/ethernet.toml"))];

impl Machine {
    /// The names of the built-in machines. The first is the default.
    pub const NAMES: [&str; 2] = [BUILT_IN[0].0, BUILT_IN[1].0];

    /// Nothing takes any time.
    pub const IDEAL: Self = {
        let channel = Channel { latency_us: 0.0, overhead_us: 0.0, gb_per_s: f64::INFINITY };
        Self {
            call_us: 0.0,
            step_us: 0.0,
            rank_gb_per_s: f64::INFINITY,
            memory: channel,
            node_gb_per_s: f64::INFINITY,
            network: channel,
            link_gap_us: 0.0,
            link_gb_per_s: f64::INFINITY,
            switch_nodes: f64::INFINITY,
            switch_latency_us: 0.0,
            switch_gb_per_s: f64::INFINITY,
            host_call_us: 0.0,
            host_memory: channel,
            host_network: channel,
        }
    };

    pub fn built_in(name: &str) -> Option<Self> {
        let (name, text) = BUILT_IN.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim()))?;
        Some(Self::default().amended(name, text).expect("the built-in machines are well formed"))
    }
}

impl Default for Machine {
    fn default() -> Self {
        Self::IDEAL.amended(BUILT_IN[0].0, BUILT_IN[0].1).expect("the built-in machines are well formed")
    }
}
