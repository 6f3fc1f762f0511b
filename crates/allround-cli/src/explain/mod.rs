//! `allround explain`: which algorithm serves a call, why, and what each rank does.

mod choice;
mod steps;

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use allround_plan::rules::defaults;
use allround_plan::{Algorithm, Collective, Neighbors, Overrides, Plan, Query, Rank, Shape, algorithms};
use anyhow::{Context, Result, bail, ensure};
use clap::value_parser;

/// Every rank's plan is built, and some have several steps for each peer.
const MAX_RANKS: i64 = 1024;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  allround explain allreduce --ranks 8 --bytes 64KiB\n  \
    allround explain MPI_Bcast --ranks 128 --algorithm binomial --rank 64\n  allround explain reduce --list")]
pub struct Arguments {
    /// Such as allreduce or MPI_Bcast
    #[arg(required_unless_present = "list")]
    collective: Option<Collective>,
    /// Ranks in the communicator, at most 1024
    #[arg(short = 'n', long, value_name = "N", required_unless_present = "list")]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_RANKS), allow_negative_numbers = true)]
    ranks: Option<u32>,
    /// Size of the vector, or of one rank's block, such as 8 or 64KiB
    #[arg(short, long, value_name = "B", value_parser = parse_bytes, allow_negative_numbers = true)]
    bytes: Option<u64>,
    /// Show every step of this rank, or of "all"
    #[arg(long, value_name = "R", value_parser = parse_rank, allow_negative_numbers = true)]
    rank: Option<Shown>,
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
    /// List the algorithms of one collective, or of all
    #[arg(long, conflicts_with_all = ["ranks", "bytes", "rank", "root", "in_place", "non_commutative", "nodes"])]
    list: bool,
}

#[derive(Clone, Copy)]
enum Shown {
    One(Rank),
    All,
}

fn parse_rank(text: &str) -> Result<Shown> {
    if text.eq_ignore_ascii_case("all") {
        return Ok(Shown::All);
    }
    text.parse().map(Shown::One).context("expected a rank or \"all\"")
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
            let is_default = defaults()
                .iter()
                .any(|rule| rule.collective == collective && rule.algorithm.algorithm() == Some(algorithm));
            let mark = if is_default { '*' } else { ' ' };
            let order = if collective.reduces() { format!(" ({})", algorithm.order) } else { String::new() };
            writeln!(out, "  {mark} {:25} {}{order}", algorithm.name, algorithm.summary)?;
        }
    }
    writeln!(out, "\n* the default for some calls")
}

fn explain(out: &mut impl Write, collective: Collective, ranks: u32, arguments: &Arguments) -> Result<()> {
    check(collective, ranks, arguments)?;
    let overrides = overrides(collective, arguments.algorithm.as_deref().unwrap_or_default())?;
    let rules = arguments.rules.resolve(&overrides)?;
    let query = Query {
        nodes: arguments.nodes,
        commutative: !arguments.non_commutative,
        reproducible: rules.is_reproducible(),
        ..Query::new(collective, ranks, arguments.bytes.filter(|_| collective.has_common_size()).unwrap_or(0))
    };
    ensure!(
        arguments.bytes.is_some() || !choice::depends_on_size(&rules, &query),
        "the algorithm for {collective} depends on the size: give --bytes, such as --bytes 64KiB"
    );
    let choice = rules.choose(&query);
    writeln!(out, "{}", title(collective, ranks, arguments))?;
    choice::describe(out, &rules, &query)?;
    let Some(algorithm) = choice.target.algorithm() else { return Ok(()) };
    let plan = |rank: Rank| {
        let sides = vec![Some((rank + ranks - 1) % ranks), Some((rank + 1) % ranks)];
        let ring = Neighbors { sources: sides.clone(), destinations: sides, cartesian: true };
        let (root, neighbors) = (arguments.root.unwrap_or(0), collective.is_neighborhood().then_some(&ring));
        algorithm.plan(&Shape {
            fanout: choice.fanout,
            root,
            in_place: arguments.in_place,
            neighbors,
            ..Shape::new(collective, ranks, rank)
        })
    };

    describe(out, collective, algorithm, &plan(0))?;
    if arguments.in_place && collective == Collective::ReduceScatter {
        writeln!(out, "Note       the output is temporary, and is copied to the start of the buffer at the end")?;
    }
    match arguments.rank {
        Some(Shown::One(rank)) => steps::in_full(out, rank, &plan(rank))?,
        Some(Shown::All) => (0..ranks).try_for_each(|rank| steps::in_full(out, rank, &plan(rank)))?,
        None => steps::overview(out, (0..ranks).map(plan))?,
    }
    Ok(())
}

/// Refuses what no MPI call could be.
fn check(collective: Collective, ranks: u32, arguments: &Arguments) -> Result<()> {
    let &Arguments { root, rank, in_place, non_commutative, nodes, .. } = arguments;
    let shown = if let Some(Shown::One(rank)) = rank { Some(rank) } else { None };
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
        (arguments.nodes > 1).then(|| counted(arguments.nodes.into(), "node")),
    ];
    facts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn describe(out: &mut impl Write, collective: Collective, algorithm: &Algorithm, plan: &Plan) -> io::Result<()> {
    if collective.reduces() {
        writeln!(out, "Order      {}", algorithm.order)?;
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
