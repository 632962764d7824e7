//! The report as one HTML page. The page's script inserts all strings as text, never as markup.

use super::summary::Summary;
use super::words;
use crate::commands::files::{self, OutputFile};
use crate::diagnosis::Result;
use crate::mesh::assessment::Verdict;
use crate::mesh::samples::LinkId;
use crate::mesh::suspect::Code;
use crate::mesh::topology::Part;
use serde_json::json;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;

const TEMPLATE: &str = include_str!("page.html");
const UNFINISHED: &str = "<!DOCTYPE html>\n<title>No verdict</title>\n\
    <p>A mesh has started, but has given no verdict yet.\n";
const SUSPECTS_SHOWN: usize = 1000;

/// Returns the numbers of one link, in the order of `FIELDS` in the page. Rates are in kbit/s, and
/// -1 means not measured.
fn numbers(summary: &Summary, id: LinkId) -> [i64; 9] {
    let link = summary.samples.link(id);
    let figures = summary.link_figures(id);
    let [near, far] = link.ends.map(i64::from);
    let codes = summary.assessment.codes[id as usize];
    // An untested link of a down or absent port keeps that code, so that it stands out on the map.
    let flaws = if link.tests == 0 && codes.is_empty() { -1 } else { codes.0.into() };
    let [there, back] =
        figures.mbit_per_s.map(|rate| rate.map_or(-1, |rate| (rate * 1e3).round() as i64));
    let rtt_ns = figures.rtt_ns.map_or(-1, i64::from);
    let mtu = figures.path_mtu.map_or(-1, i64::from);
    [near, far, flaws, there, back, rtt_ns, figures.lost as i64, figures.sent as i64, mtu]
}

/// Opens the page and removes the previous verdict, which must not remain if this run gives none.
pub fn begin(path: &Path) -> Result<OutputFile> {
    let file = OutputFile::open(path)?;
    file.write_if_replaced(UNFINISHED)?;
    Ok(file)
}

/// Removes the previous verdict after an error, which may have come before `begin`.
pub fn withdraw(arguments: &[OsString]) {
    files::withdraw(arguments, "--report", "<title>RDMA mesh</title>", UNFINISHED);
}

pub fn write(summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
    let Summary { fabric, ports, .. } = summary;
    let shown = summary.records.iter().take(SUSPECTS_SHOWN);
    let mut suspects: Vec<_> = shown.map(|one| one.text.clone()).collect();
    let more = summary.records.len() - suspects.len();
    if more > 0 {
        suspects.push(format!("and {} more", words::number(more as u64)));
    }
    let hosts: Vec<_> = fabric.hosts.iter().map(|host| &host.name).collect();
    let rails: Vec<_> =
        (0..fabric.rails.len()).map(|rail| summary.part(&Part::Rails([rail; 2]))).collect();
    let ports: Vec<_> = fabric
        .ports
        .iter()
        .zip(ports)
        .map(|(port, own)| (port.host, port.rail, &own.name))
        .collect();
    let facts = json!({
        "time": summary.timestamp(summary.findings.seconds.into()),
        "pass": summary.assessment.verdict == Verdict::Pass,
        "verdict": summary.first_line(),
        "proof": summary.assessment_lines().join(" "),
        "codes": Code::ALL,
        "suspects": suspects,
        "notes": summary.notes(),
        "hosts": hosts,
        "rails": rails,
        "ports": ports,
    });
    let (before, after) = TEMPLATE.split_once("DATA").expect("the template has a place for them");
    // With `<` escaped, no name can close the script element.
    write!(out, "{before}[{},[", facts.to_string().replace('<', "\\u003c"))?;
    let mut line = Vec::new();
    for link in 0..summary.samples.links.len() as LinkId {
        line.clear();
        serde_json::to_writer(&mut line, &numbers(summary, link))?;
        // All links share one flat array, so each link's brackets are dropped.
        if link > 0 {
            out.write_all(b",")?;
        }
        out.write_all(&line[1..line.len() - 1])?;
    }
    write!(out, "]]{after}")
}
