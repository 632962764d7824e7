//! Shared libraries that are loaded when they are first needed, and never unloaded.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

#[derive(Clone, Copy)]
pub struct SharedLibrary(NonNull<c_void>);

impl SharedLibrary {
    /// Loads the first of the `names` that loads.
    pub fn open(names: &[&CStr]) -> Option<Self> {
        // SAFETY: the name is a C string.
        let open =
            |name: &&CStr| NonNull::new(unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW) });
        names.iter().find_map(open).map(Self)
    }

    /// `name` ends in a zero. The libraries that this one needs are searched too.
    pub fn symbol(self, name: &str) -> Option<NonNull<c_void>> {
        let name = CStr::from_bytes_with_nul(name.as_bytes()).ok()?;
        // SAFETY: the library stays loaded, and the name is a C string.
        NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) })
    }
}

/// Declares a struct with a pointer to each of these functions. Its `find` returns `None` unless the
/// library has them all. Each signature must be that of the library's header.
macro_rules! functions {
    (struct $table:ident { $(fn $name:ident($($argument:ty),* $(,)?) -> $result:ty;)* }) => {
        #[allow(non_snake_case)]
        struct $table { $($name: unsafe extern "C" fn($($argument),*) -> $result),* }

        impl $table {
            fn find(library: $crate::os::SharedLibrary) -> Option<Self> {
                Some(Self { $($name: {
                    let address = library.symbol(concat!(stringify!($name), "\0"))?.as_ptr();
                    // SAFETY: the signature is that of the header, and the library stays loaded.
                    unsafe {
                        std::mem::transmute::<
                            *mut std::ffi::c_void,
                            unsafe extern "C" fn($($argument),*) -> $result,
                        >(address)
                    }
                }),* })
            }
        }
    };
}

pub(crate) use functions;
