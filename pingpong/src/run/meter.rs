//! The client's clock: it takes the samples, and says when a trial has gone on long enough.

use super::Silences;
use hdrhistogram::Histogram;
use serde::Serialize;
use std::time::{Duration, Instant};

const BARS: usize = 16;
const HOUR_NANOS: u64 = 3_600_000_000_000;

#[derive(Clone, Copy, Debug)]
pub enum Length {
    Count(u64),
    Time(Duration),
}

/// In nanoseconds. Percentiles are good to three digits, and the rest is exact.
#[derive(Clone, Debug, Serialize)]
pub struct RoundTrips {
    pub min: u64,
    pub p50: u64,
    pub p99: u64,
    pub p999: u64,
    pub max: u64,
    pub mean: u64,
    pub samples: u64,
    /// On a logarithmic axis, so that the tail shows beside the peak.
    pub histogram: [Bar; BARS],
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Bar {
    pub up_to: u64,
    pub count: u64,
}

pub struct Meter {
    warmup: u64,
    length: Length,
    /// It takes the same memory however many samples there are.
    histogram: Histogram<u64>,
    /// Their exact least, greatest and sum.
    bounds: (u64, u64, u128),
    /// Messages or round trips that are over, those of the warm-up included.
    done: u64,
    last_posts: Vec<Option<Instant>>,
    started: Option<Instant>,
    now: Option<Instant>,
    origin: Option<Instant>,
    silences: Silences,
    /// When something was last heard: the run's activity, `done` and `now`.
    heard: (u64, u64, Option<Instant>),
}

/// What a meter has measured, after the warm-up.
pub struct Reading {
    pub count: u64,
    pub elapsed: Duration,
    pub round_trips: Option<RoundTrips>,
    pub silences: Silences,
}

impl Meter {
    pub fn new(warmup: u64, length: Length, qps: usize) -> Box<Self> {
        let histogram = Histogram::new_with_bounds(1, HOUR_NANOS, 3).expect("the bounds are valid");
        let (bounds, last_posts, started, now) = ((u64::MAX, 0, 0), vec![None; qps], None, None);
        let (origin, silences, heard) = Default::default();
        Box::new(Self {
            warmup,
            length,
            histogram,
            bounds,
            done: 0,
            last_posts,
            started,
            now,
            origin,
            silences,
            heard,
        })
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
        self.done = done.min(self.total());
        self.now = Some(now);
        self.origin.get_or_insert(now);
        if self.started.is_none() && done >= self.warmup {
            self.started = Some(now);
        }
    }

    /// The round trip numbered `index` took `time`.
    pub fn sample(&mut self, index: u64, time: Duration) {
        if (self.warmup..self.total()).contains(&index) {
            let (nanos, (min, max, sum)) = (time.as_nanos() as u64, self.bounds);
            self.histogram.saturating_record(nanos);
            self.bounds = (min.min(nanos), max.max(nanos), sum + u128::from(nanos));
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

    /// A run whose `activity` has grown has heard something, at the latest time that we were told.
    #[inline]
    pub fn listen(&mut self, activity: u64) {
        if let (true, Some(now), Some(origin)) = (activity != self.heard.0, self.now, self.origin) {
            self.silences.end(now - origin, self.done > self.warmup);
            self.heard = (activity, self.done, self.now);
        }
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

    /// A run that has `failed` counts only until it last heard something.
    pub fn reading(&mut self, failed: bool) -> Reading {
        if failed {
            (_, self.done, self.now) = self.heard;
        }
        // The run may have ended in a silence.
        self.listen(!self.heard.0);
        let round_trips = (!self.histogram.is_empty()).then(|| self.round_trips());
        Reading {
            count: self.count(),
            elapsed: self.elapsed(),
            round_trips,
            silences: self.silences,
        }
    }

    fn round_trips(&self) -> RoundTrips {
        let (histogram, (min, max, sum)) = (&self.histogram, self.bounds);
        let quantile = |share: f64| histogram.value_at_quantile(share).clamp(min, max);
        let (low, ratio) = (min.max(1) as f64, max.max(min + 1) as f64 / min.max(1) as f64);
        let edge = |bar: usize| low * ratio.powf((bar + 1) as f64 / BARS as f64);
        let mut bars = std::array::from_fn(|bar| Bar { up_to: edge(bar).round() as u64, count: 0 });
        for bucket in histogram.iter_recorded() {
            let bar = (bucket.value_iterated_to() as f64 / low).log(ratio) * BARS as f64;
            bars[(bar as usize).min(BARS - 1)].count += bucket.count_at_value();
        }
        let mean = (sum as f64 / histogram.len() as f64).round() as u64;
        let [p50, p99, p999] = [0.5, 0.99, 0.999].map(quantile);
        RoundTrips { min, p50, p99, p999, max, mean, samples: histogram.len(), histogram: bars }
    }
}

#[test]
fn the_warm_up_is_left_out() {
    let (mut meter, start) = (Meter::new(5, Length::Count(1000), 1), Instant::now());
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
