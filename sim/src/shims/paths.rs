//! The shims for calls that take a path. They redirect the kernel's RDMA paths to our own tree.

use super::{Failure, channels, fail, next};
use crate::sysfs;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

type CPath = *const c_char;
type Any = *mut c_void;

/// # Safety
/// `path` is null or a C string.
#[inline]
unsafe fn redirected<T: Failure>(path: CPath, call: impl FnOnce(CPath) -> Option<T>) -> T {
    // SAFETY: the caller promises a C string.
    let name = if path.is_null() { &[] } else { unsafe { CStr::from_ptr(path) }.to_bytes() };
    let called = if sysfs::covers(name) {
        match sysfs::stand_in(name) {
            Ok(own) => call(own.as_ptr()),
            Err(errno) => return fail(errno),
        }
    } else {
        call(path)
    };
    called.unwrap_or_else(|| fail(libc::ENOSYS))
}

/// Defines shims from lines of the form `NAMES: (arguments before the path; arguments after it) ->
/// result`.
macro_rules! shims {
    ($($($name:ident)+: $arguments:tt -> $result:ty;)*) => {
        $($(shims!(@one $name $arguments $result);)+)*
    };
    (
        @one $name:ident
        ($($before:ident: $first:ty),*; $($after:ident: $second:ty),*)
        $result:ty
    ) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            $($before: $first,)* path: CPath $(, $after: $second)*
        ) -> $result {
            let next =
                next!($name: unsafe extern "C" fn($($first,)* CPath $(, $second)*) -> $result);
            // SAFETY: these are the caller's own arguments, or another path in place of its own.
            unsafe { redirected(path, |path| Some(next?($($before,)* path $(, $after)*))) }
        }
    };
}

shims! {
    fopen fopen64: (; mode: CPath) -> Any;
    opendir: (;) -> Any;
    scandir scandir64: (; list: Any, filter: Any, order: Any) -> c_int;
    access eaccess euidaccess __open_2 __open64_2: (; mode: c_int) -> c_int;
    __openat_2 __openat64_2: (folder: c_int; flags: c_int) -> c_int;
    faccessat: (folder: c_int; mode: c_int, flags: c_int) -> c_int;
    stat stat64 lstat lstat64 __stat64_time64 __lstat64_time64: (; into: Any) -> c_int;
    __xstat __xstat64 __lxstat __lxstat64: (version: c_int; into: Any) -> c_int;
    fstatat fstatat64 __fstatat64_time64: (folder: c_int; into: Any, flags: c_int) -> c_int;
    statx: (folder: c_int; flags: c_int, mask: c_uint, into: Any) -> c_int;
    getxattr lgetxattr: (; name: CPath, into: Any, room: usize) -> isize;
    readlink: (; into: Any, room: usize) -> isize;
    realpath: (; into: Any) -> Any;
    __realpath_chk: (; into: Any, room: usize) -> Any;
    chdir: (;) -> c_int;
}

/// Defines `open` and its variants. Their mode is a variadic argument, which on Linux arrives where
/// a declared one would.
macro_rules! opening {
    ($($name:ident($($folder:ident: $type:ty)?))*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            $($folder: $type,)? path: CPath, flags: c_int, mode: c_uint
        ) -> c_int {
            let next = next!($name: unsafe extern "C" fn($($type,)? CPath, c_int, ...) -> c_int);
            // SAFETY: these are the caller's own arguments, or another path in place of its own.
            unsafe {
                if !path.is_null() && CStr::from_ptr(path) == c"/dev/infiniband/rdma_cm" {
                    return channels::open();
                }
                redirected(path, |path| Some(next?($($folder,)? path, flags, mode)))
            }
        }
    )*};
}

opening!(open() open64() openat(folder: c_int) openat64(folder: c_int));
