//! What a send request asks for.

use super::windows::Binding;
use crate::fabric::{Header, NodeId, Opcode, TARGET_BYTES};
use crate::port::{MAX_QPS, Path};
use rdma_sys::ibv_sge;
use rdma_sys::ibv_wc_opcode::*;

#[derive(Clone, Copy)]
pub enum Work {
    Send,
    Remote(Remote),
    /// Binds a window. This is local work, which sends no packet.
    Bind(Binding),
    /// Invalidates a key. This is local work too.
    Invalidate(u32),
}

/// The operation and the remote memory of a one-sided request.
#[derive(Clone, Copy)]
pub struct Remote {
    pub opcode: Opcode,
    pub key: u32,
    pub address: u64,
    /// The operands of an atomic: the value to compare or add, and the value to swap in.
    pub operands: [u64; 2],
}

/// The word that a message brings to its receiver's completion.
#[derive(Clone, Copy)]
pub enum Tag {
    None,
    Immediate(u32),
    Invalidate(u32),
}

impl Work {
    #[inline]
    pub fn opcode(&self) -> Option<Opcode> {
        if let Self::Remote(remote) = self { Some(remote.opcode) } else { None }
    }

    #[inline]
    pub fn is_local(&self) -> bool {
        matches!(self, Self::Bind(_) | Self::Invalidate(_))
    }

    #[inline]
    pub fn completion_opcode(&self) -> u32 {
        /// `IBV_WC_ATOMIC_WRITE`, which older headers lack.
        const ATOMIC_WRITE: u32 = 9;
        match self {
            Self::Send => IBV_WC_SEND,
            Self::Bind(_) => IBV_WC_BIND_MW,
            Self::Invalidate(_) => IBV_WC_LOCAL_INV,
            Self::Remote(remote) => match remote.opcode {
                Opcode::Write => IBV_WC_RDMA_WRITE,
                Opcode::Read => IBV_WC_RDMA_READ,
                Opcode::CompareSwap => IBV_WC_COMP_SWAP,
                Opcode::FetchAdd => IBV_WC_FETCH_ADD,
                Opcode::AtomicWrite => ATOMIC_WRITE,
            },
        }
    }

    /// Returns the payload size of a packet that carries `length` bytes of the message.
    #[inline]
    pub fn payload_bytes(&self, length: usize) -> usize {
        match self {
            Self::Remote(remote) if remote.opcode.is_atomic() => {
                TARGET_BYTES + size_of_val(&remote.operands)
            }
            Self::Remote(_) => TARGET_BYTES + length,
            _ => length,
        }
    }
}

impl Tag {
    /// Returns the header's flag and its `immediate` field for this tag.
    #[inline]
    pub fn in_header(self) -> (u8, u32) {
        match self {
            Self::None => (0, 0),
            Self::Immediate(word) => (Header::IMMEDIATE, word),
            Self::Invalidate(key) => (Header::INVALIDATE, key.to_le()),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Recipient {
    pub path: Option<Path>,
    pub qp_number: u32,
    pub qkey: u32,
    /// The value for the header's `selector`.
    pub selector: u32,
}

impl Recipient {
    #[inline]
    pub(super) fn node(&self) -> NodeId {
        (self.qp_number as usize / MAX_QPS) as NodeId
    }
}

#[expect(clippy::struct_excessive_bools, reason = "these are independent flags of a request")]
pub struct Request {
    pub id: u64,
    pub signaled: bool,
    pub solicited: bool,
    pub fenced: bool,
    pub work: Work,
    pub tag: Tag,
    /// Whether the imitated provider has written the request wrongly.
    pub malformed: bool,
    /// Whether the request is the last of its list.
    pub last: bool,
    /// The destination of a datagram.
    pub recipient: Option<Recipient>,
    /// The number of the SRQ that receives an XRC request.
    pub srq: u32,
}

#[derive(Clone, Copy)]
pub enum Payload<'list> {
    Registered(&'list [ibv_sge]),
    Inline(&'list [u8]),
}
