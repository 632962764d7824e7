//! Which rails a mesh leaves out. Each host has classified its own ports, and the hosts together
//! know better: a port that seems spare on one host is a fault if the others use theirs.

use super::inventory::PortFacts;
use super::rails::Rail;
use crate::facts::{PortKind, card_of};

/// Returns the kind that most of the rail's ports have, unless the other hosts contradict it.
pub fn kind_of(rail: &Rail, hosts: &[&[PortFacts]]) -> PortKind {
    let members: Vec<_> =
        rail.iter().zip(hosts).filter_map(|(at, ports)| Some((&ports[(*at)?], *ports))).collect();
    let most_are =
        |kind| 2 * members.iter().filter(|(port, _)| port.kind == kind).count() > members.len();
    let is_spare = |&(port, siblings): &(&PortFacts, &[PortFacts])| {
        port.kind == PortKind::Uncabled || members.len() > 1 && is_empty_second_port(port, siblings)
    };
    if members.iter().all(is_spare) {
        PortKind::Uncabled
    } else if most_are(PortKind::FrontEnd) {
        PortKind::FrontEnd
    } else if most_are(PortKind::Compute) {
        PortKind::Compute
    } else {
        PortKind::Storage
    }
}

/// On one host, such a port may have lost its cable. On every host, it was built that way.
fn is_empty_second_port(port: &PortFacts, siblings: &[PortFacts]) -> bool {
    let card = port.slot.as_deref().and_then(card_of);
    let is_cabled_sibling = |other: &PortFacts| {
        other.down.is_none() && card.is_some() && other.slot.as_deref().and_then(card_of) == card
    };
    port.has_no_cable && siblings.iter().any(is_cabled_sibling)
}

#[test]
fn a_rail_is_left_out_only_if_the_hosts_agree() {
    use PortKind::*;
    // A letter is a host's second port: a kind, `e` for a compute port with no cable, or `d` for one
    // whose switch is dead.
    for (letters, slot, expected) in [
        ("uuu", "2.0", Uncabled),
        ("uus", "2.0", Storage),
        ("eee", "1.1", Uncabled),
        ("eee", "2.0", Compute),
        ("eec", "1.1", Compute),
        ("ddd", "1.1", Compute),
        ("ffs", "2.0", FrontEnd),
        ("fcc", "2.0", Compute),
        ("fc", "2.0", Storage),
    ] {
        let host = |letter: char| {
            let second = PortFacts {
                kind: match letter {
                    'u' => Uncabled,
                    's' => Storage,
                    'f' => FrontEnd,
                    _ => Compute,
                },
                down: "ued".contains(letter).then(String::new),
                has_no_cable: "ue".contains(letter),
                slot: Some(slot.into()),
                ..PortFacts::default()
            };
            [PortFacts { slot: Some("1.0".into()), ..PortFacts::default() }, second]
        };
        let hosts: Vec<_> = letters.chars().map(host).collect();
        let slices: Vec<_> = hosts.iter().map(|ports| &ports[..]).collect();
        assert_eq!(kind_of(&vec![Some(1); hosts.len()], &slices), expected, "{letters} {slot}");
    }
}
