//! A made-up routed fabric of two or three tiers, with a fault on its links between switches.

use super::fabric::Fabric;
use super::infer::doubts::WatchRequest;
use super::load::pass::{LoadOutcome, LoadStream, StreamFigures};
use super::made_up::{self, Fault, Noise, Planted};
use super::measurement::LinkOutcome;
use super::run::{Cutoff, FlowPair, Tester};
use super::samples::{Sample, Test};
use super::schedule::{PortId, PortPair};
use crate::causes::flows::{FlowRange, FlowResult, HopAnswers, HopWatch, Route};
use crate::probe::FlowResults;
use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::ops::Range;

/// A leaf's uplinks go to each spine of its pod. Each spine has `cores` of its own, which it shares
/// with the same spine of the other pods.
#[derive(Clone, Copy, Debug)]
pub struct Clos {
    pub pods: u32,
    pub leaves: u32,
    pub hosts: u32,
    pub spines: u32,
    pub cores: u32,
}

/// One direction of a cable. Its upper end has the address after its lower end's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hop {
    pub cable: u32,
    pub is_upward: bool,
}

impl Hop {
    pub fn address(self) -> Ipv4Addr {
        (0x0a80_0000 + 2 * self.cable + u32::from(self.is_upward)).into()
    }

    pub fn reversed(self) -> Self {
        Self { is_upward: !self.is_upward, ..self }
    }
}

impl Clos {
    pub fn all_hosts(self) -> u32 {
        self.pods * self.leaves * self.hosts
    }

    pub fn cables(self) -> u32 {
        self.pods * self.spines * (self.leaves + self.cores)
    }

    pub fn fabric(self) -> Fabric {
        let mut hosts = made_up::fabric(self.all_hosts() as usize, 1).hosts;
        for (host, number) in hosts.iter_mut().zip(0..) {
            let port = &mut host.inventory.ports[0];
            port.ethernet = true;
            port.gateway = Some(gateway(number).into());
            port.subnet = Some(format!("{}/31", gateway(number)));
        }
        Fabric::new(hosts)
    }

    fn path(self, [from, to]: PortPair, mut hash: fastrand::Rng) -> Vec<Hop> {
        let leaves = [from, to].map(|port| port / self.hosts);
        let pods = leaves.map(|leaf| leaf / self.leaves);
        let spine = hash.u32(..self.spines);
        let mut ends = [Vec::new(), Vec::new()];
        let core = hash.u32(..self.cores.max(1));
        for (side, cables) in ends.iter_mut().enumerate() {
            if leaves[0] != leaves[1] {
                cables.push(leaves[side] * self.spines + spine);
            }
            if pods[0] != pods[1] {
                let first = self.pods * self.leaves * self.spines;
                cables.push(first + (pods[side] * self.spines + spine) * self.cores + core);
            }
        }
        let up = ends[0].iter().map(|&cable| Hop { cable, is_upward: true });
        up.chain(ends[1].iter().rev().map(|&cable| Hop { cable, is_upward: false })).collect()
    }
}

