//! Everything that we can say to explain a failure, or to remark on a run that goes on.
//!
//! A variant's name is its code. The code and the fields cross the control channel and appear in
//! `--json`, so they never change. `words` has the text of each, and `class` what it means.

use super::{
    AsyncEvent, Counters, Dialect, End, Feature, Flaw, GidEntry, GidType, LimitSetting, Place,
    PortState, Remedy, Resource, Setting, Status, Stray,
};
use serde::{Deserialize, Serialize};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "code", rename_all = "snake_case")]
#[rustfmt::skip]
pub enum Finding {
    // What was asked for.
    Rule { rule: String },
    Usage {
        flaw: String,
        #[serde(default, skip_serializing_if = "String::is_empty")]
        command: String,
    },
    BadValue { source_name: String, text: String, expected: String },
    Range { name: String, value: i64, min: i64, max: i64 },
    ReadAs { flag: char, text: String, value: i64 },
    OverLimit { what: String, asked: u64, limit: u64 },
    SendQueueFull,

    // This host.
    System { action: String, errno: i32 },
    VerbFailed { call: String, errno: i32 },
    NoKernelSupport,
    NoDevice { interface: Option<String> },
    NoUverbs { devices: Vec<String> },
    NoDeviceFiles { devices: Vec<String> },
    NoProvider { devices: Vec<String> },
    TrySim,
    OtherDevices { devices: Vec<String>, wanted: Option<String> },
    DeviceDenied,
    NoDeviceFile { device: String, file: String },
    DeviceWithheld,
    DevicesHidden,
    CgroupLimit { device: String, limits: String, file: String },
    LockedMemory {
        limit: u64,
        needed: u64,
        #[serde(default)]
        remedy: Remedy,
    },
    LittleLockedMemory {
        limit: u64,
        #[serde(default)]
        remedy: Remedy,
    },

    // The device and its port.
    Lacks { device: String, feature: Feature },
    DeviceLimit { device: String, resource: Resource, asked: u64, limit: u64 },
    Iwarp { device: String },
    NoSuchTransport { device: String, transport: String },
    NoNewSend,
    NoSuchPort { device: String, asked: u8, count: u8 },
    PortNotActive {
        device: String,
        port: u8,
        state: PortState,
        ethernet: bool,
        interface: Option<String>,
        #[serde(default)]
        no_carrier: bool,
    },
    OtherPortUp { end: End },
    AddressElsewhere { address: IpAddr, using: String, owner: End },
    PassedOver { host: String, address: IpAddr, owner: String, using: String },
    OffTheRails { host: String, device: String, kind: String },
    ManagementPort { device: String },
    NoMate { host: String, named: String, using: String },
    /// The server's options leave out the port that has the called `address`.
    CalledPortWithheld { host: String, address: IpAddr, using: String },
    /// Nothing shows which of the client's rails has a plain server's `address`.
    OwnRailUnknown { address: IpAddr, using: String },
    /// A plain server is `using` another address than the `called` one, or one that says nothing.
    ServerElsewhere { called: IpAddr, using: Option<IpAddr> },
    NoLid,
    MtuAboveLink { asked: u32, active: u32 },
    HopLimitReplaced,
    Event { event: AsyncEvent },

    // GIDs.
    UnusableGid { index: Option<u32>, usable: Vec<GidEntry>, more: bool },
    NoGids,
    ForeignGid { entry: GidEntry },
    UnassignedGid { entry: GidEntry },
    GidGone { gid: Ipv6Addr, index: u32, now_at: Option<u32>, bond: Option<String> },
    PeerWithoutGid,
    GidFamilies { local: Ipv6Addr, remote: Ipv6Addr, matching: Option<u32> },
    NoRoute { local: Ipv6Addr, remote: Ipv6Addr },
    ReversePathFilter { interface: String, remote: IpAddr, other: String },
    NoNeighbour { interface: Option<String>, remote: Ipv6Addr, routed: bool },
    LinkLayers { device: String, ethernet: bool },
    FollowedGid { entry: GidEntry },
    UnsetGid { entry: GidEntry },
    FoundVersion { entry: GidEntry },
    LostInSearch { entry: GidEntry },

    // The exchange.
    ListeningOn { port: u16 },
    NoDestFields,
    OtherDestFields { here: u32, peer: u32 },
    PortTaken { port: u16 },
    NameUnresolved,
    NothingListens { address: SocketAddr },
    Unreachable { address: SocketAddr, errno: i32 },
    InVrf { address: IpAddr, interface: String, vrf: String },
    DroppedCaller { address: SocketAddr, reason: Stray },
    ExchangeEnded,
    ExchangeSilent { seconds: f64 },
    ServerBusy { seconds: f64 },
    NotARecord,
    OtherDialect { here: Dialect },

    // The peer.
    OtherTransport { here: String, peer: String },
    Differs { setting: Setting, here: u64, peer: u64 },
    PeerLeft,
    PeerLeftEarly,
    PeerSilent,
    PeerStoppedEarly,
    PeerGaveNoReason,
    /// The words of a peer that has a code which this release lacks.
    Verbatim { line: String },
    BadControlMessage { flaw: Flaw },
    PlainServer { option: String },

