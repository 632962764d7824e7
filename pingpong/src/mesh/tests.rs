//! Planted faults, from the schedule through the retests to the blame.

use super::blame::Part::{self, *};
use super::fabric::Fabric;
use super::inventory::PortFacts;
use super::judge::Criteria;
use super::link::Code::{self, *};
use super::link::{Figures, Outcome};
use super::made_up::{self, Planted};
use super::run::{self, Findings, Interrupted, Tester};
use super::schedule::{Pair, Scope};
use crate::measure::Obstacle;
use std::collections::BTreeSet;

fn run(hosts: usize, rails: usize, scope: Scope, planted: &mut Planted) -> Findings {
    run::run(made_up::fabric(hosts, rails), scope, Criteria::default(), planted)
}

fn blamed(findings: &Findings) -> BTreeSet<(Part, Code)> {
    findings.suspects.iter().map(|suspect| (suspect.part.clone(), suspect.code)).collect()
}

/// Changes a sound link's figures. It is told the ends, and how often they have met before.
struct Scripted<F>(F, Vec<Pair>);

impl<F: Fn(Pair, usize, &mut Figures)> Tester for Scripted<F> {
    fn test(&mut self, _: &mut Fabric, pairs: &[Pair]) -> Result<Vec<Outcome>, Interrupted> {
        let measure = |&ends: &Pair| {
            let mut figures = made_up::sound(3000, [400e3; 2]);
            self.0(ends, self.1.iter().filter(|&&met| met == ends).count(), &mut figures);
            self.1.push(ends);
            Outcome::Measured(figures)
        };
        Ok(pairs.iter().map(measure).collect())
    }
}

fn scripted(hosts: usize, rails: usize, script: impl Fn(Pair, usize, &mut Figures)) -> Findings {
    let (fabric, mut tester) = (made_up::fabric(hosts, rails), Scripted(script, Vec::new()));
    run::run(fabric, Scope::default(), Criteria::default(), &mut tester)
}

fn remarks(findings: &Findings, host: usize) -> Vec<&str> {
    findings.fabric.hosts[host].inventory.problems.iter().map(|one| &*one.problem).collect()
}

fn remark_codes(findings: &Findings, host: usize) -> Vec<&str> {
    findings.fabric.hosts[host].inventory.problems.iter().map(|one| &*one.code).collect()
}

/// In leaves of 8. `share` gives the bandwidth of each link between two of them.
fn leaves(hosts: usize, share: impl Fn(Pair) -> f32) -> Findings {
    scripted(hosts, 1, |ends, _, figures| {
        if ends[0] / 8 != ends[1] / 8 {
            figures.mbit_per_s = Some([400e3 * share(ends); 2]);
        }
    })
}

/// Up to three, on hosts of their own. Each leaves enough that is sound to be told by.
fn plant(rng: &mut fastrand::Rng, hosts: usize, rails: usize) -> Vec<(Part, Code)> {
    let mut free = Vec::from_iter(0..hosts);
    rng.shuffle(&mut free);
    let mut faults = Vec::new();
    // Three sound hosts on each rail vouch for each other.
    while faults.len() < rng.usize(1..=3) && free.len() > 3 {
        let (rail, spare) = (rng.usize(..rails), free.len() - 3);
        let port = |host: usize| (rail * hosts + host) as u32;
        let mut take = |count: usize| Vec::from_iter(BTreeSet::from_iter(free.drain(..count)));
        let part = match rng.u8(..4) {
            0 if rails > 1 => Host(take(1)[0]),
            1 if spare >= 2 => Link(<[usize; 2]>::try_from(take(2)).unwrap().map(port)),
            2 if hosts >= 12 && spare >= hosts / 4 => {
                Group { hosts: take(rng.usize(2..=hosts / 6)), rails: vec![rail] }
            }
            _ => Port(port(take(1)[0])),
        };
        faults.push((part, rng.choice(Code::OF_LINKS).unwrap()));
    }
    faults
}

