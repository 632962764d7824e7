//! Hosts that are cabled directly to each other, as in a ring, with a subnet on each cable.

use super::inventory::PortFacts;
use std::collections::{BTreeMap, BTreeSet};

/// A host's index, and the port's position in its inventory.
pub type HostPort = (usize, usize);

pub struct DirectCables {
    pub cables: Vec<[HostPort; 2]>,
    /// The ports that are down, or that no other port shares a subnet with.
    pub unpaired: Vec<HostPort>,
}

/// Returns `None` unless nothing else explains the `ports`' addresses. Two hosts on each leaf would
/// have gateways, and hosts that have lost adapters would differ in their number of ports.
pub fn find(hosts: &[&[PortFacts]], ports: &[HostPort]) -> Option<DirectCables> {
    let addresses = ports.iter().filter_map(|&(host, at)| hosts[host][at].address);
    let addresses: BTreeSet<_> = addresses.map(|subnet| subnet.addr()).collect();
    let mut counts = BTreeMap::<_, usize>::new();
    let mut subnets = BTreeMap::<_, Vec<_>>::new();
    let mut unpaired = Vec::new();
    for &(host, at) in ports {
        let port = &hosts[host][at];
        *counts.entry(host).or_default() += 1;
        // In a ring, a host may route through its neighbour.
        let has_a_router = port.gateway.is_some_and(|gateway| !addresses.contains(&gateway));
        match (has_a_router, port.address, &port.down) {
            (true, ..) => return None,
            (_, Some(address), None) => {
                subnets.entry(address.trunc()).or_default().push((host, at))
            }
            _ => unpaired.push((host, at)),
        }
    }
    let mut cables = Vec::new();
    for members in subnets.into_values() {
        match members[..] {
            [alone] => unpaired.push(alone),
            [near, far] if near.0 != far.0 => cables.push([near, far]),
            _ => return None,
        }
    }
    let have_equal_counts = counts.values().collect::<BTreeSet<_>>().len() == 1;
    let is_direct = counts.len() > 2 && have_equal_counts && joined_hosts(&cables) == counts.len();
    is_direct.then_some(DirectCables { cables, unpaired })
}

/// Counts the hosts that the cables lead to from the first cable.
fn joined_hosts(cables: &[[HostPort; 2]]) -> usize {
    let mut neighbours = BTreeMap::<_, Vec<_>>::new();
    for &[(near, _), (far, _)] in cables {
        neighbours.entry(near).or_default().push(far);
        neighbours.entry(far).or_default().push(near);
    }
    let mut joined = BTreeSet::new();
    let mut next: Vec<_> = neighbours.keys().copied().take(1).collect();
    while let Some(host) = next.pop() {
        if joined.insert(host) {
            next.extend(&neighbours[&host]);
        }
    }
    joined.len()
}

#[test]
fn only_a_whole_set_of_direct_cables_is_taken_for_one() {
    // A digit is a port's subnet, `x` is a port that is down, and `g` gives a host gateways.
    for (text, expected) in [
        ("12 23 31", Some((3, 0))),
        ("12 23 34 45 51", Some((5, 0))),
        ("x2 23 3x", Some((2, 2))),
        ("12 23 34", Some((2, 2))),
        ("12 12", None),
        ("12 12 12", None),
        ("12 1 2", None),
        ("12 12 34 34", None),
        ("12g 23 31", None),
        ("12n 23 31", Some((3, 0))),
    ] {
        let host = |word: &str| -> Vec<_> {
            let port = |subnet: char| PortFacts {
                address: format!("10.0.{subnet}.1/24").parse().ok(),
                gateway: word.strip_suffix(['g', 'n']).map(|_| {
                    let last = if word.ends_with('n') { 1 } else { 254 };
                    format!("10.0.{subnet}.{last}").parse().unwrap()
                }),
                ..PortFacts::default()
            };
            word.trim_end_matches(['g', 'n']).chars().map(port).collect()
        };
        let hosts: Vec<_> = text.split(' ').map(host).collect();
        let slices: Vec<_> = hosts.iter().map(Vec::as_slice).collect();
        let ports: Vec<_> = (0..hosts.len())
            .flat_map(|host| (0..slices[host].len()).map(move |at| (host, at)))
            .collect();
        let found = find(&slices, &ports).map(|found| (found.cables.len(), found.unpaired.len()));
        assert_eq!(found, expected, "{text}");
    }
}
