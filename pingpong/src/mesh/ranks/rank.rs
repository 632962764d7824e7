//! The process on one host. It carries out the head's commands, with one worker thread for each
//! port.

use super::admission;
use super::channel::{self, Claim, FromHead, FromRank, HEARTBEAT, RankSetup, VERSION};
use super::launcher::LauncherJob;
use super::port_tester::PortTester;
use super::port_watch;
use super::secret::Secret;
use super::system::system_error;
use super::worker::{self, Credentials, Task, Worker};
use crate::diagnosis::{Finding, Kind, Result};
use crate::host;
use crate::host::cpu::{Pulse, with_new_threads};
use crate::mesh::inventory::{HostChecks, HostProblem, MAX_PORTS, Severity};
use crate::os;
use crate::peer::{self, Deadline};
use crate::probe::TICK;
use crate::stall_limit::StallLimit;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{IpAddr, Ipv4Addr, TcpListener};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// How long a rank waits for the head's welcome.
const WELCOME_TIMEOUT: Duration = Duration::from_secs(60);

enum RankEvent {
    Received(Option<FromHead>),
    ToSend(FromRank),
}

pub fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    thread::Builder::new().spawn(work).map(drop).map_err(system_error("start a thread"))
}

/// Runs a rank under a launcher. It keeps retrying, because the head may start late and its name
/// may resolve late.
pub fn run_under_launcher(
    job: &LauncherJob,
    secret: &Secret,
    head: (&str, u16),
    name: String,
    wait: Duration,
    host_checks: HostChecks,
) -> Result<()> {
    let deadline = Deadline::after(Some(wait));
    let LauncherJob { rank, size, .. } = *job;
    let mut claim =
        Claim { version: VERSION, job: job.id.clone(), rank, size, name, nonce: [0; 16] };
    loop {
        let failure = match peer::dial(head.0, head.1, None, StallLimit::default()) {
            Ok(wire) => {
                let address = wire.local_address().unwrap_or(Ipv4Addr::LOCALHOST.into());
                let stream = wire.into_stream();
                let mut input =
                    BufReader::new(stream.try_clone().map_err(system_error("copy a socket"))?);
                claim.nonce = os::random_bytes();
                let _ = stream.set_read_timeout(Some(WELCOME_TIMEOUT));
                if admission::authenticate(&mut input, &stream, &claim, secret)? {
                    let _ = stream.set_read_timeout(None);
                    return serve(input, stream, secret, address, host_checks);
                }
                Kind::PeerLeft.because(Finding::HeadLeft)
            }
            Err(error) => error,
        };
        if deadline.has_passed() {
            return Err(failure);
        }
        thread::sleep(HEARTBEAT / 4);
    }
}

/// Runs a rank under ssh. The rank listens on the address at which ssh reached the host.
pub fn run_under_ssh(host_checks: HostChecks) -> Result<()> {
    // A copy that the head has sent runs from a descriptor, and `ps` would show that number.
    let _ = std::fs::write("/proc/self/comm", "ibv_pingpong");
    let connection = std::env::var("SSH_CONNECTION").unwrap_or_default();
    let address = connection.split(' ').nth(2).and_then(|address| address.parse().ok());
    let address = address.unwrap_or(Ipv4Addr::LOCALHOST.into());
    let join = FromRank::Join(Claim { version: VERSION, ..Claim::default() });
    // The newline ends any line that a login script left unfinished. A write error is ignored,
    // because the next read shows that the head has gone.
    let _ = io::stdout().write_all(b"\n").and_then(|()| channel::write_line(io::stdout(), &join));
    serve(BufReader::new(io::stdin()), io::stdout(), &Secret::default(), address, host_checks)
}

/// Serves the head until it dismisses this rank or goes away. It does not wait for the workers.
fn serve(
    mut input: impl BufRead + Send + 'static,
    mut output: impl Write,
    secret: &Secret,
    address: IpAddr,
    host_checks: HostChecks,
) -> Result<()> {
    let (events, inbox) = mpsc::sync_channel(MAX_PORTS);
    let received = events.clone();
    spawn(move || while received.send(RankEvent::Received(channel::recv(&mut input))).is_ok() {})?;
    // A write error is ignored, because the next read shows that the head has gone.
    let mut write_line = |message: &FromRank| drop(channel::write_line(&mut output, message));
    let mut workers: Vec<worker::Handle> = Vec::new();
    let mut head_timeout = WELCOME_TIMEOUT;
    let mut last_received = Instant::now();
    let mut last_heartbeat = Instant::now();
    // One message for all links spares the head of a large cluster.
    let mut arrivals = Vec::new();
    let mut arrivals_sent = Instant::now();
    loop {
        match inbox.recv_timeout(if arrivals.is_empty() { HEARTBEAT } else { TICK / 2 }) {
            Ok(RankEvent::ToSend(FromRank::Arrived(more))) => arrivals.extend(more),
            Ok(RankEvent::ToSend(message)) => write_line(&message),
            Ok(RankEvent::Received(message)) => {
                match message.ok_or_else(|| Kind::PeerLeft.because(Finding::HeadLeft))? {
                    FromHead::Welcome { run, setup } => {
                        let credentials = Credentials { secret: secret.clone(), run };
                        head_timeout = setup.patience();
                        let (started, ready) =
                            start(host_checks, address, &credentials, *setup, &events)?;
                        workers = started;
                        write_line(&ready);
                    }
                    FromHead::Refused { reason } => {
                        return Err(Kind::Mismatch.because(Finding::RankRefused { reason }));
                    }
                    FromHead::Dismissed {} => return Ok(()),
                    other => pass_to_workers(other, &workers),
                }
                last_received = Instant::now();
            }
            Err(_) if last_received.elapsed() > head_timeout => {
                write_line(&FromRank::GaveUp {});
                return Err(Kind::Stalled.because(Finding::HeadLeft));
            }
            Err(_) => {}
        }
        if !arrivals.is_empty() && arrivals_sent.elapsed() >= TICK / 2 {
            write_line(&FromRank::Arrived(std::mem::take(&mut arrivals)));
            arrivals_sent = Instant::now();
        }
        if last_heartbeat.elapsed() >= HEARTBEAT {
            write_line(&FromRank::Alive {});
            last_heartbeat = Instant::now();
        }
    }
}

