//! Meeting the other processes that `allround launch` has started.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use allround_shm::{Card, Marker, Node, Tombstone};

use super::error::{Error, Fate, Result};

/// How long a process waits for the others to call [`Communicator::world`](super::Communicator::world).
const JOINING_TIME: Duration = Duration::from_secs(60);
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// How many checks the launcher gets to learn of a death that has broken the meeting up.
const CHECKS_AFTER_REFUSAL: u32 = 5;

/// The meeting blocks, so it has a thread of its own while this one looks out for a rank that has died.
pub fn meet(key: u64, card: Card) -> Result<Node> {
    let (sender, verdict) = mpsc::channel();
    let meeting = move || drop(sender.send(Marker::publish(key).waiting_up_to(JOINING_TIME).meet(card)));
    thread::Builder::new().spawn(meeting).map_err(|error| Error::Failed(format!("no thread to meet on: {error}")))?;
    let all_live = || match Tombstone::find(key, card.expected) {
        Some(rank) => Err(Error::PeerLost { rank: rank as usize, world_rank: rank as usize, fate: Fate::Died }),
        None => Ok(()),
    };
    let refusal = loop {
        match verdict.recv_timeout(CHECK_INTERVAL) {
            Ok(Ok(node)) => return Ok(node),
            Ok(Err(refusal)) => break refusal.to_string(),
            Err(RecvTimeoutError::Timeout) => all_live()?,
            Err(error) => break error.to_string(),
        }
    };
    for _ in 0..CHECKS_AFTER_REFUSAL {
        thread::sleep(CHECK_INTERVAL);
        all_live()?;
    }
    Err(Error::Failed(format!("the ranks could not meet: {refusal}")))
}
