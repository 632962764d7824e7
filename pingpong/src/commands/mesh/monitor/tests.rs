//! The monitor in virtual time, on made-up fabrics.

use super::listing::{HOLD_S, Listing};
use crate::commands::mesh::event::{Event, EventKind};
use crate::commands::mesh::events::EventLog;
use crate::commands::mesh::provenance::Provenance;
use crate::commands::mesh::summary::Summary;
use crate::mesh::made_up::Noise;
use crate::mesh::made_up_routed::{Clos, Hop, Routed};
use crate::mesh::monitor::{Window, judge, plan};
use crate::mesh::run::{Findings, trace};
use crate::mesh::schedule::{PortId, PortPair, Scope};
use crate::mesh::thresholds::{LinkLimits, MONITORS_MAX_LOSS};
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

#[test]
fn the_last_port_to_return_from_a_switchs_outage_is_not_blamed() {
    let blamed_after = |returns_s: &[f64]| {
        let mut bench = Bench::new(MEDIUM, 1);
        bench.run(20, Faulty::Nothing, 0.0);
        for (port, &up_s) in bench.findings.fabric.ports.iter_mut().zip(returns_s) {
            port.history.went_down(Some(10.0));
            port.history.came_up(up_s);
        }
        bench.run(30, Faulty::Nothing, 0.0);
        let records = bench.listing.records();
        assert!(!records.is_empty());
        records.iter().map(|record| record.blamed_hosts.len()).sum::<usize>()
    };
    assert_eq!(blamed_after(&[19.0]), 1);
    assert_eq!(blamed_after(&[12.0, 12.0, 13.0, 19.0]), 0);
}
