//! Whether a group's ranks use the engine. Each puts a *card* into PyTorch's store, and all judge the same cards.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use allround::engine::Engine;
use allround_plan::Rules;
use allround_shm::{Card, Marker, Node};
use pyo3::prelude::*;
use rustc_hash::FxBuildHasher;

/// The ranks have just connected through Gloo, so all are about to come.
const MEETING_TIME: Duration = Duration::from_secs(20);

/// This rank's card. `objection` is why it leaves the group to Gloo, if it does.
#[pyfunction]
pub fn card(objection: Option<String>) -> String {
    let objection = allround_guest::is_switched_on("ALLROUND_OBSERVE").then(|| "only observing".into()).or(objection);
    let objection =
        objection.or_else(|| Rules::from_environment().err().map(|_| "a rank could not read its rules".into()));
    // Forked ranks inherit the keys of the hash.
    let unique = (std::process::id(), Instant::now());
    // Ranks meet through a socket of their network namespace.
    let namespace = std::fs::read_link("/proc/self/ns/net").unwrap_or_default();
    let (node, token) =
        (FxBuildHasher.hash_one((allround_record::boot_id(), namespace)), RandomState::new().hash_one(unique));
    format!("{token} {node} {}", objection.unwrap_or_default())
}

/// All ranks' cards, in the group's order.
pub struct Cards<'a> {
    /// The first rank's random number.
    pub token: u64,
    nodes: Vec<&'a str>,
    objection: Option<&'a str>,
}

impl<'a> Cards<'a> {
    pub fn read(cards: &'a [String]) -> Option<Self> {
        let fields =
            |card: &'a String| card.split_once(' ').and_then(|(token, rest)| Some((token, rest.split_once(' ')?)));
        let cards: Vec<_> = cards.iter().map(fields).collect::<Option<_>>()?;
        Some(Self {
            token: cards.first()?.0.parse().ok()?,
            nodes: cards.iter().map(|(_, (node, _))| *node).collect(),
            objection: cards.iter().map(|(_, (_, objection))| *objection).find(|objection| !objection.is_empty()),
        })
    }

    /// The engine on all ranks, or on all the reason why there is none. `rank` is this one's in the world.
    pub fn meet(&self, rank: u32) -> Result<Engine, &'a str> {
        self.objection.map_or(Ok(()), Err)?;
        if self.nodes.iter().any(|node| *node != self.nodes[0]) {
            return Err("the group spans nodes");
        }
        let rules = Rules::from_environment().unwrap_or_else(|_| Rules::builtin());
        let settings = FxBuildHasher.hash_one((env!("CARGO_PKG_VERSION"), &rules));
        let card = Card { rank, expected: self.nodes.len() as u32, abilities: 0, settings };
        let mut node: Node = Marker::publish(self.token).waiting_up_to(MEETING_TIME).meet(card).map_err(|refusal| {
            if refusal.speaks_for_all() {
                allround_guest::warn(format_args!("the collectives stay with Gloo: {refusal}"));
            }
            "the ranks could not start the engine together"
        })?;
        // A rank that waits must leave its core to PyTorch's threads and to the data loaders, as it does under Gloo.
        node.set_oversubscribed();
        Ok(Engine::new(node, rules))
    }
}
