//! The summary of a whole soak.

use super::record::{NamedPart, SuspectRecord};
use super::summary::Summary;
use super::timeline::{PassSpan, SoakState, Timeline};
use super::words::{counted, duration, number};
use crate::mesh::assessment::Verdict;
use crate::mesh::suspect::Code;
use std::collections::{HashMap, HashSet};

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
        let PassSpan { passes, failed, inconclusive, end_s, .. } = timeline.total();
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
