//! The transports, and what each of them can do.

use crate::diagnosis::Dialect;
use serde::{Deserialize, Serialize};

/// The name that users know a run by.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Transport {
    #[default]
    Rc,
    Uc,
    Ud,
    Srq,
    Xrc,
    Srd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpType {
    Rc,
    Uc,
    Ud,
    /// EFA's scalable reliable datagram.
    Srd,
}

impl QpType {
    /// Whether each request names its destination, by an address handle, a QP and a Q_Key.
    pub fn is_datagram(self) -> bool {
        matches!(self, Self::Ud | Self::Srd)
    }
}

/// What a device sends on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// InfiniBand's transport layer, which RoCE carries too.
    InfiniBand,
    Iwarp,
}

/// What a transport can do. Code asks this record, and not which transport or device it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "each is an independent fact")]
pub struct TransportCaps {
    pub qp_type: QpType,
    /// Lost packets are retransmitted, so every message arrives once.
    pub reliable: bool,
    /// A QP has one peer and a path MTU, and a send may span several packets.
    pub connected: bool,
    /// Messages arrive and complete in the order of their posting.
    pub in_order: bool,
    pub rdma_write: bool,
    /// Atomic operations need the same of a transport as reads.
    pub rdma_read: bool,
    pub immediate_data: bool,
    /// Receives are posted to a shared receive queue.
    pub srq: bool,
    /// One workload runs on several QPs, which `-q` counts. Elsewhere `-q` counts lanes.
    pub many_qps: bool,
    /// A sender names the peer's receive queue, and each QP has a target QP beside it.
    pub xrc: bool,
    /// The QPs can be connected with `ibv_modify_qp`, from the originals' address records.
    pub connects_by_verbs: bool,
    pub connects_by_cm: bool,
    /// The QP sizes and times its own packets. On iWARP, TCP does that.
    pub own_packets: bool,
    /// The size of the routing header that precedes each received payload.
    pub header_bytes: u32,
}

impl TransportCaps {
    const RC: Self = Self {
        qp_type: QpType::Rc,
        reliable: true,
        connected: true,
        in_order: true,
        rdma_write: true,
        rdma_read: true,
        immediate_data: true,
        srq: false,
        many_qps: false,
        xrc: false,
        connects_by_verbs: true,
        connects_by_cm: true,
        own_packets: true,
        header_bytes: 0,
    };
    const UC: Self = Self {
        qp_type: QpType::Uc,
        reliable: false,
        rdma_read: false,
        connects_by_cm: false,
        ..Self::RC
    };
    const UD: Self = Self {
        qp_type: QpType::Ud,
        connected: false,
        in_order: false,
        rdma_write: false,
        header_bytes: 40,
        ..Self::UC
    };
    const SRD: Self = Self {
        qp_type: QpType::Srd,
        connected: false,
        in_order: false,
        connects_by_cm: false,
        ..Self::RC
    };
    const SRQ: Self = Self { srq: true, many_qps: true, ..Self::RC };
    const XRC: Self = Self { srq: true, xrc: true, connects_by_cm: false, ..Self::RC };

    /// Whether a send is one packet, while a write or a read may be longer and cannot be inline.
    pub fn has_longer_writes_than_sends(self) -> bool {
        self.rdma_write && !self.connected
    }

    /// Whether `--qp-timeout` and `--retry` mean anything.
    pub fn has_retransmit_timer(self) -> bool {
        self.reliable && self.connected && self.own_packets
    }
}

impl Transport {
    pub const ALL: [Self; 6] = [Self::Rc, Self::Uc, Self::Ud, Self::Srq, Self::Xrc, Self::Srd];
    /// The transports that have an original, and so a drop-in.
    pub const WITH_ORIGINAL: [Self; 5] = [Self::Rc, Self::Uc, Self::Ud, Self::Srq, Self::Xrc];
    /// The transports whose originals share their flags, their output and the C interface.
    pub const CLASSIC: [Self; 4] = [Self::Rc, Self::Uc, Self::Ud, Self::Srq];

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn has_original(self) -> bool {
        Self::WITH_ORIGINAL.contains(&self)
    }

    /// The name of the original program, which is also the drop-in's.
    pub fn command(self) -> String {
        let name = if self == Self::Xrc { "xsrq" } else { self.name() };
        format!("ibv_{name}_pingpong")
    }

    /// What it can do on InfiniBand and RoCE.
    #[inline]
    pub fn caps(self) -> TransportCaps {
        match self {
            Self::Rc => TransportCaps::RC,
            Self::Uc => TransportCaps::UC,
            Self::Ud => TransportCaps::UD,
            Self::Srq => TransportCaps::SRQ,
            Self::Xrc => TransportCaps::XRC,
            Self::Srd => TransportCaps::SRD,
        }
    }

    pub fn caps_on(self, protocol: Protocol) -> TransportCaps {
        match protocol {
            Protocol::InfiniBand => self.caps(),
            Protocol::Iwarp => TransportCaps {
                immediate_data: false,
                connects_by_verbs: false,
                own_packets: false,
                ..self.caps()
            },
        }
    }

    /// iWARP has only reliable QPs.
    pub fn exists_on(self, protocol: Protocol) -> bool {
        protocol == Protocol::InfiniBand || self.caps().reliable
    }

    /// Whose address records and error lines a run imitates.
    pub fn dialect(self) -> Dialect {
        match self {
            Self::Rc | Self::Xrc => Dialect::Rc,
            Self::Uc => Dialect::Uc,
            Self::Ud | Self::Srd => Dialect::Ud,
            Self::Srq => Dialect::Srq,
        }
    }
}
