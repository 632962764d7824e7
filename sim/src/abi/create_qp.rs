//! Creating a queue pair, within the limits of the imitated adapter.

use super::batch::Builder;
use super::context::device_of;
use super::domain::Pd;
use super::handle::Handle;
use super::qp::{Dependencies, Qp, WITH_ATOMIC_WRITE};
use super::wr::{self, ATOMIC_WRITE_ENTRY};
use super::{Zeroed, non_null, object};
use crate::driver::Device;
use crate::nic::{QpConfig, SRD, is_datagram, is_reliable};
use crate::{Result, errno_of, notice, require};
use pingpong_adapters::{
    Behaviour, Feature, InlineGrant, InlineRequest, Quirk, RequestKind, Transport,
};
use rdma_sys::ibv_qp_type::*;
use rdma_sys::{ibv_qp_create_send_ops_flags as Ops, ibv_qp_init_attr_mask as InitMask, *};
use std::sync::Arc;
use std::{io, ptr};

/// Returns the limits that the adapter grants to a QP that asks for `attr.cap`.
fn grant(
    adapter: &Behaviour,
    attr: &ibv_qp_init_attr,
    send_ops: Option<Ops>,
) -> Result<(ibv_qp_cap, InlineGrant)> {
    let has = |transport| adapter.transports.contains(&transport);
    let (offered, own_receives) = match attr.qp_type {
        IBV_QPT_RC => (has(Transport::Rc), attr.srq.is_null()),
        IBV_QPT_UC => (has(Transport::Uc), attr.srq.is_null()),
        IBV_QPT_UD => (has(Transport::Ud), attr.srq.is_null()),
        SRD if has(Transport::Srd) => (true, true),
        IBV_QPT_XRC_SEND | IBV_QPT_XRC_RECV => (adapter.has(Feature::Xrc), false),
        _ => return Err(notice::unsupported("QPs other than RC, UC, UD and XRC")),
    };
    let mut asked = attr.cap;
    if attr.qp_type == IBV_QPT_XRC_RECV {
        asked.max_send_wr = 0;
        asked.max_send_sge = 0;
        asked.max_inline_data = 0;
    }
    if !own_receives {
        asked.max_recv_wr = 0;
        asked.max_recv_sge = 0;
    }
    let datagram = is_datagram(attr.qp_type);
    let has_new_send = adapter.has(if datagram { Feature::NewSendOnUd } else { Feature::NewSend });
    require(offered && (send_ops.is_none() || has_new_send), libc::EOPNOTSUPP)?;
    let fits = asked.max_send_wr.max(asked.max_recv_wr) <= adapter.queue_depth
        && asked.max_send_sge.max(asked.max_recv_sge) <= adapter.sges;
    require(fits, libc::EINVAL)?;

    let request = InlineRequest {
        bytes: asked.max_inline_data,
        sges: asked.max_send_sge,
        datagram,
        largest: send_ops.map_or(RequestKind::Window, largest_request),
    };
    let inline = (adapter.inline)(request).ok_or(libc::EINVAL)?;
    let round_up = |depth: u32| match adapter.least_depth {
        Some(least) if depth > 0 => depth.max(least).next_power_of_two(),
        _ => depth,
    };
    let granted = ibv_qp_cap {
        max_send_wr: round_up(asked.max_send_wr),
        max_recv_wr: round_up(asked.max_recv_wr),
        max_inline_data: inline.created,
        ..asked
    };
    Ok((granted, inline))
}

fn largest_request(ops: Ops) -> RequestKind {
    let has_any = |of: Ops| ops.0 & of.0 != 0;
    let writes = Ops::IBV_QP_EX_WITH_RDMA_WRITE | Ops::IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
    if has_any(Ops::IBV_QP_EX_WITH_BIND_MW | Ops::IBV_QP_EX_WITH_LOCAL_INV) {
        RequestKind::Window
    } else if has_any(
        Ops::IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | Ops::IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD,
    ) {
        RequestKind::Atomic
    } else if has_any(writes | Ops::IBV_QP_EX_WITH_RDMA_READ) {
        RequestKind::Rdma
    } else {
        RequestKind::Send
    }
}

