//! All that a client asks for.

use super::trial::Trial;
use super::{Limits, Plan};
use crate::diagnosis::{Error, Result};
use crate::run::{Length, Rate, RunLength};
use crate::settings::{Config, first_of};
use std::time::Duration;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

/// Only the settings and the plan concern the server.
#[derive(Clone)]
pub struct Request {
    pub config: Config,
    /// A reliable plan's segment is only an upper bound until the ports are known.
    pub plan: Plan,
    pub length: Length,
    pub warmup: Option<u64>,
    pub rate: Option<Rate>,
    pub interval: Option<Duration>,
    pub limits: Limits,
}

impl Request {
    /// Refuses what cannot be measured on any device.
    pub fn validate(&self) -> Result<()> {
        Trial::check(&self.config, &self.plan)?;
        self.plan.validate_course(&self.course())?;
        let too_short = self.interval.is_some_and(|interval| interval < SHORTEST_INTERVAL);
        Error::first_of([(too_short, "--interval must be at least 10ms")])
    }

    /// With a server that follows plans.
    pub fn course(&self) -> RunLength {
        let warmup = self.warmup.unwrap_or(match self.length {
            Length::Count(count) => (count / 10).min(100),
            Length::Time(_) => 10,
        });
        RunLength { length: self.length, warmup, rate: self.rate }
    }

    /// The first thing that an original or a drop-in server cannot do.
    pub(super) fn beyond_plain(&self) -> Option<&'static str> {
        let exchanges = self.config.settings.iterations.into();
        let all_warmup = self.warmup.is_some_and(|warmup| warmup > 0 && warmup >= exchanges);
        self.plan.beyond_plain().or(first_of([
            (matches!(self.length, Length::Time(_)), "--duration"),
            (all_warmup, "a --warmup as long as -n"),
        ]))
    }
}
