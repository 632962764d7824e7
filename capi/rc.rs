use crate::common::{ibv_mtu, pp_dest};
use crate::fields::{Context, Extras, Fields, fields};
use crate::legacy::{self, Creation, Path, Piece};
use pingpong_core::Transport;
use pingpong_core::verbs::{Operation, RemoteBuffer};
use rdma_sys::{
    ibv_comp_channel, ibv_context, ibv_cq, ibv_cq_ex, ibv_device, ibv_dm, ibv_mr, ibv_pd,
    ibv_port_attr, ibv_qp, ibv_qp_ex, ibv_wc,
};
use std::cell::Cell;
use std::ffi::{c_char, c_int, c_uint};
use std::mem::ManuallyDrop;
use std::slice;

/// The CQ under its newer names. It is extended if `PP_TIMESTAMPS` was asked for.
#[repr(C)]
pub union pp_rc_cq {
    pub cq: ManuallyDrop<Cell<*mut ibv_cq>>,
    pub cq_ex: ManuallyDrop<Cell<*mut ibv_cq_ex>>,
}

/// Only `pp_init_ctx` makes one. It owns the objects in its fields, which a harness may use
/// and change: each call goes by what it finds there.
#[repr(C)]
pub struct pp_rc_context {
    pub context: Cell<*mut ibv_context>,
    pub channel: Cell<*mut ibv_comp_channel>,
    pub pd: Cell<*mut ibv_pd>,
    pub mr: Cell<*mut ibv_mr>,
    pub dm: Cell<*mut ibv_dm>,
    pub cq: Cell<*mut ibv_cq>,
    pub cq_s: pp_rc_cq,
    pub qp: Cell<*mut ibv_qp>,
    pub qpx: Cell<*mut ibv_qp_ex>,
    pub buf: Cell<*mut c_char>,
    pub size: Cell<c_int>,
    pub send_flags: Cell<c_int>,
    pub rx_depth: Cell<c_int>,
    /// Only the harness uses this field.
    pub pending: Cell<c_int>,
    pub completion_timestamp_mask: Cell<u64>,
    /// Only the harness uses this field. It grows with libibverbs, into the room after it.
    pub portinfo: Cell<ibv_port_attr>,
    pub reserved: [Cell<u8>; 128],
}

// SAFETY: the struct holds only integers and pointers, each in a cell.
unsafe impl Context for pp_rc_context {
    /// cbindgen:ignore
    const TRANSPORT: Transport = Transport::Rc;

    fn fields(&self) -> Fields<'_> {
        let extras = Extras {
            dm: Some(&self.dm),
            // SAFETY: an extended CQ starts with a CQ.
            other_cq: Some(unsafe { &self.cq_s.cq }),
            qpx: Some(&self.qpx),
            timestamp_mask: Some(&self.completion_timestamp_mask),
            ..Extras::default()
        };
        fields!(self, slice::from_ref(&self.qp), extras)
    }
}

/// Opens the device and creates a QP, in INIT. Returns NULL, or a context for the caller to give
/// to `pp_rc_close_ctx`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_rc_init_ctx(
    ib_dev: *mut ibv_device,
    size: c_int,
    rx_depth: c_int,
    port: c_int,
    use_event: c_int,
) -> *mut pp_rc_context {
    legacy::init(ib_dev, Creation::plain(size, rx_depth, port, use_event))
}

/// As `pp_rc_init_ctx`, with `PP_ODP` and the other features that the original keeps in globals.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_rc_init_ctx_flags(
    ib_dev: *mut ibv_device,
    size: c_int,
    rx_depth: c_int,
    port: c_int,
    use_event: c_int,
    flags: c_uint,
) -> *mut pp_rc_context {
    legacy::init(ib_dev, Creation { flags, ..Creation::plain(size, rx_depth, port, use_event) })
}

/// As `pp_rc_init_ctx`, with all the choices. The send queue has `tx_depth` entries, and the CQ
/// room for them. With 0 it has 4 if the device allows, and the CQ room for one. `is_server` adds 1
/// to each byte of `buf`. `context_size` is the caller's `sizeof`, up to 1 GiB, and its own fields
/// start as zeros.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_rc_init_ctx_ex(
    ib_dev: *mut ibv_device,
    size: c_int,
    rx_depth: c_int,
    tx_depth: c_int,
    port: c_int,
    use_event: c_int,
    is_server: c_int,
    flags: c_uint,
    context_size: usize,
) -> *mut pp_rc_context {
    let plain = Creation::plain(size, rx_depth, port, use_event);
    legacy::init(ib_dev, Creation { tx_depth, is_server, flags, context_size, ..plain })
}

