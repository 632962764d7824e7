//! What a health check allows, and where a measurement falls short of it.

use super::Row;
use crate::diagnosis::Finding;
use crate::peer::Silence;
use std::time::Duration;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Limits {
    pub max_p99: Option<Duration>,
    pub max_loss: Option<f64>,
    pub max_gap: Option<Duration>,
    pub min_mbit_per_s: Option<f64>,
}

impl Limits {
    pub fn is_health_check(&self) -> bool {
        *self != Self::default()
    }

    /// Small messages cannot fill a link, so only the `largest` size is held to a bandwidth.
    pub(super) fn breaches(&self, rows: &[Row], largest: u32) -> Vec<Finding> {
        let of_row = |row| {
            [
                self.loss(row),
                self.loss(row).and(dead_qps(row)),
                self.round_trips(row),
                self.gap(row),
            ]
        };
        let last = rows.last().filter(|row| row.setup.size == largest);
        rows.iter().flat_map(of_row).chain([self.bandwidth(last)]).flatten().collect()
    }

    fn loss(&self, row: &Row) -> Option<Finding> {
        let lost = row.lost?;
        let sent = row.sent;
        let allowed = self.max_loss.unwrap_or(0.0);
        let share = lost as f64 / sent.max(1) as f64;
        if share > allowed {
            return Some(Finding::LossAboveLimit { lost, sent, allowed });
        }
        // A QP on a dead path sends little, and would hide among the others.
        let mut qps = row.per_qp.iter().flatten().enumerate();
        if let Some((qp, own)) = qps.find(|(_, own)| own.lost as f64 > allowed * own.sent as f64) {
            return Some(Finding::QpLossAboveLimit { qp, lost: own.lost, sent: own.sent, allowed });
        }
        // Hardly anything is sent into a dead link, so its time counts as lost.
        let share = share + (1.0 - share) * row.outage_share;
        (share > self.max_loss?).then_some(Finding::OutageAboveLimit { share, allowed })
    }

    fn round_trips(&self, row: &Row) -> Option<Finding> {
        match (self.max_p99.map(|limit| limit.as_nanos() as u64), &row.rtt_ns) {
            (Some(_), None) => Some(Finding::NoRoundTrips),
            (Some(allowed_ns), Some(times)) if times.p99 > allowed_ns => {
                Some(Finding::SlowerThanLimit {
                    size: row.setup.size,
                    p99_ns: times.p99,
                    allowed_ns,
                })
            }
            _ => (row.iters == 0 && self.is_health_check()).then_some(Finding::NothingMeasured),
        }
    }

    fn gap(&self, row: &Row) -> Option<Finding> {
        let Silence { at_s, seconds } = row.longest_gap?;
        let allowed = self.max_gap?.as_secs_f64();
        (seconds > allowed).then_some(Finding::GapAboveLimit {
            size: row.setup.size,
            at_s,
            seconds,
            allowed,
        })
    }

    fn bandwidth(&self, row: Option<&Row>) -> Option<Finding> {
        let needed = self.min_mbit_per_s?;
        match row.and_then(|row| Some((row.setup.size, row.slower_mbit_per_s()?))) {
            Some((size, mbit_per_s)) => (mbit_per_s < needed)
                .then_some(Finding::BandwidthBelowLimit { size, mbit_per_s, needed }),
            None => Some(Finding::NothingMeasured),
        }
    }
}

fn dead_qps(row: &Row) -> Option<Finding> {
    let qps = row.per_qp.as_ref()?;
    let dead = qps.iter().filter(|qp| qp.lost >= qp.sent).count() as u32;
    let of = qps.len() as u32;
    (1..of).contains(&dead).then_some(Finding::SomeQpsDead { dead, of })
}
