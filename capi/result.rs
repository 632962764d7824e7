use pingpong_core::measure::Row;
use pingpong_core::run::{Gaps, RoundTrips};
use std::time::Duration;

/// The figures of the last run. Later versions only add fields at the end.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pp_result {
    /// The number of round trips, or of messages if there is a window. A server's `pp_measure`
    /// counts the warm-up too.
    pub exchanges: u64,
    /// The size, times the exchanges, times two unless there is a window or they are reads.
    pub bytes: u64,
    /// A server's `pp_measure` times nothing, and leaves 0.
    pub nanoseconds: u64,
    /// With `PP_TIMESTAMPS`: the device's clock cycles between two receives, over all runs.
    pub min_cycles: u64,
    pub max_cycles: u64,
    pub mean_cycles: f64,
    /// 1 if every byte that arrived was verified. A server whose client is an original gets 0.
    pub checked: u64,
    /// Round-trip times, from a client's `pp_measure` with a window of 1. A time that was not
    /// measured is NaN.
    pub min_ns: f64,
    pub p50_ns: f64,
    pub p99_ns: f64,
    pub p999_ns: f64,
    pub max_ns: f64,
    /// The bandwidth of the messages that arrived, from a client's `pp_measure`.
    pub mbit_per_s: f64,
    /// The number of lost messages, including those of the warm-up. Only `pp_measure` on uc and ud
    /// goes on after a loss, and both sides then return `PP_ERR_LOST`.
    pub lost: u64,
}

impl pp_result {
    pub(crate) fn new(
        exchanges: u64,
        bytes_each: u64,
        elapsed: Duration,
        gaps: Option<Gaps>,
        checked: bool,
    ) -> Self {
        Self {
            exchanges,
            bytes: exchanges.saturating_mul(bytes_each),
            nanoseconds: elapsed.as_nanos() as u64,
            min_cycles: gaps.map_or(0, |gaps| gaps.min),
            max_cycles: gaps.map_or(0, |gaps| gaps.max),
            mean_cycles: gaps.map_or(0.0, |gaps| gaps.average()),
            checked: checked.into(),
            min_ns: f64::NAN,
            p50_ns: f64::NAN,
            p99_ns: f64::NAN,
            p999_ns: f64::NAN,
            max_ns: f64::NAN,
            mbit_per_s: f64::NAN,
            lost: 0,
        }
    }

    /// Returns a row's figures, or `None` if its run did not reach the end.
    pub(crate) fn of(row: &Row) -> Option<Self> {
        let elapsed = Duration::from_secs_f64(row.seconds.unwrap_or(0.0));
        let times = |at: &RoundTrips| [at.min, at.p50, at.p99, at.p999, at.max].map(|ns| ns as f64);
        let [min_ns, p50_ns, p99_ns, p999_ns, max_ns] =
            row.rtt_ns.as_ref().map_or([f64::NAN; 5], times);
        Some(Self {
            min_ns,
            p50_ns,
            p99_ns,
            p999_ns,
            max_ns,
            mbit_per_s: row.mbit_per_s.unwrap_or(f64::NAN),
            lost: row.lost?,
            ..Self::new(row.iters, row.setup.bytes_each(), elapsed, row.gaps, row.setup.checked)
        })
    }
}
