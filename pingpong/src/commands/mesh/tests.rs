//! What the reports say of made-up fabrics.

use super::drain;
use super::events::EventLog;
use super::provenance::Provenance;
use super::soak::Soak;
use super::summary::Summary;
use super::terminal::{self, Screen};
use crate::mesh::fabric::Fabric;
use crate::mesh::inventory::HostProblem;
use crate::mesh::made_up::{self, Fault};
use crate::mesh::run::{Cutoff, Findings};
use crate::mesh::samples::Sample;
use crate::mesh::schedule::Scope;
use crate::mesh::tests::gpus::{fabric_with_gpus, halve, scripted_with_gpus};
use crate::mesh::tests::{QUICK, Turn, planted, scripted, scripted_with, slow_down};
use crate::mesh::thresholds::LinkLimits;
use crate::mesh::topology::Part;
use std::time::{Duration, SystemTime};

fn summary(findings: &Findings) -> Summary<'_> {
    Summary::of(findings, Provenance::of_run_at(SystemTime::UNIX_EPOCH))
}

fn suspect_lines(findings: &Findings) -> Vec<String> {
    let summary = summary(findings);
    summary.suspects.iter().map(|suspect| summary.suspect_line(suspect)).collect()
}

#[test]
fn a_port_is_in_the_other_mode_only_if_it_is_not_another_rails() {
    let mut hosts = made_up::fabric(7, 2).hosts;
    for (port, slot) in hosts.iter_mut().flat_map(|host| host.inventory.ports.iter_mut().zip(0..)) {
        port.slot = Some(slot.to_string());
        port.ethernet = slot == 1;
    }
    hosts[0].inventory.ports.remove(0);
    hosts[0].inventory.ports[0].device = "mlx5_0".into();
    hosts[1].inventory.ports[0].device = "rocep1s0".into();
    hosts[1].inventory.ports[0].ethernet = true;
    let expected = [
        "gpu00 (rail 0): absent: mlx5_0 is missing; 5 other hosts have it",
        "gpu01 (rail 0): absent: its rocep1s0 is on Ethernet, but 5 other hosts have InfiniBand",
    ];
    assert_eq!(suspect_lines(&planted(Fabric::new(hosts), Scope::default(), vec![])), expected);
}

#[test]
fn a_loss_that_is_allowed_still_explains_a_slow_port() {
    for (lost, ending) in [
        (0, " capacity; check its rate and its PCIe link"),
        (20, " capacity, and 2% of packets are lost; check its cable"),
    ] {
        let limits = LinkLimits { max_loss: 0.1, ..LinkLimits::default() };
        let findings = scripted_with(made_up::fabric(4, 1), limits, |Turn { ends, .. }, test| {
            if ends.contains(&0) {
                slow_down(test, 0.5);
                test.samples = test.samples.map(|sample| Sample { lost, ..sample });
            }
        });
        let text = suspect_lines(&findings).concat();
        assert!(
            text.starts_with("gpu00 mlx5_0 (rail 0): slow") && text.ends_with(ending),
            "{text}"
        );
    }
}

#[test]
fn a_loss_names_its_direction_and_counts_only_that() {
    for (sends, receives, words) in [
        (30, 0, "loses 3% of packets to all 4 peers"),
        (0, 30, "loses 3% of packets from all 4 peers"),
        (30, 10, "loses 2% of packets to and from all 4 peers"),
    ] {
        let findings = scripted(5, 1, |Turn { ends, .. }, test| {
            if let Some(own) = ends.iter().position(|&end| end == 2) {
                test.samples[own].lost = sends;
                test.samples[1 - own].lost = receives;
            }
        });
        assert_eq!(
            suspect_lines(&findings),
            [format!("gpu02 mlx5_0 (rail 0): {words}; check its cable")]
        );
    }
}

#[test]
fn a_flap_has_its_times_and_errors_their_counter_and_rate() {
    let faults = vec![
        (Part::Port(1), Fault::Flap { round: 1 }),
        (Part::Port(1), Fault::Flap { round: 2 }),
        (Part::Port(2), Fault::Errors { round: 0 }),
    ];
    let expected = [
        "gpu01 mlx5_0 (rail 0): flap: was down 2 times: at 00:00:00.300 for 0.02 s \
         and at 00:00:00.600 for 0.02 s (UTC); check its cable and transceivers",
        "gpu02 mlx5_0 (rail 0): errors: symbol_error grew by 3 (2 a second); \
         check its cable and transceivers",
    ];
    assert_eq!(suspect_lines(&planted(made_up::fabric(6, 1), Scope::default(), faults)), expected);
}

