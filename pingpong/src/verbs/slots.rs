//! Names for registered memory: a region is divided into slots for one message each.

use crate::settings::Settings;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug)]
pub struct Slots {
    pub region: u32,
    /// The first slot, which is 0 unless these slots are a part of a region.
    pub first: u32,
    pub count: u32,
    pub length: u32,
}

impl Slots {
    pub fn new(region: u32, count: u32, length: u32) -> Self {
        Self { region, first: 0, count, length }
    }

    /// Returns the first region of every run, which has room for a received message and its header.
    pub fn first(settings: &Settings) -> Self {
        let length = settings.size.saturating_add(settings.caps().header_bytes);
        Self::new(0, 1, length)
    }

    /// Divides the slots into equal `parts`, and returns part number `index`.
    pub fn part(self, index: usize, parts: usize) -> Self {
        let count = self.count / parts as u32;
        Self { first: index as u32 * count, count, ..self }
    }

    /// Returns the size in bytes. The first region is exactly as long as the originals' buffer.
    pub fn bytes(&self) -> u64 {
        if self.region == 0 { self.length.into() } else { self.stride() * u64::from(self.count) }
    }

    /// Returns the distance between slots. Each slot starts on a cache line of its own.
    pub fn stride(&self) -> u64 {
        u64::from(self.length).max(1).next_multiple_of(64)
    }

    /// Returns the span of slot `index`. Indexes wrap around.
    #[inline]
    pub fn span(&self, index: u64) -> Span {
        // Most regions have one slot, and a division takes longer than a post's other arithmetic.
        let turn = if self.count == 1 { 0 } else { index % u64::from(self.count) };
        let slot = self.first + turn as u32;
        Span { region: self.region, slot, offset: 0, length: self.length }
    }

    /// Returns the same slot in the peer's `buffer`, which is divided in the same way.
    pub fn within(&self, buffer: RemoteBuffer, index: u64) -> RemoteBuffer {
        let offset = u64::from(self.span(index).slot) * self.stride();
        RemoteBuffer { address: buffer.address.wrapping_add(offset), ..buffer }
    }
}

/// A part of a slot.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub region: u32,
    pub slot: u32,
    pub offset: u32,
    pub length: u32,
}

impl Span {
    pub fn first_payload(settings: &Settings) -> Self {
        Slots::first(settings).span(0).after(settings.caps().header_bytes)
    }

    pub fn after(self, bytes: u32) -> Self {
        Self { offset: self.offset + bytes, length: self.length - bytes, ..self }
    }

    pub fn first(self, length: u32) -> Self {
        Self { length: length.min(self.length), ..self }
    }
}

/// How a peer names a region that it may read or write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemoteBuffer {
    pub address: u64,
    pub key: u32,
}
