//! What a peer may do to a region, or through a QP.

use crate::settings::Op;
use rdma_sys::ibv_access_flags as Flags;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "each is an independent access right")]
pub struct Rights {
    pub write: bool,
    pub read: bool,
    pub atomic: bool,
    /// Whether our own reads land in the region. On iWARP, that gives the peer the right to write.
    pub sink: bool,
    /// Whether data may reach the region in any order, so that only a completion shows that it has
    /// arrived. This is PCIe's relaxed ordering, without which some hosts lose half the bandwidth.
    pub any_order: bool,
}

impl Rights {
    pub const NONE: Self =
        Self { write: false, read: false, atomic: false, sink: false, any_order: false };

    /// Returns these rights, plus the right to perform `op`.
    pub fn and(self, op: Op) -> Self {
        Self {
            write: self.write || op == Op::Write,
            read: self.read || op == Op::Read,
            atomic: self.atomic || op.is_atomic(),
            ..self
        }
    }

    pub fn allow(self, op: Op) -> bool {
        self.and(op) == self
    }

    pub(super) fn peer_can_access(self) -> bool {
        self.read || self.peer_can_write()
    }

    pub(super) fn peer_can_write(self) -> bool {
        self.write || self.atomic || self.sink
    }

    pub(super) fn flags(self) -> u32 {
        let flag = |given: bool, flag: Flags| if given { flag.0 } else { 0 };
        flag(self.write || self.sink, Flags::IBV_ACCESS_REMOTE_WRITE)
            | flag(self.read, Flags::IBV_ACCESS_REMOTE_READ)
            | flag(self.atomic, Flags::IBV_ACCESS_REMOTE_ATOMIC)
            | flag(self.any_order, Flags::IBV_ACCESS_RELAXED_ORDERING)
    }
}
