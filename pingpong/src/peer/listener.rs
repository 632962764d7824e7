//! Waiting for a client among whatever else connects.

use super::exchange::{BUSY, DENIED};
use super::record::{self, Parser, RECORD_BYTES};
use super::{Deadline, Record, Wire};
use crate::diagnosis::{Dialect, Finding, Kind, Result, Stray};
use crate::os;
use crate::verbs::XrcAddress;
use ipnet::IpNet;
use socket2::{Domain, Socket, Type};
use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

/// Connections that have not yet sent their records. One more pushes out the quietest.
const MAX_WAITING: usize = 64;
/// Clients that wait for their turn. Any more wait in the kernel's backlog.
const MAX_QUEUED: usize = 256;
/// An srq client sends its records without pause, so one that stops after the first is not srq.
const SINGLE_RECORD_PAUSE: Duration = Duration::from_secs(3);
/// A flood of strays must not become a flood of notes.
const MAX_NOTES: usize = 5;

pub struct Listener {
    socket: TcpListener,
    waiting: Vec<Waiting>,
    queue: VecDeque<Caller>,
    /// If there are any, it answers only these.
    pub allowed: Vec<IpNet>,
}

/// A pingpong client.
pub struct Caller {
    pub wire: Wire,
    pub records: Vec<Record>,
    pub xrc: Option<XrcAddress>,
    /// It sent one record where we take many, or the reverse.
    pub other_dialect: bool,
}

struct Waiting {
    wire: Wire,
    address: SocketAddr,
    parser: Parser,
    deadline: Deadline,
}

enum CallerKind {
    Undecided,
    Client { other_dialect: bool },
    Stray(Stray),
}

impl Listener {
    /// Listens on `address`, or on every IPv6 and IPv4 address, or on IPv4 where IPv6 is off.
    pub fn bind(address: Option<IpAddr>, port: u16) -> Result<Self> {
        let listener = match address {
            Some(address) => listen(address, port),
            None => listen(Ipv6Addr::UNSPECIFIED.into(), port)
                .or_else(|_| listen(Ipv4Addr::UNSPECIFIED.into(), port)),
        };
        let (waiting, queue, allowed) = Default::default();
        listener.map(|socket| Self { socket, waiting, queue, allowed }).map_err(|error| {
            let finding = match error.raw_os_error().unwrap_or(libc::EIO) {
                libc::EADDRINUSE => Finding::PortTaken { port },
                errno => Finding::System { action: format!("bind TCP port {port}"), errno },
            };
            Kind::Network.because(finding).then(format!("Couldn't listen to port {port}"))
        })
    }

    /// It does not block.
    pub fn into_socket(self) -> TcpListener {
        self.socket
    }

    pub fn port(&self) -> u16 {
        self.socket.local_addr().map_or(0, |address| address.port())
    }

    /// Waits, without limit, for the first connection that sends records. Each has `limit` to do so.
    pub fn wait(
        &mut self,
        dialect: Dialect,
        limit: Option<Duration>,
        note: &mut dyn FnMut(Finding),
    ) -> Result<Caller> {
        let mut notes = 0..MAX_NOTES;
        loop {
            if let Some(caller) = self.queue.pop_front() {
                return Ok(caller);
            }
            self.attend(dialect, limit, None, &mut |stray| {
                if notes.next().is_some() {
                    note(stray);
                }
            })?;
        }
    }

    /// While `serve` runs, a thread queues whoever calls, and tells those who give up why.
    pub fn while_busy<T>(
        &mut self,
        dialect: Dialect,
        limit: Option<Duration>,
        serve: impl FnOnce() -> T,
    ) -> T {
        let Ok((served, serving)) = UnixStream::pair() else { return serve() };
        thread::scope(|scope| {
            // A failure to listen is met again by the next `wait`.
            let _ = thread::Builder::new().spawn_scoped(scope, move || {
                while let Ok(false) = self.attend(dialect, limit, Some(&served), &mut drop) {}
            });
            let _until_the_end = serving;
            serve()
        })
    }

