//! What a host reports about itself.

use crate::causes::host_checks::Inspection;
use crate::causes::siblings;
use crate::diagnosis::escape;
use crate::facts::{Engine, GpuInUse, Plug, PortKind, port_name};
use crate::settings::Transport;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

pub const MAX_PORTS: usize = 64;
const MAX_PROBLEMS: usize = 100;

/// A function that inspects this host.
pub type HostChecks = fn(&Inspection) -> HostInventory;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HostInventory {
    pub ports: Vec<PortFacts>,
    pub problems: Vec<HostProblem>,
    /// The devices that the host cannot open, as indexes into the head's list of devices.
    pub lacks: Vec<usize>,
    /// The switch under which Slurm has the host.
    pub slurm_leaf: Option<String>,
    /// This counts the devices that the options leave out too.
    pub has_several_devices: bool,
    /// How many of the rank's cores each tested port has to itself.
    pub cores_of_a_port: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts in the control channel")]
#[serde(default)]
pub struct PortFacts {
    pub device: String,
    pub number: u8,
    /// The reason why the port cannot be used, if it is down.
    pub down: Option<String>,
    pub kind: PortKind,
    /// If the options leave out some of the host's ports, this one's position among them all.
    pub ordinal: Option<usize>,
    /// Whether the port has no cable, and has never had a link.
    pub has_no_cable: bool,
    pub ethernet: bool,
    /// The port's IP address with its prefix. On InfiniBand it is that of IPoIB.
    pub address: Option<IpNet>,
    /// Whether any route leads from the port through a gateway.
    pub gateway: Option<IpAddr>,
    /// The IP subnet on Ethernet, and otherwise the GID prefix.
    pub subnet: Option<String>,
    /// On InfiniBand, the port's GUID and its LID.
    pub guid: Option<u64>,
    pub lid: u16,
    /// The switch port at the other end of the cable, by LLDP.
    pub neighbour: Option<Plug>,
    /// The adapter's PCIe address.
    pub slot: Option<String>,
    /// Two ranks that report the same id are using the same adapter.
    pub adapter_id: Option<String>,
    pub engine: Engine,
    /// The port's network interface, on Ethernet.
    pub interface: Option<String>,
    /// How many members the port's bond has, or 0 if it is on none.
    pub bond_members: u32,
    /// What the members of a bond carry together. The port's own rate may be that of one member.
    pub bond_gbit_per_s: Option<f64>,
    pub active_mtu: u32,
    pub gbit_per_s: Option<f64>,
    /// The capacity of the adapter's PCIe link.
    pub pcie_gbit_per_s: Option<f64>,
    /// What the cable of a software device carries, if that is limited.
    pub paced_gbit_per_s: Option<f64>,
    /// Whether the port has a counter for retransmits.
    pub counts_retransmits: bool,
    pub model: Option<String>,
    pub firmware: Option<String>,
    pub node_guid: Option<String>,
    /// Only root can read an adapter's serial number.
    pub serial: Option<String>,
    /// With `--gpu`, the GPU whose memory the adapter has registered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu: Option<GpuInUse>,
    /// The words for each setting that is known.
    pub settings: BTreeMap<PortSetting, String>,
    /// This is rc, or else srd. The first EFAs have srd without `writes`.
    pub reliable: Option<Transport>,
    pub writes: bool,
    pub ud: bool,
}

/// A setting that the head compares between hosts.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumIter,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PortSetting {
    Pfc,
    Bond,
    Pause,
    Fec,
    Pcie,
    Pkeys,
    Vrf,
    RpFilter,
    Cgroup,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Fault,
    FaultIfStrict,
    Note,
}

/// A problem that the doctor finds on a host, or that the head finds by comparing hosts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostProblem {
    pub code: String,
    pub device: Option<String>,
    pub problem: String,
    pub severity: Severity,
}

impl HostProblem {
    pub const LEFT_OUT: &str = "left_out";
    pub const RARE_RAIL: &str = "rare_rail";
    pub const TOPOLOGY_DIFFERS: &str = "topology_differs";
    pub const ONLY_IN_BASELINE: &str = "only_in_baseline";

