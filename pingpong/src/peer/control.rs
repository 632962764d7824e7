//! The control channel, which two of our processes keep open after the exchange. It carries
//! settings, the cause of a failure, and the barriers around a run.

use super::message::{Addresses, Decoder, Failure, Hello, Message};
use crate::diagnosis::{Dialect, Error, Finding, Flaw, Kind, Result, Side, escape};
use crate::peer::record::RECORD_BYTES;
use crate::peer::{Cut, Deadline, Wire};
use crate::stall_limit::StallLimit;
use std::iter;
use std::net::IpAddr;
use std::os::fd::RawFd;
use std::time::Duration;

/// The greeting is shorter than a record and does not look like one, so an original that receives
/// it fails as if the connection had closed.
pub const GREETING: &[u8] = b"PINGPONG-CONTROL\n";

/// Another program's PSN can carry our mark by chance. Such a peer normally closes at once. If it
/// does not, the run goes on without the channel after this long.
const GREETING_LIMIT: Duration = Duration::from_secs(5);
/// How long a failing side waits for the peer's report. The peer may spend a second in the kernel,
/// resolving a neighbour.
const PEER_FAILURE_LIMIT: Duration = Duration::from_millis(1500);

/// A run's view of the channel. Tests answer in virtual time, with no socket.
pub trait Peer {
    fn send(&mut self, message: &Message);
    /// Returns the next message, if one comes within `limit`. It is an error if the peer has failed
    /// or left.
    fn receive(&mut self, limit: Option<Duration>) -> Result<Option<Message>>;
    /// Returns whether the peer has asked us to end the test early.
    fn asks_to_stop(&self) -> bool;
    /// Returns a descriptor that is readable whenever a message waits.
    fn fd(&self) -> RawFd;
}

pub struct Control {
    wire: Wire,
    decoder: Decoder,
    /// The peer's host name, or its address until the name is known.
    pub peer_name: String,
    /// Whether the peer has failed or left, so that no more messages will come.
    ended: bool,
    /// Whether this side has sent the peer its reason for failing.
    pub has_sent_failure: bool,
    /// The kind of the peer's failure, if the peer reported one.
    pub peer_failure: Option<Kind>,
    stop_requested: bool,
}

impl Control {
    /// Opens the channel as the server. Returns `None` if the client is not one of ours.
    pub fn greet(mut wire: Wire) -> Option<Self> {
        wire.write(GREETING).ok()?;
        Self::recv_greeting(&mut wire).then(|| Self::new(wire))
    }

    /// Opens the channel as the client. Returns `None` if the server is not one of ours.
    pub fn await_greeting(mut wire: Wire) -> Option<Self> {
        Self::recv_greeting(&mut wire).then(|| Self::return_greeting(wire))
    }

    pub fn return_greeting(mut wire: Wire) -> Self {
        // If the server has gone, the next read says so.
        let _ = wire.write(GREETING);
        Self::new(wire)
    }

    fn recv_greeting(wire: &mut Wire) -> bool {
        let deadline = Deadline::after(Some(GREETING_LIMIT));
        // If the client is srq and we are not, its unread records come before the greeting.
        let unread = Dialect::Srq.records() * RECORD_BYTES;
        let mut bytes = iter::from_fn(|| wire.read_some(1, &deadline).ok()).take(unread + 1);
        let first = bytes.find(|byte| !matches!(byte[0], b'0'..=b'9' | b'a'..=b'f' | b':' | 0));
        first.is_some_and(|first| wire.finish_reading(&first, GREETING, &deadline))
    }

    pub fn new(wire: Wire) -> Self {
        Self {
            peer_name: wire.peer_address().map(|address| address.to_string()).unwrap_or_default(),
            wire,
            decoder: Decoder::default(),
            ended: false,
            has_sent_failure: false,
            peer_failure: None,
            stop_requested: false,
        }
    }

    /// Leaves later messages in the socket, where they wake a side that sleeps on `fd`.
    fn read_message(&mut self, deadline: &Deadline) -> Result<Option<Message>> {
        loop {
            let piece = match self.wire.read_within_line(deadline) {
                Ok(piece) => piece,
                Err(Cut::Silent(_)) => return Ok(None),
                Err(Cut::Closed) => return Err(Kind::PeerLeft.because(Finding::PeerLeft)),
            };
            match self.decoder.next_message(&mut &piece[..]).map_err(Error::bad_message)? {
                Some(Message::Failed(failure)) => return Err(self.record_peer_failure(failure)),
                Some(Message::Hello(hello)) => {
                    self.peer_name = escape(&hello.host);
                    return Ok(Some(Message::Hello(hello)));
                }
                Some(message) => return Ok(Some(message)),
                // An endless stream of unknown messages must not outlast the deadline.
                None if deadline.has_passed() => return Ok(None),
                None => {}
            }
        }
    }

