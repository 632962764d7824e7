//! How long a run has got nowhere.

use std::time::{Duration, Instant};

/// No gap between two looks counts for more, so that time spent suspended is not a stall.
const LONGEST_GAP: Duration = Duration::from_secs(1);

pub struct StallClock {
    progress: Option<u64>,
    last_look: Instant,
    idle: Duration,
}

impl StallClock {
    pub fn new(now: Instant) -> Self {
        Self { progress: None, last_look: now, idle: Duration::ZERO }
    }

    /// Starts over if `progress` is news. Returns the time since then, or since the last look.
    pub fn observe(&mut self, progress: u64, now: Instant) -> Duration {
        if self.progress.replace(progress) != Some(progress) {
            (self.idle, self.last_look) = (Duration::ZERO, now);
        }
        now - self.last_look
    }

    pub fn look(&mut self, progress: u64, now: Instant) -> Duration {
        let gap = self.observe(progress, now);
        self.idle += gap.min(LONGEST_GAP);
        self.last_look = now;
        self.idle
    }
}

#[test]
fn a_suspension_counts_for_a_second_and_progress_starts_over() {
    let start = Instant::now();
    let mut clock = StallClock::new(start);
    let looks = [(7, 0), (7, 300), (7, 60_000), (8, 60_100), (8, 60_150)];
    let idle = looks.map(|(progress, at)| clock.look(progress, start + Duration::from_millis(at)));
    assert_eq!(idle.map(|time| time.as_millis()), [0, 300, 1300, 0, 50]);
}
