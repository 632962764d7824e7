//! The leader's meter, which takes the samples and decides when a run has gone on long enough.

use super::intervals::{Interval, Intervals};
use super::length::{Pace, RunLength};
use super::samples::{RoundTripSamples, RoundTrips};
use super::silence::{Delay, Silences};
use crate::peer::Measured;
use std::time::{Duration, Instant};

pub struct Meter {
    warmup: u64,
    length: RunLength,
    samples: RoundTripSamples,
    /// In a lane's meter, the samples that `merge` has yet to take, and the count at the last
    /// merge. Such a meter keeps no histogram of its own.
    unmerged: Option<(Vec<u64>, u64)>,
    /// Whether this lane, or each lane of this total, waits after the warm-up until `release`.
    pub held: bool,
    pub pace: Option<Pace>,
    intervals: Option<Intervals>,
    /// The number of completed messages or round trips, including those of the warm-up.
    done: u64,
    last_posts: Vec<Option<Instant>>,
    started: Option<Instant>,
    now: Option<Instant>,
    origin: Option<Instant>,
    silences: Silences,
    /// The state of the run when it last made progress.
    last_progress: Checkpoint,
}

#[derive(Clone, Copy, Default)]
struct Checkpoint {
    activity: u64,
    done: u64,
    now: Option<Instant>,
}

/// What a meter has measured, after the warm-up.
pub struct Reading {
    pub count: u64,
    pub elapsed: Duration,
    pub round_trips: Option<RoundTrips>,
    pub silences: Silences,
}

impl From<&Reading> for Measured {
    fn from(reading: &Reading) -> Self {
        let Reading { count, elapsed, silences, .. } = *reading;
        Self {
            count,
            seconds: elapsed.as_secs_f64(),
            longest_gap: silences.longest(),
            outages: silences.outages(),
            outages_if_lossy: silences.outages_if_lossy(),
        }
    }
}

impl Meter {
    pub fn new(warmup: u64, length: RunLength, qps: usize) -> Box<Self> {
        Box::new(Self {
            warmup,
            length,
            samples: RoundTripSamples::default(),
            unmerged: None,
            held: false,
            pace: None,
            intervals: None,
            done: 0,
            last_posts: vec![None; qps],
            started: None,
            now: None,
            origin: None,
            silences: Silences::default(),
            last_progress: Checkpoint::default(),
        })
    }

    /// Divides the work among one meter for each lane. This meter then keeps their total.
    pub fn split(&mut self, lanes: u64, qps: usize) -> impl Iterator<Item = Box<Self>> + use<> {
        let warmup = std::mem::take(&mut self.warmup);
        let length = self.length;
        let pace = self.pace.take();
        let held = self.held && warmup > 0;
        (0..lanes).map(move |lane| {
            let share = |count: u64| count / lanes + u64::from(lane < count % lanes);
            let length = if let RunLength::Count(count) = length {
                RunLength::Count(share(count))
            } else {
                length
            };
            // Each QP's first round trip is slow.
            let mut meter = Self::new(warmup.div_ceil(lanes), length, qps);
            meter.pace = pace.map(|pace| pace.share_of(lane..lane + 1, lanes));
            meter.unmerged = Some((Vec::new(), 0));
            meter.held = held;
            meter
        })
    }

    /// Adds what a lane's meter has measured since the last merge.
    #[inline]
    pub fn merge(&mut self, lane: &mut Self) {
        let count = lane.count();
        let Some((samples, merged)) = &mut lane.unmerged else { return };
        for nanos in samples.drain(..) {
            self.record(nanos);
        }
        self.done += count - std::mem::replace(merged, count);
        self.origin = self.origin.or(lane.origin);
        if !lane.held {
            self.started = self.started.into_iter().chain(lane.started).min();
        }
        self.now = self.now.max(lane.now);
    }

    /// Returns the total of two threads' totals, once their runs are over. Its silences are those
    /// of the thread that ran longer, since the other's last one may be no silence of the link.
    pub fn join(self: Box<Self>, other: Box<Self>) -> Box<Self> {
        let (mut total, other) = if self.now >= other.now { (self, other) } else { (other, self) };
        total.done += other.done;
        total.started = total.started.into_iter().chain(other.started).min();
        total.last_progress.done += other.last_progress.done;
        total.last_progress.now = total.last_progress.now.max(other.last_progress.now);
        total.intervals = None;
        total
    }

    pub fn is_warm(&self) -> bool {
        self.done >= self.warmup
    }

    /// Lets a held lane continue. Its wait counts neither as work nor as a silence.
    pub fn release(&mut self, now: Instant) {
        let waited = std::mem::take(&mut self.held) && self.is_warm();
        if let (true, Some(origin)) = (waited, self.origin) {
            self.started = Some(now);
            self.now = Some(now);
            self.silences.skip_to(now - origin);
            if let Some(pace) = &mut self.pace {
                pace.restart(self.done);
            }
        }
    }

    pub fn begin_after(&mut self, delay: Delay) {
        self.silences.begin_after(delay);
    }

    pub fn cut_every(&mut self, interval: Duration) {
        self.intervals = Some(Intervals::new(interval));
    }

    /// Returns how many messages or round trips to make in all, unless the run is stopped.
    pub fn total(&self) -> u64 {
        match self.length {
            RunLength::Count(count) => count.saturating_add(self.warmup),
            RunLength::Time(_) => u64::MAX,
        }
    }

    pub fn is_full(&self) -> bool {
        self.done >= self.total()
    }

    /// Returns how many messages may have been posted by now. No measured message is allowed until
    /// the warm-up is over.
    pub fn allowance(&self) -> u64 {
        let allowed = if self.held || !self.is_warm() { self.warmup } else { self.total() };
        self.pace.map_or(allowed, |pace| allowed.min(pace.allowance()))
    }

