//! A QP's send requests, and how far the requester has got with them.

use super::faults::{BitFlip, Transit};
use super::memory::Regions;
use super::region::{Checked, Domain};
use super::{Recipient, Remote, ScatterList, Work};
use crate::fabric::{Opcode, SentPacket, Target};
use std::collections::VecDeque;

/// How long a late send completion is withheld if the peer has replied.
const LATE_AFTER_REPLY_NANOS: u64 = 100_000;
/// How long a late send completion waits for a reply that does not come.
const LATE_WITHOUT_REPLY_NANOS: u64 = 20_000_000;

#[derive(Clone)]
pub enum Data {
    Registered(ScatterList),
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
    ) -> Checked<()> {
        match self {
            Self::Registered(list) => regions.gather(domain, list, offset, into)?,
            Self::Copied(bytes) => into.copy_from_slice(&bytes[offset..offset + into.len()]),
        }
        Ok(())
    }
}

/// One entry of a send queue.
#[derive(Clone)]
pub struct SendWqe {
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
    pub internal: bool,
    pub flip: Option<BitFlip>,
    /// The earliest time at which the request could have left, or `u64::MAX` while it is held back.
    pub posted: u64,
    /// The request's `ibv_wc_status`, once that is known.
    pub outcome: Option<u32>,
}

impl SendWqe {
    #[inline]
    pub fn awaits_response(&self) -> bool {
        self.work.opcode().is_some_and(Opcode::has_response) && self.outcome.is_none()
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
        outstanding: u8,
        mut payload: &mut [u8],
    ) -> Checked<()> {
        if let Work::Remote(Remote { opcode, key, address, operands }) = *work {
            payload = Target { opcode, outstanding, key, address, length: self.length, offset }
                .write(payload);
            if opcode.is_atomic() {
                payload.copy_from_slice(operands.map(u64::to_le_bytes).as_flattened());
            }
            if opcode.has_response() {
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
    pub queue: VecDeque<SendWqe>,
    /// The number of entries in use. Like hardware, we free an entry only when its completion, or a
    /// later one, is polled.
    pub occupied: u32,
    /// A message held back for reordering, and the time at which it leaves even if no other has
    /// passed it.
    pub held: Option<(SendWqe, u64)>,
    /// Whether a message has arrived since the oldest send was posted.
    pub peer_replied: bool,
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
    pub rnr_naks: u8,
    pub paused_until: Option<u64>,
    /// Whether the queue has met a faulty cable. From then on, each request records when it was
    /// posted.
    pub records_post_times: bool,
    pub transit: Option<Transit>,
    /// The time since which a late completion has been withheld.
    pub withheld_since: Option<u64>,
}

impl SendQueue {
    pub fn new(epoch: u64) -> Self {
        Self { epoch, ..Self::default() }
    }

    /// Returns the record of the packet at the cursor. The caller sets `last` and `response` if
    /// they apply.
    #[inline(always)]
    pub fn packet(&self, qp: usize, psn: u32) -> SentPacket {
        let request = self.front + self.cursor as u64;
        SentPacket {
            qp,
            epoch: self.epoch,
            request,
            offset: self.offset,
            psn,
            last: false,
            response: None,
        }
    }

    /// Ends the request at the cursor with `status`, however much of it has been sent.
    pub fn finish_request(&mut self, status: u32) {
        self.queue[self.cursor].outcome = Some(status);
        self.offset = 0;
        self.transit = None;
    }

    /// Returns the request that a packet belongs to, unless that attempt to send it was abandoned.
    #[inline(always)]
    pub fn request_of(&mut self, packet: &SentPacket) -> Option<&mut SendWqe> {
        if self.epoch != packet.epoch {
            return None;
        }
        self.queue.get_mut(packet.request.wrapping_sub(self.front) as usize)
    }

    /// Returns how many reads and atomics before the cursor are outstanding.
    #[inline(never)]
    pub fn outstanding(&self) -> u8 {
        self.queue.range(..self.cursor).filter(|send| send.awaits_response()).count() as u8
    }

    /// Returns how long a late send completion is withheld.
    pub fn late_nanos(&self) -> u64 {
        if self.peer_replied { LATE_AFTER_REPLY_NANOS } else { LATE_WITHOUT_REPLY_NANOS }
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
