//! What can be wrong with a cable, as the launcher tells it to the device.

use std::fmt;

/// For one command.
pub const MAX_FAULTS: usize = 64;
const MAX_DELAY_NANOS: f64 = 1e10;
const MIN_BITS_PER_S: f64 = 1e5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// A share of packets.
    Loss,
    /// A share of messages.
    Corrupt,
    /// Nanoseconds.
    Delay,
    /// Bits a second.
    Rate,
    /// Bytes.
    PathMtu,
    Rail,
    /// 1, or 0 for up.
    Down,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fault {
    pub device: u8,
    pub flaw: Flaw,
    pub value: f64,
    /// On the monotonic clock, in nanoseconds.
    pub from: u64,
}

impl Fault {
    /// `None` unless the value is one that such a flaw can have.
    pub fn new(device: u8, flaw: u8, value: f64, from: u64) -> Option<Self> {
        use Flaw::*;
        let flaw = *[Loss, Corrupt, Delay, Rate, PathMtu, Rail, Down].get(usize::from(flaw))?;
        let range = match flaw {
            Loss | Corrupt | Down => 0.0..=1.0,
            Delay => 0.0..=MAX_DELAY_NANOS,
            Rate => MIN_BITS_PER_S..=f64::MAX,
            PathMtu => 1.0..=f64::MAX,
            Rail => 0.0..=f64::from(crate::MAX_DEVICES - 1),
        };
        range.contains(&value).then_some(Self { device, flaw, value, from })
    }

    /// As it is displayed.
    pub fn read(text: &str) -> Option<Self> {
        let [device, flaw, value, from] = Vec::from_iter(text.split(','))[..] else { return None };
        Self::new(device.parse().ok()?, flaw.parse().ok()?, value.parse().ok()?, from.parse().ok()?)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{},{},{},{}", self.device, self.flaw as u8, self.value, self.from)
    }
}
