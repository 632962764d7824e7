//! Choosing an adapter's GPU, or else the reason why there is none.

use super::host_ports::HostPorts;
use super::network::Network;
use super::sysfs::Sysfs;
use crate::causes::gpus::{self, PlacedAdapter};
use crate::diagnosis::{Error, Finding, Kind, Result};
use crate::facts::{GpuCard, GpuDistance, PciPlace};
use crate::gpu::{self, Gpu};
use crate::settings::{DeviceChoice, GpuChoice, GpuName};
use std::collections::BTreeMap;
use std::sync::Mutex;

/// Loads the GPU's driver, unless that has been done.
pub fn choose(choice: &GpuChoice, device: &str) -> Result<Gpu> {
    let mut all = visible()?;
    let position = match choice {
        GpuChoice::Nearest => nearest(&all, device),
        GpuChoice::One(name) => find(&all, name)?,
        GpuChoice::ByAdapter(names) => match names.get(device) {
            Some(name) => find(&all, name)?,
            None => {
                return Err(
                    Kind::Invalid.because(Finding::NoGpuForAdapter { device: device.into() })
                );
            }
        },
    };
    let gpu = all.swap_remove(position);
    let card = Sysfs::default().gpu_card(&gpu.abilities.address);
    Ok(gpu.with_card(card))
}

/// Returns at least one GPU.
fn visible() -> Result<Vec<Gpu>> {
    let cards = || Sysfs::default().gpu_cards();
    let cause = match gpu::all().transpose()? {
        Some(all) if !all.is_empty() => return Ok(all),
        // A host may have a display adapter with no driver beside its real GPUs.
        Some(_) => match cards().iter().min_by_key(|card| !card.has_driver) {
            Some(card) => why_invisible(card),
            None => Finding::NoSuchGpu { asked: None, gpus: Vec::new() },
        },
        None => Finding::NoGpuLibrary {
            gpus: cards().into_iter().map(|card| card.place.address).collect(),
        },
    };
    Err(Kind::NoDevice.because(cause))
}

fn why_invisible(card: &GpuCard) -> Finding {
    let gpu = card.place.address.clone();
    if card.has_driver { Finding::GpuHidden { gpu } } else { Finding::NoGpuKernelDriver { gpu } }
}

/// Returns the cards that the driver does not show to this process.
fn invisible(all: &[Gpu]) -> Vec<GpuCard> {
    let mut cards = Sysfs::default().gpu_cards();
    cards.retain(|card| {
        card.vendor == all[0].abilities.vendor
            && all.iter().all(|gpu| gpu.abilities.address != card.place.address)
    });
    cards
}

fn find(all: &[Gpu], name: &GpuName) -> Result<usize> {
    let is_named = |gpu: &Gpu| match name {
        GpuName::Number(number) => gpu.abilities.number == *number,
        GpuName::Address(address) => gpu.abilities.address == *address,
    };
    all.iter().position(is_named).ok_or_else(|| {
        let gpus = all.iter().map(|gpu| gpu.abilities.address.clone()).collect();
        let cards = invisible(all);
        let meant = match name {
            GpuName::Number(number) => {
                (*number as usize).checked_sub(all.len()).and_then(|beyond| cards.get(beyond))
            }
            GpuName::Address(address) => cards.iter().find(|card| card.place.address == *address),
        };
        Error::new(Kind::NoDevice)
            .because(Finding::NoSuchGpu { asked: Some(name.to_string()), gpus })
            .because_all(meant.map(why_invisible))
    })
}

/// All of the host's adapters take part, so that separate processes agree.
pub fn placed_adapters() -> Vec<PlacedAdapter> {
    let HostPorts(ports) = HostPorts::read(&Network::read());
    let adapter = |own: &[crate::facts::Port]| PlacedAdapter {
        device: own[0].device.clone(),
        place: Sysfs::default().place_of_adapter(&own[0].device),
        is_compute: own.iter().any(|port| port.kind.is_compute()),
    };
    ports.chunk_by(|one, next| one.device == next.device).map(adapter).collect()
}

/// Returns a test of whether `--gpu` is meant for a device. Those are the compute adapters, unless
/// `-d` names others.
pub fn is_meant(choice: &DeviceChoice) -> impl Fn(&str) -> bool + use<> {
    let mut others = if choice.named.is_empty() { placed_adapters() } else { Vec::new() };
    if others.iter().all(|adapter| !adapter.is_compute) {
        others.clear();
    }
    move |device| others.iter().all(|adapter| adapter.is_compute || adapter.device != device)
}

fn place_of_gpu(address: &str) -> PciPlace {
    let unplaced = || PciPlace { address: address.into(), ..PciPlace::default() };
    Sysfs::default().gpu_card(address).map_or_else(unplaced, |card| card.place)
}

/// An adapter keeps its GPU for the life of the process.
fn nearest(all: &[Gpu], device: &str) -> usize {
    static ASSIGNED: Mutex<BTreeMap<String, usize>> = Mutex::new(BTreeMap::new());
    let mut assigned = ASSIGNED.lock().expect("no holder panics");
    if !assigned.contains_key(device) {
        let places: Vec<_> = all.iter().map(|gpu| place_of_gpu(&gpu.abilities.address)).collect();
        let adapters = placed_adapters();
        for (adapter, position) in adapters.iter().zip(gpus::assign(&adapters, &places)) {
            assigned.entry(adapter.device.clone()).or_insert(position.unwrap_or(0));
        }
    }
    assigned.get(device).copied().unwrap_or(0)
}

/// Returns what may slow the traffic between the adapter and the GPU at that address.
pub fn hindrances(device: &str, address: &str) -> Vec<Finding> {
    let sysfs = Sysfs::default();
    let adapter = sysfs.place_of_adapter(device);
    let place = place_of_gpu(address);
    let [device, gpu] = [device, address].map(String::from);
    if gpus::distance(&adapter, &place) == GpuDistance::OtherNumaNode {
        return vec![Finding::FarGpu { device, gpu }];
    }
    let mut bridges = gpus::bridges_between(&adapter, &place);
    bridges.retain(|bridge| sysfs.acs_redirects(bridge));
    let finding = |bridge: &String| Finding::AcsRedirects {
        device: device.clone(),
        gpu: gpu.clone(),
        bridge: bridge.clone(),
    };
    bridges.into_iter().map(finding).collect()
}

/// Returns the hindrances to the GPU of that choice, and why no nearer one was taken.
pub fn remarks(choice: &GpuChoice, device: &str) -> Result<Vec<Finding>> {
    let address = choose(choice, device)?.abilities.address;
    let mut findings = hindrances(device, &address);
    if *choice == GpuChoice::Nearest {
        findings.extend(nearer_but_invisible(device, &address));
    }
    Ok(findings)
}

/// Returns a finding if a GPU that is nearer to the adapter than that one is out of reach.
fn nearer_but_invisible(device: &str, address: &str) -> Option<Finding> {
    let adapter = Sysfs::default().place_of_adapter(device);
    let distance = |card: &GpuCard| gpus::distance(&adapter, &card.place);
    let nearest = invisible(&visible().ok()?).into_iter().min_by_key(distance)?;
    (distance(&nearest) < gpus::distance(&adapter, &place_of_gpu(address)))
        .then(|| why_invisible(&nearest))
}
