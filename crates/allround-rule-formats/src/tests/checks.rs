//! What `rules check` finds.

use super::*;
use crate::findings::Level::{self, *};
use crate::source::Format;

/// The sample with one change gives this finding, and none that is worse.
#[track_caller]
fn assert_finds(sample: &str, release: &str, cases: &[(&str, &str, Level, usize, &str)]) {
    for &(good, bad, level, line, words) in cases {
        assert!(sample.contains(good), "{good}");
        let source = Source::parse("f", sample.replacen(good, bad, 1).as_bytes(), None, release.parse().ok()).unwrap();
        let findings = source.findings;
        assert!(findings.of(level).any(|it| it.line == line && it.text.contains(words)), "{bad}: {findings:?}");
        assert!(findings.iter().all(|(its, _)| *its <= level), "{bad}: {findings:?}");
    }
}

#[test]
fn good_files_are_recognised_and_have_no_findings() {
    let samples = [(CLASSIC, Format::Classic), (JSON, Format::Json), (HAN, Format::Han), (NCCL, Format::Nccl)];
    for (text, format) in samples.into_iter().chain([(allround_plan::rules::DEFAULTS, Format::Toml)]) {
        let release = if format == Format::Json { "6.0" } else { "4.1" }.parse().ok();
        let source = Source::parse("f", text.as_bytes(), None, release).unwrap();
        assert_eq!((source.format, source.findings.iter().next()), (format, None));
    }
}

#[test]
fn classic_files() {
    let cases = [
        ("65536", "64K", Unreadable, 7, "reads \"64K\" as 64; write 65536"),
        ("65536", "64 KB", Unreadable, 7, "skips \"KB\""),
        ("65536", "65,536", Unreadable, 7, "as 2 numbers; write 65536"),
        ("65536", "0100", Misread, 7, "in octal, as 64"),
        ("65536", "09", Unreadable, 7, "as two numbers"),
        ("65536", "-1", Unreadable, 7, "drops the whole file"),
        ("65536", "99999999999999999999", Unreadable, 7, "too large"),
        ("65536 6", "65536 ring", Unreadable, 7, "algorithms go by number"),
        ("65536 6", "65536 9", Unreadable, 7, "allreduce has no algorithm 9"),
        ("65536 6", "65536 4", Warning, 7, "does not commute"),
        ("65536 6", "65536 7", Misread, 7, "new in Open MPI 6.0"),
        ("65536 6 0 0", "65536 6 0 0 8", Unreadable, 7, "a fifth number"),
        ("65536 6 0 0", "65536 6 0", Unreadable, 7, "this line has 3"),
        ("65536 6 0 0", "65536 6 0 0 // for 2nodes", Unreadable, 7, "put # before a comment"),
        ("65536 6 0 0", "0 6 0 0", Misread, 7, "must rise"),
        ("2\n0 3 0 0\n65536", "1\n0 3 0 0\n65536", Unreadable, 7, "count on line 5 too small"),
        ("2\n0 3 0 0\n65536", "3\n0 3 0 0\n65536", Unreadable, 8, "count on line 5 too large"),
        ("0 3 0 0\n65536", "8 3 0 0\n65536", Misread, 6, "starts at size 0"),
        ("2 # collectives", "1", Misread, 11, "ignores the rest"),
        ("2 # collectives", "3", Unreadable, 16, "the file ends"),
        ("2 # collectives", "rule-file-version-2\n2", Misread, 1, "before 4.1.8"),
        ("2 # collectives", "# mine\nrule-file-version-2\n2", Misread, 2, "very first bytes"),
        ("2 # collectives", "\u{feff}rule-file-version-2\n2", Misread, 1, "very first bytes"),
        ("2 # collectives\n", "2 # collectives\r", Misread, 0, "carriage return"),
        ("3 # alltoall", "22", Unreadable, 11, "no collective has the id 22"),
        ("3 # alltoall", "2", Misread, 11, "replace all earlier ones for allreduce"),
        ("3 # alltoall", "6", Warning, 16, "gives every barrier the size 0"),
        ("3 # alltoall", "15", Warning, 16, "may choose differently and hang"),
        ("4096 2", "4096 5", Misread, 16, "two_proc fails"),
        ("sizes\n2\n", "sizes\n4\n", Warning, 4, "also serves communicators of fewer than 4"),
    ];
    assert_finds(CLASSIC, "4.1.4", &cases);
    assert_finds(CLASSIC, "6.0", &[("8\n", "8\n", Misread, 8, "export JSON")]);
    assert_finds(CLASSIC, "", &[("2 # collectives", "rule-file-version-2\n2", Warning, 1, "before 4.1.8")]);
}

