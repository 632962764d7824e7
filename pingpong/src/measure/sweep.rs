//! A test on a negotiated path, as both its client and its server run it: the proof of the
//! client's address, and then one trial for each size.

use super::recorder::Recorder;
use super::runner::TestRunner;
use super::trial::Trial;
use super::{MemoryBudget, Report, TestSpec, address_proof};
use crate::diagnosis::{Error, Result};
use crate::os;
use crate::peer::Peer;
use crate::run::{Role, Supervisor};

#[derive(PartialEq, Eq)]
pub enum SweepEnd {
    /// This side has run its last trial, and the leader has yet to say `bye`.
    LastTrial,
    /// The leader has said `bye` in place of the next trial.
    Bye,
}

/// Only a server of several clients has a `budget`.
pub fn run(
    runner: &mut TestRunner,
    spec: &TestSpec,
    role: Role,
    budget: Option<&MemoryBudget>,
    recorder: &mut Recorder<impl Report>,
) -> Result<SweepEnd> {
    recorder.set_path(runner, spec)?;
    recorder.pin(&runner.local)?;
    spec.validate(runner.path.protocol)?;
    recorder.note_way_to_gpu(&runner.local, &runner.adapter().name())?;
    address_proof::run(runner, spec, role, recorder)?;

    let trials: Vec<Trial> =
        spec.sizes.iter().map(|&size| runner.trial(spec, size, role)).collect();
    runner.make_room_for(spec.threads);
    check_cores(&trials[0])?;
    let bytes = trials.iter().map(Trial::memory_bytes).max().unwrap_or(0);
    let _reservation = budget.map(|budget| budget.reserve(bytes)).transpose()?;
    for trial in &trials {
        recorder.begin_row(trial.setup(), runner.path.local_end());
        let Some(mut result) = runner.run(trial, recorder)? else { return Ok(SweepEnd::Bye) };
        recorder.stop_counting();
        if result.failure.is_none() {
            let limit = runner.stall_limit(trial);
            result.failure = recorder.swap_counters(runner.channel, limit).err();
        } else {
            recorder.swap_counters_after_failure(runner.channel);
        }
        recorder.add_row(trial.setup(), result)?;
        // A follower that is cancelled asks its leader to stop, and follows until then.
        let is_stopped = recorder.has_cancelled() || runner.channel.control.asks_to_stop();
        if role == Role::Leader && is_stopped {
            break;
        }
    }
    Ok(SweepEnd::LastTrial)
}

/// Threads that poll on one core would measure the scheduler, and not the link.
fn check_cores(trial: &Trial) -> Result<()> {
    let threads = trial.spec.threads;
    let cores = os::usable_cores();
    if trial.is_idle() || trial.settings.events || cores >= threads as usize {
        return Ok(());
    }
    Err(Error::rule(format!(
        "--threads {threads} needs as many cores, and this side may use {cores}; \
         give fewer threads or -e, and no --cpu"
    )))
}
