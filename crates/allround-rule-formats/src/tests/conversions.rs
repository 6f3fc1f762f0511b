//! Imports and exports, against plain restatements of how Open MPI looks a call up.

use allround_plan::Collective::{self, *};
use allround_plan::rules::{Bounds, NcclAlgorithm, NcclCollective, NcclQuery, Rule};
use fastrand::Rng;
use serde_json::{Value, json};

use super::*;
use crate::open_mpi::catalog;
use crate::open_mpi::export::{Allowance, Settings, export};

/// Ranks, nodes and the bytes of the vector or block.
type Call = (u32, u32, u64);

fn calls() -> impl Iterator<Item = Call> {
    (2..10)
        .flat_map(|ranks| [1, 2, ranks].map(|nodes| (ranks, nodes)))
        .flat_map(|(ranks, nodes)| (0..40).map(move |bytes| (ranks, nodes, bytes)))
}

fn message_size(collective: Collective, (ranks, _, bytes): Call) -> u64 {
    if collective == Bcast { bytes } else { bytes * u64::from(ranks) }
}

/// The id that the first covering entry names.
fn by_entries(entries: &[Rule<String>], collective: Collective, (ranks, nodes, bytes): Call) -> u64 {
    let covers = |it: &&Rule<String>| it.scope.has_communicator(ranks, nodes) && it.scope.has_size(bytes, ranks);
    let algorithm = entries.iter().find(covers).and_then(|entry| catalog::named(collective, &entry.algorithm).unwrap());
    algorithm.map_or(0, |algorithm| algorithm.id.into())
}

fn by_classic(text: &str, collective: Collective, call: Call) -> u64 {
    let words = text.lines().flat_map(|line| line.split('#').next().unwrap().split_whitespace());
    let mut numbers = words.map(|word| word.parse::<u64>().unwrap());
    let mut next = || numbers.next().unwrap();
    assert_eq!([next(), next()], [1, collective as u64]);
    let blocks: Vec<(u64, Vec<_>)> =
        (0..next()).map(|_| (next(), (0..next()).map(|_| [next(), next(), next(), next()]).collect())).collect();
    let (_, steps) = blocks.iter().take_while(|(ranks, _)| *ranks <= call.0.into()).last().unwrap_or(&blocks[0]);
    assert_eq!(steps[0][0], 0);
    steps.iter().take_while(|step| step[0] <= message_size(collective, call)).last().unwrap()[1]
}

fn by_json(file: &Value, collective: Collective, call @ (ranks, nodes, _): Call) -> u64 {
    let within = |rule: &Value, key: &str, value: u64| {
        let bound = |end| rule[format!("{key}_{end}")].as_u64();
        bound("min").unwrap_or(0) <= value && value <= bound("max").unwrap_or(u64::MAX)
    };
    let block = file["collectives"][collective.name()].as_array().unwrap().iter().find(|block| {
        within(block, "comm_size", ranks.into())
            && match block["comm_rank_distribution"].as_str().unwrap() {
                "single-node" => nodes == 1,
                "one-per-node" => nodes == ranks,
                other => other == "any",
            }
    });
    let steps = block.into_iter().flat_map(|block| block["rules"].as_array().unwrap());
    let named = |name| catalog::named(collective, name).unwrap().unwrap().id.into();
    let step = steps.into_iter().find(|step| within(step, "msg_size", message_size(collective, call)));
    step.map_or(0, |step| step["alg"].as_u64().unwrap_or_else(|| named(step["alg"].as_str().unwrap())))
}

fn range(random: &mut Rng, below: u64) -> Bounds {
    let min = random.u64(..below);
    Bounds { min, max: if random.u8(..4) == 0 { u64::MAX } else { min + random.u64(1..below) } }
}

fn exported(text: &str, release: &str, nodes: Option<u32>, allowed: &str) -> (String, String) {
    let allowed: Vec<Allowance> = allowed.split_terminator(',').map(|it| it.parse().unwrap()).collect();
    let settings = Settings { release: release.parse().unwrap(), nodes, allowed: &allowed };
    let exported = export(read(text).as_written().unwrap(), &settings).unwrap();
    (exported.text.unwrap_or_default(), exported.notes.iter().map(|(_, note)| note.in_file("f") + "\n").collect())
}

#[test]
fn a_random_classic_file_chooses_as_open_mpi_does() {
    let mut random = Rng::with_seed(3);
    for collective in [Bcast, Alltoall].repeat(40) {
        let blocks = random.u8(1..4);
        let mut text = format!("1\n{}\n{blocks}\n", collective as u32);
        for _ in 0..blocks {
            let steps = random.u64(1..5);
            text += &format!("{}\n{steps}\n", random.u8(..9));
            (0..steps).for_each(|step| text += &format!("{} {} 0 0\n", step.min(1) * random.u64(..60), random.u8(..5)));
        }
        let source = read(&text);
        for call in calls() {
            let entries = &source.as_written().unwrap().open_mpi;
            assert_eq!(
                by_entries(entries, collective, call),
                by_classic(&text, collective, call),
                "{call:?} in\n{text}"
            );
        }
    }
}

