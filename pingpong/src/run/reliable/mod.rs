//! `--reliable`: messages of any size, once and in order, over uc or ud.
//!
//! Every packet's immediate data is an acknowledgement. A packet with a payload is a segment: its
//! sequence number, that number's complement, and a part of one message.

mod window;
#[cfg(test)]
mod window_tests;

use super::Meter;
use super::pattern::{Pattern, verify_length};
use super::receive_ring::ReceiveRing;
use super::timer::Timer;
use super::workload::{Phase, Role, RunAs, Workload};
use crate::diagnosis::{Finding, Kind, Result};
use crate::peer::Counts;
use crate::settings::Settings;
use crate::verbs::{Arrival, Operation, SendRequest, SlotId, Slots, Span, WorkQueues};
use std::iter;
use std::time::{Duration, Instant};
use window::{Ack, ReceiveWindow, SendWindow, distance};

const HEADER_BYTES: u32 = 8;
const MAX_SEGMENTS_IN_FLIGHT: u64 = 256;
/// The first sequence number is close to the wrap, so that every run crosses the wrap early.
const FIRST_SEQUENCE: u32 = u32::MAX - 99;
/// The tag of a request that carries only an acknowledgement. A segment's tag is its slot.
const NO_SEGMENT: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub struct ReliableLayout {
    size: u32,
    payload: u32,
    /// The number of segments in a message.
    segments: u64,
    /// The most segments that may be in flight, which is a power of two.
    capacity: u32,
    window: u64,
    /// The number of the first message. Tests start near a wrap.
    pub first: u64,
    /// The lane's number, if there are several.
    pub(super) lane: Option<usize>,
}

impl ReliableLayout {
    pub fn new(size: u32, segment: u32, window: u32) -> Self {
        let payload = segment - HEADER_BYTES;
        let window = u64::from(window);
        let segments = u64::from(size.div_ceil(payload).max(1));
        let capacity =
            (window * segments).clamp(4, MAX_SEGMENTS_IN_FLIGHT).next_power_of_two() as u32;
        Self { size, payload, segments, capacity, window, first: 0, lane: None }
    }

    pub fn in_lane(self, lane: Option<usize>) -> Self {
        Self { lane, ..self }
    }

    /// Returns how many sends and receives may be posted. The receives must cover the segments that
    /// arrived early, a retransmitted window, and the peer's acknowledgements.
    pub fn depths(&self) -> (u32, u32) {
        (2 * self.capacity, 4 * self.capacity + 64)
    }

    /// Returns how many bytes one side registers.
    pub fn bytes(&self) -> u64 {
        u64::from(self.depths().1 + self.capacity) * u64::from(self.payload + HEADER_BYTES)
    }

    pub fn bytes_in_flight(&self) -> u64 {
        (self.capacity * (self.payload + HEADER_BYTES)).into()
    }

    /// Returns the message, offset and length of segment number `index`.
    fn part(&self, index: u64) -> (u64, usize, u32) {
        let offset = (index % self.segments) as u32 * self.payload;
        (index / self.segments, offset as usize, self.payload.min(self.size - offset))
    }
}

pub struct ReliableChannel {
    part: RunAs,
    layout: ReliableLayout,
    check: bool,
    sender: SendWindow,
    /// The receive window, which holds the slot and the payload of each early segment.
    receiver: ReceiveWindow<(SlotId, Span)>,
    timer: Timer,
    receives: ReceiveRing,
    outbox: Slots,
    /// For each slot of the outbox, the sequence number and length that it holds.
    loaded: Vec<(u32, u32)>,
    free_posts: u32,
    /// These four counters are in segments.
    written: u64,
    acknowledged: u64,
    timed: u64,
    delivered: u64,
    /// The number of messages to send.
    total: u64,
    /// The number of completed messages that the meter was last given.
    metered: Option<u64>,
}

