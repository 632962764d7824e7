//! The originals' error lines. Scripts match them, so they never change.

use crate::os::errno_text;
use crate::settings::{MAX_QPS, Transport};
use crate::verbs::{Status, Verb, VerbError};
use std::fmt;

#[derive(Clone, Debug)]
pub enum LegacyLine {
    Verb(Transport, VerbError),
    DmOnDemand,
    PrefetchWithoutOdp,
    DepthBelowQps { rx_depth: u32, qps: u32 },
    TooManyQps(u32),
    NoDevices,
    DeviceNotFound(String),
    OpenDevice(String),
    NoOdp(Transport),
    NoImplicitOdp,
    NoTimestamps,
    NoDeviceMemory,
    LittleDeviceMemory,
    UdPort(u8),
    SizeAboveMtu(u32),
    NoLid,
    Gid(Transport, u32),
    Resolve { reason: String, host: String, port: u16 },
    Connect { host: String, port: u16 },
    Listen(u16),
    Accept,
    SendRecord,
    ReadRecord { transport: Transport, errno: i32, bytes: usize },
    SendDone { transport: Transport, errno: i32 },
    ReadDone { transport: Transport, errno: i32 },
    ConnectQp,
    FailedStatus { status: Status, id: u64 },
    ParseCompletion(usize),
    UnknownId(u64),
    UnknownQp(u32),
}

impl fmt::Display for LegacyLine {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        use Transport::{Rc, Srq, Uc};
        out.write_str(&match self {
            Self::Verb(transport, error) => verb_line(*transport, *error),
            Self::DmOnDemand => "DM memory region can't be on demand".into(),
            Self::PrefetchWithoutOdp => {
                "prefetch is valid only with on-demand memory region".into()
            }
            Self::DepthBelowQps { rx_depth, qps } => format!(
                "rx_depth {} is too small for {} QPs -- must have at least one receive per QP.",
                *rx_depth as i32, *qps as i32
            ),
            Self::TooManyQps(qps) => format!("num_qp {} must be less than {MAX_QPS}", *qps as i32),
            Self::NoDevices => "No IB devices found".into(),
            Self::DeviceNotFound(name) => format!("IB device {name} not found"),
            Self::OpenDevice(name) => format!("Couldn't get context for {name}"),
            Self::NoOdp(Srq) => {
                "The device isn't ODP capable or does not support RC send, receive and srq with ODP"
                    .into()
            }
            Self::NoOdp(_) => {
                "The device isn't ODP capable or does not support RC send and receive with ODP"
                    .into()
            }
            Self::NoImplicitOdp => "The device doesn't support implicit ODP".into(),
            Self::NoTimestamps => "The device isn't completion timestamp capable".into(),
            Self::NoDeviceMemory => "Device doesn't support dm allocation".into(),
            Self::LittleDeviceMemory => "Device memory is insufficient".into(),
            Self::UdPort(port) => format!("Unable to query port info for port {port}"),
            Self::SizeAboveMtu(mtu) => format!("Requested size larger than port MTU ({mtu})"),
            Self::NoLid => "Couldn't get local LID".into(),
            Self::Gid(Rc | Uc, index) => format!("can't read sgid of index {index}"),
            Self::Gid(_, index) => format!("Could not get local gid for gid index {index}"),
            Self::Resolve { reason, host, port } => format!("{reason} for {host}:{port}"),
            Self::Connect { host, port } => format!("Couldn't connect to {host}:{port}"),
            Self::Listen(port) => format!("Couldn't listen to port {port}"),
            Self::Accept => "accept() failed".into(),
            Self::SendRecord => "Couldn't send local address".into(),
            Self::ReadRecord { transport: Srq, errno, bytes } => format!(
                "client read: {}\n{}/52: Couldn't read remote address [{}]",
                errno_text(*errno),
                bytes % 52,
                bytes / 52
            ),
            Self::SendDone { transport: Srq, errno } | Self::ReadDone { transport: Srq, errno } => {
                format!("client write: {}", errno_text(*errno))
            }
            Self::ReadRecord { errno, .. } | Self::SendDone { errno, .. } => {
                format!(
                    "client read/write: {}\nCouldn't read/write remote address",
                    errno_text(*errno)
                )
            }
            Self::ReadDone { .. } => "Couldn't send/recv local address".into(),
            Self::ConnectQp => "Couldn't connect to remote QP".into(),
            Self::FailedStatus { status, id } => {
                format!("Failed status {status} ({}) for wr_id {id}", status.0)
            }
            Self::ParseCompletion(count) => format!("parse WC failed {count}"),
            Self::UnknownId(id) => format!("Completion for unknown wr_id {}", *id as i32),
            Self::UnknownQp(number) => format!("Couldn't find QPN {number:06x}"),
        })
    }
}

fn verb_line(transport: Transport, VerbError { verb, errno }: VerbError) -> String {
    let qp = |index: usize| {
        if transport == Transport::Srq { format!("QP[{index}]") } else { "QP".into() }
    };
    let line = match verb {
        Verb::ListDevices => {
            return format!("Failed to get IB devices list: {}", errno_text(errno));
        }
        Verb::Prefetch => return format!("Couldn't prefetch MR({errno}). Continue anyway"),
        Verb::CreateQp(index) => return format!("Couldn't create {}", qp(index)),
        Verb::ToInit(index) => return format!("Failed to modify {} to INIT", qp(index)),
        Verb::ToRtr(index) => return format!("Failed to modify {} to RTR", qp(index)),
        Verb::ToRts(index) => return format!("Failed to modify {} to RTS", qp(index)),
        Verb::DestroyQp(index) => return format!("Couldn't destroy {}", qp(index)),
        Verb::PostReceive { posted } => return format!("Couldn't post receive ({posted})"),
        Verb::PollCq => return format!("poll CQ failed {errno}"),
        Verb::OpenDevice => "Couldn't get context",
        Verb::QueryDevice => "Couldn't query device for its features",
        Verb::QueryPort => "Couldn't get port info",
        Verb::QueryGid => "can't read sgid",
        Verb::CreateChannel => "Couldn't create completion channel",
        Verb::AllocPd => "Couldn't allocate PD",
        Verb::AllocParentDomain => "Couldn't allocate parent domain",
        Verb::AllocBuffer => "Couldn't allocate work buf.",
        Verb::AllocDm => "Dev mem allocation failed",
        Verb::CopyToDm => "Copy to dm buffer failed",
        Verb::CopyFromDm => "Copy from DM buffer failed",
        Verb::RegisterMr => "Couldn't register MR",
        Verb::CreateCq => "Couldn't create CQ",
        Verb::ResizeCq => "Couldn't resize CQ",
        Verb::CreateSrq => "Couldn't create SRQ",
        Verb::CreateAh => "Failed to create AH",
        Verb::PostSend => "Couldn't post send",
        Verb::ArmCq => "Couldn't request CQ notification",
        Verb::GetCqEvent => "Failed to get cq_event",
        Verb::DestroySrq => "Couldn't destroy SRQ",
        Verb::DestroyCq => "Couldn't destroy CQ",
        Verb::DeregisterMr => "Couldn't deregister MR",
        Verb::FreeDm => "Couldn't free DM",
        Verb::DestroyAh => "Couldn't destroy AH",
        Verb::DeallocPd => "Couldn't deallocate PD",
        Verb::DestroyChannel => "Couldn't destroy completion channel",
        Verb::CloseDevice => "Couldn't release context",
    };
    line.into()
}
