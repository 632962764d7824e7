//! One run of a load's streams, and what they have measured.

use crate::diagnosis::Counters;
use crate::mesh::schedule::{PortId, PortPair};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    strum::Display,
    strum::EnumString,
    Deserialize,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum LoadPattern {
    Bisection,
    AllToAll,
    Incast,
}

/// Writes from the first port to the second, or else a bystander's round trips.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoadStream {
    pub ends: PortPair,
    pub flow: u16,
    pub is_bystander: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct StreamFigures {
    pub mbit_per_s: Option<f32>,
    /// The share of the time for which a CPU may have held the stream back.
    pub cpu_share: f32,
    /// Whether the stream has taken other flows than its own.
    pub is_spread: bool,
    pub rtt_ns: Option<u32>,
}

impl StreamFigures {
    /// Returns the most that the stream might have carried on idle hosts.
    pub fn highest_mbit_per_s(&self) -> Option<f32> {
        let rate = self.mbit_per_s?;
        Some(if self.cpu_share < 1.0 { rate / (1.0 - self.cpu_share) } else { f32::INFINITY })
    }
}

#[derive(Default)]
pub struct LoadOutcome {
    /// A stream that could not run has the reason.
    pub streams: Vec<Result<StreamFigures, String>>,
    pub grown: BTreeMap<PortId, Counters>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LoadPass {
    pub pattern: LoadPattern,
    /// A stream that has failed has no figures.
    pub streams: Vec<(LoadStream, StreamFigures)>,
    /// The growth of each port's counters.
    pub grown: BTreeMap<PortId, Counters>,
}

impl LoadPass {
    pub fn senders(&self) -> impl Iterator<Item = PortId> {
        let streams = self.streams.iter().map(|(stream, _)| stream);
        streams.filter(|stream| !stream.is_bystander).map(|stream| stream.ends[0])
    }

    /// Returns the streams that have a rate.
    pub fn writers(&self) -> impl Iterator<Item = &(LoadStream, StreamFigures)> {
        self.streams.iter().filter(|(_, figures)| figures.mbit_per_s.is_some())
    }
}
