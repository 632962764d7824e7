//! Which switch, or which link between switches, is named.

use super::*;
use crate::commands::mesh::provenance::Provenance;
use crate::commands::mesh::summary::Summary;
use crate::mesh::assessment::Verdict;
use crate::mesh::load::figures::LoadFigures;
use crate::mesh::load::pass::LoadPattern;
use crate::mesh::made_up_routed::{Clos, Hop, Routed, Tracing};
use crate::mesh::switch_trials::{FAULTS, is_on_cable, run_on, trial};
use crate::mesh::topology_file::TopologyFile;
use std::time::SystemTime;

const TWO_LEAVES: Clos = Clos { pods: 1, leaves: 2, hosts: 4, spines: 4, cores: 0 };
const FOUR_LEAVES: Clos = Clos { leaves: 4, ..TWO_LEAVES };
const THREE_TIERS: Clos = Clos { pods: 3, leaves: 3, hosts: 4, spines: 4, cores: 3 };
/// This goes from the second leaf to the third spine.
const UPLINK: Hop = Hop { cable: 6, is_upward: true };

fn routed(clos: Clos, faults: &[(Hop, Fault)]) -> Routed {
    Routed::new(clos, faults.into(), Noise::LOW, 1)
}

/// Returns the suspects' lines, the line about the paths, and the notes.
fn report(findings: &Findings) -> String {
    let summary = Summary::of(findings, Provenance::of_run_at(SystemTime::now()));
    let suspects = summary.suspects.iter().map(|suspect| summary.suspect_line(suspect));
    suspects
        .chain(summary.paths_line())
        .chain(summary.load_lines())
        .chain(summary.notes())
        .collect::<Vec<_>>()
        .join("\n")
}

#[track_caller]
fn assert_says(findings: &Findings, suspects: usize, phrases: &[&str]) {
    let text = report(findings);
    assert_eq!(findings.inference.suspects.len(), suspects, "{text}");
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase} is not in:\n{text}");
    }
}

fn with_file(mut fabric: Fabric, text: &str) -> Fabric {
    let mut file = TopologyFile::default();
    file.add("file", text).unwrap();
    fabric.learn_cables(&file);
    fabric
}

fn run_with_file(routed: &mut Routed, text: &str) -> Findings {
    let scope = Scope { flow_seed: Some(1), ..Scope::default() };
    run(with_file(routed.clos.fabric(), text), scope, LinkLimits::default(), routed)
}

#[test]
fn each_fault_of_a_link_is_named_and_nothing_else() {
    for clos in [FOUR_LEAVES, THREE_TIERS] {
        for (seed, fault) in (0..24).zip(FAULTS.into_iter().cycle()) {
            let found = trial(clos, Some(fault), Noise::MEDIUM, seed);
            assert!(found.is_named && found.wrong_suspects == 0, "{clos:?} {fault:?} {seed}");
        }
    }
}

#[test]
fn a_healthy_fabric_is_covered_in_at_most_twice_the_rounds() {
    for clos in [FOUR_LEAVES, THREE_TIERS] {
        for seed in 0..5 {
            let mut routed = Routed::new(clos, Vec::new(), Noise::LOW, seed);
            let findings = run_on(&mut routed, false);
            let switches = clos.pods * (clos.leaves + clos.spines) + clos.spines * clos.cores;
            let all = clos.cables();
            assert_says(
                &findings,
                0,
                &[&format!("{all} of {all} links between {switches} switches")],
            );
            assert!(routed.planted.rounds + routed.exploring_rounds <= 2 * clos.all_hosts());
        }
    }
}

#[test]
fn the_retests_of_noise_do_not_double_the_rounds_either() {
    let trials: Vec<_> =
        (0..25).map(|seed| trial(FOUR_LEAVES, None, Noise::MEDIUM, seed)).collect();
    let [own, on_one_flow]: [u32; 2] =
        [0, 1].map(|side| trials.iter().map(|trial| trial.rounds[side]).sum());
    assert!(own <= 2 * on_one_flow, "{own} and {on_one_flow}");
}

