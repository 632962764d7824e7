//! The one handshake of every client and server. It tells what kind of peer the other side is.
//!
//! A client begins as the originals do, with the addresses of real QPs, since its server may be an
//! original. Marks in the first PSN tell one of ours more. docs/protocol.md has the bytes.

use super::{Channel, Connection, LocalEndpoint, Observer, hello, readdress};
use crate::diagnosis::{Error, Finding, Flaw, Kind, Result};
use crate::peer::{Answer, Caller, Control, Hello, Listener, Message, Peer, Record, TcpRole};
use crate::peer::{Wire, exchange};
use crate::probe::LocalFacts;
use crate::settings::{LocalOptions, Settings};
use crate::verbs::{Slots, WorkQueues};
use std::net::IpAddr;

/// What a client has come for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Pingpong,
    Measurement,
}

/// The kind of server that has answered.
pub enum Server {
    /// An original, a drop-in or an earlier release. The endpoint's QPs are connected to its own.
    Plain(Connection),
    /// `ibv_pingpong`, which follows a `TestSpec` on fresh QPs. The endpoint is not needed.
    Measuring(Channel),
}

/// The client's side.
pub fn call(
    endpoint: &mut LocalEndpoint,
    mut wire: Wire,
    purpose: Purpose,
    observer: &mut dyn Observer,
) -> Result<Server> {
    let tcp = wire.local_address();
    let peer_tcp = wire.peer_address();
    endpoint.port.choose_gid(None, None, tcp);
    if purpose == Purpose::Measurement {
        endpoint.psns[0] = Record::measuring_psn(endpoint.records()[0].qpn);
    }
    observer.local(&endpoint.records());
    let limit = endpoint.local.stall_limit.time;
    let answer = exchange::ask(&mut wire, endpoint.dialect(), &endpoint.records(), limit)
        .map_err(|error| error.because_all(endpoint.port.warning()))?;
    let remote = match answer {
        Answer::Records(remote) => remote,
        Answer::Greeting => {
            let control = Control::return_greeting(wire);
            let server = follow_greeting(endpoint, control, purpose, observer);
            return match purpose {
                Purpose::Pingpong => server.map_err(|error| error.then(exchange::REFUSED)),
                Purpose::Measurement => server,
            };
        }
    };
    observer.remote(&remote[..endpoint.psns.len()]);
    let connected = endpoint.connect_to_records(&remote);
    let control = if remote[0].is_marked() { Control::await_greeting(wire) } else { None };
    let server =
        Connection { role: TcpRole::Client, tcp, peer_tcp, remote, posted: 0, channel: None };
    finish_exchange(endpoint, server, control, connected, observer).map(Server::Plain)
}

/// A server greets in place of its records if it measures, or if it could not connect to ours.
fn follow_greeting(
    endpoint: &mut LocalEndpoint,
    control: Control,
    purpose: Purpose,
    observer: &mut dyn Observer,
) -> Result<Server> {
    let tcp = control.local_address();
    let peer_tcp = control.peer_address();
    let own = Hello { measures: purpose == Purpose::Measurement, ..pingpong_hello(endpoint, tcp) };
    let mut channel = swap_hellos(endpoint, control, TcpRole::Client, own, |error| {
        error.because_all(endpoint.port.warning())
    })?;
    if channel.peer.measures {
        return Ok(Server::Measuring(channel));
    }
    let mut server = Connection {
        role: TcpRole::Client,
        tcp,
        peer_tcp,
        remote: Vec::new(),
        posted: 0,
        channel: None,
    };
    readdress::choose_again(endpoint, &mut server, &mut channel, None, observer)
        .map_err(|error| channel.explain_together(error.because_all(endpoint.port.warning())))?;
    Ok(Server::Plain(Connection { channel: Some(channel), ..server }))
}

/// Dials `host`, and connects a drop-in's or a C session's QPs to that server's.
pub fn call_for_pingpong(
    endpoint: &mut LocalEndpoint,
    host: &str,
    observer: &mut dyn Observer,
) -> Result<Connection> {
    let wire = endpoint.dial(host, observer)?;
    note_other_port(endpoint, wire.local_address(), observer);
    match call(endpoint, wire, Purpose::Pingpong, observer)? {
        Server::Plain(server) => Ok(server),
        Server::Measuring(mut channel) => {
            Err(channel.explain_together(Error::bad_message(Flaw::OutOfTurn)))
        }
    }
}

/// Waits without limit for a caller that sends records.
pub fn await_caller(
    listener: &mut Listener,
    local: &LocalOptions,
    settings: &Settings,
    observer: &mut dyn Observer,
) -> Result<Caller> {
    let note = &mut |finding: Finding| observer.note(finding.into());
    listener.wait(settings.transport.dialect(), local.stall_limit.time, note)
}

/// Connects a drop-in's or a C session's QPs to those of one client, and then listens no more.
pub fn accept_one_pingpong(
    endpoint: &mut LocalEndpoint,
    mut listener: Listener,
    observer: &mut dyn Observer,
) -> Result<Connection> {
    let caller = await_caller(&mut listener, &endpoint.local, &endpoint.settings, observer)?;
    drop(listener);
    note_other_port(endpoint, caller.wire.local_address(), observer);
    accept_pingpong(endpoint, caller, observer)
}

