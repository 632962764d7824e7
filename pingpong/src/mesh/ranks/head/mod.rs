//! The head's connections to its ranks. They show which ranks have joined and which have left.

mod joining;

use super::admission::{Applicant, Gate};
use super::channel::{self, FromHead, FromRank, HEARTBEAT, RankSetup};
use super::launcher::LauncherJob;
use super::rank::spawn;
use super::secret::Secret;
use super::ssh::{Ssh, SshCommand, SshStage};
use super::system::system_error;
use crate::diagnosis::Result;
use crate::mesh::fabric::Host;
use crate::mesh::inventory::HostInventory;
use crate::mesh::run::Cutoff;
use crate::os;
use socket2::Socket;
use std::collections::{BTreeMap, VecDeque};
use std::io::BufReader;
use std::net::{IpAddr, Shutdown, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, SystemTime};

const MAX_EARLY_MESSAGES: usize = 100_000;
const MAX_HELD_MESSAGES: usize = 1000;
const RECALL_INTERVAL: Duration = Duration::from_secs(5);
const LONGEST_RESEND_INTERVAL: Duration = Duration::from_secs(300);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

struct RankConnection {
    socket: Arc<Socket>,
    rank: Option<usize>,
    /// The caller's claim is kept here until the caller has answered the challenge.
    applicant: Option<Applicant>,
    last_received: Instant,
}

#[derive(Default)]
pub struct Member {
    pub host: Host,
    /// The number that a launcher has given the rank.
    number: usize,
    connection: Option<u64>,
    ssh: Option<Ssh>,
    /// The rank's IP address and its TCP port for each RDMA port, once the rank is ready.
    pub address: Option<(IpAddr, Vec<u16>)>,
    /// The time at which the rank became ready, in seconds since the start of the run.
    pub ready_at_s: f64,
    /// This is set from the time that an absent rank is called or calls, until it takes part again.
    returning: Option<Returning>,
    /// This is set while the last copy of the program that was sent there has not started.
    failed_copy: Option<FailedCopy>,
}

struct FailedCopy {
    at: Instant,
    /// Each call sends the whole program again, so this doubles with each failure in a row.
    wait: Duration,
}

struct Returning {
    since: Instant,
    /// What the rank says of its ports before it takes part.
    held: Vec<FromRank>,
}

pub struct Ranks {
    pub members: Vec<Member>,
    connections: BTreeMap<u64, RankConnection>,
    last_connection_id: u64,
    /// Only a launcher's head listens for ranks.
    listener: Option<(TcpListener, Gate)>,
    ssh: Option<SshCommand>,
    /// Whether an absent rank may join again.
    pub readmits: bool,
    /// Each job of the ranks' lives has a ticket of its own.
    pub last_ticket: u64,
    last_recall: Instant,
    /// The last reason for refusing a caller that claimed each rank. It may explain an absent rank.
    refusals: BTreeMap<usize, &'static str>,
    events: mpsc::SyncSender<(u64, Option<FromRank>)>,
    inbox: mpsc::Receiver<(u64, Option<FromRank>)>,
    welcome: FromHead,
    timeout: Duration,
    last_heartbeat: Instant,
    started: Instant,
    pub started_at: SystemTime,
    /// The total time and the longest single time for which the head did not run or did not listen.
    stalled: Duration,
    longest_stall: Duration,
    /// The reason why the run must end early, if any.
    pub cutoff: Option<Cutoff>,
    /// The messages that ranks sent about their ports while other ranks were still starting.
    early_messages: VecDeque<(usize, FromRank)>,
}

impl Member {
    pub fn is_settled(&self) -> bool {
        self.address.is_some() || self.host.absent.is_some()
    }

    fn is_getting_program(&self) -> bool {
        self.ssh.as_ref().is_some_and(|ssh| ssh.stage == SshStage::SendingProgram)
    }

    fn is_worth_calling(&self) -> bool {
        self.host.absent.is_some()
            && self.returning.is_none()
            && self.failed_copy.as_ref().is_none_or(|failed| failed.at.elapsed() >= failed.wait)
    }

    fn record_failed_copy(&mut self) {
        let last_wait = self.failed_copy.as_ref().map_or(RECALL_INTERVAL, |failed| failed.wait);
        let wait = (2 * last_wait).min(LONGEST_RESEND_INTERVAL);
        self.failed_copy = Some(FailedCopy { at: Instant::now(), wait });
    }

    fn begin_return(&mut self) {
        self.address = None;
        self.returning = Some(Returning { since: Instant::now(), held: Vec::new() });
    }
}

