//! The suspects that a monitor lists, which outlast the window that has named them.

use crate::commands::mesh::events::EventLog;
use crate::commands::mesh::record::{NamedPart, SuspectRecord, SwitchEnd};
use crate::commands::mesh::summary::Summary;
use crate::mesh::samples::{LinkId, Samples};
use crate::mesh::suspect::{Code, Suspect};
use crate::mesh::topology::Part;
use std::collections::{BTreeSet, HashMap};

/// A suspect stays listed for this long after its last fault, so that a scrape and an alert see it.
pub const HOLD_S: f64 = 300.0;
/// The first bad packets may fit another part best, so this many judgements in a row must agree.
const JUDGEMENTS_TO_AGREE: u32 = 3;
/// Until the window is full of a fault, a wide part may only stand for a narrow one within it.
const JUDGEMENTS_FOR_A_WIDE_PART: u32 = 12;
/// While a fault slides out of the window, what is left of it may fit another part best too.
const FADING_S: f64 = 12.0;

pub struct Listing {
    /// A part that loses no more than this share of its packets is no suspect.
    max_loss: f64,
    listed: HashMap<NamedPart, Listed>,
    /// How many judgements in a row have named each part that is not listed.
    streaks: HashMap<NamedPart, u32>,
}

struct Listed {
    record: SuspectRecord,
    links: BTreeSet<LinkId>,
    last_named_s: f64,
    /// When the part last had the fault of its `record`.
    fault_seen_s: f64,
}

impl Listing {
    pub fn new(max_loss: f64) -> Self {
        Self { max_loss, listed: HashMap::new(), streaks: HashMap::new() }
    }

    pub fn records(&self) -> Vec<&SuspectRecord> {
        let mut records: Vec<_> = self.listed.values().map(|listed| &listed.record).collect();
        records.sort_by_key(|record| (record.code, &record.subject));
        records
    }

    pub fn update(&mut self, summary: &Summary, now_s: f64, log: &mut EventLog) {
        let earlier = std::mem::take(&mut self.streaks);
        for (suspect, record) in summary.suspects.iter().zip(&summary.records) {
            if record.code == Code::Loss && record.loss <= Some(self.max_loss) {
                continue;
            }
            let part = part_of(record);
            if let Some(listed) = self.listed.get_mut(&part) {
                listed.add(record, &suspect.links, now_s, log);
                continue;
            }
            let streak = earlier.get(&part).map_or(1, |streak| streak + 1);
            let is_by_packets = suspect.symptom.is_some();
            let is_wide = is_by_packets && may_hide_a_narrower_part(summary.samples, suspect);
            let needed = if is_wide { JUDGEMENTS_FOR_A_WIDE_PART } else { JUDGEMENTS_TO_AGREE };
            if streak < needed || is_by_packets && self.is_explained(&suspect.links, now_s) {
                self.streaks.insert(part, streak);
                continue;
            }
            log.add_suspect(now_s, record);
            let links = suspect.links.iter().copied().collect();
            self.listed.insert(
                part,
                Listed { record: record.clone(), links, last_named_s: now_s, fault_seen_s: now_s },
            );
        }
        self.listed.retain(|_, listed| {
            let is_held = now_s - listed.last_named_s < HOLD_S;
            if !is_held {
                log.add_recovery(now_s, &listed.record);
            }
            is_held
        });
    }

    /// Returns whether a fault that has just ended was on all these links.
    fn is_explained(&self, links: &[LinkId], now_s: f64) -> bool {
        let is_fading = |listed: &&Listed| {
            (f64::MIN_POSITIVE..FADING_S).contains(&(now_s - listed.last_named_s))
        };
        let mut fading = self.listed.values().filter(is_fading);
        fading.any(|listed| links.iter().all(|link| listed.links.contains(link)))
    }
}

impl Listed {
    /// Keeps the record of the worst window.
    fn add(&mut self, record: &SuspectRecord, links: &[LinkId], now_s: f64, log: &mut EventLog) {
        let has_ended = now_s - self.fault_seen_s > FADING_S;
        let is_another_fault = record.code < self.record.code || has_ended;
        if is_another_fault {
            log.add_suspect(now_s, record);
        }
        if is_another_fault
            || record.code == self.record.code && record.bad_tests >= self.record.bad_tests
        {
            self.record = record.clone();
        }
        if record.code == self.record.code {
            self.fault_seen_s = now_s;
        }
        self.links.extend(links);
        self.last_named_s = now_s;
    }
}

fn may_hide_a_narrower_part(samples: &Samples, suspect: &Suspect) -> bool {
    let peers = |port| samples.links_of(port).filter(|&link| samples.link(link).tests > 0).count();
    match suspect.part {
        Part::Port(_) | Part::Host(_) | Part::SwitchLink { .. } => false,
        Part::Link(ends) => ends.into_iter().any(|end| peers(end) > 1),
        _ => true,
    }
}

/// Both directions of a cable are one part.
fn part_of(record: &SuspectRecord) -> NamedPart {
    let mut part = record.named.clone();
    part.switches.sort_by_key(SwitchEnd::words);
    part
}
