//! The faults that hosts report about themselves, and that need no test.

use super::marks::Analysis;
use crate::causes::counters::{CounterKind, most_of_kind};
use crate::mesh::fabric::Fabric;
use crate::mesh::inventory::HostProblem;
use crate::mesh::outages;
use crate::mesh::samples::{LinkId, Test, TestKind};
use crate::mesh::schedule::PortId;
use crate::mesh::suspect::{Code, Suspect};
use crate::mesh::topology::Part;
use std::collections::{BTreeMap, BTreeSet};

/// Finds the ports that are absent or down, have been down, or count physical errors.
pub fn by_ports(analysis: &Analysis) -> Vec<Suspect> {
    let Analysis { fabric, samples, limits, .. } = analysis;
    let mut suspects = missing(analysis);
    let is_up = |&port: &PortId| fabric.facts(port).is_some_and(|facts| facts.down.is_none());
    for port in fabric.port_ids().filter(is_up) {
        let history = &fabric.port(port).history;
        let errors = most_of_kind(&history.counters, CounterKind::PhysicalError);
        let code = if history.times_down() > 0 {
            Code::Flap
        } else if errors as f64 > limits.max_loss * history.packets as f64 {
            Code::Errors
        } else {
            continue;
        };
        suspects.push(Suspect::new(Part::Port(port), code, samples.links_of(port).collect()));
    }
    join_shared_flaps(fabric, suspects)
}

/// The ports of a rail that have flapped together become one suspect.
fn join_shared_flaps(fabric: &Fabric, all: Vec<Suspect>) -> Vec<Suspect> {
    let mut suspects = Vec::new();
    let mut of_rails = BTreeMap::<_, Vec<_>>::new();
    for suspect in all {
        match suspect.part {
            Part::Port(port) if suspect.code == Code::Flap && outages::is_shared(fabric, port) => {
                of_rails.entry(fabric.port(port).rail).or_default().push((port, suspect));
            }
            _ => suspects.push(suspect),
        }
    }
    for (rail, flaps) in of_rails {
        let part = match flaps[..] {
            [(port, _)] => Part::Port(port),
            _ if flaps.len() == fabric.rails[rail].len() => Part::Rails([rail; 2]),
            _ => {
                let hosts = flaps.iter().map(|&(port, _)| fabric.port(port).host).collect();
                Part::Group { hosts, rails: vec![rail] }
            }
        };
        let links = flaps.into_iter().flat_map(|(_, suspect)| suspect.links).collect();
        suspects.push(Suspect::new(part, Code::Flap, links));
    }
    suspects
}

/// Returns, for each link, whether it ends at one of the `suspects` that was down, and whether it
/// ends at any of them.
pub fn links_of(
    Analysis { fabric, samples, .. }: &Analysis,
    suspects: &[Suspect],
) -> [Vec<bool>; 2] {
    let mut was_down = vec![false; samples.links.len()];
    let mut is_blamed = was_down.clone();
    for suspect in suspects {
        for link in suspect.part.ports(fabric).into_iter().flat_map(|port| samples.links_of(port)) {
            was_down[link as usize] |= suspect.code != Code::Errors;
            is_blamed[link as usize] = true;
        }
    }
    [was_down, is_blamed]
}

fn missing_code(fabric: &Fabric, port: PortId) -> Option<Code> {
    match fabric.facts(port) {
        Some(facts) if fabric.host_of(port).absent.is_none() => {
            facts.down.is_some().then_some(Code::Down)
        }
        _ => Some(Code::Absent),
    }
}

/// Returns, for each port that is absent or down, the largest part that has the same fault.
fn missing_parts(fabric: &Fabric) -> Vec<Option<(Code, Part)>> {
    let code_of = |port: PortId| missing_code(fabric, port);
    let mut of_hosts = vec![Vec::new(); fabric.hosts.len()];
    for port in fabric.port_ids() {
        of_hosts[fabric.port(port).host].push(port);
    }
    let is_rail_down = |ports: &Vec<PortId>| {
        let codes = || ports.iter().map(|&port| code_of(port));
        codes().all(|code| code.is_some())
            && codes().filter(|&code| code == Some(Code::Down)).count() > 1
    };
    let down_rails: Vec<_> = fabric.rails.iter().map(is_rail_down).collect();
    let part_for = |id: PortId, code| {
        let port = fabric.port(id);
        let siblings = &of_hosts[port.host];
        let on_live_rails =
            || siblings.iter().filter(|&&other| !down_rails[fabric.port(other).rail]);
        match code {
            Code::Down if down_rails[port.rail] => Part::Rails([port.rail; 2]),
            Code::Down
                if on_live_rails().count() > 1
                    && on_live_rails().all(|&other| code_of(other) == Some(code)) =>
            {
                Part::Host(port.host)
            }
            Code::Absent if siblings.iter().all(|&other| code_of(other) == Some(code)) => {
                Part::Host(port.host)
            }
            _ => Part::Port(id),
        }
    };
    fabric.port_ids().map(|id| code_of(id).map(|code| (code, part_for(id, code)))).collect()
}

