//! What the four legacy interfaces share. A harness may change any field of its context, so each
//! call goes by the fields as it finds them.

use crate::boundary::{self, aloud, borrow, complain, guard, present, within};
use crate::common::{PINGPONG_RECV_WRID, PINGPONG_SEND_WRID, PP_MAX_QP, ibv_mtu, pp_dest};
use crate::config;
use crate::fields::{Context, Fields, get, set};
use pingpong_core::diagnosis::{Finding, Kind, Result};
use pingpong_core::endpoint::{self, LocalPort};
use pingpong_core::host;
use pingpong_core::peer::{self, Answer, Listener, Record, exchange};
use pingpong_core::settings::{Config, Settings};
use pingpong_core::stall_limit::StallLimit;
use pingpong_core::verbs::raw::{self, Built, Handles};
use pingpong_core::verbs::{Adapter, Destination, Device, Reads, Shape, Slots};
use rdma_sys::{ibv_device, ibv_gid, ibv_send_flags, ibv_sge};
use std::ffi::{c_char, c_int, c_uint};
use std::{mem, ptr, slice};

/// The context that the harness sees, and behind it what it was made from. That never changes, so
/// no call needs more than a shared reference.
#[repr(C)]
struct Whole<C> {
    public: C,
    settings: Settings,
    created: Handles,
}

