//! Measuring one pair, from either side. It prints nothing and installs no signal handler.

use super::choice::Agreement;
use super::trial::{Finished, Trial};
use super::{Choices, Plan, Request, Row};
use crate::diagnosis::{Error, Finding, Kind, Result};
use crate::peer::{Caller, Counts, Hello, Message, Peer};
use crate::run::{Length, Meter, Part, Role, Supervisor};
use crate::session::{Connection, Observer, Offer, Opened, Outcome, Prepared};
use crate::settings::{Op, Settings};
use crate::verbs::Adapter;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub struct Measurement {
    /// Those that were finished, even if a later one failed.
    pub rows: Vec<Row>,
    pub verdict: Result<()>,
}

/// Follows a measurement as it happens.
pub trait Report: Observer {
    /// The two sides have met. From now on, a cancellation is heeded.
    fn connected(&mut self) {}
    fn progress(&mut self, _size: u32, _count: u64, _elapsed: Duration) {}
    fn row(&mut self, _row: &Row) {}
}

impl Report for () {}

/// The client's side, on the best of `adapters`. Setting `cancel` ends it early, with the figures so far.
pub fn measure(
    adapters: &[Adapter],
    host: &str,
    request: &Request,
    cancel: &AtomicBool,
    report: &mut impl Report,
) -> Measurement {
    let mut pair = Pair { cancel, report, size: 0, rows: Vec::new() };
    let verdict = pair.lead(adapters, host, request).and_then(|cut_short| {
        let breaches = pair.rows.iter().flat_map(|row| row.breaches(request));
        let mut error = Error::new(Kind::Limit).because_all(breaches);
        // A health check must not pass on the part that somebody else let it run.
        if cut_short && (request.max_p99.is_some() || request.max_loss.is_some()) {
            error = error.because(Finding::CutShort);
        } else if cut_short {
            pair.report.note(Finding::CutShort.into());
        }
        if error.diagnoses().is_empty() { Ok(()) } else { Err(error) }
    });
    Measurement { rows: pair.rows, verdict }
}

/// The server's side, for one client. Setting `cancel` asks that client to stop.
pub fn follow(
    choices: Choices,
    side: Opened,
    caller: Caller,
    cancel: &AtomicBool,
    report: &mut impl Report,
) -> Measurement {
    let mut pair = Pair { cancel, report, size: 0, rows: Vec::new() };
    let verdict = pair.follow(choices, side, caller);
    Measurement { rows: pair.rows, verdict }
}

impl Request {
    /// Refuses what cannot be measured on any device.
    pub fn validate(&self) -> Result<()> {
        Trial::check(&self.config, &self.plan)
    }
}

struct Pair<'run, R> {
    cancel: &'run AtomicBool,
    report: &'run mut R,
    size: u32,
    rows: Vec<Row>,
}

impl<R: Report> Supervisor for Pair<'_, R> {
    fn has_cancelled(&self) -> bool {
        self.cancel.load(Ordering::Relaxed)
    }

    fn progress(&mut self, count: u64, elapsed: Duration) {
        self.report.progress(self.size, count, elapsed);
    }
}

