//! Rebuilds a datatype as a [`Layout`] from the constructors that made it.
//!
//! Bounds and extents are the host's at every level, since its padding and its rules for markers decide where the
//! program's data is.

use std::collections::BTreeMap;
use std::ffi::c_int;

use allround::engine::{Axis, Layout};
use smallvec::SmallVec;

use super::contents::{self, ArrayOptions, Combiner, Contents, TypeEnvelope};
use super::known_predefined;
use crate::host::abi::Handle;

/// `None` only if the host describes the type in a way that no MPI standard so far allows.
pub fn layout(handle: Handle, envelope: TypeEnvelope) -> Option<Layout> {
    let mut decoder = Decoder::default();
    let contents = decoder.open(handle, envelope)?;
    while let Some(task) = decoder.tasks.pop() {
        decoder.perform(task)?;
    }
    decoder.finish(handle, envelope.combiner, contents)
}

#[derive(Default)]
struct Decoder {
    tasks: Vec<Task>,
    /// A subtype that is used many times is decoded once, and shared.
    decoded: BTreeMap<usize, Decoded>,
    /// What the host has handed out. It is freed only at the end, so that no handle means two types meanwhile.
    borrowed: Vec<Handle>,
}

struct Decoded {
    layout: Layout,
    predefined: bool,
}

/// Types may be nested to any depth, so their subtypes wait on a stack of our own.
enum Task {
    Open(Handle),
    Finish(Handle, Combiner, Option<Contents>),
}

impl Decoder {
    fn perform(&mut self, task: Task) -> Option<()> {
        match task {
            Task::Open(handle) if self.decoded.contains_key(&handle.0) => {}
            Task::Open(handle) => {
                let (envelope, below_its_parts) = (TypeEnvelope::of(handle)?, self.tasks.len());
                let contents = self.open(handle, envelope)?;
                self.tasks.insert(below_its_parts, Task::Finish(handle, envelope.combiner, contents));
            }
            Task::Finish(handle, combiner, contents) => {
                let layout = self.finish(handle, combiner, contents)?;
                self.decoded.insert(handle.0, Decoded { layout, predefined: combiner.is_predefined() });
            }
        }
        Some(())
    }

    /// Adds a task for each of its parts that is not known yet. A predefined or empty type has no contents.
    fn open(&mut self, handle: Handle, envelope: TypeEnvelope) -> Option<Option<Contents>> {
        if envelope.combiner.is_predefined() && envelope.combiner != Combiner::ValueIndex
            || contents::size(handle)? == 0
        {
            return Some(None);
        }
        let contents = envelope.contents(handle)?;
        for &part in contents.types.iter().filter(|part| known_predefined(**part).is_none()) {
            self.borrowed.push(part);
            self.tasks.push(Task::Open(part));
        }
        Some(Some(contents))
    }

    /// Its parts have been decoded.
    fn finish(&self, handle: Handle, combiner: Combiner, contents: Option<Contents>) -> Option<Layout> {
        let (size, (lower_bound, extent)) = (contents::size(handle)?, contents::bounds(handle)?);
        let layout_of = |part: &Handle| {
            known_predefined(*part).map(|it| &*it.layout).or_else(|| Some(&self.decoded.get(&part.0)?.layout))
        };
        let layout = match contents {
            Some(Contents { numbers, types }) => {
                let parts: SmallVec<[_; 4]> = types.iter().map(layout_of).collect::<Option<_>>()?;
                build(handle, combiner, &numbers, &parts)?
            }
            None => basic(handle, size)?,
        };
        (layout.size() == size).then(|| layout.resized(lower_bound, extent))
    }
}

impl Drop for Decoder {
    fn drop(&mut self) {
        for mut handle in self.borrowed.drain(..) {
            if self.decoded.get(&handle.0).is_some_and(|decoded| !decoded.predefined) {
                // SAFETY: the host gave us this reference, and it is freed once.
                unsafe { host!(Type_free(&mut handle)) };
            }
        }
    }
}

