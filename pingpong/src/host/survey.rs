//! Gathering the facts of ports, as they are now.

use super::network::{NetDevice, Network};
use crate::diagnosis::{GidEntry, VerbResult};
use crate::facts::{Port, PortKind};
use crate::settings::Protocol;
use crate::verbs::{self, Adapter};
use ipnet::IpNet;
use std::net::Ipv4Addr;

pub fn ports(adapters: &[Adapter], network: &Network) -> Vec<Port> {
    let of = |adapter| Adapter::ports(adapter).map(move |port| describe(adapter, port, network));
    adapters.iter().flat_map(of).collect()
}

pub fn port(adapter: &Adapter, number: u8, network: &Network) -> VerbResult<Port> {
    adapter.port(number).map(|port| describe(adapter, port, network))
}

pub fn describe(adapter: &Adapter, port: verbs::PortAttributes, network: &Network) -> Port {
    let verbs::PortAttributes { number, state, ethernet, needs_gid, lid, active_mtu, .. } = port;
    let mut gids = adapter.gids(number).unwrap_or_default();
    let mut interfaces = Vec::new();
    let rail = gids.iter().find_map(simulated_rail);
    for entry in &mut gids {
        let on_rail = |link: &NetDevice| link.loopback && simulated_rail(entry).is_some();
        let links: Vec<_> =
            network.links.iter().filter(|link| on_rail(link) || carries(link, entry)).collect();
        if links.is_empty() && !network.links.is_empty() {
            entry.interface = None;
        }
        for link in links {
            let mut interface = link.interface.clone();
            if link.loopback {
                if let Some(rail) = rail {
                    interface.addresses = vec![rail];
                }
            }
            if !interfaces.contains(&interface) {
                interfaces.push(interface);
            }
        }
    }
    let device = adapter.name();
    let iwarp = adapter.protocol() == Protocol::Iwarp;
    // iWARP's one GID starts with the MAC address.
    if iwarp {
        if let Ok(gid) = adapter.gid(number, 0) {
            let own =
                network.links.iter().filter(|link| link.hardware_address == gid.octets()[..6]);
            interfaces.extend(own.map(|link| link.interface.clone()));
        }
    }
    let kind = PortKind::Compute;
    let mut port = Port {
        kind,
        slot: None,
        qps: None,
        shares_subnet: false,
        steers: None,
        device,
        number,
        state,
        ethernet,
        needs_gid,
        iwarp,
        lid,
        active_mtu,
        gids,
        interfaces,
    };
    // A bond may send a QP's packets through another member than a trace's.
    if port.is_roce() && network.bond_of(&port).is_none() {
        port.steers = super::card::steered_transport(adapter);
    }
    port
}

/// Returns the subnet of a GID of the software device. Loopback answers for all of 127.0.0.0/8 but
/// lists only 127.0.0.1. The software device uses the other addresses, with a /24 for each rail.
fn simulated_rail(entry: &GidEntry) -> Option<IpNet> {
    let address = entry
        .gid
        .to_ipv4_mapped()
        .filter(|own| own.is_loopback() && *own != Ipv4Addr::LOCALHOST)?;
    IpNet::new(address.into(), 24).ok()
}

/// Returns whether `entry` belongs to `link`. A GID table lists the addresses of every namespace,
/// and an entry's interface index may mean a different interface here. So the link must also have
/// the address, or the GID must derive from the link's hardware address.
fn carries(link: &NetDevice, entry: &GidEntry) -> bool {
    let gid = entry.gid.octets();
    let assigned = link.interface.has(entry.gid.to_canonical());
    let derived = match &link.hardware_address[..] {
        // An IPoIB hardware address ends with the port's GUID.
        ipoib if ipoib.len() == 20 => return ipoib[12..] == gid[8..],
        [_, maker @ .., a, b, c] => *maker == gid[9..11] && [*a, *b, *c] == gid[13..],
        _ => false,
    };
    let default = entry.gid.is_unicast_link_local() && (derived || link.loopback);
    entry.interface.as_ref() == Some(&link.interface.name) && (assigned || default)
}
