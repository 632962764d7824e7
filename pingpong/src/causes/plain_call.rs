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
    /// Whether the client has several ports, and no option has chosen one.
    pub has_a_choice: bool,
}

impl PlainCall {
    pub fn doubt(&self, servers_gid: Option<Ipv6Addr>) -> Option<Finding> {
        let Self { own, called, is_through_a_rail, has_a_choice } = *self;
        let using = servers_gid.map(|gid| gid.to_canonical());
        let using = using.filter(|&gid| !is_link_local(gid) && gid.is_ipv4() == called.is_ipv4());
        let is_in_doubt = match using {
            Some(using) if using == called => false,
            // A call to a routed rail leaves by the default route. Its address is then more like
            // that of the server's other rail than like our own.
            Some(using) => {
                is_through_a_rail || common_bits(called, using) > common_bits(called, own)
            }
            None => is_through_a_rail && has_a_choice,
        };
        is_in_doubt.then_some(Finding::ServerElsewhere { called, using })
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
        ("192.0.2.1", "192.0.2.2", "", false, false),
    ] {
        let [own, called] = [own, called].map(|text| text.parse().unwrap());
        let call = PlainCall { own, called, is_through_a_rail, has_a_choice: true };
        assert_eq!(call.doubt(gid.parse().ok()).is_some(), expected, "{called} on {gid}");
    }
}
