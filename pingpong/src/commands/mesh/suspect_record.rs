//! Turns a suspect into its record.

use super::drain;
use super::record::{NamedPart, SuspectRecord};
use super::summary::Summary;
use crate::mesh::references;
use crate::mesh::schedule::PortId;
use crate::mesh::suspect::Suspect;
use crate::mesh::topology::Part;

impl Summary<'_> {
    pub fn record(&self, suspect: &Suspect) -> SuspectRecord {
        let figures = self.suspect_figures(suspect);
        let tally = suspect.symptom.map(|_| suspect.tally);
        let flows = suspect.flows.as_ref();
        let name = |host: usize| self.fabric.hosts[host].name.clone();
        let gpu = match suspect.part {
            Part::Port(port) if suspect.is_of_gpu => {
                self.gpu_of(port).map(|gpu| gpu.address.clone())
            }
            _ => None,
        };
        // The hosts of `--only` may outnumber the others, which then seem to be the odd ones.
        let only = &self.provenance.only;
        let is_judged = |host: &str| only.is_empty() || references::is_chosen(only, host);
        SuspectRecord {
            named: NamedPart { gpu, ..self.named(&suspect.part) },
            code: suspect.code,
            links: suspect.links.len(),
            tests: tally.map(|tally| tally.total()),
            bad_tests: tally.map(|tally| tally.bad),
            flows: flows.map(|flows| flows.over_it.total()),
            bad_flows: flows.map(|flows| flows.over_it.bad),
            other_flows: flows.map(|flows| flows.others.total()),
            other_bad_flows: flows.map(|flows| flows.others.bad),
            direction: figures.direction,
            loss: figures.loss(),
            path_mtu: figures.path_mtu,
            rtt_ns: figures.rtt_ns.map(|time| time as u32),
            mbit_per_s: figures.mbit_per_s,
            reaches_rail: suspect.reaches.map(|rail| self.fabric.rail_numbers[rail]),
            alternatives: suspect.alternatives.iter().map(|part| self.named(part)).collect(),
            causes: self.causes(suspect),
            blamed_hosts: drain::blamed_hosts(self.findings, suspect)
                .into_iter()
                .map(name)
                .filter(|host| is_judged(host))
                .collect(),
            subject: self.part(&suspect.part),
            remedy: self.remedy(suspect, &figures),
            text: self.suspect_line(suspect),
            seen: None,
        }
    }

    fn named(&self, part: &Part) -> NamedPart {
        let fabric = self.fabric;
        let of_kind = |kind: &str| NamedPart { part: kind.into(), ..NamedPart::default() };
        let name = |&host: &usize| fabric.hosts[host].name.clone();
        let numbers =
            |rails: &[usize]| rails.iter().map(|&rail| fabric.rail_numbers[rail]).collect();
        let of_host = |kind, host| NamedPart {
            host: Some(name(&host)),
            hosts: vec![name(&host)],
            ..of_kind(kind)
        };
        let of_port = |kind, id: PortId| NamedPart {
            device: fabric.facts(id).map(|facts| facts.device.clone()),
            port: fabric.facts(id).map(|facts| facts.number),
            rails: vec![fabric.rail_number_of(id)],
            switches: self.plug(id).into_iter().collect(),
            ..of_host(kind, fabric.port(id).host)
        };
        let mut named = match part {
            Part::Rails(rails) => NamedPart { rails: numbers(rails), ..of_kind("rail") },
            &Part::Host(host) => of_host("host", host),
            Part::Group { hosts, rails } => NamedPart {
                hosts: hosts.iter().map(name).collect(),
                rails: numbers(rails),
                ..of_kind("group")
            },
            &Part::Switch(switch) => {
                let ports = &fabric.switches.switch(switch).ports;
                NamedPart {
                    hosts: ports.iter().map(|&port| name(&fabric.port(port).host)).collect(),
                    switches: vec![self.switch(switch)],
                    ..of_kind("switch")
                }
            }
            &Part::SwitchLink { link, .. } => {
                NamedPart { switches: self.switch_link_ends(link).into(), ..of_kind("switch_link") }
            }
            &Part::Port(port) => of_port("port", port),
            Part::Link(ends) => {
                let [near, far] = ends.map(|end| of_port("link", end));
                NamedPart {
                    hosts: [&near.hosts[..], &far.hosts].concat(),
                    rails: [&near.rails[..], &far.rails].concat(),
                    switches: [&near.switches[..], &far.switches].concat(),
                    remote_host: far.host,
                    remote_device: far.device,
                    ..near
                }
            }
        };
        named.rails.dedup();
        named
    }
}
