//! The requester: cutting sends into packets, handling each packet's status, and completing in
//! order.

use super::faults::Transit;
use super::qp::QueuePair;
use super::send_queue::{Data, SendWqe};
use super::{Completion, Nic, Payload, Recipient, ScatterList, Work};
use crate::fabric::{
    Counter, Extent, FRAGMENT_BYTES, Header, Opcode, PacketStatus, SLOT_PAYLOAD, SentPacket,
};
use crate::port::{MAX_INLINE, MAX_QPS, PSN_MASK, Path, Route};
use crate::{notice, sys};
use rdma_sys::ibv_qp_state::{IBV_QPS_ERR, IBV_QPS_RTS};
use rdma_sys::ibv_wc_status::*;
use std::io;
use std::ops::ControlFlow;

/// The way by which one packet leaves.
#[derive(Clone, Copy)]
struct Hop {
    link: usize,
    route: Route,
    /// How many bytes of the message the packet may carry.
    max_bytes: usize,
}

/// Why a packet must be retransmitted.
#[derive(Clone, Copy)]
enum RetryCause {
    Timeout,
    /// The receiver saw a gap in the PSNs. Its NAK arrives after this many nanoseconds.
    SequenceGap(u64),
    /// The receiver had no receive posted. The value is its RNR timer.
    NotReady(u8),
}

/// Returns the wait for an RNR timer's code. The wait starts at 10 µs and doubles every second
/// step, and code 0 is the longest.
fn rnr_nanos(code: u8) -> u64 {
    match code {
        0 => 655_360_000,
        1 => 10_000,
        _ => (if code % 2 == 0 { 10_000 } else { 15_000 }) << (code / 2),
    }
}

/// Returns a header for the QP's next packet, with only the addressing filled in.
#[inline(always)]
fn new_header(qp: &QueuePair, to: &Recipient, route: Route) -> Header {
    Header {
        source: qp.number,
        destination: (to.qp_number as usize % MAX_QPS) as u16,
        psn: if qp.is_datagram() { to.qkey } else { qp.attr.sq_psn },
        route,
        kind: (qp.attr.path_mtu << 4 | qp.config.kind & 15) as u8,
        selector: to.selector,
        ..Header::default()
    }
}

impl Nic {
    /// Sends a small message before its request is queued, if nothing is in its way. The
    /// bookkeeping is then done while the message travels. Returns whether the message was sent.
    #[inline(always)]
    pub(super) fn send_ahead(
        &mut self,
        index: usize,
        to: &Recipient,
        flags: u8,
        immediate: u32,
        payload: Payload,
    ) -> bool {
        let qp = &mut self.qps[index];
        let node = to.node();
        let Some(Path { route, port, group: None }) = to.path else { return false };
        let Some(at) = self.links.iter().position(|link| link.peer.id == node) else {
            return false;
        };
        let link = &mut self.links[at];
        let domain = qp.config.domain;
        let length = match payload {
            Payload::Inline(bytes) => bytes.len(),
            Payload::Registered([entry]) => entry.length as usize,
            Payload::Registered(_) => return false,
        };
        let is_next =
            qp.state() == IBV_QPS_RTS && qp.sends.cursor == qp.sends.queue.len() && !qp.is_srd();
        let is_clear = link.fault_free && link.peer.port == port && !self.faults.any;
        let has_room = length <= SLOT_PAYLOAD && link.has_room(length);
        if !(is_next && is_clear && has_room && *self.pending_doorbell.get_or_insert(at) == at) {
            return false;
        }
        let flags = flags | Header::FIRST | Header::LAST;
        let header =
            Header { length: length as u16, immediate, flags, ..new_header(qp, to, route) };
        let packet = SentPacket { last: true, ..qp.sends.packet(index, qp.attr.sq_psn) };
        let sent = link.send(
            header,
            packet,
            #[inline(always)]
            |into| match payload {
                Payload::Inline(bytes) => {
                    into.copy_from_slice(bytes);
                    Ok(())
                }
                Payload::Registered(list) => {
                    self.regions.gather(domain, &ScatterList::new(list), 0, into)
                }
            },
        );
        if sent.is_ok() {
            self.traffic.count(&header, true);
            qp.attr.sq_psn = (packet.psn + 1) & PSN_MASK;
        }
        sent.is_ok()
    }

