//! Numbers, lists and the names of parts, as people read them.

use super::summary::Summary;
use crate::commands::figures;
use crate::mesh::inventory::commonest;
use crate::mesh::run::RunPhase;
use crate::mesh::schedule::PortId;
use crate::mesh::suspect::Code;
use crate::mesh::topology::Part;

const NAMES_SHOWN: usize = 6;

pub fn stage(stage: RunPhase) -> &'static str {
    match stage {
        RunPhase::Paths => "rounds for the paths",
        RunPhase::Rounds => "rounds",
        RunPhase::Retests => "further rounds",
        RunPhase::Ties => "rounds to tell two links apart",
        RunPhase::Gpus => "rounds from GPU memory",
        RunPhase::Loads => "passes of a load",
    }
}

/// Formats a number with commas between its thousands.
pub fn number(count: u64) -> String {
    if count < 1000 {
        count.to_string()
    } else {
        format!("{},{:03}", number(count / 1000), count % 1000)
    }
}

pub fn counted(count: usize, thing: &str) -> String {
    format!("{} {thing}{}", number(count as u64), if count == 1 { "" } else { "s" })
}

pub fn rate(mbit_per_s: f32) -> String {
    figures::rate(mbit_per_s.into())
}

pub fn time(nanos: f32) -> String {
    format!("{} us", figures::rounded(f64::from(nanos) / 1e3))
}

/// Formats a long time to the second, as in `1h 30m`.
pub fn duration(seconds: f64) -> String {
    humantime::format_duration(std::time::Duration::from_secs(seconds as u64)).to_string()
}

pub fn percent(share: impl Into<f64>) -> String {
    format!("{}%", figures::rounded(100.0 * share.into()))
}

pub fn bytes(count: u64) -> String {
    let units = [(1e15, "PB"), (1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    match units.into_iter().find(|&(size, _)| count as f64 >= size) {
        Some((size, unit)) => format!("{} {unit}", figures::rounded(count as f64 / size)),
        None => format!("{count} bytes"),
    }
}

pub fn list(names: impl IntoIterator<Item = impl ToString>) -> String {
    let mut names: Vec<_> = names.into_iter().map(|name| name.to_string()).collect();
    if names.len() > NAMES_SHOWN {
        let others = names.drain(NAMES_SHOWN - 1..).count();
        names.push(format!("{} more", number(others as u64)));
    }
    match names.split_last() {
        Some((last, others @ [_, ..])) => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    }
}

impl Summary<'_> {
    pub fn port(&self, id: PortId) -> String {
        format!("{} {}", self.fabric.host_of(id).name, self.ports[id as usize].name)
            .trim_end()
            .into()
    }

    pub fn faults_of(&self, port: PortId) -> String {
        self.ports[port as usize].codes.iter().map(Code::name).collect::<Vec<_>>().join(", ")
    }

    pub fn counters_of(&self, port: PortId) -> String {
        let counters = self.fabric.port(port).history.counters.iter();
        counters.map(|(name, count)| format!("{name} +{count}")).collect::<Vec<_>>().join(", ")
    }

    /// Returns the most common device name on the rail.
    pub fn rail_device(&self, rail: usize) -> &str {
        let names = self.fabric.rails[rail].iter().map(|&port| &*self.ports[port as usize].name);
        commonest(names.filter(|name| !name.is_empty())).map_or("", |(name, _)| name)
    }

    pub fn part(&self, part: &Part) -> String {
        let rail = |port: PortId| self.fabric.rail_number_of(port);
        let numbered = |rail: &usize| self.fabric.rail_numbers[*rail];
        match *part {
            Part::Rails([one, other]) if one == other => {
                format!("rail {} ({})", numbered(&one), self.rail_device(one))
            }
            Part::Rails([one, other]) => {
                format!("between rails {} and {}", numbered(&one), numbered(&other))
            }
            Part::Host(host) => self.fabric.hosts[host].name.clone(),
            Part::Group { ref hosts, ref rails } => {
                let names = list(hosts.iter().map(|&host| &self.fabric.hosts[host].name));
                let rails: Vec<_> = rails.iter().map(numbered).collect();
                match rails[..] {
                    [] => names,
                    [rail] => match self.common_leaf(&part.ports(self.fabric)) {
                        Some(leaf) => format!("{names} (rail {rail}, on {leaf})"),
                        None => format!("{names} (rail {rail})"),
                    },
                    _ => format!("{names} (rails {})", list(rails)),
                }
            }
            Part::Switch(switch) => self.switch_words(switch),
            Part::SwitchLink { link, both_ways } => self.switch_link_words(link, both_ways),
            Part::Port(port) => match self.plug(port) {
                Some(plug) => {
                    format!("{} (rail {}, on {})", self.port(port), rail(port), plug.words())
                }
                None => format!("{} (rail {})", self.port(port), rail(port)),
            },
            Part::Link([near, far]) if rail(near) == rail(far) => {
                format!("{} to {} (rail {})", self.port(near), self.port(far), rail(near))
            }
            Part::Link([near, far]) => format!("{} to {}", self.port(near), self.port(far)),
        }
    }
}

#[test]
fn numbers_read_well() {
    assert_eq!([7, 16_002, 4_190_208].map(number), ["7", "16,002", "4,190,208"]);
    assert_eq!([999, 1_234_000, 5_000_000_000_000].map(bytes), ["999 bytes", "1.23 MB", "5 TB"]);
    assert_eq!(
        [list(1..2), list(1..4), list(1..10)],
        ["1", "1, 2 and 3", "1, 2, 3, 4, 5 and 4 more"]
    );
}
