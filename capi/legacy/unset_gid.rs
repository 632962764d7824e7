//! The oldest harnesses know no GID, so `my_dest` holds zeros or whatever was on the stack. The peer
//! is told what the commands would choose instead.

use crate::boundary::complain;
use pingpong_core::diagnosis::{Error, Finding, GidEntry, Kind, Result};
use pingpong_core::endpoint::LocalPort;
use pingpong_core::host;
use pingpong_core::peer::Record;
use pingpong_core::verbs::Adapter;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A context that has yet to connect. A client's exchange is not given its context, and a harness
/// may have freed that by hand, so this holds nothing of it.
pub struct Unconnected {
    device: String,
    port: u8,
    qp_number: u32,
    /// What would have done when it was made. It spares most clients a second look at the device.
    good: Vec<Ipv6Addr>,
    chosen: Option<GidEntry>,
}

/// By the context's address.
fn unconnected() -> MutexGuard<'static, Vec<(usize, Unconnected)>> {
    static ALL: Mutex<Vec<(usize, Unconnected)>> = Mutex::new(Vec::new());
    ALL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Those of any port, since a harness may move its QP. `None` if the device does not tell.
fn good_gids(adapter: &Adapter, number: u8) -> Option<Vec<Ipv6Addr>> {
    let port = adapter.port(number).ok()?;
    let mut good =
        Vec::from_iter((!port.ethernet && !port.needs_gid).then_some(Ipv6Addr::UNSPECIFIED));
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

    pub fn enrol(self, context: usize) {
        forget(context);
        unconnected().push((context, self));
    }
}

/// Returns the GID that was chosen for it.
pub fn forget(context: usize) -> Option<GidEntry> {
    let mut all = unconnected();
    let index = all.iter().position(|(address, _)| *address == context)?;
    all.swap_remove(index).1.chosen
}

/// The index to connect from. One that the harness gives is never overruled.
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

/// Gives `local` a GID that will do, unless it has one. Returns the one that it has chosen.
pub fn mend(
    adapter: &Adapter,
    (port, given): (u8, Option<u32>),
    local: &mut [Record],
    client: Option<&Record>,
    tcp: Option<IpAddr>,
) -> Option<GidEntry> {
    good_gids(adapter, port).filter(|good| !good.contains(&local[0].gid))?;
    let chosen = match given {
        Some(index) => adapter.gids(port).ok()?.into_iter().find(|entry| entry.index == index),
        None => LocalPort::assume(adapter, port, None).ok()?.choose_gid(client, None, tcp),
    };
    for record in local.iter_mut().filter(|record| **record != Record::UNUSED) {
        record.gid = chosen.as_ref().map_or(Ipv6Addr::UNSPECIFIED, |entry| entry.gid);
    }
    chosen.inspect(|entry| {
        complain(&Kind::Invalid.because(Finding::UnsetGid { entry: entry.clone() }))
    })
}

/// As `mend`, if just one context can be meant.
pub fn mend_client(local: &mut [Record], tcp: Option<IpAddr>) {
    let (mut all, first) = (unconnected(), local[0]);
    let mut meant = all.iter_mut().map(|(_, one)| one).filter(|one| one.qp_number == first.qpn);
    if let (Some(one), None) = (meant.next(), meant.next()) {
        if let Some(Ok(adapter)) =
            (!one.good.contains(&first.gid)).then(|| host::open(Some(&one.device)))
        {
            one.chosen = mend(&adapter, (one.port, None), local, None, tcp);
        }
    }
}
