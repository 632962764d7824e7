//! The completion loop and the closing handshake, which every workload shares.
//!
//! While completions keep coming, the loop allocates nothing, reads no clock and makes no system
//! call of its own, except at a meter's tick.

use super::intervals::Interval;
use super::presence::{Corroboration, Heartbeat};
use super::stall::{PacketWatch, StallClock};
use super::workload::{Phase, Workload};
use crate::diagnosis::{Error, Finding, Flaw, Kind, Result};
use crate::peer::{Counts, Message, Peer};
use crate::stall_limit::StallLimit;
use crate::verbs::{Completion, Poller, Woken};
use std::time::{Duration, Instant};

/// How long a poller stays idle before each check of the peer and the device.
const CHECK_INTERVAL: Duration = Duration::from_millis(20);
const LONGEST_SLEEP: Duration = Duration::from_millis(500);
/// How long to wait once there is good reason to think that nothing more will come.
const DOUBTFUL_LIMIT: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(100);
/// The most polls in a turn, while each brings completions and the workload only tops up.
const POLLS_IN_A_TURN: u32 = 64;

/// The caller that waits for a measurement, receives its progress and may cancel it.
pub trait Supervisor {
    /// Returns whether the run should end as soon as it can do so with results.
    fn has_cancelled(&self) -> bool;
    /// Reports that `count` messages or round trips have been measured in `elapsed`.
    fn progress(&mut self, count: u64, elapsed: Duration);
    /// Returns how often to report an interval, if at all.
    fn interval_length(&self) -> Option<Duration> {
        None
    }
    fn interval(&mut self, _interval: Interval) {}
    /// Reports that the QPs are connected, and that the first request comes next.
    fn traffic_begins(&mut self) {}
    fn traffic_has_ended(&mut self) {}
}

/// The supervisor of a run that nobody waits for.
impl Supervisor for () {
    fn has_cancelled(&self) -> bool {
        false
    }

    fn progress(&mut self, _: u64, _: Duration) {}
}

#[derive(Default)]
pub struct Driver<'run> {
    peer: Option<&'run mut dyn Peer>,
    pub supervisor: Option<&'run mut dyn Supervisor>,
    limit: StallLimit,
    stall: StallClock,
    /// How often a heartbeat or a PSN has shown progress that no completion shows.
    indirect_progress: u64,
    packets: Option<PacketWatch>,
    heartbeat: Heartbeat,
    /// How many of the peer's `alive` messages have been checked for progress.
    heartbeats_checked: u64,
    corroboration: Option<Corroboration>,
    started: Option<Instant>,
    next_tick: Option<Instant>,
    asked_to_stop: bool,
    done_at: Option<Instant>,
    sent_finished: bool,
    pub peer_counts: Option<Counts>,
}

impl<'run> Driver<'run> {
    pub fn new(peer: Option<&'run mut impl Peer>, limit: StallLimit) -> Self {
        Self { peer: peer.map(|peer| peer as _), limit, ..Self::default() }
    }

    pub fn supervised(
        peer: &'run mut dyn Peer,
        supervisor: &'run mut dyn Supervisor,
        limit: StallLimit,
    ) -> Self {
        Self { peer: Some(peer), supervisor: Some(supervisor), limit, ..Self::default() }
    }

    /// Shortens the stall limit, for a run whose settings make a stall likely.
    pub fn shorten_stall_limit(&mut self) {
        self.limit = self.limit.map(|limit| limit.min(DOUBTFUL_LIMIT.max(limit / 10)));
    }

    /// Counts the packets of an unfinished message as progress.
    pub fn follow_packets(&mut self) {
        self.packets = Some(PacketWatch::default());
    }

    /// Trusts the peer's heartbeats only while its packets are at most `patience` apart.
    pub fn require_packets_within(&mut self, patience: Duration) {
        self.corroboration = Some(Corroboration::new(patience));
    }

    /// Returns the time from just after the first sends to the end of this side's own work, or
    /// `None` if that work has not ended.
    pub fn elapsed(&self) -> Option<Duration> {
        self.done_at.zip(self.started).map(|(done, started)| done - started)
    }

    #[inline(never)]
    pub fn run(&mut self, workload: &mut impl Workload, queues: &mut impl Poller) -> Result<()> {
        self.start(workload, queues)?;
        while self.turn(workload, queues)? {}
        Ok(())
    }

