//! Fast collectives between the processes or threads of one node, with no MPI and no `unsafe` for the caller.
//!
//! ```
//! use allround::op::Sum;
//!
//! let totals = allround::threads(4, |world| {
//!     let mut total = [0.0];
//!     world.allreduce(&[world.rank() as f64], &mut total, Sum).run()?;
//!     Ok(total[0])
//! })?;
//! assert_eq!(totals, [6.0; 4]);
//! # Ok::<(), allround::Error>(())
//! ```
//!
//! For processes, call [`Communicator::world`] and start the program with `allround launch -n 4 -- ./program`.
//!
//! A [`Communicator`] has a method for each of MPI's 22 collectives. It returns a [`Call`], which is carried out in one
//! of three ways:
//!
//! | Step | Form | Buffers |
//! |---|---|---|
//! | [`run`](Call::run) | blocking | borrowed or owned |
//! | [`start`](Call::start) | nonblocking | `Vec`s, which the [`Request`] gives back |
//! | [`persistent`](Call::persistent) | started many times | `Vec`s, which the [`Persistent`] lends out between runs |
//!
//! Elements are of any type that is [`bytemuck::Pod`], since a peer may send any bytes:
//!
//! ```compile_fail,E0277
//! # let world = allround::Communicator::world().unwrap();
//! world.bcast(&mut [true], 0).run();
//! ```
//!
//! Wrong lengths, calls that differ between ranks, and peers that die or leave early are each an [`Error`].

mod api;
pub mod engine;

pub use api::*;
pub use bytemuck;

/// The manual's examples must compile.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust-api.md")]
struct Manual;
