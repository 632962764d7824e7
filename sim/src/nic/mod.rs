//! What an adapter does: its objects, and moving their work along.

mod cq;
mod crossing;
mod events;
mod faults;
#[allow(unsafe_code)]
mod memory;
mod multicast;
mod one_sided;
mod post;
mod progress;
mod qp;
mod receive;
mod receive_queue;
mod region;
#[cfg(any(test, fuzzing))]
#[allow(unsafe_code)]
pub mod scribbling;
mod send;
mod send_queue;
mod traffic;
mod windows;
mod work;
mod xrc;

pub use cq::{Armed, Completion, Cq};
pub use events::{Event, Events};
pub use memory::Scatter;
pub use qp::{Blueprint, Receives, XrcDomain, is_reliable};
pub use receive_queue::ReceiveQueue;
pub use region::{Domain, Region};
pub use windows::Binding;
pub use work::{Payload, Recipient, Remote, Request, Tag, Work};

use crate::fabric::{Counters, Link, Node, NodeId, folder};
use crate::port::{MAX_QPS, Path};
use crate::settings::Settings;
use crate::{Result, require, sys};
use faults::Faults;
use memory::Regions;
use pingpong_adapters::Quirk;
use qp::{Qp, Responder, XrcQueue};
use rdma_sys::ibv_event_type::{self, IBV_EVENT_QP_LAST_WQE_REACHED};
use rdma_sys::ibv_qp_state::{IBV_QPS_ERR, IBV_QPS_RESET};
use rdma_sys::{ibv_qp_attr, ibv_qp_attr_mask};
use send_queue::SendQueue;
use slab::Slab;
use std::sync::Arc;
use std::thread;
use std::time::Duration;
use traffic::Traffic;

const HAND_OVER_MILLIS: u32 = 1000;

/// Objects refer to each other by their index in these tables.
pub struct Nic {
    pub regions: Regions,
    pub cqs: Slab<Cq>,
    pub receive_queues: Slab<ReceiveQueue>,
    qps: Slab<Qp>,
    xrc_queues: Slab<XrcQueue>,
    links: Vec<Link>,
    /// QPs that are waiting for a time to come.
    timed: Vec<usize>,
    /// Nodes whose link could not be opened yet, as for want of a descriptor.
    callers: Vec<NodeId>,
    spare_buffers: Vec<Vec<u8>>,
    /// One was set that the device's thread does not know of.
    pub new_timer: bool,
    /// When our own cable will have carried what we have booked on it.
    cable_free: u64,
    epochs: u64,
    empty_polls: u32,
    /// Recent one-sided packets. Those that ask for an answer count twice.
    one_sided: u8,
    /// The link that a list is going out on.
    unrung: Option<usize>,
    faults: Faults,
    traffic: Traffic,
    counters: Counters,
    settings: Arc<Settings>,
    node: Arc<Node>,
    events: Arc<Events>,
}

impl Nic {
    pub fn new(settings: Arc<Settings>, node: Arc<Node>, events: Arc<Events>) -> Result<Self> {
        Ok(Self {
            traffic: Traffic::default(),
            counters: Counters::of(&settings.fabric, settings.port)?,
            regions: Regions::default(),
            cqs: Slab::new(),
            receive_queues: Slab::new(),
            qps: Slab::new(),
            xrc_queues: Slab::new(),
            links: Vec::new(),
            timed: Vec::new(),
            callers: Vec::new(),
            spare_buffers: Vec::new(),
            new_timer: false,
            cable_free: 0,
            epochs: 0,
            empty_polls: 0,
            one_sided: 0,
            unrung: None,
            faults: Faults::new(&settings),
            settings,
            node,
            events,
        })
    }

    fn new_epoch(&mut self) -> u64 {
        self.epochs += 1;
        self.epochs
    }

    /// Of a QP or an XRC queue, throughout the fabric.
    fn number_of(&self, index: usize) -> u32 {
        u32::from(self.node.id) * MAX_QPS as u32 + index as u32
    }

    /// Returns the QP's index and number. `attr` is all zeros.
    pub fn create_qp(&mut self, made: Blueprint, attr: ibv_qp_attr) -> Result<(usize, u32)> {
        require(self.qps.len() < MAX_QPS, libc::ENOMEM)?;
        let Blueprint { subject, domain, caps, .. } = made;
        let responder = match made.receives {
            Receives::Own { cq } => {
                let queue = ReceiveQueue::new(subject, domain, caps.max_recv_wr, caps.max_recv_sge);
                Some(Responder { queue: self.receive_queues.insert(queue), cq, domain })
            }
            Receives::Shared { queue, cq } => Some(Responder { queue, cq, domain }),
            Receives::Xrc(_) | Receives::Nothing => None,
        };
        let number = self.number_of(self.qps.vacant_key());
        let sends = SendQueue::new(self.new_epoch());
        Ok((
            self.qps.insert(Qp {
                made,
                number,
                responder,
                attr,
                path: None,
                sends,
                incoming: None,
                answer_flip: None,
                groups: Vec::new(),
            }),
            number,
        ))
    }

    pub fn destroy_qp(&mut self, index: usize) {
        self.catch_up();
        self.reset(index);
        if let Some(queue) = self.qps.remove(index).own_queue() {
            self.receive_queues.remove(queue);
        }
    }

