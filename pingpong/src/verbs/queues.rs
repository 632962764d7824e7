//! QPs and their CQ. They own their regions and count what each request lends to the device, which
//! is what makes posting safe.

use super::attributes::{Destination, Shape, XrcAddress};
use super::completion::{CompletionQueue, RawCq, bad_completion};
use super::handle::{Owned, Plain};
use super::loans::{Loans, SendLoans, Use};
use super::prepared::{Batch, PreparedList};
use super::queue_pair::{self, QueuePair};
use super::requests::{self, SendWr};
use super::xrc::{self, Target};
use super::{
    Arrival, Completion, Inspect, Poller, Regions, SendRequest, Slots, Span, Woken, WorkQueues,
};
use crate::diagnosis::{AsyncEvent, Result, Status, Verb, VerbError, VerbResult};
use crate::os;
use crate::settings::{Op, QpType};
use rdma_sys::*;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};
use std::{iter, ptr};

// A work request's id has three fields:
// - Bits 0 to 7 are the originals' 1 for a receive, or 2 for a send.
// - Bits 8 to 31 are zero unless the request has loans to give back. For a receive they are then
//   its region plus one. For a send they are its QP plus one, and above that its list's number.
// - Bits 32 to 63 are a receive's slot, or a send's tag.
const RECEIVE_ID: u32 = 1;
const SEND_ID: u32 = 2;
const QP_BITS: u32 = 24 - SendLoans::NUMBER_BITS;
// A bidirectional run has the most QPs.
const _: () = assert!(2 * crate::settings::MAX_QPS < 1 << QP_BITS);
const BROADCOM: u32 = 0x14e4;
/// The number of empty polls between two readings of the clock.
const POLLS_PER_CLOCK: u32 = 256;

fn request_id(kind: u32, loans: Option<usize>, upper: u32) -> u64 {
    u64::from(upper) << 32 | loans.map_or(0, |place| (place as u64 + 1) << 8) | u64::from(kind)
}

/// Ends the list that the QP at `index` is building. Returns the part of an id that leads its
/// completion to that list.
#[inline(always)]
fn end_list(qp: &mut QueuePair, index: usize) -> u64 {
    request_id(SEND_ID, Some(usize::from(qp.lent.end_list()) << QP_BITS | index), 0)
}

/// The QPs and their resources. Fields drop in order, so each comes before whatever it depends on.
pub struct Queues {
    pub(super) qps: Vec<QueuePair>,
    /// The QPs that were replaced. A C caller may still hold pointers to them.
    pub(super) replaced: Vec<QueuePair>,
    pub(super) srqs: Vec<Owned<ibv_srq>>,
    xrcd: Owned<ibv_xrcd>,
    pub(super) cq: CompletionQueue,
    pub(super) regions: Regions,
    pub(super) shape: Shape,
    list: Vec<SendWr>,
    events: Vec<AsyncEvent>,
}

// SAFETY: the queues own all that they point to, except for the adapter and the GPU's driver, which
// threads may share. No object of libibverbs belongs to the thread that created it.
unsafe impl Send for Queues {}

