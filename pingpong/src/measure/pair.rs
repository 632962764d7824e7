//! Measuring one pair, from either side. It prints nothing and installs no signal handler.

use super::choice::Agreement;
use super::flow::Flows;
use super::observed::Observed;
use super::stage::Finished;
use super::trial::Trial;
use super::{
    Choices, IntervalRow, Limits, MemoryBudget, Plan, Request, Row, Setup, Via, address_proof,
};
use crate::diagnosis::{Diagnosis, End, Error, Finding, Kind, Result};
use crate::host::{self, Network};
use crate::peer::{Caller, Control, Counts, Measured, Message, Peer};
use crate::probe::LocalFacts;
use crate::run::{Delay, Interval, Length, Meter, Part, Role, Supervisor};
use crate::session::{Connection, LocalEndpoint, Observer, Offer, Prepared};
use crate::settings::{Config, Op, Service, Settings};
use crate::verbs::Adapter;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub struct Measurement {
    /// After a failure, the last may be incomplete.
    pub rows: Vec<Row>,
    pub verdict: Result<()>,
}

/// Follows a measurement as it happens.
pub trait Report: Observer {
    /// The two sides have met. From now on, a cancellation is heeded.
    fn connected(&mut self) {}
    fn progress(&mut self, _size: u32, _count: u64, _elapsed: Duration) {}
    fn interval(&mut self, _row: &IntervalRow) {}
    fn row(&mut self, _row: &Row) {}
}

impl Report for () {}

/// The client's side, on the best of `adapters`. Setting `cancel` ends it early, with the figures
/// so far.
pub fn measure(
    adapters: &[Adapter],
    host: &str,
    request: &Request,
    cancel: &AtomicBool,
    report: &mut impl Report,
) -> Measurement {
    let mut pair = Pair::new(cancel, report);
    pair.limits = request.limits;
    let verdict = pair.lead(adapters, host, request);
    pair.conclude(verdict)
}

/// The server's side, for one client. Setting `cancel` asks that client to stop.
pub fn follow(
    choices: Choices,
    side: LocalEndpoint,
    caller: Caller,
    cancel: &AtomicBool,
    report: &mut impl Report,
) -> Measurement {
    let mut pair = Pair::new(cancel, report);
    let verdict = pair.follow(choices, side, caller);
    pair.conclude(verdict)
}

/// As `follow`, with no queues until the client has said its transport and chosen the ports.
pub fn follow_any(
    config: Config,
    caller: Caller,
    budget: &MemoryBudget,
    report: &mut impl Report,
) -> Measurement {
    let never = AtomicBool::new(false);
    let mut pair = Pair::new(&never, report);
    pair.budget = Some(budget);
    let verdict = pair.follow_any(config, caller);
    pair.conclude(verdict)
}

struct Pair<'run, R> {
    cancel: &'run AtomicBool,
    report: &'run mut R,
    /// Only a client has limits, and only a server of several clients has a budget.
    limits: Limits,
    budget: Option<&'run MemoryBudget>,
    /// Of the size that is being run.
    setup: Option<Setup>,
    interval: Option<Duration>,
    rows: Vec<Row>,
    observed: Observed,
}

impl<R: Report> Supervisor for Pair<'_, R> {
    fn has_cancelled(&self) -> bool {
        self.cancel.load(Ordering::Relaxed)
    }

    fn progress(&mut self, count: u64, elapsed: Duration) {
        if let Some(setup) = self.setup {
            self.report.progress(setup.size, count, elapsed);
        }
    }

    fn interval(&mut self, interval: Interval) {
        if let Some(setup) = self.setup {
            self.report.interval(&IntervalRow::new(setup, interval, self.observed.now()));
        }
    }
}

impl<'run, R: Report> Pair<'run, R> {
    fn new(cancel: &'run AtomicBool, report: &'run mut R) -> Self {
        Self {
            cancel,
            report,
            limits: Limits::default(),
            budget: None,
            setup: None,
            interval: None,
            rows: Vec::new(),
            observed: Observed::default(),
        }
    }

    fn conclude(self, verdict: Result<()>) -> Measurement {
        Measurement {
            verdict: verdict.map_err(|error| error.under(self.observed.now())),
            rows: self.rows,
        }
    }

