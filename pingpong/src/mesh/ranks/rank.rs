//! One host's part: a thread for each port examines the links that the head asks for.

use super::channel::{self, FromHead, FromRank, HEARTBEAT, Order, Setback, VERSION};
use super::launcher::Job;
use crate::diagnosis::{Error, Finding, Kind, Result};
use crate::host::{self, Network, survey};
use crate::measure::{Crossing, Regimen, examine};
use crate::mesh::inventory::{Inventory, MAX_PORTS, PortFacts, Problem};
use crate::os;
use crate::peer::{self, Control, Deadline, Wire};
use crate::run::Role;
use crate::stall_limit::StallLimit;
use std::io::{self, BufReader, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// The head may be busy for this many of its timeouts, and before its welcome for that long.
const PATIENCE: u32 = 3;
const FIRST_PATIENCE: Duration = Duration::from_secs(60);
/// Callers that have yet to show their ticket. One more pushes out the oldest.
const MAX_STRANGERS: usize = 16;

/// Looks at the named devices, or at all.
pub type Checkup = fn(&[String]) -> Inventory;

enum Event {
    Heard(Option<FromHead>),
    Found(FromRank),
}

pub fn system(action: &str) -> impl Fn(io::Error) -> Error {
    move |error| {
        let errno = error.raw_os_error().unwrap_or(libc::EIO);
        Kind::Network.because(Finding::System { action: action.into(), errno })
    }
}

pub fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    thread::Builder::new().spawn(work).map(drop).map_err(system("start a thread"))
}

/// Under a launcher. The head may be late, and so may its name.
pub fn call_head(
    job: &Job,
    head: (&str, u16),
    name: String,
    wait: Duration,
    checkup: Checkup,
) -> Result<()> {
    let deadline = Deadline::after(Some(wait));
    let wire = loop {
        match peer::dial(head.0, head.1, None, StallLimit::default()) {
            Err(_) if !deadline.has_passed() => thread::sleep(HEARTBEAT / 4),
            dialled => break dialled?,
        }
    };
    let (address, stream) =
        (wire.local_address().unwrap_or(Ipv4Addr::LOCALHOST.into()), wire.into_stream());
    let join = FromRank::Join {
        version: VERSION,
        job: job.id.clone(),
        rank: job.rank,
        size: job.size,
        name,
    };
    serve((stream.try_clone().map_err(system("copy a socket"))?, stream), &join, address, checkup)
}

/// Under ssh, which tells the address that it was reached at.
pub fn answer_head(checkup: Checkup) -> Result<()> {
    let connection = std::env::var("SSH_CONNECTION").unwrap_or_default();
    let address = connection.split(' ').nth(2).and_then(|address| address.parse().ok());
    let join = FromRank::Join {
        version: VERSION,
        job: String::new(),
        rank: 0,
        size: 0,
        name: String::new(),
    };
    // A login script may have left its line unfinished.
    let _ = io::stdout().write_all(b"\n");
    serve(
        (io::stdin(), io::stdout()),
        &join,
        address.unwrap_or(Ipv4Addr::LOCALHOST.into()),
        checkup,
    )
}