    /// Sends as much of a QP's queue as possible, and completes the requests that are done.
    #[inline]
    pub fn transmit(&mut self, index: usize) {
        if self.qps[index].state() == IBV_QPS_ERR {
            return self.flush_sends(index);
        }
        while self.send_packet(index) {}
        self.ring();
        self.complete_sends(index);
    }

    /// Rings the peer's doorbell. This is done once for a whole list, since its memory fence waits
    /// until the packets have left this core.
    #[inline(always)]
    pub(super) fn ring(&mut self) {
        if let Some(link) = self.pending_doorbell.take() {
            self.links[link].ring();
        }
    }

    /// Sends the QP's next packet. Returns whether to try another.
    #[inline(always)]
    fn send_packet(&mut self, index: usize) -> bool {
        if self.qps[index].is_srd() && !self.take_srd_turn(index) {
            return false;
        }
        let sends = &self.qps[index].sends;
        match sends.queue.get(sends.cursor).map(|send| &send.work) {
            None => false,
            // A constant gives sends their own copy of the code, without the other cases.
            Some(Work::Send) => self.send_packet_of(index, &Work::Send),
            Some(&work) => self.send_rarer_packet(index, &work),
        }
    }

    #[inline(never)]
    fn send_rarer_packet(&mut self, index: usize, work: &Work) -> bool {
        self.send_packet_of(index, work)
    }

    #[inline(always)]
    fn send_packet_of(&mut self, index: usize, work: &Work) -> bool {
        let qp = &mut self.qps[index];
        let sends = &mut qp.sends;
        let send = &sends.queue[sends.cursor];
        if sends.blocked || sends.paused_until.is_some() {
            return false;
        }
        if let Some(outcome) = send.outcome {
            sends.cursor += usize::from(outcome == IBV_WC_SUCCESS);
            return outcome == IBV_WC_SUCCESS;
        }
        let needs_response = work.opcode().is_some_and(Opcode::has_response);
        let outstanding = if needs_response || send.fenced { sends.outstanding() } else { 0 };
        // Hardware takes the limit as a power of two, so it is never below 1.
        if outstanding > 0 && (send.fenced || outstanding >= qp.attr.max_rd_atomic) {
            sends.queue[sends.cursor].posted = u64::MAX;
            return false;
        }
        if work.is_local() {
            self.work_locally(index);
            return true;
        }
        match self.route_packet(index) {
            ControlFlow::Continue(hop) => self.write_packet(index, work, hop, outstanding),
            ControlFlow::Break(go_on) => go_on,
        }
    }

    /// Finds the way for the QP's next packet. If the packet is lost or must wait, breaks with
    /// whether to try another.
    #[inline(always)]
    fn route_packet(&mut self, index: usize) -> ControlFlow<bool, Hop> {
        use ControlFlow::{Break, Continue};
        let qp = &self.qps[index];
        let send = &qp.sends.queue[qp.sends.cursor];
        let fits_link = send.length.min(128 << qp.attr.path_mtu) <= self.settings.mtu;
        let Path { route, port, .. } = match send.to.path {
            Some(path) if fits_link => path,
            _ => return Break(self.lose_packet(index, RetryCause::Timeout)),
        };
        let link = match self.link_to(send.to.node()) {
            Ok(link) if self.links[link].peer.port == port => link,
            Ok(_) => return Break(self.lose_packet(index, RetryCause::Timeout)),
            Err(errno) => return Break(self.send_without_link(index, errno)),
        };
        if self.links[link].fault_free {
            return Continue(Hop { link, route, max_bytes: FRAGMENT_BYTES });
        }
        match self.next_transit(index, link) {
            Some(Transit::Arrives(max_bytes)) => Continue(Hop { link, route, max_bytes }),
            Some(Transit::LostWithNak(nanos)) => {
                Break(self.lose_packet(index, RetryCause::SequenceGap(nanos)))
            }
            Some(Transit::Lost) => Break(self.lose_packet(index, RetryCause::Timeout)),
            None => Break(false),
        }
    }