    fn lead(&mut self, adapters: &[Adapter], host: &str, request: &Request) -> Result<()> {
        request.validate()?;
        let (Request { mut config, plan, .. }, course) = (request.clone(), request.course());
        self.interval = request.interval;
        config.settings.size = if plan.segment.is_some() { 1 } else { plan.largest };
        let choices = Choices { adapters, config: &config };
        let side = choices.open()?;
        self.observed.begin(&side, None);
        let wire = side.dial(host, self.report)?;
        let mut side = choices.reconsider(side, wire.local_address(), None)?;
        self.observed.begin(&side, wire.peer_address());
        let mut server = side.ask(wire, Offer::ToLeadPlan, self.report)?;
        self.observed.met(&server);
        self.report.connected();
        if config.far_end.is_some() && !server.chooses {
            return Err(server.share(Kind::Mismatch.because(Finding::ServerCannotChoose)));
        }
        if !server.chooses {
            self.note_other_rail(choices, &side, &server).map_err(|error| server.share(error))?;
            self.lead_plain(side, server, request)?;
            return self.judge(plan.largest, false);
        }
        let check = config.settings.check || server.peer_settings().is_some_and(|it| it.check);
        let settings = Settings { check, ..config.settings };
        let sweep = || {
            side.close()?;
            let control = server.control.as_mut().expect("its hello came over one");
            let agreed = choices.propose(control, &server.own, plan)?;
            let (adapter, config) = self.settle(choices, &agreed, settings)?;
            let mut delay = self.prove_address(&adapter, &config, &agreed, &mut server)?;
            let mut was_stopped = false;
            for size in agreed.plan.sizes() {
                let mut trial = Trial::new(&config, &agreed.plan, size, Role::Client);
                trial.setup =
                    Setup { warmup: Some(course.warmup), rate: course.rate, ..trial.setup };
                let mut meter = self.with_intervals(trial.meter(course));
                meter.begin_after(std::mem::take(&mut delay));
                self.run(&trial, &adapter, &agreed, &mut server, Part::Lead(meter))?;
                was_stopped = server.control.as_ref().is_some_and(Peer::asks_to_stop);
                if self.has_cancelled() || was_stopped {
                    break;
                }
            }
            self.judge(agreed.plan.largest, was_stopped)
        };
        // The server ends as the client does, since it hears either of these.
        sweep().map_err(|error| server.share(error))?;
        server.send(&Message::Bye {});
        Ok(())
    }

    /// Holds the rows against the limits. A health check does not pass on a part of what was asked.
    fn judge(&mut self, largest: u32, stopped_by_server: bool) -> Result<()> {
        let mut findings = self.limits.breaches(&self.rows, largest);
        match (self.limits.is_health_check(), stopped_by_server) {
            (true, true) => findings.push(Finding::CutShort),
            (true, false) if self.has_cancelled() => findings.push(Finding::Interrupted),
            (false, true) => self.report.note(Finding::CutShort.into()),
            _ => {}
        }
        if findings.is_empty() {
            Ok(())
        } else {
            Err(Error::new(Kind::Limit).because_all(findings))
        }
    }

    /// The run is not on the path that was asked for. A health check would vouch for the wrong one.
    fn note_detour(&mut self, finding: Finding) -> Result<()> {
        if self.limits.is_health_check() {
            return Err(Kind::Limit.because(finding).because(Finding::OffPath));
        }
        self.report.note(finding.into());
        Ok(())
    }

    /// Returns how long the link was silent meanwhile. iWARP is TCP, whose handshake is the proof.
    fn prove_address(
        &mut self,
        adapter: &Adapter,
        config: &Config,
        agreed: &Agreement,
        peer: &mut Connection,
    ) -> Result<Delay> {
        if agreed.plan.via == Via::Iwarp {
            return Ok(Delay::default());
        }
        self.observed.start_counting(&agreed.end);
        let (finished, delay) = address_proof::run(adapter, config, agreed.plan.via, peer)?;
        let Some(failure) = finished.failure else { return Ok(delay) };
        self.observed.stop_counting();
        self.observed.swap_counters_after_failure(peer);
        Err(failure)
    }

    fn follow(&mut self, choices: Choices, side: LocalEndpoint, caller: Caller) -> Result<()> {
        let mut side =
            choices.reconsider(side, caller.wire.local_address(), caller.records.first())?;
        self.observed.begin(&side, caller.wire.peer_address());
        if caller.records[0].is_of_earlier_release() {
            self.report.note(Finding::EarlierClient.into());
        }
        let mut client = side.serve(caller, Offer::ToFollowPlan, self.report)?;
        self.observed.met(&client);
        if !client.chooses {
            self.note_other_rail(choices, &side, &client)?;
            return self.plain(side, client, 0);
        }
        side.close()
            .and_then(|()| self.follow_plan(choices, &mut client))
            .map_err(|error| client.share(error))
    }

