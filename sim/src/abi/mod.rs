//! The libibverbs ABI. Handles are checked. Any other pointer is null, which is an error, or what
//! the verb's manual page says it is.

#![allow(clippy::missing_safety_doc)]

mod address;
mod async_event;
mod batch;
mod context;
mod cq;
mod create_qp;
mod device_list;
mod device_memory;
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

/// Where a verb leaves its result.
type Out<'caller, T> = Option<&'caller mut MaybeUninit<T>>;

#[inline]
fn given<T>(argument: Option<T>) -> Result<T> {
    argument.ok_or(libc::EINVAL)
}

fn deliver<T>(into: Out<T>, value: T) -> Result<()> {
    given(into)?.write(value);
    Ok(())
}

/// For verbs that return an errno.
#[inline]
fn status(verb: impl FnOnce() -> Result<()>) -> c_int {
    verb().inspect_err(|&errno| set_errno(errno)).err().unwrap_or(0)
}

/// For verbs that return -1.
fn minus_one(verb: impl FnOnce() -> Result<()>) -> c_int {
    -c_int::from(status(verb) != 0)
}

/// For verbs that return an object.
fn object<T: Object, P>(verb: impl FnOnce() -> Result<Handle<T>>) -> *mut P {
    verb().inspect_err(|&errno| set_errno(errno)).map_or(ptr::null_mut(), Handle::raw)
}

/// A C struct of integers, pointers and functions that may be null.
trait Blank: Sized {
    fn blank() -> Self;
}

macro_rules! blank {
    ($($name:ident)*) => {$(
        impl Blank for rdma_sys::$name {
            fn blank() -> Self {
                // SAFETY: zero is a value of each of its fields.
                unsafe { std::mem::zeroed() }
            }
        }
    )*};
}

blank!(verbs_context ibv_device ibv_device_attr_ex ibv_port_attr ibv_gid_entry ibv_ah_attr ibv_dm);
blank!(ibv_cq_ex ibv_cq_init_attr_ex ibv_srq ibv_qp_ex ibv_qp_attr);

/// Copies a struct that grows between versions to a caller whose version has `size` bytes.
///
/// # Safety
/// `to` is null, or has `size` writable bytes.
unsafe fn copy_out<T>(from: &T, to: *mut T, size: usize) -> Result<()> {
    crate::require(!to.is_null(), libc::EINVAL)?;
    // SAFETY: the caller's promise, and no more is read than `from` has.
    unsafe {
        to.cast::<u8>().write_bytes(0, size);
        to.cast::<u8>().copy_from(ptr::from_ref(from).cast(), size.min(size_of::<T>()));
    }
    Ok(())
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

/// A lock that one verb takes and another releases. A thread that already has it goes on.
#[derive(Default)]
struct Section(AtomicUsize);

impl Section {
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
