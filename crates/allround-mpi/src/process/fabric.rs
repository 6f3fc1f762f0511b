//! What this rank can tell of the network between the nodes, which the built-in rules depend on.

use std::ffi::{CString, c_char, c_int, c_void};
use std::{env, fs, ptr};

use allround_plan::rules::Network;

use crate::host;
use crate::host::abi::{Family, abi};

/// Called after `MPI_Init`, in a job of so many ranks.
pub fn network(ranks: u32) -> Network {
    let offloads = if abi().family == Family::OpenMpi { open_mpi_offloads(ranks) } else { mpich_offloads() };
    if offloads {
        Network::Offload
    } else if has_rdma_adapter() {
        Network::Rdma
    } else {
        Network::Tcp
    }
}

/// The kernel lists Omni-Path, RoCE and EFA adapters with InfiniBand's. The others are Slingshot, Aries, BXI and Tofu.
fn has_rdma_adapter() -> bool {
    let is_listed = |class| fs::read_dir(format!("/sys/class/{class}")).is_ok_and(|mut list| list.next().is_some());
    // A container may show no devices at all.
    ["infiniband", "cxi", "gni", "bxi", "tofu"].into_iter().any(is_listed) || !is_listed("net")
}

/// A component serves a communicator if it has the highest priority and agrees to. One that was left out or found no
/// hardware has no variables by now, or has turned its own `enable` off.
fn open_mpi_offloads(ranks: u32) -> bool {
    let setting = |component: &str, name: &str| open_mpi_integer(&format!("coll_{component}_{name}"));
    let in_software = ["basic", "tuned", "han"].into_iter().filter_map(|name| setting(name, "priority")).max();
    ["hcoll", "ucc", "fca", "portals4"].into_iter().any(|component| {
        setting(component, "priority") > in_software
            && setting(component, "enable") != Some(0)
            && setting(component, "np").is_none_or(|fewest| i64::from(fewest) <= ranks.into())
    })
}

/// The value of an MCA variable that is an `int`. `MPI_T` would load every component to find it.
fn open_mpi_integer(name: &str) -> Option<c_int> {
    type Find = unsafe extern "C" fn(*const c_char, *mut c_int) -> c_int;
    type Get = unsafe extern "C" fn(c_int, *mut *const c_int, *mut c_void, *mut c_void) -> c_int;
    let (name, mut index, mut value) = (CString::new(name).ok()?, 0, ptr::null());
    // SAFETY: the functions have these signatures in every version, and the second gives the variable's address.
    unsafe {
        let find = std::mem::transmute::<*mut c_void, Find>(host::function(c"mca_base_var_find_by_name")?);
        let get = std::mem::transmute::<*mut c_void, Get>(host::function(c"mca_base_var_get_value")?);
        let found =
            find(name.as_ptr(), &mut index) == 0 && get(index, &mut value, ptr::null_mut(), ptr::null_mut()) == 0;
        value.as_ref().filter(|_| found).copied()
    }
}

/// MPICH and the libraries made from it. Every build reads the switches, also one that lacks what they turn on.
fn mpich_offloads() -> bool {
    let objects = host::paths();
    let is_loaded = |library: &str| {
        objects.iter().filter_map(|path| path.to_str().ok()?.rsplit('/').next()).any(|name| name.starts_with(library))
    };
    let version = host::library().map_or("", |library| &library.version);
    let wants_hcoll = ["ENABLE_HCOLL", "CH3_ENABLE_HCOLL"].into_iter().any(is_on_in_mpich) || is_on("PSP_HCOLL");
    let wants_ucc = ["CH4_UCX_ENABLE_UCC", "CH4_UCC_ENABLE"].into_iter().any(is_on_in_mpich) || is_on("PSP_UCC");
    // Intel MPI loads hcoll only to use it, and MVAPICH loads SHARP only after many calls. Slurm and PALS hand out the
    // token when they reserve Slingshot's switches for a job's collectives.
    (is_loaded("libhcoll.") && (wants_hcoll || version.starts_with("Intel")))
        || (is_loaded("libucc.") && wants_ucc)
        || (version.starts_with("MVAPICH") && (is_on("MV2_ENABLE_SHARP") || is_on("MVP_ENABLE_SHARP")))
        || (version.contains("CRAY") && (is_on("MPICH_USE_DMAPP_COLL") || is_on("FI_CXI_COLL_MCAST_TOKEN")))
}

/// One of MPICH's control variables, under any of its prefixes.
pub fn is_on_in_mpich(name: &str) -> bool {
    ["MPIR_CVAR_", "MPIR_PARAM_", "MPICH_"].into_iter().any(|prefix| is_on(&format!("{prefix}{name}")))
}

fn is_on(variable: &str) -> bool {
    env::var(variable).is_ok_and(|value| !["", "0", "false", "no", "off"].contains(&value.to_lowercase().as_str()))
}
