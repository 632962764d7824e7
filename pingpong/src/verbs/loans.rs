//! Which slots of a region the device may be using. As with references, we may read what it only
//! reads, and write only what it does not use at all. Breaking that is a bug, and panics.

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

    /// Returns whether the slot must be given back, which it need not if it is kept anyway.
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

    /// Panics unless we may make that use of `slot`.
    pub fn assert_allow(&self, slot: u32, ours: Use) {
        let lent =
            |to: Use| self.kept[to as usize] || self.outstanding[slot as usize][to as usize] > 0;
        let taken = lent(Use::Writing) || ours == Use::Writing && lent(Use::Reading);
        assert!(!taken, "slot {slot} is the device's, and not ours for {ours:?}");
    }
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