#[test]
fn a_random_json_file_chooses_as_open_mpi_does() {
    let mut random = Rng::with_seed(4);
    for collective in [Bcast, Alltoall].repeat(20) {
        let block = |_| {
            let step = |_| {
                let Bounds { min, max } = range(&mut random, 40);
                json!({"msg_size_min": min, "msg_size_max": max, "alg": random.u8(..5)})
            };
            let steps: Vec<_> = (0..3).map(step).collect();
            let (ranks, spread) = (range(&mut random, 7), random.choice(["any", "single-node", "one-per-node"]));
            json!({"comm_size_min": ranks.min, "comm_size_max": ranks.max, "comm_rank_distribution": spread, "rules": steps})
        };
        let file = json!({"collectives": {collective.name(): (0..4).map(block).collect::<Vec<_>>()}});
        let source = read(format!("{file:#}"));
        for call in calls() {
            let entries = &source.as_written().unwrap().open_mpi;
            assert_eq!(by_entries(entries, collective, call), by_json(&file, collective, call), "{call:?} in {file}");
        }
    }
}

#[test]
fn open_mpi_chooses_from_a_random_export_as_the_rules_do() {
    let mut random = Rng::with_seed(5);
    for collective in [Bcast, Alltoall].repeat(12) {
        let entry = |index| {
            let (ranks, sizes) = (range(&mut random, 7), range(&mut random, 30));
            let place =
                random.choice(["", "", "nodes = 1", "nodes = '>1'", "per_node = 1", "per_node = '>1'"]).unwrap();
            let key = random.choice(["size", "total"]).unwrap();
            let id = if index == 0 { 1 } else { random.u64(..5) };
            let name = catalog::numbered(collective, id).unwrap().map_or("ignore", |algorithm| algorithm.name);
            let (place, ranks) = if index == 0 {
                ("", "2-3".into())
            } else {
                (place, format!("{}-{}", ranks.min, ranks.max.clamp(2, 20)))
            };
            format!(
                "[[open_mpi]]\ncollective = '{collective}'\nranks = '{ranks}'\n{place}\n{key} = '{}-{}'\nalgorithm = '{name}'\n",
                sizes.min, sizes.max
            )
        };
        let text: String = (0..5).map(entry).collect();
        let entries = read(&text).as_written().unwrap().open_mpi.clone();
        let json = serde_json::from_str(&exported(&text, "6.0", None, "").0).unwrap();
        let classic: Vec<_> = (1..10).map(|nodes| exported(&text, "4.1", Some(nodes), "").0).collect();
        for call in calls() {
            let expected = by_entries(&entries, collective, call);
            assert_eq!(by_json(&json, collective, call), expected, "{call:?} in\n{text}\n{json}");
            assert_eq!(by_classic(&classic[call.1 as usize - 1], collective, call), expected, "{call:?} in\n{text}");
        }
    }
}

