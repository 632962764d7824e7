//! QPs and their CQ. They own their regions and count what each request lends to the device, which
//! is what makes posting safe.

use super::completion::{Arrival, Completion, CompletionQueue, RawCq, bad_completion};
use super::handle::{Owned, Plain, Result};
use super::loans::{Loans, Use};
use super::queue_pair::{self, Destination, Shape};
use super::regions::Regions;
use super::requests::{self, Built, Operation, SendRequest};
use super::slots::{Slots, Span};
use crate::diagnosis::{AsyncEvent, Status, Verb, VerbError};
use crate::settings::{Memory, Op, ReceiveMode, Service};
use rdma_sys::*;
use std::collections::VecDeque;
use std::os::fd::RawFd;
use std::slice;

/// A request's id starts with the originals' 1 or 2. Its next 24 bits are zero, unless it has loans
/// to give back: they are then one more than a receive's region, or a send's QP. The upper half is
/// a receive's slot, or a send's tag.
const RECEIVE_ID: u32 = 1;
const SEND_ID: u32 = 2;

fn request_id(kind: u32, loans: Option<usize>, upper: u32) -> u64 {
    u64::from(upper) << 32 | loans.map_or(0, |place| (place as u64 + 1) << 8) | u64::from(kind)
}

pub(super) struct QueuePair {
    pub raw: Owned<ibv_qp>,
    /// Null unless requests are posted through the `ibv_wr_*` API.
    pub extended: *mut ibv_qp_ex,
    number: u32,
    max_inline: u32,
    /// The remote QP's number, once connected, and for UD the way there.
    remote: Option<(Owned<ibv_ah>, u32)>,
    prepared: Option<Built>,
    /// What posted sends have on loan, oldest first. `None` ends a list.
    lent: VecDeque<Option<(Span, Use)>>,
}

/// Fields drop in order, so each comes before whatever it stands on.
pub struct Queues {
    pub(super) qps: Vec<QueuePair>,
    pub(super) srq: Owned<ibv_srq>,
    pub(super) cq: CompletionQueue,
    pub(super) regions: Regions,
    shape: Shape,
    list: Vec<Built>,
    events: Vec<AsyncEvent>,
}

