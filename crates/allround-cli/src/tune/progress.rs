//! Hears the ranks' reports, keeps their rules, and shows how far they are.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;

use allround_plan::rules::{Bounds, Origin, Parameters, Rule, Scope, Unit};
use allround_report::output::summary::quoted;
use allround_report::printable;
use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use serde::{Deserialize, Serialize};

use super::output::Output;
use super::race::{OUT_OF_TIME, Verdict};
use super::shape::Shape;
use crate::say;

/// Starts a report within a line, which a launcher may have put a label before.
pub const MARK: &str = "allround-tune ";

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Started {
        host: String,
        ranks: usize,
        nodes: u32,
        crowded: bool,
    },
    /// `wrong` names the entrants that gave wrong results.
    Measured {
        index: usize,
        ranks: usize,
        nodes: u32,
        present: String,
        verdict: Verdict,
        wrong: Vec<String>,
    },
}

pub struct Progress {
    shapes: Vec<Shape>,
    output: Output,
    /// Standard output as it was before the launcher started.
    table: File,
    bar: ProgressBar,
    verdicts: Vec<(usize, Verdict)>,
    any_wrong: bool,
}

impl Progress {
    pub fn new(shapes: Vec<Shape>, output: Output) -> Result<Self> {
        let style = ProgressStyle::with_template("{bar:30} {pos} of {len} shapes, {elapsed} {msg}")?;
        let bar = ProgressBar::new(shapes.len() as u64).with_style(style);
        let table = io::stdout().as_fd().try_clone_to_owned()?.into();
        Ok(Self { shapes, output, table, bar, verdicts: Vec::new(), any_wrong: false })
    }

    /// Takes one line of the launcher's standard output.
    pub fn hear(&mut self, line: &str) {
        match line.split_once(MARK).and_then(|(_, report)| serde_json::from_str(report).ok()) {
            None => self.bar.suspend(|| _ = writeln!(io::stderr(), "{}", printable(line))),
            Some(Report::Started { host, ranks, nodes, crowded }) => {
                self.print(format!("Host: {host}. Ranks: {ranks}. Nodes: {nodes}. Data: f64, summed."));
                if crowded {
                    self.print("Some ranks share a CPU, so the rules will suit only jobs that are as crowded.".into());
                }
                self.print(String::new());
                self.print(row(["collective", "ranks", "bytes", "before us", "after us", "gain", "noise"], "choice"));
            }
            Some(Report::Measured { index, ranks, nodes, present, verdict, wrong }) if index < self.shapes.len() => {
                let Shape { kind, bytes, .. } = self.shapes[index];
                for entrant in wrong {
                    self.any_wrong = true;
                    self.warn(format!(
                        "{entrant} gave a wrong {} of about {bytes} bytes on {ranks} ranks",
                        kind.name()
                    ));
                }
                self.keep(index, ranks, nodes, &verdict);
                self.show(index, ranks, &present, &verdict);
                self.verdicts.push((index, verdict));
            }
            Some(Report::Measured { .. }) => {}
        }
        self.advance();
    }

    fn advance(&self) {
        let (done, all) = (self.verdicts.len(), self.shapes.len());
        let next = self.shapes.get(done).map(|next| format!("{} of {} bytes", next.kind.name(), next.bytes));
        if self.bar.is_hidden() && done as u64 > self.bar.position() && done.is_multiple_of(10) {
            say(format_args!("{done} of {all} shapes done"));
        }
        self.bar.set_position(done as u64);
        self.bar.set_message(next.unwrap_or_default());
    }

    fn keep(&mut self, index: usize, ranks: usize, nodes: u32, verdict: &Verdict) {
        let &Verdict::Gain {
            ref algorithm,
            parameters: [segment, fanout, window],
            sizes: [min, max],
            before,
            after,
            ..
        } = verdict
        else {
            return;
        };
        let Shape { kind, bytes, .. } = self.shapes[index];
        let (ranks, nodes) = (Bounds::exactly(ranks as u64), Bounds::exactly(nodes.into()));
        let note = format!("tuned at {bytes} bytes: from {} to {} us", microseconds(before), microseconds(after));
        let rule = Rule {
            collective: kind.collective(),
            scope: Scope { ranks, nodes, size: Bounds { min, max }, ..Scope::ANY },
            algorithm: algorithm.clone(),
            parameters: Parameters { segment, fanout, window },
            origin: Origin { note, ..Origin::default() },
        };
        // The rule is not lost: each later save tries again, and the last one's failure is the command's.
        if let Err(error) = self.output.add(rule) {
            self.warn(format!("{error:#}"));
        }
    }

