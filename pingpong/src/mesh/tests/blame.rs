//! Which part is named.

use super::*;
use crate::measure::Obstacle;
use crate::mesh::assessment::Verdict;
use crate::mesh::fabric;
use crate::mesh::inventory::{HostProblem, PortFacts};
use Part::*;

fn group(hosts: impl IntoIterator<Item = usize>, rails: &[usize]) -> Part {
    Group { hosts: hosts.into_iter().collect(), rails: rails.into() }
}

#[track_caller]
fn is_named(hosts: usize, rails: usize, scope: Scope, faults: Vec<(Part, Fault)>) -> Findings {
    let expected = faults.iter().map(|(part, fault)| (part.clone(), fault.code())).collect();
    let findings = planted(made_up::fabric(hosts, rails), scope, faults);
    assert_eq!(blamed(&findings), expected, "{hosts} hosts");
    findings
}

#[test]
fn three_ports_of_four_hosts_are_told_apart_by_their_flaws() {
    let faults =
        vec![(Port(0), Fault::Loss), (Port(1), Fault::SmallMtu), (Port(6), Fault::Silence)];
    is_named(4, 2, Scope::default(), faults);
}

#[test]
fn half_of_all_ports_may_have_one_fault() {
    for hosts in [4, 8, 16, 64] {
        for count in 1..=hosts as u32 / 2 {
            for fault in [Fault::Silence, Fault::HALF_SPEED] {
                let faults = (0..count).map(|port| (Port(port), fault)).collect();
                is_named(hosts, 1, Scope::default(), faults);
            }
        }
    }
}

#[test]
fn a_quick_run_finds_any_one_port() {
    let mut rng = fastrand::Rng::with_seed(17);
    for hosts in (4..40).flat_map(|hosts| [hosts; 10]).chain([1023, 1024]) {
        let fault = (Port(rng.u32(..2 * hosts as u32)), rng.choice(Fault::STEADY).unwrap());
        let findings = is_named(hosts, 2, QUICK, vec![fault]);
        assert!(hosts < 10 || findings.samples.links.len() <= 5 * hosts, "{hosts}");
    }
}

#[test]
fn rails_and_the_ways_between_them_are_parts() {
    let faults = vec![
        (Rails([0, 2]), Fault::Silence),
        (Rails([1, 1]), Fault::Loss),
        (Port(3), Fault::Corruption),
    ];
    is_named(8, 3, Scope { quick: false, cross_rail: true, flow_seed: None }, faults);
}

#[test]
fn it_says_when_it_cannot_tell() {
    for (hosts, rails, part, named, alternatives) in [
        (2, 1, Port(0), Link([0, 1]), vec![Port(0), Port(1)]),
        (2, 3, Host(1), Host(0), vec![Host(1)]),
        (6, 2, group(0..3, &[0, 1]), group(0..3, &[0, 1]), vec![group(3..6, &[0, 1])]),
    ] {
        let fabric = made_up::fabric(hosts, rails);
        let findings = planted(fabric, Scope::default(), vec![(part, Fault::Loss)]);
        let suspects = &findings.inference.suspects;
        let [suspect] = &suspects[..] else { panic!("{suspects:?}") };
        assert_eq!((&suspect.part, &suspect.alternatives), (&named, &alternatives));
    }
}

#[test]
fn a_port_that_loses_on_some_links_is_one_part() {
    let faults = (1..12).step_by(2).map(|peer| (Link([0, peer]), Fault::Loss)).collect();
    let findings = planted(made_up::fabric(16, 1), Scope::default(), faults);
    assert_eq!(blamed(&findings), [(Port(0), Code::Loss)].into());
    assert_eq!(findings.inference.suspects[0].tally.good, 9);
}

#[test]
fn a_fault_that_no_later_test_shows_still_fails_the_run() {
    type InjectFault = fn(&mut Test);
    let cases: [(InjectFault, Code); 4] = [
        (|test| *test = made_up::silent(), Code::Unreachable),
        (|test| test.obstacle = Some(Obstacle::Corruption), Code::Corrupt),
        (|test| test.samples[0].lost = 1, Code::Loss),
        (|test| test.samples[1].damaged = 1, Code::Loss),
    ];
    for (inject, code) in cases {
        for part in [Port(3), Link([1, 2])] {
            let findings = scripted(8, 1, |Turn { ends, met, .. }, test| {
                if met == 0 && (part == Link(ends) || ends.iter().any(|&end| part == Port(end))) {
                    inject(test);
                }
            });
            assert_eq!(blamed(&findings), [(part.clone(), code)].into());
            // One test cannot tell a link from its ports.
            let alternatives = &findings.inference.suspects[0].alternatives;
            assert_eq!(alternatives.contains(&Port(1)), part == Link([1, 2]));
        }
    }
}

