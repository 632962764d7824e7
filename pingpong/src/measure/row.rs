//! The result for one size. docs/measuring.md describes its fields, which are those of `--json`.

use super::Setup;
use super::trial::Finished;
use crate::diagnosis::{Circumstances, Finding};
use crate::peer::{Counts, Record};
use crate::run::{Gaps, RoundTrips, Silence};
use serde::Serialize;

/// A server's has no times. The counts cover the warm-up too.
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
    pub sent: u64,
    /// The run failed, if not. Nobody has then counted what arrived.
    pub complete: bool,
    pub lost: Option<u64>,
    /// Only numbered messages tell these.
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
    #[serde(rename = "completion_cycles")]
    pub gaps: Option<Gaps>,
}

impl Row {
    pub(super) fn new(setup: Setup, finished: &Finished, circumstances: Circumstances) -> Self {
        let &Finished { local, remote, own, peer, gaps, ref reading, numbered, .. } = finished;
        let (complete, resends) = (finished.failure.is_none(), setup.transport.service().resends());
        let (client, server) = if reading.is_some() { (own, peer) } else { (peer, own) };
        let both = |count: fn(&Counts) -> u64| count(&own).saturating_add(count(&peer));
        let counts = match setup.reliable {
            true => Counts {
                duplicates: both(|side| side.duplicates),
                reordered: both(|side| side.reordered),
                ..server
            },
            _ if resends => client,
            _ if setup.window == 1 && reading.is_some() => client,
            _ => server,
        };
        let lost = complete.then(|| client.sent.saturating_sub(counts.received));
        let iters = reading.as_ref().map_or(client.sent, |reading| reading.count);
        let seconds = reading.as_ref().map(|reading| reading.elapsed.as_secs_f64());
        let missing = lost.or((resends || setup.reliable).then_some(0));
        let arrived =
            missing.map(|lost| iters as f64 * (1.0 - lost as f64 / client.sent.max(1) as f64));
        let rate =
            arrived.zip(seconds.filter(|&seconds| seconds > 0.0)).map(|(count, time)| count / time);
        let counted = complete && (numbered || resends);
        let silences = reading.as_ref().map(|reading| reading.silences);
        Self {
            setup,
            inline: finished.inline,
            iters,
            seconds,
            rtt_ns: reading.as_ref().and_then(|reading| reading.round_trips.clone()),
            mbit_per_s: rate.map(|rate| setup.mbit_per_s(rate)),
            messages_per_s: rate,
            sent: client.sent,
            complete,
            lost,
            duplicates: counted.then_some(counts.duplicates),
            reordered: counted.then_some(counts.reordered),
            retransmits: both(|side| side.retransmits),
            old_acks: both(|side| side.old_acks),
            longest_gap: silences.and_then(|silences| silences.longest()),
            outage_seconds: silences.map(|silences| silences.outages().as_secs_f64()),
            outage_share: silences.map_or(0.0, |silences| silences.share()),
            circumstances,
            local,
            remote,
            gaps,
        }
    }

    pub(super) fn outage(&self) -> Option<Finding> {
        let (Silence { at_s, seconds }, total) = self.longest_gap.zip(self.outage_seconds)?;
        (total > 0.0).then_some(Finding::Outage { size: self.setup.size, at_s, seconds, total })
    }
}

#[test]
fn rates_count_what_arrived_and_a_round_trip_both_ways() {
    use super::Plan;
    use crate::settings::{Op, Settings};
    let rates = |op, window, received| {
        let (own, local, remote) =
            (Counts { sent: 1000, received, ..Counts::default() }, Record::UNUSED, Record::UNUSED);
        let elapsed = std::time::Duration::from_millis(250);
        let reading = Some(crate::run::Reading {
            count: 1000,
            elapsed,
            round_trips: None,
            silences: Default::default(),
        });
        let plan = Plan::new(op, 500, window);
        let finished = Finished {
            local,
            remote,
            own,
            peer: own,
            gaps: None,
            reading,
            numbered: true,
            inline: false,
            failure: None,
        };
        let row = Row::new(
            Setup::new(&Settings::default(), &plan, 500),
            &finished,
            Circumstances::default(),
        );
        (row.lost.unwrap(), row.messages_per_s.zip(row.mbit_per_s))
    };
    assert_eq!(rates(Op::Send, 1, 1000), (0, Some((4000.0, 32.0))));
    assert_eq!(rates(Op::Read, 1, 1000), (0, Some((4000.0, 16.0))));
    assert_eq!(rates(Op::Write, 8, 750), (250, Some((3000.0, 12.0))));
}
