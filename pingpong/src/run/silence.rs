//! The periods in which a run made no progress.

use crate::peer::{Outages, Silence};
use std::time::Duration;

/// An outage lasts at least this long, and ten times as long as the run's other gaps do on average.
/// The gaps between huge messages on a slow link are therefore not outages.
const SHORTEST_OUTAGE: Duration = Duration::from_millis(500);
/// A busy host makes gaps of this length too, so they are outages only where messages were lost.
const SHORTEST_LOSSY_OUTAGE: Duration = Duration::from_millis(100);

/// A wait for the link before a run.
#[derive(Clone, Copy, Default)]
pub struct Delay {
    pub length: Duration,
    pub lost_messages: bool,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    count: u64,
    time: Duration,
}

impl Sum {
    fn add(&mut self, length: Duration) {
        self.count += 1;
        self.time += length;
    }

    fn and(self, other: Self) -> Self {
        Self { count: self.count + other.count, time: self.time + other.time }
    }

    fn mean_seconds(self) -> f64 {
        self.time.as_secs_f64() / self.count as f64
    }
}

#[derive(Clone, Copy, Default)]
pub struct Silences {
    /// How long the link was silent before the run could begin.
    delay: Duration,
    last: Duration,
    /// The start and the length of the longest gap.
    longest: Option<(Duration, Duration)>,
    short: Sum,
    /// The gaps from `SHORTEST_LOSSY_OUTAGE` up to `SHORTEST_OUTAGE`.
    medium: Sum,
    long: Sum,
}

impl Silences {
    /// If the delay was an outage, it becomes part of the run.
    pub fn begin_after(&mut self, Delay { length, lost_messages }: Delay) {
        let shortest = if lost_messages { SHORTEST_LOSSY_OUTAGE } else { SHORTEST_OUTAGE };
        if length >= shortest {
            self.long.add(length);
            self.longest = Some((Duration::ZERO, length));
            self.delay = length;
            self.last = length;
        }
    }

    /// Ends a gap, because the run made progress `at` this time. A gap in the warm-up counts only
    /// if it is long.
    #[inline]
    pub fn end(&mut self, at: Duration, warm: bool) {
        let at = self.delay + at;
        let began = self.last;
        let length = at.saturating_sub(began);
        if length.is_zero() {
            return;
        }
        let long = length >= SHORTEST_OUTAGE;
        // Until the first answer the sender knows no round trip, so one loss costs it a long
        // timeout.
        let is_first = began == self.delay;
        if long {
            self.long.add(length);
        } else if warm && !is_first && length >= SHORTEST_LOSSY_OUTAGE {
            self.medium.add(length);
        } else {
            self.short.add(length);
        }
        if (warm || long) && self.longest.is_none_or(|(_, longest)| length > longest) {
            self.longest = Some((began, length));
        }
        self.last = at;
    }

    /// Skips a time in which the run was not waiting for anything.
    pub fn skip_to(&mut self, at: Duration) {
        self.last = self.delay + at;
    }

    pub fn longest(&self) -> Option<Silence> {
        self.longest
            .map(|(at, length)| Silence { at_s: at.as_secs_f64(), seconds: length.as_secs_f64() })
    }

    /// Returns the outages of a run that has lost no message.
    pub fn outages(&self) -> Outages {
        self.set_apart(self.long, self.short.and(self.medium))
    }

    /// Returns the outages of a run that has lost messages. Many medium gaps can look usual, but
    /// they must not make the long ones look usual too.
    pub fn outages_if_lossy(&self) -> Outages {
        let with_medium = self.set_apart(self.long.and(self.medium), self.short);
        if with_medium.seconds > 0.0 { with_medium } else { self.outages() }
    }

    fn set_apart(&self, rare: Sum, usual: Sum) -> Outages {
        if rare.mean_seconds() >= 10.0 * usual.mean_seconds() {
            let share = rare.time.div_duration_f64(self.last);
            Outages { seconds: rare.time.as_secs_f64(), share }
        } else {
            Outages::default()
        }
    }
}

#[test]
fn an_outage_is_long_and_unlike_the_rest() {
    for (progress_at_ms, longest, outages_ms) in [
        (&[400, 401, 403, 404][..], (0.401, 0.002), 0),
        (&[1, 2, 4002, 4003, 5003], (0.002, 4.0), 5000),
        (&[6000, 6001, 6002], (0.0, 6.0), 6000),
        (&[1400, 1401, 1402], (0.0, 1.4), 1400),
        (&[700, 1400, 2200], (1.4, 0.8), 0),
        (&[450, 900, 1450], (0.9, 0.55), 0),
    ] {
        let mut silences = Silences::default();
        for (index, &at) in progress_at_ms.iter().enumerate() {
            silences.end(Duration::from_millis(at), index > 0);
        }
        assert_eq!(silences.longest(), Some(Silence { at_s: longest.0, seconds: longest.1 }));
        assert_eq!(silences.outages().seconds, f64::from(outages_ms) / 1e3);
    }
}

#[test]
fn lost_messages_make_an_outage_of_a_shorter_gap() {
    let mut silences = Silences::default();
    for at in [1, 2, 252, 253, 503, 504, 505, 600, 601, 602, 603, 604, 605, 606, 607, 625] {
        silences.end(Duration::from_millis(at), true);
    }
    assert_eq!(silences.outages(), Outages::default());
    assert_eq!(silences.outages_if_lossy(), Outages { seconds: 0.5, share: 0.8 });

    for (lost_messages, seconds) in [(false, 0.0), (true, 0.25)] {
        let mut silences = Silences::default();
        silences.begin_after(Delay { length: Duration::from_millis(250), lost_messages });
        silences.end(Duration::from_millis(1), true);
        assert_eq!(silences.outages().seconds, seconds);
    }
}

#[test]
fn brief_losses_hide_no_long_outage() {
    let mut silences = Silences::default();
    let mut at_ms = 0;
    for gap_ms in [50, 50, 50, 250].repeat(20).into_iter().chain([3000]) {
        at_ms += gap_ms;
        silences.end(Duration::from_millis(at_ms), true);
    }
    assert_eq!(silences.outages_if_lossy().seconds, 3.0);
}

#[test]
fn the_first_timeout_of_a_run_is_no_outage() {
    let mut silences = Silences::default();
    for at_ms in 200..220 {
        silences.end(Duration::from_millis(at_ms), true);
    }
    assert_eq!(silences.outages_if_lossy(), Outages::default());
}
