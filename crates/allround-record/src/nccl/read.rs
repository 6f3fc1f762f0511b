//! Decodes the NCCL section, from a file or from the writer's own mapping. It may be changing, and may hold anything.

use std::collections::HashMap;
use std::io;

use super::layout::{self, Key, State, Times, What, channel, head, lag, member, name, operation, tally, unpack_label};
use super::model::*;
use crate::format::{communicator, is_sealed, split};
use crate::{Communicator, Function, Peer, Row, Totals};

/// Fills a buffer with the section's words from an offset on.
pub(crate) type Words<'a> = &'a dyn Fn(usize, &mut [u64]) -> io::Result<()>;

type Record = [u64; operation::WORDS];

pub(crate) struct Decoder<'a> {
    words: Words<'a>,
    head: [u64; head::WORDS],
    names: Vec<String>,
}

impl<'a> Decoder<'a> {
    /// `None` if the head does not fit a section of this many words.
    pub fn new(words: Words<'a>, section_words: usize) -> io::Result<Option<Self>> {
        if section_words < layout::AT_LOG {
            return Ok(None);
        }
        let mut decoder = Self { words, head: [0; _], names: Vec::new() };
        words(0, &mut decoder.head)?;
        let log = decoder.log_capacity();
        if !(1..=layout::MOST_LOG).contains(&log) || layout::section_words(log) != section_words {
            return Ok(None);
        }
        decoder.read_names()?;
        Ok(Some(decoder))
    }

    pub fn read_names(&mut self) -> io::Result<()> {
        let text = |record: [u64; name::WORDS]| {
            let bytes = record[1..].iter().flat_map(|word| word.to_le_bytes()).take_while(|byte| *byte != 0);
            String::from_utf8_lossy(&bytes.collect::<Vec<_>>()).into_owned()
        };
        self.names = self.table(layout::AT_NAMES, layout::NAMES)?.into_iter().map(text).collect();
        Ok(())
    }

    fn log_capacity(&self) -> usize {
        self.head[head::LOG_CAPACITY] as usize
    }

    fn table<const N: usize>(&self, offset: usize, records: usize) -> io::Result<Vec<[u64; N]>> {
        let mut table = vec![[0; N]; records];
        (self.words)(offset, table.as_flattened_mut())?;
        Ok(table)
    }

    /// The records of a ring from the `first` ever written on. There are no more of them than the ring holds.
    fn ring<const N: usize>(&self, at: usize, capacity: usize, first: u64, count: usize) -> io::Result<Vec<[u64; N]>> {
        let start = (first % capacity as u64) as usize;
        let mut records = self.table(at + start * N, count.min(capacity - start))?;
        records.extend(self.table::<N>(at, count.min(capacity) - records.len())?);
        Ok(records)
    }

    fn name(&self, index: u8) -> String {
        index.checked_sub(1).and_then(|index| self.names.get(usize::from(index))).cloned().unwrap_or_default()
    }

    /// `communicators` are the file's, each with the position of its record.
    pub fn memberships(&self, communicators: &[(usize, Communicator)]) -> io::Result<Vec<Membership>> {
        let used = communicators.iter().map(|(entry, _)| entry + 1).max().unwrap_or(0).min(layout::MEMBERS);
        let members = self.table::<{ member::WORDS }>(layout::AT_MEMBERS, used)?;
        let membership = |(entry, known): &(usize, Communicator)| {
            let record = members.get(*entry)?;
            let (nodes, rank) = split(record[member::PLACE]);
            // No nodes: the record is still being written.
            (nodes != 0 && rank < known.ranks).then(|| Membership {
                id: known.id,
                name: known.name.clone(),
                rank,
                ranks: known.ranks,
                nodes,
                collectives: known.sequence,
                exchanges: record[member::EXCHANGES],
                closed: [record[member::CLOSED], record[member::CLOSED + 1]],
                freed: known.freed,
            })
        };
        Ok(communicators.iter().filter_map(membership).collect())
    }

