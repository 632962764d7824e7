//! Runs in which the client sends numbered messages with a window of them in flight, and a loss
//! is something to count. The numbers travel as immediate data, so payloads stay whole.

mod sender;
mod sink;

use super::tally::{SEQUENCE_MASK, Tally, widen};
use crate::diagnosis::{Finding, Kind, Result};
use crate::endpoint::{Endpoint, Slots};
use crate::measure::plan::{Op, Plan};
use crate::measure::trial::{Run, Targets};
use crate::run::{Half, Pattern, ReceiveRing, RequestId, Role, verify_length};
use crate::settings::Settings;
use crate::verbs::{Access, Completion, Operation, RECEIVE_BATCH, SendRequest, Shape, Span};
use std::time::Duration;

/// Set beside the sequence number, this asks for a credit at once.
const CREDIT_WANTED: u32 = !SEQUENCE_MASK;
/// How long the end of a run waits for a message that is missing, or else for a duplicate.
const LINGER: (Duration, Duration) = (Duration::from_millis(500), Duration::from_millis(20));

/// What the server sends back.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reply {
    /// Nothing: it never sees a read, or a write without immediate data.
    None,
    /// Now and then, how far it has got, so that the client never outruns its receives.
    Credits,
    /// A message like each one that it gets.
    Echoes,
}

#[derive(Clone, Copy)]
pub struct Layout {
    op: Op,
    reply: Reply,
    window: u32,
    /// How many messages the receiver has room for.
    depth: u32,
    lossy: bool,
    check: bool,
}

impl Layout {
    pub fn new(settings: &Settings, plan: &Plan) -> Self {
        let (lossy, check) = (!settings.service().resends(), settings.check);
        let reply = match plan.op {
            _ if lossy && plan.measures_latency() => Reply::Echoes,
            Op::Read => Reply::None,
            Op::Write if !lossy && !check => Reply::None,
            _ => Reply::Credits,
        };
        // Each timeout lets one more message out, and this is the room for those.
        let slack = if check { ((64 << 20) / settings.size.max(1)).clamp(1, 64) } else { 64 };
        let depth =
            if check { plan.window + slack } else { settings.rx_depth.max(plan.window + slack) };
        Self { op: plan.op, reply, window: plan.window, depth, lossy, check }
    }

    pub fn is_one_sided(&self) -> bool {
        self.reply == Reply::None
    }

    pub fn echoes(&self) -> bool {
        self.reply == Reply::Echoes
    }

    /// The most messages' worth of memory that either side needs.
    pub fn buffers(&self) -> u64 {
        1 + u64::from(if self.check { self.depth + u32::from(self.echoes()) } else { 1 })
    }

    /// Sizes the queues, and returns how many slots one-sided operations aim at.
    pub fn shape(&self, shape: &mut Shape) -> u32 {
        shape.send_depth += self.window;
        shape.receive_depth = self.depth.saturating_add(RECEIVE_BATCH);
        shape.cq_entries = shape.receive_depth.saturating_add(shape.send_depth);
        match self.op {
            _ if !self.check => 1,
            // One more than the client's, so that no slot of its own gets the same bytes twice running.
            Op::Read => self.window + 1,
            _ => self.depth,
        }
    }

    /// How far the client may run ahead of its credit. On a lossy link that is what is in flight.
    fn credit_limit(&self) -> u64 {
        u64::from(if self.lossy { self.window } else { self.depth })
    }
}

pub fn prepare(
    endpoint: &mut Endpoint,
    role: Role,
    layout: Layout,
    targets: Targets,
) -> Result<Box<dyn Run>> {
    let (size, header) =
        (endpoint.config.settings.size, endpoint.transport().service().header_bytes());
    let (sends, receives) =
        (role == Role::Client || layout.echoes(), role == Role::Server || layout.echoes());
    let receives = if layout.check && receives && layout.op == Op::Send {
        let slots = endpoint.add_slots(layout.depth, size + header, Access::None)?;
        ReceiveRing::private(endpoint, slots)?
    } else {
        ReceiveRing::shared(endpoint, layout.depth + RECEIVE_BATCH, layout.depth)?
    };
    let outbox = (layout.check && sends)
        .then(|| endpoint.add_slots(layout.window, size, Access::None))
        .transpose()?;
    let mail = Mail { role, layout, receives, outbox, targets, tally: Tally::default() };
    Ok(match role {
        Role::Client => Box::new(sender::Sender::new(endpoint, mail)),
        Role::Server => Box::new(sink::Sink::new(endpoint, mail)?),
    })
}

/// What both sides do with numbered messages.
struct Mail {
    role: Role,
    layout: Layout,
    receives: ReceiveRing,
    outbox: Option<Slots>,
    targets: Targets,
    tally: Tally,
}

impl Mail {
    fn local_span(&self, endpoint: &Endpoint, sequence: u64) -> Span {
        self.outbox.map_or_else(
            || endpoint.payload(endpoint.first_slot().span(0)),
            |outbox| outbox.span(sequence),
        )
    }

    /// Fills in message `sequence`, and returns its request, whose id carries `index`.
    fn compose(
        &self,
        endpoint: &mut Endpoint,
        sequence: u64,
        flag: u32,
        index: u32,
    ) -> Result<SendRequest> {
        let (span, target) = (
            self.local_span(endpoint, sequence),
            self.targets.slots.within(self.targets.remote, sequence),
        );
        let operation = [Operation::Send, Operation::Write(target), Operation::Read(target)]
            [self.layout.op as usize];
        if self.layout.check && self.layout.op != Op::Read {
            Pattern::new(self.role, 0, sequence).write(endpoint, span, 0)?;
        }
        let immediate =
            (self.layout.reply != Reply::None).then_some(sequence as u32 & SEQUENCE_MASK | flag);
        Ok(SendRequest { id: RequestId::new(Half::Send, index).0, span, operation, immediate })
    }

    /// Verifies and counts a message, and reposts its receive. Returns its number, and whether it is new.
    fn take_in(&mut self, endpoint: &mut Endpoint, completion: &Completion) -> Result<(u64, bool)> {
        let sequence = widen(immediate_of(completion)? & SEQUENCE_MASK, self.tally.next);
        if self.layout.check {
            let received = self.receives.payload(endpoint, completion);
            verify_length(sequence, endpoint.config.settings.size, received.length)?;
            let span = if self.layout.op == Op::Write {
                self.targets.slots.span(sequence)
            } else {
                received
            };
            Pattern::new(self.role.other(), 0, sequence)
                .inspect(endpoint, span, 0, sequence, None)?;
        }
        self.receives.release(endpoint, RequestId(completion.id()))?;
        Ok((sequence, self.tally.record(sequence)))
    }

    fn linger(&self, missing: bool) -> Duration {
        match (self.layout.lossy, missing) {
            (false, _) => Duration::ZERO,
            (true, true) => LINGER.0,
            (true, false) => LINGER.1,
        }
    }
}

pub fn immediate_of(completion: &Completion) -> Result<u32> {
    completion.immediate().ok_or_else(|| Kind::Corrupt.because(Finding::Unnumbered))
}
