//! Which slots of a region the device may be using. As with references, we may read a slot that the
//! device only reads, and write only a slot that it does not use at all. Breaking that rule is a
//! bug, and panics.

use super::Span;
use std::collections::VecDeque;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Reading,
    Writing,
}

pub struct Loans {
    /// For each slot and use, the requests that have yet to complete.
    outstanding: Vec<[u32; 2]>,
    /// For each use, whether the device keeps the whole region until the queues are gone.
    kept: [bool; 2],
}

impl Loans {
    pub fn new(slots: u32) -> Self {
        Self { outstanding: vec![[0; 2]; slots as usize], kept: [false; 2] }
    }

    /// Lends a slot to the device. Returns whether the slot must be given back, which is
    /// unnecessary if the device keeps the whole region.
    #[inline]
    pub fn lend(&mut self, slot: u32, to: Use) -> bool {
        let counted = !self.kept[to as usize] && !self.kept[Use::Writing as usize];
        self.outstanding[slot as usize][to as usize] += u32::from(counted);
        counted
    }

    pub fn give_back(&mut self, slot: u32, from: Use) {
        self.outstanding[slot as usize][from as usize] -= 1;
    }

    pub fn give_all_back(&mut self) {
        self.outstanding.fill([0; 2]);
    }

    #[inline]
    pub fn keep(&mut self, to: Use) {
        self.kept[to as usize] = true;
    }

    /// Panics unless we may use `slot` as `ours` says.
    pub fn assert_allow(&self, slot: u32, ours: Use) {
        let lent =
            |to: Use| self.kept[to as usize] || self.outstanding[slot as usize][to as usize] > 0;
        let taken = lent(Use::Writing) || ours == Use::Writing && lent(Use::Reading);
        assert!(!taken, "slot {slot} is the device's, and not ours for {ours:?}");
    }
}

/// What one QP's posted sends have on loan. Each loan has the number of its list, because some
/// devices complete the lists out of order.
#[derive(Default)]
pub struct SendLoans {
    loans: VecDeque<(u16, Span, Use)>,
    /// The number of the list that is being built.
    list: u16,
}

impl SendLoans {
    /// No send queue is deep enough for two of its lists to have the same number.
    pub const NUMBER_BITS: u32 = 15;

    pub fn reserve(&mut self, loans: usize) {
        self.loans.reserve(loans);
    }

    pub fn is_empty(&self) -> bool {
        self.loans.is_empty()
    }

    #[inline]
    pub fn add(&mut self, span: Span, to: Use) {
        self.loans.push_back((self.list, span, to));
    }

    /// Ends the list that is being built, and returns its number.
    #[inline]
    pub fn end_list(&mut self) -> u16 {
        let next = (self.list + 1) % (1 << Self::NUMBER_BITS);
        std::mem::replace(&mut self.list, next)
    }

    /// Yields the loans of a list that has completed. Each is removed only as it is yielded, so the
    /// caller must take them all.
    #[inline(always)]
    pub fn take(&mut self, list: u16) -> impl Iterator<Item = (Span, Use)> {
        let start = self.loans.iter().position(|loan| loan.0 == list).unwrap_or(0);
        std::iter::from_fn(move || {
            self.loans.get(start).filter(|loan| loan.0 == list)?;
            // Nearly always the oldest list completes first.
            let loan = if start == 0 { self.loans.pop_front() } else { self.loans.remove(start) };
            loan.map(|(_, span, to)| (span, to))
        })
    }
}

#[test]
fn a_list_that_completes_early_gives_back_only_its_own_slots() {
    let slots = super::Slots::new(1, 9, 8);
    let mut lent = SendLoans::default();
    let lists = [&[0, 1][..], &[], &[2], &[3, 4]].map(|list| {
        for &slot in list {
            lent.add(slots.span(slot), Use::Reading);
        }
        lent.end_list()
    });
    let mut complete = |at: usize| lent.take(lists[at]).map(|(span, _)| span.slot).collect();
    let given_back: [Vec<u32>; 4] = [2, 1, 3, 0].map(&mut complete);
    assert_eq!(given_back, [&[2][..], &[], &[3, 4], &[0, 1]]);
}

#[test]
fn we_read_what_the_device_only_reads_and_write_what_it_has_given_back() {
    let allowed = |loans: &Loans, slot| {
        [Use::Reading, Use::Writing]
            .map(|ours| std::panic::catch_unwind(|| loans.assert_allow(slot, ours)).is_ok())
    };
    let mut loans = Loans::new(2);
    assert!([Use::Reading, Use::Writing, Use::Writing].iter().all(|&to| loans.lend(0, to)));
    for (back, after) in
        [(Use::Writing, [false; 2]), (Use::Writing, [true, false]), (Use::Reading, [true; 2])]
    {
        loans.give_back(0, back);
        assert_eq!((allowed(&loans, 0), allowed(&loans, 1)), (after, [true; 2]));
    }
    loans.keep(Use::Writing);
    assert_eq!((allowed(&loans, 1), loans.lend(1, Use::Reading)), ([false; 2], false));
}
