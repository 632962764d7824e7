//! What a host reports about itself, and how it differs from the other hosts.

use crate::causes::host_checks::Inspection;
use crate::causes::siblings;
use crate::diagnosis::escape;
use crate::facts::Engine;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;

pub const MAX_PORTS: usize = 64;
const MAX_PROBLEMS: usize = 100;

/// A function that inspects this host.
pub type HostChecks = fn(&Inspection) -> HostInventory;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HostInventory {
    pub ports: Vec<PortFacts>,
    pub problems: Vec<HostProblem>,
    /// The devices that the host cannot open, as indexes into the head's list of devices.
    pub lacks: Vec<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts in the control channel")]
pub struct PortFacts {
    pub device: String,
    pub number: u8,
    /// The reason why the port cannot be used, if it is down.
    pub down: Option<String>,
    pub ethernet: bool,
    /// The IP subnet on Ethernet, and otherwise the GID prefix.
    pub subnet: Option<String>,
    /// The adapter's PCIe address.
    pub slot: Option<String>,
    /// Two ranks that report the same id are using the same adapter.
    pub adapter_id: Option<String>,
    pub engine: Engine,
    /// The port's network interface, on Ethernet.
    pub interface: Option<String>,
    /// How many members the port's bond has, or 0 if it is on none.
    pub bond_members: u32,
    pub active_mtu: u32,
    pub gbit_per_s: Option<f64>,
    /// The capacity of the adapter's PCIe link.
    pub pcie_gbit_per_s: Option<f64>,
    /// Whether the port has a counter for retransmits.
    pub counts_retransmits: bool,
    pub model: Option<String>,
    pub firmware: Option<String>,
    pub rc: bool,
    pub ud: bool,
}

/// A problem that the doctor finds on a host, or that the head finds by comparing hosts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostProblem {
    pub code: String,
    pub device: Option<String>,
    pub problem: String,
}

impl HostProblem {
    pub const FEW_CORES: &str = "few_cores";
    pub const RARE_RAIL: &str = "rare_rail";
    pub const ONLY_IN_BASELINE: &str = "only_in_baseline";

    pub fn new(code: &str, device: Option<&str>, problem: impl Into<String>) -> Self {
        Self { code: code.into(), device: device.map(Into::into), problem: problem.into() }
    }

    /// Returns whether the problem fails the run. The two exceptions only describe how the mesh was
    /// started. For example, a pod has the device files of only its own devices.
    pub fn is_fault(&self) -> bool {
        ![Self::FEW_CORES, "no_device_file"].contains(&self.code.as_str())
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
        self.problems.truncate(MAX_PROBLEMS);
        for HostProblem { code, device, problem } in &mut self.problems {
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
        let Self { device, down, subnet, slot, interface, model, firmware, .. } = &mut self;
        for text in [down, subnet, slot, interface, model, firmware].into_iter().flatten() {
            *text = escape(text);
        }
        *device = escape(device);
        self
    }

    /// Returns how many QPs it takes to fill the port.
    pub fn qps_to_fill(&self) -> u32 {
        /// A QP stays on one member, which a hash chooses. With this many, a member of two is left
        /// idle in one test of 30,000.
        const QPS_FOR_A_MEMBER: u32 = 8;
        const MOST_QPS: u32 = 64;
        match (self.bond_members, self.gbit_per_s) {
            (members @ 2.., _) => members.saturating_mul(QPS_FOR_A_MEMBER).min(MOST_QPS),
            (_, Some(rate)) if rate > 400.0 => 4,
            _ => 1,
        }
    }

    /// Returns the device's name, followed by the port number unless that is 1.
    pub fn name(&self) -> String {
        match self.number {
            1 => self.device.clone(),
            number => format!("{}:{number}", self.device),
        }
    }
}

/// Returns the most common value and its count. A tie goes to the smallest value.
pub fn commonest<T: Ord>(values: impl IntoIterator<Item = T>) -> Option<(T, usize)> {
    let (Reverse(value), count) = siblings::usual(values.into_iter().map(Reverse))?;
    Some((value, count))
}

/// Finds the ports that differ from most ports of their rail. Each has its index in `rail`.
pub fn oddities(rail: &[&PortFacts]) -> Vec<(usize, HostProblem)> {
    // The number orders the values, so that a tie goes to the greater one, as in the doctor.
    type Trait = fn(&PortFacts) -> Option<(u32, String)>;
    let traits: [(&str, Trait); 3] = [
        ("odd_rate", |port| {
            port.gbit_per_s.map(|it| (it as u32, format!("a rate of {it} Gbit/s")))
        }),
        ("odd_mtu", |port| Some((port.active_mtu, format!("an MTU of {}", port.active_mtu)))),
        ("odd_firmware", |port| Some((0, format!("firmware {}", port.firmware.as_ref()?)))),
    ];
    let model = commonest(rail.iter().map(|port| &port.model)).map(|(model, _)| model);
    let mut found = Vec::new();
    for (code, read) in traits {
        let is_comparable = |port: &PortFacts| {
            port.down.is_none() && (code != "odd_firmware" || Some(&port.model) == model)
        };
        let values: Vec<_> =
            rail.iter().map(|port| if is_comparable(port) { read(port) } else { None }).collect();
        let Some(((_, usual), count)) = siblings::usual(values.iter().flatten()) else { continue };
        for (position, value) in values.iter().enumerate() {
            if let Some((_, value)) = value.as_ref().filter(|(_, value)| value != usual) {
                let name = rail[position].name();
                let hosts = if count == 1 { "host has" } else { "hosts have" };
                let problem = format!("{name} has {value}, where {count} other {hosts} {usual}");
                found.push((
                    position,
                    HostProblem::new(code, Some(&rail[position].device), problem),
                ));
            }
        }
    }
    found
}

#[test]
fn a_port_is_compared_with_its_like() {
    let port = |model: &str, firmware: &str, rate| PortFacts {
        device: "a".into(),
        number: 1,
        model: Some(model.into()),
        firmware: Some(firmware.into()),
        gbit_per_s: Some(rate),
        ..PortFacts::default()
    };
    let down = PortFacts { down: Some(String::new()), ..port("x", "2", 10.0) };
    let rail = [
        port("x", "2", 400.0),
        port("x", "1", 400.0),
        port("y", "9", 400.0),
        port("x", "2", 200.0),
        down,
    ];
    let found =
        oddities(&rail.each_ref()).into_iter().map(|(at, one)| format!("{at}: {}", one.problem));
    let expected = [
        "3: a has a rate of 200 Gbit/s, where 3 other hosts have a rate of 400 Gbit/s",
        "1: a has firmware 1, where 2 other hosts have firmware 2",
    ];
    assert_eq!(found.collect::<Vec<_>>(), expected);
    let tied = oddities(&[&port("x", "2", 100.0), &port("x", "2", 25.0)]);
    assert_eq!(tied.iter().map(|odd| odd.0).collect::<Vec<_>>(), [1]);
}

#[test]
fn a_bond_or_a_port_above_400g_gets_several_qps() {
    for (bond_members, rate, expected) in
        [(0, 400.0, 1), (0, 800.0, 4), (1, 200.0, 1), (2, 200.0, 16), (u32::MAX, 200.0, 64)]
    {
        let port = PortFacts { bond_members, gbit_per_s: Some(rate), ..PortFacts::default() };
        assert_eq!(port.qps_to_fill(), expected);
    }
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
