//! What happens during a long run, told as it happens.

use super::event::{Event, EventKind, MAX_EVENTS};
use super::json::write_line;
use super::provenance::Provenance;
use super::record::SuspectRecord;
use super::terminal::{ProgressLine, Screen};
use crate::commands::output::{StandardOutput, print};
use crate::mesh::fabric::{Fabric, Host};
use crate::mesh::history::{Change, ChangeKind};
use crate::mesh::ranks::dispatch::RunObserver;
use crate::mesh::run::RunPhase;

enum Printing {
    Nothing,
    Text(Screen),
    Json,
}

pub struct EventLog {
    /// The events that nobody has taken yet.
    pub fresh: Vec<Event>,
    /// How many events there were in all.
    pub count: u64,
    pub progress: ProgressLine,
    provenance: Provenance,
    printing: Printing,
}

impl EventLog {
    pub fn silent(provenance: &Provenance) -> Self {
        Self {
            fresh: Vec::new(),
            count: 0,
            progress: ProgressLine::default(),
            provenance: provenance.clone(),
            printing: Printing::Nothing,
        }
    }

    pub fn printing(provenance: &Provenance, json: bool) -> Self {
        let printing = if json { Printing::Json } else { Printing::Text(Screen::of_output()) };
        Self { printing, ..Self::silent(provenance) }
    }

    pub fn add_text(&mut self, kind: EventKind, at_s: f64, text: String) {
        self.add(self.event(kind, at_s, text));
    }

    pub fn add_suspect(&mut self, at_s: f64, record: &SuspectRecord) {
        self.add_about(
            record,
            self.event(EventKind::Suspect, at_s, format!("suspect: {}", record.text)),
        );
    }

    pub fn add_recovery(&mut self, at_s: f64, record: &SuspectRecord) {
        let text =
            format!("{}: no longer shows its fault ({})", record.subject, record.code.name());
        self.add_about(record, self.event(EventKind::Recovered, at_s, text));
    }

    fn add_about(&mut self, SuspectRecord { named, .. }: &SuspectRecord, event: Event) {
        self.add(Event { host: named.host.clone(), device: named.device.clone(), ..event });
    }

    fn event(&self, event: EventKind, at_s: f64, text: String) -> Event {
        let time = self.provenance.timestamp(at_s);
        Event { event, time, at_s: (at_s * 1e3).round() / 1e3, host: None, device: None, text }
    }

    fn add(&mut self, event: Event) {
        match self.printing {
            Printing::Nothing => {}
            Printing::Text(screen) => {
                self.progress.clear();
                print(screen.fit(vec![format!("{} {}", event.time, event.text)]).join("\n") + "\n");
            }
            Printing::Json => drop(write_line(&mut StandardOutput, &event.line())),
        }
        self.count += 1;
        if self.fresh.len() < MAX_EVENTS {
            self.fresh.push(event);
        }
    }
}

impl RunObserver for EventLog {
    /// Only a terminal shows the progress of a long run, because a log would be full of it.
    fn progress(&mut self, phase: RunPhase, done: usize, total: usize) {
        if self.progress.on_terminal {
            self.progress.progress(phase, done, total);
        }
    }

    fn change(&mut self, fabric: &Fabric, change: &Change) {
        let (kind, host, port) = match change.kind {
            ChangeKind::PortDown(port) => {
                (EventKind::PortDown, fabric.port(port).host, fabric.facts(port))
            }
            ChangeKind::PortUp(port) => {
                (EventKind::PortUp, fabric.port(port).host, fabric.facts(port))
            }
            ChangeKind::HostLeft(host) => (EventKind::HostLeft, host, None),
            ChangeKind::HostJoined(host) => (EventKind::HostJoined, host, None),
        };
        let Host { name, absent, .. } = &fabric.hosts[host];
        let text = match (kind, port) {
            (EventKind::PortDown, Some(port)) => format!("{name} {} went down", port.name()),
            (_, Some(port)) => format!("{name} {} came up", port.name()),
            (EventKind::HostLeft, _) => {
                format!("{name} left: {}", absent.as_deref().unwrap_or_default())
            }
            _ => format!("{name} has joined"),
        };
        let device = port.map(|port| port.device.clone());
        self.add(Event { host: Some(name.clone()), device, ..self.event(kind, change.at_s, text) });
    }
}
