//! A buffer divided into places for one message each.

use crate::verbs::{RegionId, RemoteBuffer, Span};

/// The most that a run registers beyond its first buffer, in one piece.
pub const MAX_SLOT_MEMORY: u64 = 4 << 30;

#[derive(Clone, Copy, Debug)]
pub struct Slots {
    pub buffer: RegionId,
    pub count: u32,
    pub length: u32,
}

impl Slots {
    /// Slots start on cache lines of their own.
    fn stride(&self) -> u64 {
        u64::from(self.length).max(1).next_multiple_of(64)
    }

    pub fn bytes(&self) -> u64 {
        self.stride() * u64::from(self.count)
    }

    /// Where slot `index` starts. Indexes wrap around.
    fn offset(&self, index: u64) -> u64 {
        index % u64::from(self.count) * self.stride()
    }

    pub fn span(&self, index: u64) -> Span {
        Span {
            buffer: self.buffer,
            slot: (index % u64::from(self.count)) as u32,
            offset: self.offset(index) as usize,
            length: self.length,
        }
    }

    /// The same slot in the peer's `buffer`, which is divided alike.
    pub fn within(&self, buffer: RemoteBuffer, index: u64) -> RemoteBuffer {
        RemoteBuffer { address: buffer.address.wrapping_add(self.offset(index)), ..buffer }
    }
}
