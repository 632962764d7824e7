//! Queue pairs.

use super::cq::Cq;
use super::memory::Pd;
use super::post::Batch;
use super::srq::Srq;
use super::{Section, Use, Users, address, context::Context, object, status, zeroed};
use crate::driver::Device;
use crate::fabric::Opcode;
use crate::nic::Blueprint;
use crate::{Result, errno_of, require};
use pingpong_adapters::{Behaviour, Feature, InlineGrant, InlineRequest, Quirk, Transport};
use rdma_sys::ibv_qp_type::{IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD};
use rdma_sys::{ibv_qp_create_send_ops_flags as Ops, ibv_qp_init_attr_mask as Given, *};
use std::ffi::c_int;
use std::sync::Arc;

#[repr(C)]
pub struct Qp {
    pub verbs: ibv_qp_ex,
    pub device: Arc<Device>,
    pub index: usize,
    /// With the inline space that a post can use.
    pub caps: ibv_qp_cap,
    queried_inline: u32,
    pub must_signal: bool,
    /// Present if the QP was created for the `ibv_wr_*` API.
    pub batch: Option<Batch>,
    pub(super) building: Section,
    _uses: Vec<Use>,
}

/// What the device gives for what was asked.
fn grant(
    adapter: &Behaviour,
    transport: Transport,
    attr: &ibv_qp_init_attr,
    new_send: bool,
) -> Result<(ibv_qp_cap, InlineGrant)> {
    let (asked, datagram) = (attr.cap, attr.qp_type == IBV_QPT_UD);
    let posts =
        !new_send || adapter.has(if datagram { Feature::NewSendOnUd } else { Feature::NewSend });
    require(adapter.transports.contains(&transport) && posts, libc::EOPNOTSUPP)?;
    let (receives, max_recv_sge) =
        if attr.srq.is_null() { (asked.max_recv_wr, asked.max_recv_sge) } else { (0, 0) };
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
    let when = |condition: bool, ops: Ops| if condition { ops } else { Ops(0) };
    let atomics = Ops::IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | Ops::IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    Ops::IBV_QP_EX_WITH_SEND
        | Ops::IBV_QP_EX_WITH_SEND_WITH_IMM
        | when(
            kind != IBV_QPT_UD,
            Ops::IBV_QP_EX_WITH_RDMA_WRITE | Ops::IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM,
        )
        | when(kind == IBV_QPT_RC, Ops::IBV_QP_EX_WITH_RDMA_READ)
        | when(kind == IBV_QPT_RC && adapter.has(Feature::Atomics), atomics)
}

impl Qp {
    /// Fails as a post does whose opcode this QP cannot make, or not with inline data.
    pub fn check(&self, opcode: Opcode, inline: bool) -> Result<()> {
        let needed = match opcode {
            Opcode::Write => Ops::IBV_QP_EX_WITH_RDMA_WRITE,
            Opcode::Read => Ops::IBV_QP_EX_WITH_RDMA_READ,
            Opcode::CompareSwap => Ops::IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP,
            Opcode::FetchAdd => Ops::IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD,
        };
        let possible = operations(&self.device.settings.adapter, self.verbs.qp_base.qp_type);
        require(possible.0 & needed.0 != 0 && !(inline && opcode.has_answer()), libc::EINVAL)
    }
}

/// As `object`, but some providers leave `errno` as it was.
unsafe fn created(
    context: *mut ibv_context,
    create: impl FnOnce() -> Result<Box<Qp>>,
) -> *mut ibv_qp {
    let before = errno_of(std::io::Error::last_os_error());
    // SAFETY: the context is open.
    let silent =
        unsafe { Context::of(context) }.device.settings.adapter.does(Quirk::SilentCreateQp);
    object(create().map_err(|errno| if silent { before } else { errno }))
}