/// Finds the absent and down parts. Each explains its links that have no test or an unfinished one.
fn missing(analysis: &Analysis) -> Vec<Suspect> {
    let Analysis { fabric, samples, .. } = analysis;
    let missing_by_port = missing_parts(fabric);
    let absent = fabric.hosts.iter().enumerate().filter(|(_, host)| host.absent.is_some());
    let absent = absent.map(|(host, _)| (Code::Absent, Part::Host(host)));
    let mut found: BTreeMap<_, BTreeSet<LinkId>> = missing_by_port
        .iter()
        .flatten()
        .cloned()
        .chain(absent)
        .map(|key| (key, [].into()))
        .collect();
    if found.is_empty() {
        return Vec::new();
    }
    let untested = (0..).zip(&samples.links).filter(|(_, link)| link.tests == 0).map(|(id, _)| id);
    let is_unfinished =
        |test: &&Test| test.kind != TestKind::Probe && test.samples[1].mbit_per_s.is_none();
    let unfinished = samples.tests.iter().filter(is_unfinished);
    for link in untested.chain(unfinished.map(|test| test.link)) {
        let ends = samples.link(link).ends;
        if let Some(missing_part) =
            ends.iter().find_map(|&end| missing_by_port[end as usize].as_ref())
        {
            found.entry(missing_part.clone()).or_default().insert(link);
        }
    }
    let suspect = |((code, part), links): (_, BTreeSet<_>)| {
        Suspect::new(part, code, links.into_iter().collect())
    };
    found.into_iter().map(suspect).collect()
}

/// Attaches each host problem to the suspect for its port or its host. Any other problem becomes a
/// new suspect, which covers all hosts that have the problem.
pub fn add_problems(fabric: &Fabric, suspects: &mut Vec<Suspect>) {
    let mut by_part = BTreeMap::new();
    for (at, suspect) in suspects.iter().enumerate() {
        by_part.entry(suspect.part.clone()).or_insert(at);
    }
    let mut by_device = BTreeMap::<_, Vec<_>>::new();
    for port in fabric.port_ids() {
        if let Some(facts) = fabric.facts(port) {
            by_device.entry((fabric.port(port).host, &facts.device)).or_default().push(port);
        }
    }
    let mut others = BTreeMap::<_, (&HostProblem, Vec<_>)>::new();
    for (host, own) in fabric.hosts.iter().enumerate() {
        for problem in own.inventory.problems.iter().filter(|problem| problem.is_fault()) {
            let ports = problem.device.as_ref().and_then(|device| by_device.get(&(host, device)));
            let part = match ports.map(Vec::as_slice) {
                Some(&[port]) => Part::Port(port),
                _ => Part::Host(host),
            };
            match by_part.get(&part).or(by_part.get(&Part::Host(host))) {
                Some(&at) => suspects[at].problems.push(problem.clone()),
                None => {
                    others.entry(&problem.problem).or_insert((problem, vec![])).1.push((host, part))
                }
            }
        }
    }
    for (problem, owners) in others.into_values() {
        let is_missing =
            [HostProblem::RARE_RAIL, HostProblem::ONLY_IN_BASELINE].contains(&&*problem.code);
        let code = if is_missing { Code::Absent } else { Code::Misconfigured };
        let suspect = Suspect::new(part_of_all(fabric, owners), code, Vec::new());
        suspects.push(Suspect { problems: vec![problem.clone()], ..suspect });
    }
}

/// Returns one part that covers all `owners`. Each owner is a host, with its part that has the
/// problem.
fn part_of_all(fabric: &Fabric, mut owners: Vec<(usize, Part)>) -> Part {
    if owners.len() == 1 {
        return owners.remove(0).1;
    }
    let rail_of = |(_, part): &(usize, Part)| match part {
        Part::Port(port) => Some(fabric.port(*port).rail),
        _ => None,
    };
    let rails: BTreeSet<_> = owners.iter().filter_map(rail_of).collect();
    let hosts: BTreeSet<_> = owners.iter().map(|(host, _)| *host).collect();
    Part::Group { hosts: hosts.into_iter().collect(), rails: rails.into_iter().collect() }
}
