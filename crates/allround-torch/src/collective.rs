//! A collective of `torch.distributed`, as a call of the engine and as a call to record.

use allround::engine::{Buffer, Call, Reducer};
use allround_plan::Collective as Planned;
use allround_record::Function;
use allround_reduce::{Element, Kernel, Op};
use pyo3::prelude::*;

use crate::tensors::Tensors;

#[pyclass(frozen, eq, from_py_object, rename_all = "SCREAMING_SNAKE_CASE")]
#[derive(Clone, Copy, PartialEq)]
pub enum Collective {
    AllGather,
    AllReduce,
    AllToAll,
    Barrier,
    Broadcast,
    Gather,
    MonitoredBarrier,
    Reduce,
    ReduceScatter,
    Scatter,
}

impl Collective {
    pub fn function(self, is_async: bool) -> Function {
        use Function::*;
        let forms = match self {
            Self::AllGather => [TorchAllGather, TorchAsyncAllGather],
            Self::AllReduce => [TorchAllReduce, TorchAsyncAllReduce],
            Self::AllToAll => [TorchAllToAll, TorchAsyncAllToAll],
            Self::Barrier => [TorchBarrier, TorchAsyncBarrier],
            Self::Broadcast => [TorchBroadcast, TorchAsyncBroadcast],
            Self::Gather => [TorchGather, TorchAsyncGather],
            Self::MonitoredBarrier => [TorchMonitoredBarrier; 2],
            Self::Reduce => [TorchReduce, TorchAsyncReduce],
            Self::ReduceScatter => [TorchReduceScatter, TorchAsyncReduceScatter],
            Self::Scatter => [TorchScatter, TorchAsyncScatter],
        };
        forms[usize::from(is_async)]
    }

    /// What decides a call's size class. Except in an all-to-all it is equal on all ranks.
    pub fn size(self, [sent, received]: [usize; 2]) -> usize {
        match self {
            Self::AllGather | Self::Gather => sent,
            Self::Scatter => received,
            _ => sent.max(received),
        }
    }
}

/// A `ReduceOp` on a dtype, by their names in PyTorch. `AVG` and `PREMUL_SUM` are sums, which Python scales.
#[pyclass(frozen)]
pub struct Reduction {
    pub recorded: Option<allround_record::Op>,
    kernel: Option<Kernel>,
}

#[pymethods]
impl Reduction {
    #[new]
    fn new(op: &str, dtype: &str) -> Self {
        use allround_record::Op as Recorded;
        let scales = matches!(op, "AVG" | "PREMUL_SUM");
        let ops = match op {
            "SUM" | "AVG" | "PREMUL_SUM" => Some((Recorded::Sum, Op::Sum, Op::Lor)),
            "PRODUCT" => Some((Recorded::Prod, Op::Prod, Op::Land)),
            "MAX" => Some((Recorded::Max, Op::Max, Op::Lor)),
            "MIN" => Some((Recorded::Min, Op::Min, Op::Land)),
            "BAND" => Some((Recorded::Band, Op::Band, Op::Land)),
            "BOR" => Some((Recorded::Bor, Op::Bor, Op::Lor)),
            "BXOR" => Some((Recorded::Bxor, Op::Bxor, Op::Lxor)),
            _ => None,
        };
        let element = match dtype {
            "float16" => Some(Element::F16),
            "bfloat16" => Some(Element::Bf16),
            "float32" => Some(Element::F32),
            "float64" => Some(Element::F64),
            "complex32" => Some(Element::ComplexF16),
            "complex64" => Some(Element::ComplexF32),
            "complex128" => Some(Element::ComplexF64),
            _ if scales => None,
            "bool" => Some(Element::Bool),
            "int8" => Some(Element::I8),
            "int16" => Some(Element::I16),
            "int32" => Some(Element::I32),
            "int64" => Some(Element::I64),
            "uint8" => Some(Element::U8),
            "uint16" => Some(Element::U16),
            "uint32" => Some(Element::U32),
            "uint64" => Some(Element::U64),
            _ => None,
        };
        let kernel =
            |((_, op, logical), element)| Kernel::new(if element == Element::Bool { logical } else { op }, element);
        Self { recorded: ops.map(|(recorded, ..)| recorded), kernel: ops.zip(element).and_then(kernel) }
    }

    #[getter]
    fn has_kernel(&self) -> bool {
        self.kernel.is_some()
    }
}

