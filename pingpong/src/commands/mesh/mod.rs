//! `ibv_pingpong mesh`

mod baseline;
mod checkup;
pub mod json;
pub mod metrics;
mod options;
pub mod page;
pub mod summary;
pub mod terminal;
#[cfg(test)]
mod tests;
mod words;

use super::arguments::usage_error;
use super::files;
use super::output::print;
use crate::diagnosis::{Error, Result};
use crate::mesh::fabric::{Fabric, Host};
use crate::mesh::ranks::crew::Crew;
use crate::mesh::ranks::dispatch::Dispatcher;
use crate::mesh::ranks::launcher::Job;
use crate::mesh::ranks::rank;
use crate::mesh::run::{self, Findings};
use crate::os::{self, INTERRUPTED, InterruptGuard};
use crate::peer::Listener;
use baseline::Baseline;
use options::Asked;
use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;
use terminal::Progress;

const LAST_CALL: Duration = Duration::from_secs(3);

pub fn main(arguments: &[OsString]) -> Result<ExitCode> {
    let Some(asked) = Asked::read(arguments)? else { return Ok(ExitCode::SUCCESS) };
    if asked.as_rank {
        return rank::answer_head(checkup::inventory).map(|()| ExitCode::SUCCESS);
    }
    let Some(hosts) = &asked.hosts else { return join_job(asked) };
    let path = std::env::current_exe().map_err(rank::system("find this program"))?;
    let path = path.to_str().and_then(|path| shlex::try_quote(path).ok());
    let path = path.ok_or_else(|| Error::rule("this program's path cannot be given to a shell"))?;
    let baseline = prepare(&asked)?;
    let launch = (&asked.ssh[..], &*format!("exec {path} mesh --rank"));
    lead(Crew::through_ssh(hosts, launch, asked.devices.clone(), asked.regimen)?, &asked, baseline)
}

fn join_job(asked: Asked) -> Result<ExitCode> {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let job = Job::read(variable)?;
    let job =
        job.ok_or_else(|| usage_error("start mesh with srun or mpirun, or give it --hosts"))?;
    let name = asked.name.clone().or(variable("SLURMD_NODENAME").filter(|_| job.by_slurm));
    let (name, port, wait) = (name.unwrap_or_else(os::host_name), asked.port, asked.start_timeout);
    let head = asked.head.clone().or(job.head.clone());
    let head =
        head.ok_or_else(|| usage_error("this launcher does not tell rank 0's host; give --head"))?;
    // A launcher may end the job at the first status that is not 0, so only the head gives the verdict.
    if job.rank > 0 {
        return rank::call_head(&job, (&head, port), name, wait, checkup::inventory)
            .map(|()| ExitCode::SUCCESS);
    }
    let listener = Listener::bind(asked.bind, port)?.into_socket();
    let mut crew = Crew::listening(&job, listener, asked.devices.clone(), asked.regimen)?;
    let own = asked.bind.map_or("127.0.0.1".into(), |address| address.to_string());
    thread::spawn(move || rank::call_head(&job, (&own, port), name, wait, checkup::inventory));
    // Ranks that have come are dismissed, and do not wait for a head that has given up.
    let baseline = prepare(&asked).inspect_err(|_| drop(crew.muster(LAST_CALL, |_| true)))?;
    lead(crew, &asked, baseline)
}

/// What would otherwise fail only after the run.
fn prepare(asked: &Asked) -> Result<Option<Baseline>> {
    asked
        .report
        .iter()
        .chain(&asked.prometheus)
        .try_for_each(|path| files::check_writable(path))?;
    asked.baseline.as_deref().map(Baseline::read).transpose()
}

fn lead(mut crew: Crew, asked: &Asked, baseline: Option<Baseline>) -> Result<ExitCode> {
    // Launchers turn Ctrl-C into SIGTERM.
    let _interrupts = [libc::SIGINT, libc::SIGTERM].map(InterruptGuard::install);
    let (mut progress, size) = (Progress::default(), crew.members.len());
    let hosts = crew.muster(asked.start_timeout, |ready| {
        progress.show("hosts", ready, size);
        !INTERRUPTED.load(Relaxed)
    })?;
    check_devices(&asked.devices, &hosts)?;
    let (mut fabric, mut criteria) = (Fabric::new(hosts), asked.criteria.clone());
    if let Some(baseline) = baseline {
        criteria.baseline = baseline.apply(&mut fabric, &asked.devices)?;
    }
    let show = &mut |stage, done, total| progress.show(words::stage(stage), done, total);
    let mut dispatcher = Dispatcher::new(crew, asked.regimen.longest(), &INTERRUPTED, show);
    let findings = run::run(fabric, asked.scope, criteria, &mut dispatcher);
    drop(dispatcher);
    progress.clear();
    report(&findings, asked)?;
    Ok(if findings.pass() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// A mistyped name would leave a rail out of a run that passes.
fn check_devices(devices: &[String], hosts: &[Host]) -> Result<()> {
    let present = || hosts.iter().filter(|host| host.absent.is_none());
    let is_unknown = |at: &usize| present().all(|host| host.inventory.lacks.contains(at));
    match (0..devices.len()).find(is_unknown).filter(|_| present().count() > 0) {
        Some(at) => Err(Error::bad_value("-d", &devices[at], "a device that some host can open")),
        None => Ok(()),
    }
}

fn report(findings: &Findings, asked: &Asked) -> Result<()> {
    let summary = summary::Summary::of(findings);
    if asked.json {
        json::write(&summary, print);
    } else {
        print(terminal::text(&summary, terminal::Screen::of_output()));
    }
    let page =
        asked.report.iter().map(|path| files::replace(path, |out| page::write(&summary, out)));
    let metrics = asked.prometheus.iter().map(|path| metrics::of(&summary).write(path));
    Vec::from_iter(page.chain(metrics)).into_iter().collect()
}
