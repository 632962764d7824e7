//! A QP's send requests, and how far the requester has got with them.

use super::faults::{BitFlip, Crossing};
use super::memory::Regions;
use super::region::{Domain, Keyed};
use super::{Recipient, Remote, Scatter, Work};
use crate::fabric::{Flight, Opcode, Target};
use std::collections::VecDeque;

/// How long a late send completion is withheld if the peer has replied.
const LATE_AFTER_REPLY_NANOS: u64 = 100_000;
/// How long a late send completion waits for a reply that does not come.
const LATE_WITHOUT_REPLY_NANOS: u64 = 20_000_000;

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

/// One entry of a send queue.
#[derive(Clone)]
pub struct Send {
    pub id: u64,
    pub data: Data,
    pub length: u32,
    pub to: Recipient,
    pub work: Work,
    /// Whether the request waits until every earlier read and atomic has its response.
    pub fenced: bool,
    pub immediate: u32,
    pub flags: u8,
    pub signaled: bool,
    /// Whether this is a copy made for a fault or for multicast. The program did not post it, and
    /// gets no completion for it.
    pub ghost: bool,
    pub flip: Option<BitFlip>,
    /// The earliest time at which the request could have left, or `u64::MAX` while it is held back.
    pub posted: u64,
    /// The request's `ibv_wc_status`, once that is known.
    pub outcome: Option<u32>,
}

impl Send {
    #[inline]
    pub fn awaits_answer(&self) -> bool {
        self.work.opcode().is_some_and(Opcode::has_answer) && self.outcome.is_none()
    }

    /// Writes the payload of the packet that starts at `offset`. `work` equals `self.work`, and is
    /// passed in so that it can be a constant.
    #[inline(always)]
    pub fn fill(
        &self,
        work: &Work,
        regions: &Regions,
        domain: Domain,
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
        self.data.read(regions, domain, offset as usize, payload)?;
        if let Some(flip) = self.flip {
            flip.apply(offset, payload);
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct SendQueue {
    pub queue: VecDeque<Send>,
    /// The number of entries in use. Like hardware, we free an entry only when its completion, or a
    /// later one, is polled.
    pub occupied: u32,
    /// A message held back for reordering, and the time at which it leaves even if no other has
    /// passed it.
    pub held: Option<(Send, u64)>,
    /// Whether a message has arrived since the oldest send was posted.
    pub answered: bool,
    pub epoch: u64,
    /// The serial number of the front of the queue.
    pub front: u64,
    /// The position in `queue` of the request to which the next packet belongs.
    pub cursor: usize,
    /// The offset in that request at which the next packet starts.
    pub offset: u32,
    pub unreported: u32,
    pub blocked: bool,
    pub timeouts: u8,
    pub not_readies: u8,
    pub paused_until: Option<u64>,
    /// Whether the queue has met a faulty cable. From then on, each request records when it was
    /// posted.
    pub stamped: bool,
    pub crossing: Option<Crossing>,
    /// The time since which a late completion has been withheld.
    pub withheld_since: Option<u64>,
}

impl SendQueue {
    pub fn new(epoch: u64) -> Self {
        Self { epoch, ..Self::default() }
    }

    /// Returns the record of the packet at the cursor. The caller sets `last` and `answer` if they
    /// apply.
    #[inline(always)]
    pub fn flight(&self, qp: usize, psn: u32) -> Flight {
        let request = self.front + self.cursor as u64;
        Flight {
            qp,
            epoch: self.epoch,
            request,
            offset: self.offset,
            psn,
            last: false,
            answer: None,
        }
    }

    /// Ends the request at the cursor with `status`, however much of it has been sent.
    pub fn conclude(&mut self, status: u32) {
        self.queue[self.cursor].outcome = Some(status);
        self.offset = 0;
        self.crossing = None;
    }

    /// Returns the request that a packet belongs to, unless that attempt to send it was abandoned.
    #[inline(always)]
    pub fn carried_by(&mut self, flight: &Flight) -> Option<&mut Send> {
        if self.epoch != flight.epoch {
            return None;
        }
        self.queue.get_mut(flight.request.wrapping_sub(self.front) as usize)
    }

    /// Returns how many reads and atomics before the cursor are outstanding.
    #[inline(never)]
    pub fn awaited(&self) -> u8 {
        self.queue.range(..self.cursor).filter(|send| send.awaits_answer()).count() as u8
    }

    /// Returns how long a late send completion is withheld.
    pub fn late_nanos(&self) -> u64 {
        if self.answered { LATE_AFTER_REPLY_NANOS } else { LATE_WITHOUT_REPLY_NANOS }
    }

    pub fn next_timer(&self) -> Option<u64> {
        let late = self.withheld_since.map(|since| since + self.late_nanos());
        let timers = [self.paused_until, late, self.held.as_ref().map(|held| held.1)];
        // The optimiser would branch on the undefined bytes of a `None`, which Valgrind reports to
        // users.
        let times = std::hint::black_box(timers.map(|timer| timer.unwrap_or(u64::MAX)));
        times.into_iter().min().filter(|&at| at < u64::MAX)
    }
}
