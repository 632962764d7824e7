//! Where and when a result or a failure came about. docs/measuring.md describes these fields,
//! which are those of `--json`.

use serde::Serialize;
use std::collections::BTreeMap;
use std::time::SystemTime;

pub type Counters = BTreeMap<String, u64>;

/// What is not known is `None`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Circumstances {
    pub time: String,
    pub host: String,
    pub device: Option<String>,
    /// The core that `--cpu` has led to.
    pub cpu: Option<usize>,
    pub remote_host: Option<String>,
    pub remote_device: Option<String>,
    pub mtu: Option<u32>,
    pub traffic_class: Option<u8>,
    pub counters: Moved,
}

/// How much each port's error counters have grown.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Moved {
    pub local: Option<Counters>,
    pub remote: Option<Counters>,
}

impl Circumstances {
    /// Returns a copy with that `host` and the present time.
    pub fn stamped(&self, host: String) -> Self {
        let time = humantime::format_rfc3339_millis(SystemTime::now().max(SystemTime::UNIX_EPOCH));
        Self { time: time.to_string(), host, ..self.clone() }
    }
}
