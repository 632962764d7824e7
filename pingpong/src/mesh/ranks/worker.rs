//! The thread of one port. It tests the links that the head asks for, and reads the port's
//! counters around each.

use super::channel::{Command, FromRank, HEARTBEAT, LinkArrivals, LinkError, Nonce, Proof};
use super::port_tester::{PortTester, link_error};
use super::secret::{Secret, Statement};
use super::system::system_error;
use crate::diagnosis::Counters;
use crate::host::{self, CounterFiles, Sysfs};
use crate::measure::{LinkHooks, LinkResult};
use crate::mesh::inventory::PortFacts;
use crate::os;
use crate::peer::{self, Control, Deadline, Wire};
use std::cell::Cell;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, RwLock, mpsc};
use std::thread;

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
    Load(Vec<Command>),
    Go,
    Monitor(Vec<Command>),
    ReadCounters,
}

pub struct Handle {
    tasks: mpsc::SyncSender<Task>,
    withdrawn: Arc<AtomicU64>,
    ended: Arc<AtomicU64>,
}

impl Handle {
    /// The head gives a port one task at a time, but a monitor's may still be waiting.
    pub fn give(&self, task: Task) {
        let _ = self.tasks.try_send(task);
    }

    /// That ticket's caller is no longer worth waiting for.
    pub fn withdraw(&self, ticket: u64) {
        self.withdrawn.store(ticket, Relaxed);
    }

    pub fn end_monitoring(&self, last_ticket: u64) {
        self.ended.store(last_ticket, Relaxed);
    }
}

pub struct Worker {
    /// The port's position in the rank's inventory.
    position: usize,
    tester: PortTester,
    listener: TcpListener,
    credentials: Credentials,
    tasks: mpsc::Receiver<Task>,
    withdrawn: Arc<AtomicU64>,
    /// The links with tickets up to this one are no longer to be monitored.
    ended: Arc<AtomicU64>,
    counter_files: CounterFiles,
    /// The counters as they were last read. Each reading starts where the last one ended, so no growth is missed.
    counters: Counters,
}

impl Worker {
    pub fn new(
        position: usize,
        tester: PortTester,
        listener: TcpListener,
        credentials: Credentials,
    ) -> (Self, Handle) {
        let (sender, tasks) = mpsc::sync_channel(2);
        let withdrawn = Arc::<AtomicU64>::default();
        let ended = Arc::<AtomicU64>::default();
        let handle = Handle { tasks: sender, withdrawn: withdrawn.clone(), ended: ended.clone() };
        let counter_files = list_counters(&tester.facts);
        let worker = Self {
            counters: counter_files.read(),
            counter_files,
            position,
            tester,
            listener,
            credentials,
            tasks,
            withdrawn,
            ended,
        };
        (worker, handle)
    }

    pub fn run(mut self, report: impl Fn(FromRank) + Clone + Send + 'static) {
        let mut device = None;
        while let Ok(task) = self.tasks.recv() {
            let asked = matches!(task, Task::ReadCounters);
            if asked {
                // The device may have been away at the last listing.
                self.counter_files = list_counters(&self.tester.facts);
            }
            let grown = self.counter_growth();
            if asked || !grown.is_empty() {
                report(FromRank::Counted { port: self.position, grown, asked });
            }
            match task {
                Task::TestLink(command) => {
                    let mut result = Err(LinkError::PeerLeft);
                    self.meet(&[command], |_, met| {
                        result = met.and_then(|control| {
                            self.tester.test(&command, control, &mut device, LinkHooks::default())
                        });
                    });
                    let grown = self.fresh_counter_growth();
                    report(FromRank::Done {
                        ticket: command.ticket,
                        result: result.map(Box::new),
                        grown,
                    });
                }
                Task::Load(commands) => {
                    // Under a limit on locked memory, the streams need what the device holds.
                    device = None;
                    self.load(&commands, &report);
                }
                Task::Monitor(commands) => {
                    device = None;
                    self.monitor(&commands, &report);
                }
                Task::ReadCounters | Task::Go => {}
            }
        }
    }

    fn counter_growth(&mut self) -> Counters {
        let now = self.counter_files.read();
        let grown = host::growth(&self.counters, &now);
        // A counter that could not be read this time keeps its last value.
        self.counters.extend(now);
        grown
    }

    fn fresh_counter_growth(&mut self) -> Counters {
        let PortFacts { device, number, .. } = &self.tester.facts;
        Sysfs::default().wait_for_fresh_counters(device, *number);
        self.counter_growth()
    }

