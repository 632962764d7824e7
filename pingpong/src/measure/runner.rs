//! Running a trial: fresh QPs on both sides, its traffic, and closing them again.

use super::TestSpec;
use super::path::TestPath;
use super::traffic::{ThreadQueues, TrialResult, TrialTraffic};
use super::trial::Trial;
use crate::diagnosis::{Error, Feature, Finding, Flaw, Result, Verb};
use crate::facts::GpuInUse;
use crate::host::{self, NodeBinding};
use crate::peer::{Addresses, Deadline, Message, Record};
use crate::run::{Delay, Role, Supervisor, Targets, stream};
use crate::session::{Channel, CmConnection, LocalEndpoint};
use crate::settings::{LocalOptions, Memory, Op, Protocol};
use crate::stall_limit::StallLimit;
use crate::verbs::{Adapter, Regions, RemoteBuffer, Rights, Shape, Slots};
use crate::{endpoint, locked_memory, os};

/// One side of a negotiated path, on which any number of trials can run.
pub struct TestRunner<'run> {
    pub channel: &'run mut Channel,
    pub path: TestPath,
    adapter: Adapter,
    /// This side's options, fixed to its end of the path.
    pub local: LocalOptions,
    /// With this, buffers stay registered from one trial to the next.
    pub kept_buffers: Option<&'run mut KeptBuffers>,
    /// How long the link was silent before the first trial. That trial counts it as its own.
    pub(super) delay: Delay,
    /// This side's device tells the PSNs of the peer's packets.
    pub(super) sees_packets: bool,
    /// Without `--cpu`, the trials and their buffers stay on the adapter's NUMA node.
    node: Option<NodeBinding>,
}

/// The registered buffers of one adapter, between two trials.
pub struct KeptBuffers {
    regions: Option<Regions>,
    max_bytes: u64,
}

impl Default for KeptBuffers {
    fn default() -> Self {
        /// This holds every buffer of a mesh with default options. Larger ones take far longer to
        /// send than to register.
        const MAX_BYTES: u64 = 16 << 20;
        // Under a limit on locked memory, one port's idle buffers could starve another port's trial.
        let max_bytes = if locked_memory::limit().is_some() { 0 } else { MAX_BYTES };
        Self { regions: None, max_bytes }
    }
}

/// A trial's QPs, once they are connected.
pub(super) struct ConnectedQps {
    /// It is first, so that it hangs up before the QPs are destroyed.
    cm: Option<CmConnection>,
    pub endpoint: LocalEndpoint,
    /// The address of the peer's first QP.
    pub remote: Record,
    remote_gpu: Option<GpuInUse>,
    /// What one-sided operations aim at.
    pub targets: Option<Targets>,
}

impl<'run> TestRunner<'run> {
    pub fn new(
        channel: &'run mut Channel,
        path: TestPath,
        adapter: Adapter,
        local: &LocalOptions,
    ) -> Self {
        let local = local.at(path.local_end());
        channel.local.end = path.local_end().clone();
        channel.local.end.gid_index = local.gid_index;
        let node = match local.cpu {
            Some(_) => None,
            None => NodeBinding::to_device(&adapter.name()),
        };
        Self {
            node,
            channel,
            path,
            adapter,
            local,
            kept_buffers: None,
            delay: Delay::default(),
            sees_packets: false,
        }
    }

    /// Leaves the adapter's NUMA node, if that has too few cores for so many `threads`.
    pub fn make_room_for(&mut self, threads: u32) {
        if os::allowed_cpus().len() < threads as usize {
            self.node = None;
        }
    }

    pub fn adapter(&self) -> &Adapter {
        &self.adapter
    }

