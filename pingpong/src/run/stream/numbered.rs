//! What both sides of a stream do with numbered messages.

use super::layout::StreamLayout;
use crate::diagnosis::Result;
use crate::peer::Counts;
use crate::run::pattern::{Pattern, verify_length, verify_word};
use crate::run::receive_ring::ReceiveRing;
use crate::run::tally::{ArrivalTally, SEQUENCE_MASK, widen};
use crate::run::targets::Targets;
use crate::run::workload::{Phase, Role};
use crate::settings::Op;
use crate::verbs::{Arrival, Operation, RECEIVE_BATCH, SendRequest, Slots, Span, WorkQueues};
use std::ops::Range;
use std::time::Duration;

/// The flag beside a sequence number that asks for a credit at once.
pub(super) const CREDIT_WANTED: u32 = !SEQUENCE_MASK;

pub struct Numbered {
    role: Role,
    pub(super) layout: StreamLayout,
    pub(super) receives: ReceiveRing,
    outbox: Option<Slots>,
    targets: Option<Targets>,
    pub(super) tally: ArrivalTally,
}

/// Writes the bytes that a checked read expects in the follower's `slot`.
pub fn fill_for_reading(slot: u64, bytes: &mut [u8]) {
    Pattern::new(Role::Follower, 0, slot).fill(0, bytes);
}

#[inline]
fn number(sequence: u64, flag: u32) -> u32 {
    sequence as u32 & SEQUENCE_MASK | flag
}

impl Numbered {
    pub fn new(
        queues: &mut impl WorkQueues,
        role: Role,
        layout: StreamLayout,
        targets: Option<Targets>,
    ) -> Result<Self> {
        let StreamLayout { settings, depth, .. } = layout;
        let checks_as = |part: Role| settings.check && (role == part || layout.echoes());
        let receives = if checks_as(Role::Follower) && layout.op == Op::Send {
            let slots = queues.add_slots(depth, Slots::first(&settings).length)?;
            ReceiveRing::private(queues, &settings, slots)?
        } else {
            ReceiveRing::unread(&settings, RECEIVE_BATCH).post(queues, layout.depths().1)?
        };
        let outbox = if checks_as(Role::Leader) {
            Some(queues.add_slots(layout.send_slots(), settings.size)?)
        } else {
            None
        };
        Ok(Self { role, layout, receives, outbox, targets, tally: ArrivalTally::new(layout.first) })
    }

    fn pattern(&self, sender: Role, sequence: u64) -> Pattern {
        Pattern::new(sender, self.layout.lane.unwrap_or(0), sequence)
    }

    fn local_span(&self, sequence: u64) -> Span {
        self.outbox
            .map_or(Span::first_payload(&self.layout.settings), |outbox| outbox.span(sequence))
    }

    /// Writes message `sequence` into its slot, if its contents are checked.
    pub(super) fn compose(&self, queues: &mut impl WorkQueues, sequence: u64) -> Result<()> {
        if !self.layout.settings.check {
            return Ok(());
        }
        let span = self.local_span(sequence);
        match self.targets.filter(|targets| targets.op.fetches()) {
            None => self.pattern(self.role, sequence).write(queues, span, 0),
            Some(Targets { op: Op::Read, .. }) => Ok(()),
            // Write a wrong value first, so that a result which never came cannot look right.
            Some(targets) => queues.write(span, |bytes| {
                bytes.copy_from_slice(&(!targets.word_before(sequence)).to_ne_bytes())
            }),
        }
    }

    #[inline]
    pub(super) fn request(&self, sequence: u64, flag: u32, tag: u32) -> SendRequest {
        SendRequest {
            tag,
            span: self.local_span(sequence),
            operation: self.targets.map_or(Operation::Send, |to| to.operation(sequence)),
            immediate: (!self.layout.is_one_sided() && !self.layout.marked)
                .then_some(number(sequence, flag)),
        }
    }

    /// Returns whether the requests differ only in their sequence numbers.
    pub(super) fn are_alike(&self) -> bool {
        !self.layout.settings.check && self.layout.op != Op::CompareSwap
    }

    /// Returns whether the requests are identical, with no sequence numbers either.
    pub(super) fn are_identical(&self) -> bool {
        self.are_alike() && self.layout.op.fetches()
    }

    /// Builds the lists that `send` posts, where they can be built once.
    pub(super) fn prepare(&self, queues: &mut impl WorkQueues) -> Result<()> {
        if !self.are_alike() || self.layout.marked {
            return Ok(());
        }
        for qp in 0..self.layout.settings.qps as usize {
            queues.prepare(qp, self.request(0, 0, 0), self.layout.list_length() as usize)?;
        }
        Ok(())
    }

