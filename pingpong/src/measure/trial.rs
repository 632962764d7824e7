//! One size of a plan: fresh QPs on both sides, the run that the plan calls for, and its counts.

use super::plan::{Op, Plan};
use crate::diagnosis::{Error, Flaw, Result, over_limit};
use crate::endpoint::{Endpoint, MAX_SLOT_MEMORY, Slots, pingpong_shape};
use crate::peer::Record;
use crate::peer::{Control, Counts, Message};
use crate::run::meter::{Follower, Meter};
use crate::run::{Check, Engine, Gaps, Payload, Progress, Role, Watch};
use crate::run::{reliable, stream};
use crate::session::{Connection, post_receives, postmortem};
use crate::settings::Config;
use crate::verbs::{Access, RemoteBuffer};

/// What either side knows once a trial is over.
pub struct Finished {
    pub local: Record,
    pub remote: Record,
    pub own: Counts,
    pub peer: Counts,
    pub gaps: Option<Gaps>,
}

/// The memory that one-sided operations reach: ours, if the peer may touch any, and the peer's.
#[derive(Clone, Copy)]
pub struct Targets {
    pub slots: Slots,
    pub remote: RemoteBuffer,
}

/// A run that has posted its receives. The client's has a meter.
pub trait Run {
    fn run(
        &mut self,
        endpoint: &mut Endpoint,
        watch: &mut Watch,
        meter: Option<&mut Meter>,
    ) -> Result<()>;
    fn counts(&self) -> Counts;
    fn gaps(&self) -> Option<Gaps> {
        None
    }
}

impl Run for Engine {
    fn run(
        &mut self,
        endpoint: &mut Endpoint,
        watch: &mut Watch,
        meter: Option<&mut Meter>,
    ) -> Result<()> {
        if let Some(meter) = meter {
            self.limit_to(meter.total());
            Engine::run(self, endpoint, watch, meter)?;
        } else {
            self.follow_peer();
            Engine::run(self, endpoint, watch, &mut Follower::default())?;
        }
        watch.finish(self.counts()).map(drop)
    }

    fn counts(&self) -> Counts {
        Counts {
            sent: self.progress().sent,
            received: self.progress().received,
            ..Counts::default()
        }
    }

    fn gaps(&self) -> Option<Gaps> {
        self.gaps
    }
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
            None => Mode::Stream(stream::Layout::new(settings, plan)),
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
        meter: Option<&mut Meter>,
    ) -> Result<Finished> {
        let limit = self.config.stall_limit_for(self.bytes_in_flight);
        let Some(control) = &mut connection.control else {
            return Err(Error::bad_message(Flaw::OutOfTurn));
        };
        let (mut endpoint, remote, mut run) = match self.set_up(connection.role, control, addresses)
        {
            Ok(ready) => ready,
            Err(error) => return Err(connection.share(error)),
        };
        let mut watch = Watch::new(Some(control), limit);
        let ran = run.run(&mut endpoint, &mut watch, meter);
        let (own, peer) = (run.counts(), watch.peer_finished.unwrap_or_default());

        if let Err(error) = ran {
            let error = postmortem::with_events(error, &mut watch, &endpoint);
            return Err(connection.explain(
                error,
                &endpoint,
                Progress { sent: own.sent, received: own.received, goal: None },
            ));
        }
        let local = endpoint.records()[0];
        endpoint.close().map_err(|error| connection.share(error))?;
        Ok(Finished { local, remote, own, peer, gaps: run.gaps() })
    }

    fn set_up(
        mut self,
        role: Role,
        control: &mut Control,
        addresses: Option<Addresses>,
    ) -> Result<(Endpoint, Record, Box<dyn Run>)> {
        // A server that sees no completions would poll for nothing, on a core that a software device needs.
        self.config.settings.events |= role == Role::Server
            && matches!(self.mode, Mode::Stream(layout) if layout.is_one_sided());
        let (settings, limit) =
            (self.config.settings, self.config.stall_limit_for(self.bytes_in_flight));
        let mut shape = pingpong_shape(&self.config);
        shape.remote_access = self.op.access();
        let (target_count, exposed) = match self.mode {
            Mode::Pingpong => (if settings.check { settings.qps } else { 1 }, true),
            Mode::Stream(layout) => {
                (layout.shape(&mut shape), role == Role::Server || layout.echoes())
            }
            Mode::Reliable(layout) => (layout.shape(&mut shape), false),
        };
        let mut endpoint = Endpoint::open(self.config, shape)?;
        // Only this buffer, made for this trial, is ever open to the peer.
        let (slots, buffer) = if exposed && shape.remote_access != Access::None {
            let slots = endpoint.add_slots(target_count, settings.size, shape.remote_access)?;
            (slots, endpoint.verbs.remote_name(slots.buffer))
        } else {
            (
                Slots { count: target_count, length: settings.size, ..endpoint.first_slot() },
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

        let targets = Targets { slots, remote: buffer };
        let run: Box<dyn Run> = match self.mode {
            Mode::Pingpong => {
                let receives = post_receives(&mut endpoint, settings.check && self.op == Op::Send)?;
                let check = if settings.check { Check::BothWays } else { Check::Nothing };
                let mut payload = Payload::new(&mut endpoint, role, check, &mut drop)?;
                if self.op == Op::Write {
                    payload.write_between(slots, buffer);
                }
                Box::new(Engine::new(&endpoint, role, shape.qps, receives, payload)?)
            }
            Mode::Stream(layout) => stream::prepare(&mut endpoint, role, layout, targets)?,
            Mode::Reliable(layout) => {
                Box::new(reliable::Channel::new(&mut endpoint, role, layout)?)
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
