//! Making and ending connections, as InfiniBand's CM does. Each connection has a thread that
//! receives the peer's messages.

use super::id::{Id, Negotiated, State};
use super::layout::*;
use super::manager::{MANAGER, Manager, QueuedEvent};
use super::route::{own_port_towards, port_at};
use super::sockets::{self, ListenName, PeerSocket};
use crate::address::PortId;
use crate::{Result, require};
use rdma_sys::rdma_cm_event_type::*;

const REQUEST: u32 = 0;
const REPLY: u32 = 1;
const READY: u32 = 2;
const REJECT: u32 = 3;
/// This message stands in for the timeout that a port which is cut off would cause.
const UNREACHABLE: u32 = 4;

// These are the reasons for a rejection, and then their equivalents for datagrams.
const TIMED_OUT: i32 = 4;
const NO_SERVICE: i32 = 8;
const BY_CONSUMER: i32 = 28;
const DATAGRAM_NO_SERVICE: i32 = 1;
const DATAGRAM_REJECTED: i32 = 2;

fn no_service() -> Message {
    Message { kind: REJECT, status: NO_SERVICE, ..Plain::zeros() }
}

fn unreachable_message(errno: i32) -> Message {
    Message { kind: UNREACHABLE, status: -errno, ..Plain::zeros() }
}

impl Id {
    /// Returns the message, or an "unreachable" in its place if this port is cut off.
    fn across_cable(&self, message: Message) -> Result<Message> {
        Ok(if self.own()?.is_cut_off() { unreachable_message(libc::ETIMEDOUT) } else { message })
    }

    /// Returns how much private data a message of this kind carries, however much the program gave.
    fn private_data_length(&self, kind: u32) -> u8 {
        match (kind, self.is_datagram()) {
            (REQUEST, false) => 56,
            (REQUEST, true) => 180,
            (REPLY, false) => 196,
            (_, false) => 148,
            (_, true) => 136,
        }
    }

    fn message(&self, kind: u32, status: i32, mut param: ConnParam) -> Result<Message> {
        let own = self.own()?;
        require(param.private_length <= self.private_data_length(kind), libc::EINVAL)?;
        param.private[param.private_length.into()..].fill(0);
        Ok(Message {
            kind,
            status,
            psn: self.psn,
            param,
            source: Address::of(self.source),
            destination: Address::of(self.destination),
            lid: own.port.lid(),
            rail: own.cable().network,
            mtu: self.mtu,
        })
    }

    fn send(&self, kind: u32, status: i32, param: ConnParam) -> Result<()> {
        let message = self.across_cable(self.message(kind, status, param)?)?;
        self.peer_socket.as_ref().ok_or(libc::EINVAL)?.send(&message);
        Ok(())
    }

    /// Records what the peer's message says about its QP.
    fn record_peer(&mut self, Message { param: theirs, psn, .. }: &Message, retries: u8) {
        self.negotiated = Some(Negotiated {
            peer_qp: theirs.qp_number,
            peer_psn: *psn,
            max_dest_rd_atomic: theirs.initiator_depth,
            max_rd_atomic: theirs.responder_resources,
            retries,
            rnr_retries: theirs.rnr_retries,
        });
    }

    fn event(&self, kind: u32, status: i32, message: &Message) -> Result<CmEvent> {
        let event = CmEvent::new(kind, status);
        let theirs = message.param;
        let private_length = self.private_data_length(message.kind);
        Ok(if self.is_datagram() {
            event.with(&UdParam {
                private: theirs.private,
                private_length,
                ..self.ud_param(theirs.qp_number, theirs.qkey)?
            })
        } else {
            event.with(&ConnParam {
                private_length,
                responder_resources: theirs.initiator_depth,
                initiator_depth: theirs.responder_resources,
                ..theirs
            })
        })
    }

