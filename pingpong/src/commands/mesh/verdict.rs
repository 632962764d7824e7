//! The verdict as people read it: its first line, what the run has proved, and the notes.

use super::summary::Summary;
use super::words::{self, counted, list, number, percent};
use crate::causes::counters::{CounterKind, of_kind};
use crate::mesh::assessment::{Lag, LinkState, Verdict};
use crate::mesh::run::Cutoff;
use crate::mesh::run::MissingTests;
use crate::mesh::schedule::PortId;
use crate::mesh::suspect::Symptom;
use crate::mesh::thresholds::FLOOR;
use crate::mesh::topology::Part;
use std::collections::{BTreeMap, BTreeSet};

pub const LEFT_OUT: &str = "this host is in the baseline, but not in this run";

pub fn word(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Pass => "PASS",
        Verdict::Fail => "FAIL",
        Verdict::Inconclusive => "INCONCLUSIVE",
    }
}

fn missing_reason(missing: MissingTests) -> &'static str {
    match missing {
        MissingTests::Retests => {
            "some results are bad by these limits, and the saved run has not repeated them"
        }
        MissingTests::Timings => "the saved run has not timed the links that lose packets",
        MissingTests::Load => "the saved run has no bisection or all-to-all for --min-share",
    }
}

impl Summary<'_> {
    pub fn first_line(&self) -> String {
        let pieces = match self.timeline {
            Some(timeline) => self.soak_pieces(timeline),
            None => self.pieces_of_the_pass(),
        };
        format!("{}: {}", word(self.assessment.verdict), pieces.join("; "))
    }

    pub fn pieces_of_the_pass(&self) -> Vec<String> {
        let mut pieces = vec![self.link_counts()];
        if self.assessment.verdict == Verdict::Fail && self.timeline.is_none() {
            pieces.push(counted(self.records.len(), "suspect"));
        }
        pieces.extend(self.findings.cutoff.map(|cutoff| self.cutoff_reason(cutoff)));
        pieces.extend(self.findings.missing.map(|missing| missing_reason(missing).into()));
        if !self.samples.failures.is_empty() {
            pieces.push("some tests could not run (see the notes)".into());
        }
        if self.assessment.verdict == Verdict::Inconclusive
            && self.findings.inference.has_untested_gpus()
        {
            pieces.push("some tests from GPU memory failed or are missing".into());
        }
        for &(symptom, tally) in &self.findings.inference.widespread {
            let what = match symptom {
                Symptom::Retransmits => "had retransmissions".into(),
                Symptom::BehindBaseline => "were slower than the baseline".into(),
                _ => format!("were below {} of the ports' capacity", percent(FLOOR)),
            };
            let share = percent(tally.bad_share());
            pieces.push(format!("{share} of the scheduled tests {what}, with no clear suspect"));
        }
        if self.assessment.has_unjudged_speed && self.findings.cutoff.is_none() {
            pieces.push("speed could not be judged".into());
        }
        pieces
    }

    fn link_counts(&self) -> String {
        let count = |state| number(self.assessment.count(state) as u64);
        let links = self.samples.links.len();
        let mut text = match links {
            0 => "there is no link to test".into(),
            1 => format!("{} of 1 link is good", count(LinkState::Good)),
            _ => format!("{} of {} links are good", count(LinkState::Good), number(links as u64)),
        };
        match self.assessment.count(LinkState::Untested) {
            0 => {}
            1 => text += ", and 1 was not tested",
            _ => text += &format!(", and {} were not tested", count(LinkState::Untested)),
        }
        if !self.provenance.only.is_empty() {
            let others = self.fabric.hosts.len().saturating_sub(self.provenance.only.len());
            text += &format!(
                ", among {} and {}",
                list(&self.provenance.only),
                counted(others, "other host")
            );
        }
        if links < self.assessment.all_links {
            text +=
                &format!(", in a quick sample of {}", counted(self.assessment.all_links, "link"));
        }
        text
    }

    pub fn cutoff_reason(&self, cutoff: Cutoff) -> String {
        match cutoff {
            Cutoff::Interrupted => "the run was interrupted".into(),
            Cutoff::JoinedTwice { host } => format!(
                "rank {host} has joined twice; is another of your jobs using this head and port?"
            ),
            Cutoff::HeadTimedOut { host, stalled } if stalled.is_zero() => format!(
                "the head's messages did not reach {}, so that rank exited; check the network \
                 between the two hosts",
                self.fabric.hosts[host].name
            ),
            Cutoff::HeadTimedOut { stalled, .. } => format!(
                "the head was stopped or starved of CPU for {} s, so the ranks exited",
                stalled.as_secs()
            ),
        }
    }

    /// Returns one sentence for each thing that the run has shown, or could not show.
    pub fn assessment_lines(&self) -> Vec<String> {
        let tested = self.samples.links.len() - self.assessment.count(LinkState::Untested);
        if tested == 0 {
            return Vec::new();
        }
        // The share is rounded down, so that 99.99% is never shown as 100%.
        let share =
            (1000 * tested as u64 / self.assessment.all_links.max(tested) as u64) as f64 / 1e3;
        let tests = counted(self.whole_tests(), "test");
        let verified =
            self.verified_bytes().map(|bytes| format!(", and verified {}", words::bytes(bytes)));
        let mut lines = vec![format!(
            "Tested {} of the links in {tests}{}.",
            percent(share),
            verified.unwrap_or_default()
        )];
        if self.timeline.is_some() {
            let verified = words::bytes(self.assessment.verified_bytes);
            let last = self.pieces_of_the_pass().join("; ");
            lines = vec![format!(
                "The soak has verified {verified}. The rest is of its last pass, with {tests}: {last}."
            )];
        }
        lines.extend(self.paths_line());
        lines.extend(self.speed_lines());
        if self.assessment.verdict == Verdict::Pass && self.verified_bytes().is_some() {
            lines.push(match self.assessment.bit_error_rate {
                Some(rate) => {
                    format!("Every port's bit error rate is below {rate:.1e}, with 95% confidence.")
                }
                None => "The bit error rate is unknown, because a port has neither UD datagrams \
                         nor a retransmit counter."
                    .into(),
            });
        }
        lines.extend(self.gpu_lines());
        lines.extend(self.load_lines());
        if self.provenance.version.is_none() {
            lines.push(
                "An earlier release saved this run, without its limits, its ports' rates \
 and the direction of each loss."
                    .into(),
            );
        }
        if !self.provenance.ignored.is_empty() {
            lines.push(format!(
                "These problems were ignored (--ignore): {}.",
                list(&self.provenance.ignored)
            ));
        }
        lines
    }

    /// An earlier release has not saved this.
    pub fn verified_bytes(&self) -> Option<u64> {
        self.provenance.version.as_ref().map(|_| self.assessment.verified_bytes)
    }

    fn speed_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let is_pass = self.assessment.verdict == Verdict::Pass;
        let busy: BTreeSet<_> =
            self.assessment.cpu_bound.iter().map(|&port| self.fabric.port(port).host).collect();
        if !busy.is_empty() {
            let hosts = list(busy.iter().map(|&host| &self.fabric.hosts[host].name));
            let is_hardware =
                self.assessment.cpu_bound.iter().any(|&port| self.fabric.is_hardware(port));
            let limits = self.analysis.limits;
            let advice = match (is_hardware, limits.writes.are_small || limits.writes.are_verified)
            {
                (true, true) => " Run without -c, and with -s 64k or more.",
                (true, false) => " Give each port an idle core, and run without -e.",
                (false, _) => "",
            };
            lines.push(format!(
                "A CPU may have been the limit on the links of {hosts}, so their rates are only \
                 lower bounds.{advice}"
            ));
        }
        if let Some(port) = self.assessment.unrated {
            let port = self.port(port);
            lines.push(format!(
                "{port} does not report its link rate, so its speed cannot be judged. Give \
                 --min-bw a rate such as 90G."
            ));
        }
        if is_pass {
            lines.push(match self.assessment.smallest_slowdown {
                Some(share) => {
                    format!(
                        "This run would have detected a port {} slower than its peers.",
                        percent(share)
                    )
                }
                None if busy.is_empty() => {
                    "There are too few ports to compare their speeds.".into()
                }
                None => "The ports' speeds could not be compared.".into(),
            });
            let is_crowded = self.samples.tests.iter().any(|test| test.is_crowded);
            let each = if is_crowded {
                "Every port, and every covered link between switches,"
            } else {
                "Every link"
            };
            if self.analysis.limits.min_bandwidth.is_some() {
                lines.push(format!("{each} reached --min-bw."));
            } else if self.fabric.port_ids().all(|port| self.fabric.is_hardware(port)) {
                lines.push(format!("{each} reached {} of its ports' capacity.", percent(FLOOR)));
            }
        }
        lines
    }

    /// Describes a lag. The caller puts the host's name before the text.
    pub fn lag(&self, lag: &Lag) -> String {
        let subject = match lag.part {
            Part::Port(port) => self.ports[port as usize].name.clone(),
            _ => self.part(&lag.part),
        };
        let margin = self.analysis.limits.margin;
        let ending = if lag.behind < margin {
            format!("within the margin of {}", percent(margin))
        } else {
            "but too few tests confirm it".into()
        };
        format!("{subject} is {} slower than its peers, {ending}", percent(lag.behind))
    }

    /// Returns the notes: first the tests that could not run, then the observations that are not
    /// faults.
    pub fn notes(&self) -> Vec<String> {
        let mut failures = BTreeMap::<_, Vec<_>>::new();
        for link in &self.samples.links {
            if let Some(failure) = link.failure {
                failures.entry(usize::from(failure)).or_default().push(link.ends);
            }
        }
        let mut notes = Vec::new();
        for (failure, links) in failures {
            let more = match links.len() - 1 {
                0 => String::new(),
                others => format!(" and {} more", number(others as u64)),
            };
            let first = self.part(&Part::Link(links[0]));
            notes.push(format!("could not test {first}{more}: {}", self.samples.failures[failure]));
        }
        notes.extend(self.assessment.lags.iter().map(|lag| match lag.part {
            Part::Port(port) => format!("{}: {}", self.fabric.host_of(port).name, self.lag(lag)),
            _ => self.lag(lag),
        }));
        notes.extend((0..self.fabric.rails.len()).filter_map(|rail| self.congestion(rail)));
        let mut hosts_by_note = BTreeMap::<&str, Vec<_>>::new();
        for host in &self.fabric.hosts {
            for problem in host.inventory.problems.iter().filter(|problem| !problem.is_fault()) {
                hosts_by_note.entry(&problem.problem).or_default().push(&host.name);
            }
        }
        let disputes: Vec<_> = self.disputes().collect();
        for (port, text) in &disputes {
            hosts_by_note.entry(text).or_default().push(&self.fabric.host_of(*port).name);
        }
        for host in &self.fabric.left_out {
            hosts_by_note.entry(LEFT_OUT).or_default().push(host);
        }
        notes.extend(
            hosts_by_note.into_iter().map(|(text, hosts)| format!("{}: {text}", list(hosts))),
        );
        notes
    }

    fn congestion(&self, rail: usize) -> Option<String> {
        // Each counter has its sum over the rail, and its highest count with the port that has it.
        let mut totals = BTreeMap::<&str, (u64, (u64, PortId))>::new();
        for &port in &self.fabric.rails[rail] {
            let counters = &self.fabric.port(port).history.counters;
            for (name, count) in of_kind(counters, CounterKind::Congestion) {
                let (sum, most) = totals.entry(name).or_default();
                *sum = sum.saturating_add(count);
                *most = (count, port).max(*most);
            }
        }
        if totals.is_empty() {
            return None;
        }
        let grown = totals.iter().map(|(name, &(sum, (_, port)))| {
            format!("{name} +{} (most on {})", number(sum), self.fabric.host_of(port).name)
        });
        let rail = self.part(&Part::Rails([rail; 2]));
        Some(format!("{rail}: congestion (not a fault): {}", list(grown)))
    }
}
