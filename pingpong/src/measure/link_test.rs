//! All that a mesh finds out about one link. Its two ends go through the same steps, and take turns to lead.

use super::trial::Trial;
use super::{Plan, Row};
use crate::causes::pairing;
use crate::causes::probes::Probed;
use crate::diagnosis::{Circumstances, End, Error, Finding, Flaw, Kind, Result};
use crate::facts::{Engine, Port, Survey};
use crate::host::Network;
use crate::host::cpu::{CpuClock, CpuTime};
use crate::peer::{Control, Deadline, Message, Peer};
use crate::probe::LocalFacts;
use crate::probe::datagrams::{self, Fate, Trust};
use crate::run::{Length, Meter, Part, Role, Supervisor};
use crate::session::Connection;
use crate::settings::{Config, Op, Settings, Transport};
use crate::stall_limit::StallLimit;
use crate::verbs::Adapter;
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

const PING_BYTES: u32 = 64;
const PINGS: u64 = 50;
const DATAGRAM_WINDOW: u32 = 16;
const DATAGRAMS_IN_A_TIMEOUT: u32 = 1000;
/// An examination has about this many steps, each of which may come close to its timeout.
const STEPS: u32 = 12;
/// However small `-s` is, verified messages have several packets.
const LEAST_VERIFIED_BYTES: u32 = 16 << 10;
const WINDOW: u32 = 64;
/// About half a second. On a busy host Soft-RoCE acknowledges later than the usual 67 ms, and a
/// retransmission must mean that a packet was lost.
const KERNEL_QP_TIMEOUT: u8 = 17;

/// What the head asks of every link.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LinkTestSpec {
    /// The bytes in a write.
    pub size: u32,
    /// How long each direction is written to. The first half is timed, and the second verified.
    pub duration: Duration,
    /// All of the writes are both timed and verified.
    pub check: bool,
    /// Each way.
    pub datagrams: u32,
    /// A link that loses more in one direction is not timed.
    pub max_loss: f64,
    pub events: bool,
    pub gid_index: Option<u32>,
    pub traffic_class: u8,
    pub service_level: u8,
    pub timeout: Duration,
}

/// What the head asks of one link.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Services {
    /// Both ends have these transports.
    pub rc: bool,
    pub ud: bool,
    /// If the link is silent, its ends look for the cause as `ibv_pingpong rc` does. That takes seconds.
    pub diagnose: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    Silence,
    Corruption,
}

/// What one end has found, of the way from it to the other.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LinkResult {
    /// It ended the examination.
    pub obstacle: Option<Obstacle>,
    pub path_mtu: Option<u16>,
    /// That is less than both ports take.
    pub narrow: bool,
    /// Datagrams.
    pub sent: u32,
    pub lost: u32,
    pub rtt_ns: Option<u32>,
    pub mbit_per_s: Option<f32>,
    /// From the start of the examination to the start of this end's timed writes.
    pub timed_at_s: f32,
    /// What this end has sent on rc, and how much of all that it sent was verified.
    pub rc_bytes: u64,
    pub verified_bytes: u64,
    /// This end's CPU during the round trips, its own timed writes, and the other end's.
    pub pinging: Effort,
    pub sending: Effort,
    pub receiving: Effort,
    /// What this end knows of the obstacle's cause.
    pub causes: Vec<Finding>,
}

/// What a timed transfer has cost one end.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Effort {
    pub cpu: CpuTime,
    /// Only the end that leads the transfer times it.
    pub seconds: Option<f64>,
}

/// One end's side of an examination.
pub struct LocalEnd<'run> {
    pub adapter: &'run Adapter,
    pub port: Port,
    pub network: &'run Network,
    pub clock: &'run CpuClock<'run>,
}

impl LinkTestSpec {
    pub fn limit(&self) -> StallLimit {
        StallLimit::new(crate::diagnosis::LimitSetting::Flag, self.timeout)
    }

    /// An examination that takes longer has hung.
    pub fn longest(&self) -> Duration {
        let timeouts = STEPS + self.datagrams / DATAGRAMS_IN_A_TIMEOUT;
        self.timeout.saturating_mul(timeouts).saturating_add(2 * self.duration)
    }

