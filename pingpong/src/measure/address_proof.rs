//! Before a test, the client proves its RDMA address, so that no server can be aimed at a third host.

use super::recorder::Recorder;
use super::runner::{ConnectedQps, TestRunner};
use super::traffic::TrialResult;
use super::trial::Trial;
use super::{Report, TestSpec};
use crate::diagnosis::{Error, Flaw, Result};
use crate::os;
use crate::run::knock::{self, Doorkeeper, Knocker};
use crate::run::{Role, Workload};
use crate::settings::Settings;
use crate::verbs::{Poller, Shape, WorkQueues};
use std::num::NonZeroU32;
use std::slice;

/// The proof is the first traffic of a test. It takes the test's own transport and path, so on a
/// dead link it fails as the test would have.
pub fn run(
    runner: &mut TestRunner,
    test: &TestSpec,
    role: Role,
    recorder: &mut Recorder<impl Report>,
) -> Result<()> {
    let settings = Settings {
        size: 1,
        qps: 1,
        rx_depth: knock::RECEIVES,
        iterations: 1,
        events: runner.adapter().has_completion_events(),
        check: false,
        ..test.settings.without_features()
    };
    let spec = TestSpec { cm: test.cm, ..TestSpec::pingpong(settings) };
    let trial = runner.trial(&spec, settings.size, role);
    // The proof needs immediate data. iWARP lacks that, but there TCP's handshake is a proof.
    if !trial.caps.immediate_data {
        return Ok(());
    }
    recorder.start_counting(runner.path.local_end());
    let shape = Shape { immediates: true, ..trial.shape(runner.local.ib_port) };
    let connected = runner.connect(&trial, shape, 0)?;
    let mut qps = connected.ok_or_else(|| Error::bad_message(Flaw::OutOfTurn))?;
    // If the proof fails, the probes should find out what the test itself would have met.
    runner.channel.local.settings = test.settings_of(role);

    let psns_before = qps.endpoint.queues.expected_psns();
    let result = match role {
        Role::Leader => {
            let mut knocker = Knocker::new(&mut qps.endpoint.queues, &settings)?;
            let result = drive(runner, &trial, &mut qps, &mut knocker)?;
            let arrived = result.flows.forward.follower.received;
            runner.delay = knocker.delay(qps.endpoint.queues.now(), arrived);
            result
        }
        Role::Follower => {
            let random = u32::from_ne_bytes(os::random_bytes());
            let secret = NonZeroU32::new(random).unwrap_or(NonZeroU32::MIN);
            let mut doorkeeper = Doorkeeper::new(&mut qps.endpoint.queues, &settings, secret)?;
            drive(runner, &trial, &mut qps, &mut doorkeeper)?
        }
    };
    if let Some(failure) = result.failure {
        recorder.stop_counting();
        recorder.swap_counters_after_failure(runner.channel);
        return Err(failure);
    }
    // rdma_cm goes by its own addresses, and not by the records.
    if !spec.cm {
        runner.channel.bounds.proven = Some(qps.remote);
    }
    runner.sees_packets = qps.endpoint.queues.expected_psns() != psns_before;
    runner.close(vec![qps], &trial)
}

fn drive(
    runner: &mut TestRunner,
    trial: &Trial,
    qps: &mut ConnectedQps,
    workload: &mut impl Workload,
) -> Result<TrialResult> {
    runner.traffic(trial, slice::from_ref(trial), slice::from_mut(qps), &mut ()).drive(workload)
}