impl Queues {
    /// Creates the queues, and leaves the QPs in INIT. From now on, the device keeps any memory
    /// that is exposed to the peer.
    pub fn create(mut regions: Regions, shape: Shape) -> VerbResult<Self> {
        assert!(shape.qps < 1 << QP_BITS);
        for region in &mut regions.all {
            if region.rights.peer_can_write() {
                region.loans.keep(Use::Writing);
            } else if region.rights.read {
                region.loans.keep(Use::Reading);
            }
        }
        let pd = regions.domain.raw();
        // Broadcom's provider gets only the last request of an `ibv_wr_*` batch right, and reports
        // no error.
        let garbles_batches = shape.new_send
            && regions.adapter().capabilities().is_ok_and(|has| has.vendor == BROADCOM);
        // SAFETY: the domain is dropped after all that is created here, now or with the queues.
        unsafe {
            let mut cq = CompletionQueue::create(&regions.domain, &shape)?;
            let xrcd = match shape.xrc {
                Some(domain) => domain.open((*pd).context)?,
                None => Owned::NONE,
            };
            let share = |_| {
                let mut init = ibv_srq_init_attr::zeroed();
                init.attr.max_wr = shape.receive_depth;
                init.attr.max_sge = 1;
                match shape.xrc {
                    Some(_) => xrc::create_srq(init.attr, (pd, xrcd.raw()), cq.raw.raw()),
                    None => Owned::create(Verb::CreateSrq, || ibv_create_srq(pd, &mut init)),
                }
            };
            let srqs: Vec<_> = (0..shape.shared_queues).map(share).collect::<VerbResult<_>>()?;
            let create = |index: usize| {
                let srq =
                    srqs.get(index * srqs.len() / shape.qps).map_or(ptr::null_mut(), Owned::raw);
                let target =
                    shape.xrc.map(|_| Target::create(&shape, xrcd.raw(), srq)).transpose()?;
                Ok(QueuePair {
                    target,
                    ..QueuePair::create(&shape, &regions.domain, cq.raw.raw(), srq)?
                })
            };
            let create = |index| create(index).map_err(|error: VerbError| error.at(index));
            let mut qps: Vec<_> = (0..shape.qps).map(create).collect::<VerbResult<_>>()?;
            for qp in &mut qps {
                qp.posting.one_at_a_time = garbles_batches;
            }
            cq.assume(qps[0].number, regions.all[0].slots.length);
            // Allocate the list only now, after the device has refused any excessive depth.
            let list = (0..shape.send_depth).map(|_| SendWr::default()).collect();
            Ok(Self {
                qps,
                replaced: Vec::new(),
                srqs,
                xrcd,
                cq,
                regions,
                shape,
                list,
                events: Vec::new(),
            })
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

    /// Returns the XRC address of each QP, or nothing without XRC.
    pub fn xrc_addresses(&self) -> impl Iterator<Item = XrcAddress> {
        self.qps.iter().filter_map(|qp| Some(qp.target.as_ref()?.address))
    }

    /// Returns the QP numbers that each QP's completions carry. With XRC, receives carry the
    /// target's number.
    pub fn completion_numbers(&self) -> impl Iterator<Item = [u32; 2]> {
        let target = |qp: &QueuePair| qp.target.as_ref().map(|target| target.address.target);
        self.qps.iter().map(move |qp| [qp.number, target(qp).unwrap_or(qp.number)])
    }

    /// Takes one QP to RTS. It connects only once, since its sends hold its address handle.
    pub fn connect(&mut self, index: usize, to: &Destination) -> VerbResult<()> {
        let qp = &mut self.qps[index];
        let pd = self.regions.domain.raw();
        assert!(qp.remote.is_none() && to.settings.caps().qp_type == self.shape.qp_type);
        assert!(to.xrc.is_some() == qp.target.is_some());
        if let Some(target) = &qp.target {
            target.connect(to).map_err(|error| error.at(index))?;
        }
        // SAFETY: the QP and the PD are ours, and the PD is dropped last.
        let address = unsafe { queue_pair::connect(qp.raw.raw(), pd, to) };
        let address = address.map_err(|error| error.at(index))?;
        let number = to.xrc.map_or(to.remote.qpn, |xrc| xrc.srq);
        self.set_remote(index, address, number);
        Ok(())
    }

    /// Records the connection of a QP that rdma_cm takes to RTS.
    pub(super) fn mark_connected(&mut self, index: usize, to: &Destination) {
        assert!(self.qps[index].remote.is_none() && self.shape.qp_type == QpType::Rc);
        self.set_remote(index, Owned::NONE, to.remote.qpn);
    }

    /// Readies a connected QP for sends, which then allocate nothing.
    fn set_remote(&mut self, index: usize, address: Owned<ibv_ah>, number: u32) {
        self.qps[index].remote = Some((address, number));
        self.qps[index].lent.reserve(self.shape.send_depth as usize);
    }

    pub fn fits_inline(&self, qp: usize, length: u32) -> bool {
        self.regions.memory().is_on_host() && length <= self.qps[qp].posting.max_inline
    }

    /// Writes `send` at `position` of the list. It refuses a request that the QP does not support,
    /// because a provider would mistake it for another kind.
    #[inline(always)]
    fn build(&mut self, qp: usize, position: usize, send: SendRequest) -> VerbResult<()> {
        let op = send.operation.op();
        let possible = op == Op::Send || op == self.shape.op && self.shape.qp_type != QpType::Ud;
        let possible = possible
            && (send.immediate.is_none()
                || op != Op::Send
                || self.shape.immediates
                || !self.shape.new_send);
        let (Some((address, number)), true) = (&self.qps[qp].remote, possible) else {
            return Err(Verb::PostSend.failed(libc::EINVAL));
        };
        let inline = !op.fetches() && self.fits_inline(qp, send.span.length);
        let flags = if inline { ibv_send_flags::IBV_SEND_INLINE.0 } else { 0 };
        let sge = self.regions.all[send.span.region as usize].sge(send.span);
        let id = request_id(SEND_ID, None, send.tag);
        let wr = &mut self.list[position];
        wr.set(id, sge, flags, (address.raw(), *number))
            .set_operation(send.operation, send.immediate);
        Ok(())
    }

    /// Lends the request's span to the device. Returns whether a completion must give it back.
    #[inline(always)]
    fn lend(&mut self, qp: usize, send: SendRequest) -> bool {
        let span = send.span;
        let to = send.local_use();
        let lent = span.length > 0 && self.loans(span.region).lend(span.slot, to);
        if lent {
            self.qps[qp].lent.add(span, to);
        }
        lent
    }

    /// Posts the first `length` requests that were built, and signals the last.
    #[inline(always)]
    fn post_list(&mut self, index: usize, length: usize, has_loans: bool) -> Result<()> {
        let qp = &mut self.qps[index];
        let list = &mut self.list[..length];
        let Some(last) = list.last_mut() else { return Ok(()) };
        let settled = end_list(qp, index);
        last.signal();
        if has_loans {
            last.request.wr_id |= settled;
        }
        // SAFETY: the QP can make each request, whose memory is ours and on loan.
        Ok(unsafe { qp.posting.post((qp.raw.raw(), qp.extended), list, settled) }?)
    }

    #[inline(always)]
    fn post_prepared(
        &mut self,
        index: usize,
        count: usize,
        label: impl FnOnce(&mut Batch),
    ) -> Result<()> {
        let Some(QueuePair { raw, extended, posting, prepared: Some(list), .. }) =
            self.qps.get_mut(index)
        else {
            return Err(Verb::PostSend.failed(libc::EINVAL).into());
        };
        let mut batch = list.batch(count);
        label(&mut batch);
        if !posting.takes_whole(count) {
            return self.post_copy_of_prepared(index, count, None);
        }
        // SAFETY: the QP can make the requests, whose memory is ours and kept by the device.
        match unsafe { batch.post((raw.raw(), *extended)) } {
            Ok(()) => Ok(()),
            Err(refusal) => self.post_copy_of_prepared(index, count, Some(refusal)),
        }
    }

    /// The fallbacks change their requests, so they get a copy.
    #[inline(never)]
    fn post_copy_of_prepared(
        &mut self,
        index: usize,
        count: usize,
        refusal: Option<VerbError>,
    ) -> Result<()> {
        let qp = &mut self.qps[index];
        let settled = end_list(qp, index);
        let prepared = qp.prepared.as_mut().expect("the caller has found it");
        let copy = &mut self.list[..count];
        for (to, from) in copy.iter_mut().zip(prepared.last(count)) {
            to.copy_from(from);
        }
        let queue = (qp.raw.raw(), qp.extended);
        // SAFETY: the QP can make the requests, whose memory is ours and kept by the device.
        unsafe { qp.posting.post_with_fallback(queue, copy, settled, refusal) }?;
        if qp.posting.max_inline == 0 && prepared.last(1)[0].is_inline() {
            prepared.clear_inline();
        }
        Ok(())
    }

    fn loans(&mut self, region: u32) -> &mut Loans {
        &mut self.regions.all[region as usize].loans
    }

    #[inline(always)]
    fn post_receives(&mut self, qp: usize, id: u64, span: Span, count: u32) -> Result<()> {
        let sge = self.regions.all[span.region as usize].sge(span);
        // SAFETY: the queue is live, and the memory is ours and on loan.
        Ok(unsafe {
            requests::post_receives((self.qps[qp].raw.raw(), self.qps[qp].srq), id, sge, count)
        }?)
    }

    /// Ends the loans that a CQ entry names, once. Returns the entry's kind, and the region of a
    /// receive or the QP of a send. The kind is 0 while more of the list has yet to complete.
    #[inline(never)]
    fn end_loans(&mut self, position: usize) -> Result<(u32, u32)> {
        let entry = &mut self.cq.entries[position];
        let status = Status(entry.status);
        let id = entry.wr_id as u32;
        let slot = (entry.wr_id >> 32) as u32;
        let kind = id & 0xff;
        let place = (id as usize >> 8).wrapping_sub(1);
        let list = (place >> QP_BITS) as u16;
        let place = if kind == SEND_ID { place % (1 << QP_BITS) } else { place };
        entry.wr_id &= !0xffff_ff00;
        let places = if kind == SEND_ID { self.qps.len() } else { self.regions.all.len() };
        let ours = matches!(kind, RECEIVE_ID | SEND_ID) && place < places;
        if status != Status::SUCCESS || !ours {
            return Err(bad_completion(status, if ours { kind } else { id }, self.cq.polled));
        }
        if kind == RECEIVE_ID {
            self.loans(place as u32).give_back(slot, Use::Writing);
        } else if !self.qps[place].posting.ends_list(id) {
            return Ok((0, 0));
        } else {
            for (span, from) in self.qps[place].lent.take(list) {
                self.regions.all[span.region as usize].loans.give_back(span.slot, from);
            }
        }
        Ok((kind, place as u32))
    }

    pub fn cq(&self) -> RawCq<'_> {
        // SAFETY: the CQ lives as long as we do.
        unsafe { RawCq::new(self.cq.raw.raw()) }
    }

    /// Returns all the events so far that could explain a failure.
    pub fn events(&mut self) -> &[AsyncEvent] {
        while let Some(event) = self.regions.adapter().next_event(self.shape.port) {
            if !self.events.contains(&event) {
                self.events.push(event);
            }
        }
        &self.events
    }

    /// Destroys the queues as dropping does, but reports the first failure. Returns the regions,
    /// with no loans on them.
    pub fn close(mut self) -> VerbResult<Regions> {
        for (index, qp) in self.qps.iter_mut().chain(&mut self.replaced).enumerate() {
            qp.raw.release().map_err(|error| error.at(index))?;
            if let Some(target) = &mut qp.target {
                let released = target.raw.release();
                released.map_err(|error| Verb::DestroyTarget.failed(error.errno).at(index))?;
            }
            if let Some((address, _)) = &mut qp.remote {
                address.release()?;
            }
        }
        for srq in &mut self.srqs {
            srq.release()?;
        }
        self.xrcd.release()?;
        self.cq.raw.release()?;
        self.cq.channel.release()?;
        for region in &mut self.regions.all {
            region.loans = Loans::new(region.slots.count);
        }
        Ok(self.regions)
    }
}

impl WorkQueues for Queues {
    #[inline]
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn add_slots(&mut self, count: u32, length: u32) -> Result<Slots> {
        self.regions.add(count, length, Op::Send)
    }

