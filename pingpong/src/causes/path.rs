//! What the local facts and the peer's address say about the path to the peer.

use super::gid::{self, Family, Reach, family};
use crate::diagnosis::{Finding, GidEntry};
use crate::facts::{Port, Routes};
use crate::settings::Settings;
use std::net::Ipv6Addr;

/// A port, and the GID index that it uses. The index may be one that -g asked for and the port
/// lacks.
pub struct Source<'port> {
    pub port: &'port Port,
    pub gid_index: Option<u32>,
}

impl Source<'_> {
    fn entry(&self) -> Option<&GidEntry> {
        self.port.gid(self.gid_index?)
    }

    fn ethernet_entry(&self) -> Option<&GidEntry> {
        if self.port.ethernet { self.entry() } else { None }
    }

    /// Finds a local fault that would stop a run with any peer.
    pub fn flaw(&self) -> Option<Finding> {
        if let Some(inactive) = self.port.inactive() {
            return Some(inactive);
        }
        let lacks_gid = self.port.is_roce() && self.entry().is_none();
        lacks_gid.then(|| self.unusable_gid())
    }

    /// Finds a GID of another network namespace. Such a GID may work, but then proves nothing about
    /// this namespace.
    pub fn foreign_gid(&self) -> Option<Finding> {
        let entry = self.ethernet_entry()?;
        entry.interface.is_none().then(|| Finding::ForeignGid { entry: entry.clone() })
    }

    /// Explains that the requested GID index is unusable, or that the port has no GID at all.
    pub fn unusable_gid(&self) -> Finding {
        const SHOWN: usize = 8;
        let all = &self.port.gids;
        if all.is_empty() {
            return Finding::NoGids;
        }
        let usable = all.iter().take(SHOWN).cloned().collect();
        Finding::UnusableGid { index: self.gid_index, usable, more: all.len() > SHOWN }
    }

    /// Finds the first thing that keeps every packet from reaching the peer with this LID and GID.
    pub fn obstacle(&self, lid: u16, gid: Option<Ipv6Addr>) -> Option<Finding> {
        if let Some(inactive) = self.port.inactive() {
            return Some(inactive);
        }
        let ethernet = self.port.ethernet;
        if self.is_on_other_link_layer(lid, gid) {
            return Some(Finding::LinkLayers { device: self.port.device.clone(), ethernet });
        }
        if let Some(flaw) = self.flaw() {
            return Some(flaw);
        }
        if self.port.needs_gid && gid.is_none() {
            return Some(Finding::PeerWithoutGid);
        }
        let local = self.ethernet_entry()?.gid;
        match gid {
            Some(remote) => self.family_mismatch(local, remote),
            None => Some(Finding::PeerWithoutGid),
        }
    }

    /// Only InfiniBand has LIDs, and only Ethernet has IP addresses as GIDs.
    fn is_on_other_link_layer(&self, lid: u16, gid: Option<Ipv6Addr>) -> bool {
        if self.port.ethernet {
            lid != 0 && gid.is_none_or(|gid| family(gid) != Family::Ipv4)
        } else {
            self.port.lid != 0 && lid == 0 && gid.is_some()
        }
    }

    fn family_mismatch(&self, local: Ipv6Addr, remote: Ipv6Addr) -> Option<Finding> {
        if family(local) == family(remote) {
            return None;
        }
        let best = gid::choose(self.port, Some(remote), None, &|_, _| true);
        let matching =
            best.filter(|entry| family(entry.gid) == family(remote)).map(|entry| entry.index);
        Some(Finding::GidFamilies { local, remote, matching })
    }

    /// Finds a missing route or neighbour. A kernel with no route still tries the link, so this
    /// only explains a run that has already failed. `unresolved` says that the kernel could not
    /// find the next hop's MAC address.
    pub fn route_flaw(
        &self,
        remote: Ipv6Addr,
        unresolved: bool,
        routes: &impl Routes,
    ) -> Option<Finding> {
        let entry = self.ethernet_entry()?;
        if unresolved && entry.interface.is_some() && self.port.subnet(entry).is_none() {
            return Some(Finding::UnassignedGid { entry: entry.clone() });
        }
        match gid::reach(self.port, entry, remote, routes) {
            Reach::NoRoute => Some(Finding::NoRoute { local: entry.gid, remote }),
            reach if unresolved => Some(Finding::NoNeighbour {
                interface: entry.interface.clone(),
                remote,
                routed: reach == Reach::Routed,
            }),
            _ => None,
        }
    }

    /// Finds that `remote` is on another subnet, and looks among all of this host's `ports` for one
    /// on that subnet.
    pub fn other_subnet(&self, ports: &[Port], remote: Ipv6Addr) -> Option<Finding> {
        let entry = self.ethernet_entry()?;
        if gid::reach(self.port, entry, remote, &|_, _| false) != Reach::NoRoute {
            return None;
        }
        let end = |port: &Port| {
            let near = gid::on_subnet_of(port, remote).filter(|near| near.gid != remote)?;
            port.is_active().then(|| port.end(Some(near.index)))
        };
        Some(Finding::OtherSubnet { local: entry.gid, remote, better: ports.iter().find_map(end) })
    }

    /// A path MTU above the link's does no harm until a packet is that large, and none on loopback.
    pub fn mtu_above_link(&self, settings: &Settings) -> Option<Finding> {
        let asked = settings.path_mtu()?;
        let active = self.port.active_mtu;
        (asked > active && settings.size > active)
            .then_some(Finding::MtuAboveLink { asked, active })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::causes::made_up::{code, down, gid, infiniband, roce, routes, survey};

    #[test]
    fn the_first_obstacle_is_the_only_one_named() {
        let ethernet = || roce("mlx5_0", "e=fe80::1/64 e=10.0.0.1/24");
        for (port, gid_index, lid, remote, expected) in [
            (ethernet(), Some(1), 0, "10.9.0.2", ""),
            (ethernet(), Some(1), 7, "", "link_layers"),
            (ethernet(), Some(0), 7, "fe80::2", "link_layers"),
            (ethernet(), Some(1), 0, "", "peer_without_gid"),
            (ethernet(), Some(0), 0, "10.0.0.2", "gid_families"),
            (ethernet(), Some(9), 0, "", "unusable_gid"),
            (roce("mlx5_0", ""), None, 0, "10.0.0.2", "no_gids"),
            (down(ethernet()), Some(9), 7, "", "port_not_active"),
            // A harness may leave anything in the LID of a RoCE address.
            (ethernet(), Some(1), 7, "10.0.0.2", ""),
            (infiniband("mlx5_0", ""), None, 7, "", ""),
            (infiniband("mlx5_0", ""), Some(0), 7, "fe80::2", ""),
            (infiniband("mlx5_0", ""), None, 0, "10.0.0.2", "link_layers"),
            (
                Port { needs_gid: true, ..infiniband("mlx5_0", "") },
                Some(0),
                7,
                "",
                "peer_without_gid",
            ),
            // EFA is neither InfiniBand nor RoCE, and has no LIDs.
            (Port { lid: 0, ..infiniband("efa_0", "") }, Some(0), 0, "fe80::2", ""),
        ] {
            let remote = (!remote.is_empty()).then(|| gid(remote));
            let found = Source { port: &port, gid_index }.obstacle(lid, remote);
            assert_eq!(code(&found), expected, "{port:?} to {lid}, {remote:?}");
        }
    }

    #[test]
    fn a_missing_route_is_told_from_a_missing_neighbour() {
        let port = roce("mlx5_0", "e=10.0.0.1/24");
        for (remote, routed, unresolved, expected) in [
            ("10.0.0.2", "", false, ""),
            ("10.0.0.2", "", true, "10.0.0.2 is on the subnet of e but does not answer"),
            ("10.9.0.2", "e", false, ""),
            ("10.9.0.2", "e", true, "the router from e to 10.9.0.2 does not answer"),
            ("10.9.0.2", "", false, "no route"),
            ("10.9.0.2", "", true, "no route"),
        ] {
            let source = Source { port: &port, gid_index: Some(0) };
            let found = source.route_flaw(gid(remote), unresolved, &routes(routed));
            let words = found.map(|finding| finding.to_string()).unwrap_or_default();
            assert!(words.contains(expected) && words.is_empty() == expected.is_empty(), "{words}");
        }
    }

    #[test]
    fn a_default_gid_that_the_interface_lacks_is_no_fault_of_the_cable() {
        let mut port = roce("rxe0", "e=fe80::1/64");
        port.interfaces[0].addresses.clear();
        let found = Source { port: &port, gid_index: Some(0) }.route_flaw(
            gid("fe80::2"),
            true,
            &routes(""),
        );
        assert_eq!(code(&found), "unassigned_gid");
    }

    #[test]
    fn a_port_on_the_peers_subnet_is_pointed_out() {
        let host = survey(
            1,
            "a r0=10.0.0.1/24, b v1:r1=10.1.0.1/24 r1=10.1.0.1/24, c down r2=10.2.0.1/24",
            "",
        );
        let source = Source { port: &host.ports[0], gid_index: Some(0) };
        let words =
            |remote| source.other_subnet(&host.ports, gid(remote)).map(|one| one.to_string());
        assert_eq!(words("10.0.0.2"), None);
        assert!(words("10.1.0.2").unwrap().ends_with("use -d b -g 1"));
        assert!(words("10.2.0.2").unwrap().ends_with("may be on another rail"));
    }

    #[test]
    fn a_port_that_is_down_is_mended_by_its_interfaces_name() {
        for (name, up, expected) in [
            ("eth0", false, "sudo ip link set eth0 up"),
            ("eth0", true, "sudo ethtool eth0"),
            ("a;b", false, "sudo ip link set 'a;b' up"),
        ] {
            let mut port = down(roce("mlx5_0", &format!("{name}=10.0.0.1/24")));
            port.interfaces[0].up = up;
            assert_eq!(port.inactive().unwrap().command().unwrap(), expected);
        }
    }
}
