//! The hosts against which `--only` tests the chosen ones.

use super::fabric::Host;
use super::inventory::{HostProblem, commonest};
use super::known_cables::short;
use crate::diagnosis::{Error, Result};
use std::cmp::Reverse;
use std::collections::HashSet;

/// This many tell a fault of a chosen port from a fault of a path, and give a usual speed.
const REFERENCES: usize = 8;

/// The references must outnumber the chosen hosts, since the majority says what is usual.
pub fn wanted(only: &[String]) -> usize {
    REFERENCES.max(only.len() + 1)
}

pub fn is_chosen(only: &[String], host: &str) -> bool {
    only.iter().any(|name| short(name) == short(host))
}

/// Refuses a name that is no host's.
pub fn check_names<'hosts>(
    only: &[String],
    hosts: impl Iterator<Item = &'hosts str>,
) -> Result<()> {
    let known: HashSet<_> = hosts.map(short).collect();
    match only.iter().find(|name| !known.contains(&short(name))) {
        Some(name) => Err(Error::bad_value("--only", name, "one of the mesh's hosts")),
        None => Ok(()),
    }
}

/// Returns the hosts on which to start a rank. Some of the others may be out of service, so there
/// are spares.
pub fn candidates(only: &[String], hosts: &[String]) -> Vec<String> {
    let (mut kept, others): (Vec<_>, Vec<_>) =
        (0..hosts.len()).partition(|&host| is_chosen(only, &hosts[host]));
    kept.extend(spread(&others, 3 * wanted(only)));
    kept.sort_unstable();
    kept.into_iter().map(|host| hosts[host].clone()).collect()
}

/// Returns the chosen hosts and their references, in order. Those are the other hosts that are in
/// the best state.
pub fn choose(only: &[String], hosts: &[Host]) -> Vec<usize> {
    let (mut kept, mut others): (Vec<_>, Vec<_>) =
        (0..hosts.len()).partition(|&host| is_chosen(only, &hosts[host].name));
    others.retain(|&host| hosts[host].absent.is_none());
    let state = |&host: &usize| {
        let inventory = &hosts[host].inventory;
        let active = inventory.ports.iter().filter(|port| port.down.is_none()).count();
        (active, inventory.problems.iter().any(HostProblem::is_fault))
    };
    // The usual number of active ports counts, because a host may have more than the others need.
    let usual = commonest(others.iter().map(|host| Reverse(state(host).0)));
    let usual = usual.map_or(0, |(Reverse(active), _)| active);
    let all_have_faults = others.iter().all(|host| state(host).1);
    let is_fit = |host: &usize| state(host).0 >= usual && (all_have_faults || !state(host).1);
    if others.iter().any(is_fit) {
        others.retain(is_fit);
    }
    kept.extend(spread(&others, wanted(only)));
    kept.sort_unstable();
    kept
}

/// Hosts that are far apart in the list are likely to be on different leaves.
fn spread(hosts: &[usize], most: usize) -> impl Iterator<Item = usize> {
    let count = hosts.len().min(most);
    (0..count).map(move |step| hosts[step * hosts.len() / count])
}

#[test]
fn the_references_are_few_healthy_and_far_apart() {
    let mut hosts = super::made_up::fabric(66, 2).hosts;
    hosts[0].absent = Some("gone".into());
    hosts[1].inventory.ports[1].down = Some("down".into());
    hosts[2].inventory.problems.push(HostProblem::new("odd", None, "odd"));
    hosts[40].absent = Some("gone".into());
    let only = ["root@GPU40.site".to_owned()];
    assert_eq!(choose(&only, &hosts), [3, 10, 18, 26, 34, 40, 42, 50, 58]);
    let names: Vec<_> = (0..2000).map(|host| format!("gpu{host}")).collect();
    assert_eq!(candidates(&only, &names).len(), 25);
    assert_eq!(candidates(&only, &names[38..42]), names[38..42]);
}
