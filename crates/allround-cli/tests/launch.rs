//! `allround launch`, on shell scripts and on programs that use the Rust API.

#[path = "../../allround/examples/kmeans.rs"]
mod kmeans;

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, UNIX_EPOCH};
use std::{env, fs, thread};

use allround::op::Sum;
use allround::{Communicator, Error, Fate, InPlace};
use rustix::process::{Pid, Signal, getpid, kill_process, kill_process_group};

const ALLROUND: &str = env!("CARGO_BIN_EXE_allround");

struct Ending {
    status: ExitStatus,
    stdout: String,
    stderr: String,
}

impl Ending {
    fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }
}

fn launch(arguments: &[&str], input: &str) -> Ending {
    let mut command = Command::new("timeout");
    command.args(["-k", "5", "100", ALLROUND, "launch"]).args(arguments);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    eprintln!("--- stdout\n{stdout}--- stderr\n{stderr}");
    Ending { status: output.status, stdout, stderr }
}

fn script(ranks: &str, text: &str) -> Ending {
    launch(&["-n", ranks, "--", "sh", "-c", text], "")
}

/// Launches this very test, whose ranks run `program` and exit.
fn program(ranks: &str, program: impl FnOnce()) -> Ending {
    seeded_program(ranks, 0, |_| program())
}

fn seeded_program(ranks: &str, seed: u64, program: impl FnOnce(u64)) -> Ending {
    if env::var_os("ALLROUND_LAUNCH").is_some() {
        program(env::var("SEED").unwrap().parse().unwrap());
        std::process::exit(0);
    }
    let (executable, test, seed) = (env::current_exe().unwrap(), thread::current(), format!("SEED={seed}"));
    let (executable, test) = (executable.to_str().unwrap(), test.name().unwrap());
    launch(&["-n", ranks, "--", "env", &seed, executable, "--exact", test, "--nocapture", "--quiet"], "")
}

/// A launcher in a process group of its own, once each of two ranks has printed its process id.
fn start(script: &str) -> (Child, Vec<String>) {
    let mut command = Command::new(ALLROUND);
    command.args(["launch", "-n", "2", "--", "sh", "-c", script]).process_group(0);
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut unbuffered = BufReader::with_capacity(1, child.stdout.as_mut().unwrap()).lines();
    let pids = [(); 2].map(|()| unbuffered.next().unwrap().unwrap()).to_vec();
    (child, pids)
}

