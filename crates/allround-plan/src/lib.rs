//! Collective algorithms as pure schedules, and their verifier.

#![forbid(unsafe_code)]

mod collective;
mod plan;

pub use collective::{Collective, Neighbors, Rank, Shape};
pub use plan::{Action, Area, Edge, Link, Plan, Source, Span, Step};
