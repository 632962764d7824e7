//! The port that an IP address names, and the attributes of the path between two ports.

use super::layout::{AhAttr, PathRecord, Plain};
use crate::address::PortId;
use crate::port;
use crate::settings::{self, Settings};
use crate::{Result, require};
use pingpong_adapters::{Link, Quirk};
use std::net::{IpAddr, Ipv6Addr, SocketAddr, UdpSocket};

const HOP_LIMIT: u8 = 64;
const MULTICAST_LID: u16 = 0xc001;

/// Returns the port that has this address. Any other address of this machine means this host's
/// first port.
pub fn port_at(mut address: SocketAddr) -> Option<PortId> {
    address.set_port(0);
    let own = match address.ip().to_canonical() {
        IpAddr::V4(ip) => PortId::with_ipv4(ip),
        IpAddr::V6(_) => None,
    };
    own.or_else(|| UdpSocket::bind(address).ok().and(settings::ports().ok()?.first().copied()))
}

/// Returns this host's port on the same rail as `peer`.
pub fn own_port_towards(peer: PortId) -> Result<Settings> {
    let own = settings::ports()?.into_iter().find(|own| own.device == peer.device);
    let settings = Settings::of(own.ok_or(libc::ENODEV)?)?;
    require(settings.link != Link::Unspecified, libc::ENODEV)?;
    Ok(settings)
}

impl Settings {
    /// Returns the GID that a port's connections use. On RoCE that is the IPv4 GID of version 2,
    /// whatever address the program gave.
    fn connection_gid(&self, port: PortId) -> Ipv6Addr {
        if self.link.is_roce() { port.ipv4().to_ipv6_mapped() } else { port.infiniband_gid() }
    }

    fn addressing(&self, gid: Ipv6Addr, lid: u16, traffic_class: u8) -> AhAttr {
        let roce = self.link.is_roce();
        let own = if gid.is_multicast() && roce {
            self.port.link_local()
        } else {
            self.connection_gid(self.port)
        };
        AhAttr {
            gid: gid.octets(),
            source_index: self.index_of(own, roce).unwrap_or(0),
            hop_limit: HOP_LIMIT,
            traffic_class,
            lid: if roce { 0 } else { lid },
            global: (roce || gid.is_multicast() || self.adapter.does(Quirk::GidRequired)).into(),
            port: port::NUMBER,
            ..AhAttr::zeros()
        }
    }

    pub(super) fn towards(&self, peer: PortId, traffic_class: u8) -> AhAttr {
        self.addressing(self.connection_gid(peer), peer.lid(), traffic_class)
    }

    /// Returns the address of a multicast group. On InfiniBand, its GID is formed as IPoIB forms
    /// it.
    pub(super) fn towards_group(&self, group: IpAddr, traffic_class: u8) -> Result<AhAttr> {
        let gid = match (group.to_canonical(), self.link.is_roce()) {
            (IpAddr::V4(ip), true) => ip.to_ipv6_mapped(),
            (IpAddr::V4(ip), false) => {
                Ipv6Addr::from_bits(0xff12_401b_ffff << 80 | u128::from(ip.to_bits() << 4 >> 4))
            }
            (IpAddr::V6(ip), _) => ip,
        };
        require(group.to_canonical().is_multicast(), libc::EINVAL)?;
        Ok(self.addressing(gid, MULTICAST_LID, traffic_class))
    }

    pub(super) fn path_record(
        &self,
        peer: Option<PortId>,
        mtu: u8,
        traffic_class: u8,
    ) -> PathRecord {
        let ends = [peer, Some(self.port)];
        PathRecord {
            gids: ends.map(|port| port.map_or([0; 16], |port| self.connection_gid(port).octets())),
            lids: ends.map(|port| port.map_or(0, |port| self.lid_of(port).to_be())),
            reversible: 1,
            mtu: mtu.into(),
            pkey: port::DEFAULT_PKEY,
            hop_limit: if self.link.is_roce() { HOP_LIMIT } else { 0 },
            traffic_class,
            paths: 1,
            ..PathRecord::zeros()
        }
    }
}
