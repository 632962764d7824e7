//! Counting what arrives by its sequence number, as ping does.

/// How many sequence numbers back a message can be distinguished from its duplicate.
const MEMORY: u64 = 1 << 16;
/// The low bits of a sequence number, which are all that is transmitted.
pub const SEQUENCE_MASK: u32 = u32::MAX >> 1;

/// Returns the number nearest to `near` that has these low bits.
pub fn widen(low_bits: u32, near: u64) -> u64 {
    let ahead = (low_bits.wrapping_sub(near as u32) << 1) as i32 >> 1;
    near.saturating_add_signed(ahead.into())
}

pub struct ArrivalTally {
    seen: Vec<bool>,
    /// One past the highest number seen.
    pub next: u64,
    /// Every number below this has been seen.
    pub contiguous: u64,
    pub distinct: u64,
    pub duplicates: u64,
    pub reordered: u64,
}

impl ArrivalTally {
    /// Starts as if `first` messages had arrived in order.
    pub fn new(first: u64) -> Self {
        Self {
            seen: vec![true; MEMORY as usize],
            next: first,
            contiguous: first,
            distinct: first,
            duplicates: 0,
            reordered: 0,
        }
    }

    /// Returns whether the message is new. One that is too old to tell counts as a duplicate.
    #[inline]
    pub fn record(&mut self, sequence: u64) -> bool {
        // With no gap, all of `seen` is true already.
        if sequence == self.next && sequence == self.contiguous {
            self.next = sequence + 1;
            self.contiguous = sequence + 1;
            self.distinct += 1;
            return true;
        }
        self.record_among_gaps(sequence)
    }

    #[inline(never)]
    fn record_among_gaps(&mut self, sequence: u64) -> bool {
        let place = |sequence: u64| (sequence % MEMORY) as usize;
        if sequence >= self.next {
            for skipped in (self.next..sequence).take(MEMORY as usize) {
                self.seen[place(skipped)] = false;
            }
            self.next = sequence + 1;
        } else if self.next - sequence > MEMORY || self.seen[place(sequence)] {
            self.duplicates += 1;
            return false;
        } else {
            self.reordered += 1;
        }
        self.seen[place(sequence)] = true;
        self.distinct += 1;
        while self.contiguous < self.next
            && self.next - self.contiguous <= MEMORY
            && self.seen[place(self.contiguous)]
        {
            self.contiguous += 1;
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_counts_are_the_injected_ones() {
        let mut rng = fastrand::Rng::with_seed(7);
        let mut tally = ArrivalTally::new(0);
        let mut lost = 0;
        let mut duplicated = 0;
        let mut reordered = 0;
        for pair in (0..200_000).step_by(2) {
            let (arrivals, count) = match rng.u8(..10) {
                0 => (vec![pair + 1], &mut lost),
                1 => (vec![pair, pair + 1, pair], &mut duplicated),
                2 => (vec![pair + 1, pair], &mut reordered),
                _ => (vec![pair, pair + 1], &mut 0),
            };
            *count += 1;
            for sequence in arrivals {
                tally.record(sequence);
            }
        }
        assert_eq!(
            (200_000 - tally.distinct, tally.duplicates, tally.reordered),
            (lost, duplicated, reordered)
        );
    }

    #[test]
    fn the_contiguous_count_waits_for_a_gap() {
        let mut tally = ArrivalTally::new(0);
        let after = [1, 2, 0, 4].map(|sequence| {
            tally.record(sequence);
            tally.contiguous
        });
        assert_eq!(after, [0, 0, 3, 3]);
    }

    #[test]
    fn numbers_widen_across_the_wrap() {
        for near in [5, (1 << 31) - 1, 1 << 31, 1 << 32, (1 << 40) + 3] {
            for sequence in near - 5..near + 5 {
                assert_eq!(widen(sequence as u32 & SEQUENCE_MASK, near), sequence);
            }
        }
    }
}
