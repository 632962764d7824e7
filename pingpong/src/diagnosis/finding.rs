//! Everything that we say to explain a failure, or to remark on a run that goes on.
//!
//! No line here may contain a phrase of the originals, `bytes in` least of all: scripts match
//! those. docs/troubleshooting.md is indexed by these lines.

use super::verb::{VerbError, errno_text};
use super::{Dialect, escape};
use crate::os::interface_name;
use crate::settings::Transport;
use crate::verbs::{AsyncEvent, GidEntry, GidType, PortState, Status};
use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};
use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub sent: u64,
    pub received: u64,
    pub goal: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    // What was asked for.
    Rule(&'static str),
    Usage(String),
    Null(&'static str),
    BadValue {
        source: String,
        text: String,
        expected: &'static str,
    },
    Range {
        flag: &'static str,
        value: i64,
        min: i64,
        max: i64,
    },
    ReadAs {
        flag: char,
        text: String,
        value: i64,
    },
    OverLimit {
        what: &'static str,
        asked: u64,
        limit: u64,
    },
    // This host.
    System {
        action: String,
        errno: i32,
    },
    Verb(VerbError),
    NoKernelSupport,
    NoDevice,
    NoUverbs {
        devices: Vec<String>,
    },
    NoDeviceFiles {
        devices: Vec<String>,
    },
    NoProvider {
        devices: Vec<String>,
    },
    TrySim,
    Devices(Vec<String>),
    LockedMemory {
        limit: u64,
        needed: u64,
    },
    LittleLockedMemory(u64),
    // The device and its port.
    Lacks {
        device: String,
        feature: &'static str,
    },
    DeviceLimit {
        device: String,
        what: &'static str,
        asked: u64,
        limit: u64,
    },
    Iwarp {
        device: String,
    },
    NoSuchTransport {
        device: String,
        transport: Transport,
    },
    Ports {
        device: String,
        asked: u8,
        count: u8,
    },
    PortNotActive {
        device: String,
        port: u8,
        state: PortState,
        ethernet: bool,
    },
    MtuAboveLink {
        asked: u32,
        active: u32,
    },
    Event(AsyncEvent),
    // GIDs.
    UnusableGid {
        index: Option<u32>,
        usable: Vec<GidEntry>,
    },
    NoGids,
    PeerWithoutGid,
    GidFamilies {
        local: Ipv6Addr,
        remote: Ipv6Addr,
        matching: Option<u32>,
    },
    NoRoute {
        local: Ipv6Addr,
        remote: Ipv6Addr,
    },
    FollowedGid(GidEntry),
    // The exchange.
    ListeningOn(u16),
    PortTaken(u16),
    Unreachable {
        address: SocketAddr,
        errno: i32,
    },
    DroppedCaller {
        address: SocketAddr,
        reason: &'static str,
    },
    ExchangeEnded,
    ExchangeSilent(Duration),
    NotARecord,
    OtherTransport {
        here: Dialect,
    },
    // The peer.
    Differs {
        what: &'static str,
        here: String,
        peer: String,
    },
    PeerLeft,
    PeerSilent,
    PeerStoppedEarly,
    PeerSaid(String),
    BadControlMessage(&'static str),
    PlainServer(&'static str),
    // The run.
    Progress(Progress),
    Stalled(Duration),
    Status(Status),
    NothingArrived {
        ethernet: bool,
    },
    UnknownSettings {
        transport: Transport,
        size: u32,
        mtu: u32,
    },
    Lost {
        transport: Transport,
        message: u64,
    },
    PlainPeerGone {
        received: u64,
    },
    WrongLength {
        iteration: u64,
        expected: u32,
        found: u32,
    },
    WrongBytes {
        iteration: u64,
        qp: Option<usize>,
        offset: usize,
        expected: Vec<u8>,
        found: Vec<u8>,
    },
    EchoAssumed,
    SharedCheckBuffer,
    CutShort,
    LossAboveLimit {
        lost: u64,
        sent: u64,
        allowed: f64,
    },
    SlowerThanLimit {
        size: u32,
        p99: Duration,
        allowed: Duration,
    },
}

pub fn describe_gid(entry: &GidEntry) -> String {
    let interface =
        interface_name(entry.interface).map(|name| format!(", {name}")).unwrap_or_default();
    format!("{} ({}, {}{interface})", entry.index, entry.kind, entry.gid)
}

impl fmt::Display for GidType {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(["InfiniBand", "RoCE v1", "RoCE v2"][*self as usize])
    }
}

impl fmt::Display for PortState {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(["DOWN", "INIT", "ARMED", "ACTIVE"][*self as usize])
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let seconds = |time: &Duration| (time.as_secs_f64() * 10.0).round() / 10.0;
        let hex = |bytes: &[u8]| {
            bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" ")
        };
        out.write_str(&match self {
            Self::Rule(rule) => (*rule).into(),
Self::Null(name) => format!("{name} is NULL"),
Self::Usage(flaw) => format!("{}; see `ibv_pingpong --help`", escape(flaw)),
            Self::BadValue { source, text, expected } => format!("{source}: '{}' is not {expected}", escape(text)),
            Self::Range { flag, value, min, max } => format!("{flag} {value} is outside the allowed range, {min} to {max}"),
            Self::ReadAs { flag, text, value } => format!("-{flag} {} is read as {value}", escape(text)),
            Self::OverLimit { what, asked, limit } => format!("{what} would be {asked}, and the limit is {limit}"),

            Self::System { action, errno } => format!("cannot {action}: {}", errno_text(*errno)),
            Self::Verb(VerbError { verb, errno, .. }) => format!("{} failed: {}", verb.call(), errno_text(*errno)),
            Self::NoKernelSupport => "this kernel has no RDMA support loaded; try `sudo modprobe ib_uverbs`".into(),
            Self::NoDevice => "the kernel has no RDMA device; load your adapter's driver, or add Soft-RoCE with \
                `sudo rdma link add rxe0 type rxe netdev INTERFACE`".into(),
            Self::NoUverbs { devices } => {
                format!("the kernel has {} but offers no access to programs; try `sudo modprobe ib_uverbs`", devices.join(", "))
            }
            Self::NoDeviceFiles { devices } => format!(
                "the kernel has {} but /dev/infiniband is missing; start a container with `--device /dev/infiniband`",
                devices.join(", ")
            ),
            Self::NoProvider { devices } => format!(
                "the kernel has {} but libibverbs has no driver for it; try `sudo apt install ibverbs-providers`",
                devices.join(", ")
            ),
            Self::TrySim => "to run without RDMA, use the software device: `ibv_pingpong sim -- COMMAND`".into(),
            Self::Devices(names) => format!("the devices here are: {}", names.join(", ")),
            Self::LockedMemory { limit, needed } => format!(
                "the locked-memory limit is {} KiB and this run needs at least {} KiB; raise it with `ulimit -l unlimited`",
                limit / 1024,
                needed.div_ceil(1024)
            ),

            Self::LittleLockedMemory(limit) => format!("the locked-memory limit is only {} KiB; raise it with `ulimit -l unlimited`", limit / 1024),

Self::Lacks { device, feature } => format!("{device} lacks {feature}"),
            Self::DeviceLimit { device, what, asked, limit } => {
                format!("this run needs {asked} {what}, and {device} allows at most {limit}")
            }
            Self::Iwarp { device } => {
                format!("{device} is an iWARP device, whose QPs connect only through rdma_cm; test it with `rping`")
            }
            Self::NoSuchTransport { device, transport } => {
                format!("{device} may lack the {transport} transport; `ibv_pingpong selftest -d {device}` tries all four")
            }
            Self::Ports { device, asked, count: 1 } => format!("{device} has no port {asked}: it has only port 1"),
            Self::Ports { device, asked, count } => format!("{device} has no port {asked}: it has ports 1 to {count}"),
            Self::PortNotActive { device, port, state, ethernet } => {
                let meaning = match (state, ethernet) {
                    (_, true) => "its interface is down or has no carrier; try `sudo ip link set INTERFACE up`",
                    (PortState::Down, _) => "it has no link; check the cable and the switch, then `ibstat`",
                    _ => "the link is up but no subnet manager has configured it; try `sudo systemctl start opensm`",
                };
                format!("port {port} of {device} is {state}: {meaning}")
            }
            Self::MtuAboveLink { asked, active } => {
                format!("-m {asked} exceeds the port's active MTU of {active}; use -m {active} on both sides")
            }
            Self::Event(event) => format!("the device reported an event: {}", event_meaning(*event)),

            Self::UnusableGid { index, usable } => {
                let mut shown: Vec<_> = usable.iter().take(8).map(describe_gid).collect();
                if usable.len() > shown.len() {
                    shown.push("more, which `ibv_pingpong doctor` lists".into());
                }
                let flaw = index.map_or("RoCE needs a GID index".into(), |index| format!("-g {index} names no GID"));
format!("{flaw}; the usable indexes are {}", shown.join(", "))
            }
            Self::NoGids => "the port's GID table is empty; give its interface an address with \
                `sudo ip address add ADDRESS dev INTERFACE`".into(),
            Self::PeerWithoutGid => "the peer sent no GID, which RoCE needs; give the peer a usable -g".into(),
            Self::GidFamilies { local, remote, matching } => {
                let advice = match matching {
                    Some(index) => format!("-g {index} here would match"),
                    None => "no index here matches, so change the peer's -g".into(),
                };
                format!("our GID {local} and the peer's {remote} are different kinds of address; {advice}")
            }
            Self::NoRoute { local, remote } => {
                format!("there may be no route from our GID {local} to the peer's {remote}; try `ping` between them")
            }
            Self::FollowedGid(entry) => format!("using GID index {} instead, to match the client", describe_gid(entry)),

            Self::ListeningOn(port) => format!("listening on port {port}"),
            Self::PortTaken(port) => format!("TCP port {port} is taken; `ss -ltnp` shows by whom, and -p picks another"),
            Self::Unreachable { address, errno: libc::ECONNREFUSED } => {
                format!("nothing listens at {address}; start the server first, with the same -p")
            }
            Self::Unreachable { address, errno } => format!("cannot reach {address}: {}", errno_text(*errno)),
            Self::DroppedCaller { address, reason } => format!("dropped a connection from {address}, which {reason}"),
            Self::ExchangeEnded => "the peer closed the connection during the exchange; its own output should say why".into(),
            Self::ExchangeSilent(time) => format!("the peer said nothing for {} s while setting up", seconds(time)),
            Self::NotARecord => "the peer's answer is not part of a pingpong exchange; is another service on that port?".into(),
            Self::OtherTransport { here: Dialect::Srq } => {
                "this side runs srq, but the peer sent a single address, as rc, uc and ud do".into()
            }
            Self::OtherTransport { here } => format!("this side runs {}, but the peer sent many addresses, as srq does", here.name()),

            Self::Differs { what, here, peer } => format!("{what} is {here} here and {peer} on the peer"),
            Self::PeerLeft => "the peer left: it closed the connection, or was killed".into(),
            Self::PeerSilent => "the peer does not answer over TCP either; it may be stopped, or its host down".into(),
            Self::PeerStoppedEarly => "the peer finished, and will send no more".into(),
            Self::PeerSaid(line) => format!("the peer reports: {}", escape(line)),
            Self::BadControlMessage(flaw) => format!("the peer sent a control message that {flaw}"),
            Self::PlainServer(what) => format!("{what} needs `ibv_pingpong` as the server; this one only answers plain pings"),

            Self::Progress(Progress { sent, received, goal }) => {
                let goal = goal.map(|goal| format!(" of {goal}")).unwrap_or_default();
                format!("the run got as far as {sent} sent and {received} received{goal}")
            }
            Self::Stalled(time) => format!("nothing happened for {} s (PINGPONG_TIMEOUT sets this limit)", seconds(time)),
            Self::Status(status) => status_meaning(*status).into(),
            Self::NothingArrived { ethernet } => {
                let suspects = match ethernet {
                    true => "that no firewall blocks UDP port 4791, and that the two GIDs can `ping` each other",
                    false => "that both ports are on one subnet and partition, with `ibping`",
                };
                format!("TCP works, but no RDMA packet arrived; check {suspects}")
            }
            Self::UnknownSettings { transport, size, mtu } => {
                let mtu = if *transport == Transport::Ud { String::new() } else { format!(" -m {mtu}") };
                format!("the peer does not tell its settings; it may not be running {transport} -s {size}{mtu} as this side is")
            }
            Self::Lost { transport, message } => {
                format!("message {message} or its reply was probably lost, and {transport} does not resend")
            }
            Self::PlainPeerGone { received } => format!("the peer may have been killed, or have finished with -n {received}"),
            Self::WrongLength { iteration, expected, found } => {
                format!("corrupt data at iteration {iteration}: the length is {found}, not {expected}")
            }
            Self::WrongBytes { iteration, qp, offset, expected, found } => {
                let qp = qp.map(|qp| format!(" of QP {qp}")).unwrap_or_default();
                format!("corrupt data at iteration {iteration}{qp}, offset {offset}: expected {}, found {}", hex(expected), hex(found))
            }
            Self::LossAboveLimit { lost, sent, allowed } => format!("{lost} of {sent} messages were lost, and --max-loss allows {}%", (allowed * 1e8).round() / 1e6),
Self::SlowerThanLimit { size, p99, allowed } => format!("p99 is {p99:?} at size {size}, and --max-p99 allows {allowed:?}"),
Self::CutShort => "the server was interrupted, which cut the measurement short".into(),
Self::EchoAssumed => "-c expects this server to send back what it received, as the originals do".into(),
            Self::SharedCheckBuffer => {
                "no memory for a second buffer, so -c cannot tell an echo from a message that was never written".into()
            }
        })
    }
}

