//! The exchange of addresses, and taking a context's QPs to RTS.

use super::{FullContext, full_context, unset_gid};
use crate::boundary::{self, borrow, guard_and_report, present, within};
use crate::common::{ibv_mtu, pp_dest};
use crate::fields::{Context, set};
use pingpong_core::diagnosis::{Finding, Kind, Result};
use pingpong_core::endpoint::LocalPort;
use pingpong_core::peer::{self, Answer, Listener, Record, Wire, dest_fields, exchange};
use pingpong_core::settings::Settings;
use pingpong_core::stall_limit::StallLimit;
use pingpong_core::verbs::{Adapter, Destination, raw};
use rdma_sys::ibv_gid;
use std::ffi::{c_char, c_int};
use std::time::Duration;
use std::{ptr, slice};

/// The arguments that say how to reach the peer.
pub struct Path {
    pub port: c_int,
    pub mtu: ibv_mtu,
    pub sl: c_int,
    pub sgid_idx: c_int,
}

impl Path {
    fn source(&self) -> (u8, Option<u32>) {
        (self.port as u8, self.sgid_idx.try_into().ok())
    }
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

/// Returns the harness's own bytes that follow an address. `size` includes the address.
unsafe fn own_fields<'call>(dest: *const pp_dest, size: usize) -> Result<&'call [u8]> {
    let plain = size_of::<pp_dest>();
    let size = size.try_into().unwrap_or(i64::MAX);
    let most = (plain + dest_fields::MAX_BYTES) as i64;
    let size: usize = within("the address's size", size, plain as i64, most)?;
    // SAFETY: `dest` is not null, so it has `size` bytes.
    Ok(unsafe {
        slice::from_raw_parts(present(dest.cast_mut(), "my_dest")?.add(1).cast(), size - plain)
    })
}

/// Ends an exchange with the harness's `own` bytes, if it has any. The harness frees the result.
fn finish(
    wire: &mut Wire,
    records: &[Record],
    own: &[u8],
    leads: bool,
    limit: Option<Duration>,
) -> Result<*mut pp_dest> {
    let theirs =
        if own.is_empty() { Vec::new() } else { dest_fields::swap(wire, own, leads, limit)? };
    let bytes = records.len() * size_of::<pp_dest>() + theirs.len();
    // SAFETY: the call has no preconditions.
    let dests = unsafe { libc::calloc(1, bytes) }.cast::<pp_dest>();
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
    // SAFETY: after the records, the array has room for the peer's own bytes.
    unsafe { dests.add(records.len()).cast::<u8>().copy_from(theirs.as_ptr(), theirs.len()) };
    Ok(dests)
}

impl<C: Context> FullContext<C> {
    fn qp_count(&self) -> usize {
        self.public.fields().qps().len().min(self.settings.qps as usize)
    }

