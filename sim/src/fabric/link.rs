//! One node's end of a link. It keeps its own cursors, and trusts nothing in shared memory.

use super::folder::{self, OpenMode};
use super::lane::{BULK_BYTES, Extent, Header, Lane, Lanes, PacketStatus, SLOT_PAYLOAD, SLOTS};
use super::{Node, NodeId, Urgency};
use crate::Result;
use crate::sys::Mapping;
use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// What the sender remembers of a packet until it has been consumed.
#[derive(Clone, Copy, Default)]
pub struct SentPacket {
    pub qp: usize,
    /// The epoch distinguishes this attempt from an abandoned one, and this QP from an earlier one.
    pub epoch: u64,
    pub request: u64,
    pub offset: u32,
    pub psn: u32,
    pub last: bool,
    /// Where the response will lie, if the packet needs one. `Link::send` fills in the position.
    pub response: Option<Extent>,
}

pub struct Link {
    pub peer: Node,
    /// Whether both ends are on one network, and neither cable will ever have a fault.
    pub fault_free: bool,
    /// The QPs that wait for room on this link.
    pub blocked: VecDeque<usize>,
    shared: Mapping<Lanes>,
    path: PathBuf,
    outgoing: usize,
    incoming: usize,
    /// The packet in each slot, with the value that `bulk_claimed` had after it.
    sent_packets: Box<[(SentPacket, u64); SLOTS]>,
    sent: u32,
    retired: u32,
    /// How far the peer has read, as far as we know.
    acknowledged: u32,
    received: u32,
    unanswered_polls: u32,
    /// Whether the latest packet needs a response, which no reply packet will announce.
    response_due: bool,
    /// The first packet of the list being sent. It is published last, because a reader close behind
    /// the writer would take each slot's cache lines away from the writer.
    first_of_list: Option<u32>,
    /// The highest urgency among the packets sent since the doorbell was last rung.
    urgency: Urgency,
    bulk_claimed: u64,
    bulk_freed: u64,
}

impl Link {
    /// Opens the link to `peer`. Either end may come first, since a new file's zeros are a valid
    /// empty link.
    pub fn open(node: &Node, peer: NodeId) -> Result<Self> {
        let peer = node.find(peer)?;
        let path = node.link_path(&peer);
        let shared = Mapping::<Lanes>::new(&folder::open(&path, OpenMode::Either)?)?;
        if shared.joined.fetch_add(1, Relaxed) > 0 || peer.id == node.id {
            // Without a name, the memory goes back to the system when both ends are gone.
            let _ = std::fs::remove_file(&path);
        } else {
            peer.doorbell.announce_link(node.id);
        }
        shared.opened.fetch_add(1, Release);
        Ok(Self {
            outgoing: usize::from(node.id > peer.id),
            incoming: usize::from(node.id < peer.id),
            fault_free: node.port.network() == peer.port.network()
                && !node.port.is_internal()
                && node.faults.is_empty()
                && peer.faults.is_empty(),
            peer,
            blocked: VecDeque::new(),
            shared,
            path,
            sent_packets: Box::new([Default::default(); SLOTS]),
            sent: 0,
            retired: 0,
            acknowledged: 0,
            received: 0,
            unanswered_polls: 0,
            response_due: false,
            first_of_list: None,
            urgency: Urgency::Ordinary,
            bulk_claimed: 0,
            bulk_freed: 0,
        })
    }

    #[inline]
    fn lane(&self, index: usize) -> &Lane {
        &self.shared.lanes[index & 1]
    }

    #[inline]
    pub fn in_flight(&self) -> usize {
        self.sent.wrapping_sub(self.retired) as usize
    }

    /// Whether the link holds packets for a peer that has yet to open it.
    pub fn awaits_peer(&self) -> bool {
        self.in_flight() > 0 && self.shared.joined.load(Relaxed) < 2 && self.peer.is_alive()
    }

    fn is_open_at_both_ends(&self) -> bool {
        self.shared.opened.load(Acquire) >= 2
    }

    /// Gives the link up, unless it still has packets of ours. Returns whether it did.
    pub fn close_if_idle(&self) -> bool {
        let is_idle = self.in_flight() == 0 && self.is_open_at_both_ends();
        if is_idle {
            self.shared.is_closed.store(1, Release);
            self.peer.doorbell.announce_change();
        }
        is_idle
    }

    pub fn has_ended(&self) -> bool {
        self.shared.is_closed.load(Acquire) != 0 || !self.peer.is_alive()
    }

    /// Returns the packets that have yet to be retired.
    pub fn sent_packets(&self) -> impl Iterator<Item = SentPacket> {
        (0..self.in_flight())
            .map(|later| self.sent_packets[(self.retired as usize % SLOTS + later) % SLOTS].0)
    }

    /// Whether a packet of this epoch has yet to be retired.
    pub fn carries(&self, epoch: u64) -> bool {
        self.sent_packets().any(|packet| packet.epoch == epoch)
    }

    /// Returns where a payload would start and end in `bulk`, as offsets that never wrap.
    #[inline]
    fn bulk_for(&self, length: usize) -> (u64, u64) {
        let claimed = self.bulk_claimed;
        let size = BULK_BYTES as u64;
        if length <= SLOT_PAYLOAD {
            return (claimed, claimed);
        }
        let length = length.next_multiple_of(64) as u64;
        let start =
            if claimed % size + length > size { claimed.next_multiple_of(size) } else { claimed };
        (start, start + length)
    }

    #[inline]
    pub fn has_room(&self, length: usize) -> bool {
        self.in_flight() < SLOTS && self.bulk_for(length).1 - self.bulk_freed <= BULK_BYTES as u64
    }

