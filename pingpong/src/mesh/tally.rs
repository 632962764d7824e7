//! Counts of good and bad tests, and how likely they are.

use super::thresholds::STEADY_SHARE;
use serde::{Deserialize, Serialize};
use std::ops::{Add, AddAssign, Sub};

/// How many tests have shown a symptom, and how many have not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TestTally {
    pub bad: u32,
    pub good: u32,
}

impl TestTally {
    pub fn of_one(is_bad: bool) -> Self {
        Self { bad: is_bad.into(), good: (!is_bad).into() }
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        Self { bad: self.bad.saturating_sub(other.bad), good: self.good.saturating_sub(other.good) }
    }

    pub fn total(self) -> u32 {
        self.bad + self.good
    }

    pub fn bad_share(self) -> f64 {
        f64::from(self.bad) / f64::from(self.total().max(1))
    }

    pub fn is_steady(self) -> bool {
        self.bad_share() >= STEADY_SHARE
    }

    /// Returns the negative log-likelihood of these results, if each test is bad with that
    /// `chance`.
    pub fn surprise_at(self, chance: f64) -> f64 {
        let term = |count: u32, chance: f64| match count {
            0 => 0.0,
            _ => -f64::from(count) * chance.ln(),
        };
        term(self.bad, chance) + term(self.good, 1.0 - chance)
    }

    /// Returns the negative log-likelihood at the chance that fits the results best.
    pub fn surprise(self) -> f64 {
        self.surprise_at(self.bad_share())
    }
}

impl Add for TestTally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bad: self.bad + other.bad, good: self.good + other.good }
    }
}

impl AddAssign for TestTally {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for TestTally {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { bad: self.bad - other.bad, good: self.good - other.good }
    }
}
