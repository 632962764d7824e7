//! Waiting for completions, while keeping an eye on everything that could mean that none will come.

use crate::diagnosis::{AsyncEvent, Error, Finding, Flaw, Kind, Result};
use crate::endpoint::Endpoint;
use crate::os;
use crate::peer::Deadline;
use crate::peer::{Control, Counts, Message};
use crate::verbs::Completions;
use std::time::{Duration, Instant};

/// Empty polls between two readings of the clock.
const POLLS_PER_CLOCK: u32 = 256;
/// How long a poller stays idle before each look at the peer and the device.
const LOOK_INTERVAL: Duration = Duration::from_millis(20);
/// The longest sleep. No gap counts for more than two of these, so that time spent suspended is
/// not taken for a stall.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);
/// How long to wait once there is good reason to think that nothing more will come.
const DOUBTFUL_LIMIT: Duration = Duration::from_secs(1);
const MAX_EVENTS: usize = 4;

pub struct Watch<'run> {
    pub control: Option<&'run mut Control>,
    limit: Option<Duration>,
    /// How many messages the peer must have sent for this run to end.
    pub messages_needed: u64,
    pub peer_finished: Option<Counts>,
    pub events: Vec<AsyncEvent>,
    /// Completions show that the run is alive. Where lost messages complete too, only receives do.
    pub any_completion_is_progress: bool,
    progressed: bool,
    finished: bool,
    idle: Duration,
    last_look: Instant,
}

impl<'run> Watch<'run> {
    pub fn new(control: Option<&'run mut Control>, limit: Option<Duration>) -> Self {
        Self {
            control,
            limit,
            messages_needed: 0,
            peer_finished: None,
            events: Vec::with_capacity(MAX_EVENTS),
            any_completion_is_progress: true,
            progressed: true,
            finished: false,
            idle: Duration::ZERO,
            last_look: Instant::now(),
        }
    }

    /// Shortens the limit, for a run whose settings make a stall likely.
    pub fn doubt(&mut self) {
        self.limit = self.limit.map(|limit| limit.min(DOUBTFUL_LIMIT.max(limit / 10)));
    }

    #[inline]
    pub fn note_progress(&mut self) {
        self.progressed = true;
    }

    /// Fills `batch`. It may be empty at `until`, or after a look at the peer.
    #[inline(always)]
    pub fn poll(
        &mut self,
        endpoint: &mut Endpoint,
        batch: &mut Completions,
        until: Option<Instant>,
    ) -> Result<usize> {
        let mut polls_left = POLLS_PER_CLOCK;
        loop {
            let polled = endpoint.verbs.poll(batch)?;
            if polled > 0 {
                self.progressed |= self.any_completion_is_progress;
                return Ok(polled);
            }
            polls_left -= 1;
            if polls_left == 0 || endpoint.verbs.channel_fd().is_some() {
                if !self
                    .wait(endpoint, until)
                    .map_err(|error| with_failed_completion(error, endpoint, batch))?
                {
                    return Ok(0);
                }
                polls_left = POLLS_PER_CLOCK;
            }
        }
    }