    fn settings(&self, transport: Transport, mtu: u32, check: bool) -> Settings {
        let Self { events, traffic_class, service_level, .. } = *self;
        Settings {
            mtu,
            check,
            events,
            traffic_class,
            service_level,
            rx_depth: 64,
            ..Settings::new(transport)
        }
    }

    /// Refuses what no link could be asked.
    pub fn validate(&self) -> Result<()> {
        let config = Config {
            settings: self.settings(Transport::Rc, 1024, true),
            ..Config::new(Transport::Rc)
        };
        Trial::check(&config, &Plan::new(Op::Write, self.size, WINDOW))
    }
}

/// An error is a failure of the test, which says nothing of the link. The caller is the client.
pub fn test_link(
    end: LocalEnd,
    control: Control,
    role: Role,
    spec: &LinkTestSpec,
    services: Services,
) -> Result<LinkResult> {
    let LocalEnd { adapter, port, network, clock } = end;
    let own =
        LocalFacts { settings: Settings::default(), end: port.end(spec.gid_index), tcp: None };
    let mut peer = Connection::over(control, role, own);
    peer.inquires = services.diagnose;
    let mut test = LinkTest {
        adapter,
        clock,
        spec,
        role,
        peer,
        started: Instant::now(),
        found: LinkResult::default(),
    };
    let Err(error) = test.conduct(port, network, services) else {
        return Ok(test.found);
    };
    let error = test.peer.share(error);
    let is_silence = |finding: &Finding| finding.is_obstacle() || finding.is_unanswered();
    let both_stalled = error.kind() == Kind::Stalled && test.peer.peer_failure().is_some()
        || test.peer.peer_failure() == Some(Kind::Stalled);
    let obstacle = match (error.kind(), test.found.obstacle) {
        (Kind::Corrupt, _) => Obstacle::Corruption,
        (_, Some(probed)) => probed,
        _ if both_stalled || error.diagnoses().iter().any(|one| is_silence(&one.finding)) => {
            Obstacle::Silence
        }
        _ => return Err(error),
    };
    let causes = error.findings().filter(|finding| is_cause(finding)).cloned().collect();
    Ok(LinkResult { obstacle: Some(obstacle), causes, ..test.found })
}

/// The others only say that the test failed, or advise a pair to use another port.
fn is_cause(finding: &Finding) -> bool {
    use Finding::*;
    !matches!(
        finding,
        Progress(_)
            | Stalled { .. }
            | FailedCompletion { .. }
            | VerbFailed { .. }
            | NoProbePassed { .. }
            | OtherPath { .. }
    )
}

struct LinkTest<'run> {
    adapter: &'run Adapter,
    clock: &'run CpuClock<'run>,
    spec: &'run LinkTestSpec,
    role: Role,
    peer: Connection,
    started: Instant,
    found: LinkResult,
}

/// Reads the CPU's time around a trial's traffic.
struct CpuWatch<'run> {
    clock: &'run CpuClock<'run>,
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
        self.before = self.clock.read(self.polls);
    }

    fn traffic_has_ended(&mut self) {
        self.spent = self.clock.read(self.polls) - self.before;
    }
}

