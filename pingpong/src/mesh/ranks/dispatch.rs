//! Has the ranks test one round, and records what they report about their ports.

use super::channel::{Command, FromHead, FromRank, LinkError};
use super::head::Ranks;
use super::job::{EndAnswer, Job, tcp_address};
use crate::causes::flows::{FlowRange, HopAnswers};
use crate::diagnosis::Counters;
use crate::measure::{LinkWork, Services, StreamKind, qps_to_fill, threads_to_verify};
use crate::mesh::fabric::Fabric;
use crate::mesh::history::{Change, ChangeKind};
use crate::mesh::infer::doubts::WatchRequest;
use crate::mesh::load::pass::{LoadOutcome, LoadStream, StreamFigures};
use crate::mesh::measurement::LinkOutcome;
use crate::mesh::outages;
use crate::mesh::run::{Cutoff, FlowPair, RunPhase, Tester};
use crate::mesh::schedule::{PortId, PortPair};
use crate::probe::FlowResults;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

pub struct Dispatcher<'run> {
    pub ranks: &'run mut Ranks,
    /// A round that takes longer has hung.
    limit: Duration,
    cancel: &'run AtomicBool,
    observer: &'run mut dyn RunObserver,
    /// The id of each port, by its host and its index in that host's inventory.
    ports: HashMap<(usize, usize), PortId>,
}

/// Someone who follows a run as it goes.
pub trait RunObserver {
    fn progress(&mut self, phase: RunPhase, done: usize, total: usize);
    fn change(&mut self, _fabric: &Fabric, _change: &Change) {}
}

impl<'run> Dispatcher<'run> {
    pub fn new(
        ranks: &'run mut Ranks,
        fabric: &Fabric,
        limit: Duration,
        cancel: &'run AtomicBool,
        observer: &'run mut dyn RunObserver,
    ) -> Self {
        let numbered = fabric.ports.iter().zip(0..);
        let ports = numbered.filter_map(|(port, id)| Some(((port.host, port.position?), id)));
        Self { ranks, limit, cancel, observer, ports: ports.collect() }
    }

    /// Returns the job, and the command for each of its ends. The callee's comes first.
    pub(super) fn new_job(
        &mut self,
        fabric: &Fabric,
        ends: PortPair,
        work: [LinkWork; 2],
    ) -> (Job, [(PortId, Command); 2]) {
        // A rank on the head's host may only know its loopback address, so that rank must be the
        // caller.
        let is_local = |address: SocketAddr| address.ip().is_loopback();
        let caller =
            if tcp_address(self.ranks, fabric, ends[1]).is_some_and(is_local) { 1 } else { 0 };
        let callee = ends[1 - caller];
        self.ranks.last_ticket += 1;
        let ticket = self.ranks.last_ticket;
        let facts = || ends.iter().filter_map(|&end| fabric.facts(end));
        let mut transports = facts().filter_map(|port| port.reliable);
        let reliable = transports.find(|&one| facts().all(|port| port.reliable == Some(one)));
        let services = Services {
            reliable,
            writes: reliable.is_some() && facts().all(|port| port.writes),
            ud: facts().all(|port| port.ud),
            qps: facts()
                .map(|port| qps_to_fill(port.bond_members, port.gbit_per_s))
                .max()
                .unwrap_or(1),
            threads: threads_of(fabric, ends[0]).min(threads_of(fabric, ends[1])),
        };
        let commands = [(1 - caller, None), (caller, tcp_address(self.ranks, fabric, callee))].map(
            |(side, call)| {
                let port = fabric.port(ends[side]).position.unwrap_or_default();
                (ends[side], Command { ticket, port, call, services, work: work[side] })
            },
        );
        (Job { ticket, ends, caller, answers: [None, None] }, commands)
    }

