//! The addresses of the fabric's ports. Each address follows from the port's host and device alone.

use crate::machine;
use pingpong_adapters::{Addressing, MAX_DEVICES, MAX_HOSTS, MachineDevice};
use std::net::{Ipv4Addr, Ipv6Addr};

/// A port of the fabric. All processes that open a host's device share its port, as with a real
/// adapter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortId {
    pub host: u8,
    pub device: u8,
}

/// The GUID of host 0's first device. Its middle bytes spell "sim0".
const FIRST_GUID: u64 = 0x0273_696d_3000_0001;
/// The second byte of the IPv4 addresses on a machine's first network.
const FIRST_NETWORK: u8 = 100;

impl PortId {
    pub fn new(host: u8, device: u8) -> Option<Self> {
        (host < MAX_HOSTS && device < MAX_DEVICES).then_some(Self { host, device })
    }

    /// Returns the port's row in the table of the imitated machine.
    pub fn in_machine(self) -> Option<&'static MachineDevice> {
        machine::imitated()?.devices.get(usize::from(self.device))
    }

    pub fn name(self) -> String {
        self.in_machine().map_or_else(|| format!("sim{}", self.device), |row| row.name.into())
    }

    /// Returns the index and the name of the port's network interface.
    pub fn interface(self) -> (u32, &'static str) {
        const FIRST_INDEX: u32 = 1000;
        match self.in_machine() {
            Some(row) => (FIRST_INDEX + u32::from(self.device), row.interface),
            None => (1, "lo"),
        }
    }

    /// Returns the network that the port belongs on. Without a machine, each rail is one.
    pub fn network(self) -> u8 {
        self.in_machine().map_or(self.device, |row| row.network.number)
    }

    /// Whether the port's network ends inside its host.
    pub fn is_internal(self) -> bool {
        self.in_machine().is_some_and(|row| row.network.addressing == Addressing::Internal)
    }

    pub fn guid(self) -> u64 {
        FIRST_GUID | u64::from(self.device) << 24 | u64::from(self.host) << 8
    }

    pub fn lid(self) -> u16 {
        1 + u16::from(self.host) * u16::from(MAX_DEVICES) + u16::from(self.device)
    }

    pub fn link_local(self) -> Ipv6Addr {
        Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(self.guid()))
    }

    /// Returns the port's GID on InfiniBand. The subnet prefix ends in the rail's number, except
    /// that all of a machine's ports have the default prefix.
    pub fn infiniband_gid(self) -> Ipv6Addr {
        let rail = if self.in_machine().is_some() { 0 } else { self.device };
        Ipv6Addr::from_bits(self.link_local().to_bits() | u128::from(rail) << 64)
    }

    /// Returns the port's IPv4 address, which is on loopback so that TCP reaches it too. On a
    /// machine it is odd, which leaves the other address of a /31 for the leaf.
    pub fn ipv4(self) -> Ipv4Addr {
        let host = self.host + 1;
        match self.in_machine() {
            Some(_) => {
                Ipv4Addr::new(127, FIRST_NETWORK + self.network(), host, 2 * self.device + 1)
            }
            None => Ipv4Addr::new(127, self.device, 0, host),
        }
    }

    pub fn with_lid(lid: u16) -> Option<Self> {
        let count = lid.checked_sub(1)?;
        let devices = u16::from(MAX_DEVICES);
        Self::new((count / devices).try_into().ok()?, (count % devices) as u8)
    }

    pub fn with_ipv4(address: Ipv4Addr) -> Option<Self> {
        let (host, device) = match address.octets() {
            [127, network, host, last] if network >= FIRST_NETWORK => (host, last / 2),
            [127, device, 0, host] => (host, device),
            _ => return None,
        };
        Self::new(host.checked_sub(1)?, device).filter(|port| port.ipv4() == address)
    }

    pub fn with_gid(gid: Ipv6Addr) -> Option<Self> {
        if let Some(address) = gid.to_ipv4_mapped() {
            return Self::with_ipv4(address);
        }
        let port = Self::new(gid.octets()[14], gid.octets()[12] & 0xf)?;
        [port.link_local(), port.infiniband_gid()].contains(&gid).then_some(port)
    }
}

#[test]
fn each_address_leads_back_to_its_port() {
    for port in
        (0..MAX_HOSTS).flat_map(|host| (0..MAX_DEVICES).map(move |device| PortId { host, device }))
    {
        let gids = [port.link_local(), port.infiniband_gid(), port.ipv4().to_ipv6_mapped()];
        assert_eq!(
            (PortId::with_lid(port.lid()), gids.map(PortId::with_gid)),
            (Some(port), [Some(port); 3])
        );
    }
    assert_eq!([0, 4065, u16::MAX].map(PortId::with_lid), [None; 3]);
    for stranger in ["::", "::ffff:127.0.1.1", "::ffff:127.0.0.255", "::ffff:10.0.0.1", "fe80::1"] {
        assert_eq!(PortId::with_gid(stranger.parse().unwrap()), None);
    }
}
