//! Turning one side's trials into rows and notes, with the circumstances of each.

use super::runner::TestRunner;
use super::traffic::TrialResult;
use super::{IntervalRow, Limits, Row, Setup, TestSpec};
use crate::causes::paths::OneWayPaths;
use crate::diagnosis::{Circumstances, Counters, End, Finding, Kind, Moved, Result};
use crate::host::{self, Sysfs};
use crate::os;
use crate::peer::{Hello, Message};
use crate::run::{Interval, Supervisor};
use crate::session::{Channel, Observer};
use crate::settings::{LocalOptions, Settings};
use crate::stall_limit::StallLimit;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// A peer that has failed too has nothing left to do but to send its counters.
const COUNTERS_AFTER_FAILURE: StallLimit =
    StallLimit { time: Some(Duration::from_secs(1)), set_by: None };

pub struct Measurement {
    /// After a failure, the last row may be incomplete.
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
    fn paths(&mut self, _paths: &OneWayPaths) {}
}

impl Report for () {}

pub struct Recorder<'run, R> {
    pub report: &'run mut R,
    cancel: &'run AtomicBool,
    /// Only a client has limits and intervals.
    pub limits: Limits,
    pub interval: Option<Duration>,
    pub rows: Vec<Row>,
    circumstances: Circumstances,
    /// What the current trial runs.
    setup: Option<Setup>,
    /// The port in use, and its counters before the current trial.
    counters_before: Option<(End, Counters)>,
}

impl<'run, R: Report> Recorder<'run, R> {
    pub fn new(cancel: &'run AtomicBool, report: &'run mut R) -> Self {
        Self {
            report,
            cancel,
            limits: Limits::default(),
            interval: None,
            rows: Vec::new(),
            circumstances: Circumstances::default(),
            setup: None,
            counters_before: None,
        }
    }

    pub fn conclude(self, verdict: Result<()>) -> Measurement {
        Measurement { verdict: verdict.map_err(|error| error.under(self.now())), rows: self.rows }
    }

    fn now(&self) -> Circumstances {
        self.circumstances.stamped(os::host_name())
    }

    pub fn note(&mut self, finding: Finding) {
        self.report.note(finding.into());
    }

    /// The run is not on the path that was asked for. A health check would vouch for the wrong one,
    /// so it fails.
    pub fn note_detour(&mut self, finding: Finding) -> Result<()> {
        if self.limits.is_health_check() {
            return Err(Kind::Limit.because(finding).because(Finding::OffPath));
        }
        self.note(finding);
        Ok(())
    }

    pub fn set_peer_address(&mut self, address: Option<IpAddr>) {
        self.circumstances.remote_host = address.map(|address| address.to_string());
    }

    pub fn set_peer(&mut self, hello: &Hello) {
        self.circumstances.remote_host = Some(hello.host.clone());
        self.circumstances.remote_device = Some(hello.device.clone());
    }

    pub fn set_port(&mut self, end: &End, settings: &Settings) {
        self.circumstances.device = Some(end.device.clone());
        self.circumstances.mtu = settings.path_mtu();
        self.circumstances.traffic_class = Some(settings.traffic_class);
    }

    /// Carries out `--cpu`, and records the core.
    pub fn pin(&mut self, local: &LocalOptions) -> Result<()> {
        let (Some(cpu), Some(device)) = (&local.cpu, &local.device) else { return Ok(()) };
        let (cpu, too_far) = host::pin(cpu, device)?;
        self.circumstances.cpu = Some(cpu);
        if let Some(finding) = too_far {
            self.note(finding);
        }
        Ok(())
    }

    /// Remarks on what may slow the way between the adapter and its GPU, if it has one.
    pub fn note_way_to_gpu(&mut self, local: &LocalOptions, device: &str) -> Result<()> {
        let Some(choice) = &local.gpu else { return Ok(()) };
        for finding in host::gpus::remarks(choice, device)? {
            self.note(finding);
        }
        Ok(())
    }

    /// Records the negotiated path, and what on it differs from the options.
    pub fn set_path(&mut self, runner: &TestRunner, spec: &TestSpec) -> Result<()> {
        let settings = &spec.settings;
        let caps = settings.transport.caps_on(runner.path.protocol);
        self.set_port(runner.path.local_end(), settings);
        self.circumstances.remote_device = Some(runner.path.remote_end().device.clone());
        if !caps.own_packets {
            self.circumstances.mtu = None;
        }
        // rdma_cm takes the port's default class, which we cannot see.
        if spec.uses_cm(caps) && settings.traffic_class == 0 {
            self.circumstances.traffic_class = None;
        }
        let on_ethernet = runner.adapter().port(runner.local.ib_port)?.ethernet;
        if on_ethernet && caps.connected && settings.hop_limit != Settings::default().hop_limit {
            self.note(Finding::HopLimitReplaced);
        }
        Ok(())
    }

    pub fn begin_row(&mut self, setup: Setup, end: &End) {
        self.setup = Some(setup);
        self.start_counting(end);
    }

    /// Returns the trial's failure, if it had one.
    pub fn add_row(&mut self, setup: Setup, result: TrialResult) -> Result<()> {
        let row = Row::new(setup, &result, self.now());
        let has_figures = row.iters > 0 && row.seconds.is_some();
        // Figures must not vouch for data that was corrupt.
        if result.failure.as_ref().is_none_or(|error| has_figures && error.kind() != Kind::Corrupt)
        {
            self.report.row(&row);
            if let Some(outage) = row.outage() {
                self.note(outage);
            }
            self.rows.push(row);
        }
        if let Some(failure) = result.failure {
            return Err(failure);
        }
        // The counters are in that row now, and a later failure must not show them again.
        self.circumstances.counters = Moved::default();
        Ok(())
    }

    pub fn start_counting(&mut self, end: &End) {
        let counters = Sysfs::default().counters(&end.device, end.port);
        self.counters_before = counters.map(|counters| (end.clone(), counters));
    }

    pub fn stop_counting(&mut self) {
        if let Some((End { device, port, .. }, before)) = self.counters_before.take() {
            let moved = Sysfs::default().counters_since(&device, port, &before);
            self.circumstances.counters.local = moved;
        }
    }

    pub fn swap_counters(&mut self, channel: &mut Channel, limit: StallLimit) -> Result<()> {
        let counters = &mut self.circumstances.counters;
        channel.send(&Message::Counters { moved: counters.local.clone() });
        counters.remote = channel.control.expect(limit, |message| match message {
            Message::Counters { moved } => Some(moved),
            _ => None,
        })?;
        Ok(())
    }

    pub fn swap_counters_after_failure(&mut self, channel: &mut Channel) {
        if channel.control.peer_failure.is_some() {
            let _ = self.swap_counters(channel, COUNTERS_AFTER_FAILURE);
        }
    }
}

impl<R: Report> Supervisor for Recorder<'_, R> {
    fn has_cancelled(&self) -> bool {
        self.cancel.load(Ordering::Relaxed)
    }

    fn progress(&mut self, count: u64, elapsed: Duration) {
        if let Some(setup) = self.setup {
            self.report.progress(setup.size, count, elapsed);
        }
    }

    fn interval_length(&self) -> Option<Duration> {
        self.interval
    }

    fn interval(&mut self, interval: Interval) {
        if let Some(setup) = self.setup {
            self.report.interval(&IntervalRow::new(setup, interval, self.now()));
        }
    }
}