    fn follow_any(&mut self, mut config: Config, caller: Caller) -> Result<()> {
        let cannot_choose = || Kind::Mismatch.because(Finding::ClientCannotChoose);
        let (tcp, marked) = (caller.wire.local_address(), caller.records[0].is_marked());
        self.observed.called_by(caller.wire.peer_address());
        let control = marked.then(|| Control::greet(caller.wire)).flatten();
        let own = LocalFacts { settings: config.settings, end: End::default(), tcp };
        let mut client = Connection::over(control.ok_or_else(cannot_choose)?, Role::Server, own);
        let mut serve = || {
            client.recv_hello(config.stall_limit)?;
            self.observed.met(&client);
            let hello = client.peer.as_ref().filter(|hello| hello.offer == Offer::ToLeadPlan);
            config.settings = Settings::new(hello.ok_or_else(cannot_choose)?.settings.transport);
            let is_offered = |one: &Diagnosis| !matches!(one.finding, Finding::OtherDevices { .. });
            let adapters =
                host::open_choices(&mut config).map_err(|error| error.retaining(is_offered))?;
            let choices = Choices { adapters: &adapters, config: &config };
            client.only_ports = config.device.is_some().then(|| choices.ports(&Network::read()));
            client.own =
                LocalFacts { settings: config.settings, end: choices.first(tcp, None), tcp };
            client.send_hello(&config, Offer::ToFollowPlan, false);
            client.chooses = true;
            self.follow_plan(choices, &mut client)
        };
        serve().map_err(|error| client.share(error))
    }

    fn follow_plan(&mut self, choices: Choices, client: &mut Connection) -> Result<()> {
        let theirs = client.peer_settings().unwrap_or_default();
        self.report.connected();
        let Settings { check, events, pkey_index, .. } = choices.config.settings;
        // Partition tables differ from host to host, so an index given here stands.
        let pkey_index = if pkey_index == 0 { theirs.pkey_index } else { pkey_index };
        let (check, events) = (check || theirs.check, events || theirs.events);
        let settings = Settings { check, events, pkey_index, ..theirs };
        let control = client.control.as_mut().expect("its hello came over one");
        let agreed = choices.accept(control, &client.own)?;
        let (adapter, config) = self.settle(choices, &agreed, settings)?;
        self.prove_address(&adapter, &config, &agreed, client)?;
        let trial_of = |size| Trial::new(&config, &agreed.plan, size, Role::Server);
        let trials: Vec<_> = agreed.plan.sizes().into_iter().map(trial_of).collect();
        let bytes = trials.iter().map(Trial::server_bytes).max().unwrap_or(0);
        let _memory = self.budget.map(|budget| budget.reserve(bytes)).transpose()?;
        for trial in &trials {
            if !client.recv_addresses(trial.limit)? {
                return Ok(());
            }
            self.run(trial, &adapter, &agreed, client, Part::Follow)?;
        }
        // If the figures have failed a limit, the client says so in place of this.
        let is_bye = |message| matches!(message, Message::Bye {}).then_some(());
        client.expect(config.stall_limit, is_bye).map(drop)
    }

    /// With a peer that cannot choose, the run may not be on the port that carries the call.
    fn note_other_rail(
        &mut self,
        choices: Choices,
        side: &LocalEndpoint,
        peer: &Connection,
    ) -> Result<()> {
        let tcp = peer.own.tcp.filter(|_| choices.config.device.is_none());
        match tcp.and_then(|tcp| side.port.other_owner(tcp)) {
            Some(finding) => self.note_detour(finding),
            None => Ok(()),
        }
    }

    fn settle(
        &mut self,
        choices: Choices,
        agreed: &Agreement,
        settings: Settings,
    ) -> Result<(Adapter, Config)> {
        let (adapter, config) =
            choices.at(&agreed.end, Settings { mtu: agreed.mtu, ..settings })?;
        for finding in agreed.notes.iter().cloned() {
            let is_unchosen = choices.config.device.is_none() && choices.config.far_end.is_none();
            if is_unchosen && matches!(finding, Finding::PassedOver { .. }) {
                self.note_detour(finding)?;
            } else {
                self.report.note(finding.into());
            }
        }
        let routed =
            adapter.port(config.ib_port)?.ethernet && settings.service() != Service::Datagram;
        if routed && settings.hop_limit != Settings::default().hop_limit {
            self.report.note(Finding::HopLimitReplaced.into());
        }
        self.observed.agreed(agreed, &config.settings);
        self.pin(&config)?;
        Trial::check(&config, &agreed.plan).map(|()| (adapter, config))
    }

    fn pin(&mut self, config: &Config) -> Result<()> {
        if let (Some(cpu), Some(device)) = (&config.cpu, &config.device) {
            let (cpu, far) = host::pin(cpu, device)?;
            self.observed.runs_on(cpu);
            far.into_iter().for_each(|finding| self.report.note(finding.into()));
        }
        Ok(())
    }

