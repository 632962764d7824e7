//! A QP's send requests, and how far the requester has got with them.

use super::faults::{BitFlip, Crossing};
use super::memory::Regions;
use super::region::{Domain, Keyed};
use super::{Recipient, Remote, Scatter, Work};
use crate::fabric::{Flight, Opcode, Target};
use std::collections::VecDeque;

/// A late completion follows the reply by the first of these, or gives up on one after the second.
pub const LATE_NANOS: (u64, u64) = (100_000, 20_000_000);

#[derive(Clone)]
pub enum Data {
    Registered(Scatter),
    Copied(Vec<u8>),
}

impl Data {
    #[inline(always)]
    pub fn read(
        &self,
        regions: &Regions,
        domain: Domain,
        offset: usize,
        into: &mut [u8],
    ) -> Keyed<()> {
        match self {
            Self::Registered(list) => regions.gather(domain, list, offset, into)?,
            Self::Copied(bytes) => into.copy_from_slice(&bytes[offset..offset + into.len()]),
        }
        Ok(())
    }
}

#[derive(Clone)]
pub struct Send {
    pub id: u64,
    pub data: Data,
    pub length: u32,
    pub to: Recipient,
    pub work: Work,
    /// It starts only when every read and atomic before it has had its answer.
    pub fenced: bool,
    pub immediate: u32,
    pub flags: u8,
    pub signaled: bool,
    /// Made by a fault. The program did not post it, and hears nothing of it.
    pub ghost: bool,
    pub flip: Option<BitFlip>,
    /// When it could first have left. For one that has been held back, that is yet to come.
    pub posted: u64,
    /// Its `ibv_wc_status`, once that is known.
    pub outcome: Option<u32>,
}

impl Send {
    #[inline]
    pub fn awaits_answer(&self) -> bool {
        self.work.opcode().is_some_and(Opcode::has_answer) && self.outcome.is_none()
    }

    /// Writes the payload of its packet from `offset` on. `work` is its own.
    #[inline(always)]
    pub fn fill(
        &self,
        work: &Work,
        memory: (&Regions, Domain),
        offset: u32,
        awaited: u8,
        mut payload: &mut [u8],
    ) -> Keyed<()> {
        if let Work::Remote(Remote { opcode, key, address, operands }) = *work {
            payload = Target { opcode, awaited, key, address, length: self.length, offset }
                .write(payload);
            if opcode.is_atomic() {
                payload.copy_from_slice(operands.map(u64::to_le_bytes).as_flattened());
            }
            if opcode.has_answer() {
                return Ok(());
            }
        }
        self.data.read(memory.0, memory.1, offset as usize, payload)?;
        self.flip.inspect(|flip| flip.apply(offset, payload));
        Ok(())
    }
}

#[derive(Default)]
pub struct SendQueue {
    pub queue: VecDeque<Send>,
    /// Entries in use. Like hardware, we free one only when a completion at or after it is polled.
    pub occupied: u32,
    /// A reordered message, and when it goes out even if none has passed it.
    pub held: Option<(Send, u64)>,
    /// Whether a message has arrived since the oldest send was posted.
    pub answered: bool,
    pub epoch: u64,
    /// The serial number of the front of the queue.
    pub front: u64,
    /// The position and offset at which the next packet starts.
    pub cursor: usize,
    pub offset: u32,
    pub unreported: u32,
    pub blocked: bool,
    pub timeouts: u8,
    pub not_readies: u8,
    pub paused_until: Option<u64>,
    /// It has met a faulty way, so its requests have the time of their posting.
    pub stamped: bool,
    pub crossing: Option<Crossing>,
    /// Since when a late completion has been kept back.
    pub withheld_since: Option<u64>,
}

impl SendQueue {
    pub fn new(epoch: u64) -> Self {
        Self { epoch, ..Self::default() }
    }

    /// For the packet at the cursor, if that is not its request's last.
    #[inline(always)]
    pub fn flight(&self, qp: usize, psn: u32) -> Flight {
        let (epoch, request, offset) = (self.epoch, self.front + self.cursor as u64, self.offset);
        Flight { qp, epoch, request, offset, psn, last: false, answer: None }
    }

    /// Leaves the request at the cursor, whatever of it has been sent.
    pub fn conclude(&mut self, status: u32) {
        (self.queue[self.cursor].outcome, self.offset, self.crossing) = (Some(status), 0, None);
    }

    /// The request of a packet, unless that attempt was abandoned.
    #[inline(always)]
    pub fn carried_by(&mut self, flight: &Flight) -> Option<&mut Send> {
        let position = flight.request.wrapping_sub(self.front) as usize;
        self.queue.get_mut(position).filter(|_| self.epoch == flight.epoch)
    }

    /// How many reads and atomics before the cursor await their answers.
    #[inline(never)]
    pub fn awaited(&self) -> u8 {
        self.queue.range(..self.cursor).filter(|send| send.awaits_answer()).count() as u8
    }

    pub fn next_timer(&self) -> Option<u64> {
        let late = self
            .withheld_since
            .map(|since| since + if self.answered { LATE_NANOS.0 } else { LATE_NANOS.1 });
        let timers = [self.paused_until, late, self.held.as_ref().map(|held| held.1)];
        // The optimiser would branch on an absent one's bytes, which Valgrind reports to users.
        let times = std::hint::black_box(timers.map(|timer| timer.unwrap_or(u64::MAX)));
        times.into_iter().min().filter(|&at| at < u64::MAX)
    }
}