#[test]
fn two_leaves_are_told_apart_only_by_evidence() {
    for fault in [Fault::Loss, Fault::Silence, Fault::SmallMtu] {
        for hop in [UPLINK, UPLINK.reversed()] {
            let mut routed = routed(TWO_LEAVES, &[(hop, fault)]);
            let findings = run_on(&mut routed, false);
            let [suspect] = &findings.inference.suspects[..] else {
                panic!("{}", report(&findings))
            };
            assert!(
                is_on_cable(&routed, &findings, &suspect.part, hop)
                    && suspect.alternatives.is_empty()
            );
        }
    }
    let findings = run_on(&mut routed(TWO_LEAVES, &[(UPLINK, Fault::HALF_SPEED)]), false);
    assert_says(&findings, 1, &["slow", "other possible suspects"]);
}

#[test]
fn a_quick_run_follows_a_failure_to_its_link() {
    let clos = Clos { hosts: 8, ..FOUR_LEAVES };
    let mut routed = routed(clos, &[(UPLINK, Fault::Loss)]);
    assert_says(&run_on(&mut routed, true), 1, &["10.128.0.13: loses"]);
}

#[test]
fn a_spine_is_named_if_all_its_links_fail() {
    for (fault, said) in [
        (Fault::Loss, "the switch at 10.128.0.5: loses"),
        (Fault::Silence, "a switch that answers no trace"),
    ] {
        let cables = (0..4).map(|leaf| Hop { cable: 4 * leaf + 2, is_upward: true });
        let faults: Vec<_> =
            cables.flat_map(|hop| [(hop, fault), (hop.reversed(), fault)]).collect();
        assert_says(
            &run_on(&mut routed(FOUR_LEAVES, &faults), false),
            1,
            &[said, "flows through it"],
        );
    }
}

#[test]
fn a_faulty_port_is_no_switchs_fault_and_is_not_hidden_by_one() {
    for fault in [Fault::Loss, Fault::HALF_SPEED] {
        for links in [&[][..], &[(UPLINK, fault)]] {
            let mut routed = routed(FOUR_LEAVES, links);
            routed.planted.faults.push((Part::Port(5), fault));
            assert_says(&run_on(&mut routed, false), 1 + links.len(), &["gpu05 mlx5_0 (rail 0): "]);
        }
    }
}

#[test]
fn two_small_leaves_ask_their_spine_until_its_lossy_cable_shows() {
    for seed in 0..12 {
        let clos = Clos { hosts: 2, ..TWO_LEAVES };
        let mut routed = Routed::new(clos, vec![(UPLINK, Fault::Loss)], Noise::LOW, seed);
        let findings = run_on(&mut routed, false);
        assert_says(&findings, 1, &[&UPLINK.address().to_string()]);
        assert_eq!(findings.inference.suspects[0].alternatives, [], "{seed}");
    }
}

fn with_an_outage(hop: Hop, seed: u64) -> Routed {
    let mut routed = Routed::new(FOUR_LEAVES, vec![(hop, Fault::Loss)], Noise::LOW, seed);
    routed.rounds_of_outage = 0..2;
    routed
}

#[test]
fn a_lossy_link_that_is_dead_for_a_moment_is_one_suspect() {
    for seed in 0..10 {
        for hop in [UPLINK, UPLINK.reversed()] {
            for quick in [false, true] {
                let findings = run_on(&mut with_an_outage(hop, seed), quick);
                // A quick run may miss the link altogether.
                if !quick || !findings.inference.suspects.is_empty() {
                    assert_says(&findings, 1, &[&hop.address().to_string(), ": loses"]);
                }
            }
        }
    }
}

