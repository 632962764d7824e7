//! Which GPU is near an adapter, and why an adapter cannot have a GPU's memory.

use crate::diagnosis::Finding;
use crate::facts::{Export, GpuAbilities, GpuCard, GpuDistance, GpuVendor, PciPlace, Registration};

/// The first of NVIDIA's drivers that has dma-buf. It came with CUDA 11.7.
const FIRST_DRIVER_WITH_DMABUF: u32 = 515;
/// NVIDIA's guide to GPUDirect RDMA says that the driver keeps this much of the BAR for itself.
const RESERVED_BAR_BYTES: u64 = 32 << 20;

fn common_bridges(one: &PciPlace, other: &PciPlace) -> usize {
    one.bridges.iter().zip(&other.bridges).take_while(|(own, theirs)| own == theirs).count()
}

pub fn distance(adapter: &PciPlace, gpu: &PciPlace) -> GpuDistance {
    match (adapter.numa_node, gpu.numa_node) {
        // The first bridge is the CPU's root port.
        _ if common_bridges(adapter, gpu) > 1 => GpuDistance::PcieSwitch,
        (Some(own), Some(theirs)) if own == theirs => GpuDistance::NumaNode,
        (Some(_), Some(_)) => GpuDistance::OtherNumaNode,
        _ => GpuDistance::Unknown,
    }
}

/// Returns the bridges that traffic between the two crosses, if it need not reach the CPU.
pub fn bridges_between<'place>(
    adapter: &'place PciPlace,
    gpu: &'place PciPlace,
) -> Vec<&'place String> {
    if distance(adapter, gpu) != GpuDistance::PcieSwitch {
        return Vec::new();
    }
    let common = common_bridges(adapter, gpu);
    adapter.bridges[common..].iter().chain(&gpu.bridges[common..]).collect()
}

pub struct PlacedAdapter {
    pub device: String,
    pub place: PciPlace,
    pub is_compute: bool,
}

/// Returns the position of each adapter's GPU. Two adapters share one only if no other is as near,
/// and the compute rails choose first.
pub fn assign(adapters: &[PlacedAdapter], gpus: &[PciPlace]) -> Vec<Option<usize>> {
    let hops = |adapter: &PciPlace, gpu| bridges_between(adapter, gpu).len();
    let mut order: Vec<_> = (0..adapters.len()).collect();
    order.sort_by_key(|&at| {
        let PlacedAdapter { place, is_compute, .. } = &adapters[at];
        let nearest = gpus.iter().map(|gpu| (distance(place, gpu), hops(place, gpu))).min();
        (!is_compute, nearest, &place.address)
    });
    let mut users = vec![0; gpus.len()];
    let mut assigned = vec![None; adapters.len()];
    for at in order {
        let place = &adapters[at].place;
        assigned[at] = (0..gpus.len()).min_by_key(|&position| {
            let gpu = &gpus[position];
            (distance(place, gpu), users[position], hops(place, gpu), &gpu.address)
        });
        if let Some(position) = assigned[at] {
            users[position] += 1;
        }
    }
    assigned
}

fn flaw_of_driver(card: &GpuCard) -> Option<Finding> {
    let major = || card.driver_version.as_ref()?.split('.').next()?.parse::<u32>().ok();
    match card.vendor {
        GpuVendor::Amd => {
            card.kernel_lacks.map(|option| Finding::NoPeerToPeerDma { option: option.into() })
        }
        GpuVendor::Nvidia if major().is_some_and(|major| major < FIRST_DRIVER_WITH_DMABUF) => {
            Some(Finding::GpuDriverTooOld)
        }
        GpuVendor::Nvidia => card.is_driver_closed.then_some(Finding::GpuDriverClosed),
    }
}

/// Returns why no dma-buf must be asked of the GPU.
pub fn obstacle_to_export(gpu: &GpuAbilities, card: Option<&GpuCard>) -> Option<Finding> {
    let flaw = card.and_then(flaw_of_driver);
    match gpu.export {
        Export::LibraryTooOld => Some(Finding::GpuDriverTooOld),
        Export::Unsupported => flaw.or(Some(Finding::NoDmabufExport)),
        // AMD's export would succeed, and the kernel would then move the buffer to host memory.
        Export::Supported if gpu.vendor == GpuVendor::Amd => flaw,
        Export::Supported => None,
    }
}

/// Returns a cause that holds for both ways of registering `needed` bytes.
pub fn common_obstacle(gpu: &GpuAbilities, card: Option<&GpuCard>, needed: u64) -> Option<Finding> {
    if gpu.has_gpudirect == Some(false) {
        return Some(Finding::NoGpuDirect);
    }
    let bar = card?.bar_bytes?;
    (needed + RESERVED_BAR_BYTES > bar).then_some(Finding::LittleBar { bar, needed })
}

