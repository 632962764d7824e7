//! The client's clock: it takes the samples, and says when a trial has gone on long enough.

use crate::diagnosis::Result;
use crate::endpoint::Endpoint;
use crate::os;
use crate::peer::Message;
use crate::run::{Pace, Watch};
use hdrhistogram::Histogram;
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(100);
const HOUR_NANOS: u64 = 3_600_000_000_000;

#[derive(Clone, Copy, Debug)]
pub enum Length {
    Count(u64),
    Time(Duration),
}

/// Round trips in nanoseconds, in the same memory however many there are. Percentiles are good
/// to three digits, and the rest is exact.
pub struct Samples {
    pub histogram: Histogram<u64>,
    pub min: u64,
    pub max: u64,
    total: u128,
}

impl Samples {
    fn new() -> Self {
        let histogram = Histogram::new_with_bounds(1, HOUR_NANOS, 3).expect("the bounds are valid");
        Self { histogram, min: u64::MAX, max: 0, total: 0 }
    }

    fn record(&mut self, time: Duration) {
        let nanos = time.as_nanos() as u64;
        self.histogram.saturating_record(nanos);
        (self.min, self.max, self.total) =
            (self.min.min(nanos), self.max.max(nanos), self.total + u128::from(nanos));
    }

    pub fn quantile(&self, quantile: f64) -> u64 {
        self.histogram.value_at_quantile(quantile).min(self.max).max(self.min)
    }

    pub fn mean(&self) -> f64 {
        self.total as f64 / self.histogram.len() as f64
    }
}

pub struct Meter<'run> {
    /// The run is one-sided, so the server must be told that it is getting somewhere.
    pub unseen_by_peer: bool,
    warmup: u64,
    length: Length,
    samples: Samples,
    /// Messages or round trips that are over, those of the warm-up included.
    done: u64,
    last_posts: Vec<Option<Instant>>,
    started: Option<Instant>,
    now: Instant,
    last_tick: Instant,
    show_progress: &'run mut dyn FnMut(u64, Duration),
}

/// What a meter has measured, after the warm-up.
pub struct Reading {
    pub count: u64,
    pub elapsed: Duration,
    pub samples: Option<Samples>,
}

impl<'run> Meter<'run> {
    pub fn new(
        warmup: u64,
        length: Length,
        qps: usize,
        show_progress: &'run mut dyn FnMut(u64, Duration),
    ) -> Self {
        let (samples, now) = (Samples::new(), Instant::now());
        Self {
            unseen_by_peer: false,
            warmup,
            length,
            samples,
            done: 0,
            last_posts: vec![None; qps],
            started: None,
            now,
            last_tick: now,
            show_progress,
        }
    }

    /// How many to make in all, unless told to stop.
    pub fn total(&self) -> u64 {
        match self.length {
            Length::Count(count) => count.saturating_add(self.warmup),
            Length::Time(_) => u64::MAX,
        }
    }

    /// How many may have begun by now: none that is measured until the warm-up is over.
    pub fn allowance(&self) -> u64 {
        if self.done < self.warmup { self.warmup } else { self.total() }
    }

    /// By `now`, this many are over.
    pub fn advance(&mut self, done: u64, now: Instant) {
        (self.done, self.now) = (done.min(self.total()), now);
        if self.started.is_none() && done >= self.warmup {
            self.started = Some(now);
        }
    }

    /// The round trip numbered `index` took `time`.
    pub fn sample(&mut self, index: u64, time: Duration) {
        if (self.warmup..self.total()).contains(&index) {
            self.samples.record(time);
        }
    }

    fn elapsed(&self) -> Duration {
        self.started.map_or(Duration::ZERO, |started| self.now - started)
    }

    pub fn reading(self) -> Reading {
        let (count, elapsed) = (self.done.saturating_sub(self.warmup), self.elapsed());
        Reading {
            count,
            elapsed,
            samples: Some(self.samples).filter(|samples| !samples.histogram.is_empty()),
        }
    }
}

impl Pace for Meter<'_> {
    /// The clock is read after the post, so that reading it delays no message.
    #[inline]
    fn lap(&mut self, qp: usize) {
        let (now, done) = (Instant::now(), self.done);
        let previous = self.last_posts[qp].replace(now);
        if let Some(previous) = previous.filter(|_| done >= self.warmup) {
            self.sample(done, now - previous);
            // With several QPs, a measured round trip may have begun during the warm-up.
            self.started = Some(self.started.map_or(previous, |started| started.min(previous)));
        }
        self.advance(done + u64::from(previous.is_some()), now);
    }

    #[inline]
    fn should_stop(&mut self, watch: &mut Watch, endpoint: &Endpoint) -> Result<bool> {
        if self.now - self.last_tick >= TICK {
            self.last_tick = self.now;
            let elapsed = self.elapsed();
            (self.show_progress)(self.done.saturating_sub(self.warmup), elapsed);
            if self.unseen_by_peer {
                watch.tell_peer(&Message::Alive {});
            }
            watch.look(endpoint)?;
        }
        let timed_out = matches!(self.length, Length::Time(limit) if self.elapsed() >= limit);
        Ok(timed_out
            || watch.control.as_ref().is_some_and(|control| control.stop_requested)
            || os::interrupted())
    }
}

/// A server's part: Ctrl-C asks the client to stop.
#[derive(Default)]
pub struct Follower {
    asked: bool,
}

impl Pace for Follower {
    #[inline]
    fn should_stop(&mut self, watch: &mut Watch, _: &Endpoint) -> Result<bool> {
        if os::interrupted() && !std::mem::replace(&mut self.asked, true) {
            watch.tell_peer(&Message::Stop {});
        }
        Ok(false)
    }
}

#[test]
fn the_warm_up_is_left_out() {
    let mut quiet = |_, _| {};
    let (mut meter, start) = (Meter::new(5, Length::Count(1000), 1, &mut quiet), Instant::now());
    for index in 0..1010 {
        meter.sample(index, Duration::from_nanos(if index < 5 { 1_000_000 } else { index - 4 }));
        meter.advance(index + 1, start + Duration::from_millis(index.min(1004)));
    }
    let Reading { count: 1000, elapsed, samples: Some(samples) } = meter.reading() else {
        panic!()
    };
    assert_eq!(
        (samples.min, samples.quantile(0.5), samples.quantile(0.99), samples.max),
        (1, 500, 990, 1000)
    );
    assert_eq!((samples.mean(), elapsed), (500.5, Duration::from_secs(1)));
}
