//! Memory regions.

use super::device_memory::Dm;
use super::dmabuf::DmaBuf;
use super::domain::Pd;
use super::handle::{Handle, Kind, Object, Use};
use super::{Out, list, minus_one, object, status, write_out};
use crate::driver::Device;
use crate::nic::Region;
use crate::{Result, notice, require, sys};
use pingpong_adapters::{Feature, Transport};
use rdma_sys::{ibv_access_flags as Access, ibv_rereg_mr_flags as Change, *};
use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Arc;

pub struct Mr {
    pub device: Arc<Device>,
    pub key: u32,
    registered: RefCell<Registration>,
    dm: Option<Use<Dm>>,
    dmabuf: Option<DmaBuf>,
}

impl Object for Mr {
    type Public = ibv_mr;
    const KIND: Kind = Kind::Mr;
}

/// What `ibv_rereg_mr` can change about a region.
struct Registration {
    pd: Use<Pd>,
    range: Range,
    access: u32,
}

/// A range of `length` bytes at `address`. Work requests refer to its first byte as `base`.
#[derive(Clone, Copy)]
struct Range {
    address: usize,
    length: usize,
    base: u64,
}

impl Range {
    fn virtual_at(address: *mut c_void, length: usize) -> Self {
        Self { address: address as usize, length, base: address as u64 }
    }
}

fn region(pd: &Pd, Range { address, length, base }: Range, access: u32) -> Result<Region> {
    let has = |flags: Access| access & flags.0 != 0;
    let writable = has(Access::IBV_ACCESS_LOCAL_WRITE);
    let on_demand = has(Access::IBV_ACCESS_ON_DEMAND);
    let changing = Access::IBV_ACCESS_REMOTE_WRITE | Access::IBV_ACCESS_REMOTE_ATOMIC;
    require((writable || !has(changing)) && address.checked_add(length).is_some(), libc::EINVAL)?;
    if on_demand {
        pd.device.require(Feature::OnDemandPaging)?;
    } else {
        sys::populate(address, length, writable)?;
    }
    let base = if has(Access::IBV_ACCESS_ZERO_BASED) { 0 } else { base };
    let remote_rights = access & (changing | Access::IBV_ACCESS_REMOTE_READ).0;
    let adapter = &pd.device.settings.adapter;
    let has_rdma = adapter.transports.contains(&Transport::Rc) || adapter.has(Feature::RdmaOnSrd);
    require(remote_rights == 0 || has_rdma, libc::EOPNOTSUPP)?;
    if remote_rights != 0 {
        pd.device.expose();
    }
    Ok(Region {
        domain: pd.domain,
        base,
        length: length as u64,
        address,
        writable,
        remote_rights,
        on_demand,
        bindable: has(Access::IBV_ACCESS_MW_BIND),
    })
}

/// Whose memory a region has.
enum Backing {
    Program,
    Device(Handle<Dm>),
    DmaBuf(DmaBuf),
}

