//! Analysis of recordings, and its outputs.
