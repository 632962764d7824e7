//! Working out why a run ended early.

use super::{Channel, LocalEndpoint};
use crate::causes::evidence::{FailureEvidence, PeerAccount};
use crate::diagnosis::{Error, Finding, Kind, Progress, Status};
use crate::os;
use crate::peer::{Deadline, Record};
use crate::run::Role;
use crate::verbs::{Poller, Queues};
use std::time::Duration;

pub struct FailedRun<'run> {
    pub endpoint: &'run LocalEndpoint,
    /// The address of the peer's first QP.
    pub remote: Record,
    /// A peer that is not one of ours has no channel.
    pub channel: Option<&'run mut Channel>,
    pub role: Role,
    pub got: Progress,
}

impl FailedRun<'_> {
    /// Completes the account of the failure in order of certainty: what this side knows, what the
    /// peer and the probes add, and last the guesses.
    pub fn explain(mut self, error: Error) -> Error {
        let mut error = error.because(Finding::Progress(self.got));
        let is_silent = error.is_timeout() && self.got.received == 0;
        error = self.with_local_causes(error, is_silent);
        match &mut self.channel {
            Some(channel) => error = channel.explain_together(error),
            // One of ours always greets.
            None if is_silent && self.remote.is_marked() => {
                error = error.because(Finding::PeerLeftEarly);
            }
            None => {}
        }
        self.with_guesses(error)
    }

    fn with_local_causes(&self, mut error: Error, is_silent: bool) -> Error {
        let Self { endpoint, remote, .. } = self;
        if matches!(
            error.kind(),
            Kind::Stalled | Kind::Completion | Kind::PeerFailed | Kind::Device
        ) {
            error = error.because_all(endpoint.port.flaw(&endpoint.settings, remote, is_silent));
        }
        let is_elsewhere = self.channel.as_deref().is_some_and(Channel::is_on_another_host);
        if is_silent && is_elsewhere && endpoint.records()[0].has_address_of(remote) {
            error = error.because(remote.duplicate());
        }
        error
    }

    fn with_guesses(&self, error: Error) -> Error {
        let LocalEndpoint { settings, port, queues, .. } = self.endpoint;
        let peer = match &self.channel {
            None => PeerAccount::Plain,
            Some(channel) if channel.control.peer_failure == Some(Kind::Stalled) => {
                PeerAccount::Stalled
            }
            Some(_) => PeerAccount::Other,
        };
        let evidence = FailureEvidence {
            error: &error,
            settings,
            caps: settings.transport.caps_on(port.adapter().protocol()),
            op: queues.shape().op,
            ethernet: port.attributes.ethernet,
            efa: port.attributes.unspecified,
            got: self.got,
            leads: self.role == Role::Leader,
            peer,
        };
        let guesses = evidence.guesses();
        if !evidence.is_unexplored() {
            return error.because_all(guesses);
        }
        let error = error.because_all(port.other_subnet(&self.remote)).because_all(guesses);
        // A port receives a datagram of either version, and a peer of ours has told its own.
        let takes_both = !settings.caps().connected && self.role == Role::Follower;
        if peer != PeerAccount::Plain || takes_both {
            return error;
        }
        error.because_all(port.other_version().map(|other| Finding::MaybeOtherVersion { other }))
    }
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
