//! Rebuilds a datatype as a [`Layout`] from the constructors that made it.
//!
//! Bounds and extents are the host's at every level, since its padding and its rules for markers decide where the
//! program's data is.

use std::collections::BTreeMap;
use std::ffi::c_int;

use allround::engine::{Axis, Layout};

use super::contents::{self, ArrayOptions, Combiner, Contents, Envelope};
use crate::host::abi::Handle;

/// `None` only if the host describes the type in a way that no MPI standard so far allows.
pub fn layout(handle: Handle) -> Option<Layout> {
    Decoder::default().run(handle)
}

#[derive(Default)]
struct Decoder {
    /// A subtype that is used many times is decoded once, and shared.
    decoded: BTreeMap<usize, Decoded>,
    /// What the host has handed out. It is freed only at the end, so that no handle means two types meanwhile.
    borrowed: Vec<Handle>,
}

struct Decoded {
    layout: Layout,
    predefined: bool,
}

/// Types may be nested to any depth, so these wait on a stack of our own.
enum Task {
    Open(Handle),
    Build(Handle, Combiner, Contents),
}

impl Decoder {
    fn run(&mut self, root: Handle) -> Option<Layout> {
        let mut tasks = vec![Task::Open(root)];
        while let Some(task) = tasks.pop() {
            match task {
                Task::Open(handle) if self.decoded.contains_key(&handle.0) => {}
                Task::Open(handle) => self.open(handle, &mut tasks)?,
                Task::Build(handle, combiner, Contents { numbers, types }) => {
                    let parts = types.iter().map(|part| Some(&self.decoded.get(&part.0)?.layout));
                    let layout = build(handle, combiner, &numbers, &parts.collect::<Option<Vec<_>>>()?)?;
                    self.finish(handle, combiner, layout)?;
                }
            }
        }
        Some(self.decoded.remove(&root.0)?.layout)
    }

    fn open(&mut self, handle: Handle, tasks: &mut Vec<Task>) -> Option<()> {
        let envelope = Envelope::of(handle)?;
        let (combiner, size) = (envelope.combiner, contents::size(handle)?);
        if size == 0 || (combiner.is_predefined() && combiner != Combiner::ValueIndex) {
            return self.finish(handle, combiner, basic(handle, size)?);
        }
        let contents = envelope.contents(handle)?;
        let parts = self.borrowed.len()..;
        self.borrowed.extend(&contents.types);
        tasks.push(Task::Build(handle, combiner, contents));
        tasks.extend(self.borrowed[parts].iter().copied().map(Task::Open));
        Some(())
    }

    fn finish(&mut self, handle: Handle, combiner: Combiner, layout: Layout) -> Option<()> {
        let (lower_bound, extent) = contents::bounds(handle)?;
        let complete = layout.size() == contents::size(handle)?;
        let decoded = Decoded { layout: layout.resized(lower_bound, extent), predefined: combiner.is_predefined() };
        self.decoded.insert(handle.0, decoded);
        complete.then_some(())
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
            // All but a struct have one type for every block.
            let blocks = lengths.iter().zip(places).zip(parts.iter().cycle());
            Layout::structure(blocks.map(|((&length, place), &part)| (length as usize, bytes(place), part)))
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
