//! `allround explain`: which algorithm serves a call, why, what each rank does, and how long others would take.

mod choice;
mod compare;
pub mod machine;
mod steps;

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use allround_plan::rules::{Network, crowded_defaults, defaults};
use allround_plan::{Algorithm, Collective, Neighbors, Overrides, Placement, Plan, Query, Rank, Shape, algorithms};
use anyhow::{Context, Result, bail, ensure};
use clap::value_parser;

/// The simulator holds all ranks' plans at once.
const MAX_RANKS: i64 = 65_536;
/// To show all ranks, all plans are built, and some have several steps for each peer.
const MOST_SHOWN: u32 = 1024;
/// As many as the engine joins in shared memory.
const MOST_ON_A_NODE: u32 = 1024;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  allround explain allreduce --ranks 8 --bytes 64KiB\n  \
    allround explain MPI_Bcast --ranks 128 --algorithm binomial --rank 64\n  \
    allround explain allreduce --ranks 65536 --nodes 512\n  allround explain reduce --list")]
pub struct Arguments {
    /// Such as allreduce or MPI_Bcast
    #[arg(required_unless_present = "list")]
    collective: Option<Collective>,
    /// Ranks in the communicator, at most 65536
    #[arg(short = 'n', long, value_name = "N", required_unless_present = "list")]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_RANKS), allow_negative_numbers = true)]
    ranks: Option<u32>,
    /// Size of the vector, or of one rank's block, such as 8 or 64KiB
    #[arg(short, long, value_name = "B", value_parser = parse_bytes, allow_negative_numbers = true)]
    bytes: Option<u64>,
    /// Show every step of this rank, or of "all"
    #[arg(long, value_name = "R", value_parser = parse_rank, allow_negative_numbers = true)]
    rank: Option<RankChoice>,
    /// The call's root [default: 0]
    #[arg(long, value_name = "R", allow_negative_numbers = true)]
    root: Option<Rank>,
    /// An algorithm to use instead of the default, or the choices given to `run`
    #[arg(long, value_name = "NAME", env = "ALLROUND_ALGORITHM")]
    algorithm: Option<String>,
    #[command(flatten)]
    rules: crate::rules::Options,
    /// The call uses MPI_IN_PLACE
    #[arg(long)]
    in_place: bool,
    /// The call's op does not commute
    #[arg(long)]
    non_commutative: bool,
    /// Nodes that the ranks are spread over
    #[arg(long, value_name = "M", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    nodes: u32,
    /// How the ranks are spread over the nodes
    #[arg(long, value_name = "HOW", default_value = "slot", ignore_case = true)]
    map_by: Mapping,
    /// What joins the nodes, which the built-in rules depend on [default: tcp for --machine ethernet, else rdma]
    #[arg(long, value_name = "KIND", value_parser = crate::rules::network_parser(), ignore_case = true)]
    network: Option<Network>,
    /// The node has more ranks than cores, which the built-in rules depend on
    #[arg(long)]
    crowded: bool,
    #[command(flatten)]
    simulation: compare::Options,
    /// List the algorithms of one collective, or of all
    #[arg(long, conflicts_with_all = ["ranks", "bytes", "rank", "root", "in_place", "non_commutative", "nodes"])]
    #[arg(conflicts_with_all = ["map_by", "network", "crowded", "compare", "machine", "noise"])]
    list: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Mapping {
    /// Consecutive ranks on each node
    #[value(alias = "core", alias = "block")]
    Slot,
    /// Dealt to the nodes in turn
    #[value(alias = "cyclic")]
    Node,
}

#[derive(Clone, Copy)]
enum RankChoice {
    One(Rank),
    All,
}

impl Arguments {
    fn network(&self) -> Network {
        self.network.unwrap_or(if self.simulation.is_ethernet() { Network::Tcp } else { Network::Rdma })
    }
}

fn parse_rank(text: &str) -> Result<RankChoice> {
    if text.eq_ignore_ascii_case("all") {
        return Ok(RankChoice::All);
    }
    text.parse().map(RankChoice::One).context("expected a rank or \"all\"")
}

fn parse_bytes(text: &str) -> Result<u64> {
    parse_size::parse_size(text.trim()).context("expected a size below 16EiB, such as 8, 64KiB or 1.5MB")
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    let mut out = BufWriter::new(io::stdout().lock());
    match (arguments.collective, arguments.ranks) {
        (Some(collective), Some(ranks)) => explain(&mut out, collective, ranks, &arguments)?,
        (only, _) => list(&mut out, only)?,
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn list(out: &mut impl Write, only: Option<Collective>) -> io::Result<()> {
    for collective in Collective::ALL.into_iter().filter(|&collective| only.is_none_or(|only| only == collective)) {
        writeln!(out, "{collective}")?;
        for algorithm in algorithms(collective) {
            let is_default = (defaults().iter().chain(Network::Tcp.rules()).chain(crowded_defaults()))
                .any(|rule| rule.collective == collective && rule.algorithm.algorithm() == Some(algorithm));
            let mark = if is_default { '*' } else { ' ' };
            let order = if collective.reduces() { format!(" ({})", algorithm.order_text()) } else { String::new() };
            writeln!(out, "  {mark} {:25} {}{order}", algorithm.name, algorithm.summary)?;
        }
    }
    writeln!(out, "\n* the default for some calls")
}

fn explain(out: &mut impl Write, collective: Collective, ranks: u32, arguments: &Arguments) -> Result<()> {
    check(collective, ranks, arguments)?;
    let overrides = overrides(collective, arguments.algorithm.as_deref().unwrap_or_default())?;
    let rules = arguments.rules.resolve(&overrides)?.crowded(arguments.crowded).on(arguments.network());
    let &Arguments { nodes, bytes, in_place, .. } = arguments;
    let placement = match arguments.map_by {
        Mapping::Slot => Placement::by_slot(ranks, nodes),
        Mapping::Node => Placement::by_node(ranks, nodes),
    };
    let query = Query {
        commutative: !arguments.non_commutative,
        reproducible: rules.is_reproducible(),
        ..Query::new(collective, ranks, bytes.filter(|_| collective.has_common_size()).unwrap_or(0)).on(&placement)
    };
    let root = arguments.root.unwrap_or(0);
    let shape = Shape { root, in_place, placement: Some(&placement), ..Shape::new(collective, ranks, 0) };
    let compares =
        arguments.simulation.is_asked_for() || (nodes > 1 && arguments.rank.is_none() && !collective.is_neighborhood());
    let model = compares.then(|| arguments.simulation.model()).transpose()?;
    let has_choice = bytes.is_some() || !choice::depends_on_size(&rules, &query);
    ensure!(
        has_choice || (compares && arguments.rank.is_none()),
        "the algorithm for {collective} depends on the size: give --bytes, such as --bytes 64KiB"
    );
    writeln!(out, "{}", title(collective, ranks, arguments))?;
    if has_choice {
        choice::describe(out, &rules, &query)?;
        let choice = rules.choose(&query);
        if let Some(algorithm) = choice.target.algorithm() {
            show_plans(out, algorithm, &query, &Shape { fanout: choice.fanout, ..shape }, arguments.rank)?;
        }
    }
    Ok(model.map_or(Ok(()), |model| model.compare(out, &rules, &query, &shape, bytes))?)
}

fn show_plans(
    out: &mut impl Write,
    algorithm: &Algorithm,
    query: &Query,
    shape: &Shape,
    shown: Option<RankChoice>,
) -> io::Result<()> {
    let &Shape { collective, ranks, in_place, .. } = shape;
    let plan = |rank: Rank| {
        let sides = vec![Some((rank + ranks - 1) % ranks), Some((rank + 1) % ranks)];
        let ring = Neighbors { sources: sides.clone(), destinations: sides, cartesian: true };
        algorithm.plan(&Shape { rank, neighbors: collective.is_neighborhood().then_some(&ring), ..*shape })
    };
    describe(out, query, algorithm, &plan(0))?;
    if in_place && collective == Collective::ReduceScatter {
        writeln!(out, "Note       the output is temporary, and is copied to the start of the buffer at the end")?;
    }
    match shown {
        Some(RankChoice::One(rank)) => steps::in_full(out, rank, &plan(rank)),
        Some(RankChoice::All) => (0..ranks).try_for_each(|rank| steps::in_full(out, rank, &plan(rank))),
        None if query.nodes > 1 => writeln!(out, "Steps      --rank R shows those of one rank"),
        None => steps::overview(out, (0..ranks).map(plan)),
    }
}

/// Refuses what no MPI call could be.
fn check(collective: Collective, ranks: u32, arguments: &Arguments) -> Result<()> {
    let &Arguments { root, rank, in_place, non_commutative, nodes, .. } = arguments;
    let shown = if let Some(RankChoice::One(rank)) = rank { Some(rank) } else { None };
    ensure!(root.is_none() || collective.is_rooted(), "{collective} has no root: leave out --root");
    for (option, rank) in [("--root", root), ("--rank", shown)] {
        if let Some(rank) = rank.filter(|&rank| rank >= ranks) {
            bail!("{option} {rank} does not exist: the ranks are 0 to {}", ranks - 1);
        }
    }
    let has_in_place = !matches!(collective, Collective::Barrier | Collective::Bcast) && !collective.is_neighborhood();
    ensure!(!in_place || has_in_place, "{collective} has no in-place form: leave out --in-place");
    ensure!(!non_commutative || collective.reduces(), "{collective} has no op: leave out --non-commutative");
    ensure!(nodes <= ranks, "--nodes {nodes} is more than --ranks {ranks}");
    let fewest = ranks.div_ceil(MOST_ON_A_NODE);
    ensure!(nodes >= fewest, "a node has at most {MOST_ON_A_NODE} ranks: give --nodes {fewest} or more");
    let shows_all = matches!(rank, Some(RankChoice::All));
    ensure!(!shows_all || ranks <= MOST_SHOWN, "--rank all is for at most {MOST_SHOWN} ranks: name one");
    ensure!(
        !arguments.simulation.is_asked_for() || !collective.is_neighborhood(),
        "{collective} cannot be simulated, since its messages are those of the program's topology"
    );
    Ok(())
}

fn overrides(collective: Collective, text: &str) -> Result<Overrides> {
    if text.contains('=') || text.trim().is_empty() {
        return Ok(text.parse()?);
    }
    let mut overrides = Overrides::default();
    overrides.set(collective, text)?;
    Ok(overrides)
}

fn title(collective: Collective, ranks: u32, arguments: &Arguments) -> String {
    let per_block = if collective.is_vector() { "" } else { " per block" };
    let bytes = arguments.bytes.filter(|_| collective != Collective::Barrier);
    let facts = [
        Some(collective.to_string()),
        bytes.map(|bytes| format!("{}{per_block}", counted(bytes, "byte"))),
        collective.is_rooted().then(|| format!("root {}", arguments.root.unwrap_or(0))),
        arguments.in_place.then(|| "in place".into()),
        arguments.non_commutative.then(|| "non-commutative op".into()),
        Some(counted(ranks.into(), "rank")),
        arguments.crowded.then(|| "crowded".into()),
        (arguments.nodes > 1).then(|| counted(arguments.nodes.into(), "node")),
        (arguments.nodes > 1 && arguments.map_by == Mapping::Node).then(|| "mapped by node".into()),
        (arguments.nodes > 1 && arguments.network() != Network::Rdma).then(|| arguments.network().name().into()),
    ];
    facts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn describe(out: &mut impl Write, query: &Query, algorithm: &Algorithm, plan: &Plan) -> io::Result<()> {
    let collective = query.collective;
    if collective.reduces() {
        writeln!(out, "Order      {}", algorithm.order_on(query.layout))?;
    }
    writeln!(out, "Pipelined  {}", if algorithm.pipelined { "yes" } else { "no" })?;
    let blocks = match collective {
        Collective::Barrier => "one token, which reductions merge".into(),
        _ if collective.is_neighborhood() => {
            "shown on a periodic ring, where 0 is the rank below and 1 the rank above".into()
        }
        _ if !collective.is_vector() => "numbered by rank; a buffer with a single block has block 0".into(),
        _ if plan.split == 1 => "the vector is one block".into(),
        _ => format!("the vector is cut into {}", plan.split),
    };
    writeln!(out, "Blocks     {blocks}")
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
