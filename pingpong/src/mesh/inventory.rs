//! What a host tells of itself, and what sets it apart from the others.

use crate::diagnosis::escape;
use crate::facts::Engine;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::BTreeMap;

pub const MAX_PORTS: usize = 64;
const MAX_PROBLEMS: usize = 100;

/// Looks at the named devices, or at all.
pub type HostChecks = fn(&[String]) -> Inventory;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    pub ports: Vec<PortFacts>,
    pub problems: Vec<Problem>,
    /// Which of the devices that the head has named it cannot open, by their positions.
    pub lacks: Vec<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PortFacts {
    pub device: String,
    pub number: u8,
    /// Why it cannot be used.
    pub down: Option<String>,
    pub ethernet: bool,
    /// Its IP subnet on Ethernet, and otherwise its GID's prefix.
    pub subnet: Option<String>,
    /// Its adapter's PCIe address.
    pub slot: Option<String>,
    /// Two ranks that tell the same are on one adapter.
    pub adapter_id: Option<String>,
    pub engine: Engine,
    /// On Ethernet, the port's own interface.
    pub interface: Option<String>,
    pub active_mtu: u32,
    pub gbit_per_s: Option<f64>,
    /// What its adapter's PCIe link can carry.
    pub pcie_gbit_per_s: Option<f64>,
    /// It has a counter that shows when its QPs retransmit.
    pub counts_retransmits: bool,
    pub model: Option<String>,
    pub firmware: Option<String>,
    pub rc: bool,
    pub ud: bool,
}

/// What the doctor says of a host, or what the head finds by comparing it with others.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Problem {
    pub code: String,
    pub device: Option<String>,
    pub problem: String,
}

impl Problem {
    pub const FEW_CORES: &str = "few_cores";
    pub const RARE_RAIL: &str = "rare_rail";
    pub const ONLY_IN_BASELINE: &str = "only_in_baseline";

    pub fn new(code: &str, device: Option<&str>, problem: impl Into<String>) -> Self {
        Self { code: code.into(), device: device.map(Into::into), problem: problem.into() }
    }

    /// The exceptions are about how the mesh was started. A pod has the files of only its own devices.
    pub fn is_fault(&self) -> bool {
        ![Self::FEW_CORES, "no_device_file"].contains(&self.code.as_str())
    }
}

impl Inventory {
    /// As it may be kept and shown, whoever has sent it.
    pub fn tamed(mut self) -> Self {
        self.ports = self.ports.into_iter().take(MAX_PORTS).map(PortFacts::tamed).collect();
        self.problems.truncate(MAX_PROBLEMS);
        for Problem { code, device, problem } in &mut self.problems {
            for text in [code, problem].into_iter().chain(device) {
                *text = escape(text);
            }
        }
        self
    }
}

impl PortFacts {
    /// As it may be kept and shown, whoever has sent it.
    pub fn tamed(mut self) -> Self {
        let Self { device, down, subnet, slot, interface, model, firmware, .. } = &mut self;
        for text in [down, subnet, slot, interface, model, firmware].into_iter().flatten() {
            *text = escape(text);
        }
        *device = escape(device);
        self
    }

    /// With its number, unless that is 1.
    pub fn name(&self) -> String {
        match self.number {
            1 => self.device.clone(),
            number => format!("{}:{number}", self.device),
        }
    }
}

/// The commonest of `values`, and how often it comes. A tie goes to the least.
pub fn commonest<T: Ord>(values: impl IntoIterator<Item = T>) -> Option<(T, usize)> {
    let mut counts = BTreeMap::new();
    values.into_iter().for_each(|value| *counts.entry(value).or_default() += 1);
    counts.into_iter().rev().max_by_key(|&(_, count)| count)
}

/// Of the ports of a rail, each that differs from most others, by its position.
pub fn oddities(rail: &[&PortFacts]) -> Vec<(usize, Problem)> {
    // The number orders them, so that a tie goes to the greater, as in the doctor.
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
        let values =
            Vec::from_iter(rail.iter().map(|port| read(port).filter(|_| is_comparable(port))));
        let commonest = commonest(values.iter().flatten().map(Reverse));
        let Some((Reverse((_, usual)), count)) = commonest else { continue };
        for (position, value) in values.iter().enumerate() {
            if let Some((_, value)) = value.as_ref().filter(|(_, value)| value != usual) {
                let (name, hosts) =
                    (rail[position].name(), if count == 1 { "host has" } else { "hosts have" });
                let problem = format!("{name} has {value}, where {count} other {hosts} {usual}");
                found.push((position, Problem::new(code, Some(&rail[position].device), problem)));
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
    assert_eq!(Vec::from_iter(found), expected);
    let tied = oddities(&[&port("x", "2", 100.0), &port("x", "2", 25.0)]);
    assert_eq!(Vec::from_iter(tied.iter().map(|odd| odd.0)), [1]);
}
