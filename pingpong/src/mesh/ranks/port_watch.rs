//! The thread of a rank that reports when its ports go down and come up, during and between tests.

use super::channel::FromRank;
use crate::causes::host_checks::Inspection;
use crate::diagnosis::{AsyncEvent, PortState};
use crate::host;
use crate::host::cpu::{Pulse, with_new_threads};
use crate::mesh::inventory::{HostChecks, PortFacts};
use crate::os;
use crate::settings::DeviceChoice;
use crate::verbs::Adapter;
use std::time::{Duration, Instant};

/// Some drivers raise port events late or never, so each port's state is also queried this often.
const QUERY_INTERVAL: Duration = Duration::from_millis(250);

struct WatchedPort {
    /// The port's index in the inventory.
    position: usize,
    facts: PortFacts,
    adapter: Adapter,
}

/// Watches the ports and keeps the `pulse` beating. It never returns.
pub fn watch(
    ports: Vec<PortFacts>,
    host_checks: HostChecks,
    pulse: &Pulse,
    report: impl Fn(FromRank),
) {
    let started = Instant::now();
    let open = |(position, facts): (usize, PortFacts)| {
        let (adapter, _) = with_new_threads(|| host::open(Some(&facts.device)));
        Some(WatchedPort { position, facts, adapter: adapter.ok()? })
    };
    // A port that does not open is skipped here, because its worker reports the error.
    let mut ports: Vec<_> = ports.into_iter().enumerate().filter_map(open).collect();
    let mut fds: Vec<_> =
        ports.iter().map(|port| os::watch_for_input(port.adapter.async_fd())).collect();
    let mut next_query = started;
    loop {
        pulse.beat();
        os::poll(&mut fds, Some(Pulse::INTERVAL));
        let at_s = started.elapsed().as_secs_f64();
        let queries = Instant::now() >= next_query;
        if queries {
            next_query = Instant::now() + QUERY_INTERVAL;
        }
        for (port, fd) in ports.iter_mut().zip(&mut fds) {
            let mut states = if fd.revents != 0 { port.states_in_events() } else { Vec::new() };
            if fd.revents & (libc::POLLHUP | libc::POLLERR) != 0 {
                // A device that has been removed would wake this thread without end.
                fd.fd = -1;
            }
            if queries {
                states.push(port.is_active());
            }
            for is_active in states {
                if is_active != port.facts.down.is_none() {
                    port.change(is_active, host_checks);
                    let facts = Box::new(port.facts.clone());
                    report(FromRank::PortChanged { port: port.position, at_s, facts });
                }
            }
        }
    }
}

impl WatchedPort {
    fn is_active(&self) -> bool {
        self.adapter.port(self.facts.number).is_ok_and(|port| port.state == PortState::Active)
    }

    /// Returns, for each queued event of the port, whether the port was active after it.
    fn states_in_events(&self) -> Vec<bool> {
        let events = std::iter::from_fn(|| self.adapter.take_event());
        let own = events.filter(|&(_, port)| port == i32::from(self.facts.number));
        let state = |(event, _)| match event {
            AsyncEvent::PORT_ACTIVE => Some(true),
            AsyncEvent::PORT_DOWN => Some(false),
            _ => None,
        };
        own.filter_map(state).collect()
    }

    /// Inspects the port again, to get its new rate or the reason why it is down. If the state has
    /// changed once more by now, the next event reports that.
    fn change(&mut self, is_active: bool, host_checks: HostChecks) {
        let inspection = Inspection {
            choice: DeviceChoice::only(&self.facts.device),
            only_port: Some(self.facts.number),
            ..Inspection::default()
        };
        let (inventory, _) = with_new_threads(|| host_checks(&inspection));
        let fresh = inventory.ports.into_iter().next();
        if is_active {
            if let Some(fresh) = fresh.filter(|fresh| fresh.down.is_none()) {
                self.facts = fresh;
            }
            self.facts.down = None;
        } else {
            let reason = fresh.and_then(|fresh| fresh.down);
            self.facts.down = reason.or_else(|| Some("the port is not active".into()));
        }
    }
}