    /// Returns whether to poll again, rather than go back to the caller.
    #[inline(never)]
    fn wait(&mut self, endpoint: &Endpoint, until: Option<Instant>) -> Result<bool> {
        let now = Instant::now();
        if std::mem::take(&mut self.progressed) {
            (self.idle, self.last_look) = (Duration::ZERO, now);
        }
        if let Some(channel) = endpoint.verbs.channel_fd() {
            let nap = until.map_or(LONGEST_SLEEP, |until| {
                until.saturating_duration_since(now).min(LONGEST_SLEEP)
            });
            let fds = [
                channel,
                endpoint.verbs.context().async_fd(),
                self.listening().map_or(-1, |control| control.fd()),
            ];
            if os::readable(fds, Some(nap))[0] {
                endpoint.verbs.cq().rearm()?;
                if now - self.last_look < LONGEST_SLEEP {
                    return Ok(true);
                }
            }
        } else if now - self.last_look < LOOK_INTERVAL {
            return Ok(until.is_none_or(|until| now < until));
        }
        let now = Instant::now();
        self.idle += (now - std::mem::replace(&mut self.last_look, now)).min(2 * LONGEST_SLEEP);
        self.look(endpoint)?;
        match self.limit {
            _ if self.progressed => Ok(false),
            _ if self.peer_finished.is_some_and(|peer| peer.sent < self.messages_needed)
                && self.idle >= DOUBTFUL_LIMIT =>
            {
                Err(Kind::PeerFinished.because(Finding::PeerStoppedEarly))
            }
            Some(limit) if self.idle >= limit => Err(Error::stalled(limit)),
            _ => Ok(false),
        }
    }

    /// Once both sides have finished, whatever the peer says or does belongs to the next run.
    fn listening(&mut self) -> Option<&mut Control> {
        self.control.as_deref_mut().filter(|_| !(self.finished && self.peer_finished.is_some()))
    }

    /// Takes in what the device and the peer have to say. Never blocks.
    pub fn look(&mut self, endpoint: &Endpoint) -> Result<()> {
        if self.collect_events(endpoint) {
            return Err(Error::new(Kind::Device));
        }
        // A peer that floods the channel gets no more than this from each look.
        for _ in 0..8 {
            let Some(control) = self.listening() else { break };
            match control.receive(&Deadline::after(Some(Duration::ZERO)))? {
                None => break,
                Some(Message::Alive {}) => self.progressed = true,
                Some(Message::Stop {}) => {}
                Some(Message::Finished(counts)) if self.peer_finished.is_none() => {
                    self.peer_finished = Some(counts)
                }
                Some(_) => return Err(Error::bad_message(Flaw::OutOfTurn)),
            }
        }
        Ok(())
    }

    /// Returns whether any event so far is fatal.
    pub fn collect_events(&mut self, endpoint: &Endpoint) -> bool {
        while let Some(event) = endpoint.verbs.context().next_event(endpoint.port.number) {
            if !self.events.contains(&event) {
                self.events.push(event);
            }
        }
        self.events.iter().any(|event| event.is_fatal())
    }

    pub fn tell_peer(&mut self, message: &Message) {
        self.finished |= matches!(message, Message::Finished(_));
        if let Some(control) = &mut self.control {
            control.send(message);
        }
    }

    /// The closing barrier: says that we have finished, and returns the peer's counts once it has.
    pub fn finish(&mut self, counts: Counts) -> Result<Option<Counts>> {
        let Some(control) = &mut self.control else { return Ok(None) };
        control.send(&Message::Finished(counts));
        if self.peer_finished.is_none() {
            // A stalled peer should reach its own limit first, and tell us what it is missing.
            let limit = self.limit.map(|limit| limit + 2 * DOUBTFUL_LIMIT);
            let pick = |message: Message| {
                if let Message::Finished(counts) = message { Some(counts) } else { None }
            };
            self.peer_finished = Some(control.expect(limit, pick)?);
        }
        Ok(self.peer_finished)
    }
}

/// The peer or the device can be quicker to report a failure than its completion is to arrive,
/// and scripts look for the completion's line.
#[cold]
fn with_failed_completion(error: Error, endpoint: &mut Endpoint, batch: &mut Completions) -> Error {
    let grace = Deadline::after(Some(Duration::from_millis(100)));
    while matches!(error.kind(), Kind::PeerFailed | Kind::Device) && !grace.has_passed() {
        let Ok(polled) = endpoint.verbs.poll(batch) else { break };
        let failed = batch.entries().iter().find_map(|entry| super::classify(entry, polled).err());
        if let Some(failed) = failed {
            return failed.because_all(error.diagnoses().to_vec());
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    error
}
