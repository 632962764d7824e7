//! The originals' exchange of addresses over TCP: a record each way, then `done`.

use super::control::GREETING;
use super::record::{self, Parser, RECORD_BYTES};
use super::{Cut, Deadline, Record, Wire};
use crate::diagnosis::{Dialect, Error, Finding, Kind, LegacyLine, Result};
use std::time::Duration;

const DONE: &[u8] = b"done\0";
/// What a server sends to a client that gives up its place in the queue.
pub(super) const BUSY: &[u8] = b"PINGPONG-BUSY\n";
/// What a server sends to a client whose address is not allowed.
pub(super) const DENIED: &[u8] = b"PINGPONG-DENIED\n";
const BUSY_LIMIT: Duration = Duration::from_millis(500);

/// What an original prints when its server closes instead of answering.
pub const REFUSED: LegacyLine = LegacyLine::ReadRecord { errno: libc::ECONNABORTED, bytes: 0 };

/// How a server answers a client's records.
pub enum Answer {
    Records(Vec<Record>),
    /// One of our servers cannot go on, and has opened the control channel to say why.
    Greeting,
}

/// Runs the client's side of the exchange.
pub fn ask(
    wire: &mut Wire,
    dialect: Dialect,
    local: &[Record],
    limit: Option<Duration>,
) -> Result<Answer> {
    wire.write(&record::encode(local, dialect.records()))
        .map_err(|cut| cut.error().then("Couldn't send local address"))?;
    let mut parser = Parser::of(dialect);
    let deadline = Deadline::after(limit);
    while parser.missing() > 0 {
        let bytes = parser.received();
        let read_failed =
            |error: Error, errno: i32| error.then(LegacyLine::ReadRecord { errno, bytes });
        let piece = wire.read_some(parser.missing(), &deadline).map_err(|cut| match bytes {
            RECORD_BYTES => read_failed(other_dialect(dialect), cut.errno()),
            0 => read_failed(unanswered(wire, cut), cut.errno()),
            _ => read_failed(cut.error(), cut.errno()),
        })?;
        if bytes == 0 && piece == DENIED {
            let finding = Finding::NotAllowed { address: wire.local_address() };
            return Err(Kind::Network.because(finding).then(REFUSED));
        }
        if bytes == 0 && wire.finish_reading(&piece, GREETING, &deadline) {
            return Ok(Answer::Greeting);
        }
        parser
            .push(&piece)
            .map_err(|_| read_failed(Kind::Network.because(Finding::NotARecord), libc::EPROTO))?;
    }
    wire.write(DONE)
        .map_err(|cut| cut.error().then(LegacyLine::SendDone { errno: cut.errno() }))?;
    Ok(Answer::Records(parser.records()))
}

fn unanswered(wire: &mut Wire, cut: Cut) -> Error {
    wire.hang_up();
    match cut {
        Cut::Silent(time) if wire.finish_reading(&[], BUSY, &Deadline::after(Some(BUSY_LIMIT))) => {
            Kind::Busy.because(Finding::ServerBusy { seconds: time.as_secs_f64() })
        }
        _ => cut.error(),
    }
}

/// Runs the server's side of the exchange, once it has the client's records and its own QPs are
/// ready.
pub fn answer(
    wire: &mut Wire,
    dialect: Dialect,
    local: &[Record],
    limit: Option<Duration>,
) -> Result<()> {
    let done_failed = |error: Error, errno: i32| error.then(LegacyLine::ReadDone { errno });
    wire.write(&record::encode(local, dialect.records()))
        .map_err(|cut| cut.error().then(LegacyLine::ServerSend))?;
    // The originals take any five bytes here, so other programs may well send something else.
    let word = wire
        .read_exactly(DONE.len(), &Deadline::after(limit))
        .map_err(|cut| done_failed(cut.error(), cut.errno()))?;
    if dialect != Dialect::Srq && record::could_start_records(&word) {
        return Err(done_failed(other_dialect(dialect), libc::EPROTO));
    }
    Ok(())
}

pub fn other_dialect(here: Dialect) -> Error {
    Kind::Mismatch.because(Finding::OtherDialect { here })
}