    fn show(&mut self, index: usize, ranks: usize, present: &str, verdict: &Verdict) {
        let Shape { kind, bytes, .. } = self.shapes[index];
        let none = || String::from("-");
        let ([before, after, gain, noise], choice) = match *verdict {
            Verdict::Gain { ref algorithm, parameters: [segment, fanout, window], before, after, noise, .. } => (
                [
                    microseconds(before),
                    microseconds(after),
                    format!("{:.2}x", before / after),
                    format!("{:.0}%", noise * 100.0),
                ],
                format!("{algorithm}{} (was {present})", Parameters { segment, fanout, window }),
            ),
            Verdict::NoGain { before } => {
                ([microseconds(before), none(), none(), none()], format!("no gain over {present}"))
            }
            Verdict::Unconfirmed { before } => {
                ([microseconds(before), none(), none(), none()], format!("no gain over {present} in the fresh pass"))
            }
            Verdict::NotMeasured(ref why) if why == OUT_OF_TIME => return,
            Verdict::NotMeasured(ref why) => ([none(), none(), none(), none()], format!("not measured: {why}")),
        };
        self.print(row(
            [kind.name(), &ranks.to_string(), &Unit::Bytes.show(bytes), &before, &after, &gain, &noise],
            &choice,
        ));
    }

    /// `ended_well` is whether the launcher did.
    pub fn conclude(&mut self, ended_well: bool) -> Result<ExitCode> {
        self.bar.finish_and_clear();
        let (heard, all) = (self.verdicts.len(), self.shapes.len());
        if heard == 0 && ended_well {
            bail!("no rank reported; give a launcher without a program, which passes on its ranks' standard output");
        } else if heard == 0 {
            return Ok(ExitCode::FAILURE);
        }
        self.output.finish()?;
        let late = self
            .verdicts
            .iter()
            .filter(|(_, it)| matches!(it, Verdict::NotMeasured(why) if why == OUT_OF_TIME))
            .count();
        self.print(String::new());
        if heard < all {
            self.print(format!(
                "Interrupted after {heard} of {all} shapes. Running it again builds on the rules so far."
            ));
        } else if late > 0 {
            self.print(format!(
                "The time ran out before {late} of {all} shapes; give a longer --time, or fewer shapes."
            ));
        }
        self.summarize();
        Ok(if self.any_wrong || heard < all { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }

    fn summarize(&mut self) {
        let gain = |(index, verdict): &(usize, Verdict)| match *verdict {
            Verdict::Gain { before, after, .. } => Some((before / after, (before - after) * self.shapes[*index].calls)),
            _ => None,
        };
        let gains: Vec<_> = self.verdicts.iter().filter_map(gain).collect();
        let measured = self.verdicts.iter().filter(|(_, verdict)| !matches!(verdict, Verdict::NotMeasured(_))).count();
        let path = quoted(&self.output.path.to_string_lossy());
        if measured == 0 {
            return self.print(format!("Nothing was measured, so {path} has no new rule."));
        } else if gains.is_empty() {
            return self.print(format!("No gain beyond the noise, so {path} has no new rule."));
        }
        let mean = (gains.iter().map(|(gain, _)| gain.ln()).sum::<f64>() / gains.len() as f64).exp();
        self.print(format!(
            "A gain in {} of {measured} shapes measured: {mean:.2}x on those (geometric mean).",
            gains.len()
        ));
        let saved: f64 = gains.iter().map(|(_, saved)| saved).sum();
        if saved > 0.0 {
            self.print(format!("That is about {:.1} ms for each rank on the recorded calls.", saved * 1e3));
        }
        self.print(if self.output.is_for_open_mpi {
            format!("Next: allround rules export {path} --release RELEASE, with the same --allow")
        } else {
            format!("Next: allround run --rules {path} -- ...")
        });
    }

    /// A reader that has gone is no reason to stop measuring.
    fn print(&mut self, line: String) {
        self.bar.suspend(|| _ = writeln!(self.table, "{}", printable(&line)));
    }

    fn warn(&self, text: String) {
        self.bar.suspend(|| say(text));
    }
}

fn row([collective, ranks, bytes, before, after, gain, noise]: [&str; 7], choice: &str) -> String {
    format!("{collective:20} {ranks:>5} {bytes:>8} {before:>11} {after:>11} {gain:>7} {noise:>5}  {choice}")
}

fn microseconds(seconds: f64) -> String {
    format!("{:.3}", seconds * 1e6)
}
