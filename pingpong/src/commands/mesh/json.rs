//! The report as JSON. docs/mesh-reports.md describes the fields. All host and device names are already
//! escaped to ASCII.

use super::limits::LimitFields;
use super::record::SuspectRecord;
use super::saved::{SavedState, TestEntry};
use super::summary::Summary;
use super::switch_words::Coverage;
use super::timeline::{PassSpan, SoakState, Timeline};
use super::verdict::LEFT_OUT;
use crate::mesh::assessment::{LinkState, Verdict};
use crate::mesh::flows::covered_links;
use crate::mesh::history::Outage;
use crate::mesh::inventory::HostProblem;
use crate::mesh::samples::{LinkId, TestKind};
use crate::mesh::schedule::PortId;
use crate::mesh::suspect::Code;
use crate::mesh::switches::SwitchLinkId;
use crate::mesh::thresholds::Speed;
use crate::peer::json_lines;
use serde::Serialize;
use serde_json::{Value, json};
use std::io::{self, Write};

#[derive(Serialize)]
struct LinkLine<'run> {
    schema: u32,
    r#type: &'static str,
    host: &'run str,
    device: Option<&'run str>,
    port: Option<u8>,
    rail: usize,
    remote_host: &'run str,
    remote_device: Option<&'run str>,
    remote_port: Option<u8>,
    remote_rail: usize,
    state: LinkState,
    codes: Vec<Code>,
    retested: bool,
    rtt_ns: Option<u32>,
    mbit_per_s: Option<f32>,
    remote_mbit_per_s: Option<f32>,
    sent: Option<u64>,
    lost: Option<u64>,
    path_mtu: Option<u16>,
    error: Option<&'run str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    baseline: Option<Speed>,
    tests: Vec<TestEntry>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    probes: Vec<TestEntry>,
}

fn link_line<'run>(summary: &Summary<'run>, id: LinkId) -> LinkLine<'run> {
    let Summary { fabric, samples, assessment, .. } = summary;
    let link = samples.link(id);
    let [near, far] = link.ends;
    let figures = summary.link_figures(id);
    let counts_retransmits =
        link.ends.map(|end| fabric.facts(end).is_some_and(|facts| facts.counts_retransmits));
    let entries = |are_probes: bool| {
        let tests =
            summary.tests_of(id).filter(|test| (test.kind == TestKind::Probe) == are_probes);
        tests.map(|test| TestEntry::of(summary, test, counts_retransmits)).collect()
    };
    LinkLine {
        schema: 1,
        r#type: "link",
        host: &fabric.host_of(near).name,
        device: fabric.facts(near).map(|facts| &*facts.device),
        port: fabric.facts(near).map(|facts| facts.number),
        rail: fabric.rail_number_of(near),
        remote_host: &fabric.host_of(far).name,
        remote_device: fabric.facts(far).map(|facts| &*facts.device),
        remote_port: fabric.facts(far).map(|facts| facts.number),
        remote_rail: fabric.rail_number_of(far),
        state: assessment.state(summary.findings, id),
        codes: if link.tests > 0 {
            assessment.codes[id as usize].iter().collect()
        } else {
            Vec::new()
        },
        retested: link.attempts > 1,
        rtt_ns: figures.rtt_ns,
        mbit_per_s: figures.mbit_per_s[0],
        remote_mbit_per_s: figures.mbit_per_s[1],
        sent: (figures.sent > 0).then_some(figures.sent),
        lost: (figures.sent > 0).then_some(figures.lost),
        path_mtu: figures.path_mtu,
        error: link.failure.map(|failure| &*samples.failures[usize::from(failure)]),
        baseline: summary.analysis.baseline(id),
        tests: entries(false),
        probes: entries(true),
    }
}

fn problem_lines(summary: &Summary) -> Vec<Value> {
    let line = |host: &str, code: &str, problem: &str| {
        json!({
            "schema": 1,
            "type": "problem",
            "host": host,
            "code": code,
            "problem": problem,
        })
    };
    let fabric = summary.fabric;
    let mut lines = Vec::new();
    for host in &fabric.hosts {
        let problems = host.inventory.problems.iter();
        lines.extend(problems.map(|one| line(&host.name, &one.code, &one.problem)));
    }
    lines.extend(fabric.left_out.iter().map(|host| line(host, "host_left_out", LEFT_OUT)));
    for (port, text) in summary.disputes() {
        lines.push(line(&fabric.host_of(port).name, HostProblem::TOPOLOGY_DIFFERS, &text));
    }
    for lag in &summary.assessment.lags {
        let text = summary.lag(lag);
        let ports = lag.part.ports(fabric).into_iter();
        lines.extend(ports.map(|port| line(&fabric.host_of(port).name, "behind_peers", &text)));
    }
    lines
}