/// One call's arguments: the collective, its input and its output, its root and its reduction, and the rows of each block
/// of an all-to-all on two single tensors. A rank leaves out what it lacks, and reduces in place if it gives one tensor
/// as both.
#[derive(FromPyObject)]
pub struct Arguments<'py>(
    pub Collective,
    pub Bound<'py, PyAny>,
    pub Bound<'py, PyAny>,
    pub Option<usize>,
    pub Option<Bound<'py, Reduction>>,
    pub Option<[Vec<usize>; 2]>,
);

/// A call that is ready for the engine.
pub struct Checked {
    pub call: Call,
    /// The bytes of the input and of the output.
    pub moved: [usize; 2],
    /// The input, if it overlapped the output.
    pub copy: Option<Vec<u8>>,
}

impl Arguments<'_> {
    /// `None` if the arguments do not fit each other or a group of so many ranks.
    pub fn check(&self, rank: usize, ranks: usize) -> PyResult<Option<Checked>> {
        let Self(_, input, output, ..) = self;
        let Some((mut input, mut output)) = Tensors::of(input)?.zip(Tensors::of(output)?) else { return Ok(None) };
        let moved = [input.bytes(), output.bytes()];
        let Some(mut call) = self.fit(&mut input, &mut output, rank, ranks) else { return Ok(None) };
        if call.in_place {
            input = Tensors::default();
        }
        // SAFETY: these arguments hold the tensors.
        let copy = input.overlaps(&output).then(|| unsafe { input.copy_aside() }).transpose()?;
        (call.input, call.output) = (input.buffer(), output.buffer());
        Ok(Some(Checked { call, moved, copy }))
    }

    /// The call without its buffers.
    fn fit(&self, input: &mut Tensors, output: &mut Tensors, rank: usize, ranks: usize) -> Option<Call> {
        let &Self(collective, _, _, root, ref reduction, ref rows) = self;
        let (sent, received, root) = (input.bytes(), output.bytes(), root.unwrap_or(0));
        let (is_root, mut in_place) = (rank == root, false);
        let (planned, bytes, fits) = match collective {
            Collective::Barrier => (Planned::Barrier, 0, true),
            Collective::MonitoredBarrier => return None,
            Collective::Broadcast => {
                if is_root {
                    *output = std::mem::take(input);
                }
                (Planned::Bcast, output.bytes(), !output.is_absent())
            }
            Collective::Reduce if !is_root => (Planned::Reduce, sent, !input.is_absent()),
            Collective::AllReduce | Collective::Reduce => {
                in_place = input.spans == output.spans;
                let planned = if collective == Collective::Reduce { Planned::Reduce } else { Planned::Allreduce };
                (planned, sent, !input.is_absent() && output.has_blocks(1, sent))
            }
            Collective::Gather if !is_root => (Planned::Gather, sent, !input.is_absent()),
            Collective::AllGather | Collective::Gather => {
                let fits = !input.is_absent() && output.has_blocks(ranks, sent);
                in_place = fits && input.spans[..] == [output.block(rank, sent)];
                (if collective == Collective::Gather { Planned::Gather } else { Planned::Allgather }, sent, fits)
            }
            Collective::Scatter => {
                (Planned::Scatter, received, !output.is_absent() && (!is_root || input.has_blocks(ranks, received)))
            }
            Collective::ReduceScatter if input.has_blocks(ranks, received) => {
                (Planned::ReduceScatterBlock, received, !output.is_absent())
            }
            Collective::ReduceScatter => {
                let fits = input.is_list && input.spans.len() == ranks && output.has_blocks(1, input.spans[rank].bytes);
                (Planned::ReduceScatter, 0, fits)
            }
            // Some ranks may have even blocks and others not, so all take the general form.
            Collective::AllToAll => {
                if let Some([sent, received]) = rows {
                    input.split(sent).and(output.split(received))?;
                }
                let own = |side: &Tensors| (side.is_list && side.spans.len() == ranks).then(|| side.spans[rank].bytes);
                (Planned::Alltoallv, 0, own(input)? == own(output)?)
            }
        };
        let reducer =
            if planned.reduces() { Reducer::Kernel(reduction.as_ref()?.get().kernel?) } else { Reducer::None };
        let is_whole = |side: &Tensors| match &reducer {
            Reducer::Kernel(kernel) => side.spans.iter().all(|span| span.bytes.is_multiple_of(kernel.element_size())),
            _ => true,
        };
        let (input, output, fits) = (Buffer::NONE, Buffer::NONE, fits && root < ranks && is_whole(input));
        fits.then_some(Call { collective: planned, root: root as u32, in_place, bytes, input, output, reducer })
    }
}
