//! What follows from knowing the leaf of each port.

use crate::mesh::fabric::Fabric;
use crate::mesh::inventory::commonest;
use crate::mesh::schedule::PortId;
use crate::mesh::suspect::{Code, Suspect};
use crate::mesh::switches::{Switch, SwitchId};
use crate::mesh::topology::Part;
use std::collections::BTreeMap;

/// Two ports may have the same fault, or the same rail, by chance.
const LEAST_PORTS: usize = 3;

/// Returns, for each suspect port, its leaf if all ports of that leaf have the same fault.
pub fn faulty_leaves(
    fabric: &Fabric,
    suspects: &[Suspect],
) -> impl Fn(&Suspect) -> Option<SwitchId> + use<> {
    let mut ports = BTreeMap::<_, Vec<_>>::new();
    for suspect in suspects.iter().filter(|one| one.symptom.is_some() || one.code == Code::Down) {
        if let Part::Port(port) = suspect.part {
            ports.entry((fabric.switches.leaf_of(port), suspect.code)).or_default().push(port);
        }
    }
    let mut leaves = BTreeMap::new();
    for ((leaf, code), ports) in ports {
        let is_all = |&leaf: &SwitchId| {
            ports.len() >= LEAST_PORTS.max(fabric.switches.switch(leaf).ports.len())
        };
        if let Some(leaf) = leaf.filter(is_all) {
            leaves.extend(ports.into_iter().map(|port| ((Part::Port(port), code), leaf)));
        }
    }
    move |suspect| leaves.get(&(suspect.part.clone(), suspect.code)).copied()
}

/// Finds the ports on a leaf of another rail, where their own rail has leaves of its own. Spines
/// may carry their traffic, but a job that keeps to its rails is then slow.
pub fn miscabled(fabric: &Fabric) -> Vec<Suspect> {
    let is_most = |count: usize, all: usize| 4 * count >= 3 * all;
    let rail_of = |leaf: &Switch| {
        let (rail, count) = commonest(leaf.ports.iter().map(|&port| fabric.port(port).rail))?;
        (count >= LEAST_PORTS && is_most(count, leaf.ports.len())).then_some(rail)
    };
    let leaves = &fabric.switches.switches;
    let rails: Vec<_> = leaves.iter().map(rail_of).collect();
    // Other fabrics fill their leaves in any order, which may favour a rail by chance.
    let is_on_its_rail = |&port: &PortId| {
        fabric
            .switches
            .leaf_of(port)
            .is_some_and(|leaf| rails[leaf as usize] == Some(fabric.port(port).rail))
    };
    let placed: Vec<_> = leaves.iter().flat_map(|leaf| leaf.ports.clone()).collect();
    if !is_most(placed.iter().copied().filter(is_on_its_rail).count(), placed.len()) {
        return Vec::new();
    }
    let mut suspects = Vec::new();
    for (leaf, &rail) in leaves.iter().zip(&rails).filter(|(_, rail)| rail.is_some()) {
        for &port in &leaf.ports {
            let own = Some(fabric.port(port).rail);
            if own != rail && rails.contains(&own) {
                suspects.push(Suspect {
                    reaches: rail,
                    ..Suspect::new(Part::Port(port), Code::Miscabled, Vec::new())
                });
            }
        }
    }
    suspects
}
