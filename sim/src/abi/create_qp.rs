//! Creating a queue pair, within the limits of the imitated adapter.

use super::batch::Builder;
use super::context::device_of;
use super::domain::Pd;
use super::handle::Handle;
use super::qp::{Parts, Qp, WITH_ATOMIC_WRITE};
use super::wr::{self, ATOMIC_WRITE_ENTRY};
use super::{Blank, given, object};
use crate::driver::Device;
use crate::nic::{Blueprint, is_reliable};
use crate::{Result, errno_of, notice, require};
use pingpong_adapters::{Behaviour, Feature, InlineGrant, InlineRequest, Quirk, Transport};
use rdma_sys::ibv_qp_type::*;
use rdma_sys::{ibv_qp_create_send_ops_flags as Ops, ibv_qp_init_attr_mask as Given, *};
use std::{io, ptr};

/// What the device gives for what was asked.
fn grant(
    adapter: &Behaviour,
    attr: &ibv_qp_init_attr,
    new_send: bool,
) -> Result<(ibv_qp_cap, InlineGrant)> {
    let has = |transport| adapter.transports.contains(&transport);
    let (offered, own_receives) = match attr.qp_type {
        IBV_QPT_RC => (has(Transport::Rc), attr.srq.is_null()),
        IBV_QPT_UC => (has(Transport::Uc), attr.srq.is_null()),
        IBV_QPT_UD => (has(Transport::Ud), attr.srq.is_null()),
        IBV_QPT_XRC_SEND | IBV_QPT_XRC_RECV => (adapter.has(Feature::Xrc), false),
        _ => return Err(notice::lacks("QPs other than RC, UC, UD and XRC")),
    };
    let (mut asked, datagram) = (attr.cap, attr.qp_type == IBV_QPT_UD);
    if attr.qp_type == IBV_QPT_XRC_RECV {
        (asked.max_send_wr, asked.max_send_sge, asked.max_inline_data) = (0, 0, 0);
    }
    let posts =
        !new_send || adapter.has(if datagram { Feature::NewSendOnUd } else { Feature::NewSend });
    require(offered && posts, libc::EOPNOTSUPP)?;
    let (receives, max_recv_sge) =
        if own_receives { (asked.max_recv_wr, asked.max_recv_sge) } else { (0, 0) };
    let (bytes, sges) = (asked.max_inline_data, asked.max_send_sge);
    let fits = asked.max_send_wr.max(receives) <= adapter.queue_depth
        && sges.max(max_recv_sge) <= adapter.sges;
    require(fits, libc::EINVAL)?;
    let inline =
        (adapter.inline)(InlineRequest { bytes, sges, datagram, new_send }).ok_or(libc::EINVAL)?;
    let [max_send_wr, max_recv_wr] =
        [asked.max_send_wr, receives].map(|depth| match adapter.least_depth {
            Some(least) if depth > 0 => depth.max(least).next_power_of_two(),
            _ => depth,
        });
    let max_inline_data = inline.created;
    Ok((ibv_qp_cap { max_send_wr, max_recv_wr, max_recv_sge, max_inline_data, ..asked }, inline))
}

/// What a QP of that type can do.
fn operations(adapter: &Behaviour, kind: u32) -> Ops {
    let (connected, reliable) = (kind != IBV_QPT_UD, is_reliable(kind));
    let windows = adapter.has(Feature::MemoryWindows);
    let has_entry = ATOMIC_WRITE_ENTRY < size_of::<ibv_qp_ex>();
    let all = [
        (true, Ops::IBV_QP_EX_WITH_SEND | Ops::IBV_QP_EX_WITH_SEND_WITH_IMM),
        (connected, Ops::IBV_QP_EX_WITH_RDMA_WRITE | Ops::IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM),
        (connected && windows, Ops::IBV_QP_EX_WITH_BIND_MW | Ops::IBV_QP_EX_WITH_LOCAL_INV),
        (connected && windows, Ops::IBV_QP_EX_WITH_SEND_WITH_INV),
        (reliable, Ops::IBV_QP_EX_WITH_RDMA_READ),
        (reliable && adapter.has(Feature::Atomics), Ops::IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP),
        (reliable && adapter.has(Feature::Atomics), Ops::IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD),
        (reliable && adapter.has(Feature::AtomicWrite) && has_entry, WITH_ATOMIC_WRITE),
    ];
    all.into_iter().filter(|one| one.0).fold(Ops(0), |sum, one| sum | one.1)
}

