//! Turning a plan's blocks into the bytes of one call.

use std::ops::Range;

use allround_plan::{Area, Plan, Span};

use crate::engine::call::{Buffer, Call};

/// Blocks of a vector start on multiples of this many elements, so that ranks do not write to one cache line.
const BLOCK_ALIGNMENT: usize = 16;

/// A scratch area's offset, and the distance between its blocks if they are windows.
pub(super) type Home = (usize, Option<usize>);

pub(crate) struct Frame<'a> {
    call: &'a Call,
    plan: &'a Plan,
    /// The length of a block in the input and in the output, unless the buffer lists its blocks.
    blocks: [usize; 2],
    /// Where every block ends at the latest. A rank may lack the buffer that would otherwise say so.
    end: usize,
}

impl<'a> Frame<'a> {
    #[inline]
    pub fn new(call: &'a Call, plan: &'a Plan) -> Self {
        let (blocks, end) = match (call.collective.is_vector(), plan.split) {
            (true, 1) => ([call.bytes; 2], call.bytes),
            (true, split) => {
                let unit = call.reducer.grain() * if call.bytes >= 1024 * split as usize { BLOCK_ALIGNMENT } else { 1 };
                ([call.bytes.div_ceil(split as usize * unit) * unit; 2], call.bytes)
            }
            (false, _) if call.bytes == 0 => ([call.input.bytes(), call.output.bytes()], usize::MAX),
            (false, _) => ([call.bytes; 2], usize::MAX),
        };
        Self { call, plan, blocks, end }
    }

    /// The packed bytes of its area that a span covers.
    #[inline(always)]
    pub fn range(&self, span: Span) -> Range<usize> {
        match span.area {
            Area::Scratch(index) => self.range_in_scratch(self.plan.scratch[index as usize], span.indices()),
            area => self.start(area, span.first)..self.start(area, span.first + span.count),
        }
    }

    /// Gives each scratch area its home from `end` on, and returns where they end. Blocks longer than `window` get only that.
    pub(super) fn lay_out_scratch(&self, window: usize, mut end: usize, homes: &mut Vec<Home>) -> usize {
        homes.clear();
        for &template in &self.plan.scratch {
            let bytes = |blocks| self.range_in_scratch(template, blocks).len();
            let longest = (0..template.count).map(|block| bytes(block..block + 1)).max().unwrap_or(0);
            let stride = (longest > window).then_some(window);
            let start = end.next_multiple_of(64);
            end = start + stride.map_or(bytes(0..template.count), |stride| stride * template.count as usize);
            homes.push((start, stride));
        }
        end
    }

    fn range_in_scratch(&self, template: Span, blocks: Range<u32>) -> Range<usize> {
        // The template may have more blocks than its buffer.
        if self.call.bytes > 0 && !self.call.collective.is_vector() {
            return blocks.start as usize * self.call.bytes..blocks.end as usize * self.call.bytes;
        }
        let start = |block| self.start(template.area, template.first + block);
        start(blocks.start) - start(0)..start(blocks.end) - start(0)
    }

    /// The address of a span of the input or output, which has this [range](Self::range), if it is one run of memory.
    #[inline(always)]
    pub fn address(&self, span: Span, range: &Range<usize>) -> Option<*mut u8> {
        let buffer = self.call.buffer(span.area);
        match buffer.block(span.first as usize) {
            Some(block) if block.bytes() == range.len() => block.direct(0, range.len()),
            _ => buffer.direct(range.start, range.len()),
        }
    }

    /// The address and the size of such a span, if it is one run of memory.
    #[inline(always)]
    pub fn run(&self, span: Span) -> Option<(usize, usize)> {
        let (address, bytes) = match self.call.buffer(span.area).block(span.first as usize) {
            Some(block) if span.count == 1 => (block.direct(0, block.bytes())?, block.bytes()),
            _ => {
                let range = self.start(span.area, span.first)..self.start(span.area, span.first + span.count);
                (self.address(span, &range)?, range.len())
            }
        };
        Some((address.expose_provenance(), bytes))
    }

    #[inline]
    fn start(&self, area: Area, block: u32) -> usize {
        let uniform = self.blocks[usize::from(area == Area::Output)];
        self.call.buffer(area).block_start(block as usize, uniform).min(self.end)
    }
}

impl Call {
    /// The input or the output.
    #[inline]
    pub(crate) fn buffer(&self, area: Area) -> &Buffer {
        debug_assert!(!matches!(area, Area::Scratch(_)));
        if area == Area::Input { &self.input } else { &self.output }
    }
}
