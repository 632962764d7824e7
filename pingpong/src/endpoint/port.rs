//! A port's addresses, and what in them keeps a peer out of reach.

use crate::causes::path::Source;
use crate::causes::{gid, kinds, pairing};
use crate::diagnosis::{
    End, Error, Feature, Finding, GidEntry, GidType, Kind, LegacyLine, PortState, Result, VerbError,
};
use crate::facts::{Engine, Port, Survey};
use crate::host::{self, Network, Sysfs, survey};
use crate::peer::Record;
use crate::settings::{LocalOptions, Protocol, Settings};
use crate::verbs::{Adapter, PortAttributes};
use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6};

pub struct LocalPort {
    adapter: Adapter,
    pub attributes: PortAttributes,
    /// The index that `-g` gave.
    fixed_gid_index: Option<u32>,
    /// The interface that `-d` gave.
    interface: Option<String>,
    gid_index: u8,
    gid: Ipv6Addr,
    /// The IP address that is shown in place of a GID on iWARP.
    cm_address: Option<Ipv6Addr>,
}

impl LocalPort {
    /// Takes the port and the GID as given, for a caller that has settled its own addresses.
    pub fn assume(adapter: &Adapter, number: u8, gid_index: Option<u32>) -> Result<Self> {
        let gid = gid_index.and_then(|index| adapter.gid(number, index).ok());
        Ok(Self {
            adapter: adapter.clone(),
            attributes: adapter.port(number)?,
            fixed_gid_index: gid_index,
            interface: None,
            gid_index: gid_index.unwrap_or(0) as u8,
            gid: gid.unwrap_or(Ipv6Addr::UNSPECIFIED),
            cm_address: None,
        })
    }

    /// Fails where the originals do, and otherwise makes a first choice of GID.
    pub fn open(adapter: &Adapter, local: &LocalOptions, settings: &Settings) -> Result<Self> {
        let mut port = Self::assume(adapter, local.ib_port, local.gid_index)?;
        port.interface.clone_from(&local.interface);
        let PortAttributes { ethernet, lid, .. } = port.attributes;
        // The original of ud goes on without a LID.
        if !ethernet && lid == 0 && settings.caps().connected {
            let cause = port.apply_rule(|source, _| source.port.inactive());
            let mut error = Kind::Device.because(cause.unwrap_or(Finding::NoLid));
            if local.device.is_none() {
                error = error.because_all(port.other_up());
            }
            return Err(error.then("Couldn't get local LID"));
        }
        if let Some(index) = local.gid_index {
            if adapter.gid(local.ib_port, index).is_err() {
                let cause = port.apply_rule(|source, _| Some(source.unusable_gid()));
                let error = Error::new(Kind::Invalid).because_all(cause);
                return Err(error.then(LegacyLine::Gid(index)));
            }
        }
        port.choose_gid(None, None, None);
        Ok(port)
    }

    pub fn adapter(&self) -> &Adapter {
        &self.adapter
    }

    /// Reads the port's facts afresh, since they may have changed since it was opened.
    fn facts(&self) -> Option<(Port, Network)> {
        let network = Network::read();
        let port = survey::port(&self.adapter, self.attributes.number, &network).ok()?;
        Some((port, network))
    }

    fn apply_rule(
        &self,
        rule: impl FnOnce(Source, &Network) -> Option<Finding>,
    ) -> Option<Finding> {
        let (port, network) = self.facts()?;
        let gid_index = self.fixed_gid_index.or(self.gid_index());
        rule(Source { port: &port, gid_index }, &network)
    }

    /// Chooses a GID, unless `-g` has or LIDs will do. Returns the GID if it is a new one.
    pub fn choose_gid(
        &mut self,
        peer: Option<&Record>,
        version: Option<GidType>,
        tcp: Option<IpAddr>,
    ) -> Option<GidEntry> {
        let PortAttributes { ethernet, needs_gid, .. } = self.attributes;
        // An InfiniBand peer that sends a GID may be one that needs ours.
        let peer_wants_one = peer.is_some_and(|peer| peer.lid != 0 && peer.has_gid());
        if self.fixed_gid_index.is_some() || !(ethernet || needs_gid || peer_wants_one) {
            return None;
        }
        let (port, network) = self.facts()?;
        if !ethernet {
            return self.adopt(port.gid(0)?);
        }
        let mut port = port.narrowed(self.interface.as_deref(), None)?;
        port.gids.retain(|entry| version.is_none_or(|version| entry.kind == version));
        self.adopt(gid::choose(&port, peer.and_then(Record::global), tcp, &network.routes())?)
    }

    /// As `choose_gid`, for the best of the GIDs that a server offers.
    pub fn choose_gid_for(&mut self, client: &Survey, server: &Survey) -> Option<GidEntry> {
        if self.fixed_gid_index.is_some() {
            return None;
        }
        let [end, _] = pairing::best(client, server, &Network::read().routes())?;
        self.adopt(client.port(&end)?.gid(end.gid_index?)?)
    }

