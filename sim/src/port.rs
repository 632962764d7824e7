//! A device's one port: its limits, its GIDs and the paths from it.

use crate::address::PortId;
use crate::cable::Cable;
use crate::settings::{self, Settings};
use crate::{Result, require, sys};
use pingpong_adapters::{Link, Presence, Quirk};
use rdma_sys::ibv_port_state::{IBV_PORT_ACTIVE, IBV_PORT_ARMED, IBV_PORT_DOWN};
use std::hash::{DefaultHasher, Hasher};
use std::net::Ipv6Addr;
use std::num::NonZeroU32;

pub const NUMBER: u8 = 1;
pub const DEFAULT_PKEY: u16 = 0xffff;
pub const PSN_MASK: u32 = 0xff_ffff;
/// The QP number of a multicast datagram.
pub const EVERY_QP: u32 = 0xff_ffff;
pub const GRH_BYTES: usize = 40;

pub const MAX_MESSAGE: u32 = 1 << 30;
/// The most that a packet of SRD carries, and so its longest send. EFA's firmware sets this.
pub const SRD_PACKET: u32 = 8928;
pub const MAX_QPS: usize = 1 << 12;
pub const MAX_OBJECTS: usize = 1 << 16;
pub const MAX_CQ_ENTRIES: u32 = (1 << 22) - 1;
pub const MAX_GROUPS_PER_QP: usize = 256;
pub const MAX_INLINE: u32 = 1024;

/// The values of `ibv_gid_type`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GidType {
    InfiniBand,
    RoceV1,
    RoceV2,
}

/// The routing fields of an address handle, which each packet's header repeats.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Route {
    /// The traffic class, and the flow label in the low 20 bits.
    pub flow: u32,
    pub hop_limit: u8,
    pub service_level: u8,
    /// The positions of the source and destination GIDs in `gid_at`, four bits each.
    pub gids: u8,
    pub global: u8,
}

impl Route {
    /// Whether the route uses RoCE v2. The result means nothing on InfiniBand.
    #[inline]
    pub fn is_v2(self) -> bool {
        self.gids >> 4 & 1 != 0
    }
}

/// Where an address leads.
#[derive(Clone, Copy)]
pub struct Path {
    pub route: Route,
    /// The destination port. For a group, each member's copy has that member's port.
    pub port: PortId,
    pub group: Option<Group>,
}

/// A port's rate, as sysfs, `ibv_query_port` and `ibv_query_port_speed` give it.
pub struct Rate {
    pub text: &'static str,
    pub width: u8,
    pub speed: u8,
    pub hundreds_of_megabits: u64,
}

/// A multicast GID's hash.
pub type Group = NonZeroU32;

/// The global part of an `ibv_ah_attr`.
pub struct GlobalAddress {
    pub gid: Ipv6Addr,
    pub source_index: u8,
    pub flow: u32,
    pub hop_limit: u8,
}

impl Settings {
    /// Returns the port's LID, or 0. A subnet manager assigns the LID just before it arms the port.
    pub fn lid(&self) -> u16 {
        if self.link == Link::InfiniBand
            && matches!(self.port_state, IBV_PORT_ARMED | IBV_PORT_ACTIVE)
        {
            self.port.lid()
        } else {
            0
        }
    }

    /// Returns the LID of the subnet manager, which is on host 0 for each rail.
    pub fn manager_lid(&self) -> u16 {
        if self.lid() == 0 { 0 } else { PortId { host: 0, ..self.port }.lid() }
    }

    pub fn cable(&self) -> Cable {
        Cable::at(sys::now(), self.port, &self.faults)
    }

    /// Returns the rate that the port reports. A port that is down reports the lowest.
    pub fn rate(&self) -> Rate {
        let nominal = self.port.in_machine().map(|row| row.network.gbit_per_s);
        let (text, width, speed, hundreds_of_megabits) = match nominal {
            Some(_) if self.state() == IBV_PORT_DOWN => ("10 Gb/sec (4X SDR)", 2, 1, 100),
            Some(400) => ("400 Gb/sec (4X NDR)", 2, 128, 4000),
            Some(200) => ("200 Gb/sec (4X HDR)", 2, 64, 2000),
            Some(_) => ("100 Gb/sec (4X EDR)", 2, 32, 1000),
            None => ("2.5 Gb/sec (1X SDR)", 1, 1, 25),
        };
        Rate { text, width, speed, hundreds_of_megabits }
    }

