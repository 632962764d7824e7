//! Facts for tests, from a few words.

use crate::diagnosis::{End, GidEntry, GidType, PortState};
use crate::facts::{Interface, Port, Routes, Survey};
use ipnet::IpNet;
use serde::Serialize;
use std::net::{IpAddr, Ipv6Addr};

pub fn gid(address: &str) -> Ipv6Addr {
    match address.parse().unwrap() {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    }
}

/// Each word of `table` is `[v1:][INTERFACE]=ADDRESS/PREFIX`.
pub fn roce(device: &str, table: &str) -> Port {
    let (mut gids, mut interfaces) = (Vec::new(), Vec::<Interface>::new());
    for (index, word) in (0..).zip(table.split_whitespace()) {
        let kind = if word.starts_with("v1:") { GidType::RoceV1 } else { GidType::RoceV2 };
        let (name, subnet) = word.trim_start_matches("v1:").split_once('=').unwrap();
        let subnet: IpNet = subnet.parse().unwrap();
        let interface = (!name.is_empty()).then(|| name.to_owned());
        gids.push(GidEntry { index, gid: gid(&subnet.addr().to_string()), kind, interface });
        match interfaces.iter_mut().find(|known| known.name == name) {
            Some(known) => known.addresses.push(subnet),
            None if name.is_empty() => {}
            None => {
                interfaces.push(Interface { name: name.into(), up: true, addresses: vec![subnet] });
            }
        }
    }
    Port {
        device: device.into(),
        number: 1,
        state: PortState::Active,
        ethernet: true,
        needs_gid: false,
        iwarp: false,
        lid: 0,
        active_mtu: 4096,
        gids,
        interfaces,
    }
}

/// Only these interfaces have a route, to everywhere.
pub fn routes(interfaces: &str) -> impl Routes {
    move |from: &GidEntry, _| {
        interfaces.split(' ').any(|name| from.interface.as_deref() == Some(name))
    }
}

/// `ipoib` is as a table of `roce`.
pub fn infiniband(device: &str, ipoib: &str) -> Port {
    let (gid, kind) = (gid("fe80::2:c903:0:1"), GidType::InfiniBand);
    let gids = vec![GidEntry { index: 0, gid, kind, interface: None }];
    Port { ethernet: false, lid: 3, gids, ..roce(device, ipoib) }
}

pub fn down(port: Port) -> Port {
    Port { state: PortState::Down, ..port }
}

/// The codes of these findings.
pub fn code<'all, T: Serialize + 'all>(findings: impl IntoIterator<Item = &'all T>) -> String {
    let code = |finding| serde_json::json!(finding)["code"].as_str().unwrap().to_owned();
    Vec::from_iter(findings.into_iter().map(code)).join(" ")
}

/// `ports` is a list of `DEVICE [down] [ib|iwarp] TABLE`, in which N is the host's number. It uses the
/// first, with its first GID.
pub fn survey(host: u8, ports: &str, tcp: &str) -> Survey {
    let port = |words: &str| {
        let (device, rest) = words.split_once(' ').unwrap();
        let table = rest.trim_start_matches("down ");
        let port = table.strip_prefix("ib ").or(table.strip_suffix("ib"));
        let port = match (port, table.strip_prefix("iwarp ")) {
            (Some(ipoib), _) => infiniband(device, ipoib),
            (_, Some(table)) => Port { iwarp: true, gids: Vec::new(), ..roce(device, table) },
            _ => roce(device, table),
        };
        if table == rest { port } else { down(port) }
    };
    let ports = Vec::from_iter(ports.replace('N', &host.to_string()).split(", ").map(port));
    let (device, gid_index) = (ports[0].device.clone(), ports[0].ethernet.then_some(0));
    let using = End { device, port: 1, gid_index };
    Survey { host: format!("host{host}"), tcp: tcp.parse().ok(), using, mtu: None, ports }
}
