//! Places on stored machines, and the trees that follow them.

use allround_plan::Collective::{self, Allreduce, Barrier, Bcast, Reduce};
use allround_plan::{Action, Order, Place, Placement, Query, Rank, Rules, Shape, verify};

use crate::{named, plans, shapes};

/// Each line is a path below `/sys/devices/system`, a colon, and the file's text.
const TWO_SOCKETS: &str = include_str!("machines/two-sockets.txt");
const CHIPLETS: &str = include_str!("machines/chiplets.txt");
const SMT: &str = include_str!("machines/smt.txt");

const UNBOUND: u16 = Place::UNBOUND;

fn place(machine: &str, cpus: &[u32]) -> Place {
    let read = |path: &str| machine.lines().find_map(|line| line.strip_prefix(path)?.strip_prefix(':'));
    Place::from_sysfs(0, cpus, |path| read(path).map(|text| format!("{text}\n")))
}

fn labels(machine: &str, cpus: &[u32]) -> [u16; 3] {
    let Place { socket, numa, cache, .. } = place(machine, cpus);
    [socket, numa, cache]
}

/// Whom each rank sends to under the default rule, when rank `r` is bound to CPU `r` modulo 8.
fn receivers(machine: &str, collective: Collective, ranks: u32, root: Rank) -> Vec<Vec<Rank>> {
    receivers_under(&Rules::builtin(), machine, collective, ranks, root)
}

fn receivers_under(rules: &Rules, machine: &str, collective: Collective, ranks: u32, root: Rank) -> Vec<Vec<Rank>> {
    let placement = Placement::new((0..ranks).map(|rank| place(machine, &[rank % 8])));
    let choice = rules.choose(&Query::new(collective, ranks, 0));
    let (algorithm, fanout) = (choice.target.algorithm().unwrap(), choice.fanout);
    let of_rank = |rank| {
        let plan =
            algorithm.plan(&Shape { root, fanout, placement: Some(&placement), ..Shape::new(collective, ranks, rank) });
        let links = plan.steps.into_iter().flat_map(|step| match step.action {
            Action::Send { to, .. } => to,
            Action::Fill { .. } => Vec::new(),
        });
        let mut peers: Vec<_> = links.map(|link| link.peer).collect();
        peers.sort_unstable();
        peers
    };
    (0..ranks).map(of_rank).collect()
}

#[test]
fn a_rank_is_placed_in_each_domain_that_holds_all_its_cpus() {
    assert_eq!(labels(TWO_SOCKETS, &[5]), [1, 1, 1]);
    assert_eq!(labels(TWO_SOCKETS, &[2, 4, 6]), [0, 0, 0]);
    assert_eq!(labels(TWO_SOCKETS, &[0, 1]), [UNBOUND; 3]);
    assert_eq!(labels(CHIPLETS, &[7]), [0, 4, 6]);
    assert_eq!(labels(CHIPLETS, &[5, 6]), [0, 4, UNBOUND]);
    assert_eq!(labels(CHIPLETS, &[0, 1, 2, 3, 4, 5, 6, 7]), [0, UNBOUND, UNBOUND]);
    assert_eq!(labels(SMT, &[3, 7]), [2, UNBOUND, 2]);
    assert_eq!(labels(SMT, &[4]), labels(SMT, &[1]));
}

#[test]
fn missing_or_broken_files_leave_a_rank_unbound() {
    assert_eq!(place(CHIPLETS, &[]), Place::on(0));
    assert_eq!(place(CHIPLETS, &[99]), Place::on(0));
    for text in ["", "-1", "x", "7-", "70000-80000", "0-4294967295,,"] {
        assert_eq!(Place::from_sysfs(3, &[75_000], |_| Some(text.into())), Place::on(3), "{text:?}");
    }
}

#[test]
fn the_default_bcast_enters_each_domain_once() {
    let none = Vec::new;
    let expected = [vec![2, 4, 6], none(), none(), vec![0, 1, 5, 7], none(), none(), none(), none()];
    assert_eq!(receivers(TWO_SOCKETS, Bcast, 8, 3), expected);
    let expected = [vec![1, 2, 4], none(), vec![3], none(), vec![5, 6], none(), vec![7], none()];
    assert_eq!(receivers(CHIPLETS, Bcast, 8, 0), expected);
    assert_eq!(receivers_under(&Rules::builtin().crowded(true), "", Bcast, 8, 0)[0], [1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(receivers("", Bcast, 7, 0)[0], [1, 2, 3, 4, 5, 6]);
    assert_eq!(receivers("", Bcast, 8, 0)[0], [1, 2, 3, 4]);
}

#[test]
fn the_default_barrier_crosses_between_sockets_once_each_way() {
    let sends = (0..)
        .zip(receivers(TWO_SOCKETS, Barrier, 16, 0))
        .flat_map(|(from, to)| to.into_iter().map(move |to| (from, to)));
    assert_eq!(sends.filter(|(from, to)| from % 2 != to % 2).collect::<Vec<_>>(), [(0, 1), (1, 0)]);
}

/// The order of an algorithm on nodes of eight bound ranks, and the messages between the sockets of a node.
fn on_two_socket_nodes(collective: Collective, name: &str, nodes: u32) -> (Order, Vec<(Rank, Rank)>) {
    let placement =
        Placement::new((0..8 * nodes).map(|rank| Place { node: rank / 8, ..place(TWO_SOCKETS, &[rank % 8]) }));
    let shapes = shapes(collective, 8 * nodes, 0, |_| false);
    let shapes: Vec<_> = shapes.into_iter().map(|shape| Shape { placement: Some(&placement), ..shape }).collect();
    let (plans, mut crossings) = (plans(named(collective, name), &shapes), Vec::new());
    for (from, step) in (0..).zip(&plans).flat_map(|(from, plan)| plan.steps.iter().map(move |step| (from, step))) {
        let Action::Send { to, .. } = &step.action else { continue };
        crossings.extend(to.iter().map(|link| (from, link.peer)).filter(|(from, to)| from % 2 != to % 2));
    }
    (verify(&shapes, &plans).unwrap(), crossings)
}

#[test]
fn reducing_by_cache_crosses_between_sockets_once_at_the_price_of_the_order() {
    assert_eq!(on_two_socket_nodes(Reduce, "cache_tree", 2), (Order::Commuted, vec![(1, 0), (9, 8)]));
    assert_eq!(on_two_socket_nodes(Allreduce, "cache_exchange", 1), (Order::Commuted, vec![(0, 1), (1, 0)]));
    assert_eq!(on_two_socket_nodes(Allreduce, "cache_exchange", 2).1, [(0, 1), (1, 0), (8, 9), (9, 8)]);
}

#[test]
fn a_result_from_other_nodes_enters_each_socket_once_and_keeps_the_order() {
    for name in ["node_exchange", "node_tree"] {
        let (order, mut crossings) = on_two_socket_nodes(Allreduce, name, 2);
        crossings.retain(|(from, _)| from % 2 == 0);
        assert_eq!((order, crossings), (Order::Canonical, vec![(0, 1), (8, 9)]), "{name}");
    }
}
