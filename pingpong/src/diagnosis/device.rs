//! What a device says of itself, as findings carry it.

use super::word;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use thiserror::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Error, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum PortState {
    #[error("DOWN")]
    Down,
    #[error("INIT")]
    Init,
    #[error("ARMED")]
    Armed,
    #[error("ACTIVE")]
    Active,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Error, Serialize, Deserialize)]
pub enum GidType {
    #[error("InfiniBand")]
    InfiniBand,
    #[error("RoCE v1")]
    #[serde(rename = "RoCE v1")]
    RoceV1,
    #[error("RoCE v2")]
    #[serde(rename = "RoCE v2")]
    RoceV2,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GidEntry {
    pub index: u32,
    pub gid: Ipv6Addr,
    #[serde(rename = "type")]
    pub kind: GidType,
    pub interface: Option<String>,
}

impl fmt::Display for GidEntry {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let interface = self.interface.as_ref().map(|name| format!(", {name}")).unwrap_or_default();
        write!(out, "{} ({}, {}{interface})", self.index, self.kind, self.gid)
    }
}

/// One end of a path. It is shown as the options that choose it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub device: String,
    pub port: u8,
    pub gid_index: Option<u32>,
}

impl fmt::Display for End {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "-d {}", word(&self.device))?;
        if self.port != 1 {
            write!(out, " -i {}", self.port)?;
        }
        if let Some(index) = self.gid_index {
            write!(out, " -g {index}")?;
        }
        Ok(())
    }
}

/// An end with its host, and its IP address or else its LID.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub host: String,
    pub end: End,
    pub address: Option<IpAddr>,
    pub lid: u16,
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let address =
            self.address.map_or(format!("LID {}", self.lid), |address| address.to_string());
        write!(out, "{} on {} ({address})", word(&self.end.device), word(&self.host))
    }
}

/// An `ibv_wc_status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status(pub u32);

impl Status {
    pub const SUCCESS: Self = Self(0);
    pub const LOCAL_OPERATION_ERROR: Self = Self(2);
    pub const FLUSHED: Self = Self(5);
    pub const RETRIES_EXCEEDED: Self = Self(12);
    /// This is what SRD reports where RC has exceeded its retries.
    pub const RESPONSE_TIMEOUT: Self = Self(20);
}

/// An `ibv_event_type`, kept as a number because newer libraries add values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AsyncEvent(pub u32);

impl AsyncEvent {
    pub const PORT_ACTIVE: Self = Self(9);
    pub const PORT_DOWN: Self = Self(10);

    /// Whether no run can survive it.
    pub fn is_fatal(self) -> bool {
        matches!(self.0, 0..=3 | 8 | 14)
    }

    /// A run may survive such an event, but it explains a run that fails.
    pub fn concerns_a_port(self) -> bool {
        matches!(self.0, 10..=12 | 18)
    }

    pub(super) fn meaning(self) -> &'static str {
        match self.0 {
            0 => "the completion queue overran",
            1 => "a QP had a fatal error",
            2 => "a QP received a request that it could not accept",
            3 => "a QP refused an access to its memory",
            10 => "the port went down",
            11 => "the port's LID changed",
            12 => "the port's partition table changed",
            14 => "the shared receive queue had a fatal error",
            18 => "the port's GID table changed",
            _ => "it had a fatal error, or was removed",
        }
    }
}
