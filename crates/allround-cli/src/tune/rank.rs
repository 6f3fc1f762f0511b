//! What each rank of the tuner does.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Instant;

use allround_plan::{Place, Placement};
use anyhow::Result;

use super::Arguments;
use super::engine::Engine;
use super::open_mpi::OpenMpi;
use super::progress::{MARK, Report};
use super::race::{Entrant, Field, OUT_OF_TIME, Race, Track, Verdict};
use super::shape::Shape;
use crate::bench::hosted::Member;
use crate::say;
use allround_measure::case::{Case, ELEMENT, Sizes, heap_memory};
use allround_measure::measure::{Batch, Team};
use allround_measure::mpi::Collectives;

/// One shape on the ranks that measure it.
pub struct Site<'a> {
    pub shape: &'a Shape,
    pub placement: Placement,
    /// With the present choice as its one side.
    pub team: Team<'a>,
    pub collectives: Collectives,
}

/// Whose algorithms are tuned.
pub trait Subject {
    fn field<'a>(&self, site: &'a Site) -> Field<'a>;

    /// `None` if the entrant does not serve the case.
    fn batch(&mut self, site: &Site, entrant: Entrant, case: &mut Case, calls: usize) -> Result<Option<Batch>>;

    /// Gives up what the site's entrants held.
    fn tidy(&mut self) -> Result<()> {
        Ok(())
    }

    fn finish(&mut self) {}
}

/// The time left, on which the ranks agree.
#[derive(Clone, Copy)]
struct Clock {
    began: Instant,
    budget: f64,
    left: f64,
}

impl Clock {
    fn agree(&mut self, team: &Team) -> Result<()> {
        let spent =
            team.exchange([self.began.elapsed().as_secs_f64()])?.into_iter().fold(0.0, |most, [its]| its.max(most));
        self.left = self.budget - spent;
        Ok(())
    }
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let member = arguments.hosted.join()?;
    let code = measure_all(arguments, &member)?;
    arguments.hosted.leave(member);
    Ok(code)
}

fn measure_all(arguments: &Arguments, member: &Member) -> Result<ExitCode> {
    let mpi = &member.mpi;
    let collectives = if arguments.open_mpi { mpi.host } else { mpi.ours };
    let world = Team { rank: mpi.rank, ranks: mpi.ranks, sides: vec![&collectives] };
    let subject: Result<Box<dyn Subject>> = match arguments.open_mpi {
        _ if mpi.ranks < 2 => Err(anyhow::anyhow!("the launcher must start at least 2 ranks")),
        true => OpenMpi::new(mpi, &arguments.allow).map(|subject| Box::new(subject) as _),
        false => Engine::new(mpi).map(|subject| Box::new(subject) as _),
    };
    if let Some(first) = world.first_with(subject.is_err())? {
        if let Some(error) = subject.err().filter(|_| first == world.rank) {
            say(format_args!("nothing can be tuned: {error:#}"));
        }
        return Ok(ExitCode::FAILURE);
    }
    let mut subject = subject?;

    let nodes = placement(&world)?.nodes();
    let crowded = world.first_with(world.is_crowded()?)?.is_some();
    tell(&world, &Report::Started { host: mpi.version.clone(), ranks: world.ranks, nodes, crowded })?;
    let budget = arguments.time.as_secs_f64();
    let mut clock = Clock { began: Instant::now(), budget, left: budget };
    for (index, shape) in arguments.shapes.iter().enumerate() {
        clock.agree(&world)?;
        let ranks = if shape.ranks == 0 { world.ranks } else { shape.ranks };
        if let Some(why) = obstacle(&world, shape, ranks, clock, member.neighbours)? {
            let (verdict, wrong) = (Verdict::NotMeasured(why), Vec::new());
            tell(&world, &Report::Measured { index, ranks, nodes, present: String::new(), verdict, wrong })?;
            continue;
        }
        let stride = shape.stride.min((world.ranks - 1) / (ranks - 1));
        let takes_part = world.rank.is_multiple_of(stride) && world.rank / stride < ranks;
        let collectives = collectives.split(takes_part.into())?;
        if takes_part {
            let team = Team { rank: world.rank / stride, ranks, sides: vec![&collectives] };
            let site = Site { shape, placement: placement(&team)?, team, collectives };
            let share = clock.left / (arguments.shapes.len() - index) as f64;
            tell(&site.team, &measure(index, &site, &mut *subject, clock, share)?)?;
        }
        collectives.free()?;
    }
    subject.finish();
    Ok(ExitCode::SUCCESS)
}

