//! The responder: checking each packet that arrives, and placing it in a receive.

use super::qp::{QueuePair, Responder};
use super::receive_queue::{Incoming, Receive, ReceiveQueue};
use super::{Completion, Nic};
use crate::address::PortId;
use crate::fabric::{Header, PacketStatus};
use crate::port::{GRH_BYTES, MAX_QPS, PSN_MASK};
use crate::settings::Settings;
use crate::{Result, require};
use pingpong_adapters::{Link, Quirk};
use rdma_sys::ibv_event_type::IBV_EVENT_QP_REQ_ERR;
use rdma_sys::ibv_qp_state::*;
use rdma_sys::ibv_qp_type::IBV_QPT_XRC_RECV;
use rdma_sys::ibv_wc_flags;
use rdma_sys::ibv_wc_opcode::IBV_WC_RECV;
use rdma_sys::ibv_wc_status::*;

/// Returns the fields that every receive completion takes from the message's last packet.
#[inline(always)]
pub(super) fn receive_completion(
    settings: &Settings,
    qp: &QueuePair,
    from: PortId,
    header: &Header,
) -> Completion {
    Completion {
        immediate: header.immediate,
        qp_number: qp.number,
        source_qp: header.source,
        source_lid: settings.lid_of(from),
        service_level: settings.service_level(header.route),
        ..Completion::default()
    }
}

#[inline(always)]
fn completion_flags(header: &Header, global: bool) -> u32 {
    let flag = |set: bool, flag: ibv_wc_flags| if set { flag.0 } else { 0 };
    flag(header.has(Header::IMMEDIATE), ibv_wc_flags::IBV_WC_WITH_IMM)
        | flag(header.has(Header::INVALIDATE), ibv_wc_flags::IBV_WC_WITH_INV)
        | flag(global, ibv_wc_flags::IBV_WC_GRH)
}

impl Nic {
    /// Lets `post` add receives to the receive queue at index `queue`.
    #[inline]
    pub fn post_shared_receives(
        &mut self,
        queue: usize,
        post: impl FnOnce(&mut ReceiveQueue) -> Result<()>,
    ) -> Result<()> {
        // A message that has already arrived must not find a receive that was posted after it.
        if self.receive_queues[queue].posted.is_empty() {
            self.catch_up();
        }
        if self.settings.adapter.does(Quirk::ReceivesFreedByPolling) {
            self.receive_queues[queue].unpolled = self.unpolled_receives(queue);
        }
        post(&mut self.receive_queues[queue])
    }

    #[cold]
    fn unpolled_receives(&self, queue: usize) -> usize {
        let is_of_queue = |completion: &&Completion| {
            let qp = self.qps.get(completion.qp_number as usize % MAX_QPS);
            let responder = qp.and_then(|qp| qp.responder);
            completion.opcode & IBV_WC_RECV != 0 && responder.is_some_and(|it| it.queue == queue)
        };
        self.cqs.iter().flat_map(|(_, cq)| &cq.entries).filter(is_of_queue).count()
    }

    /// Lets `post` add receives to a QP's own queue.
    #[inline]
    pub fn post_receives(
        &mut self,
        index: usize,
        post: impl FnOnce(&mut ReceiveQueue) -> Result<()>,
    ) -> Result<()> {
        let qp = &self.qps[index];
        require(qp.state() != IBV_QPS_RESET, libc::EINVAL)?;
        let queue = qp.own_queue().ok_or(libc::EINVAL)?;
        let posted = self.post_shared_receives(queue, post);
        if self.qps[index].state() == IBV_QPS_ERR {
            self.flush_receives(index);
        }
        posted
    }

    /// Places the next packet on `link`.
    #[inline(always)]
    pub(super) fn place(&mut self, link: usize, header: Header) -> PacketStatus {
        const ONLY: u8 = Header::FIRST | Header::LAST;
        const ONLY_WITH_IMMEDIATE: u8 = ONLY | Header::IMMEDIATE;
        match header.flags {
            // Constant flags give plain sends their own copy of the code, without the other cases.
            ONLY => self.place_packet(link, &Header { flags: ONLY, ..header }),
            ONLY_WITH_IMMEDIATE => {
                self.place_packet(link, &Header { flags: ONLY_WITH_IMMEDIATE, ..header })
            }
            _ => self.place_rarer_packet(link, header),
        }
    }

    #[inline(never)]
    fn place_rarer_packet(&mut self, link: usize, header: Header) -> PacketStatus {
        self.place_packet(link, &header)
    }

    #[inline(always)]
    fn place_packet(&mut self, link: usize, header: &Header) -> PacketStatus {
        let index = usize::from(header.destination);
        let Some(qp) = self.qps.get(index).filter(|qp| self.expects(qp, header)) else {
            return PacketStatus::Ignored;
        };
        let their_mtu = u32::from(header.kind >> 4);
        let reliable = qp.is_reliable();
        let data = header.data_bytes();
        let fits = their_mtu == qp.attr.path_mtu || data <= 128 << their_mtu.min(qp.attr.path_mtu);
        let valid =
            fits && (qp.config.kind != IBV_QPT_XRC_RECV || self.select_srq(index, header.selector));
        match self.qps[index].responder {
            Some(responder) if valid && header.is_one_sided() => {
                self.serve(link, index, responder, header)
            }
            Some(responder) if valid => self.receive(link, index, responder, header),
            _ => {
                if reliable {
                    self.enter_error_state(index, Some(IBV_EVENT_QP_REQ_ERR));
                }
                PacketStatus::Invalid
            }
        }
    }

