//! The rules by which this process's engine chooses, for a rank of `bench` or `tune`.

use std::ffi::c_int;

use allround_measure::loader::Scope;
use allround_plan::Rules;
use allround_plan::rules::Network;
use anyhow::Result;

/// The preloaded library says which built-in rules hold. Without it there is one node, which `is_crowded` or not.
pub fn in_force(is_crowded: bool) -> Result<Rules> {
    let ask = |name| {
        // SAFETY: the library exports both names with this signature.
        let function = unsafe { Scope::program().function::<extern "C" fn() -> c_int>(name) };
        usize::try_from(function.ok()?()).ok()
    };
    let network = ask("MPIX_Allround_network").and_then(|index| Network::ALL.get(index).copied());
    let is_crowded = ask("MPIX_Allround_crowded").map_or(is_crowded, |answer| answer == 1);
    Ok(Rules::from_environment()?.crowded(is_crowded).on(network.unwrap_or_default()))
}