fn is_running(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn each_rank_knows_its_place_and_only_the_first_reads_input() {
    let ending =
        launch(&["-n", "3", "sh", "-c", r#"echo "$ALLROUND_RANK/$ALLROUND_RANKS $1 $(cat)""#, "sh", "a $b"], "text");
    assert_eq!(ending.sorted_lines(), ["0/3 a $b text", "1/3 a $b ", "2/3 a $b "]);
    assert!(ending.status.success() && ending.stderr.is_empty());
}

#[test]
fn what_cannot_be_launched_is_explained() {
    for (arguments, code, text) in [
        (["-n", "2", "./no-such-program"], 127, "cannot run ./no-such-program"),
        (["-n", "2", "/dev/null"], 126, "cannot run /dev/null"),
        (["-n", "0", "true"], 2, "0 is not in 1.."),
        (["-n", "1000000", "true"], 2, "1000000 is not in 1.."),
    ] {
        let ending = launch(&arguments, "");
        assert_eq!((ending.status.code(), ending.stderr.matches(text).count()), (Some(code), 1));
    }
}

#[test]
fn the_first_failure_ends_the_job_and_gives_its_status() {
    let ending =
        script("3", r#"case $ALLROUND_RANK in 0) exec sleep 200;; 1) exit 7;; 2) trap "" TERM; exec sleep 200;; esac"#);
    assert_eq!((ending.status.code(), &*ending.stderr), (Some(7), "allround: rank 1 ended with exit status: 7\n"));
}

#[test]
fn nothing_that_a_rank_started_lingers() {
    let ending = script(
        "2",
        "setsid sh -c 'sleep 200 >/dev/null & echo $!; exec sleep 200 >/dev/null' 2>&1 | head -1 & sleep 1",
    );
    assert!(ending.status.success());
    assert_eq!(ending.stdout.lines().map(is_running).collect::<Vec<_>>(), [false; 2]);
}

#[test]
fn a_signal_reaches_each_rank_once() {
    for kill in [kill_process, kill_process_group] {
        let counting = r#"trap "echo USR1" USR1; trap "exit 5" TERM; turns=$(seq 600); echo $$; for _ in $turns; do sleep 0.1; done 2>/dev/null"#;
        let (mut child, _) = start(counting);
        // The process that tells the launcher of signals to the whole group starts after the ranks.
        let children = format!("/proc/{0}/task/{0}/children", child.id());
        while fs::read_to_string(&children).unwrap().split_whitespace().count() < 3 {
            thread::sleep(Duration::from_millis(1));
        }
        kill(Pid::from_child(&child), Signal::USR1).unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap());
        let mut text = String::new();
        (0..2).for_each(|_| assert_ne!(output.read_line(&mut text).unwrap(), 0));
        thread::sleep(Duration::from_millis(300));
        kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
        output.read_to_string(&mut text).unwrap();
        assert_eq!((child.wait().unwrap().code(), &*text), (Some(5), "USR1\nUSR1\n"));
    }
}

#[test]
fn the_ranks_end_with_the_launcher() {
    for signal in [Signal::TERM, Signal::KILL] {
        let (mut child, pids) = start("echo $$; exec sleep 200");
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(signal.as_raw()));
        let ended = |_| {
            thread::sleep(Duration::from_millis(20));
            !pids.iter().any(|pid| is_running(pid))
        };
        assert!((0..1000).any(ended));
    }
}

#[test]
fn ranks_get_cores_of_their_own_when_there_are_enough() {
    let show = "grep Cpus_allowed_list /proc/self/status";
    let all = String::from_utf8(Command::new("sh").args(["-c", show]).output().unwrap().stdout).unwrap();
    let cpus = rustix::thread::sched_getaffinity(None).unwrap().count() as usize;
    let bound = script(&cpus.to_string(), show);
    let mut lists = bound.sorted_lines();
    lists.dedup();
    assert!(lists.len() == cpus && lists.iter().all(|list| !list.contains(['-', ','])));
    assert_eq!(script(&(cpus + 1).to_string(), show).stdout, all.repeat(cpus + 1));
    assert_eq!(launch(&["-n", "2", "--no-bind", "sh", "-c", show], "").stdout, all.repeat(2));
}

#[test]
fn the_example_finds_its_clusters() {
    let ending = program("3", || kmeans::main().unwrap());
    let line = ending.stdout.lines().find_map(|line| line.strip_prefix("3 ranks found the centres ")).unwrap();
    let centres: Vec<[f64; 2]> = serde_json::from_str(line).unwrap();
    let rounded: Vec<_> = centres.iter().map(|centre| centre.map(|it| (it * 10.0).round() / 10.0)).collect();
    assert_eq!(rounded, [[-4.0, 0.0], [1.0, 5.0], [6.0, -2.0]]);
    assert!(ending.status.success());
}

#[test]
fn processes_exchange_large_buffers() {
    let ending = program("4", || {
        let world = Communicator::world().unwrap();
        assert!(matches!(Communicator::world(), Err(Error::Invalid(_))));
        let pair = world.split(world.rank() / 2, 0).unwrap();
        let sums = world.allreduce(InPlace, vec![world.rank(); 1 << 19], Sum).start().unwrap();
        let mut swapped = vec![0; 1 << 20];
        pair.alltoall(&vec![world.rank(); 1 << 20], &mut swapped).run().unwrap();
        assert!(swapped.iter().enumerate().all(|(index, &from)| from == world.rank() / 2 * 2 + (index >> 19)));
        assert!(sums.wait().unwrap().1 == vec![6; 1 << 19]);
        println!("checked");
    });
    assert_eq!((ending.status.code(), ending.stdout.matches("checked").count()), (Some(0), 4));
}

#[test]
fn a_killed_process_is_named_to_all_the_others() {
    let ending = program("4", || {
        let world = Communicator::world().unwrap();
        let mut data = vec![0.0; 100_000];
        let step = |step| {
            if step == 20 && world.rank() == 2 {
                kill_process(getpid(), Signal::KILL).unwrap();
            }
            world.allreduce(InPlace, &mut data, Sum).run()
        };
        assert_eq!((0..).try_for_each(step), Err(Error::PeerLost { rank: 2, world_rank: 2, fate: Fate::Died }));
        println!("told");
    });
    assert_eq!((ending.status.code(), ending.stdout.matches("told").count()), (Some(128 + 9), 3));
    assert!(ending.stderr.contains("rank 2 ended with signal: 9"));
}

#[test]
fn a_process_that_exits_after_its_part_or_is_stopped_is_not_lost() {
    let ending = program("3", || {
        let world = Communicator::world().unwrap();
        if world.rank() == 2 {
            let resume = format!("kill -STOP {0}; sleep 1; kill -CONT {0}", std::process::id());
            assert!(Command::new("sh").args(["-c", &resume]).status().unwrap().success());
        }
        let mut all = [0; 3];
        world.gather(&[world.rank() + 1], &mut all, 0).run().unwrap();
        println!("{all:?}");
        std::process::exit(0);
    });
    assert!(ending.status.success() && ending.stdout.contains("[1, 2, 3]"));
}

/// The others must have their error before `launch` ends them, three seconds after the death.
#[test]
fn a_death_at_any_moment_is_named_to_all_the_others() {
    let mut slowest = 0;
    for seed in 0..if env::var_os("ALLROUND_TEST_ENDURANCE").is_some() { 200 } else { 8 } {
        let ending = seeded_program("4", seed, |seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            let (victim, scale) = (random.usize(..4), random.u32(..17));
            if env::var("ALLROUND_RANK").unwrap() == victim.to_string() {
                thread::spawn(move || {
                    thread::sleep(Duration::from_micros(random.u64(..1 << scale)));
                    println!("died {victim} at {}", UNIX_EPOCH.elapsed().unwrap().as_millis());
                    kill_process(getpid(), Signal::KILL).unwrap();
                });
            }
            let Err(error) = Communicator::world().and_then(|world| endless_calls(&world));
            let Error::PeerLost { world_rank, fate: Fate::Died, .. } = error else { panic!("{error}") };
            println!("told {world_rank} at {}", UNIX_EPOCH.elapsed().unwrap().as_millis());
        });
        let events = |word: &str| -> Vec<(u8, u64)> {
            let lines = ending.stdout.lines().filter_map(|line| line.strip_prefix(word)?.split_once(" at "));
            lines.map(|(rank, time)| (rank.parse().unwrap(), time.parse().unwrap())).collect()
        };
        let ([(victim, died)], told) = (<[_; 1]>::try_from(events("died ")).unwrap(), events("told "));
        assert!(told.len() == 3 && told.iter().all(|&(named, _)| named == victim), "seed {seed}");
        assert_eq!(ending.status.code(), Some(128 + 9));
        slowest = told.iter().map(|(_, time)| time.saturating_sub(died)).fold(slowest, u64::max);
    }
    eprintln!("the slowest error came {slowest} ms after its death");
}

fn endless_calls(world: &Communicator) -> allround::Result<std::convert::Infallible> {
    let (mut shared, mut all) = (world.allocate::<u32>(50_000), vec![0; 4 * 50_000]);
    loop {
        let request = world.allreduce(InPlace, vec![1u8; 100], Sum).start()?;
        world.allgather(&shared, &mut all).run()?;
        world.bcast(&mut shared, 1).run()?;
        request.wait()?;
        world.split(world.rank() % 2, 0)?;
    }
}

#[test]
fn a_later_call_that_the_dead_completed_does_not_vouch_for_an_earlier_one() {
    let ending = program("2", || {
        let world = Communicator::world().unwrap();
        let gate = world.duplicate().unwrap();
        if world.rank() == 0 {
            let _needs_the_peer = world.allreduce(InPlace, vec![1; 100_000], Sum).start().unwrap();
            world.bcast(&mut [1u8], 0).run().unwrap();
            kill_process(getpid(), Signal::KILL).unwrap();
        }
        assert!(gate.barrier().run().is_err());
        assert!(matches!(world.allreduce(InPlace, vec![1; 100_000], Sum).run(), Err(Error::PeerLost { rank: 0, .. })));
        println!("told");
    });
    assert!(ending.stdout.contains("told"));
}
