//! One host's name, or a pattern such as `root@gpu[01-64]`.

use crate::diagnosis::escape;
use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr};

pub const MAX_HOSTS: usize = 2048;
const MAX_PATTERN_BYTES: usize = 16 << 10;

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
    let names = if hosts.contains('[') {
        let hosts = with_slurm_ranges(hosts);
        check_count(count(&hosts).ok_or_else(wrong)?)?;
        hostlist_parser::parse(&hosts).map_err(|_| wrong())?
    } else {
        vec![hosts.into()]
    };
    let with_user = |name: String| is_host(&name).then(|| format!("{user}{name}"));
    names.into_iter().map(with_user).collect::<Option<_>>().ok_or_else(wrong)
}

/// Ansible writes `[01:64]` for `[01-64]`.
fn with_slurm_ranges(pattern: &str) -> String {
    let convert = |part: &str| match part.split_once('[') {
        Some((before, range)) => format!("{before}[{}", range.replace(':', "-")),
        None => part.into(),
    };
    pattern.split_inclusive(']').map(convert).collect()
}

/// Counts a pattern's names without expanding it, so that a huge range costs no memory.
fn count(pattern: &str) -> Option<u64> {
    let of_range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(u64::from(last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)?) + 1)
    };
    pattern.split('[').skip(1).try_fold(1, |total: u64, part| {
        let ranges = part.split_once(']')?.0.split(',');
        Some(total.saturating_mul(ranges.map(of_range).sum::<Option<u64>>()?))
    })
}

/// Returns whether ssh and a shell would take the text for a plain name.
fn is_word(text: &str) -> bool {
    text.len() <= 255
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
