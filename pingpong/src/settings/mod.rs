//! What a run is asked to do, however it was asked.

use crate::diagnosis::{Dialect, Error, Result};
use crate::stall_limit::StallLimit;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::net::IpAddr;

pub const MAX_QPS: u32 = 255;
const MAX_INLINE: u32 = 4096;
pub const MAX_SIZE: u32 = i32::MAX as u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    ReliableConnected,
    UnreliableConnected,
    Datagram,
}

impl Service {
    pub fn resends(self) -> bool {
        self == Self::ReliableConnected
    }

    /// The routing header that precedes each received payload.
    pub fn header_bytes(self) -> u32 {
        if self == Self::Datagram { 40 } else { 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReceiveMode {
    PerQp,
    Shared,
}

/// For the fields that a message leaves out unless they are used.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The `ibv_mtu` for a size in bytes.
pub fn mtu_code(bytes: u32) -> Option<u32> {
    (bytes.is_power_of_two() && (256..=4096).contains(&bytes)).then(|| bytes.ilog2() - 7)
}

/// What users name a run by. Each stands for a service, a receive mode and a dialect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    #[default]
    Rc,
    Uc,
    Ud,
    Srq,
    Xrc,
}

impl Transport {
    pub const ALL: [Self; 5] = [Self::Rc, Self::Uc, Self::Ud, Self::Srq, Self::Xrc];
    /// Those whose originals share their flags, their output and the C interface.
    pub const CLASSIC: [Self; 4] = [Self::Rc, Self::Uc, Self::Ud, Self::Srq];

    pub fn name(self) -> &'static str {
        ["rc", "uc", "ud", "srq", "xrc"][self as usize]
    }

    /// The original's name, and the drop-in's.
    pub fn command(self) -> String {
        format!("ibv_{}_pingpong", if self == Self::Xrc { "xsrq" } else { self.name() })
    }

    pub fn service(self) -> Service {
        match self {
            Self::Rc | Self::Srq | Self::Xrc => Service::ReliableConnected,
            Self::Uc => Service::UnreliableConnected,
            Self::Ud => Service::Datagram,
        }
    }

    pub fn receive_mode(self) -> ReceiveMode {
        if self == Self::Srq { ReceiveMode::Shared } else { ReceiveMode::PerQp }
    }

    pub fn dialect(self) -> Dialect {
        [Dialect::Rc, Dialect::Uc, Dialect::Ud, Dialect::Srq, Dialect::Rc][self as usize]
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(self.name())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Op {
    #[default]
    Send,
    Write,
    Read,
    FetchAdd,
    CompareSwap,
}

impl Op {
    pub const ALL: [Self; 5] =
        [Self::Send, Self::Write, Self::Read, Self::FetchAdd, Self::CompareSwap];
    pub const ATOMIC_BYTES: u32 = 8;

    pub fn name(self) -> &'static str {
        ["send", "write", "read", "fetch-add", "compare-swap"][self as usize]
    }

    pub fn is_atomic(self) -> bool {
        matches!(self, Self::FetchAdd | Self::CompareSwap)
    }

    /// Whether its data come back from the peer, whose program takes no part.
    #[inline]
    pub fn fetches(self) -> bool {
        !matches!(self, Self::Send | Self::Write)
    }
}

/// The optional device features that a run uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Features {
    pub odp: bool,
    pub implicit_odp: bool,
    pub prefetch: bool,
    pub timestamps: bool,
    pub device_memory: bool,
    pub new_send: bool,
    pub unprotected: bool,
}

impl Features {
    pub fn on_demand(self) -> bool {
        self.odp || self.implicit_odp
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Memory {
    Pinned,
    OnDemand,
    /// One region over the whole address space.
    ImplicitOnDemand,
    OnDevice,
    /// Shared with the device by a confidential guest.
    Unprotected,
    /// Pinned, and never used before, so that it comes from the node that we run on.
    Fresh,
    HugePages,
}

/// What the originals have no flag for. The defaults are theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tuning {
    /// Messages up to this size must go inline, and no others may.
    pub inline: Option<u32>,
    /// RC resends after 4.096 µs times 2 to this power, so many times.
    pub qp_timeout: u8,
    pub retries: u8,
    pub hugepages: bool,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { inline: None, qp_timeout: 14, retries: 7, hugepages: false }
    }
}

impl Tuning {
    pub fn is_retimed(self) -> bool {
        (self.qp_timeout, self.retries) != (Self::default().qp_timeout, Self::default().retries)
    }
}

pub fn first_of<const N: usize>(options: [(bool, &str); N]) -> Option<&str> {
    options.into_iter().find_map(|(given, name)| given.then_some(name))
}

/// The settings that mean the same on both hosts. The control channel carries them by these
/// names, so the names are part of the wire protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub transport: Transport,
    pub size: u32,
    pub mtu: u32,
    pub qps: u32,
    pub rx_depth: u32,
    pub iterations: u32,
    pub service_level: u8,
    pub traffic_class: u8,
    pub flow_label: u32,
    pub hop_limit: u8,
    pub pkey_index: u16,
    pub events: bool,
    pub check: bool,
    pub features: Features,
    #[serde(skip_serializing_if = "is_default")]
    pub tuning: Tuning,
}

impl Default for Settings {
    fn default() -> Self {
        Self::new(Transport::default())
    }
}

