//! The memory of one side of a call.

use allround::engine::Buffer;
use pyo3::exceptions::PyMemoryError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyList;
use smallvec::SmallVec;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Span {
    pub start: usize,
    pub bytes: usize,
}

impl Span {
    fn buffer(self) -> Buffer {
        Buffer::dense(std::ptr::with_exposed_provenance_mut(self.start), self.bytes)
    }

    fn overlaps(self, other: Self) -> bool {
        self.start.max(other.start) < (self.start + self.bytes).min(other.start + other.bytes)
    }
}

/// Nothing, one tensor, or a block for each rank. Python hands over only contiguous tensors in host memory.
#[derive(Default)]
pub struct Tensors {
    pub spans: SmallVec<[Span; 2]>,
    pub is_list: bool,
}

impl Tensors {
    /// `None` if one has no memory, as after its storage was freed.
    pub fn of(side: &Bound<PyAny>) -> PyResult<Option<Self>> {
        let (py, mut tensors) = (side.py(), Self::default());
        let mut add = |tensor: &Bound<PyAny>| -> PyResult<()> {
            let start = tensor.call_method0(intern!(py, "data_ptr"))?.extract()?;
            tensors.spans.push(Span { start, bytes: tensor.getattr(intern!(py, "nbytes"))?.extract()? });
            Ok(())
        };
        if let Ok(list) = side.cast_exact::<PyList>() {
            list.iter().try_for_each(|tensor| add(&tensor))?;
            tensors.is_list = true;
        } else if !side.is_none() {
            add(side)?;
        }
        Ok(tensors.spans.iter().all(|span| span.start != 0 || span.bytes == 0).then_some(tensors))
    }

    /// The size of tensors of any kind, as if they were dense.
    pub fn measure(side: &Bound<PyAny>) -> PyResult<usize> {
        let number = |name| side.call_method0(name)?.extract::<usize>();
        match side.cast_exact::<PyList>() {
            Ok(list) => list.iter().map(|tensor| Self::measure(&tensor)).sum(),
            _ if side.is_none() => Ok(0),
            _ => Ok(number(intern!(side.py(), "numel"))? * number(intern!(side.py(), "element_size"))?),
        }
    }

    pub fn is_absent(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.spans.iter().map(|span| span.bytes).sum()
    }

    /// Whether it is so many blocks of this size.
    pub fn has_blocks(&self, count: usize, bytes: usize) -> bool {
        let are_even = !self.is_list || self.spans.len() == count && self.spans.iter().all(|span| span.bytes == bytes);
        are_even && !self.is_absent() && self.bytes() == count * bytes
    }

    /// One of its blocks, which all have this size.
    pub fn block(&self, index: usize, bytes: usize) -> Span {
        if self.is_list { self.spans[index] } else { Span { start: self.spans[0].start + index * bytes, bytes } }
    }

    /// Makes one tensor a list of blocks with so many of its rows each.
    pub fn split(&mut self, rows: &[usize]) -> Option<()> {
        let &[Span { mut start, bytes }] = &self.spans[..] else { return None };
        let all = rows.iter().try_fold(0_usize, |all, rows| all.checked_add(*rows))?;
        let row = Some(bytes.checked_div(all).unwrap_or(0)).filter(|row| row * all == bytes)?;
        let next = |rows: &usize| {
            start += rows * row;
            Span { start: start - rows * row, bytes: rows * row }
        };
        *self = Self { spans: rows.iter().map(next).collect(), is_list: true };
        Some(())
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.spans.iter().any(|own| other.spans.iter().any(|theirs| own.overlaps(*theirs)))
    }

    /// Copies the bytes, and stands for the copy from now on.
    ///
    /// # Safety
    /// The tensors are alive.
    pub unsafe fn copy_aside(&mut self) -> PyResult<Vec<u8>> {
        let mut copy = Vec::<u8>::new();
        copy.try_reserve_exact(self.bytes()).map_err(|error| PyMemoryError::new_err(error.to_string()))?;
        let mut start = copy.as_mut_ptr();
        for span in &mut self.spans {
            // SAFETY: the tensor is alive, and the copy has room for all spans.
            unsafe { span.buffer().read(0, start, span.bytes) };
            span.start = start.expose_provenance();
            start = start.wrapping_add(span.bytes);
        }
        Ok(copy)
    }

    pub fn buffer(&self) -> Buffer {
        match self.is_list {
            true => Buffer::blocks(self.spans.iter().map(|span| span.buffer())),
            false => self.spans.first().map_or(Buffer::NONE, |span| span.buffer()),
        }
    }
}

/// What keeps the memory of these sides alive, even if the program gives their tensors other memory.
pub fn storages<const N: usize>(sides: [&Bound<PyAny>; N]) -> PyResult<Vec<Py<PyAny>>> {
    let each = |side: &&Bound<'_, PyAny>| -> Vec<PyResult<Py<PyAny>>> {
        let storage = |tensor: Bound<PyAny>| Ok(tensor.call_method0(intern!(tensor.py(), "untyped_storage"))?.unbind());
        side.cast_exact::<PyList>()
            .map_or_else(|_| vec![storage((*side).clone())], |list| list.iter().map(storage).collect())
    };
    sides.iter().filter(|side| !side.is_none()).flat_map(each).collect()
}
