//! Connecting a trial's QPs through rdma_cm.

use super::{Connection, LocalEndpoint};
use crate::diagnosis::{Error, Finding, Flaw, Kind, Result};
use crate::os;
use crate::peer::{Deadline, Message, Peer, Record};
use crate::run::Role;
use crate::stall_limit::StallLimit;
use crate::verbs::Destination;
use crate::verbs::cm::{CmEvent, EventChannel, Id, Step, Ticket};
use std::net::SocketAddr;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

const RESOLVING_LIMIT: Duration = Duration::from_secs(4);

/// One side's connections. Dropping it ends them, which must come before their QPs go.
pub struct CmConnection {
    channel: Rc<EventChannel>,
    listener: Option<Id>,
    pub address: SocketAddr,
    /// Of each QP, once it has called or was called.
    ids: Vec<Option<Id>>,
    established: usize,
}

impl CmConnection {
    /// On an address of the side's port, and any free port number.
    pub fn listen(side: &mut LocalEndpoint, peer: &Connection) -> Result<Self> {
        let (tcp, theirs) = (peer.own.tcp, peer.remote.listener.map(|address| address.ip()));
        match side.port.choose_address(tcp, theirs) {
            Ok(address) => Self::listen_on(address, side),
            // Where no interface is known, the kernel may yet take the call's address for this port's.
            Err(error) => {
                tcp.and_then(|ip| Self::listen_on((ip, 0).into(), side).ok()).ok_or(error)
            }
        }
    }

    fn listen_on(mut address: SocketAddr, side: &LocalEndpoint) -> Result<Self> {
        let (channel, qps) = (EventChannel::open()?, side.queues.shape().qps);
        let listener = Id::new(&channel, side.config.settings.traffic_class)?;
        address.set_port(listener.listen(address, qps)?);
        let ids = Vec::from_iter((0..qps).map(|_| None));
        let managed = Self { channel, listener: None, address, ids, established: 0 };
        managed.check_port(&listener, side).map(|()| Self { listener: Some(listener), ..managed })
    }

    /// The QPs that send first are the `callers`, as iWARP demands. Returns when both sides are through.
    pub fn connect(
        &mut self,
        side: &mut LocalEndpoint,
        peer: &mut Connection,
        callers: Range<usize>,
        limit: StallLimit,
    ) -> Result<()> {
        let destinations = side.destinations(peer)?;
        let theirs = peer.remote.listener.ok_or_else(|| Error::bad_message(Flaw::BadValue))?;
        // A server calls back only an address from which it was called, and so no third host.
        let awaited_calls =
            if peer.role == Role::Server { self.ids.len() - callers.len() } else { 0 };
        let mut callers = Some(callers).filter(|callers| !callers.is_empty());
        let (mut deadline, mut peer_is_through) = (Deadline::of(limit), false);
        let control = peer.control.as_mut().expect("the addresses came over one");
        while self.established < self.ids.len() {
            if let Some(callers) = callers.take_if(|_| self.established >= awaited_calls) {
                self.call(callers, theirs, side)?;
            }
            match control.receive(Some(Duration::ZERO))? {
                Some(Message::Ready {}) if !peer_is_through => peer_is_through = true,
                None | Some(Message::Alive {} | Message::Stop {}) => {}
                Some(_) => return Err(Error::bad_message(Flaw::OutOfTurn)),
            }
            if deadline.has_passed() {
                return Err(unanswered(&deadline, side, theirs));
            }
            let [has_event, _] = os::readable([self.channel.fd(), control.fd()], deadline.left());
            if has_event
                && self.follow(
                    self.channel.next_event()?,
                    side,
                    &destinations,
                    theirs,
                    &deadline,
                )?
            {
                deadline = Deadline::of(limit);
            }
        }
        self.listener = None;
        if peer_is_through {
            control.send(&Message::Ready {});
            return Ok(());
        }
        peer.barrier(limit)
    }