    /// Uses that GID from now on. Returns it if it is a new one.
    pub fn adopt(&mut self, entry: &GidEntry) -> Option<GidEntry> {
        if self.gid_index() == Some(entry.index) && self.gid == entry.gid {
            return None;
        }
        self.gid_index = entry.index as u8;
        self.gid = entry.gid;
        Some(entry.clone())
    }

    /// Chooses the IP address by which rdma_cm is to find this port. It has no port number.
    pub fn choose_cm_address(
        &mut self,
        tcp: Option<IpAddr>,
        peer: Option<IpAddr>,
    ) -> Result<SocketAddr> {
        let found = self.facts().and_then(|(port, network)| {
            let port = port.narrowed(self.interface.as_deref(), None)?;
            let (interface, address) = gid::for_rdma_cm(&port, self.gid_index(), tcp, peer)?;
            Some((network.link(&interface.name)?.index, address))
        });
        let Some((scope, address)) = found else {
            return Err(Kind::Device.because(self.why_no_cm_address()));
        };
        let (as_gid, address) = match address {
            IpAddr::V4(ip) => (ip.to_ipv6_mapped(), (ip, 0).into()),
            IpAddr::V6(ip) => (ip, SocketAddrV6::new(ip, 0, 0, scope).into()),
        };
        if self.adapter.protocol() == Protocol::Iwarp {
            self.cm_address = Some(as_gid);
        }
        Ok(address)
    }

    fn why_no_cm_address(&self) -> Finding {
        let device = self.adapter.name();
        let cause = self.apply_rule(|Source { port, .. }, _| {
            let has_other_addresses = port.interfaces.iter().any(|one| !one.addresses.is_empty());
            match (port.inactive(), self.gid_index()) {
                (None, Some(index)) if port.is_roce() && has_other_addresses => {
                    Some(Finding::CmGidNoAddress { device: device.clone(), index })
                }
                (inactive, _) => inactive,
            }
        });
        cause.unwrap_or(Finding::CmNeedsAddress { device, ethernet: self.attributes.ethernet })
    }

    /// Returns this port's facts, with only the GIDs that it may use.
    pub fn offered(&self) -> Option<Port> {
        let (port, _) = self.facts()?;
        port.narrowed(self.interface.as_deref(), self.fixed_gid_index)
    }

    /// Returns the RoCE entries that hold its GID, one for each version.
    fn entries(&self) -> Vec<GidEntry> {
        if !self.attributes.ethernet {
            return Vec::new();
        }
        let gids = self.adapter.gids(self.attributes.number).into_iter().flatten();
        gids.filter(|entry| entry.gid == self.gid).collect()
    }

    pub fn entry(&self) -> Option<GidEntry> {
        self.entries().into_iter().find(|entry| Some(entry.index) == self.gid_index())
    }

    pub fn version(&self) -> Option<GidType> {
        self.entry().map(|entry| entry.kind)
    }

    /// Returns the entry with the same address in the other version of RoCE.
    pub fn other_version(&self) -> Option<GidEntry> {
        let own = self.entry()?;
        self.entries().into_iter().find(|entry| {
            entry.kind != own.kind
                && entry.interface == own.interface
                && entry.index <= u8::MAX.into()
        })
    }

    pub fn gid_index(&self) -> Option<u32> {
        (!self.gid.is_unspecified()).then_some(self.gid_index.into())
    }

    pub fn end(&self) -> End {
        End {
            device: self.adapter.name(),
            port: self.attributes.number,
            gid_index: self.gid_index(),
        }
    }

    /// Returns the address of the QP with this number and first PSN.
    pub fn record(&self, qpn: u32, psn: u32) -> Record {
        Record { lid: self.attributes.lid, qpn, psn, gid: self.cm_address.unwrap_or(self.gid) }
    }

    /// Returns the port's number and the GID's index.
    pub fn source(&self) -> (u8, u8) {
        (self.attributes.number, self.gid_index)
    }

    /// Explains a failure to connect a QP to `remote`.
    pub fn unconnected(&self, settings: &Settings, remote: &Record, error: VerbError) -> Error {
        let unresolved = matches!(
            error.errno,
            libc::ETIMEDOUT | libc::ENETUNREACH | libc::EHOSTUNREACH | libc::ENODEV
        );
        let cause = self.apply_rule(|source, network| {
            if !settings.transport.caps_on(source.port.protocol()).connects_by_verbs {
                return Some(Finding::Iwarp { device: self.adapter.name() });
            }
            let mut cause = source.obstacle(remote.lid, remote.global());
            if cause.is_none() && unresolved {
                cause = source.route_flaw(remote.gid, true, &network.routes());
            }
            cause.or_else(|| source.mtu_above_link(settings))
        });
        let error = Error::from(error).because_all(cause);
        // With a peer of ours, probes find the right rail instead.
        if unresolved && !remote.is_marked() {
            return error.because_all(self.other_subnet(remote));
        }
        error
    }

