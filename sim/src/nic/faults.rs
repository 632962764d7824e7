//! Injected faults. The faults of a command are drawn when a send is posted, so a seed gives the
//! same faults to the same sequence of sends, whatever the timing.

use crate::settings::Settings;
use std::fs::OpenOptions;
use std::io::Write;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Delivered,
    Lost,
    Duplicated,
    Reordered,
}

#[derive(Clone, Copy)]
pub struct BitFlip {
    pub offset: u32,
    pub mask: u8,
}

impl BitFlip {
    /// Flips the bit if it lies in `bytes`, which hold the message from offset `start` on.
    pub fn apply(self, start: u32, bytes: &mut [u8]) {
        if let Some(byte) = bytes.get_mut(self.offset.wrapping_sub(start) as usize) {
            *byte ^= self.mask;
        }
    }
}

pub struct Faults {
    pub any: bool,
    rng: fastrand::Rng,
    pub lost: u64,
    duplicated: u64,
    reordered: u64,
    corrupted: u64,
}

impl Faults {
    pub fn new(settings: &Settings) -> Self {
        let any = settings.loss + settings.duplicate + settings.reorder + settings.corrupt > 0.0;
        Self {
            any,
            rng: fastrand::Rng::with_seed(settings.seed ^ u64::from(settings.port.lid() - 1) << 32),
            lost: 0,
            duplicated: 0,
            reordered: 0,
            corrupted: 0,
        }
    }

    /// Draws the fate of an unreliable message. Only one message at a time can be held back for
    /// reordering.
    pub fn fate(&mut self, settings: &Settings, may_reorder: bool) -> Fate {
        // All three are drawn every time, so that one fault does not shift the draws of the others.
        let lose = self.draw() < settings.loss;
        let duplicate = self.draw() < settings.duplicate;
        let reorder = self.draw() < settings.reorder;
        if lose {
            self.lost += 1;
            Fate::Lost
        } else if duplicate {
            self.duplicated += 1;
            Fate::Duplicated
        } else if reorder && may_reorder {
            self.reordered += 1;
            Fate::Reordered
        } else {
            Fate::Delivered
        }
    }

    /// Returns a random number from 0 up to 1.
    pub fn draw(&mut self) -> f64 {
        self.rng.f64()
    }

    pub fn corruption(&mut self, chance: f64, length: u32) -> Option<BitFlip> {
        if length > 0 && self.draw() < chance {
            self.corrupted += 1;
            return Some(BitFlip { offset: self.rng.u32(..length), mask: 1 << self.rng.u8(..8) });
        }
        None
    }

    /// Appends a line to the report, if one was asked for.
    pub fn report(&self, settings: &Settings) {
        let Some(path) = &settings.report else { return };
        let Self { lost, duplicated, reordered, corrupted, .. } = self;
        let line = format!(
            "lost={lost} duplicated={duplicated} reordered={reordered} corrupted={corrupted}\n"
        );
        if let Ok(mut file) = OpenOptions::new().append(true).create(true).open(path) {
            let _ = file.write_all(line.as_bytes());
        }
    }
}

/// What happens to a QP's next packet on faulty cables.
#[derive(Clone, Copy)]
pub enum Transit {
    /// The packet arrives, and may carry up to this many bytes.
    Arrives(usize),
    /// The packet is lost. The receiver notices the gap, and its NAK arrives after this many
    /// nanoseconds.
    LostWithNak(u64),
    /// The packet is lost, and only a timeout reveals that.
    Lost,
}
