//! The command `ibv_pingpong mesh`.

mod advice;
mod baseline;
mod drain;
mod event;
pub mod events;
mod gpu_words;
mod head;
mod host_checks;
pub mod json;
mod lead;
mod limits;
mod load_words;
pub mod metrics;
mod monitor;
mod options;
mod outputs;
pub mod page;
pub mod provenance;
mod record;
pub mod report;
mod rules;
mod saved;
pub mod soak;
mod soak_summary;
mod spreadsheet;
pub mod summary;
mod suspect_line;
mod suspect_record;
mod switch_words;
pub mod terminal;
#[cfg(test)]
mod tests;
pub mod timeline;
mod verdict;
mod words;

use super::options::usage_error;
use crate::diagnosis::{Error, Result};
use crate::mesh::assessment::Verdict;
use crate::mesh::ranks::head::Ranks;
use crate::mesh::ranks::launcher::LauncherJob;
use crate::mesh::ranks::program::OwnProgram;
use crate::mesh::ranks::rank;
use crate::mesh::ranks::secret::Secret;
use crate::mesh::ranks::ssh::SshCommand;
use crate::mesh::references;
use crate::os::{self};
use crate::peer::Listener;
use head::Head;
use lead::{MeshOutcome, lead};
use options::Asked;
use std::ffi::OsString;
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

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

pub fn main(arguments: &[OsString]) -> Result<ExitCode> {
    let announce = |_: &Error| outputs::withdraw(arguments);
    let Some(asked) = Asked::read(arguments).inspect_err(announce)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let role = MeshRole::of(&asked).inspect_err(announce)?;
    // A launcher may end the job at the first non-zero status, so only the head's status gives the
    // verdict.
    let outcome = match role {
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
    outcome.inspect_err(announce)?.map_or(Ok(ExitCode::SUCCESS), MeshOutcome::report)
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
        let job = match LauncherJob::read(variable)? {
            Some(job) => Some(job),
            None => LauncherJob::of_service(
                variable,
                &asked.name.clone().unwrap_or_else(os::host_name),
            )?,
        };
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

fn lead_through_ssh(hosts: &[String], asked: &Asked) -> Result<Option<MeshOutcome>> {
    let ssh = SshCommand { words: asked.ssh.clone(), program: OwnProgram::this()? };
    let head = Head::open(asked)?;
    let hosts = if asked.only.is_empty() {
        hosts.to_vec()
    } else {
        references::check_names(&asked.only, hosts.iter().map(String::as_str))?;
        references::candidates(&asked.only, hosts)
    };
    lead(head, Ranks::through_ssh(&hosts, ssh, asked.setup.clone())?)
}

/// Runs the head under a launcher. The head's host also runs a rank, in another thread.
fn lead_job(
    job: LauncherJob,
    secret: Secret,
    name: String,
    asked: &Asked,
) -> Result<Option<MeshOutcome>> {
    let Asked { port, start_timeout, bind, .. } = *asked;
    let head = Head::open(asked);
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
    let head = head.inspect_err(|_| drop(ranks.wait_for_ranks(DISMISSAL_WAIT, |_| true)))?;
    lead(head, ranks)
}
