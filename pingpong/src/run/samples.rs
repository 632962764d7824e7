//! Round-trip times, kept in a fixed amount of memory however many there are.

use hdrhistogram::Histogram;
use serde::Serialize;

const BARS: usize = 16;
const HOUR_NANOS: u64 = 3_600_000_000_000;

/// Round-trip statistics in nanoseconds. Percentiles are accurate to three digits, and the rest is
/// exact.
#[derive(Clone, Debug, Serialize)]
pub struct RoundTrips {
    pub min: u64,
    pub p50: u64,
    pub p99: u64,
    pub p999: u64,
    pub max: u64,
    pub mean: u64,
    pub samples: u64,
    /// The bars are on a logarithmic axis, so that the tail shows beside the peak.
    pub histogram: [Bar; BARS],
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Bar {
    pub up_to: u64,
    pub count: u64,
}

pub struct RoundTripSamples {
    histogram: Histogram<u64>,
    /// The histogram rounds its samples, so the exact minimum, maximum and sum are kept too.
    min: u64,
    max: u64,
    sum: u128,
}

impl Default for RoundTripSamples {
    fn default() -> Self {
        // The histogram's pages are not touched until they count something.
        let histogram = Histogram::new_with_bounds(1, HOUR_NANOS, 3).expect("the bounds are valid");
        Self { histogram, min: u64::MAX, max: 0, sum: 0 }
    }
}

impl RoundTripSamples {
    #[inline]
    pub fn record(&mut self, nanos: u64) {
        self.histogram.saturating_record(nanos);
        self.min = self.min.min(nanos);
        self.max = self.max.max(nanos);
        self.sum += u128::from(nanos);
    }

    pub fn round_trips(&self) -> Option<RoundTrips> {
        if self.histogram.is_empty() {
            return None;
        }
        let Self { ref histogram, min, max, sum } = *self;
        let quantile = |share: f64| histogram.value_at_quantile(share).clamp(min, max);
        let low = min.max(1) as f64;
        let ratio = max.max(min + 1) as f64 / low;
        let edge = |bar: usize| low * ratio.powf((bar + 1) as f64 / BARS as f64);
        let mut bars = std::array::from_fn(|bar| Bar { up_to: edge(bar).round() as u64, count: 0 });
        for bucket in histogram.iter_recorded() {
            let bar = (bucket.value_iterated_to() as f64 / low).log(ratio) * BARS as f64;
            bars[(bar as usize).min(BARS - 1)].count += bucket.count_at_value();
        }
        let mean = (sum as f64 / histogram.len() as f64).round() as u64;
        let [p50, p99, p999] = [0.5, 0.99, 0.999].map(quantile);
        Some(RoundTrips {
            min,
            p50,
            p99,
            p999,
            max,
            mean,
            samples: histogram.len(),
            histogram: bars,
        })
    }
}
