//! What sysfs has of the PCI function behind a machine's device, in the formats of Linux's
//! drivers/pci/pci-sysfs.c.

use crate::settings::Settings;
use pingpong_adapters::{Flaw, MachineDevice, PcieLink, Presence};

pub const GPU_DRIVER: &str = "sys/bus/pci/drivers/nvidia";

pub struct PciFunction {
    /// The function's folder, below those of its bridges.
    pub folder: String,
    /// The path and the text of each file of the function and of its bridges.
    pub files: Vec<(String, String)>,
}

pub fn function(settings: &Settings, row: &MachineDevice) -> PciFunction {
    let mut function = PciFunction { folder: "sys/devices/pci".into(), files: Vec::new() };
    if let Some(link) = row.card.pcie {
        let bridge = |steps| bridge_above(row.pci_address, steps);
        if link.is_behind_switch {
            let working = settings.planted(Flaw::PcieLanes).unwrap_or(link.lanes);
            function.descend(&bridge(3), link, working);
            function.descend(&bridge(2), link, working);
        }
        function.descend(&bridge(1), link, link.lanes);
        function.descend(row.pci_address, link, link.lanes);
    } else {
        function.folder += &format!("/{}", row.pci_address);
    }
    function.add("vendor", "0x15b3".into());
    function.add("device", format!("{:#x}", row.card.pci_id));
    function.add("numa_node", row.numa_node.to_string());
    let megabits = u32::from(row.network.gbit_per_s) * 1000;
    function.add(&format!("net/{}/speed", row.interface), megabits.to_string());
    let times_up = u8::from(row.presence == Presence::Cabled);
    function.add(&format!("net/{}/carrier_up_count", row.interface), times_up.to_string());
    function
}

/// The GPU is under its adapter's PCIe switch, if that has one. It has NVIDIA's open driver.
pub fn gpu(address: &str, adapter: &MachineDevice, adapters_folder: &str) -> PciFunction {
    const BAR_BYTES: u64 = 128 << 30;
    let mut function = PciFunction { folder: "sys/devices/pci".into(), files: Vec::new() };
    match adapter.card.pcie {
        Some(link) => {
            function.folder = adapters_folder.rsplitn(3, '/').last().unwrap_or_default().into();
            function.descend(&bridge_above(address, 1), link, link.lanes);
            function.descend(address, link, link.lanes);
        }
        None => function.folder += &format!("/{address}"),
    }
    function.add("vendor", "0x10de".into());
    function.add("class", "0x030200".into());
    function.add("numa_node", adapter.numa_node.to_string());
    function.add(
        "resource",
        format!("{BAR_BYTES:#018x} {:#018x} 0x000000000014220c", 2 * BAR_BYTES - 1),
    );
    for (file, text) in [("version", "570.86.15"), ("taint", "OE"), ("holders/nvidia_uvm", "")] {
        function.files.push((format!("{GPU_DRIVER}/module/{file}"), text.into()));
    }
    function
}

/// The bridges take the bus numbers just below the card's.
fn bridge_above(address: &str, steps: u8) -> String {
    let bus = u8::from_str_radix(&address[5..7], 16).unwrap_or(0);
    format!("0000:{:02x}:00.0", bus.wrapping_sub(steps))
}

impl PciFunction {
    fn descend(&mut self, address: &str, link: PcieLink, working_lanes: u8) {
        self.folder += &format!("/{address}");
        self.add("current_link_width", working_lanes.to_string());
        self.add("max_link_width", link.lanes.to_string());
        for file in ["current_link_speed", "max_link_speed"] {
            self.add(file, format!("{}.0 GT/s PCIe", link.gt_per_s));
        }
    }

    fn add(&mut self, file: &str, text: String) {
        self.files.push((format!("{}/{file}", self.folder), text));
    }
}
