//! What sysfs says of the hardware behind a device.

use super::sysfs::{Sysfs, text};
use super::vpd;
use crate::facts::{Card, Engine, Pcie, PcieLink, Port};
use crate::settings::Transport;
use crate::verbs::Adapter;
use std::path::{Path, PathBuf};
use std::str::FromStr;

/// Reads the number at the start of a file, as in "16.0 GT/s PCIe" and "400 Gb/sec (4X NDR)".
fn leading_number<T: FromStr>(file: PathBuf) -> Option<T> {
    text(file)?.split(' ').next()?.parse().ok()
}

fn linked_name(link: &Path) -> Option<String> {
    Some(link.read_link().ok()?.file_name()?.to_string_lossy().into())
}

pub fn engine(adapter: &Adapter) -> Engine {
    let vendor = adapter.capabilities().map_or(0, |has| has.vendor);
    Sysfs::default().engine(&adapter.name(), vendor)
}

/// Returns the unreliable transport that takes rc's path when it has rc's flow label. Soft-RoCE and
/// irdma give a datagram the source port of its QP, and bnxt_re leaves both to its firmware.
pub fn steered_transport(adapter: &Adapter) -> Option<Transport> {
    let driver = || linked_name(&Sysfs::default().device(&adapter.name()).join("device/driver"));
    match engine(adapter) {
        Engine::Kernel => Some(Transport::Uc),
        Engine::Hardware if matches!(&*driver()?, "mlx5_core" | "hns3") => Some(Transport::Ud),
        _ => None,
    }
}

impl Sysfs {
    pub fn card(&self, device: &str) -> Card {
        let folder = self.device(device);
        let pci = folder.join("device");
        let ids = [pci.join("vendor"), pci.join("device"), folder.join("board_id")];
        Card {
            model: ids.into_iter().filter_map(text).reduce(|all, next| all + " " + &next),
            firmware: text(folder.join("fw_ver")).filter(|version| !version.is_empty()),
            // The file holds -1 on a host with one NUMA node.
            numa_node: leading_number(pci.join("numa_node")),
            pcie: pcie_path(&pci),
            slot: self.slot(device),
            parent_slot: linked_name(&pci.join("physfn")),
        }
    }

    pub fn slot(&self, device: &str) -> Option<String> {
        linked_name(&self.device(device).join("device"))
    }

    /// Returns what the software device's cable carries, if `sim --speed` has set that.
    pub fn paced_gbit_per_s(&self, device: &str, port: u8) -> Option<f64> {
        leading_number(self.device(device).join(format!("ports/{port}/paced_rate")))
    }

    /// Returns what moves the device's data. `vendor` is the vendor ID that verbs report. In doubt
    /// the answer is hardware, which is held to stricter limits.
    fn engine(&self, device: &str, vendor: u32) -> Engine {
        /// The vendor IDs of rxe and siw, from rxe_param.h and siw.h in Linux.
        const KERNEL_VENDORS: [u32; 2] = [0xff_ffff, 0x62_6d74];
        /// The software device's GUIDs are locally administered, so no adapter has one.
        const OWN_GUID_PREFIX: &str = "0273:696d:3";
        let folder = self.device(device);
        // Older kernels give rxe no vendor ID, but rxe has always had the file `parent`.
        if KERNEL_VENDORS.contains(&vendor) || folder.join("parent").exists() {
            Engine::Kernel
        } else if text(folder.join("node_guid"))
            .is_some_and(|guid| guid.starts_with(OWN_GUID_PREFIX))
        {
            Engine::Process
        } else {
            Engine::Hardware
        }
    }

    pub fn boot_id(&self) -> Option<String> {
        text(self.0.join("proc/sys/kernel/random/boot_id"))
    }

    /// Returns an ID that two processes share only if they use the same adapter.
    pub fn adapter_id(&self, device: &str) -> Option<String> {
        let boot = self.boot_id()?;
        let guid = self.node_guid(device)?;
        Some(format!("{boot} {device} {guid}"))
    }

    pub fn node_guid(&self, device: &str) -> Option<String> {
        text(self.device(device).join("node_guid"))
    }

    pub fn serial_number(&self, device: &str) -> Option<String> {
        vpd::serial_number(std::fs::File::open(self.device(device).join("device/vpd")).ok()?)
    }

    /// Returns the first entries of the partition table, up to the last that is in use. Reading one
    /// can take a call to the firmware, and a table has 128 or more.
    pub fn pkeys(&self, port: &Port) -> Option<Vec<u16>> {
        const MOST: usize = 16;
        const KEY_BITS: u16 = 0x7fff;
        let folder = self.device(&port.device).join(format!("ports/{}/pkeys", port.number));
        let read = |index: usize| {
            u16::from_str_radix(text(folder.join(index.to_string()))?.strip_prefix("0x")?, 16).ok()
        };
        let mut keys: Vec<_> = (0..MOST).map_while(read).collect();
        let last = keys.iter().rposition(|key| key & KEY_BITS != 0)?;
        keys.truncate(last + 1);
        Some(keys)
    }

