//! Everything that we say to explain a failure, or to remark on a run that goes on.
//!
//! A variant's name is its code. The code and the fields cross the control channel, so they never
//! change; the words may. No line may contain a phrase of the originals, `bytes in` least of all,
//! because scripts match those. docs/troubleshooting.md is indexed by these lines.

use super::verb::errno_text;
use super::{
    AsyncEvent, Counters, Dialect, End, Feature, Flaw, GidEntry, GidType, LimitSetting, Place,
    PortState, Remedy, Resource, Setting, Status, Stray, escape, word,
};
use serde::{Deserialize, Serialize};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::Duration;

const UPGRADE: &str = "; if it is an earlier release, upgrade both ends";
const ANY_TCP_PORT: &str = "; iWARP calls any free TCP port there, which a firewall must allow";

#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
#[serde(tag = "code", rename_all = "snake_case")]
pub enum Finding {
    // What was asked for.
    #[error("{rule}")]
    Rule { rule: String },
    #[error("{}; see `{} --help`", escape(.flaw), format!("ibv_pingpong {command}").trim())]
    Usage {
        flaw: String,
        #[serde(default, skip_serializing_if = "String::is_empty")]
        command: String,
    },
    #[error("{source_name}: '{}' is not {expected}", escape(.text))]
    BadValue { source_name: String, text: String, expected: String },
    #[error("{name} {value} is outside the allowed range, {min} to {max}")]
    Range { name: String, value: i64, min: i64, max: i64 },
    #[error("-{flag} {} is read as {value}", escape(.text))]
    ReadAs { flag: char, text: String, value: i64 },
    #[error("{what} would be {asked}, and the limit is {limit}")]
    OverLimit { what: String, asked: u64, limit: u64 },
    #[error(
        "the send queue is full; it is meant for one send at a time, unless the harness gives \
        pp_init_ctx a tx_depth or defines PINGPONG_TX_DEPTH"
    )]
    SendQueueFull,

    // This host.
    #[error("cannot {action}: {}", errno_text(*.errno))]
    System { action: String, errno: i32 },
    #[error("{call} failed: {}",
        if *.errno == 0 { "the provider gave no reason".into() } else { errno_text(*.errno) })]
    VerbFailed { call: String, errno: i32 },
    #[error("this kernel has no RDMA support loaded; try {}", self.advice())]
    NoKernelSupport,
    #[error("the kernel has no RDMA device; load your adapter's driver, or add Soft-RoCE with {}",
        self.advice())]
    NoDevice { interface: Option<String> },
    #[error("the kernel has {} but offers no access to programs; try {}",
        .devices.join(", "), self.advice())]
    NoUverbs { devices: Vec<String> },
    #[error("the kernel has {} but /dev/infiniband is missing; start a container with {}",
        .devices.join(", "), self.advice())]
    NoDeviceFiles { devices: Vec<String> },
    #[error("the kernel has {} but libibverbs has no driver for it; try {}",
        .devices.join(", "), self.advice())]
    NoProvider { devices: Vec<String> },
    #[error("to run without RDMA, use the software device: {}", self.advice())]
    TrySim,
    #[error("the devices here are: {}, as {} shows", .devices.join(", "), self.advice())]
    OtherDevices { devices: Vec<String> },
    #[error("check who may read and write the device, with {}", self.advice())]
    DeviceDenied,
    #[error("the kernel has {device} but its file is missing; start a container with {}", self.advice())]
    NoDeviceFile { device: String, file: String },
    #[error("the device's file is there but a cgroup or another namespace keeps it from this process; \
        give a container the device with {}, not as a volume", self.advice())]
    DeviceWithheld,
    #[error("the kernel has RDMA, but this process is shown no device; a container needs {}, and the \
        device in its network namespace if `rdma system` on the host says exclusive", self.advice())]
    DevicesHidden,
    #[error("the locked-memory limit is {} KiB and this run needs at least {} KiB; {remedy}",
        .limit / 1024, .needed.div_ceil(1024))]
    LockedMemory {
        limit: u64,
        needed: u64,
        #[serde(default)]
        remedy: Remedy,
    },
    #[error("the locked-memory limit is only {} KiB; {remedy}", .limit / 1024)]
    LittleLockedMemory {
        limit: u64,
        #[serde(default)]
        remedy: Remedy,
    },

    // The device and its port.
    #[error("{device} lacks {feature}")]
    Lacks { device: String, feature: Feature },
    #[error("this run needs {asked} {resource}, and {device} allows at most {limit}")]
    DeviceLimit { device: String, resource: Resource, asked: u64, limit: u64 },
    #[error("{device} is an iWARP device, whose QPs connect only through rdma_cm; run {} on both \
        sides", self.advice())]
    Iwarp { device: String },
    #[error("{device} may lack the {transport} transport; {} tries each", self.advice())]
    NoSuchTransport { device: String, transport: String },
    #[error("the device may lack the ibv_wr_* API; try without -N")]
    NoNewSend,
    #[error("{device} has no port {asked}: it has {}",
        if *.count == 1 { "only port 1".into() } else { format!("ports 1 to {count}") })]
    NoSuchPort { device: String, asked: u8, count: u8 },
    #[error("port {port} of {device} is {state}: {} {}", match (.state, .ethernet) {
        _ if *.no_carrier => "its interface has no carrier; check the cable and the switch, then",
        (_, true) => "its interface is down; try",
        (PortState::Down, _) => "it has no link; check the cable and the switch, then",
        _ => "the link is up but no subnet manager has configured it; try",
    }, self.advice())]
    PortNotActive {
        device: String,
        port: u8,
        state: PortState,
        ethernet: bool,
        interface: Option<String>,
        #[serde(default)]
        no_carrier: bool,
    },
    #[error("without -d the first device is used; {end} is up")]
    OtherPortUp { end: End },
    #[error("this run is on {using}, but {address} belongs to {}; {owner} tests that",
        .owner.device)]
    AddressElsewhere { address: IpAddr, using: String, owner: End },
    #[error(
        "{address} belongs to {owner} on {host}, but the other side offers no port to match, so this \
        run is on {using}"
    )]
    PassedOver { host: String, address: IpAddr, owner: String, using: String },
    #[error("the port has no LID; is a subnet manager running?")]
    NoLid,
    #[error("-m {asked} exceeds the port's active MTU of {active}; use -m {active} on both sides")]
    MtuAboveLink { asked: u32, active: u32 },
    #[error(
        "on RoCE the kernel gives a connected QP its route's hop limit, whatever --hop-limit says"
    )]
    HopLimitReplaced,
    #[error("the device reported an event: {}", .event.meaning())]
    Event { event: AsyncEvent },

    // GIDs.
    #[error("{}; the usable indexes are {}{}",
        .index.map_or("RoCE needs a GID index".into(), |index| format!("-g {index} names no GID")),
        Vec::from_iter(.usable.iter().map(GidEntry::to_string)).join(", "),
        if *.more { ", more, which `ibv_pingpong doctor` lists" } else { "" })]
    UnusableGid { index: Option<u32>, usable: Vec<GidEntry>, more: bool },
    #[error("the port's GID table is empty; its interface, which {} shows, needs an address in this \
        network namespace", self.advice())]
    NoGids,
    #[error("this network namespace has no address on the port, so GID {entry} is another's")]
    ForeignGid { entry: GidEntry },
    #[error(
        "GID {entry} comes from the MAC, and its interface lacks that address; leave out -g, or give \
        the interface an address"
    )]
    UnassignedGid { entry: GidEntry },
    #[error("the peer sent no GID, which this port needs; give the peer a usable -g")]
    PeerWithoutGid,
    #[error("our GID {local} and the peer's {remote} are different kinds of address; {}",
        .matching.map_or("no index here matches, so change the peer's -g".into(),
            |index| format!("-g {index} here would match")))]
    GidFamilies { local: Ipv6Addr, remote: Ipv6Addr, matching: Option<u32> },
    #[error(
        "there is no route from our GID {local}, through its interface, to the peer's {remote}"
    )]
    NoRoute { local: Ipv6Addr, remote: Ipv6Addr },
    #[error("{} does not answer ARP or neighbour discovery; check the cable and the VLAN", {
        let (name, remote) = (.interface.as_deref().unwrap_or("the port"), .remote.to_canonical());
        match .routed {
            true => format!("the router from {name} to {remote}"),
            false => format!("{remote} is on the subnet of {name} but"),
        }
    })]
    NoNeighbour { interface: Option<String>, remote: Ipv6Addr, routed: bool },
    #[error("{device} here is on {}, and no setting lets those two talk", match .ethernet {
        true => "Ethernet, the peer's port is on InfiniBand",
        false => "InfiniBand, the peer's port is on Ethernet",
    })]
    LinkLayers { device: String, ethernet: bool },
    #[error("using GID index {entry} instead, to match the peer")]
    FollowedGid { entry: GidEntry },
    #[error("my_dest has no GID of this port, so the peer is given GID index {entry}")]
    UnsetGid { entry: GidEntry },
    #[error("the client's time includes a search for its version of RoCE, which found GID index {entry}; \
        for true figures, give -g {} here", .entry.index)]
    FoundVersion { entry: GidEntry },
    #[error("the client's first message was lost in a search for its version of RoCE; give -g {} here",
        .entry.index)]
    LostInSearch { entry: GidEntry },

    // The exchange.
    #[error("listening on port {port}")]
    ListeningOn { port: u16 },
    #[error("the peer sent none of the fields that this harness has in PINGPONG_DEST_FIELDS")]
    NoDestFields,
    #[error("PINGPONG_DEST_FIELDS has {here} bytes here and {peer} at the peer")]
    OtherDestFields { here: u32, peer: u32 },
    #[error("TCP port {port} is taken; `ss -ltnp` shows by whom, and -p picks another")]
    PortTaken { port: u16 },
    #[error("the server's name has no address; check it with `getent hosts NAME`")]
    NameUnresolved,
    #[error("nothing listens at {address}; start the server first, with the same -p")]
    NothingListens { address: SocketAddr },
    #[error("cannot reach {address}: {}", errno_text(*.errno))]
    Unreachable { address: SocketAddr, errno: i32 },
    #[error("dropped a connection from {address}, which {reason}")]
    DroppedCaller { address: SocketAddr, reason: Stray },
    #[error("the peer closed the connection during the exchange; its own output should say why")]
    ExchangeEnded,
    #[error("the peer said nothing for {} s while setting up", tenths(*.seconds))]
    ExchangeSilent { seconds: f64 },
    #[error("the server was busy with another client for all of {} s; try later, or wait longer",
        tenths(*.seconds))]
    ServerBusy { seconds: f64 },
    #[error(
        "the peer's answer is not part of a pingpong exchange; is another service on that port?"
    )]
    NotARecord,
    #[error("this side runs {}, but the peer sent {}", .here.name(), match .here {
        Dialect::Srq => "a single address, as rc, uc and ud do",
        _ => "many addresses, as srq does",
    })]
    OtherDialect { here: Dialect },

    // The peer.
    #[error("the transport is {here} here and {peer} on the peer")]
    OtherTransport { here: String, peer: String },
    #[error("{setting} is {here} here and {peer} on the peer")]
    Differs { setting: Setting, here: u64, peer: u64 },
    #[error("the peer left: it closed the connection, or was killed")]
    PeerLeft,
    #[error(
        "the peer closed the connection before its greeting; it has most likely left, or was killed"
    )]
    PeerLeftEarly,
    #[error("the peer does not answer over TCP either; it may be stopped, or its host down")]
    PeerSilent,
    #[error("the peer finished, and will send no more")]
    PeerStoppedEarly,
    #[error("the peer failed, and did not say why")]
    PeerGaveNoReason,
    /// From a peer that has a code which this release lacks.
    #[error("{line}")]
    Verbatim { line: String },
    #[error("the peer sent a control message that {flaw}")]
    BadControlMessage { flaw: Flaw },
    #[error(
        "{option} needs `ibv_pingpong` as the server; this one only answers plain pings{UPGRADE}"
    )]
    PlainServer { option: String },

    // The run.
    #[error(transparent)]
    Progress(Progress),
    #[error("nothing happened for {} s ({} sets this limit)",
        tenths(*.seconds), .set_by.unwrap_or(LimitSetting::Environment))]
    Stalled { seconds: f64, set_by: Option<LimitSetting> },
    #[error("no completion came within the time limit")]
    NoCompletion,
    #[error("{}", .status.meaning())]
    FailedCompletion { status: Status },
    #[error("TCP works, but no RDMA packet arrived; check that {}", match .ethernet {
        true => "no firewall blocks UDP port 4791, and that the two GIDs can `ping` each other",
        false => "both ports are on one subnet and partition, with `ibping`",
    })]
    NothingArrived { ethernet: bool },
    #[error(
        "the peer received {messages} messages and sent {answers} answers, but none came back; \
        check the way from it to here"
    )]
    NothingCameBack { messages: u64, answers: u64 },
    #[error("the peer does not tell its settings; it may not be running {transport} -s {size}{} as this side is",
        .mtu.map(|mtu| format!(" -m {mtu}")).unwrap_or_default())]
    UnknownSettings { transport: String, size: u32, mtu: Option<u32> },
    #[error("message {message} or its reply was probably lost, and {transport} does not resend")]
    Lost { transport: String, message: u64 },
    #[error("the peer may have been killed, or have finished with -n {received}")]
    PlainPeerGone { received: u64 },
    #[error("corrupt data at iteration {iteration}: the length is {found}, not {expected}")]
    WrongLength { iteration: u64, expected: u32, found: u32 },
    #[error("corrupt data at iteration {iteration}{}, offset {offset}: expected {}, found {}",
        .qp.map(|qp| format!(" of QP {qp}")).unwrap_or_default(), hex(.expected), hex(.found))]
    WrongBytes {
        iteration: u64,
        qp: Option<usize>,
        offset: usize,
        expected: Vec<u8>,
        found: Vec<u8>,
    },
    #[error("corrupt data in a segment's header")]
    WrongHeader,
    #[error("a message arrived without its sequence number")]
    Unnumbered,
    #[error("-c expects this server to send back what it received, as the originals do")]
    EchoAssumed,
    #[error(
        "this server's QPs share one buffer, where a later message can cover a corrupt one, so -c \
        vouches only for the way back"
    )]
    OnlyEchoChecked,
    #[error(
        "no memory for a second buffer, so -c cannot tell an echo from a message that was never written"
    )]
    SharedCheckBuffer,

    // What probes have found.
    #[error("probes of {passes} bytes pass and {fails} do not: the path's MTU is smaller than the ports'; {}",
        match (.passes, .datagram) {
            (..256, _) => "no MTU is that small, so look for a filter on the path".into(),
            (_, true) => format!("keep -s within {passes}"),
            _ => format!("use -m {passes}"),
        })]
    PathMtu { passes: u32, fails: u32, datagram: bool },
    #[error(
        "probes pass one way, but none passes from {from} to {to}; check the sender's route and \
        the receiver's filters"
    )]
    OneWay { from: Place, to: Place },
    #[error("no probe passes either way between {client} and {server}, however small")]
    NoProbePassed { client: Place, server: Place },
    #[error("{client} and {server} are on different subnets, and no probe passes between them")]
    OtherRails { client: Place, server: Place },
    #[error("on fresh QPs, probes of up to {largest} bytes pass both ways{}", match .lost {
        0 => String::new(),
        _ => format!(", but {lost} of {sent} were lost"),
    })]
    ProbesPassed { largest: u32, lost: u32, sent: u32 },
    #[error("probes pass both ways from {client} to {server}; use {}", match .moves {
        [true, false] => format!("{} on the client", .client.end),
        [false, true] => format!("{} on the server", .server.end),
        _ => format!("{} on the client and {} on the server", .client.end, .server.end),
    })]
    OtherPath { client: Place, server: Place, moves: [bool; 2] },
    #[error(
        "probes pass with traffic class and service level 0, and not with --tclass {traffic_class} \
        -l {service_level}; check the switches' QoS, or leave those out"
    )]
    ClassDropped { traffic_class: u8, service_level: u8 },
    #[error("the client's GID is {client} and the server's {server}, and those cannot talk")]
    RoceVersions { client: GidType, server: GidType },
    #[error(
        "a uc QP may have stopped taking writes, as Soft-RoCE's does for good once one has lost its last \
        packet; to count losses, keep -s within -m, or use --op send"
    )]
    UcWritesStuck,

    // What remains possible where nothing could be probed.
    #[error("our GID {local} is not on the subnet of {}; {}", .remote.to_canonical(), match .better {
        Some(end) => format!("another here is, so use {end}"),
        None => "if `ping -I` fails between the two, the peer may be on another rail".into(),
    })]
    OtherSubnet { local: Ipv6Addr, remote: Ipv6Addr, better: Option<End> },
    #[error(
        "or the path may drop packets of {packet} bytes; if -s 64 passes, its MTU is the cause"
    )]
    MaybePathMtu { packet: u32 },
    #[error("or the two may speak different versions of RoCE; if the peer's is {}, use -g {} here",
        .other.kind, .other.index)]
    MaybeOtherVersion { other: GidEntry },

    // The verdict.
    #[error("the server was interrupted, which cut the measurement short")]
    CutShort,
    #[error("{lost} of {sent} messages were lost, and --max-loss allows {}%", percent(*.allowed))]
    LossAboveLimit { lost: u64, sent: u64, allowed: f64 },
    #[error("p99 is {:?} at size {size}, and --max-p99 allows {:?}",
        Duration::from_nanos(*.p99_ns), Duration::from_nanos(*.allowed_ns))]
    SlowerThanLimit { size: u32, p99_ns: u64, allowed_ns: u64 },
    #[error("no round trip was measured, so --max-p99 is not met")]
    NoRoundTrips,
    #[error("the run ended before it had measured enough, so its health check is not met")]
    NothingMeasured,
    #[error("at size {size}, nothing was heard for {} s from {} s into the run; {} s of silence in all",
        tenths(*.seconds), tenths(*.at_s), tenths(*.total))]
    Outage { size: u32, at_s: f64, seconds: f64, total: f64 },
    #[error("with the time of its outages the run lost {}%, and --max-loss allows {}%",
        percent((*.share * 1e4).ceil() / 1e4), percent(*.allowed))]
    OutageAboveLimit { share: f64, allowed: f64 },
    #[error("at size {size}, nothing was heard for {:?} from {at_s:.3} s into the run, and --max-gap allows {:?}",
        duration(*.seconds), duration(*.allowed))]
    GapAboveLimit { size: u32, at_s: f64, seconds: f64, allowed: f64 },
    #[error(
        "the rate is {mbit_per_s:.2} Mbit/s in one direction at size {size}, and --min-bw asks for {needed}"
    )]
    BandwidthBelowLimit { size: u32, mbit_per_s: f64, needed: f64 },
    #[error("error counters of {} on {} moved: {}; a port also counts other traffic",
        word(.device), word(.host),
        Vec::from_iter(.moved.iter().map(|(name, count)| format!("{name} +{count}"))).join(", "))]
    CountersMoved { host: String, device: String, moved: Counters },

    #[error("the run was interrupted, so its health check is not met")]
    Interrupted,
    #[error("a health check passes only on the path that was asked for")]
    OffPath,
    #[error("this side sends in {} {here}, but the peer {}; `ibv_pingpong` as the server would follow its client",
        escape(.of), .peer.map_or("does not tell its own".into(), |peer| format!("sends in {peer}")))]
    ClassOneWay { of: String, here: u8, peer: Option<u8> },
    #[error("both hosts have the address {}, so each one's packets come back to it; give one of them another",
        .gid.map_or(format!("LID {lid}"), |gid| gid.to_canonical().to_string()))]
    DuplicateAddress { gid: Option<Ipv6Addr>, lid: u16 },

    // `serve`, and HOST/DEVICE.
    #[error("this plan needs {} MiB, and other clients leave {} MiB of the server's --max-memory; try later",
        .needed.div_ceil(1 << 20), .free >> 20)]
    MemoryInUse { needed: u64, free: u64 },
    #[error("{} offers no {}, only {}", word(.host), escape(.asked), escape(&.offered.join(", ")))]
    NotOffered { host: String, asked: String, offered: Vec<String> },
    #[error("HOST/DEVICE needs `ibv_pingpong` as the server, so give this one -d instead{UPGRADE}")]
    ServerCannotChoose,
    #[error(
        "`ibv_pingpong serve` answers only `ibv_pingpong`; for another client, start \
        a server of its transport{UPGRADE}"
    )]
    ClientCannotChoose,
    #[error("the server's --allow leaves out {}", .address.map_or("this host".into(), |own| own.to_string()))]
    NotAllowed { address: Option<IpAddr> },

    // A mesh.
    #[error("the mesh's head has gone, or fallen silent")]
    HeadLeft,
    #[error("the mesh's head has refused this rank: {}", escape(.reason))]
    RankRefused { reason: String },
    #[error(
        "what answers at the head's address has not proven that it is of this job; it may be \
        another release of ibv_pingpong, or another program"
    )]
    HeadUnproven,
    #[error("the mesh has no key by which to know its ranks ({}); give every rank the same secret \
        text in PINGPONG_MESH_KEY", escape(.reason))]
    NoMeshKey { reason: String },

    // Other releases.
    #[error("or the server is an earlier release of `ibv_pingpong`; if so, upgrade both ends")]
    MaybeEarlierServer,
    #[error(
        "the client seems to be an earlier release, which can only ping this one; for more, upgrade both ends"
    )]
    EarlierClient,

    // The options of `ibv_pingpong`.
    #[error("{} is perftest's; {ours}", escape(.spelling))]
    PerftestSpelling { spelling: String, ours: String },
    #[error("{device} will not inline {bytes} bytes; give --inline less")]
    NoInline { device: String, bytes: u32 },
    #[error("there are too few free huge pages, as each buffer takes whole ones; try {}", self.advice())]
    NoHugePages,
    #[error("this process may use no core near {device}, so it runs on core {cpu}")]
    FarCpu { device: String, cpu: usize },
    #[error("QP {qp} lost {lost} of its {sent} messages, and --max-loss allows {}%", percent(*.allowed))]
    QpLossAboveLimit { qp: usize, lost: u64, sent: u64, allowed: f64 },
    #[error("{what} needs `ibv_pingpong` as the peer{UPGRADE}")]
    PlainPeer { what: String },
    #[error("or the server may still be waiting for the rest of its -c clients; start them sooner")]
    MaybeAwaitingClients,

    // rdma_cm.
    #[error("rdma_cm needs librdmacm.so.1, of rdma-core 23 or later; try {}", self.advice())]
    NoCmLibrary,
    #[error("rdma_cm needs /dev/infiniband/rdma_cm; try {}, and pass that file to a container", self.advice())]
    NoCmDevice,
    #[error("rdma_cm finds a port by its IP address, and {device} has none here; give one to its {}, \
        which {} shows", if *.ethernet { "interface" } else { "IPoIB interface" }, self.advice())]
    CmNeedsAddress { device: String, ethernet: bool },
    #[error(
        "rdma_cm takes port {port} of {taken} for {address}, so this run cannot be on {device}"
    )]
    CmOtherPort { address: IpAddr, device: String, taken: String, port: u8 },
    #[error("rdma_cm takes GID {taken} for that address, so this run cannot be on -g {asked}")]
    CmOtherGid { asked: u32, taken: u32 },
    #[error("rdma_cm goes by IP addresses, and GID {index} of {device} is none of its interface's")]
    CmGidNoAddress { device: String, index: u32 },
    #[error("rdma_cm could not connect to {address}: {}, {}{}", escape(.event),
        if *.status < 0 { errno_text(.status.saturating_abs()) } else { format!("status {status}") },
        if *.iwarp && !.event.contains("ADDR") { ANY_TCP_PORT } else { "" })]
    CmFailed { address: IpAddr, event: String, status: i32, iwarp: bool },
    #[error("rdma_cm heard nothing from {address}{}", if *.iwarp { ANY_TCP_PORT } else { "" })]
    CmUnanswered { address: IpAddr, iwarp: bool },
    #[error(
        "{iwarp} is an iWARP device and {other} is not, so they cannot connect; choose others with -d"
    )]
    IwarpWithOther { iwarp: String, other: String },
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
#[error("the run got as far as {sent} sent and {received} received{}",
    .goal.map(|goal| format!(" of {goal}")).unwrap_or_default())]
