//! What an adapter does: it holds queues and memory regions, and carries out their work.

mod cq;
mod events;
mod faults;
#[cfg(any(test, fuzzing))]
#[allow(unsafe_code)]
pub mod fuzzing;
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
mod send;
mod send_queue;
mod srd;
mod traffic;
mod transit;
mod windows;
mod work;
mod xrc;

pub use cq::{Armed, Completion, CompletionQueue};
pub use events::{Event, Events};
pub use memory::ScatterList;
pub use qp::{QpConfig, Receives, SRD, XrcDomain, is_datagram, is_reliable};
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
use qp::{QueuePair, Responder, XrcQueue};
use rdma_sys::ibv_event_type::{self, IBV_EVENT_QP_LAST_WQE_REACHED};
use rdma_sys::ibv_qp_state::{IBV_QPS_ERR, IBV_QPS_RESET};
use rdma_sys::{ibv_qp_attr, ibv_qp_attr_mask};
use send_queue::SendQueue;
use slab::Slab;
use std::sync::Arc;
use std::thread;
use std::time::Duration;
use traffic::Traffic;

const FLUSH_MILLIS: u32 = 1000;

/// The state of one open device. Its objects refer to each other by their index in these tables.
pub struct Nic {
    pub regions: Regions,
    pub cqs: Slab<CompletionQueue>,
    pub receive_queues: Slab<ReceiveQueue>,
    qps: Slab<QueuePair>,
    xrc_queues: Slab<XrcQueue>,
    links: Vec<Link>,
    /// The QPs that have a timer running.
    timed: Vec<usize>,
    /// The peers whose link could not be opened yet, for example for lack of a descriptor.
    new_peers: Vec<NodeId>,
    spare_buffers: Vec<Vec<u8>>,
    /// Whether a timer was set that the device's thread does not know of.
    pub new_timer: bool,
    epochs: u64,
    empty_polls: u32,
    /// The number of recent one-sided packets. A packet that needs a response counts twice.
    one_sided: u8,
    /// The link on which a list is being sent, and whose doorbell has yet to be rung.
    pending_doorbell: Option<usize>,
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
            new_peers: Vec::new(),
            spare_buffers: Vec::new(),
            new_timer: false,
            epochs: 0,
            empty_polls: 0,
            one_sided: 0,
            pending_doorbell: None,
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

    /// Returns the fabric-wide number of the QP or XRC queue at `index`.
    fn number_of(&self, index: usize) -> u32 {
        u32::from(self.node.id) * MAX_QPS as u32 + index as u32
    }

    /// Returns the QP's index and number. `attr` is all zeros.
    pub fn create_qp(&mut self, config: QpConfig, attr: ibv_qp_attr) -> Result<(usize, u32)> {
        require(self.qps.len() < MAX_QPS, libc::ENOMEM)?;
        let QpConfig { subject, domain, caps, .. } = config;
        let responder = match config.receives {
            Receives::Own { cq } => {
                let queue = ReceiveQueue::new(subject, domain, caps.max_recv_wr, caps.max_recv_sge);
                Some(Responder { queue: self.receive_queues.insert(queue), cq, domain })
            }
            Receives::Shared { queue, cq } => Some(Responder { queue, cq, domain }),
            Receives::Xrc(_) | Receives::Nothing => None,
        };
        let number = self.number_of(self.qps.vacant_key());
        let sends = SendQueue::new(self.new_epoch());
        let qp = QueuePair {
            config,
            number,
            responder,
            attr,
            path: None,
            sends,
            incoming: None,
            response_flip: None,
            groups: Vec::new(),
        };
        Ok((self.qps.insert(qp), number))
    }

    pub fn destroy_qp(&mut self, index: usize) {
        self.catch_up();
        self.reset(index);
        if let Some(queue) = self.qps.remove(index).own_queue() {
            self.receive_queues.remove(queue);
        }
        if self.qps.is_empty() {
            sys::without_cancelling(|| self.close_old_links());
        }
    }

    pub fn query_qp(&mut self, index: usize) -> (&ibv_qp_attr, &QpConfig) {
        self.catch_up();
        (&self.qps[index].attr, &self.qps[index].config)
    }

