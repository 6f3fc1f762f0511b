//! Calls that are only recorded: point-to-point, one-sided, and those on requests.

mod requests;

use allround_record::Site;

/// Where the program made the call that returns to this address.
#[inline]
pub fn site(return_address: usize) -> Site {
    Site::returning_to(return_address)
}
