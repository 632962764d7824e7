//! The monitor in virtual time, on made-up fabrics.

use super::listing::{HOLD_S, Listing};
use super::take_back;
use crate::commands::mesh::event::{Event, EventKind};
use crate::commands::mesh::events::EventLog;
use crate::commands::mesh::provenance::Provenance;
use crate::commands::mesh::summary::Summary;
use crate::mesh::fabric::Fabric;
use crate::mesh::made_up::Noise;
use crate::mesh::made_up_routed::{Clos, Hop, Routed};
use crate::mesh::monitor::{Window, judge, plan};
use crate::mesh::outages;
use crate::mesh::run::{Findings, trace};
use crate::mesh::schedule::{PortId, PortPair, Scope};
use crate::mesh::thresholds::{LinkLimits, MONITORS_MAX_LOSS};
use std::collections::BTreeSet;
use std::time::SystemTime;

const SMALL: Clos = Clos { pods: 1, leaves: 3, hosts: 2, spines: 2, cores: 0 };
const MEDIUM: Clos = Clos { pods: 1, leaves: 4, hosts: 4, spines: 4, cores: 0 };
const THREE_TIERS: Clos = Clos { pods: 2, leaves: 3, hosts: 4, spines: 2, cores: 2 };

#[derive(Clone, Copy, Debug)]
enum Faulty {
    Nothing,
    Port(PortId),
    Hop(Hop),
}

struct Bench {
    routed: Routed,
    findings: Findings,
    window: Window,
    listing: Listing,
    log: EventLog,
    rng: fastrand::Rng,
    now_s: f64,
    /// Every flow loses this share of its packets.
    background: f64,
}

impl Bench {
    fn new(clos: Clos, seed: u64) -> Self {
        let mut routed = Routed::new(clos, Vec::new(), Noise::LOW, seed);
        let scope = Scope { flow_seed: Some(seed as u16 * 97), ..Scope::default() };
        let findings = trace(clos.fabric(), scope, LinkLimits::default(), &mut routed);
        Self {
            window: Window::new(plan(&findings.fabric, &findings.samples, scope)),
            routed,
            findings,
            listing: Listing::new(MONITORS_MAX_LOSS),
            log: EventLog::silent(&Provenance::of_run_at(SystemTime::UNIX_EPOCH)),
            rng: fastrand::Rng::with_seed(seed),
            now_s: 0.0,
            background: 0.0,
        }
    }

    fn crosses(&self, faulty: Faulty, ends: PortPair, label: u16) -> bool {
        match faulty {
            Faulty::Nothing => false,
            Faulty::Port(port) => ends.contains(&port),
            Faulty::Hop(hop) => self.routed.traced_path(ends, label).contains(&hop),
        }
    }

    fn tick(&mut self, faulty: Faulty, loss: f64) {
        self.now_s += 0.5;
        for (position, link) in self.window.links.clone().into_iter().enumerate() {
            for sender in [0, 1] {
                let mut arrived = Vec::new();
                for label in link.flows.labels() {
                    let ends = [link.ends[sender], link.ends[1 - sender]];
                    let loss =
                        if self.crosses(faulty, ends, label) { loss } else { self.background };
                    arrived.push((0..link.copies).map(|_| u32::from(self.rng.f64() >= loss)).sum());
                }
                self.window.add(position, sender, self.now_s, &arrived);
            }
        }
    }

    /// Returns the events of that time.
    fn run(&mut self, seconds: u32, faulty: Faulty, loss: f64) -> Vec<Event> {
        for _ in 0..seconds {
            self.tick(faulty, loss);
            self.tick(faulty, loss);
            judge(&mut self.findings, &mut self.window, self.now_s);
            let summary =
                Summary::of(&self.findings, Provenance::of_run_at(SystemTime::UNIX_EPOCH));
            self.listing.update(&summary, self.now_s, &mut self.log);
        }
        std::mem::take(&mut self.log.fresh)
    }

    fn listed(&self) -> Vec<&str> {
        self.listing.records().iter().map(|record| &*record.text).collect()
    }
}

