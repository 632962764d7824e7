//! What a pingpong's messages hold, and where they come from and go.

use super::{Half, Pattern, RequestId, Role, verify_length};
use crate::diagnosis::{Finding, Result};
use crate::endpoint::{Endpoint, Slots};
use crate::verbs::{Access, Operation, RemoteBuffer, SendRequest, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    Nothing,
    /// Each side sends a pattern that the other verifies.
    BothWays,
    /// The client verifies what an original server sends back.
    Echo,
}

pub struct Payload {
    check: Check,
    role: Role,
    /// Where each QP sends from, when that is not the buffer that it receives in.
    outbox: Option<Slots>,
    /// For messages that are written: where the peer's land, and where ours do.
    targets: Option<(Slots, RemoteBuffer)>,
    /// For each QP, how many messages it has sent and received.
    counts: Vec<[u64; 2]>,
}

impl Payload {
    pub fn new(
        endpoint: &mut Endpoint,
        role: Role,
        check: Check,
        note: &mut dyn FnMut(Finding),
    ) -> Result<Self> {
        let (qps, size) = (endpoint.config.settings.qps, endpoint.config.settings.size);
        let outbox = match check {
            Check::Nothing => None,
            // A single QP's turns alternate, so one buffer does, even under a tight memory limit.
            Check::BothWays if qps == 1 => None,
            Check::Echo if qps == 1 => endpoint
                .add_slots(1, size, Access::None)
                .inspect_err(|_| note(Finding::SharedCheckBuffer))
                .ok(),
            _ => Some(endpoint.add_slots(qps, size, Access::None)?),
        };
        Ok(Self { check, role, outbox, targets: None, counts: vec![[0; 2]; qps as usize] })
    }

    /// Sends by RDMA write. The immediate data gives the peer a completion to answer.
    pub fn write_between(&mut self, local: Slots, remote: RemoteBuffer) {
        self.targets = Some((local, remote));
    }

    #[inline]
    pub fn is_checked(&self) -> bool {
        self.check != Check::Nothing
    }

    fn pattern(&self, sender: Role, qp: usize, iteration: u64) -> Pattern {
        match self.check {
            // An original's QPs all share one buffer, so only identical messages come back whole.
            Check::Echo => Pattern::for_echo(if self.counts.len() > 1 { 0 } else { iteration }),
            _ => Pattern::new(sender, qp, iteration),
        }
    }

    /// The request for `qp`'s next message. Unchecked, it is the same every time.
    pub fn request(&self, endpoint: &Endpoint, qp: usize) -> SendRequest {
        let span = match self.outbox {
            Some(outbox) => outbox.span(qp as u64),
            None => endpoint.payload(endpoint.first_slot().span(0)),
        };
        let target =
            self.targets.map(|(slots, remote)| Operation::Write(slots.within(remote, qp as u64)));
        let id = RequestId::new(Half::Send, 0).0;
        SendRequest {
            id,
            span,
            operation: target.unwrap_or(Operation::Send),
            immediate: target.map(|_| 0),
        }
    }

    /// Fills in and prepares `qp`'s next message.
    #[inline(never)]
    pub fn load(&mut self, endpoint: &mut Endpoint, qp: usize) -> Result<()> {
        let (send, pattern) =
            (self.request(endpoint, qp), self.pattern(self.role, qp, self.counts[qp][0]));
        self.counts[qp][0] += 1;
        pattern.write(endpoint, send.span, 0)?;
        endpoint.verbs.prepare_send(0, &send);
        Ok(())
    }

    /// Verifies the message that `qp` has received at `span`.
    #[inline(never)]
    pub fn inspect(&mut self, endpoint: &mut Endpoint, qp: usize, span: Span) -> Result<()> {
        let (iteration, size) = (self.counts[qp][1], endpoint.config.settings.size);
        self.counts[qp][1] += 1;
        let echo = (self.check == Check::Echo).then_some(Finding::EchoAssumed);
        verify_length(iteration, size, span.length)
            .map_err(|error| error.because_all(echo.clone()))?;
        let span = self.targets.map_or(span, |(slots, _)| slots.span(qp as u64));
        let (pattern, one_of_many) =
            (self.pattern(self.role.other(), qp, iteration), self.counts.len() > 1);
        pattern
            .inspect(endpoint, span, 0, iteration, one_of_many.then_some(qp))
            .map_err(|error| error.because_all(echo))?;
        if self.check == Check::Echo && one_of_many {
            // The next echo is identical, so these bytes must not pass for it.
            endpoint.verbs.write(span, |bytes| bytes.fill(0xff))?;
        }
        Ok(())
    }
}
