//! The client's clock: it takes the samples, and says when a trial has gone on long enough.

use hdrhistogram::Histogram;
use std::time::{Duration, Instant};

const HOUR_NANOS: u64 = 3_600_000_000_000;

#[derive(Clone, Copy, Debug)]
pub enum Length {
    Count(u64),
    Time(Duration),
}

/// Round trips in nanoseconds, in the same memory however many there are. Percentiles are good
/// to three digits, and the rest is exact.
#[derive(Clone)]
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

pub struct Meter {
    warmup: u64,
    length: Length,
    samples: Samples,
    /// Messages or round trips that are over, those of the warm-up included.
    done: u64,
    last_posts: Vec<Option<Instant>>,
    started: Option<Instant>,
    now: Option<Instant>,
}

/// What a meter has measured, after the warm-up.
pub struct Reading {
    pub count: u64,
    pub elapsed: Duration,
    pub samples: Option<Samples>,
}

impl Meter {
    pub fn new(warmup: u64, length: Length, qps: usize) -> Box<Self> {
        let (samples, last_posts) = (Samples::new(), vec![None; qps]);
        Box::new(Self { warmup, length, samples, done: 0, last_posts, started: None, now: None })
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
        (self.done, self.now) = (done.min(self.total()), Some(now));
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

    /// `qp` is between two exchanges, and has just posted its next send if there is one.
    #[inline]
    pub fn lap(&mut self, qp: usize, now: Instant) {
        let (previous, done) = (self.last_posts[qp].replace(now), self.done);
        if let Some(previous) = previous.filter(|_| done >= self.warmup) {
            self.sample(done, now - previous);
            // With several QPs, a measured round trip may have begun during the warm-up.
            self.started = Some(self.started.map_or(previous, |started| started.min(previous)));
        }
        self.advance(done + u64::from(previous.is_some()), now);
    }

    /// The latest time that it was told.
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
        matches!(self.length, Length::Time(limit) if self.elapsed() >= limit)
    }

    pub fn reading(&self) -> Reading {
        let samples = (!self.samples.histogram.is_empty()).then(|| self.samples.clone());
        Reading { count: self.count(), elapsed: self.elapsed(), samples }
    }
}

#[test]
fn the_warm_up_is_left_out() {
    let (mut meter, start) = (Meter::new(5, Length::Count(1000), 1), Instant::now());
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
