//! The layout of a stream, which both sides derive from the same test.

use crate::settings::{Op, Settings};
use crate::verbs::RECEIVE_BATCH;

/// What the receiver sends back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReplyKind {
    /// The receiver sends nothing, because it never sees a read, an atomic, or a write without
    /// immediate data.
    None,
    /// The receiver periodically reports how far it has got, so that the sender never outruns its
    /// receives.
    Credits,
    /// The receiver answers each message with a similar one.
    Echoes,
}

#[derive(Clone, Copy)]
pub struct StreamLayout {
    pub(super) settings: Settings,
    pub(super) op: Op,
    pub(super) reply: ReplyKind,
    pub(super) window: u32,
    /// How many messages the receiver has room for.
    pub(super) depth: u32,
    pub(super) lossy: bool,
    /// Whether the stream has no immediate data, so that a message's number is its position in the
    /// stream. To learn what has arrived, the sender inserts an empty message, called a marker, and
    /// the receiver answers each marker.
    pub(super) marked: bool,
    /// The number of the first message. Tests start near a wrap.
    pub first: u64,
    /// The lane's number, if there are several.
    pub(super) lane: Option<usize>,
}

impl StreamLayout {
    pub fn new(settings: Settings, op: Op, window: u32) -> Self {
        let lossy = !settings.caps().reliable;
        let check = settings.check;
        let reply = match op {
            _ if lossy && window == 1 => ReplyKind::Echoes,
            _ if op.fetches() => ReplyKind::None,
            Op::Write if !lossy && !check => ReplyKind::None,
            _ => ReplyKind::Credits,
        };
        // Each timeout lets one more message out. The slack is the room for those messages.
        let slack = if check { ((64 << 20) / settings.size.max(1)).clamp(1, 64) } else { 64 };
        let depth = if check { window + slack } else { settings.rx_depth.max(window + slack) };
        Self { settings, op, reply, window, depth, lossy, marked: false, first: 0, lane: None }
    }

    /// Has that many `lanes` share the slack of a verified stream, so that its buffers do not grow
    /// with their number. A lane that can time out needs all of its own.
    pub fn shared_by(self, lanes: u32) -> Self {
        if self.lossy || !self.settings.check {
            return self;
        }
        let slack = (self.depth - self.window).div_ceil(lanes.max(1));
        Self { depth: self.window + slack, ..self }
    }

    /// Uses markers in place of immediate data. This needs a single QP that loses nothing. Its
    /// completions need not mean that anything has arrived.
    pub fn without_immediates(self) -> Self {
        Self { marked: !self.op.fetches(), ..self }
    }

    /// Returns whether a one-byte send follows each write, to tell the receiver to verify it.
    pub(super) fn announces_writes(&self) -> bool {
        self.marked && self.op == Op::Write && self.settings.check
    }

    pub fn in_lane(self, lane: Option<usize>) -> Self {
        Self { lane, ..self }
    }

    pub fn is_one_sided(&self) -> bool {
        self.reply == ReplyKind::None
    }

    pub fn echoes(&self) -> bool {
        self.reply == ReplyKind::Echoes
    }

    /// Returns the most messages that either side needs memory for, besides the first slot.
    pub fn buffers(&self) -> u64 {
        u64::from(if self.settings.check { self.depth + u32::from(self.echoes()) } else { 1 })
    }

    /// Returns how many requests the sender posts at once.
    pub(super) fn list_length(&self) -> u64 {
        u64::from(self.window / 4).max(1)
    }

    /// Returns how many slots the sender needs. siw goes on reading a message after its completion,
    /// so with markers a slot is free only once it is credited.
    pub(super) fn send_slots(&self) -> u32 {
        if self.marked { self.depth } else { self.window }
    }

    /// Returns how many sends and receives may be posted.
    pub fn depths(&self) -> (u32, u32) {
        let requests_each = 1 + u32::from(self.marked) + u32::from(self.announces_writes());
        let sign_of_progress = u32::from(self.is_one_sided());
        (self.window * requests_each + sign_of_progress, self.depth.saturating_add(RECEIVE_BATCH))
    }

    /// Returns how many slots the one-sided operations target.
    pub fn targets(&self) -> u32 {
        match self.op {
            _ if !self.settings.check => 1,
            // There is one slot more than the sender has. No slot of the sender's then gets the
            // same bytes twice in a row, and no two outstanding atomics share a target.
            op if op.fetches() => self.window + 1,
            _ => self.depth,
        }
    }

    /// Returns how far the sender may run ahead of its credit. On a lossy link, that is the number
    /// of messages in flight.
    pub(super) fn credit_limit(&self) -> u64 {
        u64::from(if self.lossy { self.window } else { self.depth })
    }
}
