//! Stand-ins for calls of the C library, through which programs look for a device without asking
//! libibverbs. Each stand-in passes on the calls that are not meant for us.

#![allow(clippy::missing_safety_doc)]

mod channels;
mod loader;
// `RTLD_NEXT` depends on the caller's address, so these shims must end in a tail call. The ABI of
// 64-bit POWER does not allow one.
#[cfg(not(target_arch = "powerpc64"))]
mod lookups;
mod network;
mod paths;

/// Finds the function that the shim of this name stands in front of.
macro_rules! next {
    ($name:ident: $type:ty) => {{
        static NEXT: $crate::shims::loader::Next =
            $crate::shims::loader::Next::new(concat!(stringify!($name), "\0"));
        NEXT.get().map(|address| {
            // SAFETY: the shim gives the function's real type.
            unsafe { std::mem::transmute::<*mut std::ffi::c_void, $type>(address) }
        })
    }};
}
use next;

/// What a call returns when it has failed.
trait Failure {
    const FAILURE: Self;
}

impl Failure for i32 {
    const FAILURE: Self = -1;
}

impl Failure for isize {
    const FAILURE: Self = -1;
}

impl<T> Failure for *mut T {
    const FAILURE: Self = std::ptr::null_mut();
}

fn fail<T: Failure>(errno: i32) -> T {
    crate::sys::set_errno(errno);
    T::FAILURE
}