    /// The rows, and all of the detail but the communicators and the log.
    pub fn totals(&self, communicators: &[[u64; communicator::WORDS]]) -> io::Result<(Vec<Row>, Detail)> {
        let mut slots = self.table::<{ operation::WORDS }>(layout::AT_SLOTS, layout::SLOTS)?;
        slots.retain(|slot| State(slot[operation::STATE]).has(State::OPEN));
        slots.sort_by_key(|slot| slot[operation::CALLED]);
        let mut to_be_timed: HashMap<u32, u64> = HashMap::new();
        for slot in &slots {
            let state = State(slot[operation::STATE]);
            *to_be_timed.entry(split(slot[operation::OWNER]).0).or_default() += u64::from(state.has(State::TIMED));
        }
        let lags = self.table::<{ lag::WORDS }>(layout::AT_LAGS, layout::LAGS)?.into_iter().zip(0..=u8::MAX);
        let lags = lags.map(|([operations, skew], channel)| ChannelLag { channel, operations, skew });
        let mut detail = Detail {
            device: (self.head[head::DEVICE] as u32).checked_sub(1),
            rules: self.head[head::RULES],
            timed_on_host: self.head[head::TIMED_ON_HOST],
            estimated: self.head[head::SKIPPED],
            blind_captures: self.head[head::BLIND_CAPTURES],
            channels: lags.filter(|lag| lag.operations != 0).collect(),
            open: slots.iter().filter_map(|slot| self.operation(slot, true)).collect(),
            ..Detail::default()
        };
        let mut rows = Vec::new();
        for (record, position) in self.table::<{ tally::WORDS }>(layout::AT_TALLIES, layout::TALLIES)?.iter().zip(1..) {
            let Some(key) = Key::unpack(record[tally::KEY]).filter(|_| record[1..] != [0; tally::WORDS - 1]) else {
                continue;
            };
            let known = communicators.get(usize::from(key.communicator)).filter(|it| it[communicator::RANKS] != 0);
            let (id, ranks) = known.map(|it| (it[communicator::ID], it[communicator::RANKS] as u32)).unzip();
            if key.by_algorithm {
                detail.algorithms.push(self.algorithm(key, id, record));
            } else {
                detail.timed = detail.timed.saturating_add(record[tally::TIMED]);
                detail.variance += record[tally::VARIANCE] as f64 / 1e12;
                let open = to_be_timed.get(&position).copied().unwrap_or(0);
                if record[tally::WEIGHT] == 0 && record[tally::TIMED] != 0 {
                    let others = record[tally::CALLS].saturating_sub(record[tally::TIMED]);
                    detail.estimated = detail.estimated.saturating_add(others);
                }
                rows.push(Row { communicator: id, ranks: ranks.unwrap_or(0), ..row(key, record, open) });
            }
        }
        Ok((rows, detail))
    }

    fn algorithm(&self, key: Key, communicator: Option<u64>, record: &[u64; tally::WORDS]) -> AlgorithmTotals {
        AlgorithmTotals {
            function: key.function,
            communicator,
            size: key.size,
            algorithm: self.name((key.label >> 8) as u8),
            protocol: self.name(key.label as u8),
            calls: record[tally::TIMED].saturating_add(record[tally::UNTIMED]),
            timed: record[tally::TIMED],
            bytes: record[tally::BYTES],
            nanoseconds: record[tally::NANOSECONDS],
            skew: record[tally::SKEW],
            largest_skew: record[tally::LARGEST_SKEW],
        }
    }

    /// What is left of these positions of the log, each with its position. `None` stands for one being written.
    pub fn log(&self, positions: std::ops::Range<u64>, channels: bool) -> io::Result<Vec<(u64, Option<Operation>)>> {
        let capacity = self.log_capacity();
        let first = positions.start.max(positions.end.saturating_sub(capacity as u64));
        let records = self.ring(layout::AT_LOG, capacity, first, positions.end.saturating_sub(first) as usize)?;
        let entry = |(position, record): (u64, &Record)| {
            let is_whole = is_sealed(record) && record[operation::POSITION] == position;
            let mut operation = self.operation(record, false).filter(|_| is_whole);
            if let Some(operation) = operation.as_mut().filter(|it| channels && it.exchange != Exchange::Whole) {
                operation.channels = self.channels(record, operation)?;
            }
            Ok((position, operation))
        };
        (first..positions.end).zip(&records).map(entry).collect()
    }

