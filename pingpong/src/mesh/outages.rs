//! Whether a port's outages are its own. Ports that go down together have more likely lost a switch
//! than each its cable.

use super::fabric::Fabric;
use super::history::{History, Outage};
use super::schedule::PortId;
use super::thresholds::FLAP_MEMORY_S;
use std::ops::RangeInclusive;

/// Ranks notice an outage at different times, and their clocks are set by when they became ready.
const TOGETHER_S: f64 = 2.0;
/// A link may bounce for this long while it trains. A monitor must still remember why it was down.
const BOUNCE_S: f64 = FLAP_MEMORY_S;
/// Two ports may be down from the start by chance.
const LEAST_PORTS_FROM_THE_START: usize = 3;

/// An outage, with the bounces that follow it.
struct Episode {
    /// When the port may have gone down. This is `None` if it was down from the start.
    down_s: Option<RangeInclusive<f64>>,
    up_s: Option<f64>,
    is_known_as_shared: bool,
}

impl Episode {
    fn of(outage: &Outage) -> Self {
        let Outage { down_s, up_s, is_known_as_shared } = *outage;
        Self { down_s: down_s.map(instant), up_s, is_known_as_shared }
    }

    fn includes(&self, down_s: &RangeInclusive<f64>) -> bool {
        let start_s = self.down_s.as_ref().map_or(0.0, |own| *own.start());
        let end_s = self.up_s.map_or(f64::INFINITY, |up_s| up_s + BOUNCE_S);
        start_s - TOGETHER_S <= *down_s.end() && *down_s.start() <= end_s
    }

    /// Returns when every port that went down with this one has been heard from.
    fn settles_at_s(&self) -> f64 {
        self.down_s.as_ref().map_or(0.0, |down_s| down_s.end() + TOGETHER_S)
    }
}

/// Returns whether the port has been down, but only ever with others that may be on its leaf.
pub fn is_shared(fabric: &Fabric, port: PortId) -> bool {
    may_be_shared(fabric, port, f64::INFINITY)
}

/// As `is_shared`, but passes over the outages that other ports may yet turn out to share.
pub fn may_be_shared(fabric: &Fabric, port: PortId, now_s: f64) -> bool {
    let episodes = episodes(&fabric.port(port).history);
    let is_excused = |own: &Episode| own.settles_at_s() > now_s || shares(fabric, port, own);
    !episodes.is_empty() && episodes.iter().all(is_excused)
}

/// Returns the time from which each port that was down has an outage that can be judged.
pub fn all_settle_at_s(fabric: &Fabric) -> f64 {
    let first_of = |history| episodes(history).first().map(Episode::settles_at_s);
    fabric.ports.iter().filter_map(|port| first_of(&port.history)).fold(0.0, f64::max)
}

/// Marks the shared outages, so that they stay shared when the other ports' are forgotten.
pub fn mark_shared(fabric: &mut Fabric) {
    for port in fabric.port_ids() {
        for at in 0..fabric.port(port).history.outages.len() {
            let own = Episode::of(&fabric.port(port).history.outages[at]);
            let is_shared = shares(fabric, port, &own);
            fabric.ports[port as usize].history.outages[at].is_known_as_shared = is_shared;
        }
    }
}

fn episodes(history: &History) -> Vec<Episode> {
    let mut episodes: Vec<Episode> = Vec::new();
    for outage in &history.outages {
        let after_last = outage.down_s.zip(episodes.last());
        if !after_last.is_some_and(|(down_s, last)| last.includes(&instant(down_s))) {
            episodes.push(Episode::of(outage));
        }
    }
    // A counter may show an outage before the rank reports it, and may count it twice.
    for down_s in &history.unreported_s {
        if !episodes.iter().any(|episode| episode.includes(down_s)) {
            let up_s = Some(*down_s.end());
            episodes.push(Episode {
                down_s: Some(down_s.clone()),
                up_s,
                is_known_as_shared: false,
            });
        }
    }
    episodes
}

fn shares(fabric: &Fabric, port: PortId, own: &Episode) -> bool {
    if own.is_known_as_shared {
        return true;
    }
    let leaf = |port| fabric.switches.leaf_of(port);
    let is_beside = |&other: &PortId| {
        other != port && leaf(port).zip(leaf(other)).is_none_or(|(own, theirs)| own == theirs)
    };
    let others = fabric.rails[fabric.port(port).rail].iter().copied().filter(is_beside);
    let others = others.map(|other| &fabric.port(other).history);
    if let Some(down_s) = &own.down_s {
        return others.flat_map(times_down).any(|other| are_together(down_s, &other));
    }
    let mut from_the_start =
        others.filter_map(|history| history.outages.iter().rfind(|one| one.down_s.is_none()));
    let came_up_together = |other: &Outage| {
        own.up_s.zip(other.up_s).is_some_and(|(own, other)| (own - other).abs() <= TOGETHER_S)
    };
    from_the_start.clone().count() + 1 >= LEAST_PORTS_FROM_THE_START
        || from_the_start.any(came_up_together)
}

fn times_down(history: &History) -> impl Iterator<Item = RangeInclusive<f64>> {
    let reported = history.outages.iter().filter_map(|outage| outage.down_s).map(instant);
    reported.chain(history.unreported_s.iter().cloned())
}

fn instant(at_s: f64) -> RangeInclusive<f64> {
    at_s..=at_s
}

fn are_together(one: &RangeInclusive<f64>, other: &RangeInclusive<f64>) -> bool {
    one.start() - TOGETHER_S <= *other.end() && other.start() - TOGETHER_S <= *one.end()
}
