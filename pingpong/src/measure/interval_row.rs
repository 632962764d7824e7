//! The figures of one `--interval`. docs/measuring.md describes its fields, which are those of `--json`.

use super::Setup;
use crate::diagnosis::Circumstances;
use crate::run::{Interval, RoundTrips};
use serde::Serialize;

#[derive(Serialize)]
#[serde(tag = "type", rename = "interval")]
pub struct IntervalRow {
    #[serde(flatten)]
    pub setup: Setup,
    pub from_s: f64,
    pub seconds: f64,
    pub iters: u64,
    pub rtt_ns: Option<RoundTrips>,
    pub mbit_per_s: f64,
    pub messages_per_s: f64,
    #[serde(flatten)]
    pub circumstances: Circumstances,
}

impl IntervalRow {
    pub(super) fn new(setup: Setup, interval: Interval, circumstances: Circumstances) -> Self {
        let Interval { from, length, count, round_trips } = interval;
        // A ping that was given up on is over too, but has no sample.
        let answered = round_trips.as_ref().map_or(0, |times| times.samples);
        let iters = if setup.window == 1 { answered } else { count };
        let seconds = length.as_secs_f64();
        let messages_per_s = iters as f64 / seconds;
        Self {
            from_s: from.as_secs_f64(),
            seconds,
            iters,
            rtt_ns: round_trips,
            mbit_per_s: setup.mbit_per_s(messages_per_s),
            messages_per_s,
            circumstances,
            setup,
        }
    }
}
