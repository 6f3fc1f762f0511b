//! The simulator against closed forms, and its machine files and calibration.

use std::cell::LazyCell;

use allround_plan::Collective::{self, *};
use allround_plan::rules::Network;
use allround_plan::simulate::{Benchmark, Channel, Conditions, Machine, Measurement, Schedule, host_algorithms};
use allround_plan::{Placement, Query, Rules, Shape, algorithms};
use fastrand::Rng;

use crate::placements::random_placement;
use crate::{dense_collectives, named};

const FREE: Channel = Machine::IDEAL.network;
/// L is 10 and o is 2.
const LOGP: Machine = Machine { network: Channel { latency_us: 10.0, overhead_us: 2.0, ..FREE }, ..Machine::IDEAL };
/// A link carries 1,000 bytes in a microsecond.
const WIRES: Machine = Machine { link_gb_per_s: 1.0, ..Machine::IDEAL };

fn shape(collective: Collective, placement: &Placement) -> Shape<'_> {
    Shape { placement: Some(placement), ..Shape::new(collective, placement.ranks(), 0) }
}

/// Microseconds, on `nodes` of `width` ranks.
fn time(conditions: Conditions, collective: Collective, name: &str, [nodes, width]: [u32; 2], bytes: u64) -> f64 {
    let placement = Placement::by_slot(nodes * width, nodes);
    1e6 * Schedule::new(named(collective, name), &shape(collective, &placement)).unwrap().seconds(&conditions, bytes)
}

#[track_caller]
fn assert_near(actual: f64, expected: f64, tolerance: f64) {
    assert!((actual / expected - 1.0).abs() <= tolerance + 1e-6, "{actual} is not {expected}");
}

#[test]
fn short_messages_take_what_logp_says() {
    let (on, hop) = (Conditions::on(&LOGP), 2.0 + 10.0 + 2.0);
    assert_near(time(on, Allreduce, "recursive_doubling", [64, 1], 8), 6.0 * hop, 0.0);
    assert_near(time(on, Bcast, "binomial", [64, 1], 8), 6.0 * hop, 0.0);
    assert_near(time(on, Bcast, "pipeline", [64, 1], 8), 63.0 * hop, 0.0);
    assert_near(time(on, Bcast, "linear", [64, 1], 8), 62.0 * 2.0 + hop, 0.0);
    assert_near(time(on, Gather, "linear", [64, 1], 8), 62.0 * 2.0 + hop, 0.0);
    assert_near(time(on, Allreduce, "ring", [16, 1], 8), 30.0 * hop, 0.0);
    assert_near(time(on, Barrier, "node_tree", [2, 16], 0), 2.0 * hop, 0.0);
    let gap = Machine { link_gap_us: 5.0, ..LOGP };
    assert_near(time(Conditions::on(&gap), Bcast, "linear", [64, 1], 8), 62.0 * 5.0 + hop, 0.0);
    let tiers = Machine { switch_nodes: 8.0, switch_latency_us: 3.0, ..LOGP };
    assert_near(time(Conditions::on(&tiers), Bcast, "binomial", [64, 1], 8), 6.0 * hop + 3.0 * 2.0 * 3.0, 0.0);
}

#[test]
fn long_messages_take_what_their_busiest_link_carries() {
    let on = Conditions { segment: 1000, ..Conditions::on(&WIRES) };
    // A pipeline of 1,000 segments through 7 links.
    assert_near(time(on, Bcast, "pipeline", [8, 1], 1_000_000), 1000.0 + 6.0, 0.0);
    assert_near(time(on, Bcast, "linear", [8, 1], 1_000_000), 7000.0, 0.0);
    assert_near(time(on, Allreduce, "ring", [8, 1], 8_000_000), 2.0 * 7.0 * 1000.0, 0.0);
    // The four ranks of a node share its link.
    assert_near(time(on, Allreduce, "recursive_doubling", [2, 4], 1_000_000), 4000.0, 0.0);
    assert_near(time(on, Allreduce, "node_striped_exchange", [2, 4], 1_000_000), 1000.0, 0.0);
    assert_near(time(on, Alltoall, "direct", [2, 4], 1000), 16.0, 0.0);
    // Each of four nodes sends to the four under the other switch.
    let tapered = Machine { switch_nodes: 4.0, switch_gb_per_s: 1.0, ..WIRES };
    assert_near(time(Conditions { machine: &tapered, ..on }, Alltoall, "direct", [8, 1], 1_000_000), 16_000.0, 0.001);
}