    /// Waits briefly for a message, and records in the fabric what the message says about a port.
    pub(super) fn recv(
        &mut self,
        fabric: &mut Fabric,
    ) -> Result<Option<(usize, FromRank)>, Cutoff> {
        let received = self.ranks.recv();
        // A launcher signals every rank, so a rank that has exited by now is not at fault.
        if self.cancel.load(Relaxed) {
            return Err(Cutoff::Interrupted);
        }
        if let Some(cutoff) = self.ranks.cutoff {
            return Err(cutoff);
        }
        let Ok(Some((rank, message))) = received else { return Ok(None) };
        let id = |position: &usize| self.ports.get(&(rank, *position)).copied();
        match &message {
            FromRank::Counted { port, grown, .. } => {
                if let Some(id) = id(port) {
                    self.record_counters(fabric, id, grown, false);
                }
            }
            FromRank::PortChanged { port, at_s, facts } => {
                if let Some(id) = id(port) {
                    let at_s = self.ranks.members[rank].ready_at_s + at_s;
                    fabric.change_port(id, at_s.min(self.ranks.seconds_into_run()), facts);
                    self.tell_changes(fabric);
                }
            }
            _ => {}
        }
        Ok(Some((rank, message)))
    }

    fn record_counters(&self, fabric: &mut Fabric, port: PortId, grown: &Counters, is_down: bool) {
        let times_before = fabric.port(port).history.times_down();
        fabric.add_counters(port, grown);
        let history = &mut fabric.ports[port as usize].history;
        history.was_found_down |= is_down;
        history.note_reading(times_before, self.ranks.seconds_into_run());
    }

    /// Returns the hosts that have become absent since the last call.
    pub(super) fn update_absent_hosts(&mut self, fabric: &mut Fabric) -> Vec<usize> {
        let mut gone = Vec::new();
        for (rank, (host, member)) in fabric.hosts.iter_mut().zip(&self.ranks.members).enumerate() {
            if host.absent.is_none() && member.host.absent.is_some() {
                host.absent = member.host.absent.clone();
                gone.push(rank);
            }
        }
        let at_s = self.ranks.seconds_into_run();
        fabric
            .changes
            .extend(gone.iter().map(|&host| Change { at_s, kind: ChangeKind::HostLeft(host) }));
        self.tell_changes(fabric);
        gone
    }

    pub fn tell_changes(&mut self, fabric: &mut Fabric) {
        for change in std::mem::take(&mut fabric.changes) {
            self.observer.change(fabric, &change);
        }
    }

    /// Records `rank`'s answer, if the job is still waiting for one. Returns whether it was.
    pub(super) fn record_answer(
        &mut self,
        fabric: &Fabric,
        job: &mut Job,
        rank: usize,
        answer: EndAnswer,
    ) -> bool {
        let Some(end) = job.awaited_ends().find(|&end| fabric.port(job.ends[end]).host == rank)
        else {
            return false;
        };
        let callee = fabric.port(job.ends[1 - job.caller]);
        if end == job.caller && answer.result.is_err() {
            if let Some(port) = callee.position {
                self.ranks.send(callee.host, &FromHead::Withdraw { ticket: job.ticket, port });
            }
        }
        job.answers[end] = Some(answer);
        true
    }

    /// Starts all the work at once, and waits for its answers.
    fn run_jobs(
        &mut self,
        fabric: &mut Fabric,
        work: Vec<(PortPair, [LinkWork; 2])>,
    ) -> Result<Vec<Job>, Cutoff> {
        let mut jobs = Vec::new();
        for (ends, work) in work {
            let (job, commands) = self.new_job(fabric, ends, work);
            for (end, command) in commands {
                self.ranks.send(fabric.port(end).host, &FromHead::TestLink(command));
            }
            jobs.push(job);
        }
        self.await_answers(fabric, jobs)
    }

    /// Gives each port its streams, and starts them all once every port is ready.
    fn start_load(
        &mut self,
        fabric: &mut Fabric,
        streams: &[LoadStream],
    ) -> Result<Vec<Job>, Cutoff> {
        let mut sent = HashMap::<_, usize>::new();
        for stream in streams.iter().filter(|stream| !stream.is_bystander) {
            *sent.entry(stream.ends[0]).or_default() += 1;
        }
        let mut jobs = Vec::new();
        let mut of_ports = BTreeMap::<_, Vec<_>>::new();
        for &LoadStream { ends, flow, is_bystander } in streams {
            let kind = match sent.get(&ends[0]) {
                _ if is_bystander => StreamKind::RoundTrips,
                Some(1) => StreamKind::Writes,
                _ => StreamKind::SharedWrites,
            };
            let (job, commands) = self.new_job(
                fabric,
                ends,
                [true, false].map(|sends| LinkWork::Stream { flow, sends, kind }),
            );
            for (end, command) in commands {
                of_ports.entry((fabric.port(end).host, command.port)).or_default().push(command);
            }
            jobs.push(job);
        }
        let ports: BTreeSet<_> = of_ports.keys().copied().collect();
        for ((rank, port), streams) in of_ports {
            self.ranks.send(rank, &FromHead::Load { port, streams });
        }
        self.await_ports(fabric, ports.clone(), |message| match *message {
            FromRank::Prepared { port } => Some(port),
            _ => None,
        })?;
        for (rank, port) in ports {
            self.ranks.send(rank, &FromHead::Go { port });
        }
        Ok(jobs)
    }

