//! What both sides of a stream work out from the same plan.

use crate::settings::{Op, Settings};
use crate::verbs::RECEIVE_BATCH;

/// What the server sends back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reply {
    /// Nothing: it never sees a read, an atomic, or a write without immediate data.
    None,
    /// Now and then, how far it has got, so that the client never outruns its receives.
    Credits,
    /// A message like each one that it gets.
    Echoes,
}

#[derive(Clone, Copy)]
pub struct StreamLayout {
    pub(super) settings: Settings,
    pub(super) op: Op,
    pub(super) reply: Reply,
    pub(super) window: u32,
    /// How many messages the receiver has room for.
    pub(super) depth: u32,
    pub(super) lossy: bool,
    /// With no immediate data, a message's number is its place in line. To learn what has arrived,
    /// the client puts an empty message in that line, a marker, and the server answers each.
    pub(super) marked: bool,
    /// The number of the first message. Tests start near a wrap.
    pub first: u64,
    /// Its number, if it is one of several.
    pub(super) lane: Option<usize>,
}

impl StreamLayout {
    pub fn new(settings: Settings, op: Op, window: u32) -> Self {
        let (lossy, check) = (!settings.caps().reliable, settings.check);
        let reply = match op {
            _ if lossy && window == 1 => Reply::Echoes,
            _ if op.fetches() => Reply::None,
            Op::Write if !lossy && !check => Reply::None,
            _ => Reply::Credits,
        };
        // Each timeout lets one more message out, and this is the room for those.
        let slack = if check { ((64 << 20) / settings.size.max(1)).clamp(1, 64) } else { 64 };
        let depth = if check { window + slack } else { settings.rx_depth.max(window + slack) };
        Self { settings, op, reply, window, depth, lossy, marked: false, first: 0, lane: None }
    }

    /// For one QP that loses nothing. Its completions need not mean that anything has arrived.
    pub fn without_immediates(self) -> Self {
        Self { marked: !self.op.fetches(), ..self }
    }

    /// Whether a send of one byte follows each write, for the server to verify it by.
    pub(super) fn announces_writes(&self) -> bool {
        self.marked && self.op == Op::Write && self.settings.check
    }

    pub fn in_lane(self, lane: Option<usize>) -> Self {
        Self { lane, ..self }
    }

    pub fn is_one_sided(&self) -> bool {
        self.reply == Reply::None
    }

    pub fn echoes(&self) -> bool {
        self.reply == Reply::Echoes
    }

    /// The most messages' worth of memory that either side needs, besides the first slot.
    pub fn buffers(&self) -> u64 {
        u64::from(if self.settings.check { self.depth + u32::from(self.echoes()) } else { 1 })
    }

    /// siw goes on reading a message after its completion, so there a slot is free only once credited.
    pub(super) fn send_slots(&self) -> u32 {
        if self.marked { self.depth } else { self.window }
    }

    /// How many sends and receives may be posted.
    pub fn depths(&self) -> (u32, u32) {
        let requests_each = 1 + u32::from(self.marked) + u32::from(self.announces_writes());
        (self.window * requests_each, self.depth.saturating_add(RECEIVE_BATCH))
    }

    /// How many slots one-sided operations aim at.
    pub fn targets(&self) -> u32 {
        match self.op {
            _ if !self.settings.check => 1,
            // One more than the client's, so that no slot of its own gets the same bytes twice running,
            // and no two atomics that are under way meet.
            op if op.fetches() => self.window + 1,
            _ => self.depth,
        }
    }

    /// How far the client may run ahead of its credit. On a lossy link that is what is in flight.
    pub(super) fn credit_limit(&self) -> u64 {
        u64::from(if self.lossy { self.window } else { self.depth })
    }
}
