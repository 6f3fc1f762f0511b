//! Numbers the first distinct 64-bit tags, so that rows can name them.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::Recorder;
use crate::Tag;
use crate::format::{MAX_TEXT, Section, header};

const TAGS: usize = MAX_TEXT / 8;
/// So sparse that most searches end at their first slot.
const SLOTS: usize = 4 * TAGS;

/// The tags of one recording, which has room for one such list.
#[derive(Clone)]
pub struct WideTags<'a> {
    recorder: &'a Recorder,
    /// The text's length in bytes, and then the tags.
    text: &'a [[AtomicU64; 1]],
    /// Open-addressed.
    slots: Arc<[Slot; SLOTS]>,
}

#[derive(Default)]
struct Slot {
    tag: AtomicU64,
    /// Plus one, and 0 while the slot is empty.
    number: AtomicU32,
}

impl Recorder {
    pub fn wide_tags(&self) -> WideTags<'_> {
        let reserve = |_: &mut _| {
            let start = self.tables.used(Section::Text);
            let text = self.tables.text.get(start..=start + TAGS)?;
            self.tables.set_used(Section::Text, start + text.len());
            self.tables.header()[header::WIDE_TAGS].store(start as u64, Release);
            Some(text)
        };
        let text = self.with_books(reserve).flatten().unwrap_or_default();
        let slots: Arc<[Slot]> = std::iter::repeat_with(Slot::default).take(SLOTS).collect();
        WideTags {
            recorder: self,
            text,
            slots: slots.try_into().unwrap_or_else(|_| unreachable!("there are SLOTS slots")),
        }
    }
}

impl WideTags<'_> {
    /// [`Tag::Other`] for a new tag when the list is full.
    #[inline(always)]
    pub fn label(&self, tag: u64) -> Tag {
        match self.search(tag) {
            Ok(number) => Tag::Value(number),
            Err(_) if self.next().is_none() => Tag::Other,
            Err(_) => self.add(tag).map_or(Tag::Other, Tag::Value),
        }
    }

    /// The tag's number, or the empty slot where it belongs.
    #[inline(always)]
    fn search(&self, tag: u64) -> Result<u32, &Slot> {
        let mut position = (tag.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SLOTS.ilog2())) as usize;
        loop {
            let slot = &self.slots[position % SLOTS];
            // Pairs with the release in `add`.
            match slot.number.load(Acquire) {
                0 => return Err(slot),
                number if slot.tag.load(Relaxed) == tag => return Ok(number - 1),
                _ => position += 1,
            }
        }
    }

    /// The number of the next new tag, if there is room for one.
    #[inline(always)]
    fn next(&self) -> Option<usize> {
        Some(self.text.first()?[0].load(Relaxed) as usize / 8).filter(|number| *number < TAGS)
    }

    #[cold]
    fn add(&self, tag: u64) -> Option<u32> {
        self.recorder.with_books(|_| {
            // Another thread may have added it meanwhile.
            let slot = match self.search(tag) {
                Ok(number) => return Some(number),
                Err(slot) => slot,
            };
            let number = self.next()?;
            self.text[1 + number][0].store(tag, Relaxed);
            self.text[0][0].store(8 * (number as u64 + 1), Release);
            slot.tag.store(tag, Relaxed);
            slot.number.store(number as u32 + 1, Release);
            Some(number as u32)
        })?
    }
}