    #[inline(always)]
    fn expects(&self, qp: &QueuePair, header: &Header) -> bool {
        let first = header.has(Header::FIRST);
        let expected = if qp.is_srd() {
            header.psn == qp.attr.qkey && header.selector == 0
        } else if qp.is_ud() {
            header.psn == qp.attr.qkey
                && (header.selector == 0 || qp.group(header.selector).is_some())
                && !header.is_one_sided()
                && first
                && header.has(Header::LAST)
                && u32::from(header.length) <= self.settings.mtu
                && (self.settings.link != Link::RoceV2Only || header.route.is_v2())
        } else {
            // UC resynchronises on the first packet of any message. RC accepts only the next PSN.
            let in_sequence = header.psn == qp.attr.rq_psn || first && !qp.is_reliable();
            let same_version = qp.path.is_some_and(|own| own.route.is_v2() == header.route.is_v2());
            in_sequence && header.source == qp.attr.dest_qp_num && same_version
        };
        expected
            && matches!(qp.state(), IBV_QPS_RTR | IBV_QPS_RTS)
            && qp.peer_type() == Some(u32::from(header.kind & 15))
    }

    /// Places one packet of a send in its receive.
    #[inline(always)]
    fn receive(
        &mut self,
        link: usize,
        index: usize,
        responder: Responder,
        header: &Header,
    ) -> PacketStatus {
        let from = self.links[link].peer.port;
        let Some(payload) = self.links[link].payload(header) else { return PacketStatus::Ignored };
        let first = header.has(Header::FIRST);
        let last = header.has(Header::LAST);
        let qp = &mut self.qps[index];
        let queue = &mut self.receive_queues[responder.queue];
        let start = if qp.is_ud() { GRH_BYTES } else { 0 };
        // A datagram that does not fit is dropped, and its receive waits for the next.
        let is_too_long = |next: &Receive| (start + payload.len()) as u64 > next.list.length();
        if qp.is_ud() && queue.posted.front().is_some_and(is_too_long) {
            return PacketStatus::Ignored;
        }
        let mut incoming = match qp.incoming.take() {
            Some(unfinished) if first => Incoming { length: start, ..unfinished },
            Some(incoming) => incoming,
            None if !first => return PacketStatus::Ignored,
            None => match queue.take(&self.events) {
                Some(receive) => Incoming { receive, length: start },
                None => return PacketStatus::NotReady(qp.attr.min_rnr_timer),
            },
        };
        qp.attr.rq_psn = header.psn.wrapping_add(1) & PSN_MASK;

        let list = &incoming.receive.list;
        let offset = incoming.length;
        incoming.length += payload.len();
        if qp.config.scatters_to_cqe && last && (1..=32).contains(&incoming.length) {
            self.regions.crash_unless_virtual(queue.domain, list);
        }
        let global = qp.is_ud() && header.route.global != 0;
        let write = |offset: usize, bytes: &[u8]| {
            self.regions.scatter(queue.domain, list, offset, bytes).is_ok()
        };
        let mut status = if incoming.length as u64 > list.length() {
            IBV_WC_LOC_LEN_ERR
        } else if write(offset, payload) {
            IBV_WC_SUCCESS
        } else {
            IBV_WC_LOC_PROT_ERR
        };
        if global && status == IBV_WC_SUCCESS {
            let group = qp.group(header.selector);
            let grh = self.settings.routing_header(from, group, header.route, header.length.into());
            if !write(0, &grh) {
                status = IBV_WC_LOC_PROT_ERR;
            }
        }
        if status == IBV_WC_SUCCESS && !last {
            qp.incoming = Some(incoming);
            return PacketStatus::Accepted;
        }

        let invalidated = header.has(Header::INVALIDATE).then(|| u32::from_le(header.immediate));
        if let (IBV_WC_SUCCESS, Some(key)) = (status, invalidated) {
            if self.regions.windows.invalidate_for_peer(responder.domain, qp.number, key).is_err() {
                status = IBV_WC_LOC_ACCESS_ERR;
            }
        }
        let completion = Completion {
            id: incoming.receive.id,
            status,
            opcode: IBV_WC_RECV,
            length: incoming.length as u32,
            immediate: invalidated.unwrap_or(header.immediate),
            flags: completion_flags(header, global),
            ..receive_completion(&self.settings, qp, from, header)
        };
        qp.sends.peer_replied = true;
        self.cqs[responder.cq].push(completion, header.has(Header::SOLICITED), &self.events);
        if status != IBV_WC_SUCCESS {
            return self.reject_send(index, status);
        }
        PacketStatus::Accepted
    }

    /// Puts a QP in the error state after a receive failed with `status`, and returns what its peer
    /// is told.
    #[cold]
    fn reject_send(&mut self, index: usize, status: u32) -> PacketStatus {
        self.enter_error_state(index, None);
        match status {
            IBV_WC_LOC_LEN_ERR => PacketStatus::Invalid,
            IBV_WC_LOC_ACCESS_ERR => PacketStatus::Denied,
            _ => PacketStatus::Failed,
        }
    }

    /// Flushes a QP's receives. An SRQ keeps its receives for the other QPs.
    #[cold]
    pub(super) fn flush_receives(&mut self, index: usize) {
        let qp = &mut self.qps[index];
        let Some(Responder { cq, .. }) = qp.responder else { return };
        let posted = qp.own_queue().map(|queue| self.receive_queues[queue].posted.drain(..));
        let unfinished = qp.incoming.take().map(|incoming| incoming.receive);
        for Receive { id, .. } in unfinished.into_iter().chain(posted.into_iter().flatten()) {
            let completion = Completion {
                id,
                status: IBV_WC_WR_FLUSH_ERR,
                opcode: IBV_WC_RECV,
                qp_number: qp.number,
                ..Completion::default()
            };
            self.cqs[cq].push(completion, false, &self.events);
        }
    }
}
