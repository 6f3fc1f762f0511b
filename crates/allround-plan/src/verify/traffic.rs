//! What a call's plans send between nodes.

use std::collections::BTreeMap;
use std::ops::Add;

use crate::{Action, Placement, Plan};

/// Some messages, and the blocks in them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub messages: u64,
    /// A vector has [`Plan::split`] blocks.
    pub blocks: u64,
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { messages: self.messages + other.messages, blocks: self.blocks + other.blocks }
    }
}

/// The load from each node to each other. A send to several ranks counts once for each that is on another node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Traffic(BTreeMap<(u32, u32), Load>);

impl Traffic {
    /// `plans` are indexed by rank.
    pub fn of(plans: &[Plan], placement: &Placement) -> Self {
        let mut loads = BTreeMap::<_, Load>::new();
        for (rank, plan) in (0..).zip(plans) {
            for step in &plan.steps {
                let Action::Send { from, to } = &step.action else { continue };
                let pairs = to.iter().map(|link| (placement.node_of(rank), placement.node_of(link.peer)));
                for pair in pairs.filter(|(from, to)| from != to) {
                    let load = loads.entry(pair).or_default();
                    *load = *load + Load { messages: 1, blocks: from.count.into() };
                }
            }
        }
        Self(loads)
    }

    pub fn between(&self, from: u32, to: u32) -> Load {
        self.0.get(&(from, to)).copied().unwrap_or_default()
    }

    /// What leaves by a node's link.
    pub fn out_of(&self, node: u32) -> Load {
        self.sum(|from, _| from == node)
    }

    /// What arrives by a node's link.
    pub fn in_to(&self, node: u32) -> Load {
        self.sum(|_, to| to == node)
    }

    pub fn total(&self) -> Load {
        self.sum(|_, _| true)
    }

    fn sum(&self, counts: impl Fn(u32, u32) -> bool) -> Load {
        self.0.iter().filter(|&(&(from, to), _)| counts(from, to)).fold(Load::default(), |sum, (_, &load)| sum + load)
    }
}
