//! A call that has been worked out once, to be started on any buffers of its shape.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use allround_plan::{Choice, Collective, Rank};
use allround_shm::{MAX_RANKS, Notice};

use super::compiled::Compiled;
use super::edges::Edges;
use super::frame::Frame;
use super::group::{Admission, Group};
use super::notice::{self, UNNUMBERED};
use super::plans::Planned;
use crate::engine::call::{Call, Form};
use crate::engine::message::{Port, Purpose};
use crate::engine::transport::{Local, NetworkChannel, USUAL_PACKET};

/// A shared [`Prepared`]. It has no weak references, so its only owner changes it without an atomic operation.
pub type PreparedRef = triomphe::Arc<Prepared>;

/// It belongs to the group and the engine that it was made for, under the rules that then held.
pub struct Prepared {
    pub(crate) call: Call,
    pub(crate) form: Form,
    pub(crate) planned: Arc<Planned>,
    pub(crate) compiled: Compiled,
    pub(crate) edges: Edges,
    pub(crate) purpose: Purpose,
    /// As in [`Stream`](crate::engine::message::Stream).
    pub(crate) window: usize,
    /// Less its key.
    pub(crate) notice: Notice,
    pub(crate) digest: u64,
    /// For a persistent call: its place among the group's calls, and how often it has been started.
    pub(crate) reservation: Option<(Admission, AtomicU64)>,
    pub(crate) members: Arc<[u32]>,
    pub(crate) rank: Rank,
    pub(crate) spans_nodes: bool,
    /// Whether its group has one rank, and it [only copies](Self::run_alone).
    pub(crate) is_alone: bool,
}

impl Prepared {
    pub(super) fn blank(planned: &Arc<Planned>, group: &Group) -> Self {
        let (form, compiled, edges, purpose, window, digest, reservation, rank, spans_nodes) = Default::default();
        let (call, notice) = (Call::EMPTY, notice::of(&Call::EMPTY));
        let (planned, members) = (planned.clone(), group.members.clone());
        Self {
            call,
            form,
            planned,
            compiled,
            edges,
            purpose,
            window,
            notice,
            digest,
            reservation,
            members,
            rank,
            spans_nodes,
            is_alone: false,
        }
    }

    /// Makes it that of another call, keeping the allocations.
    #[inline]
    pub(super) fn set<L: Local>(
        &mut self,
        group: &Group,
        (call, form): (Call, Form),
        (planned, choice): (&Arc<Planned>, &Choice),
        port: &Port<L>,
    ) {
        keep_or_share(&mut self.planned, planned);
        keep_or_share(&mut self.members, &group.members);
        self.rank = group.rank;
        self.spans_nodes = group.spans_nodes();
        self.form = form;
        self.reservation = None;
        let segment =
            (choice.segment > 0).then_some(choice.segment as usize).or(self.spans_nodes.then_some(USUAL_PACKET));
        let (grain, collective) = (call.reducer.grain(), call.collective);
        let scatters = matches!(collective, Collective::Scatter | Collective::Scatterv);
        let other_receivers = if scatters { group.members.len().clamp(2, MAX_RANKS as usize) as u16 - 2 } else { 0 };
        let (is_operand, is_exchange) = (collective.reduces(), !collective.is_rooted());
        self.purpose = Purpose { grain, is_operand, is_exchange, other_receivers, segment };
        let depth = if self.spans_nodes { NetworkChannel::WINDOW } else { port.links.node.depth() };
        self.window = match choice.window as usize {
            _ if !planned.plan.pipelined => usize::MAX,
            0 => depth.max(2 * choice.segment as usize),
            segments => segments * segment.unwrap_or(port.links.node.capacity(0)),
        };
        self.call = call;
        self.fit(group, port);
    }

    /// Does the work of [`Self::fit`] for a call whose sizes have changed, unless they have changed much.
    #[inline]
    pub(crate) fn follow_sizes(&mut self) -> Option<()> {
        // Its group may let it be skipped.
        (!self.call.is_empty()).then_some(())?;
        let plan = &self.planned.plan;
        self.compiled.follow_sizes(plan, &Frame::new(&self.call, plan), self.edges.omits_empty)?;
        (!self.call.defers_output() || self.compiled.spares_input()).then_some(())?;
        self.notice.bytes = notice::bytes_of(&self.call);
        self.digest = notice::digest(&self.notice);
        Some(())
    }

    /// Works out all that follows from the sizes and places of the call's blocks.
    pub(crate) fn fit<L: Local>(&mut self, group: &Group, port: &Port<L>) {
        self.notice = notice::of(&self.call);
        self.edges.clear();
        self.compiled.clear();
        if group.lets_skip(&self.call, self.form) {
            self.notice.call |= UNNUMBERED;
            self.compiled.is_whole = true;
        } else {
            self.compile(group, port);
        }
        if self.form != Form::Blocking {
            self.notice = group.requested(self.notice);
        }
        self.digest = notice::digest(&self.notice);
        self.is_alone = self.members.len() == 1 && self.compiled.only_copies();
    }

    #[inline]
    fn compile<L: Local>(&mut self, group: &Group, port: &Port<L>) {
        let (Planned { plan, algorithm }, collective) = (&*self.planned, self.call.collective);
        let frame = Frame::new(&self.call, plan);
        // Such a plan has a message for each block, whose length is checked when it comes.
        if group.is_lenient()
            && matches!(collective, Collective::Allgather | Collective::Alltoall)
            && algorithm.pipelined
        {
            self.notice = notice::of_any_size(self.notice, algorithm.name);
        }
        if self.form == Form::Blocking && group.matches_by_edge(collective) {
            self.notice.call |= UNNUMBERED;
            self.edges.find(group, plan, &frame, group.omits_empty_blocks(collective));
        }
        if !self.spans_nodes {
            self.compiled.compile(
                (&self.call, plan, &frame),
                (&self.members, &self.edges),
                (&self.purpose, self.window),
                port,
            );
        }
    }

    /// The call, with the buffers that it was prepared with.
    pub fn call(&self) -> &Call {
        &self.call
    }

    /// Whether only the program's own threads can advance it.
    #[inline]
    pub fn needs_caller(&self) -> bool {
        self.call.reducer.user_op().is_some() || self.spans_nodes
    }

    #[inline]
    pub(crate) fn is_numbered(&self) -> bool {
        self.notice.call & UNNUMBERED == 0
    }
}

/// Counting references costs more than comparing them.
#[inline]
fn keep_or_share<T: ?Sized>(own: &mut Arc<T>, other: &Arc<T>) {
    if !Arc::ptr_eq(own, other) {
        *own = other.clone();
    }
}
