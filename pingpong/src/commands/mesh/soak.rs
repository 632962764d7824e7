//! A soak: whole runs one after another, each judged by itself.

use super::event::{EventKind, MAX_EVENTS};
use super::events::EventLog;
use super::head::Head;
use super::provenance::Provenance;
use super::record::{NamedPart, Seen, SuspectRecord};
use super::summary::Summary;
use super::timeline::{PassSpan, SoakState, Timeline};
use crate::commands::output::complain_of;
use crate::diagnosis::Result;
use crate::mesh::assessment::{LinkState, Verdict};
use crate::mesh::fabric::{Fabric, Host};
use crate::mesh::history::{Change, ChangeKind, History};
use crate::mesh::ranks::dispatch::RunObserver;
use crate::mesh::ranks::head::Ranks;
use crate::mesh::ranks::system::system_error;
use crate::mesh::run::Findings;
use crate::mesh::samples::median;
use crate::mesh::suspect::Code;
use std::collections::{BTreeSet, HashMap};
use std::thread;
use std::time::Duration;

/// A pass with nothing to test must not make the head spin.
const SHORTEST_PASS_S: f64 = 0.5;
/// Further suspects have their events, and fail the soak, but are not listed in its verdict.
const MAX_SUSPECTS: usize = 20_000;

pub struct Soak {
    pub timeline: Timeline,
    pub log: EventLog,
    /// The history of each port over all passes, by its host and its name.
    histories: HashMap<(usize, String), History>,
    /// The position of each suspect in the timeline.
    positions: HashMap<(NamedPart, Code, Vec<String>), usize>,
    of_last_pass: BTreeSet<usize>,
    pass_started_s: f64,
}

/// Returns the last whole pass, or else the one that was cut short.
pub(super) fn run(
    head: &Head,
    length: Duration,
    ranks: &mut Ranks,
    provenance: &mut Provenance,
    log: EventLog,
) -> Result<(Findings, Timeline)> {
    ranks.readmits = true;
    let mut soak = Soak::new(length, log, ranks.seconds_into_run());
    let mut hosts = ranks.hosts();
    let mut last_whole: Option<Findings> = None;
    loop {
        let fabric = next_fabric(head, ranks, &hosts, &mut soak.log);
        let started_s = ranks.seconds_into_run();
        let mut findings = head.run_pass(fabric, ranks, provenance, &mut soak.log)?;
        let ended_s = ranks.seconds_into_run();
        hosts.clone_from(&findings.fabric.hosts);
        if findings.cutoff.is_none() {
            last_whole = None;
        }
        while_listening(ranks, started_s + SHORTEST_PASS_S, || {
            let summary = soak.add_pass(&mut findings, provenance, ended_s);
            if soak.timeline.state == SoakState::Running {
                // A full disk must not end a soak. The last writing reports its errors in the status.
                if let Err(error) = head.outputs.refresh(&summary.over_time(Some(&soak.timeline))) {
                    complain_of(error);
                }
            }
        })?;
        match (soak.timeline.state, last_whole) {
            (SoakState::Running, _) => last_whole = Some(findings),
            (_, Some(mut whole)) => {
                soak.restore_histories(&mut whole.fabric);
                whole.seconds = findings.seconds;
                return Ok((whole, soak.timeline));
            }
            (_, None) => return Ok((findings, soak.timeline)),
        }
    }
}

/// Lets in the hosts that are back, and tells which hosts have changed since the `earlier` pass.
fn next_fabric(head: &Head, ranks: &mut Ranks, earlier: &[Host], log: &mut EventLog) -> Fabric {
    let left_meanwhile = Fabric::new(ranks.hosts());
    let at_s = ranks.seconds_into_run();
    let mut has_lost_a_host = false;
    for (host, (before, now)) in earlier.iter().zip(&left_meanwhile.hosts).enumerate() {
        if before.absent.is_none() && now.absent.is_some() {
            log.change(&left_meanwhile, &Change { at_s, kind: ChangeKind::HostLeft(host) });
            has_lost_a_host = true;
        }
    }
    // One pass must miss a host that has left, or the soak could pass.
    let back = if has_lost_a_host { Vec::new() } else { ranks.readmit(head.asked.start_timeout) };
    if back.is_empty() {
        return left_meanwhile;
    }
    let fabric = Fabric::new(ranks.hosts());
    for host in back {
        log.change(&fabric, &Change { at_s, kind: ChangeKind::HostJoined(host) });
    }
    fabric
}

/// The reports of a large cluster take so long that the ranks would give up on a silent head.
fn while_listening(
    ranks: &mut Ranks,
    at_least_until_s: f64,
    work: impl FnOnce() + Send,
) -> Result<()> {
    thread::scope(|scope| {
        let working = thread::Builder::new().spawn_scoped(scope, work);
        let working = working.map_err(system_error("start a thread"))?;
        while !working.is_finished() || ranks.seconds_into_run() < at_least_until_s {
            ranks.keep_up()?;
        }
        Ok(())
    })
}