pub struct Progress {
    pub sent: u64,
    pub received: u64,
    pub goal: Option<u64>,
}

impl Finding {
    pub fn code(&self) -> String {
        serde_json::json!(self)["code"].as_str().unwrap_or_default().into()
    }

    /// What to try, for a flaw of this host.
    pub fn command(&self) -> Option<String> {
        Some(String::from(match self {
            Self::NoKernelSupport | Self::NoUverbs { .. } => "sudo modprobe ib_uverbs",
            Self::NoDevice { interface } => {
                let name = word(interface.as_deref().unwrap_or("INTERFACE"));
                return Some(format!("sudo rdma link add rxe0 type rxe netdev {name}"));
            }
            Self::NoDeviceFiles { .. } | Self::DeviceWithheld | Self::DevicesHidden => {
                "--device /dev/infiniband"
            }
            Self::NoProvider { .. } => "sudo apt install ibverbs-providers",
            Self::OtherDevices { .. } => "ibv_devices",
            Self::TrySim => "ibv_pingpong sim -- COMMAND",
            Self::DeviceDenied => "ls -l /dev/infiniband",
            Self::NoDeviceFile { file, .. } => return Some(format!("--device {}", word(file))),
            Self::LockedMemory { remedy, .. } | Self::LittleLockedMemory { remedy, .. } => {
                return Some(remedy.command());
            }
            Self::Iwarp { device } => return Some(format!("ibv_pingpong rc -d {}", word(device))),
            Self::NoCmLibrary => "sudo apt install librdmacm1",
            Self::NoCmDevice => "sudo modprobe rdma_ucm",
            Self::NoSuchTransport { device, .. } => {
                return Some(format!("ibv_pingpong selftest -d {}", word(device)));
            }
            Self::PortNotActive { ethernet: true, interface, no_carrier, .. } => {
                let name = word(interface.as_deref().unwrap_or("INTERFACE"));
                return Some(match no_carrier {
                    true => format!("sudo ethtool {name}"),
                    false => format!("sudo ip link set {name} up"),
                });
            }
            Self::PortNotActive { state: PortState::Down, .. } => "ibstat",
            Self::PortNotActive { .. } => "sudo systemctl start opensm",
            Self::NoGids | Self::CmNeedsAddress { .. } => "rdma link",
            Self::NoHugePages => "sudo sysctl vm.nr_hugepages=512",
            _ => return None,
        }))
    }

    fn advice(&self) -> String {
        format!("`{}`", self.command().unwrap_or_default())
    }

    pub fn differs(setting: Setting, here: impl Into<u64>, peer: impl Into<u64>) -> Option<Self> {
        let (here, peer) = (here.into(), peer.into());
        (here != peer).then_some(Self::Differs { setting, here, peer })
    }
}

fn tenths(seconds: f64) -> f64 {
    (seconds * 10.0).round() / 10.0
}

fn percent(share: f64) -> f64 {
    (share * 1e8).round() / 1e6
}

/// A peer may send any number.
fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}

fn hex(bytes: &[u8]) -> String {
    Vec::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))).join(" ")
}