    pub fn query_qp(&mut self, index: usize) -> (&ibv_qp_attr, &Blueprint) {
        self.catch_up();
        (&self.qps[index].attr, &self.qps[index].made)
    }

    /// Returns the new state.
    pub fn modify_qp(
        &mut self,
        index: usize,
        new: &ibv_qp_attr,
        mask: ibv_qp_attr_mask,
        path: Result<Option<Path>>,
    ) -> Result<u32> {
        // What has already arrived must meet the state that the QP was in at the time.
        self.catch_up();
        let state = self.qps[index].accept(new, mask, path)?;
        let does = |quirk| self.settings.adapter.does(quirk);
        let sound = !matches!(self.qps[index].state(), IBV_QPS_RESET | IBV_QPS_ERR);
        match state {
            IBV_QPS_RESET if sound && does(Quirk::ResetOnlyFromError) => return Err(libc::EINVAL),
            IBV_QPS_RESET if does(Quirk::ResetIsError) => self.break_down(index, None),
            IBV_QPS_RESET => {
                self.reset(index);
                self.forget_completions(index);
            }
            IBV_QPS_ERR => self.break_down(index, None),
            _ => self.qps[index].attr.qp_state = state,
        }
        Ok(state)
    }

    /// Forgets all of a QP's work, without completions.
    fn reset(&mut self, index: usize) {
        // A reordered message has completed, so it is on the wire and must still arrive.
        if let Some((ghost, _)) = self.qps[index].sends.held.take() {
            self.qps[index].sends.queue.push_back(ghost);
            self.transmit(index);
        }
        let epoch = self.new_epoch();
        let qp = &mut self.qps[index];
        (qp.attr.qp_state, qp.sends, qp.incoming) = (IBV_QPS_RESET, SendQueue::new(epoch), None);
        if let Some(queue) = qp.own_queue() {
            self.receive_queues[queue].posted.clear();
        }
        if let Some(cq) = qp.made.send_cq {
            let completions = self.cqs[cq].entries.iter_mut();
            completions.filter(|one| one.qp_number == qp.number).for_each(|one| one.frees = 0);
        }
        self.timed.retain(|&timed| timed != index);
        self.links.iter_mut().for_each(|link| link.blocked.retain(|&blocked| blocked != index));
    }

    /// As the providers of hardware do at a reset.
    fn forget_completions(&mut self, index: usize) {
        let qp = &self.qps[index];
        for cq in qp.made.send_cq.into_iter().chain(qp.responder.map(|responder| responder.cq)) {
            self.cqs[cq].entries.retain(|completion| completion.qp_number != qp.number);
        }
    }

    /// Puts a QP in the error state, which flushes all its work.
    #[cold]
    fn break_down(&mut self, index: usize, event: Option<ibv_event_type>) {
        let qp = &mut self.qps[index];
        let newly = std::mem::replace(&mut qp.attr.qp_state, IBV_QPS_ERR) != IBV_QPS_ERR;
        let last_receive = (newly && matches!(qp.made.receives, Receives::Shared { .. }))
            .then_some(IBV_EVENT_QP_LAST_WQE_REACHED);
        let subject = qp.made.subject;
        self.flush_sends(index);
        self.flush_receives(index);
        event
            .into_iter()
            .chain(last_receive)
            .for_each(|event| self.events.raise(subject, event as u32));
    }

    /// Returns the new capacity.
    pub fn resize_cq(&mut self, cq: usize, entries: i64) -> Result<usize> {
        self.catch_up();
        // Hardware would not have waited for a receiver to complete these.
        let unreliable =
            self.qps.iter().filter(|(_, qp)| qp.made.send_cq == Some(cq) && !qp.is_reliable());
        let sends = unreliable.flat_map(|(_, qp)| &qp.sends.queue);
        self.cqs[cq].resize(entries, sends.filter(|send| send.signaled && !send.ghost).count())
    }

    /// Takes the next completion, and only now frees the send queue entries that it stands for.
    #[inline]
    pub fn take_completion(&mut self, cq: usize) -> Option<Completion> {
        let completion = self.cqs[cq].entries.pop_front()?;
        if completion.frees > 0 {
            self.qps[completion.qp_number as usize % MAX_QPS].sends.occupied -= completion.frees;
        }
        Some(completion)
    }

    pub fn publish_traffic(&mut self) {
        self.traffic.publish(&self.counters);
    }

    /// Before leaving. A peer can open a link only while we are here, and hardware would have sent
    /// its packets.
    pub fn hand_over(&mut self) {
        let is_due = |link: &Link| link.peer.id != self.node.id && link.awaits_peer();
        for _ in (0..HAND_OVER_MILLIS).take_while(|_| self.links.iter().any(is_due)) {
            sys::without_cancelling(|| thread::sleep(Duration::from_millis(1)));
        }
        self.publish_traffic();
    }

    pub fn shut_down(&mut self) {
        self.hand_over();
        self.links.clear();
        self.qps.iter_mut().for_each(|(_, qp)| qp.groups.clear());
        // Its counters are kept for a while from now.
        let _ = folder::of_fabric(&self.settings.fabric);
        self.faults.report(&self.settings);
        self.node.leave();
    }
}
