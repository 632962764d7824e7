//! Measuring a link. The client brings a plan, and the server follows it size by size.

pub mod plan;
mod trial;

pub use crate::run::{Length, Samples};

use crate::diagnosis::{Error, Finding, Flaw, Kind, Result};
use crate::os::{self, InterruptGuard};
use crate::peer::{Caller, Peer, Record};
use crate::peer::{Counts, Message};
use crate::run::Gaps;
use crate::run::{Meter, Supervisor};
use crate::session::{Connection, Observer, Offer, Opened, Prepared};
use crate::settings::{Config, Op, Settings, Transport};
use plan::Plan;
use std::time::Duration;
use trial::{Cue, Finished, Trial};

/// What only the client needs to know of a measurement.
#[derive(Clone, Copy)]
pub struct Extent {
    pub length: Length,
    pub warmup: Option<u64>,
}

/// The result for one size. A server's has no times.
pub struct Row {
    pub transport: Transport,
    pub plan: Plan,
    pub size: u32,
    pub device: String,
    pub local: Record,
    pub remote: Record,
    pub iterations: u64,
    pub elapsed: Option<Duration>,
    pub round_trips: Option<Samples>,
    pub gaps: Option<Gaps>,
    pub checked: bool,
    /// These cover the warm-up too.
    pub counts: Counts,
}

impl Row {
    fn new(config: &Config, plan: Plan, size: u32, finished: Finished) -> Self {
        let Finished { local, remote, own, peer, gaps, reading } = finished;
        let (client, server) = if reading.is_some() { (own, peer) } else { (peer, own) };
        let counts = if plan.segment.is_some() {
            Counts {
                sent: client.sent,
                received: server.received,
                duplicates: own.duplicates.saturating_add(peer.duplicates),
                reordered: own.reordered.saturating_add(peer.reordered),
                retransmits: own.retransmits.saturating_add(peer.retransmits),
                old_acks: own.old_acks.saturating_add(peer.old_acks),
            }
        } else if config.settings.service().resends() {
            Counts { sent: client.sent, received: client.sent, ..Counts::default() }
        } else if plan.measures_latency() && reading.is_some() {
            client
        } else {
            Counts { sent: client.sent, ..server }
        };
        Self {
            transport: config.settings.transport,
            plan,
            size,
            device: config.device.clone().unwrap_or_default(),
            local,
            remote,
            iterations: reading.as_ref().map_or(client.sent, |reading| reading.count),
            elapsed: reading.as_ref().map(|reading| reading.elapsed),
            round_trips: reading.and_then(|reading| reading.samples),
            gaps,
            checked: config.settings.check,
            counts,
        }
    }

    pub fn lost(&self) -> u64 {
        self.counts.sent.saturating_sub(self.counts.received)
    }

    pub fn loss(&self) -> f64 {
        self.lost() as f64 / self.counts.sent.max(1) as f64
    }

    /// Messages that arrived, or round trips that were completed.
    pub fn per_second(&self) -> Option<f64> {
        let elapsed = self.elapsed.filter(|elapsed| !elapsed.is_zero())?;
        Some(self.iterations as f64 * (1.0 - self.loss()) / elapsed.as_secs_f64())
    }

    /// A round trip carries its payload both ways, as the originals count it.
    pub fn megabits_per_second(&self) -> Option<f64> {
        let ways = if self.plan.measures_latency() && self.plan.op != Op::Read { 2.0 } else { 1.0 };
        self.per_second().map(|rate| rate * ways * f64::from(self.size) * 8.0 / 1e6)
    }
}

pub trait Report: Observer {
    fn progress(&mut self, size: u32, done: u64, elapsed: Duration);
    fn row(&mut self, row: Row);
}

struct Watcher<'run, R> {
    size: u32,
    report: &'run mut R,
}

impl<R: Report> Supervisor for Watcher<'_, R> {
    fn has_cancelled(&self) -> bool {
        os::interrupted()
    }

    fn progress(&mut self, count: u64, elapsed: Duration) {
        self.report.progress(self.size, count, elapsed);
    }
}

/// The configuration that gives other queues the same device and GID.
fn pinned(side: &Opened) -> Config {
    Config {
        device: Some(side.port.adapter().name()),
        gid_index: side.port.gid_index(),
        ..side.config.clone()
    }
}

/// The client's side. A reliable plan's segment is only an upper bound until the port is known.
pub fn lead(
    mut config: Config,
    host: &str,
    mut plan: Plan,
    extent: Extent,
    report: &mut impl Report,
) -> Result<()> {
    plan.validate(&config.settings)?;
    Trial::new(&config, &plan, plan.largest)?;
    config.settings.size = if plan.segment.is_some() { 1 } else { plan.largest };
    let mut side = Opened::new(config)?;
    plan.segment = plan.segment.map(|segment| segment.min(side.port.attributes.active_mtu));
    let mut connection = side.call(host, Offer::Plan(serde_json::json!(plan)), report)?;
    let _guard = InterruptGuard::install();
    let Some(server) =
        connection.peer.as_ref().filter(|hello| hello.takes_plans).map(|hello| hello.settings)
    else {
        return plain(side, connection, plan, Some(extent), report);
    };
    let (mut config, adapter) = (pinned(&side), side.port.adapter().clone());
    config.settings.check |= server.check;
    side.close().map_err(|error| connection.share(error))?;
    for size in plan.sizes() {
        let warmup = extent.warmup.unwrap_or(match extent.length {
            Length::Count(count) => (count / 10).min(100),
            Length::Time(_) => 10,
        });
        let trial = Trial::new(&config, &plan, size).map_err(|error| connection.share(error))?;
        let cue = Cue::Lead(Meter::new(warmup, extent.length, config.settings.qps as usize));
        let finished = trial
            .run(&adapter, &mut connection, cue, &mut Watcher { size, report })
            .map_err(|error| connection.share(error))?;
        report.row(Row::new(&config, plan, size, finished));
        if connection.control.as_ref().is_some_and(|control| control.asks_to_stop()) {
            report.note(Finding::CutShort.into());
            break;
        }
        if os::interrupted() {
            break;
        }
    }
    connection.control.iter_mut().for_each(|control| control.send(&Message::Bye {}));
    Ok(())
}

