//! The report as JSON. docs/mesh.md describes these fields. Every name in them is ASCII already.

use super::summary::Summary;
use crate::diagnosis::Circumstances;
use crate::mesh::blame::{Part, Suspect};
use crate::mesh::link::{Code, Link, Outcome, State};
use crate::mesh::schedule::PortId;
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
    state: State,
    codes: Vec<Code>,
    retested: bool,
    rtt_ns: Option<u32>,
    mbit_per_s: Option<f32>,
    remote_mbit_per_s: Option<f32>,
    sent: Option<u32>,
    lost: Option<u32>,
    path_mtu: Option<u16>,
    error: Option<&'run str>,
}

fn link_line<'run>(summary: &Summary<'run>, link: &Link) -> LinkLine<'run> {
    let (fabric, figures) = (summary.fabric, link.figures().copied().unwrap_or_default());
    let [(host, facts, rail), (remote_host, remote_facts, remote_rail)] =
        link.ends.map(|end| (&*fabric.host_of(end).name, fabric.facts(end), fabric.port(end).rail));
    LinkLine {
        schema: 1,
        r#type: "link",
        host,
        device: facts.map(|facts| &*facts.device),
        port: facts.map(|facts| facts.number),
        rail,
        remote_host,
        remote_device: remote_facts.map(|facts| &*facts.device),
        remote_port: remote_facts.map(|facts| facts.number),
        remote_rail,
        state: link.state(),
        codes: link.flaws.iter().collect(),
        retested: link.retested,
        rtt_ns: figures.rtt_ns,
        mbit_per_s: figures.mbit_per_s.map(|rates| rates[0]),
        remote_mbit_per_s: figures.mbit_per_s.map(|rates| rates[1]),
        sent: figures.loss().map(|_| figures.sent),
        lost: figures.loss().map(|_| figures.lost),
        path_mtu: figures.path_mtu,
        error: match link.outcome {
            Outcome::Untested(Some(excuse)) => Some(&fabric.excuses[usize::from(excuse)]),
            _ => None,
        },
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
}

pub fn named<'run>(summary: &Summary<'run>, part: &Part) -> Named<'run> {
    let fabric = summary.fabric;
    let name = |host: usize| &*fabric.hosts[host].name;
    let of_port = |part, id: PortId| Named {
        part,
        host: Some(&fabric.host_of(id).name),
        device: fabric.facts(id).map(|facts| &*facts.device),
        port: fabric.facts(id).map(|facts| facts.number),
        hosts: vec![&fabric.host_of(id).name],
        rails: vec![fabric.port(id).rail],
        ..Named::default()
    };
    let mut named = match part {
        Part::Rails(rails) => Named { part: "rail", rails: rails.to_vec(), ..Named::default() },
        &Part::Host(host) => Named {
            part: "host",
            host: Some(name(host)),
            hosts: vec![name(host)],
            ..Named::default()
        },
        Part::Group { hosts, rails } => Named {
            part: "group",
            hosts: hosts.iter().map(|&host| name(host)).collect(),
            rails: rails.clone(),
            ..Named::default()
        },
        &Part::Port(port) => of_port("port", port),
        Part::Link(ends) => {
            let [near, far] = ends.map(|end| of_port("link", end));
            let (hosts, rails) =
                ([&near.hosts[..], &far.hosts].concat(), [&near.rails[..], &far.rails].concat());
            Named { remote_host: far.host, remote_device: far.device, hosts, rails, ..near }
        }
    };
    named.rails.dedup();
    named
}

fn suspect(summary: &Summary, suspect: &Suspect) -> Value {
    let ((loss, figures), mut fields) =
        (summary.figures(suspect), json!(named(summary, &suspect.part)));
    let alternatives = Vec::from_iter(suspect.alternatives.iter().map(|part| named(summary, part)));
    for (name, value) in [
        ("code", json!(suspect.code)),
        ("links", json!(suspect.links.len())),
        ("loss", json!(loss)),
        ("path_mtu", json!(figures.path_mtu)),
        ("rtt_ns", json!(figures.rtt_ns)),
        ("mbit_per_s", json!(figures.bandwidth())),
        ("reaches_rail", json!(suspect.reaches)),
        ("alternatives", json!(alternatives)),
        ("text", json!(summary.accusation(suspect))),
    ] {
        fields[name] = value;
    }
    fields
}

/// Hands it to `print` in pieces.
pub fn write(summary: &Summary, mut print: impl FnMut(String)) {
    let (Summary { fabric, findings, .. }, mut chunk) = (summary, String::new());
    for (host, one) in fabric.problems() {
        let line = json!({"schema": 1, "type": "problem", "host": host, "code": one.code, "problem": one.problem});
        chunk += &format!("{line}\n");
    }
    for link in &fabric.links {
        chunk += &serde_json::to_string(&link_line(summary, link)).unwrap_or_default();
        chunk.push('\n');
        if chunk.len() > CHUNK_BYTES {
            print(std::mem::take(&mut chunk));
        }
    }
    let verdict = json!({
        "schema": 1,
        "type": "verdict",
        "time": Circumstances::default().stamped(String::new()).time,
        "pass": findings.pass(),
        "complete": findings.complete,
        "hosts": fabric.hosts.len(),
        "rails": fabric.rails.len(),
        "links": fabric.links.len(),
        "good": summary.count(State::Good),
        "bad": summary.count(State::Bad),
        "untested": summary.count(State::Untested),
        "suspects": Vec::from_iter(findings.suspects.iter().map(|one| suspect(summary, one))),
    });
    print(format!("{chunk}{verdict}\n"));
}
