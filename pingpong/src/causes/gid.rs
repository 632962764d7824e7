//! Choosing a GID on RoCE.

use crate::diagnosis::{GidEntry, GidType};
use std::net::{IpAddr, Ipv6Addr};

/// In order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    Ipv4,
    GlobalIpv6,
    LinkLocal,
}

pub fn family(gid: Ipv6Addr) -> Family {
    match gid.to_ipv4_mapped() {
        Some(_) => Family::Ipv4,
        None if gid.is_unicast_link_local() => Family::LinkLocal,
        None => Family::GlobalIpv6,
    }
}

/// The best entry: of the `peer`'s family, RoCE v2, the best family, the address that `tcp` uses.
pub fn choose(table: &[GidEntry], peer: Option<Ipv6Addr>, tcp: Option<IpAddr>) -> Option<GidEntry> {
    table.iter().cloned().min_by_key(|entry| {
        let unlike_peer = peer.is_some_and(|peer| family(peer) != family(entry.gid));
        let unlike_tcp = tcp != Some(entry.gid.to_canonical());
        (unlike_peer, entry.kind != GidType::RoceV2, family(entry.gid), unlike_tcp, entry.index)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use GidType::{RoceV1, RoceV2};

    fn chosen(without: &[u32], peer: Option<&str>, tcp: Option<&str>) -> Option<u32> {
        let table = [
            (0, RoceV1, "fe80::1"),
            (1, RoceV2, "fe80::1"),
            (4, RoceV2, "2001:db8::1"),
            (6, RoceV1, "::ffff:192.0.2.1"),
            (7, RoceV2, "::ffff:192.0.2.1"),
            (200, RoceV2, "::ffff:192.0.2.9"),
        ];
        let table = table.map(|(index, kind, gid)| GidEntry {
            index,
            kind,
            gid: gid.parse().unwrap(),
            interface: None,
        });
        let table: Vec<_> =
            table.into_iter().filter(|entry| !without.contains(&entry.index)).collect();
        choose(&table, peer.map(|gid| gid.parse().unwrap()), tcp.map(|ip| ip.parse().unwrap()))
            .map(|entry| entry.index)
    }

    #[test]
    fn v2_beats_v1_and_ipv4_beats_global_beats_link_local() {
        assert_eq!(chosen(&[], None, None), Some(7));
        assert_eq!(chosen(&[7, 200], None, None), Some(4));
        assert_eq!(chosen(&[7, 200, 4], None, None), Some(1));
        assert_eq!(chosen(&[7, 200, 4, 1], None, None), Some(6));
        assert_eq!(chosen(&[7, 200, 4, 1, 6, 0], None, None), None);
    }

    #[test]
    fn the_tcp_address_only_breaks_ties() {
        assert_eq!(chosen(&[], None, Some("192.0.2.9")), Some(200));
        assert_eq!(chosen(&[], None, Some("2001:db8::1")), Some(7));
    }

    #[test]
    fn the_peers_family_comes_first() {
        assert_eq!(chosen(&[], Some("fe80::2"), Some("192.0.2.9")), Some(1));
        assert_eq!(chosen(&[], Some("2001:db8::2"), None), Some(4));
    }
}
