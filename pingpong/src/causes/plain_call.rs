//! Whether a server that tells nothing of its ports is on the rail that was called.

use crate::diagnosis::Finding;
use crate::facts::is_link_local;
use std::net::{IpAddr, Ipv6Addr};

pub struct PlainCall {
    /// The client's address in the call.
    pub own: IpAddr,
    pub called: IpAddr,
    /// Whether `own` belongs to an RDMA port that is not on the management network.
    pub is_through_a_rail: bool,
    /// An address of each of the client's compute ports, where it has one.
    pub rails: Vec<Option<IpAddr>>,
    pub has_named_its_port: bool,
}

impl PlainCall {
    pub fn doubt(&self, servers_gid: Option<Ipv6Addr>) -> Option<Finding> {
        let called = self.called;
        let using = servers_gid.map(|gid| gid.to_canonical());
        let using = using.filter(|&gid| !is_link_local(gid) && gid.is_ipv4() == called.is_ipv4());
        let is_in_doubt = match using {
            _ if self.rails.len() < 2 => false,
            Some(using) if using == called => false,
            Some(using) => self.is_through_a_rail || self.is_like_a_rail(using),
            None => self.is_through_a_rail && !self.has_named_its_port,
        };
        is_in_doubt.then_some(Finding::ServerElsewhere { called, using })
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
        let mut call =
            PlainCall { own, called, is_through_a_rail, rails, has_named_its_port: false };
        assert_eq!(call.doubt(gid.parse().ok()).is_some(), expected, "{called} on {gid}");
        call.rails.pop();
        assert_eq!(call.doubt(gid.parse().ok()), None);
    }
}
