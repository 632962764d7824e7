//! What a pingpong's messages hold, and where they come from and go.

use super::pattern::{Pattern, verify_length};
use super::receive_ring::ReceiveRing;
use super::{Role, Targets};
use crate::diagnosis::{Finding, Result};
use crate::settings::Settings;
use crate::verbs::{Operation, SendRequest, Slots, Span, WorkQueues};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    Nothing,
    /// Each side sends a pattern that the other verifies.
    BothWays,
    /// The leader verifies what an original server sends back.
    Echo,
}

pub struct Payload {
    pub role: Role,
    check: Check,
    settings: Settings,
    /// Where each QP sends from, when that is not the slot that it receives in.
    outbox: Option<Slots>,
    /// The targets, if messages are RDMA writes. Their immediate data gives the peer a completion
    /// to answer.
    targets: Option<Targets>,
    /// The lane's number, if there are several. All lanes share the first slot, so none may read
    /// it.
    lane: Option<usize>,
    /// The message counts of each QP.
    pub(super) counts: Vec<QpCounts>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct QpCounts {
    pub sent: u64,
    pub received: u64,
}

impl Payload {
    pub fn new(
        queues: &mut impl WorkQueues,
        settings: Settings,
        role: Role,
        check: Check,
        targets: Option<Targets>,
        lane: Option<usize>,
    ) -> Result<Self> {
        let Settings { qps, size, .. } = settings;
        let outbox = match check {
            Check::Nothing => None,
            // A single QP's turns alternate, so it can send from its first slot.
            Check::BothWays if qps == 1 && lane.is_none() => None,
            Check::Echo if qps == 1 => queues.add_slots(1, size).ok(),
            _ => Some(queues.add_slots(qps, size)?),
        };
        Ok(Self {
            role,
            check,
            settings,
            outbox,
            targets,
            lane,
            counts: vec![QpCounts::default(); qps as usize],
        })
    }

    pub fn warning(&self) -> Option<Finding> {
        match (self.check, self.outbox) {
            (Check::Echo, None) => Some(Finding::SharedCheckBuffer),
            (Check::Echo, _) if self.settings.qps > 1 => Some(Finding::OnlyEchoChecked),
            _ => None,
        }
    }

    #[inline]
    pub fn is_checked(&self) -> bool {
        self.check != Check::Nothing
    }

    /// Posts the receives. A message can be verified only in a slot that no other receive points
    /// to.
    pub(super) fn post_receives(
        &self,
        queues: &mut impl WorkQueues,
        posted: u32,
    ) -> Result<ReceiveRing> {
        const COMFORTABLE_BYTES: u32 = 2 << 20;
        let settings = &self.settings;
        let Settings { rx_depth, qps, size, .. } = self.settings;
        let comfortable = (COMFORTABLE_BYTES / size.max(64)).max(2).min(rx_depth - posted);
        let length = Slots::first(settings).length;
        let shares_first_slot = qps > 1 || self.lane.is_some();
        if !self.is_checked() || shares_first_slot && self.targets.is_some() {
            let ring = ReceiveRing::unread(settings, rx_depth.saturating_sub(qps));
            return ring.post(queues, rx_depth - posted);
        }
        if shares_first_slot {
            // If memory is short, one slot for each QP is enough.
            let slots = queues
                .add_slots(comfortable.max(qps), length)
                .or_else(|_| queues.add_slots(qps, length))?;
            return ReceiveRing::private(queues, settings, slots);
        }
        // One QP needs only one receive, but a duplicate is seen only if it finds a second one.
        let may_duplicate = !settings.caps().reliable && rx_depth > 1;
        if may_duplicate {
            if let Ok(slots) = queues.add_slots(comfortable, length) {
                return ReceiveRing::private(queues, settings, slots);
            }
        }
        let ring = ReceiveRing::single(settings);
        if self.role == Role::Follower && posted < rx_depth.min(1) {
            ring.expect_one(queues)?;
        }
        Ok(ring)
    }

    fn pattern(&self, sender: Role, qp: usize, iteration: u64) -> Pattern {
        match self.check {
            // An original's QPs all share one buffer, so only identical messages come back intact.
            Check::Echo => Pattern::for_echo(if self.counts.len() > 1 { 0 } else { iteration }),
            _ => Pattern::new(sender, self.lane.unwrap_or(qp), iteration),
        }
    }

    pub(super) fn request(&self, qp: usize) -> SendRequest {
        let first = Span::first_payload(&self.settings);
        let span = self.outbox.map_or(first, |slots| slots.span(qp as u64));
        let operation = self.targets.map_or(Operation::Send, |to| to.operation(qp as u64));
        SendRequest { tag: 0, span, operation, immediate: self.targets.map(|_| 0) }
    }

    /// Fills in `qp`'s next message.
    #[inline(never)]
    pub(super) fn compose(
        &mut self,
        queues: &mut impl WorkQueues,
        qp: usize,
    ) -> Result<SendRequest> {
        let request = self.request(qp);
        let iteration = self.counts[qp].sent;
        self.counts[qp].sent += 1;
        self.pattern(self.role, qp, iteration).write(queues, request.span, 0)?;
        Ok(request)
    }

    /// Verifies the message that `qp` has received at `span`.
    #[inline(never)]
    pub(super) fn verify(
        &mut self,
        queues: &mut impl WorkQueues,
        qp: usize,
        span: Span,
    ) -> Result<()> {
        let iteration = self.counts[qp].received;
        let one_of_many = self.counts.len() > 1;
        self.counts[qp].received += 1;
        let pattern = self.pattern(self.role.other(), qp, iteration);
        let place = self.targets.map_or(span, |targets| targets.slots.span(qp as u64));
        let echo = (self.check == Check::Echo).then_some(Finding::EchoAssumed);
        verify_length(iteration, self.settings.size, span.length)
            .and_then(|()| {
                pattern.verify(queues, place, 0, iteration, self.lane.or(one_of_many.then_some(qp)))
            })
            .map_err(|error| error.because_all(echo))?;
        if self.check == Check::Echo && one_of_many {
            // The next echo is identical, so erase these bytes or they could be mistaken for it.
            queues.write(span, |bytes| bytes.fill(0xff))?;
        }
        Ok(())
    }
}