#[test]
fn retransmissions_count_against_the_part_that_has_them() {
    let on = |is_affected: fn(Turn) -> bool| {
        blamed(&scripted(8, 1, |turn, test| {
            test.samples[0].retransmits = 5 * u32::from(is_affected(turn))
        }))
    };
    assert_eq!(on(|turn| turn.ends.contains(&2)), [(Port(2), Code::Loss)].into());
    assert_eq!(on(|turn| turn.ends == [1, 5]), [(Link([1, 5]), Code::Loss)].into());
    assert_eq!(on(|_| true), [(Rails([0, 0]), Code::Loss)].into());
    assert_eq!(on(|turn| turn.round == 2), [].into());
}

#[test]
fn physical_errors_explain_the_losses_of_their_ports_links() {
    let with_errors = |max_loss| {
        let mut fabric = made_up::fabric(6, 1);
        fabric.add_counters(2, &[("port_rcv_errors".into(), 40)].into());
        fabric.add_counters(4, &[("port_xmit_wait".into(), 9_000_000)].into());
        let limits = LinkLimits { max_loss, ..LinkLimits::default() };
        blamed(&scripted_with(fabric, limits, |Turn { ends, .. }, test| {
            test.samples[0].lost = u32::from(ends == [2, 3]);
            test.samples[0].retransmits = u32::from(ends.contains(&2));
        }))
    };
    assert_eq!(with_errors(0.0), [(Port(2), Code::Loss), (Port(2), Code::Errors)].into());
    assert_eq!(with_errors(0.01), [].into());
}

#[test]
fn an_outage_that_only_a_counter_shows_is_a_flap() {
    let mut fabric = made_up::fabric(4, 1);
    fabric.add_counters(1, &[("carrier_down_count".into(), 1)].into());
    assert_eq!(blamed(&planted(fabric, Scope::default(), vec![])), [(Port(1), Code::Flap)].into());
}

#[test]
fn what_is_missing_is_named_by_its_largest_part() {
    let mut hosts = made_up::fabric(5, 3).hosts;
    hosts[0] = fabric::Host { absent: Some(String::new()), ..Default::default() };
    for (host, port) in [(1, 0), (1, 1), (2, 0), (1, 2), (2, 2), (3, 2), (4, 2)] {
        hosts[host].inventory.ports[port].down = Some(String::new());
    }
    hosts[3].inventory.ports.remove(1);
    let findings = planted(Fabric::new(hosts), Scope::default(), Vec::new());
    let expected = [
        (Host(0), Code::Absent),
        (Port(8), Code::Absent),
        (Host(1), Code::Down),
        (Port(2), Code::Down),
        (Rails([2, 2]), Code::Down),
    ];
    assert_eq!(blamed(&findings), expected.into());
    let suspects = findings.inference.suspects.iter();
    assert_eq!(suspects.map(|suspect| suspect.links.len()).sum::<usize>(), 28);
}

#[test]
fn a_problem_goes_to_its_ports_suspect_or_else_is_one() {
    let mut hosts = made_up::fabric(6, 2).hosts;
    for host in [1, 2] {
        let problem = HostProblem::new("narrow_pcie", Some("mlx5_1"), format!("host {host}"));
        hosts[host].inventory.problems.push(problem);
    }
    hosts[3].inventory.problems.push(HostProblem::left_out("mlx5_9", ""));
    let findings =
        planted(Fabric::new(hosts), Scope::default(), vec![(Port(7), Fault::HALF_SPEED)]);
    assert_eq!(blamed(&findings), [(Port(7), Code::Slow), (Port(8), Code::Misconfigured)].into());
    assert_eq!(findings.inference.suspects[0].problems[0].problem, "host 1");
}

