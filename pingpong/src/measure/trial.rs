//! One size of a plan: fresh QPs on both sides, and the workloads that the plan calls for.

use super::stage::{Finished, Stage};
use super::{Plan, Setup, Via};
use crate::diagnosis::{Error, Flaw, Result, over_limit};
use crate::peer::{Addresses, Message, Record};
use crate::run::stream::{self, Numbered, Sender, Sink};
use crate::run::{
    Check, Lane, Meter, Pace, Part, Payload, Pingpong, QpIndex, Role, RunLength, Supervisor,
    Targets, Watch, reliable,
};
use crate::session::{self, CmConnection, Connection, LocalEndpoint};
use crate::settings::{Config, Op, Settings};
use crate::stall_limit::StallLimit;
use crate::verbs::{
    Adapter, MAX_REGION_BYTES, Queues, Regions, RemoteBuffer, Rights, Shape, Slots,
};
use crate::{endpoint, os};

#[derive(Clone, Copy)]
enum Mode {
    Pingpong,
    Watch,
    Stream(stream::StreamLayout),
    Reliable(reliable::ReliableLayout),
}

pub struct Trial {
    /// Of each lane.
    config: Config,
    op: Op,
    via: Via,
    mode: Mode,
    /// How many lanes the client leads, and how many there are in all.
    each_way: usize,
    lanes: usize,
    reverse: Option<RunLength>,
    pub setup: Setup,
    pub limit: StallLimit,
}

impl Trial {
    pub fn new(base: &Config, plan: &Plan, size: u32, role: Role) -> Self {
        let Settings { qps, rx_depth, .. } = base.settings;
        let rx_depth = if plan.lanes() > 1 { (rx_depth / plan.lanes()).max(2) } else { rx_depth };
        let settings = Settings { size: plan.segment.unwrap_or(size), rx_depth, ..base.settings };
        let takes_turns =
            plan.measures_latency() && settings.service().resends() && !plan.op.fetches();
        let mode = match plan.segment {
            Some(segment) => {
                Mode::Reliable(reliable::ReliableLayout::new(size, segment, plan.window))
            }
            None if plan.watch => Mode::Watch,
            None if takes_turns => Mode::Pingpong,
            None => {
                let layout = stream::StreamLayout::new(settings, plan.op, plan.window);
                Mode::Stream(if plan.via == Via::Iwarp {
                    layout.without_immediates()
                } else {
                    layout
                })
            }
        };
        let lanes = plan.lanes() * plan.directions();
        let in_flight = u64::from(lanes)
            * match mode {
                Mode::Reliable(layout) => layout.bytes_in_flight(),
                _ => u64::from(size) * u64::from(plan.window.max(qps)),
            };
        Self {
            config: Config { settings, ..base.clone() },
            op: plan.op,
            via: plan.via,
            mode,
            each_way: plan.lanes() as usize,
            lanes: lanes as usize,
            reverse: plan.reverse,
            setup: Setup::new(&settings, plan, size),
            // A server's limit is not its client's to raise.
            limit: base.stall_limit.for_bytes(if role == Role::Server { 0 } else { in_flight }),
        }
    }

    pub fn meter(&self, course: RunLength) -> Box<Meter> {
        let mut meter = Meter::new(course.warmup, course.length, self.config.settings.qps as usize);
        let Setup { size, window, .. } = self.setup;
        meter.held = window > 1 && self.each_way > 1;
        meter.pace = course.rate.map(|rate| Pace::new(rate.messages_per_s(size), window));
        meter
    }

    /// Refuses a plan that breaks a rule, or whose largest trial needs more memory than the limit.
    pub fn check(config: &Config, plan: &Plan) -> Result<()> {
        plan.validate(&config.settings)?;
        let largest = Self::new(config, plan, plan.largest, Role::Client);
        over_limit("the bytes of buffer for this plan", largest.buffer_bytes(), MAX_REGION_BYTES)
    }

