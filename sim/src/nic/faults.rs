//! The faults that were asked for. Those of a command are drawn when a send is posted, so a seed
//! gives the same faults to the same sequence of sends, whatever the timing.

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
    /// `bytes` are the message from `start` on.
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

    /// For a message that nothing would resend. One message at a time can be held back.
    pub fn fate(&mut self, settings: &Settings, may_reorder: bool) -> Fate {
        let [loss, duplicate, reorder] = [settings.loss, settings.duplicate, settings.reorder]
            .map(|chance| self.rng.f64() < chance);
        let (fate, count) = match () {
            () if loss => (Fate::Lost, &mut self.lost),
            () if duplicate => (Fate::Duplicated, &mut self.duplicated),
            () if reorder && may_reorder => (Fate::Reordered, &mut self.reordered),
            () => return Fate::Delivered,
        };
        *count += 1;
        fate
    }

    /// From 0 up to 1.
    pub fn draw(&mut self) -> f64 {
        self.rng.f64()
    }

    pub fn corruption(&mut self, chance: f64, length: u32) -> Option<BitFlip> {
        (length > 0 && self.rng.f64() < chance).then(|| {
            self.corrupted += 1;
            BitFlip { offset: self.rng.u32(..length), mask: 1 << self.rng.u8(..8) }
        })
    }

    /// Appends a line to the report, if one was asked for.
    pub fn report(&self, settings: &Settings) {
        let Self { lost, duplicated, reordered, corrupted, .. } = self;
        let line = format!(
            "lost={lost} duplicated={duplicated} reordered={reordered} corrupted={corrupted}\n"
        );
        if let Some(Ok(mut file)) = settings
            .report
            .as_ref()
            .map(|path| OpenOptions::new().append(true).create(true).open(path))
        {
            let _ = file.write_all(line.as_bytes());
        }
    }
}

/// The fate of a QP's next packet.
#[derive(Clone, Copy)]
pub enum Crossing {
    /// With up to this many bytes.
    Passes(usize),
    /// The receiver will notice the gap, and say so after this long.
    Missed(u64),
    Vanishes,
}
