//! The plan cache: bounded, and free of allocation when it hits.

use std::sync::Arc;

use allround_plan::{Algorithm, Plan, Query, Rules, Shape};

use super::group::ODD;
use super::{Call, Group};

const SETS: usize = 256;
const WAYS: usize = 4;

/// A plan and where it came from.
pub(super) struct Planned {
    pub plan: Plan,
    pub algorithm: &'static Algorithm,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    algorithm: usize,
    /// Ranks, rank, root, collective and whether in place.
    shape: u64,
    /// The group's id if the plan follows its topology. Other plans serve all groups alike.
    topology: u64,
}

/// The plan made last comes first, and the oldest is evicted.
type Set = Vec<(Key, Arc<Planned>)>;

pub(super) struct Plans {
    rules: Rules,
    sets: Box<[Set; SETS]>,
}

impl Plans {
    pub fn new(rules: Rules) -> Self {
        Self { rules, sets: Box::new(std::array::from_fn(|_| Vec::new())) }
    }

    #[inline]
    pub fn get(&mut self, group: &Group, call: &Call) -> &Arc<Planned> {
        let (collective, ranks, rank, root) = (call.collective, group.members.len() as u32, group.rank, call.root);
        let query =
            Query { commutative: call.reducer.commutative(), ..Query::new(collective, ranks, call.bytes as u64) };
        let query = Query { reproducible: self.rules.is_reproducible(), host_unfit: true, ..query };
        let algorithm = self.rules.choose(&query).target.algorithm().expect("the defaults cover every call");
        let in_place = call.in_place && !call.defers_output();
        let kind = u32::from(in_place) << 8 | collective as u32;
        let key = Key {
            algorithm: std::ptr::from_ref(algorithm).addr(),
            shape: [kind, ranks, rank, root].into_iter().fold(0, |shape, field| shape << 16 | u64::from(field)),
            topology: if collective.is_neighborhood() { group.id } else { 0 },
        };
        let hash = (key.algorithm as u64 ^ key.shape.rotate_left(20) ^ key.topology).wrapping_mul(ODD);
        let set = &mut self.sets[(hash >> (u64::BITS - SETS.ilog2())) as usize];
        let way = set.iter().position(|(cached, _)| *cached == key).unwrap_or_else(|| {
            let neighbors = group.neighbors().filter(|_| collective.is_neighborhood());
            insert(set, key, algorithm, &Shape { root, in_place, neighbors, ..Shape::new(collective, ranks, rank) });
            0
        });
        &set[way].1
    }
}

#[cold]
fn insert(set: &mut Set, key: Key, algorithm: &'static Algorithm, shape: &Shape) {
    set.truncate(WAYS - 1);
    set.insert(0, (key, Arc::new(Planned { plan: algorithm.plan(shape), algorithm })));
}
