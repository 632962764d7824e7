//! Finding a library's functions in the dynamic loader's tables.
//!
//! Standing in front of `dlsym` and `dlvsym` leaves no way to ask for the real ones, so this module
//! reads the tables itself. Sanitizers call `dlsym` before their own start, so nothing here
//! allocates.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

#[cfg(target_pointer_width = "32")]
use libc::Elf32_Sym as Symbol;
#[cfg(target_pointer_width = "64")]
use libc::Elf64_Sym as Symbol;

/// The start of a `link_map`.
#[repr(C)]
pub struct LinkMap {
    base: usize,
    name: *const c_char,
    /// Pairs of a tag and a value, which end with a tag of 0.
    dynamic: *const [usize; 2],
    next: Option<&'static LinkMap>,
}

#[repr(C)]
struct LoaderDebug {
    version: i32,
    first: Option<&'static LinkMap>,
}

unsafe extern "C" {
    safe static _r_debug: LoaderDebug;
    safe static _DYNAMIC: [usize; 2];
}

impl LinkMap {
    fn table<T>(&self, tag: usize) -> Option<*const T> {
        // SAFETY: the search stops at the last entry.
        let entries = (0..).map(|index| unsafe { *self.dynamic.add(index) });
        let [_, at] = entries.take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag)?;
        // On some architectures the loader leaves these addresses relative to the base.
        Some(if at < self.base { self.base + at } else { at } as *const T)
    }

    /// Looks up a plain function that this library defines, in its GNU hash table.
    pub fn function(&self, name: &CStr) -> Option<*mut c_void> {
        const STRINGS: usize = 5;
        const SYMBOLS: usize = 6;
        const GNU_HASH: usize = 0x6fff_fef5;
        const VERSIONS: usize = 0x6fff_fff0;
        const FUNCTION: u8 = 2;
        const HIDDEN: u16 = 0x8000;
        let strings = self.table::<c_char>(STRINGS)?;
        let symbols = self.table::<Symbol>(SYMBOLS)?;
        let head = self.table::<[u32; 4]>(GNU_HASH)?;
        let versions = self.table::<u16>(VERSIONS);
        let hash = name
            .to_bytes()
            .iter()
            .fold(5381, |hash: u32, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
        // SAFETY: the loader has mapped these tables, and each chain ends in an odd word.
        unsafe {
            let [bucket_count, first, filter_words, _] = *head;
            let buckets = head.add(1).cast::<usize>().add(filter_words as usize).cast::<u32>();
            let mut index = *buckets.add(hash.checked_rem(bucket_count)? as usize);
            let mut found = None;
            let mut link = 0;
            while link & 1 == 0 {
                link = *buckets.add((bucket_count + index.checked_sub(first)?) as usize);
                let symbol = &*symbols.add(index as usize);
                let defined = symbol.st_shndx != 0 && symbol.st_info & 0xf == FUNCTION;
                let named = || CStr::from_ptr(strings.add(symbol.st_name as usize)) == name;
                let is_default =
                    || versions.is_none_or(|all| *all.add(index as usize) & HIDDEN == 0);
                if link | 1 == hash | 1 && defined && named() && (found.is_none() || is_default()) {
                    found = Some((self.base + symbol.st_value as usize) as *mut c_void);
                }
                index += 1;
            }
            found
        }
    }
}

/// Returns this library, and then the libraries that were loaded after it.
pub fn from_here() -> impl Iterator<Item = &'static LinkMap> {
    let all = std::iter::successors(_r_debug.first, |object| object.next);
    all.skip_while(|object| !ptr::eq(object.dynamic, &_DYNAMIC))
}

/// The next definition of a symbol after ours, in load order.
pub struct Next {
    name: &'static CStr,
    found: AtomicPtr<c_void>,
}

impl Next {
    pub const fn new(name: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else {
            panic!("a symbol's name must end in a nul")
        };
        Self { name, found: AtomicPtr::new(ptr::null_mut()) }
    }

    #[inline]
    pub fn get(&self) -> Option<*mut c_void> {
        let found = self.found.load(Relaxed);
        if found.is_null() { self.find() } else { Some(found) }
    }

    #[cold]
    fn find(&self) -> Option<*mut c_void> {
        let found = from_here().skip(1).find_map(|object| object.function(self.name))?;
        self.found.store(found, Relaxed);
        Some(found)
    }
}
