//! The report as JSON. docs/mesh.md describes the fields. All host and device names are already
//! escaped to ASCII.

use super::summary::Summary;
use super::switch_words::SwitchEnd;
use super::verdict::LEFT_OUT;
use crate::diagnosis::Circumstances;
use crate::measure::Obstacle;
use crate::mesh::assessment::{LinkState, Verdict};
use crate::mesh::fabric::Outage;
use crate::mesh::flows::covered_links;
use crate::mesh::inventory::HostProblem;
use crate::mesh::samples::{LinkId, Test, TestKind};
use crate::mesh::schedule::PortId;
use crate::mesh::suspect::{Code, Suspect};
use crate::mesh::switches::SwitchLinkId;
use crate::mesh::topology::Part;
use serde::Serialize;
use serde_json::{Value, json};

const CHUNK_BYTES: usize = 64 << 10;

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
    tests: Vec<TestEntry<'run>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    probes: Vec<TestEntry<'run>>,
}

#[derive(Serialize)]
struct TestEntry<'run> {
    round: u32,
    flow_label: Option<u16>,
    obstacle: Option<Obstacle>,
    path_mtu: Option<u16>,
    rtt_ns: Option<u32>,
    /// The first sample is from `host`, and the second is towards it.
    samples: [SampleEntry<'run>; 2],
}

#[derive(Serialize)]
struct SampleEntry<'run> {
    at_s: f32,
    mbit_per_s: Option<f32>,
    cpu_share: Option<f32>,
    sent: Option<u32>,
    lost: Option<u32>,
    retransmits: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    switch_links: Option<&'run [SwitchLinkId]>,
}

fn test_entry<'run>(
    summary: &Summary<'run>,
    test: &Test,
    counts_retransmits: [bool; 2],
) -> TestEntry<'run> {
    let paths = summary.fabric.switches.paths(summary.samples, test);
    let sample = |sender: usize| {
        let sample = &test.samples[sender];
        let has_datagrams = sample.sent > 0;
        let has_retransmits = sample.packets > 0 && counts_retransmits[sender];
        SampleEntry {
            at_s: (sample.at_s * 1e3).round() / 1e3,
            mbit_per_s: sample.mbit_per_s,
            cpu_share: sample.mbit_per_s.and(Some((sample.cpu_share * 1e3).round() / 1e3)),
            sent: has_datagrams.then_some(sample.sent),
            lost: has_datagrams.then_some(sample.lost),
            retransmits: has_retransmits.then_some(sample.retransmits),
            switch_links: paths[sender].map(|path| &path.links[..]),
        }
    };
    let Test { round, obstacle, path_mtu, rtt_ns, .. } = *test;
    let flow_label = (test.flow != 0).then_some(test.flow);
    TestEntry { round, flow_label, obstacle, path_mtu, rtt_ns, samples: [0, 1].map(sample) }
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
        tests.map(|test| test_entry(summary, test, counts_retransmits)).collect()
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
        tests: entries(false),
        probes: entries(true),
    }
}

#[derive(Default, Serialize)]
pub struct Named<'run> {
    pub part: &'static str,
    pub host: Option<&'run str>,
    pub device: Option<&'run str>,
    pub port: Option<u8>,
    pub remote_host: Option<&'run str>,
    pub remote_device: Option<&'run str>,
    pub hosts: Vec<&'run str>,
    pub rails: Vec<usize>,
    /// A switch, the two ends of a link between switches, or a port's leaf.
    pub switches: Vec<SwitchEnd>,
}

pub fn named<'run>(summary: &Summary<'run>, part: &Part) -> Named<'run> {
    let fabric = summary.fabric;
    let name = |host: usize| &*fabric.hosts[host].name;
    let numbers = |rails: &[usize]| rails.iter().map(|&rail| fabric.rail_numbers[rail]).collect();
    let of_port = |part, id: PortId| Named {
        part,
        host: Some(&fabric.host_of(id).name),
        device: fabric.facts(id).map(|facts| &*facts.device),
        port: fabric.facts(id).map(|facts| facts.number),
        hosts: vec![&fabric.host_of(id).name],
        rails: vec![fabric.rail_number_of(id)],
        switches: summary.plug(id).into_iter().collect(),
        ..Named::default()
    };
    let mut named = match part {
        Part::Rails(rails) => Named { part: "rail", rails: numbers(rails), ..Named::default() },
        &Part::Host(host) => Named {
            part: "host",
            host: Some(name(host)),
            hosts: vec![name(host)],
            ..Named::default()
        },
        Part::Group { hosts, rails } => Named {
            part: "group",
            hosts: hosts.iter().map(|&host| name(host)).collect(),
            rails: numbers(rails),
            ..Named::default()
        },
        &Part::Switch(switch) => {
            let ports = &fabric.switches.switch(switch).ports;
            Named {
                part: "switch",
                hosts: ports.iter().map(|&port| &*fabric.host_of(port).name).collect(),
                switches: vec![summary.switch(switch)],
                ..Named::default()
            }
        }
        &Part::SwitchLink { link, .. } => Named {
            part: "switch_link",
            switches: summary.switch_link_ends(link).into(),
            ..Named::default()
        },
        &Part::Port(port) => of_port("port", port),
        Part::Link(ends) => {
            let [near, far] = ends.map(|end| of_port("link", end));
            let hosts = [&near.hosts[..], &far.hosts].concat();
            let rails = [&near.rails[..], &far.rails].concat();
            let switches = [&near.switches[..], &far.switches].concat();
            Named {
                switches,
                remote_host: far.host,
                remote_device: far.device,
                hosts,
                rails,
                ..near
            }
        }
    };
    named.rails.dedup();
    named
}

