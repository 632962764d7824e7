//! A second choice of GIDs, for two of ours whose first cannot reach each other. A client must
//! choose before it knows the server's. Shown those, it may choose better.

use super::{Connection, LocalEndpoint, Observer};
use crate::diagnosis::{Error, Finding, Flaw, Result};
use crate::peer::{Deadline, Message, Record};
use crate::verbs::{IfStuck, Lost};

impl LocalEndpoint {
    /// The server's side.
    pub(super) fn invite_other_gid(
        &mut self,
        client: &mut Connection,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        let (survey, failure) = (client.own.survey(self.port.offered()), client.held.take());
        let control = client.control.as_mut().ok_or(Error::bad_message(Flaw::OutOfTurn))?;
        control.send_survey(&survey);
        let (records, version) =
            control.expect(self.config.stall_limit, |message| match message {
                Message::Readdress { records, version } => Some((records, version)),
                _ => None,
            })?;
        let (first, tcp) = (records.first().copied().unwrap_or(Record::UNUSED), client.own.tcp);
        let moved = self.follow_gid(&first, version, tcp, observer)
            || !client.remote.records.starts_with(&records);
        let shown = match failure {
            Some(failure) if !moved => return Err(failure),
            Some(_) => Vec::new(),
            None => client.remote.records.clone(),
        };
        client.remote.records = records;
        if self.queues.disconnect(client.posted, IfStuck::Replace)? != Lost::Nothing {
            client.posted = 0;
        }
        self.reconnect(client, &shown, observer)
            .map_err(|error| error.then("Couldn't connect to remote QP"))?;
        client.send(&Message::addresses(self.records()));
        Ok(())
    }

    /// The client's side.
    pub(super) fn try_other_gid(
        &mut self,
        server: &mut Connection,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        let control = server.control.as_mut().ok_or(Error::bad_message(Flaw::OutOfTurn))?;
        let theirs = control.recv_survey(&Deadline::of(self.config.stall_limit))?;
        let moved = self.port.choose_gid_for(&server.own.survey(self.port.offered()), &theirs);
        match (moved, server.held.take()) {
            (Some(entry), _) => observer.note(Finding::FollowedGid { entry }.into()),
            (None, failure) => failure.map_or(Ok(()), Err)?,
        }
        server.own.end = self.port.end();
        self.queues.disconnect(server.posted, IfStuck::Replace)?;
        server.send(&Message::Readdress { records: self.records(), version: self.port.version() });
        let shown = server.remote.records.clone();
        server.recv_addresses(self.config.stall_limit)?;
        self.reconnect(server, &shown, observer)
    }

    fn reconnect(
        &mut self,
        peer: &mut Connection,
        shown: &[Record],
        observer: &mut dyn Observer,
    ) -> Result<()> {
        peer.remote.records.resize(self.dialect().records(), Record::UNUSED);
        self.connect(peer)?;
        if peer.remote.records != shown {
            observer.remote(&peer.remote.records[..self.psns.len()]);
        }
        Ok(())
    }
}
