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

/// The most connections that may wait to send their records. A further connection replaces the one
/// that has sent the least.
const MAX_WAITING: usize = 64;
/// The most clients that may queue for their turn. Any more wait in the kernel's backlog.
const MAX_QUEUED: usize = 256;
/// An srq client sends its records without pause, so one that stops after the first is not srq.
const SINGLE_RECORD_PAUSE: Duration = Duration::from_secs(3);
/// A flood of strays must not become a flood of notes.
const MAX_NOTES: usize = 5;

pub struct Listener {
    socket: TcpListener,
    waiting: Vec<Waiting>,
    queue: VecDeque<Caller>,
    /// The subnets whose clients are served. If the list is empty, all clients are.
    pub allowed: Vec<IpNet>,
}

/// A pingpong client.
pub struct Caller {
    pub wire: Wire,
    pub records: Vec<Record>,
    pub xrc: Option<XrcAddress>,
    /// Whether the client sent one record where we expect many, or the reverse.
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
        let socket = listener.map_err(|error| {
            let finding = match error.raw_os_error().unwrap_or(libc::EIO) {
                libc::EADDRINUSE => Finding::PortTaken { port },
                errno => Finding::System { action: format!("bind TCP port {port}"), errno },
            };
            Kind::Network.because(finding).then(format!("Couldn't listen to port {port}"))
        })?;
        Ok(Self { socket, waiting: Vec::new(), queue: VecDeque::new(), allowed: Vec::new() })
    }

    /// Returns the listening socket, which is non-blocking.
    pub fn into_socket(self) -> TcpListener {
        self.socket
    }

    pub fn port(&self) -> u16 {
        self.socket.local_addr().map_or(0, |address| address.port())
    }

    /// Waits for ever for the first connection that sends records. Each connection has `limit` to
    /// send them.
    pub fn wait(
        &mut self,
        dialect: Dialect,
        limit: Option<Duration>,
        note: &mut dyn FnMut(Finding),
    ) -> Result<Caller> {
        let mut notes = 0;
        loop {
            if let Some(caller) = self.queue.pop_front() {
                return Ok(caller);
            }
            self.poll_once(dialect, limit, None, &mut |stray| {
                if notes < MAX_NOTES {
                    notes += 1;
                    note(stray);
                }
            })?;
        }
    }

    /// Runs `serve`. Meanwhile a thread queues new clients, and tells any that give up that the
    /// server is busy.
    pub fn while_busy<T>(
        &mut self,
        dialect: Dialect,
        limit: Option<Duration>,
        serve: impl FnOnce() -> T,
    ) -> T {
        let Ok((served, serving)) = UnixStream::pair() else { return serve() };
        thread::scope(|scope| {
            // The thread may ignore an error, because the next `wait` meets the same error again.
            let _ = thread::Builder::new().spawn_scoped(scope, move || {
                while let Ok(false) = self.poll_once(dialect, limit, Some(&served), &mut drop) {}
            });
            let _until_the_end = serving;
            serve()
        })
    }

    /// Sleeps until a socket is ready or a deadline passes, and handles what has happened. Returns
    /// whether `stop` was closed.
    fn poll_once(
        &mut self,
        dialect: Dialect,
        limit: Option<Duration>,
        stop: Option<&UnixStream>,
        note: &mut dyn FnMut(Finding),
    ) -> Result<bool> {
        let Self { socket, waiting, queue, .. } = self;
        let has_room = queue.len() < MAX_QUEUED;
        let mut watched = vec![
            os::watch_for_input(if has_room { socket.as_raw_fd() } else { -1 }),
            os::watch_for_input(stop.map_or(-1, AsRawFd::as_raw_fd)),
        ];
        watched.extend(waiting.iter().map(|one| os::watch_for_input(one.wire.fd())));
        watched.extend(queue.iter().map(|caller| os::watch_for_hang_up(caller.wire.fd())));
        os::poll(&mut watched, waiting.iter().filter_map(|one| one.deadline.left()).min());

        // The results are read in the order in which `watched` was filled.
        let mut ready = watched.iter().map(|fd| fd.revents != 0);
        let called = ready.next() == Some(true);
        let stopped = ready.next() == Some(true);
        let readable: Vec<_> = ready.by_ref().take(waiting.len()).collect();
        queue.retain_mut(|caller| {
            let gave_up = ready.next() == Some(true);
            if gave_up {
                let _ = caller.wire.write(BUSY);
            }
            !gave_up
        });
        for (mut one, readable) in std::mem::take(waiting).into_iter().zip(readable) {
            match one.classify(readable, limit) {
                CallerKind::Undecided => waiting.push(one),
                CallerKind::Client { other_dialect } => {
                    let records = one.parser.records();
                    let xrc = one.parser.xrc();
                    queue.push_back(Caller { wire: one.wire, records, xrc, other_dialect });
                }
                CallerKind::Stray(reason) => {
                    note(Finding::DroppedCaller { address: one.address, reason })
                }
            }
        }
        if called {
            self.accept(dialect, limit, note)?;
        }
        Ok(stopped)
    }

    fn accept(
        &mut self,
        dialect: Dialect,
        limit: Option<Duration>,
        note: &mut dyn FnMut(Finding),
    ) -> Result<()> {
        let accepted =
            self.socket.accept().and_then(|(stream, address)| Ok((Wire::new(stream)?, address)));
        let (mut wire, address) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => return self.recover_from_accept(&error),
        };
        let address = SocketAddr::new(address.ip().to_canonical(), address.port());
        if !self.allows(address.ip()) {
            let _ = wire.write(DENIED);
            note(Finding::NotAllowed { address: Some(address.ip()) });
            return Ok(());
        }
        if self.waiting.len() == MAX_WAITING {
            self.drop_quietest();
        }
        let parser = Parser::of(dialect);
        self.waiting.push(Waiting { wire, address, parser, deadline: Deadline::after(limit) });
        Ok(())
    }

    /// Closes a connection if `accept` has run out of resources. Fails if there is none to close.
    fn recover_from_accept(&mut self, error: &io::Error) -> Result<()> {
        let Some(errno @ (libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::ENOBUFS)) =
            error.raw_os_error()
        else {
            // Nobody is connecting, or the client has already gone.
            return Ok(());
        };
        if self.waiting.is_empty() {
            let finding = Finding::System { action: "take a connection".into(), errno };
            return Err(Kind::Network.because(finding).then("accept() failed"));
        }
        self.drop_quietest();
        Ok(())
    }

    fn allows(&self, address: IpAddr) -> bool {
        self.allowed.is_empty() || self.allowed.iter().any(|subnet| subnet.contains(&address))
    }

    /// Closes the waiting connection that has sent the fewest bytes.
    fn drop_quietest(&mut self) {
        let received = |&index: &usize| self.waiting[index].parser.received();
        if let Some(quietest) = (0..self.waiting.len()).min_by_key(received) {
            self.waiting.remove(quietest);
        }
    }
}

impl Waiting {
    fn classify(&mut self, readable: bool, limit: Option<Duration>) -> CallerKind {
        if !readable {
            return if !self.deadline.has_passed() {
                CallerKind::Undecided
            } else if self.parser.has_only_one() {
                CallerKind::Client { other_dialect: true }
            } else {
                CallerKind::Stray(Stray::Silent)
            };
        }
        // One record too many shows an srq client to a server of another transport.
        let missing = self.parser.missing();
        let now = Deadline::after(Some(Duration::ZERO));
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
        let received_before = self.parser.received() - wanted.len();
        if self.parser.has_only_one() {
            self.deadline = Deadline::after(limit.map(|limit| limit.min(SINGLE_RECORD_PAUSE)));
        } else if received_before == RECORD_BYTES {
            // The client has gone on after its first record, so it gets the full limit again.
            self.deadline = Deadline::after(limit);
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
