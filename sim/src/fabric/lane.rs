//! One direction of a link, as it lies in shared memory.
//!
//! A packet is a slot that carries its own sequence number, so that the reader waits on the same
//! cache line that brings the data. Payloads too large for a slot lie in `bulk`.
//!
//! There are no acknowledgement packets. A packet that the reader has moved past was accepted,
//! unless it left a [`PacketStatus`]. Every packet says how far its sender has read the other lane,
//! so in a pingpong the reply brings the acknowledgement and `consumed` is never fetched.

use super::node::Urgency;
use super::target::TARGET_BYTES;
use crate::port::Route;
use crate::sys::{self, Shareable};
use std::cell::UnsafeCell;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32};

pub const SLOTS: usize = 256;
/// The writer prefetches a slot from the reader's cache this many slots before it needs it.
const SLOTS_AHEAD: usize = 16;
pub const BULK_BYTES: usize = 256 * 1024;
pub const FRAGMENT_BYTES: usize = 32 * 1024;
pub const SLOT_PAYLOAD: usize = 128 - 4 - size_of::<Header>() - 1;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Header {
    /// How many packets the sender has consumed from the opposite lane.
    pub consumed: u32,
    pub source: u32,
    /// The QP's index within its node.
    pub destination: u16,
    pub length: u16,
    /// The PSN, or a datagram's Q_Key.
    pub psn: u32,
    pub immediate: u32,
    pub route: Route,
    /// For XRC, the SRQ's number. For a datagram, its multicast group or 0.
    pub selector: u32,
    /// The payload's offset in `bulk`, in units of 64 bytes.
    pub bulk_offset: u16,
    /// The sender's `ibv_qp_type`, and in the upper four bits its path's `ibv_mtu`.
    pub kind: u8,
    pub flags: u8,
}

/// The position and length of a payload, as a header gives them.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    length: u16,
    bulk_offset: u16,
}

impl Header {
    pub const FIRST: u8 = 1;
    pub const LAST: u8 = 2;
    pub const IMMEDIATE: u8 = 4;
    pub const SOLICITED: u8 = 8;
    /// The field `immediate` is a key to invalidate.
    pub const INVALIDATE: u8 = 16;
    pub const ONE_SIDED: u8 = 32;
    /// The payload is room for the response to a read or an atomic.
    pub const NEEDS_RESPONSE: u8 = 64;

    /// Converts to or from the byte order of shared memory. Immediate data is opaque, and stays as
    /// it is.
    #[inline]
    fn little_endian(self) -> Self {
        Self {
            consumed: self.consumed.to_le(),
            source: self.source.to_le(),
            destination: self.destination.to_le(),
            length: self.length.to_le(),
            psn: self.psn.to_le(),
            selector: self.selector.to_le(),
            route: Route { flow: self.route.flow.to_le(), ..self.route },
            bulk_offset: self.bulk_offset.to_le(),
            ..self
        }
    }

    pub fn extent(&self) -> Extent {
        Extent { length: self.length, bulk_offset: self.bulk_offset }
    }

    pub fn is_one_sided(&self) -> bool {
        self.has(Self::ONE_SIDED)
    }

    #[inline]
    pub fn data_bytes(&self) -> usize {
        usize::from(self.length).saturating_sub(if self.is_one_sided() { TARGET_BYTES } else { 0 })
    }

    /// A one-sided packet without immediate data is urgent. Its receiver may be watching memory,
    /// and making no call that would do the device's work.
    pub fn urgency(&self) -> Urgency {
        let silent = self.is_one_sided() && !self.has(Self::IMMEDIATE);
        if silent { Urgency::Urgent } else { Urgency::Ordinary }
    }

    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

/// What the receiver did with a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PacketStatus {
    Accepted,
    /// The packet was dropped, as if it had been lost.
    Ignored,
    Invalid,
    Failed,
    /// A key, a range or a right was wrong.
    Denied,
    /// No receive was posted. The value is the receiver's RNR timer.
    NotReady(u8),
}

#[repr(C, align(128))]
struct Slot {
    sequence: AtomicU32,
    header: UnsafeCell<Header>,
    payload: UnsafeCell<[u8; SLOT_PAYLOAD]>,
    /// This byte is never written. Reading it fetches the slot's second cache line.
    tail: AtomicU8,
}

#[repr(C, align(128))]
pub struct CacheAligned<T>(pub T);

#[repr(C)]
pub struct Lane {
    pub consumed: CacheAligned<AtomicU32>,
    statuses: [AtomicU8; SLOTS],
    slots: [Slot; SLOTS],
    bulk: UnsafeCell<[u8; BULK_BYTES]>,
}

#[repr(C)]
pub struct Lanes {
    pub joined: AtomicU32,
    /// The ends that have finished opening the link. At two, a new link may take the file's name.
    pub opened: AtomicU8,
    /// Whether one end has given the link up, although both are alive.
    pub is_closed: AtomicU8,
    pub lanes: [Lane; 2],
}

// SAFETY: `Lanes` holds only atomics, and cells of integers.
unsafe impl Shareable for Lanes {}

const _: () = assert!(size_of::<Slot>() == 128 && SLOT_PAYLOAD >= 64);

