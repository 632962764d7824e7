//! What a finding means for the search for a cause.

use super::{Finding, Setting, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// A cause: no packet can pass between the two addresses.
    Obstacle,
    /// A cause: the messages or packets are too large for the peer or for the port.
    WrongSize,
    /// A cause that probes have found on the path.
    PathFault,
    /// A cause: the peer has left or stopped.
    PeerGone,
    /// rdma_cm could not connect to the peer.
    NoConnection,
    /// A symptom: nothing happened within the stall limit.
    Stall,
    /// A symptom: the device has retransmitted in vain.
    RetriesExceeded,
    /// A symptom: a QP failed by itself, as when its own interface drops a packet.
    QpError,
    OtherSymptom,
    /// A result of probes that names no cause.
    ProbeResult,
    /// Everything else: bad options, flaws of this host, guesses, limits and remarks.
    Other,
}

impl Class {
    /// Whether it explains a failure, so that no guess may follow it.
    pub fn is_cause(self) -> bool {
        matches!(self, Self::Obstacle | Self::WrongSize | Self::PathFault | Self::PeerGone)
    }

    /// Whether it says only that a run failed, and not why.
    pub fn is_symptom(self) -> bool {
        matches!(self, Self::Stall | Self::RetriesExceeded | Self::QpError | Self::OtherSymptom)
    }

    /// Whether it shows that packets did not get through, however the peer's program behaved.
    pub fn shows_dead_path(self) -> bool {
        matches!(self, Self::Obstacle | Self::NoConnection | Self::RetriesExceeded)
    }
}

impl Finding {
    pub fn class(&self) -> Class {
        use Finding::*;
        match self {
            PortNotActive { .. }
            | LinkLayers { .. }
            | NoRoute { .. }
            | ReversePathFilter { .. }
            | NoNeighbour { .. }
            | DuplicateAddress { .. }
            | UnusableGid { .. }
            | UnassignedGid { .. }
            | GidGone { .. }
            | NoGids
            | PeerWithoutGid
            | ManagementPort { .. }
            | GidFamilies { .. } => Class::Obstacle,

            MtuAboveLink { .. } | Differs { setting: Setting::Size | Setting::Mtu, .. } => {
                Class::WrongSize
            }

            PathMtu { .. }
            | OneWay { .. }
            | SomeFlowsDead { .. }
            | OtherRails { .. }
            | ClassDropped { .. }
            | RoceVersions { .. } => Class::PathFault,

            PeerLeft | PeerLeftEarly | PeerSilent => Class::PeerGone,

            CmFailed { .. } | CmUnanswered { .. } => Class::NoConnection,

            Stalled { .. } => Class::Stall,

            FailedCompletion { status: Status::RETRIES_EXCEEDED | Status::RESPONSE_TIMEOUT } => {
                Class::RetriesExceeded
            }

            FailedCompletion { status: Status::FLUSHED | Status::LOCAL_OPERATION_ERROR } => {
                Class::QpError
            }

            Progress(_) | FailedCompletion { .. } | VerbFailed { .. } => Class::OtherSymptom,

            NoProbePassed { .. } | ProbesPassed { .. } | OtherPath { .. } => Class::ProbeResult,

            _ => Class::Other,
        }
    }
}
