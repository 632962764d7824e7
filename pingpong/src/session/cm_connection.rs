//! Connecting a trial's QPs through rdma_cm.

use super::{Channel, LocalEndpoint};
use crate::diagnosis::{Error, Finding, Flaw, Kind, Result};
use crate::os;
use crate::peer::{Addresses, Deadline, Message, Peer, Record};
use crate::run::Role;
use crate::settings::Protocol;
use crate::stall_limit::StallLimit;
use crate::verbs::Destination;
use crate::verbs::cm::{CmEvent, EventChannel, Id, Step, Ticket};
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

const RESOLVING_LIMIT: Duration = Duration::from_secs(4);

/// One side's connections. Dropping it ends them, which must happen before their QPs are destroyed.
pub struct CmConnection {
    events: Rc<EventChannel>,
    listener: Option<Id>,
    pub address: SocketAddr,
    /// Each QP has an id, once it has called or was called.
    ids: Vec<Option<Id>>,
    established: usize,
}

/// What `connect` knows of the peer while it follows the events.
struct CmPeer {
    address: SocketAddr,
    destinations: Vec<Destination>,
    /// It starts again at each step of progress.
    deadline: Deadline,
}

impl CmConnection {
    /// Listens on an address of the endpoint's port, and any free port number. `tcp` is this side's
    /// address in the control channel, and `peer` where the peer listens, if that is known.
    pub fn listen(
        endpoint: &mut LocalEndpoint,
        tcp: Option<IpAddr>,
        peer: Option<SocketAddr>,
    ) -> Result<Self> {
        match (endpoint.port.choose_cm_address(tcp, peer.map(|address| address.ip())), tcp) {
            (Ok(address), _) => Self::listen_on(address, endpoint),
            // Where no interface is known, the kernel may still take that address for this port's.
            (Err(error), Some(ip)) => Self::listen_on((ip, 0).into(), endpoint).map_err(|_| error),
            (Err(error), None) => Err(error),
        }
    }

    fn listen_on(mut address: SocketAddr, endpoint: &LocalEndpoint) -> Result<Self> {
        let events = EventChannel::open()?;
        let qps = endpoint.queues.shape().qps;
        let listener = Id::new(&events, endpoint.settings.traffic_class)?;
        address.set_port(listener.listen(address, qps)?);
        check_port(&listener, address, endpoint)?;
        let ids = (0..qps).map(|_| None).collect();
        Ok(Self { events, listener: Some(listener), address, ids, established: 0 })
    }

    /// Calls with the QPs that send first, as iWARP demands, and accepts calls for the others.
    /// Returns when both sides have all their connections.
    pub fn connect(
        &mut self,
        endpoint: &mut LocalEndpoint,
        channel: &mut Channel,
        remote: &Addresses,
        role: Role,
        callers: Range<usize>,
        limit: StallLimit,
    ) -> Result<()> {
        let mut peer = CmPeer {
            destinations: endpoint.destinations(remote)?,
            address: remote.listener.ok_or_else(|| Error::bad_message(Flaw::BadValue))?,
            deadline: Deadline::of(limit),
        };
        // A follower calls back only an address from which it was called, and so no third host.
        let awaited_calls = match role {
            Role::Leader => 0,
            Role::Follower => self.ids.len() - callers.len(),
        };
        let mut must_call = !callers.is_empty();
        let mut peer_is_ready = false;
        while self.established < self.ids.len() {
            if must_call && self.established >= awaited_calls {
                self.call(callers.clone(), peer.address, endpoint)?;
                must_call = false;
            }
            match channel.control.receive(Some(Duration::ZERO))? {
                Some(Message::Ready {}) if !peer_is_ready => peer_is_ready = true,
                None | Some(Message::Alive {} | Message::Stop {}) => {}
                Some(_) => return Err(Error::bad_message(Flaw::OutOfTurn)),
            }
            if peer.deadline.has_passed() {
                return Err(peer.unanswered(endpoint));
            }
            let fds = [self.events.fd(), channel.control.fd()];
            let [has_event, _] = os::readable(fds, peer.deadline.left());
            if has_event && self.handle(self.events.next_event()?, endpoint, &peer)? {
                peer.deadline = Deadline::of(limit);
            }
        }
        self.listener = None;
        if peer_is_ready {
            channel.send(&Message::Ready {});
            return Ok(());
        }
        channel.barrier(limit)
    }

    fn call(
        &mut self,
        qps: Range<usize>,
        peer: SocketAddr,
        endpoint: &LocalEndpoint,
    ) -> Result<()> {
        let expected = Some(peer.ip().to_canonical());
        if self.ids.iter().flatten().any(|accepted| accepted.peer_address() != expected) {
            return Err(Error::bad_message(Flaw::BadValue));
        }
        let mut from = self.address;
        from.set_port(0);
        // The peer's IPv6 scope means nothing on this host, so its address takes ours.
        let mut to = self.address;
        to.set_ip(peer.ip());
        to.set_port(peer.port());
        for qp in qps {
            let id = Id::new(&self.events, endpoint.settings.traffic_class)?;
            self.ids[qp].insert(id).resolve_address([from, to], RESOLVING_LIMIT)?;
        }
        Ok(())
    }

