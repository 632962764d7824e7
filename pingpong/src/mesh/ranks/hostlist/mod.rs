//! Host lists, as schedulers and people write them. A word that may not be a host is refused,
//! because ssh is started for every name.

mod ansible;
mod line;
mod names;
mod plain;
mod table;
#[cfg(test)]
mod tests;

pub use names::{Hosts, MAX_HOSTS};

use crate::diagnosis::Result;
use line::ListLine;

/// Reads a list from a command line or a variable. Returns each host once, in the order of its
/// first mention. `source` names the list in an error.
pub fn read(source: &str, text: &str) -> Result<Vec<String>> {
    let mut hosts = Hosts::default();
    add_typed(&mut hosts, source, text)?;
    Ok(hosts.in_order)
}

/// Adds the hosts of a typed list. A single line is never a table, whatever its hosts are called.
/// Several lines are treated as a file.
pub fn add_typed(hosts: &mut Hosts, source: &str, text: &str) -> Result<()> {
    if text.contains(['\n', '\r']) {
        return add_file(hosts, source, text);
    }
    plain::add_line(ListLine { number: 1, text }, hosts).map_err(|refusal| refusal.of(source))
}

pub fn add_file(hosts: &mut Hosts, source: &str, text: &str) -> Result<()> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let mut lines = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        let text = line.split('#').next().unwrap_or_default().trim();
        if !text.is_empty() && !ansible::is_count(text) {
            lines.push(ListLine { number, text });
        }
    }
    let read = if ansible::is_inventory(&lines) {
        ansible::read(&lines, hosts)
    } else if let Some(heading) = table::TableHeading::of(&lines) {
        heading.read(&text, &lines, hosts)
    } else {
        plain::read(&lines, hosts)
    };
    read.map_err(|refusal| refusal.of(source))
}
