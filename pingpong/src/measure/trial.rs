//! One size of a plan: fresh QPs on both sides, the run that the plan calls for, and its counts.

use super::plan::Plan;
use crate::diagnosis::{Error, Flaw, Result, over_limit};
use crate::endpoint::{Endpoint, MAX_SLOT_MEMORY, Slots, pingpong_shape};
use crate::peer::{Control, Counts, Message, Record};
use crate::run::{
    Check, Driver, Gaps, Link, Part, Payload, Pingpong, Reading, Role, Supervisor, Targets,
    Workload, first_slot, reliable, stream,
};
use crate::session::{self, Connection, postmortem};
use crate::settings::{Config, Op};
use crate::verbs::{Access, RemoteBuffer};

/// What either side knows once a trial is over.
pub struct Finished {
    pub local: Record,
    pub remote: Record,
    pub own: Counts,
    pub peer: Counts,
    pub gaps: Option<Gaps>,
    pub reading: Option<Reading>,
}

enum Ready {
    Pingpong(Pingpong),
    Sender(stream::Sender),
    Sink(stream::Sink),
    Reliable(reliable::Channel),
}

fn account(workload: &impl Workload) -> (Counts, Option<Reading>) {
    (workload.counts(), workload.meter().map(|meter| meter.reading()))
}

#[derive(Clone, Copy)]
enum Mode {
    Pingpong,
    Stream(stream::Layout),
    Reliable(reliable::Layout),
}

#[derive(Clone)]
pub struct Trial {
    config: Config,
    op: Op,
    mode: Mode,
    bytes_in_flight: u64,
}

impl Trial {
    /// Refuses a trial that would need more memory than the limit.
    pub fn new(base: &Config, plan: &Plan, size: u32) -> Result<Self> {
        let mut config = base.clone();
        let settings = &mut config.settings;
        settings.size = plan.segment.unwrap_or(size);
        let mode = match plan.segment {
            Some(segment) => Mode::Reliable(reliable::Layout::new(size, segment, plan.window)),
            None if plan.measures_latency()
                && settings.service().resends()
                && plan.op != Op::Read =>
            {
                Mode::Pingpong
            }
            None => Mode::Stream(stream::Layout::new(*settings, plan.op, plan.window)),
        };
        let buffers = match mode {
            Mode::Pingpong if settings.check && settings.qps > 1 => 1 + 2 * u64::from(settings.qps),
            Mode::Pingpong => 1 + u64::from(plan.op == Op::Write),
            Mode::Stream(layout) => layout.buffers(),
            Mode::Reliable(_) => 0,
        };

        over_limit(
            "the bytes of buffer for this plan",
            buffers * u64::from(size),
            MAX_SLOT_MEMORY,
        )?;
        let bytes_in_flight = u64::from(size) * u64::from(plan.window.max(settings.qps));
        Ok(Self { config, op: plan.op, mode, bytes_in_flight })
    }

    /// A server passes the client's `addresses`, whose arrival began the trial.
    pub fn run(
        self,
        connection: &mut Connection,
        addresses: Option<Addresses>,
        part: Part,
        supervisor: Supervisor,
    ) -> Result<Finished> {
        let limit = self.config.stall_limit_for(self.bytes_in_flight);
        let Some(control) = &mut connection.control else {
            return Err(Error::bad_message(Flaw::OutOfTurn));
        };
        let (mut endpoint, remote, mut run) = match self.set_up(part, control, addresses) {
            Ok(ready) => ready,
            Err(error) => return Err(connection.share(error)),
        };
        let Supervisor { cancel, progress } = supervisor;
        let mut driver = Driver::new(
            Some(control),
            Some(Supervisor { cancel, progress }),
            limit,
            endpoint.now(),
        );
        let (ran, (own, reading)) = match &mut run {
            Ready::Pingpong(one) => (one.run(&mut driver, &mut endpoint), account(&one.workload())),
            Ready::Sender(one) => (driver.run(one, &mut endpoint), account(one)),
            Ready::Sink(one) => (driver.run(one, &mut endpoint), account(one)),
            Ready::Reliable(one) => (driver.run(one, &mut endpoint), account(one)),
        };
        let peer = driver.peer_counts().unwrap_or_default();
        if let Err(error) = ran {
            let error = postmortem::with_events(error, &mut endpoint);
            return Err(connection.explain(error, &endpoint, own, None));
        }
        let gaps = if let Ready::Pingpong(one) = run { one.gaps } else { None };
        let local = endpoint.records()[0];
        endpoint.close().map_err(|error| connection.share(error))?;
        Ok(Finished { local, remote, own, peer, gaps, reading })
    }

