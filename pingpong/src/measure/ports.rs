//! The ports that a side may use, within what its options leave open.

use super::path::PathOffer;
use super::sizing::qps_to_fill;
use crate::causes::pairing;
use crate::diagnosis::{End, Error, Feature, Finding, Flaw, Kind, Result, Verb};
use crate::endpoint::check_path_options;
use crate::facts::{Named, Port};
use crate::host::HostPorts;
use crate::host::{self, Network, Sysfs, survey};
use crate::peer::Record;
use crate::session::LocalEndpoint;
use crate::settings::{LocalOptions, Settings};
use crate::verbs::Adapter;
use std::net::IpAddr;

#[derive(Clone, Copy)]
pub struct LocalPorts<'run> {
    /// There is at least one.
    pub adapters: &'run [Adapter],
    pub local: &'run LocalOptions,
}

impl LocalPorts<'_> {
    /// Returns the ports that have the transport, each with only the GIDs that may be used.
    pub(super) fn usable(self, settings: &Settings, network: &Network) -> Vec<Port> {
        let LocalOptions { device, interface, ib_port, gid_index, given, .. } = self.local;
        let takes_any_number = device.is_none() && !given.port;
        survey::ports(self.adapters, network)
            .into_iter()
            .filter(|port| settings.transport.exists_on(port.protocol()))
            .filter(|port| !port.is_excluded_by(&self.local.choice))
            .filter(|port| takes_any_number || port.number == *ib_port)
            .filter_map(|port| port.narrowed(interface.as_deref(), *gid_index))
            .collect()
    }

    /// As `usable`, with what a peer needs to choose among them. A chosen port counts as a compute port.
    /// `tcp` is this side's address in the call.
    pub(super) fn offer<'run>(
        self,
        settings: &Settings,
        network: &'run Network,
        tcp: Option<IpAddr>,
    ) -> PathOffer<'run> {
        let mut ports = self.usable(settings, network);
        let is_narrowed = self.local.names_devices() || !self.local.choice.excluded.is_empty();
        let all = if is_narrowed { HostPorts::read(network) } else { HostPorts(ports.clone()) };
        let sysfs = Sysfs::default();
        for port in &mut ports {
            port.slot = sysfs.slot(&port.device);
            let members = network.bond_of(port).map_or(0, |bond| bond.members.len() as u32);
            port.qps = Some(qps_to_fill(members, sysfs.gbit_per_s(port))).filter(|&qps| qps > 1);
            port.shares_subnet = all.shares_subnet(port);
        }
        let named = self.named();
        match named {
            None => host::classify(&mut ports, self.adapters, network),
            Some(Named::Several) => all.lend_kinds(&mut ports),
            Some(Named::One) => {}
        }
        PathOffer {
            withheld: all.withheld(&ports, tcp),
            ports,
            named,
            mtu: self.local.given.mtu.then_some(settings.mtu),
            server_port: None,
            network,
        }
    }

    pub(super) fn named(self) -> Option<Named> {
        match self.local.device {
            Some(_) => Some(Named::One),
            None => self.local.names_devices().then_some(Named::Several),
        }
    }

    /// Returns whether `-d` or `--exclude` keeps this port of the host from being chosen.
    pub(super) fn leaves_out(self, port: &Port) -> bool {
        let is_open = self.adapters.iter().any(|adapter| adapter.name() == port.device);
        port.is_excluded_by(&self.local.choice) || self.local.names_devices() && !is_open
    }

    /// Returns the best port for a peer that tells nothing of its own ports. `tcp` is this side's
    /// address in the call. If no port will do, the first device is left to say why.
    pub(super) fn best_for_plain_peer(
        self,
        settings: &Settings,
        tcp: Option<IpAddr>,
        peer: Option<&Record>,
    ) -> End {
        let network = Network::read();
        let ports = self.usable(settings, &network);
        // Such a peer is on its first device, even if the management network has RDMA too.
        let tcp = tcp.filter(|&tcp| !network.leads_outside(tcp));
        match pairing::first_port(&ports, tcp, peer.map(|peer| (peer.lid, peer.global()))) {
            Some(port) => port.end(None),
            None => {
                End { device: self.adapters[0].name(), port: self.local.ib_port, gid_index: None }
            }
        }
    }

    pub(super) fn adapter_of(self, end: &End) -> Result<Adapter> {
        let adapter = self.adapters.iter().find(|adapter| adapter.name() == end.device);
        adapter.cloned().ok_or_else(|| Error::bad_message(Flaw::BadValue))
    }

    /// Creates the queues of a plain pingpong at `end`.
    pub(super) fn open(self, end: &End, settings: Settings) -> Result<LocalEndpoint> {
        let adapter = self.adapter_of(end)?;
        if let Some(cpu) = &self.local.cpu {
            host::pin(cpu, &end.device)?;
        }
        let lacks = |feature| {
            Kind::Unsupported.because(Finding::Lacks { device: end.device.clone(), feature })
        };
        if !settings.transport.exists_on(adapter.protocol()) {
            return Err(lacks(Feature::Unreliable));
        }
        check_path_options(&adapter, end.port, &settings)?;
        let no_xrc = Verb::OpenXrcd.failed(libc::EOPNOTSUPP).into();
        LocalEndpoint::on(&adapter, self.local.at(end), settings)
            .map_err(|error| if error.has(&no_xrc) { lacks(Feature::Xrc) } else { error })
    }

    /// As `open`, at the first port that takes the settings.
    pub(super) fn open_any(self, settings: Settings) -> Result<LocalEndpoint> {
        let first = self.best_for_plain_peer(&settings, None, None);
        self.open(&first, settings).or_else(|error| {
            let ports = self.usable(&settings, &Network::read());
            let active = ports.iter().filter(|port| port.is_active()).map(|port| port.end(None));
            let mut others = active.filter(|end| *end != first);
            others.find_map(|end| self.open(&end, settings).ok()).ok_or(error)
        })
    }
}
