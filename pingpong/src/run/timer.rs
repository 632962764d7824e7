//! The retransmit timer. Its timeout is a few smoothed round trips, and doubles at each expiry.

use std::time::{Duration, Instant};

const SHORTEST: Duration = Duration::from_millis(5);
const FIRST_GUESS: Duration = Duration::from_millis(200);
/// A dead link is tried this often, so an outage is overstated by no more.
const LONGEST: Duration = Duration::from_millis(200);
/// The slowest link that the first guess allows for.
const BYTES_PER_SECOND: f64 = 10e6;
/// The receiver must get the next message within its own stall limit.
const LONGEST_TRANSFER: Duration = Duration::from_secs(3);

pub struct Timer {
    transfer: Duration,
    round_trip: Option<Duration>,
    expiries: u32,
    /// The count of acknowledged messages that ends the round trip being timed, and its start.
    timed: Option<(u64, Instant)>,
    pub deadline: Option<Instant>,
}

impl Timer {
    /// Creates a timer for a run with up to `bytes` in flight.
    pub fn new(bytes: u64) -> Self {
        let transfer =
            Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND).min(LONGEST_TRANSFER);
        Self { transfer, round_trip: None, expiries: 0, timed: None, deadline: None }
    }

    /// Creates a timer for empty messages that cost nothing to repeat. It starts at the shortest
    /// interval, so that a few chance losses do not add up to an outage.
    pub fn eager() -> Self {
        Self { round_trip: Some(Duration::ZERO), ..Self::new(0) }
    }

    /// Records the round trip of a reply that came after its timeout.
    pub fn record_late_reply(&mut self, round_trip: Duration) {
        self.round_trip = self.round_trip.max(Some(round_trip));
    }

    pub fn interval(&self) -> Duration {
        let base =
            self.round_trip.map_or(FIRST_GUESS + self.transfer, |time| (4 * time).max(SHORTEST));
        (base * (1 << self.expiries.min(8))).min(base.max(LONGEST + self.transfer))
    }

    /// Records that a new message was sent, which makes `count` in all.
    pub fn sent(&mut self, count: u64, now: Instant) {
        self.timed.get_or_insert((count, now));
        self.deadline = self.deadline.or(Some(now + self.interval()));
    }

    /// Records that `count` of the `sent` messages are now acknowledged.
    pub fn acknowledged(&mut self, count: u64, sent: u64, now: Instant) {
        if let Some((_, started)) = self.timed.take_if(|(timed, _)| *timed <= count) {
            let sample = now - started;
            self.round_trip = Some(self.round_trip.map_or(sample, |time| (7 * time + sample) / 8));
        }
        self.expiries = 0;
        self.deadline = (count < sent).then(|| now + self.interval());
    }

    pub fn expires(&mut self, now: Instant) -> bool {
        let expired = self.deadline.is_some_and(|deadline| deadline <= now);
        if expired {
            // The next answer may be to the earlier attempt, and so seem too quick. That corrects
            // itself, whereas a lossy link may never leave an unambiguous round trip to time.
            self.timed = Some((0, now));
            self.expiries += 1;
            self.deadline = Some(now + self.interval());
        }
        expired
    }
}

#[test]
fn the_timer_follows_the_round_trip_and_backs_off() {
    let mut timer = Timer::new(0);
    let start = Instant::now();
    let at = |millis| start + Duration::from_millis(millis);
    timer.sent(1, at(0));
    timer.acknowledged(1, 1, at(10));
    assert!(!timer.expires(at(5000)));
    timer.sent(2, at(100));
    assert_eq!(
        [139, 140, 219, 220].map(|millis| timer.expires(at(millis))),
        [false, true, false, true]
    );
}
