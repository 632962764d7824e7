//! Gathering the facts of ports, as they are now.

use super::network::{Link, Network};
use crate::diagnosis::{GidEntry, VerbResult};
use crate::facts::{Interface, Port};
use crate::verbs::{self, Adapter};

pub fn ports(adapters: &[Adapter], network: &Network) -> Vec<Port> {
    let of = |adapter| Adapter::ports(adapter).map(move |port| describe(adapter, port, network));
    adapters.iter().flat_map(of).collect()
}

pub fn port(adapter: &Adapter, number: u8, network: &Network) -> VerbResult<Port> {
    adapter.port(number).map(|port| describe(adapter, port, network))
}

pub fn describe(adapter: &Adapter, port: verbs::Port, network: &Network) -> Port {
    let verbs::Port { number, state, ethernet, needs_gid, lid, active_mtu, .. } = port;
    let (mut gids, mut interfaces) = (adapter.gids(number).unwrap_or_default(), Vec::new());
    for entry in &mut gids {
        let links = Vec::from_iter(network.links.iter().filter(|link| carries(link, entry)));
        if links.is_empty() && !network.links.is_empty() {
            entry.interface = None;
        }
        for Link { interface, .. } in links {
            if !interfaces.contains(interface) {
                interfaces.push(Interface::clone(interface));
            }
        }
    }
    let (device, iwarp) = (adapter.name(), adapter.is_iwarp());
    Port { device, number, state, ethernet, needs_gid, iwarp, lid, active_mtu, gids, interfaces }
}

/// A GID table lists the addresses of every namespace, each with an interface's number that may be
/// another's here. So the address must be here too, or come from the hardware address.
fn carries(link: &Link, entry: &GidEntry) -> bool {
    let (Interface { name, addresses, .. }, gid) = (&link.interface, entry.gid.octets());
    let assigned = addresses.iter().any(|own| own.addr() == entry.gid.to_canonical());
    let derived = match &link.hardware_address[..] {
        // IPoIB's ends with the port's GUID.
        whole if whole.len() == 20 => return whole[12..] == gid[8..],
        [_, maker @ .., a, b, c] => *maker == gid[9..11] && [*a, *b, *c] == gid[13..],
        _ => false,
    };
    let default = entry.gid.is_unicast_link_local() && (derived || link.loopback);
    entry.interface.as_ref() == Some(name) && (assigned || default)
}
