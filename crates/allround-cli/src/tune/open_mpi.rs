//! Tunes Open MPI's coll/tuned. A communicator keeps the algorithm that was forced when it was made, so each candidate
//! gets one of its own, and all can take turns in one job.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::null_mut;

use allround_plan::Collective;
use allround_plan::rules::Parameters;
use anyhow::{Context, Result, anyhow, ensure};

use super::race::{Candidate, Entrant, Field};
use super::rank::{Site, Subject};
use allround_measure::case::Case;
use allround_measure::measure::Batch;
use allround_measure::mpi::{Collectives, Mpi, check};
use allround_rule_formats::open_mpi::Release;
use allround_rule_formats::open_mpi::catalog::{self, Algorithm};
use allround_rule_formats::open_mpi::export::Allowance;

/// For each rank. coll/tuned must outrank coll/han and the like, and follow no rules but ours.
pub const VARIABLES: [(&str, &str); 4] = [
    ("ALLROUND_OBSERVE", "1"),
    ("OMPI_MCA_coll_tuned_use_dynamic_rules", "1"),
    ("OMPI_MCA_coll_tuned_dynamic_rules_filename", ""),
    ("OMPI_MCA_coll_tuned_priority", "100"),
];

const SEGMENTS: [u32; 5] = [0, 8 << 10, 32 << 10, 128 << 10, 1 << 20];
/// What an algorithm enters the first heat with, since a pipeline without segments has no chance.
const FIRST_SEGMENT: u32 = 32 << 10;
const FANOUTS: [u32; 3] = [2, 4, 8];

pub struct OpenMpi {
    release: Release,
    allowed: Vec<Allowance>,
    host: Collectives,
    communicators: Vec<(Candidate, Collectives)>,
}

impl OpenMpi {
    pub fn new(mpi: &Mpi, allowed: &[Allowance]) -> Result<Self> {
        let version = mpi.version.strip_prefix("Open MPI ");
        let version = version.with_context(|| format!("--open-mpi needs Open MPI, but this is {}", mpi.version))?;
        let release = version.parse().map_err(|cause| anyhow!("{}: {cause}", mpi.version))?;
        // SAFETY: MPI's signature. 0 is MPI_THREAD_SINGLE.
        unsafe {
            let start: unsafe extern "C" fn(c_int, *mut c_int) -> c_int = mpi.host.function("PMPI_T_init_thread")?;
            check(start(0, &mut 0), "MPI_T_init_thread")?;
        }
        let subject = Self { release, allowed: allowed.into(), host: mpi.host, communicators: Vec::new() };
        subject
            .set(Collective::Barrier, "", 0)
            .context("coll/tuned is not loaded, or its algorithms cannot be forced")?;
        Ok(subject)
    }

    /// Writes one of the collective's control variables.
    fn set(&self, collective: Collective, suffix: &str, value: u32) -> Result<()> {
        type Handle = *mut c_void;
        let name = format!("coll_tuned_{collective}_algorithm{suffix}");
        let (text, mut index, mut handle, mut count) = (CString::new(&*name)?, 0, null_mut(), 0);
        // SAFETY: MPI's signatures, on a variable that is checked to be one value, which coll/tuned keeps in an `int`.
        unsafe {
            let find: unsafe extern "C" fn(*const c_char, *mut c_int) -> c_int =
                self.host.function("PMPI_T_cvar_get_index")?;
            let open: unsafe extern "C" fn(c_int, Handle, *mut Handle, *mut c_int) -> c_int =
                self.host.function("PMPI_T_cvar_handle_alloc")?;
            let write: unsafe extern "C" fn(Handle, *const u32) -> c_int = self.host.function("PMPI_T_cvar_write")?;
            let close: unsafe extern "C" fn(*mut Handle) -> c_int = self.host.function("PMPI_T_cvar_handle_free")?;
            check(find(text.as_ptr(), &mut index), &name)?;
            check(open(index, null_mut(), &mut handle, &mut count), &name)?;
            ensure!(count == 1, "{name} is not one number");
            check(write(handle, &value), &name)?;
            check(close(&mut handle), &name)
        }
    }

