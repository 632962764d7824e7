//! One link's figures, and what is wrong with it.

use super::schedule::Pair;
use crate::measure::{Crossing, Obstacle};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    Absent,
    Down,
    Miscabled,
    Unreachable,
    Corrupt,
    PathMtu,
    Loss,
    Slow,
}

impl Code {
    /// Those that a link itself can show, the gravest first.
    pub const OF_LINKS: [Self; 5] =
        [Self::Unreachable, Self::Corrupt, Self::PathMtu, Self::Loss, Self::Slow];

    pub fn name(self) -> &'static str {
        ["absent", "down", "miscabled", "unreachable", "corrupt", "path_mtu", "loss", "slow"]
            [self as usize]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Codes(u8);

impl Codes {
    pub fn has(self, code: Code) -> bool {
        self.0 >> code as u8 & 1 != 0
    }

    pub fn add(&mut self, code: Code) {
        self.0 |= 1 << code as u8;
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = Code> {
        Code::OF_LINKS.into_iter().filter(move |&code| self.has(code))
    }
}

/// A large cluster has millions, so these are small. What was not measured is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Figures {
    pub obstacle: Option<Obstacle>,
    /// The largest packet that passes, and whether the ports would take larger ones.
    pub path_mtu: Option<u16>,
    pub narrow: bool,
    /// Datagrams, both ways together.
    pub sent: u32,
    pub lost: u32,
    pub rtt_ns: Option<u32>,
    /// From each end.
    pub mbit_per_s: Option<[f32; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    /// With the number of its excuse, unless a port was missing or the run was cut short.
    Untested(Option<u16>),
    Measured(Figures),
}

#[derive(Clone, Copy)]
pub struct Link {
    pub ends: Pair,
    pub outcome: Outcome,
    /// What it has, and what it was shown not to have. One flaw can hide another.
    pub flaws: Codes,
    pub cleared: Codes,
    pub retested: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Good,
    Bad,
    Untested,
}

impl Figures {
    /// Of what each end has found.
    pub fn of([near, far]: [Crossing; 2]) -> Self {
        Self {
            obstacle: near.obstacle.max(far.obstacle),
            path_mtu: near.path_mtu,
            narrow: near.narrow,
            sent: near.sent.saturating_add(far.sent),
            lost: near.lost.saturating_add(far.lost),
            rtt_ns: near.rtt_ns,
            mbit_per_s: near.mbit_per_s.zip(far.mbit_per_s).map(Into::into),
        }
    }

    pub fn loss(&self) -> Option<f64> {
        (self.sent > 0).then(|| f64::from(self.lost) / f64::from(self.sent))
    }

    /// That of its slower direction.
    pub fn bandwidth(&self) -> Option<f32> {
        self.mbit_per_s.map(|[there, back]| there.min(back))
    }

    /// With the better of each two times, since noise only ever slows a link.
    pub fn or_quicker(mut self, earlier: &Self) -> Self {
        self.rtt_ns = self.rtt_ns.map(|own| own.min(earlier.rtt_ns.unwrap_or(own)));
        if let (Some(own), Some(earlier)) = (&mut self.mbit_per_s, earlier.mbit_per_s) {
            *own = [own[0].max(earlier[0]), own[1].max(earlier[1])];
        }
        self
    }
}

impl Link {
    pub fn new(ends: Pair) -> Self {
        let (flaws, cleared) = Default::default();
        Self { ends, outcome: Outcome::Untested(None), flaws, cleared, retested: false }
    }

    pub fn figures(&self) -> Option<&Figures> {
        if let Outcome::Measured(figures) = &self.outcome { Some(figures) } else { None }
    }

    pub fn state(&self) -> State {
        match self.outcome {
            Outcome::Untested(_) => State::Untested,
            _ if self.flaws.is_empty() => State::Good,
            _ => State::Bad,
        }
    }
}
