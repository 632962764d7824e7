//! RDMA writes, reads and atomics: serving them as the responder, and taking in the responses.

use super::memory::Span;
use super::qp::Responder;
use super::receive::receive_completion;
use super::region::{Checked, ProtectionFault};
use super::send_queue::Data;
use super::{Completion, Nic};
use crate::fabric::{Header, Opcode, PacketStatus, SentPacket, TARGET_BYTES, Target};
use crate::port::PSN_MASK;
use rdma_sys::ibv_event_type::{IBV_EVENT_QP_ACCESS_ERR, IBV_EVENT_QP_REQ_ERR};
use rdma_sys::ibv_wc_opcode::IBV_WC_RECV_RDMA_WITH_IMM;
use rdma_sys::ibv_wc_status::{IBV_WC_LOC_ACCESS_ERR, IBV_WC_LOC_PROT_ERR};
use rdma_sys::{ibv_access_flags as Access, ibv_wc_flags};

fn right_for(opcode: Opcode) -> u32 {
    match opcode {
        Opcode::Write | Opcode::AtomicWrite => Access::IBV_ACCESS_REMOTE_WRITE.0,
        Opcode::Read => Access::IBV_ACCESS_REMOTE_READ.0,
        Opcode::CompareSwap | Opcode::FetchAdd => Access::IBV_ACCESS_REMOTE_ATOMIC.0,
    }
}

/// Carries out one packet's operation on `span`. The response to a read or an atomic replaces
/// `data`.
#[inline]
fn execute(span: &Span, opcode: Opcode, offset: u32, data: &mut [u8]) -> Checked<()> {
    match opcode {
        Opcode::Write | Opcode::AtomicWrite => span.write(offset, data),
        Opcode::Read => span.read(offset, data),
        Opcode::CompareSwap | Opcode::FetchAdd => {
            let word = |at: usize| u64::from_le_bytes(std::array::from_fn(|byte| data[at + byte]));
            let compare_or_add = word(0);
            let swap = word(8);
            let old = span.update(|old| match opcode {
                Opcode::FetchAdd => Some(old.wrapping_add(compare_or_add)),
                _ => (old == compare_or_add).then_some(swap),
            })?;
            data[..8].copy_from_slice(&old.to_le_bytes());
            Ok(())
        }
    }
}

impl Nic {
    /// Serves the next packet on `link`, which is one-sided and in sequence for this QP.
    #[inline(never)]
    pub(super) fn serve(
        &mut self,
        link: usize,
        index: usize,
        responder: Responder,
        header: &Header,
    ) -> PacketStatus {
        let status = self.try_to_serve(link, index, responder, header);
        let qp = &mut self.qps[index];
        let event = match status {
            PacketStatus::Invalid => IBV_EVENT_QP_REQ_ERR,
            PacketStatus::Denied => IBV_EVENT_QP_ACCESS_ERR,
            PacketStatus::Accepted => {
                qp.attr.rq_psn = header.psn.wrapping_add(1) & PSN_MASK;
                return status;
            }
            _ => return status,
        };
        // UC reports no error. It drops the rest of the message as out of sequence.
        if qp.is_reliable() {
            if status == PacketStatus::Denied
                && header.has(Header::IMMEDIATE)
                && header.has(Header::LAST)
            {
                self.fail_receive(index, responder);
            }
            self.enter_error_state(index, Some(event));
        }
        status
    }

    /// Completes a receive with an error, since a denied write with immediate data still consumes
    /// one.
    #[cold]
    fn fail_receive(&mut self, index: usize, responder: Responder) {
        let Some(receive) = self.receive_queues[responder.queue].take(&self.events) else { return };
        let completion = Completion {
            id: receive.id,
            status: IBV_WC_LOC_ACCESS_ERR,
            opcode: IBV_WC_RECV_RDMA_WITH_IMM,
            qp_number: self.qps[index].number,
            ..Completion::default()
        };
        self.cqs[responder.cq].push(completion, false, &self.events);
    }

    fn try_to_serve(
        &mut self,
        link: usize,
        index: usize,
        responder: Responder,
        header: &Header,
    ) -> PacketStatus {
        let from = self.links[link].peer.port;
        let Some((target, data)) = self.links[link].payload(header).and_then(Target::read) else {
            return PacketStatus::Invalid;
        };
        let qp = &mut self.qps[index];
        let Target { opcode, address, length, offset, .. } = target;
        let has_room = qp.is_reliable() && target.outstanding < qp.attr.max_dest_rd_atomic;
        if qp.attr.qp_access_flags & right_for(opcode) == 0
            || opcode.has_response() && !has_room
            || opcode.acts_on_one_word() && address % 8 != 0
        {
            return PacketStatus::Invalid;
        }
        let Ok(span) = self.regions.span(responder.domain, qp.number, &target, right_for(opcode))
        else {
            return PacketStatus::Denied;
        };
        let notifies =
            opcode == Opcode::Write && header.has(Header::IMMEDIATE) && header.has(Header::LAST);
        let queue = &mut self.receive_queues[responder.queue];
        if notifies && qp.incoming.is_none() && queue.posted.is_empty() {
            return PacketStatus::NotReady(qp.attr.min_rnr_timer);
        }
        let served = execute(&span, opcode, offset, data);
        if let Err(ProtectionFault) = served {
            return PacketStatus::Denied;
        }
        if self.faults.any && opcode.has_response() {
            if header.has(Header::FIRST) {
                qp.response_flip = self.faults.corruption(self.settings.corrupt, length);
            }
            if let Some(flip) = qp.response_flip {
                flip.apply(offset, data);
            }
        }
        if !notifies {
            return PacketStatus::Accepted;
        }
        let unfinished = qp.incoming.take().map(|incoming| incoming.receive);
        if let Some(receive) = unfinished.or_else(|| queue.take(&self.events)) {
            let completion = Completion {
                id: receive.id,
                opcode: IBV_WC_RECV_RDMA_WITH_IMM,
                length,
                flags: ibv_wc_flags::IBV_WC_WITH_IMM.0,
                ..receive_completion(&self.settings, qp, from, header)
            };
            qp.sends.peer_replied = true;
            self.cqs[responder.cq].push(completion, header.has(Header::SOLICITED), &self.events);
        }
        PacketStatus::Accepted
    }

    /// Copies the response to a read or an atomic out of the packet that `link` has just retired.
    #[inline(never)]
    pub(super) fn take_response(&mut self, link: usize, packet: &SentPacket) {
        let Some(qp) = self.qps.get_mut(packet.qp) else { return };
        let domain = qp.config.domain;
        let Some(send) = qp.sends.request_of(packet) else { return };
        let (Some(opcode), Data::Registered(list)) = (send.work.opcode(), &send.data) else {
            return;
        };
        let response = &mut self.links[link].response(packet)[TARGET_BYTES..];
        if let Some(flip) = send.flip {
            flip.apply(packet.offset, response);
        }
        let word;
        let response: &[u8] = if opcode.is_atomic() {
            word = u64::from_le_bytes(std::array::from_fn(|byte| response[byte])).to_ne_bytes();
            &word
        } else {
            response
        };
        if self.regions.scatter(domain, list, packet.offset as usize, response).is_err() {
            send.outcome = Some(IBV_WC_LOC_PROT_ERR);
        }
    }
}