    fn read(&mut self, span: Span, inspect: impl Inspect) -> Result<()> {
        self.regions.read(span, inspect)
    }

    #[inline]
    fn last_byte(&self, span: Span) -> u8 {
        self.regions.all[span.region as usize].last_byte(span)
    }

    #[inline]
    fn set_last_byte(&mut self, span: Span, byte: u8) {
        self.regions.all[span.region as usize].set_last_byte(span, byte);
    }

    fn write(&mut self, span: Span, edit: impl FnOnce(&mut [u8])) -> Result<()> {
        self.regions.write(span, edit)
    }

    #[inline]
    fn send(&mut self, index: usize, list: impl Iterator<Item = SendRequest>) -> Result<()> {
        let mut length = 0;
        let mut has_loans = false;
        for send in list {
            self.build(index, length, send)?;
            length += 1;
            has_loans |= self.lend(index, send);
        }
        self.post_list(index, length, has_loans)
    }

    fn prepare(&mut self, qp: usize, send: SendRequest, longest: usize) -> Result<()> {
        self.build(qp, 0, send)?;
        self.loans(send.span.region).keep(send.local_use());
        let list = PreparedList::new(&self.list[0], longest, send.immediate.is_some());
        self.qps[qp].prepared = Some(list);
        Ok(())
    }

