//! The control channel's messages: a line of JSON each. docs/protocol.md describes them.

use super::json_lines::{self, LineReader, LineTooLong};
use crate::causes::flows::{FlowArrivals, Route};
use crate::causes::probes::Arrivals;
use crate::diagnosis::{Counters, Diagnosis, End, Finding, Flaw, GidType, Kind, Result, Side};
use crate::facts::GpuInUse;
use crate::facts::{Port, Survey};
use crate::peer::Record;
use crate::settings::Settings;
use crate::verbs::{RemoteBuffer, XrcAddress};
use serde::{Deserialize, Serialize};
use std::io::BufRead;
use std::net::SocketAddr;
use strum::VariantNames;

pub const MAX_MESSAGE_BYTES: usize = 32 * 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Message {
    Hello(Hello),
    /// The QPs for the next trial of a plan.
    Addresses(Addresses),
    Ready {},
    Start {
        exchanges: u64,
    },
    /// The sender is making progress that the receiver cannot see.
    Alive {},
    /// Asks the client to end its plan early.
    Stop {},
    Finished(Counts),
    /// In a trial with several threads, each has this in place of `Finished`.
    ThreadFinished {
        thread: usize,
        counts: Counts,
    },
    /// The plan has no more steps.
    Bye {},
    Failed(Failure),
    /// One of the ports of the `Survey` that follows.
    Port(Port),
    Survey(Survey),
    /// The path that the client has chosen for both: its own end, and then the server's.
    Path {
        ends: [End; 2],
    },
    /// The `TestSpec` that the server is to follow.
    Test(serde_json::Value),
    /// Asks the server to probe between these ends, the client's and then the server's.
    Probe {
        ends: [End; 2],
        /// Whether to use traffic class 0 and service level 0 in place of the run's.
        unmarked: bool,
    },
    /// The number that the peer's probe carried, if any of the probe arrived.
    Heard {
        number: Option<u32>,
    },
    /// What arrived of the peer's probe, if the sender was able to take part.
    Probed {
        arrived: Option<Arrivals>,
    },
    /// Asks the server to probe the flows from this label on: in place of a `Test`, or in the
    /// search for a cause.
    ProbeFlows {
        first: u16,
    },
    /// What arrived on each flow of the peer's probe, if the sender was able to take part.
    FlowsProbed {
        arrived: Option<Vec<FlowArrivals>>,
        /// The number that those packets carried.
        number: Option<u32>,
    },
    /// How many routers the peer's datagrams have crossed, if the sender can tell.
    Routers {
        count: Option<u8>,
    },
    /// The route of each flow from the sender, where it could be traced.
    Routes {
        routes: Vec<Option<Route>>,
    },
    /// The growth of the port's error counters in the last trial, if the port has any.
    Counters {
        moved: Option<Counters>,
    },
    /// A client's second choice of GID, and its version of RoCE.
    Readdress {
        records: Vec<Record>,
        version: Option<GidType>,
    },
    /// The result of one lane. After a trial in several lanes there is one for each lane, and then
    /// one for the total.
    Lane(LaneCounts),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Addresses {
    pub records: Vec<Record>,
    /// What the sender exposes to one-sided operations.
    pub buffer: RemoteBuffer,
    /// The number of outstanding RDMA reads that the sender's QPs can serve.
    pub reads: Option<u8>,
    pub xrc: Vec<XrcAddress>,
    /// Where the sender listens with rdma_cm.
    pub listener: Option<SocketAddr>,
    /// The GPU that has the sender's buffers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<GpuInUse>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LaneCounts {
    pub counts: Counts,
    /// The timings, if the sender was the leader of this lane.
    pub measured: Option<Measured>,
}

/// A period without progress. Its time counts from the start of the run, warm-up included.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Silence {
    pub at_s: f64,
    pub seconds: f64,
}

