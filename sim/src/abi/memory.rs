//! Protection domains, memory regions and device memory.

use super::context::Context;
use super::{Use, Users, list, object, status, zeroed};
use crate::driver::Device;
use crate::nic::{Domain, Region};
use crate::{Result, require, sys};
use pingpong_adapters::{Feature, Quirk};
use rdma_sys::{ibv_access_flags as Access, *};
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

#[repr(C)]
pub struct Pd {
    pub verbs: ibv_pd,
    /// A parent domain has that of the domain that it wraps.
    pub domain: Domain,
    pub(super) users: Users,
    _wrapped: Option<Use>,
}

impl Pd {
    pub unsafe fn of<'live>(pd: *mut ibv_pd) -> Result<(&'live Self, &'live Device)> {
        // SAFETY: see the module `abi`.
        unsafe {
            pd.cast::<Self>()
                .as_ref()
                .map(|pd| (pd, &*Context::of(pd.verbs.context).device))
                .ok_or(libc::EINVAL)
        }
    }

    fn new(context: *mut ibv_context, domain: Domain, wrapped: Option<Use>) -> Box<Self> {
        Box::new(Self {
            verbs: ibv_pd { context, handle: domain },
            domain,
            users: Users::default(),
            _wrapped: wrapped,
        })
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    static DOMAINS: AtomicU32 = AtomicU32::new(0);
    object(Ok(Pd::new(context, DOMAINS.fetch_add(1, Relaxed), None)))
}