    #[inline(always)]
    fn send_prepared(&mut self, qp: usize) -> Result<()> {
        self.post_prepared(qp, 1, |_| ())
    }

    #[inline(always)]
    fn send_prepared_list(
        &mut self,
        qp: usize,
        count: usize,
        tag: u32,
        immediate: impl Fn(usize, bool) -> u32,
    ) -> Result<()> {
        self.post_prepared(qp, count, |batch| {
            batch.label(request_id(SEND_ID, None, tag), immediate)
        })
    }

    fn receive(&mut self, qp: usize, span: Span) -> Result<()> {
        let lent = self.loans(span.region).lend(span.slot, Use::Writing);
        let id = request_id(RECEIVE_ID, lent.then_some(span.region as usize), span.slot);
        self.post_receives(qp, id, span, 1)
    }

    fn receive_unread(&mut self, qp: usize, count: u32) -> Result<()> {
        self.loans(0).keep(Use::Writing);
        self.post_receives(qp, RECEIVE_ID.into(), self.regions.all[0].slots.span(0), count)
    }
}

impl Poller for Queues {
    #[inline(always)]
    fn poll_until(&mut self, news: impl Fn(&Self) -> bool) -> Result<usize> {
        let mut polls_left = POLLS_PER_CLOCK;
        loop {
            let polled = self.cq.poll()?;
            polls_left -= 1;
            if polled > 0 || polls_left == 0 || self.cq.channel_fd.is_some() || news(self) {
                return Ok(polled);
            }
        }
    }

