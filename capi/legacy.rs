//! What the four legacy interfaces share. A harness may change any field of its context, so each
//! call goes by the fields as it finds them.

use crate::boundary::{self, aloud, borrow, complain, guard, present, within};
use crate::common::{PINGPONG_RECV_WRID, PINGPONG_SEND_WRID, PP_MAX_QP, ibv_mtu, pp_dest};
use crate::config;
use pingpong_core::diagnosis::{Finding, Kind, LegacyLine, Result};
use pingpong_core::endpoint::{Endpoint, pingpong_shape};
use pingpong_core::peer::{self, Answer, Listener, Record, exchange};
use pingpong_core::settings::{Config, Settings, Transport, stall_limit_from_environment};
use pingpong_core::verbs::{Device, Handles, RawRequest, Shape};
use rdma_sys::{ibv_ah, ibv_device, ibv_gid, ibv_qp, ibv_qp_ex, ibv_send_flags, ibv_sge};
use std::ffi::{c_char, c_int, c_uint};
use std::{mem, ptr, slice};

/// A transport's `struct pingpong_context`.
///
/// # Safety
/// All-zero bytes are a valid value.
pub unsafe trait Context: Sized {
    const TRANSPORT: Transport;

    /// Shows the endpoint's objects in the fields.
    fn fill(&mut self, endpoint: &Endpoint);

    /// `ours` is what the fields were filled from.
    fn fields(&self, ours: Handles) -> Fields<'_>;

    /// Shows the address handle that connecting has made.
    fn show_address(&mut self, _ah: *mut ibv_ah) {}
}

pub struct Fields<'context> {
    pub handles: Handles,
    pub qps: &'context [*mut ibv_qp],
    pub extended: *mut ibv_qp_ex,
    pub size: c_int,
    pub send_flags: c_int,
}

/// Fills the fields that every context has under the same name.
macro_rules! fill_shared {
    ($context:ident, $endpoint:ident) => {{
        let (handles, settings) = ($endpoint.verbs.handles(), $endpoint.config.settings);
        ($context.context, $context.channel, $context.pd) =
            (handles.context, handles.channel, handles.pd);
        ($context.mr, $context.cq, $context.buf) = (handles.mr, handles.cq, handles.buffer.cast());
        ($context.size, $context.rx_depth) = (settings.size as c_int, settings.rx_depth as c_int);
        $context.send_flags = $crate::legacy::send_flags($endpoint);
    }};
}

/// Reads those fields. `$handles` supplies the rest.
macro_rules! shared_fields {
    ($context:ident, $qps:expr, $handles:expr) => {
        $crate::legacy::Fields {
            handles: Handles {
                context: $context.context,
                channel: $context.channel,
                pd: $context.pd,
                mr: $context.mr,
                cq: $context.cq,
                buffer: $context.buf.cast(),
                ..$handles
            },
            qps: $qps,
            extended: std::ptr::null_mut(),
            size: $context.size,
            send_flags: $context.send_flags,
        }
    };
}

pub(crate) use {fill_shared, shared_fields};

pub fn send_flags(endpoint: &Endpoint) -> c_int {
    let inline = endpoint.verbs.fits_inline(endpoint.config.settings.size);
    (ibv_send_flags::IBV_SEND_SIGNALED.0
        | if inline { ibv_send_flags::IBV_SEND_INLINE.0 } else { 0 }) as c_int
}

pub fn first_qp(endpoint: &Endpoint) -> (*mut ibv_qp, *mut ibv_qp_ex) {
    endpoint.verbs.raw_qps().next().unwrap_or((ptr::null_mut(), ptr::null_mut()))
}

/// The context that the harness sees, and behind it what it does not.
#[repr(C)]
struct Whole<C> {
    public: C,
    endpoint: Endpoint,
    created: Handles,
}

impl<C: Context> Whole<C> {
    fn qp_count(&self) -> usize {
        self.public.fields(self.created).qps.len().min(self.endpoint.verbs.shape().qps)
    }
}

unsafe fn whole<'call, C>(context: *mut C) -> Result<&'call mut Whole<C>> {
    // SAFETY: see the crate's doc comment. Every context is the start of a `Whole`.
    unsafe { boundary::borrow_mut(context.cast(), "ctx") }
}

