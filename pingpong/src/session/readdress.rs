//! A second choice of GIDs, for two of ours whose first cannot reach each other.

use super::{Connection, Observer, Opened};
use crate::diagnosis::{Error, Finding, Result};
use crate::facts::Survey;
use crate::peer::{Message, Record};
use crate::verbs::RemoteBuffer;

impl Opened {
    /// A client must choose its GID before it knows ours. Shown ours, it may choose better.
    pub(super) fn invite_other_gid(
        &mut self,
        client: &mut Connection,
        failure: Error,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        let (survey, posted) = (client.own.survey(self.port.offered()), client.posted);
        if let Some(control) = &mut client.control {
            control.tell_survey(&survey);
        }
        client.hear_addresses(self.config.stall_limit)?;
        let Some(&first) = client.remote.first() else { return Err(failure) };
        if let Some(entry) = self.port.choose_gid(Some(&first), client.own.tcp) {
            observer.note(Finding::FollowedGid { entry }.into());
        }
        client.posted = posted;
        self.reconnect(client, observer)
            .map_err(|error| error.then("Couldn't connect to remote QP"))?;
        client
            .tell(&Message::Addresses { records: self.records(), buffer: RemoteBuffer::default() });
        Ok(())
    }

    /// With nothing better it sends no addresses, and hears the server's failure.
    pub(super) fn try_other_gid(
        &mut self,
        server: &mut Connection,
        theirs: &Survey,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        let mut records = Vec::new();
        if let Some(entry) =
            self.port.choose_gid_for(&server.own.survey(self.port.offered()), theirs)
        {
            observer.note(Finding::FollowedGid { entry }.into());
            server.own.end = self.port.end();
            records = self.records();
        }
        server.tell(&Message::Addresses { records, buffer: RemoteBuffer::default() });
        server.hear_addresses(self.config.stall_limit)?;
        self.reconnect(server, observer)
    }

    fn reconnect(&mut self, peer: &mut Connection, observer: &mut dyn Observer) -> Result<()> {
        peer.remote.resize(self.dialect().records(), Record::UNUSED);
        self.connect(peer).map(|()| observer.remote(&peer.remote[..self.psns.len()]))
    }
}
