//! Makes the entries of the call cache, and refits them to calls of other sizes and types.

use allround::engine::Call;
use allround_plan::{Choice, Collective, Target};
use allround_record::{Bytes, Served};

use super::attempt::{Attempt, Decision, Refusal};
use super::description::{Description, Volume};
use super::translate::{set_uneven, translate};
use super::{Arguments, INVALID, choice};
use crate::host::abi::Address;
use crate::object::comm::call_cache::{Cached, Key, OwnObjects, Recorded, Route};
use crate::object::comm::{Communicator, EngineGroup, release_freed_types};
use crate::object::datatype::{Datatype, Recipes};
use crate::object::held::Hold;
use crate::object::request::Translation;
use crate::object::{datatype, op};

impl Attempt<'_> {
    /// Gives the call an entry in the cache.
    #[inline(never)]
    pub unsafe fn cache(&self, key: &Key, buffers: [Address; 2], decision: &Decision) {
        let keeps_no_types = key.has_recipes() || self.comm.engine_group.is_err();
        // SAFETY: this is the current call, and the description is its own.
        let make = &mut || unsafe {
            let description = self.description.as_ref().filter(|it| keeps_no_types || may_keep_types(it, key))?;
            let mut cached = self.to_cached(buffers, decision).unwrap_or_default();
            if key.has_recipes() {
                let mut recipes = Recipes::new();
                description.read_recipes(&mut recipes)?;
                cached.recipes = recipes[..].into();
                cached.objects.iter_mut().for_each(|objects| objects.datatypes.clear());
            }
            Some(cached)
        };
        release_freed_types();
        self.comm.calls.insert(key, make);
    }

    /// # Safety
    /// This is the current call, with these buffers, and `decision` is how it is served.
    #[cold]
    unsafe fn to_cached(&self, buffers: [Address; 2], decision: &Decision) -> Option<Cached> {
        // Where `MPI_IN_PLACE` is not allowed, hosts bear it only beside a count of zero, and an entry would not keep that count.
        let description = self.description.as_ref().filter(|it| it.in_place().is_some())?;
        // SAFETY: the description is that of the current call.
        let objects = unsafe { own_objects(description, self.comm) }?;
        // A call that was not translated may have found what its handles meant earlier.
        objects.as_ref().is_none_or(|objects| objects.are_unchanged()).then_some(())?;
        let mut held = None;
        let (route, served) = match decision {
            Ok((served, translation, choice)) => {
                let call = &translation.call;
                let needs_care = translation.copies.is_some() || translation.truncated;
                held = translation.hold.as_ref().map(Hold::handles);
                (!needs_care && !matches!(choice.target, Target::HostBetweenNodes)).then_some(())?;
                (
                    Route::Engine(served.service.engine.prepare(&served.group, call.clone(), self.form), choice),
                    Served::Engine(&*choice.credit),
                )
            }
            Err(Refusal::ToHost(reason)) if *reason != INVALID && !self.call.narrows() => {
                (Route::Host, Served::Host(*reason))
            }
            Err(_) => return None,
        };
        let mut arrays = Vec::new();
        // SAFETY: the description is that of the current call.
        let call = unsafe { description.keep_arrays(&mut arrays).map(|()| self.record(served)) }?;
        // An invalid call has no size and takes no sequence number, and so would those that refit its entry.
        call.size?;
        let recorded = Recorded::new(call);
        let buffers = buffers.map(Address::expose_provenance);
        Some(Cached { route, buffers, recorded, arrays, objects, held, ..Cached::default() })
    }
}

