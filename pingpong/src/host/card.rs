//! What sysfs says of the hardware behind a device.

use super::sysfs::{Sysfs, text};
use crate::facts::{Card, Pcie};
use std::path::{Path, PathBuf};
use std::str::FromStr;

/// As in "16.0 GT/s PCIe" and "400 Gb/sec (4X NDR)".
fn leading_number<T: FromStr>(file: PathBuf) -> Option<T> {
    text(file)?.split(' ').next()?.parse().ok()
}

impl Sysfs {
    pub fn card(&self, device: &str) -> Card {
        let (folder, pci) = (self.device(device), self.device(device).join("device"));
        let ids = [pci.join("vendor"), pci.join("device"), folder.join("board_id")];
        Card {
            model: ids.into_iter().filter_map(text).reduce(|all, next| all + " " + &next),
            firmware: text(folder.join("fw_ver")).filter(|version| !version.is_empty()),
            // It is -1 on a host with one node.
            numa_node: leading_number(pci.join("numa_node")),
            pcie: pcie(&pci),
        }
    }

    pub fn gbit_per_s(&self, device: &str, port: u8) -> Option<f64> {
        leading_number(self.device(device).join(format!("ports/{port}/rate")))
    }
}

/// A virtual function has no link of its own, and tells a width of 0 or 255 and no speed.
fn pcie(folder: &Path) -> Option<Pcie> {
    let lanes = |file| leading_number(folder.join(file)).filter(|lanes| (1..=32).contains(lanes));
    Some(Pcie {
        address: folder.canonicalize().ok()?.file_name()?.to_string_lossy().into(),
        lanes: lanes("current_link_width")?,
        max_lanes: lanes("max_link_width")?,
        gt_per_s: leading_number(folder.join("current_link_speed"))?,
        max_gt_per_s: leading_number(folder.join("max_link_speed"))?,
    })
}

/// The formats are those of Linux's drivers/pci/pci-sysfs.c and drivers/infiniband/core/sysfs.c.
#[test]
fn a_card_is_read_as_the_kernel_writes_it() {
    let (tree, device, slot) = (
        super::sysfs::tests::Tree::new(),
        "sys/class/infiniband/mlx5_0",
        "sys/devices/0000:5e:00.0",
    );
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
    };
    let (model, firmware) = (Some("0x15b3 0x1021 MT_0000000838".into()), Some("28.39.1002".into()));
    let card = Card { model, firmware, numa_node: Some(1), pcie: Some(pcie) };
    assert_eq!(tree.0.card("mlx5_0"), card);
    assert_eq!(
        [1, 2, 3].map(|port| tree.0.gbit_per_s("mlx5_0", port)),
        [Some(400.0), Some(2.5), None]
    );

    for width in [0, 255] {
        tree.add(slot, &format!("current_link_width={width}"));
        assert_eq!(tree.0.card("mlx5_0").pcie, None);
    }
    tree.add(slot, "numa_node=-1\ncurrent_link_width=0\ncurrent_link_speed=Unknown");
    assert_eq!(tree.0.card("mlx5_0"), Card { numa_node: None, pcie: None, ..card });
    assert_eq!(tree.0.card("sim0"), Card::default());
}