/// A predefined or empty type. The only hole that one can have inside is before the `int` of a pair.
fn basic(handle: Handle, size: usize) -> Option<Layout> {
    if size <= size_of::<c_int>() {
        return Some(Layout::bytes(size));
    }
    pair(handle, &Layout::bytes(size - size_of::<c_int>()), &Layout::bytes(size_of::<c_int>()))
}

fn pair(handle: Handle, value: &Layout, index: &Layout) -> Option<Layout> {
    Some(Layout::structure([(1, 0, value), (1, contents::data_end(handle)? - index.size() as isize, index)]))
}

fn build(handle: Handle, combiner: Combiner, numbers: &[i64], parts: &[&Layout]) -> Option<Layout> {
    use Combiner::*;
    let old = *parts.first()?;
    let unit = if matches!(combiner, Vector | Indexed | IndexedBlock) { old.extent() } else { 1 };
    let bytes = |distance: &i64| (*distance as isize).wrapping_mul(unit);
    Some(match (combiner, numbers) {
        (Dup | Resized, _) => old.clone(),
        (Contiguous, &[count]) => old.repeated(count as usize),
        (Vector | Hvector, &[count, length, stride]) => old.vector(count as usize, length as usize, bytes(&stride)),
        (IndexedBlock | HindexedBlock, &[_, length, ref places @ ..]) => {
            old.repeated(length as usize).indexed(places.iter().map(|place| (1, bytes(place))))
        }
        (Indexed | Hindexed | Struct, &[count, ref rest @ ..]) => {
            let [lengths, places] = rows(rest, count)?;
            let blocks = lengths.iter().zip(places).map(|(&length, place)| (length as usize, bytes(place)));
            match combiner {
                Struct => Layout::structure(blocks.zip(parts).map(|((length, place), &part)| (length, place, part))),
                _ => old.indexed(blocks),
            }
        }
        (Subarray, &[dimensions, ref rest @ .., order]) => array(old, subarray(rows(rest, dimensions)?), order),
        (Darray, &[_, rank, dimensions, ref rest @ .., order]) => {
            array(old, darray(rank, rows(rest, dimensions)?), order)
        }
        (ValueIndex, _) => pair(handle, old, parts.get(1)?)?,
        _ => return None,
    })
}

/// Cuts adjacent array arguments apart.
fn rows<const N: usize>(numbers: &[i64], length: i64) -> Option<[&[i64]; N]> {
    let length = usize::try_from(length).ok().filter(|length| N * length <= numbers.len())?;
    Some(std::array::from_fn(|row| &numbers[row * length..][..length]))
}

fn array(element: &Layout, mut axes: Vec<Axis>, order: i64) -> Layout {
    if order == ArrayOptions::of_host().order_c {
        axes.reverse();
    }
    element.array(axes)
}

fn subarray([sizes, lengths, starts]: [&[i64]; 3]) -> Vec<Axis> {
    (0..sizes.len()).map(|i| Axis::slice(sizes[i] as usize, starts[i] as usize, lengths[i] as usize)).collect()
}

fn darray(rank: i64, [sizes, distributions, arguments, grid]: [&[i64]; 4]) -> Vec<Axis> {
    let options = ArrayOptions::of_host();
    let axis = |i: usize| {
        let (size, processes) = (sizes[i] as usize, grid[i].max(1) as usize);
        // The grid of processes is in row-major order, whatever the order of the array.
        let index = (rank / grid[i + 1..].iter().product::<i64>().max(1)) as usize % processes;
        let given = (arguments[i] != options.default_argument).then_some(arguments[i] as usize);
        if distributions[i] == options.block {
            Axis::dealt(size, given.unwrap_or(size.div_ceil(processes)), processes, index)
        } else if distributions[i] == options.cyclic {
            Axis::dealt(size, given.unwrap_or(1), processes, index)
        } else {
            Axis::slice(size, 0, size)
        }
    };
    (0..sizes.len()).map(axis).collect()
}
