//! Making and ending connections, as InfiniBand's CM does. Each connection has a thread that
//! receives the peer's messages.

use super::id::{Id, State, Terms};
use super::layout::*;
use super::line::{self, Line, Name};
use super::manager::{MANAGER, Manager, Queued};
use super::place::{own_port_towards, port_at};
use crate::address::PortId;
use crate::{Result, require};
use rdma_sys::rdma_cm_event_type::*;

const REQUEST: u32 = 0;
const REPLY: u32 = 1;
const READY: u32 = 2;
const REJECT: u32 = 3;
/// This message stands in for the timeout that a port which is cut off would cause.
const OUT_OF_REACH: u32 = 4;

// These are the reasons for a rejection, and then their equivalents for datagrams.
const TIMED_OUT: i32 = 4;
const NO_SERVICE: i32 = 8;
const BY_CONSUMER: i32 = 28;
const DATAGRAM_NO_SERVICE: i32 = 1;
const DATAGRAM_REJECTED: i32 = 2;

fn no_service() -> Message {
    Message { kind: REJECT, status: NO_SERVICE, ..Plain::zeros() }
}

fn out_of_reach(errno: i32) -> Message {
    Message { kind: OUT_OF_REACH, status: -errno, ..Plain::zeros() }
}

impl Id {
    /// Returns the message, or an "unreachable" in its place if this port is cut off.
    fn across_cable(&self, message: Message) -> Result<Message> {
        Ok(if self.own()?.is_cut_off() { out_of_reach(libc::ETIMEDOUT) } else { message })
    }

    /// Returns how much private data a message of this kind carries, however much the program gave.
    fn room(&self, kind: u32) -> u8 {
        match (kind, self.is_datagram()) {
            (REQUEST, false) => 56,
            (REQUEST, true) => 180,
            (REPLY, false) => 196,
            (_, false) => 148,
            (_, true) => 136,
        }
    }

    fn message(&self, kind: u32, status: i32, mut conversation: Conversation) -> Result<Message> {
        let own = self.own()?;
        require(conversation.private_length <= self.room(kind), libc::EINVAL)?;
        conversation.private[conversation.private_length.into()..].fill(0);
        Ok(Message {
            kind,
            status,
            psn: self.psn,
            conversation,
            source: Address::of(self.source),
            destination: Address::of(self.destination),
            lid: own.port.lid(),
            rail: own.cable().rail,
            mtu: self.mtu,
        })
    }

    fn say(&self, kind: u32, status: i32, conversation: Conversation) -> Result<()> {
        let message = self.across_cable(self.message(kind, status, conversation)?)?;
        self.line.as_ref().ok_or(libc::EINVAL)?.say(&message);
        Ok(())
    }

    /// Records what the peer's message says about its QP.
    fn agree(&mut self, Message { conversation: theirs, psn, .. }: &Message, retries: u8) {
        self.terms = Some(Terms {
            peer_qp: theirs.qp_number,
            peer_psn: *psn,
            reads_answered: theirs.initiator_depth,
            reads_begun: theirs.responder_resources,
            retries,
            rnr_retries: theirs.rnr_retries,
        });
    }

    fn event(&self, kind: u32, status: i32, message: &Message) -> Result<Event> {
        let event = Event::new(kind, status);
        let theirs = message.conversation;
        let private_length = self.room(message.kind);
        Ok(if self.is_datagram() {
            event.with(&Datagrams {
                private: theirs.private,
                private_length,
                ..self.datagrams(theirs.qp_number, theirs.qkey)?
            })
        } else {
            event.with(&Conversation {
                private_length,
                responder_resources: theirs.initiator_depth,
                initiator_depth: theirs.responder_resources,
                ..theirs
            })
        })
    }

    /// Returns the next state, and the event that a message from the peer causes. `None` means that
    /// the peer has gone.
    fn on_message(&mut self, message: Option<Message>) -> Result<(State, Option<Event>)> {
        use State::*;
        let said = match message {
            Some(message) => self.across_cable(message)?,
            None => Message { kind: REJECT, status: BY_CONSUMER, ..Plain::zeros() },
        };
        let ends = |kind, status| (Ended, Some(Event::new(kind, status)));
        Ok(match (self.state, said.kind) {
            (Calling | Answering, OUT_OF_REACH) => {
                // The peer would time out too, so pass the message on.
                if let Some(line) = &self.line {
                    line.say(&said);
                }
                ends(RDMA_CM_EVENT_UNREACHABLE, said.status)
            }
            (Calling, REJECT) if self.is_datagram() => {
                let status =
                    if said.status == NO_SERVICE { DATAGRAM_NO_SERVICE } else { DATAGRAM_REJECTED };
                (Ended, Some(self.event(RDMA_CM_EVENT_UNREACHABLE, status, &said)?))
            }
            (Calling, REJECT) => {
                (Ended, Some(self.event(RDMA_CM_EVENT_REJECTED, said.status, &said)?))
            }
            (Calling, REPLY) if self.is_datagram() => {
                (Ended, Some(self.event(RDMA_CM_EVENT_ESTABLISHED, 0, &said)?))
            }
            (Calling, REPLY) => {
                self.mtu = self.mtu.min(said.mtu);
                self.agree(&said, self.terms.unwrap_or_default().retries);
                (Answered, Some(self.event(RDMA_CM_EVENT_CONNECT_RESPONSE, 0, &said)?))
            }
            (Called, REJECT) => (Abandoned, None),
            (Answered | Answering, REJECT) => ends(RDMA_CM_EVENT_REJECTED, said.status),
            (Answering, READY) => (Connected, Some(Event::new(RDMA_CM_EVENT_ESTABLISHED, 0))),
            (Connected, REJECT) => ends(RDMA_CM_EVENT_DISCONNECTED, 0),
            (state, _) => (state, None),
        })
    }
}

