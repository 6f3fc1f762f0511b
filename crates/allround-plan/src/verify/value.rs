//! What a block holds: an expression over the ranks' inputs.

use std::collections::HashSet;
use std::ops::Range;
use std::{fmt, rc::Rc};

use crate::{Order, Rank};

#[derive(Clone)]
pub enum Value {
    /// A block of some rank's input, numbered as if the call were not in place.
    Input {
        rank: Rank,
        block: u32,
    },
    Combined(Rc<(Value, Value)>),
}

impl Value {
    /// Combines adjacent pairs until one value is left, as a `Fill` does.
    pub fn reduce(mut operands: Vec<Self>) -> Self {
        while operands.len() > 1 {
            let pair = |pair: &[Self]| match pair {
                [left, right] => Self::Combined(Rc::new((left.clone(), right.clone()))),
                odd => odd[0].clone(),
            };
            operands = operands.chunks(2).map(pair).collect();
        }
        operands.swap_remove(0)
    }

    /// How it combines `block` of each of `ranks`, if it holds exactly those, once each.
    pub fn order(&self, ranks: Range<Rank>, block: u32) -> Option<Order> {
        if self.is_canonical(ranks.clone(), block) {
            return Some(Order::Canonical);
        }
        let expected: Vec<_> = ranks.map(|rank| (rank, block)).collect();
        let mut found: Vec<_> = self.inputs(|_| true).take(expected.len() + 1).collect();
        let order = if found.is_sorted() { Order::Ranked } else { Order::Commuted };
        found.sort_unstable();
        (found == expected).then_some(order)
    }

    /// Whether it depends on each of `ranks`, however often.
    pub fn covers(&self, mut ranks: Range<Rank>) -> bool {
        let mut seen = HashSet::new();
        let heard: HashSet<_> = self.inputs(|pair| seen.insert(Rc::as_ptr(pair))).map(|(rank, _)| rank).collect();
        ranks.all(|rank| heard.contains(&rank))
    }

    /// The canonical tree from the top: its left side is the largest power of two that leaves something for the right.
    fn is_canonical(&self, ranks: Range<Rank>, expected: u32) -> bool {
        match self {
            &Self::Input { rank, block } => ranks == (rank..rank + 1) && block == expected,
            Self::Combined(_) if ranks.len() < 2 => false,
            Self::Combined(pair) => {
                let middle = ranks.start + (ranks.end - ranks.start).next_power_of_two() / 2;
                pair.0.is_canonical(ranks.start..middle, expected) && pair.1.is_canonical(middle..ranks.end, expected)
            }
        }
    }

    /// The leaves from left to right, within the combinations that `enter` admits.
    fn inputs(&self, mut enter: impl FnMut(&Rc<(Self, Self)>) -> bool) -> impl Iterator<Item = (Rank, u32)> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            loop {
                match pending.pop()? {
                    &Self::Input { rank, block } => return Some((rank, block)),
                    Self::Combined(pair) if enter(pair) => pending.extend([&pair.1, &pair.0]),
                    Self::Combined(_) => {}
                }
            }
        })
    }
}

/// The first few leaves, as `rank[block]`.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut inputs = self.inputs(|_| true).map(|(rank, block)| format!("{rank}[{block}]"));
        let shown = inputs.by_ref().take(16).collect::<Vec<_>>().join(" + ");
        write!(f, "{shown}{}", if inputs.next().is_some() { " + ..." } else { "" })
    }
}