/// Returns the operations that a QP of type `kind` supports.
fn operations(adapter: &Behaviour, kind: u32) -> Ops {
    let has_rdma = !is_datagram(kind) || kind == SRD && adapter.has(Feature::RdmaOnSrd);
    let has_responses = has_rdma && is_reliable(kind);
    let windows = adapter.has(Feature::MemoryWindows);
    let has_entry = ATOMIC_WRITE_ENTRY < size_of::<ibv_qp_ex>();
    let all = [
        (true, Ops::IBV_QP_EX_WITH_SEND | Ops::IBV_QP_EX_WITH_SEND_WITH_IMM),
        (has_rdma, Ops::IBV_QP_EX_WITH_RDMA_WRITE | Ops::IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM),
        (has_rdma && windows, Ops::IBV_QP_EX_WITH_BIND_MW | Ops::IBV_QP_EX_WITH_LOCAL_INV),
        (has_rdma && windows, Ops::IBV_QP_EX_WITH_SEND_WITH_INV),
        (has_responses, Ops::IBV_QP_EX_WITH_RDMA_READ),
        (has_responses && adapter.has(Feature::Atomics), Ops::IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP),
        (has_responses && adapter.has(Feature::Atomics), Ops::IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD),
        (has_responses && adapter.has(Feature::AtomicWrite) && has_entry, WITH_ATOMIC_WRITE),
    ];
    all.into_iter().filter(|&(supported, _)| supported).fold(Ops(0), |sum, (_, ops)| sum | ops)
}

/// Runs `create`. Some providers fail without setting `errno`, so when we imitate one, a failure
/// keeps the old value.
fn with_adapter_errno(
    device: &Device,
    create: impl FnOnce() -> Result<Handle<Qp>>,
) -> Result<Handle<Qp>> {
    let before = errno_of(io::Error::last_os_error());
    let silent = device.settings.adapter.does(Quirk::SilentCreateQp);
    create().map_err(|errno| if silent { before } else { errno })
}

/// The arguments of a QP's creation that `ibv_qp_init_attr` does not hold.
struct Options {
    pd: *mut ibv_pd,
    xrcd: *mut ibv_xrcd,
    /// The operations of a QP that is for the `ibv_wr_*` API.
    send_ops: Option<Ops>,
    /// Whether the adapter may use scatter-to-CQE, if it has that quirk.
    may_scatter: bool,
}

