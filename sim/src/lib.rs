//! sim0: an RDMA device made of shared memory, preloaded in front of libibverbs.
//!
//! `abi` is the verbs as C sees them, `nic` is what hardware would do about them, `fabric` is the
//! wire between processes, and `driver` keeps the device going while its owner is not polling.
//! `shims` show the device to programs that do not ask libibverbs, and `cm` is the kernel's side
//! of rdma_cm.

#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod abi;
mod address;
mod cable;
mod cm;
mod driver;
mod fabric;
#[allow(unsafe_code)]
mod fork;
mod interfaces;
mod machine;
mod nic;
mod notice;
mod pci;
mod port;
mod settings;
#[allow(unsafe_code)]
mod shims;
#[allow(unsafe_code)]
mod sys;
mod sysfs;

#[cfg(fuzzing)]
pub use nic::fuzzing::withstand;

/// A result whose error is an errno.
type Result<T> = std::result::Result<T, i32>;

fn require(condition: bool, errno: i32) -> Result<()> {
    if condition { Ok(()) } else { Err(errno) }
}

fn errno_of(error: std::io::Error) -> i32 {
    error.raw_os_error().unwrap_or(libc::EIO)
}
