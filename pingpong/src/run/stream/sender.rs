//! The leader of a stream.

use super::layout::{ReplyKind, StreamLayout};
use super::lists::Lists;
use super::numbered::{CREDIT_WANTED, Numbered};
use crate::diagnosis::Result;
use crate::peer::Counts;
use crate::run::Meter;
use crate::run::tally::{SEQUENCE_MASK, widen};
use crate::run::timer::Timer;
use crate::run::workload::{Phase, Workload};
use crate::verbs::{Arrival, WorkQueues};
use std::collections::VecDeque;
use std::iter;
use std::time::Instant;

/// How many post times are kept, so that a late echo can still be timed.
const REMEMBERED_POSTS: u64 = 1024;
/// The tag of a sign of progress among repeated requests, whose own tag is 0.
const SIGN_TAG: u32 = 1;
/// Only messages up to this size are posted so quickly that the clock can wait for several polls.
const SMALL_BYTES: u32 = 1024;
/// The time of this many small messages may count as one gap.
const MESSAGES_WITHOUT_THE_CLOCK: u64 = 2048;

/// The streams whose requests need so little bookkeeping that they have a shorter path.
#[derive(Clone, Copy, PartialEq)]
enum Shortcut {
    /// All requests are identical, and only one is outstanding at a time.
    Repeats,
    /// Small messages go in prepared lists, and none needs a timer.
    Lists,
}

pub struct Sender {
    messages: Numbered,
    meter: Box<Meter>,
    timer: Timer,
    lists: Lists,
    total: u64,
    posted: u64,
    completed: u64,
    credited: u64,
    /// The position in the stream of each marker that has no answer yet.
    markers: VecDeque<u64>,
    /// The credit that the timer knows of.
    timed_credit: u64,
    /// The number of messages posted at the last timeout. Those beyond the credit are presumed
    /// lost.
    presumed_lost: u64,
    /// The number of messages posted before the last sign of progress.
    signed: u64,
    arrivals: u64,
    post_times: Vec<Option<Instant>>,
    /// The latest round trip is over, and is timed at the next post.
    lap_due: bool,
    /// The time of a post that `advance` has just made, which saves reading the clock again.
    posted_at: Option<Instant>,
    shortcut: Option<Shortcut>,
    /// Up to this message, `top_up` may post.
    steady_until: u64,
    done: bool,
}

impl Sender {
    pub fn new(messages: Numbered, meter: Box<Meter>) -> Self {
        let StreamLayout { window, first, settings, marked, depth, lossy, .. } = messages.layout;
        let shortcut = if window == 1 {
            (settings.qps == 1 && messages.are_identical()).then_some(Shortcut::Repeats)
        } else {
            (settings.size <= SMALL_BYTES && messages.are_alike() && !(lossy || marked))
                .then_some(Shortcut::Lists)
        };
        Self {
            timer: Timer::new(u64::from(window) * u64::from(settings.size)),
            lists: if settings.qps == 1 && settings.caps().in_order {
                Lists::InOrder
            } else {
                Lists::any_order(window, settings.qps, first as u32)
            },
            total: meter.total(),
            posted: first,
            completed: first,
            credited: first,
            markers: VecDeque::with_capacity(if marked { depth as usize } else { 0 }),
            timed_credit: first,
            presumed_lost: first,
            signed: first,
            arrivals: 0,
            post_times: vec![None; REMEMBERED_POSTS as usize],
            lap_due: false,
            posted_at: None,
            shortcut,
            steady_until: 0,
            done: false,
            messages,
            meter,
        }
    }

    /// Returns how many messages have arrived or are presumed lost.
    fn settled(&self) -> u64 {
        match self.messages.layout.reply {
            ReplyKind::None if !self.messages.layout.marked => self.completed,
            _ => self.completed.min(self.credited.max(self.presumed_lost)),
        }
    }

    /// Posts what the window and the credit allow, up to `goal`.
    fn post(&mut self, queues: &mut impl WorkQueues, goal: u64) -> Result<()> {
        let layout = &self.messages.layout;
        if self.shortcut == Some(Shortcut::Repeats) {
            return self.post_again(queues, goal);
        }
        if layout.marked {
            return self.post_marked(queues, goal);
        }
        let window = u64::from(layout.window);
        let length = layout.list_length();
        let is_timed = window == 1 || layout.lossy;
        let on_credit = self.credited + layout.credit_limit();
        let allowed =
            if layout.is_one_sided() { u64::MAX } else { on_credit.max(self.presumed_lost + 1) };
        let limit = goal.min(allowed).min(self.completed + window);
        while self.posted < limit {
            let end = limit.min(self.posted + length);
            let (tag, qp) = self.lists.add(end);
            let is_stuck_after = end == goal || end > on_credit;
            let flag = if is_stuck_after { CREDIT_WANTED } else { 0 };
            let now = is_timed.then(|| queues.now());
            self.messages.send(queues, qp, self.posted..end, flag, tag)?;
            if let Some(now) = now {
                self.time_post(end, now);
            }
            self.posted = end;
        }
        Ok(())
    }