    /// The most that either side needs.
    fn buffer_bytes(&self) -> u64 {
        let Settings { check, qps, size: first, .. } = self.config.settings;
        let size = u64::from(self.setup.size);
        let each_lane = match self.mode {
            Mode::Pingpong if check && (qps > 1 || self.lanes > 1) => size * 2 * u64::from(qps),
            Mode::Pingpong => size * u64::from(self.op == Op::Write),
            Mode::Watch => size * 2,
            Mode::Stream(layout) => size * layout.buffers(),
            Mode::Reliable(layout) => layout.bytes(),
        };
        u64::from(first) + each_lane * self.lanes as u64
    }

    /// With its queues, and with each region rounded up to whole pages.
    pub fn server_bytes(&self) -> u64 {
        /// No device's work request or completion is larger, without inline data.
        const ENTRY_BYTES: u64 = 256;
        const REGIONS_OF_A_LANE: u64 = 3;
        let shape = self.shape(Role::Server);
        let receive_queues = if shape.shared_queues > 0 { shape.shared_queues } else { shape.qps };
        let entries = receive_queues as u64 * u64::from(shape.receive_depth)
            + shape.qps as u64 * u64::from(shape.send_depth)
            + u64::from(shape.cq_entries);
        let huge_page =
            if self.config.settings.tuning.hugepages { os::huge_page_size() } else { None };
        let page = huge_page.unwrap_or_else(os::page_size) as u64;
        self.buffer_bytes() + entries * ENTRY_BYTES + self.lanes as u64 * REGIONS_OF_A_LANE * page
    }

    pub fn run(
        &self,
        adapter: &Adapter,
        peer: &mut Connection,
        part: Part,
        supervisor: &mut dyn Supervisor,
    ) -> Result<Finished> {
        let (mut side, targets, managed) = self.connect(adapter, self.shape(peer.role), peer)?;
        let meter = match part {
            Part::Lead(meter) => Some(meter),
            Part::Follow => self.reverse.map(|course| self.meter(course)),
        };
        let (settings, each_way) = (self.config.settings, self.each_way);
        let targets = |lane: Option<usize>| {
            targets.map(|all| Targets {
                slots: all.slots.part(lane.unwrap_or(0) % each_way, each_way),
                ..all
            })
        };
        let stage = Stage { side: &mut side, peer, supervisor, limit: self.limit, each_way };
        let finished = match self.mode {
            Mode::Pingpong => {
                let make = |link: &mut Lane<Queues>, lane, part: Part| {
                    let check = if settings.check { Check::BothWays } else { Check::Nothing };
                    let payload =
                        Payload::new(link, settings, part.role(), check, targets(lane), lane)?;
                    let numbers = link
                        .link
                        .completion_numbers()
                        .skip(link.first_qp)
                        .take(settings.qps as usize);
                    let qps = QpIndex::new(numbers);
                    let mut pingpong = Pingpong::new(link, payload, qps, 0)?;
                    pingpong.gaps = session::gaps(link.link)?;
                    pingpong.take(part);
                    Ok(pingpong.into_workload())
                };
                stage.play_alike(meter, make)
            }
            Mode::Watch => stage.play_alike(meter, |link, lane, part| {
                Watch::new(link, &settings, part, targets(lane).expect("it writes"), lane)
            }),
            Mode::Stream(layout) => {
                let messages = |link: &mut Lane<Queues>, lane, role| {
                    Numbered::new(link, role, layout.in_lane(lane), targets(lane))
                };
                stage.play(
                    meter,
                    |link, lane, meter| Ok(Sender::new(messages(link, lane, Role::Client)?, meter)),
                    |link, lane| messages(link, lane, Role::Server).map(Sink::new),
                )
            }
            Mode::Reliable(layout) => stage.play_alike(meter, |link, lane, part| {
                reliable::ReliableChannel::new(link, &settings, part, layout.in_lane(lane))
            }),
        }?;
        if finished.failure.is_none() {
            self.hang_up(side, managed, peer)?;
        }
        Ok(finished)
    }

    pub(super) fn hang_up(
        &self,
        side: LocalEndpoint,
        managed: Option<CmConnection>,
        peer: &mut Connection,
    ) -> Result<()> {
        if let Some(managed) = managed {
            // Hanging up flushes the peer's receives, and it may still be polling.
            peer.barrier(self.limit)?;
            drop(managed);
        }
        side.close()
    }

