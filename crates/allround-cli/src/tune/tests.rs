//! The race, on a simulated machine whose true times are known.

use std::fs;

use allround_plan::rules::{Bounds, Origin, Parameters, Rule, Scope};
use anyhow::Result;

use super::output::Output;
use super::race::{Candidate, Entrant, Field, OUT_OF_TIME, Race, Track, Verdict};
use super::shape::{Shape, sweep};
use allround_measure::case::Kind;
use allround_measure::measure::Batch;

const WRONG: f64 = -1.0;

struct Machine<F> {
    /// Microseconds for an entrant at a size, in a pass that is counted from 1.
    cost: F,
    noise: f64,
    random: fastrand::Rng,
    bytes: u64,
    pass: u32,
    seconds_left: f64,
}

impl<F: Fn(Entrant, u64, u32) -> f64> Track for Machine<F> {
    fn prepare(&mut self, bytes: u64) -> Result<usize> {
        (self.bytes, self.pass) = (bytes, self.pass + 1);
        Ok(1)
    }

    fn lap(&mut self, entrant: Entrant, calls: usize) -> Result<Option<Batch>> {
        let cost = (self.cost)(entrant, self.bytes, self.pass);
        let in_call = cost.abs() * 1e-6 * (1.0 + self.noise * self.random.f64());
        self.seconds_left -= in_call * calls as f64;
        Ok(Some(Batch { in_call, in_all: in_call, wrong: cost == WRONG }))
    }

    fn is_out_of_time(&self) -> bool {
        self.seconds_left <= 0.0
    }
}

/// The verdict on four algorithms at 1 KiB, those that were wrong, and the time that it took out of 2 seconds.
fn race(seed: u64, noise: f64, cost: impl Fn(Entrant, u64, u32) -> f64) -> (Verdict, Vec<Entrant>, f64) {
    let random = fastrand::Rng::with_seed(seed);
    let mut machine = Machine { cost, noise, random, bytes: 0, pass: 0, seconds_left: 2.0 };
    let segments = |leader: Candidate| leader.varied([64, 256], |parameters, segment| parameters.segment = segment);
    let field = Field {
        incumbent: Some(Candidate::plain("present")),
        algorithms: ["present", "a", "b", "c", "d"].map(Candidate::plain).into(),
        refinements: vec![Box::new(segments)],
    };
    let mut race = Race::new(&mut machine);
    let verdict = race.run(&sweep(&[Kind::Bcast], Some(&"1K".parse().unwrap()))[0], &field, 1.0).unwrap();
    (verdict, race.wrong, 2.0 - machine.seconds_left)
}

fn is(entrant: Entrant, text: &str) -> bool {
    entrant.is_some_and(|candidate| candidate.to_string().starts_with(text))
}

fn rule(verdict: &Verdict) -> Option<(&str, u32, [u64; 2])> {
    let Verdict::Gain { algorithm, parameters, sizes, .. } = verdict else { return None };
    Some((algorithm, parameters[0], *sizes))
}

#[test]
fn noise_alone_makes_no_rule() {
    for seed in 0..300 {
        let (verdict, ..) = race(seed, [0.05, 0.5, 3.0][seed as usize % 3], |_, _, _| 10.0);
        assert_eq!(rule(&verdict), None, "{seed}");
    }
}

#[test]
fn a_real_gain_is_found_with_its_parameters_within_the_time() {
    for seed in 0..50 {
        let (verdict, _, seconds) = race(seed, 0.1, |entrant, _, _| {
            if is(entrant, "c, segment 256") {
                5.0
            } else if is(entrant, "c") {
                7.0
            } else {
                10.0
            }
        });
        assert_eq!(rule(&verdict), Some(("c", 256, [512, 2047])));
        assert!(seconds < 1.0, "{seconds}");
    }
    let (verdict, ..) = race(0, 0.1, |entrant, _, _| {
        if is(entrant, "present, segment 64") {
            5.0
        } else if entrant.is_none() {
            10.0
        } else {
            20.0
        }
    });
    assert_eq!(rule(&verdict), Some(("present", 64, [512, 2047])));
}

#[test]
fn a_gain_must_be_worth_a_rule_and_repeat() {
    assert!(matches!(
        race(0, 0.0, |entrant, _, _| if is(entrant, "a") { 9.7 } else { 10.0 }).0,
        Verdict::NoGain { .. }
    ));
    let (verdict, ..) = race(0, 0.1, |entrant, _, pass| if is(entrant, "a") && pass == 1 { 5.0 } else { 10.0 });
    assert!(matches!(verdict, Verdict::Unconfirmed { .. }));
}

#[test]
fn a_rule_stops_short_of_sizes_at_which_it_loses() {
    let (verdict, ..) = race(0, 0.0, |entrant, bytes, _| if is(entrant, "a") { bytes as f64 / 150.0 } else { 10.0 });
    assert_eq!(rule(&verdict), Some(("a", 0, [512, 1031])));
}

#[test]
fn a_wrong_algorithm_never_wins() {
    let (verdict, wrong, _) = race(0, 0.0, |entrant, _, _| {
        if is(entrant, "a") {
            WRONG
        } else if is(entrant, "b") {
            5.0
        } else {
            10.0
        }
    });
    assert_eq!((rule(&verdict).unwrap().0, wrong), ("b", vec![Some(Candidate::plain("a"))]));
    let at_the_end = |entrant, bytes, _| {
        if !is(entrant, "a") {
            10.0
        } else if bytes > 1024 {
            WRONG
        } else {
            5.0
        }
    };
    assert_eq!(rule(&race(0, 0.0, at_the_end).0), None);
}

#[test]
fn slow_calls_stop_at_the_deadline() {
    let (verdict, _, seconds) = race(0, 0.0, |_, _, _| 300_000.0);
    assert_eq!((verdict, seconds < 2.31), (Verdict::NotMeasured(OUT_OF_TIME.into()), true));
}

#[test]
fn the_usual_sizes_leave_no_gap() {
    let shapes = sweep(&[Kind::Allreduce], None);
    assert_eq!((shapes[0].sizes.min, shapes[1].sizes, shapes.len()), (0, Bounds { min: 16, max: 63 }, 11));
    assert!(shapes.array_windows().all(|[low, high]| low.sizes.max + 1 == high.sizes.min));
    assert!(shapes.iter().all(|shape| shape.to_string().parse::<Shape>().as_ref() == Ok(shape)));
}

#[test]
fn new_rules_go_before_the_old_text() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rules.toml");
    let (head, old) =
        ("# Ours\nformat = 1\n", "# Slow switch\n[[rule]]\ncollective = 'all'\nalgorithm = 'host' # for now\n");
    fs::write(&path, format!("{head}\n{old}")).unwrap();
    let (collective, parameters, origin) = (Kind::Bcast.collective(), Parameters::default(), Origin::default());
    let rule = Rule { collective, scope: Scope::ANY, algorithm: "binary".into(), parameters, origin };
    Output::open(path.clone(), false).unwrap().add(rule).unwrap();
    let new = "[[rule]]\ncollective = \"bcast\"\nalgorithm = \"binary\"\n";
    assert_eq!(fs::read_to_string(&path).unwrap(), format!("{head}\n{new}\n{old}"));

    for other in ["my notes", "rule = [{ collective = 'bcast', algorithm = 'host' }]"] {
        fs::write(&path, other).unwrap();
        assert!(Output::open(path.clone(), false).is_err());
    }
    assert!(Output::open(folder.path().join("absent/rules.toml"), false).is_err());
}
