//! The thread of one port. It tests the links that the head asks for, and reads the port's
//! counters around each.

use super::channel::{Command, FromRank, HEARTBEAT, LinkError, Nonce, Proof};
use super::secret::{Secret, Statement};
use crate::diagnosis::{Counters, Error, Finding, Kind};
use crate::host::cpu::{CpuClock, Pulse, with_new_threads};
use crate::host::{self, Network, Sysfs, survey};
use crate::measure::{KeptBuffers, LinkEnd, LinkResult, LinkTestSpec, test_link};
use crate::mesh::inventory::PortFacts;
use crate::os;
use crate::peer::{self, Control, Deadline, TcpRole, Wire};
use crate::verbs::Adapter;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

/// So many callers may wait to show their ticket. One more pushes out the oldest.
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
    /// The port's position in the rank's inventory.
    position: usize,
    facts: PortFacts,
    listener: TcpListener,
    credentials: Credentials,
    spec: LinkTestSpec,
    pulse: Arc<Pulse>,
    tasks: mpsc::Receiver<Task>,
    withdrawn: Arc<AtomicU64>,
    /// The counters as they were last read. Each reading starts where the last one ended, so no growth is missed.
    counters: Counters,
}

/// What a worker keeps open from one link to the next.
struct OpenDevice {
    buffers: KeptBuffers,
    adapter: Adapter,
    /// The threads that a software device has started for itself.
    threads: Vec<PathBuf>,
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
        let mut device = None;
        while let Ok(task) = self.tasks.recv() {
            let grown = self.counter_growth();
            let asked = matches!(task, Task::ReadCounters);
            if asked || !grown.is_empty() {
                report(FromRank::Counted { port: self.position, grown, asked });
            }
            if let Task::TestLink(command) = task {
                let result = self.test(&command, &mut device).map(Box::new);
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

    /// The two ends meet first, so that each learns at once if the other cannot go on.
    fn test(
        &self,
        command: &Command,
        kept: &mut Option<OpenDevice>,
    ) -> Result<LinkResult, LinkError> {
        let ticket = Statement::CallsFor { run: self.credentials.run, ticket: command.ticket };
        let (control, role) = match command.call {
            Some(address) => (self.call(address, &ticket)?, TcpRole::Client),
            None => (self.await_call(command, &ticket)?, TcpRole::Server),
        };
        let mut device = self.reuse_or_open(kept.take())?;
        let network = Network::read();
        let port = survey::port(&device.adapter, self.facts.number, &network)
            .map_err(|error| link_error(error.into()))?;
        if !port.is_active() {
            return Err(LinkError::Down);
        }
        let device_threads = device.threads.clone();
        let clock = CpuClock { engine: self.facts.engine, device_threads, pulse: &self.pulse };
        let end = LinkEnd {
            adapter: &device.adapter,
            buffers: &mut device.buffers,
            port,
            network: &network,
            clock: &clock,
        };
        let result = test_link(end, control, role, &self.spec, command.services, command.work)
            .map_err(link_error)?;
        if result.obstacle.is_none() {
            *kept = Some(device);
        }
        Ok(result)
    }

    /// No link inherits another's trouble: the device is opened afresh after a test that failed,
    /// and after any event.
    fn reuse_or_open(&self, kept: Option<OpenDevice>) -> Result<OpenDevice, LinkError> {
        let is_quiet = |device: &OpenDevice| device.adapter.next_event(self.facts.number).is_none();
        if let Some(device) = kept.filter(is_quiet) {
            return Ok(device);
        }
        let (opened, threads) = with_new_threads(|| host::open(Some(&self.facts.device)));
        let adapter = opened.map_err(link_error)?;
        Ok(OpenDevice { buffers: KeptBuffers::default(), adapter, threads })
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
        _ => LinkError::Failed(error.diagnoses().to_vec()),
    }
}