    fn set_up(
        mut self,
        part: Part,
        control: &mut Control,
        addresses: Option<Addresses>,
    ) -> Result<(Endpoint, Record, Ready)> {
        let role = part.role();
        // A server that sees no completions would poll for nothing, on a core that a software device needs.
        self.config.settings.events |= role == Role::Server
            && matches!(self.mode, Mode::Stream(layout) if layout.is_one_sided());
        let (settings, limit) =
            (self.config.settings, self.config.stall_limit_for(self.bytes_in_flight));
        let mut shape = pingpong_shape(&self.config);
        shape.remote_access = [Access::None, Access::Write, Access::Read][self.op as usize];
        let mut deepen = |(sends, receives): (u32, u32)| {
            shape.send_depth += sends;
            shape.receive_depth = receives;
            shape.cq_entries = receives.saturating_add(shape.send_depth);
        };
        let (target_count, exposed) = match self.mode {
            Mode::Pingpong => (if settings.check { settings.qps } else { 1 }, true),
            Mode::Stream(layout) => {
                deepen(layout.depths());
                (layout.targets(), role == Role::Server || layout.echoes())
            }
            Mode::Reliable(layout) => {
                deepen(layout.depths());
                (1, false)
            }
        };
        let mut endpoint = Endpoint::open(self.config, shape)?;
        // Only this buffer, made for this trial, is ever open to the peer.
        let (slots, buffer) = if exposed && shape.remote_access != Access::None {
            let slots = endpoint.add_slots(target_count, settings.size, shape.remote_access)?;
            for slot in (0..target_count.into()).filter(|_| settings.check && self.op == Op::Read) {
                endpoint
                    .verbs
                    .write(slots.span(slot), |bytes| stream::fill_for_reading(slot, bytes))?;
            }
            (slots, endpoint.verbs.remote_name(slots.buffer))
        } else {
            (
                Slots { count: target_count, length: settings.size, ..first_slot(&settings) },
                RemoteBuffer::default(),
            )
        };

        control.send(&Message::Addresses { records: endpoint.records(), buffer });
        let (remote, buffer) = match addresses {
            Some(addresses) => addresses,
            None => control.expect(limit, as_addresses)?,
        };
        if remote.len() != shape.qps || endpoint.connect(&remote)? != shape.qps {
            return Err(Error::bad_message(Flaw::AddressCount));
        }

        let targets =
            (self.op != Op::Send).then_some(Targets { op: self.op, slots, remote: buffer });
        let run = match (self.mode, part) {
            (Mode::Pingpong, part) => {
                let check = if settings.check { Check::BothWays } else { Check::Nothing };
                let payload = Payload::new(&mut endpoint, settings, role, check, targets)?;
                let mut pingpong = session::pingpong(&mut endpoint, payload, shape.qps, 0)?;
                pingpong.take(part);
                Ready::Pingpong(pingpong)
            }
            (Mode::Stream(layout), part) => {
                let messages = stream::Numbered::new(&mut endpoint, role, layout, targets)?;
                match part {
                    Part::Lead(meter) => Ready::Sender(stream::Sender::new(messages, meter)),
                    Part::Follow => Ready::Sink(stream::Sink::new(messages)),
                }
            }
            (Mode::Reliable(layout), part) => {
                Ready::Reliable(reliable::Channel::new(&mut endpoint, &settings, part, layout)?)
            }
        };
        control.barrier(limit)?;
        Ok((endpoint, remote[0], run))
    }
}

pub type Addresses = (Vec<Record>, RemoteBuffer);

pub fn as_addresses(message: Message) -> Option<Addresses> {
    if let Message::Addresses { records, buffer } = message {
        Some((records, buffer))
    } else {
        None
    }
}
