//! Whether a server that tells nothing of its ports is on the rail that was called.

use crate::diagnosis::Finding;
use crate::facts::is_link_local;
use ipnet::IpNet;
use std::net::{IpAddr, Ipv6Addr};

pub struct PlainCall {
    /// The client's address in the call.
    pub own: IpAddr,
    pub called: IpAddr,
    /// Whether `own` belongs to an RDMA port that is not on the management network.
    pub is_through_a_rail: bool,
    /// An address of each of the client's compute ports, where it has one.
    pub rails: Vec<Option<IpAddr>>,
    /// If the client has named its port, the subnets that only this port of the client is in.
    pub named_subnets: Option<Vec<IpNet>>,
}

impl PlainCall {
    /// A client of several rails asks for one by the address that it calls, or else by `-d`. Only
    /// the server's GID can show that the server is on it.
    pub fn doubt(&self, servers_gid: Option<Ipv6Addr>) -> Option<Finding> {
        let called = self.called;
        let using = servers_gid.map(|gid| gid.to_canonical());
        let using = using.filter(|&gid| !is_link_local(gid) && gid.is_ipv4() == called.is_ipv4());
        if self.rails.len() < 2 || using == Some(called) {
            return None;
        }
        let has_called_a_rail =
            self.is_through_a_rail || using.is_some_and(|using| self.is_like_a_rail(using));
        let has_server = |subnet: &IpNet| using.is_some_and(|using| subnet.contains(&using));
        let is_off_the_named_rail =
            self.named_subnets.as_ref().is_some_and(|subnets| !subnets.iter().any(has_server));
        (has_called_a_rail || is_off_the_named_rail)
            .then_some(Finding::ServerElsewhere { called, using })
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
fn only_a_call_to_a_rail_puts_the_server_in_doubt() {
    for (own, called, gid, is_through_a_rail, expected) in [
        ("10.1.0.1", "10.1.0.2", "::ffff:10.1.0.2", true, false),
        ("10.1.0.1", "10.1.0.2", "::ffff:10.0.0.2", true, true),
        ("10.1.0.1", "10.1.0.2", "fe80::2", true, true),
        ("10.1.0.1", "10.1.0.2", "", true, true),
        ("192.0.2.1", "10.1.2.1", "::ffff:10.0.2.1", false, true),
        ("192.0.2.1", "192.0.3.2", "::ffff:10.0.2.1", false, false),
        ("10.20.0.5", "10.10.0.7", "::ffff:10.0.2.1", false, false),
        ("192.0.2.1", "192.0.2.2", "", false, false),
    ] {
        let [own, called] = [own, called].map(|text| text.parse().unwrap());
        let rails = ["10.0.1.1", "10.1.1.1"].map(|text| text.parse().ok()).into();
        let mut call = PlainCall { own, called, is_through_a_rail, rails, named_subnets: None };
        assert_eq!(call.doubt(gid.parse().ok()).is_some(), expected, "{called} on {gid}");
        call.rails.pop();
        assert_eq!(call.doubt(gid.parse().ok()), None);
    }
}

#[test]
fn a_named_port_needs_a_server_in_a_subnet_of_its_own() {
    let [own, called] = ["192.0.2.1", "192.0.2.2"].map(|text| text.parse().unwrap());
    for (subnet, gid, expected) in [
        ("10.1.0.1/24", "::ffff:10.1.0.2", false),
        ("10.1.0.1/24", "::ffff:10.0.0.2", true),
        ("10.1.0.1/24", "fe80::2", true),
        ("", "::ffff:10.1.0.2", true),
        ("", "::ffff:192.0.2.2", false),
        ("", "", true),
    ] {
        let named_subnets = Some(subnet.parse().into_iter().collect());
        let rails = vec![None; 2];
        let call = PlainCall { own, called, is_through_a_rail: false, rails, named_subnets };
        assert_eq!(call.doubt(gid.parse().ok()).is_some(), expected, "{subnet} to {gid}");
    }
}
