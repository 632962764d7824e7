//! What sysfs says of the GPUs, and of the PCIe tree between them and the adapters.

use super::sysfs::{Sysfs, names, text};
use crate::facts::{GpuCard, GpuVendor, PciPlace};
use crate::settings::pci_address;
use std::fs;
use std::path::{Path, PathBuf};

const PCI_DEVICES: &str = "sys/bus/pci/devices";

impl Sysfs {
    fn pci_function(&self, address: &str) -> PathBuf {
        self.0.join(PCI_DEVICES).join(address)
    }

    pub fn gpu_cards(&self) -> Vec<GpuCard> {
        let addresses = names(&self.0.join(PCI_DEVICES)).unwrap_or_default();
        addresses.iter().filter_map(|address| self.gpu_card(address)).collect()
    }

    /// Returns `None` if the function is no GPU of a vendor that we know.
    pub fn gpu_card(&self, address: &str) -> Option<GpuCard> {
        let folder = self.pci_function(address);
        let (vendor, driver) = match &*text(folder.join("vendor"))? {
            "0x10de" => (GpuVendor::Nvidia, "nvidia"),
            "0x1002" => (GpuVendor::Amd, "amdgpu"),
            _ => return None,
        };
        // These are the display controllers, and the accelerators that AMD's newer GPUs are.
        let class = text(folder.join("class"))?;
        if !class.starts_with("0x03") && !class.starts_with("0x12") {
            return None;
        }
        let module = folder.join("driver/module");
        let has_peermem = match vendor {
            GpuVendor::Nvidia => names(&module.join("holders"))
                .map(|holders| holders.iter().any(|name| name.contains("peer"))),
            // Only an older MLNX_OFED lists its clients.
            GpuVendor::Amd => {
                let has = |place| self.0.join(place).join("memory_peers/amdkfd").exists();
                ["sys/kernel/mm", "sys/kernel", "sys"].into_iter().any(has).then_some(true)
            }
        };
        Some(GpuCard {
            vendor,
            place: place(&folder)?,
            has_driver: folder.join("driver").read_link().is_ok_and(|path| path.ends_with(driver)),
            driver_version: text(module.join("version")),
            is_driver_closed: text(module.join("taint")).is_some_and(|flags| flags.contains('P')),
            has_peermem,
            bar_bytes: text(folder.join("resource")).and_then(|lines| largest_bar(&lines)),
            kernel_lacks: if vendor == GpuVendor::Amd {
                self.missing_kernel_option()
            } else {
                None
            },
        })
    }

    fn missing_kernel_option(&self) -> Option<&'static str> {
        let release = text(self.0.join("proc/sys/kernel/osrelease"))?;
        let files = [format!("boot/config-{release}"), format!("lib/modules/{release}/config")];
        let config = files.iter().find_map(|file| text(self.0.join(file)))?;
        // Later kernels always have the second, and no option for it.
        let is_missing = |option: &&str| match *option {
            "CONFIG_PCI_P2PDMA" => !config.contains("CONFIG_PCI_P2PDMA=y"),
            _ => config.contains(&format!("{option} is not set")),
        };
        ["CONFIG_PCI_P2PDMA", "CONFIG_DMABUF_MOVE_NOTIFY"].into_iter().find(is_missing)
    }

    pub fn vendor_of_adapter(&self, device: &str) -> String {
        text(self.device(device).join("device/vendor")).unwrap_or_default()
    }

    pub fn place_of_adapter(&self, device: &str) -> PciPlace {
        place(&self.device(device).join("device")).unwrap_or_default()
    }

    /// Returns whether the bridge sends traffic between its peers up to the CPU. Only root can read
    /// that far into its configuration space.
    pub fn acs_redirects(&self, bridge: &str) -> bool {
        const REDIRECTS_REQUESTS_OR_COMPLETIONS: u32 = 0b1100;
        let space = fs::read(self.pci_function(bridge).join("config")).unwrap_or_default();
        acs_control(&space).is_some_and(|control| control & REDIRECTS_REQUESTS_OR_COMPLETIONS != 0)
    }
}

