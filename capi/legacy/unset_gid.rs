//! The oldest harnesses know no GID, so `my_dest` holds zeros or whatever was on the stack. The
//! peer is told what the commands would choose instead.

use crate::boundary::print_to_stderr;
use pingpong_core::diagnosis::{Error, Finding, GidEntry, Kind, Result};
use pingpong_core::endpoint::LocalPort;
use pingpong_core::host;
use pingpong_core::peer::Record;
use pingpong_core::verbs::Adapter;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A context that has yet to connect. A client's exchange is not given its context, and a harness
/// may have freed the context by hand, so this holds no pointer into it.
pub struct Unconnected {
    device: String,
    port: u8,
    qp_number: u32,
    /// The GIDs that were valid when the context was made. They save most clients a second query of
    /// the device.
    good: Vec<Ipv6Addr>,
    chosen: Option<GidEntry>,
}

/// Returns the contexts that have yet to connect, each with its address.
fn unconnected() -> MutexGuard<'static, Vec<(usize, Unconnected)>> {
    static ALL: Mutex<Vec<(usize, Unconnected)>> = Mutex::new(Vec::new());
    ALL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns the valid GIDs of every port, since a harness may move its QP to another port. Returns
/// `None` if the device does not report them.
fn good_gids(adapter: &Adapter, number: u8) -> Option<Vec<Ipv6Addr>> {
    let port = adapter.port(number).ok()?;
    let mut good = Vec::new();
    if !port.ethernet && !port.needs_gid {
        good.push(Ipv6Addr::UNSPECIFIED);
    }
    for port in adapter.ports() {
        good.extend(adapter.gids(port.number).ok()?.iter().map(|entry| entry.gid));
    }
    Some(good)
}

impl Unconnected {
    pub fn new(adapter: &Adapter, port: u8, qp_number: u32) -> Self {
        let good = good_gids(adapter, port).unwrap_or_default();
        Self { device: adapter.name(), port, qp_number, good, chosen: None }
    }

    pub fn register(self, context: usize) {
        forget(context);
        unconnected().push((context, self));
    }
}

/// Forgets a context, and returns the GID that was chosen for it.
pub fn forget(context: usize) -> Option<GidEntry> {
    let mut all = unconnected();
    let index = all.iter().position(|(address, _)| *address == context)?;
    all.swap_remove(index).1.chosen
}

/// Returns the GID index to connect from. An index that the harness gives is never overruled.
pub fn source(
    context: usize,
    adapter: &Adapter,
    port: u8,
    given: Option<u32>,
) -> Result<Option<u32>> {
    match (forget(context), given) {
        (Some(told), Some(index)) if adapter.gid(port, index).ok() != Some(told.gid) => {
            Err(Error::rule(format!(
                "sgid_idx is {index}, but my_dest lacked that GID; set it, or give -1 as sgid_idx"
            )))
        }
        (told, _) => Ok(given.or(told.map(|entry| entry.index))),
    }
}

/// Gives `local` a valid GID, unless it has one. Returns the GID that was chosen.
pub fn fill_in(
    adapter: &Adapter,
    (port, given): (u8, Option<u32>),
    local: &mut [Record],
    client: Option<&Record>,
    tcp: Option<IpAddr>,
) -> Option<GidEntry> {
    if good_gids(adapter, port)?.contains(&local[0].gid) {
        return None;
    }
    let chosen = match given {
        Some(index) => adapter.gids(port).ok()?.into_iter().find(|entry| entry.index == index),
        None => LocalPort::assume(adapter, port, None).ok()?.choose_gid(client, None, tcp),
    };
    for record in local.iter_mut().filter(|record| **record != Record::UNUSED) {
        record.gid = chosen.as_ref().map_or(Ipv6Addr::UNSPECIFIED, |entry| entry.gid);
    }
    if let Some(entry) = &chosen {
        print_to_stderr(&Kind::Invalid.because(Finding::UnsetGid { entry: entry.clone() }));
    }
    chosen
}

/// Does what `fill_in` does for a client, if exactly one context has the record's QP number.
pub fn fill_in_for_client(local: &mut [Record], tcp: Option<IpAddr>) {
    let mut all = unconnected();
    let first = local[0];
    let mut matching = all.iter_mut().map(|(_, one)| one).filter(|one| one.qp_number == first.qpn);
    let Some(context) = matching.next() else { return };
    if matching.next().is_some() || context.good.contains(&first.gid) {
        return;
    }
    if let Ok(adapter) = host::open(Some(&context.device)) {
        context.chosen = fill_in(&adapter, (context.port, None), local, None, tcp);
    }
}
