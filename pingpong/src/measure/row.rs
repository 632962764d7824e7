//! The result for one size. docs/measuring.md describes its fields, which are those of `--json`.

use super::trial::Finished;
use super::{Plan, Request};
use crate::diagnosis::Finding;
use crate::peer::{Counts, Record};
use crate::run::{Gaps, RoundTrips};
use crate::settings::{Config, Op, Transport};
use serde::Serialize;

/// A server's has no times. The counts cover the warm-up too.
#[derive(Serialize)]
pub struct Row {
    pub transport: Transport,
    pub op: Op,
    pub reliable: bool,
    pub checked: bool,
    pub size: u32,
    pub window: u32,
    pub iters: u64,
    pub seconds: Option<f64>,
    pub rtt_ns: Option<RoundTrips>,
    pub mbit_per_s: Option<f64>,
    /// Messages that arrived, or round trips that were completed.
    pub messages_per_s: Option<f64>,
    pub sent: u64,
    pub lost: u64,
    /// Only numbered messages tell these.
    pub duplicates: Option<u64>,
    pub reordered: Option<u64>,
    pub retransmits: u64,
    pub old_acks: u64,
    pub device: String,
    pub mtu: Option<u32>,
    pub local: Record,
    pub remote: Record,
    #[serde(skip)]
    pub gaps: Option<Gaps>,
}

impl Row {
    pub(super) fn new(config: &Config, plan: &Plan, size: u32, finished: Finished) -> Self {
        let Finished { local, remote, own, peer, gaps, reading } = finished;
        let (client, server) = if reading.is_some() { (own, peer) } else { (peer, own) };
        let both = |count: fn(&Counts) -> u64| count(&own).saturating_add(count(&peer));
        let counts = match plan.segment {
            Some(_) => Counts {
                duplicates: both(|side| side.duplicates),
                reordered: both(|side| side.reordered),
                ..server
            },
            None if config.settings.service().resends() => client,
            None if plan.measures_latency() && reading.is_some() => client,
            None => server,
        };
        let lost = client.sent.saturating_sub(counts.received);
        let iters = reading.as_ref().map_or(client.sent, |reading| reading.count);
        let seconds = reading.as_ref().map(|reading| reading.elapsed.as_secs_f64());
        let arrived = iters as f64 * (1.0 - share(lost, client.sent));
        let rate = seconds.filter(|&seconds| seconds > 0.0).map(|seconds| arrived / seconds);
        // A round trip carries its payload both ways, as the originals count it.
        let ways = if plan.measures_latency() && plan.op != Op::Read { 2.0 } else { 1.0 };
        Self {
            transport: config.settings.transport,
            op: plan.op,
            reliable: plan.segment.is_some(),
            checked: config.settings.check,
            size,
            window: plan.window,
            iters,
            seconds,
            rtt_ns: reading.and_then(|reading| reading.round_trips),
            mbit_per_s: rate.map(|rate| rate * ways * f64::from(size) * 8.0 / 1e6),
            messages_per_s: rate,
            sent: client.sent,
            lost,
            duplicates: Some(counts.duplicates),
            reordered: Some(counts.reordered),
            retransmits: both(|side| side.retransmits),
            old_acks: both(|side| side.old_acks),
            device: config.device.clone().unwrap_or_default(),
            mtu: config.settings.path_mtu(),
            local,
            remote,
            gaps,
        }
    }

    /// The limits of `request` that it does not meet.
    pub(super) fn breaches(&self, request: &Request) -> impl Iterator<Item = Finding> {
        let (&Self { lost, sent, size, .. }, allowed) = (self, request.max_loss.unwrap_or(0.0));
        let loss = Finding::LossAboveLimit { lost, sent, allowed };
        let vacuous = self.iters == 0 && request.max_loss.is_some();
        let time = match (request.max_p99.map(|limit| limit.as_nanos() as u64), &self.rtt_ns) {
            (Some(_), None) => Some(Finding::NoRoundTrips),
            (Some(allowed_ns), Some(times)) if times.p99 > allowed_ns => {
                Some(Finding::SlowerThanLimit { size, p99_ns: times.p99, allowed_ns })
            }
            _ => vacuous.then_some(Finding::NothingMeasured),
        };
        (share(lost, sent) > allowed).then_some(loss).into_iter().chain(time)
    }
}

fn share(lost: u64, sent: u64) -> f64 {
    lost as f64 / sent.max(1) as f64
}

#[test]
fn rates_count_what_arrived_and_a_round_trip_both_ways() {
    let rates = |op, window, received| {
        let (own, local, remote) =
            (Counts { sent: 1000, received, ..Counts::default() }, Record::UNUSED, Record::UNUSED);
        let elapsed = std::time::Duration::from_millis(250);
        let reading = Some(crate::run::Reading { count: 1000, elapsed, round_trips: None });
        let plan = Plan { op, smallest: 500, largest: 500, window, segment: None };
        let finished = Finished { local, remote, own, peer: own, gaps: None, reading };
        let row = Row::new(&Config::new(Transport::Rc), &plan, 500, finished);
        (row.lost, row.messages_per_s.zip(row.mbit_per_s))
    };
    assert_eq!(rates(Op::Send, 1, 1000), (0, Some((4000.0, 32.0))));
    assert_eq!(rates(Op::Read, 1, 1000), (0, Some((4000.0, 16.0))));
    assert_eq!(rates(Op::Write, 8, 750), (250, Some((3000.0, 12.0))));
}
