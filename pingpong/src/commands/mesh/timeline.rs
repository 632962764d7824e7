//! What remains of a soak's passes, once their samples are gone.

use super::event::Event;
use super::record::SuspectRecord;
use crate::mesh::history::History;
use crate::mesh::thresholds::UNJUDGED_SHARE_OF_PASSES;
use serde::{Deserialize, Serialize};

/// Beyond this number, each two spans become one.
const MAX_SPANS: usize = 1000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Timeline {
    pub planned_s: f64,
    pub state: SoakState,
    pub spans: Vec<PassSpan>,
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
pub struct PassSpan {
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

impl PassSpan {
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
    pub fn add_pass(&mut self, pass: PassSpan) {
        let passes_of_a_span = self.spans.first().map_or(1, |first| first.passes);
        match self.spans.last_mut().filter(|last| last.passes < passes_of_a_span) {
            Some(last) => *last = last.joined(pass),
            None => self.spans.push(pass),
        }
        if self.spans.len() > MAX_SPANS {
            let pairs =
                self.spans.chunks(2).map(|pair| pair.iter().copied().reduce(PassSpan::joined));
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

    pub fn total(&self) -> PassSpan {
        self.spans.iter().copied().reduce(PassSpan::joined).unwrap_or_default()
    }

    pub fn is_conclusive(&self) -> bool {
        let PassSpan { passes, inconclusive, unjudged, .. } = self.total();
        inconclusive == unjudged
            && f64::from(unjudged) <= UNJUDGED_SHARE_OF_PASSES * f64::from(passes)
    }
}

#[test]
fn many_passes_become_few_even_spans() {
    let mut timeline = Timeline::default();
    for pass in 0..100_000 {
        let start_s = f64::from(pass);
        let failed = u32::from(pass == 777);
        timeline.add_pass(PassSpan {
            start_s,
            end_s: start_s + 1.0,
            passes: 1,
            failed,
            ..PassSpan::default()
        });
    }
    let total = timeline.total();
    assert_eq!((total.passes, total.failed, total.end_s), (100_000, 1, 100_000.0));
    let (_, whole) = timeline.spans.split_last().unwrap();
    assert!(whole.iter().all(|span| span.passes == 128) && whole[777 / 128].failed == 1);
}