fn event_meaning(event: AsyncEvent) -> &'static str {
    match event {
        AsyncEvent::CQ_ERROR => "the completion queue overran",
        AsyncEvent::QP_FATAL => "a QP had a fatal error",
        AsyncEvent::QP_REQUEST_ERROR => "a QP received a request that it could not accept",
        AsyncEvent::QP_ACCESS_ERROR => "a QP refused an access to its memory",
        AsyncEvent::SRQ_ERROR => "the shared receive queue had a fatal error",
        AsyncEvent::PORT_DOWN => "the port went down",
        AsyncEvent::LID_CHANGED => "the port's LID changed",
        AsyncEvent::PKEY_CHANGED => "the port's partition table changed",
        AsyncEvent::GID_CHANGED => "the port's GID table changed",
        _ => "it had a fatal error, or was removed",
    }
}

fn status_meaning(status: Status) -> &'static str {
    match status {
        Status::LOCAL_LENGTH | Status::LOCAL_OPERATION => {
            "a message did not fit the buffer or the QP on this side"
        }
        Status::REMOTE_INVALID | Status::REMOTE_OPERATION => {
            "a message did not fit the receiver's buffer or path MTU"
        }
        Status::RETRIES_EXCEEDED => "the peer's QP did not acknowledge a message",
        Status::FLUSHED => "the QP went into the error state",
        _ => "the device failed a work request",
    }
}
