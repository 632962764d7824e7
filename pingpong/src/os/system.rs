//! The host's name, page sizes, interface names and random numbers.

use std::ffi::{CStr, c_char};

pub fn page_size() -> usize {
    rustix::param::page_size()
}

pub fn huge_page_size() -> Option<usize> {
    let facts = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kib = facts.split_once("Hugepagesize:")?.1.split_whitespace().next()?;
    kib.parse::<usize>().ok().filter(|&kib| kib > 0).map(|kib| kib << 10)
}

/// Returns bytes that are fit for a secret, because nobody can guess them.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("Linux has random numbers, as `std` assumes too");
    bytes
}

/// Returns what `uname -m` prints.
pub fn machine() -> String {
    rustix::system::uname().machine().to_string_lossy().into()
}

pub fn host_name() -> String {
    let name = std::fs::read("/proc/sys/kernel/hostname").unwrap_or_default();
    String::from_utf8_lossy(&name).trim().into()
}

/// Returns the name of an interface. The `index_to_name` of rustix is not used, because it needs a
/// socket and refuses a name that is not UTF-8.
pub fn interface_name(index: u32) -> Option<String> {
    let mut name = [0 as c_char; libc::IF_NAMESIZE];
    // SAFETY: the buffer has the size that the call requires, and holds a C string on success.
    unsafe {
        let found = libc::if_indextoname(index, name.as_mut_ptr());
        (!found.is_null()).then(|| CStr::from_ptr(found).to_string_lossy().into_owned())
    }
}
