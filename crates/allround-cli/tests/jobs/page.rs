//! The report's page, in a real browser.

use std::path::Path;
use std::process::Command;

use allround_record::{EXTENSION, Link, Recording, files_in};
use serde_json::{Value, json};

use crate::exports::{AWKWARD, steady};
use crate::hangs::wait_to_see;
use crate::harness::{Job, Library, allround, source, tool, wait_for_turn};
use crate::reports::assert_says;

/// What `browse.cjs` sees of the folder's page, once all that every page must do has been checked.
pub fn browse(recording: &Path) -> Value {
    let scratch = tempfile::tempdir().unwrap();
    let page = scratch.path().join("report.html");
    assert!(allround().arg("report").arg(recording).arg("--html").arg(&page).status().unwrap().success());
    // The browser would take a core from a job whose verdict is being tested.
    let _turn = wait_for_turn();
    let mut node = Command::new("timeout");
    node.args(["-k", "5", "180", "node"]).arg(source("browse.cjs")).arg(&page);
    let output = node.env("NODE_PATH", tool("node/node_modules")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let seen: Value = serde_json::from_slice(&output.stdout).unwrap();

    let (keyboard, finger) = (&seen["keyboard"], &seen["finger"]);
    assert_eq!(
        json!([seen["errors"], seen["injected"], seen["requests"], seen["overflows"]]),
        json!([[], 0, [], false])
    );
    assert_eq!(
        json!([keyboard["views"], keyboard["sorted"][0], keyboard["header"]]),
        json!([3, "descending", "sticky"])
    );
    let by_touch = ["overflows", "pans", "sorted", "siteInView"].map(|key| &finger[key]);
    assert_eq!(json!(by_touch), json!([false, true, "descending", true]));
    for tips in [&seen["mouse"], &keyboard["tips"], &finger["tips"]] {
        assert!(tips.as_object().unwrap().values().all(Value::is_string), "a chart has no value to read: {tips}");
    }
    for scheme in seen["contrasts"].as_array().unwrap() {
        assert!(
            scheme.as_array().unwrap().is_sorted_by(|a, b| a.as_u64() < b.as_u64()),
            "more must stand out more: {scheme}"
        );
    }
    seen
}

#[test]
fn the_page_leads_with_its_answers_at_2_and_at_4096_ranks() {
    let run = steady(&[]);
    let seen = browse(run.recording());
    assert_says(seen["verdict"].as_str().unwrap(), "rank 1 spends");
    assert_eq!(seen["sections"].as_array().unwrap()[..4], ["efficiency", "causes", "over-time", "flame"]);
    assert_eq!(json!([seen["communicator"], seen["contrasts"][1][0]]), json!([AWKWARD, 0]));
    for (chart, tip) in [
        ("flame", "100% of the waiting"),
        ("time", "rank 0 on "),
        ("late", "rank 1 on "),
        ("matrix", "rank 0 to rank 1\n2,048,000 bytes, 500 messages"),
        ("bandwidth", "MPI_Allreduce, 4 to 7 bytes"),
        ("timeline", "rank 0: "),
    ] {
        assert_says(seen["mouse"][chart].as_str().unwrap(), tip);
        assert!(seen["finger"]["tips"][chart].is_string());
    }

    // A large job, made of copies of the two ranks' collectives.
    let large = tempfile::tempdir().unwrap();
    let mut models: Vec<_> = files_in(run.recording()).unwrap().iter().map(|it| Recording::read(it).unwrap()).collect();
    models.sort_by_key(|model| model.rank);
    for model in &mut models {
        let journal = model.journal.as_mut().unwrap();
        journal.calls.retain(|call| call.function.is_ordered());
        journal.links.iter_mut().for_each(|link| {
            if let Link::Joined(meeting) = link {
                meeting.ranks = 4096;
            }
        });
        model.ranks = 4096;
        model.events.truncate(40);
        model.rows.iter_mut().for_each(|row| row.ranks = 4096);
    }
    for rank in 0..4096 {
        let model = &mut models[usize::from(rank == 3000)];
        (model.rank, model.peers[0].rank) = (rank, (rank + 1) % 4096);
        model.write(&large.path().join(format!("{rank}.{EXTENSION}"))).unwrap();
    }
    let seen = browse(large.path());
    assert_says(seen["verdict"].as_str().unwrap(), "rank 3000 ");
    assert_says(seen["mouse"]["matrix"].as_str().unwrap(), "ranks 0-31 to ranks 0-31");
    assert_eq!(seen["keyboard"]["sorted"][1], "4095");
    assert!(seen["keyboard"]["found"].as_array().unwrap().contains(&json!("3000")), "{}", seen["keyboard"]["found"]);
}

#[test]
fn the_page_of_a_batch_shows_a_hang_and_the_other_job() {
    let finished = steady(&[]);
    let mut job = Job::new(Library::main()[0], 3, "hang.c").arg("absent").spawn();
    wait_to_see(&mut job, "stuck", "where ranks 0, 2 wait");
    let hung = job.terminate();
    assert_says(browse(hung.recording())["stuck"].as_str().unwrap(), "stay_away (hang.c:");

    for file in files_in(finished.recording()).unwrap() {
        std::fs::copy(&file, hung.recording().join(file.file_name().unwrap())).unwrap();
    }
    let seen = browse(hung.recording());
    let verdicts = format!("{} {}", seen["verdict"], seen["otherVerdict"]);
    assert_says(&verdicts, "rank 1 never arrived");
    assert_says(&verdicts, "rank 1 spends");
}