    /// Returns the next state, and the event that a message from the peer causes. `None` means that
    /// the peer has gone.
    fn on_message(&mut self, message: Option<Message>) -> Result<(State, Option<CmEvent>)> {
        use State::*;
        let received = match message {
            Some(message) => self.across_cable(message)?,
            None => Message { kind: REJECT, status: BY_CONSUMER, ..Plain::zeros() },
        };
        let ends = |kind, status| (Ended, Some(CmEvent::new(kind, status)));
        Ok(match (self.state, received.kind) {
            (RequestSent | ReplySent, UNREACHABLE) => {
                // The peer would time out too, so pass the message on.
                if let Some(peer_socket) = &self.peer_socket {
                    peer_socket.send(&received);
                }
                ends(RDMA_CM_EVENT_UNREACHABLE, received.status)
            }
            (RequestSent, REJECT) if self.is_datagram() => {
                let status = if received.status == NO_SERVICE {
                    DATAGRAM_NO_SERVICE
                } else {
                    DATAGRAM_REJECTED
                };
                (Ended, Some(self.event(RDMA_CM_EVENT_UNREACHABLE, status, &received)?))
            }
            (RequestSent, REJECT) => {
                (Ended, Some(self.event(RDMA_CM_EVENT_REJECTED, received.status, &received)?))
            }
            (RequestSent, REPLY) if self.is_datagram() => {
                (Ended, Some(self.event(RDMA_CM_EVENT_ESTABLISHED, 0, &received)?))
            }
            (RequestSent, REPLY) => {
                self.mtu = self.mtu.min(received.mtu);
                self.record_peer(&received, self.negotiated.unwrap_or_default().retries);
                (ReplyReceived, Some(self.event(RDMA_CM_EVENT_CONNECT_RESPONSE, 0, &received)?))
            }
            (RequestReceived, REJECT) => (Abandoned, None),
            (ReplyReceived | ReplySent, REJECT) => ends(RDMA_CM_EVENT_REJECTED, received.status),
            (ReplySent, READY) => (Connected, Some(CmEvent::new(RDMA_CM_EVENT_ESTABLISHED, 0))),
            (Connected, REJECT) => ends(RDMA_CM_EVENT_DISCONNECTED, 0),
            (state, _) => (state, None),
        })
    }
}

/// Handles the peer's messages until the socket closes or the id is destroyed.
fn receive_messages(handle: u32, peer_socket: &PeerSocket) -> Result<()> {
    loop {
        let message = peer_socket.recv();
        MANAGER.lock().on_message(handle, message)?;
        message.ok_or(libc::EPIPE)?;
    }
}

fn run_active_side(handle: u32, name: ListenName, request: &Message) -> Result<()> {
    let peer_socket = PeerSocket::connect(name).inspect_err(|&errno| {
        let outcome =
            if errno == libc::ECONNREFUSED { no_service() } else { unreachable_message(errno) };
        let _ = MANAGER.lock().on_message(handle, Some(outcome));
    })?;
    MANAGER.lock().id(handle)?.peer_socket = Some(peer_socket.clone());
    peer_socket.send(request);
    receive_messages(handle, &peer_socket)
}

fn run_passive_side(listener: u32, peer_socket: &PeerSocket) -> Result<()> {
    let request =
        peer_socket.recv().filter(|message| message.kind == REQUEST).ok_or(libc::EPROTO)?;
    let admitted = MANAGER.lock().admit(listener, &request, peer_socket);
    let handle = admitted.inspect_err(|&errno| {
        peer_socket.send(&if errno == libc::ETIMEDOUT {
            unreachable_message(errno)
        } else {
            no_service()
        });
    })?;
    receive_messages(handle, peer_socket)
}

impl Manager {
    fn on_message(&mut self, handle: u32, message: Option<Message>) -> Result<()> {
        let id = self.id(handle)?;
        let (state, event) = id.on_message(message)?;
        id.state = state;
        if let Some(event) = event {
            self.raise(handle, event)?;
        }
        Ok(())
    }

    pub(super) fn listen(&mut self, handle: u32) -> Result<()> {
        let id = self.id(handle)?;
        match id.state {
            State::Listening => return Ok(()),
            State::Idle => id.bind(([0; 4], 0).into())?,
            _ => id.expect(State::Bound)?,
        }
        let mut claim = match id.claim.take() {
            Some(claim) => claim,
            None => id.claim(id.source.ok_or(libc::EINVAL)?)?,
        };
        claim.listen(move |peer_socket| _ = run_passive_side(handle, &peer_socket))?;
        id.claim = Some(claim);
        id.state = State::Listening;
        Ok(())
    }

