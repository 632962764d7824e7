//! The hosts, their ports and rails, and what has happened to each port.

use super::cables::{self, DirectCables, HostPort};
use super::history::{Change, ChangeKind, History};
use super::inventory::{HostInventory, HostProblem, PortFacts, Severity, commonest};
use super::rails::{self, Rail};
use super::samples::Samples;
use super::schedule::{PortId, PortPair};
use super::switches::known::KnownCables;
use super::switches::{SwitchMap, traced};
use super::thresholds::LinkLimits;
use super::topology_file::TopologyFile;
use super::{left_out, oddities};
use crate::causes::counters::{self};
use crate::diagnosis::Counters;
use crate::facts::{Engine, Plug, PortKind, card_of};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashMap};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    /// The reason why the host never joined the run, or has left it.
    pub absent: Option<String>,
    pub inventory: HostInventory,
}

#[derive(Serialize, Deserialize)]
pub struct FabricPort {
    pub host: usize,
    pub rail: usize,
    /// The port's index in its host's inventory, or `None` for a port that the host should have but
    /// lacks.
    pub position: Option<usize>,
    pub history: History,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Fabric {
    pub hosts: Vec<Host>,
    pub ports: Vec<FabricPort>,
    /// The ports of each rail, in the order of their hosts. A rail has at least two ports.
    pub rails: Vec<Vec<PortId>>,
    /// How many of the first rails are compute rails. Only those are tested against each other.
    pub compute_rails: usize,
    /// The number by which reports call each rail. It is the same whichever rails a run has.
    pub rail_numbers: Vec<usize>,
    /// The hosts of a baseline that are not in this run.
    pub left_out: Vec<String>,
    pub known_cables: KnownCables,
    #[serde(skip)]
    pub switches: SwitchMap,
    /// What has happened, and has not yet been told.
    #[serde(skip)]
    pub changes: Vec<Change>,
}

impl Fabric {
    pub fn new(hosts: Vec<Host>) -> Self {
        let inventories: Vec<_> = hosts.iter().map(|host| &host.inventory.ports[..]).collect();
        let with_kind = |rail: Rail| (left_out::kind_of(&rail, &inventories), rail);
        let mut found: Vec<_> = rails::find(&inventories).into_iter().map(with_kind).collect();
        found.sort_by_key(|(kind, _)| *kind);
        let (tested, others): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|(kind, _)| kind.why_left_out().is_none());
        let ports: Vec<_> = tested.iter().flat_map(|(_, rail)| host_ports(rail)).collect();
        let direct = cables::find(&inventories, &ports);

        let mut fabric = Self { hosts, ..Self::default() };
        match direct {
            Some(direct) => fabric.add_cables(direct),
            None => fabric.add_rails(&tested),
        }
        fabric.rail_numbers = fabric.number_rails();
        for (kind, rail) in others {
            for (host, at) in host_ports(&rail) {
                let HostInventory { ports, problems, .. } = &mut fabric.hosts[host].inventory;
                // A problem of a port that is not tested does not count.
                if ports.iter().filter(|port| port.device == ports[at].device).count() == 1 {
                    problems.retain(|problem| problem.device.as_ref() != Some(&ports[at].device));
                }
                problems.extend(
                    kind.why_left_out().map(|why| HostProblem::left_out(&ports[at].name(), why)),
                );
            }
        }
        fabric.learn_cables(&TopologyFile::default());
        fabric
    }

    /// Hosts that are not alike may not agree on distinct numbers, and their rails are then counted.
    fn number_rails(&self) -> Vec<usize> {
        let usual = |rail: &Vec<PortId>| {
            let ordinals = rail.iter().filter_map(|&port| self.facts(port)?.ordinal);
            commonest(ordinals).map(|(ordinal, _)| ordinal)
        };
        let numbers: Vec<_> = self.rails.iter().filter_map(usual).collect();
        let distinct: BTreeSet<_> = numbers.iter().collect();
        if distinct.len() == self.rails.len() { numbers } else { (0..self.rails.len()).collect() }
    }

    /// Returns whether the port's host may hold it back unseen, in a link's test. A thread that
    /// polls an adapter cannot tell work from waiting, so its CPU time says nothing.
    pub fn is_host_bound(&self, port: PortId, limits: &LinkLimits) -> bool {
        limits.writes.have_threads
            || self.is_hardware(port) && limits.writes.are_verified
            || self.is_host_bound_under_load(port, limits)
    }

