//! Flows, and what became of their packets.
//!
//! A flow is the packets between two ports that have one UDP source port. Switches choose among
//! equal paths by that port, and RoCE v2 takes it from the flow label.

use super::probes::{Arrivals, COPIES, OneWayResult, SIZES, sizes};
use serde::{Deserialize, Serialize};
use std::net::Ipv4Addr;

/// Each label from 1 to this one has a source port of its own. With 0, the QPs' numbers choose it.
pub const LAST_LABEL: u16 = 0x3fff;
/// No fabric has longer paths. Five tiers of switches would make 9.
pub const MAX_HOPS: usize = 9;

pub fn source_port(label: u16) -> u16 {
    0xc000 | label
}

/// Flows with consecutive labels.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FlowRange {
    pub first: u16,
    pub count: u16,
}

impl FlowRange {
    /// Any number gives a range of valid labels.
    pub fn starting_near(first: u16, count: u16) -> Self {
        Self { first: first.clamp(1, LAST_LABEL + 1 - count), count }
    }

    pub fn labels(self) -> impl Iterator<Item = u16> {
        (0..self.count).map(move |step| self.first.saturating_add(step))
    }
}

/// A router to ask again and again, with probes of one flow that expire there.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HopWatch {
    pub label: u16,
    /// The first router is number 1.
    pub hop: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HopAnswers {
    pub answered: u8,
    pub missing: u8,
}

/// How many of one flow's packets have arrived.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FlowArrivals {
    pub sizes: Arrivals,
    /// These are of the largest size, and followed the others.
    pub extra: u32,
}

/// The routers that a flow crosses in one direction.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Route {
    /// The address from which each router has answered, if it has.
    pub hops: Vec<Option<Ipv4Addr>>,
    /// How many routers are known to get the packets that a dead or narrow flow loses.
    pub reached: u8,
    /// Whether the next router is known not to get them.
    pub ends_there: bool,
}

impl Route {
    /// Returns whether a tracer could have found it.
    pub fn is_sound(&self) -> bool {
        matches!(self.hops[..], [Some(_), ..])
            && self.hops.len() <= MAX_HOPS
            && self.reached > 0
            && usize::from(self.reached) + usize::from(self.ends_there) <= self.hops.len()
    }
}

/// One direction of one flow.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FlowResult {
    /// The largest packet that passes, or 0 if none does.
    pub widest: u16,
    /// Losses are counted only if packets of every size pass.
    pub sent: u32,
    pub lost: u32,
    pub route: Option<Route>,
}

impl FlowResult {
    /// The sender has sent each size up to the `largest`, and then `extra` more packets.
    pub fn of(arrived: FlowArrivals, largest: u32, extra: u32) -> Self {
        match arrived.sizes.result(largest) {
            OneWayResult::Dead => Self::default(),
            OneWayResult::Narrow { passes, .. } => {
                Self { widest: passes as u16, ..Self::default() }
            }
            OneWayResult::Open { lost } => Self {
                widest: largest.max(SIZES[0]) as u16,
                sent: sizes(largest).len() as u32 * u32::from(COPIES) + extra,
                lost: lost + extra.saturating_sub(arrived.extra),
                route: None,
            },
        }
    }

    pub fn is_dead(&self) -> bool {
        self.widest == 0
    }

    /// Returns the smallest size that never arrives, if there is one.
    pub fn failing_size(&self) -> Option<u32> {
        let larger = SIZES.into_iter().find(|&size| size > self.widest.into());
        if self.sent == 0 { larger } else { None }
    }
}

#[test]
fn a_flow_is_dead_narrow_or_open() {
    let result = |counts, extra| {
        let found = FlowResult::of(FlowArrivals { sizes: Arrivals(counts), extra }, 4096, 52);
        (found.widest, found.lost, found.sent, found.failing_size())
    };
    assert_eq!(result([0; 6], 0), (0, 0, 0, Some(64)));
    assert_eq!(result([8, 8, 8, 8, 0, 0], 0), (1024, 0, 0, Some(2048)));
    assert_eq!(result([8, 7, 8, 8, 8, 8], 50), (4096, 3, 100, None));
}
