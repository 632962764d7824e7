//! What counts as slow, and when speed cannot be judged.

use super::*;
use crate::mesh::assessment::Verdict;
use crate::mesh::thresholds::{MinBandwidth, Speed};
use Part::*;

fn slow(parts: impl IntoIterator<Item = Part>) -> BTreeSet<(Part, Code)> {
    parts.into_iter().map(|part| (part, Code::Slow)).collect()
}

fn min_bandwidth(least: MinBandwidth) -> LinkLimits {
    LinkLimits { min_bandwidth: Some(least), ..LinkLimits::default() }
}

/// Slows a part down, and returns the suspects and the parts that get a note.
fn behind(part: Part, hosts: usize, bandwidth: f32, limits: LinkLimits) -> (Vec<Part>, Vec<Part>) {
    let faults = vec![(part, Fault::Slow { often: 1.0, bandwidth })];
    let mut tester = Planted::new(faults, Noise::LOW, 3);
    let findings = run(software(hosts, 2), Scope::default(), limits, &mut tester);
    let suspects = blamed(&findings).into_iter().map(|(part, _)| part).collect();
    (suspects, assessment(&findings).lags.into_iter().map(|lag| lag.part).collect())
}

#[test]
fn a_port_or_a_rail_fails_beyond_the_margin_and_gets_a_remark_from_half_of_it() {
    for hosts in [3, 4, 8, 32] {
        for part in [Port(1), Rails([1, 1])] {
            let at = |bandwidth| behind(part.clone(), hosts, bandwidth, LinkLimits::default());
            assert_eq!(at(0.98), (vec![], vec![]), "{hosts}");
            assert_eq!(at(0.95), (vec![], vec![part.clone()]), "{hosts}");
            for bandwidth in [0.915, 0.8, 0.6, 0.1] {
                assert_eq!(at(bandwidth), (vec![part.clone()], vec![]), "{hosts} at {bandwidth}");
            }
            let wide = LinkLimits { margin: 0.2, ..LinkLimits::default() };
            assert_eq!(behind(part.clone(), hosts, 0.85, wide), (vec![], vec![part.clone()]));
        }
    }
}

#[test]
fn noise_does_not_carry_a_port_over_the_margin() {
    for seed in 0..20 {
        let faults = vec![(Port(5), Fault::Slow { often: 1.0, bandwidth: 0.95 })];
        let mut tester = Planted::new(faults, Noise::MEDIUM, seed);
        let findings =
            run(made_up::fabric(128, 1), Scope::default(), LinkLimits::default(), &mut tester);
        let assessment = assessment(&findings);
        assert_eq!((assessment.verdict, assessment.lags.len()), (Verdict::Pass, 1), "{seed}");
    }
}

#[test]
fn rails_that_are_unlike_are_not_compared() {
    let mut hosts = made_up::fabric(4, 2).hosts;
    for host in &mut hosts {
        host.inventory.ports[1].gbit_per_s = Some(200.0);
    }
    let faults = vec![(Rails([1, 1]), Fault::HALF_SPEED)];
    assert_eq!(
        assessment(&planted(Fabric::new(hosts), Scope::default(), faults)).verdict,
        Verdict::Pass
    );
}

#[test]
fn only_hardware_has_a_floor() {
    for (hosts, part) in [(2, Link([0, 1])), (4, Rails([0, 0])), (40, Rails([0, 0]))] {
        let at = |fabric, share| {
            scripted_with(fabric, LinkLimits::default(), |_, test| slow_down(test, share))
        };
        assert_eq!(blamed(&at(made_up::fabric(hosts, 1), 0.7)), slow([part]));
        assert_eq!(assessment(&at(made_up::fabric(hosts, 1), 0.75)).verdict, Verdict::Pass);
        assert_eq!(assessment(&at(software(hosts, 1), 0.01)).verdict, Verdict::Pass);
    }
}

