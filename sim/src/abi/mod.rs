//! The libibverbs ABI. Each object starts with the struct that `verbs.h` declares, so a pointer
//! to one is a pointer to the other.
//!
//! Every function here is called from C, under the contract of its manual page: objects are live
//! ones that this device made, and attribute structs are valid. That is the reason for each
//! `unsafe` block that gives no other.

#![allow(clippy::missing_safety_doc)]

mod address;
mod context;
mod cq;
mod memory;
mod post;
mod qp;
mod query;
mod refused;
mod srq;

use crate::Result;
use std::ffi::c_int;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{ptr, slice};

fn set_errno(errno: i32) {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = errno };
}

/// For verbs that return an errno.
#[inline]
fn status(result: Result<()>) -> c_int {
    result.inspect_err(|&errno| set_errno(errno)).err().unwrap_or(0)
}

/// For verbs that return -1.
fn minus_one(result: Result<()>) -> c_int {
    -c_int::from(status(result) != 0)
}

/// For verbs that return an object.
fn object<T, C>(result: Result<Box<T>>) -> *mut C {
    result
        .inspect_err(|&errno| set_errno(errno))
        .map_or(ptr::null_mut(), |object| Box::into_raw(object).cast())
}

/// # Safety
/// `T` is a C struct of integers and pointers.
unsafe fn zeroed<T>() -> T {
    // SAFETY: the caller's promise.
    unsafe { std::mem::zeroed() }
}

/// Copies a struct that grows between versions to a caller whose version has `size` bytes.
///
/// # Safety
/// `to` has `size` writable bytes.
unsafe fn copy_out<T>(from: &T, to: *mut T, size: usize) {
    // SAFETY: the caller's promise, and no more is read than `from` has.
    unsafe {
        to.cast::<u8>().write_bytes(0, size);
        to.cast::<u8>().copy_from(ptr::from_ref(from).cast(), size.min(size_of::<T>()));
    }
}

/// # Safety
/// `start` has `count` elements, if that is positive.
#[inline]
unsafe fn list<'caller, T>(start: *const T, count: isize) -> Result<&'caller [T]> {
    match count {
        0 => Ok(&[]),
        // SAFETY: the caller's promise.
        1.. if !start.is_null() => Ok(unsafe { slice::from_raw_parts(start, count as usize) }),
        _ => Err(libc::EINVAL),
    }
}

/// A lock that one verb takes and another releases.
#[derive(Default)]
struct Section(AtomicBool);

impl Section {
    fn enter(&self) {
        while self.0.swap(true, Acquire) {
            std::thread::yield_now();
        }
    }

    fn leave(&self) {
        self.0.store(false, Release);
    }
}

/// Counts the objects that depend on one, which cannot be destroyed while there are any.
#[derive(Default)]
struct Users(AtomicUsize);

/// One such dependence.
struct Use(*const Users);

impl Users {
    fn add(&self) -> Use {
        self.0.fetch_add(1, Relaxed);
        Use(self)
    }

    fn require_none(&self) -> Result<()> {
        crate::require(self.0.load(Relaxed) == 0, libc::EBUSY)
    }
}

impl Drop for Use {
    fn drop(&mut self) {
        // SAFETY: the object could not be destroyed while this use was counted.
        unsafe { &*self.0 }.0.fetch_sub(1, Relaxed);
    }
}