    /// Returns the rate of a port that is active.
    ///
    /// On Linux 6.1, bnxt_re and irdma report no rate above 100 Gbit/s. The speed of the adapter's
    /// own interface is right. A bond's would not do, since it adds up several adapters.
    pub fn gbit_per_s(&self, port: &Port) -> Option<f64> {
        if !port.is_active() {
            return None;
        }
        let folder = self.device(&port.device);
        let rate: f64 = leading_number(folder.join(format!("ports/{}/rate", port.number)))?;
        let megabits = port.interfaces.iter().find_map(|interface| {
            leading_number::<f64>(folder.join("device/net").join(&interface.name).join("speed"))
        });
        match megabits {
            Some(megabits) if port.ethernet => Some(rate.max(megabits / 1e3)),
            _ => Some(rate),
        }
    }

    pub fn interface_gbit_per_s(&self, interface: &str) -> Option<f64> {
        let path = self.0.join("sys/class/net").join(interface).join("speed");
        leading_number::<f64>(path)
            .filter(|&megabits| megabits > 0.0)
            .map(|megabits| megabits / 1e3)
    }
}

/// Reads the card's own link, and looks for a slower one on its way to the root.
fn pcie_path(card: &Path) -> Option<Pcie> {
    let card = card.canonicalize().ok()?;
    let own = pcie(&card)?;
    // Both ends of a link are in the path, so every second device is the lower end of a new link.
    let above = card.ancestors().skip(2).step_by(2).filter_map(link_above);
    let slowest = above.min_by(|one, other| one.gbit_per_s().total_cmp(&other.gbit_per_s()));
    let bottleneck = slowest.filter(|link| link.gbit_per_s() < own.gbit_per_s());
    Some(Pcie { bottleneck, ..own })
}

/// Reads the link between a PCIe switch and its parent.
fn link_above(switch: &Path) -> Option<PcieLink> {
    let Pcie { address, lanes, max_lanes, gt_per_s, max_gt_per_s, .. } = pcie(switch)?;
    // A hypervisor's made-up switch claims one lane at the lowest speed, and slows nothing.
    if max_lanes == 1 && max_gt_per_s <= 2.5 {
        return None;
    }
    let degraded = switch.parent().and_then(pcie).is_some_and(|parent| {
        lanes < max_lanes.min(parent.max_lanes) || gt_per_s < max_gt_per_s.min(parent.max_gt_per_s)
    });
    Some(PcieLink { address, lanes, gt_per_s, degraded })
}

/// Returns `None` for a virtual function, which has no PCIe link of its own and reports a width of
/// 0 or 255 and no speed.
fn pcie(folder: &Path) -> Option<Pcie> {
    let lanes = |file| leading_number(folder.join(file)).filter(|lanes| (1..=32).contains(lanes));
    Some(Pcie {
        address: folder.file_name()?.to_string_lossy().into(),
        lanes: lanes("current_link_width")?,
        max_lanes: lanes("max_link_width")?,
        gt_per_s: leading_number(folder.join("current_link_speed"))?,
        max_gt_per_s: leading_number(folder.join("max_link_speed"))?,
        bottleneck: None,
    })
}

/// The formats are those of Linux's drivers/pci/pci-sysfs.c and drivers/infiniband/core/sysfs.c.
#[test]
fn a_card_is_read_as_the_kernel_writes_it() {
    let tree = super::sysfs::tests::Tree::new();
    let device = "sys/class/infiniband/mlx5_0";
    let slot = "sys/devices/0000:5e:00.0";
    tree.add(device, "fw_ver=28.39.1002\nboard_id=MT_0000000838\nports/1/rate=400 Gb/sec (4X NDR)\nports/2/rate=2.5 Gb/sec (1X SDR)");
    tree.add(
        slot,
        "vendor=0x15b3\ndevice=0x1021\nnuma_node=1\ncurrent_link_width=8\nmax_link_width=16
        current_link_speed=2.5 GT/s PCIe\nmax_link_speed=32.0 GT/s PCIe",
    );
    std::os::unix::fs::symlink(tree.0.0.join(slot), tree.0.device("mlx5_0").join("device"))
        .unwrap();
    let pcie = Pcie {
        address: "0000:5e:00.0".into(),
        lanes: 8,
        max_lanes: 16,
        gt_per_s: 2.5,
        max_gt_per_s: 32.0,
        bottleneck: None,
    };
    let model = Some("0x15b3 0x1021 MT_0000000838".into());
    let firmware = Some("28.39.1002".into());
    let pcie = Some(pcie);
    let card = Card {
        model,
        firmware,
        numa_node: Some(1),
        pcie,
        slot: Some("0000:5e:00.0".into()),
        parent_slot: None,
    };
    assert_eq!(tree.0.card("mlx5_0"), card);
    let port = |number| Port { number, ..crate::causes::made_up::infiniband("mlx5_0", "") };
    assert_eq!(
        [1, 2, 3].map(|number| tree.0.gbit_per_s(&port(number))),
        [Some(400.0), Some(2.5), None]
    );

    for width in [0, 255] {
        tree.add(slot, &format!("current_link_width={width}"));
        assert_eq!(tree.0.card("mlx5_0").pcie, None);
    }
    tree.add(slot, "numa_node=-1\ncurrent_link_width=0\ncurrent_link_speed=Unknown");
    assert_eq!(tree.0.card("mlx5_0"), Card { numa_node: None, pcie: None, ..card });
    assert_eq!(tree.0.card("sim0"), Card::default());
    std::os::unix::fs::symlink("../0000:5e:00.1", tree.0.0.join(slot).join("physfn")).unwrap();
    assert_eq!(tree.0.card("mlx5_0").parent_slot.unwrap(), "0000:5e:00.1");
}

