//! A pingpong of plain RDMA writes. They complete only for their sender, so each side watches the
//! last byte of its own buffer.

use super::pattern::{Pattern, verify_bytes};
use super::turns::{Half, Turns};
use super::workload::{Phase, RunAs, Workload};
use super::{Meter, Role, Targets};
use crate::diagnosis::{Error, Flaw, Result};
use crate::peer::Counts;
use crate::settings::Settings;
use crate::verbs::{Arrival, SendRequest, WorkQueues};
use std::iter;
use std::time::{Duration, Instant};

/// The last bytes of successive messages. No single flipped bit turns one into another, or into the
/// initial zero.
const STAMPS: [u8; 3] = [0x0f, 0xf0, 0x3c];
/// How long wrong bytes get to become right. Nothing guarantees that the last byte lands last.
const LANDING_LIMIT: Duration = Duration::from_secs(1);

pub struct Watch {
    role: Role,
    check: bool,
    lane: Option<usize>,
    turns: Turns,
    request: SendRequest,
    targets: Targets,
    /// The last byte of the latest message that was received.
    seen: u8,
    wrong_since: Option<Instant>,
    meter: Option<Box<Meter>>,
}

impl Watch {
    /// `targets` must have one slot.
    pub fn new(
        queues: &mut impl WorkQueues,
        settings: &Settings,
        part: RunAs,
        targets: Targets,
        lane: Option<usize>,
    ) -> Result<Self> {
        let role = part.role();
        let span = queues.add_slots(1, settings.size)?.span(0);
        let request =
            SendRequest { tag: 0, span, operation: targets.operation(0), immediate: None };
        let mut turns = Turns::new(role, 1);
        let meter = turns.set_role(part);
        let check = settings.check;
        Ok(Self { role, check, lane, turns, request, targets, seen: 0, wrong_since: None, meter })
    }

    fn pattern(&self, sender: Role, iteration: u64) -> Pattern {
        Pattern::new(sender, self.lane.unwrap_or(0), iteration)
    }

    #[inline(always)]
    fn offer_turn(&mut self, queues: &mut impl WorkQueues) -> Result<()> {
        if !self.turns.is_idle(0) {
            return Ok(());
        }
        let iteration = self.turns.sent;
        let now = self.meter.is_some().then(|| queues.now());
        if self.turns.take_turn(0) {
            if self.check {
                self.send_pattern(queues, iteration)?;
            } else {
                queues.set_last_byte(self.request.span, stamp(iteration));
                queues.send_prepared(0)?;
            }
        }
        if let (Some(now), Some(meter)) = (now, &mut self.meter) {
            meter.lap(0, now);
        }
        Ok(())
    }

    fn send_pattern(&self, queues: &mut impl WorkQueues, iteration: u64) -> Result<()> {
        queues.write(self.request.span, |bytes| {
            self.pattern(self.role, iteration).fill(0, bytes);
            bytes[bytes.len() - 1] = stamp(iteration);
        })?;
        queues.send(0, iter::once(self.request))
    }

    fn verify(&self, queues: &mut impl WorkQueues, last: u8) -> Result<()> {
        let iteration = self.turns.received;
        let inbox = self.targets.slots.span(0);
        let body = inbox.first(inbox.length - 1);
        self.pattern(self.role.other(), iteration).verify(queues, body, 0, iteration, self.lane)?;
        verify_bytes(iteration, self.lane, body.length as usize, &[stamp(iteration)], &[last])
    }
}

fn stamp(iteration: u64) -> u8 {
    STAMPS[(iteration % STAMPS.len() as u64) as usize]
}

impl Workload for Watch {
    const WATCHES: bool = true;

    fn start(&mut self, queues: &mut impl WorkQueues) -> Result<()> {
        if !self.check {
            queues.prepare(0, self.request, 1)?;
        }
        self.offer_turn(queues)
    }

    fn sent(&mut self, queues: &mut impl WorkQueues, _: u32, _: u32) -> Result<()> {
        self.turns.complete(0, Half::Send);
        self.offer_turn(queues)
    }

    fn received(&mut self, _: &mut impl WorkQueues, _: Arrival) -> Result<()> {
        Err(Error::bad_message(Flaw::OutOfTurn))
    }

    #[inline]
    fn has_news(&self, queues: &impl WorkQueues) -> bool {
        queues.last_byte(self.targets.slots.span(0)) != self.seen
    }

    #[inline]
    fn advance(&mut self, queues: &mut impl WorkQueues) -> Result<()> {
        let last = queues.last_byte(self.targets.slots.span(0));
        if last == self.seen {
            return Ok(());
        }
        if self.check {
            if let Err(error) = self.verify(queues, last) {
                let since = *self.wrong_since.get_or_insert(queues.now());
                return if queues.now() - since < LANDING_LIMIT { Ok(()) } else { Err(error) };
            }
        }
        self.seen = last;
        self.wrong_since = None;
        self.turns.complete(0, Half::Receive);
        self.offer_turn(queues)
    }

    fn phase(&self, peer: Option<&Counts>) -> Phase {
        let followed = peer.is_some() && self.goal().is_none();
        if self.turns.is_over() || followed { Phase::Over } else { Phase::Working }
    }

    fn activity(&self) -> u64 {
        self.turns.sent + self.turns.received
    }

    fn counts(&self) -> Counts {
        self.turns.counts()
    }

    fn goal(&self) -> Option<u64> {
        self.turns.goal()
    }

    fn meter(&mut self) -> Option<&mut Meter> {
        self.meter.as_deref_mut()
    }

    fn wind_down(&mut self) {
        self.turns.limit_to(0);
    }
}