impl Queues {
    /// Leaves the QPs in INIT. From now on, what is exposed to the peer is the device's.
    pub fn create(mut regions: Regions, shape: Shape) -> Result<Self> {
        for region in &mut regions.all {
            match region.exposed_to {
                Op::Send => {}
                Op::Write => region.loans.keep(Use::Writing),
                Op::Read => region.loans.keep(Use::Reading),
            }
        }
        let (pd, mut srq, qps) = (regions.domain.raw(), Owned::NONE, Vec::new());
        let (list, events) = (Vec::with_capacity(shape.send_depth as usize), Vec::new());
        // SAFETY: the queues hold the domain, and drop it after all that is created here.
        unsafe {
            let cq = CompletionQueue::create(
                &regions.domain,
                shape.cq_entries,
                shape.events,
                shape.timestamps,
            )?;
            if shape.receive_mode == ReceiveMode::Shared {
                let mut init = ibv_srq_init_attr::zeroed();
                (init.attr.max_wr, init.attr.max_sge) = (shape.receive_depth, 1);
                srq = Owned::created(ibv_create_srq(pd, &mut init), Verb::CreateSrq)?;
            }
            let mut queues = Self { qps, srq, cq, regions, shape, list, events };
            for index in 0..shape.qps {
                let created = queue_pair::create(&shape, pd, queues.cq.raw.raw(), queues.srq.raw());
                let (raw, extended, max_inline) = created.map_err(|error| error.at(index))?;
                let (number, lent) = ((*raw.raw()).qp_num, VecDeque::new());
                queues.qps.push(QueuePair {
                    raw,
                    extended,
                    number,
                    max_inline,
                    remote: None,
                    prepared: None,
                    lent,
                });
            }
            Ok(queues)
        }
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    pub fn regions(&self) -> &Regions {
        &self.regions
    }

    pub fn qp_numbers(&self) -> impl Iterator<Item = u32> {
        self.qps.iter().map(|qp| qp.number)
    }

    /// Takes one QP to RTS. It connects only once, since its sends hold its address handle.
    pub fn connect(&mut self, index: usize, to: &Destination) -> Result<()> {
        let (qp, pd) = (&mut self.qps[index], self.regions.domain.raw());
        let address = match qp.remote {
            Some(_) => Err(Verb::ToRtr.failed(libc::EISCONN)),
            // SAFETY: the QP and the PD are ours, and the new address handle becomes so.
            None => unsafe {
                queue_pair::connect(qp.raw.raw(), pd, self.shape.service, to)
                    .map(|raw| Owned::adopt(raw))
            },
        };
        qp.remote = Some((address.map_err(|error| error.at(index))?, to.qp_number));
        qp.lent.reserve(2 * self.shape.send_depth as usize);
        Ok(())
    }

    /// Registers slots that the peer cannot reach.
    pub fn add_slots(&mut self, count: u32, length: u32) -> Result<Slots> {
        self.regions.add(count, length, Op::Send)
    }

    pub fn read<E: From<VerbError>>(
        &mut self,
        span: Span,
        look: impl FnMut(usize, &[u8]) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        self.regions.read(span, look)
    }

    pub fn write(&mut self, span: Span, edit: impl FnOnce(&mut [u8])) -> Result<()> {
        self.regions.write(span, edit)
    }

    pub fn fits_inline(&self, qp: usize, length: u32) -> bool {
        self.regions.domain.memory != Memory::OnDevice && length <= self.qps[qp].max_inline
    }

    /// Refuses what the QP cannot make: a provider would take it for something else.
    #[inline]
    fn build(&self, qp: usize, send: SendRequest) -> Result<(Built, Use)> {
        let (op, to) = match send.operation {
            Operation::Send => (Op::Send, Use::Reading),
            Operation::Write(_) => (Op::Write, Use::Reading),
            Operation::Read(_) => (Op::Read, Use::Writing),
        };
        let possible =
            op == Op::Send || op == self.shape.op && self.shape.service != Service::Datagram;
        let (Some((address, number)), true) = (&self.qps[qp].remote, possible) else {
            return Err(Verb::PostSend.failed(libc::EINVAL));
        };
        let inline = op != Op::Read && self.fits_inline(qp, send.span.length);
        let flags = if inline { ibv_send_flags::IBV_SEND_INLINE.0 } else { 0 };
        let sge = self.regions.all[send.span.region as usize].sge(send.span);
        let built =
            Built::send(request_id(SEND_ID, None, send.tag), sge, flags, (address.raw(), *number));
        Ok((built.making(send.operation, send.immediate), to))
    }

    fn loans(&mut self, region: u32) -> &mut Loans {
        &mut self.regions.all[region as usize].loans
    }

    /// Posts a list, of which only the last is signalled.
    #[inline]
    pub fn send(
        &mut self,
        index: usize,
        list: impl IntoIterator<Item = SendRequest>,
    ) -> Result<()> {
        let mut has_loans = false;
        self.list.clear();
        for send in list {
            let ((built, to), span) = (self.build(index, send)?, send.span);
            self.list.push(built);
            if span.length > 0 && self.loans(span.region).lend(span.slot, to) {
                self.qps[index].lent.push_back(Some((span, to)));
                has_loans = true;
            }
        }
        let (qp, Some(last)) = (&mut self.qps[index], self.list.last_mut()) else { return Ok(()) };
        last.signal();
        if has_loans {
            last.request.wr_id |= request_id(SEND_ID, Some(index), 0);
            qp.lent.push_back(None);
        }
        // SAFETY: the QP can make each request, whose memory is ours and on loan.
        unsafe { requests::post_sends(qp.raw.raw(), qp.extended, &mut self.list) }
    }

    /// Builds the request that `send_prepared` repeats. The device keeps its region.
    pub fn prepare(&mut self, qp: usize, send: SendRequest) -> Result<()> {
        let (built, to) = self.build(qp, send)?;
        self.loans(send.span.region).keep(to);
        self.qps[qp].prepared.insert(built).signal();
        Ok(())
    }

    #[inline(always)]
    pub fn send_prepared(&mut self, qp: usize) -> Result<()> {
        let Some(QueuePair { raw, extended, prepared: Some(built), .. }) = self.qps.get_mut(qp)
        else {
            return Err(Verb::PostSend.failed(libc::EINVAL));
        };
        // SAFETY: the QP can make the request, whose memory is ours and kept by the device.
        unsafe { requests::post_sends(raw.raw(), *extended, slice::from_mut(built)) }
    }

    /// Posts a receive to `qp`, or to the queue that it shares.
    pub fn receive(&mut self, qp: usize, span: Span) -> Result<()> {
        let lent = self.loans(span.region).lend(span.slot, Use::Writing);
        let id = request_id(RECEIVE_ID, lent.then_some(span.region as usize), span.slot);
        self.post_receives(qp, id, span, 1)
    }

    /// Posts `count` receives into region 0, which the device keeps.
    pub fn receive_unread(&mut self, qp: usize, count: u32) -> Result<()> {
        self.loans(0).keep(Use::Writing);
        self.post_receives(qp, RECEIVE_ID.into(), self.regions.all[0].slots.span(0), count)
    }

    #[inline(always)]
    fn post_receives(&mut self, qp: usize, id: u64, span: Span, count: u32) -> Result<()> {
        let sge = self.regions.all[span.region as usize].sge(span);
        // SAFETY: the queue is live, and the memory is ours and on loan.
        unsafe { requests::post_copies((self.qps[qp].raw.raw(), self.srq.raw()), id, sge, count) }
    }

    /// Returns how many completions there are to take.
    #[inline]
    pub fn poll(&mut self) -> Result<usize> {
        self.cq.poll()
    }

    /// Takes the next of them, and with it whatever its request had on loan.
    #[inline(always)]
    pub fn next_completion(&mut self) -> crate::diagnosis::Result<Option<Completion>> {
        let Some((entry, timestamp)) = self.cq.take() else { return Ok(None) };
        let (status, id, qp_number, length) =
            (Status(entry.status), entry.wr_id, entry.qp_num, entry.byte_len);
        // SAFETY: both views of the union are a u32.
        let immediate = u32::from_be(unsafe { entry.imm_data_invalidated_rkey_union.imm_data });
        let immediate =
            (entry.wc_flags & ibv_wc_flags::IBV_WC_WITH_IMM.0 != 0).then_some(immediate);
        let (mut kind, upper) = (id as u32, (id >> 32) as u32);
        if status != Status::SUCCESS || !matches!(kind, RECEIVE_ID | SEND_ID) {
            kind = self.settle(status, kind, upper)?;
        }
        Ok(Some(match kind {
            SEND_ID => Completion::Sent { qp_number, tag: upper },
            _ => Completion::Received(Arrival {
                qp_number,
                slot: upper,
                length,
                immediate,
                timestamp,
            }),
        }))
    }

    /// Ends the loans that `id` names, and returns its kind.
    #[inline(never)]
    fn settle(&mut self, status: Status, id: u32, slot: u32) -> crate::diagnosis::Result<u32> {
        let (kind, place) = (id & 0xff, (id as usize >> 8).wrapping_sub(1));
        let places = if kind == SEND_ID { self.qps.len() } else { self.regions.all.len() };
        let ours = matches!(kind, RECEIVE_ID | SEND_ID) && place < places;
        if status != Status::SUCCESS || !ours {
            return Err(bad_completion(status, if ours { kind } else { id }, self.cq.polled));
        } else if kind == RECEIVE_ID {
            self.loans(place as u32).give_back(slot, Use::Writing);
        } else {
            // A QP's sends complete in order, the unsignalled ones with the next that is signalled.
            while let Some(Some((span, from))) = self.qps[place].lent.pop_front() {
                self.loans(span.region).give_back(span.slot, from);
            }
        }
        Ok(kind)
    }

    pub fn cq(&self) -> RawCq<'_> {
        // SAFETY: the CQ lives as long as we do.
        unsafe { RawCq::new(self.cq.raw.raw()) }
    }

    #[inline]
    pub fn channel_fd(&self) -> Option<RawFd> {
        self.cq.channel_fd
    }

    /// All that the device has reported so far which could explain a failure.
    pub fn events(&mut self) -> &[AsyncEvent] {
        while let Some(event) = self.regions.adapter().next_event(self.shape.port) {
            if !self.events.contains(&event) {
                self.events.push(event);
            }
        }
        &self.events
    }

    /// As dropping, but reports the first failure, and hands back the regions with no loan on them.
    pub fn close(mut self) -> Result<Regions> {
        for (index, qp) in self.qps.iter_mut().enumerate() {
            qp.raw.release().map_err(|error| error.at(index))?;
            qp.remote.as_mut().map_or(Ok(()), |(address, _)| address.release())?;
        }
        self.srq.release()?;
        self.cq.raw.release()?;
        self.cq.channel.release()?;
        for region in &mut self.regions.all {
            region.loans = Loans::new(region.slots.count);
        }
        Ok(self.regions)
    }
}