impl Settings {
    pub fn new(transport: Transport) -> Self {
        Self {
            transport,
            size: if transport == Transport::Ud { 1024 } else { 4096 },
            mtu: 1024,
            qps: if transport == Transport::Srq { 16 } else { 1 },
            rx_depth: 500,
            iterations: 1000,
            service_level: 0,
            traffic_class: 0,
            flow_label: 0,
            hop_limit: 64,
            pkey_index: 0,
            events: false,
            check: false,
            features: Features::default(),
            tuning: Tuning::default(),
        }
    }

    pub fn service(&self) -> Service {
        self.transport.service()
    }

    /// None for UD: a datagram is one packet, whatever `mtu` says.
    pub fn path_mtu(&self) -> Option<u32> {
        (self.service() != Service::Datagram).then_some(self.mtu)
    }

    /// `validate` refuses flags that name more than one.
    pub fn memory(&self) -> Memory {
        match self.features {
            Features { device_memory: true, .. } => Memory::OnDevice,
            Features { unprotected: true, .. } => Memory::Unprotected,
            Features { implicit_odp: true, .. } => Memory::ImplicitOnDemand,
            Features { odp: true, .. } => Memory::OnDemand,
            _ if self.tuning.hugepages => Memory::HugePages,
            _ => Memory::Pinned,
        }
    }

    /// The most that one packet carries.
    pub fn packet_bytes(&self) -> u32 {
        self.size.min(self.path_mtu().unwrap_or(u32::MAX))
    }

    /// Refuses what no device could run.
    pub fn validate(&self) -> Result<()> {
        let Self { transport, qps, rx_depth, features, .. } = *self;
        if features.on_demand() && features.device_memory {
            let error = Error::rule("-j excludes -o and -O");
            return Err(error.then("DM memory region can't be on demand"));
        }
        if features.unprotected && (features.on_demand() || features.device_memory) {
            let other = if features.on_demand() { "ODP" } else { "device memory" };
            let error = Error::rule("-U excludes -o, -O and -j");
            return Err(error.then(format!("CoCo unprotected memory cannot be used with {other}")));
        }
        if features.prefetch && !features.on_demand() {
            let error = Error::rule("-P needs -o or -O");
            return Err(error.then("prefetch is valid only with on-demand memory region"));
        }
        let shared = transport.receive_mode() == ReceiveMode::Shared;
        let (max_qps, as_int) = (if shared { MAX_QPS } else { 1 }, qps as i32);
        let qp_range = || Error::range("-q", as_int.into(), 1, max_qps.into());
        if shared && qps > rx_depth {
            let error =
                if qps > max_qps { qp_range() } else { Error::rule("-r must be at least -q") };
            return Err(error.then(format!(
                "rx_depth {} is too small for {as_int} QPs -- must have at least one receive per QP.",
                rx_depth as i32
            )));
        }
        if qps > MAX_QPS {
            return Err(qp_range().then(format!("num_qp {as_int} must be less than {MAX_QPS}")));
        }
        if !(1..=max_qps).contains(&qps) {
            return Err(qp_range());
        }
        if rx_depth == 0 && self.iterations > 0 {
            return Err(Error::rule(
                "-r 0 leaves no receive for the peer's message: use 1 up to the device's limit",
            ));
        }
        let Tuning { inline, qp_timeout, retries, hugepages } = self.tuning;
        Error::first_of([
            (mtu_code(self.mtu).is_none(), "-m must be 256, 512, 1024, 2048 or 4096"),
            (self.flow_label >= 1 << 20, "--flow-label must be 0 to 1048575"),
            (qp_timeout > 31, "--qp-timeout must be 0 to 31"),
            (retries > 7, "--retry must be 0 to 7"),
            (
                self.tuning.is_retimed() && !self.service().resends(),
                "uc and ud do not resend, so they have no --qp-timeout or --retry",
            ),
            (inline > Some(MAX_INLINE), "--inline must be 0 to 4096"),
            (inline > Some(0) && features.device_memory, "-j excludes --inline"),
            (
                hugepages && self.memory() != Memory::HugePages,
                "--hugepages excludes -o, -O, -j and -U",
            ),
        ])
    }
}

#[derive(Clone, Debug)]
pub struct Config {
    pub settings: Settings,
    pub tcp_port: u16,
    pub bind: Option<IpAddr>,
    pub device: Option<String>,
    /// The interface that -d named in place of its device.
    pub interface: Option<String>,
    pub ib_port: u8,
    pub far_end: Option<FarEnd>,
    pub gid_index: Option<u32>,
    pub stall_limit: StallLimit,
    pub given: Given,
    pub cpu: Option<Cpu>,
}

/// Which core to run on.
#[derive(Clone, Debug)]
pub enum Cpu {
    Number(usize),
    /// Of those `allowed` at the start. A server and a client on one host take from different halves.
    NearAdapter {
        allowed: Vec<usize>,
        half: usize,
    },
}

/// The server's device or interface, and perhaps its port, as a client names them.
pub type FarEnd = (String, Option<u8>);

/// Which of the options that have a default were given, and so leave nothing to choose.
#[derive(Clone, Copy, Debug, Default)]
pub struct Given {
    pub port: bool,
    pub mtu: bool,
    pub gid: bool,
}

impl Config {
    pub fn new(transport: Transport) -> Self {
        Self {
            settings: Settings::new(transport),
            tcp_port: 18515,
            bind: None,
            device: None,
            interface: None,
            ib_port: 1,
            far_end: None,
            gid_index: None,
            stall_limit: StallLimit::default(),
            given: Given::default(),
            cpu: None,
        }
    }

    pub fn memory(&self) -> Memory {
        match self.settings.memory() {
            Memory::Pinned if self.cpu.is_some() => Memory::Fresh,
            other => other,
        }
    }
}
