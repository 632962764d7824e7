//! Builders that make facts for tests from a few words.

use crate::diagnosis::{End, GidEntry, GidType, PortState};
use crate::facts::{Interface, Port, PortKind, Routes, Survey};
use ipnet::IpNet;
use serde::Serialize;
use std::net::{IpAddr, Ipv6Addr};

pub fn gid(address: &str) -> Ipv6Addr {
    match address.parse().unwrap() {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    }
}

/// Makes a RoCE port. Each word of `table` is `[v1:][INTERFACE]=ADDRESS/PREFIX`.
pub fn roce(device: &str, table: &str) -> Port {
    let mut gids = Vec::new();
    let mut interfaces = Vec::<Interface>::new();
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
        kind: PortKind::Compute,
        slot: None,
        qps: None,
        shares_subnet: false,
        steers: None,
    }
}

/// Makes routes that lead everywhere from these interfaces, and nowhere from any other.
pub fn routes(interfaces: &str) -> impl Routes {
    move |from: &GidEntry, _| {
        interfaces.split(' ').any(|name| from.interface.as_deref() == Some(name))
    }
}

/// Makes an InfiniBand port. `ipoib` has the format of the `table` of [`roce`].
pub fn infiniband(device: &str, ipoib: &str) -> Port {
    let gid = gid("fe80::2:c903:0:1");
    let kind = GidType::InfiniBand;
    let gids = vec![GidEntry { index: 0, gid, kind, interface: None }];
    Port { ethernet: false, lid: 3, gids, ..roce(device, ipoib) }
}

pub fn down(port: Port) -> Port {
    Port { state: PortState::Down, ..port }
}

/// Returns the codes of these findings, separated by spaces.
pub fn code<'all, T: Serialize + 'all>(findings: impl IntoIterator<Item = &'all T>) -> String {
    let code = |finding| serde_json::json!(finding)["code"].as_str().unwrap().to_owned();
    let codes: Vec<_> = findings.into_iter().map(code).collect();
    codes.join(" ")
}

/// Makes a host's survey. `ports` is a list of `DEVICE [down] [ib|iwarp] TABLE`, in which N stands
/// for the host's number. The host uses the first port, with its first GID.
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
    let ports: Vec<_> = ports.replace('N', &host.to_string()).split(", ").map(port).collect();
    let device = ports[0].device.clone();
    let gid_index = ports[0].ethernet.then_some(0);
    let using = End { device, port: 1, gid_index };
    Survey { host: format!("host{host}"), tcp: tcp.parse().ok(), using, ports, ..Survey::default() }
}