    pub fn start(&mut self, workload: &mut impl Workload, queues: &mut impl Poller) -> Result<()> {
        workload.start(queues)?;
        self.started = Some(queues.now());
        self.next_tick = self.started.map(|now| now + TICK);
        Ok(())
    }

    /// Polls, or waits once. Returns whether the run goes on.
    #[inline(always)]
    pub fn turn<W: Workload>(
        &mut self,
        workload: &mut W,
        queues: &mut impl Poller,
    ) -> Result<bool> {
        workload.advance(queues)?;
        if !W::LEAN {
            self.supervise(workload, queues)?;
        }
        let phase = workload.phase(self.peer_counts.as_ref());
        if phase != Phase::Working {
            if self.close(workload, phase, queues.now()) {
                return Ok(false);
            } else if phase == Phase::Over {
                self.await_peer(queues)?;
                return Ok(true);
            }
        }
        let mut polled = queues.poll_until(|queues| workload.has_news(queues))?;
        if polled == 0 && !workload.has_news(queues) {
            self.idle(workload, queues)?;
            return Ok(true);
        }
        let mut polls_left = POLLS_IN_A_TURN;
        while polled > 0 {
            for position in 0..polled {
                match queues.completion(position)? {
                    Completion::Sent { qp_number, tag } => workload.sent(queues, qp_number, tag)?,
                    Completion::Received(arrival) => workload.received(queues, arrival)?,
                    Completion::Partial => {}
                }
            }
            polls_left -= 1;
            if polls_left == 0 || !workload.top_up(queues)? {
                break;
            }
            polled = queues.poll_until(|_| true)?;
        }
        Ok(true)
    }

    #[inline]
    fn supervise(&mut self, workload: &mut impl Workload, queues: &mut impl Poller) -> Result<()> {
        let cancelled = self.supervisor.as_ref().is_some_and(|one| one.has_cancelled());
        let is_led = workload.meter().is_none() || workload.runs_both_ways();
        if cancelled && is_led && self.peer_counts.is_none() && !self.asked_to_stop {
            self.asked_to_stop = true;
            self.send(&Message::Stop {});
        }
        if workload.runs_both_ways() && self.heartbeat.is_due(queues.now()) && self.is_listening() {
            self.send(&Message::Alive {});
            self.check_device_and_peer(queues)?;
            self.heartbeat.check(queues.now(), self.limit)?;
        }
        let activity = workload.activity();
        let (Some(supervisor), Some(meter), None) =
            (&mut self.supervisor, workload.meter(), self.done_at)
        else {
            return Ok(());
        };
        meter.listen(activity);
        if let Some(interval) = meter.now().and_then(|now| meter.cut(now)) {
            supervisor.interval(interval);
        }
        let run_out = meter.has_run_out();
        if let Some(now) = meter.now().filter(|&now| Some(now) >= self.next_tick) {
            self.next_tick = Some(now + TICK);
            supervisor.progress(meter.count(), meter.elapsed());
            if workload.is_one_sided() && !workload.runs_both_ways() {
                self.send(&Message::Alive {});
                workload.show_progress(queues)?;
            }
            self.check_device_and_peer(queues)?;
        }
        if cancelled || run_out || self.peer.as_deref().is_some_and(Peer::asks_to_stop) {
            workload.wind_down();
        }
        Ok(())
    }

    /// Takes a step of the closing handshake, and returns whether the handshake is over. Each side
    /// sends `finished`, and neither leaves before it has received the other's. The side that
    /// finishes second lingers before it sends, so that its counts are complete.
    #[cold]
    fn close(&mut self, workload: &impl Workload, phase: Phase, now: Instant) -> bool {
        self.done_at.get_or_insert(now);
        let lingered = self.end_of_lingering(phase).is_none_or(|end| now >= end);
        if !self.sent_finished && (lingered || self.peer_counts.is_none()) {
            self.send(&Message::Finished(workload.counts()));
            self.sent_finished = true;
        }
        lingered && !self.is_listening()
    }

    fn end_of_lingering(&self, phase: Phase) -> Option<Instant> {
        let Phase::Lingering(time) = phase else { return None };
        self.done_at.map(|done| done + time)
    }

    #[cold]
    fn await_peer(&mut self, queues: &impl Poller) -> Result<()> {
        // A stalled peer should reach its own limit first, and tell us what it is missing.
        let limit = self.limit.map(|limit| limit + 2 * DOUBTFUL_LIMIT);
        let idle = self.stall.idle_time(u64::MAX, queues.now());
        if limit.is_met(idle) { Err(limit.error()) } else { self.recv(LONGEST_SLEEP) }
    }