    /// The same for a load, which verifies nothing and has one thread for each stream. Sends of one
    /// packet depend on the receiver's CPU.
    pub fn is_host_bound_under_load(&self, port: PortId, limits: &LinkLimits) -> bool {
        let writes = self.facts(port).is_some_and(|facts| facts.writes);
        self.is_hardware(port) && (limits.writes.are_small || !writes)
    }

    pub fn rail_number_of(&self, port: PortId) -> usize {
        self.rail_numbers[self.port(port).rail]
    }

    /// Each cable becomes a rail of two ports.
    fn add_cables(&mut self, DirectCables { cables, unpaired }: DirectCables) {
        let text =
            "the hosts are cabled directly, so each cable is a rail, and no other path is tested";
        for host in self.hosts.iter_mut().filter(|host| host.absent.is_none()) {
            host.inventory
                .problems
                .push(HostProblem::new("direct_cables", None, text).with(Severity::Note));
        }
        for mut ends in cables {
            ends.sort_unstable();
            self.add_rail(ends.into_iter().map(|(host, at)| (host, Some(at))));
        }
        for (host, at) in unpaired {
            let HostInventory { ports, problems, .. } = &mut self.hosts[host].inventory;
            let alone = || {
                format!(
                    "{} is in no other host's subnet, so its cable is not tested",
                    ports[at].name()
                )
            };
            let text = ports[at].down.clone().unwrap_or_else(alone);
            problems.push(HostProblem::new("unpaired_port", Some(&ports[at].device), text));
        }
    }

    fn add_rails(&mut self, found: &[(PortKind, Rail)]) {
        let present = self.hosts.iter().filter(|host| !host.inventory.ports.is_empty()).count();
        let is_usual = |rail: &Rail| 2 * rail.iter().flatten().count() >= present;
        let has_usual_rails =
            |host: usize| found.iter().all(|(_, rail)| !is_usual(rail) || rail[host].is_some());
        for (kind, rail) in found {
            // `-d` may name one adapter differently for each kind of host, so only the number of
            // names that a host lacks is meaningful.
            let lacks = |host: usize| self.hosts[host].inventory.lacks.len();
            let owners: Vec<_> = (0..rail.len()).filter(|&host| rail[host].is_some()).collect();
            let least = owners.iter().map(|&host| lacks(host)).min();
            let most_have_it = is_usual(rail);
            let should_have_it =
                |&host: &usize| most_have_it || rail[host].is_some() || Some(lacks(host)) > least;
            let members: Vec<_> = (0..rail.len()).filter(should_have_it).collect();
            // If the host also lacks a usual rail, its port is probably misplaced and not an extra
            // one.
            if members == owners && owners.iter().any(|&host| has_usual_rails(host)) {
                self.note_rare_rail(rail, &owners);
            }
            if members.len() > 1 {
                self.add_rail(members.into_iter().map(|host| (host, rail[host])));
                self.compute_rails += usize::from(kind.is_compute());
            }
        }
    }

    fn note_rare_rail(&mut self, rail: &Rail, owners: &[usize]) {
        let first = &self.hosts[owners[0]];
        let Some(position) = rail[owners[0]] else { return };
        let name = first.inventory.ports[position].name();
        let text = match owners.len() - 1 {
            0 => format!("{name} is missing; only {} has it", first.name),
            others => format!("{name} is missing; only {} and {others} more have it", first.name),
        };
        for (host, position) in self.hosts.iter_mut().zip(rail) {
            if position.is_none() && !host.inventory.ports.is_empty() {
                host.inventory.problems.push(HostProblem::new(HostProblem::RARE_RAIL, None, &text));
            }
        }
    }

    /// Adds a rail. Each member is a host, with the index of its port if it has one.
    pub fn add_rail(&mut self, members: impl Iterator<Item = (usize, Option<usize>)>) {
        let rail = self.rails.len();
        let first = self.ports.len() as PortId;
        for (host, position) in members {
            let mut history = History::default();
            if position.is_some_and(|at| self.hosts[host].inventory.ports[at].down.is_some()) {
                history.went_down(None);
            }
            self.ports.push(FabricPort { host, rail, position, history });
        }
        self.rails.push((first..self.ports.len() as PortId).collect());
        let real = self.rails[rail].iter().filter_map(|&id| Some((id, self.facts(id)?)));
        let (ids, facts): (Vec<_>, Vec<_>) = real.unzip();
        for (at, problem) in oddities::find(&facts) {
            let host = self.port(ids[at]).host;
            let problems = &mut self.hosts[host].inventory.problems;
            // The host may have found the same by comparing its own ports.
            if !problems
                .iter()
                .any(|own| (&own.code, &own.device) == (&problem.code, &problem.device))
            {
                problems.push(problem);
            }
        }
    }

