//! Applies the `[[nccl]]` entries of the rules. NCCL compares nothing between ranks, so an answer depends only on the
//! rules and on what NCCL asks.

use std::ffi::{c_int, c_void};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::OnceLock;

use allround_plan::rules::{NcclAlgorithm, NcclCollective, NcclQuery, NcclRule, RuleFile};

use crate::abi::{Logger, Opaque, SUCCESS, Status, Text, Tuner, TunerInit4, TunerInit5};
use crate::{contained, process};
use allround_guest::warn;

#[unsafe(export_name = "ncclTunerPlugin_v4")]
static VERSION_4: Tuner<TunerInit4> = table(init_4);
#[unsafe(export_name = "ncclTunerPlugin_v5")]
static VERSION_5: Tuner<TunerInit5> = table(init_5);
#[unsafe(export_name = "ncclTunerPlugin_v6")]
static VERSION_6: Tuner<TunerInit5> = table(init_5);

static RULES: OnceLock<RuleFile> = OnceLock::new();

const fn table<Init>(init: Init) -> Tuner<Init> {
    Tuner { name: Text::new(c"allround"), init, get_coll_info, finalize, get_chunk_size: None }
}

/// The context is the communicator's shape itself.
unsafe extern "C" fn init_4(ranks: usize, nodes: usize, _: Logger, context: *mut Opaque) -> Status {
    // SAFETY: NCCL passes a place for the context.
    unsafe { context.write(nodes << 32 | ranks) };
    contained(|| _ = RULES.get_or_init(load))
}

unsafe extern "C" fn init_5(
    context: *mut Opaque,
    _id: u64,
    ranks: usize,
    nodes: usize,
    logger: Logger,
    _domains: *mut c_void,
    _constants: *mut c_void,
) -> Status {
    // SAFETY: the same arguments, in another order.
    unsafe { init_4(ranks, nodes, logger, context) }
}

extern "C" fn finalize(_: Opaque) -> Status {
    SUCCESS
}

fn load() -> RuleFile {
    let file = RuleFile::from_environment().unwrap_or_else(|problems| {
        warn(format_args!("NCCL is not tuned in this process, and may hang if it is in others: {problems}"));
        RuleFile::default()
    });
    let mut hasher = DefaultHasher::new();
    for NcclRule { collective, scope, operations, registered, algorithm, protocol, channels, .. } in &file.nccl {
        (collective, scope, operations, registered, algorithm, protocol, channels).hash(&mut hasher);
    }
    process::set_rules(if file.nccl.is_empty() { 0 } else { hasher.finish() | 1 });
    file
}

unsafe extern "C" fn get_coll_info(
    context: Opaque,
    function: c_int,
    bytes: usize,
    operations: c_int,
    costs: *mut f32,
    algorithms: c_int,
    protocols: c_int,
    registered: c_int,
    channels: *mut c_int,
) -> Status {
    contained(|| {
        let (Some(rules), Some(&collective)) = (RULES.get(), NcclCollective::ALL.get(function as usize)) else {
            return;
        };
        if costs.is_null() || algorithms <= 0 || protocols <= 0 {
            return;
        }
        // SAFETY: though it is declared as pointers to rows, the table is one array of this many numbers.
        let costs = unsafe { std::slice::from_raw_parts_mut(costs, algorithms as usize * protocols as usize) };
        let (ranks, nodes, operations) = (context as u32, (context >> 32) as u32, operations.max(1) as u32);
        let query =
            NcclQuery { collective, bytes: bytes as u64, ranks, nodes, operations, registered: registered != 0 };
        if let Some(wanted @ 1..) = rules.nccl_rules(query).find_map(|rule| apply(rule, costs, protocols as usize)) {
            // SAFETY: NCCL passes a place for the number.
            unsafe { channels.write(wanted as c_int) };
        }
    })
}

/// Makes the cheapest usable pair that the rule allows the one that NCCL takes. Returns the channels, or 0 for NCCL's
/// choice, unless there is no such pair.
fn apply(rule: &NcclRule, costs: &mut [f32], protocols: usize) -> Option<u32> {
    let is_allowed = |pair: &usize| {
        costs[*pair] >= 0.0
            && rule.algorithm.is_none_or(|algorithm| algorithm as usize == pair / protocols)
            && rule.protocol.is_none_or(|protocol| protocol as usize == pair % protocols)
    };
    let best = (0..costs.len()).filter(is_allowed).min_by(|a, b| costs[*a].total_cmp(&costs[*b]))?;
    if rule.algorithm.is_some() || rule.protocol.is_some() {
        // A tie would go to the earlier pair.
        costs.iter_mut().filter(|cost| **cost == 0.0).for_each(|cost| *cost = f32::MIN_POSITIVE);
        costs[best] = 0.0;
    }
    // NCCL holds the number to what the communicator has, except for these.
    let unchecked = [NcclAlgorithm::CollnetDirect, NcclAlgorithm::CollnetChain].map(|algorithm| algorithm as usize);
    Some(if unchecked.contains(&(best / protocols)) { 0 } else { rule.channels })
}