unsafe fn create(
    raw_pd: *mut ibv_pd,
    attr: &mut ibv_qp_init_attr,
    extended: bool,
) -> Result<Box<Qp>> {
    let transport = match attr.qp_type {
        IBV_QPT_RC => Transport::Rc,
        IBV_QPT_UC => Transport::Uc,
        IBV_QPT_UD => Transport::Ud,
        _ => return Err(libc::EOPNOTSUPP),
    };
    // SAFETY: see the module `abi`.
    let ((pd, _), send_cq, receive_cq, srq) = unsafe {
        let cq = |cq: *mut ibv_cq| cq.cast::<Cq>().as_ref().ok_or(libc::EINVAL);
        (Pd::of(raw_pd)?, cq(attr.send_cq)?, cq(attr.recv_cq)?, attr.srq.cast::<Srq>().as_ref())
    };
    let context = pd.verbs.context;
    // SAFETY: see the module `abi`.
    let (device, mut verbs, blank) = unsafe {
        let foreign = (*attr.send_cq).context != context || (*attr.recv_cq).context != context;
        require(!foreign && srq.is_none_or(|srq| srq.verbs.context == context), libc::EINVAL)?;
        (&Context::of(context).device, zeroed::<ibv_qp_ex>(), zeroed())
    };
    let adapter = &device.settings.adapter;
    let (caps, inline) = grant(adapter, transport, attr, extended)?;
    let scatters = adapter.does(Quirk::ScatterToCqe) && attr.qp_type != IBV_QPT_UD;
    let base = &mut verbs.qp_base;
    (base.context, base.qp_context, base.pd, base.qp_type) =
        (context, attr.qp_context, raw_pd, attr.qp_type);
    (base.send_cq, base.recv_cq, base.srq) = (attr.send_cq, attr.recv_cq, attr.srq);
    let batch = extended.then(|| Batch::install(&mut verbs));
    let uses =
        [&pd.users, &send_cq.users, &receive_cq.users].into_iter().chain(srq.map(|srq| &srq.users));
    let mut qp = Box::new(Qp {
        verbs,
        device: device.clone(),
        index: 0,
        caps: ibv_qp_cap { max_inline_data: inline.usable, ..caps },
        queried_inline: inline.queried,
        must_signal: adapter.does(Quirk::SignalledOnly) && attr.sq_sig_all == 0,
        batch,
        building: Section::default(),
        _uses: uses.map(Users::add).collect(),
    });
    let blueprint = Blueprint {
        subject: &raw const *qp as usize,
        kind: attr.qp_type,
        domain: pd.domain,
        send_cq: send_cq.index,
        receive_cq: receive_cq.index,
        shared_receives: srq.map(|srq| srq.index),
        signal_all: attr.sq_sig_all != 0,
        scatters_to_cqe: scatters
            && std::env::var_os("MLX5_SCATTER_TO_CQE").is_none_or(|value| value != "0"),
        caps,
    };
    (qp.index, qp.verbs.qp_base.qp_num) = device.lock().create_qp(blueprint, blank)?;
    attr.cap = caps;
    Ok(qp)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_qp(pd: *mut ibv_pd, attr: *mut ibv_qp_init_attr) -> *mut ibv_qp {
    // SAFETY: see the module `abi`.
    unsafe {
        Pd::of(pd).map_or_else(
            |errno| object::<Qp, _>(Err(errno)),
            |(own, _)| created(own.verbs.context, || create(pd, &mut *attr, false)),
        )
    }
}

pub unsafe extern "C" fn create_qp_ex(
    context: *mut ibv_context,
    attr: *mut ibv_qp_init_attr_ex,
) -> *mut ibv_qp {
    // SAFETY: see the module `abi`. A field is read only if the mask says that the caller has it,
    // and the basic attributes are a prefix of the extended ones.
    let create = || unsafe {
        let given = |field: Given| (*attr).comp_mask & field.0 != 0;
        let extended = given(Given::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS);
        let known = Given::IBV_QP_INIT_ATTR_PD
            | Given::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS
            | Given::IBV_QP_INIT_ATTR_CREATE_FLAGS;
        let possible = operations(&Context::of(context).device.settings.adapter, (*attr).qp_type);
        let supported = !given(Given(!known.0))
            && (!given(Given::IBV_QP_INIT_ATTR_CREATE_FLAGS) || (*attr).create_flags == 0)
            && (!extended || (*attr).send_ops_flags & !u64::from(possible.0) == 0);
        let checked = require(supported, libc::EOPNOTSUPP)
            .and(require(given(Given::IBV_QP_INIT_ATTR_PD), libc::EINVAL));
        checked.and_then(|()| create((*attr).pd, &mut *attr.cast(), extended))
    };
    // SAFETY: the context is open.
    unsafe { created(context, create) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_qp_to_qp_ex(qp: *mut ibv_qp) -> *mut ibv_qp_ex {
    // SAFETY: see the module `abi`.
    if unsafe { &*qp.cast::<Qp>() }.batch.is_some() { qp.cast() } else { std::ptr::null_mut() }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_modify_qp(qp: *mut ibv_qp, attr: *mut ibv_qp_attr, mask: c_int) -> c_int {
    // SAFETY: see the module `abi`.
    status(unsafe {
        let (Qp { device, index, .. }, mask) = (&*qp.cast(), ibv_qp_attr_mask(mask as u32));
        let addressed = mask.0 & ibv_qp_attr_mask::IBV_QP_AV.0 != 0;
        let Behaviour { reads_answered, reads_begun, .. } = device.settings.adapter;
        let within =
            |bit: ibv_qp_attr_mask, reads: u8, limit: u8| mask.0 & bit.0 == 0 || reads <= limit;
        let reads_fit = within(
            ibv_qp_attr_mask::IBV_QP_MAX_DEST_RD_ATOMIC,
            (*attr).max_dest_rd_atomic,
            reads_answered,
        ) && within(
            ibv_qp_attr_mask::IBV_QP_MAX_QP_RD_ATOMIC,
            (*attr).max_rd_atomic,
            reads_begun,
        );
        if device.settings.imitates && !reads_fit {
            return status(Err(libc::EINVAL));
        }
        let route =
            if addressed { address::route(&device.settings, &(*attr).ah_attr) } else { Ok(None) };
        device.lock().modify_qp(*index, &*attr, mask, route).map(|state| (*qp).state = state)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_qp(
    qp: *mut ibv_qp,
    into: *mut ibv_qp_attr,
    _mask: c_int,
    init: *mut ibv_qp_init_attr,
) -> c_int {
    // SAFETY: see the module `abi`.
    unsafe {
        let Qp { device, index, caps, queried_inline, .. } = &*qp.cast();
        if let lacking @ Err(_) = device.require(Feature::QueryQp) {
            return status(lacking);
        }
        let caps = &ibv_qp_cap { max_inline_data: *queried_inline, ..*caps };
        let mut nic = device.lock();
        let (attr, made) = nic.query_qp(*index);
        // Callers built before `rate_limit` was added have no room for it.
        super::copy_out(attr, into, std::mem::offset_of!(ibv_qp_attr, rate_limit));
        ((*into).cur_qp_state, (*into).cap, (*qp).state) = (attr.qp_state, *caps, attr.qp_state);
        let ibv_qp { qp_context, send_cq, recv_cq, srq, qp_type, .. } = *qp;
        init.write(ibv_qp_init_attr {
            qp_context,
            send_cq,
            recv_cq,
            srq,
            cap: *caps,
            qp_type,
            sq_sig_all: made.signal_all.into(),
        });
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_qp(raw: *mut ibv_qp) -> c_int {
    // SAFETY: see the module `abi`.
    status(unsafe {
        let Qp { device, .. } = &*raw.cast();
        device.events.withdraw(raw as usize).map(|()| {
            let qp = Box::from_raw(raw.cast::<Qp>());
            qp.device.lock().destroy_qp(qp.index);
            // Catching up just now may have raised another.
            let _ = qp.device.events.withdraw(raw as usize);
        })
    })
}
