//! `allround report`: a recording as tables, or in a form for another tool.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use allround_record::nccl::{InspectorFilter, inspector_setting};
use allround_report::output::against::Comparison;
use allround_report::output::table::Table;
use allround_report::output::{csv, html, inspector, json, perfetto, prometheus, summary, tables};
use allround_report::{Reader, Report};
use anyhow::{Context, Result, bail, ensure};
use clap::builder::PossibleValuesParser;

use crate::say;

const PROBLEMS_SHOWN: usize = 100;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    source: Source,
    /// Only the summary that `run` prints
    #[arg(long, group = "form", conflicts_with_all = ["table", "against"])]
    summary: bool,
    /// Everything, as JSON
    #[arg(long, group = "form", conflicts_with = "table")]
    json: bool,
    /// One table as CSV: the functions, unless --table names another
    #[arg(long, group = "form")]
    csv: bool,
    /// Metrics in Prometheus's text format
    #[arg(long, group = "form", conflicts_with_all = ["table", "against"])]
    prometheus: bool,
    /// Write a page with charts that works offline
    #[arg(long, value_name = "FILE", group = "form", conflicts_with = "table")]
    html: Option<PathBuf>,
    /// Write a trace for Perfetto
    #[arg(long, value_name = "FILE", group = "form", conflicts_with_all = ["table", "against"])]
    perfetto: Option<PathBuf>,
    /// Write the logs that NVIDIA's NCCL Inspector would have written, one for each process, into this folder
    #[arg(long, value_name = "DIR", group = "form", conflicts_with_all = ["table", "against"])]
    inspector: Option<PathBuf>,
    /// Only this table
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(tables::NAMES.iter().chain(&Comparison::TABLES[..2])))]
    table: Option<String>,
    /// Compare with the run in this folder; several give a scaling table
    #[arg(long, value_name = "DIR")]
    against: Vec<PathBuf>,
    /// Only the run from this time on, counted from its start
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds, conflicts_with_all = ["perfetto", "inspector"])]
    from: Option<Duration>,
    /// Only the run up to this time
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds, conflicts_with_all = ["perfetto", "inspector"])]
    to: Option<Duration>,
}

fn parse_seconds(text: &str) -> Result<Duration> {
    let seconds = text.trim().trim_end_matches('s').trim_end().parse().ok();
    seconds.and_then(|it| Duration::try_from_secs_f64(it).ok()).context("expected seconds from 0 on, such as 2.5")
}

/// The arguments of every subcommand that reads a recording.
#[derive(clap::Args)]
pub struct Source {
    /// The folder that `allround run` recorded in, or that holds the logs of NCCL Inspector
    #[arg(value_name = "DIR")]
    pub folder: PathBuf,
    /// Only this one of the folder's jobs, counted from 1 in the order in which they started
    #[arg(long, value_name = "N")]
    pub job: Option<usize>,
}