#[test]
fn two_lossy_links_are_two_suspects() {
    let others = [Hop { cable: 4, ..UPLINK }, Hop { cable: 10, is_upward: false }];
    for (seed, other) in (0..10).zip(others.into_iter().cycle()) {
        let mut routed = with_an_outage(UPLINK, seed);
        routed.faults.push((other, Fault::Loss));
        let said = [UPLINK, other].map(|hop| hop.address().to_string());
        assert_says(&run_on(&mut routed, false), 2, &[&said[0], &said[1]]);
    }
}

#[test]
fn an_outage_of_a_link_hides_no_dead_port_or_link() {
    let mut routed = with_an_outage(UPLINK, 1);
    routed.planted.faults.push((Part::Port(5), Fault::Silence));
    assert_says(&run_on(&mut routed, false), 2, &["gpu05 mlx5_0 (rail 0): no packet"]);

    let mut routed = with_an_outage(UPLINK, 1);
    routed.faults.push((Hop { cable: 4, ..UPLINK }, Fault::Silence));
    assert_says(&run_on(&mut routed, false), 2, &[": loses", ": no packet"]);
}

#[test]
fn uplinks_that_are_all_equally_slow_are_not_blamed() {
    let slow = Fault::Slow { often: 1.0, bandwidth: 0.8 };
    let faults: Vec<_> =
        (0..FOUR_LEAVES.cables()).map(|cable| (Hop { cable, is_upward: true }, slow)).collect();
    assert_says(&run_on(&mut routed(FOUR_LEAVES, &faults), false), 0, &[]);
}

#[test]
fn without_true_routes_no_link_is_named_but_the_hosts_are() {
    for (tracing, fault, said) in [
        (Tracing::Wrong, Fault::Loss, "do not follow the routes"),
        (Tracing::Unanswered, Fault::Silence, "paths between switches are unknown"),
    ] {
        let mut routed = Routed { tracing, ..routed(FOUR_LEAVES, &[(UPLINK, fault)]) };
        let findings = run_on(&mut routed, false);
        let group = "gpu04, gpu05, gpu06 and gpu07 (rail 0): ";
        assert_says(&findings, 1, &[group, "% of the flows", said]);
    }
}

#[test]
fn a_file_names_the_switches_and_their_ports() {
    let mut file: String =
        (0..16).map(|host| format!("gpu{host:02} mlx5_0 leaf{} p{host}\n", host / 4 + 1)).collect();
    file += "leaf2 up3 10.128.0.12 spine3 down2 10.128.0.13\n";
    let mut routed = routed(FOUR_LEAVES, &[(UPLINK, Fault::Loss)]);
    routed.planted.faults.push((Part::Port(9), Fault::HALF_SPEED));
    let said = [
        "leaf2 port up3 to spine3 port down2 (10.128.0.13): loses",
        "gpu09 mlx5_0 (rail 0, on leaf3 port p9): slow",
    ];
    assert_says(&run_with_file(&mut routed, &file), 2, &said);
}

#[test]
fn a_file_that_the_routes_contradict_is_reported_and_not_trusted() {
    let file = "SwitchName=a Nodes=gpu[00-04]\nSwitchName=b Nodes=gpu[05-07]\nSwitchName=c Nodes=gpu[08-11]";
    let mut routed = routed(FOUR_LEAVES, &[]);
    routed.planted.faults.push((Part::Port(4), Fault::HALF_SPEED));
    let said = [
        "gpu04 mlx5_0 (rail 0): slow",
        "gpu04: mlx5_0 should be on a,",
        "gpu15: mlx5_0 is not in the topology file",
    ];
    assert_says(&run_with_file(&mut routed, file), 1, &said);
}