#[test]
fn corruption_counts_in_a_link_that_was_tested_for_comparison() {
    let findings = scripted(5, 1, |Turn { ends, met, .. }, test| {
        if ends.contains(&0) {
            slow_down(test, 0.25);
        } else if met == 1 {
            test.obstacle = Some(Obstacle::Corruption);
        }
    });
    let codes: BTreeSet<_> = blamed(&findings).into_iter().map(|(_, code)| code).collect();
    assert_eq!(codes, [Code::Corrupt, Code::Slow].into());
}

#[test]
fn leaves_that_are_all_cut_off_are_their_rails_fault() {
    let findings = scripted(9, 1, |Turn { ends: [near, far], .. }, test| {
        test.samples[0].lost = if near / 3 == far / 3 { 0 } else { 60 }
    });
    assert_eq!(blamed(&findings), [(Rails([0, 0]), Code::Loss)].into());
    assert_eq!(findings.inference.suspects[0].links.len(), 27);
}

#[test]
fn an_uplink_that_fails_now_and_then_is_one_group() {
    let intermittent = Fault::Slow { often: 0.4, bandwidth: 0.5 };
    is_named(64, 1, Scope::default(), vec![(group(16..24, &[0]), intermittent)]);
}

#[test]
fn a_quick_run_finds_the_group_behind_an_uplink_and_no_sound_host() {
    let cut_off = |hosts, group| is_named(hosts, 1, QUICK, vec![(group, Fault::Silence)]);
    for (hosts, leaf) in [(8, 1..4), (64, 16..24), (256, 32..48)] {
        cut_off(hosts, group(leaf, &[0]));
    }
    for hosts in [16, 33, 64, 128] {
        for size in (4..hosts / 2).step_by(4) {
            for first in (0..=hosts - size).step_by(4) {
                cut_off(hosts, group(first..first + size, &[0]));
            }
        }
    }
    let mut rng = fastrand::Rng::with_seed(18);
    for hosts in (0..500).map(|case| 12 + case / 4) {
        let size = rng.usize(2..hosts / 2);
        let scattered: BTreeSet<_> = rng.choose_multiple(0..hosts, size).into_iter().collect();
        cut_off(hosts, group(scattered, &[0]));
    }
}

#[test]
fn only_what_reaches_another_rail_in_place_of_its_own_is_miscabled() {
    let swapped = scripted(6, 2, |Turn { ends, .. }, test| {
        let [near, far] = ends.map(|port| (port / 6) ^ u32::from(port % 6 < 2));
        if near != far {
            *test = made_up::silent();
        }
    });
    assert_eq!(blamed(&swapped), [(group(0..2, &[0, 1]), Code::Miscabled)].into());
    let routed = scripted(12, 2, |Turn { ends: [near, far], .. }, test| {
        if near == 0 && far < 6 {
            *test = made_up::silent();
        }
    });
    assert_eq!(blamed(&routed), [(Port(0), Code::Unreachable)].into());
}

#[test]
fn named_devices_may_differ_by_host_but_no_port_may_lack_peers() {
    let mut hosts = made_up::fabric(5, 1).hosts;
    for host in &mut hosts {
        host.inventory.lacks = vec![1];
    }
    hosts[0].inventory.ports[0].device = "ibp1s0".into();
    hosts[0].inventory.lacks = vec![0];
    let run = |hosts| planted(Fabric::new(hosts), Scope::default(), Vec::new());
    assert_eq!(assessment(&run(hosts.clone())).verdict, Verdict::Pass);
    let second = PortFacts { number: 2, ..hosts[0].inventory.ports[0].clone() };
    hosts[0].inventory.ports.push(second);
    assert_eq!(blamed(&run(hosts)), [(group(1..5, &[]), Code::Absent)].into());
}

#[test]
fn two_cables_with_errors_do_not_make_a_suspect_of_their_common_peer() {
    let mut fabric = made_up::fabric(5, 1);
    for port in [0, 1] {
        fabric.add_counters(port, &[("symbol_error".into(), 1)].into());
    }
    let findings = scripted_with(fabric, LinkLimits::default(), |Turn { ends, met, .. }, test| {
        let is_affected = met == 0 && ends.contains(&2) && ends.iter().any(|&end| end < 2);
        test.samples[0].lost = u32::from(is_affected);
    });
    let parts: BTreeSet<_> = blamed(&findings).into_iter().map(|(part, _)| part).collect();
    assert_eq!(parts, [Port(0), Port(1)].into());
}
