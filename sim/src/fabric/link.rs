//! One node's end of a link: its own cursors, which are all that it trusts.

use super::folder::{self, Opening};
use super::lane::{BULK_BYTES, Extent, Header, Lane, Lanes, SLOT_PAYLOAD, SLOTS, Verdict};
use super::{Node, NodeId, Urgency};
use crate::Result;
use crate::sys::Mapping;
use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// What the sender remembers of a packet until it has been consumed.
#[derive(Clone, Copy, Default)]
pub struct Flight {
    pub qp: usize,
    /// Tells this attempt from one that was abandoned, and this QP from an earlier one.
    pub epoch: u64,
    pub request: u64,
    pub offset: u32,
    pub psn: u32,
    pub last: bool,
    /// Where the answer will lie, if there is one. Sending fills it in.
    pub answer: Option<Extent>,
}

pub struct Link {
    pub peer: Node,
    /// The two are on one rail, and neither's cable will ever have a fault.
    pub sound: bool,
    /// When the peer's cable will have carried what we have booked on it.
    pub cable_free: u64,
    /// QPs that wait for room.
    pub blocked: VecDeque<usize>,
    shared: Mapping<Lanes>,
    path: PathBuf,
    outgoing: usize,
    incoming: usize,
    /// For each slot, with the value of `bulk_claimed` after it.
    flights: Box<[(Flight, u64); SLOTS]>,
    sent: u32,
    retired: u32,
    /// How far the peer has read, as far as we know.
    acknowledged: u32,
    received: u32,
    unanswered_polls: u32,
    /// The latest packet has room for an answer, which no reply will announce.
    answer_due: bool,
    /// It is published last. A reader at the writer's heels would take each slot's lines from under
    /// it.
    first_of_list: Option<u32>,
    /// Of what was sent since the last ring.
    urgency: Urgency,
    bulk_claimed: u64,
    bulk_freed: u64,
}