    /// Sleeps until something happens, and deals with it. Returns whether `stop` was closed.
    fn attend(
        &mut self,
        dialect: Dialect,
        limit: Option<Duration>,
        stop: Option<&UnixStream>,
        note: &mut dyn FnMut(Finding),
    ) -> Result<bool> {
        let Self { socket, waiting, queue, .. } = self;
        let has_room = queue.len() < MAX_QUEUED;
        let own =
            [if has_room { socket.as_raw_fd() } else { -1 }, stop.map_or(-1, AsRawFd::as_raw_fd)];
        let inputs = own.into_iter().chain(waiting.iter().map(|one| one.wire.fd()));
        let hang_ups = queue.iter().map(|caller| os::watch_for_hang_up(caller.wire.fd()));
        let mut watched = Vec::from_iter(inputs.map(os::watch_for_input).chain(hang_ups));
        os::poll(&mut watched, waiting.iter().filter_map(|one| one.deadline.left()).min());

        let mut stirred = watched.iter().map(|fd| fd.revents != 0);
        let [called, stopped] = [(); 2].map(|()| stirred.next() == Some(true));
        let readable = Vec::from_iter(stirred.by_ref().take(waiting.len()));
        queue.retain_mut(|caller| {
            let gave_up = stirred.next() == Some(true);
            if gave_up {
                let _ = caller.wire.write(BUSY);
            }
            !gave_up
        });
        for (mut one, readable) in std::mem::take(waiting).into_iter().zip(readable) {
            match one.judge(readable, limit) {
                CallerKind::Undecided => waiting.push(one),
                CallerKind::Client { other_dialect } => {
                    let (records, xrc) = (one.parser.records(), one.parser.xrc());
                    queue.push_back(Caller { wire: one.wire, records, xrc, other_dialect });
                }
                CallerKind::Stray(reason) => {
                    note(Finding::DroppedCaller { address: one.address, reason })
                }
            }
        }
        if called {
            self.admit(dialect, limit, note)?;
        }
        Ok(stopped)
    }

    fn admit(
        &mut self,
        dialect: Dialect,
        limit: Option<Duration>,
        note: &mut dyn FnMut(Finding),
    ) -> Result<()> {
        let waiting = &mut self.waiting;
        let drop_quietest = |waiting: &mut Vec<Waiting>| {
            let quietest = (0..waiting.len()).min_by_key(|&index| waiting[index].parser.received());
            quietest.map(|index| waiting.remove(index)).is_some()
        };
        match self.socket.accept().and_then(|(stream, address)| Ok((Wire::new(stream)?, address))) {
            Ok((mut wire, address)) => {
                let address = SocketAddr::new(address.ip().to_canonical(), address.port());
                let has_it = |subnet: &IpNet| subnet.contains(&address.ip());
                if !self.allowed.is_empty() && !self.allowed.iter().any(has_it) {
                    let _ = wire.write(DENIED);
                    note(Finding::NotAllowed { address: Some(address.ip()) });
                    return Ok(());
                }
                if waiting.len() == MAX_WAITING {
                    drop_quietest(waiting);
                }
                let parser = Parser::of(dialect);
                waiting.push(Waiting { wire, address, parser, deadline: Deadline::after(limit) });
            }
            Err(error) => match error.raw_os_error() {
                Some(errno @ (libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::ENOBUFS))
                    if !drop_quietest(waiting) =>
                {
                    let finding = Finding::System { action: "take a connection".into(), errno };
                    return Err(Kind::Network.because(finding).then("accept() failed"));
                }
                // Nobody is calling, or the caller has gone again.
                _ => {}
            },
        }
        Ok(())
    }
}

impl Waiting {
    fn judge(&mut self, readable: bool, limit: Option<Duration>) -> CallerKind {
        if !readable {
            return match (self.deadline.has_passed(), self.parser.has_only_one()) {
                (false, _) => CallerKind::Undecided,
                (true, true) => CallerKind::Client { other_dialect: true },
                (true, _) => CallerKind::Stray(Stray::Silent),
            };
        }
        // One record too many shows an srq client to a server of another transport.
        let (missing, now) = (self.parser.missing(), Deadline::after(Some(Duration::ZERO)));
        let Ok(piece) = self.wire.read_some(missing + RECORD_BYTES, &now) else {
            return CallerKind::Stray(Stray::Closed);
        };
        let (wanted, extra) = piece.split_at(missing.min(piece.len()));
        if self.parser.push(wanted).is_err() || !record::could_start_records(extra) {
            return CallerKind::Stray(Stray::Foreign);
        }
        if self.parser.missing() == 0 {
            return CallerKind::Client { other_dialect: !extra.is_empty() };
        }
        match self.parser.received() {
            _ if self.parser.has_only_one() => {
                self.deadline = Deadline::after(limit.map(|limit| limit.min(SINGLE_RECORD_PAUSE)))
            }
            received if received - wanted.len() == RECORD_BYTES => {
                self.deadline = Deadline::after(limit)
            }
            _ => {}
        }
        CallerKind::Undecided
    }
}

fn listen(address: IpAddr, port: u16) -> io::Result<TcpListener> {
    let address = SocketAddr::new(address, port);
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(1024)?;
    Ok(socket.into())
}