    /// Notes that the peer has failed, and returns the error that this side reports for it.
    fn record_peer_failure(&mut self, failure: Failure) -> Error {
        self.peer_failure = Some(failure.kind);
        let kind = match failure.kind {
            shared @ (Kind::Corrupt | Kind::Mismatch | Kind::Limit | Kind::Busy) => shared,
            _ => Kind::PeerFailed,
        };
        let error = Error::new(kind).because_all(failure.diagnoses(&self.peer_name));
        if error.diagnoses().is_empty() { error.because(Finding::PeerGaveNoReason) } else { error }
    }

    /// Waits up to `limit` for the next message other than `Alive` and `Stop`. It is an error if
    /// `pick` does not accept that message.
    pub fn expect<T>(
        &mut self,
        limit: StallLimit,
        pick: impl FnOnce(Message) -> Option<T>,
    ) -> Result<T> {
        self.expect_by(&Deadline::of(limit), pick)
    }

    pub fn expect_by<T>(
        &mut self,
        deadline: &Deadline,
        pick: impl FnOnce(Message) -> Option<T>,
    ) -> Result<T> {
        while let Some(message) = self.receive(deadline.left())? {
            if !matches!(message, Message::Alive {} | Message::Stop {}) {
                return pick(message).ok_or_else(|| Error::bad_message(Flaw::OutOfTurn));
            } else if deadline.has_passed() {
                break;
            }
        }
        Err(deadline.error())
    }

    pub fn recv_hello(&mut self, limit: StallLimit) -> Result<Hello> {
        self.expect(limit, |message| match message {
            Message::Hello(hello) => Some(hello),
            _ => None,
        })
    }

    pub fn recv_addresses(&mut self, deadline: &Deadline) -> Result<Addresses> {
        self.expect_by(deadline, |message| match message {
            Message::Addresses(addresses) => Some(addresses),
            _ => None,
        })
    }

    /// Returns when both sides have reached the barrier.
    pub fn barrier(&mut self, deadline: &Deadline) -> Result<()> {
        self.send(&Message::Ready {});
        self.expect_by(deadline, |message| matches!(message, Message::Ready {}).then_some(()))
    }

    pub fn local_address(&self) -> Option<IpAddr> {
        self.wire.local_address()
    }

    pub fn peer_address(&self) -> Option<IpAddr> {
        self.wire.peer_address()
    }

    /// Sends the peer our reason for failing, and adds the peer's own findings to `error`.
    pub fn swap_failures(&mut self, error: Error) -> Error {
        self.has_sent_failure = true;
        // The peer can compare the settings itself. It needs our counts only if a message is
        // missing.
        let new_findings = error.findings().filter(|finding| match finding {
            Finding::OtherTransport { .. } | Finding::Differs { .. } => false,
            Finding::Progress(_) => error.is_timeout() || self.peer_failure == Some(Kind::Stalled),
            _ => true,
        });
        self.send(&Message::Failed(Failure::new(error.kind(), new_findings)));
        let unexplained = matches!(error.kind(), Kind::Stalled | Kind::Completion);
        let deadline = Deadline::after(Some(PEER_FAILURE_LIMIT));
        while !self.ended && !deadline.has_passed() {
            if let Err(theirs) = self.receive(deadline.left()) {
                // Findings are compared as text, because a later release may have codes that this
                // one lacks.
                let ours: Vec<_> = error.findings().map(Finding::to_string).collect();
                let new_findings = theirs.diagnoses().iter().filter(|theirs| match theirs.side {
                    Side::Remote => !ours.contains(&theirs.finding.to_string()),
                    Side::Local => unexplained && theirs.finding == Finding::PeerLeft,
                });
                return error.because_all(new_findings.cloned());
            }
        }
        let silent = !self.ended && error.kind() == Kind::Stalled;
        if silent { error.because(Finding::PeerSilent) } else { error }
    }
}

impl Peer for Control {
    fn fd(&self) -> RawFd {
        self.wire.fd()
    }

    /// A write can fail only when the peer has gone. The next read reports that better, because it
    /// may still find the peer's reason.
    fn send(&mut self, message: &Message) {
        let _ = self.wire.write(&message.encode());
    }

    fn receive(&mut self, limit: Option<Duration>) -> Result<Option<Message>> {
        let received = self.read_message(&Deadline::after(limit));
        self.ended |= received.is_err();
        self.stop_requested |= matches!(received, Ok(Some(Message::Stop {})));
        received
    }

    fn asks_to_stop(&self) -> bool {
        self.stop_requested
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os;
    use std::net::{TcpListener, TcpStream};

    #[test]
    fn a_message_that_came_with_the_one_before_still_wakes_a_sleeper() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let mut peer = Wire::new(stream).unwrap();
        let mut control = Control::new(Wire::new(listener.accept().unwrap().0).unwrap());
        peer.write(&[Message::Ready {}.encode(), Message::Stop {}.encode()].concat()).unwrap();

        assert_eq!(control.receive(None).unwrap(), Some(Message::Ready {}));
        assert_eq!(os::readable([control.fd()], Some(Duration::ZERO)), [true]);
        assert_eq!(control.receive(None).unwrap(), Some(Message::Stop {}));
        assert_eq!(os::readable([control.fd()], Some(Duration::ZERO)), [false]);
    }
}