    /// # Safety
    /// The fields hold live objects or null, as the originals require too.
    unsafe fn connect(&self, path: &Path, psns: &[u32], remote: &[Record]) -> Result<()> {
        let fields = self.public.fields();
        let context = present(fields.context.get(), "ctx->context")?;
        let pd = present(fields.pd.get(), "ctx->pd")?;
        let qps = fields.qps()[..self.qp_count()].iter().map(|qp| present(qp.get(), "ctx->qp"));
        let mtu = if (1..=5).contains(&path.mtu) { 128 << path.mtu } else { 0 };
        let settings = Settings { service_level: path.sl as u8, mtu, ..self.settings };
        // SAFETY: the context is not null, so it is open throughout this call.
        let adapter = unsafe { Adapter::lent(context) };
        let (port, given) = path.source();
        let gid_index = unset_gid::source(ptr::from_ref(self).addr(), &adapter, port, given)?;
        for (index, qp) in qps.collect::<Result<Vec<_>>>()?.into_iter().enumerate() {
            // A harness sends on all its QPs, so those that the peer lacks must reach RTS as well.
            let peer = if remote[index] == Record::UNUSED {
                Record { qpn: 0, ..remote[0] }
            } else {
                remote[index]
            };
            let source = (port, gid_index.unwrap_or(0) as u8);
            let to = Destination::new(settings, source, psns[index], peer);
            // SAFETY: neither the QP nor the PD is null, so both are live throughout this call.
            let connected = unsafe { raw::connect(qp, pd, &to) };
            let mut address =
                connected.map_err(|error| match LocalPort::assume(&adapter, port, gid_index) {
                    Ok(port) => port.unconnected(&settings, &peer, error.at(index)),
                    Err(_) => error.at(index).into(),
                })?;
            // An address handle from an earlier connection is now the harness's to keep.
            set(fields.extras.ah, address.disown());
        }
        Ok(())
    }
}

pub unsafe fn connect<C: Context>(
    context: *mut C,
    path: Path,
    psns: impl FnOnce(usize) -> Result<Vec<u32>>,
    dest: *const pp_dest,
) -> c_int {
    // SAFETY: `dest` has an entry for each QP, and the harness keeps the fields alive.
    let connected = guard_and_report(C::TRANSPORT.dialect(), || unsafe {
        let full_context = full_context(context)?;
        let count = full_context.qp_count();
        full_context.connect(&path, &psns(count)?, &records(dest, count, "dest")?)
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
    dest_size: usize,
) -> *mut pp_dest {
    let exchange = || {
        // SAFETY: `host` is a C string.
        let host = unsafe { boundary::text(present(host.cast_mut(), "servername")?) };
        // SAFETY: `my_dest` has as many entries as the exchange.
        let mut local = unsafe { records(my_dest, C::TRANSPORT.dialect().records(), "my_dest") }?;
        // SAFETY: `my_dest` has `dest_size` bytes.
        let own = unsafe { own_fields(my_dest, dest_size) }?;
        let limit = StallLimit::from_environment()?;
        let mut wire =
            peer::dial(&host.unwrap_or_default(), within("port", port, 0, u16::MAX)?, None, limit)?;
        unset_gid::fill_in_for_client(&mut local, wire.local_address());
        match exchange::ask(&mut wire, C::TRANSPORT.dialect(), &local, limit.time)? {
            Answer::Records(remote) => {
                Record::check_distinct(&local, &remote)?;
                finish(&mut wire, &remote, own, true, limit.time)
            }
            Answer::Greeting => {
                Err(Kind::PeerFailed.because(Finding::ExchangeEnded).then(exchange::REFUSED))
            }
        }
    };
    guard_and_report(C::TRANSPORT.dialect(), exchange).unwrap_or(ptr::null_mut())
}

pub unsafe fn serve<C: Context>(
    context: *mut C,
    path: Path,
    port: c_int,
    my_dest: *const pp_dest,
    dest_size: usize,
) -> *mut pp_dest {
    let exchange = || {
        // SAFETY: the context is null, or came from `init`.
        let full_context = unsafe { full_context(context) }?;
        // SAFETY: `my_dest` has as many entries as the exchange.
        let mut local = unsafe { records(my_dest, C::TRANSPORT.dialect().records(), "my_dest") }?;
        // SAFETY: `my_dest` has `dest_size` bytes.
        let own = unsafe { own_fields(my_dest, dest_size) }?;
        let limit = StallLimit::from_environment()?.time;
        let mut caller = Listener::bind(None, within("port", port, 0, u16::MAX)?)?.wait(
            C::TRANSPORT.dialect(),
            limit,
            &mut drop,
        )?;
        if caller.other_dialect {
            return Err(exchange::other_dialect(C::TRANSPORT.dialect()));
        }
        // SAFETY: the device context is not null, so it is open throughout this call.
        let adapter = unsafe {
            Adapter::lent(present(full_context.public.fields().context.get(), "ctx->context")?)
        };
        let client = caller.records.first();
        let tcp = caller.wire.local_address();
        let chosen = unset_gid::fill_in(&adapter, path.source(), &mut local, client, tcp);
        let path =
            Path { sgid_idx: chosen.map_or(path.sgid_idx, |entry| entry.index as c_int), ..path };
        Record::check_distinct(&local, &caller.records)?;
        // SAFETY: the harness keeps what is in the fields alive.
        unsafe { full_context.connect(&path, &psns(&local), &caller.records) }
            .map_err(|error| error.then("Couldn't connect to remote QP"))?;
        exchange::answer(&mut caller.wire, C::TRANSPORT.dialect(), &local, limit)?;
        finish(&mut caller.wire, &caller.records, own, false, limit)
    };
    guard_and_report(C::TRANSPORT.dialect(), exchange).unwrap_or(ptr::null_mut())
}
