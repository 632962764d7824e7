//! What we need of a vendor's library.

use crate::diagnosis::{Error, Finding, Kind, Result};
use crate::facts::GpuAbilities;
use crate::settings::pci_address;
use std::ffi::{CStr, c_char, c_int};
use std::os::fd::OwnedFd;

pub struct DmaBuf {
    pub file: OwnedFd,
    /// Where in it the exported bytes begin.
    pub offset: u64,
}

/// Each call may come from any thread, and leaves that thread's current GPU as it was.
pub trait GpuDriver: Sync {
    fn gpus(&self) -> Result<Vec<GpuAbilities>>;

    fn allocate(&self, gpu: u32, bytes: usize) -> Result<u64>;

    /// # Safety
    /// The address came from `allocate`, and nothing uses that memory any more.
    unsafe fn free(&self, gpu: u32, address: u64);

    fn export(&self, gpu: u32, address: u64, bytes: usize) -> Result<DmaBuf>;

    /// Returns once an adapter can read the bytes.
    ///
    /// # Safety
    /// The range lies in memory from `allocate`.
    unsafe fn upload(&self, gpu: u32, address: u64, from: &[u8]) -> Result<()>;

    /// Copies all that an adapter has written before its last completion.
    ///
    /// # Safety
    /// The range lies in memory from `allocate`.
    unsafe fn download(&self, gpu: u32, address: u64, into: &mut [u8]) -> Result<()>;
}

/// `words` is null, or the library's own text for the `status`.
///
/// # Safety
/// `words` is null or a C string.
pub unsafe fn failure(call: &str, status: c_int, words: *const c_char) -> Error {
    // SAFETY: the caller promises a C string.
    let words = if words.is_null() { c"error" } else { unsafe { CStr::from_ptr(words) } };
    let error = format!("{} ({status})", words.to_string_lossy());
    Kind::Device.because(Finding::GpuCallFailed { call: call.into(), error })
}

/// Returns the text that `write` leaves in a buffer of the given length.
pub fn text(write: impl FnOnce(*mut c_char, c_int) -> Result<()>) -> Result<String> {
    let mut bytes = [0u8; 256];
    write(bytes.as_mut_ptr().cast(), bytes.len() as c_int - 1)?;
    Ok(CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().into())
}

pub fn address(write: impl FnOnce(*mut c_char, c_int) -> Result<()>) -> Result<String> {
    text(write).map(|text| pci_address(&text).unwrap_or(text))
}