    /// Waits until each of the `awaited` ranks has sent a message in which `port_of` finds that port.
    fn await_ports(
        &mut self,
        fabric: &mut Fabric,
        mut awaited: BTreeSet<(usize, usize)>,
        port_of: impl Fn(&FromRank) -> Option<usize>,
    ) -> Result<(), Cutoff> {
        let deadline = self.ranks.running_time().saturating_add(self.limit);
        awaited.retain(|&(rank, _)| fabric.hosts[rank].absent.is_none());
        while !awaited.is_empty() {
            let received = self.recv(fabric)?;
            if let Some(answer) =
                received.and_then(|(rank, message)| Some((rank, port_of(&message)?)))
            {
                awaited.remove(&answer);
                continue;
            }
            if self.ranks.running_time() > deadline {
                for &(rank, _) in &awaited {
                    self.ranks.mark_absent(rank, "the rank hung during the run");
                }
            }
            for gone in self.update_absent_hosts(fabric) {
                awaited.retain(|&(rank, _)| rank != gone);
            }
        }
        Ok(())
    }

    fn await_counters(&mut self, fabric: &mut Fabric) -> Result<(), Cutoff> {
        for rank in 0..fabric.hosts.len() {
            self.ranks.send(rank, &FromHead::ReadCounters {});
        }
        self.await_ports(fabric, self.ports.keys().copied().collect(), |message| match *message {
            FromRank::Counted { port, asked: true, .. } => Some(port),
            _ => None,
        })
    }

    fn await_answers(
        &mut self,
        fabric: &mut Fabric,
        mut jobs: Vec<Job>,
    ) -> Result<Vec<Job>, Cutoff> {
        let first_ticket = jobs.first().map_or(0, |job| job.ticket);
        let deadline = self.ranks.running_time().saturating_add(self.limit);
        let mut gone: Vec<_> =
            (0..fabric.hosts.len()).filter(|&rank| fabric.hosts[rank].absent.is_some()).collect();
        let mut waiting = 2 * jobs.len();
        while waiting > 0 {
            if let Some((rank, FromRank::Done { ticket, result, grown })) = self.recv(fabric)? {
                if let Some(job) = jobs.get_mut(ticket.wrapping_sub(first_ticket) as usize) {
                    if self.record_answer(fabric, job, rank, EndAnswer { result, grown }) {
                        waiting -= 1;
                    }
                }
                continue;
            }
            if self.ranks.running_time() > deadline {
                for job in &jobs {
                    for end in job.awaited_ends() {
                        self.ranks.mark_absent(
                            fabric.port(job.ends[end]).host,
                            "the rank hung during the run",
                        );
                    }
                }
            }
            gone.extend(self.update_absent_hosts(fabric));
            for rank in gone.drain(..) {
                for job in &mut jobs {
                    while self.record_answer(fabric, job, rank, EndAnswer::none()) {
                        waiting -= 1;
                    }
                }
            }
        }
        for Job { ends, answers, .. } in &jobs {
            for (&end, answer) in ends.iter().zip(answers) {
                let Some(answer) = answer else { continue };
                let is_down = matches!(answer.result, Err(LinkError::Down));
                self.record_counters(fabric, end, &answer.grown, is_down);
            }
        }
        Ok(jobs)
    }
}

/// A software device needs the spare cores itself.
fn threads_of(fabric: &Fabric, port: PortId) -> u32 {
    match fabric.capacity(port) {
        Some(mbit_per_s) if fabric.is_hardware(port) => threads_to_verify(
            f64::from(mbit_per_s) / 1e3,
            fabric.host_of(port).inventory.cores_of_a_port,
        ),
        _ => 1,
    }
}

