//! Lists of hosts, as Slurm and MPI write them and as people type them.

use crate::diagnosis::{Error, Result, over_limit};
use std::collections::BTreeSet;

pub const MAX_HOSTS: usize = 2048;
const EXPECTED: &str = "a host's name or address, or a list such as gpu[01-64]";

/// Each host once, in the order of its first mention. `source` names the list in an error.
pub fn read(source: &str, text: &str) -> Result<Vec<String>> {
    let (mut hosts, mut seen) = (Vec::new(), BTreeSet::new());
    for line in text.trim_start_matches('\u{feff}').split(['\n', '\r']) {
        let line = line.split('#').next().unwrap_or_default();
        // Open MPI's `slots=8` and its like say nothing of a host's name.
        for word in words(line).filter(|word| !is_setting(word)) {
            let wrong = || Error::bad_value(source, &word, EXPECTED);
            let pattern = without_slots(word.trim_matches(['"', '\'']));
            over_limit("the number of hosts", count(pattern).ok_or_else(wrong)?, MAX_HOSTS as u64)?;
            let names = match pattern.contains('[') {
                true => hostlist_parser::parse(pattern).map_err(|_| wrong())?,
                false => vec![pattern.into()],
            };
            if !names.iter().all(|name| is_name(name)) {
                return Err(wrong());
            }
            hosts.extend(names.into_iter().filter(|name| seen.insert(name.clone())));
            over_limit("the number of hosts", hosts.len() as u64, MAX_HOSTS as u64)?;
        }
    }
    Ok(hosts)
}

/// Within brackets a comma is part of the word, and a space is nothing.
fn words(line: &str) -> impl Iterator<Item = String> {
    let mut bracketed = false;
    let parts = line.split(move |character: char| {
        bracketed = (bracketed || character == '[') && character != ']';
        !bracketed && (character.is_whitespace() || [',', ';'].contains(&character))
    });
    parts.map(|part| part.replace(char::is_whitespace, "")).filter(|word| !word.is_empty())
}

fn is_setting(word: &str) -> bool {
    let known = ["slots", "max_slots", "max-slots", "cpu", "count", "ifhn", "binding"];
    word.split_once('=').is_some_and(|(name, _)| known.contains(&name))
}

/// MPICH writes `host:8`. An IPv6 address has more colons.
fn without_slots(word: &str) -> &str {
    word.split_once(':').filter(|(_, slots)| slots.parse::<u32>().is_ok()).map_or(word, |one| one.0)
}

/// How many names a pattern has, so that too many are never made.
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

/// With a user perhaps. Nothing that ssh or a shell would take for more than a name.
fn is_name(name: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric() || ['_', ':'].contains(&first))
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:%".contains(&byte))
    };
    name.len() <= 255 && name.splitn(2, '@').all(is_part)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_hosts() {
        for text in [
            "gpu[08-10],io",
            "gpu[08, 09-10] io",
            "'gpu[08-10]'; \"io\";",
            "\u{feff}# rack 1\r\ngpu08 slots=8 max_slots=8\r\n\r\n gpu09\tslots=8 # new\r\ngpu10\r\nio",
            "gpu08:8\rgpu09:8\rgpu10:8\rio:1\r",
            "gpu08\ngpu08\ngpu09\ngpu09\ngpu10,\u{a0}io\n",
        ] {
            assert_eq!(read("", text).unwrap(), ["gpu08", "gpu09", "gpu10", "io"], "{text:?}");
        }
        let hosts = read("", "r[1-2]n[9-10]-ib 10.0.0.[1] fe80::1 root@a_b").unwrap().join(" ");
        assert_eq!(hosts, "r1n9-ib r1n10-ib r2n9-ib r2n10-ib 10.0.0.1 fe80::1 root@a_b");
    }

    #[test]
    fn what_is_no_name_is_refused() {
        let nonsense = "-oProxyCommand=x -v a@-b $(id) a|b `id` a/b gpu[1- gpu[3-1] gpu[] gpu[a-c] g]1 \
            gpu[1-2]] gpu[1-2]$x NodeName=a é a\0b n[0-99999999999] a[1-50]b[1-50] a[1-2000],b[1-2000] ''";
        for text in nonsense.split(' ') {
            assert!(read("", text).is_err(), "{text}: {:?}", read("", text));
        }
    }

    #[test]
    fn no_text_makes_it_panic() {
        let mut rng = fastrand::Rng::with_seed(16);
        for _ in 0..20_000 {
            let text = String::from_iter(
                (0..rng.usize(..12)).flat_map(|_| rng.choice(*b"a019[]-,: @")).map(char::from),
            );
            assert!(read("", &text).unwrap_or_default().iter().all(|name| is_name(name)), "{text}");
        }
    }
}
