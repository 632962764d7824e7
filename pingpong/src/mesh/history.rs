//! What has happened to a port, or to a host.

use super::schedule::PortId;
use crate::causes::counters::{CounterKind, most_of_kind};
use crate::diagnosis::Counters;
use serde::{Deserialize, Serialize};
use std::ops::RangeInclusive;

/// Outages beyond this number are still counted, but their times are not kept.
const MAX_OUTAGES: usize = 1000;

/// What has happened to a port during the run.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct History {
    pub outages: Vec<Outage>,
    /// When the port last went down or came up.
    #[serde(skip)]
    pub last_change_s: f64,
    /// How often the port was seen to be down, including at the start.
    times_seen_down: u64,
    /// Whether a test found the port down, even if no event or counter says so.
    pub was_found_down: bool,
    /// The times between two readings of the counters in which they, or a test, showed an outage
    /// that the rank had not reported.
    #[serde(default)]
    pub unreported_s: Vec<RangeInclusive<f64>>,
    #[serde(skip)]
    last_reading_s: f64,
    /// The growth of the port's counters.
    pub counters: Counters,
    /// The number of packets that the port has sent or received.
    pub packets: u64,
    /// The bytes that the port has sent and the receiver has verified.
    pub verified_bytes: u64,
    /// The bytes that the port has sent in a way that detects a damaged packet. `packets_lost`
    /// counts the packets that were detected.
    pub watched_bytes: u64,
    pub packets_lost: u64,
}

/// A time during which a port was down, in seconds since the start of the run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outage {
    /// This is `None` if the port was already down at the start of the run or the pass, or when its
    /// host joined.
    pub down_s: Option<f64>,
    /// When the port's host joined, if the port was then already down.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub joined_s: Option<f64>,
    /// This is `None` if the port is still down.
    pub up_s: Option<f64>,
    /// Whether the cause may be a switch, whatever the other ports' histories now hold.
    #[serde(default)]
    pub is_excused: bool,
}

pub struct Change {
    pub at_s: f64,
    pub kind: ChangeKind,
}

pub enum ChangeKind {
    PortDown(PortId),
    PortUp(PortId),
    HostLeft(usize),
    HostJoined(usize),
}

impl History {
    /// Counts the outages. The link-down counter includes those that were too short for an event.
    pub fn times_down(&self) -> u64 {
        let at_start = self.outages.first().is_some_and(|first| first.down_s.is_none());
        let counted = most_of_kind(&self.counters, CounterKind::LinkDown);
        let seen = self.times_seen_down.max(self.was_found_down.into());
        seen.max(counted.saturating_add(at_start.into()))
    }

    /// Records a reading of the counters, before which `times_down` was `times_before`.
    pub fn note_reading(&mut self, times_before: u64, now_s: f64) {
        if self.times_down() > times_before && self.unreported_s.len() < MAX_OUTAGES {
            self.unreported_s.push(self.last_reading_s..=now_s);
        }
        self.last_reading_s = now_s;
    }

    pub fn went_down(&mut self, down_s: Option<f64>) {
        self.last_change_s = down_s.unwrap_or(0.0);
        self.times_seen_down = self.times_seen_down.saturating_add(1);
        if self.outages.len() < MAX_OUTAGES {
            self.outages.push(Outage { down_s, joined_s: None, up_s: None, is_excused: false });
        }
    }

    pub fn came_up(&mut self, at_s: f64) {
        self.last_change_s = at_s;
        if let Some(last) = self.outages.last_mut() {
            last.up_s.get_or_insert(at_s);
        }
    }

    /// Records that the outage at that position, if there is one, began before the host joined.
    pub fn note_unwatched_outage(&mut self, position: usize, joined_s: f64) {
        if let Some(outage) = self.outages.get_mut(position) {
            outage.down_s = None;
            outage.joined_s = Some(joined_s);
        }
    }

    /// As `append`, for any pass but the first. If such a pass begins with a new outage, the port's
    /// host has just joined.
    pub fn resume(&mut self, later: &Self, start_s: f64) {
        let first_new = self.outages.len();
        self.append(later, start_s);
        if self.outages.get(first_new).is_some_and(|outage| outage.down_s.is_none()) {
            self.note_unwatched_outage(first_new, start_s);
        }
    }

    /// Adds the history of the pass that began at `start_s`.
    pub fn append(&mut self, later: &Self, start_s: f64) {
        let mut outages = later.outages.iter().copied().peekable();
        let mut times_down = later.times_seen_down.max(later.was_found_down.into());
        let is_still_down = self.outages.last().is_some_and(|last| last.up_s.is_none());
        match outages.next_if(|first| is_still_down && first.down_s.is_none()) {
            Some(continued) => {
                times_down -= 1;
                if let Some(up_s) = continued.up_s {
                    self.came_up(up_s);
                }
            }
            // Only a host that was absent can have a port that came up unseen.
            None => self.came_up(start_s),
        }
        self.times_seen_down = self.times_seen_down.saturating_add(times_down);
        let unreported = later.unreported_s.iter().take(MAX_OUTAGES - self.unreported_s.len());
        self.unreported_s.extend(unreported.map(|own| own.start().max(start_s)..=*own.end()));
        self.outages.extend(outages.take(MAX_OUTAGES - self.outages.len()));
        for (name, &count) in &later.counters {
            let total = self.counters.entry(name.clone()).or_default();
            *total = total.saturating_add(count);
        }
        for (total, count) in [
            (&mut self.packets, later.packets),
            (&mut self.verified_bytes, later.verified_bytes),
            (&mut self.watched_bytes, later.watched_bytes),
            (&mut self.packets_lost, later.packets_lost),
        ] {
            *total = total.saturating_add(count);
        }
    }
}

#[test]
fn an_outage_across_passes_counts_once() {
    let passes: [&[(Option<f64>, Option<f64>)]; 4] = [
        &[(Some(1.0), None)],
        &[(None, None)],
        &[(None, Some(25.0)), (Some(26.0), Some(27.0))],
        &[],
    ];
    let mut total = History::default();
    for (outages, start_s) in passes.into_iter().zip([0.0, 10.0, 20.0, 30.0]) {
        let mut pass = History::default();
        for &(down_s, up_s) in outages {
            pass.went_down(down_s);
            if let Some(up_s) = up_s {
                pass.came_up(up_s);
            }
        }
        total.append(&pass, start_s);
    }
    let times: Vec<_> = total.outages.iter().map(|outage| (outage.down_s, outage.up_s)).collect();
    assert_eq!(times, [(Some(1.0), Some(25.0)), (Some(26.0), Some(27.0))]);
    assert_eq!(total.times_down(), 2);
}

#[test]
fn an_unreported_outage_lies_between_two_readings_of_its_pass() {
    let counters = [("link_downed".to_owned(), 1)].into();
    for mut pass in [
        History { counters, ..History::default() },
        History { was_found_down: true, ..History::default() },
    ] {
        pass.note_reading(0, 12.5);
        pass.note_reading(1, 19.0);
        let mut total = History::default();
        total.append(&pass, 10.0);
        assert_eq!(total.unreported_s, [10.0..=12.5]);
    }
}
