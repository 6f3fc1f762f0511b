//! Shows a rank that is held up in `MPI_Init`. Only the launcher can say then which rank it is, so the recording that
//! says so is a provisional one, which goes when MPI has started.

use std::time::Duration;

use allround_record::{Api, Background, Call, Function, Launch, Options, Recorder, Site};

use crate::process::{output_folder, process};

/// Lasts as long as the call.
pub struct SlowStart(Option<Background>);

impl SlowStart {
    /// For a call that will return to this address.
    pub fn watch(caller: usize) -> Self {
        let (Some(folder), None) = (output_folder(), process()) else { return Self(None) };
        let Launch { job, rank: Some(rank), ranks: Some(ranks @ 2..), .. } = Launch::detect() else {
            return Self(None);
        };
        // A large job starts slowly, and should not pay for that with a second file for each rank.
        let usual = Duration::from_millis(300 + 10 * u64::from(ranks));
        Recorder::read_environment();
        Self(Background::start(c"allround-start", move |stop| {
            let options = Options { api: Api::Mpi, job, rank, ranks, library: "MPI not started", ..Options::default() };
            let Some(Ok(recorder)) = stop.pause(usual).then(|| Recorder::create(&folder, &options)) else { return };
            let _entered = recorder.enter(&Call::new(Function::Init, Site::returning_to(caller)));
            while stop.pause(Duration::from_secs(3600)) {}
            let _ = std::fs::remove_file(recorder.path());
        }))
    }
}

impl Drop for SlowStart {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Background::stop);
    }
}
