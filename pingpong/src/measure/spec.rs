//! The one description of a test. `validate` has its rules.

use crate::diagnosis::{Error, Flaw, Result};
use crate::run::{Rate, Role, RunLength};
use crate::settings::{Memory, Op, Protocol, Settings, TransportCaps};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// The control channel carries these names. Unlike other messages, a spec with an unknown field
/// is refused, since following only a part of it would measure the wrong thing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(clippy::struct_excessive_bools, reason = "each is an option of the command line")]
pub struct TestSpec {
    /// The leader's queues and buffers. `sizes` and `length` stand for its `size` and `iterations`.
    pub settings: Settings,
    pub follower_memory: Memory,
    pub op: Op,
    /// The sizes of the messages, in rising order. Each size is one trial.
    pub sizes: Vec<u32>,
    /// How many messages may be outstanding in each lane. A window of 1 measures latency.
    pub window: u32,
    /// How many workloads run side by side in each direction, each on QPs of its own.
    pub lanes: u32,
    /// How many threads of each side share the lanes.
    pub threads: u32,
    /// The follower sends too, at the same time and in lanes of its own.
    pub bidirectional: bool,
    /// With `--reliable`, the size of the packets that a message is cut into.
    pub segment: Option<u32>,
    /// A write's arrival is seen in memory, and not as a completion.
    pub watch: bool,
    /// The QPs connect through rdma_cm, even where verbs alone would do.
    pub cm: bool,
    /// No buffer has relaxed ordering.
    pub strict_ordering: bool,
    pub length: RunLength,
    /// How many messages go before the measured ones. `None` leaves that to `warmup()`.
    pub warmup: Option<u64>,
    pub rate: Option<Rate>,
}

impl TestSpec {
    /// The originals' test: as many round trips of one size as `settings` say.
    pub fn pingpong(settings: Settings) -> Self {
        Self {
            settings,
            // Each side chooses a GPU for itself.
            follower_memory: if settings.memory == Memory::Gpu {
                Memory::Pinned
            } else {
                settings.memory
            },
            op: Op::Send,
            sizes: vec![settings.size],
            window: 1,
            lanes: 1,
            threads: 1,
            bidirectional: false,
            segment: None,
            watch: false,
            cm: false,
            strict_ordering: false,
            length: RunLength::Count(settings.iterations.into()),
            warmup: None,
            rate: None,
        }
    }

    /// Reads a client's spec, which has yet to be validated.
    pub fn from_json(json: serde_json::Value) -> Result<Self> {
        serde_json::from_value(json).map_err(|_| Error::bad_message(Flaw::UnknownPlan))
    }

    pub fn largest(&self) -> u32 {
        self.sizes.last().copied().unwrap_or(0)
    }

    pub fn directions(&self) -> u32 {
        if self.bidirectional { 2 } else { 1 }
    }

    pub fn measures_latency(&self) -> bool {
        self.window == 1
    }

    pub fn warmup(&self) -> u64 {
        self.warmup.unwrap_or(match self.length {
            RunLength::Count(count) => (count / 10).min(100),
            RunLength::Time(_) => 10,
        })
    }

    /// Shares the window among up to that many `qps`, so that about as many bytes are in flight.
    /// A test that cannot have more QPs stays as it is.
    pub fn spread_over(self, qps: u32, protocol: Protocol) -> Self {
        /// A QP with a smaller window would wait for its own completions.
        const LEAST_WINDOW: u32 = 4;
        let lanes = qps.min(self.window * self.lanes / LEAST_WINDOW);
        if lanes <= self.lanes {
            return self;
        }
        let window = (self.window * self.lanes).div_ceil(lanes);
        let spread = Self { lanes, window, ..self.clone() };
        let is_possible = self.settings.caps().reliable && spread.validate(protocol).is_ok();
        if is_possible { spread } else { self }
    }

    pub fn uses_cm(&self, caps: TransportCaps) -> bool {
        self.cm || !caps.connects_by_verbs
    }

    /// Without immediate data, watching is the only way to see a single write arrive.
    pub fn watches(&self, caps: TransportCaps) -> bool {
        self.watch || !caps.immediate_data && self.op == Op::Write && self.measures_latency()
    }

    pub fn settings_of(&self, role: Role) -> Settings {
        match role {
            Role::Leader => self.settings,
            Role::Follower => Settings { memory: self.follower_memory, ..self.settings },
        }
    }

    /// Names the first option that an original or a drop-in server cannot follow.
    pub fn beyond_plain(&self) -> Option<&'static str> {
        let is_all_warmup = match (self.length, self.warmup) {
            (RunLength::Count(count), Some(warmup)) => warmup > 0 && warmup >= count,
            _ => false,
        };
        let options = [
            (self.op != Op::Send, "--op"),
            (self.cm, "--cm"),
            (self.bidirectional, "--bidirectional"),
            (self.threads > 1, "--threads"),
            (self.lanes > 1, "-q"),
            (self.window > 1, "--window"),
            (self.segment.is_some(), "--reliable"),
            (self.sizes.len() > 1, "a range of sizes"),
            (matches!(self.length, RunLength::Time(_)), "--duration"),
            (is_all_warmup, "a --warmup as long as -n"),
        ];
        options.into_iter().find(|&(is_given, _)| is_given).map(|(_, name)| name)
    }
}

/// Returns each size of each range once. A range doubles from its first size, and has its last too.
pub fn sizes_of(ranges: &[(u32, u32)]) -> Result<Vec<u32>> {
    let mut sizes = BTreeSet::new();
    for &(first, last) in ranges {
        if first > last {
            return Err(Error::rule("a range of sizes goes from the smaller to the larger"));
        }
        let mut size = first;
        while size < last {
            sizes.insert(size);
            size = size.saturating_mul(2).max(1);
        }
        sizes.insert(last);
    }
    Ok(sizes.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::peer::Message;

    #[test]
    fn a_spec_keeps_its_names_and_takes_no_others() {
        let mut lines = include_str!("../peer/version-2.jsonl").lines();
        let line = lines.find(|line| line.starts_with(r#"{"test""#)).unwrap();
        let Ok(Message::Test(mut json)) = serde_json::from_str(line) else { panic!("{line}") };
        let spec = TestSpec::from_json(json.clone()).unwrap();
        assert_eq!(serde_json::json!(spec), json);
        json["novel"] = true.into();
        assert!(TestSpec::from_json(json).is_err());
    }

    #[test]
    fn sizes_double_and_include_both_ends() {
        let sizes = |ranges| sizes_of(ranges).unwrap();
        assert_eq!(sizes(&[(8, 100)]), [8, 16, 32, 64, 100]);
        assert_eq!(sizes(&[(0, 4)]), [0, 1, 2, 4]);
        assert_eq!(sizes(&[(7, 7)]), [7]);
        assert_eq!(sizes(&[(64, 64), (3, 9), (6, 6)]), [3, 6, 9, 64]);
        assert!(sizes_of(&[(8, 8), (9, 3)]).is_err());
    }
}
