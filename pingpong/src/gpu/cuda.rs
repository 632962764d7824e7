//! NVIDIA's driver API. `make test-vendors` compares these declarations with `cuda.h`.

use super::driver::{self, DmaBuf, GpuDriver};
use crate::diagnosis::{Finding, Kind, Result};
use crate::facts::{Export, GpuAbilities, GpuVendor};
use crate::os::{self, SharedLibrary, functions};
use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr;
use std::sync::Mutex;

const CUDA_ERROR_STUB_LIBRARY: c_int = 34;
const CUDA_ERROR_NO_DEVICE: c_int = 100;
const CUDA_ERROR_SYSTEM_DRIVER_MISMATCH: c_int = 803;
const CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED: c_int = 116;
const CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS: c_int = 117;
const CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING: c_int = 118;
const CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED: c_int = 124;
const CU_POINTER_ATTRIBUTE_SYNC_MEMOPS: c_int = 6;
const CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD: c_int = 1;
const CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST: c_int = 1;
const CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX: c_int = 0;
const CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER: c_int = 100;

functions! {
    struct Basic {
        fn cuInit(c_uint) -> c_int;
        fn cuGetErrorString(c_int, *mut *const c_char) -> c_int;
        fn cuDeviceGetCount(*mut c_int) -> c_int;
        fn cuDeviceGet(*mut c_int, c_int) -> c_int;
        fn cuDeviceGetName(*mut c_char, c_int, c_int) -> c_int;
        fn cuDeviceGetPCIBusId(*mut c_char, c_int, c_int) -> c_int;
        fn cuDeviceGetAttribute(*mut c_int, c_int, c_int) -> c_int;
        fn cuDevicePrimaryCtxRetain(*mut *mut c_void, c_int) -> c_int;
        fn cuCtxPushCurrent_v2(*mut c_void) -> c_int;
        fn cuCtxPopCurrent_v2(*mut *mut c_void) -> c_int;
        fn cuMemAlloc_v2(*mut u64, usize) -> c_int;
        fn cuMemFree_v2(u64) -> c_int;
        fn cuPointerSetAttribute(*const c_void, c_int, u64) -> c_int;
        fn cuMemcpyHtoD_v2(u64, *const c_void, usize) -> c_int;
        fn cuMemcpyDtoH_v2(*mut c_void, u64, usize) -> c_int;
    }
}

// CUDA 11.3 has added this.
functions! {
    struct Flushing {
        fn cuFlushGPUDirectRDMAWrites(c_int, c_int) -> c_int;
    }
}

// CUDA 11.7 has added this.
functions! {
    struct Exporting {
        fn cuMemGetHandleForAddressRange(*mut c_void, u64, usize, c_int, u64) -> c_int;
    }
}

macro_rules! call {
    ($cuda:expr, $table:expr, $name:ident($($argument:expr),*)) => {
        $cuda.check(stringify!($name), ($table.$name)($($argument),*))
    };
}

pub struct Cuda {
    basic: Basic,
    flushing: Option<Flushing>,
    exporting: Option<Exporting>,
    /// A context takes up to a second to make, so each stays until the process ends.
    contexts: Mutex<BTreeMap<u32, Context>>,
}

#[derive(Clone, Copy)]
struct Context {
    handle: usize,
    /// Before Hopper, a GPU may read its memory before an adapter's writes have landed there.
    needs_flush: bool,
}

impl Cuda {
    pub fn load() -> Option<Self> {
        let library = SharedLibrary::open(&[c"libcuda.so.1"])?;
        let basic = Basic::find(library)?;
        // SAFETY: the call takes no pointer.
        let is_a_stub = unsafe { (basic.cuInit)(0) } == CUDA_ERROR_STUB_LIBRARY;
        let flushing = Flushing::find(library);
        let exporting = Exporting::find(library);
        (!is_a_stub).then(|| Self { basic, flushing, exporting, contexts: Mutex::default() })
    }

    fn check(&self, call: &str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut words = ptr::null();
        // SAFETY: the library leaves `words` null, or points it at a C string of its own.
        unsafe {
            (self.basic.cuGetErrorString)(status, &mut words);
            Err(driver::failure(call, status, words))
        }
    }

    fn device(&self, gpu: u32) -> Result<c_int> {
        let mut device = 0;
        // SAFETY: `device` outlives the call.
        unsafe { call!(self, self.basic, cuDeviceGet(&mut device, gpu as c_int)) }?;
        Ok(device)
    }

    /// Returns `None` if the driver is older than the attribute.
    fn attribute(&self, device: c_int, attribute: c_int) -> Option<c_int> {
        let mut value = 0;
        // SAFETY: `value` outlives the call.
        let status = unsafe { (self.basic.cuDeviceGetAttribute)(&mut value, attribute, device) };
        (status == 0).then_some(value)
    }

    fn abilities(&self, number: u32) -> Result<GpuAbilities> {
        let device = self.device(number)?;
        let has = |attribute| self.attribute(device, attribute).map(|value| value != 0);
        // SAFETY: the buffer has that length.
        let name = driver::text(|text, length| unsafe {
            call!(self, self.basic, cuDeviceGetName(text, length, device))
        })?;
        // SAFETY: the buffer has that length.
        let address = driver::address(|text, length| unsafe {
            call!(self, self.basic, cuDeviceGetPCIBusId(text, length, device))
        })?;
        let export = match (&self.exporting, has(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED)) {
            (Some(_), Some(true)) => Export::Supported,
            (Some(_), Some(false)) => Export::Unsupported,
            _ => Export::LibraryTooOld,
        };
        let has_gpudirect = has(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED);
        Ok(GpuAbilities { vendor: GpuVendor::Nvidia, number, address, name, has_gpudirect, export })
    }