#[test]
fn hardware_that_tells_no_rate_needs_a_limit() {
    let verdict = |limits| {
        let mut hosts = made_up::fabric(3, 1).hosts;
        hosts[1].inventory.ports[0].gbit_per_s = None;
        assessment(&scripted_with(Fabric::new(hosts), limits, |_, _| ())).verdict
    };
    assert_eq!(verdict(LinkLimits::default()), Verdict::Inconclusive);
    assert_eq!(verdict(min_bandwidth(MinBandwidth::MbitPerS(300e3))), Verdict::Pass);
}

#[test]
fn a_given_share_takes_the_place_of_the_floor() {
    let run = |least, share| {
        let limits = min_bandwidth(MinBandwidth::Share(least));
        blamed(&scripted_with(made_up::fabric(6, 1), limits, |_, test| slow_down(test, share)))
    };
    assert_eq!([run(0.92, 1.0), run(0.4, 0.5)], [slow([]), slow([])]);
    assert_eq!(run(0.92, 0.9), slow([Rails([0, 0])]));
}

#[test]
fn a_limit_that_nothing_meets_blames_the_rails_with_no_further_test() {
    let limits = min_bandwidth(MinBandwidth::MbitPerS(500e3));
    let findings = scripted_with(made_up::fabric(20, 8), limits, |_, _| ());
    assert_eq!(blamed(&findings), slow((0..8).map(|rail| Rails([rail; 2]))));
    assert_eq!(findings.samples.tests.len(), 8 * 190);
}

#[test]
fn a_port_that_misses_a_limit_in_its_rounds_fails_though_it_recovers() {
    for (hosts, part) in [(2, Link([0, 1])), (3, Port(1)), (4, Port(1)), (64, Port(1))] {
        let limits = min_bandwidth(MinBandwidth::MbitPerS(100e3));
        let findings = scripted_with(software(hosts, 1), limits, |Turn { ends, met, .. }, test| {
            if ends.contains(&1) && met == 0 {
                slow_down(test, 0.1);
            }
        });
        assert_eq!(blamed(&findings), slow([part]));
    }
}

#[test]
fn one_test_in_thousands_may_miss_a_limit() {
    let limits = min_bandwidth(MinBandwidth::MbitPerS(370e3));
    let findings = scripted_with(made_up::fabric(64, 1), limits, |Turn { ends, met, .. }, test| {
        if ends == [3, 9] && met == 0 {
            slow_down(test, 0.9);
        }
    });
    assert_eq!(assessment(&findings).verdict, Verdict::Pass);
}

#[test]
fn a_slowdown_of_all_links_at_once_blames_nobody() {
    for hosts in [3, 4, 8, 32] {
        for from in [1, hosts / 2, hosts - 2] {
            for is_over in [false, true] {
                let findings =
                    scripted_with(software(hosts, 2), LinkLimits::default(), |turn, test| {
                        if (turn.round >= from) != is_over {
                            slow_down(test, 0.5);
                        }
                    });
                assert_eq!(blamed(&findings), slow([]), "{hosts} hosts from round {from}");
                assert_eq!(
                    assessment(&findings).verdict,
                    Verdict::Pass,
                    "{hosts} hosts from round {from}"
                );
            }
        }
    }
}

#[test]
fn slow_ports_are_found_while_two_are_fast() {
    for (hosts, count) in [(8, 6), (64, 44), (64, 62)] {
        let named = |fabric| {
            blamed(&scripted_with(fabric, LinkLimits::default(), |Turn { ends, .. }, test| {
                if ends[0] < count {
                    slow_down(test, 0.1);
                }
            }))
        };
        let ports = slow((0..count).map(Port));
        assert_eq!(named(software(hosts, 1)), ports, "{count} of {hosts}");
        // One link in 2,016 above the floor does not clear its rail.
        let expected = if count == 62 { slow([Rails([0, 0])]) } else { ports };
        assert_eq!(named(made_up::fabric(hosts, 1)), expected, "{count} of {hosts}");
    }
}

