//! Advancing a send. Its lanes share each message for as long as they keep pace, and a slow one then goes alone.

use std::ops::Range;

use allround_plan::Area;

use super::lane::{Lane, Loan};
use super::operation::{FINISHED, Operation, Tools};
use super::transport::{Kind, Transport};

impl Operation {
    /// Sends one more message on each lane that can take it, up to byte `limit`.
    ///
    /// # Safety
    /// The call's buffers are valid.
    pub(super) unsafe fn send<T: Transport>(&mut self, index: usize, limit: usize, tools: &mut Tools<T>) -> bool {
        let lanes = self.steps[index].lanes.clone();
        if limit > 0 {
            self.choose_references(index, tools);
        }
        // SAFETY: as the caller vouches.
        let mut moved = unsafe { self.refer(index, limit, tools) } | self.lend(index, limit, tools);
        let sendable = |lane: &Lane| !lane.finished && matches!(lane.loan, Loan::None | Loan::Closed);
        let in_front = move |lane: &Lane| sendable(lane) && !lane.lagging;
        let front = self.lanes[lanes.clone()].iter().find(|lane| in_front(lane)).map(|lane| lane.cursor);

        for lane in lanes.clone() {
            let cursor = self.lanes[lane].cursor;
            if !self.lanes[lane].lagging || !sendable(&self.lanes[lane]) {
                continue;
            } else if let Some(chunk) =
                self.next_chunk(index, cursor, front.filter(|&front| front > cursor).unwrap_or(limit), tools)
                && self.may_take(lane, &chunk, tools)
            {
                if front == Some(cursor) {
                    self.lanes[lane].lagging = false;
                } else {
                    // SAFETY: as the caller vouches, and the lane has room.
                    unsafe { self.post(index, lane..lane + 1, sendable, chunk, tools) };
                    moved = true;
                }
            }
        }

        if let Some(chunk) = front.and_then(|cursor| self.next_chunk(index, cursor, limit, tools)) {
            let (mut ready, mut blocked) = (0, 0);
            for lane in lanes.clone() {
                if !in_front(&self.lanes[lane]) {
                } else if self.may_take(lane, &chunk, tools) {
                    ready += 1;
                } else if self.impatient {
                    self.lanes[lane].lagging = true;
                } else {
                    blocked += 1;
                }
            }
            if ready > 0 && blocked == 0 {
                // SAFETY: as the caller vouches, and every lane in front has room.
                unsafe { self.post(index, lanes.clone(), in_front, chunk, tools) };
                moved = true;
            }
        } else if front.is_none() {
            self.regroup(lanes.clone(), sendable);
        }

        let slowest = self.lanes[lanes].iter().filter(|lane| !lane.finished).map(|lane| lane.cursor).min();
        self.steps[index].cursor = slowest.unwrap_or(FINISHED);
        moved || slowest.is_none()
    }

    /// When every lane lags, those that are furthest become the front.
    fn regroup(&mut self, lanes: Range<usize>, sendable: impl Fn(&Lane) -> bool) {
        let lanes = &mut self.lanes[lanes];
        let furthest = lanes.iter().filter(|lane| sendable(lane)).map(|lane| lane.cursor).max();
        lanes.iter_mut().filter(|lane| Some(lane.cursor) == furthest).for_each(|lane| lane.lagging = false);
    }

    /// The next message's bytes. It is empty only for an empty lane.
    #[inline]
    fn next_chunk<T: Transport>(
        &self,
        index: usize,
        cursor: usize,
        limit: usize,
        tools: &Tools<T>,
    ) -> Option<Range<usize>> {
        let step = &self.steps[index];
        let capacities = self.lanes[step.lanes.clone()].iter().map(|lane| tools.transport.capacity(lane.peer));
        let usual = || tools.staging.chunk(step.length, !self.call.collective.is_rooted());
        let most = self.call.reducer.in_whole_elements(capacities.fold(self.segment.unwrap_or_else(usual), usize::min));
        let bytes = limit.saturating_sub(cursor).min(most).min(step.place.before_wrap(cursor));
        (bytes > 0 || step.length == 0).then_some(cursor..cursor + bytes)
    }

    #[inline]
    fn may_take<T: Transport>(&mut self, lane: usize, chunk: &Range<usize>, tools: &mut Tools<T>) -> bool {
        self.is_within_window(lane, chunk.start)
            && self.is_cleared(lane, tools.transport)
            && tools.transport.has_room(self.lanes[lane].peer, chunk.len())
    }

    /// Whether the receiver takes a lane's next message. If it is [congested](super::backlog), it is asked to.
    #[inline]
    pub(super) fn is_cleared(&mut self, lane: usize, transport: &mut impl Transport) -> bool {
        let lane = &mut self.lanes[lane];
        let is_cleared = !transport.is_congested(lane.peer) || lane.cursor < lane.cleared;
        if !is_cleared && !lane.has_asked {
            let envelope = Kind::Ask.envelope(self.identity.with_key(lane.key), lane.number, 0);
            lane.has_asked = transport.send_words(lane.peer, envelope, &[]);
        }
        is_cleared
    }

