//! Measuring one pair, from either side. It prints nothing and installs no signal handler.

use super::choice::Agreement;
use super::flow::Flows;
use super::observed::Observed;
use super::stage::Finished;
use super::trial::Trial;
use super::{Choices, IntervalRow, Plan, Request, Row, Setup};
use crate::diagnosis::{End, Error, Finding, Kind, Result};
use crate::host;
use crate::inquiry::Standpoint;
use crate::peer::{Caller, Control, Counts, Measured, Message, Peer};
use crate::run::{Interval, Length, Meter, Part, Role, Supervisor};
use crate::session::{Connection, Observer, Offer, Opened, Prepared};
use crate::settings::{Config, Op, Service, Settings};
use crate::stall_limit::StallLimit;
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
    let verdict = pair.lead(adapters, host, request).and_then(|cut_short| {
        let breaches = request.limits.breaches(&pair.rows, request.plan.largest);
        let mut error = Error::new(Kind::Limit).because_all(breaches);
        // A health check must not pass on the part that somebody else let it run.
        if cut_short && request.limits.is_health_check() {
            error = error.because(Finding::CutShort);
        } else if cut_short {
            pair.report.note(Finding::CutShort.into());
        }
        if error.diagnoses().is_empty() { Ok(()) } else { Err(error) }
    });
    pair.conclude(verdict)
}

/// The server's side, for one client. Setting `cancel` asks that client to stop.
pub fn follow(
    choices: Choices,
    side: Opened,
    caller: Caller,
    cancel: &AtomicBool,
    report: &mut impl Report,
) -> Measurement {
    let mut pair = Pair::new(cancel, report);
    let verdict = pair.follow(choices, side, caller);
    pair.conclude(verdict)
}

/// As `follow`, with no queues until the client has said its transport and chosen the ports.
pub fn follow_any(config: Config, caller: Caller, report: &mut impl Report) -> Measurement {
    let never = AtomicBool::new(false);
    let mut pair = Pair::new(&never, report);
    let verdict = pair.follow_any(config, caller);
    pair.conclude(verdict)
}

struct Pair<'run, R> {
    cancel: &'run AtomicBool,
    report: &'run mut R,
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

    /// Returns whether the server cut it short.
    fn lead(&mut self, adapters: &[Adapter], host: &str, request: &Request) -> Result<bool> {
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
        let Some(hello) = server.peer.clone().filter(|_| server.chooses) else {
            self.note_other_rail(choices, &side, &server);
            return self.lead_plain(side, server, request).map(|()| false);
        };
        let settings =
            Settings { check: config.settings.check || hello.settings.check, ..config.settings };
        let sweep = || {
            side.close()?;
            let control = server.control.as_mut().expect("its hello came over one");
            let agreed = choices.propose(control, &server.own, plan)?;
            let (adapter, config) = self.settle(choices, &agreed, settings)?;
            for size in agreed.plan.sizes() {
                let mut trial = Trial::new(&config, &agreed.plan, size, Role::Client);
                trial.setup =
                    Setup { warmup: Some(course.warmup), rate: course.rate, ..trial.setup };
                let part = Part::Lead(self.with_intervals(trial.meter(course)));
                self.run(&trial, &adapter, &agreed, &mut server, part)?;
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
        self.observed.begin(&side, caller.wire.peer_address());
        if caller.records[0].is_of_earlier_release() {
            self.report.note(Finding::EarlierClient.into());
        }
        let mut client = side.serve(caller, Offer::ToFollowPlan, self.report)?;
        self.observed.met(&client);
        if !client.chooses {
            self.note_other_rail(choices, &side, &client);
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
        let own = Standpoint { settings: config.settings, end: End::default(), tcp };
        let mut client = Connection::over(control.ok_or_else(cannot_choose)?, Role::Server, own);
        let mut serve = || {
            client.hear_hello(config.stall_limit)?;
            self.observed.met(&client);
            let hello = client.peer.as_ref().filter(|hello| hello.offer == Offer::ToLeadPlan);
            config.settings = Settings::new(hello.ok_or_else(cannot_choose)?.settings.transport);
            let adapters = host::open_choices(&mut config)?;
            let choices = Choices { adapters: &adapters, config: &config };
            client.own =
                Standpoint { settings: config.settings, end: choices.first(tcp, None), tcp };
            client.tell_hello(&config, Offer::ToFollowPlan, false);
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
        for size in agreed.plan.sizes() {
            let trial = Trial::new(&config, &agreed.plan, size, Role::Server);
            if !client.hear_addresses(trial.limit)? {
                break;
            }
            self.run(&trial, &adapter, &agreed, client, Part::Follow)?;
        }
        Ok(())
    }

    /// With a peer that cannot choose, the run may not be on the port that carries the call.
    fn note_other_rail(&mut self, choices: Choices, side: &Opened, peer: &Connection) {
        let tcp = peer.own.tcp.filter(|_| choices.config.device.is_none());
        if let Some(finding) = tcp.and_then(|tcp| side.port.other_owner(tcp)) {
            self.report.note(finding.into());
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
        agreed.notes.iter().for_each(|finding| self.report.note(finding.clone().into()));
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
        /// A peer that has failed too has nothing else left to do.
        const AFTER_FAILURE: StallLimit =
            StallLimit { time: Some(Duration::from_secs(1)), set_by: None };
        self.setup = Some(trial.setup);
        self.observed.start_counting(&agreed.end);
        let mut finished = trial.run(adapter, peer, part, self)?;
        self.observed.stop_counting();
        if finished.failure.is_none() {
            finished.failure = self.observed.swap_counters(peer, trial.limit).err();
        } else if peer.peer_failure().is_some() {
            let _ = self.observed.swap_counters(peer, AFTER_FAILURE);
        }
        self.add(trial.setup, finished)
    }

    fn lead_plain(
        &mut self,
        side: Opened,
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
    fn plain(&mut self, mut side: Opened, peer: Connection, warmup: u64) -> Result<()> {
        let (settings, local, remote) =
            (side.config.settings, side.records()[0], peer.remote.records[0]);
        let (size, exchanges) = (settings.size, settings.iterations.into());
        let (leads, paired) = (peer.role == Role::Client, peer.paired);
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