    /// Records that the port has gone down or come up. `facts` describe its new state.
    pub fn change_port(&mut self, id: PortId, at_s: f64, facts: &PortFacts) {
        let FabricPort { host, position: Some(position), history, .. } =
            &mut self.ports[id as usize]
        else {
            return;
        };
        if facts.down.is_some() {
            history.went_down(Some(at_s))
        } else {
            history.came_up(at_s)
        }
        let known = &mut self.hosts[*host].inventory.ports[*position];
        *known = facts.clone().with_place_of(known);
        let kind =
            if facts.down.is_some() { ChangeKind::PortDown(id) } else { ChangeKind::PortUp(id) };
        self.changes.push(Change { at_s, kind });
    }

    /// Returns what names the port in every fabric of these hosts: its host and its own name.
    pub fn lasting_name(&self, port: PortId) -> Option<(usize, String)> {
        Some((self.port(port).host, self.facts(port)?.name()))
    }

    /// Puts the outages of an `earlier` fabric before those of this one, which was made at `now_s`.
    pub fn inherit_outages(&mut self, earlier: &Self, now_s: f64) {
        let was_down = |&id: &PortId| !earlier.port(id).history.outages.is_empty();
        let named = |id| Some((earlier.lasting_name(id)?, &earlier.port(id).history));
        let histories: HashMap<_, _> =
            earlier.port_ids().filter(was_down).filter_map(named).collect();
        for id in self.port_ids() {
            let before = self.lasting_name(id).and_then(|name| histories.get(&name).copied());
            let own = &mut self.ports[id as usize].history;
            let later = std::mem::replace(own, before.cloned().unwrap_or_default());
            own.resume(&later, now_s);
        }
    }

    pub fn map_switches(&mut self, samples: &Samples) {
        self.switches = traced::learn(samples);
        self.known_cables.add_to(&mut self.switches, samples);
    }

    /// Returns the switch port into which the port is plugged, unless traces say otherwise.
    pub fn plug_of(&self, port: PortId) -> Option<&Plug> {
        let leaf = self.known_cables.leaves.get(&port)?;
        let is_trusted =
            leaf.beside_on_rail.is_none() && !self.switches.disputed.contains_key(&port);
        is_trusted.then_some(&leaf.plug)
    }

    pub fn add_counters(&mut self, id: PortId, grown: &Counters) {
        let totals = &mut self.ports[id as usize].history.counters;
        // Only known counters are kept, so that a rank cannot flood the head's memory or terminal.
        for (name, &count) in grown.iter().filter(|(name, _)| counters::kind(name).is_some()) {
            let total = totals.entry(name.clone()).or_default();
            *total = total.saturating_add(count);
        }
    }

    pub fn port_ids(&self) -> std::ops::Range<PortId> {
        0..self.ports.len() as PortId
    }

    pub fn port(&self, id: PortId) -> &FabricPort {
        &self.ports[id as usize]
    }

    pub fn host_of(&self, id: PortId) -> &Host {
        &self.hosts[self.port(id).host]
    }

    pub fn facts(&self, id: PortId) -> Option<&PortFacts> {
        Some(&self.host_of(id).inventory.ports[self.port(id).position?])
    }

    pub fn is_hardware(&self, id: PortId) -> bool {
        self.facts(id).is_some_and(|facts| facts.engine == Engine::Hardware)
    }

