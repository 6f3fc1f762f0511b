//! What recording adds to a call: `cargo bench -p allround-record`.

use std::hint::black_box;
use std::time::Instant;

use allround_record::{Call, Envelope, Function, Op, Options, Peer, Recorder, Served, Site, Tag};

const CALLS: u32 = 200_000;
const ROUNDS: usize = 15;

fn measure(name: &str, mut call: impl FnMut(u32)) {
    let mut rounds = [0.0; ROUNDS].map(|_| {
        let start = Instant::now();
        (0..CALLS).for_each(&mut call);
        start.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS)
    });
    rounds.sort_by(f64::total_cmp);
    println!("  {name:<44}{:>7.1}{:>8.1}", rounds[0], rounds[ROUNDS / 2]);
}

fn site(number: u32) -> Site {
    Site::returning_to(black_box(main as *const () as usize + number as usize))
}

fn main() -> std::io::Result<()> {
    let directory = tempfile::tempdir()?;
    for (mode, concurrent) in [("one thread at a time", false), ("MPI_THREAD_MULTIPLE", true)] {
        let start = Instant::now();
        let recorder = Recorder::create(directory.path(), &Options { ranks: 4, concurrent, ..Options::default() })?;
        let title = format!("{mode} (started in {:.1?})", start.elapsed());
        println!("{title:<46}{:>7}{:>8}  ns a call", "best", "median");
        let world = recorder.communicator(1, "world", &[0, 1, 2, 3]);
        let allreduce = |site| {
            let (bytes, served) = (black_box(8), black_box(Served::Engine("direct")));
            let call = Call { communicator: black_box(world), served, ..Call::new(Function::Allreduce, site) };
            recorder
                .enter(&Call { op: Some(Op::Sum), size: Some(bytes), sent: bytes, received: bytes, ..call })
                .leave();
        };
        let send = |tag| {
            let (peer, bytes) = black_box((Peer::Rank(1), 8));
            let call = Call { communicator: black_box(world), ..Call::new(Function::Send, site(0)) };
            let envelope = Envelope::new(peer, Tag::Value(black_box(tag)));
            recorder.enter(&Call { envelope, size: Some(bytes), sent: bytes, ..call }).leave();
        };
        measure("allreduce", |_| allreduce(site(0)));
        measure("allreduce, 64 sites in turn", |turn| allreduce(site(turn % 64)));
        measure("send", |_| send(0));
        measure("send with a new tag each time (folded)", send);
        measure("poll that finds nothing", |_| recorder.poll(Function::Testany, site(0), 0).leave());
    }
    Ok(())
}
