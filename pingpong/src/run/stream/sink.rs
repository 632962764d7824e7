//! The follower of a stream.

use super::numbered::{CREDIT_WANTED, Numbered};
use crate::diagnosis::Result;
use crate::peer::Counts;
use crate::run::tally::SEQUENCE_MASK;
use crate::run::workload::{Phase, Workload};
use crate::verbs::{Arrival, SendRequest, WorkQueues};
use std::collections::VecDeque;
use std::iter;

pub struct Sink {
    messages: Numbered,
    /// The messages that await their echo. There are never more than the receive queue holds.
    unanswered: VecDeque<u64>,
    unanswered_markers: u64,
    /// How many markers and signs of progress have arrived.
    empty_messages: u64,
    credit_wanted: bool,
    /// How many messages the sender had sent when it asked for a credit. Some of them may still be
    /// in flight on other QPs.
    credit_awaited: u64,
    credited: u64,
    sent: u64,
    /// Whether a reply is outstanding. One at a time is enough, because a credit covers all earlier
    /// messages.
    replying: bool,
}

impl Sink {
    pub fn new(messages: Numbered) -> Self {
        let echoes = if messages.layout.echoes() { messages.layout.depth as usize } else { 0 };
        Self {
            unanswered: VecDeque::with_capacity(echoes),
            unanswered_markers: 0,
            empty_messages: 0,
            credit_wanted: false,
            credit_awaited: 0,
            credited: messages.layout.first,
            sent: 0,
            replying: false,
            messages,
        }
    }

    fn next_reply(&mut self, queues: &mut impl WorkQueues) -> Result<Option<SendRequest>> {
        let Numbered { layout, tally, .. } = &self.messages;
        if layout.echoes() {
            let Some(sequence) = self.unanswered.pop_front() else { return Ok(None) };
            self.messages.compose(queues, sequence)?;
            return Ok(Some(self.messages.request(sequence, 0, 0)));
        }
        if layout.marked {
            let Some(left) = self.unanswered_markers.checked_sub(1) else { return Ok(None) };
            self.unanswered_markers = left;
            return Ok(Some(self.messages.signal(0, 0)));
        }
        // Where nothing is lost, a gap is a message on a slower QP, and its slot is still in use.
        let reached = if layout.lossy { tally.next } else { tally.contiguous };
        let due = reached - self.credited >= (layout.credit_limit() / 4).max(1)
            || (self.credited + 1..=reached).contains(&self.credit_awaited);
        if !(std::mem::take(&mut self.credit_wanted) || due) {
            return Ok(None);
        }
        self.credited = reached;
        let immediate = Some(reached as u32 & SEQUENCE_MASK);
        Ok(Some(SendRequest { immediate, ..self.messages.signal(0, 0) }))
    }
}

impl Workload for Sink {
    fn sent(&mut self, _: &mut impl WorkQueues, _: u32, _: u32) -> Result<()> {
        self.replying = false;
        Ok(())
    }

    fn received(&mut self, queues: &mut impl WorkQueues, arrival: Arrival) -> Result<()> {
        let layout = &self.messages.layout;
        if layout.is_one_sided() || layout.marked && arrival.length == 0 {
            self.empty_messages += 1;
            self.unanswered_markers += u64::from(layout.marked);
            return self.messages.receives.release(queues, arrival.slot);
        }
        let (sequence, _) = self.messages.accept(queues, &arrival)?;
        if self.messages.layout.echoes() {
            if self.unanswered.len() < self.messages.layout.depth as usize {
                self.unanswered.push_back(sequence);
            }
        } else if !self.messages.layout.marked && arrival.number()? & CREDIT_WANTED != 0 {
            self.credit_wanted = true;
            self.credit_awaited = self.credit_awaited.max(sequence + 1);
        }
        Ok(())
    }

    fn advance(&mut self, queues: &mut impl WorkQueues) -> Result<()> {
        if !self.replying {
            if let Some(reply) = self.next_reply(queues)? {
                queues.send(0, iter::once(reply))?;
                self.replying = true;
                self.sent += 1;
            }
        }
        self.messages.receives.refill_if_due(queues)
    }

    fn phase(&self, sender: Option<&Counts>) -> Phase {
        // The sender still accepts an echo after its timeout, so closing must not cut one off.
        if self.replying && self.messages.layout.echoes() {
            return Phase::Working;
        }
        match sender {
            Some(sender) => self.messages.lingering(self.messages.tally.distinct < sender.sent),
            None => Phase::Working,
        }
    }

    fn activity(&self) -> u64 {
        self.messages.tally.distinct + self.messages.tally.duplicates + self.empty_messages
    }

    fn counts(&self) -> Counts {
        self.messages.counts(self.sent, self.messages.tally.distinct)
    }

    fn sees_no_completions(&self) -> bool {
        self.messages.layout.is_one_sided()
    }
}