    /// Writes the QP's next packet to its link. Returns whether to try another.
    #[inline(always)]
    fn write_packet(&mut self, index: usize, work: &Work, hop: Hop, outstanding: u8) -> bool {
        if self.pending_doorbell.is_some_and(|pending_doorbell| pending_doorbell != hop.link) {
            self.ring();
        }
        self.pending_doorbell = Some(hop.link);
        let qp = &mut self.qps[index];
        let link = &mut self.links[hop.link];
        let send = &qp.sends.queue[qp.sends.cursor];
        let offset = qp.sends.offset;
        let length = ((send.length - offset) as usize).min(hop.max_bytes);
        let last = offset + length as u32 == send.length;
        let payload_bytes = work.payload_bytes(length);
        let needs_response = work.opcode().is_some_and(Opcode::has_response);
        let packet = SentPacket {
            last,
            response: needs_response.then(Extent::default),
            ..qp.sends.packet(index, qp.attr.sq_psn)
        };
        if !link.has_room(payload_bytes) {
            qp.sends.blocked = true;
            link.blocked.push_back(index);
            return false;
        }
        let domain = qp.config.domain;
        let header = Header {
            length: payload_bytes as u16,
            immediate: send.immediate,
            flags: send.flags
                | work.opcode().map_or(0, |_| Header::ONE_SIDED)
                | if needs_response { Header::NEEDS_RESPONSE } else { 0 }
                | if offset == 0 { Header::FIRST } else { 0 }
                | if last { Header::LAST } else { 0 },
            ..new_header(qp, &send.to, hop.route)
        };
        let sent = link.send(
            header,
            packet,
            #[inline(always)]
            |payload| send.fill(work, &self.regions, domain, offset, outstanding, payload),
        );
        if sent.is_err() {
            qp.sends.finish_request(if send.internal {
                IBV_WC_SUCCESS
            } else {
                IBV_WC_LOC_PROT_ERR
            });
            return true;
        }
        self.traffic.count(&header, true);
        qp.attr.sq_psn = (packet.psn + 1) & PSN_MASK;
        qp.sends.transit = None;
        qp.sends.cursor += usize::from(last);
        qp.sends.offset = if last { 0 } else { offset + length as u32 };
        true
    }

    #[cold]
    fn work_locally(&mut self, index: usize) {
        let qp = &mut self.qps[index];
        let send = &mut qp.sends.queue[qp.sends.cursor];
        let done = match &send.work {
            Work::Bind(binding) => self.regions.bind_window(qp.config.domain, qp.number, binding),
            Work::Invalidate(key) => self.regions.windows.invalidate(qp.config.domain, *key),
            Work::Send | Work::Remote(_) => return,
        };
        send.outcome = Some(if done.is_ok() { IBV_WC_SUCCESS } else { IBV_WC_MW_BIND_ERR });
    }

    /// Handles a link that could not be opened. A shortage on this machine must not look like a
    /// missing peer. Returns whether to try another packet.
    #[cold]
    fn send_without_link(&mut self, index: usize, errno: i32) -> bool {
        if !matches!(errno, libc::ENOSPC | libc::EDQUOT | libc::ENOMEM | libc::EMFILE) {
            return self.lose_packet(index, RetryCause::Timeout);
        }
        let error = io::Error::from_raw_os_error(errno);
        notice::once(format!("cannot make a link in /dev/shm: {error}"));
        self.qps[index].sends.finish_request(IBV_WC_GENERAL_ERR);
        true
    }