#[test]
fn one_write_serves_a_node_but_the_host_copies_for_each_reader() {
    let channel = Channel { gb_per_s: 1.0, ..FREE };
    let machine = Machine { memory: channel, host_memory: channel, ..Machine::IDEAL };
    let on = Conditions { segment: 1000, ..Conditions::on(&machine) };
    assert_near(time(on, Bcast, "linear", [1, 8], 1_000_000), 1001.0, 0.0);
    assert_near(time(Conditions { by_host: true, ..on }, Bcast, "linear", [1, 8], 1_000_000), 7001.0, 0.0);
    // One write and seven reads, through one memory or on two cores.
    let narrow = Machine { node_gb_per_s: 1.0, ..machine };
    assert_near(time(Conditions { machine: &narrow, ..on }, Bcast, "linear", [1, 8], 1_000_000), 8000.0, 0.0);
    assert_near(time(Conditions { cores: Some(2), ..on }, Bcast, "linear", [1, 8], 1_000_000), 4000.0, 0.001);
}

#[test]
fn noise_costs_many_ranks_a_whole_interruption_and_few_almost_nothing() {
    let delay = |nodes| {
        let noisy = Conditions { noise: Some("100us/10ms".parse().unwrap()), ..Conditions::on(&LOGP) };
        let [noisy, quiet] = [noisy, Conditions::on(&LOGP)].map(|it| time(it, Barrier, "dissemination", [nodes, 1], 0));
        noisy - quiet
    };
    assert!((0.1..5.0).contains(&delay(2)), "{}", delay(2));
    assert!(delay(1024) > 90.0, "{}", delay(1024));
}

#[test]
fn every_algorithm_runs_on_any_placement_and_takes_longer_with_more_data() {
    let machine = Machine::default();
    for placement in (0..6).map(|seed| random_placement(&mut Rng::with_seed(seed))) {
        for (collective, algorithm) in dense_collectives().flat_map(|it| algorithms(it).map(move |one| (it, one))) {
            let schedule = Schedule::new(algorithm, &shape(collective, &placement)).unwrap();
            let times = [0, 1 << 20, u64::MAX].map(|bytes| schedule.seconds(&Conditions::on(&machine), bytes));
            assert!(times[0] > 0.0 && times.is_sorted() && times[2].is_finite(), "{collective}={}", algorithm.name);
        }
    }
}

#[test]
fn extrapolation_comes_close_to_the_whole_simulation() {
    let (machine, placement) = (Machine::default(), Placement::by_slot(128, 32));
    let cases = [(Allreduce, "ring"), (Allgather, "ring"), (Alltoall, "direct"), (Allreduce, "recursive_doubling")];
    for (collective, name) in cases {
        let within = |most| Schedule::within(most, named(collective, name), &shape(collective, &placement)).unwrap();
        let (whole, scaled) = (within(usize::MAX), within(2500));
        assert!(scaled.is_extrapolated() && !whole.is_extrapolated());
        for bytes in [8, 1 << 20] {
            let [whole, scaled] = [&whole, &scaled].map(|it| it.seconds(&Conditions::on(&machine), bytes));
            assert_near(scaled, whole, 0.2);
        }
    }
    assert!(Schedule::within(10, named(Alltoall, "direct"), &shape(Alltoall, &placement)).is_none());
}

#[test]
fn where_a_default_takes_a_call_from_the_host_the_model_expects_a_gain() {
    let machines = [("infiniband", Network::Rdma), ("ethernet", Network::Tcp)];
    let machines = machines.map(|(name, network)| (Machine::built_in(name).unwrap(), Rules::builtin().on(network)));
    let mut served = 0;
    for (nodes, width) in [(2, 8), (3, 4), (4, 8), (5, 3), (9, 6), (10, 7), (16, 8)] {
        let placement = Placement::by_slot(nodes * width, nodes);
        for collective in dense_collectives() {
            let (shape, query) = (shape(collective, &placement), Query::new(collective, 0, 0).on(&placement));
            let schedule = |algorithm| Schedule::new(algorithm, &shape).unwrap();
            let hosts = LazyCell::new(|| host_algorithms(&query).map(schedule).collect::<Vec<_>>());
            for ((machine, rules), bytes) in
                machines.iter().flat_map(|it| [8, 100, 512, 8 << 10, 2 << 20].map(|n| (it, n)))
            {
                let bytes = if collective == Barrier { 0 } else { bytes };
                let Some(algorithm) = rules.choose(&Query { bytes, ..query }).target.algorithm() else { continue };
                let on = Conditions::on(machine);
                let host = hosts.iter().map(|host| host.seconds(&Conditions { by_host: true, ..on }, bytes));
                let gain = host.fold(f64::INFINITY, f64::min) / schedule(algorithm).seconds(&on, bytes);
                assert!(gain >= 0.99, "{collective} of {bytes} bytes on {nodes} nodes of {width}: {gain}");
                served += 1;
            }
        }
    }
    assert!(served > 200, "only {served} calls were taken from the host");
}

