//! The closed sets of values that the fields of findings take.

use serde::{Deserialize, Serialize};
use thiserror::Error;

/// What a device may lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Feature {
    #[error("on-demand paging for this transport; leave out -o and -O")]
    Odp,
    #[error("implicit regions; use -o instead of -O")]
    ImplicitOdp,
    #[error("a completion clock; leave out -t")]
    Timestamps,
    #[error("memory of its own; leave out -j")]
    DeviceMemory,
    #[error("ibv_alloc_buf (IBVERBS_1.17), which -U needs")]
    UnprotectedMemory,
}

/// What a device has only so much of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resource {
    #[error("bytes of device memory")]
    DeviceMemory,
    #[error("completion entries, one for each of -r and each send")]
    CqEntries,
    #[error("shared receives (-r)")]
    SharedReceives,
    #[error("queued requests")]
    QueuedRequests,
    #[error("partition keys (--pkey-index)")]
    PartitionKeys,
}

/// What two sides should agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setting {
    #[error("-s")]
    Size,
    #[error("-m")]
    Mtu,
    #[error("-q")]
    Qps,
    #[error("-n")]
    Iterations,
}

/// Why a connection is no client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stray {
    #[error("sent no address in time")]
    Silent,
    #[error("closed without sending an address")]
    Closed,
    #[error("sent something other than an address")]
    Foreign,
}

/// What is wrong with a control message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flaw {
    #[error("is not a JSON object")]
    NotJson,
    #[error("has a missing or impossible value")]
    BadValue,
    #[error("is longer than the limit of 32 KiB")]
    TooLong,
    #[error("is out of turn")]
    OutOfTurn,
    #[error("has a plan that this version cannot follow")]
    UnknownPlan,
    #[error("has the wrong number of addresses")]
    AddressCount,
}