    fn call(&mut self, qps: Range<usize>, theirs: SocketAddr, side: &LocalEndpoint) -> Result<()> {
        let expected = Some(theirs.ip().to_canonical());
        if self.ids.iter().flatten().any(|accepted| accepted.peer_address() != expected) {
            return Err(Error::bad_message(Flaw::BadValue));
        }
        // Our own scope is the one that holds here.
        let [mut from, mut to] = [self.address; 2];
        from.set_port(0);
        to.set_ip(theirs.ip());
        to.set_port(theirs.port());
        for qp in qps {
            let id = Id::new(&self.channel, side.config.settings.traffic_class)?;
            self.ids[qp].insert(id).resolve_address([from, to], RESOLVING_LIMIT)?;
        }
        Ok(())
    }

    /// Takes the next step. Returns false for an event that is about none of our QPs.
    fn follow(
        &mut self,
        event: CmEvent,
        side: &mut LocalEndpoint,
        destinations: &[Destination],
        peer: SocketAddr,
        deadline: &Deadline,
    ) -> Result<bool> {
        let (handle, step) = match event {
            CmEvent::Step(handle, step) => (handle, step),
            CmEvent::Request(id, shown) => {
                let wanted = side.records().iter().position(|own| Some(ticket(own)) == shown);
                let Some(qp) = wanted.filter(|&qp| self.ids[qp].is_none()) else {
                    return Ok(false);
                };
                self.check_port(&id, side)?;
                check_gid(&id, side)?;
                self.ids[qp].insert(id).accept(&mut side.queues, qp, &destinations[qp])?;
                return Ok(true);
            }
        };
        let mut ids = self.ids.iter().enumerate().filter_map(|(qp, id)| Some((qp, id.as_ref()?)));
        let Some((qp, id)) = ids.find(|(_, id)| id.handle() == handle) else { return Ok(false) };
        let to = &destinations[qp];
        let failed = |side: &LocalEndpoint, event, status| {
            let (address, iwarp) = (peer.ip(), side.port.adapter().is_iwarp());
            let error = Kind::Network.because(Finding::CmFailed { address, event, status, iwarp });
            error.because_all(side.port.flaw(&to.settings, &to.remote, true))
        };
        match step {
            Step::AddressResolved => {
                self.check_port(id, side)?;
                id.resolve_route(RESOLVING_LIMIT)?;
            }
            Step::RouteResolved => {
                // siw makes its TCP connection within this call, and would try for minutes.
                let call = || id.connect(&mut side.queues, qp, to, ticket(&to.remote));
                match os::interrupting_after(deadline.left(), call)? {
                    Ok(()) => {}
                    Err(libc::EINTR) => return Err(unanswered(deadline, side, peer)),
                    Err(errno) => return Err(failed(side, "rdma_connect".into(), -errno)),
                }
            }
            Step::Answered => {
                check_gid(id, side)?;
                id.establish(&side.queues, qp, to)?;
                self.established += 1;
            }
            Step::Established => self.established += 1,
            Step::Failed(event, status) => return Err(failed(side, event, status)),
        }
        Ok(true)
    }

    /// The kernel goes by the address, which two devices may share.
    fn check_port(&self, id: &Id, side: &LocalEndpoint) -> Result<()> {
        let own = side.port.end();
        match id.port().filter(|(device, port)| (device, *port) != (&own.device, own.port)) {
            Some((taken, port)) => {
                let (address, device) = (self.address.ip(), own.device);
                Err(Kind::Device.because(Finding::CmOtherPort { address, device, taken, port }))
            }
            None => Ok(()),
        }
    }
}

/// The kernel chooses between the versions of RoCE, whichever -g names.
fn check_gid(id: &Id, side: &LocalEndpoint) -> Result<()> {
    let asked = side.config.gid_index.filter(|_| side.config.given.gid);
    match asked.and_then(|asked| Some((asked, id.gid_index()?))) {
        Some((asked, taken)) if asked != taken => {
            Err(Kind::Invalid.because(Finding::CmOtherGid { asked, taken }))
        }
        _ => Ok(()),
    }
}

/// Only the peer was told a QP's first PSN.
fn ticket(called: &Record) -> Ticket {
    (u64::from(called.qpn) << 32 | u64::from(called.psn)).to_be_bytes()
}

fn unanswered(deadline: &Deadline, side: &LocalEndpoint, peer: SocketAddr) -> Error {
    let (address, iwarp) = (peer.ip(), side.port.adapter().is_iwarp());
    deadline.error().because(Finding::CmUnanswered { address, iwarp })
}
