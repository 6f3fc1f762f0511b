//! The constructors that made a datatype, with all their arguments. Equal recipes make equal types, and reading one costs a
//! tenth of decoding it.

use std::mem::MaybeUninit;

use smallvec::SmallVec;

use super::contents::TypeEnvelope;
use super::predefined_size;
use crate::host::abi::Handle;

/// Up to here, the cost of reading one hardly depends on its length.
const SHORT_WORDS: usize = 96;
const MOST_WORDS: usize = 1 << 15;
/// This bounds the recursion, and the work on a part that is used many times.
const MOST_CONSTRUCTORS: usize = 24;

pub struct Recipe(Box<[i64]>);

/// Those of one call's types, one after the other.
pub type Recipes = SmallVec<[i64; 64]>;

/// Appends a valid type's words, and gives them. `None` unless they are few.
pub fn read_short(handle: Handle, words: &mut Recipes) -> Option<&[i64]> {
    let start = words.len();
    read(handle, SHORT_WORDS, words)?;
    Some(&words[start..])
}

fn read(handle: Handle, most: usize, words: &mut Recipes) -> Option<()> {
    let mut reader = Reader::new(
        most,
        #[inline(always)]
        |more| {
            words.extend(more.iter().copied());
            Some(())
        },
    );
    reader.visit(handle)
}

impl Recipe {
    /// `None` if it is too long. The type is valid.
    pub fn of(handle: Handle) -> Option<Self> {
        let mut words = Recipes::new();
        read(handle, MOST_WORDS, &mut words).map(|()| Self(words.into_boxed_slice()))
    }

    pub fn words(&self) -> &[i64] {
        &self.0
    }

    /// How many short ones could be read in its time.
    pub fn cost(&self) -> u32 {
        self.0.len().div_ceil(SHORT_WORDS) as u32
    }

    /// Whether this valid type was made so.
    pub fn made(&self, handle: Handle) -> bool {
        let mut rest = &self.0[..];
        let mut reader = Reader::new(
            self.0.len(),
            #[inline(always)]
            |words| {
                // Most slices are too short to pay for a call of `memcmp`.
                let pairs = rest.split_off(..words.len())?.iter().zip(words);
                (pairs.fold(0, |difference, (known, word)| difference | known ^ word) == 0).then_some(())
            },
        );
        reader.visit(handle).is_some() && rest.is_empty()
    }
}

/// Gives `take` a type's words, for as long as it wants them.
struct Reader<T> {
    take: T,
    /// How many more there may be.
    words: usize,
    constructors: usize,
}

impl<T: FnMut(&[i64]) -> Option<()>> Reader<T> {
    fn new(words: usize, take: T) -> Self {
        Self { take, words, constructors: MOST_CONSTRUCTORS }
    }

    #[inline(always)]
    fn give(&mut self, words: &[i64]) -> Option<()> {
        self.words = self.words.checked_sub(words.len())?;
        (self.take)(words)
    }

    #[inline(always)]
    fn name(&mut self, predefined: Handle) -> Option<()> {
        self.give(&[-1, predefined.0 as i64])
    }

    fn visit(&mut self, handle: Handle) -> Option<()> {
        let envelope = TypeEnvelope::of(handle)?;
        if envelope.combiner.is_predefined() {
            return self.name(handle);
        }
        self.constructors = self.constructors.checked_sub(1)?;
        let [integers, addresses, counts] = envelope.lengths().map(|length| length as i64);
        self.give(&[envelope.combiner as i64, integers, addresses, counts])?;
        let (mut short, mut long) = ([MaybeUninit::uninit(); SHORT_WORDS], Vec::new());
        let room = match envelope.raw_words() {
            ..=SHORT_WORDS => &mut short[..],
            length => {
                (length <= self.words).then(|| long.reserve_exact(length))?;
                long.spare_capacity_mut()
            }
        };
        let (numbers, types, count) = envelope.raw_contents(handle, room)?;
        let mut outcome = self.give(numbers);
        // SAFETY: the host has filled so many.
        for mut part in (0..count).map(|index| unsafe { types.get(index) }) {
            if predefined_size(part).is_some() {
                outcome = outcome.and_then(|()| self.name(part));
                continue;
            }
            outcome = outcome.and_then(|()| self.visit(part));
            if TypeEnvelope::of(part).is_some_and(|it| !it.combiner.is_predefined()) {
                // SAFETY: the host gave us this reference, and it is freed once.
                unsafe { host!(Type_free(&mut part)) };
            }
        }
        outcome
    }
}