pub struct Creation {
    pub size: c_int,
    pub num_qp: c_int,
    pub rx_depth: c_int,
    pub port: c_int,
    pub use_event: c_int,
    pub flags: c_uint,
}

pub unsafe fn init<C: Context>(device: *mut ibv_device, asked: Creation) -> *mut C {
    let create = || {
        let mut config = Config::new(C::TRANSPORT);
        let features = config::features(asked.flags)?;
        Settings { features, ..config.settings }.validate()?;
        config.ib_port = asked.port as u8;
        config.settings = Settings {
            // The core refuses a negative size with the originals' own line.
            size: asked.size as u32,
            qps: within("num_qp", asked.num_qp, 1, PP_MAX_QP as i64)?,
            rx_depth: within("rx_depth", asked.rx_depth, 0, c_int::MAX)?,
            events: asked.use_event != 0,
            features,
            ..config.settings
        };
        // A harness may use `send_flags` for longer messages of its own, so we ask for no more
        // inline space than the originals get.
        let shape = Shape { inline_wish: 0, ..pingpong_shape(&config) };
        // SAFETY: see the crate's doc comment, and the contract of `Context`.
        let (device, mut public) =
            unsafe { (Device::from_raw(present(device, "ib_dev")?), mem::zeroed::<C>()) };
        let endpoint = Endpoint::create(device, config, shape)?;
        endpoint.warning.iter().for_each(|warning| complain(&format_args!("{warning}\n")));
        public.fill(&endpoint);
        Ok(Box::into_raw(Box::new(Whole { public, created: endpoint.verbs.handles(), endpoint }))
            .cast())
    };
    aloud(C::TRANSPORT.dialect(), create).unwrap_or(ptr::null_mut())
}

/// The arguments that say how to reach the peer.
pub struct Path {
    pub port: c_int,
    pub mtu: ibv_mtu,
    pub sl: c_int,
    pub sgid_idx: c_int,
}

fn record(dest: &pp_dest) -> Record {
    // SAFETY: every view of the union is plain bytes.
    let gid = unsafe { dest.gid.raw }.into();
    Record { lid: dest.lid as u16, qpn: dest.qpn as u32, psn: dest.psn as u32, gid }
}

pub unsafe fn records(
    dests: *const pp_dest,
    count: usize,
    name: &'static str,
) -> Result<Vec<Record>> {
    // SAFETY: see the crate's doc comment.
    let dests = unsafe { slice::from_raw_parts(borrow(dests, name).map(|_| dests)?, count) };
    Ok(dests.iter().map(record).collect())
}

/// An array that the harness frees.
fn hand_over(records: &[Record]) -> Result<*mut pp_dest> {
    // SAFETY: the call has no preconditions.
    let dests = unsafe { libc::calloc(records.len(), size_of::<pp_dest>()) }.cast::<pp_dest>();
    if dests.is_null() {
        return Err(Kind::Device
            .because(Finding::System { action: "allocate".into(), errno: libc::ENOMEM }));
    }
    for (index, Record { lid, qpn, psn, gid }) in records.iter().enumerate() {
        let dest = pp_dest {
            lid: (*lid).into(),
            qpn: *qpn as c_int,
            psn: *psn as c_int,
            gid: ibv_gid { raw: gid.octets() },
        };
        // SAFETY: the array has room for every record.
        unsafe { dests.add(index).write(dest) };
    }
    Ok(dests)
}

/// Makes the endpoint hold `handles`, and the first `count` QPs of the fields.
fn adopt<C: Context>(whole: &mut Whole<C>, count: usize, handles: Handles) {
    let fields = whole.public.fields(whole.created);
    let qps: Vec<_> = (0..PP_MAX_QP)
        .map(|index| {
            fields.qps.get(index).filter(|_| index < count).map_or(ptr::null_mut(), |qp| *qp)
        })
        .collect();
    // SAFETY: the fields hold live objects or null, as the originals require too.
    unsafe { whole.endpoint.verbs.adopt(handles, &qps) };
}

