//! The probes and trials of a link's test, once its path is agreed.

use super::hooks::LinkHooks;
use crate::causes::flows::{FlowRange, HopWatch};
use crate::diagnosis::{Circumstances, Error, Flaw, Result};
use crate::facts::Engine;
use crate::host::cpu::{CpuClock, CpuTime};
use crate::measure::link_result::{Effort, LinkResult, Obstacle};
use crate::measure::link_spec::{
    DATAGRAMS_IN_A_TIMEOUT, LinkTestSpec, Services, StreamKind, WATCH_TIME, WINDOW, stream_spec,
};
use crate::measure::path::TestPath;
use crate::measure::runner::TestRunner;
use crate::measure::{Row, TestSpec};
use crate::peer::TcpRole;
use crate::probe::{ANSWER_TIME, FlowProbe};
use crate::run::{Role, RunLength, Supervisor};
use crate::settings::{Memory, Settings, Transport};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

const PING_BYTES: u32 = 64;
const PINGS: u64 = 50;
const WARMUP: u64 = 5;
const DATAGRAM_WINDOW: u32 = 16;
const SMALLEST_MTU: u32 = 256;
/// However small `-s` is, verified messages have several packets.
const LEAST_VERIFIED_BYTES: u32 = 16 << 10;
/// This is about half a second. On a busy host Soft-RoCE acknowledges later than the usual 67 ms,
/// and a retransmission must mean that a packet was lost.
const KERNEL_QP_TIMEOUT: u8 = 17;

fn median_rtt_ns(row: &Row) -> Option<u32> {
    row.rtt_ns.as_ref().map(|times| times.p50.try_into().unwrap_or(u32::MAX))
}

fn flow_probe<'run>(
    path: &'run TestPath,
    spec: &LinkTestSpec,
    flows: FlowRange,
) -> FlowProbe<'run> {
    path.flow_probe(spec.settings(Transport::Ud, path.mtu), flows, spec.limit())
}

pub struct LinkTest<'run> {
    pub runner: TestRunner<'run>,
    pub clock: &'run CpuClock<'run>,
    pub hooks: LinkHooks<'run>,
    pub spec: &'run LinkTestSpec,
    pub started: Instant,
    pub result: &'run mut LinkResult,
}

