//! The head's connections to its ranks. They show which ranks have joined and which have left.

use super::admission::{Applicant, Gate, OTHER_KEY, OTHER_RELEASE};
use super::channel::{self, Claim, FromHead, FromRank, HEARTBEAT, Proof, RankSetup, VERSION};
use super::launcher::LauncherJob;
use super::rank::spawn;
use super::secret::Secret;
use super::ssh::Ssh;
use super::system::system_error;
use crate::diagnosis::{Error, Result, escape};
use crate::mesh::fabric::Host;
use crate::mesh::run::Cutoff;
use crate::os;
use socket2::Socket;
use std::collections::{BTreeMap, VecDeque};
use std::io::BufReader;
use std::net::{IpAddr, Shutdown, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, SystemTime};

/// The number of unidentified connections that the head keeps, in addition to one for each rank.
const SPARE_CONNECTIONS: usize = 64;
const MAX_EARLY_MESSAGES: usize = 100_000;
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
    connection: Option<u64>,
    ssh: Option<Ssh>,
    /// The rank's IP address and its TCP port for each RDMA port, once the rank is ready.
    pub address: Option<(IpAddr, Vec<u16>)>,
    /// The time at which the rank became ready, in seconds since the start of the run.
    pub ready_at_s: f64,
}

pub struct Ranks {
    pub members: Vec<Member>,
    connections: BTreeMap<u64, RankConnection>,
    last_connection_id: u64,
    /// Only a launcher's head listens for ranks.
    listener: Option<(TcpListener, Gate)>,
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

impl Ranks {
    fn new(names: impl Iterator<Item = String>, setup: RankSetup) -> Self {
        os::allow_all_descriptors();
        let (events, inbox) = mpsc::sync_channel(256);
        Self {
            members: names
                .map(|name| Member { host: Host { name, ..Host::default() }, ..Member::default() })
                .collect(),
            connections: Default::default(),
            last_connection_id: 0,
            listener: None,
            refusals: BTreeMap::new(),
            events,
            inbox,
            timeout: setup.spec.timeout,
            welcome: FromHead::Welcome { run: os::random_bytes(), setup },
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

    /// Starts a rank on each host. A rank talks through its ssh, and so ends with it. The remote
    /// shell runs `command`.
    pub fn through_ssh(
        hosts: &[String],
        ssh: &[String],
        command: &str,
        setup: RankSetup,
    ) -> Result<Self> {
        let mut ranks = Self::new(hosts.iter().cloned(), setup);
        for (rank, host) in hosts.iter().enumerate() {
            let (child, socket) =
                Ssh::start(ssh, host, command).map_err(system_error(&format!("run {}", ssh[0])))?;
            ranks.members[rank].ssh = Some(child);
            ranks.members[rank].connection =
                Some(ranks.add_connection(OwnedFd::from(socket).into(), Some(rank))?);
        }
        Ok(ranks)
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
        let Some(id) = self.members[rank].connection else { return };
        let Some(connection) = self.connections.get(&id) else { return };
        // After a failed write, the reader thread delivers the earlier messages and then the end of
        // the connection.
        if channel::write_line(&*connection.socket, message).is_err() {
            let _ = connection.socket.shutdown(Shutdown::Write);
        }
    }

    /// Disconnects a rank and leaves it out of the rest of the run.
    pub fn mark_absent(&mut self, rank: usize, reason: &str) {
        if let Some(connection) = self.members[rank].connection.take() {
            self.disconnect(connection);
        }
        self.members[rank].ssh = None;
        self.members[rank].host.absent.get_or_insert(reason.into());
    }

    /// Handles a connection that the rank's side has closed. The last line on ssh's standard error
    /// may give the reason, or may only be a login banner.
    fn mark_lost(&mut self, rank: usize) {
        let member = &mut self.members[rank];
        let what = if member.address.is_none() {
            "the rank did not start"
        } else {
            "the rank exited during the run"
        };
        let reason = match member.ssh.take().and_then(Ssh::last_stderr_line) {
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
        match self.early_messages.pop_front() {
            Some(message) => Ok(Some(message)),
            None => self.recv_from_connections(),
        }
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
            (Some(rank), Some(FromRank::Join(claim))) => self.welcome_through_ssh(rank, &claim),
            (Some(host), Some(FromRank::GaveUp {})) => {
                let stalled = self.longest_stall;
                self.cutoff.get_or_insert(Cutoff::HeadTimedOut { host, stalled });
                self.disconnect(id);
            }
            (Some(_), Some(FromRank::Alive {})) => {}
            (Some(rank), Some(message)) => return Ok(Some((rank, message))),
            (Some(rank), None) => self.mark_lost(rank),
            (None, _) => self.disconnect(id),
        }
        Ok(None)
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
                self.send(rank, &FromHead::Alive {});
            }
        }
    }

    fn accept_connections(&mut self) {
        for _ in 0..SPARE_CONNECTIONS {
            let Some((listener, _)) = &self.listener else { return };
            let Ok((stream, _)) = listener.accept() else { return };
            let _ = stream.set_nodelay(true);
            if self.connections.len() >= self.members.len() + SPARE_CONNECTIONS {
                let oldest = self
                    .connections
                    .iter()
                    .find(|(_, connection)| connection.rank.is_none())
                    .map(|(&id, _)| id);
                if let Some(id) = oldest {
                    self.disconnect(id);
                }
            }
            // An error is ignored, so that an unknown caller cannot end the run. A real rank calls
            // again.
            let _ = self.add_connection(stream.into(), None);
        }
    }

