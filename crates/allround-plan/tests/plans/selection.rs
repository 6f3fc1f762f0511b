//! The default rules' promises, and overrides.

use std::hash::{BuildHasher, RandomState};

use allround_plan::Collective::{self, *};
use allround_plan::{Order, Overrides, Query, algorithms, choose, rules};

fn chosen(overrides: &str, collective: Collective, commutative: bool) -> &'static str {
    choose(&Query { commutative, ..Query::new(collective, 4, 8) }, &overrides.parse().unwrap()).algorithm.name
}

#[test]
fn defaults_are_canonical_and_pipelined_for_large_messages() {
    for rule in Collective::ALL.into_iter().flat_map(rules) {
        assert_eq!(rule.choice.algorithm.order, Order::Canonical, "{rule:?}");
        assert!(rule.choice.algorithm.pipelined || rule.max_bytes <= 4096, "{rule:?}");
    }
}

#[test]
fn size_is_ignored_where_ranks_may_disagree_on_it() {
    let sized = [Allgather, Allreduce, Alltoall, Exscan, Reduce, ReduceScatterBlock, Scan];
    for collective in Collective::ALL.into_iter().filter(|collective| !sized.contains(collective)) {
        assert!(rules(collective).iter().all(|rule| rule.max_bytes == u64::MAX), "{collective}");
    }
}

#[test]
fn every_rule_is_reached_at_its_bounds() {
    for rule in Collective::ALL.into_iter().flat_map(rules) {
        let query = Query { commutative: false, ..Query::new(rule.collective, rule.max_ranks, rule.max_bytes) };
        assert_eq!(choose(&query, &Overrides::default()), rule.choice, "{rule:?}");
    }
}

#[test]
fn a_default_equals_its_own_row_and_no_other() {
    for rule in Collective::ALL.into_iter().flat_map(rules) {
        assert_eq!(algorithms(rule.collective).filter(|&row| row == rule.choice.algorithm).count(), 1, "{rule:?}");
    }
    assert_ne!(crate::named(Allreduce, "ring"), crate::named(Allgather, "ring"));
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
    assert_eq!(chosen("allreduce=rabenseifner", Allreduce, false), "rabenseifner");
    assert_eq!(chosen("allgather=ring", Allgather, false), "ring");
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
    assert_eq!(error("alltoallv=bruck"), r#"alltoallv has no algorithm "bruck"; it has direct, pairwise"#);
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
