//! Accepting a send request: checking it, and drawing its faults.

use super::faults::Fate;
use super::send_queue::{Data, SendWqe};
use super::{Nic, Payload, Recipient, Request, ScatterList, Work};
use crate::fabric::{Header, Opcode};
use crate::port::{MAX_MESSAGE, Path, SRD_PACKET};
use crate::{Result, require, sys};
use rdma_sys::ibv_qp_state::{IBV_QPS_ERR, IBV_QPS_RTS};
use rdma_sys::ibv_wc_status::{IBV_WC_LOC_LEN_ERR, IBV_WC_LOC_QP_OP_ERR, IBV_WC_SUCCESS};

/// How long a reordered message waits for a later one to pass it.
const HOLD_NANOS: u64 = 200_000_000;

impl Nic {
    /// Fails if the QP is in the wrong state for sending, or has no room for `count` requests.
    #[inline]
    pub fn check_room(&self, index: usize, count: usize) -> Result<()> {
        let qp = &self.qps[index];
        require(matches!(qp.state(), IBV_QPS_RTS | IBV_QPS_ERR), libc::EINVAL)?;
        require(
            qp.sends.occupied as usize + count <= qp.config.caps.max_send_wr as usize,
            libc::ENOMEM,
        )
    }

    /// Queues a request that fits the QP's limits and for which there is room. [`Nic::transmit`]
    /// starts it.
    #[inline(always)]
    pub fn enqueue(&mut self, index: usize, request: &Request, payload: Payload) {
        const OWN_QKEY: u32 = 1 << 31;
        // The peer may have closed the link. While a list is being sent, the links must stay put.
        if self.node.doorbell.has_new_peers() && self.pending_doorbell.is_none() {
            self.reap_peers();
        }
        let qp = &self.qps[index];
        let to = match request.recipient {
            Some(to) if to.qkey & OWN_QKEY != 0 => Recipient { qkey: qp.attr.qkey, ..to },
            Some(to) => to,
            None => Recipient {
                path: qp.path,
                qp_number: qp.attr.dest_qp_num,
                qkey: 0,
                selector: request.srq,
            },
        };
        let (tagged, immediate) = request.tag.in_header();
        let flags = tagged | if request.solicited { Header::SOLICITED } else { 0 };
        let is_plain = matches!(request.work, Work::Send) && !request.fenced && !request.malformed;
        let sent = is_plain && self.send_ahead(index, &to, flags, immediate, payload);
        if sent && request.last {
            self.ring();
        }
        let (length, data) = match payload {
            Payload::Inline(bytes) => {
                let mut copy = self.spare_buffers.pop().unwrap_or_default();
                copy.extend_from_slice(bytes);
                (bytes.len() as u64, Data::Copied(copy))
            }
            Payload::Registered(list) => {
                let list = ScatterList::new(list);
                (list.length(), Data::Registered(list))
            }
        };
        let qp = &mut self.qps[index];
        let longest = match request.work {
            _ if qp.is_ud() => self.settings.mtu,
            Work::Send if qp.is_srd() => SRD_PACKET,
            _ => MAX_MESSAGE,
        };
        let on_a_word = request.work.opcode().is_some_and(Opcode::acts_on_one_word);
        let wrong_length = length > longest.into() || on_a_word && length != 8;
        let send = SendWqe {
            id: request.id,
            data,
            length: length as u32,
            to,
            work: request.work,
            fenced: request.fenced,
            immediate,
            flags,
            signaled: request.signaled || qp.config.signal_all,
            internal: false,
            flip: None,
            posted: if qp.sends.records_post_times { sys::now() } else { 0 },
            outcome: if request.malformed {
                Some(IBV_WC_LOC_QP_OP_ERR)
            } else {
                wrong_length.then_some(IBV_WC_LOC_LEN_ERR)
            },
        };
        qp.sends.occupied += 1;
        qp.sends.peer_replied &= !qp.sends.queue.is_empty();
        // The entry is built in place in the queue, since a copy would wait for each of its fields.
        qp.sends.queue.push_back(send);
        qp.sends.cursor += usize::from(sent);
        if self.faults.any || to.path.is_some_and(|path| path.group.is_some()) {
            self.requeue_last(index);
        }
    }

    #[cold]
    fn requeue_last(&mut self, index: usize) {
        let Some(send) = self.qps[index].sends.queue.pop_back() else { return };
        match send.to.path {
            Some(path @ Path { group: Some(group), .. }) => {
                sys::without_cancelling(|| self.enqueue_for_group(index, send, path, group))
            }
            _ => self.admit(index, send),
        }
    }

    pub(super) fn is_readable(&self, index: usize, send: &SendWqe) -> bool {
        let domain = self.qps[index].config.domain;
        match &send.data {
            Data::Registered(list) => self.regions.is_readable(domain, list),
            Data::Copied(_) => true,
        }
    }

    pub(super) fn admit(&mut self, index: usize, send: SendWqe) {
        // An injected fault must not hide an error that the program has made.
        let may_inject = self.faults.any
            && send.outcome.is_none()
            && !send.work.is_local()
            && self.is_readable(index, &send);
        if may_inject {
            self.enqueue_with_faults(index, send);
        } else {
            self.qps[index].sends.queue.push_back(send);
        }
    }

    fn enqueue_with_faults(&mut self, index: usize, mut send: SendWqe) {
        let qp = &mut self.qps[index];
        let fate = if qp.is_reliable() {
            Fate::Delivered
        } else {
            self.faults.fate(&self.settings, qp.sends.held.is_none())
        };
        if qp.is_reliable() && self.settings.loss >= 1.0 {
            send.to.path = None;
        }
        if fate != Fate::Lost && !send.awaits_response() {
            send.flip = self.faults.corruption(self.settings.corrupt, send.length);
        }
        let passed = if fate == Fate::Lost { None } else { qp.sends.held.take() };
        match fate {
            Fate::Delivered => {}
            Fate::Lost => send.outcome = Some(IBV_WC_SUCCESS),
            Fate::Duplicated => {
                qp.sends.queue.push_back(SendWqe { internal: true, ..send.clone() })
            }
            Fate::Reordered => {
                // The send completes now and its buffer may be reused, so the late one is a copy.
                let mut copy = vec![0; send.length as usize];
                if send.data.read(&self.regions, qp.config.domain, 0, &mut copy).is_ok() {
                    let internal =
                        SendWqe { data: Data::Copied(copy), internal: true, ..send.clone() };
                    qp.sends.held = Some((internal, sys::now() + HOLD_NANOS));
                    send.outcome = Some(IBV_WC_SUCCESS);
                }
            }
        }
        qp.sends.queue.push_back(send);
        if let Some((internal, _)) = passed {
            qp.sends.queue.push_back(internal);
        }
        if qp.sends.held.is_some() {
            self.set_timer(index);
        }
    }
}
