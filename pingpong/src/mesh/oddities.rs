//! The ports that differ from the others on their rail, or that share an address with one.

use super::inventory::{HostProblem, PortFacts, PortSetting, Severity, commonest};
use crate::causes::siblings;
use std::collections::BTreeMap;
use strum::IntoEnumIterator;

/// Each problem comes with its port's index in `rail`.
pub fn find(rail: &[&PortFacts]) -> Vec<(usize, HostProblem)> {
    let model = commonest(rail.iter().map(|port| &port.model)).map(|(model, _)| model);
    let mut found = unlike_most(rail, "odd_rate", |port| {
        port.gbit_per_s.map(|rate| (rate as u32, format!("a rate of {rate} Gbit/s")))
    });
    found.extend(unlike_most(rail, "odd_mtu", |port| {
        Some((port.active_mtu, format!("an MTU of {}", port.active_mtu)))
    }));
    found.extend(unlike_most(rail, "odd_firmware", |port| {
        let firmware = port.firmware.as_ref()?;
        (Some(&port.model) == model).then(|| (0, format!("firmware {firmware}")))
    }));
    for setting in PortSetting::iter() {
        // A port that lacks what another has loses a tie.
        let read = |port: &PortFacts| {
            let words = port.settings.get(&setting)?;
            Some((u32::from(!words.starts_with("no ")), words.clone()))
        };
        let odd = unlike_most(rail, &format!("odd_{setting}"), read);
        found.extend(odd.into_iter().map(|(at, problem)| (at, problem.with(severity(setting)))));
    }
    found.extend(shared_addresses(rail));
    found
}

/// The other settings may differ by design, as FEC does with the kind of cable.
fn severity(setting: PortSetting) -> Severity {
    match setting {
        PortSetting::Pfc | PortSetting::Bond => Severity::Fault,
        _ => Severity::FaultIfStrict,
    }
}

/// `read` returns a number and the words for a port's value. A tie goes to the greater number, as
/// in the doctor.
fn unlike_most(
    rail: &[&PortFacts],
    code: &str,
    read: impl Fn(&PortFacts) -> Option<(u32, String)>,
) -> Vec<(usize, HostProblem)> {
    let values: Vec<_> =
        rail.iter().map(|port| if port.down.is_none() { read(port) } else { None }).collect();
    let Some(((_, usual), count)) = siblings::usual(values.iter().flatten()) else {
        return Vec::new();
    };
    let hosts = if count == 1 { "host has" } else { "hosts have" };
    let mut found = Vec::new();
    for (at, (port, value)) in rail.iter().zip(&values).enumerate() {
        if let Some((_, value)) = value.as_ref().filter(|(_, value)| value != usual) {
            let problem =
                format!("{} has {value}, where {count} other {hosts} {usual}", port.name());
            found.push((at, HostProblem::new(code, Some(&port.device), problem)));
        }
    }
    found
}

fn shared_addresses(rail: &[&PortFacts]) -> Vec<(usize, HostProblem)> {
    let mut owners = BTreeMap::<_, Vec<_>>::new();
    for (at, port) in rail.iter().enumerate() {
        if let (true, Some(subnet)) = (port.ethernet, port.address) {
            owners.entry(subnet.addr()).or_default().push(at);
        }
    }
    let mut found = Vec::new();
    for (address, ports) in owners.into_iter().filter(|(_, ports)| ports.len() > 1) {
        let problem = format!("{} hosts have the same address, {address}", ports.len());
        let of_port = |&at: &usize| {
            (at, HostProblem::new("duplicate_address", Some(&rail[at].device), &problem))
        };
        found.extend(ports.iter().map(of_port));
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
        find(&rail.each_ref()).into_iter().map(|(at, one)| format!("{at}: {}", one.problem));
    let expected = [
        "3: a has a rate of 200 Gbit/s, where 3 other hosts have a rate of 400 Gbit/s",
        "1: a has firmware 1, where 2 other hosts have firmware 2",
    ];
    assert_eq!(found.collect::<Vec<_>>(), expected);
    let tied = find(&[&port("x", "2", 100.0), &port("x", "2", 25.0)]);
    assert_eq!(tied.iter().map(|odd| odd.0).collect::<Vec<_>>(), [1]);
}

#[test]
fn hosts_that_share_an_address_are_named() {
    let port = |address: &str| PortFacts {
        ethernet: true,
        address: address.parse().ok(),
        ..PortFacts::default()
    };
    let rail = ["10.0.0.1/24", "10.0.0.2/24", "10.0.0.1/16", "", ""].map(port);
    let found: Vec<_> =
        find(&rail.each_ref()).into_iter().map(|(at, one)| (at, one.code)).collect();
    assert_eq!(found, [0, 2].map(|at| (at, "duplicate_address".into())));
}
