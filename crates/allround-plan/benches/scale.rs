//! What a rank needs for its default plans, against the number of ranks: their memory, and the time to build them.
//!
//!     cargo bench -p allround-plan --bench scale [-- RANKS_ON_A_NODE]
//!
//! Each figure is the largest among the first, second, middle and last rank of the first and the last node. Where the
//! default is the host, the plan is the one for a call that the host cannot serve.

use std::hint::black_box;
use std::time::{Duration, Instant};

use allround_plan::Collective::{self, *};
use allround_plan::{Placement, Query, Rules, Shape, Target};

const RANKS: [u32; 3] = [1024, 8192, 65_536];
const CALLS: [(Collective, &[u64]); 10] = [
    (Barrier, &[0]),
    (Bcast, &[8]),
    (Allreduce, &[8, 16 << 10, 16 << 20]),
    (Reduce, &[8, 16 << 20]),
    (Scan, &[16 << 10, 16 << 20]),
    (Allgather, &[8, 64 << 10]),
    (Alltoall, &[8, 64 << 10]),
    (ReduceScatterBlock, &[512, 64 << 10]),
    (Gather, &[8]),
    (Scatter, &[8]),
];

fn main() {
    let width = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(128_u32).clamp(1, RANKS[0] / 2);
    let by_slot = RANKS.map(|ranks| Placement::by_slot(ranks, ranks / width));
    let by_node = RANKS.map(|ranks| Placement::by_node(ranks, ranks / width));
    println!("{width} ranks on a node; KiB and microseconds on {RANKS:?} ranks\n");
    let table = |ranks| {
        let build = || Placement::by_slot(ranks, ranks / width);
        (build().footprint(), fastest(build))
    };
    print_row("placement table", &RANKS.map(table), "");
    for (collective, sizes) in CALLS {
        sizes.iter().for_each(|&bytes| measure("", Query::new(collective, 0, bytes), &by_slot));
    }
    for (collective, bytes) in [(Allreduce, 8), (Allreduce, 16 << 20), (Scan, 8)] {
        measure(" reproducible, by node", Query { reproducible: true, ..Query::new(collective, 0, bytes) }, &by_node);
    }
}

fn measure(remark: &str, query: Query, placements: &[Placement; 3]) {
    let (rules, mut name) = (Rules::builtin(), String::new());
    let cost = |placement: &Placement| {
        let query = query.on(placement);
        let algorithm =
            rules.choose(&Query { host_unfit: true, ..query }).target.algorithm().expect("it has a default");
        let is_hosts = rules.choose(&query).target == Target::Host;
        name = if is_hosts { format!("host, or else {}", algorithm.name) } else { algorithm.name.into() };
        let shape = Shape { placement: Some(placement), ..Shape::new(query.collective, query.ranks, 0) };
        let nodes = [0, placement.nodes() - 1].into_iter().map(|node| placement.ranks_of(node));
        let ranks = nodes.flat_map(|ranks| [0, 1 % ranks.len(), ranks.len() / 2, ranks.len() - 1].map(|at| ranks[at]));
        ranks.fold((0, Duration::ZERO), |(bytes, time), rank| {
            let build = || algorithm.plan(&Shape { rank, ..shape });
            (bytes.max(build().footprint()), time.max(fastest(build)))
        })
    };
    let costs = placements.each_ref().map(cost);
    print_row(&format!("{} {} B{remark}", query.collective, query.bytes), &costs, &name);
}

/// Of up to five runs.
fn fastest<T>(build: impl Fn() -> T) -> Duration {
    let (began, mut best) = (Instant::now(), Duration::MAX);
    for run in 0..5 {
        if run < 2 || began.elapsed() < Duration::from_millis(5) {
            let start = Instant::now();
            let built = black_box(build());
            best = best.min(start.elapsed());
            drop(built);
        }
    }
    best
}

fn print_row(title: &str, costs: &[(usize, Duration)], algorithm: &str) {
    let cell =
        |(bytes, time): &(usize, Duration)| format!("{:10.1}{:9.1}", *bytes as f64 / 1024.0, 1e6 * time.as_secs_f64());
    println!("{title:44}{}  {algorithm}", costs.iter().map(cell).collect::<String>());
}