    /// Returns the new state.
    pub fn modify_qp(
        &mut self,
        index: usize,
        new: &ibv_qp_attr,
        mask: ibv_qp_attr_mask,
        path: Result<Option<Path>>,
    ) -> Result<u32> {
        // Packets that have already arrived must be handled in the state that the QP had then.
        self.catch_up();
        let state = self.qps[index].accept(new, mask, path)?;
        let does = |quirk| self.settings.adapter.does(quirk);
        let active = !matches!(self.qps[index].state(), IBV_QPS_RESET | IBV_QPS_ERR);
        match state {
            IBV_QPS_RESET if active && does(Quirk::ResetOnlyFromError) => return Err(libc::EINVAL),
            IBV_QPS_RESET if does(Quirk::ResetIsError) => self.enter_error_state(index, None),
            IBV_QPS_RESET => {
                self.reset(index);
                self.forget_completions(index);
            }
            IBV_QPS_ERR => self.enter_error_state(index, None),
            _ => self.qps[index].attr.qp_state = state,
        }
        Ok(state)
    }

    /// Forgets all of a QP's work, without completions.
    fn reset(&mut self, index: usize) {
        // A reordered message has completed, so it is on the wire and must still arrive.
        if let Some((internal, _)) = self.qps[index].sends.held.take() {
            self.qps[index].sends.queue.push_back(internal);
            self.transmit(index);
        }
        let epoch = self.new_epoch();
        let qp = &mut self.qps[index];
        qp.attr.qp_state = IBV_QPS_RESET;
        qp.sends = SendQueue::new(epoch);
        qp.incoming = None;
        if let Some(queue) = qp.own_queue() {
            self.receive_queues[queue].posted.clear();
        }
        if let Some(cq) = qp.config.send_cq {
            for completion in &mut self.cqs[cq].entries {
                if completion.qp_number == qp.number {
                    completion.frees = 0;
                }
            }
        }
        self.timed.retain(|&timed| timed != index);
        for link in &mut self.links {
            link.blocked.retain(|&blocked| blocked != index);
        }
    }

    /// Removes a QP's completions from its CQs, as hardware providers do at a reset.
    fn forget_completions(&mut self, index: usize) {
        let qp = &self.qps[index];
        for cq in qp.config.send_cq.into_iter().chain(qp.responder.map(|responder| responder.cq)) {
            self.cqs[cq].entries.retain(|completion| completion.qp_number != qp.number);
        }
    }

    /// Puts a QP in the error state, which flushes all its work.
    #[cold]
    fn enter_error_state(&mut self, index: usize, event: Option<ibv_event_type>) {
        let qp = &mut self.qps[index];
        let was_in_error = std::mem::replace(&mut qp.attr.qp_state, IBV_QPS_ERR) == IBV_QPS_ERR;
        let uses_srq = matches!(qp.config.receives, Receives::Shared { .. });
        let subject = qp.config.subject;
        self.flush_sends(index);
        self.flush_receives(index);
        if let Some(event) = event {
            self.events.raise(subject, event as u32);
        }
        if uses_srq && !was_in_error {
            self.events.raise(subject, IBV_EVENT_QP_LAST_WQE_REACHED as u32);
        }
    }

    /// Returns the new capacity.
    pub fn resize_cq(&mut self, cq: usize, entries: i64) -> Result<usize> {
        self.catch_up();
        // Hardware would already have completed the unreliable sends, so they need room too.
        let unreliable =
            self.qps.iter().filter(|(_, qp)| qp.config.send_cq == Some(cq) && !qp.is_reliable());
        let sends = unreliable.flat_map(|(_, qp)| &qp.sends.queue);
        self.cqs[cq].resize(entries, sends.filter(|send| send.signaled && !send.internal).count())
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

    /// Waits for peers to open the links that hold our packets, before this device goes away. A
    /// peer can open a link only while we exist, and hardware would have sent the packets.
    pub fn flush_to_peers(&mut self) {
        let is_due = |link: &Link| link.peer.id != self.node.id && link.awaits_peer();
        for _ in 0..FLUSH_MILLIS {
            if !self.links.iter().any(is_due) {
                break;
            }
            sys::without_cancelling(|| thread::sleep(Duration::from_millis(1)));
        }
        self.publish_traffic();
    }

    pub fn shut_down(&mut self) {
        self.flush_to_peers();
        self.links.clear();
        for (_, qp) in &mut self.qps {
            qp.groups.clear();
        }
        // Using the fabric's folder keeps its counters for a while longer.
        let _ = folder::of_fabric(&self.settings.fabric);
        self.faults.report(&self.settings);
        self.node.leave();
    }
}
