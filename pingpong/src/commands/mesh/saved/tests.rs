use super::{SavedRun, read};
use crate::commands::mesh::provenance::Provenance;
use crate::commands::mesh::summary::Summary;
use crate::commands::mesh::{json, page, spreadsheet, terminal};
use crate::diagnosis::Result;
use crate::mesh::assessment::Verdict;
use crate::mesh::made_up::{self, Fault, Noise, Planted};
use crate::mesh::made_up_routed::{Clos, Hop, Routed};
use crate::mesh::rejudge::rejudge;
use crate::mesh::run::MissingTests;
use crate::mesh::run::{Findings, run};
use crate::mesh::schedule::Scope;
use crate::mesh::switch_trials::{FAULTS, run_on};
use crate::mesh::tests::{Turn, assessment, scripted, slow_down};
use crate::mesh::thresholds::{LinkLimits, MinBandwidth};
use crate::mesh::topology::Part;
use serde_json::Value;
use std::io;
use std::time::SystemTime;

const CLOS: Clos = Clos { pods: 1, leaves: 3, hosts: 2, spines: 2, cores: 0 };

fn saved(findings: &Findings) -> String {
    let mut bytes = Vec::new();
    let summary = Summary::of(findings, Provenance::of_run_at(SystemTime::UNIX_EPOCH));
    json::write(&summary, &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

fn load(text: &str) -> Result<SavedRun> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    read(file.path())
}

#[track_caller]
fn assert_comes_back(findings: &Findings) {
    let text = saved(findings);
    let again = saved(&rejudge(load(&text).unwrap().evidence, false));
    for (line, same) in text.lines().zip(again.lines()) {
        assert_eq!(line.parse::<Value>().unwrap(), same.parse::<Value>().unwrap());
    }
}

fn with_faults(seed: u64) -> Findings {
    let mut rng = fastrand::Rng::with_seed(seed);
    let faults = [
        Fault::Silence,
        Fault::Corruption,
        Fault::SmallMtu,
        Fault::Loss,
        Fault::HALF_SPEED,
        Fault::Flap { round: 1 },
        Fault::Errors { round: 0 },
    ];
    let parts = [Part::Port(rng.u32(..10)), Part::Host(rng.usize(..5)), Part::Link([1, 3])];
    let planted = parts
        .into_iter()
        .take(rng.usize(..4))
        .map(|part| (part, faults[rng.usize(..faults.len())]));
    let mut tester = Planted::new(planted.collect(), Noise::MEDIUM, seed);
    let scope = Scope { cross_rail: rng.bool(), ..Scope::default() };
    run(made_up::fabric(5, 2), scope, LinkLimits::default(), &mut tester)
}

fn with_a_bad_uplink(fault: Fault, seed: u64) -> Findings {
    let uplink = Hop { cable: 2, is_upward: true };
    run_on(&mut Routed::new(CLOS, vec![(uplink, fault)], Noise::LOW, seed), false)
}

#[test]
fn a_saved_run_gives_the_same_report_again() {
    for seed in 0..30 {
        assert_comes_back(&with_faults(seed));
    }
    for (fault, seed) in FAULTS.into_iter().zip(0..) {
        assert_comes_back(&with_a_bad_uplink(fault, seed));
    }
}

fn under(
    findings: &Findings,
    change: impl FnOnce(&mut LinkLimits),
) -> (Verdict, Option<MissingTests>) {
    let mut evidence = load(&saved(findings)).unwrap().evidence;
    change(&mut evidence.limits);
    let findings = rejudge(evidence, true);
    (assessment(&findings).verdict, findings.missing)
}

#[test]
fn new_limits_pass_only_on_what_the_run_has_measured() {
    let healthy = scripted(6, 1, |_, _| {});
    let at_least = |share| {
        move |limits: &mut LinkLimits| limits.min_bandwidth = Some(MinBandwidth::Share(share))
    };
    assert_eq!(under(&healthy, at_least(0.9)), (Verdict::Pass, None));
    assert_eq!(under(&healthy, at_least(0.99)), (Verdict::Fail, None));
    let unloaded = under(&healthy, |limits| limits.min_share = Some(0.5));
    assert_eq!(unloaded, (Verdict::Inconclusive, Some(MissingTests::Load)));

    let mut tester = Planted::new(vec![(Part::Port(1), Fault::Loss)], Noise::LOW, 1);
    let lossy = run(made_up::fabric(6, 1), Scope::default(), LinkLimits::default(), &mut tester);
    let untimed = under(&lossy, |limits| limits.max_loss = 0.5);
    assert_eq!(untimed, (Verdict::Inconclusive, Some(MissingTests::Timings)));

    let a_little_slow = scripted(8, 1, |Turn { ends, .. }, test| {
        if ends == [2, 5] {
            slow_down(test, 0.96);
        }
    });
    assert_eq!(assessment(&a_little_slow).verdict, Verdict::Pass);
    assert_ne!(under(&a_little_slow, |limits| limits.margin = 0.02).0, Verdict::Pass);
}

fn spoil(value: &mut Value, rng: &mut fastrand::Rng) {
    let inner = match value {
        Value::Array(items) if rng.u8(..8) == 0 => return drop(items.pop()),
        Value::Array(items) => rng.choice(items.iter_mut()),
        Value::Object(fields) => rng.choice(fields.values_mut()),
        _ => None,
    };
    match inner {
        Some(inner) => spoil(inner, rng),
        None => {
            let others = [
                "0",
                "1",
                "7",
                "65535",
                "4294967295",
                "1e38",
                "-1",
                "null",
                "true",
                "\"\\u001b[2J\"",
            ];
            *value = others[rng.usize(..others.len())].parse().unwrap();
        }
    }
}

#[test]
fn an_edited_file_is_refused_or_shown_as_text() {
    let earlier = include_str!("../../../../../tests/mesh/schema-1.jsonl").to_owned();
    let texts = [saved(&with_faults(5)), saved(&with_a_bad_uplink(Fault::Silence, 1)), earlier];
    let mut rng = fastrand::Rng::with_seed(30);
    for turn in 0..900 {
        let mut lines: Vec<_> = texts[turn % 3].lines().map(String::from).collect();
        let state = lines.iter().position(|line| line.contains("\"type\":\"state\""));
        let at = match state {
            Some(state) if rng.bool() => state,
            _ => rng.usize(..lines.len()),
        };
        let mut line = lines[at].parse().unwrap();
        spoil(&mut line, &mut rng);
        lines[at] = line.to_string();
        let Ok(SavedRun { evidence, provenance, .. }) = load(&lines.join("\n")) else { continue };
        let findings = rejudge(evidence, true);
        let summary = Summary::of(&findings, provenance);
        let screen = terminal::Screen { columns: 80, colour: false, wraps: false };
        assert!(!terminal::text(&summary, screen).contains('\x1b'), "{line}");
        for form in [json::write, page::write, spreadsheet::write] {
            form(&summary, &mut io::sink()).unwrap();
        }
    }
}