    fn with_intervals(&self, mut meter: Box<Meter>) -> Box<Meter> {
        self.interval.into_iter().for_each(|interval| meter.cut_every(interval));
        meter
    }

    fn run(
        &mut self,
        trial: &Trial,
        adapter: &Adapter,
        agreed: &Agreement,
        peer: &mut Connection,
        part: Part,
    ) -> Result<()> {
        self.setup = Some(trial.setup);
        self.observed.start_counting(&agreed.end);
        let mut finished = trial.run(adapter, peer, part, self)?;
        self.observed.stop_counting();
        if finished.failure.is_none() {
            finished.failure = self.observed.swap_counters(peer, trial.limit).err();
        } else {
            self.observed.swap_counters_after_failure(peer);
        }
        self.add(trial.setup, finished)
    }

    fn lead_plain(
        &mut self,
        side: LocalEndpoint,
        mut server: Connection,
        request: &Request,
    ) -> Result<()> {
        match request.beyond_plain().map(String::from) {
            None => self.plain(side, server, request.warmup.unwrap_or(0)),
            Some(_) if server.left_early() => Err(Kind::PeerLeft.because(Finding::PeerLeftEarly)),
            Some(option) => {
                Err(server.share(Kind::Mismatch.because(Finding::PlainServer { option })))
            }
        }
    }

    /// A plain pingpong with an original or a drop-in, which makes exactly `-n` exchanges. So a
    /// client's warm-up comes out of those.
    fn plain(&mut self, mut side: LocalEndpoint, mut peer: Connection, warmup: u64) -> Result<()> {
        let (settings, local, remote) =
            (side.config.settings, side.records()[0], peer.remote.records[0]);
        let (size, exchanges) = (settings.size, settings.iterations.into());
        let (leads, paired) = (peer.role == Role::Client, peer.paired);
        for finding in other_classes(&settings, peer.peer_settings()) {
            self.note_detour(finding).map_err(|error| peer.share(error))?;
        }
        self.pin(&side.config)?;
        self.observed.start_counting(&side.port.end());
        let mut prepared = Prepared::new(&mut side, peer, self.report)?;
        // A plain client cannot be asked to stop, so only the leader is measured, or cancelled.
        prepared.pingpong.meter = leads.then(|| {
            self.with_intervals(Meter::new(warmup, Length::Count(exchanges - warmup), paired))
        });
        let settings = Settings { check: prepared.is_checked(), ..settings };
        let setup = Setup::new(&settings, &Plan::new(Op::Send, size, 1), size);
        let setup = *self.setup.insert(Setup { warmup: leads.then_some(warmup), ..setup });
        let mut inline = side.queues.fits_inline(0, size);
        let ran = prepared.run(&mut side, exchanges, leads.then_some(self));
        let ran = ran.and_then(|outcome| {
            outcome.notes.into_iter().for_each(|diagnosis| self.report.note(diagnosis));
            inline = side.queues.fits_inline(0, size);
            side.close().map(|()| outcome.gaps)
        });
        self.observed.stop_counting();

        let (gaps, failure) = ran.map_or_else(|error| (None, Some(error)), |gaps| (gaps, None));
        let reading = prepared.pingpong.meter.map(|mut meter| meter.reading(failure.is_some()));
        let made = reading.as_ref().map_or(exchanges, |reading| reading.count + warmup);
        let own = Counts { sent: made, received: made, ..Counts::default() };
        let flows = Flows::single(own, own, reading.as_ref().map(Measured::from));
        self.add(
            setup,
            Finished { local, remote, flows, gaps, reading, numbered: false, inline, failure },
        )
    }

    fn add(&mut self, setup: Setup, finished: Finished) -> Result<()> {
        let row = Row::new(setup, &finished, self.observed.now());
        let measured = row.iters > 0 && row.seconds.is_some();
        // Figures must not vouch for data that was corrupt.
        if finished.failure.as_ref().is_none_or(|error| measured && error.kind() != Kind::Corrupt) {
            self.report.row(&row);
            if let Some(outage) = row.outage() {
                self.report.note(outage.into());
            }
            self.rows.push(row);
        }
        finished.failure.map_or(Ok(()), Err)?;
        self.observed.forget_counters();
        Ok(())
    }
}

/// A plain peer sends as its own options say, which only one of ours tells.
fn other_classes(own: &Settings, peer: Option<Settings>) -> Vec<Finding> {
    let classes = [
        ("traffic class", own.traffic_class, peer.map(|peer| peer.traffic_class)),
        ("service level", own.service_level, peer.map(|peer| peer.service_level)),
    ];
    let differing = classes.into_iter().filter(|&(_, here, peer)| here != peer.unwrap_or(0));
    differing.map(|(of, here, peer)| Finding::ClassOneWay { of: of.into(), here, peer }).collect()
}
