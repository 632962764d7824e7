//! A TCP connection on which nothing waits past its deadline.

use crate::diagnosis::{Error, Finding, Kind, Result};
use crate::os;
use crate::stall_limit::StallLimit;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Shutdown, TcpStream};
use std::os::fd::{AsRawFd, RawFd};
use std::time::{Duration, Instant};

/// Every message fits the socket's buffer, so a write blocks only if the peer has stopped reading.
const WRITE_LIMIT: Duration = Duration::from_secs(5);

pub struct Deadline {
    started: Instant,
    limit: StallLimit,
}

impl Deadline {
    pub fn after(time: Option<Duration>) -> Self {
        Self::of(StallLimit { time, set_by: None })
    }

    pub fn of(limit: StallLimit) -> Self {
        Self { started: Instant::now(), limit }
    }

    /// Returns the error to report once the deadline has passed.
    pub fn error(&self) -> Error {
        self.limit.error()
    }

    pub fn left(&self) -> Option<Duration> {
        self.limit.time.map(|limit| limit.saturating_sub(self.started.elapsed()))
    }

    pub fn has_passed(&self) -> bool {
        self.left() == Some(Duration::ZERO)
    }
}

/// Why a read or write did not finish.
#[derive(Clone, Copy, Debug)]
pub enum Cut {
    Closed,
    Silent(Duration),
}

impl Cut {
    pub fn errno(self) -> i32 {
        match self {
            Self::Closed => libc::ECONNRESET,
            Self::Silent(_) => libc::ETIMEDOUT,
        }
    }

    pub(super) fn error(self) -> Error {
        match self {
            Self::Closed => Kind::PeerLeft.because(Finding::ExchangeEnded),
            Self::Silent(time) => {
                Kind::Stalled.because(Finding::ExchangeSilent { seconds: time.as_secs_f64() })
            }
        }
    }
}

pub struct Wire(TcpStream);

impl Wire {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(WRITE_LIMIT))?;
        Ok(Self(stream))
    }

    pub fn into_stream(self) -> TcpStream {
        self.0
    }

    pub fn fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    pub fn local_address(&self) -> Option<IpAddr> {
        self.0.local_addr().ok().map(|address| address.ip().to_canonical())
    }

    pub fn peer_address(&self) -> Option<IpAddr> {
        self.0.peer_addr().ok().map(|address| address.ip().to_canonical())
    }

    /// Writes in one piece, because the originals read that way. Raises no SIGPIPE.
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Cut> {
        self.0.write_all(bytes).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => Cut::Silent(WRITE_LIMIT),
            _ => Cut::Closed,
        })
    }

    /// Tells the peer that we will send no more. We can still read.
    pub fn hang_up(&self) {
        let _ = self.0.shutdown(Shutdown::Write);
    }

    fn await_input(&self, deadline: &Deadline) -> Result<(), Cut> {
        while os::readable([self.fd()], deadline.left()) == [false] {
            if deadline.has_passed() {
                return Err(Cut::Silent(deadline.limit.time.unwrap_or_default()));
            }
        }
        Ok(())
    }

    /// Reads at least one byte, and at most `max_bytes`.
    pub fn read_some(&mut self, max_bytes: usize, deadline: &Deadline) -> Result<Vec<u8>, Cut> {
        self.await_input(deadline)?;
        self.read_waiting(max_bytes)
    }

    /// Reads at least one byte, and none past the end of a line.
    pub fn read_within_line(&mut self, deadline: &Deadline) -> Result<Vec<u8>, Cut> {
        self.await_input(deadline)?;
        let mut waiting = [0; 16 << 10];
        let length = self.0.peek(&mut waiting).map_err(|_| Cut::Closed)?;
        let newline = waiting[..length].iter().position(|&byte| byte == b'\n');
        self.read_waiting(newline.map_or(length, |at| at + 1))
    }

    fn read_waiting(&mut self, max_bytes: usize) -> Result<Vec<u8>, Cut> {
        let mut piece = vec![0; max_bytes];
        match self.0.read(&mut piece) {
            Ok(0) | Err(_) => Err(Cut::Closed),
            Ok(length) => {
                piece.truncate(length);
                Ok(piece)
            }
        }
    }

    pub fn read_exactly(&mut self, length: usize, deadline: &Deadline) -> Result<Vec<u8>, Cut> {
        let mut bytes = Vec::new();
        while bytes.len() < length {
            bytes.extend(self.read_some(length - bytes.len(), deadline)?);
        }
        Ok(bytes)
    }

    /// Reads the rest of `expected`, of which `start` has already been read. Returns whether all of
    /// it matches.
    pub fn finish_reading(&mut self, start: &[u8], expected: &[u8], deadline: &Deadline) -> bool {
        expected.strip_prefix(start).is_some_and(|rest| {
            self.read_exactly(rest.len(), deadline).is_ok_and(|read| read == rest)
        })
    }
}
