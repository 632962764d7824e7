//! A run that was saved before there was a `state` line. It has one set of figures for each link,
//! and nothing about the ports but their names.

use super::assembly::{Assembly, Line};
use super::state::SavedState;
use super::test_entry::{SampleEntry, TestEntry};
use crate::commands::mesh::provenance::Provenance;
use crate::facts::Engine;
use crate::measure::Obstacle;
use crate::mesh::fabric::{Fabric, FabricPort, Host};
use crate::mesh::inventory::{HostProblem, PortFacts, Severity};
use crate::mesh::run::Cutoff;
use crate::mesh::samples::CableTrace;
use crate::mesh::schedule::{PortId, Scope};
use crate::mesh::suspect::Code;
use crate::mesh::thresholds::LinkLimits;
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct EarlierRun {
    pub links: Vec<EarlierLink>,
    pub problems: Vec<EarlierProblem>,
}

#[derive(Deserialize)]
pub struct EarlierLink {
    host: String,
    device: Option<String>,
    port: Option<u8>,
    rail: usize,
    remote_host: String,
    remote_device: Option<String>,
    remote_port: Option<u8>,
    remote_rail: usize,
    state: String,
    codes: Vec<Code>,
    retested: bool,
    rtt_ns: Option<u32>,
    mbit_per_s: Option<f32>,
    remote_mbit_per_s: Option<f32>,
    /// The datagrams of both directions are counted together.
    sent: Option<u32>,
    lost: Option<u32>,
    path_mtu: Option<u16>,
    error: Option<String>,
}

#[derive(Deserialize)]
pub struct EarlierProblem {
    host: String,
    code: String,
    problem: String,
}

#[derive(Deserialize)]
pub struct EarlierVerdict {
    time: String,
    complete: bool,
    suspects: Vec<EarlierSuspect>,
}

#[derive(Deserialize)]
struct EarlierSuspect {
    code: Code,
    hosts: Vec<String>,
    rails: Vec<usize>,
    reaches_rail: Option<usize>,
    text: String,
}

impl EarlierRun {
    pub(super) fn assemble(self, verdict: &EarlierVerdict) -> Option<Assembly> {
        let mut fabric = self.fabric(verdict);
        let mut traces = Vec::new();
        for suspect in &verdict.suspects {
            suspect.apply(&mut fabric, &mut traces);
        }
        let started = humantime::parse_rfc3339(&verdict.time).ok()?;
        let mut assembly = Assembly::new(SavedState {
            schema: 1,
            r#type: String::new(),
            timeline: None,
            provenance: Provenance { version: None, ..Provenance::of_run_at(started) },
            fabric,
            limits: LinkLimits::default(),
            scope: Scope::default(),
            seconds: 0.0,
            cutoff: (!verdict.complete).then_some(Cutoff::Interrupted),
            scheduled_rounds: 1,
            causes: BTreeMap::new(),
            diagnosed: BTreeSet::new(),
            traces,
            loads: Vec::new(),
            gpu_tests: Vec::new(),
            hop_answers: Vec::new(),
        })?;
        for link in self.links {
            assembly.add_link(link.into_line())?;
        }
        Some(assembly)
    }

    fn fabric(&self, verdict: &EarlierVerdict) -> Fabric {
        let mut rails = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (host, rail, port) in self.links.iter().flat_map(EarlierLink::ends) {
            rails.entry(rail).or_default().insert(in_natural_order(host), port);
        }
        let suspected = verdict.suspects.iter().flat_map(|suspect| &suspect.hosts);
        let others = suspected.chain(self.problems.iter().map(|problem| &problem.host));
        let mut names: BTreeSet<_> = others.map(|name| in_natural_order(name)).collect();
        names.extend(rails.values().flat_map(BTreeMap::keys));
        let names: Vec<_> = names.into_iter().collect();
        let index_of = |name| names.binary_search(&name).unwrap_or_default();

        let host = |&(_, name): &(usize, &str)| Host { name: name.into(), ..Host::default() };
        let mut fabric = Fabric { hosts: names.iter().map(host).collect(), ..Fabric::default() };
        for (number, members) in rails {
            let mut placed = Vec::new();
            for (name, port) in members {
                let ports = &mut fabric.hosts[index_of(name)].inventory.ports;
                placed.push((index_of(name), port.is_some().then_some(ports.len())));
                // A port of unknown rate is held to no floor, as a software device is not.
                ports.extend(port.map(|(device, number)| PortFacts {
                    device: device.into(),
                    number,
                    engine: Engine::Kernel,
                    ..PortFacts::default()
                }));
            }
            fabric.add_rail(placed.into_iter());
            fabric.rail_numbers.push(number);
        }
        for EarlierProblem { host, code, problem } in &self.problems {
            // No other problem could fail such a run.
            let severity = if code == HostProblem::ONLY_IN_BASELINE {
                Severity::Fault
            } else {
                Severity::Note
            };
            let problem = HostProblem::new(code, None, problem).with(severity);
            fabric.hosts[index_of(in_natural_order(host))].inventory.problems.push(problem);
        }
        fabric
    }
}