/// Takes the QP to RTS. Returns 0 or 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_rc_connect_ctx(
    ctx: *mut pp_rc_context,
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
pub unsafe extern "C" fn pp_rc_client_exch_dest(
    servername: *const c_char,
    port: c_int,
    my_dest: *const pp_dest,
) -> *mut pp_dest {
    legacy::call::<pp_rc_context>(servername, port, my_dest, size_of::<pp_dest>())
}

/// Waits without limit for one client, and connects to it. Returns NULL, or its address for the
/// caller to `free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_rc_server_exch_dest(
    ctx: *mut pp_rc_context,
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

/// As `pp_rc_client_exch_dest`, for an address of `size` bytes. What lies beyond `gid`, up to 1
/// MiB, is swapped as it is with a peer that has as much.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_rc_client_exch_dest_sized(
    servername: *const c_char,
    port: c_int,
    my_dest: *const pp_dest,
    size: usize,
) -> *mut pp_dest {
    legacy::call::<pp_rc_context>(servername, port, my_dest, size)
}

/// The server's side of `pp_rc_client_exch_dest_sized`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_rc_server_exch_dest_sized(
    ctx: *mut pp_rc_context,
    ib_port: c_int,
    mtu: ibv_mtu,
    port: c_int,
    sl: c_int,
    my_dest: *const pp_dest,
    sgid_idx: c_int,
    size: usize,
) -> *mut pp_dest {
    legacy::serve(ctx, Path { port: ib_port, mtu, sl, sgid_idx }, port, my_dest, size)
}

/// Posts `n` receives for `size` bytes into `buf`, and returns how many it posted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_rc_post_recv(ctx: *mut pp_rc_context, n: c_int) -> c_int {
    legacy::post_receives(ctx, n)
}

/// Sends `size` bytes of `buf` with `send_flags`. Returns 0 or an errno.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_rc_post_send(ctx: *mut pp_rc_context) -> c_int {
    legacy::post_send(ctx, 0, 0)
}

/// Posts one receive for `length` bytes, `offset` into `buf`. Returns 0 or an errno.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_rc_post_recv_at(
    ctx: *mut pp_rc_context,
    wr_id: u64,
    offset: usize,
    length: usize,
) -> c_int {
    legacy::receive_piece(ctx, Piece { wr_id, offset, length })
}

/// Sends `length` bytes, from `offset` into `buf`, with `send_flags`. Returns 0 or an errno.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_rc_post_send_at(
    ctx: *mut pp_rc_context,
    wr_id: u64,
    offset: usize,
    length: usize,
) -> c_int {
    legacy::send_piece(ctx, Piece { wr_id, offset, length }, Operation::Send)
}

/// As `pp_rc_post_send_at`, but writes them to the peer's memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_rc_post_write(
    ctx: *mut pp_rc_context,
    wr_id: u64,
    offset: usize,
    length: usize,
    remote_addr: u64,
    rkey: u32,
) -> c_int {
    let to = RemoteBuffer { address: remote_addr, key: rkey };
    legacy::send_piece(ctx, Piece { wr_id, offset, length }, Operation::Write(to))
}

/// As `pp_rc_post_send_at`, but reads them from the peer's memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_rc_post_read(
    ctx: *mut pp_rc_context,
    wr_id: u64,
    offset: usize,
    length: usize,
    remote_addr: u64,
    rkey: u32,
) -> c_int {
    let from = RemoteBuffer { address: remote_addr, key: rkey };
    legacy::send_piece(ctx, Piece { wr_id, offset, length }, Operation::Read(from))
}

/// Takes exactly `count` completions, and stores them in `wc` unless that is NULL. For each receive
/// with `PINGPONG_RECV_WRID` it posts another, as `pp_rc_post_recv` does. Returns 0, or 1 if one
/// has failed or none comes for `PINGPONG_TIMEOUT`. It sleeps as `pp_wait` does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_rc_wait_completions(
    ctx: *mut pp_rc_context,
    count: c_int,
    wc: *mut ibv_wc,
) -> c_int {
    legacy::wait_completions(ctx, count, wc)
}

/// Frees the context and what its fields hold. Returns 0 or 1. After a failure the context
/// stays, with NULL in place of what is gone, and may be closed again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_rc_close_ctx(ctx: *mut pp_rc_context) -> c_int {
    legacy::close(ctx, 1)
}