#[test]
fn up_to_three_faults_are_found_exactly() {
    let mut rng = fastrand::Rng::with_seed(16);
    let sizes = (0..600).map(|case| 4 + case / 10).chain([100, 257, 1024]);
    for hosts in sizes {
        let rails = if hosts > 64 { 1 } else { rng.usize(1..=3) };
        let faults = plant(&mut rng, hosts, rails);
        let findings = run(hosts, rails, Scope::default(), &mut Planted::new(faults.clone()));
        assert_eq!(blamed(&findings), BTreeSet::from_iter(faults), "{hosts} hosts, {rails} rails");
        assert!(
            !findings.pass()
                && findings.suspects.iter().all(|suspect| suspect.alternatives.is_empty())
        );
    }
}

#[test]
fn three_ports_of_four_hosts_are_told_apart_by_their_flaws() {
    let faults = vec![(Port(0), Loss), (Port(1), PathMtu), (Port(6), Unreachable)];
    assert_eq!(
        blamed(&run(4, 2, Scope::default(), &mut Planted::new(faults.clone()))),
        BTreeSet::from_iter(faults)
    );
}

#[test]
fn a_quick_run_finds_any_one_port() {
    let mut rng = fastrand::Rng::with_seed(17);
    for hosts in (4..40).flat_map(|hosts| [hosts; 10]).chain([1023, 1024]) {
        let fault = (Port(rng.u32(..2 * hosts as u32)), rng.choice(Code::OF_LINKS).unwrap());
        let findings = run(
            hosts,
            2,
            Scope { quick: true, cross_rail: false },
            &mut Planted::new(vec![fault.clone()]),
        );
        assert!(findings.fabric.links.len() <= 4 * hosts);
        assert_eq!(blamed(&findings), [fault].into(), "{hosts}");
    }
}

#[test]
fn rails_and_the_ways_between_them_are_parts() {
    let faults = vec![(Rails([0, 2]), Unreachable), (Rails([1, 1]), Loss), (Port(3), Corrupt)];
    let findings =
        run(8, 3, Scope { quick: false, cross_rail: true }, &mut Planted::new(faults.clone()));
    assert_eq!(blamed(&findings), BTreeSet::from_iter(faults));
}

#[test]
fn a_threshold_that_nothing_meets_blames_the_rails_after_few_retests() {
    let (criteria, mut planted) =
        (Criteria { min_mbit_per_s: Some(500e3), ..Criteria::default() }, Planted::new(Vec::new()));
    let findings = run::run(made_up::fabric(20, 8), Scope::default(), criteria, &mut planted);
    assert_eq!(blamed(&findings), (0..8).map(|rail| (Rails([rail; 2]), Slow)).collect());
    assert_eq!(planted.tested, 8 * (190 + 4 * 15));
}

#[test]
fn it_says_when_it_cannot_tell() {
    let group = |hosts: [usize; 3]| Group { hosts: hosts.into(), rails: vec![0, 1] };
    for (hosts, rails, planted, blamed, alternatives) in [
        (2, 1, Port(0), Link([0, 1]), vec![Port(0), Port(1)]),
        (2, 3, Host(1), Host(0), vec![Host(1)]),
        (6, 2, group([0, 1, 2]), group([3, 4, 5]), vec![group([0, 1, 2])]),
    ] {
        let findings =
            run(hosts, rails, Scope::default(), &mut Planted::new(vec![(planted, Loss)]));
        let [suspect] = &findings.suspects[..] else { panic!("{:?}", findings.suspects) };
        assert_eq!((&suspect.part, &suspect.alternatives), (&blamed, &alternatives));
    }
}

#[test]
fn a_port_that_fails_now_and_then_is_one_part() {
    let faults = (1..12).step_by(2).map(|peer| (Link([0, peer]), Loss)).collect();
    let findings = run(16, 1, Scope::default(), &mut Planted::new(faults));
    assert_eq!((blamed(&findings), findings.suspects[0].cleared), ([(Port(0), Loss)].into(), 9));
}

#[test]
fn noise_is_blamed_on_nobody() {
    for seed in 0..200 {
        let mut planted = Planted {
            noise: [0.05, 0.5, 1.0][seed as usize % 3],
            rng: fastrand::Rng::with_seed(seed),
            ..Planted::new(Vec::new())
        };
        let findings = run(8, 2, Scope::default(), &mut planted);
        assert!(findings.pass(), "{seed}: {:?}", findings.suspects);
    }
}

