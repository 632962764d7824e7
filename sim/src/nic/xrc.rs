//! XRC, in which each request names the SRQ that receives it, in the domain of its target QP.

use super::qp::{Receives, Responder, XrcDomain, XrcQueue};
use super::{Nic, ReceiveQueue};
use crate::port::MAX_QPS;
use crate::{Result, notice, require};

impl Nic {
    /// Returns the queue's index. An XRC queue, which has a domain and a CQ, also gets a number.
    pub fn create_srq(
        &mut self,
        queue: ReceiveQueue,
        xrc: Option<(XrcDomain, usize)>,
    ) -> Result<(usize, Option<u32>)> {
        require(xrc.is_none() || self.xrc_queues.len() < MAX_QPS, libc::ENOMEM)?;
        let protection = queue.domain;
        let queue = self.receive_queues.insert(queue);
        let slot = xrc.map(|(domain, cq)| {
            self.xrc_queues
                .insert(XrcQueue { domain, responder: Responder { queue, cq, domain: protection } })
        });
        Ok((queue, slot.map(|slot| self.number_of(slot))))
    }

    pub fn destroy_srq(&mut self, queue: usize) {
        self.catch_up();
        self.xrc_queues.retain(|_, xrc| xrc.responder.queue != queue);
        for (_, qp) in &mut self.qps {
            if qp.responder.take_if(|responder| responder.queue == queue).is_some() {
                qp.incoming = None;
            }
        }
        self.receive_queues.remove(queue);
    }

    /// Points a QP at the SRQ that a packet names. Returns whether the QP's domain has that SRQ.
    #[inline(never)]
    pub(super) fn select_srq(&mut self, index: usize, number: u32) -> bool {
        let slot = number as usize % MAX_QPS;
        if number != self.number_of(slot) {
            notice::unsupported("XRC through a QP of one open device to an SRQ of another");
            return false;
        }
        let qp = &mut self.qps[index];
        let Some(xrc) = self.xrc_queues.get(slot) else { return false };
        if qp.config.receives != Receives::Xrc(xrc.domain) {
            return false;
        }
        // A message stays with the queue in which it began.
        if qp.incoming.is_none() {
            qp.responder = Some(xrc.responder);
        }
        true
    }
}