#[test]
fn the_slowest_link_to_the_root_limits_a_card() {
    let tree = super::sysfs::tests::Tree::new();
    let link = |path: &str, lanes, max_lanes, speed, max_speed| {
        let files = format!(
            "current_link_width={lanes}\nmax_link_width={max_lanes}
            current_link_speed={speed} GT/s PCIe\nmax_link_speed={max_speed} GT/s PCIe"
        );
        tree.add(&format!("sys/devices/root/{path}"), &files);
    };
    link("", 16, 16, 32.0, 32.0);
    link("switch/port/card", 16, 16, 32.0, 32.0);
    tree.add("sys/class/infiniband", "mlx5_0");
    let card = tree.0.0.join("sys/devices/root/switch/port/card");
    std::os::unix::fs::symlink(card, tree.0.device("mlx5_0").join("device")).unwrap();
    for (lanes, max_lanes, speed, max_speed, expected) in [
        (16, 16, 32.0, 32.0, (None, 504.0)),
        (16, 16, 16.0, 32.0, (Some(("switch", true)), 252.0)),
        (8, 8, 32.0, 64.0, (Some(("switch", false)), 252.0)),
        (4, 16, 32.0, 32.0, (Some(("switch", true)), 126.0)),
        (1, 1, 2.5, 2.5, (None, 504.0)),
    ] {
        link("switch", lanes, max_lanes, speed, max_speed);
        let pcie = tree.0.card("mlx5_0").pcie.unwrap();
        let slowest = pcie.bottleneck.as_ref().map(|link| (&*link.address, link.degraded));
        assert_eq!((slowest, pcie.gbit_per_s().floor()), expected);
    }
}

#[test]
fn a_rate_that_the_driver_understates_is_taken_from_the_adapters_own_interface() {
    let tree = super::sysfs::tests::Tree::new();
    let files = "ports/1/rate=100 Gb/sec (4X EDR)
        device/net/fast/speed=400000
        device/net/unknown/speed=-1";
    tree.add("sys/class/infiniband/bnxt_re0", files);
    for (interface, expected) in [("fast", 400.0), ("unknown", 100.0), ("bond0", 100.0)] {
        let port = crate::causes::made_up::roce("bnxt_re0", &format!("{interface}=10.0.0.1/24"));
        assert_eq!(tree.0.gbit_per_s(&port), Some(expected));
    }
}

#[test]
fn a_partition_table_keeps_its_indexes() {
    let tree = super::sysfs::tests::Tree::new();
    let port = crate::causes::made_up::infiniband("mlx5_0", "");
    assert_eq!(tree.0.pkeys(&port), None);
    let table = "0=0x7fff\n1=0x0000\n2=0x8012\n3=0x8000\n4=0x0000";
    tree.add("sys/class/infiniband/mlx5_0/ports/1/pkeys", table);
    assert_eq!(tree.0.pkeys(&port), Some(vec![0x7fff, 0, 0x8012]));
}

#[test]
fn only_a_known_software_device_is_not_hardware() {
    let tree = super::sysfs::tests::Tree::new();
    tree.add(
        "sys/class/infiniband",
        "old/parent=eth0\nsim7/node_guid=a088:c203:0012:3456\nsim0/node_guid=0273:696d:3000:0001",
    );
    for (device, vendor, expected) in [
        ("rxe0", 0xff_ffff, Engine::Kernel),
        ("old", 0, Engine::Kernel),
        ("sim0", 0x2c9, Engine::Process),
        ("sim7", 0x2c9, Engine::Hardware),
        ("hidden_from_sysfs", 0x2c9, Engine::Hardware),
    ] {
        assert_eq!(tree.0.engine(device, vendor), expected, "{device}");
    }
}

/// The kernel logs the same figures, as "available PCIe bandwidth".
#[test]
fn pcie_bandwidth_allows_for_the_line_code() {
    for (lanes, gt_per_s, expected) in [(8, 5.0, 32.0), (16, 16.0, 252.0), (16, 32.0, 504.0)] {
        let link = PcieLink { address: String::new(), lanes, gt_per_s, degraded: false };
        assert_eq!(link.gbit_per_s().floor(), expected);
    }
}
