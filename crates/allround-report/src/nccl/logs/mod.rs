//! Reads the JSON logs of NVIDIA's NCCL Inspector as recordings, a line at a time.

mod line;
mod rank;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use allround_record::Recording;
use flate2::read::MultiGzDecoder;

use self::line::{Line, Writer};
use self::rank::Part;
use crate::text::counted;

const ENDINGS: [&str; 4] = [".log", ".jsonl", ".log.gz", ".jsonl.gz"];
/// Some forty times the longest that Inspector writes.
const LONGEST_LINE: u64 = 1 << 20;

/// The lines of other text that may come before Inspector's first.
const LONGEST_PREAMBLE: u64 = 100;

/// By host and process, then by communicator and rank.
type Processes = BTreeMap<(String, u32), BTreeMap<(u64, u32), Part>>;

/// Reads one log, or all those of a folder.
pub fn read(folder: &Path, problems: &mut Vec<String>) -> BTreeMap<PathBuf, Recording> {
    let is_log = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        ENDINGS.iter().any(|ending| name.ends_with(ending)) && path.is_file()
    };
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).filter(is_log).collect();
    paths.extend(folder.is_file().then(|| folder.into()));
    paths.sort();
    let mut processes = Processes::new();
    for path in paths {
        let problem = read_file(&path, &mut processes).unwrap_or_else(|error| Some(error.to_string()));
        problems.extend(problem.map(|problem| format!("{}: {problem}", path.display())));
    }
    let ranks = processes.into_iter().flat_map(|((host, pid), parts)| rank::recordings(&host, pid, parts));
    ranks.enumerate().map(|(index, recording)| (folder.join(format!("rank {index} of the logs")), recording)).collect()
}

/// Says what had to be left out. A log of something else is passed over in silence.
fn read_file(path: &Path, processes: &mut Processes) -> io::Result<Option<String>> {
    let (file, is_packed) = (File::open(path)?, path.extension().is_some_and(|it| it.eq_ignore_ascii_case("gz")));
    let bytes: Box<dyn Read> = if is_packed { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let (mut reader, mut bytes) = (BufReader::new(bytes), Vec::new());
    let (mut is_inspectors, mut refused, mut first_refused) = (false, 0, None);
    let mut writer = Writer::default();
    for number in 1_u64.. {
        bytes.clear();
        let length = reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut bytes)?;
        if length == 0 {
            break;
        }
        if number == 1 && [[0xff, 0xfe], [0xfe, 0xff]].iter().any(|mark| bytes.starts_with(mark)) {
            return Ok(Some("it is in UTF-16; save it as UTF-8".into()));
        }
        // Inspector copies the bytes of a name as they are.
        let text = String::from_utf8_lossy(&bytes);
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.is_empty() || text.starts_with('#') || text.starts_with("//") {
            continue;
        }
        is_inspectors |= text.contains("\"header\"");
        match (is_inspectors, number < LONGEST_PREAMBLE) {
            (true, _) => {}
            (false, true) => continue,
            (false, false) => break,
        }
        if length as u64 == LONGEST_LINE {
            return Ok(Some(format!("line {number} is longer than 1 MiB, so the rest is left out")));
        }
        match Line::parse(text, &mut writer) {
            Ok(line) => {
                let parts = processes.entry((line.host.clone(), line.pid)).or_default();
                parts.entry((line.member.id, line.member.rank)).or_insert_with(|| Part::new(&line)).add(line);
            }
            Err(cause) => {
                refused += 1;
                first_refused.get_or_insert((number, cause));
            }
        }
    }
    let left_out = |(number, cause)| format!("{} left out, first line {number}: {cause}", counted(refused, "line"));
    Ok(first_refused.map(left_out))
}