#[test]
fn what_is_missing_is_named_by_its_largest_part() {
    let mut hosts = made_up::fabric(5, 3).hosts;
    hosts[0] = super::fabric::Host { absent: Some(String::new()), ..Default::default() };
    for (host, port) in [(1, 0), (1, 1), (2, 0), (1, 2), (2, 2), (3, 2), (4, 2)] {
        hosts[host].inventory.ports[port].down = Some(String::new());
    }
    hosts[3].inventory.ports.remove(1);
    let fabric = Fabric::new(hosts);
    let findings =
        run::run(fabric, Scope::default(), Criteria::default(), &mut Planted::new(Vec::new()));
    let expected = [
        (Host(0), Absent),
        (Port(8), Absent),
        (Host(1), Down),
        (Port(2), Down),
        (Rails([2, 2]), Down),
    ];
    assert_eq!(blamed(&findings), expected.into());
    assert_eq!(findings.suspects.iter().map(|suspect| suspect.links.len()).sum::<usize>(), 28);
}

#[test]
fn slow_ports_are_found_though_they_are_half_of_all() {
    for hosts in [4, 8, 16, 64] {
        for slow in 1..=hosts as u32 / 2 {
            let faults = Vec::from_iter((0..slow).map(|port| (Port(port), Slow)));
            let findings = run(hosts, 1, Scope::default(), &mut Planted::new(faults.clone()));
            assert_eq!(blamed(&findings), BTreeSet::from_iter(faults), "{slow} of {hosts}");
        }
    }
}

#[test]
fn a_late_port_is_no_example_for_having_the_most_bandwidth() {
    let findings = scripted(4, 1, |ends, _, figures| {
        if ends.contains(&1) {
            (figures.rtt_ns, figures.mbit_per_s) = (Some(30_000), Some([410e3; 2]));
        }
    });
    assert_eq!(blamed(&findings), [(Port(1), Slow)].into());
}

#[test]
fn corruption_counts_in_an_example_too() {
    let findings = scripted(5, 1, |ends, met, figures| match ends.contains(&0) {
        true => figures.mbit_per_s = Some([100e3; 2]),
        false => figures.obstacle = (met == 1).then_some(Obstacle::Corruption),
    });
    let codes = Vec::from_iter(findings.suspects.iter().map(|suspect| suspect.code));
    assert_eq!(codes, [Corrupt, Slow]);
}

#[test]
fn two_bad_links_of_a_port_point_at_it_with_a_doubt() {
    let links = [Link([1, 2]), Link([2, 4])];
    let faults = links.iter().map(|link| (link.clone(), Corrupt)).collect();
    let findings = run(5, 1, Scope::default(), &mut Planted::new(faults));
    assert_eq!(blamed(&findings), [(Port(2), Corrupt)].into());
    assert_eq!(BTreeSet::from_iter(findings.suspects[0].alternatives.clone()), links.into());
}

#[test]
fn leaves_that_are_all_cut_off_may_be_their_rails_fault() {
    let findings = scripted(9, 1, |[near, far], _, figures| {
        figures.lost = if near / 3 == far / 3 { 0 } else { 60 }
    });
    let alternatives = Vec::from_iter(findings.suspects.iter().map(|one| &one.alternatives[..]));
    assert_eq!(alternatives, [&[Rails([0, 0])]; 2]);
}

#[test]
fn a_quick_run_finds_the_group_behind_an_uplink() {
    for (hosts, leaf) in [(8, 1..4), (64, 16..24), (256, 32..48)] {
        let fault = (Group { hosts: leaf.collect(), rails: vec![0] }, Unreachable);
        let scope = Scope { quick: true, cross_rail: false };
        let findings = run(hosts, 1, scope, &mut Planted::new(vec![fault.clone()]));
        assert_eq!(blamed(&findings), [fault].into());
    }
}

