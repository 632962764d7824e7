//! What the doctor reports of one port. docs/doctor.md describes these fields.

use crate::causes::gid;
use crate::causes::kinds::Cabling;
use crate::diagnosis::{Counters, Finding, GidEntry, PortState};
use crate::facts::{Bond, EthernetSettings, Interface, Port, PortKind, Routing};
use crate::host::{Network, RoutingTables, Sysfs, ethernet};
use crate::settings::Protocol;
use crate::verbs::PortAttributes;
use serde::Serialize;

#[derive(Serialize)]
pub struct PortReport {
    pub port: u8,
    pub kind: PortKind,
    pub state: PortState,
    /// Why the port is not active.
    #[serde(skip)]
    pub inactive: Option<String>,
    pub link: &'static str,
    pub lid: u16,
    /// The start of the partition table, on InfiniBand.
    pub pkeys: Option<Vec<u16>>,
    pub gbit_per_s: Option<f64>,
    pub active_mtu: u32,
    pub max_mtu: u32,
    pub gids: Vec<GidEntry>,
    pub chosen_gid_index: Option<u32>,
    pub interfaces: Vec<Interface>,
    pub bond: Option<Bond>,
    /// One for each cable of a port on Ethernet.
    pub ethernet: Vec<EthernetSettings>,
    pub routing: Routing,
    #[serde(skip)]
    pub cabling: Cabling,
    /// The error counters that are not zero.
    pub counters: Option<Counters>,
}

impl PortReport {
    pub(super) fn new(
        port: &Port,
        attributes: PortAttributes,
        network: &Network,
        tables: &RoutingTables,
    ) -> Self {
        let sysfs = Sysfs::default();
        let mut counters = sysfs.counters(&port.device, port.number);
        if let Some(counters) = &mut counters {
            counters.retain(|_, count| *count > 0);
        }
        let has_any_route = |_: &GidEntry, _| true;
        let uses_gids = port.ethernet || port.needs_gid;
        let chosen = if uses_gids { gid::choose(port, None, None, &has_any_route) } else { None };
        let cabled = if port.ethernet { network.cabled_links(port) } else { Vec::new() };
        Self {
            port: port.number,
            kind: port.kind,
            state: port.state,
            inactive: port.inactive().map(|finding| finding.to_string()),
            link: match (port.ethernet, attributes.unspecified) {
                (true, _) => "Ethernet",
                (_, true) => "unspecified",
                _ => "InfiniBand",
            },
            lid: port.lid,
            pkeys: if port.ethernet { None } else { sysfs.pkeys(port) },
            gbit_per_s: sysfs.gbit_per_s(port),
            active_mtu: port.active_mtu,
            max_mtu: attributes.max_mtu,
            gids: port.gids.clone(),
            chosen_gid_index: chosen.map(|entry| entry.index),
            interfaces: port.interfaces.clone(),
            bond: network.bond_of(port),
            ethernet: cabled.into_iter().map(ethernet::settings).collect(),
            routing: tables.of(port, network),
            cabling: sysfs.cabling(port, network),
            counters,
        }
    }
}

/// Returns what keeps any run from using the port.
pub(super) fn obstacle(port: &Port, report: &PortReport) -> Option<Finding> {
    if !port.is_active() {
        return port.inactive();
    }
    let lacks_a_gid = (port.ethernet || port.needs_gid) && report.chosen_gid_index.is_none();
    match port.protocol() {
        Protocol::InfiniBand if lacks_a_gid => Some(Finding::NoGids),
        Protocol::Iwarp if gid::for_rdma_cm(port, None, None, None).is_none() => {
            Some(Finding::CmNeedsAddress { device: port.device.clone(), ethernet: port.ethernet })
        }
        _ => None,
    }
}
