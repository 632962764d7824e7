//! A suspect as the reports show it. It has only names, and so outlives the run's samples.

use crate::mesh::suspect::Code;
use serde::{Deserialize, Serialize};
use std::net::Ipv4Addr;

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct NamedPart {
    pub part: String,
    pub host: Option<String>,
    pub device: Option<String>,
    pub port: Option<u8>,
    pub remote_host: Option<String>,
    pub remote_device: Option<String>,
    pub hosts: Vec<String>,
    pub rails: Vec<usize>,
    /// A switch, the two ends of a link between switches, or a port's leaf.
    pub switches: Vec<SwitchEnd>,
    /// The PCI address of the port's GPU, if the fault shows only with that GPU's memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu: Option<String>,
}

/// docs/mesh-reports.md describes the fields.
#[derive(Clone, Serialize, Deserialize)]
pub struct SuspectRecord {
    #[serde(flatten)]
    pub named: NamedPart,
    pub code: Code,
    pub links: usize,
    pub tests: Option<u32>,
    pub bad_tests: Option<u32>,
    pub flows: Option<u32>,
    pub bad_flows: Option<u32>,
    pub other_flows: Option<u32>,
    pub other_bad_flows: Option<u32>,
    pub direction: Option<FaultDirection>,
    pub loss: Option<f64>,
    pub path_mtu: Option<u16>,
    pub rtt_ns: Option<u32>,
    pub mbit_per_s: Option<f32>,
    pub reaches_rail: Option<usize>,
    pub alternatives: Vec<NamedPart>,
    #[serde(default)]
    pub causes: Vec<Cause>,
    #[serde(default)]
    pub blamed_hosts: Vec<String>,
    /// The part in words, with which the `text` begins.
    #[serde(default)]
    pub subject: String,
    #[serde(default)]
    pub remedy: String,
    pub text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seen: Option<Seen>,
}

/// The direction of a fault, as seen from the suspect or from a link's first port.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultDirection {
    Sending,
    Receiving,
    Both,
}

/// A cause, as `ibv_pingpong rc` or `doctor` would report it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Cause {
    pub code: String,
    pub text: String,
}

/// When a suspect has shown.
#[derive(Clone, Serialize, Deserialize)]
pub struct Seen {
    pub first: String,
    pub last: String,
    pub passes: u32,
}

/// One end of a cable between switches, with all that is known of it.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SwitchEnd {
    /// The switch's name, or else words that point at it.
    pub text: String,
    pub name: Option<String>,
    pub port: Option<String>,
    pub address: Option<Ipv4Addr>,
}

impl SwitchEnd {
    pub fn words(&self) -> String {
        let mut words = self.text.clone();
        if let Some(port) = &self.port {
            words += &format!(" port {port}");
        }
        match self.address.map(|address| address.to_string()) {
            Some(address) if !words.ends_with(&address) => format!("{words} ({address})"),
            _ => words,
        }
    }
}

impl SuspectRecord {
    /// Two passes have the same suspect if this is the same.
    pub fn identity(&self) -> (NamedPart, Code, Vec<String>) {
        let problems = if self.code == Code::Misconfigured { &self.causes[..] } else { &[] };
        let mut part = self.named.clone();
        // A port is the same whether or not a `--topology` has named its leaf.
        if part.host.is_some() {
            part.switches.clear();
        }
        (part, self.code, problems.iter().map(|one| one.text.clone()).collect())
    }

    pub fn with_its_times(mut self) -> Self {
        match &self.seen {
            Some(Seen { first, passes: 1, .. }) => {
                self.text += &format!(" (in the pass that ended at {first})")
            }
            Some(Seen { first, last, passes }) => {
                self.text += &format!(" (in {passes} passes, from {first} to {last})")
            }
            None => {}
        }
        self
    }
}

#[test]
fn a_switchs_name_tells_leaves_apart_but_not_ports() {
    let identity = |host: Option<&str>, leaf: &str| {
        let record = serde_json::json!({
            "host": host, "hosts": ["gpu1"], "switches": [{"text": leaf}],
            "code": "loss", "links": 1, "alternatives": [], "text": "",
        });
        serde_json::from_value::<SuspectRecord>(record).unwrap().identity()
    };
    assert!(identity(Some("gpu1"), "leaf1") == identity(Some("gpu1"), "leaf2"));
    assert!(identity(None, "leaf1") != identity(None, "leaf2"));
}
