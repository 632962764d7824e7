//! A second choice of GIDs, for two of ours whose first ones cannot reach each other. A client must
//! choose before it knows the server's GIDs. Once it has seen them, it may choose better.

use super::{Channel, Connection, LocalEndpoint, Observer};
use crate::diagnosis::{Error, Finding, Result};
use crate::facts::Survey;
use crate::peer::{Deadline, Hello, Message, Record, TcpRole};
use crate::verbs::{IfStuck, Lost};

/// Whether other GIDs may mend this failure to connect.
pub(super) fn may_help(failure: &Error) -> bool {
    use Finding::{GidFamilies, NoNeighbour, NoRoute, PeerWithoutGid};
    failure.findings().any(|finding| {
        matches!(finding, NoRoute { .. } | NoNeighbour { .. } | GidFamilies { .. } | PeerWithoutGid)
    })
}

/// Whether a side that has connected its QPs must choose again all the same.
pub(super) fn is_needed(role: TcpRole, own: &Hello, peer: &Hello) -> bool {
    let versions_differ = own.roce.zip(peer.roce).is_some_and(|(own, theirs)| own != theirs);
    let one_is_free = own.chose_gid || peer.chose_gid;
    role == TcpRole::Server && peer.unreached || versions_differ && one_is_free
}

/// The client's side. Its own `failure` to connect stands, unless it finds another GID.
pub(super) fn choose_again(
    endpoint: &mut LocalEndpoint,
    server: &mut Connection,
    channel: &mut Channel,
    failure: Option<Error>,
    observer: &mut dyn Observer,
) -> Result<()> {
    let limit = endpoint.local.stall_limit;
    let [own, theirs] = swap_surveys(endpoint, channel)?;
    match (endpoint.port.choose_gid_for(&own, &theirs), failure) {
        (Some(entry), _) => observer.note(Finding::FollowedGid { entry }.into()),
        (None, Some(failure)) => return Err(failure),
        (None, None) => {}
    }
    channel.local.end = endpoint.port.end();
    endpoint.queues.disconnect(server.posted, IfStuck::Replace)?;
    let version = endpoint.port.version();
    channel.send(&Message::Readdress { records: endpoint.records(), version });
    let records = channel.control.recv_addresses(&Deadline::of(limit))?.records;
    reconnect(endpoint, server, records, observer)
}

/// The server's side. Its own `failure` to connect stands, unless either side changes its GID.
pub(super) fn follow_new_choice(
    endpoint: &mut LocalEndpoint,
    client: &mut Connection,
    channel: &mut Channel,
    failure: Option<Error>,
    observer: &mut dyn Observer,
) -> Result<()> {
    swap_surveys(endpoint, channel)?;
    let limit = endpoint.local.stall_limit;
    let (records, version) = channel.control.expect(limit, |message| match message {
        Message::Readdress { records, version } => Some((records, version)),
        _ => None,
    })?;
    let first = records.first().copied().unwrap_or(Record::UNUSED);
    let own_has_changed = endpoint.follow_gid(&first, version, client.tcp, observer);
    if let Some(failure) = failure {
        if !own_has_changed && client.remote.starts_with(&records) {
            return Err(failure);
        }
        // The first addresses were never shown, so the new ones will be.
        client.remote.clear();
    }
    channel.local.end = endpoint.port.end();
    if endpoint.queues.disconnect(client.posted, IfStuck::Replace)? != Lost::Nothing {
        client.posted = 0;
    }
    reconnect(endpoint, client, records, observer)
        .map_err(|error| error.then("Couldn't connect to remote QP"))?;
    channel.send(&Message::addresses(endpoint.records()));
    Ok(())
}

fn swap_surveys(endpoint: &LocalEndpoint, channel: &mut Channel) -> Result<[Survey; 2]> {
    let deadline = Deadline::of(endpoint.local.stall_limit);
    let own = || channel.local.survey(endpoint.port.offered().into_iter().collect());
    channel.control.swap_surveys(channel.role, &deadline, own)
}

fn reconnect(
    endpoint: &mut LocalEndpoint,
    peer: &mut Connection,
    mut records: Vec<Record>,
    observer: &mut dyn Observer,
) -> Result<()> {
    records.resize(endpoint.dialect().records(), Record::UNUSED);
    endpoint.connect_to_records(&records)?;
    if records != peer.remote {
        observer.remote(&records[..endpoint.psns.len()]);
    }
    peer.remote = records;
    Ok(())
}