fn placement(team: &Team) -> Result<Placement> {
    Ok(Placement::new(team.nodes()?.into_iter().map(Place::on)))
}

/// Why the shape cannot be measured.
fn obstacle(world: &Team, shape: &Shape, ranks: usize, clock: Clock, neighbours: usize) -> Result<Option<String>> {
    if clock.left <= 0.0 {
        return Ok(Some(OUT_OF_TIME.into()));
    } else if ranks > world.ranks || ranks < 2 {
        return Ok(Some(format!("the launcher starts only {} ranks", world.ranks)));
    }
    let blocks = if shape.kind.collective().is_vector() { 1 } else { ranks };
    let largest = if shape.kind.is_uneven() { shape.sizes.max } else { shape.bytes };
    // Twice for the end of the range, and twice again for an algorithm's own copies.
    let needed = Sizes(vec![(largest as usize).saturating_mul(4 * blocks).min(1 << 44)]);
    Ok(world.first_with(needed.check_fit(neighbours).is_err())?.map(|_| "too large for a node's memory".into()))
}

fn measure(index: usize, site: &Site, subject: &mut dyn Subject, clock: Clock, seconds: f64) -> Result<Report> {
    let field = subject.field(site);
    let name = |entrant: Entrant| entrant.or(field.incumbent).map_or("Open MPI's choice".into(), |it| it.to_string());
    let mut trials = Trials { site, subject, clock, case: None };
    let mut race = Race::new(&mut trials);
    let verdict = if field.algorithms.is_empty() {
        Verdict::NotMeasured("no algorithm is safe without --allow".into())
    } else {
        race.run(site.shape, &field, seconds)?
    };
    let wrong = race.wrong.into_iter().map(name).collect();
    trials.subject.tidy()?;
    Ok(Report::Measured {
        index,
        ranks: site.team.ranks,
        nodes: site.placement.nodes(),
        present: name(None),
        verdict,
        wrong,
    })
}

fn tell(team: &Team, report: &Report) -> Result<()> {
    if team.rank == 0 {
        io::stdout().write_all(format!("{MARK}{}\n", serde_json::to_string(report)?).as_bytes())?;
    }
    Ok(())
}

struct Trials<'a> {
    site: &'a Site<'a>,
    subject: &'a mut dyn Subject,
    clock: Clock,
    case: Option<Case>,
}

impl Track for Trials<'_> {
    fn prepare(&mut self, bytes: u64) -> Result<usize> {
        let Site { shape, team, .. } = self.site;
        // The old buffers go last, so that the new ones are other memory.
        let counts = (bytes as usize / ELEMENT, &shape.weights);
        Ok(self
            .case
            .insert(Case::in_memory_from(heap_memory, shape.kind, counts, team.rank, team.ranks)?)
            .fewest_calls())
    }

    fn lap(&mut self, entrant: Entrant, calls: usize) -> Result<Option<Batch>> {
        let case = self.case.as_mut().expect("a race prepares before it runs");
        let batch = self.subject.batch(self.site, entrant, case, calls)?;
        self.clock.agree(&self.site.team)?;
        Ok(batch)
    }

    fn is_out_of_time(&self) -> bool {
        self.clock.left <= 0.0
    }
}
