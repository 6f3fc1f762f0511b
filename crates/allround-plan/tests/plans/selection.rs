//! The default rules' promises, and overrides.

use std::hash::{BuildHasher, RandomState};

use allround_plan::Collective::{self, *};
use allround_plan::rules::{crowded_defaults, defaults};
use allround_plan::{
    Algorithm, Arrangement, Order, Overrides, Placement, Query, Rules, Shape, Target, WHOLE_VECTOR_BYTES, algorithms,
};

fn chosen(overrides: &str, collective: Collective, commutative: bool) -> &'static str {
    let rules = Rules::from(overrides.parse::<Overrides>().unwrap());
    rules.choose(&Query { commutative, ..Query::new(collective, 4, 8) }).target.name()
}

#[test]
fn defaults_are_canonical_on_one_node_and_pipelined_for_large_messages() {
    for rule in defaults().iter().chain(crowded_defaults()) {
        assert!(!rule.origin.note.is_empty(), "{rule:?}");
        let Target::Engine(algorithm) = rule.algorithm else { continue };
        assert!(algorithm.order == Order::Canonical || rule.scope.nodes.min > 1, "{rule:?}");
        assert!(algorithm.pipelined || rule.scope.size.max <= 32 * 1024, "{rule:?}");
    }
}

#[test]
fn size_is_ignored_where_ranks_may_disagree_on_it() {
    let sized = [Allgather, Allreduce, Alltoall, Exscan, Reduce, ReduceScatterBlock, Scan];
    for rule in defaults().iter().chain(crowded_defaults()).filter(|rule| !sized.contains(&rule.collective)) {
        assert!(!rule.scope.depends_on_size(), "{rule:?}");
    }
}

fn is_always_canonical(algorithm: &Algorithm) -> bool {
    let layouts = [Arrangement::Aligned, Arrangement::Consecutive, Arrangement::Interleaved];
    !algorithm.splits
        && algorithm.max_ranks == u32::MAX
        && layouts.into_iter().all(|layout| algorithm.order_on(layout) == Order::Canonical)
}

#[test]
fn no_default_is_hidden_by_an_earlier_one() {
    for (index, rule) in defaults().iter().enumerate().filter(|(_, rule)| rule.algorithm != Target::Host) {
        let always_fits = |target: Target| target.algorithm().is_some_and(is_always_canonical);
        let earlier = defaults()[..index].iter().filter(|earlier| earlier.collective == rule.collective);
        let mut hiding = earlier.filter(|earlier| always_fits(earlier.algorithm) && earlier.scope.covers(&rule.scope));
        assert_eq!(hiding.next(), None, "{rule:?}");
    }
}

#[test]
fn the_engine_has_a_default_for_every_call_that_the_host_cannot_serve() {
    let rules = Rules::builtin();
    for collective in Collective::ALL {
        for (ranks, nodes) in [(1, 1), (2, 1), (2, 2), (9, 1), (33, 4), (65536, 512)] {
            for bytes in [0, 8, 4096, WHOLE_VECTOR_BYTES, 1 << 20, u64::MAX] {
                let plain = Query { nodes, ..Query::new(collective, ranks, bytes) };
                let strict = Query { commutative: false, reproducible: true, host_unfit: true, ..plain };
                assert!(rules.choose(&strict).target.algorithm().is_some_and(|it| it.fits(&strict)), "{strict:?}");
                assert!(nodes > 1 || rules.choose(&plain).target.algorithm().is_some(), "{plain:?}");
            }
        }
    }
}

/// The ranks of different nodes need not agree on that, and do not compare it.
#[test]
fn crowding_changes_only_built_in_choices_within_a_node() {
    let (roomy, crowded) = (Rules::builtin(), Rules::builtin().crowded(true));
    let query = Query::new(Allreduce, 8, 1024);
    assert_eq!([&roomy, &crowded].map(|rules| rules.choose(&query).target.name()), ["recursive_doubling", "direct"]);
    assert_eq!(crowded.clone().crowded(false).choose(&query), roomy.choose(&query));
    assert!(crowded_defaults().iter().all(|rule| rule.scope.nodes.max == 1));
    let state = RandomState::new();
    assert_eq!(state.hash_one(&roomy), state.hash_one(&crowded));
    let asked = Rules::from("allreduce=ring".parse::<Overrides>().unwrap()).crowded(true);
    assert_eq!(asked.choose(&query).target.name(), "ring");
}

