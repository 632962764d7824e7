//! The verbs that rdma-sys gets wrong or lacks.
//!
//! Extended verbs are inline functions in `verbs.h` that call through a table stored just before
//! the `ibv_context`. rdma-sys looks for that table's marker as a 32-bit value, so on 64-bit
//! machines it reports every one of them as unsupported.

use rdma_sys::*;
use std::ffi::{CStr, c_int, c_void};
use std::mem::{offset_of, transmute};
use std::ptr;

unsafe extern "C" {
    pub fn _ibv_query_gid_table(
        context: *mut ibv_context,
        entries: *mut ibv_gid_entry,
        max_entries: usize,
        flags: u32,
        entry_size: usize,
    ) -> isize;
}

/// Returns the address of the table entry at `offset`, if the provider's table reaches back that
/// far.
///
/// # Safety
/// `context` is an open device.
unsafe fn entry(context: *mut ibv_context, offset: usize) -> Option<*const u8> {
    let table = context.cast::<u8>().wrapping_sub(offset_of!(verbs_context, context));
    // SAFETY: the marker promises a table, and `sz` is in every version of it.
    let size = unsafe {
        if (*context).abi_compat as usize != usize::MAX {
            return None;
        }
        table.wrapping_add(offset_of!(verbs_context, sz)).cast::<usize>().read()
    };
    (size >= size_of::<verbs_context>() - offset).then(|| table.wrapping_add(offset).cast_const())
}

/// Gives a table entry the type of the field that `_field` picks.
fn typed<F>(entry: *const u8, _field: fn(&verbs_context) -> &F) -> *const F {
    entry.cast()
}

/// Defines a verb that calls the table entry of the same name, or fails with `EOPNOTSUPP`.
macro_rules! dispatch {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty, on $context:expr, else $absent:expr;)*) => {$(
        /// # Safety
        /// The contract is that of the verb of this name in `verbs.h`.
        pub unsafe fn $name($($arg: $type),*) -> $result {
            // SAFETY: the entry lies inside the table, and the caller vouches for the arguments.
            unsafe {
                let found = entry($context, offset_of!(verbs_context, $name));
                match found.and_then(|entry| typed(entry, |table| &table.$name).read()) {
                    Some(verb) => verb($($arg),*),
                    None => {
                        *libc::__errno_location() = libc::EOPNOTSUPP;
                        $absent
                    }
                }
            }
        }
    )*};
}

dispatch! {
    fn query_device_ex(context: *mut ibv_context, input: *const ibv_query_device_ex_input,
        attr: *mut ibv_device_attr_ex, size: usize) -> c_int, on context, else libc::EOPNOTSUPP;
    fn query_port(context: *mut ibv_context, port: u8, attr: *mut ibv_port_attr, size: usize)
        -> c_int, on context, else libc::EOPNOTSUPP;
    fn create_cq_ex(context: *mut ibv_context, attr: *mut ibv_cq_init_attr_ex)
        -> *mut ibv_cq_ex, on context, else ptr::null_mut();
    fn create_qp_ex(context: *mut ibv_context, attr: *mut ibv_qp_init_attr_ex)
        -> *mut ibv_qp, on context, else ptr::null_mut();
    fn open_xrcd(context: *mut ibv_context, attr: *mut ibv_xrcd_init_attr)
        -> *mut ibv_xrcd, on context, else ptr::null_mut();
    fn close_xrcd(xrcd: *mut ibv_xrcd) -> c_int, on (*xrcd).context, else libc::EOPNOTSUPP;
    fn create_srq_ex(context: *mut ibv_context, attr: *mut ibv_srq_init_attr_ex)
        -> *mut ibv_srq, on context, else ptr::null_mut();
    fn get_srq_num(srq: *mut ibv_srq, number: *mut u32)
        -> c_int, on (*srq).context, else libc::EOPNOTSUPP;
    fn alloc_parent_domain(context: *mut ibv_context, attr: *mut ibv_parent_domain_init_attr)
        -> *mut ibv_pd, on context, else ptr::null_mut();
    fn alloc_dm(context: *mut ibv_context, attr: *mut ibv_alloc_dm_attr)
        -> *mut ibv_dm, on context, else ptr::null_mut();
    fn free_dm(dm: *mut ibv_dm) -> c_int, on (*dm).context, else libc::EOPNOTSUPP;
    fn reg_dm_mr(pd: *mut ibv_pd, dm: *mut ibv_dm, offset: u64, length: usize, access: u32)
        -> *mut ibv_mr, on (*pd).context, else ptr::null_mut();
    fn advise_mr(pd: *mut ibv_pd, advice: u32, flags: u32, list: *mut ibv_sge, count: u32)
        -> c_int, on (*pd).context, else libc::EOPNOTSUPP;
}