#[test]
fn a_link_that_was_fast_by_luck_is_no_measure() {
    let findings =
        scripted_with(software(8, 1), LinkLimits::default(), |Turn { ends, met, .. }, test| {
            slow_down(test, if ends == [0, 1] && met == 0 { 1.0 } else { 0.1 });
        });
    assert_eq!(assessment(&findings).verdict, Verdict::Pass);
}

#[test]
fn a_late_port_is_slow_though_it_has_the_most_bandwidth() {
    let findings = scripted(4, 1, |Turn { ends, .. }, test| {
        if ends.contains(&1) {
            test.rtt_ns = Some(30_000);
            slow_down(test, 1.02);
        }
    });
    assert_eq!(blamed(&findings), slow([Port(1)]));
}

/// Runs a mesh on leaves of 8 hosts. `share` gives the bandwidth of each link between two leaves.
fn leaves(hosts: usize, limits: LinkLimits, share: impl Fn(PortPair) -> f32) -> Findings {
    scripted_with(made_up::fabric(hosts, 1), limits, |Turn { ends, .. }, test| {
        if ends[0] / 8 != ends[1] / 8 {
            slow_down(test, share(ends));
        }
    })
}

#[test]
fn the_step_from_leaf_to_spine_is_no_fault_and_hides_none() {
    let first_leaf = slow([Group { hosts: (0..8).collect(), rails: vec![0] }]);
    let late = scripted(32, 1, |Turn { ends: [near, far], .. }, test| {
        if near / 8 != far / 8 {
            test.rtt_ns = Some(if near < 8 { 90_000 } else { 6000 });
        }
    });
    assert_eq!(blamed(&late), first_leaf);
    let narrow = leaves(32, LinkLimits::default(), |[near, _]| if near < 8 { 0.4 } else { 0.8 });
    assert_eq!(blamed(&narrow), first_leaf);
    let half = || min_bandwidth(MinBandwidth::Share(0.4));
    assert_eq!(
        blamed(&leaves(32, half(), |ends| if ends == [0, 9] { 0.03 } else { 0.5 })),
        slow([Link([0, 9])])
    );
    for hosts in [16, 24, 32, 96] {
        assert_eq!(
            assessment(&leaves(hosts, LinkLimits::default(), |_| 0.8)).verdict,
            Verdict::Pass
        );
        assert_eq!(assessment(&leaves(hosts, half(), |_| 0.5)).verdict, Verdict::Pass);
    }
}

#[test]
fn a_spine_that_crawls_fails_however_few_links_avoid_it() {
    for (hosts, share) in [(32, 0.5), (32, 0.01), (96, 0.1)] {
        let findings = leaves(hosts, LinkLimits::default(), |_| share);
        assert_eq!(blamed(&findings), slow([Rails([0, 0])]), "{hosts} hosts at {share}");
    }
}

/// Runs a mesh in which port 1 has that share of the bandwidth, and its samples have that
/// `cpu_share`.
fn busy(fabric: Fabric, limits: LinkLimits, bandwidth: f32, cpu_share: f32) -> Findings {
    scripted_with(fabric, limits, |Turn { ends, .. }, test| {
        if ends.contains(&1) {
            slow_down(test, bandwidth);
            for sample in &mut test.samples {
                sample.cpu_share = cpu_share;
            }
        }
    })
}

#[test]
fn a_busy_host_is_not_blamed_and_keeps_hardware_from_passing() {
    let limit = |mbit_per_s| min_bandwidth(MinBandwidth::MbitPerS(mbit_per_s));
    for (fabric, limits, expected) in [
        (made_up::fabric(6, 1), LinkLimits::default(), Verdict::Inconclusive),
        (software(6, 1), LinkLimits::default(), Verdict::Pass),
        (software(6, 1), limit(300e3), Verdict::Inconclusive),
        // A lower bound above the limit proves that the link meets the limit.
        (software(6, 1), limit(100e3), Verdict::Pass),
    ] {
        let assessment = assessment(&busy(fabric, limits, 0.5, 0.5));
        assert_eq!((assessment.verdict, assessment.cpu_bound), (expected, vec![1]));
    }
    let slightly = assessment(&busy(made_up::fabric(6, 1), LinkLimits::default(), 0.85, 0.15));
    assert_eq!(slightly.verdict, Verdict::Inconclusive);
}