fn in_natural_order(name: &str) -> (usize, &str) {
    (name.len(), name)
}

impl EarlierSuspect {
    /// Restores what only the suspect tells: why a port was not tested, and where its cable goes.
    fn apply(&self, fabric: &mut Fabric, traces: &mut Vec<CableTrace>) {
        let reason = self.text.split_once(": ").map_or(&*self.text, |(_, reason)| reason);
        let is_within = |&port: &PortId| {
            (self.hosts.is_empty() || self.hosts.contains(&fabric.host_of(port).name))
                && (self.rails.is_empty() || self.rails.contains(&fabric.rail_number_of(port)))
        };
        for port in fabric.port_ids().filter(is_within).collect::<Vec<_>>() {
            let reached =
                fabric.rail_numbers.iter().position(|&rail| Some(rail) == self.reaches_rail);
            traces.extend(reached.map(|rail| CableTrace { port, rail, reached: true }));
            let FabricPort { host, position, .. } = *fabric.port(port);
            if let (Code::Down, Some(position)) = (self.code, position) {
                fabric.hosts[host].inventory.ports[position].down = Some(reason.into());
            }
        }
        if self.code == Code::Absent && self.rails.is_empty() {
            for host in fabric.hosts.iter_mut().filter(|host| self.hosts.contains(&host.name)) {
                host.absent = Some(reason.trim_start_matches("absent: ").into());
            }
        }
    }
}

/// A host, a rail, and the device and its port unless the host lacks them.
type LinkEnd<'line> = (&'line str, usize, Option<(&'line str, u8)>);

impl EarlierLink {
    fn ends(&self) -> [LinkEnd<'_>; 2] {
        [
            (&self.host, self.rail, self.device.as_deref().zip(self.port)),
            (
                &self.remote_host,
                self.remote_rail,
                self.remote_device.as_deref().zip(self.remote_port),
            ),
        ]
    }

    fn into_line(self) -> Line {
        let has = |code| self.codes.contains(&code);
        // The sender of a lost datagram is not known, so each direction gets half.
        let sample = |mbit_per_s, odd_one: u32| SampleEntry {
            mbit_per_s,
            sent: self.sent.map(|sent| sent / 2 + sent % 2 * odd_one),
            lost: self.lost.map(|lost| lost / 2 + lost % 2 * odd_one),
            ..SampleEntry::default()
        };
        let mut test = TestEntry {
            obstacle: [
                (Code::Corrupt, Obstacle::Corruption),
                (Code::Unreachable, Obstacle::Silence),
            ]
            .into_iter()
            .find_map(|(code, obstacle)| has(code).then_some(obstacle)),
            path_mtu: self.path_mtu,
            narrow: has(Code::PathMtu),
            rtt_ns: self.rtt_ns,
            samples: [sample(self.mbit_per_s, 1), sample(self.remote_mbit_per_s, 0)],
            ..TestEntry::default()
        };
        let mut ends = [(self.rail, self.host), (self.remote_rail, self.remote_host)];
        if !ends.iter().map(|(rail, host)| (rail, in_natural_order(host))).is_sorted() {
            ends.reverse();
            test.samples.reverse();
        }
        let [(rail, host), (remote_rail, remote_host)] = ends;
        let is_tested = self.state != "untested" && !has(Code::Absent) && !has(Code::Down);
        Line {
            host: Some(host),
            rail,
            remote_host,
            remote_rail,
            retested: self.retested,
            error: self.error,
            tests: if is_tested { vec![test] } else { Vec::new() },
            ..Line::default()
        }
    }
}
