//! coll/tuned's algorithms, and how it measures a call.

use allround_plan::Collective::{self, *};
use allround_plan::Target;
use allround_plan::rules::{Parameters, plain, quoted, suggestion};

use super::Release;

/// Open MPI's name for algorithm 0, which leaves the choice to its built-in decision.
pub const IGNORE: &str = "ignore";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Algorithm {
    pub collective: Collective,
    pub id: u32,
    pub name: &'static str,
    pub since: Release,
    /// The engine's algorithm that is most like it.
    nearest: &'static str,
    /// Whether that is the same algorithm, and not only a similar one.
    pub is_same: bool,
    pub segments: bool,
    pub fans_out: bool,
    /// coll/tuned runs it whatever the op, and gives a wrong result if the op does not commute.
    pub reorders: bool,
}

impl Algorithm {
    pub fn nearest(&self) -> Target {
        Target::named(self.collective, self.nearest).expect("the catalogue names our algorithms")
    }

    pub fn needs_two_ranks(&self) -> bool {
        self.name == "two_proc"
    }

    /// Whether 6.0 takes its fan-out as a radix, which must be at least 2.
    pub fn has_radix(&self) -> bool {
        matches!((self.collective, self.name), (Allgather, "bruck") | (Reduce, "knomial"))
    }

    /// Its name in 6.0.
    pub fn json_name(&self) -> &'static str {
        if (self.collective, self.name) == (Allgather, "bruck") { "bruck-k-fanout" } else { self.name }
    }

    /// Those of the parameters that it takes notice of. The window is Open MPI's number of outstanding requests.
    pub fn used(&self, Parameters { segment, fanout, window }: Parameters) -> Parameters {
        let has_window = (self.collective == Reduce && self.segments) || (self.collective, self.id) == (Alltoall, 4);
        let kept = |is_used, value| if is_used { value } else { 0 };
        Parameters {
            segment: kept(self.segments, segment),
            fanout: kept(self.fans_out || self.has_radix(), fanout),
            window: kept(has_window, window),
        }
    }

    const fn near(self, nearest: &'static str) -> Self {
        Self { nearest, is_same: false, ..self }
    }

    const fn is(self, nearest: &'static str) -> Self {
        Self { nearest, ..self }
    }

    const fn since(self, since: Release) -> Self {
        Self { since, ..self }
    }

    const fn segmented(self) -> Self {
        Self { segments: true, ..self }
    }

    const fn fanned(self) -> Self {
        Self { fans_out: true, ..self }
    }

    const fn reordering(self) -> Self {
        Self { reorders: true, ..self }
    }
}

/// What coll/tuned compares with a rule's message size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    /// Always 0.
    Nothing,
    /// The vector, or for allgatherv the mean block.
    Size,
    /// All ranks' blocks together.
    Total,
    /// One element times the number of ranks, whatever the count.
    Elements,
}

pub fn key(collective: Collective) -> Key {
    match collective {
        Allgatherv | Allreduce | Bcast | Reduce => Key::Size,
        Allgather | Alltoall | Gather | ReduceScatter | ReduceScatterBlock | Scatter => Key::Total,
        Exscan | Scan => Key::Elements,
        _ => Key::Nothing,
    }
}

/// Whether some ranks compute the key from arguments that MPI tells them are ignored.
pub fn key_can_differ(collective: Collective) -> bool {
    matches!(collective, Gather | Scatter)
}

/// Open MPI numbers the collectives in the order of [`Collective::ALL`].
pub fn collective(id: u64) -> Option<Collective> {
    Collective::ALL.get(usize::try_from(id).ok()?).copied()
}

pub fn of(collective: Collective) -> impl Iterator<Item = &'static Algorithm> {
    ALGORITHMS.iter().filter(move |algorithm| algorithm.collective == collective)
}

/// `None` is [`IGNORE`].
pub fn numbered(collective: Collective, id: u64) -> Result<Option<&'static Algorithm>, String> {
    match of(collective).find(|algorithm| u64::from(algorithm.id) == id) {
        None if id > 0 => {
            let known: Vec<_> = of(collective).map(|it| format!(", {} {}", it.id, it.name)).collect();
            Err(format!("Open MPI's {collective} has no algorithm {id}; it has 0 for its own choice{}", known.concat()))
        }
        found => Ok(found),
    }
}

/// In any spelling. `None` is [`IGNORE`].
pub fn named(collective: Collective, name: &str) -> Result<Option<&'static Algorithm>, String> {
    let wanted = plain(name);
    match of(collective).find(|it| wanted == plain(it.name) || wanted == plain(it.json_name())) {
        None if wanted != IGNORE => {
            let help = suggestion(name, of(collective).map(|it| it.name).chain([IGNORE]));
            Err(format!("Open MPI's {collective} has no algorithm {}; {help}", quoted(name)))
        }
        found => Ok(found),
    }
}