/// Returns `None` for a port that its host lacks.
fn port_line(summary: &Summary, id: PortId) -> Option<Value> {
    let facts = summary.fabric.facts(id)?;
    let port = summary.fabric.port(id);
    let outage = |outage: &Outage| {
        let [down, up] = [outage.down_s, outage.up_s].map(|at_s| Some(summary.timestamp(at_s?)));
        json!({"down": down, "up": up})
    };
    Some(json!({
        "schema": 1,
        "type": "port",
        "host": summary.fabric.host_of(id).name,
        "device": facts.device,
        "port": facts.number,
        "rail": summary.fabric.rail_number_of(id),
        "switch": summary.plug(id),
        "guid": facts.guid_text(),
        "model": facts.model,
        "firmware": facts.firmware,
        "serial": facts.serial,
        "gpu": summary.gpu_json(id),
        "capacity_mbit_per_s": summary.fabric.capacity(id),
        "counters": port.history.counters,
        "times_down": port.history.times_down(),
        "outages": port.history.outages.iter().map(outage).collect::<Vec<_>>(),
    }))
}

fn switch_link_lines(summary: &Summary) -> Vec<Value> {
    let map = &summary.fabric.switches;
    let line = |(id, is_covered): (SwitchLinkId, bool)| {
        let [from, to] = summary.switch_link_ends(id);
        json!({
            "schema": 1,
            "type": "switch_link",
            "id": id,
            "reverse": map.link(id).reverse,
            "from": from,
            "to": to,
            "covered": is_covered,
        })
    };
    (0..).zip(covered_links(map, summary.samples)).map(line).collect()
}

#[derive(Serialize)]
struct VerdictLine<'run> {
    schema: u32,
    r#type: &'static str,
    result: Verdict,
    pass: bool,
    text: String,
    version: &'run Option<String>,
    command: &'run Option<String>,
    rejudged_by: &'run Option<String>,
    limits: LimitFields<'run>,
    started: String,
    time: String,
    complete: bool,
    hosts: usize,
    rails: usize,
    links: usize,
    all_links: usize,
    good: usize,
    bad: usize,
    untested: usize,
    verified_bytes: Option<u64>,
    smallest_slowdown: Option<f32>,
    bit_error_rate: Option<f64>,
    cpu_bound: bool,
    flows: Option<usize>,
    switch_links: Option<Coverage>,
    only: &'run [String],
    soak: Option<SoakFields>,
    suspects: &'run [SuspectRecord],
}

#[derive(Serialize)]
struct SoakFields {
    state: SoakState,
    planned_s: f64,
    passes: u32,
    failed: u32,
    inconclusive: u32,
    events: u64,
}

fn soak_fields(timeline: &Timeline) -> SoakFields {
    let PassSpan { passes, failed, inconclusive, .. } = timeline.total();
    let Timeline { state, planned_s, all_events: events, .. } = *timeline;
    SoakFields { state, planned_s, passes, failed, inconclusive, events }
}

fn verdict_line<'run>(summary: &'run Summary) -> VerdictLine<'run> {
    let Summary { fabric, findings, assessment, provenance, .. } = summary;
    VerdictLine {
        schema: 1,
        r#type: "verdict",
        result: assessment.verdict,
        pass: assessment.verdict == Verdict::Pass,
        text: summary.first_line(),
        version: &provenance.version,
        command: &provenance.command,
        rejudged_by: &provenance.rejudged_by,
        limits: summary.limit_fields(),
        started: summary.timestamp(0.0),
        time: summary.timestamp(findings.seconds.into()),
        complete: findings.cutoff.is_none()
            && summary.timeline.is_none_or(|soak| soak.state == SoakState::Finished),
        hosts: fabric.hosts.len(),
        rails: fabric.rails.len(),
        links: summary.samples.links.len(),
        all_links: assessment.all_links,
        good: assessment.count(LinkState::Good),
        bad: assessment.count(LinkState::Bad),
        untested: assessment.count(LinkState::Untested),
        verified_bytes: summary.verified_bytes(),
        smallest_slowdown: assessment.smallest_slowdown,
        bit_error_rate: assessment.bit_error_rate,
        cpu_bound: !assessment.cpu_bound.is_empty(),
        flows: summary.flow_count(),
        switch_links: summary.coverage(),
        only: &provenance.only,
        soak: summary.timeline.map(soak_fields),
        suspects: &summary.records,
    }
}

pub fn write_line(out: &mut dyn Write, line: &impl Serialize) -> io::Result<()> {
    out.write_all(&json_lines::encode(line))
}

pub fn write(summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
    for event in summary.timeline.iter().flat_map(|timeline| &timeline.events) {
        write_line(out, &event.line())?;
    }
    write_after_events(summary, out)
}

pub fn write_after_events(summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
    let ports = summary.fabric.port_ids().filter_map(|port| port_line(summary, port));
    let loads = summary.loads.iter().map(|load| summary.load_json(load));
    for line in problem_lines(summary)
        .into_iter()
        .chain(ports)
        .chain(switch_link_lines(summary))
        .chain(loads)
    {
        write_line(out, &line)?;
    }
    write_line(out, &SavedState::of(summary))?;
    for link in 0..summary.samples.links.len() as LinkId {
        write_line(out, &link_line(summary, link))?;
    }
    write_line(out, &verdict_line(summary))
}
