//! The client of a stream.

use super::{CREDIT_WANTED, Mail, Reply, immediate_of};
use crate::diagnosis::Result;
use crate::endpoint::Endpoint;
use crate::measure::plan::Op;
use crate::measure::trial::Run;
use crate::peer::{Counts, Message};
use crate::run::meter::Meter;
use crate::run::tally::{SEQUENCE_MASK, widen};
use crate::run::timer::Timer;
use crate::run::{Half, Pace, Pattern, RequestId, Role, Watch, classify};
use crate::verbs::Completions;
use std::collections::VecDeque;
use std::time::Instant;

/// How many pings back a late echo can still be timed.
const REMEMBERED_POSTS: u64 = 1024;

/// Requests that were posted together, and complete with the last of them.
struct List {
    end: u64,
    complete: bool,
}

pub struct Sender {
    mail: Mail,
    timer: Timer,
    batch: Completions,
    lists: VecDeque<List>,
    lists_retired: u32,
    posted: u64,
    completed: u64,
    credited: u64,
    /// How far the timer has let us run: past the credit, those messages are taken for lost.
    forgiven: u64,
    post_times: Vec<Instant>,
    /// The latest round trip is over, and is timed at the next post.
    lap_due: bool,
}

impl Sender {
    pub fn new(endpoint: &Endpoint, mail: Mail) -> Self {
        let (window, now) = (mail.layout.window, Instant::now());
        Self {
            mail,
            timer: Timer::new(u64::from(window) * u64::from(endpoint.config.settings.size)),
            batch: Completions::default(),
            lists: VecDeque::with_capacity(window as usize),
            lists_retired: 0,
            posted: 0,
            completed: 0,
            credited: 0,
            forgiven: 0,
            post_times: vec![now; REMEMBERED_POSTS as usize],
            lap_due: false,
        }
    }

    /// Messages that have arrived, or are taken for lost.
    fn settled(&self) -> u64 {
        match self.mail.layout.reply {
            Reply::None => self.completed,
            _ => self.completed.min(self.credited.max(self.forgiven)),
        }
    }

    /// Posts what the window and the credit allow, up to `goal`.
    fn post(&mut self, endpoint: &mut Endpoint, goal: u64, meter: &mut Meter) -> Result<()> {
        let layout = self.mail.layout;
        let credit = match layout.reply {
            Reply::None => u64::MAX,
            _ => (self.credited + layout.credit_limit()).max(self.forgiven + 1),
        };
        let limit = goal.min(credit).min(self.completed + u64::from(layout.window));
        while self.posted < limit {
            let end = limit.min(self.posted + u64::from(layout.window / 4).max(1));
            let list = self.lists_retired.wrapping_add(self.lists.len() as u32);
            for sequence in self.posted..end {
                let stuck_after =
                    sequence + 1 == goal || sequence >= self.credited + layout.credit_limit();
                let send = self.mail.compose(
                    endpoint,
                    sequence,
                    if stuck_after { CREDIT_WANTED } else { 0 },
                    list,
                )?;
                endpoint.verbs.prepare_send((sequence - self.posted) as usize, &send);
            }
            let qp = list as usize % endpoint.verbs.shape().qps;
            endpoint.verbs.post_prepared_sends(qp)?;
            let now = Instant::now();
            self.lap(meter, now);
            self.post_times[(self.posted % REMEMBERED_POSTS) as usize] = now;
            self.lists.push_back(List { end, complete: false });
            self.posted = end;
            if layout.lossy {
                self.timer.sent(end, now);
            }
        }
        Ok(())
    }

    fn lap(&mut self, meter: &mut Meter, now: Instant) {
        if std::mem::take(&mut self.lap_due) {
            self.time(self.posted - 1, meter, now);
        }
    }

    fn time(&self, sequence: u64, meter: &mut Meter, now: Instant) {
        if sequence < self.posted && self.posted - sequence <= REMEMBERED_POSTS {
            meter.sample(sequence, now - self.post_times[(sequence % REMEMBERED_POSTS) as usize]);
        }
    }

