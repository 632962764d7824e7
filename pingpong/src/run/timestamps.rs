//! The gaps between receive timestamps, for `-t`.

use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Debug)]
pub struct Gaps {
    mask: u64,
    last: Option<u64>,
    total: u128,
    count: u64,
    pub min: u64,
    pub max: u64,
}

impl Gaps {
    /// The device's clock wraps at `mask`.
    pub fn new(mask: u64) -> Self {
        Self { mask, last: None, total: 0, count: 0, min: u64::MAX, max: 0 }
    }

    pub fn record(&mut self, timestamp: u64) {
        if let Some(last) = self.last.replace(timestamp) {
            let gap = timestamp.wrapping_sub(last) & self.mask;
            self.min = self.min.min(gap);
            self.max = self.max.max(gap);
            self.total += u128::from(gap);
            self.count += 1;
        }
    }

    /// Returns `None` if no gap was recorded, because there are then no figures.
    pub fn measured(self) -> Option<Self> {
        (self.count > 0).then_some(self)
    }

    pub fn average(&self) -> f64 {
        self.total as f64 / self.count as f64
    }
}

impl Serialize for Gaps {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        serde_json::json!({"min": self.min, "max": self.max, "mean": self.average()}).serialize(out)
    }
}

#[test]
fn gaps_survive_the_clock_wrapping() {
    let mut gaps = Gaps::new(0xff);
    for timestamp in [0xf0, 0xfa, 0x0e] {
        gaps.record(timestamp);
    }
    assert_eq!((gaps.min, gaps.max, gaps.average()), (10, 20, 15.0));
}