/// Without peermem, the kernel takes a GPU's address for a bad one.
pub fn missing_peermem(gpu: &GpuAbilities, card: Option<&GpuCard>, errno: i32) -> Option<Finding> {
    let is_loaded = card.is_some_and(|card| card.has_peermem == Some(true));
    (errno == libc::EFAULT && !is_loaded)
        .then_some(Finding::NoPeermem { nvidia: gpu.vendor == GpuVendor::Nvidia })
}

/// What the kernel's facts alone say of GPUDirect.
#[derive(Debug, PartialEq)]
pub enum Prospect {
    Likely(Registration),
    /// These rule out dma-buf, and nothing shows whether there is peermem.
    Unknown(Vec<Finding>),
    Impossible(Vec<Finding>),
}

/// `vendor` is the adapter's PCI vendor, as sysfs writes it.
pub fn prospect(card: &GpuCard, device: &str, vendor: &str, takes_dmabuf: bool) -> Prospect {
    const MELLANOX: &str = "0x15b3";
    if !card.has_driver {
        return Prospect::Impossible(vec![Finding::NoGpuKernelDriver {
            gpu: card.place.address.clone(),
        }]);
    }
    let mut causes: Vec<_> = flaw_of_driver(card).into_iter().collect();
    if !takes_dmabuf {
        causes.push(Finding::NoDmabufImport { device: device.into() });
    }
    match card.has_peermem {
        _ if causes.is_empty() => Prospect::Likely(Registration::DmaBuf),
        // The module is MLNX_OFED's. Other drivers, such as EFA's, may ask the GPU's directly.
        _ if vendor != MELLANOX => Prospect::Unknown(causes),
        Some(true) => Prospect::Likely(Registration::Peermem),
        None => Prospect::Unknown(causes),
        Some(false) => {
            causes.push(Finding::NoPeermem { nvidia: card.vendor == GpuVendor::Nvidia });
            Prospect::Impossible(causes)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads `NODE:BRIDGE/BRIDGE/ADDRESS`.
    fn place(text: &str) -> PciPlace {
        let (node, path) = text.split_once(':').unwrap();
        let mut bridges: Vec<_> = path.split('/').map(String::from).collect();
        PciPlace { address: bridges.pop().unwrap(), bridges, numa_node: node.parse().ok() }
    }

    #[test]
    fn only_a_switch_spares_the_way_through_the_cpu() {
        let adapter = place("0:root/up/a/nic");
        for (gpu, expected, bridges) in [
            ("0:root/up/b/gpu", GpuDistance::PcieSwitch, 2),
            ("0:root/up/b/up2/c/gpu", GpuDistance::PcieSwitch, 4),
            ("0:root/gpu", GpuDistance::NumaNode, 0),
            ("0:other/up/a/gpu", GpuDistance::NumaNode, 0),
            ("1:gpu", GpuDistance::OtherNumaNode, 0),
            ("-:gpu", GpuDistance::Unknown, 0),
        ] {
            let gpu = place(gpu);
            assert_eq!(
                (distance(&adapter, &gpu), bridges_between(&adapter, &gpu).len()),
                (expected, bridges)
            );
        }
    }

    #[test]
    fn adapters_share_a_gpu_only_if_no_other_is_as_near() {
        // A `!` marks an adapter that is on no compute rail.
        for (adapters, gpus, expected) in [
            ("0:r/s/a/n1 0:r/s/b/n2", "0:r/s/c/g1 0:r/s/d/g2", vec![0, 1]),
            ("!0:r/s/a/n1 0:r/s/b/n2 0:r/s/e/n3", "0:r/s/c/g1 0:r/s/d/g2", vec![0, 0, 1]),
            ("0:n2 1:n3 0:n1", "1:g3 0:g2 0:g1", vec![1, 0, 2]),
            ("0:n1 0:n2", "0:g1 1:g2", vec![0, 0]),
            ("0:r/s/a/n1 0:r/s/b/t/c/n2", "0:r/s/b/t/d/g1 0:r/s/e/u/f/g2", vec![1, 0]),
        ] {
            let adapter = |text: &str| PlacedAdapter {
                device: String::new(),
                place: place(text.trim_start_matches('!')),
                is_compute: !text.starts_with('!'),
            };
            let adapters: Vec<_> = adapters.split(' ').map(adapter).collect();
            let gpus: Vec<_> = gpus.split(' ').map(place).collect();
            assert_eq!(
                assign(&adapters, &gpus).into_iter().flatten().collect::<Vec<_>>(),
                expected
            );
        }
    }
}
