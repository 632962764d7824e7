//! Which port of one host is on the same rail as which port of another.

use crate::facts::{Port, is_link_local};
use ipnet::IpNet;

/// The most subnets of a port that are compared.
const MAX_SUBNETS: usize = 8;

/// Returns the positions of each client's port and its mate on the server.
///
/// A subnet that has one port of each host settles it. Where all rails share a subnet, or each port
/// has its own, mates are in the same PCI slot or else have the same name. Slots go first, because
/// the adapters after a missing one are renumbered.
pub fn find(client: &[Port], server: &[Port]) -> Vec<[usize; 2]> {
    let [near, far] = [client, server].map(|ports| ports.iter().map(subnets).collect::<Vec<_>>());
    let all = (0..client.len()).flat_map(|one| (0..server.len()).map(move |other| [one, other]));
    let link_layer = |port: &Port| (port.ethernet, port.iwarp);
    let mut free: Vec<_> = all
        .filter(|&[one, other]| link_layer(&client[one]) == link_layer(&server[other]))
        .collect();
    let shares = |&[one, other]: &[usize; 2]| overlap(&near[one], &far[other]);
    let mut neighbours = [vec![0; client.len()], vec![0; server.len()]];
    for [one, other] in free.iter().copied().filter(shares) {
        neighbours[0][one] += 1;
        neighbours[1][other] += 1;
    }
    // Two addressed ports are on different rails if one has neighbours, and the other is not one.
    free.retain(|pair @ &[one, other]| {
        let has_neighbours = neighbours[0][one] + neighbours[1][other] > 0;
        shares(pair) || !has_neighbours || near[one].is_empty() || far[other].is_empty()
    });

    let mut mates = Vec::new();
    take(&mut free, &mut mates, |pair @ &[one, other]| {
        let is_alone = neighbours[0][one] == 1 && neighbours[1][other] == 1;
        shares(pair) && is_alone && !client[one].shares_subnet && !server[other].shares_subnet
    });
    take(&mut free, &mut mates, |&[one, other]| {
        let [own, theirs] = [&client[one], &server[other]];
        own.slot.is_some() && own.slot == theirs.slot && own.number == theirs.number
    });
    take(&mut free, &mut mates, |&[one, other]| client[one].name() == server[other].name());
    mates
}

/// Makes mates of the `free` pairs that pass the `test`. Their ports are then in no other pair.
fn take(
    free: &mut Vec<[usize; 2]>,
    mates: &mut Vec<[usize; 2]>,
    test: impl Fn(&[usize; 2]) -> bool,
) {
    while let Some(&[one, other]) = free.iter().find(|pair| test(pair)) {
        mates.push([one, other]);
        free.retain(|pair| pair[0] != one && pair[1] != other);
    }
}

/// Returns the port's IP addresses with their prefixes, except the link-local ones.
pub fn subnets(port: &Port) -> Vec<IpNet> {
    let all = port.interfaces.iter().flat_map(|interface| &interface.addresses);
    all.filter(|subnet| !is_link_local(subnet.addr())).take(MAX_SUBNETS).copied().collect()
}

/// Returns whether the two ports are in a subnet that has no other port of either host.
pub fn have_a_subnet_of_their_own(near: &Port, far: &Port) -> bool {
    overlap(&subnets(near), &subnets(far)) && !near.shares_subnet && !far.shares_subnet
}

pub fn overlap(near: &[IpNet], far: &[IpNet]) -> bool {
    near.iter().any(|own| far.iter().any(|other| own.contains(&other.addr())))
}

#[test]
fn subnets_decide_and_then_slots_and_then_names() {
    const FLAT: &str = "a r0=10.0.0.N/16, b r1=10.0.1.N/16";
    const ROUTED: &str = "a r0=10.0.N.1/31, b r1=10.1.N.1/31";
    for (client, server, slots, expected) in [
        ("a x=10.1.0.1/24, b y=10.3.0.1/24", "a x=10.2.0.2/24, b y=10.1.0.2/24", "", "ab"),
        (FLAT, FLAT, "", "aa bb"),
        (ROUTED, ROUTED, "", "aa bb"),
        ("a r0=10.0.0.1/16, b down r1=fe80::1/64", FLAT, "", "aa bb"),
        ("b ib", "a ib, b ib", "", "bb"),
        ("a ib, b ib, c ib", "a ib, b ib", "123 13", "aa cb"),
        ("a ib", ROUTED, "", ""),
        ("a r0=10.0.0.1/24", "a m=192.0.2.2/24, b r0=10.0.0.2/24", "", "ab"),
    ] {
        let mut sides = [(1, client), (2, server)]
            .map(|(host, ports)| super::made_up::survey(host, ports, "").ports);
        for (ports, slots) in sides.iter_mut().zip(slots.split(' ')) {
            for (port, slot) in ports.iter_mut().zip(slots.chars()) {
                port.slot = Some(slot.into());
            }
        }
        let name = |[one, other]: [usize; 2]| sides[0][one].name() + &sides[1][other].name();
        let found: Vec<_> = find(&sides[0], &sides[1]).into_iter().map(name).collect();
        assert_eq!(found.join(" "), expected, "{client} to {server}");
    }
}
