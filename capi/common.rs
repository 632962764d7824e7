use crate::boundary::{self, given, guard, numbered, present, within};
use pingpong_core::diagnosis::{Error, Finding, Kind, Result};
use pingpong_core::settings::mtu_code;
use pingpong_core::verbs::{RawCq, raw::query_port_into};
use rdma_sys::{ibv_context, ibv_cq, ibv_gid, ibv_port_attr, ibv_wc};
use std::ffi::{c_char, c_int, c_uint};
use std::mem::{MaybeUninit, offset_of};
use std::ptr;
use std::time::Duration;

/// cbindgen:ignore
pub type ibv_mtu = c_uint;

/// The work request id of every receive that the legacy functions post.
pub const PINGPONG_RECV_WRID: c_int = 1;
/// The work request id of every send that the legacy functions post.
pub const PINGPONG_SEND_WRID: c_int = 2;
/// The length of srq's arrays.
pub const PP_MAX_QP: usize = 256;

/// For a legacy context: the peer may write to `buf`.
pub const PP_REMOTE_WRITE: c_uint = 1 << 9;
/// For a legacy context: the peer may read `buf`.
pub const PP_REMOTE_READ: c_uint = 1 << 10;
/// For a legacy context: its QPs take reads and writes, for regions of the harness's own.
pub const PP_REMOTE_QP: c_uint = 1 << 11;
/// For a legacy context: `send_flags` lacks `IBV_SEND_INLINE`, whatever the size.
pub const PP_NO_INLINE: c_uint = 1 << 12;
/// For a legacy context: the peer may make atomic operations on `buf`, and on regions of the
/// harness's own that allow them.
pub const PP_REMOTE_ATOMIC: c_uint = 1 << 13;

/// A QP's address. The legacy headers call it `struct pingpong_dest`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pp_dest {
    pub lid: c_int,
    pub qpn: c_int,
    pub psn: c_int,
    pub gid: ibv_gid,
}

/// Explains the calling thread's last failure, on one line. Never NULL. The library owns the text,
/// which lasts until the next failure on this thread.
#[unsafe(no_mangle)]
pub extern "C" fn pp_last_error() -> *const c_char {
    boundary::last_error()
}

/// The stable code of that failure's diagnosis number `index`, from 0, such as "port_taken". They
/// are those of `ibv_pingpong --json`, in the text's order. NULL follows the last. It lasts as the
/// text does.
#[unsafe(no_mangle)]
pub extern "C" fn pp_last_code(index: c_int) -> *const c_char {
    index.try_into().ok().and_then(boundary::last_code).unwrap_or(ptr::null())
}

unsafe fn queue<'call>(cq: *mut ibv_cq) -> Result<RawCq<'call>> {
    // SAFETY: the pointer is not null, so it is a CQ that outlasts the call.
    present(cq, "cq").map(|cq| unsafe { RawCq::new(cq) })
}

/// Returns how many entries `cq` has: exactly what its creation or last resize reported, which is
/// at least what was asked for. Makes no system call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_cq_size(cq: *mut ibv_cq) -> c_int {
    // SAFETY: the CQ is live or null.
    numbered(|| Ok(unsafe { queue(cq) }?.capacity()))
}

/// Gives `cq` at least `entries` entries, and returns how many it now has. Queued completions
/// are kept. A failure changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_cq_resize(cq: *mut ibv_cq, entries: c_int) -> c_int {
    numbered(|| {
        // SAFETY: the CQ is live or null.
        let cq = unsafe { queue(cq) }?;
        cq.resize(within("entries", entries, 1, c_int::MAX)?)?;
        Ok(cq.capacity())
    })
}