    pub fn new(code: &str, device: Option<&str>, problem: impl Into<String>) -> Self {
        let severity = Severity::Fault;
        Self {
            code: code.into(),
            device: device.map(Into::into),
            problem: problem.into(),
            severity,
        }
    }

    pub fn left_out(name: &str, reason: &str) -> Self {
        Self::new(Self::LEFT_OUT, Some(name), format!("{name} is left out: {reason}"))
            .with(Severity::Note)
    }

    pub fn with(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    pub fn is_fault(&self) -> bool {
        self.severity == Severity::Fault
    }
}

impl HostInventory {
    /// Drops the ports beyond the limit. That is a problem, because a pass would say nothing about
    /// them.
    pub fn limit_ports(&mut self) {
        if self.ports.len() > MAX_PORTS {
            let problem = format!(
                "the host has {} ports, and only the first {MAX_PORTS} are tested; choose with -d",
                self.ports.len()
            );
            self.problems.insert(0, HostProblem::new("too_many_ports", None, problem));
            self.ports.truncate(MAX_PORTS);
        }
    }

    /// Limits the size and escapes all text, so that any rank's report is safe to keep and print.
    pub fn sanitized(mut self) -> Self {
        self.ports = self.ports.into_iter().take(MAX_PORTS).map(PortFacts::sanitized).collect();
        self.slurm_leaf = self.slurm_leaf.as_deref().map(escape);
        // Notes must not push a fault over the limit.
        self.problems.sort_by_key(|problem| problem.severity == Severity::Note);
        self.problems.truncate(MAX_PROBLEMS);
        for HostProblem { code, device, problem, .. } in &mut self.problems {
            for text in [code, problem].into_iter().chain(device) {
                *text = escape(text);
            }
        }
        self
    }
}

impl PortFacts {
    /// Escapes all text, so that any rank's report is safe to print.
    pub fn sanitized(mut self) -> Self {
        let Self {
            device,
            down,
            subnet,
            slot,
            interface,
            model,
            firmware,
            node_guid,
            serial,
            settings,
            ..
        } = &mut self;
        let texts = [down, subnet, slot, interface, model, firmware, node_guid, serial];
        for text in texts.into_iter().flatten() {
            *text = escape(text);
        }
        for text in settings.values_mut().chain([device]) {
            *text = escape(text);
        }
        if let Some(GpuInUse { address, name, .. }) = &mut self.gpu {
            *address = escape(address);
            *name = escape(name);
        }
        if let Some(Plug { switch, port }) = &mut self.neighbour {
            *switch = escape(switch);
            *port = port.as_deref().map(escape);
        }
        self
    }

    /// A port that has changed is inspected alone, which does not show its place among the others.
    pub fn with_place_of(self, earlier: &Self) -> Self {
        Self {
            kind: earlier.kind,
            ordinal: earlier.ordinal,
            gpu: earlier.gpu.clone(),
            ..self.sanitized()
        }
    }

    /// Returns the port's own GUID on InfiniBand, and otherwise its adapter's.
    pub fn guid_text(&self) -> Option<String> {
        let of_node = || Some(format!("0x{}", self.node_guid.as_ref()?.replace(':', "")));
        self.guid.map(|guid| format!("{guid:#018x}")).or_else(of_node)
    }

    /// Returns the device's name, followed by the port number unless that is 1.
    pub fn name(&self) -> String {
        port_name(&self.device, self.number)
    }
}

/// Returns the most common value and its count. A tie goes to the smallest value.
pub fn commonest<T: Ord>(values: impl IntoIterator<Item = T>) -> Option<(T, usize)> {
    let (Reverse(value), count) = siblings::usual(values.into_iter().map(Reverse))?;
    Some((value, count))
}

#[test]
fn ports_beyond_the_limit_fail_the_run() {
    for (count, faults) in [(MAX_PORTS, 0), (MAX_PORTS + 1, 1)] {
        let ports = vec![PortFacts::default(); count];
        let mut host = HostInventory { ports, ..HostInventory::default() };
        host.limit_ports();
        let found = host.problems.iter().filter(|problem| problem.is_fault()).count();
        assert_eq!((host.ports.len(), found), (MAX_PORTS, faults));
    }
}
