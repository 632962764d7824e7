//! `mesh --monitor`: light probes without end, and a judgement of the last few seconds.

mod listing;
mod metrics;
mod scrape;
#[cfg(test)]
mod tests;

pub use scrape::MetricsServer;

use super::drain;
use super::event::EventKind;
use super::events::EventLog;
use super::head::Head;
use super::provenance::Provenance;
use super::summary::Summary;
use super::words::counted;
use crate::commands::output::complain_of;
use crate::diagnosis::{Error, Result};
use crate::mesh::fabric::{Fabric, Host};
use crate::mesh::history::{Change, ChangeKind};
use crate::mesh::monitor::{self, Window};
use crate::mesh::ranks::dispatch::RunObserver;
use crate::mesh::ranks::head::Ranks;
use crate::mesh::ranks::monitoring::Monitoring;
use crate::mesh::run::{self, Cutoff, Findings};
use crate::mesh::topology::Part;
use listing::Listing;
use std::collections::HashSet;

const JUDGEMENT_INTERVAL_S: f64 = 1.0;
/// Routes change when links come and go, so they are traced anew this often.
const TRACE_INTERVAL_S: f64 = 3600.0;
const MAX_FAILURES_TOLD: usize = 100;

struct Monitor<'run> {
    head: &'run Head<'run>,
    server: Option<&'run MetricsServer>,
    ranks: &'run mut Ranks,
    provenance: Provenance,
    log: EventLog,
    listing: Listing,
    can_write: bool,
}

/// What a monitor takes from one fabric to the next.
struct Retrace {
    fabric: Fabric,
    /// The hosts that have joined with ports that `fabric` lacks.
    joined: Vec<usize>,
}

/// Ends well only at Ctrl-C or SIGTERM.
pub fn run(
    head: &Head,
    server: Option<&MetricsServer>,
    ranks: &mut Ranks,
    provenance: Provenance,
) -> Result<()> {
    ranks.readmits = true;
    let log = EventLog::printing(&provenance, head.asked.outputs.json);
    let listing = Listing::new(head.asked.limits.max_loss);
    let mut monitor = Monitor { head, server, ranks, provenance, log, listing, can_write: true };
    let mut earlier = None;
    loop {
        let mut findings = monitor.trace(earlier.take())?;
        let cutoff = match findings.cutoff.map_or_else(|| monitor.follow(&mut findings), Err) {
            Ok(joined) => {
                earlier = Some(Retrace { fabric: findings.fabric, joined });
                continue;
            }
            Err(cutoff) => cutoff,
        };
        head.outputs.end_monitoring()?;
        return match cutoff {
            Cutoff::Interrupted => Ok(()),
            _ => Err(Error::rule(Summary::of(&findings, monitor.provenance).cutoff_reason(cutoff))),
        };
    }
}