    #[inline(always)]
    fn completion(&mut self, position: usize) -> Result<Completion> {
        let entry = &self.cq.entries[position];
        let (kind, region) = match (Status(entry.status), entry.wr_id as u32) {
            (Status::SUCCESS, kind @ (RECEIVE_ID | SEND_ID)) => (kind, 0),
            _ => match self.end_loans(position)? {
                (0, _) => return Ok(Completion::Partial),
                settled => settled,
            },
        };
        let entry = &self.cq.entries[position];
        let timestamp = self.cq.timestamps[position];
        let qp_number = entry.qp_num;
        let tag = (entry.wr_id >> 32) as u32;
        let length = entry.byte_len;
        if kind == SEND_ID {
            return Ok(Completion::Sent { qp_number, tag });
        }
        // SAFETY: both views of the union are a u32.
        let number = u32::from_be(unsafe { entry.imm_data_invalidated_rkey_union.imm_data });
        let immediate = (entry.wc_flags & ibv_wc_flags::IBV_WC_WITH_IMM.0 != 0).then_some(number);
        let slot = (region, tag);
        Ok(Completion::Received(Arrival { qp_number, slot, length, immediate, timestamp }))
    }

    fn sleep(&mut self, longest: Duration, also: Option<RawFd>) -> Result<Woken> {
        let Some(channel) = self.cq.channel_fd else { return Ok(Woken::NeverSlept) };
        let watched = [channel, self.regions.adapter().async_fd(), also.unwrap_or(-1)];
        match os::readable(watched, Some(longest)) {
            [true, ..] => {
                self.cq().rearm()?;
                Ok(Woken::ByCompletion)
            }
            _ => Ok(Woken::Otherwise),
        }
    }

    fn has_failed(&mut self) -> bool {
        self.events().iter().any(|event| event.is_fatal())
    }

    fn sequence_numbers(&self) -> Vec<u32> {
        use ibv_qp_attr_mask as Mask;
        let mask = Mask::IBV_QP_RQ_PSN | Mask::IBV_QP_SQ_PSN;
        let mut numbers = Vec::new();
        for qp in &self.qps {
            for raw in iter::once(&qp.raw).chain(qp.target.as_ref().map(|it| &it.raw)) {
                if let Some(attr) = queue_pair::query(raw, mask) {
                    numbers.extend([attr.rq_psn, attr.sq_psn]);
                }
            }
        }
        numbers
    }
}
