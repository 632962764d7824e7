//! The head's connections to its ranks. They show which ranks have joined and which have left.

use super::admission::{Applicant, Gate, OTHER_KEY, OTHER_RELEASE};
use super::channel::{self, Claim, FromHead, FromRank, HEARTBEAT, Proof, RankSetup, VERSION};
use super::launcher::LauncherJob;
use super::rank::{spawn, system};
use super::secret::Secret;
use super::ssh::Ssh;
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
const SPARE_LINES: usize = 64;
const MAX_EARLY_NEWS: usize = 100_000;
const GLANCE: Duration = Duration::from_millis(50);

struct RankConnection {
    socket: Arc<Socket>,
    rank: Option<usize>,
    /// The caller's claim is kept here until the caller has answered the challenge.
    applicant: Option<Applicant>,
    last_heard: Instant,
}

#[derive(Default)]
pub struct Member {
    pub host: Host,
    line: Option<u64>,
    ssh: Option<Ssh>,
    /// The rank's IP address and its TCP port for each RDMA port, once the rank is ready.
    pub address: Option<(IpAddr, Vec<u16>)>,
    /// The time at which the rank became ready, in seconds since the start of the run.
    pub ready_at_s: f32,
}

pub struct Ranks {
    pub members: Vec<Member>,
    lines: BTreeMap<u64, RankConnection>,
    lines_made: u64,
    /// Only a launcher's head listens for ranks.
    listener: Option<(TcpListener, Gate)>,
    /// The last reason for refusing a caller that claimed each rank. It may explain an absent rank.
    refusals: BTreeMap<usize, &'static str>,
    events: mpsc::SyncSender<(u64, Option<FromRank>)>,
    inbox: mpsc::Receiver<(u64, Option<FromRank>)>,
    welcome: FromHead,
    timeout: Duration,
    last_beat: Instant,
    started: Instant,
    pub started_at: SystemTime,
    /// The total time and the longest single time for which the head did not run or did not listen.
    held_up: Duration,
    longest_hold_up: Duration,
    /// The reason why the run must end early, if any.
    pub cutoff: Option<Cutoff>,
    /// The messages that ranks sent about their ports while other ranks were still starting.
    early_news: VecDeque<(usize, FromRank)>,
}

impl Ranks {
    fn new(names: impl Iterator<Item = String>, setup: RankSetup) -> Self {
        os::allow_all_descriptors();
        let (events, inbox) = mpsc::sync_channel(256);
        Self {
            members: names
                .map(|name| Member { host: Host { name, ..Host::default() }, ..Member::default() })
                .collect(),
            lines: Default::default(),
            lines_made: 0,
            listener: None,
            refusals: BTreeMap::new(),
            events,
            inbox,
            timeout: setup.spec.timeout,
            welcome: FromHead::Welcome { run: os::random_bytes(), setup },
            last_beat: Instant::now(),
            started: Instant::now(),
            started_at: SystemTime::now(),
            held_up: Duration::ZERO,
            longest_hold_up: Duration::ZERO,
            cutoff: None,
            early_news: VecDeque::new(),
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
                Ssh::start(ssh, host, command).map_err(system(&format!("run {}", ssh[0])))?;
            ranks.members[rank].ssh = Some(child);
            ranks.members[rank].line =
                Some(ranks.add_line(OwnedFd::from(socket).into(), Some(rank))?);
        }
        Ok(ranks)
    }

    fn add_line(&mut self, socket: Socket, rank: Option<usize>) -> Result<u64> {
        self.lines_made += 1;
        let id = self.lines_made;
        let socket = Arc::new(socket);
        let events = self.events.clone();
        let _ = socket.set_write_timeout(Some(HEARTBEAT));
        let line = RankConnection {
            socket: socket.clone(),
            rank,
            applicant: None,
            last_heard: Instant::now(),
        };
        spawn(move || {
            let mut input = BufReader::new(&*socket);
            while let Some(message) = channel::recv(&mut input) {
                let _ = events.send((id, Some(message)));
            }
            let _ = events.send((id, None));
        })?;
        self.lines.insert(id, line);
        Ok(id)
    }

    fn hang_up(&mut self, line: u64) {
        if let Some(line) = self.lines.remove(&line) {
            let _ = line.socket.shutdown(Shutdown::Both);
        }
    }

    /// Sends a message to a rank, unless the rank is absent.
    pub fn send(&mut self, rank: usize, message: &FromHead) {
        let Some(line) = self.members[rank].line.and_then(|id| self.lines.get(&id)) else { return };
        // After a failed write, the reader thread delivers the earlier messages and then the end of
        // the connection.
        if channel::write_line(&*line.socket, message).is_err() {
            let _ = line.socket.shutdown(Shutdown::Write);
        }
    }

