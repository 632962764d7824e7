//! The kinds of memory that a side can keep its buffers in.

use crate::diagnosis::{Error, Result};
use serde::{Deserialize, Serialize};

/// `--json` and the control channel carry these names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Memory {
    #[default]
    Pinned,
    OnDemand,
    /// On-demand paging with one region over the whole address space.
    ImplicitOnDemand,
    OnDevice,
    /// Memory that a confidential guest shares with the device.
    Unprotected,
    /// Pinned pages that were never used before, and so come from the NUMA node that we run on.
    Fresh,
    HugePages,
    Gpu,
}

impl Memory {
    pub fn is_on_demand(self) -> bool {
        matches!(self, Self::OnDemand | Self::ImplicitOnDemand)
    }

    /// Whether the CPU reaches it directly, as inline data and watched writes need.
    #[inline]
    pub fn is_on_host(self) -> bool {
        !matches!(self, Self::OnDevice | Self::Gpu)
    }
}

/// The flags that choose a kind of memory, as the user gave them.
#[derive(Clone, Copy, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag of the command line")]
pub struct MemoryFlags {
    pub odp: bool,
    pub implicit_odp: bool,
    pub device_memory: bool,
    pub unprotected: bool,
    pub hugepages: bool,
    pub gpu: bool,
}

impl MemoryFlags {
    /// Fails if they name more than one kind, with the originals' line for that.
    pub fn kind(self) -> Result<Memory> {
        let on_demand = self.odp || self.implicit_odp;
        if on_demand && self.device_memory {
            let error = Error::rule("-j excludes -o and -O");
            return Err(error.then("DM memory region can't be on demand"));
        }
        if self.unprotected && (on_demand || self.device_memory) {
            let other = if on_demand { "ODP" } else { "device memory" };
            let error = Error::rule("-U excludes -o, -O and -j");
            return Err(error.then(format!("CoCo unprotected memory cannot be used with {other}")));
        }
        if self.hugepages && (on_demand || self.device_memory || self.unprotected) {
            return Err(Error::rule("--hugepages excludes -o, -O, -j and -U"));
        }
        if self.gpu && (on_demand || self.device_memory || self.unprotected || self.hugepages) {
            return Err(Error::rule("--gpu excludes -o, -O, -j, -U and --hugepages"));
        }
        Ok(match self {
            Self { gpu: true, .. } => Memory::Gpu,
            Self { device_memory: true, .. } => Memory::OnDevice,
            Self { unprotected: true, .. } => Memory::Unprotected,
            Self { implicit_odp: true, .. } => Memory::ImplicitOnDemand,
            Self { odp: true, .. } => Memory::OnDemand,
            Self { hugepages: true, .. } => Memory::HugePages,
            _ => Memory::Pinned,
        })
    }
}
