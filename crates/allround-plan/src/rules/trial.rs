//! One rule that goes before all others for a while, so that a single job can compare many.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::{Choice, Entry, Rule, Rules};
use crate::{Collective, Query};

/// How many different rules one process can try.
const MOST: usize = 1 << 14;

type Slot = OnceLock<Box<(Collective, Entry)>>;

/// Rules are only ever added, so that a [`Choice`] can be borrowed without a lock.
#[derive(Debug, Default)]
pub(super) struct Trials {
    /// From 1. 0 while no rule is on trial.
    current: AtomicUsize,
    chosen: AtomicBool,
    known: OnceLock<Box<[Slot]>>,
}

impl Trials {
    #[inline]
    pub fn choose(&self, query: &Query) -> Option<&Choice> {
        self.current.load(Relaxed).checked_sub(1).and_then(|index| self.offer(index, query))
    }

    #[inline(never)]
    fn offer(&self, index: usize, query: &Query) -> Option<&Choice> {
        let (collective, Entry { scope, choice, .. }) = &**self.known.get()?[index].get()?;
        let serves = *collective == query.collective
            && scope.has_communicator(query.ranks, query.nodes)
            && scope.has_size(query.bytes, query.ranks)
            && choice.target.fits(query);
        serves.then(|| {
            self.chosen.store(true, Relaxed);
            choice
        })
    }

    fn index_of(&self, rule: &Rule) -> Option<usize> {
        let wanted = (rule.collective, Entry::new(rule));
        let known = self.known.get_or_init(|| (0..MOST).map(|_| Slot::new()).collect());
        known.iter().position(|slot| **slot.get_or_init(|| Box::new(wanted.clone())) == wanted)
    }
}

impl Rules {
    /// Puts `rule` first, here and in all clones, in place of the rule on trial. Says whether that one served a call.
    ///
    /// All ranks must do so between the same two calls, with none in flight.
    pub fn put_on_trial(&self, rule: Option<&Rule>) -> bool {
        let index = rule.and_then(|rule| self.trials.index_of(rule));
        self.trials.current.store(index.map_or(0, |index| index + 1), Relaxed);
        self.trials.chosen.swap(false, Relaxed)
    }
}
