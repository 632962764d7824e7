//! The exchange by which a client proves that an RDMA address is its own.
//!
//! The client knocks with an empty message. The server answers each knock, to the address in
//! question, with a number that it has told nobody else, and the client knocks again with that
//! number.

use super::receive_ring::ReceiveRing;
use super::silence::Delay;
use super::timer::Timer;
use super::workload::{Phase, Workload};
use crate::diagnosis::Result;
use crate::peer::Counts;
use crate::settings::Settings;
use crate::verbs::{Arrival, Operation, SendRequest, Span, WorkQueues};
use std::iter;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

/// The number of receives that each side keeps posted.
pub const RECEIVES: u32 = 32;
/// The most knocks that a server accepts. This bounds both its answers and a client's guesses.
const MAX_KNOCKS: u64 = 256;

/// The sending and receiving that both sides have in common.
struct Messenger {
    span: Span,
    receives: ReceiveRing,
    is_sending: bool,
    counts: Counts,
}

impl Messenger {
    fn new(queues: &mut impl WorkQueues, settings: &Settings) -> Result<Self> {
        Ok(Self {
            span: Span::first_payload(settings).first(0),
            receives: ReceiveRing::unread(settings, 0).post(queues, RECEIVES)?,
            is_sending: false,
            counts: Counts::default(),
        })
    }

    fn send(&mut self, queues: &mut impl WorkQueues, number: u32) -> Result<()> {
        let immediate = Some(number);
        let request =
            SendRequest { tag: 0, span: self.span, operation: Operation::Send, immediate };
        self.is_sending = true;
        queues.send(0, iter::once(request))
    }

    fn sent(&mut self) {
        self.is_sending = false;
        self.counts.sent += 1;
    }

    fn take(&mut self, queues: &mut impl WorkQueues, arrival: &Arrival) -> Result<u32> {
        self.counts.received += 1;
        self.receives.release(queues, arrival.slot)?;
        arrival.number()
    }
}

/// The client's side of the exchange.
pub struct Knocker {
    messenger: Messenger,
    /// The retransmit timer, or `None` if the QP retransmits by itself.
    timer: Option<Timer>,
    /// The server's number, or zero until the server has answered.
    number: u32,
    is_due: bool,
    /// When the client began to knock with its current number.
    since: Instant,
    first_wait: Duration,
    /// How many knocks the client sent before the server answered.
    first_knocks: u64,
}

impl Knocker {
    pub fn new(queues: &mut impl WorkQueues, settings: &Settings) -> Result<Self> {
        Ok(Self {
            messenger: Messenger::new(queues, settings)?,
            timer: (!settings.caps().reliable).then(Timer::eager),
            number: 0,
            is_due: true,
            since: queues.now(),
            first_wait: Duration::ZERO,
            first_knocks: 0,
        })
    }

    /// Returns the longer of the client's two waits. The second wait ended at `now`, and the server
    /// received `arrived` knocks in all.
    pub fn delay(&self, now: Instant, arrived: u64) -> Delay {
        Delay {
            length: self.first_wait.max(now - self.since),
            lost_messages: arrived <= self.first_knocks,
        }
    }
}

impl Workload for Knocker {
    const LEAN: bool = true;

    fn start(&mut self, queues: &mut impl WorkQueues) -> Result<()> {
        self.since = queues.now();
        Ok(())
    }

    fn sent(&mut self, _: &mut impl WorkQueues, _: u32, _: u32) -> Result<()> {
        self.messenger.sent();
        Ok(())
    }

    fn received(&mut self, queues: &mut impl WorkQueues, arrival: Arrival) -> Result<()> {
        let number = self.messenger.take(queues, &arrival)?;
        if self.number == 0 && number != 0 {
            self.number = number;
            self.is_due = true;
            self.first_wait = queues.now() - self.since;
            self.since = queues.now();
            if let Some(timer) = &mut self.timer {
                *timer = Timer::eager();
            }
        }
        Ok(())
    }

    fn advance(&mut self, queues: &mut impl WorkQueues) -> Result<()> {
        if let Some(timer) = &mut self.timer {
            timer.sent(1, queues.now());
            self.is_due |= timer.expires(queues.now());
        }
        if self.is_due && !self.messenger.is_sending {
            self.is_due = false;
            self.first_knocks += u64::from(self.number == 0);
            self.messenger.send(queues, self.number)?;
        }
        Ok(())
    }

    fn deadline(&self) -> Option<Instant> {
        self.timer.as_ref()?.deadline
    }

    fn phase(&self, server: Option<&Counts>) -> Phase {
        if server.is_some() { Phase::Over } else { Phase::Working }
    }

    fn activity(&self) -> u64 {
        u64::from(self.number != 0)
    }

    fn counts(&self) -> Counts {
        self.messenger.counts
    }
}

/// The server's side of the exchange.
pub struct Doorkeeper {
    messenger: Messenger,
    number: NonZeroU32,
    owes_answer: bool,
    is_proven: bool,
}

impl Doorkeeper {
    /// The client must not be able to guess `number`.
    pub fn new(
        queues: &mut impl WorkQueues,
        settings: &Settings,
        number: NonZeroU32,
    ) -> Result<Self> {
        let messenger = Messenger::new(queues, settings)?;
        Ok(Self { messenger, number, owes_answer: false, is_proven: false })
    }
}

impl Workload for Doorkeeper {
    const LEAN: bool = true;

    fn sent(&mut self, _: &mut impl WorkQueues, _: u32, _: u32) -> Result<()> {
        self.messenger.sent();
        Ok(())
    }

    fn received(&mut self, queues: &mut impl WorkQueues, arrival: Arrival) -> Result<()> {
        let number = self.messenger.take(queues, &arrival)?;
        if self.messenger.counts.received <= MAX_KNOCKS {
            self.is_proven |= number == self.number.get();
            self.owes_answer = !self.is_proven;
        }
        Ok(())
    }

    fn advance(&mut self, queues: &mut impl WorkQueues) -> Result<()> {
        if self.owes_answer && !self.messenger.is_sending {
            self.owes_answer = false;
            self.messenger.send(queues, self.number.get())?;
        }
        Ok(())
    }

    fn phase(&self, _: Option<&Counts>) -> Phase {
        if self.is_proven { Phase::Over } else { Phase::Working }
    }

    /// Only the first knock counts as progress, so a client cannot prolong the exchange.
    fn activity(&self) -> u64 {
        self.messenger.counts.received.min(1)
    }

    fn counts(&self) -> Counts {
        self.messenger.counts
    }
}