    /// Sends a packet for which there is room, unless `fill` fails. `ring` must follow.
    #[inline(always)]
    pub fn send<E>(
        &mut self,
        mut header: Header,
        mut packet: SentPacket,
        fill: impl FnOnce(&mut [u8]) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let (start, end) = self.bulk_for(header.length.into());
        header.bulk_offset = (start % BULK_BYTES as u64 / 64) as u16;
        header.consumed = self.received;
        packet.response = packet.response.map(|_| header.extent());
        let position = self.sent;
        assert!(self.has_room(header.length.into()));
        // SAFETY: there is room, and only this end of the link writes that lane.
        unsafe { self.lane(self.outgoing).write(position, header, fill) }?;
        self.bulk_claimed = end;
        self.unanswered_polls = 0;
        self.sent_packets[position as usize % SLOTS] = (packet, end);
        self.sent = position.wrapping_add(1);
        self.response_due = packet.response.is_some();
        self.urgency = self.urgency.max(header.urgency());
        if usize::from(header.length) > SLOT_PAYLOAD {
            // Publishing at once lets the reader copy one fragment out while we copy the next in.
            self.lane(self.outgoing).publish(position);
            self.publish_first();
            self.peer.doorbell.ring_if_seen_to_be_wanted(self.urgency);
        } else if self.first_of_list.is_some() {
            self.lane(self.outgoing).publish(position);
        } else {
            self.first_of_list = Some(position);
        }
        Ok(())
    }

    #[inline(always)]
    fn publish_first(&mut self) {
        if let Some(position) = self.first_of_list.take() {
            self.lane(self.outgoing).publish(position);
        }
    }

    /// Publishes all the packets that were sent, and wakes the peer if it wants that.
    #[inline(always)]
    pub fn ring(&mut self) {
        self.publish_first();
        self.peer.doorbell.ring_if_wanted(std::mem::replace(&mut self.urgency, Urgency::Ordinary));
    }

    #[inline]
    pub fn has_packet(&self) -> bool {
        self.lane(self.incoming).has(self.received)
    }

    /// Whether a packet has come, or an acknowledgement that no reply would bring soon.
    #[inline]
    pub fn has_input(&self) -> bool {
        let consumed = || u32::from_le(self.lane(self.outgoing).consumed.0.load(Relaxed));
        self.has_packet()
            || (self.response_due || self.in_flight() > 1) && consumed() != self.retired
    }

    #[inline]
    pub fn peek(&self) -> Option<Header> {
        self.lane(self.incoming).read(self.received)
    }

    /// Returns the payload of the packet that `peek` showed, to read or to write a response in.
    #[inline]
    pub fn payload(&mut self, header: &Header) -> Option<&mut [u8]> {
        // SAFETY: we have not moved past the packet, and every other view of it borrows the link.
        unsafe { self.lane(self.incoming).payload_mut(self.received, header.extent()) }
    }

    /// Returns the payload of the packet that was retired last. Call this before sending anything
    /// else.
    pub fn response(&mut self, packet: &SentPacket) -> &mut [u8] {
        let lane = self.lane(self.outgoing);
        let position = self.retired.wrapping_sub(1);
        // SAFETY: the peer has moved past the packet, and every other view of it borrows the link.
        let payload =
            packet.response.and_then(|extent| unsafe { lane.payload_mut(position, extent) });
        payload.expect("the packet had room for a response")
    }

    /// Moves past the packet that `peek` showed.
    #[inline]
    pub fn consume(&mut self, status: PacketStatus) {
        self.lane(self.incoming).leave_status(self.received, status);
        self.received = self.received.wrapping_add(1);
    }

    /// Tells the peer how far we have read. The store takes a cache line away from the peer.
    #[inline]
    pub fn confirm(&self) {
        self.lane(self.incoming).consumed.0.store(self.received.to_le(), Release);
    }

    /// Records that the peer has consumed this many packets. An old or impossible count is ignored.
    #[inline]
    pub fn acknowledge(&mut self, consumed: u32) {
        let reported = consumed.wrapping_sub(self.retired);
        let known = self.acknowledged.wrapping_sub(self.retired);
        if reported > known && reported as usize <= self.in_flight() {
            self.acknowledged = consumed;
        }
    }

    /// Whether to read the peer's `consumed` now. That takes its cache line from the peer, and
    /// delays a reply that would bring the same count. So the sender of a single packet first waits
    /// for some polls, unless `hurry` is set.
    #[inline]
    pub fn should_fetch(&mut self, hurry: bool) -> bool {
        const POLLS_PER_FETCH: u32 = 32;
        self.unanswered_polls = (self.unanswered_polls + 1) % POLLS_PER_FETCH;
        let wait_for_reply = !hurry && !self.response_due && self.unanswered_polls != 0;
        self.in_flight() > if wait_for_reply { 1 } else { 0 }
    }

    pub fn fetch_acknowledgement(&mut self) {
        self.acknowledge(u32::from_le(self.lane(self.outgoing).consumed.0.load(Acquire)));
    }

    /// Removes and returns the oldest packet, if the peer has consumed it.
    #[inline]
    pub fn retire(&mut self) -> Option<(SentPacket, PacketStatus)> {
        if self.retired == self.acknowledged {
            return None;
        }
        let status = self.lane(self.outgoing).take_status(self.retired);
        let (packet, bulk_end) = self.sent_packets[self.retired as usize % SLOTS];
        self.retired = self.retired.wrapping_add(1);
        self.bulk_freed = bulk_end;
        Some((packet, status))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if !self.is_open_at_both_ends() {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}
