//! What the head and a rank say to each other: a line of JSON each. docs/protocol.md describes it.

use crate::causes::host_checks::Inspection;
use crate::diagnosis::{Counters, Diagnosis};
use crate::measure::{LinkResult, LinkTestSpec, LinkWork, Services};
use crate::mesh::inventory::{HostInventory, PortFacts};
use crate::peer::json_lines::{self, LineReader};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::{self, BufRead, Write};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

pub const VERSION: u32 = 2;
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// The head may be busy for this many of its timeouts.
const PATIENCE: u32 = 3;
const MAX_LINE_BYTES: usize = 256 << 10;

pub type Nonce = [u8; 16];
pub type Proof = [u8; 32];

/// Who a rank says that it is. Through ssh the head knows all but the version already.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub version: u32,
    pub job: String,
    pub rank: usize,
    pub size: usize,
    pub name: String,
    /// The head's proof covers it, so an earlier one cannot be played back.
    pub nonce: Nonce,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromRank {
    /// The host that ssh has reached lacks this program, and waits for its bytes.
    WantsProgram {},
    Join(Claim),
    /// The answer to a challenge.
    Prove {
        proof: Proof,
    },
    /// Each port waits for its callers at that address, on a TCP port of its own.
    Ready {
        inventory: HostInventory,
        address: IpAddr,
        tcp_ports: Vec<u16>,
    },
    /// `grown` has the port's counters that grew during this test.
    Done {
        ticket: u64,
        result: Result<Box<LinkResult>, LinkError>,
        grown: Counters,
    },
    /// Each of the port's streams is connected, or has failed.
    Prepared {
        port: usize,
    },
    /// These counters grew while the port was not tested. `asked` marks the answer to `read_counters`.
    Counted {
        port: usize,
        grown: Counters,
        asked: bool,
    },
    /// The port has gone down or come up, so many seconds after `ready`.
    PortChanged {
        port: usize,
        at_s: f64,
        facts: Box<PortFacts>,
    },
    Arrived(Vec<LinkArrivals>),
    Alive {},
    /// The rank has heard nothing from the head for too long, and ends.
    GaveUp {},
}

/// How many packets of each flow of a monitored link have come in one tick.
#[derive(Debug, Serialize, Deserialize)]
pub struct LinkArrivals {
    pub ticket: u64,
    pub counts: Vec<u32>,
}

/// Why a link was not tested.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LinkError {
    Down,
    /// The other end's TCP port could not be called.
    Unreached {
        errno: i32,
    },
    /// The other end has hung up or never called, and knows better why.
    PeerLeft,
    /// The test itself has failed, for these reasons.
    Failed(Vec<Diagnosis>),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromHead {
    Challenge {
        nonce: Nonce,
    },
    Admitted {
        proof: Proof,
    },
    Welcome {
        /// The ranks' proofs to each other cover it.
        run: Nonce,
        #[serde(flatten)]
        setup: Box<RankSetup>,
    },
    Refused {
        reason: String,
    },
    TestLink(Command),
    /// All streams of one port. They wait for `go`.
    Load {
        port: usize,
        streams: Vec<Command>,
    },
    Go {
        port: usize,
    },
    /// More links for one port to monitor.
    Monitor {
        port: usize,
        links: Vec<Command>,
    },
    EndMonitoring {
        last_ticket: u64,
    },
    /// That ticket's caller will not come.
    Withdraw {
        ticket: u64,
        port: usize,
    },
    ReadCounters {},
    Alive {},
    Dismissed {},
}

/// What every rank is told before it starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RankSetup {
    pub inspection: Inspection,
    pub spec: LinkTestSpec,
    /// A rank's ports listen on consecutive TCP ports from this one, or else on any.
    pub first_tcp_port: Option<u16>,
}

impl RankSetup {
    /// A rank ends when it has not heard from its head for this long.
    pub fn patience(&self) -> Duration {
        self.spec.timeout.max(HEARTBEAT).saturating_mul(PATIENCE)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Command {
    /// Both ends of the link have the same.
    pub ticket: u64,
    /// The port's position in the rank's inventory.
    pub port: usize,
    /// The address of the other end, or `None` if that end is to call.
    pub call: Option<SocketAddr>,
    pub services: Services,
    pub work: LinkWork,
}

pub fn write_line(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    to.write_all(&json_lines::encode(message))
}

/// Returns `None` at the end. A login script may print anything, so a line that is no message is
/// passed over.
pub fn recv<T: DeserializeOwned>(from: &mut impl BufRead) -> Option<T> {
    let mut reader = LineReader::new(MAX_LINE_BYTES);
    while let Ok(Some(line)) = reader.read(from) {
        if let Ok(message) = serde_json::from_slice(&line) {
            return Some(message);
        }
    }
    None
}

#[test]
fn version_2_keeps_its_meaning() {
    fn repeat<T: Serialize + DeserializeOwned>(mut text: &[u8]) -> String {
        let mut again = Vec::new();
        while let Some(message) = recv::<T>(&mut text) {
            write_line(&mut again, &message).unwrap();
        }
        String::from_utf8(again).unwrap()
    }
    let (of_ranks, of_head) = include_str!("version-2.jsonl").split_once("\n\n").unwrap();
    assert_eq!(
        repeat::<FromRank>(format!("Welcome!\n{of_ranks}\n").as_bytes()),
        format!("{of_ranks}\n")
    );
    assert_eq!(repeat::<FromHead>(of_head.as_bytes()), of_head);
    assert_eq!(repeat::<FromHead>(&[&[b' '; 300_000], of_head.as_bytes()].concat()), "");
}