#[test]
fn a_busy_host_is_not_excused_for_more_than_it_explains() {
    let findings = busy(made_up::fabric(6, 1), LinkLimits::default(), 0.4, 0.5);
    assert_eq!(blamed(&findings), slow([Port(1)]));
    // A link cannot have been faster than its ports.
    let full = busy(made_up::fabric(6, 1), LinkLimits::default(), 1.01, 1.0);
    assert_eq!(assessment(&full).verdict, Verdict::Pass);
}

#[test]
fn writes_that_a_core_may_not_keep_up_with_are_lower_bounds() {
    let small = WriteOptions { are_small: true, ..WriteOptions::default() };
    let verified = WriteOptions { are_verified: true, ..WriteOptions::default() };
    for writes in [small, verified] {
        let limits = LinkLimits { writes, ..LinkLimits::default() };
        let findings = scripted_with(made_up::fabric(4, 1), limits, |_, test| slow_down(test, 0.3));
        assert_eq!(assessment(&findings).verdict, Verdict::Inconclusive);
    }
}

#[test]
fn a_baseline_shows_a_fabric_that_has_slowed_down_as_a_whole() {
    let at = |share| {
        let speed = Speed { mbit_per_s: HEALTHY_MBIT_PER_S, rtt_ns: 3000.0 };
        let pairs = (0..4).flat_map(|far| (0..far).map(move |near| ([near, far], speed)));
        let limits = LinkLimits { baseline: pairs.collect(), ..LinkLimits::default() };
        blamed(&scripted_with(software(4, 1), limits, |_, test| slow_down(test, share)))
    };
    assert_eq!([at(0.95), at(0.9)], [slow([]), slow([Rails([0, 0])])]);
}

#[test]
fn a_pass_says_what_it_has_proved() {
    let whole = assessment(&scripted(10, 1, |_, _| ()));
    // Each port sends 9 times 1,001,000 packets of 4,096 bytes. Half of the RC packets are
    // verified.
    assert_eq!(whole.bit_error_rate, Some(3.0 / (9.0 * 1_001_000.0 * 4096.0 * 8.0)));
    assert_eq!(whole.verified_bytes, 90 * 500_000 * 4096);
    assert_eq!(whole.smallest_slowdown, Some(0.035));
    let quick = planted(made_up::fabric(10, 1), QUICK, Vec::new());
    assert_eq!((quick.samples.links.len(), assessment(&quick).all_links), (20, 45));
    assert_eq!(assessment(&scripted(2, 1, |_, _| ())).smallest_slowdown, None);
    let mut noisy = Planted::new(Vec::new(), Noise { spread: 0.04, dips: 0.0 }, 5);
    let noisy = run(made_up::fabric(8, 1), Scope::default(), LinkLimits::default(), &mut noisy);
    assert!(assessment(&noisy).smallest_slowdown > Some(0.04));
}

#[test]
fn a_spread_far_beyond_the_margin_blames_nobody() {
    for hosts in [2, 3, 4, 8, 16] {
        let mut tester = Planted::new(Vec::new(), Noise { spread: 0.1, dips: 0.9 }, hosts as u64);
        let findings =
            run(software(hosts, 1), Scope::default(), LinkLimits::default(), &mut tester);
        assert_eq!(
            assessment(&findings).verdict,
            Verdict::Pass,
            "{hosts}: {:?}",
            blamed(&findings)
        );
    }
}

