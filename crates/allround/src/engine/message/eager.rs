//! The eager protocol: the sender copies each segment into the channel, and the receiver uses it where it lies (see
//! [`Stream::front`]).
//!
//! The receivers of one span share each message for as long as they keep pace. A slow one then *lags*, and goes alone.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Kind, Port, Span, Stream, segment};
use crate::engine::transport::{Channel, Local, remote_rank};

/// For each peer that has lacked room in this sweep, the fewest bytes that did not fit.
///
/// Room that comes during a sweep is left to the next, and so to the oldest call. A later call's message would block the
/// channel, since a receiver that works in place cannot use it before it has sent its own.
#[derive(Default)]
pub(crate) struct Shortages(FxHashMap<u32, usize>);

impl Shortages {
    #[inline]
    pub fn forget(&mut self) {
        self.0.clear();
    }

    #[inline]
    fn has_room(&mut self, channel: &mut impl Channel, peer: u32, bytes: usize) -> bool {
        if self.0.get(&peer).is_some_and(|&fewest| bytes >= fewest) {
            return false;
        }
        let has_room = channel.has_room(peer, bytes);
        if !has_room {
            self.0.insert(peer, bytes);
        }
        has_room
    }
}

/// Sends one more message on each of a span's eager streams that can take it, and says whether any went. Those that
/// cannot hold up the others, unless the sender `is_impatient`.
///
/// # Safety
/// The span's buffer is valid.
pub(crate) unsafe fn send<L: Local>(
    streams: &mut [Stream],
    span: &Span,
    is_impatient: bool,
    port: &mut Port<L>,
) -> bool {
    let capacity = streams.iter().map(|stream| port.links.capacity(stream.peer)).min().unwrap_or(0);
    let most = segment(span.length, capacity, &span.purpose, port);
    let next = |cursor: usize, limit: usize| {
        let bytes = limit.saturating_sub(cursor).min(most).min(span.extent.before_wrap(cursor));
        (bytes > 0 || span.length == 0).then_some(cursor..cursor + bytes)
    };
    let front = streams.iter().find(|stream| is_in_front(stream)).map(|stream| stream.cursor);
    let mut moved = false;
    for stream in streams.iter_mut().filter(|stream| stream.is_lagging && is_open(stream)) {
        let goal = front.filter(|&front| front > stream.cursor).unwrap_or(span.limit);
        let Some(range) = next(stream.cursor, goal).filter(|range| may_take(stream, range, port)) else { continue };
        if front == Some(stream.cursor) {
            stream.is_lagging = false;
        } else {
            // SAFETY: the buffer is valid, and the stream has room for the range.
            unsafe { post(std::slice::from_mut(stream), is_open, span, range, port) };
            moved = true;
        }
    }
    let Some(front) = front else {
        regroup(streams);
        return moved;
    };
    let Some(range) = next(front, span.limit) else { return moved };
    let mut is_held_up = false;
    for stream in streams.iter_mut().filter(|stream| is_in_front(stream)) {
        if !may_take(stream, &range, port) {
            stream.is_lagging = is_impatient;
            is_held_up |= !is_impatient;
        }
    }
    if is_held_up || !streams.iter().any(is_in_front) {
        return moved;
    }
    // SAFETY: the buffer is valid, and every stream in front has room for the range.
    unsafe { post(streams, is_in_front, span, range, port) };
    true
}

fn is_open(stream: &Stream) -> bool {
    !stream.is_finished && stream.protocol.is_none()
}

fn is_in_front(stream: &Stream) -> bool {
    is_open(stream) && !stream.is_lagging
}

/// When every stream lags, those that are furthest become the front.
fn regroup(streams: &mut [Stream]) {
    let furthest = streams.iter().filter(|stream| is_open(stream)).map(|stream| stream.cursor).max();
    streams.iter_mut().filter(|stream| Some(stream.cursor) == furthest).for_each(|stream| stream.is_lagging = false);
}

#[inline]
fn may_take<L: Local>(stream: &mut Stream, range: &Range<usize>, port: &mut Port<L>) -> bool {
    stream.may_go_on(&mut port.links) && port.shortages.has_room(&mut port.links, stream.peer, range.len())
}

/// # Safety
/// The span's buffer is valid, and the `chosen` streams are at the range's start and have room for it.
#[inline]
unsafe fn post<L: Local>(
    streams: &mut [Stream],
    chosen: impl Fn(&Stream) -> bool,
    span: &Span,
    range: Range<usize>,
    Port { links, copier, .. }: &mut Port<L>,
) {
    let direct = span.address(range.start, range.len());
    let is_local = streams.iter().all(|stream| remote_rank(stream.peer).is_none());
    let peers = streams.iter_mut().filter(|stream| chosen(stream)).map(|stream| {
        stream.cursor = range.end;
        stream.is_finished = range.end == span.length;
        (stream.peer, stream.label.envelope(Kind::DATA, span.length))
    });
    // SAFETY: a span's peers are distinct, and the range fits a message and lies within the extent.
    unsafe {
        links.send(peers, range.len(), |message| match direct {
            Some(from) if is_local => copier.fill(message, from, range.len()),
            Some(from) => allround_reduce::copy(message, from, range.len()),
            None => span.buffer.read(span.extent.start + range.start, message, range.len()),
        });
    }
}
