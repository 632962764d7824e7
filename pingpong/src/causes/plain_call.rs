//! Whether a server that tells nothing of its ports is on the rail that was called.

use super::mates;
use crate::diagnosis::Finding;
use crate::facts::{Port, is_link_local};
use std::net::{IpAddr, Ipv6Addr};

pub struct PlainCall<'facts> {
    /// The client's address in the call.
    pub own: IpAddr,
    pub called: IpAddr,
    /// Whether `own` belongs to an RDMA port that is not on the management network.
    pub is_through_a_rail: bool,
    /// An address of each of the client's compute ports, where it has one.
    pub rails: Vec<Option<IpAddr>>,
    pub port: &'facts Port,
    pub is_named: bool,
    pub leaves_out_a_rail: bool,
}

impl PlainCall<'_> {
    /// A client of several rails asks for one by the address that it calls, or by its options. Both ends
    /// must then be known to be on it, and of the server only its GID is known.
    pub fn doubt(&self, servers_gid: Option<Ipv6Addr>) -> Option<Finding> {
        let called = self.called;
        let using = servers_gid.map(|gid| gid.to_canonical());
        let using = using.filter(|&gid| !is_link_local(gid) && gid.is_ipv4() == called.is_ipv4());
        let has_called_a_rail = self.is_through_a_rail
            || using.is_some_and(|using| using == called || self.is_like_a_rail(using));
        if self.rails.len() < 2 || !(has_called_a_rail || self.is_named || self.leaves_out_a_rail) {
            return None;
        }
        let server_is_on_it = using
            .is_some_and(|using| using == called || !has_called_a_rail && self.leads_to(using));
        if !server_is_on_it {
            return Some(Finding::ServerElsewhere { called, using });
        }
        let client_is_on_it = self.is_named
            || using.is_some_and(|using| self.leads_to(using))
            || self.is_through_a_rail && self.leads_to(self.own);
        let using = self.port.name();
        (!client_is_on_it).then_some(Finding::OwnRailUnknown { address: called, using })
    }

    /// Returns whether the address is in a subnet of the client's port, and of no other of its ports.
    fn leads_to(&self, address: IpAddr) -> bool {
        let subnets = mates::subnets(self.port);
        !self.port.shares_subnet && subnets.iter().any(|subnet| subnet.contains(&address))
    }

    /// A call to a routed rail leaves by the default route. Its address is then as near to the
    /// server's other rail as our rails are to each other, and nearer than to our own address.
    fn is_like_a_rail(&self, servers: IpAddr) -> bool {
        let rails: Vec<_> = self.rails.iter().flatten().collect();
        let among_rails = rails.windows(2).map(|pair| common_bits(*pair[0], *pair[1])).min();
        let shared = common_bits(self.called, servers);
        among_rails.is_some_and(|bits| shared >= bits)
            && shared > common_bits(self.called, self.own)
    }
}

fn common_bits(one: IpAddr, other: IpAddr) -> u32 {
    let bits = |address| match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    };
    (bits(one) ^ bits(other)).leading_zeros()
}

#[test]
fn a_rail_that_was_asked_for_must_be_known_on_both_sides() {
    const OUTSIDE: &str = "192.0.2.1";
    const ELSEWHERE: &str = "server_elsewhere";
    // The client's port has 10.1.0.1/24.
    for (own, called, gid, is_named, expected) in [
        ("10.1.0.1", "10.1.0.2", "::ffff:10.1.0.2", false, ""),
        ("10.1.0.1", "10.1.2.1", "::ffff:10.1.2.1", false, ""),
        ("10.1.0.1", "10.1.0.2", "::ffff:10.0.0.2", false, ELSEWHERE),
        ("10.1.0.1", "10.1.0.2", "fe80::2", false, ELSEWHERE),
        ("10.1.0.1", "10.1.0.2", "", true, ELSEWHERE),
        (OUTSIDE, "10.1.2.1", "::ffff:10.0.2.1", false, ELSEWHERE),
        (OUTSIDE, "10.0.2.1", "::ffff:10.0.2.1", false, "own_rail_unknown"),
        (OUTSIDE, "10.1.2.1", "::ffff:10.1.2.1", true, ""),
        (OUTSIDE, "192.0.3.2", "::ffff:10.0.2.1", false, ""),
        ("10.20.0.5", "10.10.0.7", "::ffff:10.0.2.1", false, ""),
        (OUTSIDE, "192.0.2.2", "", false, ""),
        (OUTSIDE, "192.0.2.2", "", true, ELSEWHERE),
        (OUTSIDE, "192.0.2.2", "::ffff:10.1.0.2", true, ""),
        (OUTSIDE, "192.0.2.2", "::ffff:10.0.0.2", true, ELSEWHERE),
    ] {
        let port = &super::made_up::roce("a", "r0=10.1.0.1/24");
        let [own, called] = [own, called].map(|text| text.parse().unwrap());
        let is_through_a_rail = port.interface_with(own).is_some();
        let rails = ["10.0.1.1", "10.1.0.1"].map(|text| text.parse().ok()).into();
        let mut call = PlainCall {
            own,
            called,
            is_through_a_rail,
            rails,
            port,
            is_named,
            leaves_out_a_rail: false,
        };
        let found = call.doubt(gid.parse().ok());
        assert_eq!(super::made_up::code(&found), expected, "{called} on {gid}");
        call.rails.pop();
        assert_eq!(call.doubt(gid.parse().ok()), None);
    }
}
