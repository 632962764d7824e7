//! All that a mesh finds out about one link. Its two ends go through the same steps, and take turns to lead.

use super::trial::Trial;
use super::{Plan, Row};
use crate::causes::pairing;
use crate::causes::probes::Probed;
use crate::diagnosis::{Circumstances, End, Error, Finding, Flaw, Kind, Result};
use crate::facts::{Port, Survey};
use crate::host::Network;
use crate::inquiry::Standpoint;
use crate::inquiry::probe::{self, Fate};
use crate::peer::{Control, Deadline, Message, Peer};
use crate::run::{Length, Meter, Part, Role, Supervisor};
use crate::session::Connection;
use crate::settings::{Config, Op, Settings, Transport};
use crate::stall_limit::StallLimit;
use crate::verbs::Adapter;
use serde::{Deserialize, Serialize};
use std::time::Duration;

const PING_BYTES: u32 = 64;
const PINGS: u64 = 50;
const DATAGRAM_WINDOW: u32 = 16;
const DATAGRAMS_IN_A_TIMEOUT: u32 = 1000;
/// An examination has about this many steps, each of which may come close to its timeout.
const STEPS: u32 = 10;
/// Messages of several packets, which are verified before any is timed.
const CHECKED_BYTES: u32 = 16 << 10;
const CHECKED_WRITES: u64 = 16;
const WINDOW: u32 = 64;

/// What the head asks of every link.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Regimen {
    /// Of a timed write, and for how long each direction is timed.
    pub size: u32,
    pub duration: Duration,
    /// Whether the timed writes are verified too.
    pub check: bool,
    /// Each way.
    pub datagrams: u32,
    /// A link that loses more is not timed.
    pub max_loss: f64,
    pub events: bool,
    pub gid_index: Option<u32>,
    pub traffic_class: u8,
    pub service_level: u8,
    pub timeout: Duration,
}

/// The transports that both ends have.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Services {
    pub rc: bool,
    pub ud: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    Silence,
    Corruption,
}

/// What one end has found, of the way from it to the other.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Crossing {
    /// It ended the examination.
    pub obstacle: Option<Obstacle>,
    pub path_mtu: Option<u16>,
    /// That is less than both ports take.
    pub narrow: bool,
    pub sent: u32,
    pub lost: u32,
    pub rtt_ns: Option<u32>,
    pub mbit_per_s: Option<f32>,
}

impl Regimen {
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
            settings: self.settings(Transport::Rc, 1024, self.check),
            ..Config::new(Transport::Rc)
        };
        Trial::check(&config, &Plan::new(Op::Write, self.size, WINDOW))
    }
}

/// An error is a failure of the test, which says nothing of the link.
pub fn examine(
    (adapter, port, network): (&Adapter, Port, &Network),
    (control, role): (Control, Role),
    regimen: &Regimen,
    services: Services,
) -> Result<Crossing> {
    let own =
        Standpoint { settings: Settings::default(), end: port.end(regimen.gid_index), tcp: None };
    let peer = Connection::over(control, role, own);
    let mut examination = Examination { adapter, regimen, role, peer, found: Crossing::default() };
    let Err(error) = examination.conduct(port, network, services) else {
        return Ok(examination.found);
    };
    let error = examination.peer.share(error);
    let is_silence = |finding: &Finding| finding.is_obstacle() || finding.is_unanswered();
    let both_stalled = error.kind() == Kind::Stalled && examination.peer.peer_failure().is_some()
        || examination.peer.peer_failure() == Some(Kind::Stalled);
    let obstacle = match error.kind() {
        Kind::Corrupt => Obstacle::Corruption,
        _ if both_stalled || error.diagnoses().iter().any(|one| is_silence(&one.finding)) => {
            Obstacle::Silence
        }
        _ => return Err(error),
    };
    Ok(Crossing { obstacle: Some(obstacle), ..examination.found })
}

struct Examination<'run> {
    adapter: &'run Adapter,
    regimen: &'run Regimen,
    /// The caller is the client.
    role: Role,
    peer: Connection,
    found: Crossing,
}

struct Unwatched;

impl Supervisor for Unwatched {
    fn has_cancelled(&self) -> bool {
        false
    }

    fn progress(&mut self, _: u64, _: Duration) {}
}

