//! The hosts that may be taken out of service without a person's second look.

use super::record::SuspectRecord;
use crate::mesh::inventory::HostProblem;
use crate::mesh::outages;
use crate::mesh::run::Findings;
use crate::mesh::schedule::PortId;
use crate::mesh::suspect::{Code, Suspect};
use crate::mesh::topology::Part;
use std::collections::{BTreeMap, BTreeSet};

/// Returns the hosts that the suspect blames for certain.
pub fn blamed_hosts(findings: &Findings, suspect: &Suspect) -> Vec<usize> {
    let fabric = &findings.fabric;
    let host_of = |part: &Part| match *part {
        Part::Port(port) => Some(fabric.port(port).host),
        Part::Host(host) => Some(host),
        _ => None,
    };
    let is_only_a_problem = suspect.links.is_empty() && !suspect.problems.is_empty();
    let is_about_the_file = |problem: &HostProblem| problem.code == HostProblem::TOPOLOGY_DIFFERS;
    let lacks_its_retests =
        (suspect.symptom.is_some() || suspect.is_of_gpu) && findings.cutoff.is_some();
    if lacks_its_retests || is_only_a_problem && suspect.problems.iter().all(is_about_the_file) {
        return Vec::new();
    }
    let is_an_outage = matches!(suspect.code, Code::Down | Code::Flap);
    let may_be_shared = |port| outages::may_be_shared(fabric, port, findings.seconds.into());
    if is_an_outage && suspect.part.ports(fabric).into_iter().all(may_be_shared) {
        return Vec::new();
    }
    if suspect.is_of_gpu && is_on_most_hosts_gpus(findings, suspect.code) {
        return Vec::new();
    }
    let mut hosts = match &suspect.part {
        // What most hosts have is the site's setting, and draining them would stop the cluster.
        Part::Group { hosts, .. } if is_only_a_problem && 2 * hosts.len() < fabric.hosts.len() => {
            hosts.clone()
        }
        part => {
            let is_alone = |host: &usize| {
                suspect.alternatives.iter().all(|other| host_of(other) == Some(*host))
            };
            host_of(part).filter(is_alone).into_iter().collect()
        }
    };
    // A rank may be absent because of ssh or the launcher.
    hosts.retain(|&host| fabric.hosts[host].absent.is_none());
    hosts
}

/// A fault of half the hosts' GPUs is their design or the site's setting.
fn is_on_most_hosts_gpus(findings: &Findings, code: Code) -> bool {
    let Findings { fabric, inference, .. } = findings;
    let hosts_of = |ports: Vec<PortId>| {
        ports.into_iter().map(|port| fabric.port(port).host).collect::<BTreeSet<_>>().len()
    };
    let alike = inference.suspects.iter().filter(|one| one.is_of_gpu && one.code == code);
    let faulty = hosts_of(alike.flat_map(|one| one.part.ports(fabric)).collect());
    faulty > 1 && 2 * faulty >= hosts_of(inference.gpus.keys().copied().collect())
}

/// Returns a line for each host, with its most severe fault as the reason.
pub fn list<'run>(records: impl IntoIterator<Item = &'run SuspectRecord>) -> String {
    let mut reasons = BTreeMap::new();
    for record in records {
        for host in &record.blamed_hosts {
            let without_user = host.rsplit('@').next().unwrap_or(host);
            reasons.entry(without_user).or_insert(&record.text);
        }
    }
    reasons.into_iter().map(|(host, reason)| format!("{host}\t{reason}\n")).collect()
}
