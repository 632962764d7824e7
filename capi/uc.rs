use crate::common::{ibv_mtu, pp_dest};
use crate::fields::{Context, Extras, Fields, fields};
use crate::legacy::{self, Creation, Path};
use pingpong_core::Transport;
use rdma_sys::{
    ibv_comp_channel, ibv_context, ibv_cq, ibv_device, ibv_mr, ibv_pd, ibv_port_attr, ibv_qp,
};
use std::cell::Cell;
use std::ffi::{c_char, c_int, c_uint};
use std::slice;

/// Only `pp_init_ctx` makes one. It owns the objects in its fields, which a harness may use
/// and change: each call goes by what it finds there.
#[repr(C)]
pub struct pp_uc_context {
    pub context: Cell<*mut ibv_context>,
    pub channel: Cell<*mut ibv_comp_channel>,
    pub pd: Cell<*mut ibv_pd>,
    pub mr: Cell<*mut ibv_mr>,
    pub cq: Cell<*mut ibv_cq>,
    pub qp: Cell<*mut ibv_qp>,
    pub buf: Cell<*mut c_char>,
    pub size: Cell<c_int>,
    pub send_flags: Cell<c_int>,
    pub rx_depth: Cell<c_int>,
    /// Only the harness uses this field.
    pub pending: Cell<c_int>,
    /// Only the harness uses this field. It grows with libibverbs, into the room after it.
    pub portinfo: Cell<ibv_port_attr>,
    pub reserved: [Cell<u8>; 128],
}

// SAFETY: the struct holds only integers and pointers, each in a cell.
unsafe impl Context for pp_uc_context {
    /// cbindgen:ignore
    const TRANSPORT: Transport = Transport::Uc;

    fn fields(&self) -> Fields<'_> {
        fields!(self, slice::from_ref(&self.qp), Extras::default())
    }
}

/// Opens the device and creates a QP, in INIT. Returns NULL, or a context for the caller to give
/// to `pp_uc_close_ctx`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_uc_init_ctx(
    ib_dev: *mut ibv_device,
    size: c_int,
    rx_depth: c_int,
    port: c_int,
    use_event: c_int,
) -> *mut pp_uc_context {
    legacy::init(ib_dev, Creation::plain(size, rx_depth, port, use_event))
}

/// As `pp_uc_init_ctx`, with all the choices. The send queue has `tx_depth` entries, and the CQ
/// room for them. With 0 it has 4 if the device allows, and the CQ room for one. `is_server` adds 1
/// to each byte of `buf`. `context_size` is the caller's `sizeof`, up to 1 GiB, and its own fields
/// start as zeros.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_uc_init_ctx_ex(
    ib_dev: *mut ibv_device,
    size: c_int,
    rx_depth: c_int,
    tx_depth: c_int,
    port: c_int,
    use_event: c_int,
    is_server: c_int,
    flags: c_uint,
    context_size: usize,
) -> *mut pp_uc_context {
    let plain = Creation::plain(size, rx_depth, port, use_event);
    legacy::init(ib_dev, Creation { tx_depth, is_server, flags, context_size, ..plain })
}

/// Takes the QP to RTS. Returns 0 or 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_uc_connect_ctx(
    ctx: *mut pp_uc_context,
    port: c_int,
    my_psn: c_int,
    mtu: ibv_mtu,
    sl: c_int,
    dest: *const pp_dest,
    sgid_idx: c_int,
) -> c_int {
    legacy::connect(ctx, Path { port, mtu, sl, sgid_idx }, |_| Ok(vec![my_psn as u32]), dest)
}

/// Exchanges addresses with a server. Returns NULL, or its address for the caller to `free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_uc_client_exch_dest(
    servername: *const c_char,
    port: c_int,
    my_dest: *const pp_dest,
) -> *mut pp_dest {
    legacy::call::<pp_uc_context>(servername, port, my_dest, size_of::<pp_dest>())
}

/// Waits without limit for one client, and connects to it. Returns NULL, or its address for the
/// caller to `free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_uc_server_exch_dest(
    ctx: *mut pp_uc_context,
    ib_port: c_int,
    mtu: ibv_mtu,
    port: c_int,
    sl: c_int,
    my_dest: *const pp_dest,
    sgid_idx: c_int,
) -> *mut pp_dest {
    legacy::serve(
        ctx,
        Path { port: ib_port, mtu, sl, sgid_idx },
        port,
        my_dest,
        size_of::<pp_dest>(),
    )
}

/// Posts `n` receives for `size` bytes into `buf`, and returns how many it posted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_uc_post_recv(ctx: *mut pp_uc_context, n: c_int) -> c_int {
    legacy::post_receives(ctx, n)
}

/// Sends `size` bytes of `buf` with `send_flags`. Returns 0 or an errno.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_uc_post_send(ctx: *mut pp_uc_context) -> c_int {
    legacy::post_send(ctx, 0, 0)
}

/// Frees the context and what its fields hold. Returns 0 or 1. After a failure the context
/// stays, with NULL in place of what is gone, and may be closed again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_uc_close_ctx(ctx: *mut pp_uc_context) -> c_int {
    legacy::close(ctx, 1)
}
