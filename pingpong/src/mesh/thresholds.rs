//! Every number on which a verdict depends. docs/mesh-verdict.md explains them.

use super::schedule::Pair;
use std::collections::HashMap;

/// A part is slow if it is this far behind its peers, unless `--margin` says otherwise.
/// NVIDIA's ClusterKit draws the same line.
pub const DEFAULT_MARGIN: f32 = 0.07;
/// On hardware, a link must reach this share of what its ports can carry.
pub const FLOOR: f32 = 0.70;
/// A round trip is long at this many times the usual. The way through a spine takes about twice.
pub const RTT_FACTOR: f32 = 3.0;
/// A difference counts when it is this many times the run's own spread.
pub const SIGMAS: f32 = 3.0;

/// A fault is steady if it spoils this share of a part's tests. Noise spoils less.
pub const STEADY_SHARE: f64 = 0.75;
/// Noise may make this share of the tests miss a limit that the user gave.
pub const LIMIT_MISS_SHARE: f64 = 0.001;
/// Noise may make this share of the schedule's tests miss the floor or the baseline, or retransmit.
pub const NOISE_SHARE: f64 = 0.1;
/// A suspect must make the evidence this many times as likely, for each part of its kind.
pub const ODDS_FOR_A_SUSPECT: f64 = 10_000.0;
/// An explanation is ruled out when another is this many times as likely.
pub const ODDS_TO_RULE_OUT: f64 = 50.0;

/// A port is tested until the evidence rules out a fault that spoils this share of its tests.
pub const FITFUL_SHARE: f64 = 0.5;
/// A result that rests on little is believed when its links have had this many tests.
pub const TESTS_TO_CONFIRM: u16 = 4;
/// A fabric has no noise if this many tests show none.
pub const TESTS_OF_A_QUIET_FABRIC: u32 = 30;

/// A host's CPU was the limit if it worked for this share of the time that it had.
pub const CPU_SATURATION: f64 = 0.5;

/// What the user asks of every link.
#[derive(Clone)]
pub struct Limits {
    /// A share of the peers' bandwidth, or of the baseline's.
    pub margin: f32,
    /// It takes the place of the floor.
    pub min_bandwidth: Option<MinBandwidth>,
    pub max_rtt_ns: Option<f32>,
    /// A share of the packets in one direction.
    pub max_loss: f64,
    pub baseline: HashMap<Pair, Speed>,
    /// The timed writes are small or verified, so a host may not keep an adapter busy with them.
    pub host_bound: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MinBandwidth {
    MbitPerS(f32),
    /// Of what the link's ports can carry.
    Share(f32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Speed {
    pub mbit_per_s: f32,
    pub rtt_ns: f32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            margin: DEFAULT_MARGIN,
            min_bandwidth: None,
            max_rtt_ns: None,
            max_loss: 0.0,
            baseline: HashMap::new(),
            host_bound: false,
        }
    }
}