    /// Takes the next step. Returns false for an event that is about none of our QPs.
    fn handle(
        &mut self,
        event: CmEvent,
        endpoint: &mut LocalEndpoint,
        peer: &CmPeer,
    ) -> Result<bool> {
        match event {
            CmEvent::Request(id, shown) => {
                let wanted = endpoint.records().iter().position(|own| Some(ticket(own)) == shown);
                let Some(qp) = wanted.filter(|&qp| self.ids[qp].is_none()) else {
                    return Ok(false);
                };
                check_port(&id, self.address, endpoint)?;
                check_gid(&id, endpoint)?;
                self.ids[qp].insert(id).accept(&mut endpoint.queues, qp, &peer.destinations[qp])?;
            }
            CmEvent::Step(handle, step) => {
                let has_it = |id: &Option<Id>| id.as_ref().is_some_and(|id| id.handle() == handle);
                let Some(qp) = self.ids.iter().position(has_it) else { return Ok(false) };
                self.take_step(qp, step, endpoint, peer)?;
            }
        }
        Ok(true)
    }

    fn take_step(
        &mut self,
        qp: usize,
        step: Step,
        endpoint: &mut LocalEndpoint,
        peer: &CmPeer,
    ) -> Result<()> {
        let id = self.ids[qp].as_ref().expect("the event was about this QP's id");
        let to = &peer.destinations[qp];
        match step {
            Step::AddressResolved => {
                check_port(id, self.address, endpoint)?;
                id.resolve_route(RESOLVING_LIMIT)?;
            }
            Step::RouteResolved => {
                // siw makes its TCP connection within this call, and would try for minutes.
                let call = || id.connect(&mut endpoint.queues, qp, to, ticket(&to.remote));
                match os::interrupting_after(peer.deadline.left(), call)? {
                    Ok(()) => {}
                    Err(libc::EINTR) => return Err(peer.unanswered(endpoint)),
                    Err(errno) => {
                        return Err(peer.failed(endpoint, qp, "rdma_connect".into(), -errno));
                    }
                }
            }
            Step::Answered => {
                check_gid(id, endpoint)?;
                id.establish(&endpoint.queues, qp, to)?;
                self.established += 1;
            }
            Step::Established => self.established += 1,
            Step::Failed(event, status) => return Err(peer.failed(endpoint, qp, event, status)),
        }
        Ok(())
    }
}

impl CmPeer {
    fn unanswered(&self, endpoint: &LocalEndpoint) -> Error {
        let finding =
            Finding::CmUnanswered { address: self.address.ip(), iwarp: is_iwarp(endpoint) };
        self.deadline.error().because(finding)
    }

    fn failed(&self, endpoint: &LocalEndpoint, qp: usize, event: String, status: i32) -> Error {
        let address = self.address.ip();
        let finding = Finding::CmFailed { address, event, status, iwarp: is_iwarp(endpoint) };
        let to = &self.destinations[qp];
        Kind::Network.because(finding).because_all(endpoint.port.flaw(
            &to.settings,
            &to.remote,
            true,
        ))
    }
}

fn is_iwarp(endpoint: &LocalEndpoint) -> bool {
    endpoint.port.adapter().protocol() == Protocol::Iwarp
}

/// The kernel goes by the address, which two devices may share.
fn check_port(id: &Id, address: SocketAddr, endpoint: &LocalEndpoint) -> Result<()> {
    let own = endpoint.port.end();
    match id.port() {
        Some((taken, port)) if taken != own.device || port != own.port => {
            let address = address.ip();
            let finding = Finding::CmOtherPort { address, device: own.device, taken, port };
            Err(Kind::Device.because(finding))
        }
        _ => Ok(()),
    }
}

/// The kernel chooses between the versions of RoCE, whichever of them `-g` names.
fn check_gid(id: &Id, endpoint: &LocalEndpoint) -> Result<()> {
    if !endpoint.local.given.gid {
        return Ok(());
    }
    match (endpoint.local.gid_index, id.gid_index()) {
        (Some(asked), Some(taken)) if asked != taken => {
            Err(Kind::Invalid.because(Finding::CmOtherGid { asked, taken }))
        }
        _ => Ok(()),
    }
}

/// A caller proves itself with the called QP's first PSN, which only the peer was told.
fn ticket(called: &Record) -> Ticket {
    (u64::from(called.qpn) << 32 | u64::from(called.psn)).to_be_bytes()
}