#[test]
fn calibration_finds_the_machine_that_made_the_measurements() {
    let network = Channel { latency_us: 30.0, overhead_us: 6.0, gb_per_s: 2.0 };
    let truth = Machine { network, link_gb_per_s: 0.125, ..Machine::default() };
    let calls = [(Allreduce, "node_exchange"), (Bcast, "node_binary"), (Alltoall, "direct"), (Gather, "linear")];
    let row = |(collective, name), bytes| Measurement {
        collective,
        bytes,
        algorithm: Some(named(collective, name)),
        segment: 0,
        fanout: 0,
        seconds: 1.0,
    };
    let mut rows: Vec<_> = calls.iter().flat_map(|&call| [8, 4096, 1 << 20].map(|bytes| row(call, bytes))).collect();
    let benchmark = |rows: &[Measurement]| Benchmark::new(Placement::by_slot(4, 2), None, rows);
    let times = benchmark(&rows).predict(&truth);
    rows.iter_mut().zip(&times).for_each(|(row, &seconds)| row.seconds = seconds);
    let fitted = benchmark(&rows).fit(&Machine::default());
    benchmark(&rows).predict(&fitted).iter().zip(times).for_each(|(&model, time)| assert_near(model, time, 0.15));
    assert_near(fitted.link_gb_per_s, 0.125, 0.05);
    assert_eq!((fitted.node_gb_per_s, fitted.switch_nodes), (truth.node_gb_per_s, truth.switch_nodes));
}

#[test]
fn a_benchmark_of_two_ranks_measures_one_hop_for_each_bcast() {
    let algorithm = Some(named(Bcast, "linear"));
    let row = Measurement { collective: Bcast, bytes: 8, algorithm, segment: 0, fanout: 0, seconds: 1.0 };
    assert_near(Benchmark::new(Placement::by_slot(2, 2), None, &[row]).predict(&LOGP)[0], 14e-6, 0.0);
}

#[test]
fn a_machine_file_reads_as_people_save_it() {
    let ethernet = Machine::built_in("Ethernet").unwrap();
    assert_eq!(Machine::parse("m", ethernet.to_string().as_bytes()), Ok(ethernet));
    let expected = Machine { link_gb_per_s: 25.0, link_gap_us: 0.5, ..Machine::default() };
    let text = "\u{feff}# ours\r\n[Link]\r\n\tGB-per-s\t= 2_5\r\ngap_us = \"5e-1\" # guessed\r\n";
    assert_eq!(Machine::parse("m", text.as_bytes()), Ok(expected));
    assert_eq!(Machine::parse("m", &text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), Ok(expected));
}

#[test]
fn a_bad_machine_file_is_refused_with_its_line_and_cause() {
    for (text, expected) in [
        ("", "m: the file is empty"),
        ("[link]\ngap_us = 1,5", "m:2: not TOML"),
        ("\n[netwrok]\nlatency_us = 1", "m:2: \"netwrok\" is no table of a machine; did you mean \"network\"?"),
        ("latency_us = 1", "m:1: \"latency_us\" is no table"),
        ("[network]\nlatency = 1", "m:2: unknown key \"latency\"; did you mean \"latency_us\"?"),
        ("[network]\nlatency_us = -1", "m:2: latency_us is a number of microseconds"),
        ("[network]\nlatency_us = nan", "m:2: latency_us is a number of microseconds"),
        ("[link]\ngb_per_s = 0", "m:2: gb_per_s is a number of gigabytes a second"),
        ("[link]\ngb_per_s = \"100Gbit\"", "m:2: gb_per_s is a number"),
        ("[switch]\nnodes = 2.5", "m:2: nodes is a whole number"),
    ] {
        let error = Machine::parse("m", text.as_bytes()).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}
