//! Damaged files never crash a reader or an output, and files past the limits are refused within a cap on memory.

use std::path::Path;
use std::{fs, io};

use allround_record::files_in;
use allround_report::Reader;
use allround_report::output::{html, json, perfetto, prometheus, stuck, summary};
use fastrand::Rng;

use crate::harness::{Job, Library, effort, isolated};
use crate::nccl::inspectors_line;

/// Says whether there was a report to write.
fn write_everything(folder: &Path) -> bool {
    let mut reader = Reader::new(folder);
    let Ok(report) = reader.read() else { return false };
    summary::write_with_tables(&report, &mut io::sink()).unwrap();
    json::write(&report, io::sink()).unwrap();
    prometheus::write(&report, io::sink()).unwrap();
    html::write(&mut reader, &report, io::sink()).unwrap();
    perfetto::write(&mut reader, &report, io::sink()).unwrap();
    report.jobs.iter().for_each(|job| stuck::write(job, 10, &mut io::sink()).unwrap());
    true
}

/// Overwriting would make ext4 wait for the disk each time.
fn replace(file: &Path, bytes: &[u8]) {
    let _ = fs::remove_file(file);
    fs::write(file, bytes).unwrap();
}

#[test]
fn damaged_recordings() {
    let run = Job::new(Library::Mpich4, 2, "long_run.c").args(["100", "3"]).run();
    let files = files_in(run.assert_success().recording()).unwrap();
    let (mut random, turns) = (Rng::with_seed(1), effort(10, 500));
    for file in files.iter().cycle().take(4) {
        let original = fs::read(file).unwrap();
        let used: Vec<_> = (0..original.len() / 8).filter(|word| original[8 * word..][..8] != [0; 8]).collect();
        for _ in 0..turns {
            let mut bytes = original.clone();
            for _ in 0..random.usize(1..30) {
                let word = &mut bytes.as_chunks_mut::<8>().0[random.choice(&used).unwrap() + random.usize(..8) / 7];
                let values = [0, u64::MAX, 1 << 63, u64::from_le_bytes(*word) ^ 1 << random.u32(..64), random.u64(..)];
                *word = random.choice(values).unwrap().to_le_bytes();
            }
            replace(file, &bytes);
            assert!(write_everything(run.recording()), "the other rank is still reported");
        }
        replace(file, &original);
    }
}

#[test]
fn damaged_inspector_logs() {
    const PIECES: [&str; 12] =
        ["0", "-1", "1e308", "18446744073709551615", "4294967295", "\"", "{", "}", "[", "null", "\n", "\u{0}é"];
    let (folder, mut random, mut accepted) = (tempfile::tempdir().unwrap(), Rng::with_seed(2), 0);
    let original: String = (0..6).map(|index| inspectors_line(index % 2, u64::from(index / 2), 4096, 100)).collect();
    let numbers: Vec<_> = original.match_indices(':').map(|(place, _)| place + 1).collect();
    for _ in 0..effort(200, 20_000) {
        let mut text = original.clone().into_bytes();
        for _ in 0..random.usize(1..5) {
            let start = if random.u8(..4) == 0 {
                random.usize(..text.len())
            } else {
                numbers[random.usize(..numbers.len())].min(text.len())
            };
            let digits = text[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            text.splice(start..start + digits, random.choice(PIECES).unwrap().bytes());
        }
        replace(&folder.path().join("gpu.log"), &text);
        accepted += usize::from(write_everything(folder.path()));
    }
    assert!(accepted > effort(100, 10_000));
}

#[test]
fn files_past_the_limits_are_refused_under_a_cap_on_memory() {
    let nested = |opening: &str| opening.to_owned() + &"[".repeat(500_000);
    for (name, contents, length, command, reason) in [
        ("rules.toml", String::new(), 1 << 40, "rules check rules.toml", "1 MiB"),
        ("rules.toml", nested("[[rule]]\ncollective = "), 0, "rules check rules.toml", "rules.toml:2"),
        ("rules.json", nested("{\"collectives\": "), 0, "rules check rules.json", "rules.json"),
        ("rules.conf", "2000000000\n2\n2000000000\n".into(), 0, "rules check rules.conf", "rules.conf"),
        ("machine.toml", String::new(), 1 << 40, "explain barrier -n 4 --machine machine.toml", "machine.toml"),
        ("rank.allround", "something else".into(), 1 << 40, "report .", "not an allround recording"),
        ("gpu.log", "{\"header\":".into(), 1 << 40, "report .", "longer than 1 MiB"),
        ("gpu.log", nested("{\"header\":{},\"x\":"), 0, "report .", "1 line left out"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(name), &contents).unwrap();
        let file = fs::File::options().write(true).open(folder.path().join(name)).unwrap();
        file.set_len(length.max(contents.len() as u64)).unwrap();
        let script = format!("ulimit -v 400000; ulimit -t 20; exec \"$0\" {command}");
        let output =
            isolated("sh").args(["-c", &script, env!("CARGO_BIN_EXE_allround")]).current_dir(&folder).output().unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.code() == Some(1) && text.contains(reason), "{command}: {}: {text:.500}", output.status);
    }
}