fn place(function: &Path) -> Option<PciPlace> {
    let path = function.canonicalize().ok()?;
    let mut bridges: Vec<_> = path.iter().filter_map(|name| pci_address(name.to_str()?)).collect();
    let numa_node = text(path.join("numa_node")).and_then(|node| node.parse().ok());
    Some(PciPlace { address: bridges.pop()?, bridges, numa_node })
}

/// Each line has a first address, a last address and flags.
fn largest_bar(lines: &str) -> Option<u64> {
    const BARS: usize = 6;
    let size = |line: &str| {
        let mut numbers =
            line.split(' ').map(|number| u64::from_str_radix(number.strip_prefix("0x")?, 16).ok());
        let first = numbers.next()??;
        (numbers.next()??.checked_sub(first)).filter(|&size| size > 0)?.checked_add(1)
    };
    lines.lines().take(BARS).filter_map(size).max()
}

/// Follows the list of PCIe's extended capabilities.
fn acs_control(space: &[u8]) -> Option<u32> {
    const FIRST: usize = 0x100;
    const ACS: u32 = 0xd;
    let word = |at: usize| Some(u32::from_le_bytes(*space.get(at..)?.first_chunk()?));
    let next = |&at: &usize| Some(word(at)? as usize >> 20).filter(|&next| next >= FIRST);
    // A broken list may loop.
    let mut list = std::iter::successors(Some(FIRST), next).take(space.len() / 8);
    let at = list.find(|&at| word(at).is_some_and(|header| header & 0xffff == ACS))?;
    Some(word(at + 4)? >> 16)
}

#[test]
fn acs_is_found_among_the_capabilities_and_a_loop_ends() {
    let mut space = vec![0; 4096];
    let mut set = |at: usize, word: u32| space[at..at + 4].copy_from_slice(&word.to_le_bytes());
    set(0x100, 0x148 << 20 | 0x1_0001);
    set(0x148, 0x100 << 20 | 0x1_000d);
    set(0x14c, 0x001d_005f);
    assert_eq!([&space[..], &space[..64]].map(acs_control), [Some(0x1d), None]);
    space[0x148] = 0x19;
    assert_eq!(acs_control(&space), None);
}

#[test]
fn an_amd_gpu_needs_a_kernel_with_peer_to_peer_dma() {
    use crate::causes::gpus::{Prospect, prospect};
    let tree = super::sysfs::tests::Tree::new();
    let gpu = "sys/bus/pci/devices/0000:05:00.0";
    tree.add(gpu, "vendor=0x1002\nclass=0x120000");
    tree.add("sys/bus/pci/devices/0000:05:00.1", "vendor=0x1002\nclass=0x040300");
    tree.add("proc/sys/kernel", "osrelease=6.8");
    std::os::unix::fs::symlink("../../drivers/amdgpu", tree.0.0.join(gpu).join("driver")).unwrap();
    fs::create_dir(tree.0.0.join("boot")).unwrap();
    for (config, lacks) in [
        ("CONFIG_PCI_P2PDMA=y\nCONFIG_DMABUF_MOVE_NOTIFY=y", None),
        (
            "CONFIG_PCI_P2PDMA=y\n# CONFIG_DMABUF_MOVE_NOTIFY is not set",
            Some("CONFIG_DMABUF_MOVE_NOTIFY"),
        ),
        ("CONFIG_DMABUF_MOVE_NOTIFY=y", Some("CONFIG_PCI_P2PDMA")),
    ] {
        fs::write(tree.0.0.join("boot/config-6.8"), config).unwrap();
        let [card] = &tree.0.gpu_cards()[..] else { panic!("the sound card is no GPU") };
        assert_eq!(card.kernel_lacks, lacks);
        assert_eq!(
            matches!(prospect(card, "mlx5_0", "0x15b3", true), Prospect::Likely(_)),
            lacks.is_none()
        );
        // Nothing shows whether another vendor's driver, such as EFA's, can do without dma-buf.
        for has_peermem in [Some(false), Some(true)] {
            let card = GpuCard { has_peermem, ..card.clone() };
            assert!(matches!(prospect(&card, "efa_0", "0x1d0f", false), Prospect::Unknown(_)));
        }
    }
}
