//! Gathering what shows the purpose of each port.

use super::sysfs::{Sysfs, names, text};
use super::{Network, RoutingTables, ethernet};
use crate::causes::kinds::{self, Cabling, PortEvidence};
use crate::diagnosis::PortState;
use crate::facts::{Card, Engine, Port, card_of};
use crate::verbs::Adapter;

/// Gives each port its kind. The `ports` are those of the `adapters`.
pub fn classify(ports: &mut [Port], adapters: &[Adapter], network: &Network) {
    if ports.len() < 2 {
        return;
    }
    let sysfs = Sysfs::default();
    let tables = RoutingTables::read();
    let unseen = sysfs.slots_without(ports);
    let mut all = Vec::new();
    for port in &*ports {
        let adapter = adapters.iter().find(|adapter| adapter.name() == port.device);
        let is_kernels = adapter.is_some_and(|adapter| super::engine(adapter) == Engine::Kernel);
        let card = if is_kernels { Card::default() } else { sysfs.card(&port.device) };
        let is_sibling = |slot: &&String| card_of(slot) == card.slot.as_deref().and_then(card_of);
        all.push(PortEvidence {
            port,
            unseen_siblings: unseen.iter().filter(is_sibling).count(),
            card,
            gbit_per_s: sysfs.gbit_per_s(port),
            has_default_route: tables.of(port, network).default_route,
            cabling: sysfs.cabling(port, network),
        });
    }
    let kinds = kinds::classify(&all);
    for (port, kind) in ports.iter_mut().zip(kinds) {
        port.kind = kind;
    }
}

impl Sysfs {
    /// Returns the slots of the physical functions that have none of the `ports`.
    fn slots_without(&self, ports: &[Port]) -> Vec<String> {
        let mut devices = self.devices().unwrap_or_default();
        devices.retain(|device| ports.iter().all(|port| port.device != *device));
        let cards = devices.iter().map(|device| self.card(device));
        cards.filter(|card| card.parent_slot.is_none()).filter_map(|card| card.slot).collect()
    }

    pub fn cabling(&self, port: &Port, network: &Network) -> Cabling {
        let is_configured = port.routable_subnet().is_some() || network.bond_of(port).is_some();
        let found = match (port.state, is_configured, port.ethernet) {
            (PortState::Down, false, true) => self.ethernet_cabling(port, network),
            (PortState::Down, false, false) => self.infiniband_cabling(port),
            _ => None,
        };
        found.unwrap_or(Cabling::MayBeInUse)
    }

    /// A port whose switch is dead is in the state Polling.
    fn infiniband_cabling(&self, port: &Port) -> Option<Cabling> {
        let folder = self.device(&port.device).join(format!("ports/{}", port.number));
        let is_disabled = text(folder.join("phys_state"))? == "3: Disabled";
        (is_disabled && text(folder.join("counters/link_downed"))? == "0")
            .then_some(Cabling::NoCable)
    }

    fn ethernet_cabling(&self, port: &Port, network: &Network) -> Option<Cabling> {
        let folder = self.device(&port.device).join("device/net");
        // An interface that was never up may have no GID to find it by.
        let link = match (port.interfaces.first(), &names(&folder)?[..]) {
            (Some(own), _) => network.link(&own.name)?,
            (None, [only]) => network.link(only)?,
            (None, _) => return None,
        };
        if text(folder.join(&link.interface.name).join("carrier_up_count"))? != "0"
            || link.master.is_some()
        {
            None
        } else if link.interface.up {
            ethernet::has_no_cable(link).then_some(Cabling::NoCable)
        } else {
            Some(Cabling::SwitchedOff)
        }
    }
}

#[test]
fn an_infiniband_port_is_uncabled_only_if_it_is_disabled_and_has_never_had_a_link() {
    use crate::causes::made_up::{down, infiniband};
    let tree = super::sysfs::tests::Tree::new();
    for (state, times_down, ipoib, expected) in [
        ("3: Disabled", 0, "", Cabling::NoCable),
        ("2: Polling", 0, "", Cabling::MayBeInUse),
        ("3: Disabled", 1, "", Cabling::MayBeInUse),
        ("3: Disabled", 0, "ib0=10.0.0.1/24", Cabling::MayBeInUse),
    ] {
        let files = format!("phys_state={state}\ncounters/link_downed={times_down}");
        tree.add("sys/class/infiniband/mlx5_0/ports/1", &files);
        let port = down(infiniband("mlx5_0", ipoib));
        assert_eq!(tree.0.cabling(&port, &Network { links: Vec::new() }), expected);
    }
}
