//! What remains of a soak's passes, once their samples are gone.

use super::events::Event;
use super::record::{NamedPart, SuspectRecord};
use super::summary::Summary;
use super::words::{counted, duration, number};
use crate::mesh::assessment::Verdict;
use crate::mesh::history::History;
use crate::mesh::suspect::Code;
use crate::mesh::thresholds::UNJUDGED_SHARE_OF_PASSES;
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet};

/// Beyond this number, each two spans become one.
const MAX_SPANS: usize = 1000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Timeline {
    pub planned_s: f64,
    pub state: SoakState,
    pub spans: Vec<Span>,
    /// Every suspect of any pass, as the last pass that had it has described it.
    pub suspects: Vec<SuspectRecord>,
    /// These have lines of their own in JSON. `all_events` also counts those that were not kept.
    #[serde(skip)]
    pub events: Vec<Event>,
    pub all_events: u64,
    /// The ports' histories in the last pass alone. The reports show those of the whole soak.
    pub of_last_pass: Vec<History>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SoakState {
    #[default]
    Running,
    CutShort,
    Finished,
}

/// Some whole passes in a row.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Span {
    pub start_s: f64,
    pub end_s: f64,
    pub passes: u32,
    pub failed: u32,
    pub inconclusive: u32,
    /// Of the `inconclusive` passes, those that lack only a judgement of some speed.
    pub unjudged: u32,
    /// The rate of the median port and of the slowest one, each in its worst pass.
    pub median_mbit_per_s: Option<f32>,
    pub slowest_mbit_per_s: Option<f32>,
}

/// When a suspect has shown.
#[derive(Clone, Serialize, Deserialize)]
pub struct Seen {
    pub first: String,
    pub last: String,
    pub passes: u32,
}

impl Span {
    fn joined(self, later: Self) -> Self {
        let least = |rates: [Option<f32>; 2]| rates.into_iter().flatten().reduce(f32::min);
        Self {
            start_s: self.start_s,
            end_s: later.end_s,
            passes: self.passes.saturating_add(later.passes),
            failed: self.failed.saturating_add(later.failed),
            inconclusive: self.inconclusive.saturating_add(later.inconclusive),
            unjudged: self.unjudged.saturating_add(later.unjudged),
            median_mbit_per_s: least([self.median_mbit_per_s, later.median_mbit_per_s]),
            slowest_mbit_per_s: least([self.slowest_mbit_per_s, later.slowest_mbit_per_s]),
        }
    }
}

impl Timeline {
    pub fn add_pass(&mut self, pass: Span) {
        let passes_of_a_span = self.spans.first().map_or(1, |first| first.passes);
        match self.spans.last_mut().filter(|last| last.passes < passes_of_a_span) {
            Some(last) => *last = last.joined(pass),
            None => self.spans.push(pass),
        }
        if self.spans.len() > MAX_SPANS {
            let pairs = self.spans.chunks(2).map(|pair| pair.iter().copied().reduce(Span::joined));
            self.spans = pairs.flatten().collect();
        }
    }

    pub fn without_events(&self) -> Self {
        Self {
            spans: self.spans.clone(),
            suspects: self.suspects.clone(),
            events: Vec::new(),
            of_last_pass: self.of_last_pass.clone(),
            ..*self
        }
    }

    pub fn total(&self) -> Span {
        self.spans.iter().copied().reduce(Span::joined).unwrap_or_default()
    }

    fn is_conclusive(&self) -> bool {
        let Span { passes, inconclusive, unjudged, .. } = self.total();
        inconclusive == unjudged
            && f64::from(unjudged) <= UNJUDGED_SHARE_OF_PASSES * f64::from(passes)
    }
}

