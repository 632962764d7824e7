//! The doctor's report, as a rank tells it to its head.

use crate::causes::counters::{CounterKind, is_saturated, of_kind};
use crate::causes::host_checks::Inspection;
use crate::causes::kinds::Cabling;
use crate::commands::doctor::{DeviceReport, HostReport, PortReport};
use crate::diagnosis::{PortState, word};
use crate::facts::{Engine, Interface, Pcie, PortKind};
use crate::host::HostPorts;
use crate::host::{self, Network, Sysfs, lldp};
use crate::mesh::inventory::{HostInventory, HostProblem, PortFacts, PortSetting, Severity};
use crate::settings::{DeviceChoice, Transport};
use std::cell::LazyCell;
use std::collections::BTreeMap;

pub fn inventory(inspection: &Inspection) -> HostInventory {
    let report = HostReport::gather(inspection);
    let usable = report.devices.iter().filter(|device| !device.transports.is_empty());
    let ports = usable.flat_map(|device| device.ports.iter().map(move |port| facts(device, port)));
    // The head decides on the other kinds, because it sees the same port of every host.
    let is_internal =
        |port: &PortFacts| matches!(port.kind, PortKind::Management | PortKind::VirtualFunction);
    let mut ports: Vec<_> = ports.filter(|port| !is_internal(port)).collect();
    add_neighbours(&mut ports);
    if inspection.choice != DeviceChoice::default() || inspection.only_port.is_some() {
        add_ordinals(&mut ports);
    }
    let is_reported = |name: &str| ports.iter().any(|port| port.name() == name);
    let left_out = report.left_out.iter().filter(|one| !is_reported(&one.device));
    let left_out = left_out.map(|one| HostProblem::left_out(&one.device, one.reason));
    let problems = report.problems.iter().filter_map(|one| {
        let severity = match one.code.as_str() {
            // The head follows each port's state, and knows which hosts should have a device.
            "port_not_active" | "other_devices" | "try_sim" => return None,
            // Not every container can be recognised as one.
            "no_device_file" => Severity::FaultIfStrict,
            // Whether these slow the port is measured.
            "far_gpu" | "acs_redirects" => Severity::FaultIfStrict,
            _ => Severity::Fault,
        };
        Some(HostProblem::new(&one.code, one.device.as_deref(), &one.problem).with(severity))
    });
    let blind = ports.iter().filter_map(saturated_counter);
    let lacks = host::unmatched(&inspection.choice);
    let has_several_devices = Sysfs::default().devices().unwrap_or_default().len() > 1;
    let variable = |name| std::env::var(name).unwrap_or_default();
    let slurm_leaf =
        slurm_leaf(&variable("SLURM_TOPOLOGY_ADDR"), &variable("SLURM_TOPOLOGY_ADDR_PATTERN"));
    HostInventory {
        problems: problems.chain(blind).chain(left_out).collect(),
        ports,
        lacks,
        slurm_leaf,
        has_several_devices,
        ..HostInventory::default()
    }
}

/// The order is that of the rails of a run with no options.
fn add_ordinals(ports: &mut [PortFacts]) {
    let HostPorts(mut all) = HostPorts::read(&Network::read());
    all.sort_by_key(|port| port.kind);
    for port in ports {
        port.ordinal = all.iter().position(|same| same.name() == port.name());
    }
}

fn add_neighbours(ports: &mut [PortFacts]) {
    // The software device's interfaces have no cables, and a bond has several.
    let has_a_cable =
        |port: &&mut PortFacts| port.engine != Engine::Process && port.bond_members == 0;
    let neighbours = LazyCell::new(lldp::neighbours);
    for port in ports.iter_mut().filter(has_a_cable) {
        port.neighbour = port.interface.as_ref().and_then(|name| neighbours.get(name).cloned());
    }
}

/// Slurm gives a path from the root to the node, and says which of its steps are switches.
fn slurm_leaf(address: &str, pattern: &str) -> Option<String> {
    let steps = address.split('.').zip(pattern.split('.'));
    let (leaf, _) = steps.filter(|&(_, kind)| kind == "switch").last()?;
    // A node under several leaves has a list there.
    (!leaf.is_empty() && !leaf.contains(['[', ','])).then(|| leaf.into())
}

/// With a counter that has stopped at its maximum, even the worst cable shows no new errors.
fn saturated_counter(port: &PortFacts) -> Option<HostProblem> {
    let counters = Sysfs::default().link_counters(&port.device, port.number, None).read();
    let (name, count) = counters.iter().find(|(name, count)| is_saturated(name, **count))?;
    let text = format!(
        "{name} of {} has stopped at {count}, so new errors cannot show; clear it with `sudo perfquery -R -C {} -P {}`",
        port.name(),
        word(&port.device),
        port.number
    );
    Some(HostProblem::new("saturated_counter", Some(&port.device), text))
}

