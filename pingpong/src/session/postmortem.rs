//! Working out why a run ended early.

use super::connection::Connection;
use super::opened::Opened;
use crate::diagnosis::{Error, Finding, Kind, Setting, Status};
use crate::os;
use crate::peer::{Counts, Deadline};
use crate::settings::Settings;
use crate::verbs::Queues;
use std::time::Duration;

/// How far the run got.
pub struct Postmortem {
    sent: u64,
    received: u64,
    goal: Option<u64>,
}

impl Postmortem {
    pub fn new(Counts { sent, received, .. }: Counts, goal: Option<u64>) -> Self {
        Self { sent, received, goal }
    }

    pub fn progress(&self) -> Finding {
        Finding::Progress { sent: self.sent, received: self.received, goal: self.goal }
    }

    /// Completes the account of a failed run, and shares it with the peer.
    pub fn explain(
        &self,
        error: Error,
        side: &mut Opened,
        connection: &mut Connection,
        suspects: impl IntoIterator<Item = Finding>,
    ) -> Error {
        let mut error =
            with_events(error, &mut side.queues).because_all(suspects).because(self.progress());
        if matches!(
            error.kind(),
            Kind::Stalled | Kind::Completion | Kind::PeerFailed | Kind::Device
        ) {
            error =
                error.because_all(side.port.flaws(&side.config.settings, &connection.remote[0]));
        }
        let error = connection.share(error);
        let known = |finding: &Finding| match finding {
            Finding::Differs { setting: Setting::Iterations, .. } => {
                error.kind() == Kind::PeerFinished
            }
            Finding::Event { .. } => {
                connection.control.is_some() || error.kind() != Kind::Completion
            }
            Finding::Differs { .. }
            | Finding::PortNotActive { .. }
            | Finding::MtuAboveLink { .. }
            | Finding::GidFamilies { .. }
            | Finding::PeerLeft
            | Finding::PeerSilent => true,
            _ => false,
        };
        if error.findings().any(known) {
            return error;
        }
        let guesses =
            self.guesses(&error, &side.config.settings, side.port.attributes.ethernet, connection);
        error.because_all(guesses)
    }

    fn guesses(
        &self,
        error: &Error,
        settings: &Settings,
        ethernet: bool,
        connection: &Connection,
    ) -> Vec<Finding> {
        let unanswered = error.kind() == Kind::Stalled
            || error.has(&Finding::FailedCompletion { status: Status::RETRIES_EXCEEDED })
            || connection.peer_failure() == Some(Kind::Stalled);
        let (plain, silence) = (connection.control.is_none(), unanswered && self.received == 0);
        let misfit = error.kind() == Kind::Completion && !unanswered;
        let (name, size, mtu) = (settings.transport.name(), settings.size, settings.path_mtu());
        let guesses = [
            silence.then_some(Finding::NothingArrived { ethernet }),
            (plain && (misfit || silence)).then_some(Finding::UnknownSettings {
                transport: name.into(),
                size,
                mtu,
            }),
            (unanswered && !settings.service().resends())
                .then_some(Finding::Lost { transport: name.into(), message: self.received + 1 }),
            (plain && unanswered && !silence)
                .then_some(Finding::PlainPeerGone { received: self.received }),
        ];
        guesses.into_iter().flatten().collect()
    }
}

/// Adds what the device has reported on its own.
fn with_events(error: Error, queues: &mut Queues) -> Error {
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
        match queues.next_completion() {
            Err(failed) => return failed.because_all(error.diagnoses().to_vec()),
            Ok(Some(_)) => {}
            Ok(None) if queues.poll().is_err() => break,
            Ok(None) => std::thread::sleep(Duration::from_millis(1)),
        }
    }
    error
}
