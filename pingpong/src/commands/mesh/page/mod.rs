//! The report as one HTML page. The page's scripts insert all strings as text, never as markup.

mod grids;
mod switches;

use super::provenance::VERSION;
use super::summary::Summary;
use super::timeline::Timeline;
use super::words;
use crate::commands::files::{self, OutputFile};
use crate::diagnosis::Result;
use crate::mesh::assessment::LinkState;
use crate::mesh::schedule::PortId;
use crate::mesh::suspect::Code;
use serde_json::{Value, json};
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;

const UNFINISHED: &str = "<!DOCTYPE html>\n<title>No verdict</title>\n\
    <p>A mesh has started, but has given no verdict yet.\n";
const SUSPECTS_SHOWN: usize = 1000;
const EVENTS_SHOWN: usize = 1000;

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

/// The verdict's script comes before the links, so that it shows while those are still loading.
pub fn write(summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
    write!(out, "{}<style>\n{}</style>\n", include_str!("head.html"), include_str!("style.css"))?;
    out.write_all(include_bytes!("page.html"))?;
    write_data(out, "facts", &facts(summary))?;
    for script in
        [include_str!("verdict.js"), include_str!("timeline.js"), include_str!("switches.js")]
    {
        writeln!(out, "<script>\n{script}</script>")?;
    }
    let legend = grids::write(summary, out)?;
    write_data(out, "grids", &legend)?;
    writeln!(out, "<script>\n{}</script>", include_str!("maps.js"))
}

fn write_data(out: &mut dyn Write, id: &str, data: &Value) -> io::Result<()> {
    // With `<` escaped, no name can close the script element.
    let text = data.to_string().replace('<', "\\u003c");
    writeln!(out, "<script type=\"application/json\" id=\"{id}\">{text}</script>")
}

fn facts(summary: &Summary) -> Value {
    let Summary { fabric, records, provenance, .. } = summary;
    let suspects = records.iter().take(SUSPECTS_SHOWN).map(|record| {
        let seen =
            record.text.strip_prefix(&format!("{}: ", record.subject)).unwrap_or(&record.text);
        [
            record.subject.clone(),
            seen.replacen(&format!("; {}", record.remedy), "", 1),
            record.remedy.clone(),
        ]
    });
    let ran_by = provenance.version.as_deref().unwrap_or("an earlier release");
    let size = format!(
        "{}, {}",
        words::counted(fabric.hosts.len(), "host"),
        words::counted(fabric.rails.len(), "rail")
    );
    let [started, ended] =
        [0.0, summary.findings.seconds.into()].map(|at_s| summary.timestamp(at_s));
    let about = [
        ("Command", provenance.command.clone()),
        ("Judged again by", provenance.rejudged_by.clone()),
        ("Limits", Some(summary.limits_in_words())),
        ("Version", Some(format!("ibv_pingpong {VERSION}"))),
        ("Measured by", (ran_by != VERSION).then(|| ran_by.into())),
        ("Time", Some(format!("{started} to {ended}"))),
        ("Fabric", Some(size)),
    ];
    json!({
        "result": summary.assessment.verdict,
        "verdict": summary.first_line(),
        "suspects": suspects.collect::<Vec<_>>(),
        "allSuspects": records.len(),
        "about": about.into_iter().filter(|(_, text)| text.is_some()).collect::<Vec<_>>(),
        "proof": summary.assessment_lines(),
        "notes": summary.notes(),
        "codes": Code::ALL,
        "hosts": fabric.hosts.iter().map(|host| &host.name).collect::<Vec<_>>(),
        "ports": fabric.port_ids().map(|port| port_facts(summary, port)).collect::<Vec<_>>(),
        "switches": switches::facts(summary),
        "timeline": summary.timeline.map(timeline_facts),
    })
}

fn port_facts(summary: &Summary, id: PortId) -> Value {
    let fabric = summary.fabric;
    let port = &summary.ports[id as usize];
    let facts = fabric.facts(id);
    json!({
        "host": fabric.port(id).host,
        "device": port.name,
        "rail": fabric.rail_number_of(id),
        "faults": summary.faults_of(id),
        "badLinks": port.counts[LinkState::Bad as usize],
        "untestedLinks": port.counts[LinkState::Untested as usize],
        "rate": port.mbit_per_s.map(words::rate),
        "guid": facts.and_then(|facts| facts.guid_text()),
        "firmware": facts.and_then(|facts| facts.firmware.as_ref()),
        "serial": facts.and_then(|facts| facts.serial.as_ref()),
        "plug": summary.plug(id).map(|plug| plug.words()),
        "counters": summary.counters_of(id),
    })
}

fn timeline_facts(timeline: &Timeline) -> Value {
    let events = timeline.events.iter().take(EVENTS_SHOWN);
    json!({
        "spans": timeline.spans,
        "events": events.collect::<Vec<_>>(),
        "allEvents": timeline.all_events,
    })
}
