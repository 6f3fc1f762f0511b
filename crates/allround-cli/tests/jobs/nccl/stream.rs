//! Writes what one process of NCCL would tell a profiler, for `nccl_host.c`.

use std::collections::HashMap;
use std::fmt::{Display, Write};
use std::ops::Range;

pub type Id = u64;

/// The GPU's nanoseconds between kernels, which is longer than a replay may last. The stamps are written in advance, and
/// one that a slow replay had overtaken would rightly be taken for an earlier kernel's.
const GPU_PAUSE: u64 = 100_000_000_000;

#[derive(Clone, Copy)]
pub struct Comm {
    pub context: Id,
    /// Those that call, that launch, and that report channels.
    pub threads: [u8; 3],
}

#[derive(Clone)]
pub struct Op {
    pub function: &'static str,
    pub count: u64,
    pub datatype: &'static str,
    pub peer: u32,
    pub announced: usize,
    /// Each with its nanoseconds from the start of the kernel.
    pub channels: Vec<(u8, Range<u64>)>,
}

impl Op {
    /// Of floats, on two channels that take 100 us.
    pub fn new(function: &'static str, count: u64) -> Self {
        Self { function, count, datatype: "ncclFloat32", peer: 0, announced: 0, channels: Vec::new() }.on(0..2, 100_000)
    }

    pub fn allreduce() -> Self {
        Self::new("AllReduce", 1 << 18)
    }

    pub fn with(self, peer: u32) -> Self {
        Self { peer, ..self }
    }

    pub fn on(self, channels: Range<u8>, nanoseconds: u64) -> Self {
        Self { announced: channels.len(), channels: channels.map(|id| (id, 0..nanoseconds)).collect(), ..self }
    }

    pub fn lasting(self, nanoseconds: u64) -> Self {
        Self { channels: self.channels.iter().map(|(id, _)| (*id, 0..nanoseconds)).collect(), ..self }
    }

    /// As NCCL has it: a message to the rank itself announces channels and runs none.
    pub fn all_to_all(rank: u32, ranks: u32, count: u64) -> Vec<Self> {
        let pair = |peer| ["Send", "Recv"].map(|function| Self::new(function, count).with(peer));
        let local = |op: Self| if op.peer == rank { Self { channels: Vec::new(), ..op } } else { op };
        (0..ranks).flat_map(pair).map(local).collect()
    }

    fn is_message(&self) -> bool {
        ["Send", "Recv"].contains(&self.function)
    }
}

/// The operations of one kernel, each with the event of its call or of its launch.
pub type Events = Vec<(Id, Op)>;
/// The channels that have started, each with the stamp of its end.
pub type Running = Vec<(Id, u64)>;

#[derive(Default)]
pub struct Stream {
    pub text: String,
    last: Id,
    gpu_time: u64,
    sequences: HashMap<(Id, &'static str), u64>,
}

impl Stream {
    /// One for each rank, with a communicator of them all.
    pub fn world(ranks: u32, fill: impl Fn(&mut Self, Comm, u32)) -> Vec<Self> {
        let rank = |rank| {
            let mut stream = Self::default();
            let world = stream.init(0xfedc_ba98_7654_3210, rank, ranks, "world");
            fill(&mut stream, world, rank);
            stream
        };
        (0..ranks).map(rank).collect()
    }

    /// The first rank of four, which alone is replayed.
    pub fn one(fill: impl Fn(&mut Self, Comm)) -> Vec<Self> {
        let mut stream = Self::default();
        let world = stream.init(0xfedc_ba98_7654_3210, 0, 4, "world");
        fill(&mut stream, world);
        vec![stream]
    }

    pub fn of(text: String) -> Self {
        Self { text, ..Self::default() }
    }

    pub fn line(&mut self, line: impl Display) {
        writeln!(self.text, "{line}").unwrap();
    }

    /// A line that makes an event, whose number goes after the verb.
    pub fn event(&mut self, thread: u8, verb: &str, rest: impl Display) -> Id {
        self.last += 1;
        let (id, rest) = (self.last, rest.to_string());
        self.line(format!("{thread} {verb} {id} {rest}").trim_end());
        id
    }

    pub fn init(&mut self, id: u64, rank: u32, ranks: u32, name: &str) -> Comm {
        Comm { context: self.event(0, "init", format_args!("{id} {rank} {ranks} 2 {name}")), threads: [0; 3] }
    }

    pub fn finalize(&mut self, comm: Comm) {
        self.line(format_args!("* sync\n0 finalize {}", comm.context));
    }

