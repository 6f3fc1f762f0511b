//! Gives each collective to the engine or to the host, and completes any mixture of their requests.

pub mod collective;
pub mod requests;