type AllocBuf = unsafe extern "C" fn(*mut ibv_pd, usize, *mut *mut c_void) -> *mut c_void;
type FreeBuf = unsafe extern "C" fn(*mut c_void);
type RegBufMr =
    unsafe extern "C" fn(*mut ibv_pd, *mut c_void, *mut c_void, usize, c_int) -> *mut ibv_mr;

/// The buffer verbs of `IBVERBS_1.17`. They are looked up at run time, so that one binary also
/// runs on older libraries.
#[derive(Clone, Copy)]
pub struct BufferVerbs {
    pub alloc: AllocBuf,
    pub free: FreeBuf,
    pub register: RegBufMr,
}

impl BufferVerbs {
    pub fn find() -> Option<Self> {
        let symbol = |name: &CStr| {
            // SAFETY: the name is a C string.
            let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
            (!address.is_null()).then_some(address)
        };
        // SAFETY: these are the signatures in ibv_alloc_buf(3).
        unsafe {
            Some(Self {
                alloc: transmute::<*mut c_void, AllocBuf>(symbol(c"ibv_alloc_buf")?),
                free: transmute::<*mut c_void, FreeBuf>(symbol(c"ibv_free_buf")?),
                register: transmute::<*mut c_void, RegBufMr>(symbol(c"ibv_reg_buf_mr")?),
            })
        }
    }
}

pub fn unprotected_buffers_available() -> bool {
    BufferVerbs::find().is_some()
}

/// Does what the macro `ibv_reg_mr` does in C. Relaxed ordering is an optional flag, which only
/// `ibv_reg_mr_iova2` hides from a kernel that would refuse it.
///
/// # Safety
/// The domain is live, and the memory stays until it is deregistered.
pub unsafe fn reg_mr(pd: *mut ibv_pd, start: *mut u8, bytes: usize, access: u32) -> *mut ibv_mr {
    // SAFETY: both calls have the contract of this function.
    unsafe {
        if access & ibv_access_flags::IBV_ACCESS_RELAXED_ORDERING.0 == 0 {
            ibv_reg_mr(pd, start.cast(), bytes, access as i32)
        } else {
            ibv_reg_mr_iova2(pd, start.cast(), bytes, start as u64, access)
        }
    }
}

/// The verb came with rdma-core 34, so it is looked up at run time.
///
/// # Safety
/// The domain is live.
pub unsafe fn reg_dmabuf_mr(
    pd: *mut ibv_pd,
    offset: u64,
    bytes: usize,
    iova: u64,
    fd: c_int,
    access: u32,
) -> *mut ibv_mr {
    type RegDmabufMr =
        unsafe extern "C" fn(*mut ibv_pd, u64, usize, u64, c_int, c_int) -> *mut ibv_mr;
    // SAFETY: the name is a C string, and the signature is that of ibv_reg_mr(3).
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, c"ibv_reg_dmabuf_mr".as_ptr());
        if address.is_null() {
            *libc::__errno_location() = libc::EOPNOTSUPP;
            return std::ptr::null_mut();
        }
        transmute::<*mut c_void, RegDmabufMr>(address)(pd, offset, bytes, iova, fd, access as c_int)
    }
}
