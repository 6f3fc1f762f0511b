//! What the recorder is told comes out of the file.

mod bounds;
mod counts;
mod history;
mod in_progress;
mod survival;

use allround_record::*;
use tempfile::TempDir;

fn start(options: Options) -> (TempDir, Recorder) {
    let directory = tempfile::tempdir().unwrap();
    let recorder = Recorder::create(directory.path(), &Options { ranks: options.ranks.max(4), ..options }).unwrap();
    (directory, recorder)
}

fn read(recorder: &Recorder) -> Recording {
    recorder.flush().unwrap();
    Recording::read(recorder.path()).unwrap()
}

fn site(number: usize) -> Site {
    Site::returning_to(read as *const () as usize + number)
}

fn send(communicator: CommunicatorRef, peer: u32, tag: u32, bytes: u64) -> Call {
    let envelope = Envelope::new(Peer::Rank(peer), Tag::Value(tag));
    Call { communicator, envelope, size: Some(bytes), sent: bytes, ..Call::new(Function::Send, site(0)) }
}

fn barrier(communicator: CommunicatorRef, site: Site) -> Call {
    Call { communicator, size: Some(0), served: Served::Engine("direct"), ..Call::new(Function::Barrier, site) }
}

fn total(recording: &Recording, function: Function) -> Totals {
    let mut sum = Totals::default();
    recording.rows.iter().filter(|row| row.function == function).for_each(|row| sum += row.totals);
    sum
}
