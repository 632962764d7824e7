//! Joins the suspects that are one fault, but were found separately for each symptom and rail.

use super::leaves;
use super::marks::Analysis;
use crate::mesh::fabric::Fabric;
use crate::mesh::samples::LinkId;
use crate::mesh::schedule::PortId;
use crate::mesh::suspect::{Code, Suspect, Symptom};
use crate::mesh::topology::Part;
use std::collections::{BTreeMap, BTreeSet};

pub fn into_faults(analysis: &Analysis, suspects: Vec<Suspect>) -> Vec<Suspect> {
    let mut suspects = join(suspects, |suspect| Some(suspect.part.clone()), |_| {});
    drop_side_effects(analysis, &mut suspects);
    let suspects = join_hosts(analysis.fabric, suspects);
    let faulty_leaf = leaves::faulty_leaves(analysis.fabric, &suspects);
    let suspects = join(suspects, &faulty_leaf, |all| {
        if let Some(leaf) = faulty_leaf(&all[0]) {
            all[0].part = Part::Switch(leaf);
            all[0].alternatives.clear();
        }
    });
    let suspects = join_leaves(analysis.fabric, suspects);
    let mut suspects = join_groups(suspects);
    for suspect in &mut suspects {
        suspect.links.sort_unstable();
        suspect.links.dedup();
        trace_cable(analysis, suspect);
    }
    for port in leaves::miscabled(analysis.fabric) {
        if !suspects.iter().any(|known| (&known.part, known.code) == (&port.part, port.code)) {
            suspects.push(port);
        }
    }
    suspects
}

/// Joins the suspects that have the same code and `key`. `rename` sees each such set, and may
/// change the first suspect, which then absorbs the others.
fn join<K: Ord>(
    suspects: Vec<Suspect>,
    key: impl Fn(&Suspect) -> Option<K>,
    rename: impl Fn(&mut [Suspect]),
) -> Vec<Suspect> {
    let mut joined = Vec::new();
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for suspect in suspects {
        match key(&suspect) {
            Some(key) => alike.entry((suspect.code, key)).or_default().push(suspect),
            None => joined.push(suspect),
        }
    }
    for mut all in alike.into_values() {
        rename(&mut all);
        let mut first = all.remove(0);
        for other in all {
            first.absorb(other);
        }
        joined.push(first);
    }
    joined
}

/// Drops a link or a rail whose bad links all end at a port with the same fault.
fn drop_side_effects(analysis: &Analysis, suspects: &mut Vec<Suspect>) {
    let mut faulty = BTreeSet::new();
    for suspect in &*suspects {
        if let Part::Port(port) = suspect.part {
            faulty.insert((port, suspect.code));
        }
    }
    suspects.retain(|suspect| {
        let is_accounted_for = |&link: &LinkId| {
            analysis
                .samples
                .link(link)
                .ends
                .iter()
                .any(|&end| faulty.contains(&(end, suspect.code)))
        };
        matches!(suspect.part, Part::Port(_))
            || suspect.symptom.is_none()
            || !suspect.links.iter().all(is_accounted_for)
    });
}

/// Blames a host if it has several ports, and tests show the same fault on all of them.
fn join_hosts(fabric: &Fabric, suspects: Vec<Suspect>) -> Vec<Suspect> {
    // A link stands for its two hosts if either port may be at fault, as in a mesh of two hosts.
    let hosts_of = |suspect: &Suspect| {
        let fits = |port: &PortId| suspect.alternatives.contains(&Part::Port(*port));
        let ports = match &suspect.part {
            Part::Port(port) if suspect.symptom.is_some() => &[*port][..],
            Part::Link(ends) if ends.iter().all(fits) => ends,
            _ => return None,
        };
        Some(ports.iter().map(|&port| fabric.port(port).host).collect::<Vec<_>>())
    };
    let mut usable = vec![0; fabric.hosts.len()];
    for port in fabric.port_ids().filter(|&port| fabric.is_usable(port)) {
        usable[fabric.port(port).host] += 1;
    }
    let mut faulty = BTreeMap::<_, usize>::new();
    for suspect in &suspects {
        *faulty.entry((hosts_of(suspect), suspect.code)).or_default() += 1;
    }
    let faulty_hosts = |suspect: &Suspect| {
        let count = faulty[&(hosts_of(suspect), suspect.code)];
        hosts_of(suspect).filter(|hosts| count > 1 && count >= usable[hosts[0]])
    };
    join(suspects, faulty_hosts, |all| {
        let mut hosts: Vec<_> = hosts_of(&all[0]).into_iter().flatten().map(Part::Host).collect();
        all[0].part = hosts.remove(0);
        all[0].alternatives = hosts;
    })
}

/// Blames the rail if groups with the same symptom cover most of it, because the fault then lies
/// between the groups. Such groups are not behind their peers either: a path through a spine is
/// just slower than a path within a leaf.
fn join_leaves(fabric: &Fabric, mut suspects: Vec<Suspect>) -> Vec<Suspect> {
    let rail_of = |suspect: &Suspect| match &suspect.part {
        Part::Group { rails, .. } => Some((rails[0], suspect.symptom)),
        _ => None,
    };
    let mut alike = BTreeMap::<_, (usize, BTreeSet<_>)>::new();
    for suspect in &suspects {
        let Some(key) = rail_of(suspect) else { continue };
        let (groups, ports) = alike.entry(key).or_default();
        *groups += 1;
        let parts = suspect.alternatives.iter().chain([&suspect.part]);
        ports.extend(parts.filter(|part| part.has_an_inside()).flat_map(|part| part.ports(fabric)));
    }
    alike.retain(|&(rail, _), (_, ports)| 2 * ports.len() > fabric.rails[rail].len());
    let groups_like = |suspect: &Suspect| Some(alike.get(&rail_of(suspect)?)?.0);
    suspects
        .retain(|one| groups_like(one).is_none() || !one.symptom.is_some_and(Symptom::is_by_peers));
    let faulty_rail =
        |suspect: &Suspect| if groups_like(suspect)? > 1 { rail_of(suspect) } else { None };
    join(suspects, faulty_rail, |all| {
        if let Some((rail, _)) = rail_of(&all[0]) {
            all[0].part = Part::Rails([rail; 2]);
            all[0].alternatives.clear();
        }
    })
}

/// Joins the groups that have the same hosts on several rails.
fn join_groups(suspects: Vec<Suspect>) -> Vec<Suspect> {
    let hosts_of = |suspect: &Suspect| match &suspect.part {
        Part::Group { hosts, .. } => Some(hosts.clone()),
        _ => None,
    };
    join(suspects, hosts_of, |all| {
        let mut all_rails = BTreeSet::new();
        for suspect in &*all {
            if let Part::Group { rails, .. } = &suspect.part {
                all_rails.extend(rails.iter().copied());
            }
        }
        let first = &mut all[0];
        for part in first.alternatives.iter_mut().chain([&mut first.part]) {
            if let Part::Group { rails, .. } = part {
                *rails = all_rails.iter().copied().collect();
            }
        }
    })
}

/// Marks a port as miscabled if it reaches another rail, but no port of its own rail.
fn trace_cable(analysis: &Analysis, suspect: &mut Suspect) {
    if suspect.code != Code::Unreachable || suspect.tally.good > 0 {
        return;
    }
    let mut traces = analysis.samples.traces.iter();
    if let Some(trace) =
        traces.find(|one| one.reached && suspect.part.holds(analysis.fabric, one.port))
    {
        suspect.code = Code::Miscabled;
        suspect.reaches = Some(trace.rail);
        suspect.alternatives.clear();
    }
}
