//! Keeping receives posted.

use crate::diagnosis::Result;
use crate::settings::Settings;
use crate::verbs::{Arrival, Link, RECEIVE_BATCH, SlotId, Slots, Span};

enum Discipline {
    /// All point to the first slot, whose contents nobody looks at.
    Unread,
    /// Each has a slot of its own.
    Private,
    /// One at a time, into the first slot, which is ours between its completion and the next.
    Single,
}

pub struct ReceiveRing {
    discipline: Discipline,
    slots: Slots,
    header_bytes: u32,
    /// Unread receives that have completed and are not yet posted again.
    spent: u32,
    /// With more than this spent, the peer's next message could find no receive.
    spare: u32,
}

impl ReceiveRing {
    pub fn single(settings: &Settings) -> Self {
        let (slots, header_bytes) = (Slots::first(settings), settings.caps().header_bytes);
        Self { discipline: Discipline::Single, slots, header_bytes, spent: 0, spare: 0 }
    }

    pub fn unread(settings: &Settings, spare: u32) -> Self {
        Self { discipline: Discipline::Unread, spare, ..Self::single(settings) }
    }

    pub fn post(self, link: &mut impl Link, unread: u32) -> Result<Self> {
        link.receive_unread(0, unread).map(|()| self)
    }

    pub fn private(link: &mut impl Link, settings: &Settings, slots: Slots) -> Result<Self> {
        (0..slots.count).try_for_each(|slot| link.receive(0, slots.span(slot.into())))?;
        Ok(Self { discipline: Discipline::Private, slots, ..Self::single(settings) })
    }

    /// A ring that follows an early receive has slots as long as the first.
    fn span(&self, (region, slot): SlotId) -> Span {
        Span { region, slot, offset: 0, length: self.slots.length }
    }

    /// Where the message lies.
    pub fn payload(&self, arrival: &Arrival) -> Span {
        let length = arrival.length.saturating_sub(self.header_bytes);
        self.span(arrival.slot).after(self.header_bytes).first(length)
    }

    /// Gives back the receive that has completed in `slot`.
    #[inline]
    pub fn release(&mut self, link: &mut impl Link, slot: SlotId) -> Result<()> {
        match self.discipline {
            Discipline::Unread => self.release_unread(link),
            // One that was posted early, in the first slot, is not repeated.
            Discipline::Private if slot.0 == self.slots.region => link.receive(0, self.span(slot)),
            _ => Ok(()),
        }
    }

    #[inline]
    pub fn release_unread(&mut self, link: &mut impl Link) -> Result<()> {
        self.spent += 1;
        if self.spent > self.spare { self.refill(link) } else { Ok(()) }
    }

    /// Makes sure of a receive for the answer to a message that is about to go out.
    pub fn expect_one(&self, link: &mut impl Link) -> Result<()> {
        match self.discipline {
            Discipline::Single => link.receive(0, self.slots.span(0)),
            _ => Ok(()),
        }
    }

    /// Catches up on reposting. Call it after replying, when no message is kept waiting.
    #[inline]
    pub fn tidy(&mut self, link: &mut impl Link) -> Result<()> {
        if self.spent >= RECEIVE_BATCH { self.refill(link) } else { Ok(()) }
    }

    fn refill(&mut self, link: &mut impl Link) -> Result<()> {
        link.receive_unread(0, std::mem::take(&mut self.spent))
    }
}
