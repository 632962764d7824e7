//! The limits of a run, as its reports state them.

use super::provenance::Provenance;
use super::summary::Summary;
use super::words::{list, percent, rate, time};
use crate::mesh::thresholds::{FLOOR, MinBandwidth};
use serde::Serialize;
use std::collections::BTreeSet;

/// The limits as JSON has them.
#[derive(Serialize)]
pub struct LimitFields<'run> {
    margin: f32,
    min_mbit_per_s: Option<f32>,
    min_share_of_capacity: Option<f32>,
    min_share_under_load: Option<f32>,
    max_rtt_ns: Option<f32>,
    max_loss: f64,
    baseline: bool,
    strict: bool,
    expect: &'run [String],
    ignored: &'run BTreeSet<String>,
}

impl Summary<'_> {
    pub fn limit_fields(&self) -> LimitFields<'_> {
        let limits = self.analysis.limits;
        let Provenance { strict, expect, ignored, .. } = &self.provenance;
        let (min_mbit_per_s, min_share_of_capacity) = match limits.min_bandwidth {
            Some(MinBandwidth::MbitPerS(least)) => (Some(least), None),
            Some(MinBandwidth::Share(share)) => (None, Some(share)),
            None => (None, self.has_hardware().then_some(FLOOR)),
        };
        LimitFields {
            margin: limits.margin,
            min_mbit_per_s,
            min_share_of_capacity,
            min_share_under_load: limits.min_share,
            max_rtt_ns: limits.max_rtt_ns,
            max_loss: limits.max_loss,
            baseline: !limits.baseline.is_empty(),
            strict: *strict,
            expect,
            ignored,
        }
    }

    fn has_hardware(&self) -> bool {
        self.fabric.port_ids().any(|port| self.fabric.is_hardware(port))
    }

    pub fn limits_in_words(&self) -> String {
        let limits = self.limit_fields();
        let compared = if limits.baseline { "its peers and its baseline" } else { "its peers" };
        let phrases = [
            limits.min_mbit_per_s.map(|least| format!("at least {} on each link", rate(least))),
            limits
                .min_share_of_capacity
                .map(|share| format!("at least {} of each link's capacity", percent(share))),
            Some(format!("each port within {} of {compared}", percent(limits.margin))),
            limits.max_rtt_ns.map(|most| format!("round trips of at most {}", time(most))),
            limits
                .min_share_under_load
                .map(|share| format!("{} of each host's rate under load", percent(share))),
            Some(match limits.max_loss {
                0.0 => "no lost packet".into(),
                share => format!("at most {} of packets lost", percent(share)),
            }),
            limits.strict.then(|| "the same settings on all hosts".into()),
            (!limits.expect.is_empty()).then(|| format!("each host with {}", list(limits.expect))),
        ];
        phrases.into_iter().flatten().collect::<Vec<_>>().join("; ")
    }
}
