//! Copies a recording from private memory to its file, a changed page at a time.
//!
//! The header says how much of each table is in use. It is read first and written last, so a copy that stops anywhere
//! leaves what a reader of a mapped file could also have seen.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::mapping::Table;
use crate::mix;

const PAGE_WORDS: usize = 512;
/// Changed pages that follow each other go out together, up to this many.
const BATCH: usize = 8;

type Page = [[u8; 8]; PAGE_WORDS];

pub(super) struct Copier {
    /// Of each page as it is in the file. That of a page of zeroes is 0.
    hashes: Mutex<Table<1>>,
}

impl Copier {
    pub fn new(bytes: usize) -> io::Result<Self> {
        Ok(Self { hashes: Mutex::new(Table::private(bytes.div_ceil(8 * PAGE_WORDS))?) })
    }

    pub fn copy(&self, words: &[AtomicU64], file: &File) -> io::Result<()> {
        let hashes = allround_guest::lock(&self.hashes);
        let write = |first: usize, pages: &[Page], new_hashes: &[u64]| {
            let length = (pages.len() * PAGE_WORDS).min(words.len() - first * PAGE_WORDS);
            file.write_all_at(pages.as_flattened()[..length].as_flattened(), (8 * first * PAGE_WORDS) as u64)?;
            hashes[first..].iter().zip(new_hashes).for_each(|([known], hash)| known.store(*hash, Relaxed));
            io::Result::Ok(())
        };
        let mut head: Page = [[0; 8]; _];
        let head_hash = snapshot(words, &mut head);
        let mut batch: [Page; BATCH] = [[[0; 8]; _]; _];
        let mut batch_hashes = [0; BATCH];
        let mut held = 0;
        for page in 1..hashes.len() {
            batch_hashes[held] = snapshot(&words[page * PAGE_WORDS..], &mut batch[held]);
            let has_changed = batch_hashes[held] != hashes[page][0].load(Relaxed);
            held += usize::from(has_changed);
            if held > 0 && (!has_changed || held == BATCH || page + 1 == hashes.len()) {
                write(page + usize::from(has_changed) - held, &batch[..held], &batch_hashes[..held])?;
                held = 0;
            }
        }
        if head_hash == hashes[0][0].load(Relaxed) { Ok(()) } else { write(0, &[head], &[head_hash]) }
    }
}

/// Returns the page's hash.
fn snapshot(words: &[AtomicU64], page: &mut Page) -> u64 {
    let mut hash = 0_u64;
    for ((cell, bytes), position) in words.iter().zip(page).zip(0_u64..) {
        // Pairs with the release in `Tables::set_used`.
        let word = cell.load(Acquire);
        *bytes = word.to_le_bytes();
        if word != 0 {
            hash = hash.wrapping_add(mix(word ^ position.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
        }
    }
    hash
}