/// The server's side, for a plain pingpong.
pub fn accept_pingpong(
    endpoint: &mut LocalEndpoint,
    caller: Caller,
    observer: &mut dyn Observer,
) -> Result<Connection> {
    let Caller { mut wire, records: remote, other_dialect, .. } = caller;
    let tcp = wire.local_address();
    let peer_tcp = wire.peer_address();
    endpoint.follow_gid(&remote[0], None, tcp, observer);
    let mut client =
        Connection { role: TcpRole::Server, tcp, peer_tcp, remote, posted: 0, channel: None };
    let connected = if other_dialect {
        Err(exchange::other_dialect(endpoint.dialect()))
    } else {
        connect_to_client(endpoint, &mut client)
    };
    // After a failure the greeting goes in place of our records, so that the client hears why.
    if connected.is_ok() {
        let limit = endpoint.local.stall_limit.time;
        exchange::answer(&mut wire, endpoint.dialect(), &endpoint.records(), limit)?;
        observer.remote(&client.remote[..endpoint.psns.len()]);
    }
    let control = if client.remote[0].is_marked() { Control::greet(wire) } else { None };
    finish_exchange(endpoint, client, control, connected, observer)
}

/// The server's side, for a measurement. It needs no QPs. The caller sends the server's hello, once
/// it has seen the client's and so knows which devices to offer.
pub fn accept_measurement(caller: Caller, local: &LocalOptions) -> Result<Channel> {
    let cannot_measure = || Kind::Mismatch.because(Finding::ClientCannotChoose);
    if !caller.records[0].is_marked() {
        return Err(cannot_measure());
    }
    let mut control = Control::greet(caller.wire).ok_or_else(cannot_measure)?;
    let client =
        control.recv_hello(local.stall_limit).map_err(|error| control.swap_failures(error))?;
    let tcp = control.local_address();
    let facts = LocalFacts { settings: client.settings, end: Default::default(), tcp };
    Ok(Channel::new(control, TcpRole::Server, facts, client))
}

fn connect_to_client(endpoint: &mut LocalEndpoint, client: &mut Connection) -> Result<()> {
    let LocalEndpoint { settings, queues, .. } = endpoint;
    // An original sends as soon as the exchange is over, and only RC would retransmit. But receives
    // cannot be taken back, and where they go depends on the -c of a client that is one of ours. So
    // a client with the mark gets just one, in case it has the mark by chance.
    if !client.remote[0].is_marked() {
        queues.receive_unread(0, settings.rx_depth)?;
        client.posted = settings.rx_depth;
    } else if settings.qps == 1 && settings.rx_depth > 0 {
        queues.receive(0, Slots::first(settings).span(0))?;
        client.posted = 1;
    }
    let connected = endpoint.connect_to_records(&client.remote);
    connected.map_err(|error| error.then("Couldn't connect to remote QP"))
}

/// Swaps hellos with a peer of ours. A failure to connect is held until then, so that the peer can
/// be told of it, and so that the two can try other GIDs.
fn finish_exchange(
    endpoint: &mut LocalEndpoint,
    mut peer: Connection,
    control: Option<Control>,
    connected: Result<()>,
    observer: &mut dyn Observer,
) -> Result<Connection> {
    let Some(control) = control else {
        connected?;
        return Ok(peer);
    };
    let mut failure = connected.err();
    let unreached = failure.as_ref().is_some_and(readdress::may_help);
    let own = Hello { unreached, ..pingpong_hello(endpoint, peer.tcp) };
    let mut channel = swap_hellos(endpoint, control, peer.role, own.clone(), |error| {
        // The peer's own word on its transport is better than our inference from its records.
        failure.take().filter(|own| own.kind() != error.kind()).unwrap_or(error)
    })?;
    let readdressed = match (failure, peer.role) {
        (Some(failure), _) if !unreached => Err(failure),
        (None, role) if !readdress::is_needed(role, &own, &channel.peer) => Ok(()),
        (failure, TcpRole::Client) => {
            readdress::choose_again(endpoint, &mut peer, &mut channel, failure, observer)
        }
        (failure, TcpRole::Server) => {
            readdress::follow_new_choice(endpoint, &mut peer, &mut channel, failure, observer)
        }
    };
    readdressed.map_err(|error| channel.explain_together(error))?;
    Ok(Connection { channel: Some(channel), ..peer })
}

fn pingpong_hello(endpoint: &LocalEndpoint, tcp: Option<IpAddr>) -> Hello {
    Hello {
        measures: false,
        roce: endpoint.port.version(),
        chose_gid: endpoint.local.gid_index.is_none(),
        ..hello(&endpoint.facts(tcp))
    }
}

/// A failure goes through `complete`, and is then shared with the peer.
fn swap_hellos(
    endpoint: &LocalEndpoint,
    mut control: Control,
    role: TcpRole,
    own: Hello,
    mut complete: impl FnMut(Error) -> Error,
) -> Result<Channel> {
    control.send(&Message::Hello(own));
    let received = control.recv_hello(endpoint.local.stall_limit);
    let peer = received.map_err(|error| control.swap_failures(complete(error)))?;
    let facts = endpoint.facts(control.local_address());
    let mut channel = Channel::new(control, role, facts, peer);
    channel.check_transport().map_err(|error| channel.explain_together(complete(error)))?;
    Ok(channel)
}

/// Without `-d` the first device is taken, although the call may go through another's port.
fn note_other_port(endpoint: &LocalEndpoint, tcp: Option<IpAddr>, observer: &mut dyn Observer) {
    let (None, Some(tcp)) = (&endpoint.local.device, tcp) else { return };
    if let Some(finding) = endpoint.port.other_owner(tcp) {
        observer.note(finding.into());
    }
}
