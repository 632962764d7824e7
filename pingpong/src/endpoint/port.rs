//! A port's addresses, and what in them keeps a peer out of reach.

use crate::causes::path::Source;
use crate::causes::{gid, pairing};
use crate::diagnosis::{
    Dialect, End, Error, Finding, GidEntry, GidType, Kind, LegacyLine, PortState, Result, VerbError,
};
use crate::facts::{self, Survey};
use crate::host::{self, Network, survey};
use crate::peer::Record;
use crate::settings::{Config, Settings};
use crate::verbs::{Adapter, PortAttributes};
use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6};

pub struct LocalPort {
    adapter: Adapter,
    pub attributes: PortAttributes,
    /// The index that -g gave, and the interface that -d did.
    asked: Option<u32>,
    interface: Option<String>,
    gid_index: u8,
    gid: Ipv6Addr,
    /// On iWARP, what is shown in place of a GID.
    address: Option<Ipv6Addr>,
}

impl LocalPort {
    /// For a caller that has settled its own addresses, rightly or not.
    pub fn assume(adapter: &Adapter, number: u8, asked: Option<u32>) -> Result<Self> {
        let gid = asked.and_then(|index| adapter.gid(number, index).ok());
        Self::with(adapter, number, asked, gid)
    }

    fn with(
        adapter: &Adapter,
        port: u8,
        asked: Option<u32>,
        gid: Option<Ipv6Addr>,
    ) -> Result<Self> {
        let (attributes, gid_index) = (adapter.port(port)?, asked.unwrap_or(0) as u8);
        let (adapter, gid) = (adapter.clone(), gid.unwrap_or(Ipv6Addr::UNSPECIFIED));
        Ok(Self { adapter, attributes, asked, interface: None, gid_index, gid, address: None })
    }

    pub fn open(adapter: &Adapter, config: &Config) -> Result<Self> {
        let gid = config.gid_index.and_then(|index| adapter.gid(config.ib_port, index).ok());
        let mut port = Self::with(adapter, config.ib_port, config.gid_index, gid)?;
        port.interface.clone_from(&config.interface);
        let PortAttributes { ethernet, lid, .. } = port.attributes;
        if !ethernet && lid == 0 && config.settings.transport.dialect() != Dialect::Ud {
            let cause = port.examine(|source, _| source.port.inactive()).unwrap_or(Finding::NoLid);
            let other = config.device.is_none().then(|| port.other_up()).flatten();
            return Err(Kind::Device
                .because(cause)
                .because_all(other)
                .then("Couldn't get local LID"));
        }
        if let (Some(index), None) = (port.asked, gid) {
            let cause = port.examine(|source, _| Some(source.unusable_gid()));
            return Err(Error::new(Kind::Invalid).because_all(cause).then(LegacyLine::Gid(index)));
        }
        port.choose_gid(None, None, None);
        Ok(port)
    }

    pub fn adapter(&self) -> &Adapter {
        &self.adapter
    }

    /// As it is now, which may not be as it was opened.
    fn facts(&self) -> Option<(facts::Port, Network)> {
        let network = Network::read();
        Some((survey::port(&self.adapter, self.attributes.number, &network).ok()?, network))
    }

    fn examine<T: Default>(&self, rule: impl FnOnce(Source, &Network) -> T) -> T {
        let Some((port, network)) = self.facts() else { return T::default() };
        rule(Source { port: &port, gid_index: self.asked.or(self.gid_index()) }, &network)
    }

    /// Chooses a GID unless one was asked for, or LIDs will do. Returns it if it is a change.
    pub fn choose_gid(
        &mut self,
        peer: Option<&Record>,
        version: Option<GidType>,
        tcp: Option<IpAddr>,
    ) -> Option<GidEntry> {
        let PortAttributes { ethernet, needs_gid, .. } = self.attributes;
        // An InfiniBand peer that sends a GID may be one that needs ours.
        let wanted =
            ethernet || needs_gid || peer.is_some_and(|peer| peer.lid != 0 && peer.has_gid());
        let (port, network) = (self.asked.is_none() && wanted).then(|| self.facts())??;
        if !ethernet {
            return self.adopt(port.gid(0)?);
        }
        let mut port = port.narrowed(self.interface.as_deref(), None)?;
        port.gids.retain(|entry| version.is_none_or(|version| entry.kind == version));
        self.adopt(gid::choose(&port, peer.and_then(Record::global), tcp, &network.routes())?)
    }

    /// The IP address by which rdma_cm is to find this port, with no port number.
    pub fn choose_address(
        &mut self,
        tcp: Option<IpAddr>,
        peer: Option<IpAddr>,
    ) -> Result<SocketAddr> {
        let (facts, End { device, gid_index, .. }) = (self.facts(), self.end());
        let addressed = |(port, _): &(facts::Port, _)| {
            port.interfaces.iter().any(|interface| !interface.addresses.is_empty())
        };
        let has_others = facts.as_ref().is_some_and(addressed);
        let found = facts.and_then(|(port, network)| {
            let port = port.narrowed(self.interface.as_deref(), None)?;
            let (interface, address) = gid::for_rdma_cm(&port, gid_index, tcp, peer)?;
            Some((network.link(&interface.name)?.index, address))
        });
        let Some((scope, address)) = found else {
            let PortAttributes { ethernet, .. } = self.attributes;
            let down = self.examine(|source, _| source.port.inactive());
            let cause =
                match gid_index.filter(|_| has_others && ethernet && !self.adapter.is_iwarp()) {
                    Some(index) => Finding::CmGidNoAddress { device, index },
                    None => Finding::CmNeedsAddress { device, ethernet },
                };
            return Err(Kind::Device.because(down.unwrap_or(cause)));
        };
        let (mapped, address) = match address {
            IpAddr::V4(ip) => (ip.to_ipv6_mapped(), (ip, 0).into()),
            IpAddr::V6(ip) => (ip, SocketAddrV6::new(ip, 0, 0, scope).into()),
        };
        self.address = self.adapter.is_iwarp().then_some(mapped);
        Ok(address)
    }

