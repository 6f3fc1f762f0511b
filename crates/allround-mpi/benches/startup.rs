//! What start-up and a new communicator cost as a job grows. The nodes are threads, which meet in a real folder.
//!
//!     cargo bench -p allround-mpi --bench startup [-- NODES...]
//!
//! `TMPDIR` chooses the file system. Open MPI's own translation is timed too if `libmpi.so.40` can be loaded.

// The library is a `cdylib`, which a benchmark cannot link to.
#[allow(dead_code, reason = "no node declines here")]
#[path = "../src/process/cluster/bootstrap/mod.rs"]
mod bootstrap;
#[path = "../src/object/comm/members/open_mpi_group.rs"]
mod open_mpi_group;

use std::ffi::{c_int, c_void};
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use allround_plan::{Place, Placement};
use bootstrap::{Access, Answer, Bootstrap, Verdict};
use open_mpi_group::{DENSE, Group, job_of_world};

const RANKS_ON_A_NODE: u32 = 10;
/// Nodes leave `MPI_Init` within this time of each other.
const SPREAD: Duration = Duration::from_millis(500);

fn main() {
    let asked: Vec<u32> = std::env::args().filter_map(|word| word.parse().ok()).collect();
    allow_a_file_for_each_node();
    for nodes in if asked.is_empty() { vec![1_000, 10_000] } else { asked } {
        println!("{nodes} nodes of {RANKS_ON_A_NODE} ranks");
        hold_bootstrap(nodes);
        make_communicator(nodes * RANKS_ON_A_NODE);
    }
}

fn allow_a_file_for_each_node() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both take this structure.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
        libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: limit.rlim_max, ..limit });
    }
}

fn hold_bootstrap(nodes: u32) {
    let place = tempfile::tempdir().expect("a folder");
    let counts: [AtomicUsize; 3] = Default::default();
    let before = &|access: Access| _ = counts[access as usize].fetch_add(1, Relaxed);
    let bootstrap = &mut Bootstrap::new(place.path(), 1, Duration::from_secs(600));
    bootstrap.before = before;
    let ready = Barrier::new(nodes as usize);
    let answer = |node: u32| {
        ready.wait();
        thread::sleep(SPREAD * (node.wrapping_mul(7919) % nodes) / nodes);
        let arrived = Instant::now();
        let own = Answer { first: node * RANKS_ON_A_NODE, ranks: RANKS_ON_A_NODE, settings: 1 };
        assert_eq!(bootstrap.answer(own, nodes * RANKS_ON_A_NODE), Verdict::Yes);
        (arrived, Instant::now())
    };
    let (arrivals, departures): (Vec<_>, Vec<_>) = thread::scope(|scope| {
        let start = |node| thread::Builder::new().stack_size(64 << 10).spawn_scoped(scope, move || answer(node));
        let threads: Vec<_> = (0..nodes).map(|node| start(node).expect("a thread for each node")).collect();
        threads.into_iter().map(|thread| thread.join().expect("all say yes")).unzip()
    });
    bootstrap.clear();
    let last = |times: Vec<Instant>| times.into_iter().max().expect("there are nodes");
    let [lookups, changes, listings] = counts.each_ref().map(|count| count.load(Relaxed) as f64);
    println!(
        "  roll call: over {:.2?} after the last node came; {:.1} lookups and {:.1} changes a node; {listings} listings",
        last(departures) - last(arrivals),
        lookups / f64::from(nodes),
        changes / f64::from(nodes),
    );
}

/// A communicator of all ranks in a scrambled order, which is the worst case.
fn make_communicator(ranks: u32) {
    let scrambled: Vec<u32> = (0..ranks).map(|rank| (u64::from(rank) * 7919 % u64::from(ranks)) as u32).collect();
    let word = |rank: u32| AtomicUsize::new((rank as usize) << 32 | 0x1234_0003);
    let words: [Vec<_>; 2] = [(0..ranks).map(word).collect(), scrambled.iter().copied().map(word).collect()];
    let size = ranks as c_int;
    let [world, group] = words.each_ref().map(|words| Group {
        object: [0; 2],
        size,
        own_rank: 0,
        fortran_handle: 0,
        processes: words.as_ptr(),
        flags: DENSE,
    });
    // SAFETY: these are laid out as live groups are.
    let names = |group| unsafe { Group::names(group, size, 0) }.expect("it is dense");
    assert!(job_of_world(names(&world)).is_some());

    let start = Instant::now();
    let members: Vec<u32> = names(&group).map(|name| name.rank).collect();
    let read = start.elapsed();
    let placement = Placement::new(members.iter().map(|rank| Place::on(rank / RANKS_ON_A_NODE)));
    println!(
        "  communicator: {read:.2?} to read {} members, {:.2?} to place them",
        placement.ranks(),
        start.elapsed() - read
    );
    assert_eq!(members, scrambled);

    let start = Instant::now();
    if let Some(translated) = translate_in_open_mpi(&group, &world) {
        println!("  Open MPI's translation of the same groups: {:.2?}", start.elapsed());
        assert_eq!(translated, members);
    }
}

/// What `MPI_Group_translate_ranks` calls, which needs no running MPI.
fn translate_in_open_mpi(group: &Group, world: &Group) -> Option<Vec<u32>> {
    type Translate = unsafe extern "C" fn(*const Group, c_int, *const u32, *const Group, *mut u32) -> c_int;
    let ranks: Vec<u32> = (0..group.size as u32).collect();
    let mut translated = ranks.clone();
    // SAFETY: the function has this signature, and reads only the sizes and members of the groups.
    unsafe {
        let library = libc::dlopen(c"libmpi.so.40".as_ptr(), libc::RTLD_LAZY).as_mut()?;
        let address: *mut c_void = libc::dlsym(library, c"ompi_group_translate_ranks".as_ptr()).as_mut()?;
        let translate = std::mem::transmute::<*mut c_void, Translate>(address);
        translate(group, group.size, ranks.as_ptr(), world, translated.as_mut_ptr());
    }
    Some(translated)
}