#[test]
fn a_leaf_is_named_if_all_its_ports_fail() {
    let file = "SwitchName=a Nodes=gpu[00-03]\nSwitchName=b Nodes=gpu[04-11]";
    let faults = |ports| (0..ports).map(|port| (Part::Port(port), Fault::Loss)).collect();
    let lossy =
        |ports| planted(with_file(made_up::fabric(12, 1), file), Scope::default(), faults(ports));
    assert_says(&lossy(4), 1, &["a: loses 3% of packets on all its 4 ports; check that switch"]);
    assert_says(&lossy(3), 3, &["gpu00 mlx5_0 (rail 0, on a): loses"]);
}

#[test]
fn a_port_on_another_rails_leaf_is_miscabled_although_its_packets_pass() {
    let findings = |leaf: fn(u32, u32) -> u32| {
        let cable = |port: u32| {
            format!(
                "gpu{:02} mlx5_{} leaf{} {port}\n",
                port / 2,
                port % 2,
                leaf(port / 2, port % 2)
            )
        };
        let file: String = (0..8).map(cable).collect();
        planted(with_file(made_up::fabric(4, 2), &file), Scope::default(), Vec::new())
    };
    let swapped = findings(|host, rail| if host == 3 { 1 - rail } else { rail });
    assert_says(&swapped, 2, &["gpu03 mlx5_0 (rail 0, on leaf1 port 6): is on a leaf of rail 1"]);
    // Leaves may also serve one rail each or one rack each, or be filled in order.
    let in_order = findings(|host, rail| (2 * host + rail) / 3);
    for healthy in [findings(|_, rail| rail), findings(|host, _| host / 2), in_order] {
        assert_eq!(assessment(&healthy).verdict, Verdict::Pass);
    }
}

/// Each leaf has 12 hosts and 4 uplinks, and an uplink carries what two ports do.
fn oversubscribed(seed: u64) -> Routed {
    let clos = Clos { hosts: 12, ..FOUR_LEAVES };
    Routed { link_capacity: 2.0, ..Routed::new(clos, Vec::new(), Noise::LOW, seed) }
}

#[test]
fn an_uplink_that_is_slow_only_under_load_is_named() {
    for seed in 0..10 {
        let mut routed = Routed { weak: Some((UPLINK, 1.0)), ..oversubscribed(seed) };
        let said = "10.128.0.13: slow under load: it carries 385 Gbit/s, but its siblings carry 7";
        assert_says(&run_on(&mut routed, false), 1, &[said]);
    }
}

#[test]
fn options_that_change_no_load_hide_no_slow_uplink() {
    let mut routed = Routed { weak: Some((UPLINK, 1.0)), ..oversubscribed(1) };
    let writes = WriteOptions { are_small: false, are_verified: true, have_threads: true };
    let limits = LinkLimits { writes, ..LinkLimits::default() };
    let scope = Scope { flow_seed: Some(1), ..Scope::default() };
    let findings = run(routed.clos.fabric(), scope, limits, &mut routed);
    assert_says(&findings, 1, &["10.128.0.13: slow under load"]);
}

#[test]
fn even_oversubscription_is_a_figure_and_fails_only_a_limit() {
    for seed in 0..10 {
        assert_says(
            &run_on(&mut oversubscribed(seed), false),
            0,
            &["Under bisection", "The median leaf kept 6"],
        );
    }
    let limited = |pattern, share| {
        let mut routed = oversubscribed(1);
        let limits =
            LinkLimits { loads: [pattern].into(), min_share: Some(share), ..LinkLimits::default() };
        run(
            routed.clos.fabric(),
            Scope { flow_seed: Some(1), ..Scope::default() },
            limits,
            &mut routed,
        )
    };
    assert_says(&limited(LoadPattern::Bisection, 0.9), 1, &["but --min-share asks for 90%"]);
    assert_says(&limited(LoadPattern::Bisection, 0.4), 0, &[]);
    assert_says(&limited(LoadPattern::AllToAll, 0.4), 0, &["Under all-to-all"]);
}