/// One that the engine has under the same name, unless the row goes on to say otherwise.
const fn row(collective: Collective, id: u32, name: &'static str) -> Algorithm {
    let since = Release::V4;
    Algorithm {
        collective,
        id,
        name,
        since,
        nearest: name,
        is_same: true,
        segments: false,
        fans_out: false,
        reorders: false,
    }
}

#[rustfmt::skip]
static ALGORITHMS: &[Algorithm] = &[
    row(Allgather, 1, "linear").near("direct"),
    row(Allgather, 2, "bruck"),
    row(Allgather, 3, "recursive_doubling"),
    row(Allgather, 4, "ring"),
    row(Allgather, 5, "neighbor").near("ring"),
    row(Allgather, 6, "two_proc").near("direct"),
    row(Allgather, 7, "sparbit").near("bruck").since(Release::V5),
    row(Allgather, 8, "direct-messaging").is("direct").since(Release::V6),

    row(Allgatherv, 1, "default").near("direct"),
    row(Allgatherv, 2, "bruck"),
    row(Allgatherv, 3, "ring"),
    row(Allgatherv, 4, "neighbor").near("ring"),
    row(Allgatherv, 5, "two_proc").near("direct"),
    row(Allgatherv, 6, "sparbit").near("bruck").since(Release::V5),

    row(Allreduce, 1, "basic_linear").near("knomial"),
    row(Allreduce, 2, "nonoverlapping").is("knomial"),
    row(Allreduce, 3, "recursive_doubling"),
    row(Allreduce, 4, "ring").reordering(),
    row(Allreduce, 5, "segmented_ring").is("ring").segmented().reordering(),
    row(Allreduce, 6, "rabenseifner"),
    row(Allreduce, 7, "allgather_reduce").is("direct").reordering().since(Release::V6),

    row(Alltoall, 1, "linear").is("direct"),
    row(Alltoall, 2, "pairwise"),
    row(Alltoall, 3, "modified_bruck").is("bruck"),
    row(Alltoall, 4, "linear_sync").near("direct"),
    row(Alltoall, 5, "two_proc").near("direct"),

    row(Alltoallv, 1, "basic_linear").is("direct"),
    row(Alltoallv, 2, "pairwise"),

    row(Barrier, 1, "linear").near("knomial"),
    row(Barrier, 2, "double_ring").near("dissemination"),
    row(Barrier, 3, "recursive_doubling"),
    row(Barrier, 4, "bruck").is("dissemination"),
    row(Barrier, 5, "two_proc").near("direct"),
    row(Barrier, 6, "tree").is("knomial"),

    row(Bcast, 1, "basic_linear").is("linear"),
    row(Bcast, 2, "chain").is("chains").segmented().fanned(),
    row(Bcast, 3, "pipeline").segmented(),
    row(Bcast, 4, "split_binary_tree").near("binary").segmented(),
    row(Bcast, 5, "binary_tree").is("binary").segmented(),
    row(Bcast, 6, "binomial").segmented(),
    row(Bcast, 7, "knomial").segmented(),
    row(Bcast, 8, "scatter_allgather"),
    row(Bcast, 9, "scatter_allgather_ring").near("scatter_allgather"),

    row(Exscan, 1, "linear").is("pipeline"),
    row(Exscan, 2, "recursive_doubling"),

    row(Gather, 1, "basic_linear").is("linear"),
    row(Gather, 2, "binomial"),
    row(Gather, 3, "linear_sync").near("linear").segmented(),

    row(Reduce, 1, "linear"),
    row(Reduce, 2, "chain").is("chains").segmented().fanned().reordering(),
    row(Reduce, 3, "pipeline").segmented().reordering(),
    row(Reduce, 4, "binary").segmented().reordering(),
    row(Reduce, 5, "binomial").segmented().reordering(),
    row(Reduce, 6, "in-order_binary").near("in_order_binomial").segmented(),
    row(Reduce, 7, "rabenseifner"),
    row(Reduce, 8, "knomial").segmented().fanned().reordering().since(Release::V6),

    row(ReduceScatter, 1, "non-overlapping").is("knomial"),
    row(ReduceScatter, 2, "recursive_halving").reordering(),
    row(ReduceScatter, 3, "ring").reordering(),
    row(ReduceScatter, 4, "butterfly").near("recursive_halving"),

    row(ReduceScatterBlock, 1, "basic_linear").is("knomial"),
    row(ReduceScatterBlock, 2, "recursive_doubling").near("recursive_halving"),
    row(ReduceScatterBlock, 3, "recursive_halving"),
    row(ReduceScatterBlock, 4, "butterfly").near("recursive_halving"),

    row(Scan, 1, "linear").is("pipeline"),
    row(Scan, 2, "recursive_doubling"),

    row(Scatter, 1, "basic_linear").is("linear"),
    row(Scatter, 2, "binomial"),
    row(Scatter, 3, "linear_nb").near("linear"),
];