fn connect_qps<C: Context>(
    whole: &mut Whole<C>,
    path: &Path,
    psns: &[u32],
    remote: &[Record],
) -> Result<()> {
    let fields = whole.public.fields(whole.created);
    let count = whole.qp_count();
    present(fields.handles.context, "ctx->context")?;
    present(fields.handles.pd, "ctx->pd")?;
    fields.qps[..count].iter().try_for_each(|&qp| present(qp, "ctx->qp").map(drop))?;
    // An address handle from an earlier connection is now the harness's to keep.
    adopt(whole, count, Handles { ah: ptr::null_mut(), ..fields.handles });

    let endpoint = &mut whole.endpoint;
    (endpoint.config.ib_port, endpoint.config.settings.service_level) =
        (path.port as u8, path.sl as u8);
    endpoint.config.settings.mtu = if (1..=5).contains(&path.mtu) { 128 << path.mtu } else { 0 };
    endpoint.assume_gid(path.sgid_idx.try_into().ok());
    (0..count).try_for_each(|qp| {
        // A harness sends on all its QPs, so those that the peer lacks must reach RTS as well.
        let unpaired = Record { qpn: 0, ..remote[0] };
        endpoint.connect_qp(
            qp,
            psns[qp],
            if remote[qp] == Record::UNUSED { &unpaired } else { &remote[qp] },
        )
    })?;
    whole.public.show_address(endpoint.verbs.handles().ah);
    Ok(())
}

pub unsafe fn connect<C: Context>(
    context: *mut C,
    path: Path,
    psns: impl FnOnce(usize) -> Result<Vec<u32>>,
    dest: *const pp_dest,
) -> c_int {
    // SAFETY: see the crate's doc comment.
    let connected = aloud(C::TRANSPORT.dialect(), || unsafe {
        let whole = whole(context)?;
        let count = whole.qp_count();
        connect_qps(whole, &path, &psns(count)?, &records(dest, count, "dest")?)
    });
    connected.is_none().into()
}

pub fn psns(records: &[Record]) -> Vec<u32> {
    records.iter().map(|record| record.psn).collect()
}

pub unsafe fn call<C: Context>(
    host: *const c_char,
    port: c_int,
    my_dest: *const pp_dest,
) -> *mut pp_dest {
    let exchange = || {
        // SAFETY: see the crate's doc comment.
        let (host, local) = unsafe {
            (
                boundary::text(present(host.cast_mut(), "servername")?),
                records(my_dest, C::TRANSPORT.dialect().records(), "my_dest")?,
            )
        };
        let limit = stall_limit_from_environment()?;
        let mut wire =
            peer::dial(&host.unwrap_or_default(), within("port", port, 0, u16::MAX)?, None, limit)?;
        match exchange::ask(&mut wire, C::TRANSPORT.dialect(), &local, limit)? {
            Answer::Records(remote) => hand_over(&remote),
            Answer::Greeting => Err(Kind::PeerFailed
                .because(Finding::ExchangeEnded)
                .then(LegacyLine::ReadRecord { errno: libc::ECONNABORTED, bytes: 0 })),
        }
    };
    aloud(C::TRANSPORT.dialect(), exchange).unwrap_or(ptr::null_mut())
}

pub unsafe fn serve<C: Context>(
    context: *mut C,
    path: Path,
    port: c_int,
    my_dest: *const pp_dest,
) -> *mut pp_dest {
    let exchange = || {
        // SAFETY: see the crate's doc comment.
        let (whole, local) = unsafe {
            (whole(context)?, records(my_dest, C::TRANSPORT.dialect().records(), "my_dest")?)
        };
        let limit = stall_limit_from_environment()?;
        let mut caller = Listener::bind(None, within("port", port, 0, u16::MAX)?)?.wait(
            C::TRANSPORT.dialect(),
            limit,
            &mut drop,
        )?;
        if caller.other_dialect {
            return Err(exchange::other_dialect(C::TRANSPORT.dialect()));
        }
        connect_qps(whole, &path, &psns(&local), &caller.records)
            .map_err(|error| error.then("Couldn't connect to remote QP"))?;
        exchange::answer(&mut caller.wire, C::TRANSPORT.dialect(), &local, limit)?;
        hand_over(&caller.records)
    };
    aloud(C::TRANSPORT.dialect(), exchange).unwrap_or(ptr::null_mut())
}