#[test]
fn the_formats_give_the_same_rules_however_they_are_typed() {
    let clean = imported(CLASSIC);
    let entries: Vec<_> = clean.split("\n\n").map(|entry| entry.replace('\n', " ")).collect();
    assert!(entries[2].contains(r#""allreduce" ranks = "<=7" size = ">=64KiB" algorithm = "rabenseifner""#), "{clean}");
    assert!(entries[3].contains(r#""alltoall" total = "<4KiB" algorithm = "bruck""#) && entries.len() == 5, "{clean}");
    let uncommented: Vec<_> = CLASSIC.lines().map(|line| line.split('#').next().unwrap()).collect();
    for typed in [
        format!("\u{feff}# 3 nodes\n\n{}", CLASSIC.replace(' ', "\t").replace("65536", "0x10000"))
            .replace('\n', "\r\n"),
        format!("rule-file-version-2\n{}", CLASSIC.replace("4096 2 0 0", "4096 2 0 0 8")),
        CLASSIC.replace("0 3 0 0", "0, 3, 0, 0").replace(" #", "#"),
        uncommented.join(" "),
        JSON.into(),
        format!("\u{feff}// mine\r\n{}", JSON.replace("6}]", "6},]").replace("4096", "0x1000")),
    ] {
        assert_eq!(imported(&typed), clean, "{typed}");
    }
}

#[test]
fn each_collective_keeps_its_own_meaning_of_size() {
    let rule = |id: u32| {
        let (file, remarks) = read(format!("1 {id} 1 2 2\n0 0 0 0\n64 2 3 1000\n")).for_engine().unwrap();
        let rules = file.rules.iter().map(|rule| format!("{}: {}{}", rule.scope, rule.algorithm, rule.parameters));
        rules.chain(remarks).collect::<Vec<_>>().join("; ")
    };
    assert_eq!(rule(7), "size >=64: chains, segment 1000, fanout 3");
    assert_eq!(rule(0), "total >=64: bruck");
    assert_eq!(rule(6), "");
    assert!(rule(14).starts_with("ranks >=8: recursive_doubling; f:3: Open MPI sizes scan by its element"));
    assert_eq!(rule(1), "f:3: left out: the engine takes no rule by size for allgatherv");
    Collective::ALL.into_iter().flat_map(catalog::of).for_each(|algorithm| _ = algorithm.nearest());
}

#[test]
fn an_export_leaves_out_what_can_break_a_program_unless_it_is_named() {
    let rules = "[[rule]]\ncollective = 'allreduce'\nalgorithm = 'ring'\n\
        [[rule]]\ncollective = 'allreduce'\nalgorithm = 'rabenseifner'\n";
    let (text, notes) = exported(rules, "5.0", None, "reduce=binomial");
    assert!(notes.starts_with("f:1: left out") && notes.contains("--allow allreduce=ring"), "{notes}");
    assert_eq!(by_classic(&text, Allreduce, (4, 1, 8)), 6);
    assert_eq!(by_classic(&exported(rules, "5.0", None, "allreduce=ring").0, Allreduce, (4, 1, 8)), 4);

    for (settings, release, allowed, note) in [
        ("'scatter'\ntotal = '<1KiB'\nalgorithm = 'binomial'", "5.0", "scatter=binomial", "can disagree on its size"),
        ("'allgather'\nalgorithm = 'sparbit'", "4.1", "", "new in 5.0"),
        ("'barrier'\nalgorithm = 'two_proc'", "4.1", "", "ranks = 2"),
        ("'alltoall'\nsize = '<1KiB'\nalgorithm = 'linear'", "6.0", "", "sizes alltoall by total"),
    ] {
        let rules = format!("[[open_mpi]]\ncollective = {settings}");
        let (text, notes) = exported(&rules, release, None, "");
        assert!(text.is_empty() && notes.contains(note), "{notes}");
        assert_eq!(exported(&rules, release, None, allowed).0.is_empty(), allowed.is_empty());
    }
}

#[test]
fn an_export_suits_its_release() {
    let rules = "[[open_mpi]]\ncollective = 'alltoall'\nranks = '>4'\nalgorithm = 'linear_sync'\nwindow = 8\n\
        [[open_mpi]]\ncollective = 'allgather'\nalgorithm = 'bruck'\n";
    for (release, start) in
        [("4.1", "#"), ("4.1.8", "rule-file-version-2\n"), ("5.0.6", "#"), ("5.0.7", "rule-"), ("6.0", "{")]
    {
        let (text, notes) = exported(rules, release, None, "");
        let source = Source::parse("f", text.as_bytes(), None, release.parse().ok()).unwrap();
        assert!(text.starts_with(start) && source.findings.iter().next().is_none(), "{text}{:?}", source.findings);
        let window = source.as_written().unwrap().open_mpi[1].parameters.window;
        assert_eq!(
            (window, notes.contains("the window is left out")),
            if start == "#" { (0, true) } else { (8, false) }
        );
    }
}

#[test]
fn nccls_rows_become_entries() {
    let spreadsheet = "\u{feff}Type;Min;Max;Algo;Proto;Channels;Nodes;Ranks;;\r\n;;;;;;;;;\r\n\
        \"AllReduce\";0;65536;Tree;LL;2;1;-1;;\r\nreducescatter;65537;4294967295;ring;simple;-1;-1;16;2;1 # big\r\n";
    let reordered = "algo,proto,coll,nRanks,nNodes,max_bytes,min_bytes,channels,regBuff,numPipeOps\n\
        tree,ll,allreduce,-1,1,65536,0,2\nring,simple,reducescatter,16,-1,4294967295,65537,-1,1,2\n";
    let with_untuned = format!("alltoall,0,1024,ring,simple,-1,-1,-1\n{NCCL}");
    for text in [spreadsheet, reordered, &with_untuned] {
        assert_eq!(imported(text), imported(NCCL), "{text}");
    }
    let file = RuleFile::parse("f", &imported(NCCL)).unwrap();
    let choice = |query| file.nccl_rules(query).next().map(|rule| (rule.algorithm.unwrap(), rule.channels));
    let small = NcclQuery {
        collective: NcclCollective::AllReduce,
        bytes: 65536,
        ranks: 16,
        nodes: 1,
        operations: 2,
        registered: true,
    };
    let large = NcclQuery { collective: NcclCollective::ReduceScatter, bytes: 65537, nodes: 2, ..small };
    assert_eq!([small, large].map(choice), [Some((NcclAlgorithm::Tree, 2)), Some((NcclAlgorithm::Ring, 0))]);
    for other in [
        NcclQuery { bytes: 65537, ..small },
        NcclQuery { nodes: 2, ..small },
        NcclQuery { ranks: 8, ..large },
        NcclQuery { operations: 1, ..large },
        NcclQuery { registered: false, ..large },
    ] {
        assert_eq!(choice(other), None);
    }
}
