//! The head's files and rules, and the steps that every kind of run shares.

use super::monitor::MetricsServer;
use super::options::Asked;
use super::outputs::Outputs;
use super::provenance::Provenance;
use super::rules::Rules;
use super::terminal::ProgressLine;
use crate::diagnosis::{Error, Result};
use crate::mesh::fabric::{Fabric, Host};
use crate::mesh::ranks::dispatch::{Dispatcher, RunObserver};
use crate::mesh::ranks::head::{Member, Ranks};
use crate::mesh::references;
use crate::mesh::run::{Findings, run};
use crate::mesh::schedule::Scope;
use crate::mesh::thresholds::LinkLimits;
use crate::os::INTERRUPTED;
use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

/// The head opens and reads its files before the run, so that a bad path fails early.
pub struct Head<'asked> {
    pub asked: &'asked Asked,
    pub outputs: Outputs,
    rules: Rules,
    pub server: Option<MetricsServer>,
}

impl<'asked> Head<'asked> {
    pub fn open(asked: &'asked Asked) -> Result<Self> {
        let server = asked.listen.map(MetricsServer::listen).transpose()?;
        Ok(Self { asked, outputs: asked.outputs.open()?, rules: asked.rules.open()?, server })
    }

    pub fn gather(&self, ranks: &mut Ranks, progress: &mut ProgressLine) -> Result<()> {
        let only = &self.asked.only;
        ranks.wait_for_ranks(self.asked.start_timeout, |members| {
            let settled = members.iter().filter(|member| member.is_settled()).count();
            progress.show("hosts", settled, members.len());
            !INTERRUPTED.load(Relaxed) && !has_enough(only, members)
        })?;
        if !only.is_empty() {
            let hosts = ranks.hosts();
            references::check_names(only, hosts.iter().map(|host| &*host.name))?;
            let kept = references::choose(only, &hosts);
            let is_other = |host: &Host| !references::is_chosen(only, &host.name);
            let lacks_others =
                hosts.iter().any(is_other) && !kept.iter().any(|&host| is_other(&hosts[host]));
            Error::first_of([(
                lacks_others,
                "no other host has started, so --only has nothing to test against",
            )])?;
            ranks.keep_only(&kept);
        }
        let hosts = ranks.hosts();
        check_devices(&self.asked.setup.inspection.choice.named, &hosts)?;
        check_hosts_differ(&hosts)
    }

    pub fn apply_rules(
        &self,
        fabric: &mut Fabric,
        provenance: &mut Provenance,
    ) -> Result<LinkLimits> {
        let mut limits = self.asked.limits.clone();
        self.rules.apply(fabric, &mut limits, provenance)?;
        Ok(limits)
    }

    pub fn dispatcher<'run>(
        &self,
        fabric: &Fabric,
        ranks: &'run mut Ranks,
        observer: &'run mut dyn RunObserver,
    ) -> Dispatcher<'run> {
        Dispatcher::new(ranks, fabric, self.asked.setup.spec.longest(), &INTERRUPTED, observer)
    }

    /// Each pass takes other flows.
    pub fn scope(&self) -> Scope {
        let scope = self.asked.scope;
        Scope { flow_seed: scope.flow_seed.map(|_| fastrand::u16(..)), ..scope }
    }

    pub fn run_pass(
        &self,
        mut fabric: Fabric,
        ranks: &mut Ranks,
        provenance: &mut Provenance,
        observer: &mut dyn RunObserver,
    ) -> Result<Findings> {
        let limits = self.apply_rules(&mut fabric, provenance)?;
        let mut dispatcher = self.dispatcher(&fabric, ranks, observer);
        Ok(run(fabric, self.scope(), limits, &mut dispatcher))
    }
}

/// With `--only`, a host that is out of service must not hold up the run.
fn has_enough(only: &[String], members: &[Member]) -> bool {
    if only.is_empty() {
        return false;
    }
    let settled = || members.iter().filter(|member| member.is_settled());
    let chosen = settled().filter(|member| references::is_chosen(only, &member.host.name)).count();
    let ready = settled().filter(|member| member.host.absent.is_none()).count();
    chosen >= only.len() && ready >= chosen + 2 * references::wanted(only)
}

/// Refuses two ranks on one adapter, because no packet between them would cross a cable.
fn check_hosts_differ(hosts: &[Host]) -> Result<()> {
    let mut owners = HashMap::new();
    for (rank, host) in hosts.iter().enumerate() {
        for port in &host.inventory.ports {
            let Some(id) = &port.adapter_id else { continue };
            let first = *owners.entry(id).or_insert(rank);
            if first != rank {
                return Err(Error::rule(format!(
                    "{} and {} are one host, with the same {}; name each host once",
                    hosts[first].name, host.name, port.device
                )));
            }
        }
    }
    Ok(())
}

/// Refuses a device that no host has. A mistyped name would leave a rail out of a run that passes.
fn check_devices(devices: &[String], hosts: &[Host]) -> Result<()> {
    let present = || hosts.iter().filter(|host| host.absent.is_none());
    if present().next().is_none() {
        return Ok(());
    }
    let is_unknown = |at: &usize| present().all(|host| host.inventory.lacks.contains(at));
    match (0..devices.len()).find(is_unknown) {
        Some(at) => Err(Error::bad_value("-d", &devices[at], "a device that some host can open")),
        None => Ok(()),
    }
}