    /// Posts the messages in `sequences` as one list. The last of them has the `flag`.
    #[inline(always)]
    pub(super) fn send(
        &self,
        queues: &mut impl WorkQueues,
        qp: usize,
        sequences: Range<u64>,
        flag: u32,
        tag: u32,
    ) -> Result<()> {
        if self.are_alike() {
            let count = (sequences.end - sequences.start) as usize;
            self.send_alike(queues, qp, sequences.start, count, flag, tag)
        } else {
            self.send_each_its_own(queues, qp, sequences, flag, tag)
        }
    }

    #[inline(always)]
    pub(super) fn send_alike(
        &self,
        queues: &mut impl WorkQueues,
        qp: usize,
        start: u64,
        count: usize,
        flag: u32,
        tag: u32,
    ) -> Result<()> {
        let immediate = |position: usize, is_last: bool| {
            number(start + position as u64, if is_last { flag } else { 0 })
        };
        queues.send_prepared_list(qp, count, tag, immediate)
    }

    #[inline(never)]
    fn send_each_its_own(
        &self,
        queues: &mut impl WorkQueues,
        qp: usize,
        sequences: Range<u64>,
        flag: u32,
        tag: u32,
    ) -> Result<()> {
        for sequence in sequences.clone() {
            self.compose(queues, sequence)?;
        }
        let last = sequences.end - 1;
        let request =
            |sequence| self.request(sequence, if sequence == last { flag } else { 0 }, tag);
        queues.send(qp, sequences.map(request))
    }

    /// Returns a send whose only information is its length.
    pub(super) fn signal(&self, length: u32, tag: u32) -> SendRequest {
        let span = Span::first_payload(&self.layout.settings).first(length);
        SendRequest { tag, span, operation: Operation::Send, immediate: None }
    }

    /// Verifies what these requests have fetched, if they were reads or atomics.
    #[inline(never)]
    pub(super) fn verify_fetched(
        &self,
        queues: &mut impl WorkQueues,
        sequences: Range<u64>,
    ) -> Result<()> {
        let Some(targets) = self.targets.filter(|targets| targets.op.fetches()) else {
            return Ok(());
        };
        let lane = self.layout.lane;
        for sequence in sequences {
            let span = self.local_span(sequence);
            if targets.op.is_atomic() {
                verify_word(queues, span, sequence, lane, targets.word_before(sequence))?;
            } else {
                let slot = targets.slots.span(sequence).slot;
                let pattern = Pattern::new(Role::Follower, 0, slot.into());
                pattern.verify(queues, span, 0, sequence, lane)?;
            }
        }
        Ok(())
    }

    /// Verifies and counts a message, and reposts its receive. Returns its number, and whether it
    /// is new.
    #[inline(always)]
    pub(super) fn accept(
        &mut self,
        queues: &mut impl WorkQueues,
        arrival: &Arrival,
    ) -> Result<(u64, bool)> {
        let sequence = if self.layout.marked {
            self.tally.next
        } else {
            widen(arrival.number()? & SEQUENCE_MASK, self.tally.next)
        };
        if self.layout.settings.check {
            self.verify(queues, arrival, sequence)?;
        }
        self.receives.release(queues, arrival.slot)?;
        Ok((sequence, self.tally.record(sequence)))
    }

    #[inline(never)]
    fn verify(&self, queues: &mut impl WorkQueues, arrival: &Arrival, sequence: u64) -> Result<()> {
        let received = self.receives.payload(arrival);
        let length = if self.layout.announces_writes() { 1 } else { self.layout.settings.size };
        verify_length(sequence, length, received.length)?;
        let span = self.targets.map_or(received, |targets| targets.slots.span(sequence));
        self.pattern(self.role.other(), sequence).verify(
            queues,
            span,
            0,
            sequence,
            self.layout.lane,
        )
    }

    /// The end of a run waits for a message that is missing, or else briefly for a duplicate.
    pub(super) fn lingering(&self, missing: bool) -> Phase {
        Phase::Lingering(match (self.layout.lossy, missing) {
            (false, _) => Duration::ZERO,
            (true, true) => Duration::from_millis(500),
            (true, false) => Duration::from_millis(20),
        })
    }

    pub(super) fn counts(&self, sent: u64, received: u64) -> Counts {
        // Several QPs promise no order among themselves.
        let reordered = if self.layout.lossy { self.tally.reordered } else { 0 };
        Counts { sent, received, duplicates: self.tally.duplicates, reordered, ..Counts::default() }
    }
}
