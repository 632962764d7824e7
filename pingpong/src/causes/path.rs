//! What one side's facts and the peer's address say of the way between them.

use super::gid::{self, Family, Reach, family};
use crate::diagnosis::{Finding, GidEntry};
use crate::facts::{Port, Routes};
use crate::settings::Settings;
use std::net::Ipv6Addr;

/// A port, and the GID that it uses or that -g asked for in vain.
pub struct Source<'port> {
    pub port: &'port Port,
    pub gid_index: Option<u32>,
}

impl Source<'_> {
    fn entry(&self) -> Option<&GidEntry> {
        self.port.gid(self.gid_index?)
    }

    /// What is wrong whoever the peer is.
    pub fn flaw(&self) -> Option<Finding> {
        let needs_gid = self.port.is_roce();
        let gidless = (needs_gid && self.entry().is_none()).then(|| self.unusable_gid());
        self.port.inactive().or(gidless)
    }

    /// It may work, but then proves nothing of this namespace.
    pub fn foreign_gid(&self) -> Option<Finding> {
        let foreign = self.entry().filter(|entry| self.port.ethernet && entry.interface.is_none());
        foreign.cloned().map(|entry| Finding::ForeignGid { entry })
    }

    /// What is wrong with the GID index that was asked for, or with there being none.
    pub fn unusable_gid(&self) -> Finding {
        const SHOWN: usize = 8;
        let (index, all) = (self.gid_index, &self.port.gids);
        if all.is_empty() {
            return Finding::NoGids;
        }
        let usable = all.iter().take(SHOWN).cloned().collect();
        Finding::UnusableGid { index, usable, more: all.len() > SHOWN }
    }

    /// What keeps every packet from the peer with this LID and GID.
    pub fn obstacle(&self, lid: u16, gid: Option<Ipv6Addr>) -> Option<Finding> {
        // Only InfiniBand has LIDs, and only Ethernet has IP addresses as GIDs.
        let other_link = match self.port.ethernet {
            true => lid != 0 && gid.is_none_or(|gid| family(gid) != Family::Ipv4),
            false => self.port.lid != 0 && lid == 0 && gid.is_some(),
        };
        let (device, ethernet) = (self.port.device.clone(), self.port.ethernet);
        let links = other_link.then_some(Finding::LinkLayers { device, ethernet });
        self.port.inactive().or(links).or_else(|| self.flaw()).or_else(|| {
            if self.port.needs_gid && gid.is_none() {
                return Some(Finding::PeerWithoutGid);
            }
            let local = self.entry().filter(|_| ethernet)?.gid;
            let Some(remote) = gid else { return Some(Finding::PeerWithoutGid) };
            let best = gid::choose(self.port, Some(remote), None, &|_, _| true);
            let matching =
                best.filter(|entry| family(entry.gid) == family(remote)).map(|entry| entry.index);
            let families = Finding::GidFamilies { local, remote, matching };
            (family(local) != family(remote)).then_some(families)
        })
    }

    /// A kernel with no route tries the link all the same, so this explains only what has failed.
    /// `unresolved` says that it could not find the next hop's MAC address.
    pub fn route_flaw(
        &self,
        remote: Ipv6Addr,
        unresolved: bool,
        routes: &impl Routes,
    ) -> Option<Finding> {
        let entry = self.entry().filter(|_| self.port.ethernet)?;
        let (local, interface) = (entry.gid, entry.interface.clone());
        match gid::reach(self.port, entry, remote, routes) {
            _ if unresolved && interface.is_some() && self.port.subnet(entry).is_none() => {
                Some(Finding::UnassignedGid { entry: entry.clone() })
            }
            Reach::NoRoute => Some(Finding::NoRoute { local, remote }),
            reach => unresolved.then_some(Finding::NoNeighbour {
                interface,
                remote,
                routed: reach == Reach::Routed,
            }),
        }
    }

    /// `ports` are all of this host's.
    pub fn other_subnet(&self, ports: &[Port], remote: Ipv6Addr) -> Option<Finding> {
        let entry = self.entry().filter(|_| self.port.ethernet)?;
        (gid::reach(self.port, entry, remote, &|_, _| false) == Reach::NoRoute).then_some(())?;
        let end = |port: &Port| {
            let near = gid::on_subnet_of(port, remote).filter(|near| near.gid != remote)?;
            port.is_active().then(|| port.end(Some(near.index)))
        };
        Some(Finding::OtherSubnet { local: entry.gid, remote, better: ports.iter().find_map(end) })
    }

    /// A path MTU above the link's does no harm until a packet is that large, and none on loopback.
    pub fn mtu_above_link(&self, settings: &Settings) -> Option<Finding> {
        let (asked, active) = (settings.path_mtu()?, self.port.active_mtu);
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
            // EFA is neither, and has no LIDs.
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
