//! The result for one size. docs/measuring.md describes its fields, which are those of `--json`.

use super::Setup;
use super::flow::Flow;
use super::traffic::TrialResult;
use crate::diagnosis::{Circumstances, Finding};
use crate::facts::GpuInUse;
use crate::peer::{Measured, Record, Silence};
use crate::run::{Gaps, RoundTrips};
use serde::Serialize;

/// A server's row has no times. The counts cover the warm-up too.
#[derive(Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub setup: Setup,
    pub inline: bool,
    pub iters: u64,
    pub seconds: Option<f64>,
    pub rtt_ns: Option<RoundTrips>,
    pub mbit_per_s: Option<f64>,
    /// Messages that arrived, or round trips that were completed.
    pub messages_per_s: Option<f64>,
    pub forward_mbit_per_s: Option<f64>,
    pub reverse_mbit_per_s: Option<f64>,
    pub per_qp: Option<Vec<QpRow>>,
    pub sent: u64,
    /// This is false if the run failed. Nobody has then counted what arrived.
    pub complete: bool,
    pub lost: Option<u64>,
    /// Only numbered messages show duplicates and reordering.
    pub duplicates: Option<u64>,
    pub reordered: Option<u64>,
    pub retransmits: u64,
    pub old_acks: u64,
    pub longest_gap: Option<Silence>,
    pub outage_seconds: Option<f64>,
    #[serde(skip)]
    pub outage_share: f64,
    #[serde(flatten)]
    pub circumstances: Circumstances,
    pub local: Record,
    pub remote: Record,
    pub gpu: Option<GpuInUse>,
    pub remote_gpu: Option<GpuInUse>,
    #[serde(rename = "completion_cycles")]
    pub gaps: Option<Gaps>,
}

/// One lane's part of a row.
#[derive(Serialize)]
pub struct QpRow {
    pub reverse: bool,
    pub iters: Option<u64>,
    pub mbit_per_s: Option<f64>,
    pub sent: u64,
    pub lost: u64,
}

impl Row {
    pub(super) fn new(setup: Setup, result: &TrialResult, circumstances: Circumstances) -> Self {
        let &TrialResult { local, remote, ref flows, gaps, ref reading, numbered, .. } = result;
        let [gpu, remote_gpu] = result.gpus.clone();
        let complete = result.failure.is_none();
        let retransmits = setup.transport.caps().reliable;
        let knows_order = complete && (numbered || retransmits);
        let total = flows.total();
        let arrivals = total.arrivals(&setup);
        let lost = complete.then(|| total.lost(&setup));
        // After a failure, a rate is known only where nothing can be lost, and all went one way.
        let has_rate = complete || (retransmits || setup.reliable) && !setup.bidirectional;
        let rate = if has_rate { total.messages_per_s(lost.unwrap_or(0)) } else { None };
        let mbit_per_s =
            |flow: &Flow| flow.messages_per_s(flow.lost(&setup)).map(|rate| setup.mbit_per_s(rate));
        let qp_row = |(at, flow): (usize, &Flow)| QpRow {
            reverse: setup.bidirectional && 2 * at >= flows.lanes.len(),
            iters: flow.measured.map(|it| it.count),
            mbit_per_s: mbit_per_s(flow),
            sent: flow.leader.sent,
            lost: flow.lost(&setup),
        };
        let timed: Vec<Measured> = match total.measured {
            Some(_) => flows.measurements().collect(),
            None => Vec::new(),
        };
        let outages = timed.iter().map(|flow| match lost {
            Some(1..) => flow.outages_if_lossy,
            _ => flow.outages,
        });
        Self {
            setup,
            inline: result.inline,
            iters: total.measured.map_or(total.leader.sent, |it| it.count),
            seconds: total.measured.map(|it| it.seconds),
            rtt_ns: reading.as_ref().and_then(|reading| reading.round_trips.clone()),
            mbit_per_s: rate.map(|rate| setup.mbit_per_s(rate)),
            messages_per_s: rate,
            forward_mbit_per_s: flows.reverse.and(mbit_per_s(&flows.forward)),
            reverse_mbit_per_s: flows.reverse.as_ref().and_then(mbit_per_s),
            per_qp: (flows.lanes.len() > 1 + usize::from(setup.bidirectional))
                .then(|| flows.lanes.iter().enumerate().map(qp_row).collect()),
            sent: total.leader.sent,
            complete,
            lost,
            duplicates: knows_order.then_some(arrivals.duplicates),
            reordered: knows_order.then_some(arrivals.reordered),
            retransmits: total.both().retransmits,
            old_acks: total.both().old_acks,
            longest_gap: timed
                .iter()
                .filter_map(|flow| flow.longest_gap)
                .max_by(|one, other| one.seconds.total_cmp(&other.seconds)),
            outage_seconds: outages.clone().map(|it| it.seconds).reduce(f64::max),
            outage_share: outages.map(|it| it.share).fold(0.0, f64::max),
            circumstances,
            local,
            remote,
            gpu,
            remote_gpu,
            gaps,
        }
    }

