//! Several workloads that run as one, each in a lane of its own. This is how a run uses several
//! QPs, and both directions. After the warm-up no lane waits for another, so a slow QP stands out.

use super::Meter;
use super::lane::Lane;
use super::qp_index::QpIndex;
use super::workload::{Phase, Workload};
use crate::diagnosis::{Finding, Result};
use crate::peer::{Counts, LaneCounts, Measured};
use crate::verbs::{Arrival, WorkQueues};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How long lanes that have warmed up wait for the rest. A lane on a dead path must not stall them.
const LONGEST_HOLD: Duration = Duration::from_secs(1);

/// How often lanes that are warm look whether those of the other threads are.
const HOLD_CHECK_INTERVAL: Duration = Duration::from_micros(100);

/// One thread's share in the warm-up of several.
pub struct SharedWarmUp {
    cold_threads: Arc<AtomicUsize>,
    is_warm: bool,
}

impl SharedWarmUp {
    pub fn of(threads: usize) -> impl Iterator<Item = Self> {
        let cold_threads = Arc::new(AtomicUsize::new(threads));
        (0..threads).map(move |_| Self { cold_threads: cold_threads.clone(), is_warm: false })
    }

    /// Records that this thread is warm, and returns whether all are.
    fn finish(&mut self) -> bool {
        if !std::mem::replace(&mut self.is_warm, true) {
            self.cold_threads.fetch_sub(1, Relaxed);
        }
        self.cold_threads.load(Relaxed) == 0
    }
}

/// The lanes of one direction.
pub struct LaneGroup<W> {
    workloads: Vec<W>,
    first_lane: usize,
    qps_each: usize,
    /// The lanes that have had a completion or are due, and have not yet advanced.
    ready: Vec<usize>,
    is_ready: Vec<bool>,
    /// The earliest time at which a lane may be due.
    deadline: Option<Instant>,
    activities: Vec<u64>,
    activity: u64,
    state: LaneState,
    shared_warm_up: Option<SharedWarmUp>,
}

#[derive(Clone, Copy, PartialEq)]
enum LaneState {
    WarmingUp,
    /// A lane has warmed up, and waits for the others until this time at most.
    Holding(Instant),
    /// The run ends before every lane is warm.
    CutShort,
    Released,
}

impl<W: Workload> LaneGroup<W> {
    /// Calls `make` with each lane and its number, to create that lane's workload.
    pub fn new<L: WorkQueues>(
        queues: &mut L,
        lanes: std::ops::Range<usize>,
        qps_each: usize,
        mut make: impl FnMut(&mut Lane<L>, usize) -> Result<W>,
    ) -> Result<Self> {
        let first_lane = lanes.start;
        let count = lanes.len();
        let workloads =
            lanes.map(|lane| make(&mut Lane { queues, first_qp: lane * qps_each }, lane));
        Ok(Self {
            workloads: workloads.collect::<Result<_>>()?,
            first_lane,
            qps_each,
            ready: (0..count).collect(),
            is_ready: vec![true; count],
            deadline: None,
            activities: vec![0; count],
            activity: 0,
            state: LaneState::WarmingUp,
            shared_warm_up: None,
        })
    }

    #[inline(always)]
    fn position_of(&self, qp: usize) -> Option<usize> {
        // A division takes longer than all the rest of a completion.
        let lane = if self.qps_each == 1 { qp } else { qp / self.qps_each };
        lane.checked_sub(self.first_lane).filter(|&at| at < self.workloads.len())
    }

