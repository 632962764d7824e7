//! The report as one page. Its script puts every text in as text.

use super::summary::Summary;
use super::words;
use crate::diagnosis::Circumstances;
use crate::mesh::link::{Code, Link, State};
use serde_json::json;
use std::io::{self, Write};

const TEMPLATE: &str = include_str!("page.html");
const SUSPECTS_SHOWN: usize = 1000;

/// The numbers of one link, in the order of `FIELDS` in the page. Rates are in kbit/s, and -1 is
/// for what was not measured.
fn numbers(link: &Link, blamed: Option<Code>) -> [i64; 9] {
    let figures = link.figures().copied().unwrap_or_default();
    let [near, far] = link.ends.map(i64::from);
    let bit = |code| 1 << code as u8;
    let flaws = match link.state() {
        // A port that is down or absent must stand out on the map.
        State::Untested => blamed.map_or(-1, bit),
        _ => link.flaws.iter().map(bit).sum(),
    };
    let [there, back] =
        figures.mbit_per_s.map_or([-1; 2], |rates| rates.map(|rate| (rate * 1e3).round() as i64));
    let (rtt_ns, mtu) =
        (figures.rtt_ns.map_or(-1, i64::from), figures.path_mtu.map_or(-1, i64::from));
    [near, far, flaws, there, back, rtt_ns, figures.lost.into(), figures.sent.into(), mtu]
}

pub fn write(summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
    let Summary { fabric, findings, ports, .. } = summary;
    let mut suspects = Vec::from_iter(
        findings.suspects.iter().take(SUSPECTS_SHOWN).map(|one| summary.accusation(one)),
    );
    let more = findings.suspects.len() - suspects.len();
    suspects.extend((more > 0).then(|| format!("and {} more", words::number(more))));
    let facts = json!({
        "time": Circumstances::default().stamped(String::new()).time,
        "pass": findings.pass(),
        "verdict": summary.verdict(),
        "suspects": suspects,
        "notes": summary.notes(),
        "hosts": Vec::from_iter(fabric.hosts.iter().map(|host| &host.name)),
        "rails": Vec::from_iter((0..fabric.rails.len()).map(|rail| summary.rail_device(rail))),
        "ports": Vec::from_iter(fabric.ports.iter().zip(ports).map(|(port, own)| (port.host, port.rail, &own.name))),
    });
    let (before, after) = TEMPLATE.split_once("DATA").expect("the template has a place for them");
    // Nothing in a name can then end the element.
    write!(out, "{before}[{},[", facts.to_string().replace('<', "\\u003c"))?;
    let mut blamed = vec![None; fabric.links.len()];
    for suspect in &findings.suspects {
        suspect.links.iter().for_each(|&link| blamed[link as usize] = Some(suspect.code));
    }
    let mut line = Vec::new();
    for (position, link) in fabric.links.iter().enumerate() {
        line.clear();
        serde_json::to_writer(&mut line, &numbers(link, blamed[position]))?;
        line[0] = b',';
        out.write_all(&line[usize::from(position == 0)..line.len() - 1])?;
    }
    write!(out, "]]{after}")
}