    /// Clears each sender that has asked to go on for one window, unless that much of its lane is still unused and no
    /// other lane of that peer is held up by it. Says whether it has cleared any.
    #[cold]
    pub(super) fn clear_senders(&mut self, transport: &mut impl Transport) -> bool {
        let mut any = false;
        for index in 0..self.open_lanes().len() {
            let lane = &self.lanes[index];
            if lane.outbound || !lane.has_asked {
                continue;
            }
            let is_starved =
                |other: usize| !self.lanes[other].has_asked && self.lanes[other].is_hungry(self.appetite(false));
            let is_due = lane.waiting() < self.window || self.impatient && self.lanes_with(lane.peer).any(is_starved);
            let end = (lane.cursor + lane.waiting()).saturating_add(self.window);
            let envelope = Kind::Clear.envelope(self.identity.with_key(lane.key), lane.number, end);
            let is_sent = is_due && transport.send_words(lane.peer, envelope, &[]);
            self.lanes[index].has_asked = !is_sent;
            self.owes_clearance |= !is_sent;
            any |= is_sent;
        }
        any
    }

    /// The peers that a send of at most `bytes` is held up by, although it has something to send them.
    pub(super) fn held_up_by(&self, bytes: usize) -> impl Iterator<Item = u32> {
        self.open_lanes()
            .iter()
            .filter(move |lane| {
                let step = &self.steps[lane.step as usize];
                let is_ready = || self.limit(step).is_some_and(|limit| limit > lane.cursor || step.length == 0);
                lane.outbound && !lane.finished && step.length <= bytes && is_ready()
            })
            .map(|lane| lane.peer)
    }

    /// A lane stays within a window of the other lanes to its peer. That bounds what the peer must buffer of one
    /// while it waits for another.
    #[inline]
    pub(super) fn is_within_window(&self, lane: usize, cursor: usize) -> bool {
        let far_behind = |other: &Lane| {
            !other.finished
                && matches!(other.loan, Loan::None | Loan::Closed | Loan::Referring(_))
                && other.cursor + self.window <= cursor
        };
        cursor < self.window || !self.lanes_with(self.lanes[lane].peer).any(|other| far_behind(&self.lanes[other]))
    }

    /// Sends a chunk on the `chosen` ones of `lanes`, which are at its start and have room.
    #[inline]
    unsafe fn post<T: Transport>(
        &mut self,
        index: usize,
        lanes: Range<usize>,
        chosen: impl Fn(&Lane) -> bool,
        chunk: Range<usize>,
        tools: &mut Tools<T>,
    ) {
        let (place, length, identity) = (self.steps[index].place, self.steps[index].length, self.identity);
        let direct = self.address(place, chunk.start, chunk.len());
        let peers = self.lanes[lanes].iter_mut().filter(|lane| chosen(lane)).map(|lane| {
            (lane.cursor, lane.finished) = (chunk.end, chunk.end == length);
            (lane.peer, Kind::Data.envelope(identity.with_key(lane.key), lane.number, length))
        });
        // SAFETY: a send's peers are distinct, the chunk fits a message, and it lies within the step's place.
        unsafe {
            tools.transport.send(peers, chunk.len(), |message, shared| match direct {
                Some(from) if shared || chunk.is_empty() => tools.staging.stage(message, from, chunk.len()),
                Some(from) => message.copy_from_nonoverlapping(from, chunk.len()),
                None => self.call.buffer(place.area).read(place.start + chunk.start, message, chunk.len()),
            });
        }
    }

    /// Lets a sole receiver copy a large span straight from where it lies. An operand is never lent, since reducing
    /// from a message costs no more than the copy that the kernel would make.
    #[inline]
    fn lend<T: Transport>(&mut self, index: usize, limit: usize, tools: &mut Tools<T>) -> bool {
        let step = &self.steps[index];
        let (place, length, lane) = (step.place, step.length, step.lanes.start);
        let (peer, number) = (self.lanes[lane].peer, self.lanes[lane].number);
        if tools.staging.may_lend(length)
            && step.lendable
            && (step.lanes.len(), step.cursor, limit) == (1, 0, length)
            && self.lanes[lane].loan == Loan::None
            && !matches!(place.area, Area::Scratch(_))
            && !self.call.collective.reduces()
            && tools.transport.has_single_copy(peer)
            && let Some(address) = self.address(place, 0, length)
        {
            let envelope = Kind::Loan.envelope(self.identity.with_key(self.lanes[lane].key), number, length);
            let lent = tools.staging.lends() && tools.transport.send_words(peer, envelope, &[address as u64]);
            self.lanes[lane].loan = if lent { Loan::Open(address as u64) } else { Loan::Closed };
            return lent;
        }
        false
    }
}
