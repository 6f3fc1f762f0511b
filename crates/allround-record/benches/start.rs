//! What a rank writes as it starts, in jobs of 100 ranks a node: `cargo bench -p allround-record --bench start`.
//!
//! The bytes are those that the kernel counts as dirtied. `TMPDIR` chooses the file system, and
//! `ALLROUND_MAP_RECORDING=0` the way of writing that a network file system gets.

use std::io;
use std::time::Instant;

use allround_record::{Call, Function, Options, Recorder, Site};

const RANKS_PER_NODE: u32 = 100;

fn dirtied() -> io::Result<u64> {
    let counts = std::fs::read_to_string("/proc/self/io")?;
    let bytes = counts.lines().find_map(|line| line.strip_prefix("write_bytes: ")?.parse().ok());
    bytes.ok_or(io::ErrorKind::InvalidData.into())
}

fn main() -> io::Result<()> {
    println!("{:>7} {:>9} {:>16} {:>12}", "nodes", "ranks", "KiB a rank wrote", "ms a rank");
    for nodes in [1, 1_000, 10_000] {
        let directory = tempfile::tempdir()?;
        let ranks = nodes * RANKS_PER_NODE;
        let members = Vec::from_iter(0..ranks);
        let before = dirtied()?;
        let start = Instant::now();
        // One node's ranks stand for all, since no rank's work depends on another's.
        for rank in 0..RANKS_PER_NODE {
            let options = Options { job: Some(1), rank, ranks, ..Options::default() };
            let recorder = Recorder::create(directory.path(), &options)?;
            let communicator = recorder.communicator(1, "MPI_COMM_WORLD", &members);
            recorder.communicator(2, "MPI_COMM_SELF", &[rank]);
            let site = Site::returning_to(main as *const () as usize);
            recorder.enter(&Call { communicator, size: Some(0), ..Call::new(Function::Barrier, site) }).leave();
        }
        let each = |total: f64| total / f64::from(RANKS_PER_NODE);
        let milliseconds = each(start.elapsed().as_secs_f64() * 1e3);
        println!("{nodes:>7} {ranks:>9} {:>16.1} {milliseconds:>12.2}", each((dirtied()? - before) as f64 / 1024.0));
    }
    Ok(())
}