#[test]
fn only_what_reaches_another_rail_in_place_of_its_own_is_miscabled() {
    let silent = Figures { obstacle: Some(Obstacle::Silence), ..Figures::default() };
    let swapped = scripted(6, 2, |ends, _, figures| {
        let [near, far] = ends.map(|port| (port / 6) ^ u32::from(port % 6 < 2));
        *figures = if near == far { *figures } else { silent };
    });
    let group = Group { hosts: vec![0, 1], rails: vec![0, 1] };
    assert_eq!(blamed(&swapped), [(group, Miscabled)].into());
    let routed = scripted(12, 2, |[near, far], _, figures| {
        *figures = if near == 0 && far < 6 { silent } else { *figures };
    });
    assert_eq!(blamed(&routed), [(Port(0), Unreachable)].into());
}

#[test]
fn what_passes_and_still_stands_out_is_remarked_on() {
    let findings = scripted(5, 2, |ends, met, figures| {
        figures.lost = (ends.contains(&2) && met == 0).into();
        figures.mbit_per_s = Some([if ends[0] < 5 { 400e3 } else { 200e3 }; 2]);
    });
    let slow = "mlx5_1 is on a rail with 50% of the bandwidth of rail 0, whose ports are alike";
    let lossy = "mlx5_0 lost too many datagrams on 4 links, but not when they were retested alone; \
        raise -n to find a rare loss";
    assert!(findings.pass());
    assert_eq!([remarks(&findings, 0), remarks(&findings, 2)], [vec![slow], vec![lossy, slow]]);
}

#[test]
fn the_spread_between_leaves_hides_no_fault() {
    let first_leaf = BTreeSet::from([(Group { hosts: (0..8).collect(), rails: vec![0] }, Slow)]);
    let late = scripted(32, 1, |[near, far], _, figures| {
        if near / 8 != far / 8 {
            figures.rtt_ns = Some(if near < 8 { 90_000 } else { 6000 });
        }
    });
    assert_eq!(blamed(&late), first_leaf);
    assert_eq!(blamed(&leaves(32, |[near, _]| if near < 8 { 0.4 } else { 0.8 })), first_leaf);
    let one_link = leaves(32, |ends| if ends == [0, 9] { 0.03 } else { 0.5 });
    assert_eq!(blamed(&one_link), [(Link([0, 9]), Slow)].into());
}

#[test]
fn a_spine_that_crawls_fails_however_few_links_avoid_it() {
    for (hosts, share) in [(32, 0.1), (32, 0.01), (96, 0.1)] {
        let findings = leaves(hosts, |_| share);
        assert!(!findings.pass(), "{hosts} hosts at {share}");
        assert!(findings.suspects.iter().all(|one| one.alternatives == [Rails([0, 0])]));
    }
}

#[test]
fn an_oversubscribed_fabric_passes_with_a_remark() {
    for hosts in [32, 96] {
        let findings = leaves(hosts, |_| 0.5);
        assert!(findings.pass());
        assert_eq!(remark_codes(&findings, 0), ["uneven_rail"]);
    }
    assert!(remarks(&leaves(32, |_| 0.8), 0).is_empty());
}

#[test]
fn slow_ports_are_found_while_two_are_fast() {
    for (hosts, slow) in [(8, 6), (64, 44), (64, 62)] {
        let findings = scripted(hosts, 1, |[near, _], _, figures| {
            figures.mbit_per_s = Some([if near < slow { 40e3 } else { 400e3 }; 2]);
        });
        assert_eq!(blamed(&findings), (0..slow).map(|port| (Port(port), Slow)).collect());
    }
}

#[test]
fn a_link_that_was_fast_by_luck_is_no_measure() {
    let findings = scripted(8, 1, |ends, met, figures| {
        figures.mbit_per_s = Some([if ends == [0, 1] && met < 3 { 400e3 } else { 40e3 }; 2]);
    });
    assert!(findings.pass() && remarks(&findings, 0).is_empty());
    assert!(findings.fabric.links.iter().all(|link| !link.retested));
}

#[test]
fn named_devices_may_differ_by_host() {
    let mut hosts = made_up::fabric(5, 1).hosts;
    hosts.iter_mut().for_each(|host| host.inventory.lacks = vec![1]);
    hosts[0].inventory.ports[0].device = "ibp1s0".into();
    hosts[0].inventory.lacks = vec![0];
    // A second port, on a rail that the other hosts need not have.
    let second = PortFacts { number: 2, ..hosts[0].inventory.ports[0].clone() };
    hosts[0].inventory.ports.push(second);
    let (fabric, mut planted) = (Fabric::new(hosts), Planted::new(Vec::new()));
    assert!(run::run(fabric, Scope::default(), Criteria::default(), &mut planted).pass());
}

