//! Everything that one end of a link holds on a device, created and destroyed in order.

use super::completion::CompletionQueue;
use super::handle::{Owned, Plain};
use super::memory::{Buffer, Domain};
use super::queue_pair::QueuePair;
use super::requests::{self, ReceiveList, Recipient, SendList};
use super::{
    Access, Adapter, Completions, Destination, RawCq, RegionId, RemoteBuffer, Result, SendRequest,
    Span, VerbError,
};
use crate::diagnosis::Verb;
use crate::settings::{Features, ReceiveMode, Service};
use rdma_sys::{
    ibv_ah, ibv_create_ah, ibv_create_srq, ibv_recv_wr, ibv_sge, ibv_srq, ibv_srq_init_attr,
};
use std::os::fd::RawFd;
use std::ptr;

/// What to create.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub service: Service,
    pub receives: ReceiveMode,
    pub qps: usize,
    pub port: u8,
    pub pkey_index: u16,
    pub send_depth: u32,
    pub receive_depth: u32,
    pub cq_entries: u32,
    pub inline_wish: u32,
    pub remote_access: Access,
    pub buffer_bytes: usize,
    pub buffer_fill: u8,
    pub events: bool,
    pub features: Features,
}

/// Fields drop in order, so each comes before whatever it depends on. Buffers stay until the
/// queues are gone, which is what makes posting safe.
pub struct Queues {
    pub(super) qps: Vec<QueuePair>,
    pub(super) srq: Owned<ibv_srq>,
    pub(super) cq: CompletionQueue,
    pub(super) buffers: Vec<Buffer>,
    pub(super) address: Owned<ibv_ah>,
    pub(super) domain: Domain,
    pub(super) context: Adapter,
    shape: Shape,
    remote_qp: u32,
    sends: SendList,
    receives: ReceiveList,
}

impl Queues {
    /// Leaves the QPs in INIT. A failure hands the context back, so that it can be asked why.
    pub fn create(
        context: Adapter,
        shape: Shape,
    ) -> std::result::Result<Self, (Adapter, VerbError)> {
        let build = || {
            let channel =
                if shape.events { CompletionQueue::channel(&context)? } else { Owned::NONE };
            let domain = Domain::alloc(&context, shape.features.unprotected)?;
            let buffer = Buffer::new(
                &domain,
                shape.buffer_bytes,
                shape.buffer_fill,
                shape.features,
                Access::None,
            )?;
            let cq = CompletionQueue::create(
                &context,
                &domain,
                channel,
                shape.cq_entries,
                shape.features.timestamps,
            )?;
            let srq = if shape.receives == ReceiveMode::Shared {
                create_srq(&domain, shape.receive_depth)?
            } else {
                Owned::NONE
            };
            let qps = (0..shape.qps)
                .map(|index| QueuePair::create(index, &shape, domain.raw(), cq.raw.0, srq.0))
                .collect::<Result<Vec<_>>>()?;
            qps.iter().try_for_each(|qp| qp.initialize(&shape))?;
            Ok((qps, srq, cq, buffer, domain))
        };
        match build() {
            Err(error) => Err((context, error)),
            Ok((qps, srq, cq, buffer, domain)) => Ok(Self {
                qps,
                srq,
                cq,
                buffers: vec![buffer],
                address: Owned::NONE,
                domain,
                context,
                shape,
                remote_qp: 0,
                sends: SendList::with_capacity(shape.send_depth),
                receives: ReceiveList::new(0, ibv_sge::zeroed()),
            }),
        }
    }

