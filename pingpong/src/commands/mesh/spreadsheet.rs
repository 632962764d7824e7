//! The report as CSV, with a row for each port. The links of a large cluster would not fit a sheet.

use super::summary::Summary;
use super::verdict;
use crate::mesh::assessment::LinkState;
use crate::mesh::schedule::PortId;
use serde::{Serialize, Serializer};
use std::io::{self, Write};

#[derive(Serialize)]
struct PortRow {
    verdict: &'static str,
    host: TextCell,
    device: TextCell,
    rail: usize,
    faults: TextCell,
    good_links: usize,
    bad_links: usize,
    untested_links: usize,
    mbit_per_s: Option<f32>,
    capacity_mbit_per_s: Option<f32>,
    rtt_ns: Option<f32>,
    times_down: u64,
    counters: TextCell,
    switch: TextCell,
    switch_port: TextCell,
    guid: TextCell,
    firmware: TextCell,
    serial: TextCell,
    gpu: TextCell,
    gpu_mbit_per_s: Option<f32>,
}

struct TextCell(Option<String>);

impl Serialize for TextCell {
    /// A spreadsheet would take much else for a formula, a number or a date.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let text = self.0.as_deref().unwrap_or_default();
        let is_plain = text.chars().next().is_none_or(|first| first.is_ascii_alphabetic());
        // Where semicolons separate the cells, a new one would begin after each of these.
        let text = text.replace(';', ",");
        serializer.serialize_str(&if is_plain { text } else { format!("'{text}") })
    }
}

fn row(summary: &Summary, id: PortId) -> PortRow {
    let fabric = summary.fabric;
    let port = &summary.ports[id as usize];
    let facts = fabric.facts(id);
    let plug = fabric.plug_of(id);
    let count = |state: LinkState| port.counts[state as usize];
    PortRow {
        verdict: verdict::word(summary.assessment.verdict),
        host: TextCell(Some(fabric.host_of(id).name.clone())),
        device: TextCell(Some(port.name.clone())),
        rail: fabric.rail_number_of(id),
        faults: TextCell(Some(summary.faults_of(id))),
        good_links: count(LinkState::Good),
        bad_links: count(LinkState::Bad),
        untested_links: count(LinkState::Untested),
        mbit_per_s: port.mbit_per_s,
        capacity_mbit_per_s: fabric.capacity(id),
        rtt_ns: port.rtt_ns,
        times_down: fabric.port(id).history.times_down(),
        counters: TextCell(Some(summary.counters_of(id))),
        switch: TextCell(plug.map(|plug| plug.switch.clone())),
        switch_port: TextCell(plug.and_then(|plug| plug.port.clone())),
        guid: TextCell(facts.and_then(|facts| facts.guid_text())),
        firmware: TextCell(facts.and_then(|facts| facts.firmware.clone())),
        serial: TextCell(facts.and_then(|facts| facts.serial.clone())),
        gpu: TextCell(summary.gpu_of(id).map(|gpu| gpu.address.clone())),
        gpu_mbit_per_s: summary.gpu_mbit_per_s(id),
    }
}

pub fn write(summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
    let mut table = csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(out);
    for port in summary.fabric.port_ids() {
        table.serialize(row(summary, port))?;
    }
    table.flush()
}
