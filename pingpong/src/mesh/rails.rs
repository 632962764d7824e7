//! Sorts ports into rails: first by subnet, then by PCIe slot, then by name, and last by order.

use super::inventory::{PortFacts, commonest};
use std::collections::BTreeMap;

/// For each host, the index of its port on this rail.
pub type Rail = Vec<Option<usize>>;

struct Sorting<'facts> {
    hosts: &'facts [&'facts [PortFacts]],
    rails: Vec<Rail>,
    /// Each host's ports that have no rail yet.
    left: Vec<Vec<usize>>,
}

/// Returns the rails, in the order of their devices.
pub fn find(hosts: &[&[PortFacts]]) -> Vec<Rail> {
    let left = hosts.iter().map(|ports| (0..ports.len()).collect()).collect();
    let mut sorting = Sorting { hosts, rails: Vec::new(), left };
    sorting.group_by(|port| port.subnet.clone());
    // Slots go before names, because the adapters after a missing one are renumbered.
    sorting.group_by(|port| Some(format!("{} {}", port.slot.as_ref()?, port.number)));
    sorting.join_by_name();
    sorting.group_by(|port| Some(port.name()));
    sorting.fill_in_order();
    let mut rails = sorting.rails;
    rails.sort_by_cached_key(|rail| {
        let positions = || rail.iter().flatten().copied();
        (commonest(positions()).map(|(usual, _)| usual), positions().next())
    });
    rails
}

impl Sorting<'_> {
    fn place(&mut self, rail: usize, host: usize, port: usize) {
        self.rails.resize(self.rails.len().max(rail + 1), vec![None; self.hosts.len()]);
        self.rails[rail][host] = Some(port);
        self.left[host].retain(|&other| other != port);
    }

    fn members(&self, rail: usize) -> impl Iterator<Item = &PortFacts> {
        self.rails[rail].iter().zip(self.hosts).filter_map(|(port, ports)| Some(&ports[(*port)?]))
    }

    /// Makes a rail for each key that exactly one port has on most hosts.
    fn group_by(&mut self, key: impl Fn(&PortFacts) -> Option<String>) {
        let mut groups = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for (host, ports) in self.left.iter().enumerate() {
            for &port in ports {
                let facts = &self.hosts[host][port];
                if let Some(key) = key(facts) {
                    let group = groups.entry((key, facts.ethernet)).or_default();
                    group.entry(host).or_default().push(port);
                }
            }
        }
        let present = self.hosts.iter().filter(|ports| !ports.is_empty()).count();
        for mut group in groups.into_values() {
            group.retain(|_, ports| ports.len() == 1);
            if 2 * group.len() > present {
                let rail = self.rails.len();
                for (host, ports) in group {
                    self.place(rail, host, ports[0]);
                }
            }
        }
    }

    /// Adds each remaining port to the rail whose ports have its name. A port that is down may have
    /// no subnet to match.
    fn join_by_name(&mut self) {
        let key = |port: &PortFacts| (port.name(), port.ethernet);
        for rail in 0..self.rails.len() {
            let usual = commonest(self.members(rail).map(key)).map(|(usual, _)| usual);
            for host in 0..self.hosts.len() {
                if self.rails[rail][host].is_some() {
                    continue;
                }
                let has_usual_name = |&port: &usize| Some(key(&self.hosts[host][port])) == usual;
                if let Some(port) = self.left[host].iter().copied().find(has_usual_name) {
                    self.place(rail, host, port);
                }
            }
        }
    }

    fn fill_in_order(&mut self) {
        for host in 0..self.hosts.len() {
            for port in self.left[host].clone() {
                let ethernet = self.hosts[host][port].ethernet;
                let fits = |&rail: &usize| {
                    self.rails[rail][host].is_none()
                        && self.members(rail).take(1).all(|one| one.ethernet == ethernet)
                };
                let position = |&rail: &usize| self.rails[rail].iter().flatten().next().copied();
                let rail = (0..self.rails.len()).filter(fits).min_by_key(position);
                self.place(rail.unwrap_or(self.rails.len()), host, port);
            }
        }
    }
}

#[test]
fn rails_follow_subnets_then_slots_then_names_then_order() {
    // Each port is written as its name, its subnet (`-` for none) and an optional slot. An
    // upper-case name means InfiniBand.
    let port = |text: &str| PortFacts {
        device: text[..1].into(),
        number: 1,
        ethernet: text.starts_with(char::is_lowercase),
        subnet: Some(text[1..2].into()).filter(|subnet| subnet != "-"),
        slot: Some(text[2..].into()).filter(|slot| !String::is_empty(slot)),
        ..PortFacts::default()
    };
    for (hosts, expected) in [
        ("a1 b2, a2 b1, a1 b2", "aba bab"),
        ("a1 b2, a1 b-, a1 b2", "aaa bbb"),
        ("a1 b2, a1 b1, a1 b2", "aaa bbb"),
        ("A0 B0 C0, A0 C0, A0 B0 C0", "AAA B.B CCC"),
        ("A0p B0q C0r, A0p B0r, A0p B0q C0r", "AAA B.B CBC"),
        ("A0p B0q, A0p B0q, A0x B0y", "AAA BBB"),
        ("a1 b2, a3 b4, a5 b6", "aaa bbb"),
        ("A0 B0, X0 Y0, A0 B0, X0 Y0", "AXAX BYBY"),
        ("a1 B0, X0 y2", "ay BX"),
        ("a1, a1 b2, , a1", "aa.a .b.."),
        ("y0 x0, y0 x0, p0 q0", "yyp xxq"),
    ] {
        let hosts: Vec<Vec<_>> =
            hosts.split(',').map(|host| host.split_whitespace().map(port).collect()).collect();
        let name = |(port, ports): (&Option<usize>, &Vec<PortFacts>)| {
            port.map_or(".".into(), |at| ports[at].name())
        };
        let slices: Vec<_> = hosts.iter().map(Vec::as_slice).collect();
        let rails: Vec<String> =
            find(&slices).iter().map(|rail| rail.iter().zip(&hosts).map(name).collect()).collect();
        assert_eq!(rails.join(" "), expected);
    }
}
