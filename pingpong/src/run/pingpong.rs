//! The timed loop. It allocates nothing, and while completions keep coming it makes no system call.

use super::turns::Turns;
use super::{Gaps, Half, Payload, Progress, ReceiveRing, Role, Watch, classify};
use crate::diagnosis::{Error, Kind, Result};
use crate::endpoint::Endpoint;
use crate::verbs::Completions;
use std::time::{Duration, Instant};

/// Follows a run from inside its loop.
pub trait Pace {
    /// `qp` is between two exchanges, and has just posted its next send if there is one.
    fn lap(&mut self, _qp: usize) {}

    /// Whether to finish the exchanges under way and begin no more.
    fn should_stop(&mut self, _watch: &mut Watch, _endpoint: &Endpoint) -> Result<bool> {
        Ok(false)
    }
}

pub struct Unpaced;

impl Pace for Unpaced {}

pub struct Engine {
    turns: Turns,
    receives: ReceiveRing,
    payload: Payload,
    qp_index: QpIndex,
    /// The run ends when the peer says that it has finished.
    follows_peer: bool,
    pub gaps: Option<Gaps>,
}

impl Engine {
    /// For the first `qps` of a connected endpoint.
    pub fn new(
        endpoint: &Endpoint,
        role: Role,
        qps: usize,
        receives: ReceiveRing,
        payload: Payload,
    ) -> Result<Self> {
        let clock = endpoint
            .config
            .settings
            .features
            .timestamps
            .then(|| endpoint.verbs.context().capabilities());
        let gaps = clock.transpose()?.map(|has| Gaps::new(has.timestamp_mask));
        let qp_index = QpIndex::new(endpoint.verbs.qp_numbers().take(qps));
        Ok(Self {
            turns: Turns::new(role, qps),
            receives,
            payload,
            qp_index,
            follows_peer: false,
            gaps,
        })
    }

    pub fn extend(&mut self, exchanges: u64) {
        self.turns.extend(exchanges);
    }

    pub fn limit_to(&mut self, exchanges: u64) {
        self.turns.limit_to(exchanges);
    }

    pub fn follow_peer(&mut self) {
        self.turns.extend(u64::MAX);
        self.follows_peer = true;
    }

    pub fn progress(&self) -> Progress {
        self.turns.progress()
    }

    /// Runs to the goal, and returns the time from just after the opening sends.
    pub fn run(
        &mut self,
        endpoint: &mut Endpoint,
        watch: &mut Watch,
        pace: &mut impl Pace,
    ) -> Result<Duration> {
        let request = self.payload.request(endpoint, 0);
        endpoint.verbs.prepare_send(0, &request);
        for qp in 0..self.turns.qps() {
            self.offer_turn::<false>(endpoint, qp, pace)?;
        }
        let started = Instant::now();
        if self.turns.qps() == 1 && !self.payload.is_checked() && self.gaps.is_none() {
            self.play::<true>(endpoint, watch, pace)?;
        } else {
            self.play::<false>(endpoint, watch, pace)?;
        }
        Ok(started.elapsed())
    }

    /// The loop is compiled a second time for the `PLAIN` case: one QP, with nothing to record.
    #[inline(never)]
    fn play<const PLAIN: bool>(
        &mut self,
        endpoint: &mut Endpoint,
        watch: &mut Watch,
        pace: &mut impl Pace,
    ) -> Result<()> {
        let mut batch = Completions::default();
        while !self.turns.is_over() {
            let polled = watch.poll(endpoint, &mut batch, None)?;
            if polled == 0 && self.follows_peer && watch.peer_finished.is_some() {
                break;
            }
            for (position, completion) in batch.entries().iter().enumerate() {
                let (half, id) = classify(completion, polled)?;
                let qp = if PLAIN { 0 } else { self.qp_index.find(completion.qp_number())? };
                if half == Half::Send {
                    self.turns.complete(qp, Half::Send);
                } else {
                    if !PLAIN {
                        self.record(endpoint, qp, &batch, position)?;
                    }
                    self.receives.release(endpoint, id)?;
                    self.turns.complete(qp, Half::Receive);
                }
                self.offer_turn::<PLAIN>(endpoint, qp, pace)?;
            }
            self.receives.tidy(endpoint)?;
            if pace.should_stop(watch, endpoint)? {
                self.turns.limit_to(0);
            }
        }
        Ok(())
    }

    /// Verifies and times the receive at `position`, if either was asked for.
    #[inline]
    fn record(
        &mut self,
        endpoint: &mut Endpoint,
        qp: usize,
        batch: &Completions,
        position: usize,
    ) -> Result<()> {
        if let Some(gaps) = &mut self.gaps {
            gaps.record(batch.timestamps()[position]);
        }
        if self.payload.is_checked() {
            let span = self.receives.payload(endpoint, &batch.entries()[position]);
            self.payload.inspect(endpoint, qp, span)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn offer_turn<const PLAIN: bool>(
        &mut self,
        endpoint: &mut Endpoint,
        qp: usize,
        pace: &mut impl Pace,
    ) -> Result<()> {
        if !self.turns.is_idle(qp) {
            return Ok(());
        }
        if self.turns.take_turn(qp) {
            if !PLAIN && self.payload.is_checked() {
                self.payload.load(endpoint, qp)?;
            }
            endpoint.verbs.post_prepared_sends(qp)?;
        }
        pace.lap(qp);
        Ok(())
    }
}

/// From QP number to index in constant time: an open-addressed table, at most a quarter full.
struct QpIndex(Box<[(u32, u32); Self::SLOTS]>);

impl QpIndex {
    const SLOTS: usize = 1024;
    /// QP numbers have 24 bits.
    const VACANT: u32 = u32::MAX;

    fn new(numbers: impl Iterator<Item = u32>) -> Self {
        let mut table = Self(Box::new([(Self::VACANT, 0); Self::SLOTS]));
        for (index, number) in (0..).zip(numbers) {
            let slot = table.slot(number);
            table.0[slot] = (number, index);
        }
        table
    }

    /// The slot that holds `number`, or else the vacant one where it belongs.
    #[inline]
    fn slot(&self, number: u32) -> usize {
        let mut slot = number as usize % Self::SLOTS;
        while self.0[slot].0 != number && self.0[slot].0 != Self::VACANT {
            slot = (slot + 1) % Self::SLOTS;
        }
        slot
    }

    #[inline]
    fn find(&self, number: u32) -> Result<usize> {
        match self.0[self.slot(number)] {
            (Self::VACANT, _) => {
                Err(Error::new(Kind::Completion).then(format!("Couldn't find QPN {number:06x}")))
            }
            (_, index) => Ok(index as usize),
        }
    }
}

#[test]
fn colliding_qp_numbers_are_told_apart() {
    let index = QpIndex::new((0..255).map(|qp| qp * 1024 + 1023));
    assert!((0..255).all(|qp| index.find(qp * 1024 + 1023).unwrap() == qp as usize));
    assert!(index.find(7).is_err());
}