/// Some providers leave `errno` as it was.
fn with_its_errno(
    device: &Device,
    create: impl FnOnce() -> Result<Handle<Qp>>,
) -> Result<Handle<Qp>> {
    let before = errno_of(io::Error::last_os_error());
    let silent = device.settings.adapter.does(Quirk::SilentCreateQp);
    create().map_err(|errno| if silent { before } else { errno })
}

fn create(
    context: *mut ibv_context,
    (pd, xrcd): (*mut ibv_pd, *mut ibv_xrcd),
    attr: &mut ibv_qp_init_attr,
    extended: bool,
    may_scatter: bool,
) -> Result<Handle<Qp>> {
    let (device, kind) = (device_of(context)?, attr.qp_type);
    let adapter = &device.settings.adapter;
    let (caps, inline) = grant(adapter, attr, extended)?;
    let parts = Parts::find(&device, pd, xrcd, attr)?;
    let scatters = may_scatter && adapter.does(Quirk::ScatterToCqe) && kind != IBV_QPT_UD;
    let mut verbs = ibv_qp_ex::blank();
    if extended {
        wr::install(&mut verbs);
    }
    Handle::create(|subject| {
        let blueprint = Blueprint {
            subject,
            kind,
            domain: parts.pd.as_ref().map_or(0, |pd| pd.domain),
            send_cq: parts.send_cq.as_ref().map(|cq| cq.index),
            receives: parts.receives(),
            signal_all: attr.sq_sig_all != 0,
            scatters_to_cqe: scatters
                && std::env::var_os("MLX5_SCATTER_TO_CQE").is_none_or(|value| value != "0"),
            caps,
        };
        let (index, qp_num) = device.lock().create_qp(blueprint, Blank::blank())?;
        let ibv_qp_init_attr { qp_context, send_cq, recv_cq, .. } = *attr;
        verbs.qp_base = ibv_qp {
            context,
            qp_context,
            pd,
            send_cq,
            recv_cq,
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
            _parts: parts,
        };
        Ok((verbs, qp))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_qp(pd: *mut ibv_pd, attr: Option<&mut ibv_qp_init_attr>) -> *mut ibv_qp {
    object(|| {
        let pd = Handle::<Pd>::find(pd)?;
        with_its_errno(&pd.device, || {
            create(pd.context, (pd.raw(), ptr::null_mut()), given(attr)?, false, true)
        })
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

/// It has only the flag that device memory needs.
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

unsafe fn create_extended(
    context: *mut ibv_context,
    attr: *mut ibv_qp_init_attr_ex,
    may_scatter: bool,
) -> *mut ibv_qp {
    // SAFETY: `verbs.h` has read the mask, and a field is read only if that says the caller has it.
    // The basic attributes are a prefix of the extended ones.
    let create = |device: &Device| unsafe {
        let has = |field: Given| (*attr).comp_mask & field.0 != 0;
        let extended = has(Given::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS);
        let known = Given::IBV_QP_INIT_ATTR_PD
            | Given::IBV_QP_INIT_ATTR_XRCD
            | Given::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS
            | Given::IBV_QP_INIT_ATTR_CREATE_FLAGS;
        notice::unless_lacking(has(Given(!known.0)), "TSO and RSS")?;
        let flagged = has(Given::IBV_QP_INIT_ATTR_CREATE_FLAGS) && (*attr).create_flags != 0;
        notice::unless_lacking(flagged, "a QP's create_flags")?;
        let asked = if extended { (*attr).send_ops_flags } else { 0 };
        let beyond = |adapter, kind| asked & !u64::from(operations(adapter, kind).0) != 0;
        notice::unless_lacking(
            beyond(&Behaviour::SIM0, IBV_QPT_RC),
            "one of those send_ops_flags",
        )?;
        require(!beyond(&device.settings.adapter, (*attr).qp_type), libc::EOPNOTSUPP)?;
        let pd = if has(Given::IBV_QP_INIT_ATTR_PD) { (*attr).pd } else { ptr::null_mut() };
        let xrcd = if has(Given::IBV_QP_INIT_ATTR_XRCD) { (*attr).xrcd } else { ptr::null_mut() };
        create(context, (pd, xrcd), &mut *attr.cast(), extended, may_scatter)
    };
    object(|| device_of(context).and_then(|device| with_its_errno(&device, || create(&device))))
}
