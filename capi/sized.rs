//! Structs that grow between versions, and so come with their size.

use std::{ptr, slice};

/// Copies to a caller whose version has `size` bytes. Fields that we lack become zeros.
///
/// # Safety
/// `to` has `size` bytes.
pub unsafe fn copy_out<T>(from: &T, to: *mut T, size: usize) {
    let to = to.cast::<u8>();
    // SAFETY: the caller has `size` bytes, and no more is read than `from` has.
    unsafe {
        to.write_bytes(0, size);
        to.copy_from(ptr::from_ref(from).cast(), size.min(size_of::<T>()));
    }
}

/// Copies from a caller whose version has `size` bytes. Fields that the caller lacks stay as they
/// are in `into`. Returns whether all the fields that we lack are zero.
///
/// # Safety
/// `from` has `size` bytes, and any bytes are a valid `T`.
pub unsafe fn copy_in<T>(from: *const T, size: usize, into: &mut T) -> bool {
    let from = from.cast::<u8>();
    let common = size.min(size_of::<T>());
    // SAFETY: both have the common bytes, and the caller has the rest.
    unsafe {
        ptr::from_mut(into).cast::<u8>().copy_from(from, common);
        slice::from_raw_parts(from.add(common), size - common).iter().all(|&byte| byte == 0)
    }
}