fn pass_to_workers(message: FromHead, workers: &[worker::Handle]) {
    let give = |port: usize, task| {
        if let Some(worker) = workers.get(port) {
            worker.give(task);
        }
    };
    match message {
        FromHead::TestLink(command) => give(command.port, Task::TestLink(command)),
        FromHead::Load { port, streams } => give(port, Task::Load(streams)),
        FromHead::Go { port } => give(port, Task::Go),
        FromHead::Monitor { port, links } => give(port, Task::Monitor(links)),
        FromHead::EndMonitoring { last_ticket } => {
            for worker in workers {
                worker.end_monitoring(last_ticket);
            }
        }
        FromHead::Withdraw { ticket, port } => {
            if let Some(worker) = workers.get(port) {
                worker.withdraw(ticket);
            }
        }
        FromHead::ReadCounters {} => {
            for worker in workers {
                worker.give(Task::ReadCounters);
            }
        }
        FromHead::Alive {}
        | FromHead::Challenge { .. }
        | FromHead::Admitted { .. }
        | FromHead::Welcome { .. }
        | FromHead::Refused { .. }
        | FromHead::Dismissed {} => {}
    }
}

/// Inspects the host and starts its threads. Returns the workers, and the message for the head.
fn start(
    host_checks: HostChecks,
    address: IpAddr,
    credentials: &Credentials,
    setup: RankSetup,
    events: &mpsc::SyncSender<RankEvent>,
) -> Result<(Vec<worker::Handle>, FromRank)> {
    let RankSetup { inspection, mut spec, first_tcp_port } = setup;
    let (mut inventory, _) = with_new_threads(|| host_checks(&inspection));
    inventory.limit_ports();
    let tested = inventory.ports.iter().filter(|port| port.kind.why_left_out().is_none());
    let devices: Vec<_> = tested.map(|port| port.device.as_str()).collect();
    inventory.cores_of_a_port = host::cores_of_a_port(&devices) as u32;
    if !spec.settings.events && inventory.cores_of_a_port < spec.threads.unwrap_or(1) {
        let problem = if inventory.cores_of_a_port == 0 {
            spec.settings.events = true;
            "the rank has fewer cores than ports, so it waits for completion events, which makes \
             round trips longer; give the rank one core for each port"
        } else {
            spec.threads_use_events = true;
            "a port has fewer cores than --threads, so the threads of its writes wait for \
             completion events"
        };
        inventory.problems.push(HostProblem::new("few_cores", None, problem).with(Severity::Note));
    }
    let reporter = || {
        let events = events.clone();
        move |message| drop(events.send(RankEvent::ToSend(message)))
    };
    let pulse = Arc::new(Pulse::default());
    let mut workers = Vec::new();
    let mut tcp_ports = Vec::new();
    for (position, facts) in inventory.ports.iter().enumerate() {
        let listener = listen(address, first_tcp_port, position)?;
        tcp_ports.push(listener.local_addr().map_or(0, |address| address.port()));
        let tester = PortTester { facts: facts.clone(), spec, pulse: pulse.clone() };
        let (worker, handle) = Worker::new(position, tester, listener, credentials.clone());
        let report = reporter();
        spawn(move || worker.run(report))?;
        workers.push(handle);
    }
    let ports = inventory.ports.clone();
    let report = reporter();
    spawn(move || port_watch::watch(ports, host_checks, &pulse, report))?;
    Ok((workers, FromRank::Ready { inventory, address, tcp_ports }))
}

/// Opens the TCP listener for the RDMA port at that `position` in the inventory.
fn listen(address: IpAddr, first_tcp_port: Option<u16>, position: usize) -> Result<TcpListener> {
    let tcp_port = first_tcp_port.map_or(0, |first| first.saturating_add(position as u16));
    let action = match tcp_port {
        0 => "listen for the other ranks".into(),
        _ => format!("listen on TCP port {tcp_port} of --rank-port"),
    };
    let listener = TcpListener::bind((address, tcp_port)).map_err(system_error(&action))?;
    listener.set_nonblocking(true).map_err(system_error(&action))?;
    Ok(listener)
}