    /// Returns the lower of a hardware port's data rate and its share of the PCIe link, in Mbit/s.
    /// The ports of one adapter are tested at the same time, so they share the PCIe link.
    pub fn capacity(&self, id: PortId) -> Option<f32> {
        let facts = self.facts(id)?;
        if facts.engine != Engine::Hardware {
            return facts.paced_gbit_per_s.map(|rate| rate as f32 * 1e3);
        }
        let card = |port: &PortFacts| card_of(port.slot.as_ref()?).map(String::from);
        let ports = self.host_of(id).inventory.ports.iter();
        let sharing = ports.filter(|other| other.down.is_none() && card(other) == card(facts));
        let pcie = facts.pcie_gbit_per_s.map(|total| total / sharing.count().max(1) as f64);
        // InfiniBand reports its signalling rate. Up to QDR, 8b/10b encoding takes a fifth of it.
        let reported = facts.gbit_per_s?.max(facts.bond_gbit_per_s.unwrap_or(0.0));
        let line = if !facts.ethernet && reported <= 40.0 { 0.8 * reported } else { reported };
        let gbit_per_s = line.min(pcie.unwrap_or(f64::INFINITY));
        (gbit_per_s > 0.0).then_some(gbit_per_s as f32 * 1e3)
    }

    /// For a missing port, finds the matching port of that host that has the other link layer.
    pub fn with_other_link_layer(&self, id: PortId) -> Option<&PortFacts> {
        let FabricPort { host, rail, .. } = *self.port(id);
        let members = |rail: usize| self.rails[rail].iter().filter_map(|&port| self.facts(port));
        let is_like = |own: &PortFacts, other: &PortFacts| {
            let is_same =
                own.device == other.device || own.slot.is_some() && own.slot == other.slot;
            is_same && own.number == other.number && own.ethernet != other.ethernet
        };
        // A port that belongs to another rail may have taken over the name of a missing adapter.
        let is_on_own_rail = |at: usize| {
            let mut own =
                self.ports.iter().filter(|port| (port.host, port.position) == (host, Some(at)));
            own.any(|port| 2 * members(port.rail).count() > self.hosts.len())
        };
        let ports = self.hosts[host].inventory.ports.iter().enumerate();
        let mut alike = ports.filter(|(_, own)| members(rail).any(|other| is_like(own, other)));
        alike.find(|&(at, _)| !is_on_own_rail(at)).map(|(_, own)| own)
    }

    pub fn is_usable(&self, id: PortId) -> bool {
        self.host_of(id).absent.is_none()
            && self.facts(id).is_some_and(|facts| facts.down.is_none())
    }

    pub fn are_usable(&self, ends: PortPair) -> bool {
        ends.iter().all(|&end| self.is_usable(end))
    }

    /// Returns whether the flow label may choose the path between the two ports, as it does on RoCE.
    pub fn has_flows(&self, ends: PortPair) -> bool {
        ends.iter().all(|&end| self.facts(end).is_some_and(|facts| facts.ethernet && facts.ud))
    }

    /// Returns whether packets between the two ports go through a gateway.
    pub fn is_routed(&self, ends: PortPair) -> bool {
        let [Some(near), Some(far)] = ends.map(|end| self.facts(end)) else { return false };
        near.gateway.is_some() && near.subnet != far.subnet
    }

    /// Returns the rails of the two ports, with the lower number first.
    pub fn rails_of(&self, ends: PortPair) -> [usize; 2] {
        let [near, far] = ends.map(|end| self.port(end).rail);
        [near.min(far), near.max(far)]
    }
}

fn host_ports(rail: &Rail) -> impl Iterator<Item = HostPort> {
    rail.iter().enumerate().filter_map(|(host, at)| Some((host, (*at)?)))
}

#[test]
fn the_ports_of_one_adapter_share_its_pcie_link() {
    let mut hosts = super::made_up::fabric(2, 3).hosts;
    for (port, slot) in hosts[0].inventory.ports.iter_mut().zip(["1a:00.0", "1a:00.1", "5e:00.0"]) {
        port.slot = Some(slot.into());
        port.pcie_gbit_per_s = Some(504.0);
    }
    hosts[1].inventory.ports[0].engine = Engine::Kernel;
    let fabric = Fabric::new(hosts);
    let capacities = [0, 2, 4, 1].map(|port| fabric.capacity(port));
    assert_eq!(capacities, [Some(252e3), Some(252e3), Some(400e3), None]);
}

#[test]
fn a_bond_can_carry_what_its_members_do() {
    let mut hosts = super::made_up::fabric(2, 1).hosts;
    hosts[0].inventory.ports[0].bond_gbit_per_s = Some(800.0);
    assert_eq!(Fabric::new(hosts).capacity(0), Some(800e3));
}