    #[inline(always)]
    fn post_again(&mut self, queues: &mut impl WorkQueues, goal: u64) -> Result<()> {
        if self.posted == self.completed && self.posted < goal {
            let now = queues.now();
            queues.send_prepared(0)?;
            self.time_post(self.posted + 1, now);
            self.posted += 1;
        }
        Ok(())
    }

    fn time_post(&mut self, end: u64, now: Instant) {
        self.lap(now);
        self.posted_at = Some(now);
        self.post_times[(self.posted % REMEMBERED_POSTS) as usize] = Some(now);
        if self.messages.layout.lossy {
            self.timer.sent(end, now);
        }
    }

    /// Posts a stream with markers. Markers use receives too, so they count against the credit.
    #[inline(never)]
    fn post_marked(&mut self, queues: &mut impl WorkQueues, goal: u64) -> Result<()> {
        let messages = &self.messages;
        let layout = &messages.layout;
        let window = u64::from(layout.window);
        let room = layout.credit_limit();
        loop {
            let on_credit = self.credited + room - self.markers.len() as u64 - 1;
            let end = (goal.min(on_credit).min(self.completed + window))
                .min(self.posted + layout.list_length());
            if end <= self.posted {
                return Ok(());
            }
            let (list, _) = self.lists.add(end);
            let unmarked = end - self.markers.back().unwrap_or(&self.credited);
            let marker = (end == goal || unmarked >= room / 4).then(|| messages.signal(0, list));
            let announcement = layout.announces_writes().then(|| messages.signal(1, list));
            let requests =
                |sequence| iter::once(messages.request(sequence, 0, list)).chain(announcement);
            for sequence in self.posted..end {
                messages.compose(queues, sequence)?;
            }
            queues.send(0, (self.posted..end).flat_map(requests).chain(marker))?;
            if marker.is_some() {
                self.markers.push_back(end);
            }
            self.posted = end;
        }
    }

    fn lap(&mut self, now: Instant) {
        if std::mem::take(&mut self.lap_due) {
            self.time(self.posted - 1, now);
        }
    }

    fn time(&mut self, sequence: u64, now: Instant) {
        if let Some(posted) = self.post_time(sequence) {
            self.meter.sample(sequence, now - posted);
        }
    }

    fn post_time(&self, sequence: u64) -> Option<Instant> {
        let remembered = sequence < self.posted && self.posted - sequence <= REMEMBERED_POSTS;
        if remembered { self.post_times[(sequence % REMEMBERED_POSTS) as usize] } else { None }
    }
}

impl Workload for Sender {
    fn start(&mut self, queues: &mut impl WorkQueues) -> Result<()> {
        self.messages.prepare(queues)?;
        self.meter.advance(self.settled(), queues.now());
        Ok(())
    }

    #[inline(always)]
    fn sent(&mut self, queues: &mut impl WorkQueues, _: u32, tag: u32) -> Result<()> {
        if self.shortcut == Some(Shortcut::Lists) {
            self.completed = self.lists.complete(tag, self.completed);
            return Ok(());
        }
        if self.shortcut == Some(Shortcut::Repeats) {
            if tag != SIGN_TAG {
                self.completed = self.posted;
                self.lap_due = true;
            }
            return Ok(());
        }
        let completed = self.lists.complete(tag, self.completed);
        if self.messages.layout.settings.check {
            self.messages.verify_fetched(queues, self.completed..completed)?;
        }
        if self.messages.layout.window == 1 {
            self.lap_due |= self.is_one_sided() && completed > self.completed;
        }
        self.completed = completed;
        Ok(())
    }