    fn communicator(&mut self, site: &Site, candidate: Candidate) -> Result<Collectives> {
        if let Some(&(_, known)) = self.communicators.iter().find(|(its, _)| *its == candidate) {
            return Ok(known);
        }
        let collective = site.shape.kind.collective();
        let algorithm = algorithm(collective, candidate);
        self.set(collective, "", algorithm.id)?;
        // Not every collective has the variables that its algorithms have no use for.
        if algorithm.segments {
            self.set(collective, "_segmentsize", candidate.parameters.segment)?;
        }
        if algorithm.fans_out {
            self.set(collective, "_chain_fanout", candidate.parameters.fanout)?;
            self.set(collective, "_tree_fanout", candidate.parameters.fanout)?;
        }
        let made = site.collectives.split(0)?;
        self.set(collective, "", 0)?;
        self.communicators.push((candidate, made));
        Ok(made)
    }

    /// Whether `rules export` would keep a rule for it.
    fn may_try(&self, algorithm: &'static Algorithm, site: &Site) -> bool {
        let is_risky = algorithm.reorders || catalog::key_can_differ(algorithm.collective);
        algorithm.since <= self.release
            && (!algorithm.needs_two_ranks() || site.team.ranks == 2)
            && (!is_risky || self.allowed.contains(&Allowance(algorithm)))
    }
}

fn algorithm(collective: Collective, candidate: Candidate) -> &'static Algorithm {
    catalog::of(collective).find(|known| known.name == candidate.algorithm).expect("candidates come from the catalogue")
}

impl Subject for OpenMpi {
    fn field<'a>(&self, site: &'a Site) -> Field<'a> {
        let (collective, bytes, ranks) = (site.shape.kind.collective(), site.shape.bytes, site.placement.ranks());
        let first = |algorithm: &Algorithm| {
            let segment = if algorithm.segments && u64::from(FIRST_SEGMENT) < bytes { FIRST_SEGMENT } else { 0 };
            let fanout = if algorithm.fans_out { FANOUTS[1] } else { 0 };
            Candidate { algorithm: algorithm.name, parameters: Parameters { segment, fanout, window: 0 } }
        };
        let segments = move |leader: Candidate| {
            let usable = |&segment: &u32| algorithm(collective, leader).segments && u64::from(segment) < bytes;
            leader.varied(SEGMENTS.into_iter().filter(usable), |parameters, segment| parameters.segment = segment)
        };
        let fanouts = move |leader: Candidate| {
            let usable = |&fanout: &u32| algorithm(collective, leader).fans_out && fanout < ranks;
            leader.varied(FANOUTS.into_iter().filter(usable), |parameters, fanout| parameters.fanout = fanout)
        };
        Field {
            incumbent: None,
            algorithms: catalog::of(collective).filter(|algorithm| self.may_try(algorithm, site)).map(first).collect(),
            refinements: vec![Box::new(segments), Box::new(fanouts)],
        }
    }

    fn batch(&mut self, site: &Site, entrant: Entrant, case: &mut Case, calls: usize) -> Result<Option<Batch>> {
        let side = entrant.map_or(Ok(site.collectives), |candidate| self.communicator(site, candidate))?;
        site.team.batch(&side, case, calls, |_| {}).map(Some)
    }

    fn tidy(&mut self) -> Result<()> {
        self.communicators.drain(..).try_for_each(|(_, communicator)| communicator.free())
    }

    /// Open MPI 4 can crash if this comes after `MPI_Finalize`.
    fn finish(&mut self) {
        // SAFETY: MPI's signature, after the matching start.
        let _ =
            unsafe { self.host.function::<unsafe extern "C" fn() -> c_int>("PMPI_T_finalize").map(|finish| finish()) };
    }
}