/// The timings of a run, without its warm-up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Measured {
    pub count: u64,
    pub seconds: f64,
    pub longest_gap: Option<Silence>,
    pub outages: Outages,
    /// These replace `outages` if the run lost messages, which only both sides' counts can show.
    pub outages_if_lossy: Outages,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outages {
    pub seconds: f64,
    /// The fraction of the whole run that the outages took.
    pub share: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: Kind,
    lines: Vec<String>,
    /// The data behind each line. It stays JSON, because a later release may have codes that this
    /// one lacks.
    diagnoses: Vec<serde_json::Value>,
}

impl Failure {
    const MAX_LINES: usize = 8;

    pub fn new<'error>(kind: Kind, findings: impl Iterator<Item = &'error Finding>) -> Self {
        let data = |finding: &Finding| serde_json::json!(Diagnosis::from(finding.clone()));
        let findings = findings.take(Self::MAX_LINES);
        let (lines, diagnoses) = findings.map(|one| (one.to_string(), data(one))).unzip();
        Self { kind, lines, diagnoses }
    }

    /// Returns the diagnoses from the receiver's point of view, in which they are remote.
    pub fn diagnoses(self, peer: &str) -> impl Iterator<Item = Diagnosis> {
        let mut data = self.diagnoses.into_iter();
        self.lines.into_iter().take(Self::MAX_LINES).map(move |line| {
            let known = data.next().and_then(|fields| serde_json::from_value(fields).ok());
            let finding = known.unwrap_or(Finding::Verbatim { line });
            Diagnosis { side: Side::Remote, finding, peer: peer.into() }
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    /// Whether the sender has come to lead or to follow a test, and not for a plain pingpong.
    pub measures: bool,
    pub settings: Settings,
    pub host: String,
    /// The kernel's boot ID, which all containers and namespaces on one host share.
    pub boot_id: Option<String>,
    pub device: String,
    /// Whether the sender failed to reach the receiver's GID.
    pub unreached: bool,
    /// The RoCE version of the sender's GID.
    pub roce: Option<GidType>,
    /// Whether the sender chose its GID itself, and so may change to another.
    pub chose_gid: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    pub sent: u64,
    pub received: u64,
    pub duplicates: u64,
    pub reordered: u64,
    pub retransmits: u64,
    pub old_acks: u64,
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, one| Self {
            sent: sum.sent.saturating_add(one.sent),
            received: sum.received.saturating_add(one.received),
            duplicates: sum.duplicates.saturating_add(one.duplicates),
            reordered: sum.reordered.saturating_add(one.reordered),
            retransmits: sum.retransmits.saturating_add(one.retransmits),
            old_acks: sum.old_acks.saturating_add(one.old_acks),
        })
    }
}

impl Message {
    pub fn addresses(records: Vec<Record>) -> Self {
        Self::Addresses(Addresses { records, ..Addresses::default() })
    }

    pub fn encode(&self) -> Vec<u8> {
        json_lines::encode(self)
    }
}

/// Splits a byte stream into messages, holding at most [`MAX_MESSAGE_BYTES`].
pub struct Decoder(LineReader);

impl Default for Decoder {
    fn default() -> Self {
        Self(LineReader::new(MAX_MESSAGE_BYTES))
    }
}