/// Returns when the head has dismissed it or gone, whatever its threads are doing.
fn serve(
    (input, mut output): (impl Read + Send + 'static, impl Write),
    join: &FromRank,
    address: IpAddr,
    checkup: Checkup,
) -> Result<()> {
    let (events, inbox) = mpsc::sync_channel(MAX_PORTS);
    let (heard, mut input) = (events.clone(), BufReader::new(input));
    spawn(move || while heard.send(Event::Heard(channel::hear(&mut input))).is_ok() {})?;
    // If the head has gone, reading tells.
    let mut say = |message: &FromRank| drop(channel::say(&mut output, message));
    say(join);
    let (mut workers, mut patience) = (Vec::new(), FIRST_PATIENCE);
    let (mut last_heard, mut last_said) = (Instant::now(), Instant::now());
    loop {
        match inbox.recv_timeout(HEARTBEAT) {
            Ok(Event::Found(message)) => say(&message),
            Ok(Event::Heard(message)) => {
                match message.ok_or_else(|| Kind::PeerLeft.because(Finding::HeadLeft))? {
                    FromHead::Welcome { key, devices, regimen } => {
                        patience =
                            regimen.timeout.saturating_mul(PATIENCE).max(PATIENCE * HEARTBEAT);
                        let ready;
                        (workers, ready) =
                            start(checkup(&devices), address, &key, regimen, &events)?;
                        say(&ready);
                    }
                    FromHead::Refused { reason } => {
                        return Err(Kind::Mismatch.because(Finding::RankRefused { reason }));
                    }
                    FromHead::Examine(order) => {
                        if let Some(worker) = workers.get(order.port) {
                            let _ = worker.orders.try_send(order);
                        }
                    }
                    FromHead::Withdraw { ticket, port } => {
                        if let Some(worker) = workers.get(port) {
                            worker.withdrawn.store(ticket, Relaxed);
                        }
                    }
                    FromHead::Alive {} => {}
                    FromHead::Dismissed {} => return Ok(()),
                }
                last_heard = Instant::now();
            }
            Err(_) if last_heard.elapsed() > patience => {
                return Err(Kind::Stalled.because(Finding::HeadLeft));
            }
            Err(_) => {}
        }
        if last_said.elapsed() >= HEARTBEAT {
            say(&FromRank::Alive {});
            last_said = Instant::now();
        }
    }
}

struct Handle {
    orders: mpsc::SyncSender<Order>,
    /// The ticket that is no longer worth waiting for.
    withdrawn: Arc<AtomicU64>,
}

struct Worker {
    facts: PortFacts,
    listener: TcpListener,
    key: String,
    regimen: Regimen,
    withdrawn: Arc<AtomicU64>,
}

fn start(
    mut inventory: Inventory,
    address: IpAddr,
    key: &str,
    mut regimen: Regimen,
    events: &mpsc::SyncSender<Event>,
) -> Result<(Vec<Handle>, FromRank)> {
    inventory.ports.truncate(MAX_PORTS);
    let (cores, ports) =
        (thread::available_parallelism().map_or(1, Into::into), inventory.ports.len());
    if !regimen.events && cores < ports {
        regimen.events = true;
        let problem = "it has fewer cores than ports, so it sleeps between completions, and its round trips are \
            longer; give its process a core for each port";
        inventory.problems.push(Problem { code: "few_cores".into(), problem: problem.into() });
    }
    let (mut workers, mut tcp_ports) = (Vec::new(), Vec::new());
    for facts in inventory.ports.iter().cloned() {
        let listener =
            TcpListener::bind((address, 0)).map_err(system("listen for the other ranks"))?;
        listener.set_nonblocking(true).map_err(system("listen for the other ranks"))?;
        tcp_ports.push(listener.local_addr().map_or(0, |address| address.port()));
        let ((orders, inbox), withdrawn, events) =
            (mpsc::sync_channel::<Order>(1), Arc::<AtomicU64>::default(), events.clone());
        workers.push(Handle { orders, withdrawn: withdrawn.clone() });
        let worker = Worker { facts, listener, key: key.into(), regimen, withdrawn };
        spawn(move || {
            for order in inbox {
                let _ = events.send(Event::Found(FromRank::Done {
                    ticket: order.ticket,
                    result: worker.carry_out(&order),
                }));
            }
        })?;
    }
    Ok((workers, FromRank::Ready { inventory, address, tcp_ports }))
}

impl Worker {
    /// The device is opened afresh for each link, so that none inherits another's trouble.
    fn carry_out(&self, order: &Order) -> Result<Crossing, Setback> {
        let failed = |error: Error| Setback::Failed(error.summary());
        let (adapter, network) =
            (host::open(Some(&self.facts.device)).map_err(failed)?, Network::read());
        let port = survey::port(&adapter, self.facts.number, &network)
            .map_err(|error| failed(error.into()))?;
        if let Some(finding) = port.inactive() {
            return Err(Setback::Down(finding.to_string()));
        }
        let ticket = format!("{} {:016x}\n", self.key, order.ticket);
        let peer = match order.call {
            Some(address) => self.call(address, &ticket).map(|control| (control, Role::Client)),
            None => self.await_call(order, &ticket).map(|control| (control, Role::Server)),
        };
        examine((&adapter, port, &network), peer.map_err(failed)?, &self.regimen, order.services)
            .map_err(failed)
    }

    fn call(&self, address: SocketAddr, ticket: &str) -> Result<Control> {
        let mut wire = peer::dial_once(address, self.regimen.limit())?;
        let _ = wire.write(ticket.as_bytes());
        Ok(Control::new(wire))
    }

    fn await_call(&self, order: &Order, ticket: &str) -> Result<Control> {
        let deadline = Deadline::of(self.regimen.limit().map(|time| time.saturating_mul(2)));
        let mut strangers = Vec::<Wire>::new();
        while !deadline.has_passed() && self.withdrawn.load(Relaxed) != order.ticket {
            let fds = [self.listener.as_raw_fd()].into_iter().chain(strangers.iter().map(Wire::fd));
            let mut watched = Vec::from_iter(fds.map(os::watch_for_input));
            os::poll(&mut watched, Some(HEARTBEAT / 10));
            // A caller writes its ticket in one piece.
            if let Some(at) = watched[1..].iter().position(|fd| fd.revents != 0) {
                let mut wire = strangers.remove(at);
                if wire
                    .read_some(ticket.len(), &deadline)
                    .is_ok_and(|shown| shown == ticket.as_bytes())
                {
                    return Ok(Control::new(wire));
                }
            }
            strangers.extend(self.listener.accept().and_then(|(stream, _)| Wire::new(stream)));
            strangers.drain(..strangers.len().saturating_sub(MAX_STRANGERS));
        }
        Err(deadline.error())
    }
}