    pub fn trial<'spec>(&self, spec: &'spec TestSpec, size: u32, role: Role) -> Trial<'spec> {
        Trial::new(spec, self.path.protocol, size, role)
    }

    /// Runs one trial, while the peer runs it in the other role. A failure of the traffic is part
    /// of the result. Returns `None` to a follower whose leader has ended the test instead.
    pub fn run(
        &mut self,
        trial: &Trial,
        supervisor: &mut dyn Supervisor,
    ) -> Result<Option<TrialResult>> {
        let parts = trial.parts();
        let mut connected = Vec::new();
        for (thread, part) in parts.iter().enumerate() {
            let mut shape = part.shape(self.local.ib_port);
            // An idle side would poll for nothing, on a core that a software device needs.
            shape.events |= trial.is_idle() && self.adapter.has_completion_events();
            match self.connect(part, shape, thread)? {
                Some(qps) => connected.push(qps),
                None if thread == 0 => return Ok(None),
                None => return Err(Error::bad_message(Flaw::OutOfTurn)),
            }
        }
        let delay = std::mem::take(&mut self.delay);
        let interval = supervisor.interval_length();
        let mut traffic = self.traffic(trial, &parts, &mut connected, supervisor);
        for thread in &mut traffic.threads {
            thread.meter = thread.trial.meter();
            if let Some(meter) = &mut thread.meter {
                meter.begin_after(delay);
                if let Some(length) = interval {
                    meter.cut_every(length);
                }
            }
        }
        let result = traffic.run()?;
        if result.failure.is_none() {
            self.close(connected, trial)?;
        }
        Ok(Some(result))
    }

    pub(super) fn stall_limit(&self, trial: &Trial) -> StallLimit {
        trial.stall_limit(self.local.stall_limit)
    }

    /// The leader's addresses begin a trial, so a follower waits for them before it creates its QPs.
    pub(super) fn connect(
        &mut self,
        trial: &Trial,
        shape: Shape,
        thread: usize,
    ) -> Result<Option<ConnectedQps>> {
        let limit = self.stall_limit(trial);
        let mut leaders = None;
        if trial.role == Role::Follower {
            leaders = self.await_trial(limit)?;
            if leaders.is_none() {
                return Ok(None);
            }
        }

        let mut regions = self.regions(trial, thread)?;
        let (slots, buffer) = register_targets(trial, &mut regions)?;
        let mut endpoint = LocalEndpoint::with(regions, shape, self.local.clone(), trial.settings)?;
        let mut cm = None;
        if trial.spec.uses_cm(trial.caps) {
            let peer = leaders.as_ref().and_then(|addresses| addresses.listener);
            cm = Some(CmConnection::listen(&mut endpoint, self.channel.local.tcp, peer)?);
        }

        self.channel.send(&Message::Addresses(Addresses {
            records: endpoint.records(),
            buffer,
            reads: endpoint.read_depth()?.map(|depth| depth.max_dest_rd_atomic),
            xrc: endpoint.queues.xrc_addresses().collect(),
            listener: cm.as_ref().map(|cm| cm.address),
            gpu: endpoint.queues.regions().gpu_in_use(),
        }));
        let remote = match leaders {
            Some(addresses) => addresses,
            None => self.channel.control.recv_addresses(&Deadline::of(limit))?,
        };
        self.check_addresses(&remote.records, shape.qps)?;

        self.channel.local = endpoint.facts(self.channel.local.tcp);
        if let Some(cm) = &mut cm {
            let lanes = trial.lanes_of(trial.role);
            let qps_each = trial.settings.qps as usize;
            let callers = lanes.start * qps_each..lanes.end * qps_each;
            // The peer must hear the cause before it finds its calls rejected.
            cm.connect(&mut endpoint, self.channel, &remote, trial.role, callers, limit)
                .map_err(|error| self.channel.explain_together(error))?;
        } else {
            endpoint.connect(&remote)?;
        }
        let op = trial.spec.op;
        let targets = (op != Op::Send).then_some(Targets { op, slots, remote: remote.buffer });
        Ok(Some(ConnectedQps {
            cm,
            endpoint,
            remote: remote.records[0],
            remote_gpu: remote.gpu,
            targets,
        }))
    }

    /// Returns the leader's addresses for the next trial, or `None` if it says that the test is over.
    fn await_trial(&mut self, limit: StallLimit) -> Result<Option<Addresses>> {
        self.channel.control.expect(limit, |message| match message {
            Message::Addresses(addresses) => Some(Some(addresses)),
            Message::Bye {} => Some(None),
            _ => None,
        })
    }

    fn regions(&mut self, trial: &Trial, thread: usize) -> Result<Regions> {
        // iWARP answers a read with a write, so the reader's buffers must be open to those.
        let sink = self.path.protocol == Protocol::Iwarp && trial.spec.op == Op::Read;
        let rights = Rights { sink, any_order: trial.has_relaxed_ordering(), ..Rights::NONE };
        let mut settings = trial.settings;
        if self.node.is_some() && settings.memory == Memory::Pinned {
            settings.memory = Memory::Fresh;
        }
        if thread > 0 {
            // With a context of its own, a thread shares no doorbell and no lock of the provider's,
            // and gets the events of its own QPs.
            let adapter = host::open(Some(&self.adapter.name()))?;
            return endpoint::create_regions(&adapter, &self.local, &settings, rights);
        }
        let memory = self.local.memory(settings.memory);
        match self.kept_buffers.as_mut().and_then(|kept| kept.regions.take()) {
            Some(kept) if kept.memory() == memory => {
                endpoint::reuse_regions(kept, &self.local, &settings, rights)
            }
            _ => endpoint::create_regions(&self.adapter, &self.local, &settings, rights),
        }
    }

    /// No QP is connected to a multicast group, or to any other address than a proven one.
    fn check_addresses(&self, records: &[Record], qps: usize) -> Result<()> {
        if records.len() != qps || Record::count_used(records) != qps {
            return Err(Error::bad_message(Flaw::AddressCount));
        }
        let proven = self.channel.bounds.proven;
        let port = self.path.local_port();
        let is_allowed = |record: &Record| {
            !record.names_a_group(port) && proven.is_none_or(|proven| proven.has_address_of(record))
        };
        if !records.iter().all(is_allowed) {
            return Err(Error::bad_message(Flaw::BadValue));
        }
        Ok(())
    }

    pub(super) fn traffic<'trial>(
        &'trial mut self,
        trial: &'trial Trial,
        parts: &'trial [Trial],
        connected: &'trial mut [ConnectedQps],
        supervisor: &'trial mut dyn Supervisor,
    ) -> TrialTraffic<'trial> {
        let remote_gpu = connected[0].remote_gpu.clone();
        let threads = parts.iter().zip(connected).map(|(trial, qps)| ThreadQueues {
            trial,
            endpoint: &mut qps.endpoint,
            remote: qps.remote,
            targets: qps.targets,
            meter: None,
        });
        TrialTraffic {
            trial,
            limit: self.stall_limit(trial),
            threads: threads.collect(),
            remote_gpu,
            channel: self.channel,
            sees_packets: self.sees_packets,
            supervisor,
        }
    }

    pub(super) fn close(&mut self, connected: Vec<ConnectedQps>, trial: &Trial) -> Result<()> {
        if trial.spec.uses_cm(trial.caps) {
            // Hanging up flushes the peer's receives, and it may still be polling.
            self.channel.barrier(self.stall_limit(trial))?;
        }
        for (thread, qps) in connected.into_iter().enumerate() {
            drop(qps.cm);
            match &mut self.kept_buffers {
                Some(kept) if thread == 0 => {
                    kept.regions.insert(qps.endpoint.into_regions()?).retire(kept.max_bytes);
                }
                _ => qps.endpoint.close()?,
            }
        }
        Ok(())
    }
}

/// Returns the slots that one-sided operations aim at, and their name if they are this side's.
/// No other memory is ever open to the peer's operations.
fn register_targets(trial: &Trial, regions: &mut Regions) -> Result<(Slots, RemoteBuffer)> {
    let count = trial.target_slots();
    let size = trial.settings.size;
    if !trial.is_target() {
        return Ok((Slots::new(0, count, size), RemoteBuffer::default()));
    }
    let slots = regions.add(count, size, trial.spec.op).map_err(|error| {
        // EFA refuses the access for an operation that it lacks.
        let is_lacking = error.has(&Verb::RegisterMr.failed(libc::EOPNOTSUPP).into());
        let device = regions.adapter().name();
        error.because_all(
            is_lacking.then_some(Finding::Lacks { device, feature: Feature::OneSided }),
        )
    })?;
    if trial.settings.check && trial.spec.op == Op::Read {
        for slot in 0..u64::from(count) {
            regions.write(slots.span(slot), |bytes| stream::fill_for_reading(slot, bytes))?;
        }
    }
    Ok((slots, regions.remote_name(slots)))
}