impl Monitor<'_> {
    fn trace(&mut self, earlier: Option<Retrace>) -> Result<Findings> {
        let mut fabric = Fabric::new(self.ranks.hosts());
        let at_s = self.ranks.seconds_into_run();
        for (host, own) in fabric.hosts.iter().enumerate() {
            let kind = match (&own.absent, &earlier) {
                (Some(_), None) => ChangeKind::HostLeft(host),
                (None, Some(earlier)) if earlier.joined.contains(&host) => {
                    ChangeKind::HostJoined(host)
                }
                _ => continue,
            };
            self.log.change(&fabric, &Change { at_s, kind });
        }
        let mut limits = self.head.apply_rules(&mut fabric, &mut self.provenance)?;
        if let Some(earlier) = earlier {
            fabric.inherit_outages(&earlier.fabric, at_s);
        }
        // One sample has too few packets for a share. The listing applies that to a whole part.
        limits.max_loss = 0.0;
        let mut dispatcher = self.head.dispatcher(&fabric, self.ranks, &mut self.log);
        Ok(run::trace(fabric, self.head.scope(), limits, &mut dispatcher))
    }

    /// Probes and judges until the fabric must be traced again. Returns the hosts that have joined
    /// with ports that the fabric lacks.
    fn follow(&mut self, findings: &mut Findings) -> std::result::Result<Vec<usize>, Cutoff> {
        let mut window =
            Window::new(monitor::plan(&findings.fabric, &findings.samples, findings.scope));
        let mut monitoring =
            Monitoring::new(window.links.len(), self.head.asked.setup.spec.timeout);
        let mut told = HashSet::new();
        let started_s = self.ranks.seconds_into_run();
        self.log.add_text(
            EventKind::Monitoring,
            started_s,
            plan_in_words(&findings.fabric, &window),
        );
        loop {
            let until_s = self.ranks.seconds_into_run() + JUDGEMENT_INTERVAL_S;
            let fabric = &mut findings.fabric;
            let mut dispatcher = self.head.dispatcher(fabric, self.ranks, &mut self.log);
            monitoring.start_links(&mut dispatcher, fabric, &window.links);
            monitoring.listen(&mut dispatcher, fabric, &mut window, until_s)?;

            let mut unknown = dispatcher.ranks.readmit(self.head.asked.start_timeout);
            unknown.retain(|&host| {
                !take_back(fabric, host, &dispatcher.ranks.members[host].host, until_s)
            });
            dispatcher.tell_changes(fabric);
            let has_routes = !fabric.switches.links.is_empty();
            if !unknown.is_empty() || has_routes && until_s - started_s > TRACE_INTERVAL_S {
                Monitoring::stop(&mut dispatcher);
                return Ok(unknown);
            }
            for reason in monitoring.failures.drain(..) {
                if told.len() < MAX_FAILURES_TOLD && told.insert(reason.clone()) {
                    self.log.add_text(
                        EventKind::Inconclusive,
                        until_s,
                        format!("could not probe a link: {reason}"),
                    );
                }
            }
            self.judge(findings, &mut window);
        }
    }

    fn judge(&mut self, findings: &mut Findings, window: &mut Window) {
        let now_s = self.ranks.seconds_into_run();
        monitor::judge(findings, window, now_s);
        let summary = Summary::of(findings, self.provenance.clone());
        self.listing.update(&summary, now_s, &mut self.log);
        self.log.fresh.clear();
        let suspects = self.listing.records();
        let metrics = metrics::of(&summary, window, &suspects).text();
        if let Some(server) = self.server {
            server.publish(&metrics);
        }
        // A full disk must not end a monitor, nor fill its log.
        let written = self.head.outputs.refresh_monitor(&metrics, &drain::list(suspects));
        let could_write = std::mem::replace(&mut self.can_write, written.is_ok());
        if let (true, Err(error)) = (could_write, written) {
            complain_of(error);
        }
    }
}

/// Returns false if the host has come back with other ports than it had.
fn take_back(fabric: &mut Fabric, host: usize, now: &Host, at_s: f64) -> bool {
    let identities = |host: &Host| -> Vec<_> {
        host.inventory.ports.iter().map(|port| (port.name(), port.address)).collect()
    };
    if identities(&fabric.hosts[host]) != identities(now) {
        return false;
    }
    fabric.hosts[host].absent = None;
    fabric.changes.push(Change { at_s, kind: ChangeKind::HostJoined(host) });
    for id in Part::Host(host).ports(fabric) {
        let Some(facts) = fabric.port(id).position.map(|at| &now.inventory.ports[at]) else {
            continue;
        };
        if fabric.is_usable(id) != facts.down.is_none() {
            let outages_before = fabric.port(id).history.outages.len();
            fabric.change_port(id, at_s, facts);
            fabric.ports[id as usize].history.note_unwatched_outage(outages_before, at_s);
        }
    }
    true
}

fn plan_in_words(fabric: &Fabric, window: &Window) -> String {
    let ports: HashSet<_> = window.links.iter().flat_map(|link| link.ends).collect();
    let flows: usize = window.links.iter().map(|link| usize::from(link.flows.count)).sum();
    format!(
        "monitoring {} of {} on {}, with {}",
        ports.len(),
        counted(fabric.ports.len(), "port"),
        counted(fabric.hosts.len(), "host"),
        counted(flows, "flow")
    )
}
