//! What each rank of the benchmark does. Rank 0 prints.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use allround::Communicator;
use allround_plan::Rules;
use allround_record::{Form, Function, Recording, Row, Served, SizeClass};
use allround_report::printable;
use anyhow::{Context, Result, bail, ensure};

use super::{Arguments, table};
use crate::say;
use allround_measure::case::{Case, ELEMENT, Kind, heap_memory};
use allround_measure::floor;
use allround_measure::measure::{Team, Timing};

pub fn alone(arguments: &Arguments) -> Result<ExitCode> {
    let world = Communicator::world()?;
    let team = Team { rank: world.rank(), ranks: world.size(), sides: vec![&world] };
    run(arguments, &team, "", |_| Ok(None))
}

pub fn beside_host(arguments: &Arguments) -> Result<ExitCode> {
    let member = arguments.hosted.join()?;
    arguments.sizes.check_fit(member.neighbours)?;
    let mpi = &member.mpi;
    let team = Team { rank: mpi.rank, ranks: mpi.ranks, sides: vec![&mpi.ours, &mpi.host] };
    let beside = printable(&format!("Host: {} ({})", mpi.version, mpi.path)).to_string() + "\n";
    let suffix = format!("-rank{}.{}", mpi.rank, allround_record::EXTENSION);
    let own = allround_record::files_in(&member.recording)?
        .into_iter()
        .find(|file| file.to_string_lossy().ends_with(&suffix));
    let rules = Rules::from_environment()?;
    let confirm = |case: &Case| left_to_host(own.as_deref().context("our library recorded nothing")?, &rules, case);
    let code = run(arguments, &team, &beside, confirm)?;
    arguments.hosted.leave(member);
    Ok(code)
}

/// The rule that left our calls of this case to the host, if one did. Any other cause is an error.
///
/// It asks this rank's own recording, since a call that fell through to the host would look just as right.
fn left_to_host(file: &Path, rules: &Rules, case: &Case) -> Result<Option<String>> {
    let recording = Recording::read_with_events(file, 0)?;
    if let Some(reason) = recording.engine_off {
        bail!(reason);
    }
    let function = Function::collective(case.kind.collective(), Form::Blocking);
    let size = SizeClass::of((case.counts.count * ELEMENT) as u64);
    let is_of_case = |row: &Row| {
        row.function == function
            && row.totals.calls > 0
            && row.size.is_none_or(|its| its == size || case.kind.is_uneven())
    };
    let mut rows = recording.rows.into_iter().filter(is_of_case).peekable();
    ensure!(rows.peek().is_some(), "our library saw no call");
    let is_rule = |reason: &str| rules.of(case.kind.collective()).any(|(_, choice)| *choice.credit == *reason);
    match rows.find_map(|row| if let Served::Host(reason) = row.served { Some(reason) } else { None }) {
        Some(reason) if !is_rule(&reason) => bail!("it went to the host ({reason})"),
        rule => Ok(rule),
    }
}

/// All ranks come to each verdict together, so that they can end in good order and only one speaks.
fn run(
    arguments: &Arguments,
    team: &Team,
    beside: &str,
    confirm: impl Fn(&Case) -> Result<Option<String>>,
) -> Result<ExitCode> {
    let kinds = if arguments.collectives.is_empty() { &Kind::USUAL[..] } else { &arguments.collectives };
    let (rank, ranks, budget) = (team.rank, team.ranks, Duration::from_millis(arguments.time.into()));
    let print = |text: &str| print(team, text);
    let mut calibration = arguments.simulator.begin(team)?;
    let crowded =
        if team.is_crowded()? { "\nSome ranks share a CPU, so these times measure the scheduler too." } else { "" };
    let (round_trip, nanoseconds) = (Duration::from_nanos(arguments.round_trip), arguments.round_trip);
    let trip = if nanoseconds == 0 { String::new() } else { format!(" A cache line's round trip: {nanoseconds} ns.") };
    let allocate = |length| if arguments.alloc_mem { team.sides[0].allocate(length) } else { heap_memory(length) };
    print(&format!(
        "{beside}Ranks: {ranks}. Data: f64, summed.{trip}{crowded}\n\n{}",
        table::titles(team.sides.len())
    ))?;

    let (mut speedups, mut wrong, mut all_served) = (Vec::new(), [false; 2], true);
    for (position, &kind) in kinds.iter().enumerate() {
        if rank == 0 && arguments.narrate {
            say(format_args!("timing {} ({} of {})", kind.name(), position + 1, kinds.len()));
        }
        for count in Case::counts(kind, &arguments.sizes, ranks) {
            let mut case = Case::in_memory_from(allocate, kind, (count, &Default::default()), rank, ranks)?;
            let bytes = case.bytes();
            let timings = team.measure(&mut case, budget, |side, mistake| {
                say(format_args!(
                    "{} {} of {bytes} bytes is wrong: {mistake}",
                    ["our", "the host's"][side],
                    kind.name()
                ));
            })?;
            let confirmed = confirm(&case);
            if let Some(first) = team.first_with(confirmed.is_err())? {
                if let Some(why) = confirmed.err().filter(|_| first == rank) {
                    say(format_args!(
                        "the engine did not serve {}, so there is nothing to compare: {why:#}",
                        kind.name()
                    ));
                }
                return Ok(ExitCode::FAILURE);
            }
            let row = table::row(kind, bytes, ranks, &timings, floor::of(team, &mut case, round_trip)?);
            let reason = confirmed?;
            if team.first_with(reason.is_some())?.is_some() {
                print(&format!("{row}  left to the host: {}", printable(&reason.unwrap_or_default())))?;
                all_served = false;
            } else {
                print(&row)?;
                speedups.extend(table::speedup(&timings));
            }
            calibration.iter_mut().for_each(|calibration| calibration.add(&case, &timings));
            wrong.iter_mut().zip(&timings).for_each(|(wrong, &timing)| *wrong |= timing == Timing::Wrong);
        }
    }

    print(match wrong {
        [true, _] => "\nSome of allround's results were wrong.",
        [false, true] => "\nSome of the host's results were wrong. All of allround's were right.",
        [false, false] => "\nAll results were right.",
    })?;
    if !speedups.is_empty() {
        let served = if all_served {
            "The engine served every call of ours."
        } else {
            "Rows left to the host are not in the mean."
        };
        print(&format!("{served}\n{}", table::mean_speedup(&speedups)))?;
    }
    calibration.map_or(Ok(()), |calibration| calibration.finish(&mut io::stdout()))?;
    Ok(if wrong[0] { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// When the reader has gone, as `head` does, all ranks get that error, which ends them quietly.
fn print(team: &Team, text: &str) -> Result<()> {
    let printed = if team.rank == 0 { writeln!(io::stdout(), "{text}") } else { Ok(()) };
    let failed = team.first_with(printed.is_err())?.is_some();
    printed?;
    if failed { Err(io::Error::from(io::ErrorKind::BrokenPipe).into()) } else { Ok(()) }
}
