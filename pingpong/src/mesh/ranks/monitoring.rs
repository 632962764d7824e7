//! Keeps the ranks probing the monitored links, and collects what has arrived. It never waits for a
//! rank, because one host must not blind the monitor to the others.

use super::channel::{FromHead, FromRank, LinkArrivals, LinkError};
use super::dispatch::Dispatcher;
use super::job::{EndAnswer, Job};
use crate::diagnosis::Counters;
use crate::measure::LinkWork;
use crate::mesh::fabric::Fabric;
use crate::mesh::measurement::LinkOutcome;
use crate::mesh::monitor::{MonitoredLink, Window};
use crate::mesh::run::Cutoff;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

pub struct Monitoring {
    /// The job of each monitored link, while it has one.
    jobs: Vec<Option<LinkJob>>,
    positions: HashMap<u64, usize>,
    /// By this time, a job that says nothing has ended at both its ends.
    patience: Duration,
    /// Why links could not be probed, since the last time that someone has taken these.
    pub failures: Vec<String>,
}

struct LinkJob {
    job: Job,
    has_reported: bool,
    last_heard: Duration,
}

impl Monitoring {
    /// `timeout` is that of the ranks.
    pub fn new(links: usize, timeout: Duration) -> Self {
        let jobs = (0..links).map(|_| None).collect();
        Self {
            jobs,
            positions: HashMap::new(),
            patience: timeout.saturating_mul(3),
            failures: Vec::new(),
        }
    }

    /// Starts each link that can be probed and has no job.
    pub fn start_links(
        &mut self,
        dispatcher: &mut Dispatcher,
        fabric: &Fabric,
        links: &[MonitoredLink],
    ) {
        let now = dispatcher.ranks.running_time();
        for slot in &mut self.jobs {
            let is_over = |own: &mut LinkJob| {
                now.saturating_sub(own.last_heard) > self.patience
                    || own.job.ends.iter().any(|&end| fabric.host_of(end).absent.is_some())
            };
            if let Some(over) = slot.take_if(is_over) {
                self.positions.remove(&over.job.ticket);
            }
        }
        // A port that still waits for some callers would turn new ones away.
        let mut is_meeting = vec![false; fabric.ports.len()];
        for end in
            self.jobs.iter().flatten().filter(|own| !own.has_reported).flat_map(|own| own.job.ends)
        {
            is_meeting[end as usize] = true;
        }
        let mut of_ports = BTreeMap::<_, Vec<_>>::new();
        for (position, &MonitoredLink { ends, flows, copies, .. }) in links.iter().enumerate() {
            let is_free = ends.iter().all(|&end| !is_meeting[end as usize]);
            if self.jobs[position].is_some() || !is_free || !fabric.are_usable(ends) {
                continue;
            }
            let (job, commands) =
                dispatcher.new_job(fabric, ends, [LinkWork::Monitor { flows, copies }; 2]);
            for (end, command) in commands {
                of_ports.entry((fabric.port(end).host, command.port)).or_default().push(command);
            }
            self.positions.insert(job.ticket, position);
            self.jobs[position] = Some(LinkJob { job, has_reported: false, last_heard: now });
        }
        for ((rank, port), links) in of_ports {
            dispatcher.ranks.send(rank, &FromHead::Monitor { port, links });
        }
    }

    /// Takes the ranks' messages until `until_s` seconds into the run.
    pub fn listen(
        &mut self,
        dispatcher: &mut Dispatcher,
        fabric: &mut Fabric,
        window: &mut Window,
        until_s: f64,
    ) -> Result<(), Cutoff> {
        while dispatcher.ranks.seconds_into_run() < until_s {
            match dispatcher.recv(fabric)? {
                Some((rank, FromRank::Arrived(all))) => {
                    for LinkArrivals { ticket, counts } in all {
                        let Some((position, end)) = self.end_of(fabric, ticket, rank) else {
                            continue;
                        };
                        let Some(own) = &mut self.jobs[position] else { continue };
                        own.has_reported = true;
                        own.last_heard = dispatcher.ranks.running_time();
                        if fabric.are_usable(own.job.ends) {
                            window.add(
                                position,
                                1 - end,
                                dispatcher.ranks.seconds_into_run(),
                                &counts,
                            );
                        }
                    }
                }
                Some((rank, FromRank::Done { ticket, result, .. })) => {
                    self.end_job(dispatcher, fabric, ticket, rank, result.err());
                }
                _ => {}
            }
        }
        dispatcher.update_absent_hosts(fabric);
        Ok(())
    }

    /// Returns the position of the ticket's link, and which of its ends is the rank's.
    fn end_of(&self, fabric: &Fabric, ticket: u64, rank: usize) -> Option<(usize, usize)> {
        let position = *self.positions.get(&ticket)?;
        let ends = self.jobs[position].as_ref()?.job.ends;
        Some((position, ends.iter().position(|&end| fabric.port(end).host == rank)?))
    }

    fn end_job(
        &mut self,
        dispatcher: &mut Dispatcher,
        fabric: &Fabric,
        ticket: u64,
        rank: usize,
        error: Option<LinkError>,
    ) {
        let Some((position, _)) = self.end_of(fabric, ticket, rank) else { return };
        let Some(LinkJob { mut job, has_reported, .. }) = self.jobs[position].take() else {
            return;
        };
        self.positions.remove(&ticket);
        let (Some(error), false) = (error, has_reported) else { return };
        let has_a_reason = !matches!(error, LinkError::PeerLeft);
        dispatcher.record_answer(
            fabric,
            &mut job,
            rank,
            EndAnswer { result: Err(error), grown: Counters::new() },
        );
        if let (true, LinkOutcome::Failed(reason)) =
            (has_a_reason, job.outcome(dispatcher.ranks, fabric, 0.0))
        {
            self.failures.push(reason);
        }
    }

    pub fn stop(dispatcher: &mut Dispatcher) {
        let last_ticket = dispatcher.ranks.last_ticket;
        for rank in 0..dispatcher.ranks.members.len() {
            dispatcher.ranks.send(rank, &FromHead::EndMonitoring { last_ticket });
        }
    }
}
