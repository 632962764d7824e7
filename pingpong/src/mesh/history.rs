//! What has happened to a port, or to a host.

use super::schedule::PortId;
use crate::causes::counters::{CounterKind, most_of_kind};
use crate::diagnosis::Counters;
use serde::{Deserialize, Serialize};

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
    /// When a counter or a test first showed an outage. In a soak, that is in the latest such pass.
    #[serde(default)]
    first_sign_s: Option<f64>,
    /// When a counter or a test last showed a new outage.
    #[serde(default)]
    last_sign_s: Option<f64>,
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
    /// This is `None` if the port was already down at the start.
    pub down_s: Option<f64>,
    /// This is `None` if the port is still down.
    pub up_s: Option<f64>,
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

    /// Notes the time, if the counters or the tests now show more outages than `times_before`.
    pub fn note_signs(&mut self, times_before: u64, now_s: f64) {
        if self.times_down() > times_before {
            self.first_sign_s.get_or_insert(now_s);
            self.last_sign_s = Some(now_s);
        }
    }

    /// Returns when the port last showed an outage that its rank has not reported. That time is too
    /// unsure to blame the port by, but it may clear another.
    pub fn last_unreported_s(&self) -> Option<f64> {
        if self.times_down() > self.times_seen_down { self.last_sign_s } else { None }
    }

    /// Yields the outages whose times are known. Counters are read late, and may count one outage
    /// twice, so their time stands in only where the rank has reported nothing.
    pub fn timed_outages(&self) -> impl DoubleEndedIterator<Item = Outage> {
        let sign = self.first_sign_s.map(|at_s| Outage { down_s: Some(at_s), up_s: Some(at_s) });
        self.outages.iter().copied().chain(if self.outages.is_empty() { sign } else { None })
    }

    pub fn went_down(&mut self, down_s: Option<f64>) {
        self.last_change_s = down_s.unwrap_or(0.0);
        self.times_seen_down = self.times_seen_down.saturating_add(1);
        if self.outages.len() < MAX_OUTAGES {
            self.outages.push(Outage { down_s, up_s: None });
        }
    }

    pub fn came_up(&mut self, at_s: f64) {
        self.last_change_s = at_s;
        if let Some(last) = self.outages.last_mut() {
            last.up_s.get_or_insert(at_s);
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
        self.first_sign_s = later.first_sign_s.or(self.first_sign_s);
        self.last_sign_s = later.last_sign_s.or(self.last_sign_s);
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
    let expected =
        [(1.0, 25.0), (26.0, 27.0)].map(|(down, up)| Outage { down_s: Some(down), up_s: Some(up) });
    assert_eq!((total.times_down(), &total.outages[..]), (2, &expected[..]));
}

#[test]
fn an_outage_has_the_time_of_its_first_sign_until_it_is_reported() {
    let counters = [("link_downed".to_owned(), 1)].into();
    for mut history in [
        History { counters, ..History::default() },
        History { was_found_down: true, ..History::default() },
    ] {
        let times = |history: &History| -> Vec<_> {
            history.timed_outages().filter_map(|outage| outage.down_s).collect()
        };
        history.note_signs(0, 2.5);
        history.note_signs(1, 9.0);
        assert_eq!(times(&history), [2.5]);
        history.went_down(Some(2.0));
        assert_eq!((times(&history), history.times_down()), (vec![2.0], 1));
    }
}
