//! Keys for the messages of a call that some ranks may leave out, and that therefore has no number in its group.
//!
//! Each pair of ranks counts the calls in which one has sent to the other, as point-to-point messages are matched.

use allround_plan::{Action, Link, Plan, Source};

use super::Call;
use super::frame::Frame;
use super::group::{Group, mix};

/// Empty for a numbered call, all of whose messages have the call's own key.
#[derive(Default)]
pub(super) struct Edges {
    /// Sorted by member and by whether it is outbound.
    keys: Vec<((u32, bool), u64)>,
    /// Whether a block without bytes gets no message.
    pub omits_empty: bool,
    is_counted: bool,
}

impl Edges {
    pub const NONE: &Self = &Self { keys: Vec::new(), omits_empty: false, is_counted: false };

    #[inline]
    pub fn clear(&mut self) {
        self.keys.clear();
        (self.omits_empty, self.is_counted) = (false, false);
    }

    /// Counts one call along each edge that it uses.
    pub fn count(&mut self, group: &Group, call: &Call, plan: &Plan) {
        self.keys.clear();
        (self.omits_empty, self.is_counted) = (group.omits_empty_blocks(call.collective), true);
        let frame = Frame::new(call, plan);
        for step in &plan.steps {
            let (Action::Send { from: span, .. } | Action::Fill { into: span, .. }) = step.action;
            if self.omits_empty && frame.range(span).is_empty() {
                continue;
            }
            let mut add = |link: &Link, outbound| {
                self.keys.push(((group.members[link.peer as usize], outbound), link.peer.into()));
            };
            match &step.action {
                Action::Send { to, .. } => to.iter().for_each(|link| add(link, true)),
                Action::Fill { from, .. } => from.iter().for_each(|source| {
                    if let Source::Remote(link) = source {
                        add(link, false);
                    }
                }),
            }
        }
        self.keys.sort_unstable();
        self.keys.dedup();
        let (mut counts, own) = (group.edge_counts.lock(), u64::from(group.rank));
        for ((_, outbound), key) in &mut self.keys {
            let edge = if *outbound { own << 32 | *key } else { *key << 32 | own };
            let count = counts.entry(edge).or_default();
            *count += 1;
            *key = mix(group.id ^ edge).wrapping_add(*count);
        }
    }

    /// The key of the messages to or from a member, in a call whose own key is `usual`.
    #[inline(always)]
    pub fn key(&self, member: u32, outbound: bool, usual: u64) -> u64 {
        let found = self.keys.binary_search_by_key(&(member, outbound), |&(edge, _)| edge);
        found.map_or(usual, |index| self.keys[index].1)
    }

    /// The keys of all the call's messages.
    #[inline(always)]
    pub fn keys(&self, usual: u64) -> impl Iterator<Item = u64> {
        self.keys.iter().map(|&(_, key)| key).chain((!self.is_counted).then_some(usual))
    }
}
