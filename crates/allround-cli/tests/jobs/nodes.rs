//! Jobs on several hosts, which `programs/surroundings/hosts.sh` makes and joins by TCP.

use crate::harness::{Build, Job, Library, Run};
use allround_plan::rules::DEFAULTS;
use std::fs;
use std::sync::LazyLock;

const HELLO: [&str; 2] = ["MPI_Allreduce", "MPI_Barrier"];

/// What the second host sent, and what it received.
fn link_bytes(run: &Run) -> Vec<usize> {
    fs::read_to_string(run.folder().join("link-bytes")).unwrap().lines().map(|line| line.parse().unwrap()).collect()
}

/// The default rules, without those that leave a call to the host.
fn serving_everything(job: Job) -> Job {
    static FILE: LazyLock<String> = LazyLock::new(|| {
        let rules: Vec<_> = DEFAULTS.split("[[rule]]").filter(|rule| !rule.contains(r#"algorithm = "host""#)).collect();
        let file = concat!(env!("CARGO_TARGET_TMPDIR"), "/serving-everything.toml");
        fs::write(file, rules.join("[[rule]]")).unwrap();
        file.into()
    });
    job.flag("--rules").flag(FILE.clone())
}

/// Four ranks on two hosts, of which those that match the shell pattern first run a shell command.
fn hello_where(pattern: &str, command: &str) -> Run {
    let library = Library::across_hosts()[0];
    let script = format!("case ${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}} in {pattern}) {command};; esac; exec \"$0\"");
    let job = Job::of(library, 4, "sh").hosts(&[2, 2]).args(["-c", &script]);
    let run = job.arg(Build::new(library, "hello.c").compile()).run();
    assert_eq!(run.assert_success().stdout, "hello from 4 ranks\n");
    run
}

#[test]
fn each_byte_crosses_the_link_once() {
    const BYTES: usize = 8 << 20;
    for library in Library::across_hosts() {
        for (collective, function, sent) in [("allreduce", "MPI_Allreduce", BYTES), ("bcast", "MPI_Bcast", 0)] {
            let run = Job::new(library, 4, "volume.c").hosts(&[2, 2]).arg(collective).arg(BYTES.to_string()).run();
            assert_eq!(run.assert_success().report().assert_served(&[function]).calls(function), 4);
            for (seen, least) in link_bytes(&run).into_iter().zip([sent, BYTES]) {
                assert!((least..least + BYTES / 8).contains(&seen), "{seen} bytes crossed, for {least} of data");
            }
        }
    }
}

#[test]
fn all_22_collectives_in_all_three_forms() {
    for library in Library::across_hosts() {
        let job = Job::new(library, 3, "collectives.c").hosts(&[2, 1]).args(["blocking", "nonblocking", "persistent"]);
        assert_eq!(serving_everything(job).run().assert_all_served(library), 3 * 22);
    }
}

/// The reference adds in the canonical order, so this shows that the bits do not depend on the placement.
#[test]
fn reproducible_programs_give_the_same_bits_on_any_placement() {
    let (library, placements): (_, [&[u32]; 3]) = (Library::Ompi4, [&[2, 2], &[1, 3, 1], &[1, 1]]);
    for (seed, slots) in placements.into_iter().enumerate() {
        let job = Job::new(library, slots.iter().sum(), "property.c").hosts(slots).args([&seed.to_string(), "120"]);
        serving_everything(job).env("ALLROUND_REPRODUCIBLE", "1").run().assert_all_served(library);
    }
}

#[test]
fn random_programs_on_interleaved_ranks() {
    let library = Library::Ompi4;
    let job = Job::new(library, 5, "property.c").hosts(&[3, 2]).args(["9", "200"]);
    let job = job.launcher_flags(["--map-by", "node", "-x", "SMALL_VALUES=1"]);
    serving_everything(job).run().assert_all_served(library);
}

#[test]
fn requests_move_while_a_rank_is_blocked_in_the_host() {
    for library in Library::across_hosts() {
        let job = serving_everything(Job::new(library, 2, "progress.c").hosts(&[1, 1]));
        let job = job.env("SPANS_NODES", "1").env("ALLROUND_REPRODUCIBLE", "1");
        let run = job.args(["predefined_op_moves_inside_the_host", "the_host_moves_inside_a_collective"]).run();
        run.assert_all_served(library);
    }
}

#[test]
fn a_rule_can_put_the_host_between_the_nodes() {
    let choices = ["allreduce", "barrier", "bcast", "reduce"].map(|name| format!("{name}=host_between_nodes"));
    for library in Library::across_hosts() {
        let job = Job::new(library, 3, "two_levels.c").hosts(&[1, 2]).flag("--algorithm").flag(choices.join(","));
        let run = job.run();
        run.assert_all_served(library);
        assert!(run.inspect("report", &[]).contains("host_between_nodes"));
    }
}

/// The library is a stand-in with UCC's file name, which is all that MPICH's switch is checked against.
#[test]
fn a_host_that_offloads_keeps_the_calls_between_nodes() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let ucc = folder.path().join("libucc.so.1");
    fs::copy(Build::without_mpi("mock_gpu.c").shared().compile(), &ucc).unwrap();
    let job = || Job::new(Library::Mpich5, 4, "hello.c").hosts(&[2, 2]).env("LD_PRELOAD", &ucc);
    job().run().assert_success().report().assert_served(&HELLO);
    let run = job().env("MPIR_CVAR_CH4_UCC_ENABLE", "1").run();
    run.assert_success().report().assert_left_to_host(&HELLO);
    assert!(run.inspect("report", &[]).contains("offloads"));
}

#[test]
fn a_mismatch_between_hosts_is_an_error() {
    let job = Job::new(Library::across_hosts()[0], 3, "mismatch.c").hosts(&[2, 1]).args(["op", "2", "0", "4"]);
    assert!(job.run().assert_failure().stderr.contains("the ops differ in allreduce"));
}

#[test]
fn the_users_own_variables_and_preloads_reach_every_host() {
    for library in Library::across_hosts() {
        let tool = Build::new(library, "tool.c").shared().compile().display().to_string();
        let flags = match library.is_open_mpi() {
            true => vec!["-x".into(), "THEIRS=1".into(), "-x".into(), format!("LD_PRELOAD={tool}")],
            false => format!("-genvnone -genv UCX_TLS sm,self,tcp -genv THEIRS 1 -genv LD_PRELOAD {tool}")
                .split(' ')
                .map(String::from)
                .collect(),
        };
        let job = serving_everything(Job::of(library, 2, "sh").hosts(&[1, 1]).launcher_flags(flags));
        let run =
            job.args(["-c", "test \"$THEIRS\" && exec \"$0\""]).arg(Build::new(library, "hello.c").compile()).run();
        assert!(run.assert_success().stdout.contains("the tool saw 1 start and 20 allreduces"));
        assert_eq!(run.report().assert_served(&HELLO).calls("MPI_Allreduce"), 20);
    }
}

#[test]
fn all_hosts_step_aside_together_and_say_why() {
    for (ranks, command, cause) in [
        ("2|3", "unset LD_PRELOAD", "only 2 of 4 ranks came"),
        ("3", "unset LD_PRELOAD", "only 1 of this node's 2 ranks have allround"),
        ("2|3", "export ALLROUND_ALGORITHM=allreduce=ring", "the nodes differ in allround's version or settings"),
    ] {
        let run = hello_where(ranks, command);
        run.report().assert_left_to_host(&HELLO);
        assert!(run.stderr.contains(cause), "{cause}");
    }
}

/// With one rank on each host, the default rules leave every other call to the host.
#[test]
fn the_host_never_decides_a_result_that_it_would_get_wrong() {
    const FORMS: [&str; 2] = ["MPI_Allreduce", "MPI_Iallreduce"];
    for library in Library::across_hosts() {
        let job = |scenario| Job::new(library, 2, "misjudged.c").hosts(&[1, 1]).arg(scenario);
        job("doubles").run().assert_success().report().assert_left_to_host(&FORMS);
        job("doubles").flag("--reproducible").run().assert_success().report().assert_served(&FORMS);
        job("two_edges_to_one_rank").run().assert_success().report().assert_served(&["MPI_Neighbor_alltoall"]);
        job("integers").run().assert_success().report().assert_served(&FORMS);
    }
    // With threads MPICH has no hook, so it keeps the nonblocking calls.
    let job = Job::new(Library::Mpich5, 2, "misjudged.c").hosts(&[1, 1]).env("NO_PROGRESS_HOOK", "1");
    let run = job.flag("--reproducible").run();
    run.assert_success().report().assert_served(&FORMS[..1]).assert_left_to_host(&FORMS[1..]);
    assert!(run.inspect("report", &[]).contains("several nodes and no progress hook; with our op"));
    assert_eq!(run.stderr.matches("MPI_Iallreduce is not reproducible").count(), 1);
}