    // The run.
    Progress(Progress),
    Stalled { seconds: f64, set_by: Option<LimitSetting> },
    NoCompletion,
    FailedCompletion { status: Status },
    NothingArrived { ethernet: bool },
    NothingArrivedOnEfa,
    NothingCameBack { messages: u64, answers: u64 },
    UnknownSettings { transport: String, size: u32, mtu: Option<u32> },
    Lost { transport: String, message: u64 },
    PlainPeerGone { received: u64 },
    WrongLength { iteration: u64, expected: u32, found: u32 },
    WrongBytes {
        iteration: u64,
        qp: Option<usize>,
        offset: usize,
        expected: Vec<u8>,
        found: Vec<u8>,
    },
    WrongHeader,
    Unnumbered,
    EchoAssumed,
    OnlyEchoChecked,
    SharedCheckBuffer,

    // What probes have found.
    PathMtu { passes: u32, fails: u32, datagram: bool },
    OneWay { from: Place, to: Place },
    NoProbePassed { client: Place, server: Place },
    /// Where traces show it, the dead flows get no further than the router `ends_after`.
    SomeFlowsDead { dead: u32, of: u32, ends_after: Option<Ipv4Addr> },
    SomeQpsDead { dead: u32, of: u32 },
    /// The result of `--paths`. Each direction of a flow counts by itself.
    BadPaths { flows: u32, of: u32 },
    OtherRails { client: Place, server: Place },
    ProbesPassed { largest: u32, lost: u32, sent: u32 },
    OtherPath { client: Place, server: Place, moves: [bool; 2] },
    ClassDropped { traffic_class: u8, service_level: u8 },
    RoceVersions { client: GidType, server: GidType },
    UcWritesStuck,

    // What remains possible where nothing could be probed.
    OtherSubnet { local: Ipv6Addr, remote: Ipv6Addr, better: Option<End> },
    MaybePathMtu { packet: u32 },
    MaybeOtherVersion { other: GidEntry },

    // The verdict.
    CutShort,
    LossAboveLimit { lost: u64, sent: u64, allowed: f64 },
    SlowerThanLimit { size: u32, p99_ns: u64, allowed_ns: u64 },
    NoRoundTrips,
    NothingMeasured,
    Outage { size: u32, at_s: f64, seconds: f64, total: f64 },
    OutageAboveLimit { share: f64, allowed: f64 },
    GapAboveLimit { size: u32, at_s: f64, seconds: f64, allowed: f64 },
    BandwidthBelowLimit { size: u32, mbit_per_s: f64, needed: f64 },
    CountersMoved { host: String, device: String, moved: Counters },

    Interrupted,
    OffPath,
    ClassOneWay { of: String, here: u8, peer: Option<u8> },
    DuplicateAddress { gid: Option<Ipv6Addr>, lid: u16 },

    // `serve`, and HOST/DEVICE.
    MemoryInUse { needed: u64, free: u64 },
    NotOffered { host: String, asked: String, offered: Vec<String> },
    ServerCannotChoose,
    ClientCannotChoose,
    NotAllowed { address: Option<IpAddr> },

    // A mesh.
    HeadLeft,
    RankRefused { reason: String },
    HeadUnproven,
    NoMeshKey { reason: String },

    // Other releases.
    MaybeEarlierServer,
    EarlierClient,

    // The options of `ibv_pingpong`.
    PerftestSpelling { spelling: String, ours: String },
    NoInline { device: String, bytes: u32 },
    NoHugePages,
    FarCpu { device: String, cpu: usize },
    QpLossAboveLimit { qp: usize, lost: u64, sent: u64, allowed: f64 },
    PlainPeer { what: String },
    MaybeAwaitingClients,

    // rdma_cm.
    NoCmLibrary,
    NoCmDevice,
    CmNeedsAddress { device: String, ethernet: bool },
    CmOtherPort { address: IpAddr, device: String, taken: String, port: u8 },
    CmOtherGid { asked: u32, taken: u32 },
    CmGidNoAddress { device: String, index: u32 },
    CmFailed { address: IpAddr, event: String, status: i32, iwarp: bool },
    CmUnanswered { address: IpAddr, iwarp: bool },
    IwarpWithOther { iwarp: String, other: String },

    // GPU memory. Each `gpu` is a PCI address.
    NoGpuLibrary { gpus: Vec<String> },
    NoGpuKernelDriver { gpu: String },
    GpuDriverMismatch,
    GpuHidden { gpu: String },
    NoSuchGpu { asked: Option<String>, gpus: Vec<String> },
    NoGpuForAdapter { device: String },
    GpuCallFailed { call: String, error: String },
    GpuUnregistered { device: String, gpu: String },
    NoGpuDirect,
    GpuDriverTooOld,
    GpuDriverClosed,
    NoDmabufExport,
    NoDmabufImport { device: String },
    NoPeerToPeerDma { option: String },
    NoPeermem { nvidia: bool },
    LittleBar { bar: u64, needed: u64 },
    FarGpu { device: String, gpu: String },
    AcsRedirects { device: String, gpu: String, bridge: String },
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

    pub fn differs(setting: Setting, here: impl Into<u64>, peer: impl Into<u64>) -> Option<Self> {
        let here = here.into();
        let peer = peer.into();
        (here != peer).then_some(Self::Differs { setting, here, peer })
    }
}
