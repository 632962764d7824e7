//! A dma-buf that a region has. Here that is any file which can be mapped, such as a memfd.

use crate::driver::Device;
use crate::{Result, errno_of, require, sys};
use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::{io, ptr};

pub struct DmaBuf {
    device: Arc<Device>,
    mapping: *mut c_void,
    mapped_bytes: usize,
    /// Where in the mapping the region begins.
    skipped: usize,
}

impl DmaBuf {
    pub fn map(device: Arc<Device>, fd: c_int, offset: u64, length: usize) -> Result<Self> {
        let failure = || errno_of(io::Error::last_os_error());
        // SAFETY: the call takes no pointer. A dma-buf tells its size in this way too.
        let size = u64::try_from(unsafe { libc::lseek64(fd, 0, libc::SEEK_END) })
            .map_err(|_| failure())?;
        require(
            length > 0 && offset.checked_add(length as u64).is_some_and(|end| end <= size),
            libc::EINVAL,
        )?;
        let skipped = (offset % sys::page_size() as u64) as usize;
        let mapped_bytes = skipped + length;
        let rights = libc::PROT_READ | libc::PROT_WRITE;
        let start = (offset - skipped as u64) as libc::off64_t;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let mapping = unsafe {
            libc::mmap64(ptr::null_mut(), mapped_bytes, rights, libc::MAP_SHARED, fd, start)
        };
        require(mapping != libc::MAP_FAILED, libc::EINVAL)?;
        device.count_dmabufs(1);
        Ok(Self { device, mapping, mapped_bytes, skipped })
    }

    pub fn address(&self) -> usize {
        self.mapping as usize + self.skipped
    }
}

impl Drop for DmaBuf {
    fn drop(&mut self) {
        self.device.count_dmabufs(-1);
        // SAFETY: the region has been removed, so nothing reaches the mapping.
        unsafe { libc::munmap(self.mapping, self.mapped_bytes) };
    }
}
