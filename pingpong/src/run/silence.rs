//! The times in which a run heard nothing.

use crate::peer::Silence;
use std::time::Duration;

/// An outage lasts at least this long, and ten times as long as the run's other gaps do on average.
/// Those of huge messages on a slow link are then none.
const SHORTEST_OUTAGE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Default)]
pub struct Silences {
    /// How long the link was silent before the run could begin.
    delay: Duration,
    last: Duration,
    /// When it began, and its length.
    longest: Option<(Duration, Duration)>,
    /// How many are shorter than an outage, and how many are not, with their sums.
    kinds: [(u64, Duration); 2],
}

impl Silences {
    /// The link was silent for this long just before the run. If that is long, it becomes part of the run.
    pub fn begin_after(&mut self, silence: Duration) {
        if silence >= SHORTEST_OUTAGE {
            self.end(silence, false);
            self.delay = silence;
        }
    }

    /// Something was heard `at` this time. A warm-up's pauses count only if they are long.
    #[inline]
    pub fn end(&mut self, at: Duration, warm: bool) {
        let at = self.delay + at;
        let began = self.last;
        let length = at.saturating_sub(began);
        if length.is_zero() {
            return;
        }
        let long = length >= SHORTEST_OUTAGE;
        let (count, sum) = &mut self.kinds[usize::from(long)];
        *count += 1;
        *sum += length;
        if (warm || long) && self.longest.is_none_or(|(_, longest)| length > longest) {
            self.longest = Some((began, length));
        }
        self.last = at;
    }

    /// Nothing was awaited until then.
    pub fn skip_to(&mut self, at: Duration) {
        self.last = self.delay + at;
    }

    pub fn longest(&self) -> Option<Silence> {
        self.longest
            .map(|(at, length)| Silence { at_s: at.as_secs_f64(), seconds: length.as_secs_f64() })
    }

    /// All the time that was spent in outages.
    pub fn outages(&self) -> Duration {
        let [usual, long] = self.kinds.map(|(count, sum)| sum.as_secs_f64() / count as f64);
        if long >= 10.0 * usual { self.kinds[1].1 } else { Duration::ZERO }
    }

    /// The share of the run that they took.
    pub fn share(&self) -> f64 {
        self.outages().div_duration_f64(self.last.max(SHORTEST_OUTAGE))
    }
}

#[test]
fn an_outage_is_long_and_unlike_the_rest() {
    for (heard_at_ms, longest, outages_ms) in [
        (&[400, 401, 403, 404][..], (0.401, 0.002), 0),
        (&[1, 2, 4002, 4003, 5003], (0.002, 4.0), 5000),
        (&[6000, 6001, 6002], (0.0, 6.0), 6000),
        (&[1400, 1401, 1402], (0.0, 1.4), 1400),
        (&[700, 1400, 2200], (1.4, 0.8), 0),
        (&[450, 900, 1450], (0.9, 0.55), 0),
    ] {
        let mut silences = Silences::default();
        for (index, &at) in heard_at_ms.iter().enumerate() {
            silences.end(Duration::from_millis(at), index > 0);
        }
        assert_eq!(silences.longest(), Some(Silence { at_s: longest.0, seconds: longest.1 }));
        assert_eq!(silences.outages().as_millis(), outages_ms);
    }
}