    /// Returns the port's physical state, as a number and a name.
    pub fn physical_state(&self) -> (u8, &'static str) {
        match (self.state(), settings::presence(self.port)) {
            (_, Presence::Uncabled) => (3, "Disabled"),
            (IBV_PORT_DOWN, _) => (2, "Polling"),
            _ => (5, "LinkUp"),
        }
    }

    /// Returns the port's MTU as an `ibv_mtu`.
    pub fn mtu_code(&self) -> u8 {
        self.mtu.ilog2() as u8 - 7
    }

    pub fn state(&self) -> u32 {
        if self.cable().down { IBV_PORT_DOWN } else { self.port_state }
    }

    /// Whether no packet can get in or out of the port.
    pub fn is_cut_off(&self) -> bool {
        self.state() != IBV_PORT_ACTIVE || self.cable().loss >= 1.0
    }

    /// Returns a peer's LID as a completion reports it.
    #[inline]
    pub fn lid_of(&self, peer: PortId) -> u16 {
        if self.link == Link::InfiniBand { peer.lid() } else { 0 }
    }

    /// Returns a completion's `sl`. On RoCE that field holds the network type: GRH, IPv6 or IPv4.
    #[inline]
    pub fn service_level(&self, route: Route) -> u8 {
        match (self.link.is_roce(), route.gids >> 4) {
            (false, _) => route.service_level,
            (true, 1) => 1,
            (true, 3) => 2,
            (true, _) => 0,
        }
    }

    pub fn gid_table_length(&self) -> u32 {
        if self.link == Link::Unspecified { 1 } else { 16 }
    }

    /// Returns one of all the GIDs that a port can have. A route names a GID by its position here,
    /// which does not depend on the port's own GID table.
    fn gid_at(&self, port: PortId, position: u8) -> Option<(Ipv6Addr, GidType)> {
        let version = if position % 2 == 0 { GidType::RoceV1 } else { GidType::RoceV2 };
        match (self.link.is_roce(), position) {
            (false, 0) => Some((port.infiniband_gid(), GidType::InfiniBand)),
            (true, 0 | 1) => Some((port.link_local(), version)),
            (true, 2 | 3) => Some((port.ipv4().to_ipv6_mapped(), version)),
            _ => None,
        }
    }

    fn position_of(&self, port: PortId, entry: (Ipv6Addr, GidType)) -> Option<u8> {
        (0..4).find(|&position| self.gid_at(port, position) == Some(entry))
    }

    fn gids(&self) -> impl Iterator<Item = (Ipv6Addr, GidType)> {
        let has =
            |entry: &(_, GidType)| self.link != Link::RoceV2Only || entry.1 == GidType::RoceV2;
        let has_ipv4 = self.port.in_machine().is_none_or(|row| row.prefix_length().is_some());
        let positions = 0..if has_ipv4 { 4 } else { 2 };
        positions.map_while(|position| self.gid_at(self.port, position)).filter(has)
    }

    pub fn gid(&self, index: u32) -> Option<(Ipv6Addr, GidType)> {
        self.gids().nth(index as usize)
    }

    pub fn index_of(&self, gid: Ipv6Addr, v2: bool) -> Option<u8> {
        let found =
            self.gids().position(|(own, kind)| own == gid && (kind == GidType::RoceV2) == v2);
        found.map(|index| index as u8)
    }

    /// Returns the group that an address names, or `None` unless it is a multicast address on this
    /// link.
    pub fn group(&self, gid: Ipv6Addr, lid: u16) -> Option<Group> {
        let is_multicast = match self.link {
            Link::InfiniBand => gid.is_multicast() && (0xc000..0xffff).contains(&lid),
            _ => gid.to_canonical().is_multicast(),
        };
        if !is_multicast {
            return None;
        }
        let mut hasher = DefaultHasher::new();
        hasher.write(&gid.octets());
        Group::new(hasher.finish() as u32 | 1)
    }

