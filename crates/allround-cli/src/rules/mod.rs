//! `allround rules`, and the options by which other subcommands take rules.

mod options;

pub use options::Options;
