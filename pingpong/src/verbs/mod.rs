//! The safe layer over libibverbs. Every call into that library is made here.

mod completion;
mod device;
mod extended;
mod handle;
mod memory;
mod queue_pair;
mod raw;
mod requests;
mod resources;

pub use completion::{Completion, Completions, Status};
pub use device::{
    AsyncEvent, Capabilities, Context, Device, DeviceList, GidEntry, GidType, Port, PortState,
};
pub use extended::unprotected_buffers_available;
pub use memory::{Access, BufferId, RemoteBuffer, Span};
pub use queue_pair::{Destination, Service, mtu_code};
pub use raw::{Handles, RawCq, RawRequest, query_port_into};
pub use requests::{Operation, RECEIVE_BATCH, SendRequest};
pub use resources::{Resources, Shape};

/// The routing header that precedes every payload received on a UD QP.
pub const GRH_BYTES: u32 = 40;

/// A step that can fail. Those that concern one QP carry its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    ListDevices,
    OpenDevice,
    QueryDevice,
    QueryPort,
    QueryGid,
    CreateChannel,
    AllocPd,
    AllocParentDomain,
    AllocBuffer,
    AllocDm,
    CopyToDm,
    CopyFromDm,
    RegisterMr,
    Prefetch,
    CreateCq,
    ResizeCq,
    CreateSrq,
    CreateQp(usize),
    ToInit(usize),
    ToRtr(usize),
    ToRts(usize),
    CreateAh,
    PostReceive { posted: u32 },
    PostSend,
    PollCq,
    ArmCq,
    GetCqEvent,
    DestroyQp(usize),
    DestroySrq,
    DestroyCq,
    DeregisterMr,
    FreeDm,
    DestroyAh,
    DeallocPd,
    DestroyChannel,
    CloseDevice,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VerbError {
    pub verb: Verb,
    pub errno: i32,
}

type Result<T> = std::result::Result<T, VerbError>;

impl Verb {
    fn failed(self, errno: i32) -> VerbError {
        VerbError { verb: self, errno }
    }

    fn failed_with_errno(self) -> VerbError {
        self.failed(std::io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO))
    }

    /// Providers return an errno, a negated errno, or -1 with `errno` set.
    #[inline]
    fn check(self, status: i32) -> Result<()> {
        match status {
            0 => Ok(()),
            -1 => Err(self.failed_with_errno()),
            _ => Err(self.failed(status.saturating_abs())),
        }
    }
}
