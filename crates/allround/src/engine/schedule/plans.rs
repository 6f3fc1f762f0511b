//! The plan cache: bounded, and free of allocation when it hits.

use std::sync::Arc;

use allround_plan::{Algorithm, Choice, Placement, Plan, Query, Rules, Shape};

use super::group::{Group, ODD};
use crate::engine::call::Call;

const SETS: usize = 256;
const WAYS: usize = 4;

/// A plan and where it came from.
pub(crate) struct Planned {
    pub plan: Plan,
    pub algorithm: &'static Algorithm,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    algorithm: usize,
    /// Ranks and rank; then root, fanout, collective and whether in place.
    shape: [u64; 2],
    /// The id of the group if the plan follows its topology, or of its placement. Other plans serve all groups alike.
    surroundings: u64,
}

/// The plan made last comes first, and the oldest is evicted.
type Set = Vec<(Key, Arc<Planned>)>;

pub(crate) struct Plans {
    rules: Rules,
    sets: Box<[Set; SETS]>,
}

impl Plans {
    pub fn new(rules: Rules) -> Self {
        Self { rules, sets: Box::new(std::array::from_fn(|_| Vec::new())) }
    }

    #[inline]
    pub fn get(&mut self, group: &Group, call: &Call) -> (&Arc<Planned>, &Choice) {
        // A call that reaches the engine is not for the host, whatever later rules say.
        let choice = choose(&self.rules, group, call, true);
        let algorithm = choice.target.algorithm().expect("the defaults cover every call");
        let (collective, ranks, rank, root) = (call.collective, group.members.len() as u32, group.rank, call.root);
        let (in_place, fanout, placement) =
            (call.in_place && !call.defers_output(), choice.fanout, group.placement.as_deref());
        let kind = fanout << 9 | u32::from(in_place) << 8 | collective as u32;
        let key = Key {
            algorithm: std::ptr::from_ref(algorithm).addr(),
            shape: [[ranks, rank], [kind, root]].map(|[high, low]| u64::from(high) << 32 | u64::from(low)),
            surroundings: if collective.is_neighborhood() { group.id } else { placement.map_or(0, Placement::id) },
        };
        let hash =
            (key.algorithm as u64 ^ key.shape[0].rotate_left(16) ^ key.shape[1] ^ key.surroundings).wrapping_mul(ODD);
        let set = &mut self.sets[(hash >> (u64::BITS - SETS.ilog2())) as usize];
        let way = set.iter().position(|(cached, _)| *cached == key).unwrap_or_else(|| {
            let neighbors = group.neighbors().filter(|_| collective.is_neighborhood());
            insert(
                set,
                key,
                algorithm,
                &Shape { collective, ranks, rank, root, in_place, neighbors, placement, fanout },
            );
            0
        });
        (&set[way].1, choice)
    }
}

#[inline]
pub(crate) fn choose<'a>(rules: &'a Rules, group: &Group, call: &Call, host_unfit: bool) -> &'a Choice {
    let query = Query {
        commutative: call.reducer.commutative(),
        reproducible: rules.is_reproducible(),
        host_unfit,
        ..Query::new(call.collective, group.members.len() as u32, call.bytes as u64)
    };
    rules.choose(&group.placement.as_ref().map_or(query, |placement| query.on(placement)))
}

#[cold]
fn insert(set: &mut Set, key: Key, algorithm: &'static Algorithm, shape: &Shape) {
    set.truncate(WAYS - 1);
    set.insert(0, (key, Arc::new(Planned { plan: algorithm.plan(shape), algorithm })));
}

#[cfg(test)]
mod tests {
    use allround_plan::Collective;

    use super::*;

    #[test]
    fn the_cache_stays_bounded_and_an_evicted_plan_comes_back_the_same() {
        let mut plans = Plans::new(Rules::builtin());
        let mut plan = |ranks: u32, root| {
            let call = Call { collective: Collective::Bcast, root, ..Call::EMPTY };
            plans.get(&Group::new(0, 0, (0..ranks).collect()), &call).0.clone()
        };
        let first = plan(5, 3);
        assert!(Arc::ptr_eq(&first, &plan(5, 3)));
        (6..200)
            .flat_map(|ranks| (0..ranks).map(move |root| (ranks, root)))
            .for_each(|(ranks, root)| drop(plan(ranks, root)));
        let again = plan(5, 3);
        assert!(!Arc::ptr_eq(&first, &again) && first.plan == again.plan);
        assert_eq!(plans.sets.iter().map(Vec::len).sum::<usize>(), SETS * WAYS);
    }
}