fn register(pd: *mut ibv_pd, range: Range, access: u32, backing: Backing) -> Result<Handle<Mr>> {
    let (dm, dmabuf) = match backing {
        Backing::Program => (None, None),
        Backing::Device(dm) => (Some(dm), None),
        Backing::DmaBuf(dmabuf) => (None, Some(dmabuf)),
    };
    let pd = Handle::<Pd>::find(pd)?;
    // Linux refuses only a region that touches no page.
    let has_a_page = range.length > 0 || range.address % sys::page_size() != 0;
    match dm {
        Some(dm) => pd.device.require_own(&dm.device)?,
        None => require(has_a_page, libc::EINVAL)?,
    }
    let region = region(&pd, range, access)?;
    // SAFETY: the program must keep registered memory mapped, as docs/sim.md says.
    let key = unsafe { pd.device.lock().regions.insert(region) }?;
    let verbs = ibv_mr {
        context: pd.context,
        pd: pd.raw(),
        addr: if dm.is_some() || dmabuf.is_some() {
            ptr::null_mut()
        } else {
            range.address as *mut c_void
        },
        length: range.length,
        handle: key,
        lkey: key,
        rkey: key,
    };
    let device = pd.device.clone();
    let registered = RefCell::new(Registration { pd: pd.used(), range, access });
    Handle::create(|_| {
        Ok((verbs, Mr { device, key, registered, dm: dm.map(Handle::used), dmabuf }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_reg_mr_iova2(
    pd: *mut ibv_pd,
    address: *mut c_void,
    length: usize,
    base: u64,
    access: u32,
) -> *mut ibv_mr {
    object(|| {
        register(pd, Range { base, ..Range::virtual_at(address, length) }, access, Backing::Program)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_reg_mr_iova(
    pd: *mut ibv_pd,
    address: *mut c_void,
    length: usize,
    base: u64,
    access: u32,
) -> *mut ibv_mr {
    ibv_reg_mr_iova2(pd, address, length, base, access)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_reg_mr(
    pd: *mut ibv_pd,
    address: *mut c_void,
    length: usize,
    access: u32,
) -> *mut ibv_mr {
    object(|| register(pd, Range::virtual_at(address, length), access, Backing::Program))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_reg_dmabuf_mr(
    pd: *mut ibv_pd,
    offset: u64,
    length: usize,
    base: u64,
    fd: c_int,
    access: u32,
) -> *mut ibv_mr {
    object(|| {
        let device = Handle::<Pd>::find(pd)?.device.clone();
        device.require(Feature::DmaBuf)?;
        let page = sys::page_size() as u64;
        require(offset % page == base % page, libc::EINVAL)?;
        let dmabuf = DmaBuf::map(device, fd, offset, length)?;
        let range = Range { address: dmabuf.address(), length, base };
        register(pd, range, access, Backing::DmaBuf(dmabuf))
    })
}

pub extern "C" fn reg_dm_mr(
    pd: *mut ibv_pd,
    dm: *mut ibv_dm,
    offset: u64,
    length: usize,
    access: u32,
) -> *mut ibv_mr {
    object(|| {
        let dm = Handle::<Dm>::find(dm)?;
        require(access & Access::IBV_ACCESS_ZERO_BASED.0 != 0, libc::EINVAL)?;
        let start = dm.range(offset, length).ok_or(libc::EINVAL)?;
        register(pd, Range::virtual_at(start.cast(), length), access, Backing::Device(dm))
    })
}

/// Changes a region. After any failure, the region stays as it was.
#[unsafe(no_mangle)]
extern "C" fn ibv_rereg_mr(
    mr: *mut ibv_mr,
    flags: u32,
    pd: *mut ibv_pd,
    address: *mut c_void,
    length: usize,
    access: u32,
) -> c_int {
    let changes_range = flags & Change::IBV_REREG_MR_CHANGE_TRANSLATION.0 != 0;
    let changes_pd = flags & Change::IBV_REREG_MR_CHANGE_PD.0 != 0;
    let changes_access = flags & Change::IBV_REREG_MR_CHANGE_ACCESS.0 != 0;
    minus_one(|| {
        let mr = Handle::<Mr>::find(mr)?;
        let valid = (1..8).contains(&flags)
            && (changes_access || access == 0)
            && (!changes_range || length > 0);
        require(valid && mr.dm.is_none() && mr.dmabuf.is_none(), libc::EINVAL)?;
        mr.device.require(Feature::Reregistration)?;
        let mut nic = mr.device.lock();
        let mut old = mr.registered.borrow_mut();
        let pd = if changes_pd { Handle::<Pd>::find(pd)? } else { *old.pd };
        let range = if changes_range { Range::virtual_at(address, length) } else { old.range };
        let access = if changes_access { access } else { old.access };
        mr.device.require_own(&pd.device)?;
        nic.catch_up();
        // SAFETY: the program must keep the new range mapped, and we hold the device's lock.
        unsafe {
            nic.regions.replace(mr.key, region(&pd, range, access)?)?;
            let verbs = mr.public();
            (*verbs).pd = pd.raw();
            (*verbs).addr = range.address as _;
            (*verbs).length = range.length;
        }
        *old = Registration { pd: pd.used(), range, access };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dereg_mr(mr: *mut ibv_mr) -> c_int {
    status(|| {
        let mr = Handle::<Mr>::find(mr)?;
        let mut nic = mr.device.lock();
        nic.catch_up();
        nic.regions.remove(mr.key)?;
        drop(nic);
        mr.destroy().map(drop)
    })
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
    status(|| {
        let pd = Handle::<Pd>::find(pd)?;
        // SAFETY: the list has `count` entries.
        let entries = unsafe { list(entries, count as isize) }?;
        notice::refuse_if(advice > PREFETCH_NO_FAULT, "ibv_advise_mr other than to prefetch")?;
        let write = advice == PREFETCH_WRITE;
        let nic = pd.device.lock();
        for entry in entries {
            let (address, region) =
                nic.regions.locate(pd.domain, entry, write).map_err(|_| libc::EFAULT)?;
            require(region.on_demand, libc::EINVAL)?;
            if advice != PREFETCH_NO_FAULT {
                sys::populate(address, entry.length as usize, write)?;
            }
        }
        Ok(())
    })
}

/// Allocates a buffer for the buffer verbs of `IBVERBS_1.17`. A buffer's handle is its address.
#[unsafe(no_mangle)]
extern "C" fn ibv_alloc_buf(pd: *mut ibv_pd, size: usize, handle: Out<*mut c_void>) -> *mut c_void {
    let mut start = ptr::null_mut();
    status(|| {
        Handle::<Pd>::find(pd)?;
        require(handle.is_some(), libc::EINVAL)?;
        // SAFETY: a page is a valid alignment.
        let errno = unsafe { libc::posix_memalign(&mut start, sys::page_size(), size) };
        require(errno == 0, errno)?;
        write_out(handle, start)
    });
    start
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_free_buf(handle: *mut c_void) {
    // SAFETY: the handle came from `ibv_alloc_buf`.
    unsafe { libc::free(handle) }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_reg_buf_mr(
    pd: *mut ibv_pd,
    _: *mut c_void,
    address: *mut c_void,
    length: usize,
    access: u32,
) -> *mut ibv_mr {
    ibv_reg_mr(pd, address, length, access)
}