    /// Disconnects a rank and leaves it out of the rest of the run.
    pub fn lose(&mut self, rank: usize, reason: &str) {
        if let Some(line) = self.members[rank].line.take() {
            self.hang_up(line);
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
        let reason = match member.ssh.take().and_then(Ssh::last_words) {
            Some(stderr) => format!("{what}; the last line on stderr was \"{stderr}\""),
            None => what.into(),
        };
        self.lose(rank, &reason);
    }

    pub fn seconds_into_run(&self) -> f32 {
        self.started.elapsed().as_secs_f32()
    }

    /// Returns the time on a clock for deadlines, which stops while the head is stalled.
    pub fn time_awake(&self) -> Duration {
        self.started.elapsed().saturating_sub(self.held_up + self.hold_up())
    }

    /// Returns the time since the head's last heartbeat if that heartbeat is overdue, or else zero.
    fn hold_up(&self) -> Duration {
        let gap = self.last_beat.elapsed();
        if gap > 2 * HEARTBEAT { gap } else { Duration::ZERO }
    }

    /// Waits briefly for a rank's message, and meanwhile tracks which ranks are present.
    pub fn recv(&mut self) -> Result<Option<(usize, FromRank)>> {
        match self.early_news.pop_front() {
            Some(news) => Ok(Some(news)),
            None => self.recv_lines(),
        }
    }

    fn recv_lines(&mut self) -> Result<Option<(usize, FromRank)>> {
        self.take_calls();
        let event = self.inbox.recv_timeout(GLANCE).ok();
        if self.last_beat.elapsed() >= HEARTBEAT {
            self.beat();
        }
        let Some((id, message)) = event else { return Ok(None) };
        let Some(line) = self.lines.get_mut(&id) else { return Ok(None) };
        line.last_heard = Instant::now();
        match (line.rank, message) {
            (None, Some(FromRank::Join(claim))) if line.applicant.is_none() => {
                self.challenge(id, claim);
            }
            (None, Some(FromRank::Prove { proof })) => self.admit(id, &proof)?,
            (Some(rank), Some(FromRank::Join(claim))) => self.welcome_through_ssh(rank, &claim),
            (Some(host), Some(FromRank::GaveUp {})) => {
                let held_up = self.longest_hold_up;
                self.cutoff.get_or_insert(Cutoff::HeadUnheard { host, held_up });
                self.hang_up(id);
            }
            (Some(_), Some(FromRank::Alive {})) => {}
            (Some(rank), Some(message)) => return Ok(Some((rank, message))),
            (Some(rank), None) => self.mark_lost(rank),
            (None, _) => self.hang_up(id),
        }
        Ok(None)
    }

    fn beat(&mut self) {
        // A stalled head has not read its messages, so that time does not count against the ranks.
        let hold_up = self.hold_up();
        self.held_up += hold_up;
        self.longest_hold_up = self.longest_hold_up.max(hold_up);
        self.last_beat = Instant::now();
        for rank in 0..self.members.len() {
            let is_ready = self.members[rank].address.is_some();
            let Some(line) = self.members[rank].line.and_then(|line| self.lines.get_mut(&line))
            else {
                continue;
            };
            if !hold_up.is_zero() {
                line.last_heard = Instant::now();
            }
            if is_ready && line.last_heard.elapsed() > self.timeout + 2 * HEARTBEAT {
                self.lose(rank, "the rank stopped responding; check the host, or raise --timeout");
            } else {
                self.send(rank, &FromHead::Alive {});
            }
        }
    }

    fn take_calls(&mut self) {
        for _ in 0..SPARE_LINES {
            let Some((listener, _)) = &self.listener else { return };
            let Ok((stream, _)) = listener.accept() else { return };
            let _ = stream.set_nodelay(true);
            if self.lines.len() >= self.members.len() + SPARE_LINES {
                let oldest =
                    self.lines.iter().find(|(_, line)| line.rank.is_none()).map(|(&id, _)| id);
                if let Some(id) = oldest {
                    self.hang_up(id);
                }
            }
            // An error is ignored, so that an unknown caller cannot end the run. A real rank calls
            // again.
            let _ = self.add_line(stream.into(), None);
        }
    }

    fn write_line(&self, line: u64, message: &FromHead) {
        if let Some(line) = self.lines.get(&line) {
            let _ = channel::write_line(&*line.socket, message);
        }
    }

    fn refuse(&mut self, line: u64, rank: usize, reason: &'static str) {
        self.write_line(line, &FromHead::Refused { reason: reason.into() });
        self.hang_up(line);
        if rank < self.members.len() {
            self.refusals.insert(rank, reason);
        }
    }

    fn welcome_through_ssh(&mut self, rank: usize, claim: &Claim) {
        let Some(line) = self.members[rank].line else { return };
        if claim.version == VERSION {
            self.write_line(line, &self.welcome);
        } else {
            self.refuse(line, rank, OTHER_RELEASE);
            self.lose(rank, "the host runs another release of ibv_pingpong; upgrade all hosts");
        }
    }

    fn challenge(&mut self, id: u64, claim: Claim) {
        let (Some((_, gate)), Some(line)) = (&self.listener, self.lines.get_mut(&id)) else {
            return;
        };
        let rank = claim.rank;
        match gate.challenge(claim) {
            Ok(applicant) => {
                let nonce = line.applicant.insert(applicant).challenge;
                self.write_line(id, &FromHead::Challenge { nonce });
            }
            Err(reason) => self.refuse(id, rank, reason),
        }
    }

    fn admit(&mut self, id: u64, proof: &Proof) -> Result<()> {
        let applicant = self.lines.get_mut(&id).and_then(|line| line.applicant.take());
        let (Some((_, gate)), Some(applicant)) = (&self.listener, applicant) else {
            self.hang_up(id);
            return Ok(());
        };
        let rank = applicant.claim.rank;
        let Some(proof) = gate.verify(&applicant, proof) else {
            self.refuse(id, rank, OTHER_KEY);
            return Ok(());
        };
        if self.members[rank].line.is_some() {
            self.cutoff.get_or_insert(Cutoff::JoinedTwice { host: rank });
            self.refuse(id, rank, "another process has already joined as this rank");
            return Ok(());
        }
        if self.members[rank].host.absent.is_some() {
            self.refuse(id, rank, "the head has already marked this rank as absent");
            return Ok(());
        }
        self.write_line(id, &FromHead::Admitted { proof });
        self.write_line(id, &self.welcome);
        self.lines.entry(id).and_modify(|line| line.rank = Some(rank));
        let name = escape(&applicant.claim.name);
        if self.members.iter().any(|other| other.line.is_some() && other.host.name == name) {
            return Err(Error::rule(format!(
                "two ranks are on {name}; start one on each host, or give each a --name"
            )));
        }
        self.members[rank].line = Some(id);
        self.members[rank].host.name = name;
        Ok(())
    }

    /// Returns the hosts once every rank is ready or absent, or once `go_on` returns false. `go_on`
    /// receives the number of ranks that are ready or absent.
    pub fn wait_for_ranks(
        &mut self,
        wait: Duration,
        mut go_on: impl FnMut(usize) -> bool,
    ) -> Result<Vec<Host>> {
        let is_settled =
            |member: &&Member| member.address.is_some() || member.host.absent.is_some();
        let deadline = self.time_awake() + wait;
        let mut reason = "the rank had not started when the run ended early".into();
        loop {
            let settled = self.members.iter().filter(is_settled).count();
            if settled == self.members.len() || self.cutoff.is_some() || !go_on(settled) {
                break;
            }
            if self.time_awake() > deadline {
                reason = format!("the rank did not start within {} s", wait.as_secs_f64());
                break;
            }
            match self.recv_lines()? {
                Some((rank, FromRank::Ready { inventory, address, tcp_ports })) => {
                    let now_s = self.seconds_into_run();
                    let member = &mut self.members[rank];
                    if let Some(ssh) = &member.ssh {
                        ssh.forget_words();
                    }
                    member.host.inventory = inventory.tamed();
                    member.address = Some((address, tcp_ports));
                    member.ready_at_s = now_s;
                }
                Some(news) if self.early_news.len() < MAX_EARLY_NEWS => {
                    self.early_news.push_back(news);
                }
                _ => {}
            }
        }
        for rank in 0..self.members.len() {
            if self.members[rank].address.is_none() {
                let refusal = self.refusals.get(&rank).map(|refusal| {
                    format!("{reason}; the head refused a connection for this rank: {refusal}")
                });
                self.lose(rank, refusal.as_ref().unwrap_or(&reason));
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
        self.lines.retain(|_, line| line.rank.is_some());
        while !self.lines.is_empty() && started.elapsed() < 2 * HEARTBEAT {
            if let Ok((id, None)) = self.inbox.recv_timeout(GLANCE) {
                self.lines.remove(&id);
            }
        }
    }
}