    #[inline(never)]
    fn idle(&mut self, workload: &mut impl Workload, queues: &mut impl Poller) -> Result<()> {
        let now = queues.now();
        let since_check = self.stall.observe(workload.activity() + self.indirect_progress, now);
        let lingering = self.end_of_lingering(workload.phase(self.peer_counts.as_ref()));
        let until = lingering.filter(|&end| end > now || self.peer_counts.is_some());
        let due =
            self.report_due_interval(workload, now).into_iter().chain(workload.deadline()).min();
        let sleep_time = until.or(due).map_or(LONGEST_SLEEP, |until| until - now);
        let peer = if self.is_listening() { self.peer.as_deref().map(Peer::fd) } else { None };
        match queues
            .sleep(sleep_time.min(LONGEST_SLEEP).min(self.limit.time.unwrap_or(sleep_time)), peer)?
        {
            Woken::NeverSlept if since_check < CHECK_INTERVAL => return Ok(()),
            Woken::ByCompletion if since_check < LONGEST_SLEEP => return Ok(()),
            _ => self.check_device_and_peer(queues)?,
        }
        if workload.sees_no_completions() {
            self.check_heartbeats(workload.activity(), queues);
        }
        let idle = self.stall.idle_time(workload.activity() + self.indirect_progress, queues.now());
        if let Some(packets) = &mut self.packets {
            if idle >= TICK && packets.have_advanced(workload.activity(), queues.sequence_numbers())
            {
                self.indirect_progress += 1;
                return Ok(());
            }
        }
        let missing = self.peer_counts.is_some_and(|peer| Some(peer.sent) < workload.goal());
        if missing && idle >= DOUBTFUL_LIMIT {
            return Err(Kind::PeerFinished.because(Finding::PeerStoppedEarly));
        }
        if self.limit.is_met(idle) { Err(self.limit.error()) } else { Ok(()) }
    }

    /// Counts a new heartbeat as progress, unless nothing is arriving over RDMA.
    fn check_heartbeats(&mut self, activity: u64, queues: &impl Poller) {
        if self.heartbeats_checked == self.heartbeat.received {
            return;
        }
        self.heartbeats_checked = self.heartbeat.received;
        let is_credible = match &mut self.corroboration {
            Some(corroboration) => {
                corroboration
                    .packets_are_arriving(queues.now(), activity, || queues.expected_psns())
            }
            None => true,
        };
        if is_credible {
            self.indirect_progress += 1;
        }
    }

    /// Reports an interval that has ended while nothing completed. Returns the meter's next
    /// deadline.
    fn report_due_interval(
        &mut self,
        workload: &mut impl Workload,
        now: Instant,
    ) -> Option<Instant> {
        let meter = workload.meter()?;
        if self.done_at.is_some() {
            return None;
        }
        if let (Some(interval), Some(supervisor)) = (meter.cut(now), &mut self.supervisor) {
            supervisor.interval(interval);
        }
        meter.deadline()
    }

    /// Checks the device for a fatal event, and receives the peer's messages. It never blocks.
    #[cold]
    fn check_device_and_peer(&mut self, queues: &mut impl Poller) -> Result<()> {
        if queues.has_failed() {
            return Err(Error::new(Kind::Device));
        }
        self.recv(Duration::ZERO)
    }

    /// Once both sides have finished, whatever the peer says or does belongs to the next run.
    fn is_listening(&self) -> bool {
        self.peer.is_some() && !(self.sent_finished && self.peer_counts.is_some())
    }

    fn recv(&mut self, mut longest: Duration) -> Result<()> {
        // The bound keeps a peer that floods the channel from holding up the run.
        for _ in 0..8 {
            if !self.is_listening() {
                break;
            }
            let Some(peer) = &mut self.peer else { break };
            match peer.receive(Some(std::mem::take(&mut longest)))? {
                None => break,
                Some(Message::Alive {}) => self.heartbeat.received += 1,
                Some(Message::Stop {}) => {}
                Some(Message::Finished(counts)) if self.peer_counts.is_none() => {
                    self.peer_counts = Some(counts);
                }
                Some(_) => return Err(Error::bad_message(Flaw::OutOfTurn)),
            }
        }
        Ok(())
    }

    fn send(&mut self, message: &Message) {
        if let Some(peer) = &mut self.peer {
            peer.send(message);
        }
    }
}
