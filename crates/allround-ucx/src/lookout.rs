//! The thread that tells `stuck` what a program waits for.
//!
//! A UCX program waits by polling, and a call has no time to write down what is outstanding. So this thread looks at
//! the others now and then, and shows each that gets nothing done as being in one long call.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use allround_record::{Background, Entered, Function, Stop};

use crate::labels::Labels;
use crate::process::Process;
use crate::requests;
use crate::thread::{ACTIVITIES, Activity};
use allround_guest::lock;
use allround_guest::periods::until_next;

const PERIOD: Duration = Duration::from_millis(100);
/// A thread that polls less often in a period is working, and only keeps its worker going.
const POLLS_OF_A_WAIT: u32 = 10;
/// More than the file has room for, so that the report can say that there are more.
const REQUESTS_SHOWN: usize = 16;

static LOOKOUT: Mutex<Option<Background>> = Mutex::new(None);

pub fn start(process: &'static Process) {
    let mut lookout = lock(&LOOKOUT);
    if lookout.is_none() {
        // Without it, waits go unseen and nothing else is lost.
        *lookout =
            Background::start(c"allround-ucx", move |stop| _ = process.recorder.guard(|| keep_watch(process, stop)));
    }
}

pub fn stop() {
    if let Some(lookout) = lock(&LOOKOUT).take() {
        lookout.stop();
    }
}

fn keep_watch(process: &'static Process, stop: &Stop) {
    let mut watched: Vec<Watched> = Vec::new();
    while stop.pause(until_next(PERIOD)) {
        let new: Vec<_> = lock(&ACTIVITIES)[watched.len()..].iter().copied().map(Watched::new).collect();
        watched.extend(new);
        let mut outstanding = None;
        for thread in &mut watched {
            let Some((call, probe)) = thread.look() else {
                thread.hide();
                continue;
            };
            let requests = outstanding.get_or_insert_with(|| requests::search(REQUESTS_SHOWN, |_| true));
            thread.show(process, call, probe.into_iter().chain(requests.iter().map(|it| it.labels())).collect());
        }
    }
    watched.iter_mut().for_each(Watched::hide);
}

struct Watched {
    activity: &'static Activity,
    /// Its operations, polls and probes at the last look.
    counts: [u32; 3],
    shown: Option<(Entered<'static>, Vec<Labels>)>,
}

impl Watched {
    fn new(activity: &'static Activity) -> Self {
        Self { activity, counts: [0; 3], shown: None }
    }

    /// The call in which it has waited since the last look, and the probe that it keeps making.
    fn look(&mut self) -> Option<(Labels, Option<Labels>)> {
        let activity = self.activity;
        let counts = [&activity.operations, &activity.polls, &activity.probes].map(|counter| counter.load(Relaxed));
        let before = std::mem::replace(&mut self.counts, counts);
        let [operations, polls, probes] = [0, 1, 2].map(|index| counts[index].wrapping_sub(before[index]));
        let probe = (probes > 0).then(|| activity.last_probe.get());
        let call = match operations {
            1.. => return None,
            _ if activity.is_blocked.load(Relaxed) => activity.blocking_call.get(),
            // On a busy machine a thread that waits may hardly get to run.
            _ if polls >= POLLS_OF_A_WAIT || (polls > 0 && self.shown.is_some()) => activity.last_poll.get(),
            _ => return None,
        };
        Some((call, probe))
    }

    fn hide(&mut self) {
        if let Some((entered, _)) = self.shown.take() {
            entered.withdraw();
        }
    }

    fn show(&mut self, process: &'static Process, call: Labels, awaited: Vec<Labels>) {
        // With nothing outstanding, a thread that has armed its worker may as well have gone to do something else.
        let may_be_idle = call.function() == Some(Function::UcpWorkerArm) || self.activity.is_background.load(Relaxed);
        if call == Labels::NONE || (awaited.is_empty() && may_be_idle) {
            self.hide();
            return;
        }
        let enter = || (process.recorder.enter(&call.describe(process, None)), Vec::new());
        let (entered, shown) = self.shown.get_or_insert_with(enter);
        if *shown != awaited {
            awaited
                .iter()
                .fold(entered.awaited(), |list, request| list.with(&request.describe(process, None), None))
                .show();
            *shown = awaited;
        }
    }
}
