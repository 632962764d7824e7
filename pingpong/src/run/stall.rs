//! How long a run has got nowhere.

use std::time::{Duration, Instant};

/// No gap between two looks counts for more, so that time spent suspended is not a stall.
const LONGEST_GAP: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct StallClock {
    /// The activity at the last look, and when that was.
    last_look: Option<(u64, Instant)>,
    idle: Duration,
}

impl StallClock {
    /// Starts over if `activity` is news. Returns the time since then, or since the last look.
    pub fn observe(&mut self, activity: u64, now: Instant) -> Duration {
        match self.last_look {
            Some((seen, then)) if seen == activity => now - then,
            _ => {
                *self = Self { last_look: Some((activity, now)), idle: Duration::ZERO };
                Duration::ZERO
            }
        }
    }

    pub fn look(&mut self, activity: u64, now: Instant) -> Duration {
        let gap = self.observe(activity, now);
        self.idle += gap.min(LONGEST_GAP);
        self.last_look = Some((activity, now));
        self.idle
    }
}

#[test]
fn a_suspension_counts_for_a_second_and_progress_starts_over() {
    let start = Instant::now();
    let mut clock = StallClock::default();
    let looks = [(7, 0), (7, 300), (7, 60_000), (8, 60_100), (8, 60_150)];
    let idle = looks.map(|(progress, at)| clock.look(progress, start + Duration::from_millis(at)));
    assert_eq!(idle.map(|time| time.as_millis()), [0, 300, 1300, 0, 50]);
}
