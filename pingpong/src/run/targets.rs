//! Where one-sided operations go, and what atomics find there.

use super::pattern::scramble;
use crate::settings::Op;
use crate::verbs::{Operation, RemoteBuffer, Slots};

/// Slots that are laid out alike on whichever side exposes them.
#[derive(Clone, Copy)]
pub struct Targets {
    pub op: Op,
    pub slots: Slots,
    pub remote: RemoteBuffer,
}

impl Targets {
    #[inline]
    pub fn operation(self, index: u64) -> Operation {
        let at = self.slots.within(self.remote, index);
        match self.op {
            Op::Send | Op::Write => Operation::Write(at),
            Op::Read => Operation::Read(at),
            Op::FetchAdd => Operation::FetchAdd { at, add: self.step(index) },
            Op::CompareSwap => {
                let compare = self.word_before(index);
                Operation::CompareSwap { at, compare, swap: compare.wrapping_add(self.step(index)) }
            }
        }
    }

    /// Returns the value that atomic number `index` finds. Each slot starts at 0, which is the same
    /// in either byte order.
    pub fn word_before(self, index: u64) -> u64 {
        (index / u64::from(self.slots.count)).wrapping_mul(self.step(index))
    }

    /// Returns what an atomic adds. The step differs from slot to slot, and changes every byte.
    fn step(self, index: u64) -> u64 {
        scramble(u64::from(self.slots.span(index).slot) + 1) | 0x0101_0101_0101_0101
    }
}
