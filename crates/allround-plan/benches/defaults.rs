//! The grounds for the built-in rules across nodes: the modelled host's time over that of the default.
//!
//!     cargo bench -p allround-plan --bench defaults [-- COLLECTIVE... NODESxRANKS_ON_A_NODE...]
//!
//! Where the default is the host, brackets show what the best hierarchical algorithm would gain.

use allround_plan::Collective::{self, *};
use allround_plan::rules::{Network, Unit};
use allround_plan::simulate::{Conditions, Machine, Schedule, host_algorithms};
use allround_plan::{Placement, Query, Rules, Shape, algorithms};

const COLLECTIVES: [Collective; 8] = [Barrier, Bcast, Allreduce, Reduce, Scan, Allgather, Alltoall, ReduceScatterBlock];
const JOBS: [(u32, u32); 8] = [(8, 1), (2, 2), (32, 2), (2, 32), (4, 8), (8, 32), (32, 8), (128, 8)];
const SIZES: [u64; 7] = [8, 128, 1 << 10, 8 << 10, 128 << 10, 2 << 20, 32 << 20];

fn main() {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let job =
        |word: &String| word.split_once('x').and_then(|(nodes, width)| nodes.parse().ok().zip(width.parse().ok()));
    let collectives = or(words.iter().filter_map(|word| word.parse().ok()).collect(), &COLLECTIVES);
    let jobs = or(words.iter().filter_map(job).collect(), &JOBS);
    let sizes: String = SIZES.map(|bytes| format!("{:>8}", Unit::Bytes.show(bytes))).concat();
    println!("{:31}{sizes}", "");
    for (nodes, width) in jobs {
        let placement = Placement::by_slot(nodes * width, nodes);
        println!("\n{nodes} nodes of {width}");
        collectives.iter().for_each(|&collective| compare(collective, &placement));
    }
}

fn or<T: Clone>(asked: Vec<T>, usual: &[T]) -> Vec<T> {
    if asked.is_empty() { usual.to_vec() } else { asked }
}

fn compare(collective: Collective, placement: &Placement) {
    let query = Query::new(collective, 0, 0).on(placement);
    let shape = Shape { placement: Some(placement), ..Shape::new(collective, query.ranks, 0) };
    let hosts: Vec<_> = host_algorithms(&query).filter_map(|it| Schedule::new(it, &shape)).collect();
    let placed = algorithms(collective).filter(|it| it.follows_placement() && it.fits(&query));
    let ours: Vec<_> = placed.filter_map(|it| Some((it, Schedule::new(it, &shape)?))).collect();
    for (name, network) in [("infiniband", Network::Rdma), ("ethernet", Network::Tcp)] {
        let rules = Rules::builtin().on(network);
        let machine = Machine::built_in(name).expect("it is built in");
        let cell = |&bytes: &u64| {
            let chosen = rules.choose(&Query { bytes, ..query }).target.algorithm();
            let on = Conditions::on(&machine);
            let host = hosts.iter().map(|it| it.seconds(&Conditions { by_host: true, ..on }, bytes));
            let ours = ours.iter().filter(|(algorithm, _)| chosen.is_none_or(|chosen| chosen == *algorithm));
            let ours = ours.map(|(_, schedule)| schedule.seconds(&on, bytes));
            let gain = host.fold(f64::NAN, f64::min) / ours.fold(f64::NAN, f64::min);
            if chosen.is_some() { format!("{gain:7.2} ") } else { format!("{:>8}", format!("({gain:.2})")) }
        };
        let sizes = if collective == Barrier { &[0] } else { &SIZES[..] };
        println!("{collective:21}{name:11}{}", sizes.iter().map(cell).collect::<String>());
    }
}