    pub fn adopt(&mut self, entry: &GidEntry) -> Option<GidEntry> {
        let changed = (self.gid_index(), self.gid) != (Some(entry.index), entry.gid);
        self.gid_index = entry.index as u8;
        self.gid = entry.gid;
        changed.then(|| entry.clone())
    }

    /// This port, with only the GIDs that it may use.
    pub fn offered(&self) -> Vec<facts::Port> {
        let narrowed =
            |(port, _): (facts::Port, _)| port.narrowed(self.interface.as_deref(), self.asked);
        Vec::from_iter(self.facts().and_then(narrowed))
    }

    /// As `choose_gid`, for the best of the GIDs that a server offers.
    pub fn choose_gid_for(&mut self, own: &Survey, server: &Survey) -> Option<GidEntry> {
        let [end, _] = pairing::best(own, server, &Network::read().routes())
            .filter(|_| self.asked.is_none())?;
        self.adopt(own.port(&end)?.gid(end.gid_index?)?)
    }

    /// The RoCE entries that hold its GID, one for each version.
    fn entries(&self) -> impl Iterator<Item = GidEntry> {
        let gids = self.attributes.ethernet.then(|| self.adapter.gids(self.attributes.number));
        gids.into_iter().flatten().flatten().filter(|entry| entry.gid == self.gid)
    }

    pub fn entry(&self) -> Option<GidEntry> {
        self.entries().find(|entry| Some(entry.index) == self.gid_index())
    }

    pub fn version(&self) -> Option<GidType> {
        self.entry().map(|entry| entry.kind)
    }

    /// The same address in the other version of RoCE.
    pub fn other_version(&self) -> Option<GidEntry> {
        let own = self.entry()?;
        self.entries().find(|entry| {
            entry.kind != own.kind
                && entry.interface == own.interface
                && entry.index <= u8::MAX.into()
        })
    }

    pub fn gid_index(&self) -> Option<u32> {
        (!self.gid.is_unspecified()).then_some(self.gid_index.into())
    }

    pub fn end(&self) -> End {
        let (device, port) = (self.adapter.name(), self.attributes.number);
        End { device, port, gid_index: self.gid_index() }
    }

    /// The address of the QP with this number and first PSN.
    pub fn record(&self, qpn: u32, psn: u32) -> Record {
        Record { lid: self.attributes.lid, qpn, psn, gid: self.address.unwrap_or(self.gid) }
    }

    /// The port's number and the GID's index.
    pub fn source(&self) -> (u8, u8) {
        (self.attributes.number, self.gid_index)
    }

    /// Explains a failure to connect a QP to `remote`.
    pub fn unconnected(&self, settings: &Settings, remote: &Record, error: VerbError) -> Error {
        let unresolved = [libc::ETIMEDOUT, libc::ENETUNREACH, libc::EHOSTUNREACH, libc::ENODEV]
            .contains(&error.errno);
        let cause = self.examine(|source, network| {
            (source.port.iwarp.then(|| Finding::Iwarp { device: self.adapter.name() }))
                .or_else(|| source.obstacle(remote.lid, remote.global()))
                .or_else(|| {
                    unresolved.then(|| source.route_flaw(remote.gid, true, &network.routes()))?
                })
                .or_else(|| source.mtu_above_link(settings))
        });
        // One of ours will probe instead.
        let rail = (unresolved && !remote.is_marked()).then(|| self.other_subnet(remote));
        Error::from(error).because_all(cause).because_all(rail.flatten())
    }

    pub fn other_subnet(&self, remote: &Record) -> Option<Finding> {
        self.examine(|source, network| {
            source.other_subnet(&survey::ports(&host::open_all(), network), remote.global()?)
        })
    }

    /// What is already known to be wrong, although the originals would go on and wait.
    pub fn warning(&self) -> Option<Finding> {
        let suspect = self.attributes.ethernet || self.attributes.state != PortState::Active;
        suspect.then(|| self.examine(|source, _| source.flaw().or(source.foreign_gid())))?
    }

    /// For a port that was taken only for being the first.
    pub fn other_up(&self) -> Option<Finding> {
        let down = self.attributes.state != PortState::Active;
        let ports = down.then(|| survey::ports(&host::open_all(), &Network::read()))?;
        let up = pairing::first_port(&ports, None, None).filter(|port| port.is_active())?;
        Some(Finding::OtherPortUp { end: up.end(None) })
    }

    /// Likewise, if the TCP connection's address belongs to another.
    pub fn other_owner(&self, address: IpAddr) -> Option<Finding> {
        let (port, network) = (!address.is_loopback()).then(|| self.facts())??;
        // Opening every device takes a while, so only when the address is not this port's.
        let ports = port.interface_with(address).is_none().then(host::open_all)?;
        let ports = survey::ports(&ports, &network);
        let owner = ports.iter().find(|port| port.interface_with(address).is_some())?;
        Some(Finding::AddressElsewhere { address, using: port.device, owner: owner.end(None) })
    }

    /// What is known to stand between this port and `remote`, in a run that has failed.
    pub fn flaw(&self, settings: &Settings, remote: &Record, silent: bool) -> Option<Finding> {
        self.examine(|source, network| {
            (source.obstacle(remote.lid, remote.global()))
                .or_else(|| source.mtu_above_link(settings))
                .or_else(|| {
                    silent.then(|| source.route_flaw(remote.gid, false, &network.routes()))?
                })
        })
    }
}