/// A request for `ctx->size` bytes of `ctx->buf`, after `skip` and with `extra` more.
fn request<C: Context>(
    whole: &Whole<C>,
    fields: &Fields,
    id: c_int,
    skip: u32,
    extra: u32,
) -> Result<RawRequest> {
    // SAFETY: see the crate's doc comment.
    let region = unsafe { borrow(fields.handles.mr, "ctx->mr") }?;
    let start = if fields.handles.dm.is_null() { fields.handles.buffer as usize } else { 0 };
    // Memory that is in neither is the harness's own affair: inline data needs no region.
    let known = [
        (whole.created.buffer as usize, whole.endpoint.verbs.shape().buffer_bytes),
        (region.addr as usize, region.length),
    ];
    // A region at address 0, as for device memory or implicit ODP, does not tell the buffer's size.
    let room = known[usize::from(!region.addr.is_null())..]
        .iter()
        .find_map(|&(base, length)| length.checked_sub(start.checked_sub(base)?));
    let most = room.map_or(c_int::MAX.into(), |room| {
        room.min(c_int::MAX as usize) as i64 - i64::from(skip + extra)
    });
    let length = within::<u32>("ctx->size", fields.size, 0, most).inspect_err(complain)? + extra;
    Ok(RawRequest {
        id: id as u64,
        sge: ibv_sge { addr: start as u64 + u64::from(skip), length, lkey: region.lkey },
    })
}

pub unsafe fn post_receives<C: Context>(context: *mut C, count: c_int) -> c_int {
    let mut posted = 0;
    let _ = guard(|| {
        // SAFETY: see the crate's doc comment.
        let whole = unsafe { whole(context) }?;
        let (fields, count) =
            (whole.public.fields(whole.created), within("n", count, 0, c_int::MAX)?);
        let request =
            request(whole, &fields, PINGPONG_RECV_WRID, 0, C::TRANSPORT.service().header_bytes())?;
        let (qp, srq) = match C::TRANSPORT {
            Transport::Srq => (ptr::null_mut(), present(fields.handles.srq, "ctx->srq")?),
            _ => (present(fields.qps[0], "ctx->qp")?, ptr::null_mut()),
        };
        // SAFETY: the queue and the buffer are the harness's to keep alive.
        let outcome = unsafe { request.receive(qp, srq, count) };
        posted = outcome.map_or_else(|error| error.index, |()| count);
        outcome.map_err(Into::into)
    });
    posted as c_int
}

/// Returns 0 or an errno.
pub unsafe fn post_send<C: Context>(context: *mut C, index: c_int, remote_qp: u32) -> c_int {
    let mut errno = libc::EINVAL;
    let posted = guard(|| {
        // SAFETY: see the crate's doc comment.
        let whole = unsafe { whole(context) }?;
        let fields = whole.public.fields(whole.created);
        let qp = present(
            fields.qps[within::<usize>("qp_index", index, 0, fields.qps.len() as i64 - 1)?],
            "ctx->qp",
        )?;
        let address = if C::TRANSPORT == Transport::Ud {
            present(fields.handles.ah, "ctx->ah")?
        } else {
            ptr::null_mut()
        };
        let request =
            request(whole, &fields, PINGPONG_SEND_WRID, C::TRANSPORT.service().header_bytes(), 0)?;
        // SAFETY: the queue and the buffer are the harness's to keep alive.
        let outcome = unsafe {
            request.send((qp, fields.extended), fields.send_flags as u32, (address, remote_qp))
        };
        outcome.inspect_err(|error| errno = error.errno).map_err(Into::into)
    });
    if posted.is_ok() { 0 } else { errno }
}

pub unsafe fn close<C: Context>(context: *mut C, num_qp: c_int) -> c_int {
    let closed = aloud(C::TRANSPORT.dialect(), || {
        // SAFETY: see the crate's doc comment.
        let whole = unsafe { whole(context) }?;
        adopt(
            whole,
            within("num_qp", num_qp, 0, whole.endpoint.verbs.shape().qps as i64)?,
            whole.public.fields(whole.created).handles,
        );
        // SAFETY: `init` made it as a box, and the harness is giving it up.
        unsafe { Box::from_raw(whole) }.endpoint.close()
    });
    closed.is_none().into()
}
