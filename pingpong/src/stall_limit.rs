//! How long a run may make no progress, and which setting chose that time.

use crate::diagnosis::{Error, Finding, Kind, LimitSetting, Result};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StallLimit {
    /// `None` waits for ever.
    pub time: Option<Duration>,
    /// The setting that chose the time, or `None` for the default.
    pub set_by: Option<LimitSetting>,
}

impl Default for StallLimit {
    fn default() -> Self {
        Self { time: Some(Duration::from_secs(10)), set_by: None }
    }
}

impl StallLimit {
    /// A `time` of zero means no limit.
    pub fn new(setting: LimitSetting, time: Duration) -> Self {
        Self { time: (!time.is_zero()).then_some(time), set_by: Some(setting) }
    }

    pub fn parse(setting: LimitSetting, text: &str) -> Result<Self> {
        const EXPECTED: &str = "a number of seconds up to 1000000, or 0 for no limit";
        match text.trim().parse() {
            Ok(0.0) => Ok(Self::new(setting, Duration::ZERO)),
            Ok(seconds @ 0.0..=1e6) => {
                Ok(Self::new(setting, Duration::from_secs_f64(f64::max(seconds, 1e-9))))
            }
            _ => Err(Error::bad_value(&setting.to_string(), text, EXPECTED)),
        }
    }

    pub fn from_environment() -> Result<Self> {
        let setting = LimitSetting::Environment;
        match std::env::var_os(setting.to_string()) {
            Some(text) if !text.is_empty() => Self::parse(setting, &text.to_string_lossy()),
            _ => Ok(Self::default()),
        }
    }

    pub fn map(self, change: impl FnOnce(Duration) -> Duration) -> Self {
        Self { time: self.time.map(change), ..self }
    }

    /// Lengthens the limit in proportion to the outstanding `bytes`, by a factor of up to 64.
    pub fn for_bytes(self, bytes: u64) -> Self {
        const BYTES_PER_LIMIT: f64 = (64 << 20) as f64;
        self.map(|time| time.mul_f64((bytes as f64 / BYTES_PER_LIMIT).clamp(1.0, 64.0)))
    }

    pub fn is_met(self, idle: Duration) -> bool {
        self.time.is_some_and(|time| idle >= time)
    }

    pub fn error(self) -> Error {
        let seconds = self.time.unwrap_or_default().as_secs_f64();
        Kind::Stalled.because(Finding::Stalled { seconds, set_by: self.set_by })
    }
}

#[test]
fn limits_are_seconds_and_zero_is_none() {
    let time = |text| StallLimit::parse(LimitSetting::Flag, text).map(|limit| limit.time).ok();
    assert_eq!(["2.5", "0"].map(time), [Some(Some(Duration::from_millis(2500))), Some(None)]);
    assert_eq!(["-1", "nan", "inf", "1e300", "soon", ""].map(time), [None; 6]);
}

#[test]
fn the_limit_grows_with_large_messages_up_to_a_ceiling() {
    let seconds = |bytes| StallLimit::default().for_bytes(bytes).time.unwrap().as_secs();
    assert_eq!([4096, 1 << 30, 1 << 42].map(seconds), [10, 160, 640]);
}
