//! The faults of a port, as the launcher passes them to the device.

use std::fmt;

/// The most faults that one command can have.
pub const MAX_FAULTS: usize = 64;
const MAX_DELAY_NANOS: f64 = 1e10;
const MIN_BITS_PER_S: f64 = 1e5;

/// The kind of a fault, which decides what its value means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// The value is the share of packets that are lost.
    Loss,
    /// The value is the share of messages that are corrupted.
    Corrupt,
    /// The value is a delay in nanoseconds.
    Delay,
    /// The value is a rate in bits per second.
    Rate,
    /// The value is the largest packet that passes, in bytes.
    PathMtu,
    /// The value is the rail that the cable is plugged into.
    Rail,
    /// The value is 1 if the cable is down, or 0 if it is up.
    Down,
    /// The value is how many lanes work between a machine's PCIe switch and its CPU.
    PcieLanes,
    /// The value has a bit for each priority on which a machine's interface has PFC.
    Pfc,
    /// The value is the rate in bits per second of a process that has a dma-buf registered.
    GpuRate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fault {
    pub device: u8,
    pub flaw: Flaw,
    pub value: f64,
    /// When the fault begins, in nanoseconds on the monotonic clock.
    pub from: u64,
}

impl Fault {
    /// Returns `None` unless the value is valid for this kind of fault.
    pub fn new(device: u8, flaw: u8, value: f64, from: u64) -> Option<Self> {
        use Flaw::*;
        let flaw = *[Loss, Corrupt, Delay, Rate, PathMtu, Rail, Down, PcieLanes, Pfc, GpuRate]
            .get(usize::from(flaw))?;
        let range = match flaw {
            Loss | Corrupt | Down => 0.0..=1.0,
            Delay => 0.0..=MAX_DELAY_NANOS,
            Rate | GpuRate => MIN_BITS_PER_S..=f64::MAX,
            PathMtu => 1.0..=f64::MAX,
            PcieLanes => 1.0..=16.0,
            Pfc => 0.0..=255.0,
            Rail => 0.0..=f64::from(crate::MAX_DEVICES - 1),
        };
        range.contains(&value).then_some(Self { device, flaw, value, from })
    }

    /// Parses the text that `Display` writes.
    pub fn read(text: &str) -> Option<Self> {
        let fields: Vec<&str> = text.split(',').collect();
        let [device, flaw, value, from] = fields[..] else { return None };
        Self::new(device.parse().ok()?, flaw.parse().ok()?, value.parse().ok()?, from.parse().ok()?)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{},{},{},{}", self.device, self.flaw as u8, self.value, self.from)
    }
}
