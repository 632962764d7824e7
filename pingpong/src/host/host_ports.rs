//! All ports of this host with their kinds, whatever the options name.

use super::{Network, devices, kinds, survey};
use crate::causes::mates;
use crate::facts::{Port, PortKind, Withheld};
use std::net::IpAddr;

pub struct HostPorts(pub Vec<Port>);

impl HostPorts {
    pub fn read(network: &Network) -> Self {
        let adapters = devices::open_all();
        let mut all = survey::ports(&adapters, network);
        kinds::classify(&mut all, &adapters, network);
        Self(all)
    }

    pub fn owner_of(&self, address: IpAddr) -> Option<&Port> {
        self.0.iter().find(|port| port.interface_with(address).is_some())
    }

    /// Gives some of the host's ports the kinds that they have among all of them.
    pub fn lend_kinds(&self, ports: &mut [Port]) {
        for port in ports {
            if let Some(same) = self.0.iter().find(|same| same.name() == port.name()) {
                port.kind = same.kind;
            }
        }
    }

    pub fn shares_subnet(&self, port: &Port) -> bool {
        let own = mates::subnets(port);
        let mut others = self.0.iter().filter(|other| other.name() != port.name());
        others.any(|other| mates::overlap(&own, &mates::subnets(other)))
    }

    /// `tcp` is this side's address in the call.
    pub fn withheld(&self, offered: &[Port], tcp: Option<IpAddr>) -> Option<Withheld> {
        let is_withheld = |port: &Port| {
            port.kind != PortKind::FrontEnd && offered.iter().all(|one| one.name() != port.name())
        };
        let called = tcp.and_then(|tcp| self.owner_of(tcp));
        if called.is_some_and(|port| port.kind.is_compute() && is_withheld(port)) {
            return Some(Withheld::CalledPort);
        }
        self.0.iter().any(is_withheld).then_some(Withheld::OtherPorts)
    }
}
