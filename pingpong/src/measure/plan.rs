//! What a client wants measured, and the limits within which a server follows.

use crate::diagnosis::{Error, Flaw, Result, over_limit};
use crate::settings::{Op, Service, Settings};
use serde::{Deserialize, Serialize};
use std::iter;

pub const MAX_SIZE: u32 = 1 << 30;
pub const MAX_WINDOW: u32 = 4096;

/// The control channel carries these names. Unlike other messages, a plan with an unknown field
/// is refused: following only part of it would measure the wrong thing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    pub op: Op,
    pub smallest: u32,
    pub largest: u32,
    pub window: u32,
    /// With `--reliable`, the largest packet that the link carries.
    pub segment: Option<u32>,
}

impl Plan {
    pub fn read(told: serde_json::Value) -> Result<Self> {
        serde_json::from_value(told).map_err(|_| Error::bad_message(Flaw::UnknownPlan))
    }

    /// Doubling from the smallest, and ending with the largest.
    pub fn sizes(&self) -> impl Iterator<Item = u32> + use<> {
        let largest = self.largest;
        iter::successors(Some(self.smallest), move |&size| {
            (size < largest).then(|| size.saturating_mul(2).clamp(1, largest))
        })
    }

    /// With segments that a port of this MTU carries.
    pub fn within(self, active_mtu: u32) -> Self {
        Self { segment: self.segment.map(|segment| segment.min(active_mtu)), ..self }
    }

    pub fn measures_latency(&self) -> bool {
        self.window == 1
    }

    pub fn validate(&self, settings: &Settings) -> Result<()> {
        settings.validate()?;
        over_limit("the size", self.largest.into(), MAX_SIZE.into())?;
        over_limit("the window", self.window.into(), MAX_WINDOW.into())?;
        let (service, features) = (settings.service(), settings.features);
        let (datagram, resends) = (service == Service::Datagram, service.resends());
        let (reliable, sends) = (self.segment.is_some(), self.op == Op::Send);
        let bad_segment = |bytes: u32| !(256..=4096).contains(&bytes) || bytes % 8 != 0;
        let untimed = features.timestamps && (self.window > 1 || self.op == Op::Read);
        let open = features.implicit_odp && !sends;
        Error::first_of([
            (self.smallest > self.largest, "a range of sizes goes from the smaller to the larger"),
            (self.smallest == 0 && !datagram, "only ud has messages of size 0"),
            (self.window == 0, "--window must be at least 1"),
            (self.op == Op::Write && datagram, "ud has no RDMA write"),
            (self.op == Op::Read && !resends, "only rc and srq have RDMA read"),
            (reliable && resends, "--reliable is for uc and ud; rc and srq are reliable already"),
            (reliable && !sends, "--reliable works with --op send only"),
            (self.segment.is_some_and(bad_segment), "a segment is 256 to 4096 bytes long"),
            (open, "-O would open all memory to the peer; use -o with --op"),
            (untimed, "-t times receives, so it excludes --window and --op read"),
        ])
    }

    /// The first thing in the plan that an original or a drop-in server cannot do.
    pub fn beyond_plain(&self) -> Option<&'static str> {
        let needs = [
            (self.op != Op::Send, "--op"),
            (self.window > 1, "--window"),
            (self.segment.is_some(), "--reliable"),
            (self.smallest != self.largest, "a range of sizes"),
        ];
        needs.into_iter().find_map(|(needed, what)| needed.then_some(what))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str =
        r#"{"op":"write","smallest":8,"largest":100,"window":4,"segment":null}"#;

    #[test]
    fn version_1_keeps_its_meaning() {
        let plan: Plan = serde_json::from_str(VERSION_1).unwrap();
        assert_eq!(
            plan,
            Plan { op: Op::Write, smallest: 8, largest: 100, window: 4, segment: None }
        );
        assert_eq!(serde_json::to_string(&plan).unwrap(), VERSION_1);
    }

    #[test]
    fn sizes_double_and_include_both_ends() {
        let sizes = |smallest, largest| {
            Vec::from_iter(
                Plan { op: Op::Send, smallest, largest, window: 1, segment: None }.sizes(),
            )
        };
        assert_eq!(sizes(8, 100), [8, 16, 32, 64, 100]);
        assert_eq!(sizes(0, 4), [0, 1, 2, 4]);
        assert_eq!(sizes(7, 7), [7]);
    }
}
