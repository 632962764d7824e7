//! The line that names a suspect: its fault, the cause if that is known, and what to check.

use super::advice::{NOTABLE_LOSS, advice_for};
use super::record::{Cause, FaultDirection};
use super::summary::{Summary, SuspectFigures};
use super::words::{counted, list, number, percent, rate, time};
use crate::causes::counters::{CounterKind, of_kind};
use crate::commands::figures::rounded;
use crate::diagnosis::{Finding, escape, word};
use crate::mesh::history::Outage;
use crate::mesh::samples::TestKind;
use crate::mesh::schedule::PortId;
use crate::mesh::suspect::{Code, Suspect, Symptom};
use crate::mesh::thresholds::{FLOOR, MinBandwidth};
use crate::mesh::topology::Part;

impl Summary<'_> {
    pub fn suspect_line(&self, suspect: &Suspect) -> String {
        let figures = self.suspect_figures(suspect);
        let causes = self.causes(suspect);
        let mut pieces: Vec<_> = self.describe_fault(suspect, &figures).into_iter().collect();
        let is_only_a_problem = pieces.is_empty();
        pieces.extend(self.flow_evidence(suspect));
        pieces.extend(self.cleared_by_gpu(suspect));
        pieces.extend(causes.iter().map(|cause| cause.text.clone()));
        if !suspect.alternatives.is_empty() {
            let alternatives = suspect.alternatives.iter().map(|part| self.part(part));
            pieces.push(format!("other possible suspects: {}", list(alternatives)));
        } else if is_only_a_problem {
            let codes = suspect.problems.iter().map(|problem| &*problem.code);
            pieces.push(format!("if this is intended, add --ignore {}", list(codes)));
        } else if suspect.code != Code::Unreachable || causes.is_empty() {
            pieces.extend(advice_for(suspect, &figures).map(String::from));
        }
        format!("{}: {}", self.part(&suspect.part), pieces.join("; "))
    }

    /// Returns the suspect's causes. The findings of one link stand for all the suspect's links.
    pub fn causes(&self, suspect: &Suspect) -> Vec<Cause> {
        let is_wanted = matches!(suspect.code, Code::Unreachable | Code::Corrupt)
            && !suspect.part.is_of_switches();
        let with_causes =
            suspect.links.iter().filter(|link| is_wanted && self.samples.causes.contains_key(link));
        let link = with_causes.min_by_key(|link| !self.samples.diagnosed.contains(link));
        let findings: &[(PortId, Finding)] = link.map_or(&[], |link| &self.samples.causes[link]);
        let mut causes = Vec::new();
        for (at, (port, finding)) in findings.iter().enumerate() {
            if findings[..at].iter().any(|(_, earlier)| earlier == finding) {
                continue;
            }
            let mut text = escape(&finding.to_string());
            if !findings[at + 1..].iter().any(|(_, later)| later == finding) {
                text = format!("{} reports: {text}", self.fabric.host_of(*port).name);
            }
            causes.push(Cause { code: finding.code(), text });
        }
        let problems = suspect.problems.iter();
        causes.extend(
            problems.map(|one| Cause { code: one.code.clone(), text: one.problem.clone() }),
        );
        causes
    }

    /// Describes the fault, or returns `None` if the suspect's problems already describe it.
    fn describe_fault(&self, suspect: &Suspect, figures: &SuspectFigures) -> Option<String> {
        if let Some(shortfall) = suspect.shortfall {
            return Some(self.shortfall(shortfall));
        }
        if suspect.is_of_gpu {
            return self.gpu_fault(suspect);
        }
        let extent = self.extent(suspect, figures.direction);
        let reached = suspect.reaches.map(|rail| self.fabric.rail_numbers[rail]);
        Some(match (suspect.code, &suspect.part) {
            (Code::Misconfigured, _) => return None,
            (Code::Absent, part) => format!("absent: {}", self.absence(part)?),
            (Code::Down, part) => self.down_reason(part),
            (Code::Flap, part) => format!("flap: {}", self.outages(part.ports(self.fabric)[0])),
            (Code::Errors, part) => format!("errors: {}", self.errors(part.ports(self.fabric)[0])),
            (Code::Miscabled, _) if suspect.symptom.is_none() => {
                format!("is on a leaf of rail {}", reached.unwrap_or_default())
            }
            (Code::Miscabled, part) => {
                let subject = match part {
                    Part::Host(_) => "its first port reaches",
                    Part::Group { .. } => "their first port reaches",
                    _ => "reaches",
                };
                format!("{subject} rail {} and not its own", reached.unwrap_or_default())
            }
            (Code::Unreachable, Part::Group { .. }) if suspect.tally.good == 0 => {
                format!(
                    "they reach each other, but no other host ({})",
                    counted(suspect.links.len(), "link")
                )
            }
            (Code::Unreachable, _) if self.has_passed_probes(suspect) => {
                format!("probes pass, and then the traffic stops{extent}")
            }
            (Code::Unreachable, _) => format!("no packet passes{extent}"),
            (Code::Corrupt, _) => {
                format!("data is corrupted{}", self.extent(suspect, Some(FaultDirection::Both)))
            }
            (Code::PathMtu, _) => {
                let mtu = figures.path_mtu.unwrap_or_default();
                format!("packets above {mtu} bytes are dropped{extent}")
            }
            (Code::Loss, _) => format!("{}{extent}", losses(figures)),
            (Code::Slow, _) => {
                let loss = figures.loss().filter(|&loss| loss >= NOTABLE_LOSS);
                let loss = loss.map(|loss| format!(", and {} of packets are lost", percent(loss)));
                format!(
                    "slow{extent}: {}{}",
                    self.slowness(suspect, figures),
                    loss.unwrap_or_default()
                )
            }
        })
    }

    fn has_passed_probes(&self, suspect: &Suspect) -> bool {
        let mut tests = suspect.links.iter().flat_map(|&link| self.tests_of(link));
        tests.all(|test| test.path_mtu.is_some())
    }

    /// Says on which links the fault shows, in which direction, and how often.
    fn extent(&self, suspect: &Suspect, direction: Option<FaultDirection>) -> String {
        let count = suspect.links.len();
        let towards = match direction {
            None | Some(FaultDirection::Sending) => "to",
            Some(FaultDirection::Receiving) => "from",
            Some(FaultDirection::Both) => "to and from",
        };
        let links = counted(count, "link");
        let mut text = match suspect.part {
            Part::Port(port) => match self.ports[port as usize].counts.iter().sum::<usize>() {
                all if count == all && count > 1 => {
                    format!(" {towards} all {}", counted(all, "peer"))
                }
                all => format!(" {towards} {} of {}", number(count as u64), counted(all, "peer")),
            },
            Part::Host(_) => format!(" {towards} its peers on every rail ({links})"),
            Part::Rails(_) => format!(" on {links}"),
            Part::Switch(_) | Part::SwitchLink { .. } if suspect.flows.is_some() => {
                return String::new();
            }
            Part::Switch(_) | Part::SwitchLink { .. } => {
                format!(" on all its {}", counted(suspect.part.ports(self.fabric).len(), "port"))
            }
            Part::Group { .. } => {
                format!(" {towards} the other hosts ({links}), but not among themselves")
            }
            Part::Link([near, far]) => match direction {
                None => String::new(),
                Some(FaultDirection::Both) => " in both directions".into(),
                Some(FaultDirection::Sending) => {
                    format!(" from {}", self.fabric.host_of(near).name)
                }
                Some(FaultDirection::Receiving) => {
                    format!(" from {}", self.fabric.host_of(far).name)
                }
            },
        };
        if suspect.tally.good > 0 {
            let mut tests = suspect.links.iter().flat_map(|&link| self.tests_of(link));
            // Between ports, what fails only now and then is likely to be some of the paths.
            let is_by_flow = !matches!(suspect.part, Part::Port(_) | Part::Host(_))
                && tests.any(|test| test.kind == TestKind::Probe);
            if is_by_flow {
                let share = percent(suspect.tally.bad_share());
                return format!("{text}, on {share} of the flows");
            }
            let tests = counted(suspect.tally.total() as usize, "test");
            text += &format!(", in {} of {tests}", number(suspect.tally.bad.into()));
        }
        text
    }

    /// Names the hosts that have a port on the rail, followed by "has" or "have".
    fn owners(&self, rail: usize) -> String {
        let ports = &self.fabric.rails[rail];
        let real = ports.iter().filter(|&&port| self.fabric.facts(port).is_some());
        let names: Vec<_> = real.map(|&port| &self.fabric.host_of(port).name).collect();
        match &names[..] {
            [one] => format!("{one} has"),
            all if all.len() + 1 == ports.len() => format!("the other {} hosts have", all.len()),
            most if 2 * most.len() > ports.len() => format!("{} other hosts have", most.len()),
            few => format!("{} have", list(few)),
        }
    }

    fn other_link_layer(&self, port: PortId) -> Option<String> {
        let own = self.fabric.with_other_link_layer(port)?;
        let its = if own.ethernet { "Ethernet" } else { "InfiniBand" };
        let theirs = if own.ethernet { "InfiniBand" } else { "Ethernet" };
        let owners = self.owners(self.fabric.port(port).rail);
        Some(format!("its {} is on {its}, but {owners} {theirs}", own.name()))
    }

    /// Says why a part is absent. Returns `None` if it has a port on all its rails, and lacks
    /// another.
    fn absence(&self, part: &Part) -> Option<String> {
        let ports = part.ports(self.fabric);
        if let &Part::Host(host) = part {
            if let Some(reason) = &self.fabric.hosts[host].absent {
                return Some(reason.clone());
            }
        }
        if ports.is_empty() || ports.iter().any(|&port| self.fabric.facts(port).is_some()) {
            return None;
        }
        let other_link_layer = ports.iter().find_map(|&port| self.other_link_layer(port));
        Some(other_link_layer.unwrap_or_else(|| match part {
            Part::Port(port) => {
                let rail = self.fabric.port(*port).rail;
                format!("{} is missing; {} it", self.rail_device(rail), self.owners(rail))
            }
            _ if self.fabric.host_of(ports[0]).inventory.ports.is_empty() => {
                "the host has no usable RDMA device".into()
            }
            _ => "the host has no port on the other hosts' rails".into(),
        }))
    }

    fn down_reason(&self, part: &Part) -> String {
        let why = |port: PortId| Some((port, self.fabric.facts(port)?.down.clone()?));
        let Some((port, reason)) = part.ports(self.fabric).into_iter().find_map(why) else {
            return String::new();
        };
        let was_ever_up =
            self.fabric.port(port).history.outages.iter().any(|one| one.down_s.is_some());
        let history =
            if was_ever_up { format!("; the port {}", self.outages(port)) } else { String::new() };
        match part {
            Part::Port(_) => format!("{reason}{history}"),
            Part::Host(_) => format!("no port is active; {reason}{history}"),
            Part::Switch(_) => format!(
                "none of the run's ports on it is active; on {}, {reason}{history}",
                self.fabric.host_of(port).name
            ),
            _ => format!(
                "no port is active; on {}, {reason}{history}; if the rail is unused, add --exclude {}",
                self.fabric.host_of(port).name,
                word(&self.ports[port as usize].name)
            ),
        }
    }

    fn outages(&self, port: PortId) -> String {
        let history = &self.fabric.port(port).history;
        // Only the time of day is shown, because the report has the date.
        let clock = |at_s| self.timestamp(at_s)[11..23].to_owned();
        let unseen_start = |outage: &Outage| match outage.joined_s {
            Some(_) => "from before its host joined",
            None => "from the start",
        };
        let outage = |outage: &Outage| match (outage.down_s, outage.up_s) {
            (None, None) => unseen_start(outage).into(),
            (None, Some(up_s)) => {
                format!("{} until it came back at {}", unseen_start(outage), clock(up_s))
            }
            (Some(down_s), None) => format!("from {} on", clock(down_s)),
            (Some(down_s), Some(up_s)) => {
                format!("at {} for {} s", clock(down_s), rounded((up_s - down_s).max(0.0)))
            }
        };
        let how_often = match history.times_down() {
            1 => "once".into(),
            times => format!("{} times", number(times)),
        };
        match history.outages[..] {
            [] => format!("was down {how_often}, too briefly to record when"),
            _ => {
                format!("was down {how_often}: {} (UTC)", list(history.outages.iter().map(outage)))
            }
        }
    }

    fn errors(&self, port: PortId) -> String {
        let seconds = f64::from(self.findings.seconds);
        let grown = |(name, count): (&str, u64)| {
            format!(
                "{name} grew by {} ({} a second)",
                number(count),
                rounded(count as f64 / seconds)
            )
        };
        let counters = &self.fabric.port(port).history.counters;
        list(of_kind(counters, CounterKind::PhysicalError).map(grown))
    }

    fn slowness(&self, suspect: &Suspect, figures: &SuspectFigures) -> String {
        let link = suspect.links[0];
        let reference = self.analysis.reference(link);
        let own_rate = rate(figures.mbit_per_s.unwrap_or(0.0));
        let own_time = time(figures.rtt_ns.unwrap_or(0.0));
        let limits = self.analysis.limits;
        let capacity = rate(self.analysis.capacity(link).unwrap_or(0.0));
        let of_capacity =
            |share: f32| format!("{} of the ports' {capacity} capacity", percent(share));
        match (suspect.symptom, limits.min_bandwidth, self.analysis.baseline(link)) {
            (Some(Symptom::BelowMinBandwidth), Some(MinBandwidth::MbitPerS(least)), _) => {
                format!("{own_rate}, but --min-bw asks for {}", rate(least))
            }
            (Some(Symptom::BelowMinBandwidth), Some(MinBandwidth::Share(share)), _) => {
                format!("{own_rate}, but --min-bw asks for {}", of_capacity(share))
            }
            (Some(Symptom::BelowFloor), ..) => {
                format!("{own_rate}, which is below {}", of_capacity(FLOOR))
            }
            (Some(Symptom::AboveMaxRtt), ..) => {
                let most = time(limits.max_rtt_ns.unwrap_or(0.0));
                format!("a round trip takes {own_time}, but --max-rtt allows {most}")
            }
            (Some(Symptom::LongRtt), ..) => {
                let usual = time(reference.rtt_ns.unwrap_or(0.0));
                format!("a round trip takes {own_time}, but similar links take {usual}")
            }
            (Some(Symptom::BehindBaseline), _, Some(earlier)) => format!(
                "{own_rate} and {own_time}, but the baseline has {} and {}",
                rate(earlier.mbit_per_s),
                time(earlier.rtt_ns)
            ),
            _ => format!(
                "{own_rate}, but similar links reach {}",
                rate(reference.mbit_per_s.unwrap_or(0.0))
            ),
        }
    }
}

fn losses(figures: &SuspectFigures) -> String {
    match *figures {
        SuspectFigures { lost: 1.., .. } => {
            format!("loses {} of packets", percent(figures.loss().unwrap_or_default()))
        }
        SuspectFigures { damaged: damaged @ 1.., packets, sent, .. } => {
            format!("has {} damaged packets in {}", number(damaged), number(packets + sent))
        }
        SuspectFigures { retransmits, packets, .. } => {
            format!("has {} retransmits in {} packets", number(retransmits), number(packets))
        }
    }
}