    /// Handles the loss of the QP's next packet. Returns whether to try another.
    #[cold]
    fn lose_packet(&mut self, index: usize, cause: RetryCause) -> bool {
        let qp = &mut self.qps[index];
        if !qp.is_reliable() {
            qp.sends.finish_request(IBV_WC_SUCCESS);
            return true;
        }
        // Retries count against the oldest packet, so the earlier packets must be retired first.
        let packet = qp.sends.packet(index, qp.attr.sq_psn);
        if !self.links.iter().any(|link| link.carries(packet.epoch)) {
            self.retry(packet, cause);
        }
        false
    }

    /// Acts on the status that the receiver gave a packet.
    #[inline(always)]
    pub(super) fn handle_status(&mut self, packet: SentPacket, status: PacketStatus) {
        let Some(qp) = self.qps.get_mut(packet.qp) else { return };
        let status = if qp.is_reliable() { status } else { PacketStatus::Accepted };
        let Some(send) = qp.sends.request_of(&packet) else { return };
        match status {
            PacketStatus::Accepted if packet.last => {
                send.outcome = send.outcome.or(Some(IBV_WC_SUCCESS))
            }
            PacketStatus::Accepted => {}
            PacketStatus::Invalid => send.outcome = Some(IBV_WC_REM_INV_REQ_ERR),
            PacketStatus::Failed => send.outcome = Some(IBV_WC_REM_OP_ERR),
            PacketStatus::Denied => send.outcome = Some(IBV_WC_REM_ACCESS_ERR),
            PacketStatus::Ignored => return self.retry(packet, RetryCause::Timeout),
            PacketStatus::NotReady(timer) => {
                return self.retry(packet, RetryCause::NotReady(timer));
            }
        }
        qp.sends.timeouts = 0;
        qp.sends.rnr_naks = 0;
        if qp.sends.cursor < qp.sends.queue.len() {
            self.transmit(packet.qp)
        } else {
            self.complete_sends(packet.qp)
        }
    }

    /// Goes back to a packet that was not accepted, and waits before retransmitting it.
    #[cold]
    fn retry(&mut self, packet: SentPacket, cause: RetryCause) {
        const FOR_EVER: u8 = 7;
        let epoch = self.new_epoch();
        let qp = &mut self.qps[packet.qp];
        let unanswered = if qp.is_srd() { IBV_WC_RESP_TIMEOUT_ERR } else { IBV_WC_RETRY_EXC_ERR };
        let QueuePair { attr, sends, .. } = qp;
        sends.cursor = (packet.request - sends.front) as usize;
        sends.offset = packet.offset;
        sends.epoch = epoch;
        sends.transit = None;
        attr.sq_psn = packet.psn;
        let (counter, wait) = match cause {
            RetryCause::NotReady(timer) => (Counter::RnrNaks, rnr_nanos(timer)),
            RetryCause::SequenceGap(nanos) => (Counter::SequenceNaks, nanos),
            RetryCause::Timeout => {
                (Counter::Timeouts, 4096 << if attr.timeout == 0 { 14 } else { attr.timeout })
            }
        };
        self.counters.add(counter, 1);
        let exhausted = if let RetryCause::NotReady(_) = cause {
            sends.rnr_naks = sends.rnr_naks.saturating_add(1);
            (attr.rnr_retry != FOR_EVER && sends.rnr_naks > attr.rnr_retry)
                .then_some(IBV_WC_RNR_RETRY_EXC_ERR)
        } else {
            sends.timeouts = sends.timeouts.saturating_add(1);
            (attr.timeout != 0 && sends.timeouts > attr.retry_cnt).then_some(unanswered)
        };
        let send = &mut sends.queue[sends.cursor];
        send.outcome = exhausted;
        send.posted = u64::MAX;
        sends.paused_until = Some(sys::now() + wait);
        self.set_timer(packet.qp);
    }

