//! Finds a call's entry in its communicator's call cache.

use std::hash::BuildHasher;

use allround_plan::Collective;
use allround_record::Function;
use rustc_hash::FxBuildHasher;

use super::Arguments;
use super::entries::refit;
use crate::export::Invocation;
use crate::object::comm::Communicator;
use crate::object::comm::call_cache::{Cached, Hit, Key, Miss};
use crate::object::datatype::Recipes;

/// Sites share an entry, so that a program with many keeps few in the processor's caches. Arrays are no part of a key, and the
/// return address mostly tells them apart.
#[inline(always)]
pub fn key_of<A: Arguments>(call: Invocation, function: Function, args: &A) -> Key {
    let (buffers, root, words) = args.words();
    // Through a pointer, one site can call a function and its large-count form, whose arrays are wider.
    let caller = call.origin.return_address << 1 | usize::from(call.is_large);
    Key::new(function, if A::HAS_ARRAYS { caller } else { 0 }, buffers, root, words)
}

/// The call's entry in the cache. Of the calls that differ only in their arrays or types, this finds one. The error says
/// whether that is another.
#[inline(always)]
pub unsafe fn look_up<'a, A: Arguments, const COLLECTIVE: usize>(
    call: Invocation,
    function: Function,
    comm: &'a Communicator,
    args: &A,
) -> Result<Hit<'a>, bool> {
    let (key, mut is_taken) = (key_of(call, function, args), false);
    if !A::HAS_ARRAYS {
        return comm.calls.find(&key, |_| true).ok_or(false);
    }
    let hit = comm.calls.find_shared(
        &key,
        #[inline(always)]
        |cached| {
            // SAFETY: these are the program's arguments.
            is_taken = unsafe {
                !(has_arrays::<A, COLLECTIVE>(args, comm, &cached.arrays) && cached.has_same_objects()
                    || cached.churn.skips_search() && refit::<A, COLLECTIVE>(comm, cached, *args).is_some())
            };
            !is_taken
        },
    );
    hit.ok_or(is_taken)
}

#[inline(always)]
unsafe fn has_arrays<A: Arguments, const COLLECTIVE: usize>(args: &A, comm: &Communicator, words: &[u32]) -> bool {
    // SAFETY: these are the program's arguments, and the description is theirs.
    unsafe {
        let Some(description) = args.describe(Collective::ALL[COLLECTIVE], comm) else { return false };
        description.matches_arrays(words)
    }
}

/// For a call that [`look_up`] has not found under this key. Counts and types that keep coming have an entry of their own.
/// Others share one, which is refitted: that of like counts, or for arrays the one that `is_taken`. The error has the key
/// under which the call now deserves an entry.
#[inline(always)]
pub unsafe fn look_further<'a, A: Arguments, const COLLECTIVE: usize>(
    (key, is_taken): (Key, bool),
    comm: &'a Communicator,
    args: &A,
) -> Result<Hit<'a>, Option<Key>> {
    if A::HAS_ARRAYS && !is_taken {
        return Err(deserving(comm, key));
    }
    let shared_key = || if A::HAS_ARRAYS { key } else { key.with_rounded_counts() };
    // SAFETY: these are the program's arguments.
    let refits = |cached: &mut Cached| unsafe { refit::<A, COLLECTIVE>(comm, cached, *args) }.is_some();
    // SAFETY: these are the program's arguments, and the description is theirs.
    let own_key = unsafe {
        let (description, mut own_key) = (args.describe(Collective::ALL[COLLECTIVE], comm).ok_or(None)?, key);
        if A::HAS_ARRAYS {
            own_key = key.with_arrays(description.hash_arrays().ok_or(None)?);
            let own = comm.calls.find(
                &own_key,
                #[inline(always)]
                |cached| description.matches_arrays(&cached.arrays),
            );
            if let Some(hit) = own {
                return Ok(hit);
            }
        }
        if !description.has_predefined_types() {
            if !A::HAS_ARRAYS
                && let Some(hit) = comm.calls.find_shared(&shared_key(), |it| it.churn.skips_search() && refits(it))
            {
                return Ok(hit);
            }
            match look_up_by_recipes::<A, COLLECTIVE>(own_key, comm, *args) {
                Some(Ok(hit)) => return Ok(hit),
                Some(Err(key)) => own_key = key,
                None => {}
            }
        }
        own_key
    };
    let miss = comm.calls.note_miss(&own_key);
    if miss == Some(Miss::DeservesEntry) {
        return Err(Some(own_key));
    }
    let shared = comm.calls.find_shared(&shared_key(), |cached| {
        cached.churn.note_vain_search();
        refits(cached)
    });
    shared.ok_or_else(|| (!A::HAS_ARRAYS && miss == Some(Miss::First)).then(|| deserving(comm, shared_key()))?)
}

/// For a call whose handles keep meaning new types, of shapes that may come again. The error is the key that its entry would
/// have. `None` if they mean what they last did.
///
/// # Safety
/// These are the program's arguments, which have this key.
#[inline(never)]
unsafe fn look_up_by_recipes<A: Arguments, const COLLECTIVE: usize>(
    key: Key,
    comm: &Communicator,
    args: A,
) -> Option<Result<Hit<'_>, Key>> {
    // The record of a call that is not served needs only the types' sizes.
    comm.engine_group.as_ref().ok()?;
    let mut recipes = Recipes::new();
    // SAFETY: the description is that of the program's arguments.
    unsafe {
        let description = args.describe(Collective::ALL[COLLECTIVE], comm)?;
        let has_changed = description.read_recipes(&mut recipes)?;
        let key = key.with_recipes(FxBuildHasher.hash_one(&recipes[..]) as usize);
        let fits = |cached: &mut Cached| *cached.recipes == *recipes && description.matches_arrays(&cached.arrays);
        comm.calls.find(&key, fits).map(Ok).or_else(|| has_changed.then_some(Err(key)))
    }
}

/// Notes a miss, and gives the key if it now deserves an entry.
#[inline(always)]
fn deserving(comm: &Communicator, key: Key) -> Option<Key> {
    (comm.calls.note_miss(&key) == Some(Miss::DeservesEntry)).then_some(key)
}
