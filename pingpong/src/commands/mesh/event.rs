//! Something that has happened during a long run.

use serde::{Deserialize, Serialize};

/// Further events are printed and counted, but not kept for the files. These take about 150 MB.
pub const MAX_EVENTS: usize = 500_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    PortDown,
    PortUp,
    HostLeft,
    HostJoined,
    Suspect,
    Recovered,
    Inconclusive,
    Monitoring,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Event {
    pub event: EventKind,
    pub time: String,
    pub at_s: f64,
    pub host: Option<String>,
    pub device: Option<String>,
    pub text: String,
}

#[derive(Serialize)]
pub struct EventLine<'event> {
    schema: u32,
    r#type: &'static str,
    #[serde(flatten)]
    event: &'event Event,
}

impl Event {
    pub fn line(&self) -> EventLine<'_> {
        EventLine { schema: 1, r#type: "event", event: self }
    }
}