    /// Creates the id for a connection request, and returns its handle.
    fn admit(&mut self, listener: u32, request: &Message, peer_socket: &PeerSocket) -> Result<u32> {
        let parent = self.id(listener)?;
        let destination = request.destination.needed()?;
        let source = request.source.needed()?;
        let refuses_ipv4 = parent.ipv6_only && parent.source.is_some_and(|own| own.is_ipv6());
        require(!(refuses_ipv4 && destination.is_ipv4()), libc::ENOENT)?;
        let own = port_at(destination).and_then(|port| own_port_towards(port).ok());
        let own = own
            .filter(|own| !own.is_cut_off() && own.cable().network == request.rail)
            .ok_or(libc::ETIMEDOUT)?;

        let mut id = Id::new(parent.channel, 0, parent.port_space, parent.qp_type as u8)?;
        id.source = Some(destination);
        id.destination = Some(source);
        id.peer_socket = Some(peer_socket.clone());
        id.traffic_class = parent.traffic_class;
        id.timeout = parent.timeout;
        id.mtu = request.mtu.clamp(1, own.mtu_code());
        id.peer = Some(PortId::with_lid(request.lid).ok_or(libc::EPROTO)?);
        id.own = Some(own);
        id.state = State::RequestReceived;
        id.record_peer(request, request.param.retries);
        let event =
            CmEvent { uid: parent.uid, ..id.event(RDMA_CM_EVENT_CONNECT_REQUEST, 0, request)? };
        let id = self.add(id)?;
        self.channel_of(listener)?.push(QueuedEvent {
            owner: listener,
            group: None,
            event: CmEvent { id, ..event },
        });
        Ok(id)
    }

    pub(super) fn connect(&mut self, Connect { param, id: handle }: Connect) -> Result<()> {
        let id = self.id(handle)?;
        id.expect(State::Routed)?;
        let request = id.message(REQUEST, 0, param)?;
        let (peer, destination) = id.peer.zip(id.destination).ok_or(libc::EINVAL)?;
        let name = ListenName::new(
            id.own()?,
            peer.host,
            id.port_space,
            destination.ip(),
            destination.port(),
        );
        if id.own()?.is_cut_off() {
            id.state = State::RequestSent;
            return self.on_message(handle, Some(unreachable_message(libc::ETIMEDOUT)));
        }
        sockets::spawn(move || _ = run_active_side(handle, name, &request))?;
        let negotiated = Negotiated {
            retries: param.retries,
            max_dest_rd_atomic: param.responder_resources,
            ..Negotiated::default()
        };
        id.state = State::RequestSent;
        id.negotiated = Some(negotiated);
        Ok(())
    }

    /// Accepts a request. On the active side, the same command confirms the peer's reply.
    pub(super) fn accept(&mut self, Accept { uid, param, id: handle, .. }: Accept) -> Result<()> {
        let id = self.id(handle)?;
        match (id.state, param.valid != 0) {
            (State::ReplyReceived, false) => {
                id.send(READY, 0, param)?;
                id.state = State::Connected;
                Ok(())
            }
            (State::RequestReceived | State::Abandoned, true) => {
                id.send(REPLY, 0, param)?;
                if let Some(negotiated) = &mut id.negotiated {
                    negotiated.max_dest_rd_atomic = param.responder_resources;
                    negotiated.max_rd_atomic = param.initiator_depth;
                }
                let gone = id.state == State::Abandoned;
                id.uid = uid;
                id.state = if id.is_datagram() { State::Ended } else { State::ReplySent };
                let timed_out = Message { kind: REJECT, status: TIMED_OUT, ..Plain::zeros() };
                if gone { self.on_message(handle, Some(timed_out)) } else { Ok(()) }
            }
            _ => Err(libc::EINVAL),
        }
    }

    pub(super) fn reject(
        &mut self,
        Reject { id, private_length, reason, private, .. }: Reject,
    ) -> Result<()> {
        let id = self.id(id)?;
        require(
            matches!(id.state, State::RequestReceived | State::Abandoned | State::ReplyReceived),
            libc::EINVAL,
        )?;
        let reason = if reason == 0 { BY_CONSUMER } else { reason.into() };
        id.send(REJECT, reason, ConnParam { private, private_length, ..Plain::zeros() })?;
        id.state = State::Ended;
        Ok(())
    }

    /// Disconnects by closing the socket, which is also how the peer would learn of this process's
    /// death.
    pub(super) fn disconnect(&mut self, handle: u32) -> Result<()> {
        let id = self.id(handle)?;
        let peer_socket = id.peer_socket.as_ref().ok_or(libc::EINVAL)?;
        if !matches!(id.state, State::Connected | State::ReplySent) {
            return Ok(());
        }
        peer_socket.shut_down();
        id.state = State::Ended;
        self.raise(handle, CmEvent::new(RDMA_CM_EVENT_DISCONNECTED, 0))
    }
}
