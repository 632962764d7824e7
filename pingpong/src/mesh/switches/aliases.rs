//! Which addresses belong to one switch.
//!
//! A router answers from the interface where a packet came in, or else always from one address. So
//! a switch may show a different address on each of its links.

use crate::mesh::schedule::PortId;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::Ipv4Addr;

/// A way to point at a switch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Alias {
    LeafOf(PortId),
    Address(Ipv4Addr),
}

/// A route's routers, from the leaf of its sender to the leaf of its receiver.
pub struct Hops<'run> {
    pub ends: [PortId; 2],
    pub addresses: &'run [Option<Ipv4Addr>],
}

#[derive(Default)]
pub struct Aliases {
    /// Each alias leads to a lower one of its switch. The lowest has no entry.
    lower: HashMap<Alias, Alias>,
    answering: BTreeSet<PortId>,
}

impl Aliases {
    pub fn of(routes: &[Hops]) -> Self {
        let mut aliases = Self::default();
        let mut sources = BTreeMap::<_, BTreeSet<_>>::new();
        for Hops { ends, addresses } in routes {
            for (&port, hop) in ends.iter().zip([addresses.first(), addresses.last()]) {
                if let Some(&Some(address)) = hop {
                    aliases.join(Alias::LeafOf(port), Alias::Address(address));
                    aliases.answering.insert(port);
                }
            }
            for pair in addresses.windows(2) {
                if let &[Some(from), Some(to)] = pair {
                    sources.entry(to).or_default().insert(from);
                }
            }
        }
        while aliases.join_across_cables(&sources) {}
        aliases
    }

    /// Returns the alias that stands for all others of its switch.
    pub fn lowest(&self, mut alias: Alias) -> Alias {
        while let Some(&lower) = self.lower.get(&alias) {
            alias = lower;
        }
        alias
    }

    /// Returns whether the port's leaf has ever answered.
    pub fn is_answering(&self, port: PortId) -> bool {
        self.answering.contains(&port)
    }

    fn switch_of(&self, address: Ipv4Addr) -> Alias {
        self.lowest(Alias::Address(address))
    }

    /// Returns whether the two were apart until now.
    fn join(&mut self, one: Alias, other: Alias) -> bool {
        let [one, other] = [one, other].map(|alias| self.lowest(alias));
        if one != other {
            self.lower.insert(one.max(other), one.min(other));
        }
        one != other
    }

    /// The two ends of a cable share a subnet of two addresses. So if a packet goes from a switch to
    /// one of them, that switch has the other. `sources` has the routers that came before each
    /// address. Returns whether anything was learnt.
    fn join_across_cables(&mut self, sources: &BTreeMap<Ipv4Addr, BTreeSet<Ipv4Addr>>) -> bool {
        let numbering = Numbering::of(sources.keys());
        let mut entrances = HashMap::<_, usize>::new();
        let mut exits = HashMap::<_, BTreeSet<_>>::new();
        for (&address, before) in sources {
            *entrances.entry(self.switch_of(address)).or_default() += 1;
            for &source in before {
                exits.entry(self.switch_of(source)).or_default().insert(address);
            }
        }
        // Such a switch's address is a loopback, whose neighbour in number means nothing.
        let has_one_address = |switch: &Alias| {
            entrances[switch] == 1 && exits.get(switch).is_some_and(|exits| exits.len() > 1)
        };
        let mut pairs = Vec::new();
        for (&address, before) in sources {
            let switch = self.switch_of(address);
            let mate = numbering.mate(address);
            let Some(before_mate) = sources.get(&mate) else { continue };
            let leads_back = before_mate.iter().all(|&source| self.switch_of(source) == switch);
            if leads_back && !has_one_address(&switch) {
                pairs.extend(before.iter().map(|&source| [source, mate].map(Alias::Address)));
            }
        }
        let mut has_learnt = false;
        for [one, other] in pairs {
            has_learnt |= self.join(one, other);
        }
        has_learnt
    }
}

/// How the cables between switches get their addresses.
#[derive(Clone, Copy)]
pub enum Numbering {
    Slash30,
    Slash31,
}

impl Numbering {
    pub fn of<'map>(mut addresses: impl Iterator<Item = &'map Ipv4Addr>) -> Self {
        // A /30 leaves its first and its last address unused.
        let is_inner = |address: &Ipv4Addr| matches!(address.to_bits() % 4, 1 | 2);
        if addresses.all(is_inner) { Self::Slash30 } else { Self::Slash31 }
    }

    /// Returns the address at the other end of the cable.
    pub fn mate(self, address: Ipv4Addr) -> Ipv4Addr {
        match self {
            Self::Slash30 => (address.to_bits() ^ 3).into(),
            Self::Slash31 => (address.to_bits() ^ 1).into(),
        }
    }
}

#[test]
fn the_addresses_of_a_spine_are_joined_however_it_answers() {
    // Ports 0 and 1 are on two leaves. Each route is a sender and the last byte of each hop.
    let switches = |routes: &[(PortId, [u8; 3])]| {
        let hops: Vec<_> = routes
            .iter()
            .map(|(_, hops)| hops.map(|last| Some(Ipv4Addr::new(10, 0, 0, last))))
            .collect();
        let route = |(&(from, _), addresses)| Hops { ends: [from, 1 - from], addresses };
        let aliases = Aliases::of(
            &routes.iter().zip(hops.iter().map(|hops| &hops[..])).map(route).collect::<Vec<_>>(),
        );
        hops.iter()
            .flatten()
            .flatten()
            .map(|&hop| aliases.switch_of(hop))
            .collect::<BTreeSet<_>>()
            .len()
    };
    let slash_31 = [(0, [100, 2, 13]), (0, [100, 4, 15]), (1, [102, 12, 3]), (1, [102, 14, 5])];
    let slash_30 = [(0, [100, 1, 14]), (0, [100, 5, 18]), (1, [102, 13, 2]), (1, [102, 17, 6])];
    let loopbacks = [(0, [100, 3, 2]), (0, [100, 4, 2]), (1, [102, 3, 1]), (1, [102, 4, 1])];
    assert_eq!([slash_31, slash_30, loopbacks].map(|routes| switches(&routes)), [4; 3]);
    assert_eq!(switches(&loopbacks[1..]), 4);
}
