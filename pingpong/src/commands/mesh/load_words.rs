//! The figures of the loads, for people and as JSON.

use super::summary::Summary;
use super::words::{list, number, percent, rate, time};
use crate::mesh::load::figures::{LoadFigures, LoadShare};
use crate::mesh::load::pass::LoadPattern;
use crate::mesh::samples::median;
use crate::mesh::suspect::Shortfall;
use serde_json::{Value, json};

impl Summary<'_> {
    fn shares_of_hosts(&self, load: &LoadFigures) -> Vec<(String, LoadShare)> {
        let hosts = load.by(|port| Some(self.fabric.port(port).host));
        hosts
            .into_iter()
            .map(|(host, share)| (self.fabric.hosts[host].name.clone(), share))
            .collect()
    }

    fn shares_of_leaves(&self, load: &LoadFigures) -> Vec<(String, LoadShare)> {
        let leaves = load.by(|port| self.fabric.switches.leaf_of(port));
        leaves.into_iter().map(|(leaf, share)| (self.switch_words(leaf), share)).collect()
    }

    /// Returns one line for each load.
    pub fn load_lines(&self) -> Vec<String> {
        self.loads.iter().map(|load| self.load_line(load)).collect()
    }

    fn load_line(&self, load: &LoadFigures) -> String {
        let total = load.mbit_per_s().map_or("nothing".into(), rate);
        let mut line = format!("Under {}, the hosts sent {total} in all.", load.pattern);
        for (what, shares) in
            [("host", self.shares_of_hosts(load)), ("leaf", self.shares_of_leaves(load))]
        {
            let usual = median(shares.iter().map(|(_, share)| share.share()));
            let worst =
                shares.iter().min_by(|one, other| one.1.share().total_cmp(&other.1.share()));
            if let (Some(usual), Some((name, worst))) = (usual, worst) {
                line += &format!(
                    " The median {what} kept {} of its rate, and the worst {} ({name}).",
                    percent(usual),
                    percent(worst.share())
                );
            }
        }
        if self.analysis.limits.writes.are_verified {
            line += " A CPU may have limited the verified rates, so those are only estimates.";
        } else if load.is_cpu_bound(self.analysis.limits.margin) {
            line += " A CPU may have been the limit, so those are only lower bounds.";
        }
        if load.has_gaps {
            line += " Some ports have no share: a stream failed, or they have no rate alone.";
        }
        if let Some(fairness) = load.fairness() {
            line += &format!(" Fairness was {fairness:.2} of 1.");
        }
        if let [Some(loaded), idle] = load.rtt_ns {
            let idle = idle.map_or(String::new(), |idle| format!(", and {} when idle", time(idle)));
            line += &format!(" A bystander's round trip took {}{idle}.", time(loaded));
        }
        line += &match load.counters.len() {
            0 => " No counter of pauses, ECN or drops moved.".into(),
            _ => format!(
                " Counters moved: {}.",
                list(
                    load.counters.iter().map(|(name, &count)| format!("{name} +{}", number(count)))
                )
            ),
        };
        if load.pattern == LoadPattern::Incast {
            line += match load.has_lost_packets {
                Some(true) => " This traffic class lost packets, so it is not lossless.",
                Some(false) => " This traffic class lost no packets.",
                None => {
                    " Whether packets were lost is unknown, because a port counts no retransmits."
                }
            };
        }
        line
    }

    pub fn shortfall(&self, shortfall: Shortfall) -> String {
        match shortfall {
            Shortfall::BehindSiblings { own, siblings } => {
                format!(
                    "slow under load: it carries {}, but its siblings carry {}",
                    rate(own),
                    rate(siblings)
                )
            }
            Shortfall::BelowMinShare { pattern, share } => format!(
                "slow under {pattern}: a host keeps as little as {} of its rate, but --min-share asks for {}",
                percent(share),
                percent(self.analysis.limits.min_share.unwrap_or(0.0))
            ),
        }
    }

    pub fn load_json(&self, load: &LoadFigures) -> Value {
        let entries = |shares: Vec<(String, LoadShare)>| {
            let entry = |(name, own): (_, LoadShare)| json!({"name": name, "mbit_per_s": own.loaded, "share": own.share()});
            shares.into_iter().map(entry).collect::<Vec<_>>()
        };
        let [loaded, idle] = load.rtt_ns.map(|time| time.map(|time| time as u32));
        json!({
            "schema": 1,
            "type": "load",
            "pattern": load.pattern,
            "mbit_per_s": load.mbit_per_s(),
            "hosts": entries(self.shares_of_hosts(load)),
            "leaves": entries(self.shares_of_leaves(load)),
            "cpu_bound": load.is_cpu_bound(self.analysis.limits.margin),
            "fairness": load.fairness(),
            "bystander_rtt_ns": loaded,
            "idle_rtt_ns": idle,
            "counters": load.counters,
            "lost_packets": load.has_lost_packets,
        })
    }
}