pub unsafe extern "C" fn alloc_parent_domain(
    context: *mut ibv_context,
    attr: *mut ibv_parent_domain_init_attr,
) -> *mut ibv_pd {
    const ALLOW_CC_UNPROTECTED_ALLOC: u32 = 1 << 2;
    // SAFETY: the attributes are valid, and name a live domain or none.
    let (wrapped, given) = unsafe { (Pd::of((*attr).pd), (*attr).comp_mask) };
    object(wrapped.and_then(|(pd, device)| {
        if given & ALLOW_CC_UNPROTECTED_ALLOC != 0 {
            device.require(Feature::UnprotectedMemory)?;
        }
        Ok(Pd::new(context, pd.domain, Some(pd.users.add())))
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_dealloc_pd(raw: *mut ibv_pd) -> c_int {
    // SAFETY: see the module `abi`.
    status(unsafe {
        Pd::of(raw)
            .and_then(|(pd, _)| pd.users.require_none())
            .map(|()| drop(Box::from_raw(raw.cast::<Pd>())))
    })
}

#[repr(C)]
struct Mr {
    verbs: ibv_mr,
    _uses: (Use, Option<Use>),
}

/// Registers `length` bytes at `address`, which work requests will call `base`.
unsafe fn register(
    raw: *mut ibv_pd,
    address: usize,
    length: usize,
    base: u64,
    access: u32,
    dm: Option<Use>,
) -> Result<Box<Mr>> {
    // SAFETY: see the module `abi`.
    let (pd, device) = unsafe { Pd::of(raw) }?;
    let has = |flags: Access| access & flags.0 != 0;
    let (writable, on_demand) =
        (has(Access::IBV_ACCESS_LOCAL_WRITE), has(Access::IBV_ACCESS_ON_DEMAND));
    require(
        writable || !has(Access::IBV_ACCESS_REMOTE_WRITE | Access::IBV_ACCESS_REMOTE_ATOMIC),
        libc::EINVAL,
    )?;
    require(length > 0 && address.checked_add(length).is_some(), libc::EINVAL)?;
    if on_demand {
        device.require(Feature::OnDemandPaging)?;
    } else {
        sys::populate(address, length, writable)?;
    }
    let base = if has(Access::IBV_ACCESS_ZERO_BASED) { 0 } else { base };
    let remote = Access::IBV_ACCESS_REMOTE_WRITE
        | Access::IBV_ACCESS_REMOTE_READ
        | Access::IBV_ACCESS_REMOTE_ATOMIC;
    let (domain, remote_rights) = (pd.domain, access & remote.0);
    if remote_rights != 0 {
        device.expose();
    }
    let region =
        Region { domain, base, length: length as u64, address, writable, remote_rights, on_demand };
    // SAFETY: the program must keep registered memory mapped, as docs/sim.md says.
    let key = unsafe { device.lock().regions.insert(region) }?;
    let addr = if dm.is_some() { ptr::null_mut() } else { address as *mut c_void };
    let verbs = ibv_mr {
        context: pd.verbs.context,
        pd: raw,
        addr,
        length,
        handle: key,
        lkey: key,
        rkey: key,
    };
    Ok(Box::new(Mr { verbs, _uses: (pd.users.add(), dm) }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr_iova2(
    pd: *mut ibv_pd,
    address: *mut c_void,
    length: usize,
    base: u64,
    access: u32,
) -> *mut ibv_mr {
    // SAFETY: see the module `abi`.
    object(unsafe { register(pd, address as usize, length, base, access, None) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr_iova(
    pd: *mut ibv_pd,
    address: *mut c_void,
    length: usize,
    base: u64,
    access: u32,
) -> *mut ibv_mr {
    // SAFETY: see the module `abi`.
    object(unsafe { register(pd, address as usize, length, base, access, None) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr(
    pd: *mut ibv_pd,
    address: *mut c_void,
    length: usize,
    access: u32,
) -> *mut ibv_mr {
    // SAFETY: see the module `abi`.
    object(unsafe { register(pd, address as usize, length, address as u64, access, None) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_dereg_mr(mr: *mut ibv_mr) -> c_int {
    // SAFETY: see the module `abi`.
    unsafe {
        let mr = Box::from_raw(mr.cast::<Mr>());
        let mut nic = Context::of(mr.verbs.context).device.lock();
        nic.catch_up();
        nic.regions.remove(mr.verbs.handle);
    }
    0
}

pub unsafe extern "C" fn advise_mr(
    pd: *mut ibv_pd,
    advice: u32,
    _flags: u32,
    entries: *mut ibv_sge,
    count: u32,
) -> c_int {
    const PREFETCH_WRITE: u32 = 1;
    const PREFETCH_NO_FAULT: u32 = 2;
    let advise = || {
        // SAFETY: see the module `abi`.
        let ((pd, device), entries) = unsafe { (Pd::of(pd)?, list(entries, count as isize)?) };
        require(advice <= PREFETCH_NO_FAULT, libc::EOPNOTSUPP)?;
        let (nic, write) = (device.lock(), advice == PREFETCH_WRITE);
        entries.iter().try_for_each(|entry| {
            let (address, region) =
                nic.regions.locate(pd.domain, entry, write).map_err(|_| libc::EFAULT)?;
            require(region.on_demand, libc::EINVAL)?;
            if advice == PREFETCH_NO_FAULT {
                Ok(())
            } else {
                sys::populate(address, entry.length as usize, write)
            }
        })
    };
    status(advise())
}

/// The buffer verbs of `IBVERBS_1.17`. A buffer's handle is its address.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_alloc_buf(
    _: *mut ibv_pd,
    size: usize,
    handle: *mut *mut c_void,
) -> *mut c_void {
    // SAFETY: see the module `abi`.
    unsafe {
        let failed = status(
            match libc::posix_memalign(handle, libc::sysconf(libc::_SC_PAGESIZE) as usize, size) {
                0 => Ok(()),
                errno => Err(errno),
            },
        );
        if failed == 0 { *handle } else { ptr::null_mut() }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_free_buf(handle: *mut c_void) {
    // SAFETY: see the module `abi`.
    unsafe { libc::free(handle) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_buf_mr(
    pd: *mut ibv_pd,
    _: *mut c_void,
    address: *mut c_void,
    length: usize,
    access: u32,
) -> *mut ibv_mr {
    // SAFETY: see the module `abi`.
    object(unsafe { register(pd, address as usize, length, address as u64, access, None) })
}

#[repr(C)]
struct Dm {
    verbs: ibv_dm,
    bytes: Vec<u8>,
    users: Users,
}

impl Dm {
    /// The start of a range that lies inside the memory.
    unsafe fn range(dm: *mut ibv_dm, offset: u64, length: usize) -> Result<*mut u8> {
        // SAFETY: see the module `abi`.
        let bytes = unsafe { &mut (*dm.cast::<Self>()).bytes };
        require(
            offset.checked_add(length as u64).is_some_and(|end| end <= bytes.len() as u64),
            libc::EFAULT,
        )?;
        Ok(bytes.as_mut_ptr().wrapping_add(offset as usize))
    }

    /// As `range`, for a copy.
    unsafe fn words(dm: *mut ibv_dm, offset: u64, length: usize) -> Result<*mut u8> {
        // SAFETY: the memory is live, and so is its context.
        let (start, context) =
            unsafe { (Self::range(dm, offset, length)?, Context::of((*dm).context)) };
        let aligned = offset % 4 == 0 && length % 4 == 0;
        require(aligned || !context.device.settings.adapter.does(Quirk::WordCopies), libc::EINVAL)?;
        Ok(start)
    }

    unsafe extern "C" fn write(
        dm: *mut ibv_dm,
        offset: u64,
        from: *const c_void,
        length: usize,
    ) -> c_int {
        // SAFETY: see the module `abi`.
        status(unsafe {
            Self::words(dm, offset, length).map(|to| to.copy_from(from.cast(), length))
        })
    }

    unsafe extern "C" fn read(
        to: *mut c_void,
        dm: *mut ibv_dm,
        offset: u64,
        length: usize,
    ) -> c_int {
        // SAFETY: see the module `abi`.
        status(unsafe {
            Self::words(dm, offset, length).map(|from| from.copy_to(to.cast(), length))
        })
    }
}

pub unsafe extern "C" fn alloc_dm(
    context: *mut ibv_context,
    attr: *mut ibv_alloc_dm_attr,
) -> *mut ibv_dm {
    // SAFETY: see the module `abi`.
    let (Context { device_memory_used: used, device, .. }, length, blank) =
        unsafe { (Context::of(context), (*attr).length, zeroed()) };
    let capacity = device.settings.adapter.device_memory;
    let reserve = |used: usize| used.checked_add(length).filter(|&total| total <= capacity);
    let reserved = require(length > 0, libc::EINVAL)
        .and_then(|()| used.fetch_update(Relaxed, Relaxed, reserve).or(Err(libc::ENOMEM)));
    let verbs =
        ibv_dm { context, memcpy_to_dm: Some(Dm::write), memcpy_from_dm: Some(Dm::read), ..blank };
    object(
        reserved.map(|_| Box::new(Dm { verbs, bytes: vec![0; length], users: Users::default() })),
    )
}

pub unsafe extern "C" fn free_dm(dm: *mut ibv_dm) -> c_int {
    // SAFETY: see the module `abi`.
    status(unsafe {
        (*dm.cast::<Dm>()).users.require_none().map(|()| {
            let dm = Box::from_raw(dm.cast::<Dm>());
            Context::of(dm.verbs.context).device_memory_used.fetch_sub(dm.bytes.len(), Relaxed);
        })
    })
}

pub unsafe extern "C" fn reg_dm_mr(
    pd: *mut ibv_pd,
    dm: *mut ibv_dm,
    offset: u64,
    length: usize,
    access: u32,
) -> *mut ibv_mr {
    let zero_based = require(access & Access::IBV_ACCESS_ZERO_BASED.0 != 0, libc::EINVAL);
    // SAFETY: see the module `abi`.
    object(unsafe {
        let start = zero_based.and_then(|()| Dm::range(dm, offset, length).or(Err(libc::EINVAL)));
        start.and_then(|start| {
            register(pd, start as usize, length, 0, access, Some((*dm.cast::<Dm>()).users.add()))
        })
    })
}
