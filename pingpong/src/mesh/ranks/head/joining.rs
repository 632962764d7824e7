//! How a caller becomes a rank: through the ssh that the head has started, or by proving the secret.

use super::Ranks;
use crate::diagnosis::{Error, Result, escape};
use crate::mesh::ranks::admission::{OTHER_KEY, OTHER_RELEASE};
use crate::mesh::ranks::channel::{self, Claim, FromHead, Proof, VERSION};
use crate::mesh::ranks::rank::spawn;
use crate::mesh::ranks::ssh::SshStage;
use crate::mesh::run::Cutoff;

/// The number of unidentified connections that the head keeps, in addition to one for each rank.
const SPARE_CONNECTIONS: usize = 64;

impl Ranks {
    pub(super) fn accept_connections(&mut self) {
        for _ in 0..SPARE_CONNECTIONS {
            let Some((listener, _)) = &self.listener else { return };
            let Ok((stream, _)) = listener.accept() else { return };
            let _ = stream.set_nodelay(true);
            if self.connections.len() >= self.members.len() + SPARE_CONNECTIONS {
                let oldest = self
                    .connections
                    .iter()
                    .find(|(_, connection)| connection.rank.is_none())
                    .map(|(&id, _)| id);
                if let Some(id) = oldest {
                    self.disconnect(id);
                }
            }
            // An error is ignored, so that an unknown caller cannot end the run. A real rank calls
            // again.
            let _ = self.add_connection(stream.into(), None);
        }
    }

    fn send_on(&self, connection: u64, message: &FromHead) {
        if let Some(connection) = self.connections.get(&connection) {
            let _ = channel::write_line(&*connection.socket, message);
        }
    }

    fn refuse(&mut self, connection: u64, rank: usize, reason: &'static str) {
        self.send_on(connection, &FromHead::Refused { reason: reason.into() });
        self.disconnect(connection);
        if rank < self.members.len() {
            self.refusals.insert(rank, reason);
        }
    }

    pub(super) fn send_program(&mut self, rank: usize, connection: u64) -> Result<()> {
        let (Some(command), Some(ssh)) = (&self.ssh, &mut self.members[rank].ssh) else {
            return Ok(());
        };
        if ssh.stage != SshStage::Starting {
            return Ok(());
        }
        ssh.stage = SshStage::SendingProgram;
        let program = command.program.clone();
        let socket = self.connections[&connection].socket.clone();
        spawn(move || program.send(&socket))
    }

    pub(super) fn welcome_through_ssh(&mut self, rank: usize, claim: &Claim) {
        let Some(connection) = self.members[rank].connection else { return };
        if let Some(ssh) = &mut self.members[rank].ssh {
            ssh.stage = SshStage::Joined;
        }
        self.members[rank].failed_copy = None;
        if claim.version == VERSION {
            self.send_on(connection, &self.welcome);
        } else {
            self.refuse(connection, rank, OTHER_RELEASE);
            self.mark_absent(
                rank,
                "the host runs another release of ibv_pingpong; upgrade all hosts",
            );
        }
    }

    pub(super) fn challenge(&mut self, id: u64, claim: Claim) {
        let (Some((_, gate)), Some(connection)) = (&self.listener, self.connections.get_mut(&id))
        else {
            return;
        };
        let rank = claim.rank;
        match gate.challenge(claim) {
            Ok(applicant) => {
                let nonce = connection.applicant.insert(applicant).challenge;
                self.send_on(id, &FromHead::Challenge { nonce });
            }
            Err(reason) => self.refuse(id, rank, reason),
        }
    }

    pub(super) fn admit(&mut self, id: u64, proof: &Proof) -> Result<()> {
        let applicant =
            self.connections.get_mut(&id).and_then(|connection| connection.applicant.take());
        let (Some((_, gate)), Some(applicant)) = (&self.listener, applicant) else {
            self.disconnect(id);
            return Ok(());
        };
        let number = applicant.claim.rank;
        let Some(proof) = gate.verify(&applicant, proof) else {
            self.refuse(id, number, OTHER_KEY);
            return Ok(());
        };
        let Some(rank) = self.members.iter().position(|member| member.number == number) else {
            self.send_on(id, &FromHead::Admitted { proof });
            self.send_on(id, &FromHead::Dismissed {});
            return Ok(());
        };
        if self.members[rank].connection.is_some() {
            self.cutoff.get_or_insert(Cutoff::JoinedTwice { host: rank });
            self.refuse(id, number, "another process has already joined as this rank");
            return Ok(());
        }
        match (&self.members[rank].host.absent, self.readmits) {
            (Some(_), true) => self.members[rank].begin_return(),
            (Some(_), false) => {
                self.refuse(id, number, "the head has already marked this rank as absent");
                return Ok(());
            }
            (None, _) => {}
        }
        self.send_on(id, &FromHead::Admitted { proof });
        self.send_on(id, &self.welcome);
        self.connections.entry(id).and_modify(|connection| connection.rank = Some(rank));
        let name = escape(&applicant.claim.name);
        if self.members.iter().any(|other| other.connection.is_some() && other.host.name == name) {
            return Err(Error::rule(format!(
                "two ranks are on {name}; start one on each host, or give each a --name"
            )));
        }
        self.members[rank].connection = Some(id);
        self.members[rank].host.name = name;
        Ok(())
    }
}
