//! Checks a collective's lengths, and puts its arguments in the engine's terms.
//!
//! The engine trusts these, so every buffer that it will touch is compared here with what the collective needs.

use std::marker::PhantomData;

use allround_plan::Collective;

use super::Communicator;
use super::buffer::{Share, View, byte_ranges, output_ranges};
use super::error::{Error, Result, require};
use super::op::Combiner;

/// Checked arguments, without addresses.
pub struct Arguments {
    pub root: u32,
    pub in_place: bool,
    pub bytes: usize,
    pub input: View,
    /// The engine's input is a view of the caller's output.
    pub input_in_output: bool,
    pub output: View,
    pub combiner: Combiner,
}

impl Arguments {
    #[inline]
    pub fn new(bytes: usize, input: View, output: View) -> Self {
        Self { root: 0, in_place: false, bytes, input, input_in_output: false, output, combiner: Combiner::None }
    }

    /// For a call that is in place when it has no input.
    #[inline]
    fn with_optional(bytes: usize, input: Option<View>, output: View) -> Self {
        Self { in_place: input.is_none(), ..Self::new(bytes, input.unwrap_or(View::Unused), output) }
    }

    /// For a rank that only sends, from its input or else from this part of its output.
    fn sending(bytes: usize, from_output: Option<View>) -> Self {
        let input_in_output = from_output.is_some();
        Self { input_in_output, ..Self::new(bytes, from_output.unwrap_or(View::Whole), View::Unused) }
    }

    #[inline]
    pub fn combining(self, combiner: Combiner) -> Self {
        Self { combiner, ..self }
    }
}

/// The lengths of a call's buffers of `T`, in elements. `None` is `InPlace`.
pub struct Lengths<'c, T> {
    pub communicator: &'c Communicator,
    pub input: Option<usize>,
    pub output: Option<usize>,
    pub element: PhantomData<T>,
}

#[inline]
fn present(name: &str, length: Option<usize>) -> Result<usize> {
    length.ok_or_else(|| Error::Invalid(format!("the {name} cannot be InPlace on this rank")))
}

#[inline]
fn expect(name: &str, length: Option<usize>, needed: usize) -> Result<()> {
    let length = length.unwrap_or(needed);
    require!(length == needed, "the {name} has length {length}, but needs {needed}");
    Ok(())
}

#[inline]
fn block(name: &str, length: usize, blocks: usize) -> Result<usize> {
    require!(
        length.is_multiple_of(blocks),
        "the {name} has length {length}, which does not make {blocks} equal blocks"
    );
    Ok(length.checked_div(blocks).unwrap_or(0))
}

