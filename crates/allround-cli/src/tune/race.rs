//! Decides whether anything beats the present choice for one shape. It knows neither MPI nor a clock.
//!
//! Heats find a leader among the algorithms, and then among its parameters. The fastest of many is partly lucky, so
//! its gain counts only if a fresh pass, with the leader alone against the present choice, shows it again.

use allround_plan::rules::{Bounds, Parameters};
use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::shape::{Shape, in_whole_elements};
use allround_measure::measure::{Batch, median_and_spread};

/// A smaller gain is not worth a rule, however steady the machine.
const LEAST_GAIN: f64 = 0.05;
/// A parameter must earn this much over the algorithm's own.
const LEAST_REFINEMENT: f64 = 0.03;
const HEAT_ROUNDS: usize = 5;
/// An equal wins this many of the fresh pass's rounds once in 400 times.
const FRESH_ROUNDS: usize = 17;
const ROUNDS_TO_WIN: usize = 15;
const WARM_UP_LAPS: usize = 3;
/// Laps beside those of the first heat: about what the later heats, the fresh pass and the range's ends take.
const LATER_LAPS: usize = 150;
const SHORTEST_LAP: f64 = 0.5e-3;
const LONGEST_LAP: f64 = 50e-3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate {
    pub algorithm: &'static str,
    pub parameters: Parameters,
}

/// `None` is the present choice.
pub type Entrant = Option<Candidate>;

/// Where the laps are run. Every answer is the same on all ranks.
pub trait Track {
    /// New buffers for calls of this size. Returns the fewest calls that make a lap.
    fn prepare(&mut self, bytes: u64) -> Result<usize>;

    /// `None` if the entrant does not serve such calls.
    fn lap(&mut self, entrant: Entrant, calls: usize) -> Result<Option<Batch>>;

    fn is_out_of_time(&self) -> bool;
}

/// Who may race.
pub struct Field<'a> {
    /// What the present choice is, if that is known.
    pub incumbent: Option<Candidate>,
    pub algorithms: Vec<Candidate>,
    /// For each later heat, a leader with other values of some parameters.
    pub refinements: Vec<Refinement<'a>>,
}

pub type Refinement<'a> = Box<dyn Fn(Candidate) -> Vec<Candidate> + 'a>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    /// The times are from the fresh pass, in seconds.
    Gain {
        algorithm: String,
        parameters: [u32; 3],
        sizes: [u64; 2],
        before: f64,
        after: f64,
        noise: f64,
    },
    NoGain {
        before: f64,
    },
    /// A heat showed a gain, but the fresh pass did not.
    Unconfirmed {
        before: f64,
    },
    NotMeasured(String),
}

pub struct Race<'a, T> {
    track: &'a mut T,
    lap_seconds: f64,
    fewest_calls: usize,
    /// Those whose results were wrong.
    pub wrong: Vec<Entrant>,
}

#[derive(Clone)]
struct Runner {
    entrant: Entrant,
    calls: usize,
    times: Vec<f64>,
}

