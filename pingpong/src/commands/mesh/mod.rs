//! The command `ibv_pingpong mesh`.

mod advice;
mod baseline;
mod drain;
mod host_checks;
pub mod json;
mod load_words;
pub mod metrics;
mod options;
mod outputs;
pub mod page;
pub mod provenance;
mod record;
pub mod report;
mod rules;
mod saved;
mod spreadsheet;
pub mod summary;
mod suspect_line;
mod switch_words;
pub mod terminal;
#[cfg(test)]
mod tests;
mod verdict;
mod words;

use super::options::usage_error;
use crate::diagnosis::{Error, Result};
use crate::mesh::assessment::Verdict;
use crate::mesh::fabric::{Fabric, Host};
use crate::mesh::ranks::dispatch::Dispatcher;
use crate::mesh::ranks::head::Ranks;
use crate::mesh::ranks::launcher::LauncherJob;
use crate::mesh::ranks::rank;
use crate::mesh::ranks::secret::Secret;
use crate::mesh::ranks::system::system_error;
use crate::mesh::run;
use crate::os::{self, INTERRUPTED, InterruptGuard};
use crate::peer::Listener;
use options::Asked;
use outputs::Outputs;
use provenance::Provenance;
use rules::Rules;
use std::collections::HashMap;
use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;
use summary::Summary;
use terminal::ProgressLine;

/// How long a head that cannot run waits for its ranks, so that it can dismiss them.
const DISMISSAL_WAIT: Duration = Duration::from_secs(3);

/// The exit status of a mesh that has ended in an error.
pub const COULD_NOT_TEST: u8 = Verdict::Inconclusive as u8;

enum MeshRole<'asked> {
    HeadOfSsh(&'asked [String]),
    RankUnderSsh,
    /// Rank 0 under a launcher. `name` is this host's name.
    HeadOfJob {
        job: LauncherJob,
        secret: Secret,
        name: String,
    },
    Rank {
        job: LauncherJob,
        secret: Secret,
        head: String,
        name: String,
    },
}

/// The files that the head opens or reads before the run, so that a bad path fails early.
struct Files {
    outputs: Outputs,
    rules: Rules,
}

struct Tested {
    outputs: Outputs,
    findings: run::Findings,
    provenance: Provenance,
}

pub fn main(arguments: &[OsString]) -> Result<ExitCode> {
    let announce = |_: &Error| outputs::withdraw(arguments);
    let Some(asked) = Asked::read(arguments).inspect_err(announce)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let role = MeshRole::of(&asked).inspect_err(announce)?;
    // A launcher may end the job at the first non-zero status, so only the head's status gives the
    // verdict.
    let tested = match role {
        MeshRole::RankUnderSsh => {
            rank::run_under_ssh(host_checks::inventory)?;
            return Ok(ExitCode::SUCCESS);
        }
        MeshRole::Rank { job, secret, head, name } => {
            let head = (head.as_str(), asked.port);
            let wait = asked.start_timeout;
            rank::run_under_launcher(&job, &secret, head, name, wait, host_checks::inventory)?;
            return Ok(ExitCode::SUCCESS);
        }
        MeshRole::HeadOfSsh(hosts) => lead_through_ssh(hosts, &asked),
        MeshRole::HeadOfJob { job, secret, name } => lead_job(job, secret, name, &asked),
    };
    let Tested { outputs, findings, provenance } = tested.inspect_err(announce)?;
    outputs.finish(&Summary::of(&findings, provenance))
}

impl<'asked> MeshRole<'asked> {
    fn of(asked: &'asked Asked) -> Result<Self> {
        if asked.as_rank {
            return Ok(Self::RankUnderSsh);
        }
        if let Some(hosts) = &asked.hosts {
            return Ok(Self::HeadOfSsh(hosts));
        }
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let job = LauncherJob::read(variable)?;
        let job = job.ok_or_else(|| {
            usage_error("mesh", "start mesh with srun or mpirun, or give it --hosts")
        })?;
        let name = asked.name.clone().or(job.node.clone()).unwrap_or_else(os::host_name);
        let head = asked.head.clone().or_else(|| job.head_address());
        let head = head.ok_or_else(|| {
            usage_error("mesh", "this launcher does not name the host of rank 0; give --head")
        })?;
        let secret = Secret::of_job(variable)?;
        Ok(if job.rank > 0 {
            Self::Rank { job, secret, head, name }
        } else {
            Self::HeadOfJob { job, secret, name }
        })
    }
}

fn lead_through_ssh(hosts: &[String], asked: &Asked) -> Result<Tested> {
    let path = std::env::current_exe().map_err(system_error("find this program"))?;
    let path = path.to_str().and_then(|path| shlex::try_quote(path).ok());
    let path = path.ok_or_else(|| Error::rule("this program's path cannot be given to a shell"))?;
    let files = Files::open(asked)?;
    let command = format!("exec {path} mesh --rank");
    let ranks = Ranks::through_ssh(hosts, &asked.ssh, &command, asked.setup.clone())?;
    lead(ranks, asked, files)
}

/// Runs the head under a launcher. The head's host also runs a rank, in another thread.
fn lead_job(job: LauncherJob, secret: Secret, name: String, asked: &Asked) -> Result<Tested> {
    let Asked { port, start_timeout, bind, .. } = *asked;
    let files = Files::open(asked);
    let listener = Listener::bind(bind, port)?.into_socket();
    let mut ranks = Ranks::listening(&job, secret.clone(), listener, asked.setup.clone());
    let own = bind.map_or("127.0.0.1".into(), |address| address.to_string());
    thread::spawn(move || {
        rank::run_under_launcher(
            &job,
            &secret,
            (&own, port),
            name,
            start_timeout,
            host_checks::inventory,
        )
    });
    // The ranks get a moment to join and be dismissed, so that they do not wait for a head that has
    // given up.
    let files = files.inspect_err(|_| drop(ranks.wait_for_ranks(DISMISSAL_WAIT, |_| true)))?;
    lead(ranks, asked, files)
}

impl Files {
    fn open(asked: &Asked) -> Result<Self> {
        Ok(Self { outputs: asked.outputs.open()?, rules: asked.rules.open()? })
    }
}

fn lead(mut ranks: Ranks, asked: &Asked, Files { outputs, rules }: Files) -> Result<Tested> {
    // Launchers turn Ctrl-C into SIGTERM.
    let _interrupts = [libc::SIGINT, libc::SIGTERM].map(InterruptGuard::install);
    let mut progress = ProgressLine::default();
    let size = ranks.members.len();
    let hosts = ranks.wait_for_ranks(asked.start_timeout, |ready| {
        progress.show("hosts", ready, size);
        !INTERRUPTED.load(Relaxed)
    })?;
    check_devices(&asked.setup.inspection.choice.named, &hosts)?;
    check_hosts_differ(&hosts)?;
    let mut fabric = Fabric::new(hosts);
    let mut limits = asked.limits.clone();
    let mut provenance = Provenance {
        command: Some(asked.command.clone()),
        expect: asked.expect.clone(),
        inspection: asked.setup.inspection.clone(),
        ..Provenance::of_run_at(ranks.started_at)
    };
    rules.apply(&mut fabric, &mut limits, &mut provenance)?;
    let show = &mut |stage, done, total| progress.show(words::stage(stage), done, total);
    let longest = asked.setup.spec.longest();
    let mut dispatcher = Dispatcher::new(ranks, &fabric, longest, &INTERRUPTED, show);
    let findings = run::run(fabric, asked.scope, limits, &mut dispatcher);
    drop(dispatcher);
    progress.clear();
    Ok(Tested { outputs, findings, provenance })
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