    fn poll(
        &mut self,
        endpoint: &mut Endpoint,
        watch: &mut Watch,
        meter: &mut Meter,
        until: Option<Instant>,
    ) -> Result<()> {
        let polled = watch.poll(endpoint, &mut self.batch, until)?;
        for position in 0..polled {
            let completion = &self.batch.entries()[position];
            let (half, id) = classify(completion, polled)?;
            if half == Half::Send {
                self.retire(endpoint, id)?;
                continue;
            }
            watch.note_progress();
            let credit = if self.mail.layout.echoes() {
                let (sequence, new) = self.mail.take_in(endpoint, completion)?;
                if new && sequence + 1 == self.posted && self.forgiven < self.posted {
                    self.lap_due = true;
                } else if new {
                    // No post follows an echo that came after we had given up on it.
                    self.time(sequence, meter, Instant::now());
                }
                sequence + 1
            } else {
                let credit = widen(immediate_of(completion)? & SEQUENCE_MASK, self.credited);
                self.mail.receives.release(endpoint, id)?;
                credit
            };
            self.credited = self.credited.max(credit.min(self.posted));
        }
        Ok(())
    }

    /// Lists on different QPs may complete in any order, but their slots are freed in turn.
    fn retire(&mut self, endpoint: &mut Endpoint, id: RequestId) -> Result<()> {
        if let Some(list) = self.lists.get_mut(id.index().wrapping_sub(self.lists_retired) as usize)
        {
            list.complete = true;
        }
        while let Some(&List { end, complete: true }) = self.lists.front() {
            let layout = self.mail.layout;
            for sequence in (self.completed..end).filter(|_| layout.check && layout.op == Op::Read)
            {
                let pattern = Pattern::new(
                    Role::Server,
                    0,
                    sequence % u64::from(self.mail.targets.slots.count),
                );
                pattern.inspect(
                    endpoint,
                    self.mail.local_span(endpoint, sequence),
                    0,
                    sequence,
                    None,
                )?;
            }
            self.lists.pop_front();
            (self.completed, self.lists_retired) = (end, self.lists_retired.wrapping_add(1));
            self.lap_due |= layout.window == 1 && layout.reply == Reply::None;
        }
        Ok(())
    }

    fn send_all(
        &mut self,
        endpoint: &mut Endpoint,
        watch: &mut Watch,
        meter: &mut Meter,
    ) -> Result<()> {
        let (mut total, mut credited) = (meter.total(), 0);
        meter.advance(0, Instant::now());
        loop {
            self.post(endpoint, total.min(meter.allowance()), meter)?;
            self.mail.receives.tidy(endpoint)?;
            let now = Instant::now();
            if std::mem::replace(&mut credited, self.credited) != self.credited
                && self.mail.layout.lossy
            {
                self.timer.acknowledged(self.credited, self.posted, now);
            }
            let expired = self.timer.expires(now);
            if expired {
                self.forgiven = self.posted;
            }
            let allowance = meter.allowance();
            meter.advance(self.settled(), now);
            if meter.should_stop(watch, endpoint)? && total > self.posted + 1 {
                // One more, because only the last message is sure to be answered with a credit.
                total = self.posted + 1;
            }
            if self.settled() >= total {
                self.lap(meter, now);
                return Ok(());
            }
            if !expired && allowance == meter.allowance() {
                self.poll(endpoint, watch, meter, self.timer.deadline)?;
            }
        }
    }
}

impl Run for Sender {
    fn run(
        &mut self,
        endpoint: &mut Endpoint,
        watch: &mut Watch,
        meter: Option<&mut Meter>,
    ) -> Result<()> {
        let Some(meter) = meter else { return Ok(()) };
        meter.unseen_by_peer = self.mail.layout.is_one_sided();
        watch.any_completion_is_progress = !self.mail.layout.lossy;
        self.send_all(endpoint, watch, meter)?;
        watch.tell_peer(&Message::Finished(self.counts()));
        let finished = Instant::now();
        loop {
            let missing = self.mail.layout.echoes() && self.mail.tally.distinct < self.posted;
            let until = watch.peer_finished.map(|_| finished + self.mail.linger(missing));
            if until.is_some_and(|until| until <= Instant::now()) {
                return Ok(());
            }
            self.poll(endpoint, watch, meter, until)?;
        }
    }

    fn counts(&self) -> Counts {
        let tally = &self.mail.tally;
        let received = if self.mail.layout.echoes() {
            tally.distinct
        } else if self.mail.layout.lossy {
            self.credited
        } else {
            self.settled()
        };
        Counts {
            sent: self.posted,
            received,
            duplicates: tally.duplicates,
            reordered: tally.reordered,
            ..Counts::default()
        }
    }
}
