//! A sliding window over a link that loses, duplicates and reorders: plain state, with no I/O or
//! clock. Sequence numbers wrap, and an acknowledgement is the next number that is expected.

use std::collections::VecDeque;

/// Returns how far `later` is past `earlier`. The result is negative if it is before.
pub fn distance(earlier: u32, later: u32) -> i32 {
    later.wrapping_sub(earlier) as i32
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ack {
    /// The acknowledgement covers this many more segments.
    Advanced(u32),
    /// The receiver lacks the next segment, which is now due again.
    Duplicate,
    Old,
    /// The acknowledgement was carried on data, and covers nothing new.
    Unchanged,
    /// The acknowledgement covers a segment that was never sent.
    Rejected,
}

#[derive(Clone, Copy, Default)]
struct Segment {
    /// The number of outstanding posts, each of which may be reading the segment's buffer.
    posts: u32,
    due: bool,
    /// Whether a duplicate acknowledgement has already caused a retransmit.
    fast_retransmitted: bool,
}

#[derive(Default)]
pub struct SendWindow {
    /// The segments, starting with the oldest one whose buffer is still in use.
    segments: VecDeque<Segment>,
    capacity: usize,
    oldest: u32,
    unacknowledged: u32,
    never_posted: u32,
    due: VecDeque<u32>,
    pub retransmits: u64,
    pub old_acks: u64,
}

impl SendWindow {
    pub fn new(capacity: usize, first: u32) -> Self {
        Self {
            segments: VecDeque::with_capacity(capacity),
            capacity,
            oldest: first,
            unacknowledged: first,
            never_posted: first,
            due: VecDeque::with_capacity(2 * capacity),
            retransmits: 0,
            old_acks: 0,
        }
    }

    fn segment(&mut self, sequence: u32) -> Option<&mut Segment> {
        self.segments.get_mut(sequence.wrapping_sub(self.oldest) as usize)
    }

    /// Numbers a new segment, if the buffer for it is free.
    pub fn push(&mut self) -> Option<u32> {
        if self.segments.len() >= self.capacity {
            return None;
        }
        let sequence = self.oldest.wrapping_add(self.segments.len() as u32);
        self.segments.push_back(Segment { due: true, ..Segment::default() });
        self.due.push_back(sequence);
        Some(sequence)
    }

    /// Returns the next segment to post, which then counts as posted.
    pub fn next_due(&mut self) -> Option<u32> {
        loop {
            let sequence = self.due.pop_front()?;
            if distance(self.unacknowledged, sequence) < 0 {
                continue;
            }
            let Some(segment) = self.segment(sequence) else { continue };
            segment.due = false;
            segment.posts += 1;
            if sequence == self.never_posted {
                self.never_posted = sequence.wrapping_add(1);
            } else {
                self.retransmits += 1;
            }
            return Some(sequence);
        }
    }

    pub fn post_completed(&mut self, sequence: u32) {
        if let Some(segment) = self.segment(sequence) {
            segment.posts = segment.posts.saturating_sub(1);
        }
        self.release();
    }

    /// Processes an acknowledgement. `alone` says that it came by itself, and not on data.
    pub fn acknowledge(&mut self, ack: u32, alone: bool) -> Ack {
        let outstanding = distance(self.unacknowledged, self.never_posted);
        match distance(self.unacknowledged, ack) {
            newly_acked if newly_acked > outstanding => Ack::Rejected,
            newly_acked @ 1.. => {
                self.unacknowledged = ack;
                self.release();
                Ack::Advanced(newly_acked as u32)
            }
            0 if !alone => Ack::Unchanged,
            0 if outstanding > 0 => {
                // Each later segment causes another duplicate. One retransmit answers them all.
                if self.segment(ack).is_some_and(|segment| {
                    !std::mem::replace(&mut segment.fast_retransmitted, true)
                }) {
                    self.retransmit(ack);
                }
                Ack::Duplicate
            }
            _ => {
                self.old_acks += 1;
                Ack::Old
            }
        }
    }

    /// Makes everything that is posted and unacknowledged due again.
    pub fn time_out(&mut self) {
        for step in (0..distance(self.unacknowledged, self.never_posted)).rev() {
            self.retransmit(self.unacknowledged.wrapping_add(step as u32));
        }
    }

    fn retransmit(&mut self, sequence: u32) {
        if self.segment(sequence).is_some_and(|segment| !std::mem::replace(&mut segment.due, true))
        {
            self.due.push_front(sequence);
        }
    }

    /// Frees the oldest buffers that are both acknowledged and no longer posted.
    fn release(&mut self) {
        while self.oldest != self.unacknowledged
            && self.segments.front().is_some_and(|segment| segment.posts == 0)
        {
            self.segments.pop_front();
            self.oldest = self.oldest.wrapping_add(1);
        }
    }

    pub fn is_flushed(&self) -> bool {
        self.segments.is_empty()
    }
}

/// A window that holds a `T` for each segment until that segment's turn.
pub struct ReceiveWindow<T> {
    waiting: VecDeque<Option<T>>,
    capacity: usize,
    expected: u32,
    ack_due: bool,
    pub duplicates: u64,
    pub reordered: u64,
}

impl<T> ReceiveWindow<T> {
    pub fn new(capacity: usize, expected: u32) -> Self {
        let waiting = VecDeque::with_capacity(capacity);
        Self { waiting, capacity, expected, ack_due: false, duplicates: 0, reordered: 0 }
    }

    /// Gives `item` back if the segment is old, repeated or beyond the window.
    pub fn accept(&mut self, sequence: u32, item: T) -> Option<T> {
        self.ack_due = true;
        let place = usize::try_from(distance(self.expected, sequence)).ok();
        match place {
            Some(place) if place >= self.capacity => return Some(item),
            Some(place) if place >= self.waiting.len() => {
                self.waiting.resize_with(place + 1, || None)
            }
            Some(place) if self.waiting[place].is_none() => self.reordered += 1,
            _ => {
                self.duplicates += 1;
                return Some(item);
            }
        }
        self.waiting[place?].replace(item)
    }

    pub fn next_in_order(&mut self) -> Option<T> {
        let item = self.waiting.front_mut()?.take()?;
        self.waiting.pop_front();
        self.expected = self.expected.wrapping_add(1);
        Some(item)
    }

    pub fn ack(&self) -> u32 {
        self.expected
    }

    /// Returns how many acknowledgements to send alone. `carried` says that one has just been sent
    /// with data. A gap gets two, so that the second is a duplicate even if the first is new.
    pub fn take_acks(&mut self, carried: bool) -> u32 {
        match (std::mem::take(&mut self.ack_due), self.waiting.is_empty()) {
            (false, _) => 0,
            (true, true) => u32::from(!carried),
            (true, false) => 2,
        }
    }
}
