//! Keeping receives posted.

use super::{Half, RequestId};
use crate::diagnosis::Result;
use crate::endpoint::{Endpoint, Slots};
use crate::verbs::{Completion, RECEIVE_BATCH, Span};

/// Receives into one shared place, or into slots of their own where the contents matter.
pub struct ReceiveRing {
    slots: Slots,
    /// Shared receives that have completed and are not yet posted again.
    spent: u32,
    /// With more than this spent, the peer's next message could find no receive.
    spare: u32,
}

impl ReceiveRing {
    /// Posts `depth` receives into the first buffer. At most `in_flight` messages are ever under way.
    pub fn shared(endpoint: &mut Endpoint, depth: u32, in_flight: u32) -> Result<Self> {
        let slots = endpoint.first_slot();
        endpoint.verbs.prepare_receives(RequestId::new(Half::Receive, 0).0, slots.span(0));
        let mut receives = Self { slots, spent: depth, spare: depth.saturating_sub(in_flight) };
        receives.refill(endpoint)?;
        Ok(receives)
    }

    /// Posts a receive into each of `slots`, of which there are at least two.
    pub fn private(endpoint: &mut Endpoint, slots: Slots) -> Result<Self> {
        let receives = Self { slots, spent: 0, spare: 0 };
        (0..slots.count).try_for_each(|slot| receives.repost(endpoint, slot))?;
        Ok(receives)
    }

    /// Where the message of a receive's completion lies.
    pub fn payload(&self, endpoint: &Endpoint, completion: &Completion) -> Span {
        let slot = self.slots.span(RequestId(completion.id()).index().into());
        endpoint.payload(slot).first(
            completion.length().saturating_sub(endpoint.transport().service().header_bytes()),
        )
    }

    /// Gives back the receive that completed with `id`.
    #[inline]
    pub fn release(&mut self, endpoint: &mut Endpoint, id: RequestId) -> Result<()> {
        if self.slots.count > 1 {
            return self.repost(endpoint, id.index());
        }
        self.spent += 1;
        if self.spent > self.spare { self.refill(endpoint) } else { Ok(()) }
    }

    /// Catches up on reposting. Call it after replying, when no message is kept waiting.
    #[inline]
    pub fn tidy(&mut self, endpoint: &mut Endpoint) -> Result<()> {
        if self.spent >= RECEIVE_BATCH { self.refill(endpoint) } else { Ok(()) }
    }

    fn refill(&mut self, endpoint: &mut Endpoint) -> Result<()> {
        endpoint.verbs.post_prepared_receives(std::mem::take(&mut self.spent)).map_err(Into::into)
    }

    fn repost(&self, endpoint: &mut Endpoint, slot: u32) -> Result<()> {
        let id = RequestId::new(Half::Receive, slot);
        endpoint.verbs.post_receive(id.0, self.slots.span(slot.into())).map_err(Into::into)
    }
}
