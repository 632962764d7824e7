//! The doctor's report, for people.

use super::port::PortReport;
use super::report::{DeviceReport, FLAGS, HostReport, LeftOut, Problem};
use crate::causes::counters::meaning;
use crate::diagnosis::{GidEntry, printable};
use crate::facts::{EthernetSettings, Pcie, PcieLink, Routing};
use std::fmt;

impl fmt::Display for HostReport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for device in &self.devices {
            device.fmt(out)?;
        }
        for gpu in &self.gpus {
            gpu.fmt(out)?;
        }
        for LeftOut { device, reason } in &self.left_out {
            writeln!(out, "{} is left out: {reason}", printable(device))?;
        }
        let limit = self.locked_memory_bytes.map(|limit| format!("{} KiB", limit / 1024));
        writeln!(out, "locked memory: {}", limit.as_deref().unwrap_or("unlimited"))?;
        for Problem { code, problem, .. } in &self.problems {
            match code.as_str() {
                "try_sim" => writeln!(out, "hint: {problem}")?,
                _ => writeln!(out, "problem: {problem} [{code}]")?,
            }
        }
        match (self.ready, self.problems.len()) {
            (false, _) => writeln!(out, "No pingpong can run here."),
            (true, 0) => writeln!(out, "A pingpong can run here."),
            (true, 1) => writeln!(out, "A pingpong can run here, but there is a problem."),
            (true, count) => {
                writeln!(out, "A pingpong can run here, but there are {count} problems.")
            }
        }
    }
}

impl fmt::Display for DeviceReport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { name, card, iwarp, transports, flags, ports, .. } = self;
        writeln!(out, "{}{}", printable(name), if *iwarp { ", an iWARP device" } else { "" })?;
        if let Some(version) = &card.firmware {
            writeln!(out, "  firmware: {}", printable(version))?;
        }
        if let Some(pcie) = &card.pcie {
            let Pcie { address, lanes, max_lanes, gt_per_s, max_gt_per_s, bottleneck } = pcie;
            let speed = format!("{gt_per_s} of a possible {max_gt_per_s} GT/s");
            writeln!(
                out,
                "  PCIe slot {address}: {lanes} of the card's {max_lanes} lanes, each at {speed}"
            )?;
            if let Some(PcieLink { address, lanes, gt_per_s, .. }) = bottleneck {
                writeln!(
                    out,
                    "  slowest PCIe link, above {address}: {lanes} lanes at {gt_per_s} GT/s"
                )?;
            }
        }
        if let Some(node) = card.numa_node {
            writeln!(out, "  nearest cores and memory: NUMA node {node}")?;
        }
        if let Some(limits) = &self.cgroup_limits {
            writeln!(out, "  limits of this cgroup: {}", printable(limits))?;
        }
        let list =
            |items: Vec<&str>| if items.is_empty() { "none".into() } else { items.join(" ") };
        let (working, failing) = FLAGS.into_iter().partition(|flag| flags[flag]);
        writeln!(out, "  transports: {}", list(transports.iter().map(|one| one.name()).collect()))?;
        writeln!(out, "  flags that work: {}; that do not: {}", list(working), list(failing))?;
        if let Some(gpu) = &self.gpu {
            writeln!(
                out,
                "  has registered the memory of {gpu}, {}, by {}",
                printable(&gpu.name),
                gpu.registration
            )?;
        }
        for port in ports {
            port.fmt(out)?;
        }
        Ok(())
    }
}

impl fmt::Display for PortReport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { port, state, link, lid, active_mtu, max_mtu, .. } = self;
        let ethernet = *link == "Ethernet";
        let lid = if *link == "InfiniBand" { format!(", LID {lid}") } else { String::new() };
        let rate = self.gbit_per_s.map(|rate| format!(", {rate} Gbit/s")).unwrap_or_default();
        let kind =
            if self.kind.is_compute() { String::new() } else { format!(" ({})", self.kind.name()) };
        writeln!(
            out,
            "  port {port}{kind}: {state}, {link}{lid}{rate}, MTU {active_mtu} of at most {max_mtu}"
        )?;
        if let Some(pkeys) = &self.pkeys {
            let keys: Vec<_> = pkeys.iter().map(|key| format!("{key:#06x}")).collect();
            writeln!(out, "    partition keys, from --pkey-index 0: {}", keys.join(" "))?;
        }
        for GidEntry { index, gid, kind, interface } in &self.gids {
            let unnamed = if ethernet { "(another namespace's)" } else { "" };
            let kind = kind.to_string();
            let interface = printable(interface.as_deref().unwrap_or(unnamed));
            let mark = if self.chosen_gid_index == Some(*index) {
                "<- first choice without -g"
            } else {
                ""
            };
            let line = format!("    GID {index:<3} {kind:<10} {gid:<28} {interface:<8} {mark}");
            writeln!(out, "{}", line.trim_end())?;
        }
        // On RoCE, the GIDs have shown the interfaces already.
        if !ethernet || self.gids.is_empty() {
            let kind = if ethernet { "interface" } else { "IP over InfiniBand" };
            for interface in &self.interfaces {
                let addresses: String =
                    interface.addresses.iter().map(|own| format!(" {own}")).collect();
                writeln!(out, "    {kind}: {}{addresses}", printable(&interface.name))?;
            }
        }
        if let Some(bond) = &self.bond {
            let members: Vec<_> = bond.members.iter().map(|member| member.name.as_str()).collect();
            writeln!(out, "    bond {}: {}", printable(&bond.name), printable(&members.join(" ")))?;
        }
        for settings in &self.ethernet {
            write_line(out, &printable(&settings.interface), &ethernet_phrases(settings))?;
        }
        if ethernet {
            write_line(out, "routing", &routing_phrases(&self.routing))?;
        }
        let Some(counters) = &self.counters else { return Ok(()) };
        let none = if counters.is_empty() { " none" } else { "" };
        writeln!(out, "    errors since the counters were last reset:{none}")?;
        for (name, count) in counters {
            writeln!(out, "      {name} {count}: {}", meaning(name).unwrap_or_default())?;
        }
        Ok(())
    }
}

/// Writes nothing if there are no `phrases`.
fn write_line(out: &mut fmt::Formatter, subject: &str, phrases: &[String]) -> fmt::Result {
    if phrases.is_empty() { Ok(()) } else { writeln!(out, "    {subject}: {}", phrases.join(", ")) }
}

fn ethernet_phrases(EthernetSettings { pfc, pause, fec, .. }: &EthernetSettings) -> Vec<String> {
    let mut phrases = Vec::new();
    phrases.extend(pfc.as_ref().map(|pfc| match pfc.dscp.first() {
        Some(&dscp) => format!("{pfc} (lossless with --tclass {})", 4 * u32::from(dscp)),
        None => pfc.to_string(),
    }));
    phrases.extend(pause.map(|pause| pause.to_string()));
    phrases.extend(fec.map(|fec| format!("FEC {fec}")));
    phrases
}

fn routing_phrases(routing: &Routing) -> Vec<String> {
    let mut phrases = Vec::new();
    phrases.extend(routing.default_route.then(|| "the default route".into()));
    phrases.extend(routing.gateways.iter().map(|gateway| format!("gateway {gateway}")));
    phrases.extend(routing.vrf.as_ref().map(|vrf| format!("VRF {}", printable(vrf))));
    phrases
        .extend(routing.rp_filter.filter(|&mode| mode > 0).map(|mode| format!("rp_filter {mode}")));
    phrases
        .extend(routing.silent_neighbours.iter().map(|silent| format!("no answer from {silent}")));
    phrases
}
