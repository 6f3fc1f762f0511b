//! The hooks of the exported functions, by chapter of the standard.

mod collectives;
mod communicators;
mod control;
mod extensions;
mod frees;
mod io;
mod lifecycle;
mod memory;
mod one_sided;
mod point_to_point;
mod requests;
mod slow_start;
