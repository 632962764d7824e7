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

/// Returns whether the port has been down, but only ever with others that may be on its leaf.
pub fn is_shared(fabric: &Fabric, port: PortId) -> bool {
    may_be_shared(fabric, port, f64::INFINITY)
}

/// As `is_shared`, but passes over the outages that it is too early to judge at `now_s`.
pub fn may_be_shared(fabric: &Fabric, port: PortId, now_s: f64) -> bool {
    let history = &fabric.port(port).history;
    let mut may_bounce_until_s = f64::NEG_INFINITY;
    for outage in &history.outages {
        if shares(fabric, port, outage) {
            may_bounce_until_s = end_of_bouncing_s(outage);
            continue;
        }
        let Some(down_s) = outage.down_s else { return false };
        let is_a_bounce =
            down_s <= may_bounce_until_s && outage.up_s.unwrap_or(now_s) - down_s <= BOUNCE_S;
        if !is_a_bounce && settles_at_s(down_s) <= now_s {
            return false;
        }
    }
    let may_share = |down_s: RangeInclusive<f64>| {
        settles_at_s(*down_s.end()) > now_s || has_another_gone_down(fabric, port, &down_s)
    };
    let was_down = !history.outages.is_empty() || !history.unreported_s.is_empty();
    was_down && only_counted(history).all(may_share)
}

/// Returns the time from which each port that was down has an outage that can be judged.
pub fn all_settle_at_s(fabric: &Fabric) -> f64 {
    let firsts = fabric.ports.iter().filter_map(|port| times_down(&port.history).next());
    firsts.map(|down_s| settles_at_s(*down_s.end())).fold(0.0, f64::max)
}

/// Marks the shared outages, so that they stay shared when the other ports' are forgotten.
pub fn mark_shared(fabric: &mut Fabric) {
    for port in fabric.port_ids() {
        for at in 0..fabric.port(port).history.outages.len() {
            let is_shared = shares(fabric, port, &fabric.port(port).history.outages[at]);
            fabric.ports[port as usize].history.outages[at].is_excused = is_shared;
        }
    }
}

/// Returns when every port that went down with this one has been heard from.
fn settles_at_s(down_s: f64) -> f64 {
    down_s + TOGETHER_S
}

fn end_of_bouncing_s(outage: &Outage) -> f64 {
    outage.up_s.map_or(f64::INFINITY, |up_s| up_s + BOUNCE_S)
}

fn shares(fabric: &Fabric, port: PortId, own: &Outage) -> bool {
    match own.down_s {
        _ if own.is_excused => true,
        Some(down_s) => has_another_gone_down(fabric, port, &instant(down_s)),
        // The host was away when it began, perhaps because the whole rack was restarting.
        None if own.joined_s.is_some() => true,
        None => were_others_down_from_the_start(fabric, port, own),
    }
}

fn has_another_gone_down(fabric: &Fabric, port: PortId, down_s: &RangeInclusive<f64>) -> bool {
    neighbours(fabric, port).flat_map(times_down).any(|other| are_together(down_s, &other))
}

/// Judges an outage that began before the run, by the others whose beginning no rank has seen.
fn were_others_down_from_the_start(fabric: &Fabric, port: PortId, own: &Outage) -> bool {
    let came_up_together = |other: &Outage| {
        own.up_s.zip(other.up_s).is_some_and(|(own, other)| (own - other).abs() <= TOGETHER_S)
    };
    let firsts = neighbours(fabric, port).filter_map(|history| history.outages.first());
    let mut others = firsts.filter(|first| first.down_s.is_none());
    let from_the_start = others.clone().filter(|other| other.joined_s.is_none()).count() + 1;
    from_the_start >= LEAST_PORTS_FROM_THE_START || others.any(came_up_together)
}

/// Yields the histories of the other ports that may be on the port's leaf.
fn neighbours(fabric: &Fabric, port: PortId) -> impl Iterator<Item = &History> + Clone {
    let leaf = |port| fabric.switches.leaf_of(port);
    let is_beside = move |&other: &PortId| {
        other != port && leaf(port).zip(leaf(other)).is_none_or(|(own, theirs)| own == theirs)
    };
    let others = fabric.rails[fabric.port(port).rail].iter().copied().filter(is_beside);
    others.map(|other| &fabric.port(other).history)
}

/// Yields, for each outage, the times at which it may have begun.
fn times_down(history: &History) -> impl Iterator<Item = RangeInclusive<f64>> {
    let reported = history.outages.iter().filter_map(|outage| outage.down_s).map(instant);
    reported.chain(only_counted(history))
}

/// A counter may show an outage before the rank reports it, and may count it twice. This yields the
/// other outages that counters show.
fn only_counted(history: &History) -> impl Iterator<Item = RangeInclusive<f64>> {
    let is_reported = |counted_s: &RangeInclusive<f64>| {
        let times = |outage: &Outage| {
            outage.down_s.or(outage.joined_s).unwrap_or(0.0)..=end_of_bouncing_s(outage)
        };
        history.outages.iter().any(|outage| are_together(counted_s, &times(outage)))
    };
    history.unreported_s.iter().filter(move |counted_s| !is_reported(counted_s)).cloned()
}

fn instant(at_s: f64) -> RangeInclusive<f64> {
    at_s..=at_s
}

fn are_together(one: &RangeInclusive<f64>, other: &RangeInclusive<f64>) -> bool {
    one.start() - TOGETHER_S <= *other.end() && other.start() - TOGETHER_S <= *one.end()
}
