//! The run of `ibv_xsrq_pingpong`. The server sends first. Each message for a client goes through
//! the next QP, and so through another client's target: that is what XRC is for.

use super::receive_ring::ReceiveRing;
use super::workload::{Phase, Workload};
use super::{QpIndex, Role};
use crate::diagnosis::Result;
use crate::peer::Counts;
use crate::settings::Settings;
use crate::verbs::{Arrival, Operation, SendRequest, Span, WorkQueues};

#[derive(Default)]
struct Partner {
    srq: u32,
    posted: u64,
    sent: u64,
    received: u64,
}

pub struct RoundRobin {
    partners: Vec<Partner>,
    qp_index: QpIndex,
    receives: ReceiveRing,
    span: Span,
    /// How many messages this side may be ahead of a partner's.
    lead: u64,
    tests: u64,
    counts: Counts,
}

impl RoundRobin {
    /// The receives must already be posted. `srqs` has each partner's SRQ number, in the order of
    /// their QPs.
    pub fn new(settings: &Settings, role: Role, srqs: &[u32], qp_index: QpIndex) -> Self {
        Self {
            partners: srqs.iter().map(|&srq| Partner { srq, ..Partner::default() }).collect(),
            qp_index,
            receives: ReceiveRing::unread(settings, 0),
            span: Span::first_payload(settings),
            lead: (role == Role::Leader).into(),
            tests: settings.iterations.into(),
            counts: Counts::default(),
        }
    }

    fn offer_turn(&mut self, queues: &mut impl WorkQueues, index: usize) -> Result<()> {
        let qps = self.partners.len() as u64;
        let Partner { srq, posted, sent, received } = &mut self.partners[index];
        if sent < posted || *posted >= self.tests.min(*received + self.lead) {
            return Ok(());
        }
        let qp = (index as u64 + *posted) % qps;
        let operation = Operation::SendToQueue(*srq);
        *posted += 1;
        let request =
            SendRequest { tag: index as u32, span: self.span, operation, immediate: None };
        queues.send(qp as usize, std::iter::once(request))
    }
}

impl Workload for RoundRobin {
    const LEAN: bool = true;

    fn start(&mut self, queues: &mut impl WorkQueues) -> Result<()> {
        for index in 0..self.partners.len() {
            self.offer_turn(queues, index)?;
        }
        Ok(())
    }

    fn sent(&mut self, queues: &mut impl WorkQueues, _: u32, tag: u32) -> Result<()> {
        let Some(partner) = self.partners.get_mut(tag as usize) else { return Ok(()) };
        partner.sent += 1;
        self.counts.sent += 1;
        self.offer_turn(queues, tag as usize)
    }

    fn received(&mut self, queues: &mut impl WorkQueues, arrival: Arrival) -> Result<()> {
        // A client has one partner, whose messages come through targets that the client does not
        // know.
        let alone = self.partners.len() == 1;
        let index = if alone { 0 } else { self.qp_index.find(arrival.qp_number)? };
        self.partners[index].received += 1;
        self.counts.received += u64::from(self.partners[index].received <= self.tests);
        self.receives.release_unread(queues)?;
        self.offer_turn(queues, index)
    }

    fn advance(&mut self, _: &mut impl WorkQueues) -> Result<()> {
        Ok(())
    }

    fn phase(&self, _: Option<&Counts>) -> Phase {
        let done = self.counts.sent.min(self.counts.received);
        if Some(done) < self.goal() { Phase::Working } else { Phase::Over }
    }

    fn activity(&self) -> u64 {
        self.counts.sent + self.counts.received
    }

    fn counts(&self) -> Counts {
        self.counts
    }

    fn goal(&self) -> Option<u64> {
        Some(self.tests * self.partners.len() as u64)
    }
}