impl<R: Report> Pair<'_, R> {
    /// Returns whether the server cut it short.
    fn lead(&mut self, adapters: &[Adapter], host: &str, request: &Request) -> Result<bool> {
        request.validate()?;
        let Request { mut config, plan, length, warmup, .. } = request.clone();
        config.settings.size = if plan.segment.is_some() { 1 } else { plan.largest };
        let choices = Choices { adapters, config: &config };
        let side = choices.open()?;
        let wire = side.dial(host, self.report)?;
        let mut side = choices.reconsider(side, wire.local_address(), None)?;
        let active_mtu = side.port.attributes.active_mtu;
        let offer = Offer::Plan { plan: serde_json::json!(plan.within(active_mtu)), active_mtu };
        let mut server = side.ask(wire, offer, self.report)?;
        self.report.connected();
        let Some(hello) = server.peer.as_ref().filter(|hello| hello.takes_plans) else {
            let (warmup, exchanges) = (warmup.unwrap_or(0), side.config.settings.iterations.into());
            let beyond = (plan.beyond_plain())
                .or(matches!(length, Length::Time(_)).then_some("--duration"))
                .or((warmup > 0 && warmup >= exchanges).then_some("a --warmup as long as -n"));
            if let Some(option) = beyond.map(String::from) {
                return Err(match server.left_early() {
                    true => Kind::PeerLeft.because(Finding::PeerLeftEarly),
                    false => server.share(Kind::Mismatch.because(Finding::PlainServer { option })),
                });
            }
            return self.plain(side, server, warmup).map(|()| false);
        };
        let settings =
            Settings { check: config.settings.check || hello.settings.check, ..config.settings };
        let smaller_mtu = active_mtu.min(hello.active_mtu.unwrap_or(active_mtu));
        let warmup = warmup.unwrap_or(match length {
            Length::Count(count) => (count / 10).min(100),
            Length::Time(_) => 10,
        });
        let sweep = || {
            side.close()?;
            let Agreement { end, mtu, plan } = match (&mut server.control, server.chooses) {
                (Some(control), true) => {
                    choices.propose(control, &server.own, |mtu, smaller| {
                        let segment = plan.segment.map(|_| Settings { mtu, ..settings }.path_mtu());
                        Plan { segment: segment.map(|mtu| mtu.unwrap_or(smaller)), ..plan }
                            .within(smaller)
                    })?
                }
                _ => Agreement::as_met(&server.own, settings.mtu, plan.within(smaller_mtu)),
            };
            let (adapter, config) = choices.at(&end, Settings { mtu, ..settings })?;
            Trial::check(&config, &plan)?;
            for size in plan.sizes() {
                let part = Part::Lead(Meter::new(warmup, length, config.settings.qps as usize));
                self.size = size;
                let finished = Trial::new(&config, &plan, size, Role::Client).run(
                    &adapter,
                    &mut server,
                    part,
                    self,
                )?;
                self.add(Row::new(&config, &plan, size, finished));
                if self.has_cancelled() || server.control.as_ref().is_some_and(Peer::asks_to_stop) {
                    break;
                }
            }
            Ok(())
        };
        sweep().map_err(|error| server.share(error))?;
        server.tell(&Message::Bye {});
        Ok(server.control.as_ref().is_some_and(Peer::asks_to_stop))
    }

    fn follow(&mut self, choices: Choices, side: Opened, caller: Caller) -> Result<()> {
        let mut side =
            choices.reconsider(side, caller.wire.local_address(), caller.records.first())?;
        let active_mtu = side.port.attributes.active_mtu;
        let mut client = side.serve(caller, Offer::ToFollowPlans { active_mtu }, self.report)?;
        let Some(Hello { settings: theirs, plan: Some(plan), active_mtu: their_mtu, .. }) =
            client.peer.clone()
        else {
            return self.plain(side, client, 0);
        };
        self.report.connected();
        let Settings { check, events, pkey_index, .. } = side.config.settings;
        // Partition tables differ from host to host, so an index given here stands.
        let pkey_index = if pkey_index == 0 { theirs.pkey_index } else { pkey_index };
        let (check, events) = (check || theirs.check, events || theirs.events);
        let sweep = || {
            side.close()?;
            let Agreement { end, mtu, plan } = match (&mut client.control, client.chooses) {
                (Some(control), true) => choices.accept(control, &client.own)?,
                _ => {
                    // A client that tells its own MTU also keeps to ours.
                    let plan = Plan::read(plan)?.within(their_mtu.map_or(u32::MAX, |_| active_mtu));
                    Agreement::as_met(&client.own, theirs.mtu, plan)
                }
            };
            let settings = Settings { check, events, pkey_index, mtu, ..theirs };
            let (adapter, config) = choices.at(&end, settings)?;
            Trial::check(&config, &plan)?;
            for size in plan.sizes() {
                let trial = Trial::new(&config, &plan, size, Role::Server);
                if !client.hear_addresses(trial.limit)? {
                    break;
                }
                let finished = trial.run(&adapter, &mut client, Part::Follow, self)?;
                self.add(Row::new(&config, &plan, size, finished));
            }
            Ok(())
        };
        sweep().map_err(|error| client.share(error))
    }

    /// A plain pingpong with an original or a drop-in, which makes exactly `-n` exchanges. So a
    /// client's warm-up comes out of those.
    fn plain(&mut self, mut side: Opened, peer: Connection, warmup: u64) -> Result<()> {
        let (mut config, local, remote) = (side.config.clone(), side.records()[0], peer.remote[0]);
        let (size, exchanges) = (config.settings.size, config.settings.iterations.into());
        let paired = peer.paired;
        let leads = peer.role == Role::Client;
        let mut prepared = Prepared::new(&mut side, peer, self.report)?;
        // A plain client cannot be asked to stop, so only the leader is measured, or cancelled.
        prepared.pingpong.meter =
            leads.then(|| Meter::new(warmup, Length::Count(exchanges - warmup), paired));
        self.size = size;
        let Outcome { checked, gaps, notes, .. } =
            prepared.run(&mut side, exchanges, leads.then_some(self))?;
        notes.into_iter().for_each(|diagnosis| self.report.note(diagnosis));
        side.close()?;

        let reading = prepared.pingpong.meter.map(|meter| meter.reading());
        let made = reading.as_ref().map_or(exchanges, |reading| reading.count + warmup);
        let own = Counts { sent: made, received: made, ..Counts::default() };
        let plan = Plan { op: Op::Send, smallest: size, largest: size, window: 1, segment: None };
        config.settings.check = checked;
        let finished = Finished { local, remote, own, peer: own, gaps, reading };
        let row = Row::new(&config, &plan, size, finished);
        let promised = config.settings.service().resends().then_some(0);
        self.add(Row { duplicates: promised, reordered: promised, ..row });
        Ok(())
    }

    fn add(&mut self, row: Row) {
        self.report.row(&row);
        self.rows.push(row);
    }
}