#[test]
fn congestion_is_shown_beside_a_pass() {
    let mut fabric = made_up::fabric(10, 1);
    fabric.add_counters(3, &[("port_xmit_wait".into(), 1000)].into());
    fabric.add_counters(4, &[("port_xmit_wait".into(), 5000), ("\x1b[2J".into(), 1)].into());
    let findings = planted(fabric, QUICK, Vec::new());
    let summary = summary(&findings);
    assert_eq!(
        summary.first_line(),
        "PASS: 20 of 20 links are good, in a quick sample of 45 links"
    );
    let note = "rail 0 (mlx5_0): congestion (not a fault): port_xmit_wait +6,000 (most on gpu04)";
    assert_eq!(summary.notes(), [note]);
    assert_eq!(findings.fabric.ports[4].history.counters.len(), 1);
}

fn drained(findings: &Findings) -> Vec<String> {
    drain::list(&summary(findings).records)
        .lines()
        .map(|line| line.split('\t').next().unwrap().into())
        .collect()
}

#[test]
fn only_a_host_that_is_blamed_for_certain_is_drained() {
    let leaf = Part::Group { hosts: vec![5, 6, 7], rails: vec![0] };
    for (hosts, part, expected) in [
        (8, Part::Port(3), vec!["gpu03"]),
        (8, Part::Host(2), vec!["gpu02"]),
        (8, Part::Link([1, 2]), vec![]),
        (8, leaf, vec![]),
        (8, Part::Rails([1, 1]), vec![]),
        (2, Part::Port(0), vec![]),
    ] {
        let findings =
            planted(made_up::fabric(hosts, 2), Scope::default(), vec![(part.clone(), Fault::Loss)]);
        assert!(!findings.inference.suspects.is_empty());
        assert_eq!(drained(&findings), expected, "{part:?}");
    }
}

#[test]
fn what_is_not_a_hosts_own_fault_drains_nothing() {
    let with_problem = |count: usize, code: &str| {
        let mut hosts = made_up::fabric(8, 1).hosts;
        hosts[7].absent = Some("the rank did not start".into());
        for host in &mut hosts[..count] {
            host.name = format!("root@{}", host.name);
            host.inventory.problems.push(HostProblem::new(code, None, "a problem"));
        }
        drained(&planted(Fabric::new(hosts), QUICK, Vec::new()))
    };
    assert_eq!(with_problem(2, "odd_mtu"), ["gpu00", "gpu01"]);
    assert!(with_problem(4, "odd_mtu").is_empty());
    assert!(with_problem(1, HostProblem::TOPOLOGY_DIFFERS).is_empty());

    let mut cut_short = planted(made_up::fabric(8, 1), QUICK, vec![(Part::Port(3), Fault::Loss)]);
    cut_short.cutoff = Some(Cutoff::Interrupted);
    assert!(drained(&cut_short).is_empty());
}

