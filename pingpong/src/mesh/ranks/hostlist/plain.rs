//! Host lists with no heading, as people type them and as Slurm, MPI, LSF, PBS and Grid Engine
//! write them.

use super::line::{ListLine, Refusal};
use super::names::{Hosts, is_address};
use crate::diagnosis::escape;

pub(super) fn read(lines: &[ListLine], hosts: &mut Hosts) -> Result<(), Refusal> {
    // An inventory with no sections looks like any list, and its comments begin with a semicolon.
    for &line in lines.iter().filter(|line| !line.text.starts_with(';')) {
        if line.text.replace('\t', " ").contains(" ;") {
            return Err(
                line.refuse("' ;' may start a comment or separate two hosts; use # or a comma")
            );
        }
        add_line(line, hosts)?;
        // A file may be a table, whose other columns are racks or BMCs.
        let patterns = patterns(line.text);
        if let Some(other) = patterns.iter().skip(1).find(|other| !are_alike(&patterns[0], other)) {
            return Err(line.refuse(format!(
                "'{}' may be another column, not a host; put each host on its own line, or \
                 give the table a heading with a column named host",
                escape(other)
            )));
        }
    }
    Ok(())
}

pub(super) fn add_line(line: ListLine, hosts: &mut Hosts) -> Result<(), Refusal> {
    for pattern in patterns(line.text) {
        hosts.add(&pattern).map_err(|reason| line.refuse(reason))?;
    }
    Ok(())
}

/// Returns the host patterns of a line, without slot counts and core bindings.
fn patterns(line: &str) -> Vec<String> {
    let mut words = words(line);
    // Grid Engine's line has the host, its slots, its queue and its cores.
    if let [host, slots, queue, ..] = &words[..] {
        let short_name = host.split('.').next().unwrap_or_default();
        if is_number(slots) && (queue.contains(&format!("@{short_name}")) || queue.ends_with(".q"))
        {
            words.truncate(1);
        }
    }
    let is_about_a_host = |at: usize, word: &str| at > 0 && is_number(word) || is_setting(word);
    let names = words.iter().enumerate().filter(|(at, word)| !is_about_a_host(*at, word));
    names.map(|(_, word)| without_slots(word.trim_matches(['"', '\''])).into()).collect()
}

/// Splits a line into words. Within brackets, a comma is part of the word and spaces are dropped.
pub fn words(line: &str) -> Vec<String> {
    let mut bracketed = false;
    let parts = line.split(move |character: char| {
        bracketed = (bracketed || character == '[') && character != ']';
        !bracketed && (character.is_whitespace() || [',', ';'].contains(&character))
    });
    let words = parts.map(|part| part.replace(char::is_whitespace, ""));
    words.filter(|word| !word.is_empty()).collect()
}

fn is_number(word: &str) -> bool {
    word.parse::<u32>().is_ok()
}

fn is_setting(word: &str) -> bool {
    let known = ["slots", "max_slots", "max-slots", "cpu", "count", "ifhn", "binding"];
    word.split_once('=').is_some_and(|(name, _)| known.contains(&name))
}

/// MPICH writes `host:8`, and LSF `8*host`.
fn without_slots(word: &str) -> &str {
    match (word.split_once(':'), word.split_once('*')) {
        (Some((host, slots)), _) | (_, Some((slots, host))) if is_number(slots) => host,
        _ => word,
    }
}

/// Returns whether two names differ only in their numbers. Addresses are never alike, because one
/// may be a BMC's.
fn are_alike(one: &str, other: &str) -> bool {
    let letters = |name: &str| name.replace(|character: char| !character.is_alphabetic(), "");
    !is_address(one) && !letters(one).is_empty() && letters(one) == letters(other)
}
