//! The hosts, their ports and rails, and what is known of each link between them.

use super::inventory::{Inventory, PortFacts, Problem, oddities};
use super::link::Link;
use super::rails;
use super::schedule::PortId;

#[derive(Clone, Default)]
pub struct Host {
    pub name: String,
    /// Why it takes no part, or no more.
    pub absent: Option<String>,
    pub inventory: Inventory,
}

pub struct Port {
    pub host: usize,
    pub rail: usize,
    /// In its host's inventory. `None` stands in for a port that the host should have had.
    pub position: Option<usize>,
}

#[derive(Default)]
pub struct Fabric {
    pub hosts: Vec<Host>,
    pub ports: Vec<Port>,
    /// Each has two ports or more, in the order of their hosts.
    pub rails: Vec<Vec<PortId>>,
    pub links: Vec<Link>,
    /// Why links could not be tested, as they refer to it.
    pub excuses: Vec<String>,
    /// How many ports a baseline has that the hosts of this run lack.
    pub vanished: usize,
    /// Remarks on hosts that are not in this run, by their names.
    pub left_out: Vec<(String, Problem)>,
}

impl Fabric {
    pub fn new(hosts: Vec<Host>) -> Self {
        let found =
            rails::find(&Vec::from_iter(hosts.iter().map(|host| &host.inventory.ports[..])));
        let present = hosts.iter().filter(|host| !host.inventory.ports.is_empty()).count();
        let mut fabric = Self { hosts, ..Self::default() };
        for rail in found {
            let is_usual = 2 * rail.iter().flatten().count() >= present;
            // One adapter may have a name in `-d` for each kind of host, so only the count tells.
            let lacks = |host: usize| fabric.hosts[host].inventory.lacks.len();
            let least = (0..rail.len()).filter(|&host| rail[host].is_some()).map(lacks).min();
            let belongs = |&(host, position): &(usize, Option<usize>)| {
                is_usual || position.is_some() || Some(lacks(host)) > least
            };
            let members = Vec::from_iter(rail.into_iter().enumerate().filter(belongs));
            let is_rare = !is_usual && members.iter().all(|(_, position)| position.is_some());
            let first = fabric.ports.len();
            fabric.add_rail(members);
            for port in (first..fabric.ports.len()).filter(|_| is_rare) {
                fabric.remark(port as PortId, "rare_rail", "is on a rail that most hosts lack");
            }
        }
        fabric
    }

    fn add_rail(&mut self, members: Vec<(usize, Option<usize>)>) {
        let real =
            Vec::from_iter(members.iter().filter_map(|&(host, position)| Some((host, position?))));
        let facts =
            Vec::from_iter(real.iter().map(|&(host, at)| &self.hosts[host].inventory.ports[at]));
        let problems = if let [_] = members[..] {
            let state = if facts[0].down.is_some() { "is down and " } else { "" };
            let name = facts[0].name();
            let problem =
                format!("{name} {state}has no peer on any other host, and was not tested");
            vec![(0, Problem { code: "no_peer".into(), problem })]
        } else {
            let (rail, first) = (self.rails.len(), self.ports.len() as PortId);
            self.ports.extend(members.iter().map(|&(host, position)| Port {
                host,
                rail,
                position,
            }));
            self.rails.push(Vec::from_iter(first..self.ports.len() as PortId));
            oddities(&facts)
        };
        for (at, problem) in problems {
            self.hosts[real[at].0].inventory.problems.push(problem);
        }
    }

    /// `text` follows the port's name.
    pub fn remark(&mut self, port: PortId, code: &str, text: &str) {
        let Some(name) = self.facts(port).map(PortFacts::name) else { return };
        let (host, problem) = (self.port(port).host, format!("{name} {text}"));
        self.hosts[host].inventory.problems.push(Problem { code: code.into(), problem });
    }

    /// Each with its host's name.
    pub fn problems(&self) -> impl Iterator<Item = (&String, &Problem)> {
        let own = self
            .hosts
            .iter()
            .flat_map(|host| host.inventory.problems.iter().map(|one| (&host.name, one)));
        own.chain(self.left_out.iter().map(|(name, one)| (name, one)))
    }

    pub fn port(&self, id: PortId) -> &Port {
        &self.ports[id as usize]
    }

    pub fn host_of(&self, id: PortId) -> &Host {
        &self.hosts[self.port(id).host]
    }

    pub fn facts(&self, id: PortId) -> Option<&PortFacts> {
        Some(&self.host_of(id).inventory.ports[self.port(id).position?])
    }

    /// For a port that is missing, its like on that host which has the other kind of link.
    pub fn in_other_mode(&self, id: PortId) -> Option<&PortFacts> {
        let Port { host, rail, .. } = *self.port(id);
        let members = |rail: usize| self.rails[rail].iter().filter_map(|&port| self.facts(port));
        let is_like = |own: &PortFacts, other: &PortFacts| {
            let is_same =
                own.device == other.device || own.slot.is_some() && own.slot == other.slot;
            is_same && own.number == other.number && own.ethernet != other.ethernet
        };
        // It may have moved up to the name of an adapter that has dropped off the bus.
        let is_at_home = |at: usize| {
            let mut own =
                self.ports.iter().filter(|port| (port.host, port.position) == (host, Some(at)));
            own.any(|port| 2 * members(port.rail).count() > self.hosts.len())
        };
        let ports = self.hosts[host].inventory.ports.iter().enumerate();
        let mut alike = ports.filter(|(_, own)| members(rail).any(|other| is_like(own, other)));
        alike.find(|&(at, _)| !is_at_home(at)).map(|(_, own)| own)
    }

    pub fn is_usable(&self, id: PortId) -> bool {
        self.host_of(id).absent.is_none()
            && self.facts(id).is_some_and(|facts| facts.down.is_none())
    }

    /// The lesser first.
    pub fn rails_of(&self, link: &Link) -> [usize; 2] {
        let [near, far] = link.ends.map(|end| self.port(end).rail);
        [near.min(far), near.max(far)]
    }

    /// Returns its number. Past a limit they all get the last one's.
    pub fn excuse(&mut self, text: &str) -> u16 {
        const MAX_EXCUSES: usize = 1000;
        let text =
            if self.excuses.len() < MAX_EXCUSES { text } else { "one of very many failures" };
        let known = self.excuses.iter().position(|known| known == text);
        known.unwrap_or_else(|| {
            self.excuses.push(text.into());
            self.excuses.len() - 1
        }) as u16
    }
}
