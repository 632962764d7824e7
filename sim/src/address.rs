//! The addresses of the fabric's ports. Each address follows from the port's host and device alone.

use pingpong_adapters::{MAX_DEVICES, MAX_HOSTS};
use std::net::{Ipv4Addr, Ipv6Addr};

/// A port of the fabric. All processes that open a host's device share its port, as with a real
/// adapter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortId {
    pub host: u8,
    /// The device's number, which is also the rail that the port belongs on.
    pub device: u8,
}

/// The GUID of host 0's first device. Its middle bytes spell "sim0".
const FIRST_GUID: u64 = 0x0273_696d_3000_0001;

impl PortId {
    pub fn new(host: u8, device: u8) -> Option<Self> {
        (host < MAX_HOSTS && device < MAX_DEVICES).then_some(Self { host, device })
    }

    pub fn name(self) -> String {
        format!("sim{}", self.device)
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

    /// Returns the port's GID on InfiniBand. The subnet prefix ends in the rail's number.
    pub fn infiniband_gid(self) -> Ipv6Addr {
        Ipv6Addr::from_bits(self.link_local().to_bits() | u128::from(self.device) << 64)
    }

    /// Returns the port's IPv4 address, which is on loopback so that TCP reaches it too.
    pub fn ipv4(self) -> Ipv4Addr {
        Ipv4Addr::new(127, self.device, 0, self.host + 1)
    }

    pub fn with_lid(lid: u16) -> Option<Self> {
        let count = lid.checked_sub(1)?;
        let devices = u16::from(MAX_DEVICES);
        Self::new((count / devices).try_into().ok()?, (count % devices) as u8)
    }

    pub fn with_ipv4(address: Ipv4Addr) -> Option<Self> {
        let [127, device, 0, host] = address.octets() else { return None };
        Self::new(host.checked_sub(1)?, device)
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