#[test]
fn a_slow_cable_stands_out_among_lower_bounds_that_vary() {
    let findings =
        scripted_with(software(4, 1), LinkLimits::default(), |Turn { ends, round, .. }, test| {
            let is_slow = ends.contains(&1);
            slow_down(test, if is_slow { 0.02 } else { 1.0 / (1 + round) as f32 + 0.3 });
            for sample in &mut test.samples {
                sample.cpu_share = if is_slow { 0.0 } else { 1.0 };
            }
        });
    assert_eq!(blamed(&findings), slow([Port(1)]));
    assert!(findings.samples.tests.len() < 50, "{}", findings.samples.tests.len());
}

#[test]
fn a_port_that_only_looks_slow_is_tested_with_less_load() {
    let findings =
        scripted_with(software(8, 1), LinkLimits::default(), |Turn { ends, met, .. }, test| {
            slow_down(test, if ends.contains(&1) { 0.88 } else { 1.0 });
            for sample in &mut test.samples {
                sample.cpu_share = if met == 0 { 0.3 } else { 0.0 };
            }
        });
    assert_eq!(blamed(&findings), slow([Port(1)]));
}

#[test]
fn a_link_with_no_peers_gets_no_further_tests() {
    let findings = scripted_with(software(2, 1), LinkLimits::default(), |_, test| {
        test.samples[0].mbit_per_s = Some(0.1 * HEALTHY_MBIT_PER_S);
    });
    assert_eq!(findings.samples.tests.len(), 1);
}

#[test]
fn lower_bounds_do_not_clear_a_port() {
    let findings =
        scripted_with(software(4, 1), LinkLimits::default(), |Turn { ends, .. }, test| {
            slow_down(test, if ends.contains(&1) { 0.1 } else { 1.0 });
            for sample in &mut test.samples {
                sample.cpu_share = if ends == [0, 1] || ends == [1, 0] { 0.0 } else { 1.0 };
            }
        });
    let [suspect] = &findings.inference.suspects[..] else { panic!("{:?}", blamed(&findings)) };
    assert_eq!(suspect.alternatives, [Port(1)], "{suspect:?}");
}

#[test]
fn a_port_that_is_slow_in_every_round_is_not_cleared_by_its_retests() {
    for hosts in 3..=8 {
        let findings = scripted(hosts, 1, |Turn { ends, met, .. }, test| {
            slow_down(test, if ends.contains(&1) && met == 0 { 0.75 } else { 1.0 });
        });
        assert_eq!(blamed(&findings), slow([Port(1)]), "{hosts} hosts");
    }
}

#[test]
fn a_long_round_trip_is_not_its_own_reference() {
    for (hosts, late) in [(3, &[1][..]), (4, &[1, 2])] {
        let findings = scripted(hosts, 1, |Turn { ends, .. }, test| {
            test.rtt_ns =
                Some(if ends.iter().any(|end| late.contains(end)) { 90_000 } else { 3000 });
        });
        assert_eq!(blamed(&findings).len(), late.len(), "{:?}", blamed(&findings));
    }
}

#[test]
fn one_fast_link_shows_that_the_others_are_slow() {
    for fabric in [software(6, 1), made_up::fabric(6, 1)] {
        let findings = scripted_with(fabric, LinkLimits::default(), |Turn { ends, .. }, test| {
            slow_down(test, if ends.iter().all(|&end| end < 2) { 1.0 } else { 0.8 });
        });
        assert_eq!(assessment(&findings).verdict, Verdict::Fail);
    }
}

#[test]
fn a_fabric_that_is_sound_only_under_the_light_load_of_retests_does_not_pass() {
    let faults: [fn(&mut Test); 2] =
        [|test| slow_down(test, 0.5), |test| test.samples[0].retransmits = 9];
    for inject in faults {
        let findings = scripted(16, 1, |Turn { ends, round, met }, test| {
            if met == 0 && (ends[0] + ends[1] + round as u32) % 5 < 2 {
                inject(test);
            }
        });
        assert_eq!(assessment(&findings).verdict, Verdict::Inconclusive, "{:?}", blamed(&findings));
    }
}
