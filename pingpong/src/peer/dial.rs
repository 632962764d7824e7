//! Connecting to a server.

use super::{Deadline, Wire};
use crate::diagnosis::{Error, Finding, Kind, Result};
use crate::stall_limit::StallLimit;
use socket2::{Domain, Socket, Type};
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

/// How long a refused connection is retried, unless the user has set a limit. Scripts start both
/// sides at once, so the server may be a moment late.
const RETRY_LIMIT: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// Tries each address of `host`. The addresses share `limit` equally.
pub fn dial(host: &str, port: u16, from: Option<IpAddr>, limit: StallLimit) -> Result<Wire> {
    let mut addresses = resolve(host, port)?;
    let limit_per_address = limit
        .time
        .map(|limit| (limit / addresses.len().max(1) as u32).max(Duration::from_millis(1)));
    let retry_deadline = Deadline::after(Some(limit.set_by.and(limit.time).unwrap_or(RETRY_LIMIT)));
    let mut error = Error::new(Kind::Network);
    loop {
        let mut refused = Vec::new();
        for address in addresses {
            let errno = match connect(address, from, limit_per_address) {
                Ok(wire) => return Ok(wire),
                Err(error) => error.raw_os_error().unwrap_or(libc::ETIMEDOUT),
            };
            if errno == libc::ECONNREFUSED {
                refused.push(address);
                error = error.because(Finding::NothingListens { address });
            } else {
                error = error.because(Finding::Unreachable { address, errno });
            }
        }
        if refused.is_empty() || retry_deadline.has_passed() {
            return Err(error.then(format!("Couldn't connect to {host}:{port}")));
        }
        addresses = refused;
        std::thread::sleep(RETRY_PAUSE);
    }
}

/// Connects without retrying, to a server that is known to be listening.
pub fn dial_once(address: SocketAddr, limit: StallLimit) -> Result<Wire> {
    connect(address, None, limit.time).map_err(|error| {
        let errno = error.raw_os_error().unwrap_or(libc::ETIMEDOUT);
        Kind::Network.because(Finding::Unreachable { address, errno })
    })
}

fn resolve(host: &str, port: u16) -> Result<Vec<SocketAddr>> {
    (host, port).to_socket_addrs().map(Iterator::collect).map_err(|error| {
        // The standard library puts words of its own before those of `gai_strerror`.
        let text = error.to_string();
        let reason = text.rsplit(": ").next().unwrap_or_default();
        Kind::Network.because(Finding::NameUnresolved).then(format!("{reason} for {host}:{port}"))
    })
}

fn connect(address: SocketAddr, from: Option<IpAddr>, limit: Option<Duration>) -> io::Result<Wire> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if let Some(from) = from {
        socket.bind(&SocketAddr::new(from, 0).into())?;
    }
    // If the socket connects to itself, this option keeps the port free for the server that is
    // about to start.
    socket.set_reuse_address(true)?;
    match limit {
        Some(limit) => socket.connect_timeout(&address.into(), limit)?,
        None => socket.connect(&address.into())?,
    }
    // A socket that keeps connecting to a free local port is sooner or later given that same port
    // as its own, and connects to itself.
    if socket.local_addr()?.as_socket() == Some(address) {
        return Err(io::Error::from_raw_os_error(libc::ECONNREFUSED));
    }
    Wire::new(socket.into())
}