impl ReliableChannel {
    pub fn new(
        queues: &mut impl WorkQueues,
        settings: &Settings,
        part: RunAs,
        layout: ReliableLayout,
    ) -> Result<Self> {
        let (sends, receives) = layout.depths();
        let segment = layout.payload + HEADER_BYTES;
        let slots = queues.add_slots(receives, segment + settings.caps().header_bytes)?;
        let first = layout.first * layout.segments;
        let sequence = FIRST_SEQUENCE.wrapping_add(first as u32);
        Ok(Self {
            total: if let RunAs::Leader(meter) = &part { meter.total() } else { 0 },
            part,
            layout,
            check: settings.check,
            sender: SendWindow::new(layout.capacity as usize, sequence),
            receiver: ReceiveWindow::new(layout.capacity as usize, sequence),
            timer: Timer::new(layout.bytes_in_flight()),
            receives: ReceiveRing::private(queues, settings, slots)?,
            outbox: queues.add_slots(layout.capacity, segment)?,
            loaded: vec![(0, 0); layout.capacity as usize],
            free_posts: sends,
            written: first,
            acknowledged: first,
            timed: first,
            delivered: first,
            metered: None,
        })
    }

    /// Puts as much of the first `messages` in the outbox as fits, and posts all that is due.
    fn transmit(&mut self, queues: &mut impl WorkQueues, messages: u64) -> Result<()> {
        let already = self.written;
        while self.written / self.layout.segments < messages {
            let Some(sequence) = self.sender.push() else { break };
            let (message, offset, length) = self.layout.part(self.written);
            let span = self.outbox.span(sequence.into()).first(HEADER_BYTES + length);
            let header = (u64::from(sequence) << 32 | u64::from(!sequence)).to_be_bytes();
            queues.write(span.first(HEADER_BYTES), |bytes| bytes.copy_from_slice(&header))?;
            if self.check {
                let pattern =
                    Pattern::new(self.part.role(), self.layout.lane.unwrap_or(0), message);
                pattern.write(queues, span.after(HEADER_BYTES), offset)?;
            }
            self.loaded[(sequence % self.layout.capacity) as usize] = (sequence, span.length);
            self.written += 1;
        }
        let mut carried = false;
        while self.free_posts > 0 {
            let Some(sequence) = self.sender.next_due() else { break };
            let slot = sequence % self.layout.capacity;
            self.post(queues, slot, self.loaded[slot as usize].1)?;
            carried = true;
        }
        // An acknowledgement that was carried on data must not also be sent alone, or the peer
        // takes it for a duplicate.
        if self.free_posts >= 2 || carried {
            let alone = self.receiver.take_acks(carried).min(self.free_posts);
            for _ in 0..alone {
                self.post(queues, NO_SEGMENT, 0)?;
            }
        }
        if self.written > already {
            self.timer.sent(already + 1, queues.now());
        }
        Ok(())
    }

    fn post(&mut self, queues: &mut impl WorkQueues, tag: u32, length: u32) -> Result<()> {
        self.free_posts -= 1;
        let span = self.outbox.span(tag.into()).first(length);
        let immediate = Some(self.receiver.ack());
        queues.send(0, iter::once(SendRequest { tag, span, operation: Operation::Send, immediate }))
    }

    /// Returns the sequence number in a segment's header, if the header is valid.
    fn sequence_in(queues: &mut impl WorkQueues, span: Span) -> Result<Option<u32>> {
        let mut header = None;
        queues.read(span.first(HEADER_BYTES), |_, bytes: &[u8]| {
            header = bytes.try_into().ok().map(u64::from_be_bytes);
            Ok(())
        })?;
        let halves = header.map(|both| ((both >> 32) as u32, both as u32));
        Ok(halves.and_then(|(sequence, complement)| (sequence == !complement).then_some(sequence)))
    }

    /// Holds a segment until its turn, or drops it. A duplicate has crossed the link too, so it is
    /// verified.
    fn take_segment(
        &mut self,
        queues: &mut impl WorkQueues,
        sequence: u32,
        slot: SlotId,
        payload: Span,
    ) -> Result<()> {
        let duplicates = self.receiver.duplicates;
        if self.receiver.accept(sequence, (slot, payload)).is_none() {
            return Ok(());
        }
        if self.check && self.receiver.duplicates > duplicates {
            let ahead = distance(self.receiver.ack(), sequence);
            if let Some(index) = self.delivered.checked_add_signed(ahead.into()) {
                self.verify(queues, index, payload)?;
            }
        }
        self.receives.release(queues, slot)
    }