/// Why a race ends early.
enum Stop {
    Failed(anyhow::Error),
    NotMeasured(&'static str),
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

pub const OUT_OF_TIME: &str = "out of time";

impl Runner {
    fn time(&self) -> f64 {
        median_and_spread(self.times.clone()).0
    }

    /// The share by which two medians may differ without meaning anything.
    fn noise(&self, other: &Self) -> f64 {
        median_and_spread(self.times.clone()).1 + median_and_spread(other.times.clone()).1
    }

    fn beats(&self, other: &Self) -> bool {
        other.time() / self.time() - 1.0 > self.noise(other).max(LEAST_GAIN)
    }
}

impl<'a, T: Track> Race<'a, T> {
    pub fn new(track: &'a mut T) -> Self {
        Self { track, lap_seconds: 0.0, fewest_calls: 1, wrong: Vec::new() }
    }

    /// Aims to take `seconds`, but slow calls take longer.
    pub fn run(&mut self, shape: &Shape, field: &Field, seconds: f64) -> Result<Verdict> {
        let laps = (field.algorithms.len() + 1) * (HEAT_ROUNDS + 1) + LATER_LAPS;
        self.lap_seconds = (seconds / laps as f64).clamp(SHORTEST_LAP, LONGEST_LAP);
        match self.decide(shape, field) {
            Ok(verdict) => Ok(verdict),
            Err(Stop::NotMeasured(why)) => Ok(Verdict::NotMeasured(why.into())),
            Err(Stop::Failed(error)) => Err(error),
        }
    }

    fn decide(&mut self, shape: &Shape, field: &Field) -> Result<Verdict, Stop> {
        self.fewest_calls = self.track.prepare(shape.bytes)?;
        let (present, leader) = self.search(field)?;
        let Some(winner) = leader.filter(|leader| leader.beats(&present)).and_then(|leader| leader.entrant) else {
            return Ok(Verdict::NoGain { before: present.time() });
        };

        let (before, after) = self.duel(winner, shape.bytes, FRESH_ROUNDS)?;
        let wins =
            |after: &Runner| after.times.iter().zip(&before.times).filter(|(after, before)| after < before).count();
        let confirmed = after.filter(|after| after.beats(&before) && wins(after) >= ROUNDS_TO_WIN);
        let Some(after) = confirmed else { return Ok(Verdict::Unconfirmed { before: before.time() }) };
        let sizes = self.reach(winner, shape)?;
        // A rule for uneven blocks cannot name sizes, so it must hold at all of them.
        if self.wrong.contains(&Some(winner)) || shape.kind.is_uneven() && sizes != shape.sizes {
            return Ok(Verdict::Unconfirmed { before: before.time() });
        }
        let sizes = if shape.kind.is_uneven() { Bounds::ANY } else { sizes };
        let Parameters { segment, fanout, window } = winner.parameters;
        Ok(Verdict::Gain {
            algorithm: winner.algorithm.into(),
            parameters: [segment, fanout, window],
            sizes: [sizes.min, sizes.max],
            before: before.time(),
            after: after.time(),
            noise: after.noise(&before),
        })
    }

    /// The present choice and its best rival, as they did in the last heat.
    fn search(&mut self, field: &Field) -> Result<(Runner, Option<Runner>), Stop> {
        let is_new = |candidate: &Candidate| Some(*candidate) != field.incumbent;
        let fastest =
            |runners: Vec<Runner>| runners.into_iter().min_by(|one, other| one.time().total_cmp(&other.time()));
        let (mut present, rivals) = self.heat(field.algorithms.iter().copied().filter(is_new), HEAT_ROUNDS, true)?;
        let mut leader = fastest(rivals);
        for refine in &field.refinements {
            let best = leader.as_ref().and_then(|leader| leader.entrant);
            let is_ahead = leader.as_ref().is_some_and(|leader| leader.time() < present.time());
            let base = if is_ahead { best } else { field.incumbent.or(best) };
            let variants: Vec<_> =
                base.map(refine).unwrap_or_default().into_iter().filter(|it| is_new(it) && Some(*it) != best).collect();
            if !variants.is_empty() {
                let (again, rivals) = self.heat(best.into_iter().chain(variants), HEAT_ROUNDS, true)?;
                let plain = rivals.iter().find(|runner| runner.entrant == best).cloned();
                let refined = fastest(rivals);
                let is_enough = |plain: &Runner| {
                    refined.as_ref().is_none_or(|it| plain.time() < it.time() * (1.0 + LEAST_REFINEMENT))
                };
                (present, leader) = (again, plain.filter(is_enough).or(refined));
            }
        }
        Ok((present, leader))
    }

    /// The shape's range, cut back to the measured size at each end where the winner is slower.
    fn reach(&mut self, winner: Candidate, shape: &Shape) -> Result<Bounds, Stop> {
        let mut holds = |end: u64| {
            if shape.sizes == Bounds::ANY || in_whole_elements(end) == shape.bytes {
                return Ok(true);
            }
            match self.duel(winner, in_whole_elements(end), HEAT_ROUNDS) {
                Ok((before, after)) => Ok(after.is_some_and(|after| after.time() <= before.time())),
                Err(Stop::NotMeasured(_)) => Ok(false),
                Err(failure) => Err(failure),
            }
        };
        let Bounds { min, max } = shape.sizes;
        // The sizes that are measured as this one.
        let own = Bounds { min: shape.bytes, max: shape.bytes + in_whole_elements(0) - 1 }.and(shape.sizes);
        Ok(Bounds { min: if holds(min)? { min } else { own.min }, max: if holds(max)? { max } else { own.max } })
    }

    fn duel(&mut self, rival: Candidate, bytes: u64, rounds: usize) -> Result<(Runner, Option<Runner>), Stop> {
        self.fewest_calls = self.track.prepare(bytes)?;
        self.heat([rival], rounds, false).map(|(present, mut rivals)| (present, rivals.pop()))
    }

    /// Runs the present choice and its rivals in turn. Those that finish are returned.
    fn heat(
        &mut self,
        rivals: impl IntoIterator<Item = Candidate>,
        rounds: usize,
        drops_stragglers: bool,
    ) -> Result<(Runner, Vec<Runner>), Stop> {
        let mut runners = Vec::new();
        for entrant in [None].into_iter().chain(rivals.into_iter().map(Some)) {
            runners.extend(self.warm_up(entrant)?);
        }
        for round in 0..rounds {
            // Nobody always follows the same runner.
            let mut order: Vec<_> = (0..runners.len()).collect();
            if round % 2 == 1 {
                order.reverse();
            }
            for index in order {
                let runner = &mut runners[index];
                let lap = self.lap(runner, 2)?;
                runner.times.extend(lap.map(|lap| lap.in_call));
            }
            runners.retain(|runner| runner.times.len() > round);
            if drops_stragglers {
                let least = |runner: &Runner| runner.times.iter().copied().fold(f64::INFINITY, f64::min);
                let limit =
                    runners.iter().map(least).fold(f64::INFINITY, f64::min) * if round == 0 { 5.0 } else { 1.5 };
                runners.retain(|runner| runner.entrant.is_none() || least(runner) <= limit);
            }
        }
        Ok((runners.remove(0), runners))
    }

    /// Builds the entrant's plans, and finds how many calls fill a lap.
    fn warm_up(&mut self, entrant: Entrant) -> Result<Option<Runner>, Stop> {
        let mut runner = Runner { entrant, calls: self.fewest_calls, times: Vec::new() };
        for _ in 0..WARM_UP_LAPS {
            let calls = runner.calls;
            if self.lap(&mut runner, 32)?.is_none() {
                return Ok(None);
            } else if runner.calls < 2 * calls {
                break;
            }
        }
        Ok(Some(runner))
    }

    /// `None` puts a rival out. The next lap has at most `growth` times the calls, lest one lucky lap make it huge.
    fn lap(&mut self, runner: &mut Runner, growth: usize) -> Result<Option<Batch>, Stop> {
        if self.track.is_out_of_time() {
            return Err(Stop::NotMeasured(OUT_OF_TIME));
        }
        let lap = self.track.lap(runner.entrant, runner.calls)?;
        if lap.is_some_and(|lap| lap.wrong) {
            self.wrong.push(runner.entrant);
        }
        let Some(lap) = lap.filter(|lap| !lap.wrong) else {
            return if runner.entrant.is_none() {
                Err(Stop::NotMeasured("the present choice is wrong"))
            } else {
                Ok(None)
            };
        };
        let fitting = (self.lap_seconds / lap.in_all) as usize;
        runner.calls = fitting.clamp(1, growth * runner.calls).next_multiple_of(self.fewest_calls);
        Ok(Some(lap))
    }
}

impl std::fmt::Display for Candidate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", self.algorithm, self.parameters)
    }
}

impl Candidate {
    pub fn plain(algorithm: &'static str) -> Self {
        Self { algorithm, parameters: Parameters::default() }
    }

    /// The candidate with each of the values in one of its parameters.
    pub fn varied(self, values: impl IntoIterator<Item = u32>, set: fn(&mut Parameters, u32)) -> Vec<Self> {
        let with = |value| {
            let mut variant = self;
            set(&mut variant.parameters, value);
            variant
        };
        values.into_iter().map(with).collect()
    }
}
