//! Working out why a run ended early.

use super::{Connection, LocalEndpoint};
use crate::causes::evidence::FailureEvidence;
use crate::diagnosis::{Error, Finding, Kind, Progress, Status};
use crate::host::Sysfs;
use crate::os;
use crate::peer::Deadline;
use crate::run::Role;
use crate::settings::Service;
use crate::verbs::{Poller, Queues};
use std::time::Duration;

/// Completes the account of a failed run, and shares it with the peer.
pub fn explain(error: Error, side: &LocalEndpoint, peer: &mut Connection, got: Progress) -> Error {
    let mut error = error.because(Finding::Progress(got));
    let (settings, remote) = (&side.config.settings, peer.remote.records[0]);
    let silent = error.is_unanswered() && got.received == 0;
    if matches!(error.kind(), Kind::Stalled | Kind::Completion | Kind::PeerFailed | Kind::Device) {
        error = error.because_all(side.port.flaw(settings, &remote, silent));
    }
    let boot_ids =
        peer.peer.as_ref().and_then(|hello| hello.boot_id.clone().zip(Sysfs::default().boot_id()));
    let is_elsewhere = boot_ids.is_some_and(|(theirs, own)| theirs != own);
    if silent && is_elsewhere && side.records()[0].has_address_of(&remote) {
        error = error.because(remote.duplicate());
    }
    let left = (silent && peer.left_early()).then_some(Finding::PeerLeftEarly);
    let error = peer.share(error).because_all(left);
    let evidence = FailureEvidence {
        error: &error,
        settings,
        op: side.queues.shape().op,
        ethernet: side.port.attributes.ethernet,
        iwarp: side.port.adapter().is_iwarp(),
        got,
        is_client: peer.role == Role::Client,
        plain: peer.control.is_none(),
        peer_stalled: peer.peer_failure() == Some(Kind::Stalled),
    };
    let rail = evidence.is_unexplored().then(|| side.port.other_subnet(&remote)).flatten();
    let guesses = evidence.guesses();
    // A port takes a datagram of either version.
    let takes_both = settings.service() == Service::Datagram && peer.role == Role::Server;
    let version = (evidence.is_unexplored() && peer.peer.is_none() && !takes_both)
        .then(|| side.port.other_version())
        .flatten();
    let version = version.map(|other| Finding::MaybeOtherVersion { other });
    error.because_all(rail).because_all(guesses).because_all(version)
}

/// Adds what the device has reported on its own.
pub fn with_events(error: Error, queues: &mut Queues) -> Error {
    let error = with_failed_completion(error, queues);
    // A flush says nothing of its cause, and can overtake the event that does.
    if error.has(&Finding::FailedCompletion { status: Status::FLUSHED }) {
        os::readable([queues.regions().adapter().async_fd()], Some(Duration::from_millis(300)));
    }
    error.because_all(queues.events().iter().map(|&event| Finding::Event { event }))
}

/// The peer or the device can be quicker to report a failure than its completion is to arrive,
/// and scripts look for the completion's line.
fn with_failed_completion(error: Error, queues: &mut Queues) -> Error {
    let grace = Deadline::after(Some(Duration::from_millis(100)));
    let reported = matches!(error.kind(), Kind::PeerFailed | Kind::Device);
    while reported && error.legacy_lines().next().is_none() && !grace.has_passed() {
        let Ok(polled) = queues.poll() else { break };
        if let Some(failed) = (0..polled).find_map(|position| queues.completion(position).err()) {
            return failed.because_all(error.diagnoses().to_vec());
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    error
}
