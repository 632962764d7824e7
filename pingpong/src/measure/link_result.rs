//! What one end of a mesh's link has found. The mesh's channel carries these names.

use crate::causes::flows::{FlowResult, HopAnswers};
use crate::diagnosis::Finding;
use crate::host::cpu::CpuTime;
use serde::{Deserialize, Serialize};

/// What ended a link's test early.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    Silence,
    Corruption,
}

/// The figures are for the direction from this end to the other.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LinkResult {
    pub obstacle: Option<Obstacle>,
    pub path_mtu: Option<u16>,
    /// The path's MTU is smaller than that of both ports.
    pub narrow: bool,
    /// How many datagrams this end has sent, and how many of them were lost.
    pub sent: u32,
    pub lost: u32,
    pub rtt_ns: Option<u32>,
    pub mbit_per_s: Option<f32>,
    /// The time from the start of the test to the start of this end's timed writes.
    pub timed_at_s: f32,
    /// How many bytes this end has sent on rc.
    pub rc_bytes: u64,
    /// How many of the bytes that this end has sent were verified, on any transport.
    pub verified_bytes: u64,
    /// This end's CPU time during the round trips.
    pub pinging: Effort,
    /// This end's CPU time during its own timed writes.
    pub sending: Effort,
    /// This end's CPU time during the other end's timed writes.
    pub receiving: Effort,
    /// What this end knows of the obstacle's cause.
    pub causes: Vec<Finding>,
    /// The result of each flow that was probed. A whole test has one, where it has datagrams.
    pub flows: Vec<FlowResult>,
    /// Whether rc has taken other flows, as it does on several QPs or through rdma_cm.
    pub is_spread: bool,
    pub hop_answers: HopAnswers,
}

/// What a timed transfer has cost one end.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Effort {
    pub cpu: CpuTime,
    /// Only the end that leads the transfer times it.
    pub seconds: Option<f64>,
}
