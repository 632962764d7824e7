//! The libibverbs ABI. Handles are checked. Any other pointer must be null, which is an error, or
//! valid as the verb's manual page describes.

#![allow(clippy::missing_safety_doc)]

mod address;
mod async_event;
mod batch;
mod context;
mod cq;
mod create_qp;
mod device_list;
mod device_memory;
mod dmabuf;
mod domain;
mod handle;
mod memory;
mod multicast;
mod open;
mod post;
mod qp;
mod query;
mod refused;
mod srq;
mod window;
mod wr;
mod xrc;

use crate::Result;
use crate::sys::{self, set_errno};
use handle::{Handle, Object};
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{ptr, slice};

/// A pointer through which a verb returns its result.
type Out<'caller, T> = Option<&'caller mut MaybeUninit<T>>;

#[inline]
fn non_null<T>(argument: Option<T>) -> Result<T> {
    argument.ok_or(libc::EINVAL)
}

fn write_out<T>(into: Out<T>, value: T) -> Result<()> {
    non_null(into)?.write(value);
    Ok(())
}

/// Runs a verb that reports failure by returning an errno.
#[inline]
fn status(verb: impl FnOnce() -> Result<()>) -> c_int {
    match verb() {
        Ok(()) => 0,
        Err(errno) => {
            set_errno(errno);
            errno
        }
    }
}

/// Runs a verb that reports failure by returning -1.
fn minus_one(verb: impl FnOnce() -> Result<()>) -> c_int {
    if status(verb) == 0 { 0 } else { -1 }
}

/// Runs a verb that returns an object, or null on failure.
fn object<T: Object, P>(verb: impl FnOnce() -> Result<Handle<T>>) -> *mut P {
    match verb() {
        Ok(handle) => handle.raw(),
        Err(errno) => {
            set_errno(errno);
            ptr::null_mut()
        }
    }
}

/// A C struct that may be all zeros, since it holds only integers and nullable pointers.
trait Zeroed: Sized {
    fn zeroed() -> Self;
}

macro_rules! zeroed {
    ($($name:ident)*) => {$(
        impl Zeroed for rdma_sys::$name {
            fn zeroed() -> Self {
                // SAFETY: zero is a valid value for every field.
                unsafe { std::mem::zeroed() }
            }
        }
    )*};
}

zeroed!(verbs_context ibv_device ibv_device_attr_ex ibv_port_attr ibv_gid_entry ibv_ah_attr ibv_dm);
zeroed!(ibv_cq_ex ibv_cq_init_attr_ex ibv_srq ibv_qp_ex ibv_qp_attr);

/// Copies a struct that grows between versions to a caller whose version has `size` bytes.
///
/// # Safety
/// `to` is null, or has `size` writable bytes.
unsafe fn copy_out<T>(from: &T, to: *mut T, size: usize) -> Result<()> {
    crate::require(!to.is_null(), libc::EINVAL)?;
    // SAFETY: the caller promises `size` bytes at `to`, and we read no more than `from` has.
    unsafe {
        to.cast::<u8>().write_bytes(0, size);
        to.cast::<u8>().copy_from(ptr::from_ref(from).cast(), size.min(size_of::<T>()));
    }
    Ok(())
}

/// # Safety
/// If `count` is positive, `start` points to that many elements.
#[inline]
unsafe fn list<'caller, T>(start: *const T, count: isize) -> Result<&'caller [T]> {
    match count {
        0 => Ok(&[]),
        // SAFETY: the caller promises `count` elements.
        1.. if !start.is_null() => Ok(unsafe { slice::from_raw_parts(start, count as usize) }),
        _ => Err(libc::EINVAL),
    }
}

/// A lock that one verb takes and another releases. The thread that holds it may enter it again.
#[derive(Default)]
struct ThreadLock(AtomicUsize);

impl ThreadLock {
    fn enter(&self) {
        let me = sys::thread_id();
        while self.0.compare_exchange(0, me, Acquire, Relaxed).is_err_and(|owner| owner != me) {
            std::thread::yield_now();
        }
    }

    fn is_mine(&self) -> bool {
        self.0.load(Relaxed) == sys::thread_id()
    }

    fn leave(&self) {
        self.0.store(0, Release);
    }
}
