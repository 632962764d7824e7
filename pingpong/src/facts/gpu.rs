//! What is known of a GPU, and of its place among the adapters.

use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum GpuVendor {
    Nvidia,
    Amd,
}

/// Where a PCI function is. A software device has no place, and gets the default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PciPlace {
    pub address: String,
    /// The addresses of the bridges above it, from the root port down.
    pub bridges: Vec<String>,
    pub numa_node: Option<u32>,
}

/// What the kernel says of a GPU. None of this needs the vendor's library.
#[derive(Clone, Debug, PartialEq)]
pub struct GpuCard {
    pub vendor: GpuVendor,
    pub place: PciPlace,
    /// Whether the vendor's kernel module drives it.
    pub has_driver: bool,
    pub driver_version: Option<String>,
    pub is_driver_closed: bool,
    pub has_peermem: Option<bool>,
    /// The size of the window through which an adapter reaches its memory.
    pub bar_bytes: Option<u64>,
    /// An option that AMD's dma-buf needs, and that the kernel is known to lack.
    pub kernel_lacks: Option<&'static str>,
}

/// What the vendor's library says of a GPU.
#[derive(Clone, Debug)]
pub struct GpuAbilities {
    pub vendor: GpuVendor,
    pub number: u32,
    pub address: String,
    pub name: String,
    pub has_gpudirect: Option<bool>,
    pub export: Export,
}

/// Whether a GPU's memory can be exported as a dma-buf.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Export {
    Supported,
    Unsupported,
    LibraryTooOld,
}

/// The way from an adapter to a GPU, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum GpuDistance {
    #[strum(to_string = "under one PCIe switch")]
    PcieSwitch,
    #[strum(to_string = "through the CPU, on one NUMA node")]
    NumaNode,
    #[strum(to_string = "at an unknown distance")]
    Unknown,
    #[strum(to_string = "on different NUMA nodes")]
    OtherNumaNode,
}

/// How an adapter has been given a GPU's memory.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Registration {
    #[strum(to_string = "dma-buf")]
    DmaBuf,
    #[strum(to_string = "peermem")]
    Peermem,
}

/// The GPU that has a side's buffers. `--json` and both channels carry these names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuInUse {
    pub number: u32,
    pub address: String,
    pub name: String,
    pub registration: Registration,
}

impl fmt::Display for GpuInUse {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "GPU {} ({})", self.number, crate::diagnosis::escape(&self.address))
    }
}
