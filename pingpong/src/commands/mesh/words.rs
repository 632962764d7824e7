//! The mesh's findings, as people read them.

use super::summary::Summary;
use crate::commands::figures;
use crate::mesh::blame::{Part, Suspect};
use crate::mesh::inventory::commonest;
use crate::mesh::link::{Code, Figures, Link, Outcome, State};
use crate::mesh::run::Stage;
use crate::mesh::schedule::PortId;
use std::collections::BTreeMap;

const NAMES_SHOWN: usize = 6;
/// Resending so much slows a link, though `--max-loss` may allow it.
const TELLING_LOSS: f64 = 0.001;

pub fn stage(stage: Stage) -> &'static str {
    match stage {
        Stage::Rounds => "rounds",
        Stage::Retests => "retests",
    }
}

/// With commas between its thousands.
pub fn number(count: usize) -> String {
    if count < 1000 {
        count.to_string()
    } else {
        format!("{},{:03}", number(count / 1000), count % 1000)
    }
}

pub fn rate(mbit_per_s: f32) -> String {
    figures::rate(mbit_per_s.into())
}

pub fn time(nanos: f32) -> String {
    format!("{} us", figures::rounded(f64::from(nanos) / 1e3))
}

pub fn list(names: impl IntoIterator<Item = impl ToString>) -> String {
    let mut names = Vec::from_iter(names.into_iter().map(|name| name.to_string()));
    if names.len() > NAMES_SHOWN {
        let others = names.drain(NAMES_SHOWN - 1..).count();
        names.push(format!("{} more", number(others)));
    }
    match names.split_last() {
        Some((last, others @ [_, ..])) => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    }
}

fn counted(count: usize, thing: &str) -> String {
    format!("{} {thing}{}", number(count), if count == 1 { "" } else { "s" })
}

fn has_passed_probes(link: &Link) -> bool {
    link.figures().is_some_and(|figures| figures.path_mtu.is_some())
}