impl<'run> Summary<'run> {
    /// Turns the summary of a soak's last pass into that of the whole soak.
    pub fn over_time(mut self, timeline: Option<&'run Timeline>) -> Self {
        let Some(timeline) = timeline else { return self };
        let known: HashSet<_> = timeline.suspects.iter().map(SuspectRecord::identity).collect();
        self.records.retain(|record| !known.contains(&record.identity()));
        self.records.extend(timeline.suspects.iter().cloned().map(SuspectRecord::with_its_times));
        drop_outages_that_have_ended(&mut self.records);
        self.records.sort_by_key(|record| record.code);
        self.mark_ports_of_records();
        let is_whole =
            timeline.state == SoakState::Finished && self.provenance.rejudged_by.is_none();
        self.assessment.verdict =
            if !timeline.suspects.is_empty() || self.assessment.verdict == Verdict::Fail {
                Verdict::Fail
            } else if is_whole && timeline.is_conclusive() {
                Verdict::Pass
            } else {
                Verdict::Inconclusive
            };
        self.timeline = Some(timeline);
        self
    }

    fn mark_ports_of_records(&mut self) {
        let mut by_host = HashMap::<_, Vec<_>>::new();
        for record in
            self.records.iter().filter(|record| matches!(&*record.named.part, "port" | "host"))
        {
            by_host.entry(record.named.host.as_deref()).or_default().push(record);
        }
        for (port, id) in self.ports.iter_mut().zip(0..) {
            for record in by_host.get(&Some(&*self.fabric.host_of(id).name)).into_iter().flatten() {
                if record.named.rails.iter().all(|&rail| rail == self.fabric.rail_number_of(id)) {
                    port.codes.add(record.code);
                }
            }
        }
    }

    /// Returns the pieces of a soak's first line.
    pub fn soak_pieces(&self, timeline: &Timeline) -> Vec<String> {
        let Span { passes, failed, inconclusive, end_s, .. } = timeline.total();
        let good = number(passes.saturating_sub(failed).saturating_sub(inconclusive).into());
        let plural = if passes == 1 { "" } else { "es" };
        let mut pieces = vec![format!(
            "{good} of {} pass{plural} in {} found every link good",
            number(passes.into()),
            duration(end_s)
        )];
        if !self.records.is_empty() {
            pieces.push(counted(self.records.len(), "suspect"));
        }
        if inconclusive > 0 {
            pieces.push(format!(
                "{} could not judge everything (see the events)",
                number(inconclusive.into())
            ));
        }
        let planned = duration(timeline.planned_s);
        match timeline.state {
            SoakState::Running => pieces.push(format!("the soak of {planned} is still running")),
            SoakState::CutShort => pieces.push(format!("the soak of {planned} was cut short")),
            SoakState::Finished => {}
        }
        if self.provenance.rejudged_by.is_some() {
            pieces.push("only the last pass was judged by the new rules".into());
        }
        pieces
    }
}

/// A port that was down at the end of one pass is a flap in the next, and is not down any more.
fn drop_outages_that_have_ended(records: &mut Vec<SuspectRecord>) {
    let last = |record: &SuspectRecord| record.seen.as_ref().map(|seen| seen.last.clone());
    let flaps = records.iter().filter(|record| record.code == Code::Flap);
    let flaps: Vec<_> = flaps.map(|record| (record.named.clone(), last(record))).collect();
    records.retain(|record| {
        let NamedPart { hosts, rails, .. } = &record.named;
        let ends_it = |(part, seen): &(NamedPart, Option<String>)| {
            // A whole rail has no list of hosts.
            let has_hosts = part.hosts.is_empty()
                || !hosts.is_empty() && hosts.iter().all(|host| part.hosts.contains(host));
            part.rails == *rails && has_hosts && *seen > last(record)
        };
        record.code != Code::Down || record.seen.is_none() || !flaps.iter().any(ends_it)
    });
}

#[test]
fn many_passes_become_few_even_spans() {
    let mut timeline = Timeline::default();
    for pass in 0..100_000 {
        let start_s = f64::from(pass);
        let failed = u32::from(pass == 777);
        timeline.add_pass(Span {
            start_s,
            end_s: start_s + 1.0,
            passes: 1,
            failed,
            ..Span::default()
        });
    }
    let total = timeline.total();
    assert_eq!((total.passes, total.failed, total.end_s), (100_000, 1, 100_000.0));
    let (_, whole) = timeline.spans.split_last().unwrap();
    assert!(whole.iter().all(|span| span.passes == 128) && whole[777 / 128].failed == 1);
}
