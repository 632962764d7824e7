//! The doctor's report, as a rank tells it to its head.

use crate::causes::counters::{CounterKind, is_saturated, of_kind};
use crate::causes::gid::is_link_local;
use crate::causes::host_checks::Inspection;
use crate::commands::doctor::{DeviceReport, HostReport, PortReport};
use crate::diagnosis::{PortState, word};
use crate::facts::Pcie;
use crate::host::{self, Sysfs};
use crate::mesh::inventory::{HostInventory, HostProblem, PortFacts};
use crate::settings::{DeviceChoice, Transport};

pub fn inventory(inspection: &Inspection) -> HostInventory {
    let report = HostReport::gather(inspection);
    let usable = report.devices.iter().filter(|device| !device.transports.is_empty());
    let ports = usable.flat_map(|device| device.ports.iter().map(move |port| facts(device, port)));
    // The head follows each port's state, and knows which hosts should have a device that -d names.
    let left_to_the_head = ["port_not_active", "other_devices", "try_sim"];
    let ports: Vec<_> = ports.collect();
    let problems = report.problems.iter().filter(|one| !left_to_the_head.contains(&&*one.code));
    let problems =
        problems.map(|one| HostProblem::new(&one.code, one.device.as_deref(), &one.problem));
    let blind = ports.iter().filter_map(saturated_counter);
    let named = &inspection.choice.named;
    let is_lacking = |&at: &usize| {
        !inspection.choice.excludes(&named[at])
            && host::open_each(&DeviceChoice::only(&named[at])).iter().all(Result::is_err)
    };
    let lacks = (0..named.len()).filter(is_lacking).collect();
    HostInventory { problems: problems.chain(blind).collect(), ports, lacks }
}

/// With a counter that has stopped at its maximum, even the worst cable shows no new errors.
fn saturated_counter(port: &PortFacts) -> Option<HostProblem> {
    let counters = Sysfs::default().link_counters(&port.device, port.number, None);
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
    let subnet = if ethernet {
        let addresses = port.interfaces.iter().flat_map(|interface| &interface.addresses);
        let routable = addresses.filter(|subnet| !is_link_local(subnet.addr()));
        routable
            .min_by_key(|subnet| subnet.addr().is_ipv6())
            .map(|subnet| subnet.trunc().to_string())
    } else {
        port.gids.first().map(|entry| format!("{:x}", entry.gid.to_bits() >> 64))
    };
    let sysfs = Sysfs::default();
    let interface = if ethernet { port.interfaces.first() } else { None };
    let counters = sysfs.link_counters(&device.name, port.port, None);
    PortFacts {
        device: device.name.clone(),
        number: port.port,
        down: port.inactive.clone(),
        ethernet,
        subnet: if port.state == PortState::Active { subnet } else { None },
        slot: device.card.pcie.as_ref().map(|pcie| pcie.address.clone()),
        adapter_id: sysfs.adapter_id(&device.name),
        engine: device.engine,
        interface: interface.map(|own| own.name.clone()),
        bond_members: port.bond.as_ref().map_or(0, |bond| bond.members.len() as u32),
        active_mtu: port.active_mtu,
        gbit_per_s: port.gbit_per_s,
        pcie_gbit_per_s: device.card.pcie.as_ref().map(Pcie::gbit_per_s),
        counts_retransmits: of_kind(&counters, CounterKind::Retransmit).next().is_some(),
        model: device.card.model.clone(),
        firmware: device.card.firmware.clone(),
        rc: device.transports.contains(&Transport::Rc),
        ud: device.transports.contains(&Transport::Ud),
    }
}
