//! Reads the tree of frames, the profile, and where the threads are.

use super::{Problem, Reader};
use crate::format::{Section, header, is_sealed, site, split};
use crate::stacks::layout::{CALLER_SHIFT, FRAME_WORDS, position, unpack_hotspot};
use crate::{Frame, Hotspot, Position, Sampling, Stacks};

impl Reader {
    pub(super) fn stacks(&self, sites: &[[u64; site::WORDS]]) -> Result<Stacks, Problem> {
        if self.used(Section::Frames) == 0 {
            return Ok(Stacks::default());
        }
        let frame = |(index, &[origin, place, rest]): (usize, &[u64; FRAME_WORDS])| {
            let (into_function, caller) = split(rest);
            let caller = self.index(Section::Frames, caller).filter(|caller| *caller < index);
            Ok(Frame { place: self.site(&[origin, place, 0])?, into_function, caller })
        };
        let hotspot = |record| {
            let (key, weight) = unpack_hotspot(record);
            let [after, before] = [key.after, key.before].map(|site| self.index(Section::Sites, site));
            let (frame, gaps) =
                (self.index(Section::Frames, key.frame)?, Some(weight.gaps).filter(|it| it.is_finite())?);
            let (offset, gap_class, samples, nanoseconds) =
                (key.offset, key.gap_class, weight.samples.into(), weight.nanoseconds);
            Some(Hotspot { frame, offset, after, before, gap_class, samples, nanoseconds, gaps })
        };
        let position = |words: &[u64; position::WORDS]| {
            let (thread, state) = split(words[position::STATE]);
            let frames = words[position::FRAMES..].as_chunks().0.iter().take(usize::from(state as u8));
            Ok(Position {
                thread,
                at: self.nanoseconds(words[position::AT]),
                blocked: state & position::BLOCKED != 0,
                in_call: state & position::IN_CALL != 0,
                frames: frames.map(|&[origin, place]| self.site(&[origin, place, 0])).collect::<Result<_, _>>()?,
            })
        };
        let (frames, positions) = (self.records(Section::Frames)?, self.records(Section::Positions)?);
        Ok(Stacks {
            frames: frames[1..].iter().enumerate().map(frame).collect::<Result<_, Problem>>()?,
            callers: sites
                .iter()
                .skip(1)
                .map(|it| self.index(Section::Frames, it[site::ORIGIN] >> CALLER_SHIFT))
                .collect(),
            sampling: [Sampling::Granted, Sampling::Denied]
                .into_iter()
                .find(|it| *it as u64 == self.header[header::SAMPLING])
                .unwrap_or_default(),
            profile: self.records(Section::Profile)?.into_iter().filter_map(hotspot).collect(),
            positions: positions
                .iter()
                .filter(|words| is_sealed(*words))
                .map(position)
                .collect::<Result<_, Problem>>()?,
        })
    }
}
