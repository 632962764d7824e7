//! The report for Prometheus. It has series for each port, because one for each link would be too
//! many.

use super::record::SuspectRecord;
use super::summary::Summary;
use super::timeline::SoakState;
use crate::commands::prometheus::Metrics;
use crate::mesh::assessment::Verdict;
use std::collections::BTreeMap;
use std::io::{self, Write};

const STATES: [&str; 3] = ["good", "bad", "untested"];

pub fn of_verdict(verdict: Verdict) -> Metrics {
    let mut metrics = Metrics::new("mesh");
    metrics.add("pass", "Whether the mesh passed.", &[], f64::from(verdict == Verdict::Pass));
    let help = "0 for a pass, 1 for a failure, and 2 if the mesh could not test or judge.";
    metrics.add("status", help, &[], f64::from(verdict as u8));
    metrics
}

pub fn write(summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
    let assessment = &summary.assessment;
    let is_running = summary.timeline.is_some_and(|soak| soak.state == SoakState::Running);
    // A soak that has found nothing so far has no verdict yet.
    let mut metrics = match assessment.verdict {
        Verdict::Inconclusive if is_running => Metrics::new("mesh"),
        verdict => of_verdict(verdict),
    };
    if is_running {
        metrics.add_unfinished();
    }
    if let Some(timeline) = summary.timeline {
        metrics.add("passes", "The whole passes of a soak.", &[], timeline.total().passes.into());
    }
    for (state, count) in STATES.into_iter().zip(assessment.counts) {
        metrics.add("links", "Links in each state.", &[("state", state)], count as f64);
    }
    add_ports(summary, &mut metrics);
    add_suspects(summary, &mut metrics);
    out.write_all(metrics.text().as_bytes())
}

fn add_ports(summary: &Summary, metrics: &mut Metrics) {
    let fabric = summary.fabric;
    for (port, place) in summary.ports.iter().zip(&fabric.ports) {
        let rail = fabric.rail_numbers[place.rail].to_string();
        let labels =
            [("host", &*fabric.hosts[place.host].name), ("device", &port.name), ("rail", &rail)];
        for (state, count) in STATES.into_iter().zip(port.counts) {
            metrics.add(
                "port_links",
                "A port's links in each state.",
                &[&labels[..], &[("state", state)]].concat(),
                count as f64,
            );
        }
        if let Some(rate) = port.mbit_per_s {
            metrics.add(
                "port_bandwidth_bytes_per_second",
                "The median over a port's links.",
                &labels,
                f64::from(rate) * 1e6 / 8.0,
            );
        }
        if let Some(time) = port.rtt_ns {
            metrics.add(
                "port_round_trip_seconds",
                "The median over a port's links.",
                &labels,
                f64::from(time) / 1e9,
            );
        }
    }
}

fn add_suspects(summary: &Summary, metrics: &mut Metrics) {
    // Two links of one port may be suspects with the same labels.
    let mut suspects = BTreeMap::<_, usize>::new();
    for SuspectRecord { named, code, links, subject, .. } in &summary.records {
        let rails = named.rails.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
        let host = named.hosts.first().map_or("", String::as_str);
        let device = named.device.as_deref().unwrap_or_default();
        let switch = if named.part.starts_with("switch") { subject } else { "" };
        *suspects.entry((&*named.part, host, device, rails, switch, code)).or_default() += links;
    }
    for ((part, host, device, rail, switch, code), links) in suspects {
        let code = code.name();
        let mut labels = vec![
            ("part", part),
            ("host", host),
            ("device", device),
            ("rail", &rail),
            ("code", &code),
        ];
        if !switch.is_empty() {
            labels.push(("switch", switch));
        }
        metrics.add("suspect_links", "The links that a suspect explains.", &labels, links as f64);
    }
}
