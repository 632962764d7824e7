//! What a run is asked to do, however it was asked.

mod devices;
mod gpu;
mod local;
mod memory;
mod op;
mod transport;

pub use devices::DeviceChoice;
pub use gpu::{GpuChoice, GpuName, pci_address};
pub use local::{Cpu, Given, LocalOptions};
pub use memory::{Memory, MemoryFlags};
pub use op::Op;
pub use transport::{Protocol, QpType, Transport, TransportCaps};

use crate::diagnosis::{Error, Result};
use serde::{Deserialize, Serialize};

pub const MAX_QPS: u32 = 255;
const MAX_INLINE: u32 = 4096;
pub const MAX_SIZE: u32 = i32::MAX as u32;

/// Returns the `ibv_mtu` for a size in bytes.
pub fn mtu_code(bytes: u32) -> Option<u32> {
    (bytes.is_power_of_two() && (256..=4096).contains(&bytes)).then(|| bytes.ilog2() - 7)
}

/// The optional features of a device that a run uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Features {
    pub prefetch: bool,
    pub timestamps: bool,
    pub new_send: bool,
}

/// What the originals have no flag for. The defaults are theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tuning {
    /// Messages up to this size must go inline, and no others may.
    pub inline: Option<u32>,
    /// RC retransmits after 4.096 µs times 2 to this power.
    pub qp_timeout: u8,
    pub retries: u8,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { inline: None, qp_timeout: 14, retries: 7 }
    }
}

impl Tuning {
    pub fn changes_retransmits(self) -> bool {
        let usual = Self::default();
        self.qp_timeout != usual.qp_timeout || self.retries != usual.retries
    }
}

/// What one side's queues and buffers are made and connected with. The control channel carries
/// these names, so they are part of the wire protocol.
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
    pub memory: Memory,
    pub features: Features,
    pub tuning: Tuning,
}

impl Default for Settings {
    fn default() -> Self {
        Self::new(Transport::default())
    }
}

impl Settings {
    /// The defaults of that transport's original.
    pub fn new(transport: Transport) -> Self {
        let caps = transport.caps();
        Self {
            transport,
            size: if caps.connected { 4096 } else { 1024 },
            mtu: 1024,
            qps: if caps.many_qps { 16 } else { 1 },
            rx_depth: 500,
            iterations: 1000,
            service_level: 0,
            traffic_class: 0,
            flow_label: 0,
            hop_limit: 64,
            pkey_index: 0,
            events: false,
            check: false,
            memory: Memory::Pinned,
            features: Features::default(),
            tuning: Tuning::default(),
        }
    }

    #[inline]
    pub fn caps(&self) -> TransportCaps {
        self.transport.caps()
    }

    /// Returns `None` for a datagram, which is one packet whatever `mtu` says.
    pub fn path_mtu(&self) -> Option<u32> {
        self.caps().connected.then_some(self.mtu)
    }

    /// The most that one packet carries, up to the largest MTU that verbs can name.
    pub fn packet_bytes(&self) -> u32 {
        self.size.min(self.path_mtu().unwrap_or(4096))
    }

    /// The same transport and path, with none of the optional features of a device.
    pub fn without_features(self) -> Self {
        Self {
            memory: Memory::Pinned,
            features: Features::default(),
            tuning: Tuning { inline: None, ..self.tuning },
            ..self
        }
    }

    /// Refuses what no device could run.
    pub fn validate(&self) -> Result<()> {
        if self.features.prefetch && !self.memory.is_on_demand() {
            let error = Error::rule("-P needs -o or -O");
            return Err(error.then("prefetch is valid only with on-demand memory region"));
        }
        self.validate_qps()?;
        if self.rx_depth == 0 && self.iterations > 0 {
            return Err(Error::rule(
                "-r 0 leaves no receive for an incoming message: use 1 up to the device's limit",
            ));
        }
        let Tuning { inline, qp_timeout, retries } = self.tuning;
        Error::first_of([
            (mtu_code(self.mtu).is_none(), "-m must be 256, 512, 1024, 2048 or 4096"),
            (self.flow_label >= 1 << 20, "--flow-label must be 0 to 1048575"),
            (qp_timeout > 31, "--qp-timeout must be 0 to 31"),
            (retries > 7, "--retry must be 0 to 7"),
            (
                self.tuning.changes_retransmits() && !self.caps().reliable,
                "uc and ud do not retransmit, so they have no --qp-timeout or --retry",
            ),
            (
                self.tuning.changes_retransmits() && !self.caps().connected,
                "on srd the device times its retransmissions, so there is no --qp-timeout or --retry",
            ),
            (inline > Some(MAX_INLINE), "--inline must be 0 to 4096"),
            (
                inline > Some(0) && !self.memory.is_on_host(),
                "the CPU copies inline data, so -j and --gpu exclude --inline",
            ),
        ])
    }

    /// The checks are in the original's order, since each has a line of its own there.
    fn validate_qps(&self) -> Result<()> {
        let many_qps = self.caps().many_qps;
        let max_qps = if many_qps { MAX_QPS } else { 1 };
        // The original prints its numbers as C's `int`.
        let shown_qps = self.qps as i32;
        let shown_depth = self.rx_depth as i32;
        let out_of_range = || Error::range("-q", shown_qps.into(), 1, max_qps.into());
        if many_qps && self.qps > self.rx_depth {
            let error = if self.qps > max_qps {
                out_of_range()
            } else {
                Error::rule("-r must be at least -q")
            };
            return Err(error.then(format!(
                "rx_depth {shown_depth} is too small for {shown_qps} QPs -- must have at least \
                 one receive per QP."
            )));
        }
        if self.qps > MAX_QPS {
            let line = format!("num_qp {shown_qps} must be less than {MAX_QPS}");
            return Err(out_of_range().then(line));
        }
        if !(1..=max_qps).contains(&self.qps) {
            return Err(out_of_range());
        }
        Ok(())
    }
}
