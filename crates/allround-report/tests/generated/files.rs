use std::{fs, io};

use allround_record::{Ending, Function::*};
use allround_report::output::{html, json, perfetto, prometheus, stuck, summary, top};
use allround_report::{Outcome, Pair, Reader};

use crate::simulation::*;

fn late_job(ranks: u32, late: u32) -> Simulation {
    let mut simulation = Simulation::new(ranks);
    simulation.play(Calls::of(Allreduce, 50), |rank, _| if rank == late { MILLISECOND } else { 0 });
    simulation
}

#[test]
fn bad_files_are_named_and_the_other_ranks_reported() {
    let folder = late_job(6, 1).send(3, 0, 5, 500).folder();
    let path = |rank: u32| folder.path().join(format!("rank{rank}.allround"));
    let mut bytes = fs::read(path(3)).unwrap();
    fs::write(path(3), &bytes[..bytes.len() / 2]).unwrap();
    fs::write(path(4), "something else altogether").unwrap();
    bytes[8] = 99;
    fs::write(path(5), bytes).unwrap();

    let report = read(&folder);
    let text = text(|out| summary::write(&report, out));
    for words in [
        "rank3.allround: truncated",
        "rank4.allround: not an",
        "rank5.allround: written in format 99",
        "ranks 3-5 left no",
        "rank 1 is late",
    ] {
        assert_says(&text, words);
    }
    assert_eq!(report.jobs[0].functions[0].usage.calls, 150);
    assert_eq!(report.jobs[0].pairs, [Pair { from: 3, to: 0, messages: 5, bytes: 500 }]);
}

#[test]
fn a_folder_with_nothing_readable_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let error = || Reader::new(folder.path()).read().err().unwrap().to_string();
    assert_says(&error(), "holds no recording");
    fs::write(folder.path().join("x.allround"), "text").unwrap();
    assert_says(&error(), "x.allround: not an allround recording");
}

#[test]
fn jobs_stay_apart_with_or_without_ids() {
    for ids in [[Some(1), Some(2), Some(3)], [None; 3]] {
        let folder = tempfile::tempdir().unwrap();
        for (index, id) in ids.into_iter().enumerate() {
            let mut simulation = late_job(3, index as u32);
            for rank in &mut simulation.ranks {
                (rank.job, rank.started_unix) = (id, rank.started_unix + index as u64 * SECOND + u64::from(rank.rank));
            }
            simulation.write(folder.path(), ["c", "a", "b"][index]);
        }
        let jobs = read(&folder).jobs;
        let found: Vec<_> =
            jobs.iter().map(|job| (job.number, job.late[0].rank, job.functions[0].usage.calls)).collect();
        assert_eq!(found, [(1, 0, 150), (2, 1, 150), (3, 2, 150)]);
    }
}

#[test]
fn a_copied_file_counts_once() {
    let folder = late_job(2, 1).folder();
    fs::copy(folder.path().join("rank1.allround"), folder.path().join("saved.allround")).unwrap();
    let report = read(&folder);
    assert_eq!((report.jobs.len(), report.jobs[0].functions[0].usage.calls), (1, 100));
    assert_says(&report.problems[0], "saved.allround repeats");
}

#[test]
fn endings_are_told_apart() {
    let mut simulation = late_job(3, 1);
    assert_eq!(simulation.job().outcome, Outcome::Finalized);
    simulation.ranks[2].ending = Ending::Unfinished;
    assert_eq!(simulation.job().ending, "killed or crashed: rank 2 ended without MPI_Finalize");
    simulation.ranks[1].ending = Ending::Aborted(3);
    assert_eq!(simulation.job().ending, "aborted: rank 1 called MPI_Abort with code 3");
}

/// The figures may be nonsense, but every output must still be written.
#[test]
fn extreme_values_break_no_output() {
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut simulation = late_job(3, 1);
        simulation.play(Calls::of(Bcast, 5), |_, _| 5).send(0, 1, u64::MAX, u64::MAX);
        let mut spoil = |value: &mut u64| {
            if random.u8(..6) == 0 {
                *value = [0, 1, u64::MAX, u64::MAX / 2, random.u64(..)][random.usize(..5)];
            }
        };
        for rank in &mut simulation.ranks {
            let rows = rank.rows.iter_mut().map(|row| &mut row.totals);
            rows.flat_map(|row| [&mut row.calls, &mut row.nanoseconds, &mut row.bytes_sent]).for_each(&mut spoil);
            rank.samples
                .iter_mut()
                .flat_map(|sample| [&mut sample.start, &mut sample.nanoseconds, &mut sample.sequence])
                .for_each(&mut spoil);
            rank.events
                .iter_mut()
                .flat_map(|event| [&mut event.start, &mut event.nanoseconds, &mut event.bytes_sent])
                .for_each(&mut spoil);
            [&mut rank.elapsed, &mut rank.paused, &mut rank.started_unix].into_iter().for_each(&mut spoil);
        }
        let folder = simulation.folder();
        let mut reader = Reader::new(folder.path());
        let report = reader.read().unwrap();
        let document: serde_json::Value = serde_json::from_str(&text(|out| json::write(&report, out))).unwrap();
        assert!(
            document["time"].as_object().unwrap().values().all(|part| part.as_f64().is_some_and(|it| it >= 0.0)),
            "seed {seed}"
        );
        summary::write_with_tables(&report, &mut io::sink()).unwrap();
        prometheus::write(&report, io::sink()).unwrap();
        stuck::write(&report.jobs[0], 5, &mut io::sink()).unwrap();
        html::write(&mut reader, &report, io::sink()).unwrap();
        perfetto::write(&mut reader, &report, io::sink()).unwrap();
        assert!(!top::lines(&report.jobs[0], None).is_empty());
    }
}