impl Ranks {
    fn new(names: impl Iterator<Item = String>, setup: RankSetup) -> Self {
        os::allow_all_descriptors();
        let (events, inbox) = mpsc::sync_channel(256);
        Self {
            members: names
                .enumerate()
                .map(|(number, name)| Member {
                    host: Host { name, ..Host::default() },
                    number,
                    ..Member::default()
                })
                .collect(),
            connections: Default::default(),
            last_connection_id: 0,
            listener: None,
            ssh: None,
            readmits: false,
            last_ticket: 0,
            last_recall: Instant::now(),
            refusals: BTreeMap::new(),
            events,
            inbox,
            timeout: setup.spec.timeout,
            welcome: FromHead::Welcome { run: os::random_bytes(), setup: Box::new(setup) },
            last_heartbeat: Instant::now(),
            started: Instant::now(),
            started_at: SystemTime::now(),
            stalled: Duration::ZERO,
            longest_stall: Duration::ZERO,
            cutoff: None,
            early_messages: VecDeque::new(),
        }
    }

    /// Listens for the ranks that a launcher has started.
    pub fn listening(
        job: &LauncherJob,
        secret: Secret,
        listener: TcpListener,
        setup: RankSetup,
    ) -> Self {
        let name = |rank| job.hosts.get(rank).cloned().unwrap_or(format!("rank {rank}"));
        let mut ranks = Self::new((0..job.size).map(name), setup);
        ranks.listener = Some((listener, Gate { job: job.id.clone(), size: job.size, secret }));
        ranks
    }

    /// Starts a rank on each host. A rank talks through its ssh, and so ends with it.
    pub fn through_ssh(hosts: &[String], ssh: SshCommand, setup: RankSetup) -> Result<Self> {
        let mut ranks = Self::new(hosts.iter().cloned(), setup);
        ranks.ssh = Some(ssh);
        for rank in 0..hosts.len() {
            ranks.start_through_ssh(rank)?;
        }
        Ok(ranks)
    }

    fn start_through_ssh(&mut self, rank: usize) -> Result<()> {
        let Some(ssh) = &self.ssh else { return Ok(()) };
        let started = Ssh::start(ssh, &self.members[rank].host.name);
        let (child, socket) = started.map_err(system_error(&format!("run {}", ssh.words[0])))?;
        self.members[rank].ssh = Some(child);
        self.members[rank].connection =
            Some(self.add_connection(OwnedFd::from(socket).into(), Some(rank))?);
        Ok(())
    }

    fn add_connection(&mut self, socket: Socket, rank: Option<usize>) -> Result<u64> {
        self.last_connection_id += 1;
        let id = self.last_connection_id;
        let socket = Arc::new(socket);
        let events = self.events.clone();
        let _ = socket.set_write_timeout(Some(HEARTBEAT));
        let connection = RankConnection {
            socket: socket.clone(),
            rank,
            applicant: None,
            last_received: Instant::now(),
        };
        spawn(move || {
            let mut input = BufReader::new(&*socket);
            while let Some(message) = channel::recv(&mut input) {
                let _ = events.send((id, Some(message)));
            }
            let _ = events.send((id, None));
        })?;
        self.connections.insert(id, connection);
        Ok(id)
    }

    fn disconnect(&mut self, id: u64) {
        if let Some(connection) = self.connections.remove(&id) {
            let _ = connection.socket.shutdown(Shutdown::Both);
        }
    }

    /// Sends a message to a rank, unless the rank is absent.
    pub fn send(&mut self, rank: usize, message: &FromHead) {
        if self.members[rank].host.absent.is_none() {
            self.write_to(rank, message);
        }
    }

    fn write_to(&self, rank: usize, message: &FromHead) {
        if self.members[rank].ssh.as_ref().is_some_and(|ssh| ssh.stage != SshStage::Joined) {
            return;
        }
        let Some(id) = self.members[rank].connection else { return };
        let Some(connection) = self.connections.get(&id) else { return };
        // After a failed write, the reader thread delivers the earlier messages and then the end of
        // the connection.
        if channel::write_line(&*connection.socket, message).is_err() {
            let _ = connection.socket.shutdown(Shutdown::Write);
        }
    }

    /// Disconnects a rank and leaves it out of the run, unless it returns.
    pub fn mark_absent(&mut self, rank: usize, reason: &str) {
        if let Some(connection) = self.members[rank].connection.take() {
            self.disconnect(connection);
        }
        self.members[rank].ssh = None;
        self.members[rank].returning = None;
        self.members[rank].host.absent.get_or_insert(reason.into());
    }