impl<T> Lengths<'_, T> {
    const SIZE: usize = size_of::<T>();

    fn rank(&self) -> usize {
        self.communicator.rank()
    }

    fn ranks(&self) -> usize {
        self.communicator.size()
    }

    fn whole_input(&self) -> Option<View> {
        self.input.map(|_| View::Whole)
    }

    /// The output's length, once the input is known to be as long.
    fn alike(&self) -> Result<usize> {
        let length = present("output", self.output)?;
        expect("output", self.output, self.input.unwrap_or(length))?;
        Ok(length)
    }

    /// `check` is told whether this rank is the root.
    pub fn rooted(&self, root: usize, check: impl FnOnce(bool) -> Result<Arguments>) -> Result<Arguments> {
        require!(root < self.ranks(), "the root is {root}, but there are {} ranks", self.ranks());
        Ok(Arguments { root: root as u32, ..check(root == self.rank())? })
    }

    pub fn bcast(&self) -> Result<Arguments> {
        Ok(Arguments::new(present("buffer", self.output)? * Self::SIZE, View::Unused, View::Whole))
    }

    pub fn vector(&self) -> Result<Arguments> {
        Ok(Arguments::with_optional(self.alike()? * Self::SIZE, self.whole_input(), View::Whole))
    }

    pub fn reduce(&self, receives: bool) -> Result<Arguments> {
        match self.input {
            _ if receives => self.vector(),
            Some(length) => Ok(Arguments::sending(length * Self::SIZE, None)),
            None => Ok(Arguments::sending(present("output", self.output)? * Self::SIZE, Some(View::Whole))),
        }
    }

    pub fn gather(&self, receives: bool) -> Result<Arguments> {
        if let (false, Some(length)) = (receives, self.input) {
            return Ok(Arguments::sending(length * Self::SIZE, None));
        }
        let total = present("output", self.output)?;
        expect("output", self.output, self.input.map_or(total, |length| length.saturating_mul(self.ranks())))?;
        let bytes = block("output", total, self.ranks())? * Self::SIZE;
        Ok(match receives {
            true => Arguments::with_optional(bytes, self.whole_input(), View::Whole),
            false => Arguments::sending(bytes, Some(View::Part(self.rank() * bytes..(self.rank() + 1) * bytes))),
        })
    }

    pub fn gatherv<S: Share>(&self, shares: &[S], receives: bool) -> Result<Arguments> {
        if !receives && self.input.is_some() {
            return Ok(Arguments::sending(0, None));
        }
        let ranges = output_ranges::<T, S>(shares, self.ranks(), present("output", self.output)?)?;
        let own = ranges[self.rank()].clone();
        expect("input", self.input, own.len() / Self::SIZE)?;
        Ok(match receives {
            true => Arguments::with_optional(0, self.whole_input(), View::Blocks(ranges)),
            false => Arguments::sending(0, Some(View::Part(own))),
        })
    }

    pub fn scatter(&self, sends: bool) -> Result<Arguments> {
        if !sends {
            return Ok(Arguments::new(present("output", self.output)? * Self::SIZE, View::Unused, View::Whole));
        }
        let length = block("input", present("input", self.input)?, self.ranks())?;
        expect("output", self.output, length)?;
        Ok(Arguments {
            in_place: self.output.is_none(),
            ..Arguments::new(length * Self::SIZE, View::Whole, View::Whole)
        })
    }

    pub fn scatterv<S: Share>(&self, shares: &[S], sends: bool) -> Result<Arguments> {
        if !sends {
            return Ok(Arguments { bytes: 0, ..self.scatter(false)? });
        }
        let ranges = byte_ranges::<T, S>("input", shares, self.ranks(), present("input", self.input)?)?;
        expect("output", self.output, ranges[self.rank()].len() / Self::SIZE)?;
        Ok(Arguments { in_place: self.output.is_none(), ..Arguments::new(0, View::Blocks(ranges), View::Whole) })
    }

    pub fn alltoall(&self) -> Result<Arguments> {
        let bytes = block("output", self.alike()?, self.ranks())? * Self::SIZE;
        Ok(Arguments::with_optional(bytes, self.whole_input(), View::Whole))
    }

    pub fn alltoallv<S: Share>(&self, sent: &[S], received: &[S]) -> Result<Arguments> {
        let received = output_ranges::<T, S>(received, self.ranks(), present("output", self.output)?)?;
        let sent = self.input.map(|length| byte_ranges::<T, S>("input", sent, self.ranks(), length)).transpose()?;
        let own = |ranges: &Vec<std::ops::Range<usize>>| ranges[self.rank()].len() / Self::SIZE;
        expect("input's share for this rank", sent.as_ref().map(own), own(&received))?;
        Ok(Arguments::with_optional(0, sent.map(View::Blocks), View::Blocks(received)))
    }

    pub fn reduce_scatter_block(&self) -> Result<Arguments> {
        let output = present("output", self.output)?;
        expect("input", self.input, output.saturating_mul(self.ranks()))?;
        let length = if self.input.is_some() { output } else { block("output", output, self.ranks())? };
        Ok(Arguments::with_optional(length * Self::SIZE, self.whole_input(), View::Whole))
    }

    pub fn reduce_scatter(&self, counts: &[usize]) -> Result<Arguments> {
        let (output, in_place) = (present("output", self.output)?, self.input.is_none());
        let name = if in_place { "output" } else { "input" };
        let ranges = byte_ranges::<T, usize>(name, counts, self.ranks(), self.input.unwrap_or(output))?;
        expect("output", self.input.and(self.output), counts[self.rank()])?;
        let result = View::Part(0..ranges[self.rank()].len());
        Ok(Arguments { in_place, input_in_output: in_place, ..Arguments::new(0, View::Blocks(ranges), result) })
    }

    pub fn neighbor_allgather(&self) -> Result<Arguments> {
        let ((sources, _), length) = (self.communicator.degrees()?, present("input", self.input)?);
        expect("output", Some(present("output", self.output)?), length.saturating_mul(sources))?;
        Ok(Arguments::new(length * Self::SIZE, View::Whole, View::Whole))
    }

    pub fn neighbor_alltoall(&self) -> Result<Arguments> {
        let (sources, destinations) = self.communicator.degrees()?;
        let (input, output) = (present("input", self.input)?, present("output", self.output)?);
        let sent = block("input", input, destinations)?;
        let length = if destinations > 0 { sent } else { block("output", output, sources)? };
        expect("output", self.output, length.saturating_mul(sources))?;
        Ok(Arguments::new(length * Self::SIZE, View::Whole, View::Whole))
    }

    /// With no shares to send, every destination gets the whole input.
    pub fn neighbor_v<S: Share>(&self, sent: Option<&[S]>, received: &[S]) -> Result<Arguments> {
        let ((sources, destinations), length) = (self.communicator.degrees()?, present("input", self.input)?);
        let sent = sent.map(|sent| byte_ranges::<T, S>("input", sent, destinations, length)).transpose()?;
        let received = output_ranges::<T, S>(received, sources, present("output", self.output)?)?;
        Ok(Arguments::new(0, sent.map_or(View::Whole, View::Blocks), View::Blocks(received)))
    }
}

type Counts = Option<Vec<Option<usize>>>;

/// For the w collectives, whose buffers are lists.
pub fn per_peer(
    communicator: &Communicator,
    collective: Collective,
    input: Counts,
    output: Counts,
) -> Result<Arguments> {
    let check = |name: &str, counts: &Counts, peers: usize| {
        let counts = counts.as_deref().unwrap_or(&[None]);
        counts.iter().try_for_each(|&count| present(name, count).map(drop))?;
        require!(counts.len() == peers, "the {name} needs {peers} buffers, not {}", counts.len());
        Ok(())
    };
    let neighborly = collective.is_neighborhood();
    let (sources, destinations) =
        if neighborly { communicator.degrees()? } else { (communicator.size(), communicator.size()) };
    check("output", &output, sources)?;
    if neighborly || input.is_some() {
        check("input", &input, destinations)?;
    }
    if let (false, Some(input), Some(output)) = (neighborly, &input, &output) {
        let rank = communicator.rank();
        expect("input for this rank", input[rank], output[rank].unwrap_or(0))?;
    }
    Ok(Arguments::with_optional(0, input.map(|_| View::Whole), View::Whole))
}