fn create(
    context: *mut ibv_context,
    attr: &mut ibv_qp_init_attr,
    options: Options,
) -> Result<Handle<Qp>> {
    let Options { pd, xrcd, send_ops, may_scatter } = options;
    let extended = send_ops.is_some();
    let device = device_of(context)?;
    let kind = attr.qp_type;
    let adapter = &device.settings.adapter;
    let (caps, inline) = grant(adapter, attr, send_ops)?;
    let dependencies = Dependencies::find(&device, pd, xrcd, attr)?;
    // Linux's mlx5 driver turns this on for no other kind of QP.
    let is_connected = kind == IBV_QPT_RC || kind == IBV_QPT_UC;
    let scatters = may_scatter && adapter.does(Quirk::ScatterToCqe) && is_connected;
    let mut verbs = ibv_qp_ex::zeroed();
    if extended {
        wr::install(&mut verbs);
    }
    Handle::create(|subject| {
        let config = QpConfig {
            subject,
            kind,
            domain: dependencies.pd.as_ref().map_or(0, |pd| pd.domain),
            send_cq: dependencies.send_cq.as_ref().map(|cq| cq.index),
            receives: dependencies.receives(),
            signal_all: attr.sq_sig_all != 0,
            scatters_to_cqe: scatters
                && std::env::var_os("MLX5_SCATTER_TO_CQE").is_none_or(|value| value != "0"),
            caps,
        };
        let (index, qp_num) = device.lock().create_qp(config, Zeroed::zeroed())?;
        verbs.qp_base = ibv_qp {
            context,
            qp_context: attr.qp_context,
            pd,
            send_cq: attr.send_cq,
            recv_cq: attr.recv_cq,
            srq: attr.srq,
            qp_num,
            qp_type: kind,
            ..verbs.qp_base
        };
        attr.cap = caps;
        let qp = Qp {
            device: device.clone(),
            index,
            kind,
            caps: ibv_qp_cap { max_inline_data: inline.usable, ..caps },
            queried_inline: inline.queried,
            operations: operations(adapter, kind),
            must_signal: adapter.does(Quirk::SignalledOnly) && attr.sq_sig_all == 0,
            extended,
            builder: Builder::default(),
            _dependencies: dependencies,
        };
        Ok((verbs, qp))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_qp(pd: *mut ibv_pd, attr: Option<&mut ibv_qp_init_attr>) -> *mut ibv_qp {
    object(|| {
        let pd = Handle::<Pd>::find(pd)?;
        let options =
            Options { pd: pd.raw(), xrcd: ptr::null_mut(), send_ops: None, may_scatter: true };
        with_adapter_errno(&pd.device, || create(pd.context, non_null(attr)?, options))
    })
}

pub unsafe extern "C" fn create_qp_ex(
    context: *mut ibv_context,
    attr: *mut ibv_qp_init_attr_ex,
) -> *mut ibv_qp {
    // SAFETY: these are the caller's own arguments.
    unsafe { create_extended(context, attr, true) }
}

/// The start of an `mlx5dv_qp_init_attr`.
#[repr(C)]
struct Mlx5Attributes {
    comp_mask: u64,
    create_flags: u32,
}

#[unsafe(no_mangle)]
extern "C" fn mlx5dv_is_supported(device: *const ibv_device) -> bool {
    let settings = super::device_list::port_of(device).and_then(crate::settings::Settings::of);
    settings.is_ok_and(|settings| settings.adapter.does(Quirk::ScatterToCqe))
}

/// Creates a QP as libmlx5 does. Only the flag that device memory needs is supported.
#[unsafe(no_mangle)]
unsafe extern "C" fn mlx5dv_create_qp(
    context: *mut ibv_context,
    attr: *mut ibv_qp_init_attr_ex,
    own: Option<&Mlx5Attributes>,
) -> *mut ibv_qp {
    const HAS_CREATE_FLAGS: u64 = 1 << 0;
    const DISABLE_SCATTER_TO_CQE: u32 = 1 << 3;
    let is_mlx5 = device_of(context).is_ok_and(|it| it.settings.adapter.does(Quirk::ScatterToCqe));
    let is_known = own.is_some_and(|own| {
        own.comp_mask == HAS_CREATE_FLAGS && own.create_flags == DISABLE_SCATTER_TO_CQE
    });
    if !is_mlx5 || !is_known || attr.is_null() {
        return object::<Qp, _>(|| Err(libc::EOPNOTSUPP));
    }
    // SAFETY: these are the caller's own arguments.
    unsafe { create_extended(context, attr, false) }
}

/// Creates a QP as libefa does. An `efadv_qp_init_attr` of zeros asks for a plain SRD QP.
#[unsafe(no_mangle)]
unsafe extern "C" fn efadv_create_qp_ex(
    context: *mut ibv_context,
    attr: *mut ibv_qp_init_attr_ex,
    own: Option<&[u32; 3]>,
    length: u32,
) -> *mut ibv_qp {
    let has_srd =
        |device: Arc<Device>| device.settings.adapter.transports.contains(&Transport::Srd);
    if !device_of(context).is_ok_and(has_srd) {
        return object::<Qp, _>(|| Err(libc::EOPNOTSUPP));
    }
    if attr.is_null() || length < 12 || own != Some(&[0; 3]) {
        return object::<Qp, _>(|| Err(libc::EINVAL));
    }
    // SAFETY: these are the caller's own arguments.
    unsafe { create_extended(context, attr, false) }
}

unsafe fn create_extended(
    context: *mut ibv_context,
    attr: *mut ibv_qp_init_attr_ex,
    may_scatter: bool,
) -> *mut ibv_qp {
    object(|| {
        let device = device_of(context)?;
        with_adapter_errno(&device, || {
            // SAFETY: the attributes are the caller's, and the basic ones are a prefix of them.
            unsafe {
                let options = read_options(&device.settings.adapter, attr, may_scatter)?;
                create(context, &mut *attr.cast(), options)
            }
        })
    })
}

/// Checks the extended attributes, and returns what they add to the basic ones.
///
/// # Safety
/// `attr` has its `comp_mask`, and every field that the mask names.
unsafe fn read_options(
    adapter: &Behaviour,
    attr: *const ibv_qp_init_attr_ex,
    may_scatter: bool,
) -> Result<Options> {
    // SAFETY: an optional field is read only if the mask says that the caller has it.
    unsafe {
        let has = |field: InitMask| (*attr).comp_mask & field.0 != 0;
        let extended = has(InitMask::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS);
        let known = InitMask::IBV_QP_INIT_ATTR_PD
            | InitMask::IBV_QP_INIT_ATTR_XRCD
            | InitMask::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS
            | InitMask::IBV_QP_INIT_ATTR_CREATE_FLAGS;
        notice::refuse_if(has(InitMask(!known.0)), "TSO and RSS")?;
        let flagged = has(InitMask::IBV_QP_INIT_ATTR_CREATE_FLAGS) && (*attr).create_flags != 0;
        notice::refuse_if(flagged, "a QP's create_flags")?;
        let asked = if extended { (*attr).send_ops_flags } else { 0 };
        let exceeds = |adapter, kind| asked & !u64::from(operations(adapter, kind).0) != 0;
        notice::refuse_if(
            exceeds(&Behaviour::SIM0, IBV_QPT_RC),
            "an operation in the QP's send_ops_flags",
        )?;
        require(!exceeds(adapter, (*attr).qp_type), libc::EOPNOTSUPP)?;
        let pd = if has(InitMask::IBV_QP_INIT_ATTR_PD) { (*attr).pd } else { ptr::null_mut() };
        let xrcd =
            if has(InitMask::IBV_QP_INIT_ATTR_XRCD) { (*attr).xrcd } else { ptr::null_mut() };
        Ok(Options { pd, xrcd, send_ops: extended.then_some(Ops(asked as u32)), may_scatter })
    }
}
