//! Rules files: what they mean, how they are refused, and how they travel.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use allround_plan::Collective::*;
use allround_plan::rules::{Bounds, DEFAULTS, MAX_ENTRIES, RuleFile, Unit, credited_rule, decode};
use allround_plan::{Overrides, Query, Rules};

const SAMPLE: &str = r#"format = 1

[[rule]]
collective = ["allreduce", "reduce_scatter_block"]
ranks = "3-8"
size = ">=64KiB"
algorithm = "ring"
segment = "16KiB"
window = 4

[[rule]]
collective = "allreduce"
size = ">=1MiB"
algorithm = "host"
label = "offload"

[[nccl]]
collective = "all"
size = "<=1MiB"
protocol = "ll"
"#;

fn parse(text: &str) -> RuleFile {
    RuleFile::parse("dir/my.toml", text).unwrap()
}

fn in_force(file: &RuleFile) -> Rules {
    Rules::new(&Overrides::default(), &file.rules)
}

#[test]
fn a_rule_that_does_not_fit_yields_to_the_next() {
    let rules = in_force(&parse(SAMPLE));
    let credit = |query: Query| rules.choose(&query).credit.to_string();
    let large = Query::new(Allreduce, 4, 1 << 20);
    assert_eq!(credit(large), "ring, rule my.toml:3");
    assert_eq!(credit(Query { bytes: 64 << 10, ..large }), "ring, rule my.toml:3");
    assert_eq!(credit(Query { bytes: (64 << 10) - 1, ..large }), "reduce_scatter_allgather");
    assert_eq!(credit(Query { ranks: 9, ..large }), "rule offload");
    assert_eq!(credit(Query { commutative: false, ..large }), "rule offload");
    assert_eq!(credit(Query { commutative: false, host_unfit: true, ..large }), "reduce_scatter_allgather");
    assert_eq!(credit(Query { reproducible: true, ..large }), "reduce_scatter_allgather");
    let named = ["ring, rule my.toml:3", "rule offload", "ring", "no other rule fits the call"].map(credited_rule);
    assert_eq!(named, [Some("my.toml:3"), Some("offload"), None, None]);
}

#[test]
fn ranks_per_node_are_rounded_up() {
    let rules = in_force(&parse("[[rule]]\ncollective = 'barrier'\nper_node = '2-3'\nalgorithm = 'dissemination'"));
    let covered =
        |&ranks: &u32| rules.choose(&Query { nodes: 4, ..Query::new(Barrier, ranks, 0) }).label.starts_with("my");
    assert!((4..20).filter(covered).eq(5..=12));
}

#[test]
fn a_file_reads_alike_however_it_was_saved() {
    let windows = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n").replace(" = ", "\t=\t"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let shouted = SAMPLE.replace("allreduce", "MPI_Allreduce").replace("ring", "Ring").replace("KiB", " kib");
    for bytes in [windows.as_bytes(), &utf16, shouted.as_bytes()] {
        assert_eq!(parse(&decode("my.toml", bytes).unwrap()), parse(SAMPLE));
    }
}

#[test]
fn a_bad_file_is_refused_with_line_cause_and_suggestion() {
    for (good, bad, line, words) in [
        ("\"ring\"", "\"rign\"", 7, "no algorithm \"rign\"; did you mean \"ring\"?"),
        ("segment =", "segmnet =", 8, "did you mean \"segment\"?"),
        (">=64KiB", ">=64K", 6, "write 64KiB"),
        ("\"16KiB\"", "16KiB", 8, "in quotes"),
        ("3-8", "8-3", 5, "the range is empty"),
        ("window = 4", "window = 5000", 9, "from 1 to 1024"),
        ("collective = \"allreduce\"", "collective = \"alreduce\"", 12, "did you mean \"allreduce\"?"),
        ("collective = \"allreduce\"", "collective = \"alltoallv\"", 13, "takes no rule by size"),
        ("algorithm = \"host\"", "", 11, "has no algorithm; add a line"),
        ("format = 1", "format = 2", 1, "use a newer allround"),
        ("\"ll\"", "\"lll\"", 20, "did you mean \"ll\"?"),
    ] {
        let error = RuleFile::parse("my.toml", &SAMPLE.replacen(good, bad, 1)).unwrap_err().to_string();
        assert!(error.starts_with(&format!("my.toml:{line}: ")) && error.contains(words), "{error}");
    }
    let entry = "[[rule]]\ncollective = 'barrier'\nalgorithm = 'host'\n";
    assert!(RuleFile::parse("", &entry.repeat(MAX_ENTRIES + 1)).unwrap_err().to_string().contains("at most 4096"));
}

#[test]
fn any_range_is_shown_as_it_reads() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let mut end = || (random.u64(..5) << random.u32(..45)).wrapping_add(random.u64(..3)).wrapping_sub(1);
        let ends = [end(), end()];
        let bounds = Bounds { min: ends[0].min(ends[1]), max: ends[0].max(ends[1]) };
        for unit in [Unit::Bytes, Unit::Count] {
            assert_eq!(Bounds::parse(&bounds.show(unit), unit), Ok(bounds), "{}", bounds.show(unit));
        }
    }
}

#[test]
fn rules_keep_their_meaning_and_labels_in_variables() {
    let entry = |size| format!("[[rule]]\ncollective = 'bcast'\nsize = {size}\nalgorithm = 'binary'\n");
    let long: String = (1..1500).map(entry).collect();
    for (text, parts) in [(SAMPLE, 1), (DEFAULTS, 1), ("format = 1", 1), (&long, 3)] {
        let file = parse(text);
        let mut variables: HashMap<_, _> = file.to_variables().unwrap().into_iter().collect();
        assert_eq!(variables.len(), parts);
        assert!(variables.values().flat_map(|it| it.chars()).all(|c| c.is_ascii_alphanumeric() || "-_:".contains(c)));
        let back = RuleFile::from_variables(|name| variables.get(name).cloned()).unwrap();
        let hash = |file| BuildHasherDefault::<DefaultHasher>::new().hash_one(in_force(file));
        assert_eq!(hash(&back), hash(&file));
        assert!(back.rules.iter().map(|it| &it.origin.label).eq(file.rules.iter().map(|it| &it.origin.label)));
        assert!(
            back.nccl
                .iter()
                .map(|it| (it.collective, it.scope))
                .eq(file.nccl.iter().map(|it| (it.collective, it.scope)))
        );
        if variables.remove("ALLROUND_RULES_2").is_some() {
            let error = RuleFile::from_variables(|name| variables.get(name).cloned()).unwrap_err();
            assert_eq!(error.to_string(), "ALLROUND_RULES_2: the launcher did not pass it on");
        }
    }
}

#[test]
fn a_rule_on_trial_goes_first_where_it_fits() {
    let (rules, other, file) = (Rules::builtin(), Rules::builtin(), parse(SAMPLE));
    let (engines, query) = (rules.clone(), Query::new(Allreduce, 4, 1 << 20));
    assert!(!rules.put_on_trial(file.rules.first()));
    for unfit in [Query { commutative: false, ..query }, Query { ranks: 2, ..query }, Query::new(Reduce, 4, 1 << 20)] {
        assert_eq!(engines.choose(&unfit), other.choose(&unfit));
    }
    assert!(!rules.put_on_trial(file.rules.first()));
    assert_eq!([&engines, &other].map(|it| it.choose(&query).target.name()), ["ring", "reduce_scatter_allgather"]);
    assert!(rules.put_on_trial(None));
    assert_eq!(engines.choose(&query), other.choose(&query));
}
