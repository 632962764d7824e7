//! The server of a stream.

use super::{CREDIT_WANTED, Mail, immediate_of};
use crate::diagnosis::Result;
use crate::endpoint::Endpoint;
use crate::measure::plan::Op;
use crate::measure::trial::Run;
use crate::peer::{Counts, Message};
use crate::run::meter::{Follower, Meter};
use crate::run::tally::SEQUENCE_MASK;
use crate::run::{Half, Pace, Pattern, RequestId, Role, Watch, classify};
use crate::verbs::{Completions, Operation, SendRequest};
use std::collections::VecDeque;
use std::time::Instant;

pub struct Sink {
    mail: Mail,
    /// Messages that wait for their echo. It holds no more than the receive queue does.
    unanswered: VecDeque<u64>,
    credit_wanted: bool,
    /// The client asked for a credit with this many sent, and some were still on other QPs.
    credit_awaited: u64,
    credited: u64,
    sent: u64,
    /// One reply at a time is enough: a credit covers all before it.
    replying: bool,
}

impl Sink {
    pub fn new(endpoint: &mut Endpoint, mail: Mail) -> Result<Self> {
        let readable = if mail.layout.check && mail.layout.op == Op::Read {
            mail.targets.slots.count.into()
        } else {
            0
        };
        for slot in 0..readable {
            Pattern::new(Role::Server, 0, slot).write(
                endpoint,
                mail.targets.slots.span(slot),
                0,
            )?;
        }
        let unanswered = VecDeque::with_capacity(mail.layout.depth as usize);
        Ok(Self {
            mail,
            unanswered,
            credit_wanted: false,
            credit_awaited: 0,
            credited: 0,
            sent: 0,
            replying: false,
        })
    }

    fn next_reply(&mut self, endpoint: &mut Endpoint) -> Result<Option<SendRequest>> {
        let Mail { layout, tally, .. } = &self.mail;
        if layout.echoes() {
            return self
                .unanswered
                .pop_front()
                .map(|sequence| self.mail.compose(endpoint, sequence, 0, 0))
                .transpose();
        }
        // Where nothing is lost, a gap is a message on a slower QP, and its slot is still in use.
        let reached = if layout.lossy { tally.next } else { tally.contiguous };
        let due = reached - self.credited >= (layout.credit_limit() / 4).max(1)
            || (self.credited + 1..=reached).contains(&self.credit_awaited);
        if !(std::mem::take(&mut self.credit_wanted) || due) {
            return Ok(None);
        }
        self.credited = reached;
        let (id, span) = (RequestId::new(Half::Send, 0).0, endpoint.first_slot().span(0).first(0));
        Ok(Some(SendRequest {
            id,
            span,
            operation: Operation::Send,
            immediate: Some(reached as u32 & SEQUENCE_MASK),
        }))
    }

    fn serve(
        &mut self,
        endpoint: &mut Endpoint,
        watch: &mut Watch,
        batch: &mut Completions,
        until: Option<Instant>,
    ) -> Result<()> {
        let polled = watch.poll(endpoint, batch, until)?;
        for completion in batch.entries() {
            if classify(completion, polled)?.0 == Half::Send {
                self.replying = false;
                continue;
            }
            let (sequence, _) = self.mail.take_in(endpoint, completion)?;
            if !self.mail.layout.echoes() && immediate_of(completion)? & CREDIT_WANTED != 0 {
                (self.credit_wanted, self.credit_awaited) =
                    (true, self.credit_awaited.max(sequence + 1));
            } else if self.mail.layout.echoes()
                && self.unanswered.len() < self.mail.layout.depth as usize
            {
                self.unanswered.push_back(sequence);
            }
        }
        if let Some(reply) = if self.replying { None } else { self.next_reply(endpoint)? } {
            endpoint.verbs.post_send(0, &reply)?;
            (self.replying, self.sent) = (true, self.sent + 1);
        }
        self.mail.receives.tidy(endpoint)
    }
}

impl Run for Sink {
    fn run(
        &mut self,
        endpoint: &mut Endpoint,
        watch: &mut Watch,
        _: Option<&mut Meter>,
    ) -> Result<()> {
        let (batch, follower) = (&mut Completions::default(), &mut Follower::default());
        let sent = loop {
            match watch.peer_finished {
                Some(client) => break client.sent,
                None => self.serve(endpoint, watch, batch, None)?,
            }
            follower.should_stop(watch, endpoint)?;
        };
        let finished = Instant::now();
        loop {
            let until = finished + self.mail.linger(self.mail.tally.distinct < sent);
            if until <= Instant::now() {
                watch.tell_peer(&Message::Finished(self.counts()));
                return Ok(());
            }
            self.serve(endpoint, watch, batch, Some(until))?;
        }
    }

    fn counts(&self) -> Counts {
        let tally = &self.mail.tally;
        // Several QPs promise no order among themselves.
        let reordered = if self.mail.layout.lossy { tally.reordered } else { 0 };
        Counts {
            sent: self.sent,
            received: tally.distinct,
            duplicates: tally.duplicates,
            reordered,
            ..Counts::default()
        }
    }
}