impl Soak {
    pub fn new(length: Duration, log: EventLog, started_s: f64) -> Self {
        Self {
            timeline: Timeline { planned_s: length.as_secs_f64(), ..Timeline::default() },
            log,
            histories: HashMap::new(),
            positions: HashMap::new(),
            of_last_pass: BTreeSet::new(),
            pass_started_s: started_s,
        }
    }

    /// The pass's ports get their histories over the whole soak.
    pub fn add_pass<'run>(
        &mut self,
        findings: &'run mut Findings,
        provenance: &Provenance,
        ended_s: f64,
    ) -> Summary<'run> {
        for change in std::mem::take(&mut findings.fabric.changes) {
            self.log.change(&findings.fabric, &change);
        }
        let is_first = self.timeline.spans.is_empty();
        for id in findings.fabric.port_ids() {
            if let Some(key) = findings.fabric.lasting_name(id) {
                let history = &findings.fabric.port(id).history;
                let total = self.histories.entry(key).or_default();
                if is_first {
                    total.append(history, self.pass_started_s);
                } else {
                    total.resume(history, self.pass_started_s);
                }
            }
        }
        if findings.cutoff.is_none() || is_first {
            self.timeline.of_last_pass =
                findings.fabric.ports.iter().map(|port| port.history.clone()).collect();
        }
        self.restore_histories(&mut findings.fabric);
        let summary = Summary::of(findings, provenance.clone());
        let is_whole = summary.findings.cutoff.is_none();
        if is_whole || summary.assessment.verdict == Verdict::Fail {
            self.add_suspects(&summary, ended_s);
        }
        if summary.assessment.verdict == Verdict::Inconclusive {
            let text =
                format!("a pass was inconclusive: {}", summary.pieces_of_the_pass().join("; "));
            let notes =
                summary.notes().into_iter().take(usize::from(!summary.samples.failures.is_empty()));
            self.log.add_text(
                EventKind::Inconclusive,
                ended_s,
                notes.fold(text, |text, note| text + "; " + &note),
            );
        }
        if is_whole {
            self.timeline.add_pass(span_of(&summary, self.pass_started_s, ended_s));
        }
        let Timeline { spans, planned_s, events, .. } = &mut self.timeline;
        let room = MAX_EVENTS - events.len();
        events.extend(self.log.fresh.drain(..).take(room));
        self.timeline.state = match spans.first() {
            Some(first) if is_whole && ended_s - first.start_s >= *planned_s => SoakState::Finished,
            _ if is_whole => SoakState::Running,
            _ => SoakState::CutShort,
        };
        self.timeline.all_events = self.log.count;
        self.pass_started_s = ended_s;
        summary
    }

    fn restore_histories(&self, fabric: &mut Fabric) {
        for id in fabric.port_ids() {
            if let Some(history) = fabric.lasting_name(id).and_then(|key| self.histories.get(&key))
            {
                fabric.ports[id as usize].history = history.clone();
            }
        }
    }

    fn add_suspects(&mut self, summary: &Summary, at_s: f64) {
        let now = summary.timestamp(at_s);
        let suspects = &mut self.timeline.suspects;
        let mut of_this_pass = BTreeSet::new();
        for record in &summary.records {
            let known = self.positions.get(&record.identity()).copied();
            if known.is_none_or(|position| !self.of_last_pass.contains(&position)) {
                self.log.add_suspect(at_s, record);
            }
            let earlier = known.and_then(|position| suspects[position].seen.take());
            let (first, passes) =
                earlier.map_or((now.clone(), 0), |seen| (seen.first, seen.passes));
            let seen = Some(Seen { first, last: now.clone(), passes: passes + 1 });
            let position = known.unwrap_or(suspects.len());
            let record = SuspectRecord { seen, ..record.clone() };
            if let Some(position) = known {
                suspects[position] = record;
            } else if suspects.len() < MAX_SUSPECTS {
                self.positions.insert(record.identity(), position);
                suspects.push(record);
            } else {
                continue;
            }
            of_this_pass.insert(position);
        }
        // A fault cannot show on links that were not tested.
        if summary.assessment.count(LinkState::Untested) > 0 {
            of_this_pass.extend(
                self.of_last_pass.iter().copied().filter(|&at| suspects[at].tests.is_some()),
            );
        }
        for &position in self.of_last_pass.difference(&of_this_pass) {
            // The events of ports and hosts have told the end of these.
            if !matches!(suspects[position].code, Code::Absent | Code::Down | Code::Flap) {
                self.log.add_recovery(at_s, &suspects[position]);
            }
        }
        self.of_last_pass = of_this_pass;
    }
}

fn span_of(summary: &Summary, start_s: f64, end_s: f64) -> PassSpan {
    let assessment = &summary.assessment;
    let rates = || summary.ports.iter().filter_map(|port| port.mbit_per_s);
    let is_inconclusive = assessment.verdict == Verdict::Inconclusive;
    PassSpan {
        start_s,
        end_s,
        passes: 1,
        failed: (assessment.verdict == Verdict::Fail).into(),
        inconclusive: is_inconclusive.into(),
        unjudged: (is_inconclusive && assessment.has_tested_everything(summary.findings)).into(),
        median_mbit_per_s: median(rates()),
        slowest_mbit_per_s: rates().reduce(f32::min),
    }
}