unsafe fn whole<'call, C>(context: *mut C) -> Result<&'call Whole<C>> {
    // SAFETY: only `init` makes a context, as the start of a `Whole`.
    unsafe { borrow(context.cast(), "ctx") }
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
        let (shape, settings) =
            (Shape { inline_wish: 0, ..endpoint::pingpong_shape(&config) }, config.settings);
        // SAFETY: the device is from a list that the harness holds, and zeros are a valid context.
        let (device, public) =
            unsafe { (Device::from_raw(present(device, "ib_dev")?), mem::zeroed::<C>()) };
        let regions = endpoint::create_regions(&host::open_device(device)?, &config)?;
        if let Some(warning) = endpoint::prefetch(&regions, &settings) {
            complain(&format_args!("{warning}\n"));
        }
        let (queues, fields) =
            (endpoint::create_queues(regions, shape, C::TRANSPORT)?, public.fields());
        if features.timestamps {
            set(
                fields.extras.timestamp_mask,
                queues.regions().adapter().capabilities()?.timestamp_mask,
            );
        }
        let inline = if queues.fits_inline(0, settings.size) {
            ibv_send_flags::IBV_SEND_INLINE.0
        } else {
            0
        };
        fields.send_flags.set((ibv_send_flags::IBV_SEND_SIGNALED.0 | inline) as c_int);
        fields.size.set(asked.size);
        fields.rx_depth.set(asked.rx_depth);
        let created = queues.into_handles();
        fields.show(&created);
        Ok(Box::into_raw(Box::new(Whole { public, settings, created })).cast())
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
    // SAFETY: the array has an entry for each QP or record.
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

impl<C: Context> Whole<C> {
    fn qp_count(&self) -> usize {
        self.public.fields().qps().len().min(self.created.qps.len())
    }

    /// # Safety
    /// The fields hold live objects or null, as the originals require too.
    unsafe fn connect(&self, path: &Path, psns: &[u32], remote: &[Record]) -> Result<()> {
        let fields = self.public.fields();
        let (context, pd) =
            (present(fields.context.get(), "ctx->context")?, present(fields.pd.get(), "ctx->pd")?);
        let qps = fields.qps()[..self.qp_count()].iter().map(|qp| present(qp.get(), "ctx->qp"));
        let mtu = if (1..=5).contains(&path.mtu) { 128 << path.mtu } else { 0 };
        let settings = Settings { service_level: path.sl as u8, mtu, ..self.settings };
        let (port, gid_index) = (path.port as u8, u32::try_from(path.sgid_idx).ok());
        for (index, qp) in qps.collect::<Result<Vec<_>>>()?.into_iter().enumerate() {
            // A harness sends on all its QPs, so those that the peer lacks must reach RTS as well.
            let peer = if remote[index] == Record::UNUSED {
                Record { qpn: 0, ..remote[0] }
            } else {
                remote[index]
            };
            let (source, send_psn) = ((port, gid_index.unwrap_or(0) as u8), psns[index]);
            let to = Destination { settings, source, send_psn, remote: peer, reads: Reads::ONE };
            // SAFETY: none of the three is null, so they are live throughout this call.
            let (connected, adapter) =
                unsafe { (raw::connect(qp, pd, &to), || Adapter::lent(context)) };
            let mut address = connected.map_err(|error| {
                match LocalPort::assume(&adapter(), port, gid_index) {
                    Ok(port) => port.unconnected(&settings, &peer, error.at(index)),
                    Err(_) => error.at(index).into(),
                }
            })?;
            // An address handle from an earlier connection is now the harness's to keep.
            set(fields.extras.ah, address.disown());
        }
        Ok(())
    }

    /// `ctx->size` bytes of `ctx->buf`, after `skip` and with `extra` more.
    ///
    /// # Safety
    /// `ctx->mr` is live or null.
    unsafe fn sge(&self, fields: &Fields, skip: u32, extra: u32) -> Result<ibv_sge> {
        // SAFETY: the region is read only during this call.
        let region = unsafe { borrow(fields.mr.get(), "ctx->mr") }?;
        let start = if get(fields.extras.dm).is_null() { fields.buf.get() as usize } else { 0 };
        // Memory that is in neither is the harness's own affair: inline data needs no region.
        let known = [
            (self.created.buffer as usize, Slots::first(&self.settings).length as usize),
            (region.addr as usize, region.length),
        ];
        // A region at address 0, as for device memory or implicit ODP, does not tell the buffer's size.
        let room = known[usize::from(!region.addr.is_null())..]
            .iter()
            .find_map(|&(base, length)| length.checked_sub(start.checked_sub(base)?));
        let most = room.map_or(c_int::MAX.into(), |room| {
            room.min(c_int::MAX as usize) as i64 - i64::from(skip + extra)
        });
        let length =
            within::<u32>("ctx->size", fields.size.get(), 0, most).inspect_err(complain)? + extra;
        Ok(ibv_sge { addr: start as u64 + u64::from(skip), length, lkey: region.lkey })
    }
}

pub unsafe fn connect<C: Context>(
    context: *mut C,
    path: Path,
    psns: impl FnOnce(usize) -> Result<Vec<u32>>,
    dest: *const pp_dest,
) -> c_int {
    // SAFETY: `dest` has an entry for each QP, and the harness keeps the fields alive.
    let connected = aloud(C::TRANSPORT.dialect(), || unsafe {
        let whole = whole(context)?;
        let count = whole.qp_count();
        whole.connect(&path, &psns(count)?, &records(dest, count, "dest")?)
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
        // SAFETY: `host` is a C string, and `my_dest` has as many entries as the exchange.
        let (host, local) = unsafe {
            (
                boundary::text(present(host.cast_mut(), "servername")?),
                records(my_dest, C::TRANSPORT.dialect().records(), "my_dest")?,
            )
        };
        let limit = StallLimit::from_environment()?;
        let mut wire =
            peer::dial(&host.unwrap_or_default(), within("port", port, 0, u16::MAX)?, None, limit)?;
        match exchange::ask(&mut wire, C::TRANSPORT.dialect(), &local, limit.time)? {
            Answer::Records(remote) => hand_over(&remote),
            Answer::Greeting => {
                Err(Kind::PeerFailed.because(Finding::ExchangeEnded).then(exchange::REFUSED))
            }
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
        // SAFETY: `my_dest` has as many entries as the exchange.
        let (whole, local) = unsafe {
            (whole(context)?, records(my_dest, C::TRANSPORT.dialect().records(), "my_dest")?)
        };
        let limit = StallLimit::from_environment()?.time;
        let mut caller = Listener::bind(None, within("port", port, 0, u16::MAX)?)?.wait(
            C::TRANSPORT.dialect(),
            limit,
            &mut drop,
        )?;
        if caller.other_dialect {
            return Err(exchange::other_dialect(C::TRANSPORT.dialect()));
        }
        // SAFETY: the harness keeps what is in the fields alive.
        unsafe { whole.connect(&path, &psns(&local), &caller.records) }
            .map_err(|error| error.then("Couldn't connect to remote QP"))?;
        exchange::answer(&mut caller.wire, C::TRANSPORT.dialect(), &local, limit)?;
        hand_over(&caller.records)
    };
    aloud(C::TRANSPORT.dialect(), exchange).unwrap_or(ptr::null_mut())
}

pub unsafe fn post_receives<C: Context>(context: *mut C, count: c_int) -> c_int {
    let mut posted = 0;
    // SAFETY: the queue and the buffer are the harness's to keep alive.
    let _ = guard(|| unsafe {
        let whole = whole(context)?;
        let (fields, count) = (whole.public.fields(), within("n", count, 0, c_int::MAX)?);
        let sge = whole.sge(&fields, 0, whole.settings.service().header_bytes())?;
        let queue = match fields.extras.srq {
            Some(srq) => (ptr::null_mut(), present(srq.get(), "ctx->srq")?),
            None => (present(fields.qps()[0].get(), "ctx->qp")?, ptr::null_mut()),
        };
        let outcome = raw::post_receives(queue, PINGPONG_RECV_WRID as u64, sge, count);
        posted = outcome.map_or_else(|error| error.index, |()| count);
        Ok(outcome?)
    });
    posted as c_int
}

/// Returns 0 or an errno.
pub unsafe fn post_send<C: Context>(context: *mut C, index: c_int, remote_qp: u32) -> c_int {
    let mut errno = libc::EINVAL;
    // SAFETY: the QP, the address handle and the buffer are the harness's to keep alive.
    let posted = guard(|| unsafe {
        let whole = whole(context)?;
        let fields = whole.public.fields();
        let index: usize = within("qp_index", index, 0, fields.qps().len() as i64 - 1)?;
        let qp = (present(fields.qps()[index].get(), "ctx->qp")?, get(fields.extras.qpx));
        let address =
            fields.extras.ah.map_or(Ok(ptr::null_mut()), |ah| present(ah.get(), "ctx->ah"))?;
        let sge = whole.sge(&fields, whole.settings.service().header_bytes(), 0)?;
        let flags = fields.send_flags.get() as u32;
        let mut send = Built::default();
        send.set(PINGPONG_SEND_WRID as u64, sge, flags, (address, remote_qp));
        let outcome = raw::post_sends(qp, &mut [send]);
        Ok(outcome.inspect_err(|error| errno = error.errno)?)
    });
    if posted.is_ok() { 0 } else { errno }
}

pub unsafe fn close<C: Context>(context: *mut C, num_qp: c_int) -> c_int {
    // SAFETY: `init` made a box, and the harness gives it up with what its fields hold.
    let closed = aloud(C::TRANSPORT.dialect(), || unsafe {
        let qps = within("num_qp", num_qp, 0, whole(context)?.created.qps.len() as i64)?;
        let whole = Box::from_raw(context.cast::<Whole<C>>());
        Ok(whole.public.fields().handles(&whole.created, qps).close()?)
    });
    closed.is_none().into()
}
