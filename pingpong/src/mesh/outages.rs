//! The ports that have gone down together. Those have more likely lost a switch than each its cable.

use super::fabric::Fabric;
use super::history::Outage;
use super::schedule::PortId;

/// Ranks notice an outage at different times, and their clocks are set by when they became ready.
const TOGETHER_S: f64 = 2.0;
/// Two ports may be down from the start by chance.
const LEAST_PORTS_FROM_THE_START: usize = 3;
/// A switch takes its ports down equally often, but a port may bounce as it comes up, and a counter
/// may count an outage twice. One that is down more often than this for each of another's outages
/// has its own.
const MOST_TIMES_FOR_ONE: u64 = 10;

/// Returns whether the port's last outage is also that of others that may be on its leaf.
pub fn is_shared(fabric: &Fabric, port: PortId) -> bool {
    fabric
        .port(port)
        .history
        .timed_outages()
        .next_back()
        .is_some_and(|own| shares(fabric, port, own))
}

/// As `is_shared`, but passes over the outages that other ports may yet turn out to share.
pub fn may_be_shared(fabric: &Fabric, port: PortId, now_s: f64) -> bool {
    let outages = || fabric.port(port).history.timed_outages().rev();
    match outages().find(|outage| settles_at_s(*outage) <= now_s) {
        Some(own) => shares(fabric, port, own),
        None => outages().next().is_some(),
    }
}

/// Returns the time from which each port that was down has an outage that can be judged.
pub fn all_settle_at_s(fabric: &Fabric) -> f64 {
    let firsts = fabric.ports.iter().filter_map(|port| port.history.timed_outages().next());
    firsts.map(settles_at_s).fold(0.0, f64::max)
}

fn settles_at_s(outage: Outage) -> f64 {
    outage.down_s.map_or(0.0, |down_s| down_s + TOGETHER_S)
}

fn shares(fabric: &Fabric, port: PortId, own: Outage) -> bool {
    let leaf = |port| fabric.switches.leaf_of(port);
    let is_beside = |&other: &PortId| {
        other != port && leaf(port).zip(leaf(other)).is_none_or(|(own, theirs)| own == theirs)
    };
    let others = fabric.rails[fabric.port(port).rail].iter().copied().filter(is_beside);
    let times_down = fabric.port(port).history.times_down();
    let mut others = others
        .map(|other| &fabric.port(other).history)
        .filter(|other| other.times_down().saturating_mul(MOST_TIMES_FOR_ONE) >= times_down);
    let are_together = |one: Option<f64>, other: Option<f64>| {
        one.zip(other).is_some_and(|(one, other)| (one - other).abs() <= TOGETHER_S)
    };
    if let Some(down_s) = own.down_s {
        return others.any(|history| {
            let mut outages = history.timed_outages().rev();
            let closest = outages.find(|other| other.down_s <= Some(down_s + TOGETHER_S));
            closest.is_some_and(|other| are_together(own.down_s, other.down_s))
                || are_together(own.down_s, history.last_unreported_s())
        });
    }
    let mut from_the_start =
        others.filter_map(|history| history.outages.first()).filter(|first| first.down_s.is_none());
    from_the_start.clone().count() + 1 >= LEAST_PORTS_FROM_THE_START
        || from_the_start.any(|other| are_together(own.up_s, other.up_s))
}