    pub fn other_subnet(&self, remote: &Record) -> Option<Finding> {
        let remote = remote.global()?;
        self.apply_rule(|source, network| {
            source.other_subnet(&survey::ports(&host::open_all(), network), remote)
        })
    }

    /// Returns what is already known to be wrong, although the originals would go on and wait.
    pub fn warning(&self) -> Option<Finding> {
        if !self.attributes.ethernet && self.attributes.state == PortState::Active {
            return None;
        }
        self.apply_rule(|source, _| source.flaw().or(source.foreign_gid()))
    }

    /// Names a port that is up, if this one is not.
    pub fn other_up(&self) -> Option<Finding> {
        if self.attributes.state == PortState::Active {
            return None;
        }
        let ports = survey::ports(&host::open_all(), &Network::read());
        let up = pairing::first_port(&ports, None, None).filter(|port| port.is_active())?;
        Some(Finding::OtherPortUp { end: up.end(None) })
    }

    /// Names the port that has the TCP connection's `address`, if that is another port.
    pub fn other_owner(&self, address: IpAddr) -> Option<Finding> {
        if address.is_loopback() {
            return None;
        }
        let (port, network) = self.facts()?;
        // Opening every device takes a while, so this port is asked first.
        if port.interface_with(address).is_some() {
            return None;
        }
        let ports = survey::ports(&host::open_all(), &network);
        let owner = ports.iter().find(|port| port.interface_with(address).is_some())?;
        Some(Finding::AddressElsewhere { address, using: port.device, owner: owner.end(None) })
    }

    /// Returns what is known to stand between this port and `remote`, in a run that has failed.
    pub fn flaw(&self, settings: &Settings, remote: &Record, silent: bool) -> Option<Finding> {
        self.apply_rule(|source, network| {
            if let Some(gone) = self.gone_gid(source.port, network) {
                return Some(gone);
            }
            let obstacle = source.obstacle(remote.lid, remote.global());
            let obstacle = obstacle.or_else(|| self.filtered_out(remote, network));
            match obstacle.or_else(|| source.mtu_above_link(settings)) {
                None if silent => self
                    .leads_nowhere()
                    .or_else(|| source.route_flaw(remote.gid, false, &network.routes())),
                cause => cause,
            }
        })
    }

    /// The originals take the first device, which on some hosts has no cable to any other host.
    fn leads_nowhere(&self) -> Option<Finding> {
        let device = self.adapter.name();
        kinds::manages_nvswitches(&Sysfs::default().card(&device))
            .then_some(Finding::ManagementPort { device })
    }

    fn filtered_out(&self, remote: &Record, network: &Network) -> Option<Finding> {
        if host::engine(&self.adapter) != Engine::Kernel {
            return None;
        }
        network.reverse_path_filter(&self.entry()?, remote.gid)
    }

    /// Finds that the GID which the QPs use has left its place in the table of an active `port`.
    fn gone_gid(&self, port: &Port, network: &Network) -> Option<Finding> {
        let index = self.gid_index()?;
        let is_in_place = port.gid(index).is_some_and(|entry| entry.gid == self.gid);
        if is_in_place || !port.is_roce() || !port.is_active() {
            return None;
        }
        Some(Finding::GidGone {
            gid: self.gid,
            index,
            now_at: port.gids.iter().rfind(|entry| entry.gid == self.gid).map(|entry| entry.index),
            bond: network.bond_of(port).map(|bond| bond.name),
        })
    }
}

/// EFA takes only the GID from an address, so a run there could not be in the class that it names.
pub fn check_path_options(adapter: &Adapter, port: u8, settings: &Settings) -> Result<()> {
    let options = |of: &Settings| (of.service_level, of.traffic_class, of.flow_label, of.hop_limit);
    if options(settings) == options(&Settings::default()) || !adapter.port(port)?.unspecified {
        return Ok(());
    }
    let finding = Finding::Lacks { device: adapter.name(), feature: Feature::PathOptions };
    Err(Kind::Unsupported.because(finding))
}

pub fn check_port(adapter: &Adapter, number: u8) -> Result<()> {
    match adapter.port(number) {
        Ok(_) => Ok(()),
        Err(error) => Err(Error::from(error).because_all(missing_port(adapter, number))),
    }
}

pub(super) fn missing_port(adapter: &Adapter, asked: u8) -> Option<Finding> {
    let count = adapter.capabilities().ok()?.ports;
    let exists = (1..=count).contains(&asked);
    (!exists).then(|| Finding::NoSuchPort { device: adapter.name(), asked, count })
}
