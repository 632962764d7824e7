//! Where each port of the run is plugged in, by the files, LLDP and Slurm.

use super::fabric::Fabric;
use super::inventory::{HostProblem, PortFacts, Severity};
use super::schedule::PortId;
use super::switches::known::{Forwarding, KnownCables, LeafOfPort};
use super::topology_file::{CableEnd, TopologyFile};
use crate::facts::Plug;
use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

impl Fabric {
    /// Also gives a problem to each host that differs from the file.
    pub fn learn_cables(&mut self, file: &TopologyFile) {
        self.known_cables = find(self, file);
    }
}

fn find(fabric: &mut Fabric, file: &TopologyFile) -> KnownCables {
    let index = FileIndex::new(file);
    let mut known = KnownCables { leaves: HashMap::new(), ..of_switches(file) };
    let mut problems = Vec::new();
    let is_in_file = |id| {
        fabric
            .facts(id)
            .is_some_and(|facts| index.cable_of(&fabric.host_of(id).name, facts).is_some())
    };
    let has_any = fabric.port_ids().any(is_in_file);
    for id in fabric.port_ids() {
        let Some(facts) = fabric.facts(id) else { continue };
        let host = fabric.host_of(id);
        let listed = index.cable_of(&host.name, facts);
        let is_listed = listed.is_some() || file.cables.is_empty();
        let mut difference = listed.and_then(|cable| difference(facts, cable));
        if !is_listed && facts.down.is_none() {
            let but = if has_any {
                ""
            } else {
                ", and neither is any other port; check its columns and names"
            };
            difference = Some(format!("is not in the topology file{but}"));
        }
        problems.extend(difference.map(|text| (id, text)));
        if let (Some([own, _]), Some(forwarding)) = (listed, &mut known.forwarding) {
            if own.lid == Some(facts.lid) {
                forwarding.lids.insert(id, facts.lid);
            }
        }
        // LLDP is the freshest. Slurm's leaf is that of the host, and so of only one of its rails.
        let leaf = match (&facts.neighbour, listed, &host.inventory.slurm_leaf) {
            (Some(plug), ..) => Some((plug.clone(), true)),
            (_, Some([own, switch]), _) => Some((plug_of(switch), own.port.is_some())),
            (_, _, Some(switch)) => Some((Plug { switch: switch.clone(), port: None }, false)),
            _ => None,
        };
        if let Some((plug, is_of_the_port)) = leaf {
            let has_other_rails = fabric.rails.len() > 1 || host.inventory.has_several_devices;
            let rail = (!is_of_the_port && has_other_rails).then_some(fabric.port(id).rail);
            known.leaves.insert(id, LeafOfPort { plug, beside_on_rail: rail });
        }
    }
    for (port, text) in problems {
        add_problem(fabric, port, &text);
    }
    known
}

fn add_problem(fabric: &mut Fabric, port: PortId, text: &str) {
    let Some(facts) = fabric.facts(port) else { return };
    let text = format!("{} {text}", facts.name());
    let problem = HostProblem::new(HostProblem::TOPOLOGY_DIFFERS, Some(&facts.device), text);
    let host = fabric.port(port).host;
    fabric.hosts[host].inventory.problems.push(problem.with(Severity::FaultIfStrict));
}

fn difference(facts: &PortFacts, [own, switch]: [&CableEnd; 2]) -> Option<String> {
    let seen = facts
        .neighbour
        .as_ref()
        .filter(|seen| own.port.is_some() && short(&seen.switch) != short(&switch.name));
    if let Some(seen) = seen {
        return Some(format!(
            "is on {} by LLDP, but the topology file says {}",
            seen.switch, switch.name
        ));
    }
    let is_stale = facts.down.is_none() && own.lid.is_some_and(|lid| lid != facts.lid);
    is_stale.then(|| "has another LID than in the topology file, so no route to it is known".into())
}

fn plug_of(end: &CableEnd) -> Plug {
    Plug { switch: end.name.clone(), port: end.port.clone() }
}

fn of_switches(file: &TopologyFile) -> KnownCables {
    let mut known = KnownCables::default();
    let mut neighbours = HashMap::<_, HashMap<_, _>>::new();
    for [one, other] in &file.cables {
        for [own, peer] in [[one, other], [other, one]] {
            known
                .addresses
                .extend(own.address.map(|address| (address, [plug_of(own), plug_of(peer)])));
            if !file.forwarding.is_empty() && own.guid.is_none() && peer.guid.is_none() {
                let port = own.port.clone().unwrap_or_default();
                neighbours.entry(own.name.clone()).or_default().insert(port, plug_of(peer));
            }
        }
    }
    let named = |(guid, table): (_, &HashMap<_, _>)| {
        Some((file.switch_names.get(guid)?.clone(), table.clone()))
    };
    let tables: HashMap<_, _> = file.forwarding.iter().filter_map(named).collect();
    known.forwarding =
        (!tables.is_empty()).then_some(Forwarding { tables, neighbours, lids: HashMap::new() });
    known
}

/// Returns a name without its user, its domain and its case.
pub fn short(name: &str) -> String {
    let name = name.rsplit('@').next().unwrap_or(name);
    let is_address = name.parse::<IpAddr>().is_ok();
    if is_address { name } else { name.split('.').next().unwrap_or(name) }.to_lowercase()
}

/// Each cable in both orders, by the name and by the GUID of its first end.
struct FileIndex<'file> {
    by_name: HashMap<String, Vec<[&'file CableEnd; 2]>>,
    by_guid: HashMap<u64, [&'file CableEnd; 2]>,
}

impl<'file> FileIndex<'file> {
    fn new(file: &'file TopologyFile) -> Self {
        let mut index = Self { by_name: HashMap::new(), by_guid: HashMap::new() };
        for cable @ [own, _] in
            file.cables.iter().flat_map(|[one, other]| [[one, other], [other, one]])
        {
            index.by_name.entry(short(&own.name)).or_default().push(cable);
            index.by_guid.extend(own.guid.map(|guid| (guid, cable)));
        }
        index
    }

    /// Returns `None` too if the file puts the port on several switches.
    fn cable_of(&self, host: &str, facts: &PortFacts) -> Option<[&'file CableEnd; 2]> {
        if let Some(&cable) = facts.guid.and_then(|guid| self.by_guid.get(&guid)) {
            return Some(cable);
        }
        let is_its = |[own, _]: &&[&CableEnd; 2]| match &own.port {
            Some(port) => *port == facts.name() || Some(port) == facts.interface.as_ref(),
            None => true,
        };
        let cables: Vec<_> = self.by_name.get(&short(host))?.iter().filter(is_its).collect();
        let switches: BTreeSet<_> = cables.iter().map(|[_, switch]| &switch.name).collect();
        if switches.len() == 1 { Some(*cables[0]) } else { None }
    }
}
