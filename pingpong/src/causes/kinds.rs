//! Telling a host's compute rails from its other ports. In doubt, a port is of a kind that is
//! tested. docs/hosts.md has these rules as a table.

use crate::facts::{Card, Pcie, Port, PortKind, card_of};

/// The board ids of the ConnectX-7 that manages the NVSwitches of an HGX B200 or B300. Its vital
/// product data says so too, but only root can read that.
const NVSWITCH_BRIDGES: [&str; 2] = ["MT_0000001121", "NVD0000000079"];
/// A host has at most this many ports of one model that are spare, or that lead to its front end.
/// More than that are rails.
const MOST_SIDE_PORTS: usize = 2;

pub struct PortEvidence<'host> {
    pub port: &'host Port,
    /// A software device of the kernel has no model.
    pub card: Card,
    /// It is `None` unless the port is active.
    pub gbit_per_s: Option<f64>,
    pub has_default_route: bool,
    pub cabling: Cabling,
    /// How many other devices of its card are not among the evidence, as after `--exclude`.
    pub unseen_siblings: usize,
}

/// What shows that a port which is down is not in use. A dead switch causes neither, because the
/// port then has its cable and goes on trying.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cabling {
    /// The port has a link, has had one, is configured, or may be waiting for one.
    MayBeInUse,
    SwitchedOff,
    NoCable,
}

/// Returns the kind of each port.
pub fn classify(all: &[PortEvidence]) -> Vec<PortKind> {
    let networked: Vec<_> = all.iter().filter(|one| one.internal_kind(all).is_none()).collect();
    let host = NetworkPorts::new(&networked);
    let kind = |one: &PortEvidence| match (one.internal_kind(all), &host) {
        (Some(kind), _) => kind,
        (None, Some(host)) => host.kind_of(one),
        (None, None) => PortKind::Compute,
    };
    all.iter().map(kind).collect()
}

pub fn manages_nvswitches(card: &Card) -> bool {
    let model = card.model.as_deref().unwrap_or_default();
    NVSWITCH_BRIDGES.iter().any(|board| model.ends_with(board))
}

impl PortEvidence<'_> {
    /// Returns the kind of a port that has no cable of its own to any network.
    fn internal_kind(&self, all: &[Self]) -> Option<PortKind> {
        let is_parent =
            |other: &Self| other.card.slot.is_some() && other.card.slot == self.card.parent_slot;
        if manages_nvswitches(&self.card) {
            Some(PortKind::Management)
        } else {
            all.iter().any(is_parent).then_some(PortKind::VirtualFunction)
        }
    }

    /// A port that is down counts as its twins do. If they are all down, it counts as fast as it can
    /// be, so that dead rails remain the rails.
    fn presumed_gbit_per_s(&self, all: &[&Self]) -> f64 {
        if self.cabling != Cabling::MayBeInUse {
            return 0.0;
        }
        let twins = all.iter().filter(|other| other.is_twin_of(self) && !other.has_default_route);
        let of_twins = twins.filter_map(|twin| twin.gbit_per_s).reduce(f64::max);
        self.gbit_per_s.or(of_twins).unwrap_or_else(|| {
            let pcie = self.card.pcie.as_ref().map_or(0.0, Pcie::gbit_per_s);
            let share = pcie / self.ports_of_card(all).max(1) as f64;
            all.iter().filter_map(|other| other.gbit_per_s).fold(share.max(1.0), f64::max)
        })
    }

    fn ports_of_card(&self, all: &[&Self]) -> usize {
        all.iter().filter(|other| other.shares_card_with(self)).count() + self.unseen_siblings
    }

    fn has_link_layer_of(&self, other: &Self) -> bool {
        (self.port.ethernet, self.port.iwarp) == (other.port.ethernet, other.port.iwarp)
    }

    fn is_twin_of(&self, other: &Self) -> bool {
        self.has_link_layer_of(other) && self.card.model == other.card.model
    }

    fn shares_card_with(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|one| one.card.slot.as_deref().and_then(card_of));
        own.is_some() && own == others
    }
}

struct NetworkPorts<'host> {
    ports: &'host [&'host PortEvidence<'host>],
    /// The port that is most like a rail.
    rail: &'host PortEvidence<'host>,
}

