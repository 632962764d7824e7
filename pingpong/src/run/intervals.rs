//! The division of a run into reporting intervals.

use super::samples::{RoundTripSamples, RoundTrips};
use std::collections::btree_map::{BTreeMap, Entry};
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

/// Adds up the intervals of several threads, which cut theirs by the same schedule.
pub struct IntervalSums {
    every: Duration,
    /// What has come so far for each place in the schedule.
    sums: BTreeMap<u128, Interval>,
    /// For each thread, how far into the schedule its intervals reach.
    reached: Vec<u128>,
}

impl IntervalSums {
    pub fn new(every: Duration, threads: usize) -> Self {
        Self { every, sums: BTreeMap::new(), reached: vec![0; threads] }
    }

    pub fn add(&mut self, thread: usize, interval: Interval) {
        let end = interval.from + interval.length;
        // An interval is cut just after its time, or much later. Only a run's last is cut before.
        let place = (end.as_nanos() / self.every.as_nanos()).max(self.reached[thread] + 1);
        self.reached[thread] = place;
        match self.sums.entry(place) {
            Entry::Vacant(entry) => drop(entry.insert(interval)),
            Entry::Occupied(entry) => {
                let sum = entry.into_mut();
                let end = end.max(sum.from + sum.length);
                sum.from = sum.from.min(interval.from);
                sum.length = end - sum.from;
                sum.count += interval.count;
            }
        }
    }

    pub fn end_thread(&mut self, thread: usize) {
        self.reached[thread] = u128::MAX;
    }

    /// Returns the next interval to which no thread will add.
    pub fn take(&mut self) -> Option<Interval> {
        let first = self.sums.first_entry()?;
        self.reached.iter().all(|reached| reached >= first.key()).then(|| first.remove())
    }
}

#[test]
fn an_interval_waits_for_each_thread_that_still_runs() {
    let millis = Duration::from_millis;
    let interval = |from, until, count| Interval {
        from: millis(from),
        length: millis(until - from),
        count,
        round_trips: None,
    };
    let taken = |sums: &mut IntervalSums| {
        let each = std::iter::from_fn(|| sums.take());
        each.map(|sum| (sum.from.as_millis(), sum.length.as_millis(), sum.count))
            .collect::<Vec<_>>()
    };
    let mut sums = IntervalSums::new(millis(100), 2);
    sums.add(0, interval(0, 101, 5));
    sums.add(0, interval(101, 200, 6));
    assert_eq!(taken(&mut sums), []);
    sums.add(1, interval(0, 102, 10));
    assert_eq!(taken(&mut sums), [(0, 102, 15)]);
    sums.add(1, interval(102, 150, 20));
    sums.add(0, interval(200, 300, 7));
    sums.end_thread(1);
    assert_eq!(taken(&mut sums), [(101, 99, 26), (200, 100, 7)]);
}