impl Summary<'_> {
    fn port(&self, id: PortId) -> String {
        format!("{} {}", self.fabric.host_of(id).name, self.ports[id as usize].name)
            .trim_end()
            .into()
    }

    /// What its ports are usually called.
    pub fn rail_device(&self, rail: usize) -> &str {
        let names = self.fabric.rails[rail].iter().map(|&port| &*self.ports[port as usize].name);
        commonest(names.filter(|name| !name.is_empty())).map_or("", |(name, _)| name)
    }

    pub fn part(&self, part: &Part) -> String {
        let rail = |port: PortId| self.fabric.port(port).rail;
        match *part {
            Part::Rails([one, other]) if one == other => {
                format!("rail {one} ({})", self.rail_device(one))
            }
            Part::Rails([one, other]) => format!("between rails {one} and {other}"),
            Part::Host(host) => self.fabric.hosts[host].name.clone(),
            Part::Group { ref hosts, ref rails } => {
                let (hosts, plural) =
                    (hosts.iter().map(|&host| &self.fabric.hosts[host].name), rails.len() > 1);
                format!("{} (rail{} {})", list(hosts), if plural { "s" } else { "" }, list(rails))
            }
            Part::Port(port) => format!("{} (rail {})", self.port(port), rail(port)),
            Part::Link([near, far]) if rail(near) == rail(far) => {
                format!("{} to {} (rail {})", self.port(near), self.port(far), rail(near))
            }
            Part::Link([near, far]) => format!("{} to {}", self.port(near), self.port(far)),
        }
    }

    /// On which links.
    fn extent(&self, suspect: &Suspect) -> String {
        let (count, cleared) = (suspect.links.len(), suspect.cleared);
        match suspect.part {
            Part::Port(port) => match self.ports[port as usize].counts.iter().sum::<usize>() {
                all if count == all && count > 1 => format!(" to all {} peers", number(count)),
                _ if cleared > 0 => {
                    format!(" to {} of {} peers", number(count), number(count + cleared))
                }
                _ => format!(" to {}", counted(count, "peer")),
            },
            Part::Host(_) => format!(" on every rail ({})", counted(count, "link")),
            Part::Rails(_) => format!(" on every link ({})", number(count)),
            Part::Group { .. } => format!(
                " to the other hosts ({}), and not among themselves",
                counted(count, "link")
            ),
            Part::Link(_) => String::new(),
        }
    }

    /// The hosts that have a port on a rail, with their verb.
    fn owners(&self, rail: usize) -> String {
        let ports = &self.fabric.rails[rail];
        let real = ports.iter().filter(|&&port| self.fabric.facts(port).is_some());
        match &Vec::from_iter(real.map(|&port| &self.fabric.host_of(port).name))[..] {
            [one] => format!("{one} has"),
            most if 2 * most.len() > ports.len() => "the other hosts have".into(),
            few => format!("{} have", list(few)),
        }
    }

    fn other_mode(&self, port: PortId) -> Option<String> {
        let own = self.fabric.in_other_mode(port)?;
        let mut kinds = ["InfiniBand", "Ethernet"];
        kinds.rotate_left(own.ethernet.into());
        let owners = self.owners(self.fabric.port(port).rail);
        Some(format!("its {} is on {}, where {owners} {}", own.name(), kinds[0], kinds[1]))
    }

    fn absence(&self, part: &Part) -> String {
        let other_mode =
            || part.ports(self.fabric).into_iter().find_map(|port| self.other_mode(port));
        match *part {
            Part::Host(host) => {
                let host = &self.fabric.hosts[host];
                let otherwise = match host.inventory.ports[..] {
                    [] => "it has no RDMA device that can be used",
                    _ => "it has no port on the other hosts' rails",
                };
                host.absent.clone().or_else(other_mode).unwrap_or(otherwise.into())
            }
            _ => other_mode().unwrap_or_else(|| {
                let rail = self.fabric.port(part.ports(self.fabric)[0]).rail;
                let (owners, device) = (self.owners(rail), self.rail_device(rail));
                format!("{owners} {device} there, and this has no port")
            }),
        }
    }

    fn missing(&self, suspect: &Suspect) -> String {
        let why_down = |port: &PortId| self.fabric.facts(*port)?.down.clone();
        match (suspect.code, &suspect.part) {
            (Code::Absent, part) => format!("absent: {}", self.absence(part)),
            (_, Part::Port(port)) => why_down(port).unwrap_or_default(),
            (_, Part::Host(_)) => "every port is down; run `ibv_pingpong doctor` there".into(),
            _ => "every port is down; check the switch, or leave the rail out with -d".into(),
        }
    }

    fn slowness(&self, suspect: &Suspect, figures: &Figures) -> String {
        let both =
            |rate_now: f32, time_now: f32| format!("{} and {}", rate(rate_now), time(time_now));
        let own = both(figures.bandwidth().unwrap_or(0.0), figures.rtt_ns.unwrap_or(0) as f32);
        let link = self.links(suspect).next();
        let norm = link.and_then(|link| self.findings.norms.get(&self.fabric.rails_of(link)));
        let criteria = &self.findings.criteria;
        let earlier = self.links(suspect).find_map(|link| criteria.earlier(link.ends));
        let beside = match (criteria.min_mbit_per_s, criteria.max_rtt_ns, earlier, norm) {
            (Some(needed), ..) if figures.bandwidth() < Some(needed) => {
                format!("--min-bw asks for {}", rate(needed))
            }
            (_, Some(most), ..) if figures.rtt_ns > Some(most as u32) => {
                format!("--max-rtt allows {}", time(most))
            }
            (.., Some(earlier), _) => {
                format!("the baseline has {}", both(earlier.mbit_per_s, earlier.rtt_ns))
            }
            (.., Some(norm)) => {
                format!("others have {}", both(norm.usual.mbit_per_s, norm.usual.rtt_ns))
            }
            _ => "more was asked".into(),
        };
        format!("slow{}: {own}, where {beside}", self.extent(suspect))
    }

    fn advice(code: Code, part: &Part) -> &'static str {
        match (code, part) {
            (Code::Miscabled, Part::Host(_)) => "check where its cables go",
            (Code::Miscabled, Part::Group { .. }) => "check where their cables go",
            (Code::Miscabled, _) => "check where its cable goes",
            (Code::PathMtu, Part::Port(_)) => "check its switch port's MTU",
            (Code::PathMtu, Part::Host(_)) => "check its switch ports' MTU",
            (Code::PathMtu, _) => "check the MTU between the switches",
            (Code::Corrupt, Part::Port(_)) => "check its adapter and PCIe slot",
            (Code::Corrupt, Part::Host(_)) => "check its memory and PCIe",
            (Code::Unreachable, Part::Port(_)) => {
                "check its address, partition or VLAN, and its switch port"
            }
            (Code::Unreachable, Part::Host(_)) => "check its firewall, addresses and cables",
            (Code::Slow, Part::Port(_)) => "check its rate and its PCIe link",
            (Code::Slow, Part::Host(_)) => "check its load, its BIOS and its PCIe links",
            (Code::Slow, Part::Rails(_)) => "check the limit, and that rail's switches",
            (_, Part::Port(_)) => "check its cable",
            (_, Part::Host(_)) => "check its cables and its load",
            (_, Part::Rails([one, other])) if one != other => "check the routing between them",
            (_, Part::Rails(_)) => "check that rail's switches",
            (_, Part::Group { .. }) => "check their uplink",
            (_, Part::Link(_)) => "check the way between them",
        }
    }

    pub fn accusation(&self, suspect: &Suspect) -> String {
        let ((loss, figures), extent) = (self.figures(suspect), self.extent(suspect));
        let percent = figures::rounded(100.0 * loss.unwrap_or_default());
        let is_resending = suspect.code == Code::Slow && loss >= Some(TELLING_LOSS);
        let what = match suspect.code {
            Code::Absent | Code::Down => {
                return format!("{}: {}", self.part(&suspect.part), self.missing(suspect));
            }
            Code::Miscabled => {
                let subject = match suspect.part {
                    Part::Host(_) => "its first port reaches",
                    Part::Group { .. } => "their first port reaches",
                    _ => "reaches",
                };
                format!("{subject} rail {} and not its own", suspect.reaches.unwrap_or_default())
            }
            Code::Unreachable if self.links(suspect).all(has_passed_probes) => {
                format!("probes pass, and then the traffic stops{extent}")
            }
            Code::Unreachable => format!("no packet passes{extent}"),
            Code::Corrupt => {
                format!("data arrive corrupt{}", extent.replacen(" to ", " to or from ", 1))
            }
            Code::PathMtu => {
                let extent = if let Part::Port(_) = suspect.part { "" } else { &extent };
                format!(
                    "packets above {} bytes are dropped{extent}",
                    figures.path_mtu.unwrap_or_default()
                )
            }
            Code::Loss => format!("loses {percent}% of packets{extent}"),
            Code::Slow if is_resending => {
                format!("{}, and {percent}% of packets are lost", self.slowness(suspect, &figures))
            }
            Code::Slow => self.slowness(suspect, &figures),
        };
        let rivals = suspect.alternatives.iter().map(|part| self.part(part));
        let advice = match suspect.alternatives[..] {
            [] if is_resending => Self::advice(Code::Loss, &suspect.part).into(),
            [] => Self::advice(suspect.code, &suspect.part).into(),
            _ => format!("the evidence fits {} as well", list(rivals)),
        };
        let is_confirmed =
            suspect.code == Code::Corrupt || self.links(suspect).any(|link| link.retested);
        format!(
            "{}: {what}; {advice}{}",
            self.part(&suspect.part),
            if is_confirmed { "" } else { " (not retested)" }
        )
    }

    /// The tests that failed for reasons of their own, and the doctor's problems. Each text comes once.
    pub fn notes(&self) -> Vec<String> {
        let mut failures = BTreeMap::<_, Vec<_>>::new();
        for link in &self.fabric.links {
            if let Outcome::Untested(Some(excuse)) = link.outcome {
                failures.entry(excuse).or_default().push(link.ends);
            }
        }
        let failures = failures.into_iter().map(|(excuse, links)| {
            let (first, why) =
                (self.part(&Part::Link(links[0])), &self.fabric.excuses[usize::from(excuse)]);
            let more = if links.len() > 1 {
                format!(" and {} more", number(links.len() - 1))
            } else {
                String::new()
            };
            format!("could not test {first}{more}: {why}")
        });
        let mut problems = BTreeMap::<_, Vec<_>>::new();
        for (host, one) in self.fabric.problems() {
            problems.entry(&one.problem).or_default().push(host);
        }
        let problems =
            problems.into_iter().map(|(problem, hosts)| format!("{}: {problem}", list(hosts)));
        failures.chain(problems).collect()
    }

    pub fn verdict(&self) -> String {
        let (all, untested) = (self.fabric.links.len(), self.count(State::Untested));
        let mut text = match all {
            0 => "there is no link to test".into(),
            1 => format!("{} of 1 link is good", self.count(State::Good)),
            _ => format!("{} of {} links are good", number(self.count(State::Good)), number(all)),
        };
        if untested > 0 {
            text += &format!(
                ", and {} not tested",
                number(untested) + if untested == 1 { " was" } else { " were" }
            );
        }
        if self.fabric.vanished > 0 {
            text +=
                &format!("; it lacks {} of the baseline", counted(self.fabric.vanished, "port"));
        }
        text + if self.findings.complete { "" } else { "; the run was interrupted" }
    }
}

#[test]
fn numbers_read_well() {
    assert_eq!([7, 16_002, 4_190_208].map(number), ["7", "16,002", "4,190,208"]);
    assert_eq!(
        [list(1..2), list(1..4), list(1..10)],
        ["1", "1, 2 and 3", "1, 2, 3, 4, 5 and 4 more"]
    );
}
