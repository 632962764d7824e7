//! What we know of the peer, and the control channel to it if it is one of ours.

use crate::diagnosis::{Error, Finding, GidType, Kind, Result};
use crate::facts::Port;
use crate::host::Sysfs;
use crate::os;
use crate::peer::{Addresses, Control, Hello, Message, Offer, Peer, Record};
use crate::probe::{self, Bounds, LocalFacts};
use crate::run::Role;
use crate::settings::{Config, Settings};
use crate::stall_limit::StallLimit;

pub struct Connection {
    pub role: Role,
    pub own: LocalFacts,
    pub remote: Addresses,
    /// How many QPs are connected, and how many receives are in the first slot already.
    pub paired: usize,
    pub posted: u32,
    /// Both are present when the other side is one of ours.
    pub control: Option<Control>,
    pub peer: Option<Hello>,
    /// The two follow a plan, and choose its ports afresh.
    pub chooses: bool,
    /// The two look into a failure together, although they have not said hello.
    pub inquires: bool,
    /// The peer has shown that it receives at this address. A plan's QPs connect to no other.
    pub proven: Option<Record>,
    /// This side's device tells the PSNs of the peer's packets.
    pub sees_packets: bool,
    /// If it is given, the peer learns of no other port.
    pub only_ports: Option<Vec<Port>>,
    /// Why this side could not connect, while another choice of GIDs may do.
    pub(super) held: Option<Error>,
    /// That of this side's first GID.
    roce: Option<GidType>,
    /// The two have different versions of RoCE, and one of them is free to change.
    versions_differ: bool,
}

impl Connection {
    pub(super) fn new(role: Role, own: LocalFacts, roce: Option<GidType>) -> Self {
        Self {
            role,
            own,
            chooses: false,
            inquires: false,
            proven: None,
            sees_packets: false,
            only_ports: None,
            held: None,
            roce,
            versions_differ: false,
            remote: Addresses::default(),
            paired: 0,
            posted: 0,
            control: None,
            peer: None,
        }
    }

    /// With one of ours, and no exchange of records.
    pub fn over(control: Control, role: Role, own: LocalFacts) -> Self {
        Self { control: Some(control), ..Self::new(role, own, None) }
    }

    /// Exchanges settings. An earlier `failure` is held until then, so that the peer can be told.
    pub(super) fn introduce(
        mut self,
        config: &Config,
        offer: Offer,
        failure: Option<Error>,
    ) -> Result<Self> {
        use Finding::{GidFamilies, NoNeighbour, NoRoute, PeerWithoutGid};
        let unreached = (failure.iter().flat_map(Error::findings)).any(|one| {
            matches!(one, NoRoute { .. } | NoNeighbour { .. } | GidFamilies { .. } | PeerWithoutGid)
        });
        match (failure, self.say_hello(config, offer, unreached)) {
            (None, Ok(())) => Ok(self),
            // The QPs of the exchange will carry nothing, and another pair of ports may do.
            (_, Ok(())) if self.chooses => Ok(self),
            (Some(failure), Ok(())) if unreached && self.peer.is_some() => {
                Ok(Self { held: Some(failure), ..self })
            }
            // The peer's own word on its transport is better than our inference.
            (Some(failure), Err(error)) if failure.kind() == error.kind() => Err(self.share(error)),
            (Some(error), _) | (None, Err(error)) => Err(self.share(error)),
        }
    }

    /// Whether either side cannot reach the other's GID, and both will choose again.
    pub(super) fn readdresses(&self) -> bool {
        let asked =
            self.peer.as_ref().is_some_and(|peer| peer.unreached) && self.role == Role::Server;
        !self.chooses && (asked || self.held.is_some() || self.versions_differ)
    }

    pub fn send_hello(&mut self, config: &Config, offer: Offer, unreached: bool) {
        self.send(&Message::Hello(Hello {
            offer,
            settings: config.settings,
            host: os::host_name(),
            boot_id: Sysfs::default().boot_id(),
            device: self.own.end.device.clone(),
            unreached,
            roce: self.roce,
            chose_gid: config.gid_index.is_none(),
        }));
    }

