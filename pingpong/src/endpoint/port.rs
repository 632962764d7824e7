//! A port's addresses, connecting from them, and what in them keeps a peer out of reach.

use crate::causes::gid::{self, family};
use crate::diagnosis::{Dialect, Error, Finding, GidEntry, Kind, LegacyLine, Result, VerbError};
use crate::peer::Record;
use crate::settings::{Config, Settings};
use crate::verbs::{Adapter, Port};
use std::net::{IpAddr, Ipv6Addr};

pub struct LocalPort {
    adapter: Adapter,
    pub attributes: Port,
    /// The index that -g gave.
    asked: Option<u32>,
    gid_index: u8,
    gid: Ipv6Addr,
}

impl LocalPort {
    /// For a caller that has settled its own addresses, rightly or not.
    pub fn assume(adapter: &Adapter, number: u8, asked: Option<u32>) -> Result<Self> {
        let gid = asked
            .and_then(|index| adapter.gid(number, index).ok())
            .unwrap_or(Ipv6Addr::UNSPECIFIED);
        let (attributes, gid_index) = (adapter.port(number)?, asked.unwrap_or(0) as u8);
        Ok(Self { adapter: adapter.clone(), attributes, asked, gid_index, gid })
    }

    pub fn open(adapter: &Adapter, config: &Config) -> Result<Self> {
        let mut port = Self::assume(adapter, config.ib_port, config.gid_index)?;
        let Port { ethernet, lid, number, .. } = port.attributes;
        if !ethernet && lid == 0 && config.settings.transport.dialect() != Dialect::Ud {
            let cause = port.attributes.inactive(adapter).unwrap_or(Finding::NoLid);
            return Err(Kind::Device.because(cause).then("Couldn't get local LID"));
        }
        if let Some(index) = port
            .asked
            .filter(|&index| port.gid.is_unspecified() && adapter.gid(number, index).is_err())
        {
            return Err(Kind::Invalid.because(port.unusable_gid()).then(LegacyLine::Gid(index)));
        }
        port.choose_gid(None, None);
        Ok(port)
    }

    pub fn adapter(&self) -> &Adapter {
        &self.adapter
    }

    fn gids(&self) -> Vec<GidEntry> {
        self.adapter.gids(self.attributes.number).unwrap_or_default()
    }

    /// Chooses a GID unless one was asked for or the port uses LIDs. Returns it if it is a change.
    pub fn choose_gid(&mut self, peer: Option<&Record>, tcp: Option<IpAddr>) -> Option<GidEntry> {
        let mut table = (self.asked.is_none() && self.attributes.ethernet).then(|| self.gids())?;
        // An address handle has eight bits for the index.
        table.retain(|entry| entry.index <= u8::MAX.into());
        let entry =
            gid::choose(&table, peer.filter(|peer| peer.has_gid()).map(|peer| peer.gid), tcp)?;
        self.gid_index = entry.index as u8;
        (std::mem::replace(&mut self.gid, entry.gid) != entry.gid).then_some(entry)
    }

    pub fn gid_index(&self) -> Option<u32> {
        (!self.gid.is_unspecified()).then_some(self.gid_index.into())
    }

    /// The address of the QP with this number and first PSN.
    pub fn record(&self, qpn: u32, psn: u32) -> Record {
        Record { lid: self.attributes.lid, qpn, psn, gid: self.gid }
    }

    /// The port's number and the GID's index.
    pub fn source(&self) -> (u8, u8) {
        (self.attributes.number, self.gid_index)
    }

    /// Explains a failure to connect a QP to `remote`.
    pub fn unconnected(&self, settings: &Settings, remote: &Record, error: VerbError) -> Error {
        let unrouted = [libc::ETIMEDOUT, libc::ENETUNREACH, libc::EHOSTUNREACH, libc::ENODEV]
            .contains(&error.errno);
        let cause =
            (self.adapter.is_iwarp().then(|| Finding::Iwarp { device: self.adapter.name() }))
                .or_else(|| self.address_flaw(remote))
                .or(unrouted.then_some(Finding::NoRoute { local: self.gid, remote: remote.gid }))
                .or_else(|| self.mtu_above_link(settings));
        Error::from(error).because_all(self.inactive()).because_all(cause)
    }

    /// What is already known to be wrong, although the originals would go on and wait.
    pub fn warnings(&self) -> impl Iterator<Item = Finding> + use<> {
        let no_gid =
            self.attributes.ethernet && self.gid.is_unspecified() && !self.adapter.is_iwarp();
        let down = self.attributes.inactive(&self.adapter).and_then(|_| self.inactive());
        down.into_iter().chain(no_gid.then(|| self.unusable_gid()))
    }

    /// All that is known to stand between this port and `remote`.
    pub fn flaws(&self, settings: &Settings, remote: &Record) -> Vec<Finding> {
        let flaws = [self.inactive(), self.address_flaw(remote), self.mtu_above_link(settings)];
        flaws.into_iter().flatten().collect()
    }

    /// As it is now, which may not be as it was opened.
    fn inactive(&self) -> Option<Finding> {
        self.adapter.port(self.attributes.number).ok()?.inactive(&self.adapter)
    }

    /// What is wrong with the GID index that was asked for, or with there being none.
    fn unusable_gid(&self) -> Finding {
        const SHOWN: usize = 8;
        let mut usable = self.gids();
        let (index, more) = (self.asked, usable.len() > SHOWN);
        usable.truncate(SHOWN);
        if usable.is_empty() {
            Finding::NoGids
        } else {
            Finding::UnusableGid { index, usable, more }
        }
    }

    fn address_flaw(&self, remote: &Record) -> Option<Finding> {
        if !self.attributes.ethernet {
            None
        } else if self.gid.is_unspecified() {
            Some(self.unusable_gid())
        } else if !remote.has_gid() {
            Some(Finding::PeerWithoutGid)
        } else if family(self.gid) != family(remote.gid) {
            let best = gid::choose(&self.gids(), Some(remote.gid), None);
            let matching = best
                .filter(|entry| family(entry.gid) == family(remote.gid))
                .map(|entry| entry.index);
            Some(Finding::GidFamilies { local: self.gid, remote: remote.gid, matching })
        } else {
            None
        }
    }

    /// A path MTU above the link's does no harm until a packet is that large, and none on loopback.
    fn mtu_above_link(&self, settings: &Settings) -> Option<Finding> {
        let (asked, active) = (settings.path_mtu()?, self.attributes.active_mtu);
        (asked > active && settings.size > active)
            .then_some(Finding::MtuAboveLink { asked, active })
    }
}
