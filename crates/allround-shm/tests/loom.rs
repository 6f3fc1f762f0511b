//! The flag protocol under every interleaving and weak ordering that loom can find.

#![cfg(loom)]

use allround_shm::ring::{Cell, Reader, Ring, RingOf, Writer};
use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread;

const CELLS: u32 = 2;
type ShortRing = RingOf<[Cell<Plain>; CELLS as usize]>;

/// Plain memory, in which loom reports any pair of accesses that the protocol leaves unordered.
#[derive(Default)]
struct Plain(UnsafeCell<u32>);

impl Plain {
    fn set(&self, value: u32) {
        // SAFETY: loom checks this access.
        self.0.with_mut(|word| unsafe { *word = value });
    }

    fn get(&self) -> u32 {
        // SAFETY: loom checks this access.
        self.0.with(|word| unsafe { *word })
    }
}

fn next<'a>(reader: &Reader, ring: &'a Ring<Plain>) -> &'a Plain {
    loop {
        match reader.await_next(ring).peek() {
            Some(body) => return body,
            None => thread::yield_now(),
        }
    }
}

fn await_room(writer: &mut Writer, ring: &Ring<Plain>, cells: u32) {
    while writer.room(ring) < cells {
        writer.reclaim(ring, |_| {});
        thread::yield_now();
    }
}

#[test]
fn a_held_cell_survives_the_release_of_later_ones() {
    loom::model(|| {
        let ring = Arc::new(ShortRing::default());
        let theirs = ring.clone();
        let writing = thread::spawn(move || {
            let mut writer = Writer::default();
            for value in 1..=CELLS + 1 {
                await_room(&mut writer, &*theirs, 1);
                writer.write(&*theirs, |body| body.set(value));
            }
        });
        let mut reader = Reader::default();
        let (first, held) = (next(&reader, &*ring), reader.take());
        assert_eq!(next(&reader, &*ring).get(), 2);
        let second = reader.take();
        reader.release(&*ring, second);
        assert_eq!(first.get(), 1);
        reader.release(&*ring, held);
        assert_eq!(next(&reader, &*ring).get(), 3);
        writing.join().unwrap();
    });
}

#[test]
fn a_slot_sent_to_two_is_rewritten_only_after_both_have_read_it() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        let shared = Arc::new((Plain::default(), [ShortRing::default(), ShortRing::default()]));
        let (buffer, rings) = &*shared;
        let mut writers = [Writer::default(), Writer::default()];
        let mut readers = Vec::new();
        for index in 0..2 {
            let shared = shared.clone();
            readers.push(thread::spawn(move || {
                let (ring, mut reader) = (&shared.1[index], Reader::default());
                if reader.await_next(ring).peek().is_some() {
                    assert_eq!(shared.0.get(), 7);
                    let ticket = reader.take();
                    reader.release(ring, ticket);
                }
            }));
        }
        buffer.set(7);
        for (writer, ring) in writers.iter_mut().zip(rings) {
            writer.write(ring, |body| body.set(0));
        }
        let mut holders = 2;
        for (writer, ring) in writers.iter_mut().zip(rings) {
            writer.reclaim(ring, |_| holders -= 1);
        }
        if holders == 0 {
            buffer.set(8);
        }
        readers.into_iter().for_each(|reader| reader.join().unwrap());
    });
}