    pub fn context(&self) -> &Adapter {
        &self.context
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    pub fn qp_numbers(&self) -> impl Iterator<Item = u32> {
        self.qps.iter().map(QueuePair::number)
    }

    /// Takes one QP to RTS.
    pub fn connect(&mut self, qp: usize, to: &Destination) -> Result<()> {
        self.qps[qp].connect(self.shape.service, to)?;
        if self.shape.service == Service::Datagram {
            // SAFETY: the domain is live, and the attributes outlive the call.
            let address = unsafe { ibv_create_ah(self.domain.raw(), &mut to.address()) };
            (self.address, self.remote_qp) =
                (Owned::created(address, Verb::CreateAh)?, to.qp_number);
        }
        Ok(())
    }

    /// Registers another buffer, of the same kind as the first.
    pub fn add_buffer(&mut self, length: usize, remote: Access) -> Result<RegionId> {
        self.buffers.push(Buffer::new(&self.domain, length, 0, self.shape.features, remote)?);
        Ok(RegionId(self.buffers.len() - 1))
    }

    pub fn remote_name(&self, buffer: RegionId) -> RemoteBuffer {
        self.buffers[buffer.0].remote()
    }

    pub fn prefetch(&self, buffer: RegionId) -> Result<()> {
        self.buffers[buffer.0].prefetch(&self.domain)
    }

    pub fn read(&mut self, span: Span) -> Result<&[u8]> {
        self.buffers[span.buffer.0].read(span.offset, span.length as usize)
    }

    pub fn write(&mut self, span: Span, edit: impl FnOnce(&mut [u8])) -> Result<()> {
        self.buffers[span.buffer.0].write(span.offset, span.length as usize, edit)
    }

    fn sge(&self, span: Span) -> ibv_sge {
        self.buffers[span.buffer.0].sge(span.offset, span.length)
    }

    pub fn fits_inline(&self, length: u32) -> bool {
        !self.shape.features.device_memory
            && self.qps.first().is_some_and(|qp| length <= qp.max_inline)
    }

    /// Ends the prepared list with `send`, at `position`. Only a list's last request is signalled.
    pub fn prepare_send(&mut self, position: usize, send: &SendRequest) {
        let recipient = Recipient { address: self.address.0, qp_number: self.remote_qp };
        let (sge, inline) = (self.sge(send.span), self.fits_inline(send.span.length));
        self.sends.end_with(position, send, sge, inline, recipient);
    }

    /// Posts the prepared list, which stays prepared.
    #[inline]
    pub fn post_prepared_sends(&mut self, qp: usize) -> Result<()> {
        let qp = &self.qps[qp];
        // SAFETY: the list points only into itself and our buffers, which outlive the QP.
        unsafe { requests::post_sends(qp.raw.0, qp.extended, self.sends.head()) }
    }

    pub fn post_send(&mut self, qp: usize, send: &SendRequest) -> Result<()> {
        self.prepare_send(0, send);
        self.post_prepared_sends(qp)
    }

    pub fn prepare_receives(&mut self, id: u64, span: Span) {
        self.receives = ReceiveList::new(id, self.sge(span));
    }

    #[inline]
    pub fn post_prepared_receives(&mut self, count: u32) -> Result<()> {
        // SAFETY: the list points only into itself and our buffers, which outlive the queue.
        unsafe { self.receives.post(self.qps[0].raw.0, self.srq.0, count) }
    }

    pub fn post_receive(&mut self, id: u64, span: Span) -> Result<()> {
        let mut sge = self.sge(span);
        let mut request =
            ibv_recv_wr { wr_id: id, next: ptr::null_mut(), sg_list: &mut sge, num_sge: 1 };
        // SAFETY: the request outlives the call, and the buffer outlives the queue.
        unsafe { requests::post_receives(self.qps[0].raw.0, self.srq.0, &mut request, 0) }
    }

    #[inline]
    pub fn poll(&mut self, batch: &mut Completions) -> Result<usize> {
        self.cq.poll(batch)
    }

    pub fn cq(&self) -> RawCq<'_> {
        // SAFETY: the CQ lives as long as we do.
        unsafe { RawCq::new(self.cq.raw.0) }
    }

    /// The descriptor that a completion makes readable, when there is a channel.
    #[inline]
    pub fn channel_fd(&self) -> Option<RawFd> {
        self.cq.channel.get().map(|channel| channel.fd)
    }

    /// As dropping, but reports the first object that the device would not give up.
    pub fn close(mut self) -> Result<()> {
        for (index, qp) in self.qps.iter_mut().enumerate() {
            qp.raw.release(Verb::DestroyQp).map_err(|error| error.at(index))?;
        }
        self.srq.release(Verb::DestroySrq)?;
        self.cq.raw.release(Verb::DestroyCq)?;
        self.buffers.iter_mut().try_for_each(Buffer::release)?;
        self.buffers.clear();
        self.address.release(Verb::DestroyAh)?;
        self.domain.release()?;
        self.cq.channel.release(Verb::DestroyChannel)?;
        self.context.raw.release(Verb::CloseDevice)
    }
}

fn create_srq(domain: &Domain, depth: u32) -> Result<Owned<ibv_srq>> {
    let mut init = ibv_srq_init_attr::zeroed();
    (init.attr.max_wr, init.attr.max_sge) = (depth, 1);
    // SAFETY: the domain is live, and `init` outlives the call.
    Owned::created(unsafe { ibv_create_srq(domain.raw(), &mut init) }, Verb::CreateSrq)
}
