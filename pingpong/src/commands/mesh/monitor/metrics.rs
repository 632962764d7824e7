//! A monitor's metrics. They have series for each part, and none for a pair of ports.

use crate::commands::mesh::record::SuspectRecord;
use crate::commands::mesh::summary::Summary;
use crate::commands::prometheus::Metrics;
use crate::mesh::monitor::{LossCount, Window};
use std::collections::BTreeSet;

pub fn of(summary: &Summary, window: &Window, suspects: &[&SuspectRecord]) -> Metrics {
    let mut metrics = Metrics::new("monitor");
    metrics.add("suspects", "How many suspects are listed.", &[], suspects.len() as f64);
    let mut known = BTreeSet::new();
    for SuspectRecord { named, code, subject, alternatives, .. } in suspects {
        let code = code.name();
        let [host, device] =
            [&named.host, &named.device].map(|name| name.as_deref().unwrap_or_default());
        let labels = [
            ("part", &*named.part),
            ("name", subject),
            ("host", host),
            ("device", device),
            ("code", &code),
            ("certain", if alternatives.is_empty() { "yes" } else { "no" }),
        ];
        // Two large groups may have the same words.
        if known.insert((subject, code.clone())) {
            metrics.add("suspect", "A part that is at fault, or has just been.", &labels, 1.0);
        }
    }
    for host in &summary.fabric.hosts {
        let is_up = f64::from(host.absent.is_none());
        metrics.add("host_up", "Whether the host's rank answers.", &[("host", &host.name)], is_up);
    }
    add_losses(summary, window, &mut metrics);
    metrics
}

fn add_losses(summary: &Summary, window: &Window, metrics: &mut Metrics) {
    let Summary { fabric, samples, .. } = summary;
    let mut of_ports = vec![[LossCount::default(); 2]; fabric.ports.len()];
    let mut of_switch_links = vec![LossCount::default(); fabric.switches.links.len()];
    window.for_each_flow(|ends, label, count| {
        of_ports[ends[0] as usize][0] += count;
        of_ports[ends[1] as usize][1] += count;
        for &link in
            fabric.switches.path_between(samples, ends, label).iter().flat_map(|path| &path.links)
        {
            of_switch_links[link as usize] += count;
        }
    });
    let ratio =
        |count: LossCount| (count.sent > 0).then(|| f64::from(count.lost) / f64::from(count.sent));
    for (counts, port) in of_ports.into_iter().zip(0..) {
        let rail = fabric.rail_number_of(port).to_string();
        let device = &summary.ports[port as usize].name;
        let labels = [("host", &*fabric.host_of(port).name), ("device", device), ("rail", &rail)];
        let is_probed = f64::from(counts.iter().all(|count| count.sent > 0));
        metrics.add(
            "port_probed",
            "Whether the window has probes of the port.",
            &labels,
            is_probed,
        );
        for (count, direction) in counts.into_iter().zip(["sending", "receiving"]) {
            if let Some(ratio) = ratio(count) {
                let labels = [&labels[..], &[("direction", direction)]].concat();
                metrics.add(
                    "port_loss_ratio",
                    "The share of the port's probes that were lost.",
                    &labels,
                    ratio,
                );
            }
        }
    }
    let mut known = BTreeSet::new();
    for (count, link) in of_switch_links.into_iter().zip(0..) {
        let [from, to] = summary.switch_link_ends(link).map(|end| end.words());
        let labels = [("from", &*from), ("to", &to)];
        if !known.insert([from.clone(), to.clone()]) {
            continue;
        }
        let help = "Whether the window has probes over the link.";
        metrics.add("switch_link_probed", help, &labels, f64::from(count.sent > 0));
        if let Some(ratio) = ratio(count) {
            metrics.add(
                "switch_link_loss_ratio",
                "The share of the probes over the link that were lost.",
                &labels,
                ratio,
            );
        }
    }
}
