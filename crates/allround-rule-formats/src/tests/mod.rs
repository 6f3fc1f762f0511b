//! The other programs' formats, from text to text.

mod checks;
mod conversions;

use allround_plan::rules::RuleFile;

use super::source::Source;

const CLASSIC: &str = "\
2 # collectives
2 # allreduce
2 # communicator sizes
2
2
0 3 0 0
65536 6 0 0
8
1
0 0 0 0
3 # alltoall
1
2
2
0 3 0 0
4096 2 0 0
";

const JSON: &str = r#"{"rule_file_version": 3, "module": "tuned", "collectives": {
  "allreduce": [{"comm_size_max": 7, "rules": [
    {"msg_size_max": 65535, "alg": "recursive_doubling"},
    {"msg_size_max": "inf", "alg": 6}]}],
  "alltoall": [{"comm_rank_distribution": "any", "rules": [
    {"msg_size_min": 4096, "alg": "pairwise"},
    {"alg": "modified_bruck"}]}]}}
"#;

const HAN: &str = "\
1 # collectives
allreduce
2 # levels
0
1
1
2
0 tuned
65536 basic
2
1
1
1
0 han
";

const NCCL: &str = "\
# collective,min,max,algorithm,protocol,channels,nodes,ranks,operations,registered
allreduce,0,65536,tree,ll,2,1,-1
reducescatter, 65537, 4294967295, ring, simple, -1, -1, 16, 2, 1
";

fn read(bytes: impl AsRef<[u8]>) -> Source {
    Source::parse("f", bytes.as_ref(), None, None).unwrap()
}

/// The engine's rules, without the lines that they came from.
fn imported(bytes: impl AsRef<[u8]>) -> String {
    let text = read(bytes).for_engine().unwrap().0.without_labels().to_string();
    RuleFile::parse("imported", &text).unwrap();
    text
}