#[test]
fn an_outage_drains_its_host_once_no_other_port_can_share_it() {
    let drained_at = |now_s, reported: &[(usize, f64)], counted: &[(u32, f64)]| {
        let mut fabric = made_up::fabric(5, 1);
        for &(port, at_s) in reported {
            fabric.ports[port].history.went_down(Some(at_s));
            fabric.ports[port].history.came_up(at_s + 0.1);
        }
        for &(port, at_s) in counted {
            let times_before = fabric.port(port).history.times_down();
            fabric.add_counters(port, &[("link_downed".into(), 2)].into());
            fabric.ports[port as usize].history.note_reading(times_before, at_s);
        }
        drained(&Findings { seconds: now_s, ..planted(fabric, QUICK, Vec::new()) })
    };
    assert_eq!(drained_at(13.0, &[(1, 10.0)], &[]), ["gpu01"]);
    assert_eq!(drained_at(13.0, &[], &[(1, 10.0)]), ["gpu01"]);
    assert!(drained_at(11.0, &[(1, 10.0)], &[]).is_empty());
    assert_eq!(drained_at(11.0, &[(1, 5.0), (1, 10.0)], &[]), ["gpu01"]);
    assert!(drained_at(20.0, &[(1, 10.0)], &[(2, 11.0)]).is_empty());
    assert!(drained_at(20.0, &[], &[(1, 10.0), (2, 11.0)]).is_empty());
    // A port may bounce while its switch comes up, which only its counter shows.
    assert!(drained_at(30.0, &[(1, 10.0), (2, 10.0)], &[(2, 20.0)]).is_empty());
    assert!(drained_at(30.0, &[(1, 10.0), (2, 10.0), (1, 20.0)], &[(2, 20.5)]).is_empty());
    assert!(drained_at(30.0, &[(1, 10.0), (2, 10.0)], &[(2, 20.0); 3]).is_empty());
    let flaps = [20.0, 25.0, 30.0, 35.0, 40.0, 45.0].map(|at_s| (2, at_s));
    assert_eq!(drained_at(50.0, &[(1, 10.0), (2, 10.0)], &flaps), ["gpu02"]);
    // The second port's own later outage does not hide the one that both had.
    assert_eq!(drained_at(50.0, &[(1, 10.0), (2, 11.0), (2, 40.0)], &[]), ["gpu02"]);
    // Nor does a shared outage hide an earlier one of its own.
    assert_eq!(drained_at(50.0, &[(2, 1.0), (1, 40.0), (2, 40.0)], &[]), ["gpu02"]);
    // A port that bounces as its switch comes up is innocent, but not if it goes on.
    assert!(drained_at(50.0, &[(1, 10.0), (2, 11.0), (2, 20.0)], &[]).is_empty());
    assert_eq!(drained_at(50.0, &[(1, 10.0), (2, 11.0), (2, 25.0), (2, 39.0)], &[]), ["gpu02"]);
    // A counter that is read late may count an outage twice, which neither blames nor clears.
    assert!(drained_at(200.0, &[(1, 10.0), (2, 10.0)], &[(2, 100.0)]).is_empty());
    assert_eq!(drained_at(200.0, &[(1, 10.0), (2, 50.0)], &[(1, 100.0)]), ["gpu01", "gpu02"]);
}

#[test]
fn a_soak_drains_a_port_that_is_found_down_only_in_its_first_pass() {
    // Each is a host, and the first pass that finds its port down.
    for (found_down, expected) in
        [(&[(3, 0)][..], &["gpu03"][..]), (&[(3, 1)], &[]), (&[(3, 0), (1, 1), (5, 2)], &["gpu03"])]
    {
        let provenance = Provenance::of_run_at(SystemTime::UNIX_EPOCH);
        let mut soak = Soak::new(Duration::from_secs(60), EventLog::silent(&provenance), 0.0);
        for pass in 0..3 {
            let mut hosts = made_up::fabric(9, 1).hosts;
            for &(host, first) in found_down {
                hosts[host].inventory.ports[0].down = (pass >= first).then(|| "no link".into());
            }
            let mut findings = planted(Fabric::new(hosts), QUICK, Vec::new());
            soak.add_pass(&mut findings, &provenance, f64::from(pass + 1) * 10.0);
        }
        let suspects = &soak.timeline.suspects;
        let blamed: Vec<_> = suspects.iter().flat_map(|suspect| &suspect.blamed_hosts).collect();
        assert_eq!(suspects.len(), found_down.len());
        assert_eq!(blamed, expected, "{found_down:?}");
    }
}

#[test]
fn a_slow_gpu_drains_its_host_unless_most_are_slow_or_the_run_is_cut_short() {
    let with_slow_gpus = |count| {
        let findings = scripted_with_gpus(fabric_with_gpus(8, 1), |turn, test| {
            if turn.on_gpu && turn.ends[0] < count {
                halve(test);
            }
        });
        assert_eq!(findings.inference.suspects.len(), count as usize);
        findings
    };
    assert_eq!(drained(&with_slow_gpus(2)), ["gpu00", "gpu01"]);
    assert!(drained(&with_slow_gpus(4)).is_empty());

    let mut cut_short = with_slow_gpus(1);
    cut_short.cutoff = Some(Cutoff::Interrupted);
    assert!(drained(&cut_short).is_empty());
}

#[test]
fn a_terminal_breaks_no_word() {
    let findings =
        planted(made_up::fabric(200, 2), QUICK, vec![(Part::Port(3), Fault::HALF_SPEED)]);
    let [wrapped, plain] = [true, false].map(|wraps| {
        terminal::text(&summary(&findings), Screen { columns: 80, colour: false, wraps })
    });
    assert!(plain.lines().any(|line| line.len() > 80));
    assert!(wrapped.lines().all(|line| line.len() <= 80), "{wrapped}");
    assert!(wrapped.split_whitespace().eq(plain.split_whitespace()), "{wrapped}");
}