    /// Handles a connection that the rank's side has closed. The last line on ssh's standard error
    /// may give the reason, or may only be a login banner.
    fn mark_lost(&mut self, rank: usize) {
        let member = &mut self.members[rank];
        let what = if member.is_getting_program() {
            member.record_failed_copy();
            "the connection ended before the copy of the head's program had started"
        } else if member.address.is_none() {
            "the rank did not start"
        } else {
            "the rank exited during the run"
        };
        let reason = match member.ssh.take().and_then(Ssh::last_stderr_line) {
            Some(stderr) if stderr.contains("GLIBC_") => {
                format!("{what}: \"{stderr}\"; a portable archive has a program for older systems")
            }
            Some(stderr) => format!("{what}; the last line on stderr was \"{stderr}\""),
            None => what.into(),
        };
        self.mark_absent(rank, &reason);
    }

    pub fn seconds_into_run(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    /// Returns the time on a clock for deadlines, which stops while the head is stalled.
    pub fn running_time(&self) -> Duration {
        self.started.elapsed().saturating_sub(self.stalled + self.current_stall())
    }

    /// Returns the time since the head's last heartbeat if that heartbeat is overdue, or else zero.
    fn current_stall(&self) -> Duration {
        let gap = self.last_heartbeat.elapsed();
        if gap > 2 * HEARTBEAT { gap } else { Duration::ZERO }
    }

    /// Waits briefly for a rank's message, and meanwhile tracks which ranks are present.
    pub fn recv(&mut self) -> Result<Option<(usize, FromRank)>> {
        let received = match self.early_messages.pop_front() {
            Some(message) => Some(message),
            None => self.recv_from_connections()?,
        };
        if let Some((rank, FromRank::PortChanged { port, facts, .. })) = &received {
            if let Some(known) = self.members[*rank].host.inventory.ports.get_mut(*port) {
                *known = facts.clone().with_place_of(known);
            }
        }
        Ok(received)
    }

    /// As `recv`, but leaves the message for a later `recv`.
    pub fn keep_up(&mut self) -> Result<()> {
        let received = self.recv_from_connections()?;
        if self.early_messages.len() < MAX_EARLY_MESSAGES {
            self.early_messages.extend(received);
        }
        Ok(())
    }

    fn recv_from_connections(&mut self) -> Result<Option<(usize, FromRank)>> {
        self.accept_connections();
        let event = self.inbox.recv_timeout(POLL_INTERVAL).ok();
        if self.last_heartbeat.elapsed() >= HEARTBEAT {
            self.heartbeat();
        }
        let Some((id, message)) = event else { return Ok(None) };
        let Some(connection) = self.connections.get_mut(&id) else { return Ok(None) };
        connection.last_received = Instant::now();
        match (connection.rank, message) {
            (None, Some(FromRank::Join(claim))) if connection.applicant.is_none() => {
                self.challenge(id, claim);
            }
            (None, Some(FromRank::Prove { proof })) => self.admit(id, &proof)?,
            (Some(rank), Some(FromRank::WantsProgram {})) => self.send_program(rank, id)?,
            (Some(rank), Some(FromRank::Join(claim))) => self.welcome_through_ssh(rank, &claim),
            (Some(host), Some(FromRank::GaveUp {})) => {
                let stalled = self.longest_stall;
                self.cutoff.get_or_insert(Cutoff::HeadTimedOut { host, stalled });
                self.disconnect(id);
            }
            (Some(_), Some(FromRank::Alive {})) => {}
            (Some(rank), Some(FromRank::Ready { inventory, address, tcp_ports })) => {
                self.mark_ready(rank, inventory, (address, tcp_ports));
            }
            (Some(rank), Some(message)) => match &mut self.members[rank].returning {
                Some(Returning { held, .. }) if held.len() < MAX_HELD_MESSAGES => {
                    held.push(message)
                }
                Some(_) => {}
                None => return Ok(Some((rank, message))),
            },
            (Some(rank), None) => self.mark_lost(rank),
            (None, _) => self.disconnect(id),
        }
        Ok(None)
    }

    fn mark_ready(&mut self, rank: usize, inventory: HostInventory, address: (IpAddr, Vec<u16>)) {
        let now_s = self.seconds_into_run();
        let member = &mut self.members[rank];
        if member.address.is_some() {
            return;
        }
        if let Some(ssh) = &member.ssh {
            ssh.discard_stderr();
        }
        member.host.inventory = inventory.sanitized();
        member.address = Some(address);
        member.ready_at_s = now_s;
    }

    fn heartbeat(&mut self) {
        // A stalled head has not read its messages, so that time does not count against the ranks.
        let current_stall = self.current_stall();
        self.stalled += current_stall;
        self.longest_stall = self.longest_stall.max(current_stall);
        self.last_heartbeat = Instant::now();
        for rank in 0..self.members.len() {
            let is_ready = self.members[rank].address.is_some();
            let Some(id) = self.members[rank].connection else { continue };
            let Some(connection) = self.connections.get_mut(&id) else { continue };
            if !current_stall.is_zero() {
                connection.last_received = Instant::now();
            }
            if is_ready && connection.last_received.elapsed() > self.timeout + 2 * HEARTBEAT {
                self.mark_absent(
                    rank,
                    "the rank stopped responding; check the host, or raise --timeout",
                );
            } else {
                self.write_to(rank, &FromHead::Alive {});
            }
        }
    }

    /// Waits until every rank is ready or absent, or until `should_continue` returns
    /// false.
    pub fn wait_for_ranks(
        &mut self,
        wait: Duration,
        mut should_continue: impl FnMut(&[Member]) -> bool,
    ) -> Result<()> {
        let deadline = self.running_time() + wait;
        let mut reason = "the rank had not started when the run ended early".into();
        loop {
            let are_settled = self.members.iter().all(Member::is_settled);
            if are_settled || self.cutoff.is_some() || !should_continue(&self.members) {
                break;
            }
            if self.running_time() > deadline {
                reason = format!("the rank did not start within {} s", wait.as_secs_f64());
                break;
            }
            self.keep_up()?;
        }
        for rank in 0..self.members.len() {
            if self.members[rank].address.is_none() {
                self.mark_absent(rank, &self.explain_lateness(rank, &reason));
            }
        }
        Ok(())
    }

    fn explain_lateness(&self, rank: usize, reason: &str) -> String {
        if self.members[rank].is_getting_program() {
            format!("{reason}; the host had answered, and asked for a copy of the head's program")
        } else if let Some(refusal) = self.refusals.get(&rank) {
            format!("{reason}; the head refused a connection for this rank: {refusal}")
        } else {
            reason.into()
        }
    }

    pub fn hosts(&self) -> Vec<Host> {
        self.members.iter().map(|member| member.host.clone()).collect()
    }

    /// Dismisses all other ranks, and numbers those that are `kept` anew.
    pub fn keep_only(&mut self, kept: &[usize]) {
        let renumbered = |rank: usize| kept.iter().position(|&own| own == rank);
        for rank in (0..self.members.len()).filter(|&rank| renumbered(rank).is_none()) {
            self.write_to(rank, &FromHead::Dismissed {});
        }
        // A dismissed rank's connection stays until that rank has closed it.
        for connection in self.connections.values_mut() {
            connection.rank = connection.rank.and_then(renumbered);
        }
        let messages = std::mem::take(&mut self.early_messages).into_iter();
        self.early_messages =
            messages.filter_map(|(rank, message)| Some((renumbered(rank)?, message))).collect();
        self.members = kept.iter().map(|&rank| std::mem::take(&mut self.members[rank])).collect();
    }

    /// Calls the absent hosts again, and lets in the ranks that have become ready since the last
    /// call. Returns those. A rank may take the time of `wait` to start.
    pub fn readmit(&mut self, wait: Duration) -> Vec<usize> {
        let calls = self.ssh.is_some() && self.last_recall.elapsed() >= RECALL_INTERVAL;
        if calls {
            self.last_recall = Instant::now();
        }
        let mut back = Vec::new();
        for rank in 0..self.members.len() {
            let member = &mut self.members[rank];
            if let Some(returning) = member.returning.take_if(|_| member.address.is_some()) {
                member.host.absent = None;
                self.early_messages.extend(returning.held.into_iter().map(|held| (rank, held)));
                back.push(rank);
            } else if member.returning.as_ref().is_some_and(|own| own.since.elapsed() > wait) {
                self.mark_absent(rank, "");
            } else if calls && member.is_worth_calling() {
                member.begin_return();
                // The host stays absent, and is called again later.
                let _ = self.start_through_ssh(rank);
            }
        }
        back
    }
}

impl Drop for Ranks {
    fn drop(&mut self) {
        for rank in 0..self.members.len() {
            self.write_to(rank, &FromHead::Dismissed {});
        }
        // Closing a socket with unread messages resets it, and the rank might then miss its
        // dismissal.
        let started = Instant::now();
        self.connections.retain(|_, connection| connection.rank.is_some());
        while !self.connections.is_empty() && started.elapsed() < 2 * HEARTBEAT {
            if let Ok((id, None)) = self.inbox.recv_timeout(POLL_INTERVAL) {
                self.connections.remove(&id);
            }
        }
    }
}