    fn send_on(&self, connection: u64, message: &FromHead) {
        if let Some(connection) = self.connections.get(&connection) {
            let _ = channel::write_line(&*connection.socket, message);
        }
    }

    fn refuse(&mut self, connection: u64, rank: usize, reason: &'static str) {
        self.send_on(connection, &FromHead::Refused { reason: reason.into() });
        self.disconnect(connection);
        if rank < self.members.len() {
            self.refusals.insert(rank, reason);
        }
    }

    fn welcome_through_ssh(&mut self, rank: usize, claim: &Claim) {
        let Some(connection) = self.members[rank].connection else { return };
        if claim.version == VERSION {
            self.send_on(connection, &self.welcome);
        } else {
            self.refuse(connection, rank, OTHER_RELEASE);
            self.mark_absent(
                rank,
                "the host runs another release of ibv_pingpong; upgrade all hosts",
            );
        }
    }

    fn challenge(&mut self, id: u64, claim: Claim) {
        let (Some((_, gate)), Some(connection)) = (&self.listener, self.connections.get_mut(&id))
        else {
            return;
        };
        let rank = claim.rank;
        match gate.challenge(claim) {
            Ok(applicant) => {
                let nonce = connection.applicant.insert(applicant).challenge;
                self.send_on(id, &FromHead::Challenge { nonce });
            }
            Err(reason) => self.refuse(id, rank, reason),
        }
    }

    fn admit(&mut self, id: u64, proof: &Proof) -> Result<()> {
        let applicant =
            self.connections.get_mut(&id).and_then(|connection| connection.applicant.take());
        let (Some((_, gate)), Some(applicant)) = (&self.listener, applicant) else {
            self.disconnect(id);
            return Ok(());
        };
        let rank = applicant.claim.rank;
        let Some(proof) = gate.verify(&applicant, proof) else {
            self.refuse(id, rank, OTHER_KEY);
            return Ok(());
        };
        if self.members[rank].connection.is_some() {
            self.cutoff.get_or_insert(Cutoff::JoinedTwice { host: rank });
            self.refuse(id, rank, "another process has already joined as this rank");
            return Ok(());
        }
        if self.members[rank].host.absent.is_some() {
            self.refuse(id, rank, "the head has already marked this rank as absent");
            return Ok(());
        }
        self.send_on(id, &FromHead::Admitted { proof });
        self.send_on(id, &self.welcome);
        self.connections.entry(id).and_modify(|connection| connection.rank = Some(rank));
        let name = escape(&applicant.claim.name);
        if self.members.iter().any(|other| other.connection.is_some() && other.host.name == name) {
            return Err(Error::rule(format!(
                "two ranks are on {name}; start one on each host, or give each a --name"
            )));
        }
        self.members[rank].connection = Some(id);
        self.members[rank].host.name = name;
        Ok(())
    }

    /// Returns the hosts once every rank is ready or absent, or once `should_continue` returns
    /// false. That callback receives the number of ranks that are ready or absent.
    pub fn wait_for_ranks(
        &mut self,
        wait: Duration,
        mut should_continue: impl FnMut(usize) -> bool,
    ) -> Result<Vec<Host>> {
        let is_settled =
            |member: &&Member| member.address.is_some() || member.host.absent.is_some();
        let deadline = self.running_time() + wait;
        let mut reason = "the rank had not started when the run ended early".into();
        loop {
            let settled = self.members.iter().filter(is_settled).count();
            if settled == self.members.len() || self.cutoff.is_some() || !should_continue(settled) {
                break;
            }
            if self.running_time() > deadline {
                reason = format!("the rank did not start within {} s", wait.as_secs_f64());
                break;
            }
            match self.recv_from_connections()? {
                Some((rank, FromRank::Ready { inventory, address, tcp_ports })) => {
                    let now_s = self.seconds_into_run();
                    let member = &mut self.members[rank];
                    if let Some(ssh) = &member.ssh {
                        ssh.discard_stderr();
                    }
                    member.host.inventory = inventory.sanitized();
                    member.address = Some((address, tcp_ports));
                    member.ready_at_s = now_s;
                }
                Some(message) if self.early_messages.len() < MAX_EARLY_MESSAGES => {
                    self.early_messages.push_back(message);
                }
                _ => {}
            }
        }
        for rank in 0..self.members.len() {
            if self.members[rank].address.is_none() {
                let refusal = self.refusals.get(&rank).map(|refusal| {
                    format!("{reason}; the head refused a connection for this rank: {refusal}")
                });
                self.mark_absent(rank, refusal.as_ref().unwrap_or(&reason));
            }
        }
        Ok(self.members.iter().map(|member| member.host.clone()).collect())
    }
}

impl Drop for Ranks {
    fn drop(&mut self) {
        for rank in 0..self.members.len() {
            self.send(rank, &FromHead::Dismissed {});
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
