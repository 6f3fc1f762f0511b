//! The executor of plans.

mod layout;

pub use layout::{Axis, Layout, Runs};
