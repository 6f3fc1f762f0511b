//! Collective algorithms as pure schedules, with their verifier and their simulator.
//!
//! [`Rules::choose`] picks an [`Algorithm`] for a call, and [`Algorithm::plan`] gives one rank's steps:
//!
//! ```
//! use allround_plan::{Collective, Query, Rules, Shape};
//!
//! let (collective, ranks) = (Collective::Allreduce, 2);
//! let algorithm = Rules::builtin().choose(&Query::new(collective, ranks, 8)).target.algorithm().unwrap();
//! let plan = algorithm.plan(&Shape::new(collective, ranks, 0));
//! assert_eq!(plan.steps.len(), 2); // one send, one reduction
//! ```
//!
//! # Blocks
//!
//! A vector collective's input and output are each cut into [`Plan::split`] blocks, of which the last may be short or
//! empty. Bcast has only an output, and barrier is an allreduce of one byte there, under an idempotent op. In the other
//! collectives block `i` belongs to rank or neighbour `i`, and a buffer with a single block has block 0.
//!
//! In place, a plan touches only the output (scatter: only the input), and reduce_scatter_block leaves its result in
//! block 0. [`Shape::in_place`] is ignored away from the root, and by reduce_scatter and the neighbour collectives.

#![forbid(unsafe_code)]

mod algorithm;
mod builder;
mod collective;
mod display;
mod edges;
mod pattern;
mod placement;
mod plan;
mod query;
mod registry;
pub mod rules;
pub mod simulate;
mod sysfs;
mod verify;

pub use collective::{Collective, Neighbors, Rank, Shape, UnknownCollective};
pub use display::RankList;
pub use placement::{Arrangement, Place, Placement};
pub use plan::{Action, Area, Edge, Link, Plan, Source, Span, Step};
pub use query::{Query, WHOLE_VECTOR_BYTES};
pub use registry::{Algorithm, Order, algorithms};
pub use rules::{BadOverride, Choice, Overrides, Rules, Target};
pub use verify::{Flaw, FlawKind, Load, Traffic, verify};
