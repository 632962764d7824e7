//! Keeping receives posted.

use crate::diagnosis::Result;
use crate::settings::Settings;
use crate::verbs::{Arrival, RECEIVE_BATCH, SlotId, Slots, Span, WorkQueues};

enum SlotPolicy {
    /// All receives point to the first slot, whose contents nobody reads.
    Unread,
    /// Each receive has a slot of its own.
    Private,
    /// One receive at a time points to the first slot. The slot is ours from that receive's
    /// completion until the next post.
    Single,
}

pub struct ReceiveRing {
    policy: SlotPolicy,
    slots: Slots,
    header_bytes: u32,
    /// Unread receives that have completed and are not yet posted again.
    spent: u32,
    /// The most receives that may be spent. Beyond that, the peer's next message could find none.
    spare: u32,
}

impl ReceiveRing {
    pub fn single(settings: &Settings) -> Self {
        Self {
            policy: SlotPolicy::Single,
            slots: Slots::first(settings),
            header_bytes: settings.caps().header_bytes,
            spent: 0,
            spare: 0,
        }
    }

    pub fn unread(settings: &Settings, spare: u32) -> Self {
        Self { policy: SlotPolicy::Unread, spare, ..Self::single(settings) }
    }

    pub fn post(self, queues: &mut impl WorkQueues, unread: u32) -> Result<Self> {
        queues.receive_unread(0, unread)?;
        Ok(self)
    }

    pub fn private(
        queues: &mut impl WorkQueues,
        settings: &Settings,
        slots: Slots,
    ) -> Result<Self> {
        for slot in 0..slots.count {
            queues.receive(0, slots.span(slot.into()))?;
        }
        Ok(Self { policy: SlotPolicy::Private, slots, ..Self::single(settings) })
    }

    /// Returns the span of a slot. The length also suits a receive that was posted early, because a
    /// ring that follows one has slots as long as the first slot.
    fn span(&self, (region, slot): SlotId) -> Span {
        Span { region, slot, offset: 0, length: self.slots.length }
    }

    /// Returns the span of the message, without any routing header.
    pub fn payload(&self, arrival: &Arrival) -> Span {
        let length = arrival.length.saturating_sub(self.header_bytes);
        self.span(arrival.slot).after(self.header_bytes).first(length)
    }

    /// Gives back the receive that has completed in `slot`.
    #[inline]
    pub fn release(&mut self, queues: &mut impl WorkQueues, slot: SlotId) -> Result<()> {
        match self.policy {
            SlotPolicy::Unread => self.release_unread(queues),
            // A receive that was posted early, in the first slot, is not posted again.
            SlotPolicy::Private if slot.0 == self.slots.region => {
                queues.receive(0, self.span(slot))
            }
            _ => Ok(()),
        }
    }

    #[inline]
    pub fn release_unread(&mut self, queues: &mut impl WorkQueues) -> Result<()> {
        self.spent += 1;
        if self.spent > self.spare { self.refill(queues) } else { Ok(()) }
    }

    /// Ensures that a receive is posted for the reply to a message that is about to be sent.
    pub fn expect_one(&self, queues: &mut impl WorkQueues) -> Result<()> {
        match self.policy {
            SlotPolicy::Single => queues.receive(0, self.slots.span(0)),
            _ => Ok(()),
        }
    }

    /// Reposts the spent receives once they make a batch. Call it after replying, so that it delays
    /// no message.
    #[inline]
    pub fn refill_if_due(&mut self, queues: &mut impl WorkQueues) -> Result<()> {
        if self.spent >= RECEIVE_BATCH { self.refill(queues) } else { Ok(()) }
    }

    fn refill(&mut self, queues: &mut impl WorkQueues) -> Result<()> {
        queues.receive_unread(0, std::mem::take(&mut self.spent))
    }
}
