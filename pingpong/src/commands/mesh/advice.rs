//! What to do about a suspect.

use super::summary::{Summary, SuspectFigures};
use super::words::list;
use crate::mesh::suspect::{Code, Suspect, Symptom};
use crate::mesh::topology::Part;

/// This much loss slows a link down, even if `--max-loss` allows it.
pub const NOTABLE_LOSS: f64 = 0.001;

impl Summary<'_> {
    /// Unlike a suspect's line, this says something for every fault.
    pub fn remedy(&self, suspect: &Suspect, figures: &SuspectFigures) -> String {
        let is_gone = |host: usize| self.fabric.hosts[host].absent.is_some();
        let advice = advice_for(suspect, figures).unwrap_or(match (suspect.code, &suspect.part) {
            (Code::Absent, &Part::Host(host)) if is_gone(host) => {
                "check that the host is up, and that ibv_pingpong starts on it"
            }
            (Code::Absent, _) => "check the adapter, its driver and its link layer",
            (Code::Down, Part::Rails(_) | Part::Switch(_)) => {
                "check the switch, and on InfiniBand the subnet manager"
            }
            (Code::Down, _) => "check the cable, and the switch port at its other end",
            _ => "change the setting, or accept it with --ignore",
        });
        if suspect.alternatives.is_empty() {
            return advice.into();
        }
        let others = list(suspect.alternatives.iter().map(|part| self.part(part)));
        format!("{advice}; the tests cannot tell this part from {others}")
    }
}

pub fn advice_for(suspect: &Suspect, figures: &SuspectFigures) -> Option<&'static str> {
    if suspect.is_of_gpu {
        return Some(match suspect.part {
            Part::Port(_) => "check that GPU's PCIe path, and not the cable",
            _ => "run again with --soak, and check the memory and the PCIe paths of both hosts",
        });
    }
    let has_long_rtt = matches!(suspect.symptom, Some(Symptom::LongRtt | Symptom::AboveMaxRtt));
    if has_long_rtt && matches!(suspect.part, Part::Port(_) | Part::Host(_)) {
        return Some("check its host's power saving and load, and its switch's queues");
    }
    let is_slow_from_loss = suspect.code == Code::Slow && figures.loss() >= Some(NOTABLE_LOSS);
    advice(if is_slow_from_loss { Code::Loss } else { suspect.code }, &suspect.part)
}

fn advice(code: Code, part: &Part) -> Option<&'static str> {
    Some(match (code, part) {
        (Code::Absent | Code::Down | Code::Misconfigured, _) => return None,
        (Code::Flap, Part::Rails(_) | Part::Group { .. }) => {
            "check the switch that they share, or their direct cable"
        }
        (Code::Flap | Code::Errors, _) => "check its cable and transceivers",
        (Code::Miscabled, Part::Host(_)) => "check where its cables go",
        (Code::Miscabled, Part::Group { .. }) => "check where their cables go",
        (Code::Miscabled, _) => "check where its cable goes",
        (Code::PathMtu, Part::Port(_)) => "check its switch port's MTU",
        (Code::PathMtu, Part::Host(_)) => "check its switch ports' MTU",
        (Code::PathMtu, Part::SwitchLink { .. }) => "check the MTU at both its ends",
        (Code::PathMtu, Part::Switch(_)) => "check the MTU of its ports",
        (Code::PathMtu, _) => "check the MTU between the switches",
        (Code::Corrupt, Part::Port(_)) => "check its adapter and PCIe slot",
        (Code::Corrupt, Part::Host(_)) => "check its memory and PCIe",
        (Code::Unreachable, Part::Port(_)) => {
            "check its address, partition or VLAN, and its switch port"
        }
        (Code::Unreachable, Part::Host(_)) => "check its firewall, addresses and cables",
        (Code::Slow, Part::Port(_)) => "check its rate and its PCIe link",
        (Code::Slow, Part::Host(_)) => "check its BIOS and its PCIe links",
        (Code::Slow, Part::Rails([one, other])) if one == other => {
            "check that rail's switches, and what its hosts have in common"
        }
        (Code::Slow, Part::SwitchLink { .. }) => "check the rate and the shaping at both its ends",
        (_, Part::SwitchLink { .. }) => "check its cable, and the counters at both its ends",
        (_, Part::Switch(_)) => "check that switch",
        (_, Part::Port(_)) => "check its cable",
        (_, Part::Host(_)) => "check its cables and its load",
        (_, Part::Rails([one, other])) if one != other => "check the routing between them",
        (_, Part::Rails(_)) => "check that rail's switches",
        (_, Part::Group { .. }) => "check their uplink",
        (_, Part::Link(_)) => "check the switches and cables between the two ports",
    })
}
