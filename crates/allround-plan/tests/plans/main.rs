//! The registry, the rules and the verifier, through the public API.

mod broken;
mod economy;
mod links;
mod manual;
mod placements;
mod registry;
mod rules;
mod scale;
mod selection;
mod simulator;
mod sockets;
mod topologies;

use allround_plan::{Algorithm, Collective, Plan, Rank, Shape, algorithms};

fn named(collective: Collective, name: &str) -> &'static Algorithm {
    algorithms(collective).find(|algorithm| algorithm.name == name).expect("the algorithm is registered")
}

fn shapes(collective: Collective, ranks: u32, root: Rank, in_place: impl Fn(Rank) -> bool) -> Vec<Shape<'static>> {
    (0..ranks).map(|rank| Shape { root, in_place: in_place(rank), ..Shape::new(collective, ranks, rank) }).collect()
}

fn plans(algorithm: &Algorithm, shapes: &[Shape]) -> Vec<Plan> {
    shapes.iter().map(|shape| algorithm.plan(shape)).collect()
}

/// The collectives that need no topology.
fn dense_collectives() -> impl Iterator<Item = Collective> {
    Collective::ALL.into_iter().filter(|collective| !collective.is_neighborhood())
}
