//! Lists of hosts, as schedulers write them and as people keep them. What may be anything but a host
//! is refused, since ssh is started for every name.

mod ansible;
mod line;
mod names;
mod plain;
mod table;
#[cfg(test)]
mod tests;

pub use names::{Hosts, MAX_HOSTS};

use crate::diagnosis::{Error, Result, escape};
use line::{Line, Refusal};

/// Each host once, in the order of its first mention. `source` names the list in an error.
pub fn read(source: &str, text: &str) -> Result<Vec<String>> {
    let mut hosts = Hosts::default();
    read_into(&mut hosts, source, text).map(|()| hosts.in_order)
}

pub fn read_into(hosts: &mut Hosts, source: &str, text: &str) -> Result<()> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let mut lines = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        let text = line.split('#').next().unwrap_or_default().trim();
        if !text.is_empty() && !ansible::is_count(text) {
            lines.push(Line { number, text });
        }
    }
    // A list that is typed has no line break, and so no heading, whatever its hosts are called.
    let heading = if text.contains('\n') { table::Heading::of(&lines) } else { None };
    let read = if ansible::is_inventory(&lines) {
        ansible::read(&lines, hosts)
    } else if let Some(heading) = heading {
        heading.read(&text, &lines, hosts)
    } else {
        plain::read(&lines, hosts)
    };
    read.map_err(|Refusal { line, reason }| {
        Error::rule(format!("{}, line {line}: {reason}", escape(source)))
    })
}