/// The server's side, for one client.
pub fn follow(mut side: Opened, caller: Caller, report: &mut impl Report) -> Result<()> {
    let mut connection = side.serve(caller, Offer::ToFollowPlans, report)?;
    let own = side.config.settings;
    let Some((client, plan)) =
        connection.peer.as_mut().and_then(|hello| Some((hello.settings, hello.plan.take()?)))
    else {
        let plan =
            Plan { op: Op::Send, smallest: own.size, largest: own.size, window: 1, segment: None };
        return plain(side, connection, plan, None, report);
    };
    let _guard = InterruptGuard::install();
    let (mut config, adapter) = (pinned(&side), side.port.adapter().clone());
    // Partition tables differ from host to host, so an index given here stands.
    let pkey_index = if own.pkey_index == 0 { client.pkey_index } else { own.pkey_index };
    config.settings = Settings {
        check: client.check || own.check,
        events: client.events || own.events,
        pkey_index,
        ..client
    };
    let accept = || {
        side.close()?;
        let plan: Plan =
            serde_json::from_value(plan).map_err(|_| Error::bad_message(Flaw::UnknownPlan))?;
        plan.validate(&config.settings)?;
        Trial::new(&config, &plan, plan.largest).map(|_| plan)
    };
    let plan = accept().map_err(|error| connection.share(error))?;
    for size in plan.sizes() {
        let Some(control) = &mut connection.control else { break };
        let next = |message: Message| {
            if message == (Message::Bye {}) {
                Some(None)
            } else {
                trial::as_addresses(message).map(Some)
            }
        };
        let begun = control.expect(config.stall_limit_for(size.into()), next);
        let Some(addresses) = begun.map_err(|error| connection.share(error))? else { break };
        let finished = Trial::new(&config, &plan, size)?
            .run(&adapter, &mut connection, Cue::Follow(addresses), &mut Watcher { size, report })
            .map_err(|error| connection.share(error))?;
        report.row(Row::new(&config, plan, size, finished));
    }
    Ok(())
}

/// A plain pingpong with an original or a drop-in, which makes exactly `-n` exchanges. So a
/// client's warm-up comes out of those.
fn plain(
    mut side: Opened,
    mut connection: Connection,
    plan: Plan,
    extent: Option<Extent>,
    report: &mut impl Report,
) -> Result<()> {
    let exchanges = u64::from(side.config.settings.iterations);
    let warmup = extent.and_then(|extent| extent.warmup).unwrap_or(0);
    let timed = extent.is_some_and(|extent| matches!(extent.length, Length::Time(_)));
    let beyond = plan.beyond_plain().or(timed.then_some("--duration"));
    if let Some(what) =
        beyond.or((warmup > 0 && warmup >= exchanges).then_some("a --warmup as long as -n"))
    {
        return Err(
            connection.share(Kind::Mismatch.because(Finding::PlainServer { option: what.into() }))
        );
    }
    let mut prepared = Prepared::new(&mut side, connection, report)?;
    prepared.pingpong.meter =
        Some(Meter::new(warmup, Length::Count(exchanges - warmup), prepared.connection.paired));
    let watcher = &mut Watcher { size: plan.largest, report };
    let outcome = prepared.run(&mut side, exchanges, Some(watcher))?;
    let reading = prepared.pingpong.meter.filter(|_| extent.is_some()).map(|meter| meter.reading());
    outcome.notes.into_iter().for_each(|finding| report.note(finding));

    let mut config = pinned(&side);
    config.settings.check = outcome.checked;
    let made = reading.as_ref().map_or(exchanges, |reading| reading.count + warmup);
    let counts = Counts { sent: made, received: made, ..Counts::default() };
    let finished = Finished {
        local: side.records()[0],
        remote: prepared.connection.remote[0],
        own: counts,
        peer: counts,
        gaps: outcome.gaps,
        reading,
    };
    side.close()?;
    report.row(Row::new(&config, plan, plan.largest, finished));
    Ok(())
}

#[test]
fn rates_count_what_arrived_and_a_round_trip_both_ways() {
    let rates = |op, window, received| {
        let row = Row {
            transport: Transport::Uc,
            plan: Plan { op, smallest: 500, largest: 500, window, segment: None },
            size: 500,
            device: String::new(),
            local: Record::UNUSED,
            remote: Record::UNUSED,
            iterations: 1000,
            elapsed: Some(Duration::from_millis(250)),
            round_trips: None,
            gaps: None,
            checked: false,
            counts: Counts { sent: 1000, received, ..Counts::default() },
        };
        row.per_second().zip(row.megabits_per_second())
    };
    assert_eq!(rates(Op::Send, 1, 1000), Some((4000.0, 32.0)));
    assert_eq!(rates(Op::Read, 1, 1000), Some((4000.0, 16.0)));
    assert_eq!(rates(Op::Write, 8, 750), Some((3000.0, 12.0)));
}
