//! Keys for the messages of a call that some ranks may leave out, and that therefore has no number in its group.
//!
//! Each pair of ranks counts the calls in which one has sent to the other, as point-to-point messages are matched.

use allround_plan::{Action, Link, Plan, Rank};

use super::compiled::visit_links;
use super::frame::Frame;
use super::group::{Group, mix};

struct Edge {
    member: u32,
    is_outbound: bool,
    rank: Rank,
    /// The key from which its calls count.
    first_key: u64,
}

/// Empty for a numbered call, all of whose messages have the call's own key.
#[derive(Default)]
pub(crate) struct Edges {
    /// Sorted by member and direction.
    list: Vec<Edge>,
    /// Whether a block without bytes gets no message.
    pub omits_empty: bool,
}

impl Edges {
    #[inline]
    pub fn clear(&mut self) {
        self.list.clear();
        self.omits_empty = false;
    }

    /// Lists those that a plan uses.
    pub fn find(&mut self, group: &Group, plan: &Plan, frame: &Frame, omits_empty: bool) {
        self.omits_empty = omits_empty;
        for step in &plan.steps {
            let is_outbound = matches!(step.action, Action::Send { .. });
            visit_links(&step.action, |&Link { peer: rank, .. }| {
                if !(omits_empty && frame.range(step.action.span()).is_empty()) {
                    let [from, to] = if is_outbound { [group.rank, rank] } else { [rank, group.rank] }.map(u64::from);
                    let first_key = mix(group.id ^ (from << 32 | to));
                    self.list.push(Edge { member: group.members[rank as usize], is_outbound, rank, first_key });
                }
            });
        }
        self.list.sort_unstable_by_key(|edge| (edge.member, edge.is_outbound));
        self.list.dedup_by_key(|edge| (edge.member, edge.is_outbound));
    }

    /// Counts one call along each, and gives their keys for it.
    #[inline]
    pub fn count(&self, group: &Group, keys: &mut Vec<u64>) {
        keys.clear();
        for edge in &self.list {
            keys.push(edge.first_key.wrapping_add(group.count_edge(edge.rank, edge.is_outbound)));
        }
    }

    /// Which of those keys the messages to or from a member have.
    #[inline]
    pub fn position(&self, member: u32, is_outbound: bool) -> Option<usize> {
        self.list.binary_search_by_key(&(member, is_outbound), |edge| (edge.member, edge.is_outbound)).ok()
    }
}
