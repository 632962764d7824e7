use crate::common::{PP_MAX_QP, ibv_mtu, pp_dest};
use crate::legacy::{self, Context, Creation, Fields, Path, fill_shared, shared_fields};
use pingpong_core::Transport;
use pingpong_core::endpoint::Endpoint;
use pingpong_core::verbs::Handles;
use rdma_sys::{
    ibv_comp_channel, ibv_context, ibv_cq, ibv_device, ibv_mr, ibv_pd, ibv_port_attr, ibv_qp,
    ibv_srq,
};
use std::ffi::{c_char, c_int, c_uint};

/// Only `pp_srq_init_ctx` makes one. It owns the objects in its fields, which a harness may use
/// and change: each call goes by what it finds there.
#[repr(C)]
pub struct pp_srq_context {
    pub context: *mut ibv_context,
    pub channel: *mut ibv_comp_channel,
    pub pd: *mut ibv_pd,
    pub mr: *mut ibv_mr,
    pub cq: *mut ibv_cq,
    pub srq: *mut ibv_srq,
    pub qp: [*mut ibv_qp; PP_MAX_QP],
    pub buf: *mut c_char,
    pub size: c_int,
    pub send_flags: c_int,
    pub num_qp: c_int,
    pub rx_depth: c_int,
    /// The harness's own.
    pub pending: [c_int; PP_MAX_QP],
    /// The harness's own. It grows with libibverbs, into the room after it.
    pub portinfo: ibv_port_attr,
    pub reserved: [u8; 128],
}

// SAFETY: it holds only integers and pointers.
unsafe impl Context for pp_srq_context {
    /// cbindgen:ignore
    const TRANSPORT: Transport = Transport::Srq;

    fn fill(&mut self, endpoint: &Endpoint) {
        fill_shared!(self, endpoint);
        (self.srq, self.num_qp) =
            (endpoint.verbs.handles().srq, endpoint.config.settings.qps as c_int);
        self.qp.iter_mut().zip(endpoint.verbs.raw_qps()).for_each(|(field, (qp, _))| *field = qp);
    }

    fn fields(&self, ours: Handles) -> Fields<'_> {
        let qps = &self.qp[..self.num_qp.clamp(0, PP_MAX_QP as c_int) as usize];
        shared_fields!(self, qps, Handles { srq: self.srq, ..ours })
    }
}

/// Opens the device and creates the QPs, in INIT. Returns NULL, or a context for the caller to give
/// to `pp_srq_close_ctx`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_srq_init_ctx(
    ib_dev: *mut ibv_device,
    size: c_int,
    num_qp: c_int,
    rx_depth: c_int,
    port: c_int,
    use_event: c_int,
) -> *mut pp_srq_context {
    // SAFETY: see the crate's doc comment.
    unsafe { legacy::init(ib_dev, Creation { size, num_qp, rx_depth, port, use_event, flags: 0 }) }
}

/// As `pp_srq_init_ctx`, with `PP_ODP` and the other features that the original keeps in globals.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_srq_init_ctx_flags(
    ib_dev: *mut ibv_device,
    size: c_int,
    num_qp: c_int,
    rx_depth: c_int,
    port: c_int,
    use_event: c_int,
    flags: c_uint,
) -> *mut pp_srq_context {
    // SAFETY: see the crate's doc comment.
    unsafe { legacy::init(ib_dev, Creation { size, num_qp, rx_depth, port, use_event, flags }) }
}

/// Takes each QP to RTS. Returns 0 or 1. The arrays have an entry for each QP.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_srq_connect_ctx(
    ctx: *mut pp_srq_context,
    port: c_int,
    mtu: ibv_mtu,
    sl: c_int,
    my_dest: *const pp_dest,
    dest: *const pp_dest,
    sgid_idx: c_int,
) -> c_int {
    // SAFETY: see the crate's doc comment.
    unsafe {
        let psns = |count: usize| {
            legacy::records(my_dest, count, "my_dest").map(|local| legacy::psns(&local))
        };
        legacy::connect(ctx, Path { port, mtu, sl, sgid_idx }, psns, dest)
    }
}

/// Exchanges addresses with a server. Returns NULL, or its addresses for the caller to `free`.
/// The arrays have `PP_MAX_QP` entries.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_srq_client_exch_dest(
    servername: *const c_char,
    port: c_int,
    my_dest: *const pp_dest,
) -> *mut pp_dest {
    // SAFETY: see the crate's doc comment.
    unsafe { legacy::call::<pp_srq_context>(servername, port, my_dest) }
}

/// Waits without limit for one client, and connects to it. Returns NULL, or its addresses for the
/// caller to `free`. The arrays have `PP_MAX_QP` entries.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_srq_server_exch_dest(
    ctx: *mut pp_srq_context,
    ib_port: c_int,
    mtu: ibv_mtu,
    port: c_int,
    sl: c_int,
    my_dest: *const pp_dest,
    sgid_idx: c_int,
) -> *mut pp_dest {
    // SAFETY: see the crate's doc comment.
    unsafe { legacy::serve(ctx, Path { port: ib_port, mtu, sl, sgid_idx }, port, my_dest) }
}

/// Posts `n` receives for `size` bytes into `buf`, and returns how many it posted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_srq_post_recv(ctx: *mut pp_srq_context, n: c_int) -> c_int {
    // SAFETY: see the crate's doc comment.
    unsafe { legacy::post_receives(ctx, n) }
}

/// Sends `size` bytes of `buf` with `send_flags`. Returns 0 or an errno.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_srq_post_send(ctx: *mut pp_srq_context, qp_index: c_int) -> c_int {
    // SAFETY: see the crate's doc comment.
    unsafe { legacy::post_send(ctx, qp_index, 0) }
}

/// Frees the context and what its fields hold, of the QPs the first `num_qp`. Returns 0 or 1;
/// unless `num_qp` is out of range, the context is gone either way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_srq_close_ctx(ctx: *mut pp_srq_context, num_qp: c_int) -> c_int {
    // SAFETY: see the crate's doc comment.
    unsafe { legacy::close(ctx, num_qp) }
}
