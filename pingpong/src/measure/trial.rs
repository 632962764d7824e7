//! One size of a plan: fresh QPs on both sides, the run that the plan calls for, and its counts.

use super::{Plan, Setup};
use crate::diagnosis::{Error, Feature, Finding, Flaw, Kind, Progress, Result, over_limit};
use crate::endpoint;
use crate::peer::{Counts, Message, Record};
use crate::run::stream::{self, Numbered, Sender, Sink};
use crate::run::{
    Check, Course, Driver, Gaps, Meter, Pace, Part, Payload, Reading, Role, Supervisor, Targets,
    Workload, reliable,
};
use crate::session::{self, Connection, Opened};
use crate::settings::{Config, Op, Settings};
use crate::stall_limit::StallLimit;
use crate::verbs::{Adapter, MAX_REGION_BYTES, Regions, RemoteBuffer, Shape, Slots};

/// From this many bytes on, a message on each QP may take a slow link longer than a stall limit.
const LONG_MESSAGES: u64 = 1 << 20;

/// What either side knows once a trial is over.
pub struct Finished {
    pub local: Record,
    pub remote: Record,
    pub own: Counts,
    pub peer: Counts,
    pub gaps: Option<Gaps>,
    pub reading: Option<Reading>,
    /// Whether its messages had numbers to tell duplicates and their order by.
    pub numbered: bool,
    pub inline: bool,
    /// After a failure, the figures are those from before it.
    pub failure: Option<Error>,
}

#[derive(Clone, Copy)]
enum Mode {
    Pingpong,
    Stream(stream::Layout),
    Reliable(reliable::Layout),
}

pub struct Trial {
    config: Config,
    op: Op,
    mode: Mode,
    pub setup: Setup,
    pub limit: StallLimit,
}

impl Trial {
    pub fn new(base: &Config, plan: &Plan, size: u32, role: Role) -> Self {
        let settings = Settings { size: plan.segment.unwrap_or(size), ..base.settings };
        let takes_turns =
            plan.measures_latency() && settings.service().resends() && !plan.op.fetches();
        let mode = match plan.segment {
            Some(segment) => Mode::Reliable(reliable::Layout::new(size, segment, plan.window)),
            None if takes_turns => Mode::Pingpong,
            None => Mode::Stream(stream::Layout::new(settings, plan.op, plan.window)),
        };
        let in_flight = match mode {
            Mode::Reliable(layout) => layout.bytes_in_flight(),
            _ => u64::from(size) * u64::from(plan.window.max(settings.qps)),
        };
        // A server's limit is not its client's to raise.
        let limit = base.stall_limit.for_bytes(if role == Role::Server { 0 } else { in_flight });
        Self {
            config: Config { settings, ..base.clone() },
            op: plan.op,
            mode,
            setup: Setup::new(&settings, plan, size),
            limit,
        }
    }

    /// A client of the first release may pause for longer after a loss than a default limit allows.
    pub fn allow_for_pauses(&mut self, window: u32) {
        if !self.config.settings.service().resends() && self.limit.set_by.is_none() {
            self.limit =
                self.limit.for_bytes(u64::from(self.config.settings.size) * u64::from(window));
        }
    }

    pub fn meter(&self, course: Course) -> Box<Meter> {
        let mut meter = Meter::new(course.warmup, course.length, self.config.settings.qps as usize);
        let Setup { size, window, .. } = self.setup;
        meter.pace = course.rate.map(|rate| Pace::new(rate.messages_per_s(size), window));
        meter
    }

    /// Refuses a plan that breaks a rule, or whose largest trial needs more memory than the limit.
    pub fn check(config: &Config, plan: &Plan) -> Result<()> {
        plan.validate(&config.settings)?;
        let (settings, mode) =
            (&config.settings, Self::new(config, plan, plan.largest, Role::Client).mode);
        let buffers = match mode {
            Mode::Pingpong if settings.check && settings.qps > 1 => 1 + 2 * u64::from(settings.qps),
            Mode::Pingpong => 1 + u64::from(plan.op == Op::Write),
            Mode::Stream(layout) => layout.buffers(),
            Mode::Reliable(_) => 0,
        };
        let bytes = buffers * u64::from(plan.largest);
        over_limit("the bytes of buffer for this plan", bytes, MAX_REGION_BYTES)
    }

