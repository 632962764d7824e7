//! Finding a function that only one provider has.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

/// libibverbs loads the provider of each device that it finds, but keeps its symbols private. So a
/// `library` that is not loaded has no device here, and we need not link to it.
pub(super) fn function(library: &CStr, name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the names are C strings, and the library is never closed.
    unsafe {
        NonNull::new(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())).or_else(|| {
            let flags = libc::RTLD_NOW | libc::RTLD_NOLOAD;
            let loaded = NonNull::new(libc::dlopen(library.as_ptr(), flags))?;
            NonNull::new(libc::dlsym(loaded.as_ptr(), name.as_ptr()))
        })
    }
}