impl Lane {
    /// Returns where a packet's payload lies, or `None` if that is outside the lane.
    #[inline]
    fn payload(&self, position: u32, extent: Extent) -> Option<*mut [u8]> {
        let offset = usize::from(extent.bulk_offset) * 64;
        let length = usize::from(extent.length);
        let start = match length {
            ..=SLOT_PAYLOAD => self.slots[position as usize % SLOTS].payload.get().cast(),
            _ if offset + length <= BULK_BYTES => self.bulk.get().cast::<u8>().wrapping_add(offset),
            _ => return None,
        };
        Some(ptr::slice_from_raw_parts_mut(start, length))
    }

    /// Writes packet number `position`, unless `fill` fails.
    ///
    /// # Safety
    /// This side is the lane's one writer, and the slot and its part of `bulk` are free.
    #[inline(always)]
    pub unsafe fn write<E>(
        &self,
        position: u32,
        header: Header,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let slot = &self.slots[position as usize % SLOTS];
        let payload =
            self.payload(position, header.extent()).expect("the writer allocates inside the lane");
        sys::prefetch_for_writing(&self.slots[(position as usize + SLOTS_AHEAD) % SLOTS]);
        // SAFETY: the payload lies in the lane, and the reader does not touch it until `sequence`
        // changes.
        unsafe {
            fill(&mut *payload)?;
            slot.header.get().write(header.little_endian());
        }
        Ok(())
    }

    /// Gives the reader a packet that was written.
    #[inline(always)]
    pub fn publish(&self, position: u32) {
        let slot = &self.slots[position as usize % SLOTS];
        slot.sequence.store(position.wrapping_add(1).to_le(), Release);
    }

    /// Whether packet number `position` has been published.
    #[inline]
    pub fn has(&self, position: u32) -> bool {
        let slot = &self.slots[position as usize % SLOTS];
        // Watching the slot's second cache line too brings both over at once, not one after the
        // other.
        std::hint::black_box(slot.tail.load(Relaxed));
        slot.sequence.load(Acquire) == position.wrapping_add(1).to_le()
    }

    #[inline]
    pub fn read(&self, position: u32) -> Option<Header> {
        let header = &self.slots[position as usize % SLOTS].header;
        // SAFETY: any bytes are a valid header. The header is copied once, and only the copy is
        // checked.
        self.has(position).then(|| unsafe { header.get().read_volatile() }.little_endian())
    }

    /// Returns the payload of packet number `position`.
    ///
    /// # Safety
    /// This side owns the packet, and has no other reference to its payload. The reader owns a
    /// packet until it moves past it, and then the writer does.
    #[allow(clippy::mut_from_ref)]
    #[inline]
    pub unsafe fn payload_mut(&self, position: u32, extent: Extent) -> Option<&mut [u8]> {
        // SAFETY: the payload lies in the lane, and nothing else is using it.
        self.payload(position, extent).map(|payload| unsafe { &mut *payload })
    }

    /// Records a packet's status. The reader calls this before it moves past the packet.
    #[inline]
    pub fn leave_status(&self, position: u32, status: PacketStatus) {
        let code = match status {
            PacketStatus::Accepted => return,
            PacketStatus::Ignored => 1,
            PacketStatus::Invalid => 2,
            PacketStatus::Failed => 3,
            PacketStatus::Denied => 4,
            PacketStatus::NotReady(timer) => 32 | timer,
        };
        self.statuses[position as usize % SLOTS].store(code, Relaxed);
    }

    /// Returns and clears a packet's status. The writer calls this before it reuses the slot.
    #[inline]
    pub fn take_status(&self, position: u32) -> PacketStatus {
        let cell = &self.statuses[position as usize % SLOTS];
        if cell.load(Relaxed) == 0 {
            return PacketStatus::Accepted;
        }
        match cell.swap(0, Relaxed) {
            2 => PacketStatus::Invalid,
            3 => PacketStatus::Failed,
            4 => PacketStatus::Denied,
            code @ 32..64 => PacketStatus::NotReady(code & 31),
            _ => PacketStatus::Ignored,
        }
    }
}

#[test]
fn a_scribbled_lane_never_yields_bytes_outside_itself() {
    let mut rng = fastrand::Rng::with_seed(6);
    // SAFETY: every bit pattern is a valid lane.
    let mut lane = unsafe {
        Box::from_raw(std::alloc::alloc_zeroed(std::alloc::Layout::new::<Lane>()).cast::<Lane>())
    };
    let start = std::ptr::from_ref(&*lane) as usize;
    let mut refused = 0;
    for position in 0..20_000 {
        let slot = &mut lane.slots[position as usize % SLOTS];
        *slot.sequence.get_mut() = u32::to_le(position + 1);
        *slot.header.get_mut() =
            Header { length: rng.u16(..), bulk_offset: rng.u16(..8192), ..Header::default() }
                .little_endian();
        match lane.payload(position, lane.read(position).unwrap().extent()) {
            Some(bytes) => assert!(
                start <= bytes.addr() && bytes.addr() + bytes.len() <= start + size_of::<Lane>()
            ),
            None => refused += 1,
        }
    }
    assert!((1000..19_000).contains(&refused));
}
