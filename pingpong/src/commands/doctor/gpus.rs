//! The host's GPUs as the kernel shows them. No vendor's library is loaded, because that takes
//! seconds and may disturb a job.

use crate::causes::gpus::{self, PlacedAdapter, Prospect};
use crate::diagnosis::{Finding, printable};
use crate::facts::{GpuCard, GpuDistance, GpuVendor, PciPlace, Registration};
use crate::host::{self, Sysfs};
use crate::verbs;
use serde::Serialize;
use std::fmt;

/// docs/gpu.md describes these fields, which are those of `--json`.
#[derive(Serialize)]
pub struct GpuReport {
    address: String,
    vendor: GpuVendor,
    numa_node: Option<u32>,
    driver_version: Option<String>,
    bar_bytes: Option<u64>,
    adapter: Option<String>,
    distance: Option<GpuDistance>,
    gpudirect: Option<bool>,
    registration: Option<Registration>,
    remarks: Vec<Remark>,
}

#[derive(Serialize)]
struct Remark {
    code: String,
    text: String,
}

pub fn gather() -> Vec<GpuReport> {
    let cards = Sysfs::default().gpu_cards();
    if cards.is_empty() {
        return Vec::new();
    }
    let adapters = host::gpus::placed_adapters();
    let places: Vec<PciPlace> = cards.iter().map(|card| card.place.clone()).collect();
    let assigned = gpus::assign(&adapters, &places);
    let report = |(position, card): (usize, GpuCard)| {
        let rank = |(adapter, own): &(&PlacedAdapter, &Option<usize>)| {
            (
                !adapter.is_compute,
                gpus::distance(&adapter.place, &card.place),
                **own != Some(position),
            )
        };
        let nearest = adapters.iter().zip(&assigned).min_by_key(rank);
        GpuReport::new(card, nearest.map(|(adapter, _)| adapter))
    };
    cards.into_iter().enumerate().map(report).collect()
}

impl GpuReport {
    fn new(card: GpuCard, adapter: Option<&PlacedAdapter>) -> Self {
        let prospect = adapter.and_then(|PlacedAdapter { device, .. }| {
            let takes_dmabuf = verbs::has_dmabuf(&host::open(Some(device)).ok()?).ok()?;
            let vendor = Sysfs::default().vendor_of_adapter(device);
            Some(gpus::prospect(&card, device, &vendor, takes_dmabuf))
        });
        let (gpudirect, registration, mut findings) = match prospect {
            Some(Prospect::Likely(way)) => (Some(true), Some(way), Vec::new()),
            Some(Prospect::Impossible(causes)) => (Some(false), None, causes),
            Some(Prospect::Unknown(causes)) => (None, None, causes),
            None => (None, None, Vec::new()),
        };
        if let Some(adapter) = adapter {
            findings.extend(host::gpus::hindrances(&adapter.device, &card.place.address));
        }
        let remark = |finding: &Finding| Remark {
            code: finding.code(),
            text: printable(&finding.to_string()),
        };
        Self {
            adapter: adapter.map(|adapter| adapter.device.clone()),
            distance: adapter.map(|adapter| gpus::distance(&adapter.place, &card.place)),
            address: card.place.address,
            vendor: card.vendor,
            numa_node: card.place.numa_node,
            driver_version: card.driver_version,
            bar_bytes: card.bar_bytes,
            gpudirect,
            registration,
            remarks: findings.iter().map(remark).collect(),
        }
    }
}

impl fmt::Display for GpuReport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let vendor = match self.vendor {
            GpuVendor::Nvidia => "NVIDIA",
            GpuVendor::Amd => "AMD",
        };
        write!(out, "GPU {}, {vendor}", self.address)?;
        match &self.driver_version {
            Some(version) => writeln!(out, " with driver {}", printable(version))?,
            None => writeln!(out)?,
        }
        if let (Some(adapter), Some(distance)) = (&self.adapter, self.distance) {
            writeln!(out, "  nearest adapter: {}, {distance}", printable(adapter))?;
        }
        match (self.gpudirect, self.registration) {
            (_, Some(way)) => writeln!(out, "  GPUDirect: should work by {way}")?,
            (Some(_), None) => writeln!(out, "  GPUDirect: cannot work")?,
            (None, None) => writeln!(out, "  GPUDirect: unknown; --gpu auto tries it")?,
        }
        for Remark { code, text } in &self.remarks {
            writeln!(out, "    {text} [{code}]")?;
        }
        Ok(())
    }
}
