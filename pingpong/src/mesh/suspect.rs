//! A part that is at fault, and what is wrong with it.

use super::inventory::HostProblem;
use super::load::pass::LoadPattern;
use super::samples::LinkId;
use super::tally::TestTally;
use super::thresholds::{LIMIT_MISS_SHARE, STEADY_SHARE};
use super::topology::Part;
use serde::{Deserialize, Serialize};

/// The kinds of fault, from the most severe to the least severe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    Absent,
    Down,
    Flap,
    Miscabled,
    Unreachable,
    Corrupt,
    PathMtu,
    Loss,
    Errors,
    Slow,
    Misconfigured,
}

impl Code {
    #[rustfmt::skip]
    pub const ALL: [Self; 11] = [
        Self::Absent, Self::Down, Self::Flap, Self::Miscabled, Self::Unreachable, Self::Corrupt,
        Self::PathMtu, Self::Loss, Self::Errors, Self::Slow, Self::Misconfigured,
    ];

    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().into()
    }
}

/// A set of codes, with a bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Codes(pub u16);

impl Codes {
    pub fn add(&mut self, code: Code) {
        self.0 |= 1 << code as u8;
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = Code> {
        Code::ALL.into_iter().filter(move |&code| self.0 >> code as u8 & 1 != 0)
    }
}

/// What a test can show to be wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Symptom {
    Corruption,
    Silence,
    SmallMtu,
    /// Datagrams were lost, or packets arrived damaged.
    Loss,
    Retransmits,
    BelowMinBandwidth,
    AboveMaxRtt,
    BelowFloor,
    BehindBaseline,
    /// The bandwidth is below the peers' by more than the margin.
    BehindPeers,
    /// The bandwidth is below the peers' by more than the margin plus the run's spread.
    Dip,
    LongRtt,
}

/// How often a symptom may show without any part being blamed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tolerance {
    Never,
    Rarely,
    UnlessSteady,
    Always,
}

impl Tolerance {
    /// Returns it as a share of the tests.
    pub fn share(self) -> f64 {
        match self {
            Self::Never => 0.0,
            Self::Rarely => LIMIT_MISS_SHARE,
            Self::UnlessSteady => STEADY_SHARE,
            Self::Always => 1.0,
        }
    }
}

impl Symptom {
    /// The order in which symptoms are examined. Once a link is blamed for one symptom, it is left
    /// out of the later symptoms that noise can cause.
    #[rustfmt::skip]
    pub const IN_ORDER: [Self; 12] = [
        Self::Corruption, Self::Silence, Self::SmallMtu, Self::Loss, Self::Retransmits,
        Self::BelowMinBandwidth, Self::AboveMaxRtt, Self::BelowFloor, Self::BehindBaseline,
        Self::BehindPeers, Self::Dip, Self::LongRtt,
    ];

    pub fn code(self) -> Code {
        match self {
            Self::Corruption => Code::Corrupt,
            Self::Silence => Code::Unreachable,
            Self::SmallMtu => Code::PathMtu,
            Self::Loss | Self::Retransmits => Code::Loss,
            _ => Code::Slow,
        }
    }

    pub fn tolerance(self) -> Tolerance {
        match self {
            Self::Corruption | Self::Silence | Self::SmallMtu | Self::Loss => Tolerance::Never,
            Self::BelowMinBandwidth | Self::AboveMaxRtt => Tolerance::Rarely,
            Self::Retransmits | Self::BelowFloor | Self::BehindBaseline => Tolerance::UnlessSteady,
            // If all parts are equally slow, no part is behind its peers.
            Self::BehindPeers | Self::Dip | Self::LongRtt => Tolerance::Always,
        }
    }

    pub fn is_by_peers(self) -> bool {
        matches!(self, Self::BehindPeers | Self::Dip | Self::LongRtt)
    }

    /// Returns whether a part must show the symptom in most of its tests. Noise pushes some samples
    /// past the margin, even for a part that is within the margin.
    pub fn counts_only_if_steady(self) -> bool {
        matches!(self, Self::BehindBaseline | Self::BehindPeers)
    }
}

#[derive(Clone, Debug)]
pub struct Suspect {
    pub part: Part,
    pub code: Code,
    /// The symptom is `None` if the host reported the fault, and no test was needed.
    pub symptom: Option<Symptom>,
    /// The links whose bad or missing tests this suspect explains.
    pub links: Vec<LinkId>,
    /// The tally of all tests that cross the part.
    pub tally: TestTally,
    /// Other parts that would explain the same tests.
    pub alternatives: Vec<Part>,
    /// The rail that a miscabled port is on.
    pub reaches: Option<usize>,
    /// The problems that the doctor found with the part.
    pub problems: Vec<HostProblem>,
    /// For a part that was found by the flows' paths, those flows.
    pub flows: Option<FlowEvidence>,
    /// For a part that is slow only under load, how slow it is.
    pub shortfall: Option<Shortfall>,
    /// Whether the fault has shown only with buffers in a GPU.
    pub is_of_gpu: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Shortfall {
    /// Both rates are in Mbit/s.
    BehindSiblings { own: f32, siblings: f32 },
    /// The `share` is that of the worst host.
    BelowMinShare { pattern: LoadPattern, share: f32 },
}

#[derive(Clone, Debug, Default)]
pub struct FlowEvidence {
    /// The samples that are known to cross the part, each as its test's index and its sender.
    pub samples: Vec<(usize, usize)>,
    /// A flow counts once in each direction, and is bad if any of its samples is.
    pub over_it: TestTally,
    /// The flows between leaves that cross no suspect.
    pub others: TestTally,
}

impl Suspect {
    pub fn new(part: Part, code: Code, links: Vec<LinkId>) -> Self {
        Self {
            part,
            code,
            symptom: None,
            links,
            tally: TestTally::default(),
            alternatives: Vec::new(),
            reaches: None,
            problems: Vec::new(),
            flows: None,
            shortfall: None,
            is_of_gpu: false,
        }
    }

    /// Takes over the evidence against `other`, which has turned out to be a piece of this part.
    pub fn absorb(&mut self, other: Self) {
        self.links.extend(other.links);
        self.tally += other.tally;
    }
}