fn suspect(summary: &Summary, suspect: &Suspect) -> Value {
    let figures = summary.suspect_figures(suspect);
    let alternatives: Vec<_> =
        suspect.alternatives.iter().map(|part| named(summary, part)).collect();
    let is_by_tests = suspect.symptom.is_some();
    let flows = suspect.flows.as_ref();
    let mut fields = json!(named(summary, &suspect.part));
    for (name, value) in [
        ("code", json!(suspect.code)),
        ("links", json!(suspect.links.len())),
        ("tests", json!(is_by_tests.then_some(suspect.tally.total()))),
        ("bad_tests", json!(is_by_tests.then_some(suspect.tally.bad))),
        ("flows", json!(flows.map(|flows| flows.over_it.total()))),
        ("bad_flows", json!(flows.map(|flows| flows.over_it.bad))),
        ("other_flows", json!(flows.map(|flows| flows.others.total()))),
        ("other_bad_flows", json!(flows.map(|flows| flows.others.bad))),
        ("direction", json!(figures.direction)),
        ("loss", json!(figures.loss())),
        ("path_mtu", json!(figures.path_mtu)),
        ("rtt_ns", json!(figures.rtt_ns.map(|time| time as u32))),
        ("mbit_per_s", json!(figures.mbit_per_s)),
        ("reaches_rail", json!(suspect.reaches.map(|rail| summary.fabric.rail_numbers[rail]))),
        ("alternatives", json!(alternatives)),
        ("causes", json!(summary.causes(suspect))),
        ("text", json!(summary.suspect_line(suspect))),
    ] {
        fields[name] = value;
    }
    fields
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

fn verdict_line(summary: &Summary) -> Value {
    let Summary { fabric, findings, assessment, .. } = summary;
    let suspects: Vec<_> = summary.suspects.iter().map(|one| suspect(summary, one)).collect();
    json!({
        "schema": 1,
        "type": "verdict",
        "time": Circumstances::default().stamped(String::new()).time,
        "started": summary.timestamp(0.0),
        "result": assessment.verdict,
        "text": summary.first_line(),
        "pass": assessment.verdict == Verdict::Pass,
        "complete": findings.cutoff.is_none(),
        "hosts": fabric.hosts.len(),
        "rails": fabric.rails.len(),
        "links": summary.samples.links.len(),
        "all_links": assessment.all_links,
        "good": assessment.count(LinkState::Good),
        "bad": assessment.count(LinkState::Bad),
        "untested": assessment.count(LinkState::Untested),
        "verified_bytes": assessment.verified_bytes,
        "smallest_slowdown": assessment.smallest_slowdown,
        "bit_error_rate": assessment.bit_error_rate,
        "cpu_bound": !assessment.cpu_bound.is_empty(),
        "flows": summary.flow_count(),
        "switch_links": summary.coverage(),
        "suspects": suspects,
    })
}

/// Passes the report to `print` in chunks.
pub fn write(summary: &Summary, mut print: impl FnMut(String)) {
    let mut chunk = String::new();
    let ports = summary.fabric.port_ids().filter_map(|port| port_line(summary, port));
    let loads = summary.loads.iter().map(|load| summary.load_json(load));
    for line in problem_lines(summary)
        .into_iter()
        .chain(ports)
        .chain(switch_link_lines(summary))
        .chain(loads)
    {
        chunk += &format!("{line}\n");
    }
    for link in 0..summary.samples.links.len() as LinkId {
        chunk += &serde_json::to_string(&link_line(summary, link)).unwrap_or_default();
        chunk.push('\n');
        if chunk.len() > CHUNK_BYTES {
            print(std::mem::take(&mut chunk));
        }
    }
    print(format!("{chunk}{}\n", verdict_line(summary)));
}