impl LinkTest<'_> {
    fn control(&mut self) -> &mut Control {
        self.peer.control.as_mut().expect("the connection was made over one")
    }

    fn conduct(&mut self, port: Port, network: &Network, services: Services) -> Result<()> {
        if let Some(index) = self.spec.gid_index.filter(|&index| port.gid(index).is_none()) {
            return Err(Error::rule(format!("{} has no GID with index {index}", port.device)));
        }
        let (sides, ends) = self.choose_gids(port, network)?;
        pairing::both_iwarp([(&sides[0], &ends[0]), (&sides[1], &ends[1])])?;
        let mtus =
            sides.iter().zip(&ends).filter_map(|(side, end)| Some(side.port(end)?.active_mtu));
        let mut mtu = mtus.min().unwrap_or_default();
        let transport = if services.rc { Transport::Rc } else { Transport::Ud };
        if services.ud {
            let Some(passes) = self.probe(&sides, &ends, mtu)? else {
                self.found.obstacle = Some(Obstacle::Silence);
                if services.diagnose {
                    // This fails as a pair's run would, and is explained as that would be.
                    self.ping(self.spec.settings(transport, mtu, true))?;
                }
                return Ok(());
            };
            self.found.path_mtu = Some(passes as u16);
            self.found.narrow = passes < mtu;
            mtu = passes;
            // RC would spend the time waiting to resend.
            if self.loses_too_many(mtu)? || mtu < 256 {
                return Ok(());
            }
        }
        let mut settings = self.spec.settings(transport, mtu, true);
        if self.clock.engine == Engine::Kernel && services.rc && !self.adapter.is_iwarp() {
            settings.tuning.qp_timeout = KERNEL_QP_TIMEOUT;
        }
        let (pings, effort) = self.ping(settings)?;
        self.found.rtt_ns = pings.rtt_ns.map(|times| times.p50.try_into().unwrap_or(u32::MAX));
        self.found.pinging = effort;
        // Polling would take the core that a software device needs, and hide how much it needs.
        settings.events |= self.clock.engine != Engine::Hardware;
        self.stream(Role::Client, settings)?;
        self.stream(Role::Server, settings)
    }

    fn ping(&mut self, settings: Settings) -> Result<(Row, Effort)> {
        let plan = Plan::new(Op::Send, PING_BYTES, 1);
        self.trial(Role::Client, settings, &plan, Length::Count(PINGS))
    }

    /// Times and verifies the way from `sender`. One core may verify more slowly than a link
    /// carries, so by default those are two trials.
    fn stream(&mut self, sender: Role, verified: Settings) -> Result<()> {
        let LinkTestSpec { size, duration, check, .. } = *self.spec;
        let plan = |size: u32, window: u32| match verified.transport {
            Transport::Ud => Plan::new(Op::Send, size.min(verified.mtu), WINDOW),
            _ => Plan::new(Op::Write, size, window),
        };
        let timed_for = if check { duration } else { duration / 2 };
        let started_s = self.started.elapsed().as_secs_f32();
        let timed = Settings { check, ..verified };
        let (row, effort) =
            self.trial(sender, timed, &plan(size, WINDOW), Length::Time(timed_for))?;
        if sender == self.role {
            self.found.mbit_per_s = row.mbit_per_s.map(|rate| rate as f32);
            self.found.timed_at_s = started_s;
            self.found.sending = effort;
        } else {
            self.found.receiving = effort;
        }
        if !check {
            // As many bytes are outstanding as before, since a slow link takes long to drain them.
            let larger = size.max(LEAST_VERIFIED_BYTES);
            let plan = plan(larger, (WINDOW / (larger / size.max(1))).max(2));
            self.trial(sender, verified, &plan, Length::Time(timed_for))?;
        }
        Ok(())
    }

    /// Each loss takes time, so a large count goes in growing batches, which stop once it is clear.
    fn loses_too_many(&mut self, mtu: u32) -> Result<bool> {
        let LinkTestSpec { datagrams, max_loss, .. } = *self.spec;
        let settings = self.spec.settings(Transport::Ud, mtu.max(256), true);
        let plan = Plan::new(Op::Send, mtu, DATAGRAM_WINDOW);
        let mut done = 0;
        let mut lost = [0; 2];
        while done < datagrams {
            let batch = done.max(DATAGRAMS_IN_A_TIMEOUT).min(datagrams - done);
            for sender in [Role::Client, Role::Server] {
                let (row, _) = self.trial(sender, settings, &plan, Length::Count(batch.into()))?;
                lost[position(sender)] += row.lost.unwrap_or(0);
                if sender == self.role {
                    self.found.sent += row.sent as u32;
                    self.found.lost += row.lost.unwrap_or(0) as u32;
                }
            }
            done += batch;
            if lost.iter().any(|&lost| lost as f64 > max_loss * f64::from(datagrams)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns the caller's and the callee's facts, and their ends.
    fn choose_gids(&mut self, port: Port, network: &Network) -> Result<([Survey; 2], [End; 2])> {
        let (role, deadline) = (self.role, Deadline::of(self.spec.limit()));
        let own = self.peer.own.survey(Vec::from_iter(port.narrowed(None, self.spec.gid_index)));
        let control = self.control();
        control.send_survey(&own);
        let mut sides = [own, control.recv_survey(&deadline)?];
        sides.rotate_left(position(role));
        let ends = if role == Role::Client {
            let best = pairing::best(&sides[0], &sides[1], &network.routes());
            let ends = best.unwrap_or(sides.each_ref().map(|side| side.using.clone()));
            control.send(&Message::Probe { ends: ends.clone(), unmarked: false });
            ends
        } else {
            control.expect_by(&deadline, |message| match message {
                Message::Probe { ends, .. } => Some(ends),
                _ => None,
            })?
        };
        let own = &mut self.peer.own.end;
        own.gid_index = own.gid_index.or(ends[position(role)].gid_index);
        Ok((sides, ends))
    }

    /// The largest datagram that passes both ways, if any does.
    fn probe(&mut self, sides: &[Survey; 2], ends: &[End; 2], largest: u32) -> Result<Option<u32>> {
        let (here, deadline) = (position(self.role), Deadline::of(self.spec.limit()));
        let settings = self.spec.settings(Transport::Ud, 1024, false);
        let prober = datagrams::open(self.adapter, &self.peer.own.end, &settings, largest)?;
        let [Some(client), Some(server)] = [0, 1].map(|side| sides[side].place(&ends[side])) else {
            return Err(Error::bad_message(Flaw::BadValue));
        };
        let places = [client, server];
        match datagrams::run(
            self.control(),
            &deadline,
            Some(prober),
            Some(&places[1 - here]),
            Trust::Any,
        )? {
            Fate::Arrived(arrived) => {
                Ok(Probed { places, unmarked: false, largest, arrived }.widest())
            }
            Fate::Failed(error) => Err(error),
            // One cannot so much as address the other, or the peer's error will count.
            Fate::Unsent => Ok(None),
        }
    }

    fn trial(
        &mut self,
        leader: Role,
        settings: Settings,
        plan: &Plan,
        length: Length,
    ) -> Result<(Row, Effort)> {
        let End { device, port, gid_index } = self.peer.own.end.clone();
        let config = Config {
            settings,
            device: Some(device),
            ib_port: port,
            gid_index,
            stall_limit: self.spec.limit(),
            ..Config::new(settings.transport)
        };
        let warmup =
            if matches!(length, Length::Time(_)) || plan.measures_latency() { 5 } else { 0 };
        let part = if leader == self.role {
            Part::Lead(Meter::new(warmup, length, 1))
        } else {
            Part::Follow
        };
        self.peer.role = part.role();
        let plan = &if self.adapter.is_iwarp() { plan.on_iwarp() } else { plan.clone() };
        Trial::check(&config, plan)?;
        let trial = Trial::new(&config, plan, plan.largest, part.role());
        if leader != self.role && !self.peer.recv_addresses(trial.limit)? {
            return Err(Error::bad_message(Flaw::OutOfTurn));
        }
        // The target of writes that nobody verifies sees no completions, and sleeps.
        let is_idle = leader != self.role && plan.op == Op::Write && !settings.check;
        let mut watch = CpuWatch {
            clock: self.clock,
            polls: !settings.events && !is_idle,
            before: CpuTime::default(),
            spent: CpuTime::default(),
        };
        let mut finished = trial.run(self.adapter, &mut self.peer, part, &mut watch)?;
        if let Some(error) = finished.failure.take() {
            return Err(error);
        }
        let row = Row::new(trial.setup, &finished, Circumstances::default());
        if leader == self.role {
            self.count_bytes(&row, &settings);
        }
        let effort = Effort { cpu: watch.spent, seconds: row.seconds };
        Ok((row, effort))
    }

    fn count_bytes(&mut self, row: &Row, settings: &Settings) {
        let arrived = row.sent.saturating_sub(row.lost.unwrap_or(0)) * u64::from(row.setup.size);
        if settings.check {
            self.found.verified_bytes += arrived;
        }
        if settings.transport == Transport::Rc {
            self.found.rc_bytes += arrived;
        }
    }
}

fn position(role: Role) -> usize {
    usize::from(role == Role::Server)
}