impl Link {
    /// Either end may come first: a new file's zeros are a valid empty link.
    pub fn open(node: &Node, peer: NodeId) -> Result<Self> {
        let peer = node.find(peer)?;
        let path = node.link_path(&peer);
        let shared = Mapping::<Lanes>::new(&folder::open(&path, Opening::Either)?)?;
        if shared.joined.fetch_add(1, Relaxed) > 0 || peer.id == node.id {
            // Without a name, the memory goes back to the system when both ends are gone.
            let _ = std::fs::remove_file(&path);
        } else {
            peer.doorbell.knock(node.id);
        }
        Ok(Self {
            outgoing: usize::from(node.id > peer.id),
            incoming: usize::from(node.id < peer.id),
            sound: node.port.device == peer.port.device
                && node.faults.is_empty()
                && peer.faults.is_empty(),
            cable_free: 0,
            peer,
            blocked: VecDeque::new(),
            shared,
            path,
            flights: Box::new([Default::default(); SLOTS]),
            sent: 0,
            retired: 0,
            acknowledged: 0,
            received: 0,
            unanswered_polls: 0,
            answer_due: false,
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

    /// Whether it has packets for a peer that has yet to open it.
    pub fn awaits_peer(&self) -> bool {
        self.in_flight() > 0 && self.shared.joined.load(Relaxed) < 2 && self.peer.is_alive()
    }

    /// The packets that have yet to be settled.
    pub fn flights(&self) -> impl Iterator<Item = Flight> {
        (0..self.in_flight())
            .map(|later| self.flights[(self.retired as usize % SLOTS + later) % SLOTS].0)
    }

    /// Whether a packet of that attempt has yet to be settled.
    pub fn carries(&self, epoch: u64) -> bool {
        self.flights().any(|flight| flight.epoch == epoch)
    }

    /// Where a payload would start and end in the endless unrolling of `bulk`.
    #[inline]
    fn bulk_for(&self, length: usize) -> (u64, u64) {
        let (claimed, size) = (self.bulk_claimed, BULK_BYTES as u64);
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
        mut flight: Flight,
        fill: impl FnOnce(&mut [u8]) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let (start, end) = self.bulk_for(header.length.into());
        header.bulk_offset = (start % BULK_BYTES as u64 / 64) as u16;
        header.consumed = self.received;
        flight.answer = flight.answer.map(|_| header.extent());
        let position = self.sent;
        assert!(self.has_room(header.length.into()));
        // SAFETY: there is room, and only this end of the link writes that lane.
        unsafe { self.lane(self.outgoing).write(position, header, fill) }?;
        (self.bulk_claimed, self.unanswered_polls) = (end, 0);
        (self.flights[position as usize % SLOTS], self.sent) =
            ((flight, end), position.wrapping_add(1));
        (self.answer_due, self.urgency) =
            (flight.answer.is_some(), self.urgency.max(header.urgency()));
        if usize::from(header.length) > SLOT_PAYLOAD {
            // The reader had better copy one fragment out while we copy the next in.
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

    /// Lets the peer have all that was sent.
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
    pub fn has_news(&self) -> bool {
        let consumed = || u32::from_le(self.lane(self.outgoing).consumed.0.load(Relaxed));
        self.has_packet() || (self.answer_due || self.in_flight() > 1) && consumed() != self.retired
    }

    #[inline]
    pub fn peek(&self) -> Option<Header> {
        self.lane(self.incoming).read(self.received)
    }

    /// The payload of the packet that `peek` showed, to read or to answer in.
    #[inline]
    pub fn payload(&mut self, header: &Header) -> Option<&mut [u8]> {
        // SAFETY: we have not moved past it, and every other view of it borrows the link.
        unsafe { self.lane(self.incoming).payload_mut(self.received, header.extent()) }
    }

    /// The payload of the packet that was retired last, before anything else is sent.
    pub fn answer(&mut self, flight: &Flight) -> &mut [u8] {
        let (lane, position) = (self.lane(self.outgoing), self.retired.wrapping_sub(1));
        // SAFETY: the peer has moved past it, and every other view of it borrows the link.
        let payload =
            flight.answer.and_then(|extent| unsafe { lane.payload_mut(position, extent) });
        payload.expect("the packet had room for an answer")
    }

    /// Moves past the packet that `peek` showed.
    #[inline]
    pub fn consume(&mut self, verdict: Verdict) {
        self.lane(self.incoming).leave_verdict(self.received, verdict);
        self.received = self.received.wrapping_add(1);
    }

    /// Tells the peer how far we have read. That takes the cache line from it.
    #[inline]
    pub fn confirm(&self) {
        self.lane(self.incoming).consumed.0.store(self.received.to_le(), Release);
    }

    /// Learns that the peer has consumed this many packets. Old or impossible news is ignored.
    #[inline]
    pub fn acknowledge(&mut self, consumed: u32) {
        let (news, known) =
            (consumed.wrapping_sub(self.retired), self.acknowledged.wrapping_sub(self.retired));
        if news > known && news as usize <= self.in_flight() {
            self.acknowledged = consumed;
        }
    }

    /// Fetching `consumed` takes its cache line from the peer, which delays a reply that would
    /// bring the same news. So a lone packet's sender first waits for some polls, unless in a
    /// `hurry`.
    #[inline]
    pub fn should_fetch(&mut self, hurry: bool) -> bool {
        const POLLS_PER_FETCH: u32 = 32;
        self.unanswered_polls = (self.unanswered_polls + 1) % POLLS_PER_FETCH;
        self.in_flight() > usize::from(!hurry && !self.answer_due && self.unanswered_polls != 0)
    }

    pub fn fetch_acknowledgement(&mut self) {
        self.acknowledge(u32::from_le(self.lane(self.outgoing).consumed.0.load(Acquire)));
    }

    /// The oldest packet, if the peer has consumed it.
    #[inline]
    pub fn retire(&mut self) -> Option<(Flight, Verdict)> {
        if self.retired == self.acknowledged {
            return None;
        }
        let verdict = self.lane(self.outgoing).take_verdict(self.retired);
        let (flight, bulk_end) = self.flights[self.retired as usize % SLOTS];
        (self.retired, self.bulk_freed) = (self.retired.wrapping_add(1), bulk_end);
        Some((flight, verdict))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}
