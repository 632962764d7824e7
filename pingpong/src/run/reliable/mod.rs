//! `--reliable`: messages of any size, once and in order, over uc or ud.
//!
//! Every packet's immediate data is an acknowledgement. A packet with a payload is a segment: its
//! sequence number, that number's complement, and a part of one message.

mod window;
#[cfg(test)]
mod window_tests;

use super::meter::{Follower, Meter};
use super::stream::immediate_of;
use super::timer::Timer;
use crate::diagnosis::{Finding, Kind, Result};
use crate::endpoint::{Endpoint, Slots};
use crate::measure::trial::Run;
use crate::peer::{Counts, Message};
use crate::run::{
    Half, Pace, Pattern, ReceiveRing, RequestId, Role, Watch, classify, verify_length,
};
use crate::verbs::{Access, Completion, Completions, Operation, SendRequest, Shape, Span};
use std::time::Instant;
use window::{Ack, Receiver, Sender};

const HEADER_BYTES: u32 = 8;
const MAX_SEGMENTS_IN_FLIGHT: u64 = 256;
/// Every run crosses the wrap early.
const FIRST_SEQUENCE: u32 = u32::MAX - 99;
/// The index in the id of a lone acknowledgement's request. Segments have their slot there.
const NO_SEGMENT: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub struct Layout {
    size: u32,
    payload: u32,
    /// A message's segments, and how many of all may be in flight: a power of two.
    segments: u64,
    capacity: u32,
    window: u64,
}

impl Layout {
    pub fn new(size: u32, segment: u32, window: u32) -> Self {
        let (payload, window) = (segment - HEADER_BYTES, u64::from(window));
        let segments = u64::from(size.div_ceil(payload).max(1));
        let capacity =
            (window * segments).clamp(4, MAX_SEGMENTS_IN_FLIGHT).next_power_of_two() as u32;
        Self { size, payload, segments, capacity, window }
    }

    /// Sizes the queues. Nothing here is one-sided, so there is a single, unused target.
    pub fn shape(&self, shape: &mut Shape) -> u32 {
        shape.send_depth += 2 * self.capacity;
        // Those held for their turn, a resent window, and the peer's acknowledgements.
        shape.receive_depth = 4 * self.capacity + 64;
        shape.cq_entries = shape.receive_depth + shape.send_depth;
        shape.inline_wish = 0;
        1
    }

    /// The message, offset and length of segment number `index`.
    fn part(&self, index: u64) -> (u64, usize, u32) {
        let offset = (index % self.segments) as u32 * self.payload;
        (index / self.segments, offset as usize, self.payload.min(self.size - offset))
    }
}

pub struct Channel {
    role: Role,
    layout: Layout,
    sender: Sender,
    receiver: Receiver<(RequestId, Span)>,
    timer: Timer,
    receives: ReceiveRing,
    outbox: Slots,
    /// For each slot of the outbox, the sequence number and length that it holds.
    loaded: Vec<(u32, u32)>,
    free_posts: u32,
    /// In segments.
    written: u64,
    acknowledged: u64,
    delivered: u64,
}

impl Channel {
    pub fn new(endpoint: &mut Endpoint, role: Role, layout: Layout) -> Result<Self> {
        let (shape, segment) = (*endpoint.verbs.shape(), layout.payload + HEADER_BYTES);
        let slots = endpoint.add_slots(
            shape.receive_depth,
            segment + endpoint.transport().service().header_bytes(),
            Access::None,
        )?;
        Ok(Self {
            role,
            layout,
            sender: Sender::new(layout.capacity as usize, FIRST_SEQUENCE),
            receiver: Receiver::new(layout.capacity as usize, FIRST_SEQUENCE),
            timer: Timer::new((layout.capacity * segment).into()),
            receives: ReceiveRing::private(endpoint, slots)?,
            outbox: endpoint.add_slots(layout.capacity, segment, Access::None)?,
            loaded: vec![(0, 0); layout.capacity as usize],
            free_posts: 2 * layout.capacity,
            written: 0,
            acknowledged: 0,
            delivered: 0,
        })
    }

    /// With a window of one, the server answers each message and a round trip is timed.
    fn is_pingpong(&self) -> bool {
        self.layout.window == 1
    }

    /// Messages that are acknowledged to the last byte, and answered if they are to be.
    fn completed(&self) -> u64 {
        let answered =
            if self.is_pingpong() && self.role == Role::Client { self.delivered } else { u64::MAX };
        self.acknowledged.min(answered) / self.layout.segments
    }

    /// Puts as much of the first `messages` in the outbox as fits, and posts all that is due.
    fn transmit(&mut self, endpoint: &mut Endpoint, messages: u64) -> Result<()> {
        let already = self.written;
        while let Some(sequence) =
            (self.written / self.layout.segments < messages).then(|| self.sender.push()).flatten()
        {
            let (message, offset, length) = self.layout.part(self.written);
            let span = self.outbox.span(sequence.into()).first(HEADER_BYTES + length);
            let header = (u64::from(sequence) << 32 | u64::from(!sequence)).to_be_bytes();
            let written = endpoint
                .verbs
                .write(span.first(HEADER_BYTES), |bytes| bytes.copy_from_slice(&header));
            written?;
            if endpoint.config.settings.check {
                Pattern::new(self.role, 0, message).write(
                    endpoint,
                    span.after(HEADER_BYTES),
                    offset,
                )?;
            }
            self.loaded[(sequence % self.layout.capacity) as usize] = (sequence, span.length);
            self.written += 1;
        }
        let mut carried = false;
        while let Some(sequence) = (self.free_posts > 0).then(|| self.sender.next_due()).flatten() {
            let slot = sequence % self.layout.capacity;
            self.post(endpoint, slot, self.loaded[slot as usize].1)?;
            carried = true;
        }
        if self.free_posts >= 2 {
            (0..self.receiver.take_acks(carried))
                .try_for_each(|_| self.post(endpoint, NO_SEGMENT, 0))?;
        }
        if self.written > already {
            self.timer.sent(already + 1, Instant::now());
        }
        Ok(())
    }