#[test]
fn a_quick_run_keeps_sound_hosts_out_of_a_large_group() {
    let group = |hosts: std::ops::Range<usize>| Group { hosts: hosts.collect(), rails: vec![0] };
    let cut_off = |hosts, group| {
        let scope = Scope { quick: true, cross_rail: false };
        run(hosts, 1, scope, &mut Planted::new(vec![(group, Unreachable)]))
    };
    for hosts in [16, 33, 64, 128] {
        for size in (4..hosts / 2).step_by(4) {
            for first in (0..=hosts - size).step_by(4) {
                let group = group(first..first + size);
                let findings = cut_off(hosts, group.clone());
                assert_eq!(blamed(&findings), [(group, Unreachable)].into(), "{hosts}");
            }
        }
    }
    let mut rng = fastrand::Rng::with_seed(18);
    for hosts in (0..500).map(|case| 12 + case / 4) {
        let size = rng.usize(2..hosts / 2);
        let scattered = BTreeSet::from_iter(rng.choose_multiple(0..hosts, size));
        let group = Group { hosts: Vec::from_iter(scattered), rails: vec![0] };
        assert_eq!(
            blamed(&cut_off(hosts, group.clone())),
            [(group, Unreachable)].into(),
            "{hosts}"
        );
    }
    let [half] = &cut_off(16, group(0..8)).suspects[..] else { panic!("not one suspect") };
    assert_eq!((&half.part, &half.alternatives[..]), (&group(8..16), &[group(0..8)][..]));
}

#[test]
fn a_grave_flaw_that_no_retest_shows_is_remarked_on() {
    let findings = scripted(8, 1, |ends, met, figures| match ends {
        _ if met > 0 => {}
        [3, _] | [_, 3] => {
            *figures = Figures { obstacle: Some(Obstacle::Silence), ..Figures::default() }
        }
        [0, 1] => figures.lost = 600,
        [4, 5] => figures.lost = 1,
        _ => {}
    });
    assert!(findings.pass());
    let lossy = "mlx5_0 lost 30% of the datagrams on its link to gpu01, but not when that was retested alone";
    let silent = "mlx5_0 was silent on 7 links, but not when they were retested alone";
    let found = [0, 3, 4].map(|host| remarks(&findings, host));
    assert_eq!(found, [vec![lossy], vec![silent], vec![]]);
}

/// Leaves of 16 hosts, whose uplinks carry 8 links at full speed. It counts its batches.
struct Oversubscribed(usize);

impl Tester for Oversubscribed {
    fn test(&mut self, _: &mut Fabric, pairs: &[Pair]) -> Result<Vec<Outcome>, Interrupted> {
        self.0 += 1;
        let leaves = Vec::from_iter(pairs.iter().map(|ends| ends.map(|end| end / 16)));
        let load =
            |leaf| leaves.iter().filter(|ends| (ends[0] == leaf) != (ends[1] == leaf)).count();
        let measure = |&[near, far]: &[u32; 2]| {
            let is_held_up = near != far && load(near).max(load(far)) > 8;
            Outcome::Measured(made_up::sound(3000, [if is_held_up { 200e3 } else { 400e3 }; 2]))
        };
        Ok(leaves.iter().map(measure).collect())
    }
}

#[test]
fn retests_grow_with_the_hosts_though_load_slows_most_links() {
    for hosts in [64, 256] {
        let criteria = Criteria { min_mbit_per_s: Some(370e3), ..Criteria::default() };
        let (fabric, mut tester) = (made_up::fabric(hosts, 1), Oversubscribed(0));
        let findings = run::run(fabric, Scope::default(), criteria, &mut tester);
        assert!(findings.pass() && remark_codes(&findings, 0) == ["slow_under_load"]);
        assert!(tester.0 < 10 * hosts, "{} batches for {hosts}", tester.0);
    }
}
