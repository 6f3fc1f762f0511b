//! What the kernel says of the process's use of the machine.

use std::fs;
use std::path::PathBuf;

/// The fields of `/proc/self/stat` count hundredths of a second on every architecture that we run on.
const NANOSECONDS_PER_JIFFY: u64 = 10_000_000;

pub(super) struct Gauge {
    /// The statistics of the thread that made this.
    schedule: PathBuf,
    at_start: [u64; 3],
}

impl Gauge {
    pub fn new() -> Self {
        let thread = fs::read_link("/proc/thread-self").unwrap_or_default();
        let gauge = Self { schedule: PathBuf::from("/proc").join(thread).join("schedstat"), at_start: [0; 3] };
        Self { at_start: gauge.times(), ..gauge }
    }

    /// In the order of the header: the three times of [`Resources`](crate::Resources), threads and peak memory.
    pub fn read(&self) -> [u64; 5] {
        let (times, status) = (self.times(), fs::read_to_string("/proc/self/status").unwrap_or_default());
        let [cpu, main_cpu, core_wait] = std::array::from_fn(|index| times[index].saturating_sub(self.at_start[index]));
        [cpu, main_cpu, core_wait, number(field(&status, "Threads:"), 0), number(field(&status, "VmHWM:"), 0) << 10]
    }

    fn times(&self) -> [u64; 3] {
        let [process, thread] =
            ["/proc/self/stat".as_ref(), &*self.schedule].map(|path| fs::read_to_string(path).unwrap_or_default());
        let process = process.rsplit(')').next().unwrap_or_default();
        [(number(process, 11) + number(process, 12)) * NANOSECONDS_PER_JIFFY, number(&thread, 0), number(&thread, 1)]
    }
}

/// Of the calling thread.
pub(super) fn affinity() -> String {
    field(&fs::read_to_string("/proc/thread-self/status").unwrap_or_default(), "Cpus_allowed_list:").into()
}

/// The words of the command line after the first, each ended by a null.
pub(super) fn arguments() -> String {
    let line = fs::read("/proc/self/cmdline").unwrap_or_default();
    String::from_utf8_lossy(&line).split_once('\0').map_or("", |(_, rest)| rest).into()
}

fn field<'a>(status: &'a str, name: &str) -> &'a str {
    status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim()
}

fn number(words: &str, position: usize) -> u64 {
    words.split_whitespace().nth(position).and_then(|word| word.parse().ok()).unwrap_or(0)
}
