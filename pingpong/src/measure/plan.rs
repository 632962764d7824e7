//! What a client wants measured, and the limits within which a server follows.

use crate::diagnosis::{Error, Flaw, Result, over_limit};
use crate::run::{Length, Rate, RunLength};
use crate::settings::{MAX_QPS, Op, Service, Settings, Transport, first_of, is_default};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::iter;

pub const MAX_SIZE: u32 = 1 << 30;
pub const MAX_WINDOW: u32 = 4096;
const MAX_LISTED_SIZES: u64 = 1024;

/// The control channel carries these names. Unlike other messages, a plan with an unknown field
/// is refused: following only part of it would measure the wrong thing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    pub op: Op,
    pub smallest: u32,
    pub largest: u32,
    pub window: u32,
    /// With `--reliable`, the largest packet that the link carries.
    pub segment: Option<u32>,
    /// The sizes in rising order, where they do not simply double.
    #[serde(default, skip_serializing_if = "is_default")]
    pub listed: Vec<u32>,
    /// How many QPs with receive queues of their own run side by side, in each direction.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parallel: Option<u32>,
    /// With this the server sends too, at the same time and on QPs of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reverse: Option<RunLength>,
    /// A write's arrival is seen in memory, not as a completion.
    #[serde(default, skip_serializing_if = "is_default")]
    pub watch: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub via: Via,
}

/// How the QPs connect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    #[default]
    Verbs,
    Cm,
    /// Through rdma_cm, and with no immediate data.
    Iwarp,
}

/// A write that is watched for in memory makes no completion, and must land on the host.
fn can_watch(settings: &Settings) -> bool {
    !(settings.events || settings.features.timestamps || settings.features.device_memory)
}

impl Plan {
    pub fn new(op: Op, size: u32, window: u32) -> Self {
        Self { op, smallest: size, largest: size, window, ..Self::default() }
    }

    /// With each size of each range once.
    pub fn over(self, ranges: &[(u32, u32)]) -> Self {
        let backwards = ranges.iter().find(|(smallest, largest)| smallest > largest);
        if let Some(&(smallest, largest)) =
            backwards.or(ranges.first().filter(|_| ranges.len() == 1))
        {
            return Self { smallest, largest, ..self };
        }
        let sizes = BTreeSet::from_iter(ranges.iter().copied().flat_map(doubling));
        let [smallest, largest] = [sizes.first(), sizes.last()].map(|end| *end.unwrap_or(&0));
        Self { smallest, largest, listed: Vec::from_iter(sizes), ..self }
    }

    pub fn read(told: serde_json::Value) -> Result<Self> {
        serde_json::from_value(told).map_err(|_| Error::bad_message(Flaw::UnknownPlan))
    }

    pub fn sizes(&self) -> Vec<u32> {
        match self.listed[..] {
            [] => doubling((self.smallest, self.largest)).collect(),
            _ => self.listed.clone(),
        }
    }

    /// With segments that a port of this MTU carries.
    pub fn within(&self, active_mtu: u32) -> Self {
        Self { segment: self.segment.map(|segment| segment.min(active_mtu)), ..self.clone() }
    }

    /// As iWARP can run it.
    pub fn on_iwarp(&self) -> Self {
        let watch = self.watch || self.op == Op::Write && self.measures_latency();
        Self { via: Via::Iwarp, watch, ..self.clone() }
    }

    /// In each direction.
    pub fn lanes(&self) -> u32 {
        self.parallel.unwrap_or(1)
    }

    pub fn directions(&self) -> u32 {
        1 + u32::from(self.reverse.is_some())
    }

    pub fn measures_latency(&self) -> bool {
        self.window == 1
    }

    pub fn validate(&self, settings: &Settings) -> Result<()> {
        settings.validate()?;
        over_limit("the size", self.largest.into(), MAX_SIZE.into())?;
        over_limit("the window", self.window.into(), MAX_WINDOW.into())?;
        over_limit("the number of sizes", self.listed.len() as u64, MAX_LISTED_SIZES)?;
        let (qps, most_qps) =
            (self.lanes().saturating_mul(settings.qps), MAX_QPS / self.directions());
        if !(1..=most_qps).contains(&qps) {
            return Err(Error::range("-q", qps.into(), 1, most_qps.into()));
        }
        self.reverse.iter().try_for_each(|course| self.validate_course(course))?;
        self.validate_via(settings)?;
        let stray = self.listed.iter().any(|size| !(self.smallest..=self.largest).contains(size));
        let (service, features) = (settings.service(), settings.features);
        let (datagram, resends) = (service == Service::Datagram, service.resends());
        let (reliable, sends) = (self.segment.is_some(), self.op == Op::Send);
        let bad_segment = |bytes: u32| !(256..=4096).contains(&bytes) || bytes % 8 != 0;
        let untimed = features.timestamps && (self.window > 1 || self.op.fetches());
        let inlines = settings.tuning.inline > Some(0);
        let open = features.implicit_odp && !sends;
        Error::first_of([
            (
                self.smallest > self.largest || stray,
                "a range of sizes goes from the smaller to the larger",
            ),
            (self.smallest == 0 && !datagram, "only ud has messages of size 0"),
            (self.window == 0, "--window must be at least 1"),
            (self.op == Op::Write && datagram, "ud has no RDMA write"),
            (self.op.fetches() && !resends, "uc and ud have no RDMA read and no atomics"),
            (
                self.op.is_atomic() && self.sizes() != [Op::ATOMIC_BYTES],
                "an atomic operation is 8 bytes long; leave out -s",
            ),
            (reliable && resends, "--reliable is for uc and ud; the others are reliable already"),
            (reliable && !sends, "--reliable works with --op send only"),
            (self.segment.is_some_and(bad_segment), "a segment is 256 to 4096 bytes long"),
            (
                inlines && self.op.fetches(),
                "a read or an atomic has no data to send, so it excludes --inline",
            ),
            (
                self.reverse.is_some() && self.window == 1,
                "--bidirectional needs a --window above 1",
            ),
            (
                self.watch
                    && (self.op != Op::Write
                        || self.window > 1
                        || !matches!(settings.transport, Transport::Rc | Transport::Xrc)),
                "--watch is for --op write on rc or xrc, without --window",
            ),
            (
                self.watch && !can_watch(settings),
                "writes that are watched for in memory exclude -t and -j, and -e on either side",
            ),
            (features.timestamps && self.lanes() > 1, "-t excludes -q"),
            (self.lanes() > 1 && settings.qps > 1, "QPs that share a queue do not run apart"),
            (open, "-O would open all memory to the peer; use -o with --op"),
            (untimed, "-t times receives, so it excludes --window, reads and atomics"),
        ])
    }

