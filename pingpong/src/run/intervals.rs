//! The division of a run into reporting intervals.

use super::samples::{RoundTripSamples, RoundTrips};
use std::time::{Duration, Instant};

pub struct Interval {
    /// The start of the interval, counted from the end of the warm-up.
    pub from: Duration,
    pub length: Duration,
    pub count: u64,
    pub round_trips: Option<RoundTrips>,
}

pub struct Intervals {
    every: Duration,
    /// The start of the current interval, and the run's count at that time.
    from: (Duration, u64),
    until: Duration,
    pub samples: RoundTripSamples,
}

impl Intervals {
    pub fn new(every: Duration) -> Self {
        Self {
            every,
            from: (Duration::ZERO, 0),
            until: every,
            samples: RoundTripSamples::default(),
        }
    }

    pub fn next_end(&self, started: Instant) -> Instant {
        started + self.until
    }

    /// Ends the current interval if it is due. An interval that ends late is longer, and the next
    /// one still ends on schedule.
    pub fn cut(&mut self, elapsed: Duration, count: u64) -> Option<Interval> {
        (elapsed >= self.until).then(|| self.end(elapsed, count))
    }

    /// Ends the last interval of a run, unless it is so short that its rates would mislead.
    pub fn cut_rest(&mut self, elapsed: Duration, count: u64) -> Option<Interval> {
        (elapsed >= self.from.0 + self.every / 10).then(|| self.end(elapsed, count))
    }

    fn end(&mut self, elapsed: Duration, count: u64) -> Interval {
        let (from, earlier) = std::mem::replace(&mut self.from, (elapsed, count));
        let late = Duration::from_nanos((elapsed.as_nanos() % self.every.as_nanos()) as u64);
        self.until = elapsed - late + self.every;
        let round_trips = std::mem::take(&mut self.samples).round_trips();
        Interval { from, length: elapsed - from, count: count - earlier, round_trips }
    }
}