#[test]
fn a_dead_or_lossy_part_is_named_soon_and_alone() {
    for seed in [2, 3, 7] {
        for (clos, loss) in
            [SMALL, MEDIUM, THREE_TIERS].into_iter().flat_map(|clos| [(clos, 0.05), (clos, 1.0)])
        {
            let mut rng = fastrand::Rng::with_seed(seed);
            let port = rng.u32(..clos.all_hosts());
            let hop = Hop { cable: rng.u32(..clos.cables()), is_upward: rng.bool() };
            for (faulty, name) in [
                (Faulty::Port(port), format!("gpu{port:02} mlx5_0 (rail 0)")),
                (Faulty::Hop(hop), hop.address().to_string()),
            ] {
                let mut bench = Bench::new(clos, seed);
                bench.run(8, Faulty::Nothing, 0.0);
                // The last of the 10 s is for the reports' way to the head.
                let is_soon = !bench.run(9, faulty, loss).is_empty();
                bench.run(15, faulty, loss);
                bench.run(12, Faulty::Nothing, 0.0);
                let records = bench.listing.records();
                let is_alone = matches!(records[..], [one] if one.text.contains(&name));
                assert!(is_soon && is_alone, "{faulty:?} {loss} {seed}: {:?}", bench.listed());
            }
        }
    }
}

#[test]
fn rare_losses_everywhere_and_a_single_burst_name_nothing() {
    let mut bench = Bench { background: 0.001, ..Bench::new(MEDIUM, 1) };
    bench.run(40, Faulty::Nothing, 0.0);
    bench.background = 0.0;
    bench.run(8, Faulty::Nothing, 0.0);
    bench.tick(Faulty::Port(3), 1.0);
    bench.run(10, Faulty::Nothing, 0.0);
    assert_eq!(bench.listed(), [""; 0]);

    bench.background = 0.001;
    bench.run(9, Faulty::Port(3), 0.05);
    assert!(
        matches!(bench.listed()[..], [one] if one.starts_with("gpu03 ")),
        "{:?}",
        bench.listed()
    );
}

#[test]
fn a_suspect_stays_listed_for_its_time() {
    let mut bench = Bench::new(SMALL, 1);
    bench.run(10, Faulty::Port(1), 1.0);
    assert!(bench.run(HOLD_S as u32 - 1, Faulty::Nothing, 0.0).is_empty());
    assert_eq!(bench.listed().len(), 1);
    let events = bench.run(10, Faulty::Nothing, 0.0);
    assert!(bench.listed().is_empty() && events[0].event == EventKind::Recovered);
}

#[test]
fn every_known_link_is_probed_within_each_ports_budget() {
    let wide = Clos { pods: 1, leaves: 4, hosts: 4, spines: 16, cores: 0 };
    for clos in [SMALL, MEDIUM, THREE_TIERS, wide] {
        let mut bench = Bench::new(clos, 1);
        bench.run(1, Faulty::Nothing, 0.0);
        let Findings { fabric, samples, .. } = &bench.findings;
        let mut sent = vec![0; fabric.ports.len()];
        bench.window.for_each_flow(|[sender, _], _, count| sent[sender as usize] += count.sent);
        assert!(sent.iter().all(|count| (32..=128).contains(count)), "{sent:?}");
        let is_covered = crate::mesh::flows::covered_links(&fabric.switches, samples);
        assert!(is_covered.len() as u32 >= 2 * clos.cables() && !is_covered.contains(&false));
    }
}

#[test]
fn a_late_packet_is_not_lost() {
    let mut bench = Bench::new(SMALL, 1);
    let link = bench.window.links[0];
    for times in [0, 0, 3] {
        bench.window.add(0, 0, 1.0, &vec![times * u32::from(link.copies); link.flows.count.into()]);
    }
    bench.window.for_each_flow(|_, _, count| assert_eq!(count.lost, 0));
}

#[test]
fn a_milder_fault_takes_the_place_of_one_that_has_ended() {
    let mut bench = Bench::new(SMALL, 1);
    bench.run(10, Faulty::Port(1), 1.0);
    bench.run(30, Faulty::Port(1), 0.2);
    assert!(
        matches!(bench.listed()[..], [one] if one.contains(": loses ")),
        "{:?}",
        bench.listed()
    );
}

/// Returns every host that was ever blamed. Each outage is a port, with its first and last second.
/// Its packets are lost for `late_s` more.
fn ever_blamed(outages: &[(PortId, u32, u32)], late_s: u32) -> BTreeSet<String> {
    let mut bench = Bench::new(MEDIUM, 1);
    let mut blamed = BTreeSet::new();
    for second in 0..110 {
        let mut faulty = Faulty::Nothing;
        for &(port, down_s, up_s) in outages {
            if [down_s, up_s].contains(&second) {
                set_port(&mut bench.findings.fabric, port, second.into(), second == up_s);
            }
            if (up_s..up_s + late_s).contains(&second) {
                faulty = Faulty::Port(port);
            }
        }
        bench.run(1, faulty, 1.0);
        blamed.extend(blamed_now(&bench));
    }
    assert!(!bench.listed().is_empty());
    blamed
}

fn set_port(fabric: &mut Fabric, port: PortId, at_s: f64, is_up: bool) {
    let mut facts = fabric.facts(port).unwrap().clone();
    facts.down = (!is_up).then(|| "it has no link".into());
    fabric.change_port(port, at_s, &facts);
}