    fn validate_via(&self, settings: &Settings) -> Result<()> {
        let Settings { transport, tuning, .. } = *settings;
        let path = |it: &Settings| (it.service_level, it.flow_label, it.hop_limit, it.pkey_index);
        let (managed, iwarp) = (self.via != Via::Verbs, self.via == Via::Iwarp);
        Error::first_of([
            (
                managed && !matches!(transport, Transport::Rc | Transport::Srq),
                "--cm, which iWARP always takes, is for rc and srq",
            ),
            (
                managed && path(settings) != path(&Settings::default()),
                "rdma_cm chooses the path, so it excludes -l, --flow-label, --hop-limit and --pkey-index",
            ),
            (
                iwarp && tuning.is_retimed(),
                "on iWARP it is TCP that resends, so there is no --qp-timeout or --retry",
            ),
            (
                iwarp && self.watch && (!can_watch(settings) || transport != Transport::Rc),
                "iWARP has no immediate data, so write latency needs rc without -e, -t or -j",
            ),
            (
                iwarp && settings.qps > 1 && self.window > 1 && !self.op.fetches(),
                "iWARP has no immediate data, so srq with --window needs -q 1",
            ),
        ])
    }

    pub fn validate_course(&self, course: &RunLength) -> Result<()> {
        // Any slower, and the pauses would pass for outages and stalls.
        let is_brisk = |rate: Rate| {
            (4.0..f64::MAX).contains(&(rate.messages_per_s(self.largest) / f64::from(self.lanes())))
        };
        Error::first_of([
            (
                matches!(course.length, Length::Count(count) if count < self.lanes().into()),
                "-n must be at least -q",
            ),
            (course.rate.is_some() && self.measures_latency(), "--rate needs --window"),
            (!course.rate.is_none_or(is_brisk), "--rate must allow 4 messages a second on each QP"),
        ])
    }

    /// The first thing in the plan that an original or a drop-in server cannot do.
    pub fn beyond_plain(&self) -> Option<&'static str> {
        let needs = [
            (self.op != Op::Send, "--op"),
            (self.via != Via::Verbs, "--cm"),
            (self.reverse.is_some(), "--bidirectional"),
            (self.parallel.is_some(), "-q"),
            (self.window > 1, "--window"),
            (self.segment.is_some(), "--reliable"),
            (self.smallest != self.largest, "a range of sizes"),
        ];
        first_of(needs)
    }
}

/// From the smallest, and ending with the largest.
fn doubling((smallest, largest): (u32, u32)) -> impl Iterator<Item = u32> {
    iter::successors(Some(smallest), move |&size| {
        (size < largest).then(|| size.saturating_mul(2).clamp(1, largest))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const ON_THE_WIRE: &str =
        r#"{"op":"write","smallest":8,"largest":100,"window":4,"segment":null}"#;

    #[test]
    fn a_plan_keeps_its_names() {
        let plan: Plan = serde_json::from_str(ON_THE_WIRE).unwrap();
        assert_eq!(plan, Plan { smallest: 8, ..Plan::new(Op::Write, 100, 4) });
        assert_eq!(serde_json::to_string(&plan).unwrap(), ON_THE_WIRE);
    }

    #[test]
    fn sizes_double_and_include_both_ends() {
        let sizes = |ranges| Plan::default().over(ranges).sizes();
        assert_eq!(sizes(&[(8, 100)]), [8, 16, 32, 64, 100]);
        assert_eq!(sizes(&[(0, 4)]), [0, 1, 2, 4]);
        assert_eq!(sizes(&[(7, 7)]), [7]);
        assert_eq!(sizes(&[(64, 64), (3, 9), (6, 6)]), [3, 6, 9, 64]);
    }
}
