//! The pingpong: on each QP, one message each way in turn.

use super::payload::QpCounts;
use super::qp_index::QpIndex;
use super::receive_ring::ReceiveRing;
use super::turns::{Half, Turns};
use super::workload::{Phase, RunAs, Workload};
use super::{Driver, Gaps, Meter, Payload};
use crate::diagnosis::Result;
use crate::peer::Counts;
use crate::verbs::{Arrival, Poller, WorkQueues};
use std::ops::DerefMut;

/// The state of a pingpong, which can run any number of times.
pub struct Pingpong {
    turns: Turns,
    receives: ReceiveRing,
    payload: Payload,
    qp_index: QpIndex,
    pub gaps: Option<Gaps>,
    pub meter: Option<Box<Meter>>,
}

impl Pingpong {
    /// Creates a pingpong on connected QPs. `posted` receives already point to the first slot.
    pub fn new(
        queues: &mut impl WorkQueues,
        payload: Payload,
        qp_index: QpIndex,
        posted: u32,
    ) -> Result<Self> {
        let receives = payload.post_receives(queues, posted)?;
        let qps = qp_index.qps();
        if !payload.is_checked() {
            for qp in 0..qps {
                queues.prepare(qp, payload.request(qp), 1)?;
            }
        }
        let turns = Turns::new(payload.role, qps);
        Ok(Self { turns, receives, payload, qp_index, gaps: None, meter: None })
    }

    /// Raises the goal by this many exchanges. Several QPs may overshoot it, as in the originals.
    pub fn extend(&mut self, exchanges: u64) {
        self.turns.extend(exchanges);
    }

    /// Acts as if each QP had already made this many exchanges. Tests use it to start near a wrap.
    pub fn skip(&mut self, each: u64) {
        self.payload.counts.fill(QpCounts { sent: each, received: each });
        self.turns.skip(each * self.turns.qps as u64);
    }

    pub fn take(&mut self, part: RunAs) {
        self.meter = self.turns.set_role(part);
    }

    pub fn workload(&mut self) -> impl Workload {
        PingpongWorkload::<_, false, false>(self)
    }

    pub fn into_workload(self) -> impl Workload {
        PingpongWorkload::<_, false, false>(Box::new(self))
    }

    /// Drives the workload, with a loop that is compiled separately for the common cases.
    pub fn run(&mut self, driver: &mut Driver, queues: &mut impl Poller) -> Result<()> {
        let is_lean = !self.payload.is_checked() && self.gaps.is_none() && self.meter.is_none();
        match (is_lean, self.turns.qps) {
            (true, 1) => driver.run(&mut PingpongWorkload::<_, true, true>(self), queues),
            (true, _) => driver.run(&mut PingpongWorkload::<_, true, false>(self), queues),
            _ => driver.run(&mut self.workload(), queues),
        }
    }

    #[inline(always)]
    fn offer_turn<const LEAN: bool>(
        &mut self,
        queues: &mut impl WorkQueues,
        qp: usize,
    ) -> Result<()> {
        if !self.turns.is_idle(qp) {
            return Ok(());
        }
        // Read the clock before the post. A later reading could be delayed, and the next round trip
        // would then seem too short.
        let now = (!LEAN && self.meter.is_some()).then(|| queues.now());
        if self.turns.take_turn(qp) {
            if !LEAN && self.payload.is_checked() {
                let request = self.payload.compose(queues, qp)?;
                self.receives.expect_one(queues)?;
                queues.send(qp, std::iter::once(request))?;
            } else {
                queues.send_prepared(qp)?;
            }
        }
        if let (Some(now), Some(meter)) = (now, &mut self.meter) {
            meter.lap(qp, now);
        }
        Ok(())
    }

    /// Counts the round trips that have a reply but no send completion yet. A plain run ends at its
    /// count, so some QPs may be in that state.
    #[cold]
    fn count_last_answers(&mut self, queues: &impl WorkQueues) {
        let Some(meter) = &mut self.meter else { return };
        let now = queues.now();
        for qp in 0..self.turns.qps {
            if self.turns.is_answered(qp) && !meter.is_full() {
                meter.lap(qp, now);
            }
        }
    }
}

/// A pingpong as a workload. With `LEAN`, it has nothing to verify, timestamp or measure.
struct PingpongWorkload<P, const LEAN: bool, const ONE_QP: bool>(P);

impl<P: DerefMut<Target = Pingpong>, const LEAN: bool, const ONE_QP: bool> Workload
    for PingpongWorkload<P, LEAN, ONE_QP>
{
    const LEAN: bool = LEAN;

    fn start(&mut self, queues: &mut impl WorkQueues) -> Result<()> {
        for qp in 0..self.0.turns.qps {
            self.0.offer_turn::<LEAN>(queues, qp)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn sent(&mut self, queues: &mut impl WorkQueues, qp_number: u32, _: u32) -> Result<()> {
        let qp = if ONE_QP { 0 } else { self.0.qp_index.find(qp_number)? };
        self.0.turns.complete(qp, Half::Send);
        self.0.offer_turn::<LEAN>(queues, qp)
    }

    #[inline(always)]
    fn received(&mut self, queues: &mut impl WorkQueues, arrival: Arrival) -> Result<()> {
        let Pingpong { turns, receives, payload, qp_index, gaps, .. } = &mut *self.0;
        let qp = if ONE_QP { 0 } else { qp_index.find(arrival.qp_number)? };
        if let (false, Some(gaps)) = (LEAN, gaps) {
            gaps.record(arrival.timestamp);
        }
        if !LEAN && payload.is_checked() {
            payload.verify(queues, qp, receives.payload(&arrival))?;
            receives.release(queues, arrival.slot)?;
        } else {
            receives.release_unread(queues)?;
        }
        turns.complete(qp, Half::Receive);
        self.0.offer_turn::<LEAN>(queues, qp)
    }

    #[inline(always)]
    fn advance(&mut self, queues: &mut impl WorkQueues) -> Result<()> {
        if !LEAN && self.0.turns.is_over() {
            self.0.count_last_answers(queues);
        }
        self.0.receives.refill_if_due(queues)
    }

    #[inline(always)]
    fn phase(&self, peer: Option<&Counts>) -> Phase {
        let followed = !LEAN && peer.is_some() && self.goal().is_none();
        if self.0.turns.is_over() || followed { Phase::Over } else { Phase::Working }
    }

    fn activity(&self) -> u64 {
        self.0.turns.sent + self.0.turns.received
    }

    fn counts(&self) -> Counts {
        self.0.turns.counts()
    }

    fn goal(&self) -> Option<u64> {
        self.0.turns.goal()
    }

    fn meter(&mut self) -> Option<&mut Meter> {
        self.0.meter.as_deref_mut()
    }

    fn wind_down(&mut self) {
        self.0.turns.limit_to(0);
    }

    fn gaps(&self) -> Option<Gaps> {
        self.0.gaps
    }
}
