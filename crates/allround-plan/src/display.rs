//! Steps as text, for `allround explain` and the verifier's findings.

use std::fmt::{self, Display, Formatter};

use crate::{Action, Area, Rank, Source, Span};

impl Display for Area {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input => f.write_str("input"),
            Self::Output => f.write_str("output"),
            Self::Scratch(index) => write!(f, "scratch{index}"),
        }
    }
}

impl Display for Span {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.count {
            0 => write!(f, "{}[]", self.area),
            1 => write!(f, "{}[{}]", self.area, self.first),
            count => write!(f, "{}[{}-{}]", self.area, self.first, self.first.saturating_add(count - 1)),
        }
    }
}

impl Display for Action {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Send { from, to } => {
                let mut peers: Vec<_> = to.iter().map(|link| link.peer).collect();
                peers.sort_unstable();
                write!(f, "send {from} to {}", RankList(&peers))
            }
            Self::Fill { into, from } => match from[..] {
                [Source::Local(span)] => write!(f, "copy {span} to {into}"),
                [Source::Remote(link)] => write!(f, "receive {into} from rank {}", link.peer),
                _ => write!(f, "reduce {} into {into}", operands(from).join(", ")),
            },
        }
    }
}

/// In order, with neighbouring messages in one list.
fn operands(sources: &[Source]) -> Vec<String> {
    let peer = |source: &Source| if let Source::Remote(link) = source { Some(link.peer) } else { None };
    let runs = sources.chunk_by(|left, right| peer(left).is_some() && peer(right).is_some());
    runs.map(|run| match run {
        [Source::Local(span)] => span.to_string(),
        _ => RankList(&run.iter().filter_map(peer).collect::<Vec<_>>()).to_string(),
    })
    .collect()
}

/// Shows ranks in the order given, with runs shortened: `ranks 0-3, 8-56 by 8, 64`.
pub struct RankList<'a>(pub &'a [Rank]);

impl Display for RankList<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut rest = self.0;
        let mut separator = if rest.len() == 1 { "rank " } else { "ranks " };
        while let [first, later @ ..] = rest {
            let stride = later.first().map_or(0, |second| second.saturating_sub(*first));
            let hops = rest.array_windows().take_while(|[a, b]| a < b && b - a == stride).count();
            write!(f, "{separator}{first}")?;
            match (stride, hops) {
                (1, 2..) => write!(f, "-{}", rest[hops])?,
                (_, 3..) => write!(f, "-{} by {stride}", rest[hops])?,
                _ => {
                    (rest, separator) = (later, ", ");
                    continue;
                }
            }
            (rest, separator) = (&later[hops..], ", ");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Link;

    #[test]
    fn runs_of_ranks_are_shortened_and_keep_their_order() {
        let text = |ranks: &[Rank]| RankList(ranks).to_string();
        assert_eq!(text(&[4]), "rank 4");
        assert_eq!(text(&[2, 1, 0]), "ranks 2, 1, 0");
        assert_eq!(text(&[0, 1, 3, 4, 5, 8, 16, 24, 32, 64]), "ranks 0, 1, 3-5, 8-32 by 8, 64");
    }

    #[test]
    fn a_reduction_lists_its_operands_in_order() {
        let remote = |peer| Source::Remote(Link { peer, stream: 0 });
        let from = vec![remote(0), remote(1), remote(2), Source::Local(Area::Input.blocks(2..4)), remote(4)];
        let action = Action::Fill { into: Area::Scratch(1).blocks(0..2), from };
        assert_eq!(action.to_string(), "reduce ranks 0-2, input[2-3], rank 4 into scratch1[0-1]");
    }
}
