//! What the head and a rank say to each other: a line of JSON each. docs/protocol.md describes it.

use crate::measure::{Crossing, Regimen, Services};
use crate::mesh::inventory::Inventory;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::{self, BufRead, Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

pub const VERSION: u32 = 1;
pub const HEARTBEAT: Duration = Duration::from_secs(1);
const MAX_LINE_BYTES: u64 = 256 << 10;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromRank {
    /// Through ssh the head knows all but the version already.
    Join {
        version: u32,
        job: String,
        rank: usize,
        size: usize,
        name: String,
    },
    /// Each port waits for its callers at that address, on a TCP port of its own.
    Ready {
        inventory: Inventory,
        address: IpAddr,
        tcp_ports: Vec<u16>,
    },
    Done {
        ticket: u64,
        result: Result<Crossing, Setback>,
    },
    Alive {},
}

/// Why a link was not examined.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setback {
    Down(String),
    Failed(String),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromHead {
    /// Only who knows the key is served. `devices` are those to use, or none for all.
    Welcome {
        key: String,
        devices: Vec<String>,
        regimen: Regimen,
    },
    Refused {
        reason: String,
    },
    Examine(Order),
    /// Its caller will not come.
    Withdraw {
        ticket: u64,
        port: usize,
    },
    Alive {},
    Dismissed {},
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Order {
    /// Both ends of the link have the same.
    pub ticket: u64,
    /// In the inventory.
    pub port: usize,
    /// `None` to be called.
    pub call: Option<SocketAddr>,
    pub services: Services,
}

pub fn say(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    to.write_all(&line)
}

/// `None` at the end. A login script may print anything, so what is no message is passed over.
pub fn hear<T: DeserializeOwned>(from: &mut impl BufRead) -> Option<T> {
    loop {
        let mut line = Vec::new();
        from.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).ok()?;
        if let Ok(message) = serde_json::from_slice(line.strip_suffix(b"\n")?) {
            return Some(message);
        }
    }
}

#[test]
fn version_1_keeps_its_meaning() {
    fn repeat<T: Serialize + DeserializeOwned>(mut text: &[u8]) -> String {
        let mut again = Vec::new();
        while let Some(message) = hear::<T>(&mut text) {
            say(&mut again, &message).unwrap();
        }
        String::from_utf8(again).unwrap()
    }
    let (of_ranks, of_head) = include_str!("version-1.jsonl").split_once("\n\n").unwrap();
    assert_eq!(
        repeat::<FromRank>(format!("Welcome!\n{of_ranks}\n").as_bytes()),
        format!("{of_ranks}\n")
    );
    assert_eq!(repeat::<FromHead>(of_head.as_bytes()), of_head);
    assert_eq!(repeat::<FromHead>(&[&[b' '; 300_000], of_head.as_bytes()].concat()), "");
}
