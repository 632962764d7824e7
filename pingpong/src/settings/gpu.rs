//! Which GPU has a side's buffers.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GpuChoice {
    /// Each adapter gets its nearest GPU.
    Nearest,
    One(GpuName),
    /// A VM's PCIe tree may not show which GPU is near which adapter.
    ByAdapter(BTreeMap<String, GpuName>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GpuName {
    /// The driver's own number, which `CUDA_VISIBLE_DEVICES` changes.
    Number(u32),
    /// A PCI address, as sysfs writes it.
    Address(String),
}

impl GpuChoice {
    pub const FORMS: &str =
        "auto, a GPU's number, its PCI address, or a list such as mlx5_0=0,mlx5_1=2";

    pub fn parse(text: &str) -> Option<Self> {
        let pair = |item: &str| {
            let (adapter, gpu) = item.split_once('=')?;
            Some((adapter.trim().to_owned(), GpuName::parse(gpu)?))
        };
        if text.trim() == "auto" {
            Some(Self::Nearest)
        } else if text.contains('=') {
            let map: BTreeMap<_, _> = text.split(',').map(pair).collect::<Option<_>>()?;
            (map.len() == text.split(',').count()).then_some(Self::ByAdapter(map))
        } else {
            GpuName::parse(text).map(Self::One)
        }
    }
}

impl GpuName {
    fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        text.parse().map(Self::Number).ok().or_else(|| pci_address(text).map(Self::Address))
    }
}

impl fmt::Display for GpuName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(out),
            Self::Address(address) => address.fmt(out),
        }
    }
}

/// Returns an address as sysfs writes it. `lspci` leaves the domain out, and `nvidia-smi` gives it
/// eight digits.
pub fn pci_address(text: &str) -> Option<String> {
    let (place, function) = text.split_once('.')?;
    let hex = |digits| u32::from_str_radix(digits, 16).ok();
    let numbers: Vec<_> = place.split(':').map(hex).collect::<Option<_>>()?;
    let (domain, bus, slot) = match numbers[..] {
        [bus, slot] => (0, bus, slot),
        [domain, bus, slot] => (domain, bus, slot),
        _ => return None,
    };
    Some(format!("{domain:04x}:{bus:02x}:{slot:02x}.{:x}", hex(function)?))
}

#[test]
fn a_gpu_is_named_as_each_tool_shows_it() {
    let at = || GpuName::Address("0000:1b:00.0".into());
    for text in ["0000:1b:00.0", "1b:00.0", "00000000:1B:00.0 "] {
        assert_eq!(GpuChoice::parse(text), Some(GpuChoice::One(at())));
    }
    let map = [("mlx5_0".into(), GpuName::Number(3)), ("mlx5_1".into(), at())];
    assert_eq!(
        GpuChoice::parse("mlx5_0=3, mlx5_1=1b:00.0"),
        Some(GpuChoice::ByAdapter(map.into()))
    );
    for text in ["", "-1", "0,1", "1b:00", "gpu0", "mlx5_0=", "mlx5_0=0,1", "mlx5_0=0,mlx5_0=1"] {
        assert_eq!(GpuChoice::parse(text), None, "{text}");
    }
}