    pub(super) fn shape(&self, role: Role) -> Shape {
        let mut shape = endpoint::shape_for(self.op, &self.config);
        let depths = match self.mode {
            Mode::Pingpong | Mode::Watch => None,
            Mode::Stream(layout) => {
                // A server that sees no completions would poll for nothing, on a core that a
                // software device needs.
                shape.events |=
                    role == Role::Server && layout.is_one_sided() && self.reverse.is_none();
                Some(layout.depths())
            }
            Mode::Reliable(layout) => {
                shape.inline_wish = 0;
                Some(layout.depths())
            }
        };
        if let Some((sends, receive_depth)) = depths {
            shape.send_depth += sends;
            let cq_entries = receive_depth.saturating_add(shape.send_depth);
            shape = Shape { receive_depth, cq_entries, immediates: true, ..shape };
        }
        Shape {
            immediates: shape.immediates && self.via != Via::Iwarp,
            qps: shape.qps * self.lanes,
            shared_queues: shape.shared_queues * self.lanes,
            cq_entries: shape.cq_entries.saturating_mul(self.lanes as u32),
            ..shape
        }
    }

    /// The slots that one-sided operations aim at, and their name if they are ours. Only these,
    /// made for this trial, are ever open to the peer.
    fn expose(&self, regions: &mut Regions, role: Role) -> Result<(Slots, RemoteBuffer)> {
        let Settings { size, check, qps, .. } = self.config.settings;
        let follows = role == Role::Server || self.reverse.is_some();
        let (each_lane, ours) = match self.mode {
            Mode::Stream(layout) => (layout.targets(), follows || layout.echoes()),
            _ => (if check { qps } else { 1 }, true),
        };
        let count = each_lane * self.each_way as u32;
        if !ours || self.op == Op::Send {
            return Ok((Slots::new(0, count, size), RemoteBuffer::default()));
        }
        let slots = regions.add(count, size, self.op)?;
        for slot in (0..count.into()).filter(|_| check && self.op == Op::Read) {
            regions.write(slots.span(slot), |bytes| stream::fill_for_reading(slot, bytes))?;
        }
        Ok((slots, regions.remote_name(slots)))
    }

    /// A server has heard the client's addresses already: they begin the trial.
    pub(super) fn connect(
        &self,
        adapter: &Adapter,
        shape: Shape,
        peer: &mut Connection,
    ) -> Result<(LocalEndpoint, Option<Targets>, Option<CmConnection>)> {
        let sink = self.via == Via::Iwarp && self.op == Op::Read;
        let mut regions =
            endpoint::create_open_regions(adapter, &self.config, Rights { sink, ..Rights::NONE })?;
        let (slots, buffer) = self.expose(&mut regions, peer.role)?;
        let mut side = LocalEndpoint::with(regions, shape, self.config.clone())?;
        let reads = side.reads()?.map(|reads| reads.max_dest_rd_atomic);
        let listen = || CmConnection::listen(&mut side, peer);
        let mut managed = (self.via != Via::Verbs).then(listen).transpose()?;
        let listener = managed.as_ref().map(|managed| managed.address);
        let (records, xrc) = (side.records(), side.queues.xrc_addresses().collect());
        peer.send(&Message::Addresses(Addresses { records, buffer, reads, xrc, listener }));
        if peer.role == Role::Client {
            peer.recv_addresses(self.limit)?;
        }
        if [peer.remote.records.len(), Record::count_used(&peer.remote.records)]
            != [side.queues.shape().qps; 2]
        {
            return Err(Error::bad_message(Flaw::AddressCount));
        }
        if let Some(managed) = &mut managed {
            let (all, led) =
                (side.queues.shape().qps, self.each_way * self.config.settings.qps as usize);
            let callers = if peer.role == Role::Client { 0..led } else { led..all };
            // The peer hears the cause before it finds its calls rejected.
            managed
                .connect(&mut side, peer, callers, self.limit)
                .map_err(|error| peer.share(error))?;
        } else {
            side.connect(peer)?;
        }
        let (op, remote) = (self.op, peer.remote.buffer);
        Ok((side, (op != Op::Send).then_some(Targets { op, slots, remote }), managed))
    }
}