#[test]
fn a_share_that_the_hosts_may_have_limited_is_not_judged() {
    let mut routed = oversubscribed(1);
    let limits = LinkLimits {
        loads: [LoadPattern::Bisection].into(),
        min_share: Some(0.9),
        writes: WriteOptions { are_small: true, ..WriteOptions::default() },
        ..LinkLimits::default()
    };
    let scope = Scope { flow_seed: Some(1), ..Scope::default() };
    let findings = run(routed.clos.fabric(), scope, limits, &mut routed);
    assert_says(&findings, 0, &["only lower bounds"]);
    assert_eq!(assessment(&findings).verdict, Verdict::Inconclusive);
}

#[test]
fn a_sender_whose_stream_has_failed_has_no_share() {
    let mut findings = run_on(&mut oversubscribed(1), false);
    findings.samples.loads.truncate(1);
    let (stream, figures) = &mut findings.samples.loads[0].streams[0];
    figures.mbit_per_s = None;
    let sender = stream.ends[0];
    let load = LoadFigures::of_all(&findings.fabric, &findings.samples).remove(0);
    assert!(load.has_gaps && !load.ports.contains_key(&sender));
}

#[test]
fn a_known_leaf_is_not_blamed_for_the_ports_of_another() {
    let file = "SwitchName=a Nodes=gpu[00-01]\nSwitchName=b Nodes=gpu[02-05]";
    let faults = vec![(Part::Port(0), Fault::SmallMtu), (Part::Port(1), Fault::SmallMtu)];
    let findings = planted(with_file(made_up::fabric(6, 1), file), Scope::default(), faults);
    assert_eq!(blamed(&findings), [0, 1].map(|port| (Part::Port(port), Code::PathMtu)).into());
}

fn colliding(hosts: u32, spines: u32, faults: &[(Hop, Fault)], seed: u64) -> Routed {
    let clos = Clos { hosts, spines, ..FOUR_LEAVES };
    Routed { has_collisions: true, ..Routed::new(clos, faults.into(), Noise::LOW, seed) }
}

#[test]
fn flows_that_collide_on_a_healthy_link_blame_nothing() {
    for (hosts, spines) in [(1, 4), (2, 8), (4, 4), (8, 8), (4, 32), (16, 4)] {
        for seed in 0..4 {
            let mut routed = colliding(hosts, spines, &[], seed);
            let findings = run_on(&mut routed, false);
            assert_eq!(assessment(&findings).verdict, Verdict::Pass, "{}", report(&findings));
            // Without routes a run may be inconclusive, and oversubscription misses the floor.
            if hosts <= spines {
                let mut unseen =
                    Routed { tracing: Tracing::Unanswered, ..colliding(hosts, spines, &[], seed) };
                assert_says(&run_on(&mut unseen, false), 0, &[]);
            }
        }
    }
}

#[test]
fn collisions_hide_no_slow_port_and_no_slow_link() {
    for seed in 0..5 {
        let mut routed = colliding(4, 4, &[(UPLINK, Fault::HALF_SPEED)], seed);
        assert_says(&run_on(&mut routed, false), 1, &["10.128.0.13: slow: "]);
        let mut routed = colliding(4, 4, &[], seed);
        routed.planted.faults.push((Part::Port(5), Fault::Slow { often: 1.0, bandwidth: 0.85 }));
        assert_says(&run_on(&mut routed, false), 1, &["gpu05 mlx5_0 (rail 0): slow"]);
    }
}

#[test]
fn a_gateway_that_all_leaves_share_is_no_leaf() {
    let mut routed = Routed { tracing: Tracing::Anycast, ..routed(FOUR_LEAVES, &[]) };
    let file: String = (0..16).map(|host| format!("gpu{host:02} leaf{}\n", host / 4)).collect();
    let findings = run_with_file(&mut routed, &file);
    assert_says(&findings, 0, &["Their paths between switches are unknown"]);
    assert!(findings.fabric.switches.disputed.is_empty());
}
