//! How long plans take: a LogGP model with nodes, shared links and noise. docs/simulator.md describes it.
//!
//! ```
//! use allround_plan::simulate::{Conditions, Machine, Schedule};
//! use allround_plan::{Collective, Placement, Shape, algorithms};
//!
//! let (machine, placement) = (Machine::default(), Placement::by_slot(64, 4));
//! let shape = Shape { placement: Some(&placement), ..Shape::new(Collective::Barrier, 64, 0) };
//! let algorithm = algorithms(Collective::Barrier).next().unwrap();
//! let seconds = Schedule::new(algorithm, &shape).unwrap().seconds(&Conditions::on(&machine), 0);
//! assert!(seconds > 1e-6 * machine.network.latency_us);
//! ```
//!
//! Within the module, times are in microseconds.

mod costs;
mod events;
mod fit;
mod graph;
mod host;
mod least_squares;
mod loads;
mod machine;
mod machine_file;
mod noise;
mod schedule;

pub use costs::Conditions;
pub use fit::{Benchmark, Measurement};
pub use host::host_algorithms;
pub use machine::{Channel, Machine};
pub use noise::Noise;
pub use schedule::Schedule;
