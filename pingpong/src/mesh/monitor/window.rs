//! The losses of each monitored flow in the last few seconds.

use super::plan::MonitoredLink;
use crate::measure::Obstacle;
use crate::mesh::samples::{Sample, Samples, Test};
use crate::mesh::schedule::PortPair;
use crate::probe::TICK;
use std::collections::VecDeque;
use std::ops::AddAssign;

/// A flow has one sample for each slice of the window.
const SLICES: usize = 4;
const TICKS_OF_A_SLICE: usize = 4;
const TICKS: usize = SLICES * TICKS_OF_A_SLICE;
/// Fewer packets than this may all be lost on a path that is only lossy.
const LEAST_PACKETS_FOR_SILENCE: u32 = 4;

#[derive(Clone, Copy, Default)]
pub struct LossCount {
    pub sent: u32,
    pub lost: u32,
}

impl AddAssign for LossCount {
    fn add_assign(&mut self, other: Self) {
        self.sent += other.sent;
        self.lost += other.lost;
    }
}

struct Tick {
    at_s: f64,
    /// The packets that each flow has lost.
    lost: Vec<u8>,
}

pub struct Window {
    pub links: Vec<MonitoredLink>,
    /// The ticks of each link's two senders, with the newest first.
    ticks: Vec<[VecDeque<Tick>; 2]>,
}

impl Window {
    pub fn new(links: Vec<MonitoredLink>) -> Self {
        Self { ticks: links.iter().map(|_| Default::default()).collect(), links }
    }

    /// Adds how many packets of each flow have arrived from that `sender` of the link.
    pub fn add(&mut self, position: usize, sender: usize, at_s: f64, arrived: &[u32]) {
        let MonitoredLink { flows, copies, .. } = self.links[position];
        if arrived.len() != usize::from(flows.count) {
            return;
        }
        let ticks = &mut self.ticks[position][sender];
        let mut lost = Vec::new();
        for (flow, &count) in arrived.iter().enumerate() {
            let count = u8::try_from(count).unwrap_or(u8::MAX);
            lost.push(copies.saturating_sub(count));
            // A surplus is of packets that were late, and not lost.
            let mut late = count.saturating_sub(copies);
            for earlier in ticks.iter_mut() {
                let found = late.min(earlier.lost[flow]);
                earlier.lost[flow] -= found;
                late -= found;
            }
        }
        ticks.push_front(Tick { at_s, lost });
        ticks.truncate(TICKS);
    }

    /// Drops the ticks of links that have stopped. Those that go on get some slack.
    pub fn slide(&mut self, now_s: f64) {
        let oldest_s = now_s - 1.25 * TICK.as_secs_f64() * TICKS as f64;
        for ticks in self.ticks.iter_mut().flatten() {
            ticks.retain(|tick| tick.at_s >= oldest_s);
        }
    }

    fn count(&self, position: usize, sender: usize, flow: usize, slice: usize) -> LossCount {
        let mut count = LossCount::default();
        let ticks = self.ticks[position][sender].iter();
        for tick in ticks.skip(slice * TICKS_OF_A_SLICE).take(TICKS_OF_A_SLICE) {
            count += LossCount {
                sent: self.links[position].copies.into(),
                lost: tick.lost[flow].into(),
            };
        }
        count
    }

    /// Each slice becomes a round, with the oldest first.
    pub fn tests(&self, samples: &Samples) -> Vec<Test> {
        let mut tests = Vec::new();
        for (slice, round) in (0..SLICES).rev().zip(0..) {
            for (position, &MonitoredLink { link, flows, .. }) in self.links.iter().enumerate() {
                for (flow, label) in flows.labels().enumerate() {
                    let counts = [0, 1].map(|sender| self.count(position, sender, flow, slice));
                    if counts.iter().any(|count| count.sent > 0) {
                        let is_traced = samples.find_flow(link, label).is_some();
                        tests.push(Test { link, round, flow: label, is_traced, ..test_of(counts) });
                    }
                }
            }
        }
        tests
    }

    /// Calls `visit` with each flow's sender and receiver, its label, and its whole count.
    pub fn for_each_flow(&self, mut visit: impl FnMut(PortPair, u16, LossCount)) {
        for (position, &MonitoredLink { ends, flows, .. }) in self.links.iter().enumerate() {
            for (flow, label) in flows.labels().enumerate() {
                for sender in [0, 1] {
                    let mut whole = LossCount::default();
                    for slice in 0..SLICES {
                        whole += self.count(position, sender, flow, slice);
                    }
                    visit([ends[sender], ends[1 - sender]], label, whole);
                }
            }
        }
    }
}

fn test_of(counts: [LossCount; 2]) -> Test {
    let is_blocked =
        counts.map(|count| count.lost == count.sent && count.sent >= LEAST_PACKETS_FOR_SILENCE);
    if is_blocked.contains(&true) {
        return Test { is_blocked, obstacle: Some(Obstacle::Silence), ..Test::default() };
    }
    let samples = counts.map(|LossCount { sent, lost }| Sample { sent, lost, ..Sample::default() });
    Test { samples, ..Test::default() }
}