impl Decoder {
    /// Returns the next message, or `None` if `input` runs out first. The messages of later
    /// versions are passed over.
    pub fn next_message(&mut self, input: &mut impl BufRead) -> Result<Option<Message>, Flaw> {
        while let Some(line) = self.0.read(input).map_err(|LineTooLong| Flaw::TooLong)? {
            if let Ok(message) = serde_json::from_slice(&line) {
                return Ok(Some(message));
            }
            let fields: serde_json::Map<_, _> =
                serde_json::from_slice(&line).map_err(|_| Flaw::NotJson)?;
            if fields.keys().any(|name| Message::VARIANTS.contains(&name.as_str())) {
                return Err(Flaw::BadValue);
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::MAX_QPS;

    fn decode(mut text: &[u8]) -> Result<Option<Message>, Flaw> {
        Decoder::default().next_message(&mut text)
    }

    /// One of each message, as version 2 writes it.
    const VERSION_2: &str = include_str!("version-2.jsonl");

    #[test]
    fn version_2_keeps_its_meaning() {
        assert_eq!(VERSION_2.lines().count(), Message::VARIANTS.len());
        for (line, name) in VERSION_2.split_inclusive('\n').zip(Message::VARIANTS) {
            assert!(line.starts_with(&format!("{{\"{name}\"")));
            assert_eq!(decode(line.as_bytes()).unwrap().unwrap().encode(), line.as_bytes());
        }
    }

    #[test]
    fn later_fields_messages_and_kinds_are_tolerated() {
        let text = b"{\"novel\":{}}\n{\"start\":{\"exchanges\":9,\"x\":[1]}}\n";
        assert_eq!(decode(text), Ok(Some(Message::Start { exchanges: 9 })));
        let failed = decode(b"{\"failed\":{\"kind\":\"novel\",\"lines\":[],\"diagnoses\":[]}}\n");
        assert!(matches!(
            failed,
            Ok(Some(Message::Failed(Failure { kind: Kind::PeerFailed, .. })))
        ));
    }

    #[test]
    fn a_diagnosis_crosses_as_data_beside_its_line() {
        let finding = Finding::MtuAboveLink { asked: 4096, active: 1024 };
        let sent = Message::Failed(Failure::new(Kind::Stalled, [&finding].into_iter())).encode();
        let expected = serde_json::json!({"failed": {
            "kind": "stalled",
            "lines": [finding.to_string()],
            "diagnoses": [{"side": "local", "code": "mtu_above_link", "asked": 4096, "active": 1024}],
        }});
        assert_eq!(serde_json::from_slice::<serde_json::Value>(&sent).unwrap(), expected);

        let verbatim = Finding::Verbatim { line: finding.to_string() };
        for (from, to, finding) in [("", "", &finding), ("mtu_above_link", "novel", &verbatim)] {
            let text = String::from_utf8_lossy(&sent).replace(from, to);
            let Ok(Some(Message::Failed(failure))) = decode(text.as_bytes()) else { panic!() };
            let received =
                Diagnosis { side: Side::Remote, finding: finding.clone(), peer: "gpu7".into() };
            assert_eq!(failure.diagnoses("gpu7").collect::<Vec<_>>(), [received]);
        }
    }

    #[test]
    fn the_largest_real_message_fits() {
        let record =
            Record { lid: u16::MAX, qpn: 0xff_ffff, psn: 0xff_ffff, gid: u128::MAX.into() };
        let message = Message::Addresses(Addresses {
            gpu: None,
            records: vec![record; MAX_QPS as usize],
            buffer: RemoteBuffer { address: u64::MAX, key: u32::MAX },
            reads: Some(u8::MAX),
            xrc: vec![XrcAddress { target: 0xff_ffff, srq: 0xff_ffff }; MAX_QPS as usize],
            listener: Some((record.gid, u16::MAX).into()),
        });
        assert_eq!(decode(&message.encode()), Ok(Some(message)));
    }

    #[test]
    fn bad_messages_are_errors() {
        assert!(decode(&[b' '; 100_000]) == Err(Flaw::TooLong));
        assert!(decode(b"{\"start\":{\"exchanges\":-1}}\n").is_err());
        assert!(decode(&[[b'['; 30_000].as_slice(), b"\n"].concat()).is_err());
    }

    #[test]
    fn a_damaged_message_is_refused_or_round_trips() {
        let mut rng = fastrand::Rng::with_seed(3);
        for line in VERSION_2.split_inclusive('\n').cycle().take(5000) {
            let mut bytes = line.as_bytes().to_vec();
            bytes[rng.usize(..line.len())] = rng.u8(..);
            if let Ok(Some(message)) = decode(&bytes) {
                assert_eq!(decode(&message.encode()), Ok(Some(message)));
            }
        }
    }
}