    fn received(&mut self, queues: &mut impl WorkQueues, arrival: Arrival) -> Result<()> {
        self.arrivals += 1;
        let credit = if self.messages.layout.echoes() {
            let (sequence, new) = self.messages.accept(queues, &arrival)?;
            if new && sequence + 1 == self.posted && self.presumed_lost < self.posted {
                self.lap_due = true;
            } else if new {
                // This echo came after its timeout, so no post follows at which to time it.
                let now = queues.now();
                self.time(sequence, now);
                if let Some(posted) = self.post_time(sequence) {
                    self.timer.record_late_reply(now - posted);
                }
            }
            sequence + 1
        } else {
            self.messages.receives.release(queues, arrival.slot)?;
            match self.markers.pop_front() {
                Some(marked) => marked,
                None => widen(arrival.number()? & SEQUENCE_MASK, self.credited),
            }
        };
        self.credited = self.credited.max(credit.min(self.posted));
        Ok(())
    }

    fn advance(&mut self, queues: &mut impl WorkQueues) -> Result<()> {
        while !self.done {
            let allowance = self.meter.allowance();
            let goal = self.total.min(allowance);
            self.post(queues, goal)?;
            if self.shortcut.is_some() {
                self.steady_until = goal.min(self.posted + MESSAGES_WITHOUT_THE_CLOCK);
            }
            self.messages.receives.refill_if_due(queues)?;
            let now = self.posted_at.take().unwrap_or_else(|| queues.now());
            if self.messages.layout.lossy && self.timed_credit != self.credited {
                self.timed_credit = self.credited;
                self.timer.acknowledged(self.credited, self.posted, now);
            }
            let expired = self.timer.expires(now);
            if expired {
                self.presumed_lost = self.posted;
            }
            self.meter.advance(self.settled(), now);
            self.done = self.settled() >= self.total;
            if self.done {
                self.lap(now);
            } else if !expired && allowance == self.meter.allowance() {
                break;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn top_up(&mut self, queues: &mut impl WorkQueues) -> Result<bool> {
        let layout = &self.messages.layout;
        let mut limit = self.completed + u64::from(layout.window);
        if limit >= self.steady_until {
            return Ok(false);
        }
        if self.shortcut == Some(Shortcut::Repeats) {
            // All that comes before this post counts in the round trip.
            self.post_again(queues, limit)?;
            return Ok(false);
        }
        let length = layout.list_length();
        if !layout.is_one_sided() {
            limit = limit.min(self.credited + layout.credit_limit());
            self.messages.receives.refill_if_due(queues)?;
        }
        while self.posted + length <= limit {
            let end = self.posted + length;
            let (tag, qp) = self.lists.add(end);
            self.messages.send_alike(queues, qp, self.posted, length as usize, 0, tag)?;
            self.posted = end;
        }
        Ok(true)
    }

    fn deadline(&self) -> Option<Instant> {
        if self.done { None } else { self.timer.deadline }
    }

    fn phase(&self, _: Option<&Counts>) -> Phase {
        let missing = self.messages.layout.echoes() && self.messages.tally.distinct < self.posted;
        if self.done { self.messages.lingering(missing) } else { Phase::Working }
    }

    /// Where lost messages complete too, only what arrives shows that the run is alive.
    fn activity(&self) -> u64 {
        self.arrivals + if self.messages.layout.lossy { 0 } else { self.completed }
    }

    fn counts(&self) -> Counts {
        let received = match self.messages.layout.reply {
            ReplyKind::Echoes => self.messages.tally.distinct,
            ReplyKind::Credits if self.messages.layout.lossy => self.credited,
            _ => self.settled(),
        };
        self.messages.counts(self.posted, received)
    }

    fn meter(&mut self) -> Option<&mut Meter> {
        Some(&mut self.meter)
    }

    /// Sends one more message, because only the last one is sure to be answered with a credit.
    fn wind_down(&mut self) {
        self.total = self.total.min(self.posted + 1);
        self.steady_until = 0;
    }

    fn is_one_sided(&self) -> bool {
        self.messages.layout.is_one_sided()
    }

    /// The sign is an empty send, and at most one is outstanding. It is never the last request, so
    /// the run need not wait for it. A marker on its way is as good as a sign.
    fn show_progress(&mut self, queues: &mut impl WorkQueues) -> Result<()> {
        let is_due =
            self.is_one_sided() && self.completed > self.signed && self.posted < self.total;
        if !is_due || !self.markers.is_empty() {
            return Ok(());
        }
        self.signed = self.posted;
        if self.shortcut == Some(Shortcut::Repeats) {
            return queues.send(0, iter::once(self.messages.signal(0, SIGN_TAG)));
        }
        let (tag, _) = self.lists.add(self.posted);
        queues.send(0, iter::once(self.messages.signal(0, tag)))?;
        if self.messages.layout.marked {
            self.markers.push_back(self.posted);
        }
        Ok(())
    }
}