    pub fn run(
        &self,
        adapter: &Adapter,
        connection: &mut Connection,
        part: Part,
        supervisor: &mut dyn Supervisor,
    ) -> Result<Finished> {
        let (mut side, targets) = self.connect(adapter, connection)?;
        let (settings, role, queues) = (self.config.settings, part.role(), &mut side.queues);
        let finished = match (self.mode, part) {
            (Mode::Pingpong, part) => {
                let check = if settings.check { Check::BothWays } else { Check::Nothing };
                let payload = Payload::new(queues, settings, role, check, targets)?;
                let mut pingpong = session::pingpong(queues, connection, payload)?;
                pingpong.take(part);
                let finished =
                    self.drive(pingpong.workload(), &mut side, connection, supervisor)?;
                Finished { gaps: pingpong.gaps.and_then(Gaps::measured), ..finished }
            }
            (Mode::Stream(layout), Part::Lead(meter)) => {
                let sender = Sender::new(Numbered::new(queues, role, layout, targets)?, meter);
                self.drive(sender, &mut side, connection, supervisor)?
            }
            (Mode::Stream(layout), Part::Follow) => {
                let sink = Sink::new(Numbered::new(queues, role, layout, targets)?);
                self.drive(sink, &mut side, connection, supervisor)?
            }
            (Mode::Reliable(layout), part) => {
                let channel = reliable::Channel::new(queues, &settings, part, layout)?;
                self.drive(channel, &mut side, connection, supervisor)?
            }
        };
        if finished.failure.is_none() {
            side.close()?;
        }
        Ok(finished)
    }

    fn shape(&self, role: Role) -> Shape {
        let mut shape = endpoint::shape_for(self.op, &self.config);
        let (sends, receive_depth) = match self.mode {
            Mode::Pingpong => return shape,
            Mode::Stream(layout) => {
                // A server that sees no completions would poll for nothing, on a core that a
                // software device needs.
                shape.events |= role == Role::Server && layout.is_one_sided();
                layout.depths()
            }
            Mode::Reliable(layout) => {
                shape.inline_wish = 0;
                layout.depths()
            }
        };
        shape.send_depth += sends;
        let cq_entries = receive_depth.saturating_add(shape.send_depth);
        Shape { receive_depth, cq_entries, immediates: true, ..shape }
    }

    /// The slots that one-sided operations aim at, and their name if they are ours. Only these,
    /// made for this trial, are ever open to the peer.
    fn expose(&self, regions: &mut Regions, role: Role) -> Result<(Slots, RemoteBuffer)> {
        let Settings { size, check, qps, .. } = self.config.settings;
        let (count, ours) = match self.mode {
            Mode::Stream(layout) => (layout.targets(), role == Role::Server || layout.echoes()),
            _ => (if check { qps } else { 1 }, true),
        };
        if !ours || self.op == Op::Send {
            return Ok((Slots { region: 0, count, length: size }, RemoteBuffer::default()));
        }
        let slots = regions.add(count, size, self.op)?;
        for slot in (0..count.into()).filter(|_| check && self.op == Op::Read) {
            regions.write(slots.span(slot), |bytes| stream::fill_for_reading(slot, bytes))?;
        }
        Ok((slots, regions.remote_name(slots)))
    }

    /// A server has heard the client's addresses already: they begin the trial.
    fn connect(
        &self,
        adapter: &Adapter,
        peer: &mut Connection,
    ) -> Result<(Opened, Option<Targets>)> {
        let mut regions = endpoint::create_regions(adapter, &self.config)?;
        let (slots, buffer) = self.expose(&mut regions, peer.role)?;
        let mut side = Opened::with(regions, self.shape(peer.role), self.config.clone())?;
        let reads = side.reads()?.map(|reads| reads.answered);
        peer.tell(&Message::Addresses { records: side.records(), buffer, reads });
        if peer.role == Role::Client {
            peer.hear_addresses(self.limit)?;
        }
        if [peer.remote.len(), Record::count_used(&peer.remote)] != [side.queues.shape().qps; 2] {
            return Err(Error::bad_message(Flaw::AddressCount));
        }
        side.connect(peer)?;
        let (op, remote) = (self.op, peer.buffer);
        Ok((side, (op != Op::Send).then_some(Targets { op, slots, remote })))
    }

    fn drive(
        &self,
        mut workload: impl Workload,
        side: &mut Opened,
        connection: &mut Connection,
        supervisor: &mut dyn Supervisor,
    ) -> Result<Finished> {
        connection.barrier(self.limit)?;
        let mut driver = Driver::new(connection.control.as_mut(), self.limit);
        driver.supervisor = Some(supervisor);
        let Settings { size, qps, .. } = self.config.settings;
        if connection.role == Role::Server && u64::from(size) * u64::from(qps) >= LONG_MESSAGES {
            driver.follow_packets();
        }
        let (ran, peer) = (driver.run(&mut workload, &mut side.queues), driver.peer_counts);
        let progress = Progress { goal: None, ..workload.progress() };
        let ran = ran.map_err(|error| {
            // No attribute tells of this, so the first post does.
            let lacking = error.kind() == Kind::Unsupported && self.op != Op::Send;
            let (device, feature) = (side.port.end().device, Feature::OneSided);
            let error = error.because_all(lacking.then_some(Finding::Lacks { device, feature }));
            session::with_events(error, &mut side.queues)
        });
        let failure = ran.err().map(|error| session::explain(error, side, connection, progress));
        Ok(Finished {
            local: side.records()[0],
            remote: connection.remote[0],
            own: workload.counts(),
            peer: peer.unwrap_or_default(),
            gaps: None,
            reading: workload.meter().map(|meter| meter.reading(failure.is_some())),
            numbered: true,
            inline: !self.op.fetches() && side.queues.fits_inline(0, size),
            failure,
        })
    }
}
