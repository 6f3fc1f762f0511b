//! Plans that the verifier must reject: right ones, each spoilt in one way.

use allround_plan::Area::{Input, Output, Scratch};
use allround_plan::Collective::{self, *};
use allround_plan::FlawKind::{self, *};
use allround_plan::{Action, Flaw, Link, Order, Plan, Shape, Source, Span, Step, verify};

use crate::{named, plans, shapes};

struct Case {
    shapes: Vec<Shape<'static>>,
    plans: Vec<Plan>,
}

impl Case {
    fn new(collective: Collective, name: &str, ranks: u32) -> Self {
        Self::of(name, shapes(collective, ranks, 0, |_| false))
    }

    fn in_place(collective: Collective, name: &str, ranks: u32) -> Self {
        Self::of(name, shapes(collective, ranks, 0, |_| true))
    }

    fn of(name: &str, shapes: Vec<Shape<'static>>) -> Self {
        let case = Self { plans: plans(named(shapes[0].collective, name), &shapes), shapes };
        case.verify().expect("it is right until it is spoilt");
        case
    }

    /// On three ranks: send the input to both peers, then reduce three operands.
    fn allreduce() -> Self {
        Self::new(Allreduce, "direct", 3)
    }

    /// The same plans, offered for another collective.
    fn serving(mut self, collective: Collective) -> Self {
        self.shapes.iter_mut().for_each(|shape| shape.collective = collective);
        self
    }

    fn send(&mut self, rank: usize, step: usize) -> (&mut Span, &mut Vec<Link>) {
        let Action::Send { from, to } = &mut self.plans[rank].steps[step].action else { panic!("not a send") };
        (from, to)
    }

    fn fill(&mut self, rank: usize, step: usize) -> (&mut Span, &mut Vec<Source>) {
        let Action::Fill { into, from } = &mut self.plans[rank].steps[step].action else { panic!("not a fill") };
        (into, from)
    }

    fn append(&mut self, rank: usize, into: Span, from: Source) {
        self.plans[rank].steps.push(Step {
            action: Action::Fill { into, from: vec![from] },
            after: vec![],
            lendable: false,
        });
    }

    fn verify(&self) -> Result<Order, Flaw> {
        verify(&self.shapes, &self.plans)
    }

    #[track_caller]
    fn rejects<T>(mut self, kind: FlawKind, spoil: impl FnOnce(&mut Self) -> T) {
        spoil(&mut self);
        let flaw = self.verify().expect_err("the spoilt plans passed");
        assert_eq!(flaw.kind, kind, "{flaw}");
    }
}

fn remote(peer: u32, stream: u16) -> Source {
    Source::Remote(Link { peer, stream })
}

#[test]
fn a_send_to_itself_to_nobody_to_no_such_rank_or_twice_to_one() {
    Case::allreduce().rejects(Malformed, |case| case.send(0, 0).1[0].peer = 0);
    Case::allreduce().rejects(Malformed, |case| case.send(0, 0).1.clear());
    Case::allreduce().rejects(Malformed, |case| case.send(0, 0).1[0].peer = 3);
    Case::allreduce().rejects(Malformed, |case| case.send(0, 0).1.push(Link { peer: 1, stream: 1 }));
}

#[test]
fn a_fill_from_nothing_twice_from_one_peer_or_from_part_of_its_target() {
    Case::allreduce().rejects(Malformed, |case| case.fill(0, 1).1.clear());
    Case::allreduce().rejects(Malformed, |case| case.fill(0, 1).1.push(remote(1, 1)));
    Case::new(Allgather, "bruck", 4)
        .rejects(Malformed, |case| case.append(0, Output.blocks(0..2), Source::Local(Output.blocks(1..3))));
}

#[test]
fn a_span_of_no_blocks() {
    Case::allreduce().rejects(Malformed, |case| case.send(0, 0).0.count = 0);
}

#[test]
fn an_edge_to_a_later_step_or_between_other_spans() {
    Case::in_place(Allreduce, "direct", 2).rejects(Malformed, |case| case.plans[0].steps[1].after[0].step = 1);
    Case::in_place(Allreduce, "direct", 2).rejects(Malformed, |case| case.plans[0].steps[1].after[0].theirs.count = 2);
}

#[test]
fn blocks_that_are_not_there() {
    Case::allreduce().rejects(OutOfBounds, |case| case.send(0, 0).0.first = 1);
    Case::allreduce().rejects(OutOfBounds, |case| case.send(0, 0).0.area = Scratch(0));
    Case::allreduce().rejects(OutOfBounds, |case| case.shapes[1].in_place = true);
    Case::new(Reduce, "linear", 2)
        .rejects(OutOfBounds, |case| case.append(1, Output.block(0), Source::Local(Input.block(0))));
}

#[test]
fn scratch_for_lengths_that_only_the_root_knows() {
    Case::new(Gather, "binomial", 4).serving(Gatherv).rejects(OutOfBounds, |_| ());
}

#[test]
fn ranks_that_split_differently_or_split_what_is_no_vector() {
    Case::allreduce().rejects(Inconsistent, |case| case.plans[2].split = 2);
    Case::allreduce().rejects(Inconsistent, |case| case.plans[2].pipelined = false);
    Case::new(Alltoall, "direct", 1).rejects(Inconsistent, |case| case.plans[0].split = 2);
    Case::new(Barrier, "direct", 1).rejects(Inconsistent, |case| case.plans[0].split = 2);
}