/// Makes an entry that of the current call, which has its key but other counts, displacements or types. One that has failed
/// halfway matches no call until it is refitted again.
///
/// # Safety
/// These are the program's arguments.
#[inline(never)]
pub unsafe fn refit<A: Arguments, const COLLECTIVE: usize>(
    comm: &Communicator,
    cached: &mut Cached,
    args: A,
) -> Option<()> {
    let (collective, Cached { route, buffers, recorded, arrays, objects, churn, .. }) =
        (Collective::ALL[COLLECTIVE], cached);
    let is_served = comm.engine_group.is_ok();
    // A user op is bound to its datatype, and bears on the rule.
    (!collective.reduces() || objects.is_none() || !is_served).then_some(())?;
    // SAFETY: the description is that of the program's arguments.
    unsafe {
        // Whether such a call needs copies depends on its counts.
        let description = args.describe(collective, comm).filter(|it| !it.is_aliased())?;
        let skips_translation = is_served && matches!(route, Route::Host);
        arrays.clear();
        let volume = match (route, &comm.engine_group) {
            (Route::Engine(prepared, rule), Ok(served)) => {
                served.service.engine.refit(
                    &served.group,
                    prepared,
                    #[inline(always)]
                    |call| match A::HAS_ARRAYS {
                        true => set_uneven(&description, &mut call.input, &mut call.output).ok(),
                        false => translate_under(rule, (comm, served), &description).map(|resized| *call = resized),
                    },
                )?;
                if A::HAS_ARRAYS { Volume::of_uneven(prepared.call()) } else { description.volume(comm, true) }
            }
            // No rule looks at arrays, but one may leave only some counts to the host. Counts also decide whether its op is ours.
            (Route::Host, _) if A::HAS_ARRAYS && !collective.reduces() || !is_served => None,
            _ => return None,
        };
        let Volume { sent, received, size } = match volume {
            Some(volume) => volume,
            None => ask_volume::<A, COLLECTIVE>(comm, args)?,
        };
        if let Some(recorded) = recorded {
            recorded.resize(size, Bytes { sent, received });
        }
        // Only a call with arrays can find this entry without refitting it, and only the engine keeps layouts.
        if !description.has_predefined_types() && (A::HAS_ARRAYS || is_served) {
            *objects = ask_own_objects::<A, COLLECTIVE>(comm, args)?;
            // A call that was not translated may have found what its handles meant earlier.
            (!skips_translation || objects.as_ref().is_none_or(|objects| objects.are_unchanged())).then_some(())?;
        }
        *buffers = args.buffers().map(Address::expose_provenance);
        if A::HAS_ARRAYS && !churn.is_skipping() { description.keep_arrays(arrays) } else { Some(()) }
    }
}

/// The call in the engine's terms, if it needs no special care and this rule serves it.
///
/// # Safety
/// This describes the current call, on this communicator.
#[inline(always)]
unsafe fn translate_under(
    rule: &Choice,
    (comm, served): (&Communicator, &EngineGroup),
    description: &Description,
) -> Option<Call> {
    // SAFETY: the same contract.
    unsafe {
        let Ok(Translation { call, truncated: false, shortfall: None, .. }) = translate(description) else {
            return None;
        };
        // Taken as blocking, a call whose rule names two levels finds that rule, which no entry has.
        std::ptr::eq(choice::choose(comm, served, description, &call, true), rule).then_some(call)
    }
}

// These two describe the call again, so that the description of their caller can stay in registers.

#[inline(never)]
unsafe fn ask_volume<A: Arguments, const COLLECTIVE: usize>(comm: &Communicator, args: A) -> Option<Volume> {
    // SAFETY: these are the program's arguments.
    unsafe { args.describe(Collective::ALL[COLLECTIVE], comm)?.volume(comm, false) }
}

#[inline(never)]
unsafe fn ask_own_objects<A: Arguments, const COLLECTIVE: usize>(
    comm: &Communicator,
    args: A,
) -> Option<Option<Box<OwnObjects>>> {
    // SAFETY: these are the program's arguments.
    unsafe { own_objects(&args.describe(Collective::ALL[COLLECTIVE], comm)?, comm) }
}

/// Those that the call names, if it names any. `None` if one of them is not known.
///
/// # Safety
/// This describes the current call, on this communicator.
unsafe fn own_objects(description: &Description, comm: &Communicator) -> Option<Option<Box<OwnObjects>>> {
    let (mut own, is_served) = (OwnObjects::default(), comm.engine_group.is_ok());
    // SAFETY: the same contract.
    unsafe {
        description.visit_datatypes(|handle| {
            if datatype::known_size(handle).is_some() {
                Some(())
            } else if is_served {
                datatype::known(handle).map(|known| own.datatypes.push(known))
            } else {
                datatype::size(handle).map(|size| own.sizes.push((handle, size)))
            }
        })
    }?;
    if is_served && description.collective.reduces() && op::predefined(description.op).is_none() {
        own.op = Some((description.op, op::is_user_op(description.op).then(|| op::commutes(description.op))??));
    }
    Some((!own.datatypes.is_empty() || !own.sizes.is_empty() || own.op.is_some()).then(|| Box::new(own)))
}

/// A type that was made just for the call would never be found again. Only a shared entry takes one, if that is small.
///
/// # Safety
/// This describes the current call.
unsafe fn may_keep_types(description: &Description, key: &Key) -> bool {
    let is_wasted = |it: Datatype| !(it.is_predefined() || it.is_reused() || key.is_shared() && it.is_short());
    let mut may_keep = true;
    // SAFETY: the same contract.
    unsafe {
        description.visit_datatypes(|handle| {
            may_keep = !datatype::known(handle).is_some_and(is_wasted);
            may_keep.then_some(())
        })
    };
    may_keep
}
