//! `sim --adapter list` and `sim --machine list`.

use pingpong_adapters::{
    Addressing, MACHINES, Machine, MachineDevice, PROFILES, Presence, Profile,
};

const ABOUT_ADAPTERS: &str = "\
These are imitations, read from source and never compared with hardware. P/ is providers/ of
rdma-core 65, and K/ is drivers/infiniband/ of Linux 6.12. A feature that is not listed is absent,
and a limit that is not listed is sim0's own.
";
const ABOUT_MACHINES: &str = "\
These are imitations, read from manuals and source and never compared with hardware.
";

pub fn adapters() -> String {
    let profiles: Vec<String> = PROFILES.iter().map(describe_adapter).collect();
    profiles.join("\n") + "\n" + ABOUT_ADAPTERS
}

pub fn machines() -> String {
    let machines: Vec<String> = MACHINES.iter().map(describe_machine).collect();
    machines.join("\n") + "\n" + ABOUT_MACHINES
}

fn with_source(fact: &str, source: &str) -> String {
    format!("    {fact:<74} {source}\n")
}

fn describe_adapter(profile: &Profile) -> String {
    let facts = profile.facts().map(|(fact, source)| with_source(&fact.to_string(), source));
    format!("{}: {}\n{}", profile.name, profile.product, facts.collect::<String>())
}

fn describe_machine(machine: &Machine) -> String {
    let devices = machine.devices.iter().map(describe_device);
    let sources = machine.sources.iter().map(|(facts, source)| with_source(facts, source));
    format!("{}: {}\n{}", machine.name, machine.product, devices.chain(sources).collect::<String>())
}

fn describe_device(device: &MachineDevice) -> String {
    let MachineDevice { name, interface, pci_address, numa_node, network, .. } = device;
    let link = if network.link.is_roce() { "RoCE" } else { "InfiniBand" };
    let detail = match (device.presence, network.addressing) {
        (Presence::Uncabled, _) => "uncabled",
        (Presence::Withheld, _) => "no file in /dev",
        (_, Addressing::None | Addressing::Internal) => "no IP address",
        (_, Addressing::OneSubnet) => "one /16",
        (_, Addressing::DefaultRoute) => "one /16, default route",
        (_, Addressing::RoutedToLeaf) => "a /31",
    };
    format!(
        "    {name:<8} {interface:<13} {pci_address} NUMA {numa_node} {link:>10} {}G  {}: {detail}\n",
        network.gbit_per_s, network.name
    )
}