    fn context(&self, gpu: u32) -> Result<Context> {
        let mut contexts = self.contexts.lock().expect("no holder panics");
        if let Some(&context) = contexts.get(&gpu) {
            return Ok(context);
        }
        let device = self.device(gpu)?;
        let mut handle = ptr::null_mut();
        // SAFETY: `handle` outlives the call.
        unsafe { call!(self, self.basic, cuDevicePrimaryCtxRetain(&mut handle, device)) }?;
        let value = |attribute| self.attribute(device, attribute).unwrap_or(0);
        let is_ordered = value(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING)
            >= CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER;
        let can_flush = value(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS)
            & CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST
            != 0;
        let context = Context { handle: handle as usize, needs_flush: !is_ordered && can_flush };
        Ok(*contexts.entry(gpu).or_insert(context))
    }

    fn on<T>(&self, gpu: u32, work: impl FnOnce(Context) -> Result<T>) -> Result<T> {
        let context = self.context(gpu)?;
        // SAFETY: the context is never released.
        unsafe { call!(self, self.basic, cuCtxPushCurrent_v2(context.handle as *mut c_void)) }?;
        let result = work(context);
        // SAFETY: the pointer outlives the call.
        unsafe { (self.basic.cuCtxPopCurrent_v2)(&mut ptr::null_mut()) };
        result
    }
}

impl GpuDriver for Cuda {
    fn gpus(&self) -> Result<Vec<GpuAbilities>> {
        // SAFETY: the call takes no pointer.
        match unsafe { (self.basic.cuInit)(0) } {
            CUDA_ERROR_NO_DEVICE => return Ok(Vec::new()),
            CUDA_ERROR_SYSTEM_DRIVER_MISMATCH => {
                return Err(Kind::NoDevice.because(Finding::GpuDriverMismatch));
            }
            status => self.check("cuInit", status)?,
        }
        let mut count = 0;
        // SAFETY: `count` outlives the call.
        unsafe { call!(self, self.basic, cuDeviceGetCount(&mut count)) }?;
        (0..count as u32).map(|number| self.abilities(number)).collect()
    }

    fn allocate(&self, gpu: u32, bytes: usize) -> Result<u64> {
        let mut address = 0;
        let on: c_uint = 1;
        // SAFETY: both pointers outlive their calls, and nothing else knows the new memory.
        self.on(gpu, |_| unsafe {
            call!(self, self.basic, cuMemAlloc_v2(&mut address, bytes))?;
            // Without this, a copy may return before its bytes are in the GPU.
            call!(
                self,
                self.basic,
                cuPointerSetAttribute(
                    (&raw const on).cast(),
                    CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
                    address
                )
            )
            .inspect_err(|_| _ = (self.basic.cuMemFree_v2)(address))
        })?;
        Ok(address)
    }

    unsafe fn free(&self, gpu: u32, address: u64) {
        // SAFETY: the caller gives up the memory.
        let _ = self.on(gpu, |_| unsafe { call!(self, self.basic, cuMemFree_v2(address)) });
    }

    fn export(&self, gpu: u32, address: u64, bytes: usize) -> Result<DmaBuf> {
        let exporting = self
            .exporting
            .as_ref()
            .ok_or_else(|| Kind::Unsupported.because(Finding::GpuDriverTooOld))?;
        // Only whole pages can be exported.
        let offset = address % os::page_size() as u64;
        let bytes = (bytes + offset as usize).next_multiple_of(os::page_size());
        let mut fd: c_int = -1;
        // SAFETY: `fd` outlives the call, which gives us a descriptor of our own.
        self.on(gpu, |_| unsafe {
            let kind = CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD;
            call!(
                self,
                exporting,
                cuMemGetHandleForAddressRange(
                    (&raw mut fd).cast(),
                    address - offset,
                    bytes,
                    kind,
                    0
                )
            )?;
            Ok(DmaBuf { file: OwnedFd::from_raw_fd(fd), offset })
        })
    }

    unsafe fn upload(&self, gpu: u32, address: u64, from: &[u8]) -> Result<()> {
        // SAFETY: both ranges have that length.
        self.on(gpu, |_| unsafe {
            call!(self, self.basic, cuMemcpyHtoD_v2(address, from.as_ptr().cast(), from.len()))
        })
    }

    unsafe fn download(&self, gpu: u32, address: u64, into: &mut [u8]) -> Result<()> {
        // SAFETY: both ranges have that length.
        self.on(gpu, |context| unsafe {
            if let (true, Some(flushing)) = (context.needs_flush, &self.flushing) {
                let target = CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX;
                let scope = CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER;
                call!(self, flushing, cuFlushGPUDirectRDMAWrites(target, scope))?;
            }
            call!(self, self.basic, cuMemcpyDtoH_v2(into.as_mut_ptr().cast(), address, into.len()))
        })
    }
}
