//! How long a run has made no progress.

use std::time::{Duration, Instant};

/// The most that the time between two checks can count, so that time spent suspended is not a
/// stall.
const LONGEST_GAP: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct StallClock {
    /// The activity at the last check, and the time of that check.
    last_check: Option<(u64, Instant)>,
    idle: Duration,
}

impl StallClock {
    /// Restarts the clock if `activity` has changed. Returns the time since the restart or the last
    /// check, whichever is later.
    pub fn observe(&mut self, activity: u64, now: Instant) -> Duration {
        match self.last_check {
            Some((seen, then)) if seen == activity => now - then,
            _ => {
                *self = Self { last_check: Some((activity, now)), idle: Duration::ZERO };
                Duration::ZERO
            }
        }
    }

    pub fn idle_time(&mut self, activity: u64, now: Instant) -> Duration {
        let gap = self.observe(activity, now);
        self.idle += gap.min(LONGEST_GAP);
        self.last_check = Some((activity, now));
        self.idle
    }
}

/// The highest PSNs that the QPs have reached since the last completion.
#[derive(Default)]
pub struct PacketWatch(Option<(u64, Vec<u32>)>);

impl PacketWatch {
    /// Returns whether any PSN has advanced. A QP that only retransmits does not advance.
    pub fn have_advanced(&mut self, activity: u64, numbers: Vec<u32>) -> bool {
        let Some((_, highest)) = self.0.as_mut().filter(|(seen, _)| *seen == activity) else {
            self.0 = Some((activity, numbers));
            return false;
        };
        let mut advanced = false;
        for (highest, number) in highest.iter_mut().zip(numbers) {
            if (1..1 << 23).contains(&(number.wrapping_sub(*highest) & 0xff_ffff)) {
                *highest = number;
                advanced = true;
            }
        }
        advanced
    }
}

#[test]
fn packets_advance_across_the_wrap_and_not_by_being_resent() {
    let mut watch = PacketWatch::default();
    let checks =
        [(1, 0xff_fff0), (1, 5), (1, 5), (1, 2), (1, 5), (1, 6), (2, 0x90_0000), (2, 0x90_0001)];
    let advanced = checks.map(|(activity, psn)| watch.have_advanced(activity, vec![7, psn]));
    assert_eq!(advanced, [false, true, false, false, false, true, false, true]);
}

#[test]
fn a_suspension_counts_for_a_second_and_progress_starts_over() {
    let start = Instant::now();
    let mut clock = StallClock::default();
    let checks = [(7, 0), (7, 300), (7, 60_000), (8, 60_100), (8, 60_150)];
    let idle =
        checks.map(|(progress, at)| clock.idle_time(progress, start + Duration::from_millis(at)));
    assert_eq!(idle.map(|time| time.as_millis()), [0, 300, 1300, 0, 50]);
}
