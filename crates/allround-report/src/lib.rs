//! Analysis of recordings, and one module for each output.
//!
//! A [`Reader`] folds a folder's files, one at a time, into a [`Report`], which is plain data. [`output`] writes it.

#![forbid(unsafe_code)]

mod adapter;
mod analysis;
mod exit;
mod hang;
mod model;
mod nccl;
pub mod output;
mod read;
mod symbols;
mod text;
mod ucx;
mod unseen;

pub use analysis::{FileUse, IoSiteUse};
pub use exit::{Exit, NOTES_FOLDER};
pub use hang::{Diagnosis, RankGroup, mismatch_lines};
pub use model::*;
pub use nccl::{AlgorithmUse, ChannelUse, NcclUse};
pub use read::{Error, Reader, has_long_wait, holds_recording};
pub use symbols::{Frame, Place};
pub use text::{RankSet, printable};
pub use ucx::{EndpointUse, Layer};
pub use unseen::unseen_mpi;
