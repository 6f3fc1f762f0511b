//! Keeping the engine and the host moving from within the calls on requests.

use allround::engine::{Error, Host};

use crate::process::{Anchor, meeting};

/// One sweep of whatever is in flight.
#[inline]
pub fn advance_engine() {
    if let Ok(service) = meeting::service() {
        service.engine.progress();
    }
}

pub fn poll_host() {
    if let Some(anchor) = Anchor::any() {
        anchor.poll();
    }
}

/// A caller whose only part in a wait is to keep the host moving.
pub struct Polling;

impl Host for Polling {
    fn poll(&mut self) -> Result<(), Error> {
        poll_host();
        Ok(())
    }
}

/// Advances both until `done`.
pub fn wait_until(mut done: impl FnMut() -> bool) {
    if let Ok(service) = meeting::service() {
        // Only a poll could fail.
        let _ = service.engine.wait_until(&mut Polling, &mut done as &mut dyn FnMut() -> bool);
    }
}
