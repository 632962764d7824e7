//! Working out why a run ended early.

use super::Connection;
use crate::diagnosis::{Error, Finding, Kind, Setting, Status};
use crate::endpoint::{Endpoint, diagnose};
use crate::os;
use crate::peer::{Counts, Deadline};
use crate::run::Device;
use crate::settings::{Settings, Transport};
use std::time::Duration;

/// The differences that should keep a run from working. It is tried all the same: some devices
/// tolerate them, and the others give the status line that scripts look for.
pub fn suspects(endpoint: &Endpoint, peer: Option<Settings>) -> Vec<Finding> {
    let (here, Some(peer)) = (endpoint.config.settings, peer) else { return Vec::new() };
    let spans_packets =
        here.transport != Transport::Ud && here.size.max(peer.size) > here.mtu.min(peer.mtu);
    let mtus = Finding::differs(Setting::Mtu, here.mtu, peer.mtu).filter(|_| spans_packets);
    Finding::differs(Setting::Size, here.size, peer.size).into_iter().chain(mtus).collect()
}

/// The peer or the device can be quicker to report a failure than its completion is to arrive,
/// and scripts look for the completion's line.
fn with_failed_completion(error: Error, link: &mut impl Device) -> Error {
    let grace = Deadline::after(Some(Duration::from_millis(100)));
    let reported = matches!(error.kind(), Kind::PeerFailed | Kind::Device);
    while reported && error.legacy_lines().next().is_none() && !grace.has_passed() {
        match link.next_completion() {
            Err(failed) => return failed.because_all(error.diagnoses().to_vec()),
            Ok(Some(_)) => {}
            Ok(None) if link.poll().is_err() => break,
            Ok(None) => std::thread::sleep(Duration::from_millis(1)),
        }
    }
    error
}

/// Adds what the device has reported on its own.
pub fn with_events(error: Error, endpoint: &mut Endpoint) -> Error {
    let error = with_failed_completion(error, endpoint);
    // A flush says nothing of its cause, and can overtake the event that does.
    if error.has(&Finding::FailedCompletion { status: Status::FLUSHED }) {
        os::readable([endpoint.verbs.context().async_fd()], Some(Duration::from_millis(300)));
    }
    error.because_all(endpoint.events().iter().map(|&event| Finding::Event { event }))
}

impl Connection {
    /// Completes the account of a failed run, and shares it with the peer.
    pub(crate) fn explain(
        &mut self,
        error: Error,
        endpoint: &Endpoint,
        progress: Counts,
        goal: Option<u64>,
    ) -> Error {
        let mut error = error.because(Finding::Progress {
            sent: progress.sent,
            received: progress.received,
            goal,
        });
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
        let known = |finding: &Finding| match finding {
            Finding::Differs { setting, .. } => {
                *setting != Setting::Iterations || error.kind() == Kind::PeerFinished
            }
            Finding::PortNotActive { .. }
            | Finding::MtuAboveLink { .. }
            | Finding::GidFamilies { .. } => true,
            Finding::PeerLeft | Finding::PeerSilent => true,
            Finding::Event { .. } => self.control.is_some() || error.kind() != Kind::Completion,
            _ => false,
        };
        let guesses = if error.findings().any(known) {
            Vec::new()
        } else {
            self.guesses(&error, endpoint, progress)
        };
        error.because_all(guesses)
    }

    fn guesses(&self, error: &Error, endpoint: &Endpoint, progress: Counts) -> Vec<Finding> {
        let Settings { transport, size, mtu, .. } = endpoint.config.settings;
        let peer_failure = self.control.as_ref().and_then(|control| control.peer_failure);
        let unanswered = error.kind() == Kind::Stalled
            || error.has(&Finding::FailedCompletion { status: Status::RETRIES_EXCEEDED })
            || peer_failure == Some(Kind::Stalled);
        let (plain, nothing_arrived) = (self.control.is_none(), progress.received == 0);
        let misfit = error.kind() == Kind::Completion && !unanswered;
        let guesses = [
            (
                unanswered && nothing_arrived,
                Finding::NothingArrived { ethernet: endpoint.port.ethernet },
            ),
            (
                plain && (misfit || unanswered && nothing_arrived),
                Finding::UnknownSettings {
                    transport: transport.to_string(),
                    size,
                    mtu: (transport != Transport::Ud).then_some(mtu),
                },
            ),
            (
                unanswered && !transport.service().resends(),
                Finding::Lost { transport: transport.to_string(), message: progress.received + 1 },
            ),
            (
                plain && unanswered && !nothing_arrived,
                Finding::PlainPeerGone { received: progress.received },
            ),
        ];
        guesses.into_iter().filter_map(|(applies, guess)| applies.then_some(guess)).collect()
    }
}
