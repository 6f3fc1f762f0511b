//! Runs the ranks in program order, with buffered sends. Plans without races give the same in any order of their edges.

use std::collections::HashMap;
use std::rc::Rc;

use super::FlawKind::{Deadlock, LengthMismatch, OutOfBounds, Unmatched, UnwrittenRead, WrongResult};
use super::spec::{Block, Goal, Length, Spec};
use super::value::Value;
use super::{Flaw, Site};
use crate::{Action, Area, Link, Order, Plan, Rank, Source, Span};

type Data = Rc<[(Length, Value)]>;

/// Messages sent and not yet received, by receiver and the link as the receiver names it.
type Mail = HashMap<(Rank, Link), Data>;

/// One rank's blocks.
pub struct Memory {
    input: Vec<Block>,
    output: Vec<Block>,
    scratch: Vec<Vec<Block>>,
}

impl Memory {
    pub fn new(spec: &Spec, rank: Rank, plan: &Plan) -> Result<Self, Flaw> {
        let [input, output] = spec.buffers(rank);
        let mut memory = Self { input, output, scratch: Vec::new() };
        let blank = |length| Block { length, value: None, goal: Goal::Anything };
        let allocate = |&like: &Span| match (memory.get(like), spec.uniform_blocks(like.area)) {
            (Some(blocks), _) => Ok(blocks.iter().map(|block| blank(block.length)).collect()),
            (None, Some(blocks)) if like.first.saturating_add(like.count) <= blocks => {
                Ok(vec![blank(Length::Uniform); like.count as usize])
            }
            _ => Err(Flaw {
                kind: OutOfBounds,
                rank,
                detail: format!("has scratch like {like}, whose lengths it cannot know"),
            }),
        };
        memory.scratch = plan.scratch.iter().map(allocate).collect::<Result<_, _>>()?;
        Ok(memory)
    }

    pub fn get(&self, span: Span) -> Option<&[Block]> {
        let blocks = match span.area {
            Area::Input => &self.input,
            Area::Output => &self.output,
            Area::Scratch(index) => self.scratch.get(index as usize)?,
        };
        blocks.get(span.first as usize..)?.get(..span.count as usize)
    }

    /// Spans are within bounds from here on: `form` has checked them.
    fn blocks(&mut self, span: Span) -> &mut [Block] {
        let blocks = match span.area {
            Area::Input => &mut self.input,
            Area::Output => &mut self.output,
            Area::Scratch(index) => &mut self.scratch[index as usize],
        };
        &mut blocks[span.first as usize..][..span.count as usize]
    }

    fn read(&mut self, site: Site, span: Span) -> Result<Data, Flaw> {
        let data: Option<Data> =
            self.blocks(span).iter().map(|block| Some((block.length, block.value.clone()?))).collect();
        data.ok_or_else(|| site.flaw(UnwrittenRead, format!("reads {span} before it is written")))
    }

    fn write(&mut self, site: Site, span: Span, operands: &[Data]) -> Result<(), Flaw> {
        let blocks = self.blocks(span);
        let fits = |data: &Data| data.iter().map(|(length, _)| *length).eq(blocks.iter().map(|block| block.length));
        if let Some(index) = operands.iter().position(|data| !fits(data)) {
            return Err(site.flaw(LengthMismatch, format!("has blocks of other lengths than its source {index}")));
        }
        for (position, block) in blocks.iter_mut().enumerate() {
            block.value = Some(Value::reduce(operands.iter().map(|data| data[position].1.clone()).collect()));
        }
        Ok(())
    }

    /// Compares the output with its goals.
    pub fn judge(&self, rank: Rank) -> Result<Order, Flaw> {
        self.output.iter().enumerate().try_fold(Order::Canonical, |weakest, (index, Block { value, goal, .. })| {
            let wrong = |due: String| {
                let held = value.as_ref().map_or("nothing".into(), Value::to_string);
                Flaw { kind: WrongResult, rank, detail: format!("output[{index}] holds {held}, not {due}") }
            };
            match goal {
                Goal::Untouched | Goal::Anything => Ok(weakest),
                Goal::News(ranks) if value.as_ref().is_some_and(|value| value.covers(ranks.clone())) => Ok(weakest),
                Goal::News(_) => Err(wrong("news of every rank".into())),
                Goal::Reduction { ranks, block } => {
                    let order = value.as_ref().and_then(|value| value.order(ranks.clone(), *block));
                    Ok(weakest.max(order.ok_or_else(|| wrong(format!("block {block} of ranks {ranks:?}")))?))
                }
            }
        })
    }
}

pub fn run(plans: &[Plan], memories: &mut [Memory]) -> Result<(), Flaw> {
    let site =
        |rank: Rank, step: usize| Some(Site { rank, step, action: &plans[rank as usize].steps.get(step)?.action });
    let mut mail = Mail::new();
    let mut next = vec![0; plans.len()];
    let mut moved = true;
    while std::mem::take(&mut moved) {
        for ((rank, memory), step) in (0..).zip(&mut *memories).zip(&mut next) {
            while let Some(site) = site(rank, *step).filter(|&site| awaited(site, &mail).is_none()) {
                perform(site, memory, &mut mail)?;
                *step += 1;
                moved = true;
            }
        }
    }

    let stuck = (0..).zip(&next).filter_map(|(rank, &step)| site(rank, step));
    let stuck: Vec<_> = stuck.filter_map(|site| Some((site, awaited(site, &mail)?))).collect();
    let is_coming = |to: Rank, Link { peer, stream }| {
        let mut later = plans[peer as usize].steps[next[peer as usize]..].iter();
        later.any(
            |step| matches!(&step.action, Action::Send { to: links, .. } if links.contains(&Link { peer: to, stream })),
        )
    };
    if let Some((site, link)) = stuck.iter().find(|(site, link)| !is_coming(site.rank, *link)) {
        return Err(site.flaw(Unmatched, format!("waits for {link:?}, which no step is left to send")));
    }
    if let Some((site, link)) = stuck.first() {
        return Err(site.flaw(Deadlock, format!("waits for rank {}, which is stuck too", link.peer)));
    }
    match mail.keys().min_by_key(|(to, link)| (link.peer, *to, link.stream)) {
        Some((to, link)) => Err(Flaw {
            kind: Unmatched,
            rank: link.peer,
            detail: format!("rank {to} never receives its message {}", link.stream),
        }),
        None => Ok(()),
    }
}

/// A message that the step needs and has not got.
fn awaited(site: Site, mail: &Mail) -> Option<Link> {
    let Action::Fill { from, .. } = site.action else { return None };
    from.iter().find_map(|source| match *source {
        Source::Remote(link) if !mail.contains_key(&(site.rank, link)) => Some(link),
        _ => None,
    })
}

fn perform(site: Site, memory: &mut Memory, mail: &mut Mail) -> Result<(), Flaw> {
    match site.action {
        Action::Send { from, to } => {
            let data = memory.read(site, *from)?;
            mail.extend(
                to.iter().map(|&Link { peer, stream }| ((peer, Link { peer: site.rank, stream }), data.clone())),
            );
            Ok(())
        }
        Action::Fill { into, from } => {
            let operand = |source: &Source| match *source {
                Source::Local(span) => memory.read(site, span),
                Source::Remote(link) => Ok(mail.remove(&(site.rank, link)).expect("the step's messages have arrived")),
            };
            let operands = from.iter().map(operand).collect::<Result<Vec<_>, _>>()?;
            memory.write(site, *into, &operands)
        }
    }
}
