//! A GPU, and a piece of its memory.

use super::driver::{DmaBuf, GpuDriver};
use crate::diagnosis::Result;
use crate::facts::{GpuAbilities, GpuCard};

/// A GPU gives an adapter its memory in pages of this size, which two buffers must not share.
const GPU_PAGE: usize = 64 << 10;

#[derive(Clone)]
pub struct Gpu {
    pub(super) driver: &'static dyn GpuDriver,
    pub abilities: GpuAbilities,
    /// This is `None` if sysfs does not show the GPU.
    pub card: Option<GpuCard>,
}

/// The CPU cannot touch this memory.
pub struct GpuMemory {
    driver: &'static dyn GpuDriver,
    gpu: u32,
    address: u64,
    bytes: usize,
}

impl Gpu {
    pub fn with_card(self, card: Option<GpuCard>) -> Self {
        Self { card, ..self }
    }

    pub fn allocate(&self, bytes: usize) -> Result<GpuMemory> {
        let gpu = self.abilities.number;
        let bytes = bytes.max(1).next_multiple_of(GPU_PAGE);
        Ok(GpuMemory {
            driver: self.driver,
            gpu,
            address: self.driver.allocate(gpu, bytes)?,
            bytes,
        })
    }
}

impl GpuMemory {
    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn export(&self) -> Result<DmaBuf> {
        self.driver.export(self.gpu, self.address, self.bytes)
    }

    pub fn upload(&self, offset: usize, from: &[u8]) -> Result<()> {
        assert!(offset + from.len() <= self.bytes);
        // SAFETY: the range lies in this memory.
        unsafe { self.driver.upload(self.gpu, self.address + offset as u64, from) }
    }

    pub fn download(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        assert!(offset + into.len() <= self.bytes);
        // SAFETY: the range lies in this memory.
        unsafe { self.driver.download(self.gpu, self.address + offset as u64, into) }
    }
}

impl Drop for GpuMemory {
    fn drop(&mut self) {
        // SAFETY: the memory is ours, and its owner has taken it from the adapter first.
        unsafe { self.driver.free(self.gpu, self.address) };
    }
}
