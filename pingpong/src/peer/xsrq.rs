//! The TCP protocol of `ibv_xsrq_pingpong`: a record each way, and `END` after the run.

use super::record::{Parser, encode_xsrq};
use super::{Counts, Cut, Deadline, Message, Peer, Record, Wire};
use crate::diagnosis::{Dialect, Error, Finding, Kind, LegacyLine, Result};
use crate::os;
use crate::verbs::XrcAddress;
use std::os::fd::RawFd;
use std::time::Duration;

const END: &[u8] = b"END\0";

pub fn send_address(wire: &mut Wire, record: &Record, xrc: &XrcAddress) -> Result<()> {
    wire.write(&encode_xsrq(record, xrc))
        .map_err(|cut| cut.error().then("Couldn't send local address"))
}

pub fn recv_address(wire: &mut Wire, limit: Option<Duration>) -> Result<(Record, XrcAddress)> {
    let mut parser = Parser::of(Dialect::Xsrq);
    let deadline = Deadline::after(limit);
    loop {
        if let Some(xrc) = parser.xrc() {
            return Ok((parser.records()[0], xrc));
        }
        let bytes = parser.received();
        let read_failed =
            |error: Error, errno: i32| error.then(LegacyLine::ReadRecord { errno, bytes });
        let piece = wire
            .read_some(parser.missing(), &deadline)
            .map_err(|cut| read_failed(cut.error(), cut.errno()))?;
        parser
            .push(&piece)
            .map_err(|_| read_failed(Kind::Network.because(Finding::NotARecord), libc::EPROTO))?;
    }
}

/// The closing handshake. One client's target QP may carry another client's messages, so the server
/// sends `END` only after every client has sent it.
pub struct Farewell {
    /// Each connection, with the part of `END` that has not yet arrived on it.
    wires: Vec<(Wire, &'static [u8])>,
    sends_last: bool,
    has_finished: bool,
}

impl Farewell {
    pub fn new(wires: Vec<Wire>, sends_last: bool) -> Self {
        let wires = wires.into_iter().map(|wire| (wire, END)).collect();
        Self { wires, sends_last, has_finished: false }
    }

    fn awaited(&self) -> impl Iterator<Item = RawFd> {
        self.wires.iter().filter(|(_, rest)| !rest.is_empty()).map(|(wire, _)| wire.fd())
    }

    fn send_end_if_due(&mut self) {
        let may_send = !self.sends_last || self.awaited().next().is_none();
        if may_send && std::mem::take(&mut self.has_finished) {
            // A failed write is ignored. Either the next read shows that the peer has gone, or the
            // peer had already finished.
            for (wire, _) in &mut self.wires {
                let _ = wire.write(END);
            }
        }
    }
}

impl Peer for Farewell {
    fn send(&mut self, message: &Message) {
        self.has_finished |= matches!(message, Message::Finished(_));
        self.send_end_if_due();
    }

    fn receive(&mut self, limit: Option<Duration>) -> Result<Option<Message>> {
        let mut watched: Vec<_> = self.awaited().map(os::watch_for_input).collect();
        let was_waiting = !watched.is_empty();
        os::poll(&mut watched, limit);
        for (wire, rest) in self.wires.iter_mut().filter(|(_, rest)| !rest.is_empty()) {
            *rest = match wire.read_some(rest.len(), &Deadline::after(Some(Duration::ZERO))) {
                Err(Cut::Silent(_)) => continue,
                Err(Cut::Closed) => return Err(Kind::PeerLeft.because(Finding::PeerLeft)),
                Ok(piece) => rest.strip_prefix(&piece[..]).ok_or_else(|| {
                    let error = Kind::Network.because(Finding::NotARecord);
                    error.then("Invalid termination ack was accepted")
                })?,
            };
        }
        self.send_end_if_due();
        let all_received = was_waiting && self.awaited().next().is_none();
        Ok(all_received.then_some(Message::Finished(Counts::default())))
    }

    fn asks_to_stop(&self) -> bool {
        false
    }

    fn fd(&self) -> RawFd {
        self.awaited().next().unwrap_or(-1)
    }
}
