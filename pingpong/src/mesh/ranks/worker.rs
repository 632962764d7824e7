//! The thread of one port: it examines the links that the head asks for, and reads the port's
//! counters around each.

use super::channel::{Command, FromRank, HEARTBEAT, LinkError, Nonce, Proof};
use super::secret::{Secret, Statement};
use crate::diagnosis::{Counters, Error, Finding, Kind};
use crate::host::cpu::{CpuClock, Pulse, with_new_threads};
use crate::host::{self, Network, Sysfs, survey};
use crate::measure::{LinkResult, LinkTestSpec, LocalEnd, test_link};
use crate::mesh::inventory::PortFacts;
use crate::os;
use crate::peer::{self, Control, Deadline, Wire};
use crate::run::Role;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

/// Callers that have yet to show their ticket. One more pushes out the oldest.
const MAX_STRANGERS: usize = 16;

/// With these, a caller proves that it is the rank to which the head gave a ticket.
#[derive(Clone)]
pub struct Credentials {
    pub secret: Secret,
    pub run: Nonce,
}

pub enum Task {
    TestLink(Command),
    ReadCounters,
}

pub struct Handle {
    tasks: mpsc::SyncSender<Task>,
    withdrawn: Arc<AtomicU64>,
}

impl Handle {
    /// The head gives a port one task at a time.
    pub fn give(&self, task: Task) {
        let _ = self.tasks.try_send(task);
    }

    /// That ticket's caller is no longer worth waiting for.
    pub fn withdraw(&self, ticket: u64) {
        self.withdrawn.store(ticket, Relaxed);
    }
}

pub struct Worker {
    /// In the inventory.
    position: usize,
    facts: PortFacts,
    listener: TcpListener,
    credentials: Credentials,
    spec: LinkTestSpec,
    pulse: Arc<Pulse>,
    tasks: mpsc::Receiver<Task>,
    withdrawn: Arc<AtomicU64>,
    /// As they were last read. Each reading starts where the last one ended, so no growth is missed.
    counters: Counters,
}

impl Worker {
    pub fn new(
        position: usize,
        facts: PortFacts,
        listener: TcpListener,
        credentials: Credentials,
        spec: LinkTestSpec,
        pulse: Arc<Pulse>,
    ) -> (Self, Handle) {
        let (sender, tasks) = mpsc::sync_channel(1);
        let withdrawn = Arc::<AtomicU64>::default();
        let handle = Handle { tasks: sender, withdrawn: withdrawn.clone() };
        let counters = read_counters(&facts);
        (
            Self {
                position,
                facts,
                listener,
                credentials,
                spec,
                pulse,
                tasks,
                withdrawn,
                counters,
            },
            handle,
        )
    }

    pub fn run(mut self, report: impl Fn(FromRank)) {
        while let Ok(task) = self.tasks.recv() {
            let grown = self.counter_growth();
            let asked = matches!(task, Task::ReadCounters);
            if asked || !grown.is_empty() {
                report(FromRank::Counted { port: self.position, grown, asked });
            }
            if let Task::TestLink(command) = task {
                let result = self.carry_out(&command).map(Box::new);
                Sysfs::default().wait_for_fresh_counters(&self.facts.device, self.facts.number);
                let grown = self.counter_growth();
                report(FromRank::Done { ticket: command.ticket, result, grown });
            }
        }
    }

    fn counter_growth(&mut self) -> Counters {
        let now = read_counters(&self.facts);
        let grown = host::growth(&self.counters, &now);
        // A counter that could not be read this time keeps its last value.
        self.counters.extend(now);
        grown
    }

    /// The two ends meet first, so that each learns at once if the other cannot go on. The device is
    /// opened afresh for each link, so that none inherits another's trouble.
    fn carry_out(&self, command: &Command) -> Result<LinkResult, LinkError> {
        let ticket = Statement::CallsFor { run: self.credentials.run, ticket: command.ticket };
        let (control, role) = match command.call {
            Some(address) => (self.call(address, &ticket)?, Role::Client),
            None => (self.await_call(command, &ticket)?, Role::Server),
        };
        let (opened, device_threads) = with_new_threads(|| host::open(Some(&self.facts.device)));
        let adapter = opened.map_err(link_error)?;
        let network = Network::read();
        let port = survey::port(&adapter, self.facts.number, &network)
            .map_err(|error| link_error(error.into()))?;
        if !port.is_active() {
            return Err(LinkError::Down);
        }
        let clock = CpuClock { engine: self.facts.engine, device_threads, pulse: &self.pulse };
        let end = LocalEnd { adapter: &adapter, port, network: &network, clock: &clock };
        test_link(end, control, role, &self.spec, command.services).map_err(link_error)
    }

    fn call(&self, address: SocketAddr, ticket: &Statement) -> Result<Control, LinkError> {
        let mut wire = peer::dial_once(address, self.spec.limit()).map_err(link_error)?;
        let _ = wire.write(&self.credentials.secret.prove(ticket));
        Ok(Control::new(wire))
    }

    fn await_call(&self, command: &Command, ticket: &Statement) -> Result<Control, LinkError> {
        let deadline = Deadline::of(self.spec.limit().map(|time| time.saturating_mul(2)));
        let mut strangers = Vec::<Wire>::new();
        while !deadline.has_passed() && self.withdrawn.load(Relaxed) != command.ticket {
            let fds = [self.listener.as_raw_fd()].into_iter().chain(strangers.iter().map(Wire::fd));
            let mut watched: Vec<_> = fds.map(os::watch_for_input).collect();
            os::poll(&mut watched, Some(HEARTBEAT / 10));
            // A caller writes its ticket in one piece.
            if let Some(at) = watched[1..].iter().position(|fd| fd.revents != 0) {
                let mut wire = strangers.remove(at);
                if wire
                    .read_some(size_of::<Proof>(), &deadline)
                    .is_ok_and(|shown| self.credentials.secret.is_proven(ticket, &shown))
                {
                    return Ok(Control::new(wire));
                }
            }
            strangers.extend(self.listener.accept().and_then(|(stream, _)| Wire::new(stream)));
            strangers.drain(..strangers.len().saturating_sub(MAX_STRANGERS));
        }
        Err(LinkError::PeerLeft)
    }
}

fn read_counters(port: &PortFacts) -> Counters {
    Sysfs::default().link_counters(&port.device, port.number, port.interface.as_deref())
}

fn link_error(error: Error) -> LinkError {
    match error.findings().next() {
        Some(&Finding::Unreachable { errno, .. }) => LinkError::Unreached { errno },
        _ if error.kind() == Kind::PeerLeft => LinkError::PeerLeft,
        _ => LinkError::Failed(error.summary()),
    }
}
