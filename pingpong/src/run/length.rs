//! How long a leader runs, and how fast it may send.

use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunLength {
    Count(u64),
    Time(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rate {
    MbitPerS(f64),
    MessagesPerS(f64),
}

impl Rate {
    pub fn messages_per_s(self, size: u32) -> f64 {
        match self {
            Self::MbitPerS(rate) => rate * 1e6 / 8.0 / f64::from(size.max(1)),
            Self::MessagesPerS(rate) => rate,
        }
    }
}

/// A token bucket. It holds at most one window, so that no burst makes up for an outage.
#[derive(Clone, Copy)]
pub struct Pace {
    per_second: f64,
    window: u32,
    allowed: f64,
    /// The tokens that the bucket starts with. Each lane has a different amount, so that the lanes
    /// take turns.
    head_start: f64,
    /// By how much the head starts of these lanes may differ.
    turn: f64,
}

impl Pace {
    pub fn new(per_second: f64, window: u32) -> Self {
        Self { per_second, window, allowed: 1.0, head_start: 1.0, turn: 1.0 }
    }

    /// Returns the pace of these `lanes`, of so many in `all`.
    pub fn share_of(self, lanes: Range<u64>, all: u64) -> Self {
        let share = (lanes.end - lanes.start) as f64 / all as f64;
        let turn = self.turn * share;
        let head_start = self.head_start - self.turn * lanes.start as f64 / all as f64;
        Self { per_second: self.per_second * share, allowed: head_start, head_start, turn, ..self }
    }

    /// Discards the tokens that have accumulated.
    pub fn restart(&mut self, done: u64) {
        self.allowed = done as f64 + self.head_start;
    }

    /// Adds the tokens for `time`. So far, `done` messages have completed.
    pub fn add_tokens(&mut self, time: Duration, done: u64) {
        let most = done as f64 + f64::from(self.window);
        self.allowed = (self.allowed + time.as_secs_f64() * self.per_second).min(most);
    }

    pub fn allowance(&self) -> u64 {
        self.allowed as u64
    }

    pub fn next_after(&self, now: Instant) -> Instant {
        now + Duration::from_secs_f64((1.0 - self.allowed.fract()) / self.per_second)
    }
}

#[test]
fn a_pace_lets_messages_out_evenly_and_saves_up_only_a_window() {
    let mut pace = Pace::new(Rate::MbitPerS(8.0).messages_per_s(1000), 16);
    let now = Instant::now();
    pace.add_tokens(Duration::from_micros(4250), 0);
    assert_eq!((pace.allowance(), (pace.next_after(now) - now).as_micros()), (5, 750));
    pace.add_tokens(Duration::from_secs(9), 5);
    assert_eq!(pace.allowance(), 21);
}
