//! The operations that carry a run's messages.

use serde::{Deserialize, Serialize};

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Op {
    #[default]
    Send,
    Write,
    Read,
    FetchAdd,
    CompareSwap,
}

impl Op {
    pub const ALL: [Self; 5] =
        [Self::Send, Self::Write, Self::Read, Self::FetchAdd, Self::CompareSwap];
    pub const ATOMIC_BYTES: u32 = 8;

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn is_atomic(self) -> bool {
        matches!(self, Self::FetchAdd | Self::CompareSwap)
    }

    /// Whether its data come back from the peer, whose program takes no part.
    #[inline]
    pub fn fetches(self) -> bool {
        !matches!(self, Self::Send | Self::Write)
    }
}