/// Handles the peer's messages until the socket closes or the id is destroyed.
fn follow(handle: u32, line: &Line) -> Result<()> {
    loop {
        let message = line.hear();
        MANAGER.lock().on_message(handle, message)?;
        message.ok_or(libc::EPIPE)?;
    }
}

fn call(handle: u32, name: Name, request: &Message) -> Result<()> {
    let line = Line::dial(name).inspect_err(|&errno| {
        let outcome = if errno == libc::ECONNREFUSED { no_service() } else { out_of_reach(errno) };
        let _ = MANAGER.lock().on_message(handle, Some(outcome));
    })?;
    MANAGER.lock().id(handle)?.line = Some(line.clone());
    line.say(request);
    follow(handle, &line)
}

fn answer(listener: u32, line: &Line) -> Result<()> {
    let request = line.hear().filter(|message| message.kind == REQUEST).ok_or(libc::EPROTO)?;
    let admitted = MANAGER.lock().admit(listener, &request, line);
    let handle = admitted.inspect_err(|&errno| {
        line.say(&if errno == libc::ETIMEDOUT { out_of_reach(errno) } else { no_service() });
    })?;
    follow(handle, line)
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
        claim.listen(move |line| _ = answer(handle, &line))?;
        id.claim = Some(claim);
        id.state = State::Listening;
        Ok(())
    }

    /// Creates the id for a connection request, and returns its handle.
    fn admit(&mut self, listener: u32, request: &Message, line: &Line) -> Result<u32> {
        let parent = self.id(listener)?;
        let called = request.destination.needed()?;
        let caller = request.source.needed()?;
        let refuses_ipv4 = parent.ipv6_only && parent.source.is_some_and(|own| own.is_ipv6());
        require(!(refuses_ipv4 && called.is_ipv4()), libc::ENOENT)?;
        let own = port_at(called).and_then(|port| own_port_towards(port).ok());
        let own = own
            .filter(|own| !own.is_cut_off() && own.cable().rail == request.rail)
            .ok_or(libc::ETIMEDOUT)?;

        let mut id = Id::new(parent.channel, 0, parent.port_space, parent.qp_type as u8)?;
        id.source = Some(called);
        id.destination = Some(caller);
        id.line = Some(line.clone());
        id.traffic_class = parent.traffic_class;
        id.timeout = parent.timeout;
        id.mtu = request.mtu.clamp(1, own.mtu_code());
        id.peer = Some(PortId::with_lid(request.lid).ok_or(libc::EPROTO)?);
        id.own = Some(own);
        id.state = State::Called;
        id.agree(request, request.conversation.retries);
        let event =
            Event { uid: parent.uid, ..id.event(RDMA_CM_EVENT_CONNECT_REQUEST, 0, request)? };
        let id = self.add(id)?;
        self.channel_of(listener)?.push(Queued {
            owner: listener,
            group: None,
            event: Event { id, ..event },
        });
        Ok(id)
    }

    pub(super) fn connect(&mut self, Connect { conversation, id: handle }: Connect) -> Result<()> {
        let id = self.id(handle)?;
        id.expect(State::Routed)?;
        let request = id.message(REQUEST, 0, conversation)?;
        let (peer, called) = id.peer.zip(id.destination).ok_or(libc::EINVAL)?;
        let name = Name::new(id.own()?, peer.host, id.port_space, called.ip(), called.port());
        if id.own()?.is_cut_off() {
            id.state = State::Calling;
            return self.on_message(handle, Some(out_of_reach(libc::ETIMEDOUT)));
        }
        line::spawn(move || _ = call(handle, name, &request))?;
        let terms = Terms {
            retries: conversation.retries,
            reads_answered: conversation.responder_resources,
            ..Terms::default()
        };
        id.state = State::Calling;
        id.terms = Some(terms);
        Ok(())
    }

    /// Accepts a request. On the active side, the same command confirms the peer's reply.
    pub(super) fn accept(
        &mut self,
        Accept { uid, conversation, id: handle, .. }: Accept,
    ) -> Result<()> {
        let id = self.id(handle)?;
        match (id.state, conversation.valid != 0) {
            (State::Answered, false) => {
                id.say(READY, 0, conversation)?;
                id.state = State::Connected;
                Ok(())
            }
            (State::Called | State::Abandoned, true) => {
                id.say(REPLY, 0, conversation)?;
                if let Some(terms) = &mut id.terms {
                    terms.reads_answered = conversation.responder_resources;
                    terms.reads_begun = conversation.initiator_depth;
                }
                let gone = id.state == State::Abandoned;
                id.uid = uid;
                id.state = if id.is_datagram() { State::Ended } else { State::Answering };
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
            matches!(id.state, State::Called | State::Abandoned | State::Answered),
            libc::EINVAL,
        )?;
        let reason = if reason == 0 { BY_CONSUMER } else { reason.into() };
        id.say(REJECT, reason, Conversation { private, private_length, ..Plain::zeros() })?;
        id.state = State::Ended;
        Ok(())
    }

    /// Disconnects by closing the socket, which is also how the peer would learn of this process's
    /// death.
    pub(super) fn disconnect(&mut self, handle: u32) -> Result<()> {
        let id = self.id(handle)?;
        let line = id.line.as_ref().ok_or(libc::EINVAL)?;
        if !matches!(id.state, State::Connected | State::Answering) {
            return Ok(());
        }
        line.hang_up();
        id.state = State::Ended;
        self.raise(handle, Event::new(RDMA_CM_EVENT_DISCONNECTED, 0))
    }
}