    pub fn stop(&mut self, thread: u8, event: Id) {
        self.line(format_args!("{thread} stop {event}"));
    }

    /// Leaves the group of calls open, and returns its event too.
    pub fn call(&mut self, Comm { context, threads: [thread, ..] }: Comm, ops: &[Op], captured: bool) -> (Id, Events) {
        let captured = u8::from(captured);
        let group = self.event(thread, "start", format_args!("{context} 0 group_call {captured}"));
        self.line(format_args!("{thread} state {group} 23"));
        let calls = ops.iter().map(|op| {
            let Op { function, count, datatype, peer, .. } = op;
            let fields = match op.is_message() {
                true => format!("message_call {function} {count} {datatype} {captured}"),
                false => format!("collective_call {function} {count} {datatype} {peer} {captured}"),
            };
            let call = self.event(thread, "start", format_args!("{context} {group} {fields}"));
            self.stop(thread, call);
            (call, op.clone())
        });
        let calls = calls.collect();
        self.line(format_args!("{thread} state {group} 24"));
        (group, calls)
    }

    /// `meanwhile` comes after the operations' starts and before their stops.
    pub fn launch(&mut self, comm: Comm, calls: &Events, meanwhile: impl FnOnce(&mut Self, &Events)) -> Events {
        let Comm { context, threads: [_, thread, _] } = comm;
        let group = self.event(thread, "start", format_args!("{context} 0 group"));
        let launches = calls.iter().map(|(call, op)| {
            let Op { function, count, datatype, peer, announced, .. } = *op;
            let next = self.sequences.entry((context, function)).or_default();
            let sequence = std::mem::replace(next, *next + 1);
            let fields = match op.is_message() {
                true => format!("message {group} {function} {count} {datatype} {peer} {announced}"),
                false => format!(
                    "collective {group} {sequence} {function} {count} {datatype} {peer} {announced} RING SIMPLE"
                ),
            };
            (self.event(thread, "start", format_args!("{context} {call} {fields}")), op.clone())
        });
        let launches: Events = launches.collect();
        meanwhile(self, &launches);
        launches.iter().map(|(launch, _)| *launch).chain([group]).for_each(|event| self.stop(thread, event));
        launches
    }

    pub fn enqueue(&mut self, comm: Comm, ops: &[Op]) -> Events {
        let (group, calls) = self.call(comm, ops, false);
        let launches = self.launch(comm, &calls, |_, _| {});
        self.stop(comm.threads[0], group);
        launches
    }

    pub fn begin(&mut self, Comm { context, threads: [.., thread] }: Comm, launches: &Events) -> Running {
        let (origin, mut running) = (1_700_000_000_000_000_000 + self.gpu_time, Vec::new());
        for (launch, op) in launches {
            for (id, span) in &op.channels {
                let stamp = origin + span.start;
                running.push((
                    self.event(thread, "start", format_args!("{context} {launch} channel {id} {stamp}")),
                    origin + span.end,
                ));
            }
        }
        self.gpu_time += running.iter().map(|(_, stop)| stop - origin).max().unwrap_or(0) + GPU_PAUSE;
        running
    }

    pub fn end(&mut self, Comm { threads: [.., thread], .. }: Comm, running: Running) {
        for (channel, stamp) in running {
            self.line(format_args!("{thread} state {channel} 22 {stamp}\n{thread} stop {channel}"));
        }
    }

    pub fn execute(&mut self, comm: Comm, launches: &Events) {
        let running = self.begin(comm, launches);
        self.end(comm, running);
    }

    pub fn run(&mut self, comm: Comm, ops: &[Op]) {
        let launches = self.enqueue(comm, ops);
        self.execute(comm, &launches);
    }

    pub fn repeat(&mut self, comm: Comm, times: usize, op: &Op) {
        (0..times).for_each(|_| self.run(comm, std::slice::from_ref(op)));
    }

    /// Starts the operations, and never ends them.
    pub fn enter(&mut self, comm: Comm, ops: &[Op]) {
        let launches = self.enqueue(comm, ops);
        self.begin(comm, &launches);
    }

    pub fn capture(&mut self, comm: Comm, ops: &[Op]) -> Events {
        let (group, calls) = self.call(comm, ops, true);
        self.stop(comm.threads[0], group);
        calls
    }

    pub fn replay(&mut self, comm: Comm, graph: &Events) {
        let launches = self.launch(comm, graph, |_, _| {});
        self.execute(comm, &launches);
    }
}
