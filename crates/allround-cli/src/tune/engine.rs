//! Tunes the engine. A candidate is a rule put on trial in the preloaded library, so it is timed as a job would run it.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_int};

use allround_plan::rules::{Bounds, Origin, Parameters, Rule, RuleFile, Scope};
use allround_plan::{Algorithm, Choice, Query, Rules, Target};
use anyhow::{Context, Result, anyhow, ensure};

use super::race::{Candidate, Entrant, Field};
use super::rank::{Site, Subject};
use allround_measure::blocks::Counts;
use allround_measure::case::{Case, Kind};
use allround_measure::measure::{Batch, Side};
use allround_measure::mpi::{Collectives, Mpi};

const SEGMENTS: [u32; 5] = [4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20];
const FANOUTS: [u32; 4] = [2, 4, 8, 16];
const WINDOWS: [u32; 3] = [2, 8, 32];
/// Smaller calls are over before a window matters.
const WINDOWED_BYTES: u64 = 64 << 10;

pub struct Engine {
    try_rule: unsafe extern "C" fn(*const c_char) -> c_int,
    no_rule: CString,
    /// The library's own, which are to be beaten.
    rules: Rules,
}

impl Engine {
    pub fn new(mpi: &Mpi) -> Result<Self> {
        // SAFETY: the signature that our library gives this name.
        let try_rule = unsafe { mpi.ours.function("MPIX_Allround_try_rule") };
        let try_rule = try_rule.ok().context("the preloaded library is not this allround's")?;
        let engine = Self {
            try_rule,
            no_rule: CString::new(RuleFile::default().to_string())?,
            rules: crate::rules::in_force(false)?,
        };
        // With the engine off, every candidate would be the host.
        engine.put_on_trial(c"[[rule]]\ncollective = 'barrier'\nalgorithm = 'host'");
        mpi.ours.call(Kind::Barrier, &[], &mut [], &0.into(), 0)?;
        ensure!(engine.put_on_trial(&engine.no_rule) == 1, "the engine does not serve this job");
        Ok(engine)
    }

    /// 1 if the rule before served a call.
    fn put_on_trial(&self, rule: &CStr) -> c_int {
        // SAFETY: it is a C string, and all ranks of the communicator do this between the same two calls.
        unsafe { (self.try_rule)(rule.as_ptr()) }
    }
}

/// The collectives while a rule is on trial.
struct Trial<'a> {
    engine: &'a Engine,
    collectives: Collectives,
    served: Cell<bool>,
}

impl Side for Trial<'_> {
    fn call(&self, kind: Kind, input: &[f64], output: &mut [f64], counts: &Counts, root: usize) -> Result<()> {
        self.collectives.call(kind, input, output, counts, root)
    }

    fn rest(&self) {
        self.served.set(self.engine.put_on_trial(&self.engine.no_rule) == 1);
    }
}

impl Subject for Engine {
    fn field<'a>(&self, site: &'a Site) -> Field<'a> {
        let (collective, bytes) = (site.shape.kind.collective(), site.shape.bytes);
        let common_size = if collective.has_common_size() { bytes } else { 0 };
        let query = Query {
            reproducible: self.rules.is_reproducible(),
            ..Query::new(collective, 0, common_size).on(&site.placement)
        };
        let &Choice { target, segment, fanout, window, .. } = self.rules.choose(&query);
        let algorithm = move |candidate: Candidate| Target::named(collective, candidate.algorithm).ok()?.algorithm();
        let segments = move |leader: Candidate| {
            let smaller =
                SEGMENTS.into_iter().filter(|&segment| algorithm(leader).is_some() && u64::from(segment) < bytes);
            leader.varied(smaller, |parameters, segment| parameters.segment = segment)
        };
        let fanouts = move |leader: Candidate| {
            let fanouts = algorithm(leader).map(|algorithm| distinct_fanouts(algorithm, site)).unwrap_or_default();
            leader.varied(fanouts, |parameters, fanout| parameters.fanout = fanout)
        };
        let windows = move |leader: Candidate| {
            let matters = bytes >= WINDOWED_BYTES && algorithm(leader).is_some_and(|algorithm| algorithm.pipelined);
            leader.varied(WINDOWS.into_iter().filter(|_| matters), |parameters, window| parameters.window = window)
        };
        Field {
            incumbent: Some(Candidate { algorithm: target.name(), parameters: Parameters { segment, fanout, window } }),
            algorithms: Target::all(collective)
                .filter(|it| it.fits(&query))
                .map(|it| Candidate::plain(it.name()))
                .collect(),
            refinements: vec![Box::new(fanouts), Box::new(segments), Box::new(windows)],
        }
    }

    fn batch(&mut self, site: &Site, entrant: Entrant, case: &mut Case, calls: usize) -> Result<Option<Batch>> {
        if let Some(Candidate { algorithm, parameters }) = entrant {
            let collective = case.kind.collective();
            let algorithm = Target::named(collective, algorithm).map_err(|cause| anyhow!(cause))?;
            // As in the rule that would be written, so that none is written which would not apply.
            let [ranks, nodes] =
                [site.placement.ranks(), site.placement.nodes()].map(|count| Bounds::exactly(count.into()));
            let rule = Rule {
                collective,
                scope: Scope { ranks, nodes, ..Scope::ANY },
                algorithm,
                parameters,
                origin: Origin::default(),
            };
            self.put_on_trial(&CString::new(RuleFile { rules: vec![rule], ..RuleFile::default() }.to_string())?);
        }
        let trial = Trial { engine: self, collectives: site.collectives, served: Cell::new(false) };
        let batch = site.team.batch(&trial, case, calls, |_| {})?;
        let missed = site.team.first_with(entrant.is_some() && !trial.served.get())?;
        Ok(missed.is_none().then_some(batch))
    }
}

/// Those that give the first rank another plan than the default, and than each other.
fn distinct_fanouts(algorithm: &Algorithm, site: &Site) -> Vec<u32> {
    let shape = allround_plan::Shape::new(site.shape.kind.collective(), site.placement.ranks(), 0);
    let plan = |fanout| algorithm.plan(&allround_plan::Shape { fanout, placement: Some(&site.placement), ..shape });
    let mut seen = vec![plan(0)];
    let is_new = |&fanout: &u32| {
        let plan = plan(fanout);
        let is_new = !seen.contains(&plan);
        seen.push(plan);
        is_new
    };
    FANOUTS.into_iter().filter(is_new).collect()
}
