//! Reports of generated recordings, whose right answers are known.

mod files;
mod hangs;
mod outputs;
mod simulation;
mod waiting;