    /// A link is as good as its worse direction.
    pub(super) fn slower_mbit_per_s(&self) -> Option<f64> {
        let ways = self.forward_mbit_per_s.zip(self.reverse_mbit_per_s);
        let one_way = self.mbit_per_s.map(|rate| rate / self.setup.directions_counted() as f64);
        ways.map(|(there, back)| there.min(back)).or(one_way)
    }

    /// Returns the rates of the slowest QP and of the fastest.
    pub fn spread(&self) -> Option<[f64; 2]> {
        let rates = || self.per_qp.iter().flatten().filter_map(|qp| qp.mbit_per_s);
        Some([rates().reduce(f64::min)?, rates().reduce(f64::max)?])
    }

    pub(super) fn outage(&self) -> Option<Finding> {
        let (Silence { at_s, seconds }, total) = self.longest_gap.zip(self.outage_seconds)?;
        (total > 0.0).then_some(Finding::Outage { size: self.setup.size, at_s, seconds, total })
    }
}

#[test]
fn rates_count_what_arrived_and_a_round_trip_both_ways() {
    use super::{TestSpec, flow::Flows};
    use crate::peer::{Counts, LaneCounts};
    use crate::settings::{Op, Settings};
    let share = |received, seconds| LaneCounts {
        counts: Counts { sent: 1000, received, ..Counts::default() },
        measured: Some(Measured {
            count: 1000,
            seconds,
            longest_gap: Some(Silence { at_s: 0.0, seconds: 1.0 / seconds }),
            ..Measured::default()
        }),
    };
    let row = |op, window, flows: Flows| {
        let spec = TestSpec { op, window, ..TestSpec::pingpong(Settings::default()) };
        let setup = Setup::new(&spec, &spec.settings, spec.settings.caps(), 500);
        let setup = Setup { bidirectional: flows.reverse.is_some(), ..setup };
        let result = TrialResult {
            local: Record::UNUSED,
            remote: Record::UNUSED,
            gpus: [None, None],
            flows,
            gaps: None,
            reading: None,
            numbered: true,
            inline: false,
            failure: None,
        };
        Row::new(setup, &result, Circumstances::default())
    };
    let rates = |op, window, received| {
        let LaneCounts { counts, measured } = share(received, 0.25);
        let row = row(op, window, Flows::single(counts, counts, measured));
        (row.lost.unwrap(), row.messages_per_s.zip(row.mbit_per_s))
    };
    assert_eq!(rates(Op::Send, 1, 1000), (0, Some((4000.0, 32.0))));
    assert_eq!(rates(Op::Read, 1, 1000), (0, Some((4000.0, 16.0))));
    assert_eq!(rates(Op::Write, 8, 750), (250, Some((3000.0, 12.0))));

    let side = |times: [f64; 5]| times.map(|seconds| share(1000, seconds));
    let [client, server] = [[0.25, 0.5, 9.0, 9.0, 0.5], [9.0, 9.0, 1.0, 2.0, 2.0]].map(side);
    let both = row(Op::Send, 8, Flows::of_lanes(&client, &server, 2));
    let rates = [both.forward_mbit_per_s, both.reverse_mbit_per_s, both.mbit_per_s];
    assert_eq!((rates, both.spread()), ([8.0, 2.0, 4.0].map(Some), Some([2.0, 16.0])));
    assert_eq!(both.longest_gap.unwrap().seconds, 4.0);
    let limits = super::Limits { min_mbit_per_s: Some(3.0), ..Default::default() };
    let slower = Finding::BandwidthBelowLimit { size: 500, mbit_per_s: 2.0, needed: 3.0 };
    assert_eq!(limits.breaches(&[both], 500), [slower]);
}