impl Tester for Dispatcher<'_> {
    fn test(
        &mut self,
        fabric: &mut Fabric,
        pairs: &[FlowPair],
        diagnose: bool,
    ) -> Result<Vec<LinkOutcome>, Cutoff> {
        let started_s = self.seconds_into_run();
        let work =
            |&FlowPair { ends, flow }: &FlowPair| (ends, [LinkWork::Test { flow, diagnose }; 2]);
        let jobs = self.run_jobs(fabric, pairs.iter().map(work).collect())?;
        Ok(jobs.into_iter().map(|job| job.outcome(self.ranks, fabric, started_s)).collect())
    }

    fn write_from_gpus(
        &mut self,
        fabric: &mut Fabric,
        pairs: &[FlowPair],
    ) -> Result<Vec<LinkOutcome>, Cutoff> {
        let started_s = self.seconds_into_run();
        let work = |&FlowPair { ends, flow }: &FlowPair| {
            (ends, [true, false].map(|on_gpu| LinkWork::Writes { flow, on_gpu }))
        };
        let jobs = self.run_jobs(fabric, pairs.iter().map(work).collect())?;
        Ok(jobs.into_iter().map(|job| job.outcome(self.ranks, fabric, started_s)).collect())
    }

    fn explore(
        &mut self,
        fabric: &mut Fabric,
        pairs: &[(PortPair, FlowRange)],
    ) -> Result<Vec<FlowResults>, Cutoff> {
        let work = pairs.iter().map(|&(ends, flows)| (ends, [LinkWork::Explore(flows); 2]));
        let flows = |answer: Option<EndAnswer>| Some(answer?.result.ok()?.flows);
        let results = |job: Job| job.answers.map(|answer| flows(answer).unwrap_or_default());
        Ok(self.run_jobs(fabric, work.collect())?.into_iter().map(results).collect())
    }

    fn watch(
        &mut self,
        fabric: &mut Fabric,
        requests: &[WatchRequest],
    ) -> Result<Vec<[HopAnswers; 2]>, Cutoff> {
        let work = |&WatchRequest { ends, watches, load, .. }: &WatchRequest| {
            (ends, watches.map(|watch| LinkWork::Watch { watch, load }))
        };
        let answers = |answer: Option<EndAnswer>| Some(answer?.result.ok()?.hop_answers);
        let results = |job: Job| job.answers.map(|answer| answers(answer).unwrap_or_default());
        Ok(self
            .run_jobs(fabric, requests.iter().map(work).collect())?
            .into_iter()
            .map(results)
            .collect())
    }

    fn read_counters(&mut self, fabric: &mut Fabric) -> Result<(), Cutoff> {
        loop {
            self.await_counters(fabric)?;
            // Until the other ports are heard from, a switch's outage looks like one port's.
            let until_s = outages::all_settle_at_s(fabric);
            if self.ranks.seconds_into_run() >= until_s {
                return Ok(());
            }
            while self.ranks.seconds_into_run() < until_s {
                self.recv(fabric)?;
            }
        }
    }

    fn load(&mut self, fabric: &mut Fabric, streams: &[LoadStream]) -> Result<LoadOutcome, Cutoff> {
        let jobs = self.start_load(fabric, streams)?;
        let mut outcome = LoadOutcome::default();
        for job in self.await_answers(fabric, jobs)? {
            for (&end, answer) in job.ends.iter().zip(&job.answers) {
                let grown = answer.iter().flat_map(|answer| answer.grown.clone());
                outcome.grown.entry(end).or_default().extend(grown);
            }
            outcome.streams.push(match job.outcome(self.ranks, fabric, 0.0) {
                LinkOutcome::Measured(found) if found.test.obstacle.is_none() => {
                    Ok(found.stream_figures())
                }
                LinkOutcome::Measured(_) => Err("the traffic has stopped".into()),
                LinkOutcome::Failed(reason) => Err(reason),
                LinkOutcome::Skipped => Ok(StreamFigures::default()),
            });
        }
        Ok(outcome)
    }

    fn seconds_into_run(&self) -> f32 {
        self.ranks.seconds_into_run() as f32
    }

    fn progress(&mut self, stage: RunPhase, done: usize, total: usize) {
        self.observer.progress(stage, done, total);
    }
}