#[test]
fn json_files() {
    let cases = [
        ("65535", "\"64K\"", Unreadable, 3, "without quotes or unit"),
        ("65535", "0xffff", Misread, 3, "only plain JSON"),
        ("65535,", "65535, // small\n", Misread, 3, "only plain JSON"),
        ("65535,", "65535", Unreadable, 3, "not JSON"),
        ("msg_size_min", "msg_size_mn", Warning, 6, "did you mean \"msg_size_min\"?"),
        ("\"allreduce\"", "\"Allreduce\"", Misread, 2, "write allreduce"),
        ("\"allreduce\"", "\"alreduce\"", Unreadable, 2, "did you mean \"allreduce\"?"),
        ("pairwise", "pairwize", Unreadable, 6, "did you mean \"pairwise\"?"),
        ("modified_bruck", "modified-bruck", Misread, 7, "write modified_bruck"),
        ("\"any\"", "\"single_node\"", Unreadable, 5, "did you mean \"single-node\"?"),
        ("\"msg_size_min\": 4096, ", "", Warning, 7, "never used"),
        (", \"alg\": 6", "", Unreadable, 4, "the key \"alg\""),
    ];
    assert_finds(JSON, "6.0", &cases);
    assert_finds(JSON, "5.0.10", &[("{", "{", Misread, 0, "only from 6.0")]);
}

#[test]
fn han_files() {
    let cases = [
        ("65536", "64K", Unreadable, 9, "write 65536"),
        ("65536", "0x100", Unreadable, 9, "write 256"),
        ("65536", "0", Misread, 9, "must rise"),
        ("basic", "Basic", Unreadable, 9, "did you mean \"basic\"?"),
        ("basic", "1", Misread, 9, "write basic for 1"),
        ("basic", "basic# slow", Unreadable, 9, "put a space between"),
        ("basic", "han", Misread, 9, "only the level global_communicator"),
        ("basic", "xhc", Misread, 9, "before 6.0"),
        ("basic", "basic [1024 2048]", Warning, 9, "segment lengths"),
        ("0 tuned", "8 tuned", Unreadable, 8, "is not 0"),
        ("0\n1\n1\n", "0\n1\n4\n", Unreadable, 6, "do not start at 1"),
        ("allreduce", "scan", Misread, 2, "never uses rules for scan"),
        ("allreduce", "allreducev", Unreadable, 2, "did you mean \"allreduce\"?"),
        ("0 han", "0 han @smple", Unreadable, 14, "did you mean \"simple\"?"),
        ("0 han", "0 han@simple", Unreadable, 14, "put a space between"),
        ("2 # levels", "1", Misread, 10, "ignores the rest"),
        ("2 # levels", "3", Unreadable, 14, "the file ends"),
    ];
    assert_finds(HAN, "5.0", &cases);
    let newer =
        [("0 han", "0 han @simple", Misread, 14, "only from 5.0"), ("\n0\n", "\nintra_node\n", Misread, 4, "is 0")];
    assert_finds(HAN, "4.1", &newer);
    assert_eq!(read("1 7 1 0 1 1 2\n0 3\n128 1\n").format, Format::Han);
    assert!(read(HAN).for_engine().unwrap_err().to_string().contains("only `allround rules check`"));
}

