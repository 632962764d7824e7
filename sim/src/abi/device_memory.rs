//! Memory on the device.

use super::context::device_of;
use super::handle::{Handle, Kind, Object};
use super::{Zeroed, non_null, object, status};
use crate::driver::{Device, Share};
use crate::{Result, require};
use pingpong_adapters::Quirk;
use rdma_sys::*;
use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

pub struct Dm {
    pub device: Arc<Device>,
    /// The memory, kept as words so that it is aligned for atomics.
    words: Box<[AtomicU64]>,
    length: usize,
    _share: Share,
}

impl Object for Dm {
    type Public = ibv_dm;
    const KIND: Kind = Kind::Dm;
}

impl Dm {
    /// Returns the start of a range, or `None` unless all of the range lies inside the memory.
    pub fn range(&self, offset: u64, length: usize) -> Option<*mut u8> {
        let inside = offset.checked_add(length as u64)? <= self.length as u64;
        inside.then(|| self.words.as_ptr().cast::<u8>().cast_mut().wrapping_add(offset as usize))
    }
}

/// Checks a copy, and returns its start in device memory. Copies are made of 4-byte words, but sim0
/// itself allows a short word at the end of the memory.
fn check_copy(dm: *mut ibv_dm, offset: u64, host: *const c_void, length: usize) -> Result<*mut u8> {
    let dm = Handle::<Dm>::find(dm)?;
    require(!host.is_null(), libc::EFAULT)?;
    let start = dm.range(offset, length).ok_or(libc::EFAULT)?;
    let reaches_end = offset as usize + length == dm.length;
    let may_end_short = reaches_end && !dm.device.settings.adapter.does(Quirk::WordCopies);
    require(offset % 4 == 0 && (length % 4 == 0 || may_end_short), libc::EINVAL)?;
    Ok(start)
}

unsafe extern "C" fn copy_to(
    dm: *mut ibv_dm,
    at: u64,
    from: *const c_void,
    length: usize,
) -> c_int {
    status(|| {
        let to = check_copy(dm, at, from, length)?;
        // SAFETY: the program has `length` bytes at `from`, and `check_copy` has checked `to`.
        unsafe { to.copy_from(from.cast(), length) };
        Ok(())
    })
}

unsafe extern "C" fn copy_from(to: *mut c_void, dm: *mut ibv_dm, at: u64, length: usize) -> c_int {
    status(|| {
        let from = check_copy(dm, at, to, length)?;
        // SAFETY: the program has `length` bytes at `to`, and `check_copy` has checked `from`.
        unsafe { from.copy_to(to.cast(), length) };
        Ok(())
    })
}

pub unsafe extern "C" fn alloc_dm(
    context: *mut ibv_context,
    attr: *mut ibv_alloc_dm_attr,
) -> *mut ibv_dm {
    object(|| {
        let device = device_of(context)?;
        // SAFETY: the attributes are null or valid.
        let length = non_null(unsafe { attr.as_ref() })?.length;
        require(length > 0, libc::EINVAL)?;
        let _share = device.memory.take(length)?;
        let words = (0..length.div_ceil(8)).map(|_| AtomicU64::new(0)).collect();
        let mut verbs = ibv_dm { context, ..Zeroed::zeroed() };
        if !device.settings.adapter.does(Quirk::NoDeviceCopies) {
            verbs.memcpy_to_dm = Some(copy_to);
            verbs.memcpy_from_dm = Some(copy_from);
        }
        Handle::create(|_| Ok((verbs, Dm { device, words, length, _share })))
    })
}

pub extern "C" fn free_dm(dm: *mut ibv_dm) -> c_int {
    status(|| Handle::<Dm>::find(dm)?.destroy().map(drop))
}