    /// Verifies the length of segment number `index`, and with `-c` its bytes.
    fn verify(&self, queues: &mut impl WorkQueues, index: u64, payload: Span) -> Result<()> {
        let (message, offset, length) = self.layout.part(index);
        let lane = self.layout.lane;
        verify_length(message, length, payload.length)?;
        if !self.check {
            return Ok(());
        }
        let pattern = Pattern::new(self.part.role().other(), lane.unwrap_or(0), message);
        pattern.verify(queues, payload, offset, message, lane)
    }
}

impl Workload for ReliableChannel {
    fn sent(&mut self, _: &mut impl WorkQueues, _: u32, tag: u32) -> Result<()> {
        self.free_posts += 1;
        if let Some(&(sequence, _)) = self.loaded.get(tag as usize) {
            self.sender.post_completed(sequence);
        }
        Ok(())
    }

    fn received(&mut self, queues: &mut impl WorkQueues, arrival: Arrival) -> Result<()> {
        let span = self.receives.payload(&arrival);
        if let Ack::Advanced(segments) =
            self.sender.acknowledge(arrival.number()?, span.length == 0)
        {
            self.acknowledged += u64::from(segments);
        }
        match Self::sequence_in(queues, span)? {
            Some(sequence) => {
                self.take_segment(queues, sequence, arrival.slot, span.after(HEADER_BYTES))?
            }
            None if self.check && span.length > 0 => {
                return Err(Kind::Corrupt.because(Finding::WrongHeader));
            }
            None => self.receives.release(queues, arrival.slot)?,
        }
        while let Some((slot, span)) = self.receiver.next_in_order() {
            self.verify(queues, self.delivered, span)?;
            self.receives.release(queues, slot)?;
            self.delivered += 1;
        }
        Ok(())
    }

    fn advance(&mut self, queues: &mut impl WorkQueues) -> Result<()> {
        if self.timed != self.acknowledged {
            self.timed = self.acknowledged;
            self.timer.acknowledged(self.acknowledged, self.written, queues.now());
        } else if self.timer.deadline.is_some() && self.timer.expires(queues.now()) {
            self.sender.time_out();
        }
        // With a window of one, the follower answers each message and the round trip is timed.
        let ReliableLayout { window, segments, .. } = self.layout;
        let answered = window == 1;
        let RunAs::Leader(meter) = &mut self.part else {
            return self.transmit(queues, if answered { self.delivered / segments } else { 0 });
        };
        let completed =
            self.acknowledged.min(if answered { self.delivered } else { u64::MAX }) / segments;
        let has_advanced = self.metered.replace(completed) != Some(completed);
        if !answered && (has_advanced || completed < self.total) {
            meter.advance(completed, queues.now());
        }
        let allowance = if answered { self.total } else { self.total.min(meter.allowance()) };
        if answered && has_advanced {
            meter.lap(0, queues.now());
        }
        self.transmit(queues, allowance.min(completed + window))
    }

    fn deadline(&self) -> Option<Instant> {
        self.timer.deadline
    }

    /// Each side goes on acknowledging until the other, too, has nothing pending.
    fn phase(&self, peer: Option<&Counts>) -> Phase {
        let done = match self.part.role() {
            Role::Leader => self.metered >= Some(self.total),
            Role::Follower => peer.is_some(),
        };
        if done && self.sender.is_flushed() {
            Phase::Lingering(Duration::ZERO)
        } else {
            Phase::Working
        }
    }

    fn activity(&self) -> u64 {
        self.acknowledged + self.delivered
    }

    fn counts(&self) -> Counts {
        Counts {
            sent: self.acknowledged / self.layout.segments,
            received: self.delivered / self.layout.segments,
            duplicates: self.receiver.duplicates,
            reordered: self.receiver.reordered,
            retransmits: self.sender.retransmits,
            old_acks: self.sender.old_acks,
        }
    }

    fn meter(&mut self) -> Option<&mut Meter> {
        if let RunAs::Leader(meter) = &mut self.part { Some(meter) } else { None }
    }

    fn wind_down(&mut self) {
        self.total = self.total.min(self.written.div_ceil(self.layout.segments));
    }
}