impl Source {
    pub fn read(&self, reader: &mut Reader) -> Result<Report> {
        let mut report = reader.read()?;
        if let Some(wanted) = self.job {
            let jobs = report.jobs.len();
            report.jobs.retain(|job| job.number == wanted);
            ensure!(!report.jobs.is_empty(), "{} has no job {wanted}: its last is job {jobs}", self.folder.display());
        }
        Ok(report)
    }
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { from, to, .. } = arguments;
    ensure!(to.is_none_or(|to| from.unwrap_or_default() < to), "--to must come after --from, and after the start");
    let mut reader = Reader::new(&arguments.source.folder).between(from, to);
    let report = arguments.source.read(&mut reader)?;
    ensure!(from.is_none() || report.main_job().elapsed_seconds > 0.0, "the run had ended before --from");
    if !arguments.summary {
        tell_problems(&report);
    }
    let mut out = BufWriter::new(io::stdout().lock());
    if !arguments.against.is_empty() {
        let baselines = arguments.against.iter().map(|folder| Reader::new(folder).between(from, to).read());
        let baselines: Vec<_> = baselines.collect::<Result<_, _>>()?;
        baselines.iter().for_each(tell_problems);
        compare(&arguments, &report, &baselines, &mut out)?;
    } else if let Some(path) = &arguments.html {
        write_file(path, |file| html::write(&mut reader, &report, file))?;
    } else if let Some(path) = &arguments.perfetto {
        let (kept, dropped) = write_file(path, |file| perfetto::write(&mut reader, &report, file))?;
        if dropped > 0 {
            say(format_args!("the trace has {kept} calls, and {dropped} were dropped; {}", keeping_more(&report)));
        }
    } else if let Some(folder) = &arguments.inspector {
        write_inspector_logs(&report, folder)?;
    } else if arguments.summary {
        summary::write(&report, &mut out)?;
    } else if arguments.json {
        json::write(&report, &mut out)?;
    } else if arguments.prometheus {
        prometheus::write(&report, &mut out)?;
    } else if arguments.csv || arguments.table.is_some() {
        write_table(&arguments, report.jobs.iter().map(|job| (job.number, tables::of(job))), &mut out)?;
    } else {
        summary::write_with_tables(&report, &mut out)?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

pub fn tell_problems(report: &Report) {
    report.problems.iter().take(PROBLEMS_SHOWN).for_each(say);
    if report.problems.len() > PROBLEMS_SHOWN {
        say(format_args!("and {} more problems, which `report --json` lists", report.problems.len() - PROBLEMS_SHOWN));
    }
}

fn write_inspector_logs(report: &Report, folder: &Path) -> Result<()> {
    let logs = inspector::logs(report);
    ensure!(!logs.is_empty(), "{} holds no recording of NCCL", report.folder.display());
    let ignore = |problem| say(format_args!("{problem}; it is ignored"));
    let filter = InspectorFilter::ALL.with_settings(|name| inspector_setting(name).map_err(ignore).ok().flatten());
    // The plugin's own log has the same name, and may hold more than the recording still does.
    if let Some(taken) = logs.iter().map(|log| folder.join(&log.file_name)).find(|path| path.exists()) {
        bail!("{} exists; remove it, or name another folder", taken.display());
    }
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let (mut kept, mut dropped) = (0, 0_u64);
    for log in logs {
        let counts = write_file(&folder.join(&log.file_name), |file| log.write(filter, file))?;
        (kept, dropped) = (kept + counts.0, dropped.saturating_add(counts.1));
    }
    if dropped > 0 {
        say(format_args!("the logs have {kept} operations, and {dropped} were dropped; {}", keeping_more(report)));
    }
    Ok(())
}

fn keeping_more(report: &Report) -> &'static str {
    let traced = report.jobs.iter().any(|job| job.traced);
    if traced { "ALLROUND_TRACE_CALLS raises the cap" } else { "`allround run --trace` keeps more" }
}

fn compare(arguments: &Arguments, report: &Report, baselines: &[Report], out: &mut impl Write) -> Result<()> {
    let job = report.main_job();
    job.notes.iter().for_each(|note| say(format_args!("in this run, {note}")));
    let mut counterparts = Vec::new();
    for baseline in baselines {
        let counterpart = baseline.jobs.iter().find(|other| Some(other.number) == arguments.source.job);
        let counterpart = counterpart.unwrap_or(baseline.main_job());
        let name = if baselines.len() == 1 { "the baseline".into() } else { baseline.folder.to_string_lossy() };
        if report.jobs.len() > 1 || baseline.jobs.len() > 1 {
            say(format_args!("comparing job {} with {name}'s job {}", job.number, counterpart.number));
        }
        counterpart.notes.iter().for_each(|note| say(format_args!("in {name}, {note}")));
        counterparts.push((baseline.folder.display().to_string(), counterpart));
    }
    let comparison = Comparison::new((report.folder.display().to_string(), job), counterparts);
    if let Some(path) = &arguments.html {
        write_file(path, |file| comparison.write_html(file))
    } else if arguments.json {
        Ok(comparison.write_json(out)?)
    } else if arguments.csv || arguments.table.is_some() {
        write_table(arguments, [(job.number, comparison.tables())].into_iter(), out)
    } else {
        Ok(comparison.write(out)?)
    }
}

/// Writes the one table that was asked for, of each job.
fn write_table<'a, const N: usize>(
    arguments: &Arguments,
    jobs: impl Iterator<Item = (usize, [Table<'a>; N])>,
    out: &mut impl Write,
) -> Result<()> {
    let name = arguments.table.as_deref().unwrap_or("functions");
    let tables = jobs.map(|(job, tables)| Some((job, tables.into_iter().find(|table| table.name == name)?)));
    let tables: Vec<_> = tables.collect::<Option<_>>().context(match arguments.against.is_empty() {
        true => "the tables runs and growing_sites need --against",
        false => "--against has only the tables runs, growing_sites, functions and sites",
    })?;
    if arguments.csv {
        return Ok(csv::write(&tables, out)?);
    }
    for (job, table) in &tables {
        if tables.len() > 1 {
            write!(out, "Job {job}: ")?;
        }
        table.write(out)?;
    }
    Ok(())
}

/// A file that is there already stays whole until its successor is.
fn write_file<T>(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<T>) -> Result<T> {
    let is_recording = path.extension().is_some_and(|extension| extension == allround_record::EXTENSION);
    ensure!(!is_recording, "{} is the name of a recording; choose another", path.display());
    let fill = |file: &File| {
        let mut out = BufWriter::new(file);
        write(&mut out).and_then(|result| out.flush().map(|()| result))
    };
    let written = match fs::symlink_metadata(path) {
        // A link, a pipe or a device must not be replaced.
        Ok(present) if !present.is_file() => File::create(path).and_then(|file| fill(&file)),
        present => (|| {
            let permissions = present.map_or(Permissions::from_mode(0o666), |file| file.permissions());
            let folder = path.parent().unwrap_or(Path::new("."));
            let draft = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
            let result = fill(draft.as_file())?;
            draft.persist(path)?;
            Ok(result)
        })(),
    };
    written.with_context(|| format!("cannot write {}", path.display()))
}