/// Waits for completions on `cq`, stores up to `room` of them in `wc`, and returns how many, or
/// `PP_ERR_TIMEOUT` after `timeout_ms`. A negative `timeout_ms` means no limit. If the CQ has a
/// channel this sleeps, and acknowledges the events that it takes; otherwise it polls.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_wait(
    cq: *mut ibv_cq,
    wc: *mut ibv_wc,
    room: c_int,
    timeout_ms: c_int,
) -> c_int {
    numbered(|| {
        let limit = u64::try_from(timeout_ms).ok().map(Duration::from_millis);
        // SAFETY: the CQ is live or null, and `wc` has that room.
        match unsafe {
            queue(cq)?.wait(present(wc, "wc")?, within("room", room, 1, c_int::MAX)?, limit)
        }? {
            0 => Err(Kind::Stalled.because(Finding::NoCompletion)),
            count => Ok(count),
        }
    })
}

/// Returns the code for an MTU in bytes, or 0 if there is none.
#[unsafe(no_mangle)]
pub extern "C" fn pp_mtu_to_enum(mtu: c_int) -> ibv_mtu {
    mtu_code(mtu as u32).unwrap_or(0)
}

/// Queries a port, writing no more than `size` bytes of `attr`. Returns 0, or an errno. A call
/// of `pp_get_port_info` passes the size that the caller was compiled with.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_get_port_info_sized(
    context: *mut ibv_context,
    port: c_int,
    attr: *mut ibv_port_attr,
    size: usize,
) -> c_int {
    let mut errno = libc::EINVAL;
    let queried = guard(|| {
        let context = present(context, "context")?;
        let port = within("port", port, 0, u8::MAX)?;
        let attr = present(attr, "attr")?;
        // SAFETY: the context is open, and `attr` has `size` bytes.
        unsafe { query_port_into(context, port, attr.cast(), size) }
            .inspect_err(|error| errno = error.errno)
            .map_err(Into::into)
    });
    if queried.is_ok() { 0 } else { errno }
}

/// As `pp_get_port_info_sized`, for the part of the struct that every version of it has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_get_port_info(
    context: *mut ibv_context,
    port: c_int,
    attr: *mut ibv_port_attr,
) -> c_int {
    // SAFETY: every version of the struct reaches that far.
    unsafe {
        pp_get_port_info_sized(context, port, attr, offset_of!(ibv_port_attr, port_cap_flags2))
    }
}

/// Returns a port's LID, or 0 if it has none or cannot be queried.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_get_local_lid(context: *mut ibv_context, port: c_int) -> u16 {
    let mut attr = MaybeUninit::<ibv_port_attr>::zeroed();
    // SAFETY: the context is open or null. The struct is valid as zeros, which a failure leaves.
    unsafe {
        pp_get_port_info(context, port, attr.as_mut_ptr());
        attr.assume_init().lid
    }
}

/// Reads a GID from 32 hex digits. Anything else gives a GID of zeros.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wire_gid_to_gid(wgid: *const c_char, gid: *mut ibv_gid) {
    let _ = guard(|| {
        // SAFETY: `gid` is writable, and `wgid` a C string. Reading stops at the first byte that is
        // no digit.
        unsafe {
            present(gid, "gid")?.write(ibv_gid { raw: [0; 16] });
            let text = present(wgid.cast_mut(), "wgid")?.cast::<u8>();
            let digit = |value: u128, index: usize| {
                Some(value << 4 | u128::from(char::from(*text.add(index)).to_digit(16)?))
            };
            (*gid).raw = (0..32)
                .try_fold(0, digit)
                .ok_or_else(|| Error::rule("a GID is 32 hex digits"))?
                .to_be_bytes();
        }
        Ok(())
    });
}

/// Writes a GID as 32 hex digits and a NUL. `wgid` has room for 33 bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gid_to_wire_gid(gid: Option<&ibv_gid>, wgid: *mut c_char) {
    let _ = guard(|| {
        // SAFETY: the union is plain bytes, and `wgid` has room for 33.
        unsafe {
            let text = format!("{:032x}\0", u128::from_be_bytes(given(gid, "gid")?.raw));
            present(wgid, "wgid")?.copy_from(text.as_ptr().cast(), text.len());
        }
        Ok(())
    });
}
