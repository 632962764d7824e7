//! Comparing what two programs print.

use super::{Line, Run, pair};
use serde_json::Value;
use std::os::unix::fs::MetadataExt;

/// Leaves out what differs from run to run, but keeps its format.
pub fn masked(stdout: &str) -> String {
    let mut previous = "";
    let mut word = |word| {
        let word: &str = word;
        let shape = |digits: &str| {
            digits
                .replace(|digit: char| digit.is_ascii_digit() || ('a'..='f').contains(&digit), "#")
        };
        match (std::mem::replace(&mut previous, word), word.split_once('.')) {
            ("QPN" | "PSN" | "RECV" | "SEND" | "SRQN", _) => shape(word),
            ("=" | "in", Some((_, decimals))) => format!("#.{}", shape(decimals)),
            // With -n 0, these figures depend on whether the clock happened to tick.
            ("=", None) if matches!(word, "-nan" | "inf") => "#.##".into(),
            ("=", None) => "#".into(),
            _ => word.into(),
        }
    };
    stdout
        .split_inclusive('\n')
        .map(|line| {
            line.trim_end_matches('\n').split(' ').map(&mut word).collect::<Vec<_>>().join(" ")
                + "\n"
        })
        .collect()
}

/// Asserts that a run that has passed printed what the original printed in its place.
#[track_caller]
pub fn assert_alike(found: &Run, expected: &Run) {
    assert_eq!(masked(&found.stdout), masked(&expected.stdout), "{found}");
    let unexpected = found.stderr.lines().filter(|line| !line.ends_with("the way back"));
    assert!(unexpected.eq(expected.stderr.lines()), "{found}");
}

/// Asserts that every field of `released` is in `found` too, with the same type.
#[track_caller]
pub fn assert_keeps_fields(found: &Value, released: &Value) {
    fn first_lost(found: &Value, released: &Value) -> Option<String> {
        let inside = |name: String, found: Option<&Value>, released: &Value| {
            let lost = found.map_or(Some(String::new()), |found| first_lost(found, released));
            lost.map(|rest| format!(".{name}{rest}"))
        };
        let kind = |value: &Value| (std::mem::discriminant(value), value.is_f64());
        match released {
            _ if kind(found) != kind(released) => Some(String::new()),
            Value::Object(fields) => {
                fields.iter().find_map(|(name, field)| inside(name.clone(), found.get(name), field))
            }
            Value::Array(items) => (items.iter().enumerate())
                .find_map(|(index, item)| inside(index.to_string(), found.get(index), item)),
            _ => None,
        }
    }
    if let Some(path) = first_lost(found, released) {
        panic!("{path} is gone or has another type:\n{found}\n{released}");
    }
}

/// Holds each kind of object that `tool` prints against what the release printed in its place.
pub fn assert_keeps_schema_1(tool: fn(&str) -> Line) {
    let side = |flags: &str| tool(flags).arg("--json").on_sim("--link roce");
    let runs = [
        ("rc", "rc -e -n 20"),
        ("ud", "ud -e -n 20 --window 4"),
        ("uc", "uc -e -n 20 --reliable --max-p99 1ns"),
        ("rc", "ud"),
    ];
    // A server's last object may be its client's verdict, which has the shape of any error.
    let runs = runs.into_iter().flat_map(|(server, client)| {
        let [server, client] = pair(side(server), side(client));
        server.json().into_iter().take(1).chain(client.json())
    });
    // The limit does not apply to root, until root gives up a capability.
    let root = std::fs::metadata("/proc/self").unwrap().uid() == 0;
    let bound = if root { "setpriv --bounding-set=-ipc_lock --inh-caps=-ipc_lock" } else { "" };
    let doctor = tool("doctor --json").under(bound).under("prlimit --memlock=65536");
    let doctors = ["--link ib", "--link roce --port-state down"]
        .map(|port| doctor.clone().on_sim(port).run());
    let found: Vec<_> = runs.chain(doctors.iter().flat_map(|run| run.json())).collect();
    let frozen = include_str!("../released/schema-1.jsonl");
    assert_eq!(found.len(), frozen.lines().count(), "{found:?}");
    for (found, line) in found.iter().zip(frozen.lines()) {
        let released: Value = serde_json::from_str(line).unwrap();
        assert_keeps_fields(found, &released);
        for name in ["schema", "kind", "transport", "op", "reliable", "ready"] {
            assert_eq!(found[name], released[name], "{found}");
        }
    }
}
