//! A second choice of GIDs, for two of ours whose first cannot reach each other. A client must
//! choose before it knows the server's. Shown those, it may choose better.

use super::{Connection, Observer, Opened};
use crate::diagnosis::{Error, Finding, Result};
use crate::facts::Survey;
use crate::peer::{Deadline, Message, Record};
use crate::settings::ReceiveMode;
use crate::verbs::RemoteBuffer;

impl Opened {
    /// The server's side. It has a `failure` if it is not connected.
    pub(super) fn invite_other_gid(
        &mut self,
        client: &mut Connection,
        failure: Option<Error>,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        let (survey, mut posted) = (client.own.survey(self.port.offered()), client.posted);
        if let Some(control) = &mut client.control {
            control.tell_survey(&survey);
        }
        client.hear_addresses(self.config.stall_limit)?;
        match failure {
            Some(failure) if client.remote.is_empty() => return Err(failure),
            Some(_) => {}
            None => {
                self.queues.disconnect()?;
                posted *= u32::from(self.queues.shape().receive_mode == ReceiveMode::Shared);
            }
        }
        client.posted = posted;
        client.remote.resize(self.dialect().records(), Record::UNUSED);
        self.follow_gid(&client.remote[0], client.own.tcp, observer);
        self.connect(client).map_err(|error| error.then("Couldn't connect to remote QP"))?;
        observer.remote(&client.remote[..self.psns.len()]);
        client.tell(&addresses(self.records()));
        Ok(())
    }

    /// The client's side. Without a `failure` of its own, it is the server that has one, and tells it
    /// on hearing no addresses.
    pub(super) fn try_other_gid(
        &mut self,
        server: &mut Connection,
        failure: Option<Error>,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        let deadline = Deadline::of(self.config.stall_limit);
        let theirs = server.control.as_mut().map(|control| control.hear_survey(&deadline));
        let theirs: Survey = theirs.transpose()?.unwrap_or_default();
        match (self.port.choose_gid_for(&server.own.survey(self.port.offered()), &theirs), failure)
        {
            (Some(entry), _) => {
                observer.note(Finding::FollowedGid { entry }.into());
                server.own.end = self.port.end();
                server.tell(&addresses(self.records()));
            }
            (None, Some(failure)) => return Err(failure),
            (None, None) => server.tell(&addresses(Vec::new())),
        }
        let shown = server.remote.clone();
        server.hear_addresses(self.config.stall_limit)?;
        server.remote.resize(self.dialect().records(), Record::UNUSED);
        if server.remote != shown {
            observer.remote(&server.remote[..self.psns.len()]);
        }
        self.connect(server)
    }
}

fn addresses(records: Vec<Record>) -> Message {
    Message::Addresses { records, buffer: RemoteBuffer::default() }
}