    fn post(&mut self, endpoint: &mut Endpoint, slot: u32, length: u32) -> Result<()> {
        self.free_posts -= 1;
        let (id, span) =
            (RequestId::new(Half::Send, slot).0, self.outbox.span(slot.into()).first(length));
        let send = SendRequest {
            id,
            span,
            operation: Operation::Send,
            immediate: Some(self.receiver.ack()),
        };
        endpoint.verbs.post_send(0, &send).map_err(Into::into)
    }

    fn poll(
        &mut self,
        endpoint: &mut Endpoint,
        watch: &mut Watch,
        batch: &mut Completions,
    ) -> Result<()> {
        let (polled, before) = (
            watch.poll(endpoint, batch, self.timer.deadline)?,
            (self.acknowledged, self.delivered),
        );
        for completion in batch.entries() {
            match classify(completion, polled)? {
                (Half::Receive, id) => self.take_in(endpoint, completion, id)?,
                (Half::Send, id) => {
                    self.free_posts += 1;
                    self.loaded
                        .get(id.index() as usize)
                        .into_iter()
                        .for_each(|held| self.sender.post_completed(held.0));
                }
            }
        }
        if before != (self.acknowledged, self.delivered) {
            watch.note_progress();
        }
        if before.0 != self.acknowledged {
            self.timer.acknowledged(self.acknowledged, self.written, Instant::now());
        } else if self.timer.deadline.is_some() && self.timer.expires(Instant::now()) {
            self.sender.time_out();
        }
        Ok(())
    }

    fn take_in(
        &mut self,
        endpoint: &mut Endpoint,
        completion: &Completion,
        id: RequestId,
    ) -> Result<()> {
        let (span, check) =
            (self.receives.payload(endpoint, completion), endpoint.config.settings.check);
        if let Ack::Advanced(segments) =
            self.sender.acknowledge(immediate_of(completion)?, span.length == 0)
        {
            self.acknowledged += u64::from(segments);
        }
        let header = endpoint
            .verbs
            .read(span.first(HEADER_BYTES))
            .map(|bytes| bytes.try_into().map(u64::from_be_bytes));
        let sequence = header?.ok().filter(|&header| (header >> 32) as u32 == !header as u32);
        let refused = match sequence {
            Some(header) => self
                .receiver
                .accept((header >> 32) as u32, (id, span.after(HEADER_BYTES)))
                .is_some(),
            None if check && span.length > 0 => {
                return Err(Kind::Corrupt.because(Finding::WrongHeader));
            }
            None => true,
        };
        if refused {
            self.receives.release(endpoint, id)?;
        }
        while let Some((id, span)) = self.receiver.next_in_order() {
            let (message, offset, length) = self.layout.part(self.delivered);
            verify_length(message, length, span.length)?;
            if check {
                Pattern::new(self.role.other(), 0, message)
                    .inspect(endpoint, span, offset, message, None)?;
            }
            self.receives.release(endpoint, id)?;
            self.delivered += 1;
        }
        Ok(())
    }

    fn lead(
        &mut self,
        endpoint: &mut Endpoint,
        watch: &mut Watch,
        batch: &mut Completions,
        meter: &mut Meter,
    ) -> Result<()> {
        let (mut total, mut lapped) = (meter.total(), None);
        loop {
            let completed = self.completed();
            if !self.is_pingpong() {
                meter.advance(completed, Instant::now());
            }
            let allowance = if self.is_pingpong() { total } else { total.min(meter.allowance()) };
            self.transmit(endpoint, allowance.min(completed + self.layout.window))?;
            if self.is_pingpong() && lapped.replace(completed) != Some(completed) {
                meter.lap(0);
            }
            if meter.should_stop(watch, endpoint)? {
                total = total.min(self.written.div_ceil(self.layout.segments));
            }
            if completed >= total {
                return Ok(());
            }
            self.poll(endpoint, watch, batch)?;
        }
    }
}

impl Run for Channel {
    /// Each side goes on acknowledging until the other, too, has nothing pending.
    fn run(
        &mut self,
        endpoint: &mut Endpoint,
        watch: &mut Watch,
        meter: Option<&mut Meter>,
    ) -> Result<()> {
        let (batch, follower) = (&mut Completions::default(), &mut Follower::default());
        watch.any_completion_is_progress = false;
        if let Some(meter) = meter {
            self.lead(endpoint, watch, batch, meter)?;
        }
        let mut told = false;
        loop {
            let answers = self.role == Role::Server && self.is_pingpong();
            self.transmit(
                endpoint,
                if answers { self.delivered / self.layout.segments } else { 0 },
            )?;
            if !told
                && self.sender.is_flushed()
                && (self.role == Role::Client || watch.peer_finished.is_some())
            {
                watch.tell_peer(&Message::Finished(self.counts()));
                told = true;
            }
            if told && watch.peer_finished.is_some() {
                return Ok(());
            }
            if self.role == Role::Server {
                follower.should_stop(watch, endpoint)?;
            }
            self.poll(endpoint, watch, batch)?;
        }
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
}