    fn channels(&self, record: &Record, operation: &Operation) -> io::Result<Vec<Channel>> {
        let (state, block, log) = (State(record[operation::STATE]), record[operation::CHANNELS], self.log_capacity());
        let (at, capacity) = (layout::at_channels(log), log * layout::CHANNELS_PER_LOGGED);
        let records = self.ring(at, capacity, block >> 8, usize::from(state.stopped().min(block as u8)))?;
        let origin = Times(record).on_gpu().map(|[start, _]| start);
        let channel = |record: [u64; channel::WORDS]| {
            let tag = record[channel::TAG];
            let moved = |stamp: u64, without: u64| {
                let offset = origin.and_then(|origin| stamp.checked_sub(origin)).unwrap_or(without);
                operation.start.saturating_add(offset.min(operation.nanoseconds))
            };
            (split(tag).0 == state.ticket()).then(|| Channel {
                id: tag as u8,
                start: moved(record[channel::START], 0),
                stop: moved(record[channel::STOP], u64::MAX),
                order: [8, 20].map(|shift| (tag >> shift) as u16 & 0xfff),
            })
        };
        Ok(records.into_iter().filter_map(channel).collect())
    }

    fn operation(&self, record: &Record, is_open: bool) -> Option<Operation> {
        let (state, what, times) =
            (State(record[operation::STATE]), What::unpack(record[operation::WHAT])?, Times(record));
        let (_, known_name) = FUNCTIONS.iter().find(|(function, _)| *function == what.function)?;
        let enqueued = record[operation::ENQUEUED].max(record[operation::CALLED]);
        let (returned, (site, peer)) = (record[operation::RETURNED], unpack_label(record[operation::PLACE] as u32));
        let (source, [from, to]) = match (times.on_gpu(), times.on_host()) {
            (Some(span), _) => (TimeSource::Gpu, span),
            (None, Some(span)) => (TimeSource::KernelOnHost, span),
            (None, None) => (TimeSource::Enqueue, [enqueued, enqueued.max(returned >> 10)]),
        };
        let stage = match times.on_host() {
            Some(_) if is_open && state.is_running() => Stage::Running,
            Some(_) => Stage::Finished,
            None if !state.has(State::LAUNCHED) && !state.has(State::EXCHANGE) => Stage::Called,
            None if is_open && state.has(State::TIMED) => Stage::Enqueued,
            None => Stage::Unobserved,
        };
        Some(Operation {
            function: what.function,
            name: if what.function == Function::NcclOther { self.name(what.name) } else { (*known_name).into() },
            communicator: record[operation::COMMUNICATOR],
            number: record[operation::NUMBER],
            sequence: record[operation::SEQUENCE].checked_sub(1),
            bytes: record[operation::BYTES],
            datatype: Datatype(what.datatype),
            site: usize::from(site).checked_sub(1),
            peer,
            algorithm: self.name(what.algorithm),
            protocol: self.name(what.protocol),
            exchange: match (state.has(State::EXCHANGE), state.has(State::PART)) {
                (true, _) => Exchange::Whole,
                (_, true) => Exchange::Part,
                _ => Exchange::None,
            },
            stage,
            partial: (1..state.announced()).contains(&state.stopped()),
            expects_kernel: state.has(State::TIMED),
            called: record[operation::CALLED],
            enqueued: [enqueued, enqueued.max(returned >> 10)],
            // An operation can be over before NCCL says that it is enqueued.
            enqueued_after: if returned == 0 { state.callbacks() } else { returned & 0x3ff } as u16,
            start: times.on_host().map_or(enqueued, |[start, _]| start),
            nanoseconds: to - from,
            source,
            skew: times.skew(),
            channels: Vec::new(),
        })
    }
}

/// In format 1 the times have no weights, and calls that will never be timed are taken to be like those that were.
fn row(key: Key, record: &[u64; tally::WORDS], open: u64) -> Row {
    let (calls, timed) = (record[tally::CALLS], record[tally::TIMED]);
    let over = if record[tally::WEIGHT] == 0 { calls.saturating_sub(open).max(timed) } else { timed };
    let (site, peer) = unpack_label(key.label);
    let nanoseconds = u128::from(record[tally::NANOSECONDS]) * u128::from(over) / u128::from(timed.max(1));
    let has_peer = is_message(key.function) || has_root(key.function);
    Row {
        size: key.size,
        site: usize::from(site).checked_sub(1),
        peer: peer.map_or(if has_peer { Peer::Other } else { Peer::None }, Peer::Rank),
        totals: Totals {
            calls,
            operations: calls,
            nanoseconds: nanoseconds.try_into().unwrap_or(u64::MAX),
            bytes_sent: record[tally::SENT],
            bytes_received: record[tally::RECEIVED],
        },
        ..Row::new(key.function)
    }
}