    /// Each link gets a thread, which answers when the link has ended.
    fn monitor(&self, commands: &[Command], report: &(impl Fn(FromRank) + Clone + Send + 'static)) {
        self.meet(commands, |at, met| {
            let command @ Command { ticket, .. } = commands[at];
            let tester = self.tester.clone();
            let ended = self.ended.clone();
            let report = report.clone();
            // If the thread cannot start, the head starts the link again in time.
            let _ = thread::Builder::new().spawn(move || {
                let report_arrivals = |counts| {
                    report(FromRank::Arrived(vec![LinkArrivals { ticket, counts }]));
                    ticket > ended.load(Relaxed)
                };
                let hooks = LinkHooks { report_arrivals: &report_arrivals, ..LinkHooks::default() };
                let result =
                    met.and_then(|control| tester.test(&command, control, &mut None, hooks));
                report(FromRank::Done {
                    ticket,
                    result: result.map(Box::new),
                    grown: Counters::new(),
                });
            });
        });
    }

    /// The first answer has the counters of the whole load.
    fn load(&mut self, commands: &[Command], report: &impl Fn(FromRank)) {
        let interface = self.tester.facts.interface.clone();
        let pauses = || interface.as_deref().map(host::pause_counters).unwrap_or_default();
        let before = pauses();
        let results = self.run_streams(commands, report);
        let mut grown = self.fresh_counter_growth();
        grown.extend(host::growth(&before, &pauses()));
        for (command, result) in commands.iter().zip(results) {
            let grown = std::mem::take(&mut grown);
            report(FromRank::Done { ticket: command.ticket, result: result.map(Box::new), grown });
        }
    }

    /// Each stream has a thread, which connects its QPs and then waits for the head's `go`.
    fn run_streams(
        &self,
        commands: &[Command],
        report: &impl Fn(FromRank),
    ) -> Vec<Result<LinkResult, LinkError>> {
        let mut results: Vec<_> = commands.iter().map(|_| Err(LinkError::PeerLeft)).collect();
        let gate = RwLock::new(());
        let closed = gate.write();
        // A stream drops its sender when it is ready, or when it has failed.
        let (preparing, all_prepared) = mpsc::channel::<()>();
        thread::scope(|scope| {
            let mut threads = Vec::new();
            self.meet(commands, |at, met| {
                let preparing = preparing.clone();
                let tester = &self.tester;
                let gate = &gate;
                let stream = move || {
                    let preparing = Cell::new(Some(preparing));
                    let await_start = || {
                        preparing.take();
                        drop(gate.read());
                    };
                    let hooks = LinkHooks { await_start: &await_start, ..LinkHooks::default() };
                    tester.test(&commands[at], met?, &mut None, hooks)
                };
                match thread::Builder::new().spawn_scoped(scope, stream) {
                    Ok(thread) => threads.push((at, thread)),
                    Err(error) => {
                        results[at] = Err(link_error(system_error("start a thread")(error)))
                    }
                }
            });
            drop(preparing);
            let _ = all_prepared.recv();
            report(FromRank::Prepared { port: self.position });
            let _ = self.tasks.recv();
            drop(closed);
            for (at, thread) in threads {
                results[at] = thread.join().unwrap_or(Err(LinkError::PeerLeft));
            }
        });
        results
    }

    /// Hands each command's position to `met`, with its connection. The two ends meet before they
    /// open a device, so that each learns at once if the other cannot go on.
    fn meet(&self, commands: &[Command], mut met: impl FnMut(usize, Result<Control, LinkError>)) {
        let statement = |at: usize| Statement::CallsFor {
            run: self.credentials.run,
            ticket: commands[at].ticket,
        };
        let mut awaited = Vec::new();
        for (at, command) in commands.iter().enumerate() {
            match command.call {
                Some(address) => met(at, self.call(address, &statement(at))),
                None => awaited.push(at),
            }
        }
        let deadline = Deadline::of(self.tester.spec.limit().map(|time| time.saturating_mul(2)));
        let mut strangers = Vec::<Wire>::new();
        while !awaited.is_empty() && !deadline.has_passed() {
            let fds = [self.listener.as_raw_fd()].into_iter().chain(strangers.iter().map(Wire::fd));
            let mut watched: Vec<_> = fds.map(os::watch_for_input).collect();
            os::poll(&mut watched, Some(HEARTBEAT / 10));
            // A caller writes its ticket in one piece.
            if let Some(position) = watched[1..].iter().position(|fd| fd.revents != 0) {
                let mut wire = strangers.remove(position);
                let shown = wire.read_some(size_of::<Proof>(), &deadline).unwrap_or_default();
                let is_shown =
                    |&at: &usize| self.credentials.secret.is_proven(&statement(at), &shown);
                if let Some(position) = awaited.iter().position(is_shown) {
                    met(awaited.remove(position), Ok(Control::new(wire)));
                    continue;
                }
            }
            strangers.extend(self.listener.accept().and_then(|(stream, _)| Wire::new(stream)));
            strangers.drain(..strangers.len().saturating_sub(MAX_STRANGERS));
            awaited.retain(|&at| self.withdrawn.load(Relaxed) != commands[at].ticket);
        }
    }

    fn call(&self, address: SocketAddr, ticket: &Statement) -> Result<Control, LinkError> {
        let mut wire = peer::dial_once(address, self.tester.spec.limit()).map_err(link_error)?;
        let _ = wire.write(&self.credentials.secret.prove(ticket));
        Ok(Control::new(wire))
    }
}

fn list_counters(port: &PortFacts) -> CounterFiles {
    Sysfs::default().link_counters(&port.device, port.number, port.interface.as_deref())
}
