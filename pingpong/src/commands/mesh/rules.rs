//! The options and files that say what a fabric should be like, besides its limits.

use super::baseline::Baseline;
use super::provenance::Provenance;
use crate::commands::{files, options};
use crate::diagnosis::{Error, Result};
use crate::mesh::fabric::Fabric;
use crate::mesh::inventory::{HostProblem, Severity};
use crate::mesh::thresholds::{LinkLimits, MinBandwidth};
use crate::mesh::topology_file::TopologyFile;
use getopts::Matches;
use std::collections::BTreeSet;
use std::path::PathBuf;

const MAX_TOPOLOGY_BYTES: u64 = 512 << 20;

pub struct RuleOptions {
    strict: bool,
    ignored: Vec<String>,
    baseline: Option<PathBuf>,
    topology: Vec<String>,
}

pub struct Rules {
    strict: bool,
    ignored: Vec<String>,
    baseline: Option<Baseline>,
    topology: TopologyFile,
}

impl RuleOptions {
    pub fn read(matches: &Matches) -> Self {
        Self {
            strict: matches.opt_present("strict"),
            ignored: options::list(matches, "ignore"),
            baseline: options::last(matches, "baseline").map(Into::into),
            topology: matches.opt_strs("topology"),
        }
    }

    pub fn open(&self) -> Result<Rules> {
        Ok(Rules {
            strict: self.strict,
            ignored: self.ignored.clone(),
            baseline: self.baseline.as_deref().map(Baseline::read).transpose()?,
            topology: read_topology(&self.topology)?,
        })
    }
}

impl Rules {
    pub fn apply(
        &self,
        fabric: &mut Fabric,
        limits: &mut LinkLimits,
        provenance: &mut Provenance,
    ) -> Result<()> {
        check_share(fabric, limits)?;
        if let Some(baseline) = &self.baseline {
            forget(fabric, HostProblem::ONLY_IN_BASELINE);
            limits.baseline = baseline.clone().apply(fabric, &provenance.inspection)?;
            if !provenance.only.is_empty() {
                fabric.left_out.clear();
            }
        }
        if !self.topology.cables.is_empty() {
            forget(fabric, HostProblem::TOPOLOGY_DIFFERS);
            fabric.learn_cables(&self.topology);
        }
        provenance.strict |= self.strict;
        if provenance.strict {
            make_strict(fabric);
        }
        provenance.ignored.extend(ignore_problems(fabric, &self.ignored));
        Ok(())
    }
}

/// Removes what an earlier file has said of a saved run.
fn forget(fabric: &mut Fabric, code: &str) {
    ignore_problems(fabric, &[code.into()]);
}

fn make_strict(fabric: &mut Fabric) {
    for problem in fabric.hosts.iter_mut().flat_map(|host| &mut host.inventory.problems) {
        if problem.severity == Severity::FaultIfStrict {
            problem.severity = Severity::Fault;
        }
    }
}

/// Removes the problems that have one of the `codes`, and returns the codes that some host had.
fn ignore_problems(fabric: &mut Fabric, codes: &[String]) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for host in &mut fabric.hosts {
        host.inventory.problems.retain(|problem| {
            let is_ignored = codes.contains(&problem.code);
            if is_ignored {
                found.insert(problem.code.clone());
            }
            !is_ignored
        });
    }
    found
}

fn check_share(fabric: &Fabric, limits: &LinkLimits) -> Result<()> {
    let is_unrated = |&port: &_| fabric.is_usable(port) && fabric.capacity(port).is_none();
    match (limits.min_bandwidth, fabric.port_ids().find(is_unrated)) {
        (Some(MinBandwidth::Share(_)), Some(port)) => Err(Error::rule(format!(
            "--min-bw is a percentage, but a port of {} is a software device or reports no link \
             rate; give a rate such as 10G",
            fabric.host_of(port).name
        ))),
        _ => Ok(()),
    }
}

fn read_topology(paths: &[String]) -> Result<TopologyFile> {
    let mut file = TopologyFile::default();
    for path in paths {
        file.add(path, &files::read_text("a topology file", path.as_ref(), MAX_TOPOLOGY_BYTES)?)?;
    }
    if file.cables.is_empty() && !paths.is_empty() {
        return Err(Error::rule(
            "forwarding tables need the output of ibnetdiscover in another --topology",
        ));
    }
    Ok(file)
}
