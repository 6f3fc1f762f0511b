//! Real MPI jobs under `allround run`: one module per topic, with its programs in `programs/`. See docs/testing.md.

#[allow(dead_code, unused_imports)]
mod harness;

mod bench;
mod bindings;
mod erroneous;
mod legal;
mod progress;
mod property;
mod startup;
mod traffic;
