//! A constant-time map from a QP's number to its index.

use crate::diagnosis::{Error, Kind, Result};

/// An open-addressed table, at most half full.
pub struct QpIndex {
    /// Each entry is a QP number and its index.
    entries: Box<[(u32, u32); Self::SLOTS]>,
    qps: usize,
}

impl QpIndex {
    const SLOTS: usize = 1024;
    /// No QP has this number, because QP numbers have 24 bits.
    const VACANT: u32 = u32::MAX;

    /// Builds the table from the numbers of each QP. A QP may have several.
    pub fn new<const N: usize>(qps: impl Iterator<Item = [u32; N]>) -> Self {
        let mut table = Self { entries: Box::new([(Self::VACANT, 0); Self::SLOTS]), qps: 0 };
        for (index, numbers) in (0..).zip(qps) {
            for number in numbers {
                let slot = table.slot(number);
                table.entries[slot] = (number, index);
            }
            table.qps += 1;
        }
        table
    }

    pub fn qps(&self) -> usize {
        self.qps
    }

    /// Returns the slot that holds `number`, or else the vacant slot where it belongs.
    #[inline]
    fn slot(&self, number: u32) -> usize {
        let mut slot = number as usize % Self::SLOTS;
        while self.entries[slot].0 != number && self.entries[slot].0 != Self::VACANT {
            slot = (slot + 1) % Self::SLOTS;
        }
        slot
    }

    #[inline]
    pub fn find(&self, number: u32) -> Result<usize> {
        match self.entries[self.slot(number)] {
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