#[test]
fn a_write_to_the_input_or_to_what_must_stay_untouched() {
    Case::allreduce().rejects(ForbiddenWrite, |case| *case.fill(0, 1).0 = Input.block(0));
    Case::new(Exscan, "radix8", 2)
        .rejects(ForbiddenWrite, |case| case.append(0, Output.block(0), Source::Local(Input.block(0))));
    Case::new(Bcast, "linear", 2).rejects(ForbiddenWrite, |case| case.append(0, Output.block(0), remote(1, 0)));
}

#[test]
fn a_read_before_the_write() {
    Case::allreduce().rejects(UnwrittenRead, |case| case.fill(0, 1).1[0] = Source::Local(Output.block(0)));
}

#[test]
fn blocks_that_may_differ_in_length() {
    Case::new(Allreduce, "reduce_scatter_allgather", 3).rejects(LengthMismatch, |case| case.send(0, 0).0.first = 2);
    Case::new(Alltoall, "bruck", 4).serving(Alltoallv).rejects(LengthMismatch, |_| ());
    Case::new(Gather, "binomial", 4).rejects(LengthMismatch, |case| *case.fill(0, 2).0 = Output.block(2));
}

#[test]
fn a_message_never_sent_never_received_received_twice_or_misnumbered() {
    Case::allreduce().rejects(Unmatched, |case| case.send(0, 0).1.pop());
    Case::allreduce().rejects(Unmatched, |case| case.fill(0, 1).1.pop());
    Case::allreduce().rejects(Unmatched, |case| {
        case.plans[0].scratch.push(Input.block(0));
        case.append(0, Scratch(0).block(0), remote(1, 0));
    });
    Case::allreduce().rejects(Unmatched, |case| {
        case.send(0, 0).1[0].stream = 1;
        case.fill(1, 1).1[0] = remote(0, 1);
    });
}

#[test]
fn ranks_that_all_receive_first() {
    Case::allreduce().rejects(Deadlock, |case| case.plans.iter_mut().for_each(|plan| plan.steps.reverse()));
}

#[test]
fn a_missing_edge_for_each_kind_of_conflict() {
    // A write after a read, a read after a write, and a write after a write.
    Case::in_place(Allreduce, "direct", 2).rejects(Race, |case| case.plans[0].steps[1].after.clear());
    Case::new(Bcast, "pipeline", 3).rejects(Race, |case| case.plans[1].steps[1].after.clear());
    Case::allreduce().rejects(Race, |case| case.append(0, Output.block(0), Source::Local(Input.block(0))));
}

#[test]
fn an_edge_that_covers_only_some_of_the_blocks() {
    Case::new(Gather, "binomial", 4).rejects(Race, |case| case.plans[2].steps[2].after.remove(0));
}

#[test]
fn lending_what_is_overwritten() {
    Case::in_place(Allreduce, "direct", 2).rejects(FalselyLendable, |case| case.plans[0].steps[0].lendable = true);
}

#[test]
fn a_pipeline_with_wide_spans() {
    Case::new(Gather, "binomial", 4)
        .rejects(FalselyPipelined, |case| case.plans.iter_mut().for_each(|plan| plan.pipelined = true));
}

#[test]
fn an_operand_missing_or_counted_twice() {
    Case::allreduce().rejects(WrongResult, |case| case.fill(0, 1).1.remove(0));
    Case::allreduce().rejects(WrongResult, |case| case.fill(0, 1).1.push(Source::Local(Input.block(0))));
    Case::in_place(Barrier, "dissemination", 3).serving(Allreduce).rejects(WrongResult, |_| ());
    Case::allreduce().serving(Scan).rejects(WrongResult, |_| ());
}

#[test]
fn a_block_misplaced_or_left_unwritten() {
    Case::new(Alltoall, "direct", 3).rejects(WrongResult, |case| case.send(0, 0).0.first = 2);
    Case::new(Allgather, "direct", 3).rejects(WrongResult, |case| case.plans[0].steps.remove(1));
}

#[test]
fn a_barrier_that_stops_a_round_early() {
    Case::new(Barrier, "dissemination", 5)
        .rejects(WrongResult, |case| case.plans.iter_mut().for_each(|plan| plan.steps.truncate(4)));
}

#[test]
fn one_rank_with_its_operands_swapped_needs_an_op_that_commutes() {
    let mut case = Case::allreduce();
    case.fill(1, 1).1.swap(0, 1);
    assert_eq!(case.verify(), Ok(Order::Commuted));
}

#[test]
fn a_chain_is_canonical_only_while_its_brackets_happen_to_be() {
    assert_eq!(Case::new(Scan, "pipeline", 3).verify(), Ok(Order::Canonical));
    assert_eq!(Case::new(Scan, "pipeline", 4).verify(), Ok(Order::Ranked));
}

#[test]
fn a_flaw_names_the_rank_and_the_step() {
    let mut case = Case::new(Bcast, "pipeline", 3);
    case.plans[1].steps[1].after.clear();
    assert_eq!(
        case.verify().unwrap_err().to_string(),
        "rank 1: step 0 (receive output[0] from rank 0) races with step 1"
    );
}