impl Examination<'_> {
    fn control(&mut self) -> &mut Control {
        self.peer.control.as_mut().expect("the connection was made over one")
    }

    fn conduct(&mut self, port: Port, network: &Network, services: Services) -> Result<()> {
        if let Some(index) = self.regimen.gid_index.filter(|&index| port.gid(index).is_none()) {
            return Err(Error::rule(format!("{} has no GID with index {index}", port.device)));
        }
        let (sides, ends) = self.choose_gids(port, network)?;
        pairing::both_iwarp([(&sides[0], &ends[0]), (&sides[1], &ends[1])])?;
        let mtus =
            sides.iter().zip(&ends).filter_map(|(side, end)| Some(side.port(end)?.active_mtu));
        let mut mtu = mtus.min().unwrap_or_default();
        let Regimen { size, duration, check, .. } = *self.regimen;
        if services.ud {
            let Some(passes) = self.probe(&sides, &ends, mtu)? else {
                self.found.obstacle = Some(Obstacle::Silence);
                return Ok(());
            };
            (self.found.path_mtu, self.found.narrow, mtu) =
                (Some(passes as u16), passes < mtu, passes);
            // RC would spend the time waiting to resend.
            if self.loses_too_many(mtu)? || mtu < 256 {
                return Ok(());
            }
        }
        let (transport, op, largest) = match services.rc {
            true => (Transport::Rc, Op::Write, u32::MAX),
            false => (Transport::Ud, Op::Send, mtu),
        };
        let settings = |check| self.regimen.settings(transport, mtu, check);
        let [checked, timed] = [true, check].map(settings);
        let pings = self.trial(
            Role::Client,
            checked,
            &Plan::new(Op::Send, PING_BYTES, 1),
            Length::Count(PINGS),
        )?;
        self.found.rtt_ns = pings.rtt_ns.map(|times| times.p50.try_into().unwrap_or(u32::MAX));
        if services.rc && !check {
            self.both_ways(
                checked,
                &Plan::new(op, CHECKED_BYTES, 4),
                Length::Count(CHECKED_WRITES),
            )?;
        }
        let [own, _] = self.both_ways(
            timed,
            &Plan::new(op, size.min(largest), WINDOW),
            Length::Time(duration),
        )?;
        self.found.mbit_per_s = own.mbit_per_s.map(|rate| rate as f32);
        Ok(())
    }

    /// Each loss takes time, so a large count goes in growing batches, which stop once it is clear.
    fn loses_too_many(&mut self, mtu: u32) -> Result<bool> {
        let Regimen { datagrams, max_loss, .. } = *self.regimen;
        let settings = self.regimen.settings(Transport::Ud, mtu.max(256), true);
        let (mut done, mut lost) = (0, 0);
        while done < datagrams {
            let batch = done.max(DATAGRAMS_IN_A_TIMEOUT).min(datagrams - done);
            let length = Length::Count(batch.into());
            let [own, theirs] =
                self.both_ways(settings, &Plan::new(Op::Send, mtu, DATAGRAM_WINDOW), length)?;
            self.found.sent += own.sent as u32;
            self.found.lost += own.lost.unwrap_or(0) as u32;
            (done, lost) = (done + batch, lost + own.lost.unwrap_or(0) + theirs.lost.unwrap_or(0));
            if lost as f64 > max_loss * 2.0 * f64::from(datagrams) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns the caller's and the callee's facts, and their ends.
    fn choose_gids(&mut self, port: Port, network: &Network) -> Result<([Survey; 2], [End; 2])> {
        let (role, deadline) = (self.role, Deadline::of(self.regimen.limit()));
        let own = self.peer.own.survey(Vec::from_iter(port.narrowed(None, self.regimen.gid_index)));
        let control = self.control();
        control.tell_survey(&own);
        let mut sides = [own, control.hear_survey(&deadline)?];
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
        let (here, deadline) = (position(self.role), Deadline::of(self.regimen.limit()));
        let settings = self.regimen.settings(Transport::Ud, 1024, false);
        let prober = probe::open(self.adapter, &self.peer.own.end, &settings, largest)?;
        let [Some(client), Some(server)] = [0, 1].map(|side| sides[side].place(&ends[side])) else {
            return Err(Error::bad_message(Flaw::BadValue));
        };
        let places = [client, server];
        match probe::run(self.control(), &deadline, Some(prober), Some(&places[1 - here]))? {
            Fate::Arrived(arrived) => {
                Ok(Probed { places, unmarked: false, largest, arrived }.widest())
            }
            Fate::Failed(error) => Err(error),
            // One cannot so much as address the other, or the peer's error will count.
            Fate::Unsent => Ok(None),
        }
    }

    /// Returns this end's row first.
    fn both_ways(&mut self, settings: Settings, plan: &Plan, length: Length) -> Result<[Row; 2]> {
        let mut rows = [
            self.trial(Role::Client, settings, plan, length)?,
            self.trial(Role::Server, settings, plan, length)?,
        ];
        rows.rotate_left(position(self.role));
        Ok(rows)
    }

    fn trial(
        &mut self,
        leader: Role,
        settings: Settings,
        plan: &Plan,
        length: Length,
    ) -> Result<Row> {
        let End { device, port, gid_index } = self.peer.own.end.clone();
        let config = Config {
            settings,
            device: Some(device),
            ib_port: port,
            gid_index,
            stall_limit: self.regimen.limit(),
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
        if leader != self.role && !self.peer.hear_addresses(trial.limit)? {
            return Err(Error::bad_message(Flaw::OutOfTurn));
        }
        let mut finished = trial.run(self.adapter, &mut self.peer, part, &mut Unwatched)?;
        match finished.failure.take() {
            Some(error) => Err(error),
            None => Ok(Row::new(trial.setup, &finished, Circumstances::default())),
        }
    }
}

fn position(role: Role) -> usize {
    usize::from(role == Role::Server)
}