#[test]
fn an_override_serves_only_its_collective() {
    let overrides = "allreduce=ring,bcast=chains";
    assert_eq!(
        [Allreduce, Bcast, Allgather].map(|collective| chosen(overrides, collective, true)),
        ["ring", "chains", "direct"]
    );
}

#[test]
fn an_override_yields_to_an_op_that_does_not_commute() {
    assert_eq!(chosen("allreduce=ring", Allreduce, false), chosen("", Allreduce, false));
    assert_eq!(chosen("reduce=binomial", Reduce, false), "binomial");
    assert_eq!(chosen("allgather=ring", Allgather, false), "ring");
}

#[test]
fn no_rule_cuts_a_short_vector_whose_op_does_not_commute() {
    let placements = [(2, 1), (5, 1), (40, 1), (4, 2), (24, 3), (96, 12)]
        .into_iter()
        .flat_map(|(ranks, nodes)| [Placement::by_slot(ranks, nodes), Placement::by_node(ranks, nodes)]);
    for placement in placements {
        for collective in [Allreduce, Reduce, Scan, Exscan] {
            let forced = algorithms(collective).map(|algorithm| format!("{collective}={}", algorithm.name));
            for overrides in forced.chain([String::new()]) {
                let rules = Rules::from(overrides.parse::<Overrides>().unwrap());
                for bytes in [8, 4097, 32 << 10, WHOLE_VECTOR_BYTES] {
                    let plain = Query::new(collective, 0, bytes).on(&placement);
                    let query = Query { commutative: false, host_unfit: true, ..plain };
                    let shape = Shape { placement: Some(&placement), ..Shape::new(collective, query.ranks, 0) };
                    let plan = rules.choose(&query).target.algorithm().unwrap().plan(&shape);
                    assert_eq!(plan.split, 1, "{overrides} for {query:?}");
                }
            }
        }
    }
    let longer = Query { commutative: false, ..Query::new(Allreduce, 4, WHOLE_VECTOR_BYTES + 1) };
    assert_eq!(Rules::builtin().choose(&longer).target.name(), "reduce_scatter_allgather");
}

#[test]
fn spelling_does_not_change_overrides() {
    let clean: Overrides = "allreduce=recursive_doubling,bcast=chains".parse().unwrap();
    let messy: Overrides = " bcast=linear, MPI_Bcast = Chains ,, ALLREDUCE=recursive-doubling,\n".parse().unwrap();
    let state = RandomState::new();
    assert_eq!(clean, messy);
    assert_eq!(state.hash_one(&clean), state.hash_one(&messy));
    assert_ne!(state.hash_one(&clean), state.hash_one(Overrides::default()));
    assert_eq!("".parse(), Ok(Overrides::default()));
}

#[test]
fn bad_overrides_say_what_would_work() {
    let error = |text: &str| text.parse::<Overrides>().unwrap_err().to_string();
    assert_eq!(error("ring"), r#"expected COLLECTIVE=ALGORITHM, such as allreduce=ring, but found "ring""#);
    assert_eq!(error("alltoallv=bruck"), r#"alltoallv has no algorithm "bruck"; use one of direct, pairwise, host"#);
    assert!(error("sum\x1b=ring").starts_with(r#"unknown collective "sum\u{1b}"; the collectives are allgather, "#));
}

#[test]
fn every_form_of_a_name_means_its_collective() {
    for collective in Collective::ALL {
        let name = collective.name();
        for text in
            [name.to_uppercase(), format!("MPI_I{name}"), format!("mpi_{name}_init"), format!("MPI_{name}_init_c")]
        {
            assert_eq!(text.parse(), Ok(collective));
        }
    }
    assert!(["", "mpi_", "i", "send", "ibcast_init"].iter().all(|text| text.parse::<Collective>().is_err()));
}