fn facts(device: &DeviceReport, port: &PortReport) -> PortFacts {
    let ethernet = port.link == "Ethernet";
    let addresses = port.interfaces.iter().filter_map(Interface::routable_subnet);
    let address = addresses.min_by_key(|subnet| subnet.addr().is_ipv6());
    let subnet = if ethernet {
        address.map(|subnet| subnet.trunc().to_string())
    } else {
        port.gids.first().map(|entry| format!("{:x}", entry.gid.to_bits() >> 64))
    };
    let sysfs = Sysfs::default();
    let interface = if ethernet { port.interfaces.first() } else { None };
    let counters = sysfs.link_counters(&device.name, port.port, None).read();
    PortFacts {
        device: device.name.clone(),
        number: port.port,
        down: port.inactive.clone(),
        kind: port.kind,
        ordinal: None,
        has_no_cable: port.cabling == Cabling::NoCable,
        ethernet,
        address,
        gateway: port.routing.gateways.first().copied(),
        subnet: if port.state == PortState::Active { subnet } else { None },
        guid: if ethernet {
            None
        } else {
            port.gids.first().map(|entry| entry.gid.to_bits() as u64)
        },
        lid: port.lid,
        neighbour: None,
        slot: device.card.slot.clone(),
        adapter_id: sysfs.adapter_id(&device.name),
        engine: device.engine,
        interface: interface.map(|own| own.name.clone()),
        bond_members: port.bond.as_ref().map_or(0, |bond| bond.members.len() as u32),
        bond_gbit_per_s: port.bond.as_ref().and_then(|bond| bond.gbit_per_s),
        active_mtu: port.active_mtu,
        gbit_per_s: port.gbit_per_s,
        pcie_gbit_per_s: device.card.pcie.as_ref().map(Pcie::gbit_per_s),
        paced_gbit_per_s: sysfs.paced_gbit_per_s(&device.name, port.port),
        counts_retransmits: of_kind(&counters, CounterKind::Retransmit).next().is_some(),
        model: device.card.model.clone(),
        firmware: device.card.firmware.clone(),
        node_guid: sysfs.node_guid(&device.name),
        serial: sysfs.serial_number(&device.name),
        gpu: device.gpu.clone(),
        settings: settings(device, port),
        reliable: [Transport::Rc, Transport::Srd]
            .into_iter()
            .find(|one| device.transports.contains(one)),
        writes: device.rdma_write,
        ud: device.transports.contains(&Transport::Ud),
    }
}

/// Words each setting so that it can follow "has".
fn settings(device: &DeviceReport, port: &PortReport) -> BTreeMap<PortSetting, String> {
    let cable = port.ethernet.first();
    let or_none = |words: Option<String>, none: &str| words.or(Some(format!("no {none}")));
    let keys = |keys: &Vec<u16>| keys.iter().map(|key| format!(" {key:#06x}")).collect::<String>();
    let pcie = device.card.pcie.as_ref().map(Pcie::gbit_per_s);
    let bond = port.bond.as_ref().map(|bond| format!("a bond of {}", bond.members.len()));
    let cgroup = device.cgroup_limits.as_ref().map(|limits| format!("the cgroup limits {limits}"));
    let all = [
        (PortSetting::Pfc, cable.and_then(|cable| Some(cable.pfc.as_ref()?.to_string()))),
        (PortSetting::Pause, cable.and_then(|cable| Some(cable.pause?.to_string()))),
        (PortSetting::Fec, cable.and_then(|cable| Some(format!("FEC {}", cable.fec?)))),
        (PortSetting::Bond, or_none(bond, "bond")),
        (PortSetting::Pcie, pcie.map(|rate| format!("a PCIe path of {rate:.0} Gbit/s"))),
        (
            PortSetting::Pkeys,
            port.pkeys.as_ref().map(|own| format!("the partition keys{}", keys(own))),
        ),
        (PortSetting::Vrf, or_none(port.routing.vrf.as_ref().map(|_| "a VRF".into()), "VRF")),
        (
            PortSetting::RpFilter,
            cable.and(port.routing.rp_filter).map(|mode| format!("rp_filter {mode}")),
        ),
        (PortSetting::Cgroup, or_none(cgroup, "cgroup limits")),
    ];
    all.into_iter().filter_map(|(setting, words)| Some((setting, words?))).collect()
}

#[test]
fn slurms_last_switch_is_the_leaf() {
    for (address, pattern, expected) in [
        ("s[4-5].s1.gpu7", "switch.switch.node", Some("s1")),
        ("s4.s[1-2].gpu7", "switch.switch.node", None),
        ("gpu7", "node", None),
        ("b1.gpu7", "block.node", None),
    ] {
        assert_eq!(slurm_leaf(address, pattern).as_deref(), expected, "{address}");
    }
}