#[test]
fn nccl_files() {
    let cases = [
        ("tree", "Tree", Misread, 2, "write tree"),
        ("tree", "tre", Unreadable, 2, "did you mean \"tree\"?"),
        ("reducescatter", "reduce_scatter", Misread, 3, "write reducescatter"),
        ("reducescatter", "alltoall", Misread, 3, "left out, since NCCL asks no tuner about \"alltoall\""),
        ("65536", "64K", Unreadable, 2, "max bytes is \"64K\""),
        ("4294967295", "4.29E+09", Unreadable, 3, "max bytes"),
        (",0,", ",#REF!,", Unreadable, 2, "ends after field 1"),
        ("4294967295", "8", Unreadable, 3, "never matches"),
        (",2,1,-1", ",2,1", Unreadable, 2, "ends after field 7"),
        (",2,1,-1", ",2,8,2", Unreadable, 2, "more nodes than ranks"),
        ("# collective", "collective", Warning, 1, "knows no titles"),
    ];
    assert_finds(NCCL, "", &cases);
}

#[test]
fn our_own_files() {
    let sample = "[[rule]]\ncollective = 'reduce'\nsize = '<1KiB'\nalgorithm = 'linear'\n\
        [[rule]]\ncollective = 'reduce'\nsize = '<1MiB'\nalgorithm = 'binary'\n\
        [[open_mpi]]\ncollective = 'bcast'\nalgorithm = 'chain'\n";
    let cases = [
        ("<1KiB", "<2MiB", Warning, 5, "never used, since line 1"),
        ("'binary'", "'rabenseifner'\nwindow = 2", Warning, 5, "not pipelined"),
        ("'chain'", "'chains'", Unreadable, 9, "did you mean \"chain\"?"),
        ("'linear'", "'lineal'", Unreadable, 4, "did you mean \"linear\"?"),
    ];
    assert_finds(sample, "", &cases);
}

#[test]
fn a_file_past_the_limits_is_refused() {
    let steps =
        |count| format!("1 7 1 2 {count}\n") + &(0..count).map(|size| format!("{size} 1 0 0\n")).collect::<String>();
    assert_eq!(read(steps(4096)).for_engine().unwrap().0.rules.len(), 4096);
    for text in [steps(4097), steps(20_000), "allreduce,0,1,tree,ll,2,1,-1\n".repeat(5000)] {
        assert!(read(text).for_engine().unwrap_err().to_string().contains("more than 4096"));
    }
    assert!(read(format!("{{\"collectives\": {}", "[".repeat(100_000))).for_engine().is_err());
}

#[test]
fn no_damage_to_a_file_makes_a_reader_panic_or_give_bad_rules() {
    let mut random = fastrand::Rng::with_seed(2);
    const TOML: &str = "format = 1\n[[rule]]\ncollective = [\"allreduce\"]\nranks = \"3-64\"\nsize = \">=256KiB, <1GiB\"\n\
                        algorithm = \"ring\"\nsegment = 65536\nfanout = 4\n[[nccl]]\ncollective = \"all\"\nchannels = 4\n";
    let turns = if std::env::var_os("ALLROUND_TEST_ENDURANCE").is_some() { 20_000 } else { 300 };
    for sample in [CLASSIC, JSON, HAN, NCCL, TOML].repeat(turns) {
        let mut text: Vec<char> = sample.chars().collect();
        for _ in 0..random.usize(1..4) {
            let place = random.usize(..text.len());
            let letters = "0123456789 \n\r#,-x@[]\"é".chars().collect::<Vec<_>>();
            text.splice(place..place + random.usize(..2), random.choice(letters).filter(|_| random.bool()));
        }
        let text: String = text.into_iter().collect();
        if let Ok((file, _)) = read(&text).for_engine() {
            assert!(file.to_variables().is_ok(), "{text}");
        }
    }
}
