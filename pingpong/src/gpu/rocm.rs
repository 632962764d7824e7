//! AMD's HIP, and the export of HSA below it. `make test-vendors` compares these declarations with
//! their headers.

#![allow(non_upper_case_globals)]

use super::driver::{self, DmaBuf, GpuDriver};
use crate::diagnosis::{Finding, Kind, Result};
use crate::facts::{Export, GpuAbilities, GpuVendor};
use crate::os::{SharedLibrary, functions};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr;

/// The plain name comes only with the headers, and ROCm's own folder is often not searched.
const NAMES: [&CStr; 5] = [
    c"libamdhip64.so.7",
    c"libamdhip64.so.6",
    c"libamdhip64.so.5",
    c"libamdhip64.so",
    c"/opt/rocm/lib/libamdhip64.so",
];

const hipErrorNoDevice: c_int = 100;
const hipMemcpyHostToDevice: c_int = 1;
const hipMemcpyDeviceToHost: c_int = 2;

functions! {
    struct Hip {
        fn hipGetErrorString(c_int) -> *const c_char;
        fn hipGetDeviceCount(*mut c_int) -> c_int;
        fn hipDeviceGetName(*mut c_char, c_int, c_int) -> c_int;
        fn hipDeviceGetPCIBusId(*mut c_char, c_int, c_int) -> c_int;
        fn hipGetDevice(*mut c_int) -> c_int;
        fn hipSetDevice(c_int) -> c_int;
        fn hipMalloc(*mut *mut c_void, usize) -> c_int;
        fn hipFree(*mut c_void) -> c_int;
        fn hipMemcpy(*mut c_void, *const c_void, usize, c_int) -> c_int;
    }
}

// ROCm 5.6 has added this.
functions! {
    struct Hsa {
        fn hsa_amd_portable_export_dmabuf(*const c_void, usize, *mut c_int, *mut u64) -> c_int;
    }
}

macro_rules! call {
    ($rocm:expr, $name:ident($($argument:expr),*)) => {
        $rocm.check(stringify!($name), ($rocm.hip.$name)($($argument),*))
    };
}

pub struct Rocm {
    hip: Hip,
    hsa: Option<Hsa>,
}

impl Rocm {
    pub fn load() -> Option<Self> {
        let library = SharedLibrary::open(&NAMES)?;
        Some(Self { hip: Hip::find(library)?, hsa: Hsa::find(library) })
    }

    fn check(&self, call: &str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the library returns a C string of its own.
        Err(unsafe { driver::failure(call, status, (self.hip.hipGetErrorString)(status)) })
    }

    fn abilities(&self, number: u32) -> Result<GpuAbilities> {
        let device = number as c_int;
        // SAFETY: the buffer has that length.
        let name = driver::text(|text, length| unsafe {
            call!(self, hipDeviceGetName(text, length, device))
        })?;
        // SAFETY: the buffer has that length.
        let address = driver::address(|text, length| unsafe {
            call!(self, hipDeviceGetPCIBusId(text, length, device))
        })?;
        let export = if self.hsa.is_some() { Export::Supported } else { Export::LibraryTooOld };
        Ok(GpuAbilities {
            vendor: GpuVendor::Amd,
            number,
            address,
            name,
            has_gpudirect: None,
            export,
        })
    }

    fn on(&self, gpu: u32, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut before = 0;
        // SAFETY: `before` outlives its call, and the others take no pointer.
        unsafe {
            call!(self, hipGetDevice(&mut before))?;
            call!(self, hipSetDevice(gpu as c_int))?;
            work().and(call!(self, hipSetDevice(before)))
        }
    }
}

impl GpuDriver for Rocm {
    fn gpus(&self) -> Result<Vec<GpuAbilities>> {
        let mut count = 0;
        // SAFETY: `count` outlives the call.
        match unsafe { (self.hip.hipGetDeviceCount)(&mut count) } {
            hipErrorNoDevice => return Ok(Vec::new()),
            status => self.check("hipGetDeviceCount", status)?,
        }
        (0..count as u32).map(|number| self.abilities(number)).collect()
    }

    fn allocate(&self, gpu: u32, bytes: usize) -> Result<u64> {
        let mut address = ptr::null_mut();
        // SAFETY: `address` outlives the call.
        self.on(gpu, || unsafe { call!(self, hipMalloc(&mut address, bytes)) })?;
        Ok(address as u64)
    }

    unsafe fn free(&self, gpu: u32, address: u64) {
        // SAFETY: the caller gives up the memory.
        let _ = self.on(gpu, || unsafe { call!(self, hipFree(address as *mut c_void)) });
    }

    fn export(&self, _: u32, address: u64, bytes: usize) -> Result<DmaBuf> {
        let hsa =
            self.hsa.as_ref().ok_or_else(|| Kind::Unsupported.because(Finding::GpuDriverTooOld))?;
        let mut fd = -1;
        let mut offset = 0;
        // SAFETY: both pointers outlive the call, which gives us a descriptor of our own.
        unsafe {
            match (hsa.hsa_amd_portable_export_dmabuf)(
                address as *const c_void,
                bytes,
                &mut fd,
                &mut offset,
            ) {
                0 => Ok(DmaBuf { file: OwnedFd::from_raw_fd(fd), offset }),
                status => {
                    Err(driver::failure("hsa_amd_portable_export_dmabuf", status, ptr::null()))
                }
            }
        }
    }

    unsafe fn upload(&self, gpu: u32, address: u64, from: &[u8]) -> Result<()> {
        let to = address as *mut c_void;
        // SAFETY: both ranges have that length.
        self.on(gpu, || unsafe {
            call!(self, hipMemcpy(to, from.as_ptr().cast(), from.len(), hipMemcpyHostToDevice))
        })
    }

    unsafe fn download(&self, gpu: u32, address: u64, into: &mut [u8]) -> Result<()> {
        let from = address as *const c_void;
        // SAFETY: both ranges have that length.
        self.on(gpu, || unsafe {
            call!(
                self,
                hipMemcpy(into.as_mut_ptr().cast(), from, into.len(), hipMemcpyDeviceToHost)
            )
        })
    }
}