    #[inline(always)]
    fn complete_sends(&mut self, index: usize) {
        loop {
            let sends = &mut self.qps[index].sends;
            let Some(&SendWqe { outcome: Some(status), internal, .. }) = sends.queue.front() else {
                sends.withheld_since = None;
                return;
            };
            if status != IBV_WC_SUCCESS && sends.paused_until.is_some() {
                return;
            }
            if self.settings.late_send_completions && !internal && self.withhold(index) {
                return;
            }
            self.complete_front(index, status);
            if status != IBV_WC_SUCCESS {
                return self.enter_error_state(index, None);
            }
        }
    }

    /// Whether the oldest completion must still wait, so that it comes after the peer's reply.
    #[cold]
    fn withhold(&mut self, index: usize) -> bool {
        let sends = &mut self.qps[index].sends;
        let now = sys::now();
        let waited = now - *sends.withheld_since.get_or_insert(now);
        if waited >= sends.late_nanos() {
            return false;
        }
        self.set_timer(index);
        true
    }

    #[inline(always)]
    fn complete_front(&mut self, index: usize, status: u32) {
        let qp = &mut self.qps[index];
        let Some(send) = qp.sends.queue.pop_front() else { return };
        qp.sends.front += 1;
        qp.sends.cursor = qp.sends.cursor.saturating_sub(1);
        qp.sends.unreported += u32::from(!send.internal);
        if !send.internal && (send.signaled || status != IBV_WC_SUCCESS) {
            if let Some(cq) = qp.config.send_cq {
                let completion = Completion {
                    id: send.id,
                    status,
                    opcode: send.work.completion_opcode(),
                    length: send.length,
                    qp_number: qp.number,
                    frees: std::mem::take(&mut qp.sends.unreported),
                    ..Completion::default()
                };
                self.cqs[cq].push(completion, false, &self.events);
            }
        }
        if let Data::Copied(mut bytes) = send.data {
            if !send.internal && bytes.capacity() <= 2 * MAX_INLINE as usize {
                bytes.clear();
                self.spare_buffers.push(bytes);
            }
        }
    }

    #[cold]
    pub(super) fn flush_sends(&mut self, index: usize) {
        let epoch = self.new_epoch();
        let sends = &mut self.qps[index].sends;
        sends.epoch = epoch;
        sends.held = None;
        sends.paused_until = None;
        sends.withheld_since = None;
        while !self.qps[index].sends.queue.is_empty() {
            self.complete_front(index, IBV_WC_WR_FLUSH_ERR);
        }
    }

    /// Resumes a QP that was waiting for room on a link.
    pub(super) fn unblock(&mut self, index: usize) {
        self.qps[index].sends.blocked = false;
        self.transmit(index);
    }

    pub(super) fn set_timer(&mut self, index: usize) {
        self.new_timer = true;
        if !self.timed.contains(&index) {
            self.timed.push(index);
        }
    }

    #[cold]
    pub(super) fn run_timers(&mut self) {
        let now = sys::now();
        for position in 0..self.timed.len() {
            let index = self.timed[position];
            let sends = &mut self.qps[index].sends;
            if sends.next_timer().is_some_and(|due| due <= now) {
                sends.paused_until.take_if(|until| *until <= now);
                if let Some((internal, _)) = sends.held.take_if(|(_, due)| *due <= now) {
                    sends.queue.push_back(internal);
                }
                self.transmit(index);
            }
        }
        self.timed.retain(|&index| self.qps[index].sends.next_timer().is_some());
    }
}

#[test]
fn rnr_timers_are_those_of_the_specification() {
    assert_eq!(
        [1, 2, 3, 12, 13, 31, 0].map(|code| rnr_nanos(code) / 1000),
        [10, 20, 30, 640, 960, 491_520, 655_360]
    );
}