impl LinkTest<'_> {
    pub fn run(&mut self, services: Services, flow: u16, diagnose: bool) -> Result<()> {
        let transport = services.reliable.unwrap_or(Transport::Ud);
        let spec = self.spec;
        let on_flow = |transport, mtu| spec.on_flow(transport, mtu, flow);
        let mut mtu = self.runner.path.mtu;
        if services.ud {
            let (passes, unreliable) = self.probe_mtu(flow)?;
            if passes == 0 {
                self.result.obstacle = Some(Obstacle::Silence);
                if diagnose {
                    // This fails as a pair's run would, and is explained as that would be.
                    self.ping(on_flow(transport, mtu))?;
                }
                return Ok(());
            }
            self.result.narrow = passes < mtu;
            mtu = mtu.min(passes);
            // The verdict counts packets and bytes by this.
            self.result.path_mtu = Some(mtu as u16);
            // On such a link, rc would spend its time waiting to retransmit.
            let settings = Settings { size: mtu, ..on_flow(unreliable, mtu.max(SMALLEST_MTU)) };
            if self.loses_too_many(settings)? || mtu < SMALLEST_MTU {
                return Ok(());
            }
        }
        let settings = self.reliable_settings(services, mtu, flow);
        let (pings, effort) = self.ping(settings)?;
        self.result.rtt_ns = median_rtt_ns(&pings);
        self.result.pinging = effort;
        self.stream_both_ways(settings, services)
    }

    pub fn writes(&mut self, services: Services, flow: u16, on_gpu: bool) -> Result<()> {
        let mut settings = self.reliable_settings(services, self.runner.path.mtu, flow);
        if on_gpu {
            settings.memory = Memory::Gpu;
            // Each trial would otherwise leave its buffers in the GPU.
            self.runner.kept_buffers = None;
        }
        self.stream_both_ways(settings, services)
    }

    fn stream_both_ways(&mut self, mut settings: Settings, services: Services) -> Result<()> {
        // Polling would take the core that a software device needs, and hide how much it needs.
        settings.events |=
            self.clock.engine != Engine::Hardware && self.runner.adapter().has_completion_events();
        self.stream(TcpRole::Client, settings, services)?;
        self.stream(TcpRole::Server, settings, services)
    }

    fn reliable_settings(&mut self, services: Services, mtu: u32, flow: u16) -> Settings {
        let transport = services.reliable.unwrap_or(Transport::Ud);
        // It takes several flows to fill a bond, and the QPs' numbers give them those.
        self.result.is_spread = self.spec.qps.unwrap_or(services.qps) > 1 || self.spec.cm;
        let mut settings =
            self.spec.on_flow(transport, mtu, if self.result.is_spread { 0 } else { flow });
        let caps = transport.caps_on(self.runner.path.protocol);
        if self.clock.engine == Engine::Kernel && caps.has_retransmit_timer() {
            settings.tuning.qp_timeout = KERNEL_QP_TIMEOUT;
        }
        settings
    }

    pub fn stream_under_load(
        &mut self,
        services: Services,
        flow: u16,
        sends: bool,
        kind: StreamKind,
    ) -> Result<()> {
        let mut settings = self.reliable_settings(services, self.runner.path.mtu, flow);
        let shares_a_core =
            kind == StreamKind::SharedWrites || self.clock.engine != Engine::Hardware;
        settings.events |= shares_a_core && self.runner.adapter().has_completion_events();
        let base = TestSpec {
            length: RunLength::Time(self.spec.load_time()),
            warmup: Some(0),
            ..self.spec.pingpong(Settings { size: PING_BYTES, check: false, ..settings })
        };
        let writes = |window| {
            let lanes = self.spec.qps.unwrap_or(services.qps);
            stream_spec(
                TestSpec { lanes, ..base.clone() },
                services.writes,
                self.spec.settings.size,
                window,
            )
        };
        let spec = match kind {
            StreamKind::Writes => writes(WINDOW),
            StreamKind::SharedWrites => writes(WINDOW / 4),
            StreamKind::RoundTrips => base.clone(),
        };
        let [own, peer] =
            self.runner.channel.role.own_and_peers([TcpRole::Client, TcpRole::Server]);
        let (row, effort) = self.run_trial(if sends { own } else { peer }, &spec)?;
        match kind {
            StreamKind::RoundTrips => self.result.rtt_ns = median_rtt_ns(&row),
            _ if sends => {
                self.result.mbit_per_s = row.mbit_per_s.map(|rate| rate as f32);
                self.result.sending = effort;
            }
            _ => self.result.receiving = effort,
        }
        Ok(())
    }

    /// Returns the largest packet that passes both ways, and the transport that has carried it.
    fn probe_mtu(&mut self, flow: u16) -> Result<(u32, Transport)> {
        let adapter = self.runner.adapter().clone();
        let TestRunner { channel, path, .. } = &mut self.runner;
        let probe = flow_probe(path, self.spec, FlowRange { first: flow, count: 1 });
        let probed = probe.run(&mut channel.control, &adapter)?;
        let results = probed.map(|probed| probed.results).unwrap_or_default();
        let passes = results.iter().flatten().map(|result| result.widest).min().unwrap_or(0);
        [self.result.flows, _] = channel.role.own_and_peers(results);
        Ok((passes.into(), probe.transport()))
    }

    pub fn explore(&mut self, flows: FlowRange) -> Result<()> {
        let adapter = self.runner.adapter().clone();
        let TestRunner { channel, path, .. } = &mut self.runner;
        let probe = flow_probe(path, self.spec, flows);
        if let Some(mut probed) = probe.run(&mut channel.control, &adapter)? {
            probe.trace(&mut channel.control, &mut probed)?;
            [self.result.flows, _] = channel.role.own_and_peers(probed.results);
        }
        Ok(())
    }

    pub fn monitor(&mut self, flows: FlowRange, copies: u8) -> Result<()> {
        /// Every path of a working fabric carries this.
        const BYTES: u32 = 1024;
        let adapter = self.runner.adapter().clone();
        let TestRunner { channel, path, .. } = &mut self.runner;
        let mut probe = flow_probe(path, self.spec, flows);
        probe.settings.size = probe.settings.size.min(BYTES);
        probe.run_steadily(&mut channel.control, &adapter, copies, self.hooks.report_arrivals)
    }

    pub fn watch(&mut self, services: Services, watch: HopWatch, load: Option<u16>) -> Result<()> {
        /// An answer that takes longer under load has waited in a queue.
        const LATE: Duration = Duration::from_millis(20);
        let path = &self.runner.path;
        let probe = flow_probe(path, self.spec, FlowRange { first: watch.label, count: 1 });
        let tracer = probe.tracer();
        // A cable damages large packets more often.
        let bytes = path.mtu;
        let patience = if load.is_some() { LATE } else { ANSWER_TIME };
        let (stop, stopped) = mpsc::channel();
        thread::scope(|scope| {
            let watching = thread::Builder::new()
                .spawn_scoped(scope, move || Some(tracer?.watch(watch, bytes, patience, &stopped)));
            match load {
                Some(flow) => self.run(services, flow, false)?,
                None => thread::sleep(WATCH_TIME),
            }
            drop(stop);
            let answers = watching.ok().and_then(|thread| thread.join().ok()?);
            self.result.hop_answers = answers.unwrap_or_default();
            Ok(())
        })
    }

    /// Each loss takes time, so a large count goes in growing batches, which stop once the answer
    /// is clear.
    fn loses_too_many(&mut self, settings: Settings) -> Result<bool> {
        let LinkTestSpec { datagrams, max_loss, .. } = *self.spec;
        let mut done = 0;
        let mut lost_by_sender = [(TcpRole::Client, 0), (TcpRole::Server, 0)];
        while done < datagrams {
            let batch = done.max(DATAGRAMS_IN_A_TIMEOUT).min(datagrams - done);
            let spec = TestSpec {
                window: DATAGRAM_WINDOW,
                length: RunLength::Count(batch.into()),
                warmup: Some(0),
                cm: false,
                ..self.spec.pingpong(settings)
            };
            for (sender, lost) in &mut lost_by_sender {
                let (row, _) = self.run_trial(*sender, &spec)?;
                *lost += row.lost.unwrap_or(0);
                if *sender == self.runner.channel.role {
                    self.result.sent += row.sent as u32;
                    self.result.lost = *lost as u32;
                }
            }
            done += batch;
            let allowed = max_loss * f64::from(datagrams);
            if lost_by_sender.iter().any(|&(_, lost)| lost as f64 > allowed) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn ping(&mut self, settings: Settings) -> Result<(Row, Effort)> {
        let spec = TestSpec {
            length: RunLength::Count(PINGS),
            warmup: Some(WARMUP),
            ..self.spec.pingpong(Settings { size: PING_BYTES, ..settings })
        };
        self.run_trial(TcpRole::Client, &spec)
    }

    /// Times and verifies the direction from `sender`. One core may verify more slowly than a link
    /// carries, so by default those are two trials.
    fn stream(&mut self, sender: TcpRole, verified: Settings, services: Services) -> Result<()> {
        let LinkTestSpec { settings: Settings { size, check, .. }, duration, .. } = *self.spec;
        let time = if check { duration } else { duration / 2 };
        let started_s = self.started.elapsed().as_secs_f32();
        let (lanes, threads) = self.spec.lanes_and_threads(services);
        self.runner.make_room_for(threads);
        let events = verified.events || self.spec.threads_use_events;
        let base = TestSpec {
            lanes,
            threads,
            length: RunLength::Time(time),
            warmup: Some(WARMUP),
            ..self.spec.pingpong(Settings { events, ..verified })
        };
        let mut timed = stream_spec(base.clone(), services.writes, size, WINDOW);
        timed.settings.check = check;
        let (row, effort) = self.run_trial(sender, &timed)?;
        if sender == self.runner.channel.role {
            self.result.mbit_per_s = row.mbit_per_s.map(|rate| rate as f32);
            self.result.timed_at_s = started_s;
            self.result.sending = effort;
        } else {
            self.result.receiving = effort;
        }
        if !check {
            // As many bytes are outstanding as before, since a slow link takes long to drain them.
            let larger = size.max(LEAST_VERIFIED_BYTES);
            let window = (WINDOW / (larger / size.max(1))).max(2);
            self.run_trial(sender, &stream_spec(base, services.writes, larger, window))?;
        }
        Ok(())
    }

    fn run_trial(&mut self, leader: TcpRole, spec: &TestSpec) -> Result<(Row, Effort)> {
        let role = if leader == self.runner.channel.role { Role::Leader } else { Role::Follower };
        spec.validate(self.runner.path.protocol)?;
        let trial = self.runner.trial(spec, spec.largest(), role);
        let mut watch = CpuWatch {
            clock: self.clock,
            await_start: self.hooks.await_start,
            polls: !spec.settings.events && !trial.is_idle(),
            before: CpuTime::default(),
            spent: CpuTime::default(),
        };
        let ran = self.runner.run(&trial, &mut watch)?;
        let mut result = ran.ok_or_else(|| Error::bad_message(Flaw::OutOfTurn))?;
        if let Some(error) = result.failure.take() {
            return Err(error);
        }
        let row = Row::new(trial.setup(), &result, Circumstances::default());
        if role == Role::Leader {
            self.count_bytes(&row, &spec.settings);
        }
        let effort = Effort { cpu: watch.spent, seconds: row.seconds };
        Ok((row, effort))
    }

    fn count_bytes(&mut self, row: &Row, settings: &Settings) {
        let arrived = row.sent.saturating_sub(row.lost.unwrap_or(0)) * u64::from(row.setup.size);
        if settings.check {
            self.result.verified_bytes += arrived;
        }
        if settings.caps().reliable {
            self.result.rc_bytes += arrived;
        }
    }
}

/// Reads the CPU's time around a trial's traffic.
struct CpuWatch<'run> {
    clock: &'run CpuClock<'run>,
    await_start: &'run dyn Fn(),
    polls: bool,
    before: CpuTime,
    spent: CpuTime,
}

impl Supervisor for CpuWatch<'_> {
    fn has_cancelled(&self) -> bool {
        false
    }

    fn progress(&mut self, _: u64, _: Duration) {}

    fn traffic_begins(&mut self) {
        (self.await_start)();
        self.before = self.clock.read(self.polls);
    }

    fn traffic_has_ended(&mut self) {
        self.spent = self.clock.read(self.polls) - self.before;
    }
}