    #[inline]
    fn enter<'queues, L>(
        &mut self,
        at: usize,
        queues: &'queues mut L,
    ) -> (&mut W, Lane<'queues, L>) {
        (&mut self.workloads[at], Lane { queues, first_qp: (self.first_lane + at) * self.qps_each })
    }

    #[inline]
    fn mark_ready(&mut self, at: usize) {
        if !std::mem::replace(&mut self.is_ready[at], true) {
            self.ready.push(at);
        }
    }

    fn mark_all_ready(&mut self) {
        for at in 0..self.workloads.len() {
            self.mark_ready(at);
        }
    }

    fn start(&mut self, queues: &mut impl WorkQueues) -> Result<()> {
        for at in 0..self.workloads.len() {
            let (workload, mut lane) = self.enter(at, queues);
            workload.start(&mut lane)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn complete<L: WorkQueues>(
        &mut self,
        queues: &mut L,
        qp: usize,
        take: impl FnOnce(&mut W, &mut Lane<L>) -> Result<()>,
    ) -> Result<()> {
        self.position_of(qp).map_or(Ok(()), |at| self.complete_at(queues, at, take))
    }

    #[inline(always)]
    fn complete_at<L: WorkQueues>(
        &mut self,
        queues: &mut L,
        at: usize,
        take: impl FnOnce(&mut W, &mut Lane<L>) -> Result<()>,
    ) -> Result<()> {
        self.mark_ready(at);
        let (workload, mut lane) = self.enter(at, queues);
        take(workload, &mut lane)
    }

    fn advance(
        &mut self,
        queues: &mut impl WorkQueues,
        mut total: Option<&mut Meter>,
    ) -> Result<()> {
        if self.deadline.take_if(|deadline| queues.now() >= *deadline).is_some() || W::WATCHES {
            self.mark_all_ready();
        }
        for turn in 0..self.ready.len() {
            let at = self.ready[turn];
            let (workload, mut lane) = self.enter(at, queues);
            workload.advance(&mut lane)?;
            let activity = workload.activity();
            let mut deadline = workload.deadline();
            if let (Some(meter), Some(total)) = (workload.meter(), &mut total) {
                meter.listen(activity);
                total.merge(meter);
                deadline = deadline.into_iter().chain(meter.deadline()).min();
            }
            self.deadline = self.deadline.into_iter().chain(deadline).min();
            self.activity += activity - std::mem::replace(&mut self.activities[at], activity);
            self.is_ready[at] = false;
        }
        self.ready.clear();
        if self.state != LaneState::Released && self.release(queues.now()) {
            return self.advance(queues, total);
        }
        Ok(())
    }

    /// The lanes stay ready, so that the next `advance` adds them to the total.
    #[inline(always)]
    fn top_up(&mut self, queues: &mut impl WorkQueues) -> Result<bool> {
        for turn in 0..self.ready.len() {
            let (workload, mut lane) = self.enter(self.ready[turn], queues);
            if !workload.top_up(&mut lane)? {
                return Ok(false);
            }
        }
        Ok(self.state == LaneState::Released)
    }

    /// Ends the warm-up if the time has come, and returns whether it did. All lanes begin to
    /// measure at once, or one lane's warm-up would take bandwidth from the others' measurements.
    #[cold]
    fn release(&mut self, now: Instant) -> bool {
        let mut any = false;
        let mut all = true;
        for meter in self.workloads.iter_mut().filter_map(W::meter) {
            any |= meter.is_warm();
            all &= meter.is_warm();
        }
        let awaits_threads = all && self.shared_warm_up.as_mut().is_some_and(|own| !own.finish());
        if any && self.state == LaneState::WarmingUp {
            self.state = LaneState::Holding(now + LONGEST_HOLD);
        }
        let go = match self.state {
            LaneState::Holding(until) if (!all || awaits_threads) && now < until => {
                let until = if awaits_threads { now + HOLD_CHECK_INTERVAL } else { until };
                self.deadline = Some(self.deadline.map_or(until, |due| due.min(until)));
                false
            }
            LaneState::WarmingUp => all,
            _ => true,
        };
        if go {
            for meter in self.workloads.iter_mut().filter_map(W::meter) {
                meter.release(now);
            }
            self.state = LaneState::Released;
            self.mark_all_ready();
        }
        go
    }

    fn wind_down(&mut self) {
        for workload in &mut self.workloads {
            workload.wind_down();
        }
        self.mark_all_ready();
        if self.state != LaneState::Released {
            self.state = LaneState::CutShort;
        }
    }

    fn counts(&self) -> Counts {
        self.workloads.iter().map(W::counts).sum()
    }

    /// Returns each lane's phase. The peer reports only its total, so a missing message may belong
    /// to any lane.
    fn phases(&self, peer: Option<&Counts>) -> impl Iterator<Item = Phase> {
        let missing = peer.map(|peer| peer.sent.saturating_sub(self.counts().received));
        self.workloads.iter().map(move |workload| {
            let sent = missing.map(|missing| workload.counts().received.saturating_add(missing));
            workload.phase(sent.map(|sent| Counts { sent, ..Counts::default() }).as_ref())
        })
    }

    fn dead_lanes(&self) -> Option<Finding> {
        // An unreliable send completes even on a dead path, so an answer is the better sign.
        let has_answers = self.counts().received > 0;
        let is_dead = |lane: &&W| {
            if has_answers { lane.counts().received == 0 } else { lane.activity() == 0 }
        };
        let dead = self.workloads.iter().filter(is_dead).count() as u32;
        let of = self.workloads.len() as u32;
        (1..of).contains(&dead).then_some(Finding::SomeQpsDead { dead, of })
    }

    fn lane_counts(&mut self) -> Vec<LaneCounts> {
        let share = |workload: &mut W| LaneCounts {
            counts: workload.counts(),
            measured: workload.meter().map(|meter| Measured::from(&meter.reading(false))),
        };
        self.workloads.iter_mut().map(share).collect()
    }
}

/// The lanes of both directions. Either direction may have none.
pub struct Lanes<L, F> {
    leading: LaneGroup<L>,
    following: LaneGroup<F>,
    qp_index: QpIndex,
    /// The total of the leading lanes' meters.
    meter: Option<Box<Meter>>,
}

impl<L: Workload, F: Workload> Lanes<L, F> {
    pub fn new(
        leading: LaneGroup<L>,
        following: LaneGroup<F>,
        qp_index: QpIndex,
        meter: Option<Box<Meter>>,
    ) -> Self {
        Self { leading, following, qp_index, meter }
    }

    /// Has the lanes wait for those of other threads too, before they begin to measure.
    pub fn share_warm_up(&mut self, share: SharedWarmUp) {
        self.leading.shared_warm_up = Some(share);
    }

    /// Returns the lanes of two threads as one, to be read once their runs are over.
    pub fn join(mut self, later: Self) -> Self {
        self.leading.workloads.extend(later.leading.workloads);
        self.following.workloads.extend(later.following.workloads);
        self.meter = self.meter.zip(later.meter).map(|(own, other)| own.join(other));
        self
    }

    /// Returns a finding if some lanes of a direction have got nothing through, and others have.
    pub fn dead_lanes(&self) -> Option<Finding> {
        self.leading.dead_lanes().or(self.following.dead_lanes())
    }

    /// Returns what each lane has done, in the order of their QPs.
    pub fn lane_counts(&mut self) -> Vec<LaneCounts> {
        let leading = self.leading.lane_counts();
        let following = self.following.lane_counts();
        if self.leading.first_lane == 0 {
            [leading, following].concat()
        } else {
            [following, leading].concat()
        }
    }
}

impl<L: Workload, F: Workload> Workload for Lanes<L, F> {
    fn start(&mut self, queues: &mut impl WorkQueues) -> Result<()> {
        self.following.start(queues)?;
        self.leading.start(queues)
    }

    #[inline(always)]
    fn sent(&mut self, queues: &mut impl WorkQueues, qp_number: u32, tag: u32) -> Result<()> {
        let qp = self.qp_index.find(qp_number)?;
        match self.leading.position_of(qp) {
            Some(at) => {
                self.leading.complete_at(queues, at, |own, lane| own.sent(lane, qp_number, tag))
            }
            None => self.following.complete(queues, qp, |own, lane| own.sent(lane, qp_number, tag)),
        }
    }

    fn received(&mut self, queues: &mut impl WorkQueues, arrival: Arrival) -> Result<()> {
        let qp = self.qp_index.find(arrival.qp_number)?;
        self.leading.complete(queues, qp, |own, lane| own.received(lane, arrival))?;
        self.following.complete(queues, qp, |own, lane| own.received(lane, arrival))
    }

    fn advance(&mut self, queues: &mut impl WorkQueues) -> Result<()> {
        self.following.advance(queues, None)?;
        self.leading.advance(queues, self.meter.as_deref_mut())
    }

    #[inline(always)]
    fn top_up(&mut self, queues: &mut impl WorkQueues) -> Result<bool> {
        Ok(self.following.ready.is_empty() && self.leading.top_up(queues)?)
    }

    #[inline]
    fn has_news(&self, queues: &impl WorkQueues) -> bool {
        self.leading.workloads.iter().any(|one| one.has_news(queues))
            || self.following.workloads.iter().any(|one| one.has_news(queues))
    }

    fn deadline(&self) -> Option<Instant> {
        self.leading.deadline.into_iter().chain(self.following.deadline).min()
    }

    /// A side that both leads and follows reports when its own sending is done, and goes on
    /// following.
    fn phase(&self, peer: Option<&Counts>) -> Phase {
        let leads = !self.leading.workloads.is_empty();
        let mut longest =
            if self.runs_both_ways() { Phase::Lingering(Duration::ZERO) } else { Phase::Over };
        for phase in self.leading.phases(None) {
            if phase == Phase::Working {
                return Phase::Working;
            }
            longest = longest.or_longer(phase);
        }
        if peer.is_some() || !leads {
            for phase in self.following.phases(peer) {
                if phase == Phase::Working {
                    return Phase::Working;
                }
                longest = longest.or_longer(phase);
            }
        }
        longest
    }

    fn activity(&self) -> u64 {
        self.leading.activity + self.following.activity
    }

    fn counts(&self) -> Counts {
        if self.meter.is_some() { self.leading.counts() } else { self.following.counts() }
    }

    fn meter(&mut self) -> Option<&mut Meter> {
        self.meter.as_deref_mut()
    }

    fn wind_down(&mut self) {
        self.leading.wind_down();
    }

    fn is_one_sided(&self) -> bool {
        self.leading.workloads.iter().any(L::is_one_sided)
    }

    fn show_progress(&mut self, queues: &mut impl WorkQueues) -> Result<()> {
        for at in 0..self.leading.workloads.len() {
            let (workload, mut lane) = self.leading.enter(at, queues);
            workload.show_progress(&mut lane)?;
        }
        Ok(())
    }

    fn sees_no_completions(&self) -> bool {
        self.following.workloads.iter().any(F::sees_no_completions)
    }

    fn runs_both_ways(&self) -> bool {
        !self.leading.workloads.is_empty() && !self.following.workloads.is_empty()
    }
}
