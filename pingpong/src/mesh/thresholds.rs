//! Every number on which a verdict depends. docs/mesh-verdict.md explains them.

use super::load::pass::LoadPattern;
use super::schedule::PortPair;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashMap};

/// A part is slow if it is behind its peers by this share, unless `--margin` says otherwise.
/// NVIDIA's ClusterKit uses the same threshold.
pub const DEFAULT_MARGIN: f32 = 0.07;
/// On hardware, a link must reach this share of what its ports can carry.
pub const FLOOR: f32 = 0.70;
/// A round trip is long at this multiple of the usual time. A path through a spine switch takes
/// about twice the usual time.
pub const RTT_FACTOR: f32 = 3.0;
/// A difference is significant at this multiple of the run's own standard deviation.
pub const SIGMAS: f32 = 3.0;

/// A fault is steady if it shows in this share of a part's tests. Noise shows in fewer.
pub const STEADY_SHARE: f64 = 0.75;
/// Noise may make this share of the tests miss a limit that the user gave.
pub const LIMIT_MISS_SHARE: f64 = 0.001;
/// Noise may make this share of the scheduled tests miss the floor or the baseline, or retransmit.
pub const NOISE_SHARE: f64 = 0.1;
/// A suspect must make the results this many times as likely, multiplied by the number of parts of
/// its kind.
pub const ODDS_FOR_A_SUSPECT: f64 = 10_000.0;
/// An explanation is ruled out when another is this many times as likely.
pub const ODDS_TO_RULE_OUT: f64 = 50.0;

/// A port is retested until the results rule out a fault that shows in this share of its tests.
pub const INTERMITTENT_SHARE: f64 = 0.5;
/// A result that is based on few tests is accepted once its links have had this many tests.
pub const TESTS_TO_CONFIRM: u16 = 4;
/// A fabric counts as free of noise if this many tests are all good.
pub const TESTS_OF_A_QUIET_FABRIC: u32 = 30;

/// Flows are traced until a switch has at most this chance of a link that none has taken.
pub const CHANCE_OF_A_MISSED_LINK: f64 = 0.001;

/// Of two cables, one loses packets if its missing answers are this much likelier than by chance.
/// One of the two is known to lose packets, so 4 answers against none are enough.
pub const ODDS_FOR_A_LOSSY_SIDE: f64 = 15.0;
/// A slow cable's queue may be too short to delay an answer at all, so that takes higher odds.
pub const ODDS_FOR_A_LATE_SIDE: f64 = 1000.0;

/// Under load, a link between switches is weak below this share of what its siblings carry.
pub const SHARE_OF_SIBLINGS: f32 = 0.75;

/// A soak can pass although this share of its passes could not judge some speed, as on a host that
/// is busy now and then.
pub const UNJUDGED_SHARE_OF_PASSES: f64 = 0.05;

/// A monitor names a part only if it has lost this many packets in the window.
pub const LEAST_LOSSES_IN_A_WINDOW: u32 = 5;
/// Beside real jobs, a fabric without PFC drops a datagram now and then. So this is a monitor's
/// default for `--max-loss`.
pub const MONITORS_MAX_LOSS: f64 = 0.01;
/// A monitor blames a port's flap for its lost packets, until its QPs are new and the window is past.
pub const FLAP_MEMORY_S: f64 = 20.0;

/// A CPU was the bottleneck if the threads worked for this share of the time in which they were not
/// waiting for a core.
pub const CPU_SATURATION: f64 = 0.5;

/// What the user asks of every link.
#[derive(Clone, Serialize, Deserialize)]
pub struct LinkLimits {
    /// The allowed shortfall, as a share of the peers' or the baseline's bandwidth.
    pub margin: f32,
    /// A minimum bandwidth replaces the [`FLOOR`].
    pub min_bandwidth: Option<MinBandwidth>,
    pub max_rtt_ns: Option<f32>,
    /// The share of the packets in one direction that may be lost.
    pub max_loss: f64,
    #[serde(skip)]
    pub baseline: HashMap<PortPair, Speed>,
    /// The loads that were asked for, in the order in which they run.
    pub loads: BTreeSet<LoadPattern>,
    /// Under a bisection or an all-to-all, each host must keep this share of its rate.
    pub min_share: Option<f32>,
    #[serde(flatten)]
    pub writes: WriteOptions,
    /// Whether each compute port must also work from a GPU's memory.
    #[serde(default)]
    pub needs_gpus: bool,
}

/// The options under which a host may be unable to saturate its adapter.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WriteOptions {
    /// Whether all writes are small, a load's too.
    #[serde(rename = "host_bound")]
    pub are_small: bool,
    /// Whether the timed writes of a link's test are verified.
    #[serde(rename = "verifies_timed_writes")]
    pub are_verified: bool,
    /// Whether `--threads` has moved those to threads whose CPU time is not measured.
    #[serde(rename = "has_threads")]
    pub have_threads: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MinBandwidth {
    MbitPerS(f32),
    /// A share of the capacity of the link's ports.
    Share(f32),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Speed {
    pub mbit_per_s: f32,
    pub rtt_ns: f32,
}

impl LinkLimits {
    pub fn without_baseline(&self) -> Self {
        Self { baseline: HashMap::new(), loads: self.loads.clone(), ..*self }
    }
}

impl Default for LinkLimits {
    fn default() -> Self {
        Self {
            margin: DEFAULT_MARGIN,
            min_bandwidth: None,
            max_rtt_ns: None,
            max_loss: 0.0,
            baseline: HashMap::new(),
            loads: BTreeSet::new(),
            min_share: None,
            writes: WriteOptions::default(),
            needs_gpus: false,
        }
    }
}