    pub fn recv_hello(&mut self, limit: StallLimit) -> Result<()> {
        self.peer = self.expect(limit, |message| match message {
            Message::Hello(hello) => Some(hello),
            _ => None,
        })?;
        Ok(())
    }

    pub(super) fn say_hello(
        &mut self,
        config: &Config,
        offer: Offer,
        unreached: bool,
    ) -> Result<()> {
        let Config { settings, stall_limit, .. } = *config;
        self.send_hello(config, offer, unreached);
        self.recv_hello(stall_limit)?;
        self.versions_differ = self.peer.as_ref().is_some_and(|peer| {
            let free = peer.chose_gid || config.gid_index.is_none();
            free && peer.roce.zip(self.roce).is_some_and(|(theirs, own)| theirs != own)
        });
        self.chooses = matches!(
            (offer, self.peer.as_ref().map(|peer| peer.offer)),
            (Offer::ToLeadPlan, Some(Offer::ToFollowPlan))
                | (Offer::ToFollowPlan, Some(Offer::ToLeadPlan))
        );
        if let Some(peer) = self.peer_settings().filter(|peer| peer.transport != settings.transport)
        {
            let [here, peer] = [settings, peer].map(|side| side.transport.to_string());
            return Err(Kind::Mismatch.because(Finding::OtherTransport { here, peer }));
        }
        Ok(())
    }

    pub fn peer_settings(&self) -> Option<Settings> {
        self.peer.as_ref().map(|hello| hello.settings)
    }

    /// One of ours always greets. One other program in 4096 has the mark by chance.
    pub fn left_early(&self) -> bool {
        self.control.is_none() && self.remote.records[0].is_marked()
    }

    /// What the peer failed of, if it said.
    pub fn peer_failure(&self) -> Option<Kind> {
        self.control.as_ref()?.peer_failure
    }

    pub fn send(&mut self, message: &Message) {
        if let Some(control) = &mut self.control {
            control.send(message);
        }
    }

    /// Waits for the message that `pick` accepts, if there is a channel.
    pub fn expect<T>(
        &mut self,
        limit: StallLimit,
        pick: impl FnOnce(Message) -> Option<T>,
    ) -> Result<Option<T>> {
        self.control.as_mut().map(|control| control.expect(limit, pick)).transpose()
    }

    /// Takes the peer's addresses for the next trial. Returns false if its plan is over instead.
    pub fn recv_addresses(&mut self, limit: StallLimit) -> Result<bool> {
        let may_end = self.role == Role::Server;
        let heard = self.expect(limit, |message| match message {
            Message::Addresses(theirs) => Some(Some(theirs)),
            _ => (may_end && matches!(message, Message::Bye {})).then_some(None),
        });
        let Some(remote) = heard?.flatten() else { return Ok(false) };
        self.remote = remote;
        self.posted = 0;
        Ok(true)
    }

    /// Returns when both sides have called it.
    pub fn barrier(&mut self, limit: StallLimit) -> Result<()> {
        self.send(&Message::Ready {});
        self.expect(limit, |message| matches!(message, Message::Ready {}).then_some(())).map(drop)
    }

    /// Tells the peer of a failure, if it can hear, and adds its account and what the two find out.
    pub fn share(&mut self, error: Error) -> Error {
        let inquires = self.inquires || self.peer.is_some();
        let Some(control) = self.control.as_mut().filter(|control| !control.shared) else {
            return error;
        };
        let error = control.share(error);
        let bounds = Bounds { only_ports: self.only_ports.as_deref(), proven: self.proven };
        let found = (inquires && control.peer_failure.is_some())
            .then(|| probe::inquire(control, self.role, &self.own, bounds, &error));
        error.because_all(found.into_iter().flatten())
    }
}
