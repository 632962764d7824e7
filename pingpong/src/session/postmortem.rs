//! Working out why a run ended early.

use super::Meeting;
use crate::config::{Settings, Transport};
use crate::endpoint::{Endpoint, diagnose};
use crate::error::{Error, Fact, Kind, Progress};
use crate::os;
use crate::run::Watch;
use crate::verbs::Status;
use std::fmt::Display;
use std::time::Duration;

pub fn differs<T: PartialEq + Display>(what: &'static str, here: T, peer: T) -> Option<Fact> {
    (here != peer).then(|| Fact::Differs { what, here: here.to_string(), peer: peer.to_string() })
}

/// The differences that should keep a run from working. It is tried all the same: some devices
/// tolerate them, and the others give the status line that scripts look for.
pub fn suspects(endpoint: &Endpoint, peer: Option<Settings>) -> Vec<Fact> {
    let (here, Some(peer)) = (endpoint.config.settings, peer) else { return Vec::new() };
    let spans_packets =
        here.transport != Transport::Ud && here.size.max(peer.size) > here.mtu.min(peer.mtu);
    let mtus = differs("-m", here.mtu, peer.mtu).filter(|_| spans_packets);
    differs("-s", here.size, peer.size).into_iter().chain(mtus).collect()
}

/// Adds what the device has reported on its own.
pub fn with_events(error: Error, watch: &mut Watch, endpoint: &Endpoint) -> Error {
    // A flush says nothing of its cause, and can overtake the event that does.
    if error.facts().contains(&Fact::Status(Status::FLUSHED)) {
        os::readable([endpoint.verbs.context().async_fd()], Some(Duration::from_millis(300)));
    }
    watch.collect_events(endpoint);
    error.because_all(watch.events.iter().copied().map(Fact::Event))
}

impl Meeting {
    /// Completes the account of a failed run, and shares it with the peer.
    pub(crate) fn explain(
        &mut self,
        error: Error,
        endpoint: &Endpoint,
        progress: Progress,
    ) -> Error {
        let mut error = error.because(Fact::Progress(progress));
        if matches!(
            error.kind(),
            Kind::Stalled | Kind::Completion | Kind::PeerFailed | Kind::Device
        ) {
            let port = diagnose::inactive_port(endpoint.verbs.context(), endpoint.port.number);
            let address = self.remote.first().and_then(|remote| endpoint.address_flaw(remote));
            error =
                error.because_all(port).because_all(address).because_all(endpoint.mtu_above_link());
        }
        let error = self.share(error);
        let known = |fact: &Fact| match fact {
            Fact::Differs { what, .. } => *what != "-n" || error.kind() == Kind::PeerFinished,
            Fact::PortNotActive { .. } | Fact::MtuAboveLink { .. } | Fact::GidFamilies { .. } => {
                true
            }
            Fact::PeerLeft | Fact::PeerSilent => true,
            Fact::Event(_) => self.control.is_some() || error.kind() != Kind::Completion,
            _ => false,
        };
        let guesses = if error.facts().iter().any(known) {
            Vec::new()
        } else {
            self.guesses(&error, endpoint, progress)
        };
        error.because_all(guesses)
    }

    fn guesses(&self, error: &Error, endpoint: &Endpoint, progress: Progress) -> Vec<Fact> {
        let Settings { transport, size, mtu, .. } = endpoint.config.settings;
        let peer_failure = self.control.as_ref().and_then(|control| control.peer_failure);
        let unanswered = error.kind() == Kind::Stalled
            || error.facts().contains(&Fact::Status(Status::RETRIES_EXCEEDED))
            || peer_failure == Some(Kind::Stalled);
        let (plain, nothing_arrived) = (self.control.is_none(), progress.received == 0);
        let misfit = error.kind() == Kind::Completion && !unanswered;
        let guesses = [
            (
                unanswered && nothing_arrived,
                Fact::NothingArrived { ethernet: endpoint.port.ethernet },
            ),
            (
                plain && (misfit || unanswered && nothing_arrived),
                Fact::UnknownSettings { transport, size, mtu },
            ),
            (
                unanswered && !transport.resends(),
                Fact::Lost { transport, message: progress.received + 1 },
            ),
            (
                plain && unanswered && !nothing_arrived,
                Fact::PlainPeerGone { received: progress.received },
            ),
        ];
        guesses.into_iter().filter_map(|(applies, guess)| applies.then_some(guess)).collect()
    }
}
