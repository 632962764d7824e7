//! `dlsym` and `dlvsym`, for programs that open libibverbs themselves.

use super::loader::from_here;
use super::next;
use std::ffi::{CStr, c_char, c_void};
use std::ptr;

type Pointer = *mut c_void;
type CName = *const c_char;

/// Returns our own verb called `name` if `library` is a verbs library, and null otherwise.
#[inline(never)]
unsafe fn verb(library: Pointer, name: CName) -> Pointer {
    if library == libc::RTLD_NEXT || library == libc::RTLD_DEFAULT {
        return ptr::null_mut();
    }
    // SAFETY: a symbol's name is a C string.
    let name = unsafe { CStr::from_ptr(name) };
    let is_verb = [&b"ibv_"[..], b"_ibv_"].iter().any(|start| name.to_bytes().starts_with(start));
    if !is_verb {
        return ptr::null_mut();
    }
    let Some(own) = from_here().next().and_then(|own| own.function(name)) else {
        return ptr::null_mut();
    };
    let Some(next) = next!(dlsym: unsafe extern "C" fn(Pointer, CName) -> Pointer) else {
        return ptr::null_mut();
    };
    // SAFETY: `library` is the caller's own handle.
    let has_verbs = !unsafe { next(library, c"ibv_open_device".as_ptr()) }.is_null();
    if has_verbs { own } else { ptr::null_mut() }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(library: Pointer, name: CName) -> Pointer {
    let next = next!(dlsym: unsafe extern "C" fn(Pointer, CName) -> Pointer);
    // SAFETY: these are the caller's own arguments.
    unsafe {
        match (verb(library, name), next) {
            (own, Some(next)) if own.is_null() => next(library, name),
            (own, _) => own,
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dlvsym(library: Pointer, name: CName, version: CName) -> Pointer {
    let next = next!(dlvsym: unsafe extern "C" fn(Pointer, CName, CName) -> Pointer);
    // SAFETY: these are the caller's own arguments.
    unsafe {
        match (verb(library, name), next) {
            (own, Some(next)) if own.is_null() => next(library, name, version),
            (own, _) => own,
        }
    }
}
