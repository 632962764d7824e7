//! How two ends reach each other: abstract Unix sockets, whose names and connections the kernel
//! takes back from a process that dies.

use super::layout::{Message, Plain};
use crate::fabric::folder::LAYOUT_VERSION;
use crate::fork::Uninherited;
use crate::settings::Settings;
use crate::{Result, errno_of, notice, sys};
use socket2::{Domain, SockAddr, Socket, Type};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// How often to try to connect. Some programs tell their peer a port before they listen on it, and
/// a real fabric's delay hides that race.
const CONNECT_ATTEMPTS: u32 = 100;
const RETRY_INTERVAL: Duration = Duration::from_millis(5);

/// The name under which a listener can be found.
#[derive(Clone, Copy)]
pub struct ListenName {
    /// A hash of the fabric, its link type, a host and a port space.
    scope: u64,
    pub ip: IpAddr,
    port: u16,
}

impl ListenName {
    pub fn new(settings: &Settings, host: u8, port_space: u16, ip: IpAddr, port: u16) -> Self {
        let mut hasher = DefaultHasher::new();
        (&settings.fabric, settings.link.is_roce(), host, port_space).hash(&mut hasher);
        Self { scope: hasher.finish(), ip: ip.to_canonical(), port }
    }

    pub fn at(self, ip: IpAddr) -> Self {
        Self { ip, ..self }
    }

    fn address(self) -> io::Result<SockAddr> {
        let Self { scope, ip, port } = self;
        let user = sys::user_id();
        SockAddr::unix(format!("\0pingpong-sim{LAYOUT_VERSION}-{user}/{scope:x}/{ip}/{port}"))
    }

    /// Returns this name and then the wildcard names that cover it, the most specific first.
    fn and_wildcards(self) -> impl Iterator<Item = Self> {
        let ipv4 = self.ip.is_ipv4().then_some(Ipv4Addr::UNSPECIFIED.into());
        [Some(self.ip), ipv4, Some(Ipv6Addr::UNSPECIFIED.into())]
            .into_iter()
            .flatten()
            .map(move |ip| self.at(ip))
    }
}

pub fn spawn(work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    sys::without_signals(|| thread::Builder::new().name("sim0-cm".into()).spawn(work))
        .map_err(errno_of)
}

/// Explains an `EMFILE`. A real id takes no descriptor, so the error would surprise the user.
fn explain(error: &io::Error) {
    if error.raw_os_error() == Some(libc::EMFILE) {
        notice::once("rdma_cm takes up to two descriptors for each id; raise ulimit -n".into());
    }
}

fn socket() -> io::Result<Uninherited<Socket>> {
    let socket = Socket::new(Domain::UNIX, Type::from(libc::SOCK_SEQPACKET), None);
    socket.map(Uninherited::new).inspect_err(explain)
}

/// A name that stays reserved until this value is dropped.
pub struct Claim {
    socket: Arc<Uninherited<Socket>>,
    listener: Option<JoinHandle<()>>,
}

impl Claim {
    pub fn new(name: ListenName) -> Result<Self> {
        let socket = socket().map_err(errno_of)?;
        socket.bind(&name.address().map_err(errno_of)?).map_err(errno_of)?;
        Ok(Self { socket: Arc::new(socket), listener: None })
    }

    /// Starts listening. Each incoming connection runs `handle` on a thread of its own.
    pub fn listen(&mut self, handle: impl Fn(PeerSocket) + Copy + Send + 'static) -> Result<()> {
        self.socket.listen(libc::SOMAXCONN).map_err(errno_of)?;
        let socket = self.socket.clone();
        let accept = move || loop {
            match socket.accept().inspect_err(explain) {
                Ok((accepted, _)) => {
                    if let Some(peer_socket) = PeerSocket::new(Uninherited::new(accepted)) {
                        let _ = spawn(move || handle(peer_socket));
                    }
                }
                Err(error) if error.raw_os_error() == Some(libc::EINVAL) => return,
                Err(_) => thread::sleep(RETRY_INTERVAL),
            }
        };
        self.listener = Some(spawn(accept)?);
        Ok(())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
        if let Some(listener) = self.listener.take() {
            let _ = listener.join();
        }
    }
}

#[derive(Clone)]
pub struct PeerSocket(Arc<Uninherited<Socket>>);

impl PeerSocket {
    /// Returns `None` if the other end belongs to another user. Abstract names have no permissions,
    /// so each end must check.
    fn new(socket: Uninherited<Socket>) -> Option<Self> {
        (sys::peer_user(socket.as_raw_fd()) == Ok(sys::user_id())).then(|| Self(Arc::new(socket)))
    }

    /// Fails with `ECONNREFUSED` if nobody listens.
    pub fn connect(name: ListenName) -> Result<Self> {
        for _ in 0..CONNECT_ATTEMPTS {
            for name in name.and_wildcards() {
                let socket = socket().map_err(errno_of)?;
                if name.address().and_then(|address| socket.connect(&address)).is_ok() {
                    return Self::new(socket).ok_or(libc::EACCES);
                }
            }
            thread::sleep(RETRY_INTERVAL);
        }
        Err(libc::ECONNREFUSED)
    }

    /// Sends a message. A failure is ignored, because `recv` will report the closed socket.
    pub fn send(&self, message: &Message) {
        let _ = self.0.send_with_flags(message.bytes(), libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT);
    }

    /// Waits for the next message. Returns `None` once the socket has closed.
    pub fn recv(&self) -> Option<Message> {
        let mut bytes = [0; size_of::<Message>()];
        ((&**self.0).read(&mut bytes).ok()? == bytes.len()).then(|| Message::read(&bytes))
    }

    pub fn shut_down(&self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}