fn gateway(port: PortId) -> Ipv4Addr {
    (0x0a00_0000 + 2 * port).into()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Tracing {
    Right,
    /// The switches also hash the QP's number, so the traffic takes other paths than the traces.
    Wrong,
    Unanswered,
    /// All leaves answer their own hosts from one address.
    Anycast,
}

pub struct Routed {
    pub clos: Clos,
    pub faults: Vec<(Hop, Fault)>,
    pub tracing: Tracing,
    /// This gives the noise, and the faults of ports.
    pub planted: Planted,
    pub exploring_rounds: u32,
    /// Under load, a link carries what this many ports do, except the `weak` one.
    pub link_capacity: f32,
    pub weak: Option<(Hop, f32)>,
    /// Whether the tests of one round share the links too.
    pub has_collisions: bool,
    /// The rounds of any kind, from 0, in which lossy links are dead. Traces still pass them.
    pub rounds_of_outage: Range<u32>,
    pub is_in_outage: bool,
}

impl Routed {
    pub fn new(clos: Clos, faults: Vec<(Hop, Fault)>, noise: Noise, seed: u64) -> Self {
        let planted = Planted::new(Vec::new(), noise, seed);
        Self {
            clos,
            faults,
            tracing: Tracing::Right,
            planted,
            exploring_rounds: 0,
            link_capacity: 1.0,
            weak: None,
            has_collisions: false,
            rounds_of_outage: 0..0,
            is_in_outage: false,
        }
    }

    pub fn traced_path(&self, ends: PortPair, label: u16) -> Vec<Hop> {
        let flow = u64::from(ends[0]) << 40 | u64::from(ends[1]) << 16 | u64::from(label);
        self.clos.path(ends, fastrand::Rng::with_seed(flow.wrapping_mul(0x9e37_79b9_7f4a_7c15)))
    }

    /// Returns the fault that the traffic meets, and after how many links.
    fn fault_on(&mut self, ends: PortPair, label: u16) -> Option<(usize, Fault)> {
        let path = match self.tracing {
            Tracing::Wrong => self.clos.path(ends, self.planted.rng.fork()),
            _ => self.traced_path(ends, label),
        };
        self.first_fault(&path)
    }

    fn begin_round(&mut self) {
        let round = self.planted.rounds + self.exploring_rounds;
        self.is_in_outage = self.rounds_of_outage.contains(&round);
    }

    /// A lossy link loses 2% of the packets.
    fn is_lost(&mut self) -> bool {
        self.planted.rng.u8(..50) == 0
    }

    fn first_fault(&self, path: &[Hop]) -> Option<(usize, Fault)> {
        let fault = |hop: &Hop| Some(self.faults.iter().find(|(faulty, _)| faulty == hop)?.1);
        path.iter().enumerate().find_map(|(at, hop)| Some((at, fault(hop)?)))
    }

    fn spoil(&mut self, test: &mut Test, FlowPair { ends: [near, far], flow }: FlowPair) {
        let faults = [[near, far], [far, near]].map(|ends| Some(self.fault_on(ends, flow)?.1));
        let faults = faults.map(|fault| match fault {
            Some(Fault::Loss) if self.is_in_outage => Some(Fault::Silence),
            other => other,
        });
        let has = |fault| faults.map(|own| own == Some(fault));
        for (sample, fault) in test.samples.iter_mut().zip(faults) {
            if let Some(Fault::Slow { bandwidth, .. }) = fault {
                sample.mbit_per_s = sample.mbit_per_s.map(|rate| rate * bandwidth);
            }
        }
        if has(Fault::Loss).contains(&true) {
            let lossy =
                |loses| Sample { sent: 1000, lost: 20 * u32::from(loses), ..Sample::default() };
            test.samples = has(Fault::Loss).map(lossy);
        }
        if has(Fault::Silence).contains(&true) {
            *test = Test { is_blocked: has(Fault::Silence), ..made_up::silent() };
        } else if has(Fault::SmallMtu).contains(&true) {
            *test = Test {
                is_blocked: has(Fault::SmallMtu),
                path_mtu: Some(1024),
                narrow: true,
                ..*test
            };
        }
    }

    /// The tests of a round all send one way, and then all the other way.
    fn collide(&self, pairs: &[FlowPair], outcomes: &mut [LinkOutcome]) {
        for sender in [0, 1] {
            let stream = |pair: &FlowPair| LoadStream {
                ends: [pair.ends[sender], pair.ends[1 - sender]],
                flow: pair.flow,
                is_bystander: false,
            };
            let streams: Vec<_> = pairs.iter().map(stream).collect();
            for (outcome, share) in outcomes.iter_mut().zip(self.shares(&streams)) {
                if let LinkOutcome::Measured(found) = outcome {
                    let rate = &mut found.test.samples[sender].mbit_per_s;
                    *rate = rate.map(|rate| rate * share);
                }
            }
        }
    }

    /// Returns each stream's share of a port's rate. The streams on a link or at a port share it
    /// equally.
    fn shares(&self, streams: &[LoadStream]) -> Vec<f32> {
        let mut on_links = HashMap::<_, f32>::new();
        let mut at_ports = HashMap::<_, f32>::new();
        for stream in streams.iter().filter(|stream| !stream.is_bystander) {
            for hop in self.traced_path(stream.ends, stream.flow) {
                *on_links.entry(hop.address()).or_default() += 1.0;
            }
            for end in [0, 1] {
                *at_ports.entry((end, stream.ends[end])).or_default() += 1.0;
            }
        }
        let capacity = |hop| {
            self.weak.filter(|(weak, _)| *weak == hop).map_or(self.link_capacity, |weak| weak.1)
        };
        let share = |stream: &LoadStream| {
            let path = self.traced_path(stream.ends, stream.flow).into_iter();
            let of_links =
                path.filter_map(|hop| Some(capacity(hop) / on_links.get(&hop.address())?));
            let of_ports =
                (0..2).filter_map(|end| Some(at_ports.get(&(end, stream.ends[end]))?.recip()));
            of_links.chain(of_ports).fold(1.0, f32::min)
        };
        streams.iter().map(share).collect()
    }

    fn probe(&mut self, ends: PortPair, label: u16) -> FlowResult {
        let open = FlowResult { widest: 4096, sent: 48, lost: 0, route: None };
        let result = match self.fault_on(ends, label) {
            Some((_, Fault::Silence)) => FlowResult::default(),
            Some((_, Fault::SmallMtu)) => FlowResult { widest: 1024, ..FlowResult::default() },
            Some((_, Fault::Loss)) => {
                FlowResult { lost: (0..open.sent).map(|_| u32::from(self.is_lost())).sum(), ..open }
            }
            _ => open,
        };
        let route = (self.tracing != Tracing::Unanswered).then(|| self.trace(ends, label, &result));
        if self.is_in_outage && matches!(self.fault_on(ends, label), Some((_, Fault::Loss))) {
            let whole = |route: Route| Route { reached: route.hops.len() as u8, ..route };
            return FlowResult { route: route.map(whole), ..FlowResult::default() };
        }
        FlowResult { route, ..result }
    }

    fn trace(&mut self, ends: PortPair, label: u16, result: &FlowResult) -> Route {
        let path = self.traced_path(ends, label);
        let mut hops =
            vec![Some(gateway(if self.tracing == Tracing::Anycast { 0 } else { ends[0] }))];
        hops.extend(path.iter().map(|hop| Some(hop.address())));
        let fault = self.first_fault(&path);
        let reached = fault.map_or(hops.len(), |(links, _)| links + 1);
        if let Some((_, Fault::Silence)) = fault {
            hops[reached..].fill(None);
        }
        if result.failing_size().is_some() {
            return Route { ends_there: reached < hops.len(), hops, reached: reached as u8 };
        }
        // Routers limit their answers, and the receiver's leaf is asked most.
        let last = hops.len() - 1;
        for (at, hop) in hops.iter_mut().enumerate().skip(1) {
            if self.planted.rng.f32() < if at == last { 0.25 } else { 0.02 } {
                *hop = None;
            }
        }
        Route { hops, reached: 1, ends_there: false }
    }
}

impl Tester for Routed {
    fn test(
        &mut self,
        fabric: &mut Fabric,
        pairs: &[FlowPair],
        _: bool,
    ) -> Result<Vec<LinkOutcome>, Cutoff> {
        self.begin_round();
        let mut outcomes = self.planted.test(fabric, pairs, false)?;
        for (outcome, &pair) in outcomes.iter_mut().zip(pairs) {
            if let LinkOutcome::Measured(measurement) = outcome {
                self.spoil(&mut measurement.test, pair);
            }
        }
        if self.has_collisions {
            self.collide(pairs, &mut outcomes);
        }
        Ok(outcomes)
    }

    fn explore(
        &mut self,
        _: &mut Fabric,
        pairs: &[(PortPair, FlowRange)],
    ) -> Result<Vec<FlowResults>, Cutoff> {
        self.begin_round();
        self.exploring_rounds += 1;
        let mut results = Vec::new();
        for &([near, far], flows) in pairs {
            let probe = |ends| flows.labels().map(|label| self.probe(ends, label)).collect();
            results.push([[near, far], [far, near]].map(probe));
        }
        Ok(results)
    }

    fn load(&mut self, _: &mut Fabric, streams: &[LoadStream]) -> Result<LoadOutcome, Cutoff> {
        let figures = |(stream, share): (&LoadStream, f32)| {
            let mbit_per_s = (!stream.is_bystander).then_some(share * made_up::HEALTHY_MBIT_PER_S);
            Ok(StreamFigures {
                mbit_per_s,
                rtt_ns: stream.is_bystander.then_some(20_000),
                ..StreamFigures::default()
            })
        };
        let streams = streams.iter().zip(self.shares(streams)).map(figures).collect();
        Ok(LoadOutcome { streams, ..LoadOutcome::default() })
    }

    /// No answer is late, because a switch's queues are too short for that.
    fn watch(
        &mut self,
        _: &mut Fabric,
        requests: &[WatchRequest],
    ) -> Result<Vec<[HopAnswers; 2]>, Cutoff> {
        const PROBES: u8 = 8;
        let mut answers = |ends, HopWatch { label, hop }| {
            let crossed = self.traced_path(ends, label)[usize::from(hop) - 2];
            let loses =
                matches!(self.first_fault(&[crossed, crossed.reversed()]), Some((_, Fault::Loss)));
            let missing = (0..PROBES).map(|_| u8::from(loses && self.is_lost())).sum();
            HopAnswers { answered: PROBES - missing, missing }
        };
        let of_request = |&WatchRequest { ends: [near, far], watches, .. }: &WatchRequest| {
            [answers([near, far], watches[0]), answers([far, near], watches[1])]
        };
        Ok(requests.iter().map(of_request).collect())
    }

    fn read_counters(&mut self, _: &mut Fabric) -> Result<(), Cutoff> {
        Ok(())
    }

    fn seconds_into_run(&self) -> f32 {
        self.planted.seconds_into_run()
    }
}
