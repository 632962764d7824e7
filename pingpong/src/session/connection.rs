//! The peer of a plain pingpong, once the originals' exchange has connected the QPs.

use super::Channel;
use crate::diagnosis::{Error, Kind};
use crate::peer::{Record, TcpRole};
use crate::run::Role;
use crate::settings::Settings;
use std::net::IpAddr;

pub struct Connection {
    pub role: TcpRole,
    /// This side's address in the TCP connection.
    pub tcp: Option<IpAddr>,
    pub peer_tcp: Option<IpAddr>,
    /// The addresses of the peer's QPs, with srq's unused ones.
    pub remote: Vec<Record>,
    /// How many receives are posted to the first slot already.
    pub posted: u32,
    /// A peer that is not one of ours has no channel.
    pub channel: Option<Channel>,
}

impl Connection {
    /// In a plain pingpong, the client sends first.
    pub fn run_role(&self) -> Role {
        match self.role {
            TcpRole::Client => Role::Leader,
            TcpRole::Server => Role::Follower,
        }
    }

    pub fn peer_settings(&self) -> Option<Settings> {
        self.channel.as_ref().map(|channel| channel.peer.settings)
    }

    /// What the peer failed of, if it said.
    pub fn peer_failure(&self) -> Option<Kind> {
        self.channel.as_ref()?.control.peer_failure
    }

    /// Whether the peer offered the channel and then never greeted, which one of ours always does.
    /// One other program in 4096 seems to make that offer by chance.
    pub fn left_early(&self) -> bool {
        self.channel.is_none() && self.remote[0].is_marked()
    }

    /// As `Channel::explain_together`, if the peer can be told.
    pub fn explain_together(&mut self, error: Error) -> Error {
        match &mut self.channel {
            Some(channel) => channel.explain_together(error),
            None => error,
        }
    }
}