    /// Records that `done` messages or round trips have completed by `now`.
    pub fn advance(&mut self, done: u64, now: Instant) {
        self.done = done.min(self.total());
        if let (Some(earlier), Some(pace)) = (self.now.replace(now), &mut self.pace) {
            pace.add_tokens(now - earlier, done);
        }
        self.origin.get_or_insert(now);
        if self.started.is_none() && done >= self.warmup {
            self.started = Some(now);
        }
    }

    /// Records that round trip number `index` took `time`.
    pub fn sample(&mut self, index: u64, time: Duration) {
        if (self.warmup..self.total()).contains(&index) {
            self.record(time.as_nanos() as u64);
        }
    }

    #[inline]
    fn record(&mut self, nanos: u64) {
        match &mut self.unmerged {
            Some((samples, _)) => samples.push(nanos),
            None => self.samples.record(nanos),
        }
        if let Some(intervals) = &mut self.intervals {
            intervals.samples.record(nanos);
        }
    }

    /// Returns the interval that has ended by `now`, if there is one.
    #[inline]
    pub fn cut(&mut self, now: Instant) -> Option<Interval> {
        let count = self.count();
        self.intervals.as_mut()?.cut(now - self.started?, count)
    }

    /// Returns the partial interval at the end of a run.
    pub fn cut_rest(&mut self) -> Option<Interval> {
        let elapsed = self.elapsed();
        let count = self.count();
        self.intervals.as_mut()?.cut_rest(elapsed, count)
    }

    /// Returns when the interval ends or the pace allows another message, whichever is first.
    pub fn deadline(&self) -> Option<Instant> {
        let cut =
            self.intervals.as_ref().zip(self.started).map(|(all, started)| all.next_end(started));
        let paced = self.pace.zip(self.now).map(|(pace, now)| pace.next_after(now));
        cut.into_iter().chain(paced).min()
    }

    /// Records that `qp` was between two exchanges at `now`, just before it posted its next send.
    #[inline]
    pub fn lap(&mut self, qp: usize, now: Instant) {
        let previous = self.last_posts[qp].replace(now);
        let done = self.done;
        if let Some(previous) = previous {
            if done >= self.warmup {
                self.sample(done, now - previous);
                // With several QPs, a measured round trip may have begun during the warm-up.
                self.started = Some(self.started.map_or(previous, |started| started.min(previous)));
            }
        }
        self.advance(done + u64::from(previous.is_some()), now);
    }

    /// Ends the current silence if `activity` has changed. The silence ends at `self.now`.
    #[inline]
    pub fn listen(&mut self, activity: u64) {
        if activity == self.last_progress.activity {
            return;
        }
        if let (Some(now), Some(origin)) = (self.now, self.origin) {
            self.silences.end(now - origin, self.done > self.warmup);
            self.last_progress = Checkpoint { activity, done: self.done, now: self.now };
        }
    }

    /// Returns the latest time that the meter was given.
    pub fn now(&self) -> Option<Instant> {
        self.now
    }

    pub fn count(&self) -> u64 {
        self.done.saturating_sub(self.warmup)
    }

    pub fn elapsed(&self) -> Duration {
        self.started.zip(self.now).map_or(Duration::ZERO, |(started, now)| now - started)
    }

    #[inline]
    pub fn has_run_out(&self) -> bool {
        matches!(self.length, RunLength::Time(limit) if self.elapsed() >= limit)
    }

    /// Returns the results. A run that has `failed` counts only up to its last progress.
    pub fn reading(&mut self, failed: bool) -> Reading {
        if failed {
            self.done = self.last_progress.done;
            self.now = self.last_progress.now;
        }
        // The run may have ended in a silence. Any different activity makes that silence count.
        self.listen(!self.last_progress.activity);
        let round_trips = self.samples.round_trips();
        Reading {
            count: self.count(),
            elapsed: self.elapsed(),
            round_trips,
            silences: self.silences,
        }
    }
}

#[test]
fn the_warm_up_is_left_out() {
    let mut meter = Meter::new(5, RunLength::Count(1000), 1);
    let start = Instant::now();
    for index in 0..1010 {
        meter.sample(index, Duration::from_nanos(if index < 5 { 1_000_000 } else { index - 4 }));
        meter.advance(index + 1, start + Duration::from_millis(index.min(1004)));
    }
    let Reading { count: 1000, elapsed, round_trips: Some(times), .. } = meter.reading(false)
    else {
        panic!()
    };
    assert_eq!((times.min, times.p50, times.p99, times.max), (1, 500, 990, 1000));
    assert_eq!((times.mean, elapsed), (501, Duration::from_secs(1)));
}

#[test]
fn a_lane_that_is_warm_first_waits_off_the_clock() {
    let mut total = Meter::new(10, RunLength::Count(100), 1);
    let start = Instant::now();
    total.held = true;
    let mut lanes: Vec<_> = total.split(2, 1).collect();
    let at = |seconds| start + Duration::from_secs(seconds);
    for (lane, warm_at) in lanes.iter_mut().zip([0, 9]) {
        lane.advance(0, at(0));
        lane.advance(5, at(warm_at));
        total.merge(lane);
        assert_eq!(lane.allowance(), 5);
    }
    for lane in &mut lanes {
        lane.release(at(9));
        lane.advance(lane.allowance(), at(10));
        total.merge(lane);
    }
    assert_eq!((total.count(), total.elapsed().as_secs()), (100, 1));
    assert_eq!(lanes[0].reading(false).silences.longest().unwrap().seconds, 1.0);
}