/// How much a port is like a rail. The greatest is the most, and earlier fields weigh more.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RailLikeness {
    /// The bandwidth of all ports of its model and link layer.
    twins_gbit_per_s: u64,
    has_no_default_route: bool,
    own_gbit_per_s: Option<u64>,
}

impl RailLikeness {
    fn of(one: &PortEvidence, all: &[&PortEvidence]) -> Self {
        let twins: Vec<_> = all.iter().filter(|other| other.is_twin_of(one)).collect();
        let is_front_end =
            twins.len() <= MOST_SIDE_PORTS && twins.iter().any(|twin| twin.has_default_route);
        // A second port on the front end is there for redundancy.
        let bandwidth = if is_front_end {
            one.presumed_gbit_per_s(all)
        } else {
            twins.iter().map(|twin| twin.presumed_gbit_per_s(all)).sum()
        };
        Self {
            twins_gbit_per_s: bandwidth as u64,
            has_no_default_route: !is_front_end && !one.has_default_route,
            own_gbit_per_s: one.gbit_per_s.map(|rate| rate as u64),
        }
    }
}

impl<'host> NetworkPorts<'host> {
    fn new(ports: &'host [&'host PortEvidence]) -> Option<Self> {
        let rail = ports.iter().max_by_key(|one| RailLikeness::of(one, ports))?;
        Some(Self { ports, rail })
    }

    fn kind_of(&self, one: &PortEvidence) -> PortKind {
        let is_like_a_rail = self.is_like_a_rail(one);
        // Rails that are all down may be faster than any port that is up.
        let is_slower = match self.rail.gbit_per_s {
            Some(rails) => one.gbit_per_s.is_some_and(|own| own < rails),
            None => self.twins(self.rail).count() > MOST_SIDE_PORTS,
        };
        let stands_apart = !is_like_a_rail || (is_slower && !self.rail.has_default_route);
        if one.card.model.is_none() {
            PortKind::Compute
        } else if self.is_on_front_end(one) && stands_apart {
            PortKind::FrontEnd
        } else if is_like_a_rail {
            PortKind::Compute
        } else if self.is_spare(one) {
            PortKind::Uncabled
        } else {
            PortKind::Storage
        }
    }

    /// A rail that has come up slowly still has the rails' model. One whose adapter was replaced
    /// may have another model, but has their rate and their number of ports.
    fn is_like_a_rail(&self, one: &PortEvidence) -> bool {
        let is_a_replacement = one.has_link_layer_of(self.rail)
            && one.gbit_per_s.is_some()
            && one.gbit_per_s == self.rail.gbit_per_s
            && one.ports_of_card(self.ports) == self.rail.ports_of_card(self.ports)
            && !one.has_default_route;
        one.is_twin_of(self.rail) || is_a_replacement
    }

    /// A second front-end port often has no address, as the backup in a bond or for later use.
    fn is_on_front_end(&self, one: &PortEvidence) -> bool {
        let is_idle = one.port.ethernet && one.port.is_active() && !one.port.has_routable_gid();
        let has_routed_twin = || self.twins(one).any(|twin| twin.has_default_route);
        one.has_default_route || (is_idle && !one.is_twin_of(self.rail) && has_routed_twin())
    }

    /// A rail's cable may have been pulled, so the port must also differ from the rails in two ways.
    fn is_spare(&self, one: &PortEvidence) -> bool {
        let is_unused = |one: &PortEvidence| one.cabling != Cabling::MayBeInUse;
        let differences = [
            !one.has_link_layer_of(self.rail),
            one.card.model != self.rail.card.model,
            self.ports.iter().any(|other| other.shares_card_with(one) && other.port.is_active()),
        ];
        is_unused(one)
            && differences.into_iter().filter(|&differs| differs).count() >= 2
            && self.twins(one).filter(|twin| is_unused(twin)).count() <= MOST_SIDE_PORTS
            && self.twins(self.rail).any(|rail| !rail.has_default_route && !is_unused(rail))
    }

    fn twins(&self, one: &PortEvidence) -> impl Iterator<Item = &PortEvidence<'host>> {
        self.ports.iter().copied().filter(move |other| other.is_twin_of(one))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::causes::made_up::{down, infiniband, roce};

    /// Each port is `LINK MODEL SLOT STATE [default|bare|halved]`. The state is a rate, or `dead`, `off` or
    /// `empty`. Returns the first letter of each port's kind.
    fn kinds(host: &str) -> String {
        let lines: Vec<Vec<_>> = host.split(", ").map(|line| line.split(' ').collect()).collect();
        let port = |words: &Vec<&str>| {
            let table = if words.contains(&"bare") { "e=fe80::1/64" } else { "e=10.0.0.1/24" };
            let port = if words[0] == "ib" { infiniband("d", "") } else { roce("d", table) };
            if words[3].parse::<f64>().is_ok() { port } else { down(port) }
        };
        let ports: Vec<_> = lines.iter().map(port).collect();
        let evidence = |(words, port): (&Vec<&str>, _)| PortEvidence {
            port,
            card: Card {
                model: Some(words[1].into()).filter(|model| model != "none"),
                slot: Some(words[2].into()),
                parent_slot: words.get(4).and_then(|word| word.strip_prefix("of=")).map(Into::into),
                ..Card::default()
            },
            gbit_per_s: words[3].parse().ok(),
            has_default_route: words.contains(&"default"),
            cabling: match words[3] {
                "off" => Cabling::SwitchedOff,
                "empty" => Cabling::NoCable,
                _ => Cabling::MayBeInUse,
            },
            unseen_siblings: usize::from(words.contains(&"halved")),
        };
        let all: Vec<_> = lines.iter().zip(&ports).map(evidence).collect();
        classify(&all).iter().map(|kind| &kind.name()[..1]).collect()
    }

    const RAILS: &str = "ib a 1.0 400, ib a 2.0 400, ib a 3.0 400";

    #[test]
    fn each_other_port_is_told_from_the_rails() {
        for (others, expected) in [
            ("ib b 7.0 200, eth b 7.1 100 default", "sf"),
            ("ib b 7.0 400, ib b 7.1 empty", "su"),
            ("ib b 7.0 400 halved", "s"),
            ("eth b 7.0 100 default, eth b 8.0 100 bare", "ff"),
            ("eth b 7.0 100 default, eth b 8.0 100", "fs"),
            ("eth b 7.0 off, eth b 7.1 empty", "uu"),
            ("eth a 1.1 off", "u"),
            ("ib MT_0000001121 5.0 100", "m"),
            ("ib v 1.2 400 of=1.0, ib v 9.2 100 of=9.0", "vs"),
            ("eth none 9.0 1 default", "c"),
        ] {
            assert_eq!(kinds(&format!("{RAILS}, {others}"))[3..], *expected, "{others}");
        }
    }

    #[test]
    fn a_faulty_rail_is_never_left_out() {
        for (rail, expected) in [
            ("ib a 4.0 200", "c"),
            ("ib a 4.0 dead", "c"),
            ("ib a 4.0 empty", "c"),
            ("ib a 4.0 400 default", "c"),
            ("ib new 4.0 400", "c"),
            ("ib new 4.0 empty", "s"),
            ("eth a 4.0 off", "s"),
            ("ib b 7.0 200, ib b 7.1 dead", "ss"),
        ] {
            assert_eq!(kinds(&format!("{RAILS}, {rail}"))[3..], *expected, "{rail}");
        }
    }

    #[test]
    fn the_rails_are_found_whatever_their_state() {
        for (host, expected) in [
            ("ib a 1.0 dead, ib a 2.0 dead, ib b 7.0 200, eth b 7.1 100 default", "ccsf"),
            ("ib a 1.0 100, eth b 7.0 100 default, eth b 7.1 100 default", "cff"),
            ("ib a 1.0 empty, eth b 7.0 100 default", "sc"),
            ("eth a 1.0 off, eth a 2.0 off, eth a 3.0 off, ib b 7.0 200", "sssc"),
            ("eth a 1.0 200 default, eth b 7.0 25", "cs"),
            ("eth a 1.0 100 default, eth a 1.1 100", "cc"),
            ("eth a 1.0 400, eth a 2.0 400, eth a 3.0 100 default", "ccf"),
            ("eth a 1.0 dead, eth a 2.0 dead, eth a 3.0 100 default", "ccf"),
            ("eth a 1.0 400 default, eth a 2.0 400 default, eth a 3.0 200 default", "ccc"),
        ] {
            assert_eq!(kinds(host), expected, "{host}");
        }
    }
}