    /// Checks an address as the kernel does. Returns `None` for a valid address that no port has.
    pub fn path(
        &self,
        port: u8,
        lid: u16,
        service_level: u8,
        global: Option<GlobalAddress>,
    ) -> Result<Option<Path>> {
        let by_lid = self.link == Link::InfiniBand;
        let addressed = global.is_some() || by_lid && !self.adapter.does(Quirk::GidRequired);
        require(port == NUMBER && addressed, libc::EINVAL)?;
        let mut route = Route { service_level: service_level & 0xf, ..Route::default() };
        let mut port = PortId::with_lid(lid);
        let mut group = None;
        if let Some(GlobalAddress { gid, source_index, flow, hop_limit }) = global {
            require(u32::from(source_index) < self.gid_table_length(), libc::EINVAL)?;
            let (source, kind) = self.gid(source_index.into()).ok_or(libc::ENODATA)?;
            let same_family = source.to_ipv4_mapped().is_some() == gid.to_ipv4_mapped().is_some();
            require(same_family || gid.is_multicast(), libc::EINVAL)?;
            let from = self.position_of(self.port, (source, kind));
            group = self.group(gid, lid);
            port = PortId::with_gid(gid).filter(|&named| !by_lid || port == Some(named));
            let to = if group.is_some() {
                Some(0)
            } else {
                port.and_then(|port| self.position_of(port, (gid, kind)))
            };
            let Some((from, to)) = from.zip(to) else { return Ok(None) };
            route = Route { flow, hop_limit, gids: from << 4 | to, global: 1, ..route };
        }
        if self.port_state != IBV_PORT_ACTIVE {
            return Ok(None);
        }
        let port = if group.is_some() { port.or(Some(self.port)) } else { port };
        Ok(port.map(|port| Path { route, port, group }))
    }

    /// Returns the GRH with which a datagram of `length` bytes arrives. An IPv4 header lies in its
    /// second half.
    pub fn routing_header(
        &self,
        from: PortId,
        group: Option<Ipv6Addr>,
        route: Route,
        length: u32,
    ) -> [u8; GRH_BYTES] {
        let entry = |port, position| {
            self.gid_at(port, position).unwrap_or((Ipv6Addr::UNSPECIFIED, GidType::InfiniBand))
        };
        let (source, kind) = entry(from, route.gids >> 4);
        let (destination, _) = entry(self.port, route.gids & 0xf);
        let destination = group.unwrap_or(destination);
        let udp = kind == GidType::RoceV2;
        let mut header = [0; GRH_BYTES];
        // The length includes the BTH, the DETH, the ICRC, and the UDP header if there is one.
        let length = length.next_multiple_of(4) as u16 + 12 + 8 + 4 + if udp { 8 } else { 0 };
        if let (true, Some(source), Some(destination)) =
            (udp, source.to_ipv4_mapped(), destination.to_ipv4_mapped())
        {
            let [high, low] = (length + 20).to_be_bytes();
            let class = (route.flow >> 20) as u8;
            header[20..30].copy_from_slice(&[
                0x45,
                class,
                high,
                low,
                0,
                0,
                0x40,
                0,
                route.hop_limit,
                17,
            ]);
            header[32..36].copy_from_slice(&source.octets());
            header[36..].copy_from_slice(&destination.octets());
            let sum: u32 =
                header.chunks(2).map(|pair| u32::from(pair[0]) << 8 | u32::from(pair[1])).sum();
            header[30..32].copy_from_slice(&(!((sum % 0xffff) as u16)).to_be_bytes());
        } else {
            header[..4].copy_from_slice(&(6 << 28 | route.flow).to_be_bytes());
            header[4..6].copy_from_slice(&length.to_be_bytes());
            header[6..8].copy_from_slice(&[if udp { 17 } else { 0x1b }, route.hop_limit]);
            header[8..24].copy_from_slice(&source.octets());
            header[24..].copy_from_slice(&destination.octets());
        }
        header
    }
}
