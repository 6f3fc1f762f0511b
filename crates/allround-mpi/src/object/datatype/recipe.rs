//! The constructors that made a small datatype, with all their arguments. Equal recipes make equal types, and reading one
//! costs a tenth of decoding it.

use std::mem::MaybeUninit;

use smallvec::SmallVec;

use super::contents::TypeEnvelope;
use super::known_size;
use crate::host::abi::Handle;

/// It also bounds the recursion.
const MOST_WORDS: usize = 96;

pub struct Recipe(Box<[i64]>);

/// Those of one call's types, one after the other.
pub type Recipes = SmallVec<[i64; 32]>;

/// Appends a valid type's words, and gives them. `None` if they are too many.
pub fn read(handle: Handle, words: &mut Recipes) -> Option<&[i64]> {
    let start = words.len();
    visit(handle, &mut |word| (words.len() - start < MOST_WORDS).then(|| words.push(word)))?;
    Some(&words[start..])
}

impl Recipe {
    /// `None` if it is too long. The type is valid.
    pub fn of(handle: Handle) -> Option<Self> {
        read(handle, &mut Recipes::new()).map(|words| Self(words.into()))
    }

    pub fn words(&self) -> &[i64] {
        &self.0
    }

    /// Whether this valid type was made so.
    pub fn made(&self, handle: Handle) -> bool {
        let mut words = self.0.iter();
        visit(handle, &mut |word| (words.next() == Some(&word)).then_some(())).is_some() && words.next().is_none()
    }
}

/// Gives `take` a type's words, for as long as it wants them.
fn visit(handle: Handle, take: &mut impl FnMut(i64) -> Option<()>) -> Option<()> {
    let envelope = TypeEnvelope::of(handle)?;
    if envelope.combiner.is_predefined() {
        return name(handle, take);
    }
    take(envelope.combiner as i64)?;
    envelope.lengths().into_iter().try_for_each(|length| take(length as i64))?;
    let mut room = [MaybeUninit::uninit(); MOST_WORDS];
    let (numbers, types, count) = envelope.raw_contents(handle, &mut room)?;
    let mut outcome = numbers.iter().try_for_each(|&number| take(number));
    // SAFETY: the host has filled so many.
    for mut part in (0..count).map(|index| unsafe { types.get(index) }) {
        if known_size(part).is_some() {
            outcome = outcome.and_then(|()| name(part, take));
            continue;
        }
        outcome = outcome.and_then(|()| visit(part, take));
        if TypeEnvelope::of(part).is_some_and(|it| !it.combiner.is_predefined()) {
            // SAFETY: the host gave us this reference, and it is freed once.
            unsafe { host!(Type_free(&mut part)) };
        }
    }
    outcome
}

fn name(predefined: Handle, take: &mut impl FnMut(i64) -> Option<()>) -> Option<()> {
    take(-1).and_then(|()| take(predefined.0 as i64))
}
