//! Planted faults, from the schedule through the retests to the blame.

use super::blame::Part::{self, *};
use super::campaign::{self, Findings};
use super::judge::Criteria;
use super::link::Code::{self, *};
use super::made_up::{self, Planted};
use super::schedule::Scope;
use std::collections::BTreeSet;

fn run(hosts: usize, rails: usize, scope: Scope, planted: &mut Planted) -> Findings {
    campaign::run(made_up::fabric(hosts, rails), scope, Criteria::default(), planted)
}

fn blamed(findings: &Findings) -> BTreeSet<(Part, Code)> {
    findings.suspects.iter().map(|suspect| (suspect.part.clone(), suspect.code)).collect()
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
    let findings = campaign::run(made_up::fabric(20, 8), Scope::default(), criteria, &mut planted);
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
    let fabric = super::fabric::Fabric::new(hosts);
    let findings =
        campaign::run(fabric, Scope::default(), Criteria::default(), &mut Planted::new(Vec::new()));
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
