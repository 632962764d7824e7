//! From QP number to index in constant time.

use crate::diagnosis::{Error, Kind, Result};

/// An open-addressed table, at most half full.
pub struct QpIndex(Box<[(u32, u32); Self::SLOTS]>, usize);

impl QpIndex {
    const SLOTS: usize = 1024;
    /// QP numbers have 24 bits.
    const VACANT: u32 = u32::MAX;

    /// A QP may go by several numbers.
    pub fn new<const N: usize>(qps: impl Iterator<Item = [u32; N]>) -> Self {
        let mut table = Self(Box::new([(Self::VACANT, 0); Self::SLOTS]), 0);
        for (index, numbers) in (0..).zip(qps) {
            for number in numbers {
                let slot = table.slot(number);
                table.0[slot] = (number, index);
            }
            table.1 += 1;
        }
        table
    }

    pub fn qps(&self) -> usize {
        self.1
    }

    /// The slot that holds `number`, or else the vacant one where it belongs.
    #[inline]
    fn slot(&self, number: u32) -> usize {
        let mut slot = number as usize % Self::SLOTS;
        while self.0[slot].0 != number && self.0[slot].0 != Self::VACANT {
            slot = (slot + 1) % Self::SLOTS;
        }
        slot
    }

    #[inline]
    pub fn find(&self, number: u32) -> Result<usize> {
        match self.0[self.slot(number)] {
            (Self::VACANT, _) => {
                Err(Error::new(Kind::Completion).then(format!("Couldn't find QPN {number:06x}")))
            }
            (_, index) => Ok(index as usize),
        }
    }
}

#[test]
fn colliding_qp_numbers_are_told_apart() {
    let index = QpIndex::new((0..255).map(|qp| [qp * 1024 + 1023]));
    assert!((0..255).all(|qp| index.find(qp * 1024 + 1023).unwrap() == qp as usize));
    assert!(index.find(7).is_err());
}
