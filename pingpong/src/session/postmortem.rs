//! Working out why a run ended early.

use super::{Connection, Opened};
use crate::diagnosis::{Diagnosis, Error, Finding, Kind, Progress, Setting, Side, Status};
use crate::os;
use crate::peer::Deadline;
use crate::run::Role;
use crate::verbs::{Poller, Queues};
use std::time::Duration;

/// Completes the account of a failed run, and shares it with the peer.
pub fn explain(error: Error, side: &Opened, peer: &mut Connection, got: Progress) -> Error {
    use Finding::*;
    let mut error = error.because(Finding::Progress(got));
    let (kind, settings, plain) = (error.kind(), &side.config.settings, peer.control.is_none());
    if matches!(kind, Kind::Stalled | Kind::Completion | Kind::PeerFailed | Kind::Device) {
        let silent = error.is_unanswered() && got.received == 0;
        error = error.because_all(side.port.flaw(settings, &peer.remote[0], silent));
    }
    let left = error.is_unanswered() && got.received == 0 && peer.left_early();
    let error = peer.share(error).because_all(left.then_some(PeerLeftEarly));
    let is_known_cause = |finding: &Finding| match finding {
        Differs { setting, .. } => *setting != Setting::Iterations || kind == Kind::PeerFinished,
        Event { .. } => !plain || kind != Kind::Completion,
        _ => {
            finding.is_obstacle()
                || matches!(finding, MtuAboveLink { .. } | PeerLeft | PeerLeftEarly | PeerSilent)
        }
    };
    if error.diagnoses().iter().any(|diagnosis| is_known_cause(&diagnosis.finding)) {
        return error;
    }

    let unanswered = error.is_unanswered() || peer.peer_failure() == Some(Kind::Stalled);
    let (silence, misfit) =
        (unanswered && got.received == 0, kind == Kind::Completion && !unanswered);
    let (transport, size, mtu) =
        (settings.transport.to_string(), settings.size, settings.path_mtu());
    let theirs = error.diagnoses().iter().find_map(|diagnosis| match diagnosis {
        Diagnosis { side: Side::Remote, finding: Progress(theirs), .. } => Some(*theirs),
        _ => None,
    });
    let (messages, answers) = theirs.map_or((0, 0), |theirs| (theirs.received, theirs.sent));
    // A single answer may have been lost by chance, and a server may have none to wait for.
    if silence && answers > 1 && peer.role == Role::Client {
        return error.because(NothingCameBack { messages, answers });
    }
    let lost = Lost { transport: transport.clone(), message: got.received + 1 };
    let guesses = [
        (silence && messages == 0, NothingArrived { ethernet: side.port.attributes.ethernet }),
        (plain && (misfit || silence), UnknownSettings { transport, size, mtu }),
        (unanswered && !settings.service().resends(), lost),
        (plain && unanswered && !silence, PlainPeerGone { received: got.received }),
    ];
    error.because_all(guesses.into_iter().filter_map(|(applies, guess)| applies.then_some(guess)))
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
