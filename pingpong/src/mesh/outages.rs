//! The ports that have gone down together. Those have more likely lost a switch than each its cable.

use super::fabric::Fabric;
use super::schedule::PortId;

/// Ranks notice an outage at different times, and their clocks are set by when they became ready.
const TOGETHER_S: f64 = 2.0;
/// Two ports may be down from the start by chance.
const LEAST_PORTS_FROM_THE_START: usize = 3;

/// Returns whether the port's last outage is also that of others that may be on its leaf.
pub fn is_shared(fabric: &Fabric, port: PortId) -> bool {
    let last = |port: PortId| fabric.port(port).history.outages.last();
    let Some(own) = last(port) else { return false };
    let leaf = |port| fabric.switches.leaf_of(port);
    let is_beside = |&other: &PortId| {
        other != port && leaf(port).zip(leaf(other)).is_none_or(|(own, theirs)| own == theirs)
    };
    let others =
        fabric.rails[fabric.port(port).rail].iter().copied().filter(is_beside).filter_map(last);
    let are_together = |one: Option<f64>, other: Option<f64>| {
        one.zip(other).is_some_and(|(one, other)| (one - other).abs() <= TOGETHER_S)
    };
    if own.down_s.is_some() {
        return others.into_iter().any(|other| are_together(own.down_s, other.down_s));
    }
    let mut from_the_start = others.filter(|other| other.down_s.is_none());
    from_the_start.clone().count() + 1 >= LEAST_PORTS_FROM_THE_START
        || from_the_start.any(|other| are_together(own.up_s, other.up_s))
}
