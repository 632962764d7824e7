//! One host's name, or a pattern such as `root@gpu[01-64]`.

use crate::diagnosis::escape;
use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

pub const MAX_HOSTS: usize = 2048;
const MAX_PATTERN_BYTES: usize = 16 << 10;
const MAX_NAME_BYTES: usize = 255;

/// Tables have these words in their host column. `global` is Grid Engine's name for the whole
/// cluster, and `lost_and_found` is LSF's name for hosts that were removed.
const NOT_HOSTS: [&str; 9] = [
    "hostname",
    "total",
    "totals",
    "subtotal",
    "sum",
    "all",
    "average",
    "global",
    "lost_and_found",
];

#[derive(Default)]
pub struct Hosts {
    pub in_order: Vec<String>,
    seen: BTreeSet<String>,
}

impl Hosts {
    /// Adds the hosts of a pattern. An error says why the pattern is refused.
    pub fn add(&mut self, pattern: &str) -> Result<(), String> {
        if NOT_HOSTS.iter().any(|word| pattern.eq_ignore_ascii_case(word)) {
            return Err(format!(
                "'{pattern}' is a heading or a summary, not a host; delete that row"
            ));
        }
        for name in expand(pattern)? {
            if self.seen.insert(name.clone()) {
                self.in_order.push(name);
            }
        }
        check_count(self.in_order.len() as u64)
    }
}

pub fn check_count(hosts: u64) -> Result<(), String> {
    if hosts > MAX_HOSTS as u64 {
        return Err(format!("the number of hosts is above the limit of {MAX_HOSTS}"));
    }
    Ok(())
}

pub fn expand(pattern: &str) -> Result<Vec<String>, String> {
    let wrong = || {
        let shown = escape(pattern);
        format!("'{shown}' is not a host's name or address, or a list such as gpu[01-64]")
    };
    let (user, hosts) = pattern.split_at(pattern.find('@').map_or(0, |at| at + 1));
    if pattern.len() > MAX_PATTERN_BYTES || !user.strip_suffix('@').is_none_or(is_word) {
        return Err(wrong());
    }
    let mut names = vec![String::new()];
    let mut rest = hosts;
    while let Some((before, after)) = rest.split_once('[') {
        let (ranges, after) = after.split_once(']').ok_or_else(wrong)?;
        let ranges: Vec<_> =
            ranges.split(',').map(read_range).collect::<Option<_>>().ok_or_else(wrong)?;
        // The names are counted first, so that a huge range costs no memory.
        let count: u64 =
            ranges.iter().map(|(numbers, _)| u64::from(numbers.end() - numbers.start()) + 1).sum();
        check_count(count.saturating_mul(names.len() as u64))?;
        let mut longer = Vec::new();
        for name in &names {
            for (numbers, width) in ranges.iter().cloned() {
                longer.extend(numbers.map(|number| format!("{name}{before}{number:0width$}")));
            }
        }
        if longer.iter().any(|name| name.len() > MAX_NAME_BYTES) {
            return Err(wrong());
        }
        names = longer;
        rest = after;
    }
    let names = names.into_iter().map(|name| name + rest);
    let with_user = |name: String| is_host(&name).then(|| format!("{user}{name}"));
    names.map(with_user).collect::<Option<_>>().ok_or_else(wrong)
}

/// Reads `7`, `01-64`, or Ansible's `01:64`. Also returns how many digits each number has at least.
fn read_range(range: &str) -> Option<(RangeInclusive<u32>, usize)> {
    let (first, last) = range.split_once(['-', ':']).unwrap_or((range, range));
    let number = |text: &str| if text.starts_with('+') { None } else { text.parse().ok() };
    let numbers = number(first)?..=number(last)?;
    (!numbers.is_empty()).then_some((numbers, first.len()))
}

/// Returns whether ssh and a shell would take the text for a plain name.
fn is_word(text: &str) -> bool {
    text.len() <= MAX_NAME_BYTES
        && text.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

fn is_host(name: &str) -> bool {
    // The resolver would take a count such as 8 for the address 0.0.0.8.
    is_address(name) || is_word(name) && name.contains(|letter: char| letter.is_ascii_alphabetic())
}

pub fn is_address(name: &str) -> bool {
    match name.split_once('%') {
        Some((address, scope)) => address.parse::<Ipv6Addr>().is_ok() && is_word(scope),
        None => name.parse::<Ipv4Addr>().is_ok() || name.parse::<Ipv6Addr>().is_ok(),
    }
}