#[test]
fn a_switchs_outage_blames_no_host_however_its_ports_return() {
    let others = [(0, 10, 30), (1, 10, 30), (2, 11, 31)];
    for (last, late_s) in [
        (&[(3, 10, 37)][..], 0),
        (&[(3, 10, 70)], 0),
        (&[(3, 10, 999)], 0),
        (&[(3, 10, 30), (3, 33, 35)], 0),
        (&[(3, 10, 40)], 9),
    ] {
        assert_eq!(ever_blamed(&[&others, last].concat(), late_s), [].into(), "{last:?}");
    }
    let twice_and_a_bounce = [(0, 10, 20), (3, 10, 20), (0, 22, 60), (3, 22, 60), (3, 63, 64)];
    assert_eq!(ever_blamed(&twice_and_a_bounce, 0), [].into());
}

#[test]
fn a_ports_own_outage_blames_its_host_even_after_a_switchs() {
    for outages in [
        &[(3, 10, 19)][..],
        &[(0, 10, 30), (3, 10, 30), (3, 45, 46), (3, 60, 61)],
        &[(0, 10, 30), (3, 10, 30), (3, 45, 999)],
    ] {
        assert_eq!(ever_blamed(outages, 0), ["gpu03".into()].into(), "{outages:?}");
    }
}

fn blamed_now(bench: &Bench) -> Vec<String> {
    bench.listing.records().iter().flat_map(|record| record.blamed_hosts.clone()).collect()
}

#[test]
fn a_counter_that_is_read_late_clears_no_dead_port() {
    let mut bench = Bench::new(MEDIUM, 1);
    set_port(&mut bench.findings.fabric, 3, 0.0, false);
    bench.run(30, Faulty::Nothing, 0.0);
    bench.findings.fabric.add_counters(2, &[("link_downed".into(), 1)].into());
    bench.findings.fabric.ports[2].history.note_reading(0, bench.now_s);
    bench.run(5, Faulty::Nothing, 0.0);
    assert_eq!(blamed_now(&bench), ["gpu03"]);
}

#[test]
fn a_host_that_rejoins_with_its_port_down_is_listed_but_not_blamed() {
    let mut bench = Bench::new(MEDIUM, 1);
    let mut host = bench.findings.fabric.hosts[3].clone();
    host.inventory.ports[0].down = Some("it has no link".into());
    assert!(take_back(&mut bench.findings.fabric, 3, &host, 0.0));
    bench.run(10, Faulty::Nothing, 0.0);
    assert_eq!((bench.listed().len(), blamed_now(&bench)), (1, vec![]));
}

#[test]
fn a_host_that_joins_late_with_its_port_down_is_not_blamed_after_a_new_trace() {
    let mut hosts = MEDIUM.fabric().hosts;
    hosts[3].inventory.ports[0].down = Some("it has no link".into());
    let mut fabric = Fabric::new(hosts.clone());
    hosts[3].inventory.ports.clear();
    fabric.inherit_outages(&Fabric::new(hosts), 3600.0);
    assert!(outages::is_shared(&fabric, 3));
}

#[test]
fn a_joining_hosts_dead_port_excuses_only_a_port_that_comes_up_with_it() {
    let mut hosts = MEDIUM.fabric().hosts;
    hosts[0].inventory.ports[0].down = Some("it has no link".into());
    let mut fabric = Fabric::new(hosts);
    let mut joining = fabric.hosts[3].clone();
    joining.inventory.ports[0].down = Some("it has no link".into());
    assert!(take_back(&mut fabric, 3, &joining, 50.0));
    set_port(&mut fabric, 1, 50.5, false);
    assert_eq!([0, 1].map(|port| outages::is_shared(&fabric, port)), [false, false]);
    for port in [0, 3] {
        set_port(&mut fabric, port, 60.0, true);
    }
    assert!(outages::is_shared(&fabric, 0));
}

#[test]
fn a_new_trace_keeps_the_times_at_which_ports_went_down() {
    for (times_s, is_shared) in [(&[600.0, 1500.0, 2400.0][..], false), (&[600.0, 600.0], true)] {
        let mut earlier = MEDIUM.fabric();
        for (port, &at_s) in (0..).zip(times_s) {
            set_port(&mut earlier, port, at_s, false);
        }
        let mut fabric = Fabric::new(earlier.hosts.clone());
        fabric.inherit_outages(&earlier, 3600.0);
        assert_eq!(outages::is_shared(&fabric, 0), is_shared);
        assert_eq!(fabric.port(0).history.times_down(), 1);
    }
}
