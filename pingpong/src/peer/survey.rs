//! Exchanging the two hosts' surveys of their ports.

use super::{Control, Deadline, Message, Peer, TcpRole};
use crate::diagnosis::{Error, Flaw, Result};
use crate::facts::{Port, Survey};

const MAX_PORTS: usize = 256;
/// These two limits make any port fit in one message.
const MAX_GIDS: usize = 100;
const MAX_IPOIB: usize = 8;

impl Control {
    /// Returns the client's survey and the server's. A server makes its `own` only once the
    /// client's has come.
    pub fn swap_surveys(
        &mut self,
        role: TcpRole,
        deadline: &Deadline,
        own: impl FnOnce() -> Survey,
    ) -> Result<[Survey; 2]> {
        match role {
            TcpRole::Client => {
                let client = own();
                self.send_survey(&client);
                Ok([client, self.recv_survey(deadline)?])
            }
            TcpRole::Server => {
                let client = self.recv_survey(deadline)?;
                let server = own();
                self.send_survey(&server);
                Ok([client, server])
            }
        }
    }

    fn send_survey(&mut self, survey: &Survey) {
        for port in survey.ports.iter().take(MAX_PORTS) {
            self.send(&Message::Port(abridged(port.clone(), survey.using.gid_index)));
        }
        self.send(&Message::Survey(Survey { ports: Vec::new(), ..survey.clone() }));
    }

    fn recv_survey(&mut self, deadline: &Deadline) -> Result<Survey> {
        let mut ports = Vec::new();
        loop {
            match self.expect_by(deadline, Some)? {
                Message::Port(port) if ports.len() < MAX_PORTS => ports.push(port),
                Message::Survey(survey) => return Ok(Survey { ports, ..survey }),
                _ => return Err(Error::bad_message(Flaw::OutOfTurn)),
            }
        }
    }
}

/// Trims a port to fit in a message. The GID in use is kept first, and then the GIDs of this
/// namespace.
fn abridged(mut port: Port, using: Option<u32>) -> Port {
    let by_gids = port.is_roce();
    let Port { gids, interfaces, .. } = &mut port;
    gids.sort_by_key(|entry| (Some(entry.index) != using, entry.interface.is_none()));
    gids.truncate(MAX_GIDS);
    gids.sort_by_key(|entry| entry.index);
    for interface in &mut *interfaces {
        if by_gids {
            let name = Some(&interface.name);
            let kept: Vec<_> =
                gids.iter().filter(|entry| entry.interface.as_ref() == name).collect();
            interface
                .addresses
                .retain(|own| kept.iter().any(|entry| entry.gid.to_canonical() == own.addr()));
        } else {
            interface.addresses.truncate(MAX_IPOIB);
        }
    }
    interfaces.retain(|interface| !interface.addresses.is_empty());
    interfaces.truncate(if by_gids { MAX_GIDS } else { MAX_IPOIB });
    port
}

#[test]
fn the_largest_port_fits_in_a_message_with_the_gid_in_use() {
    let entry = |n| format!("enp{n:012}=2001:1db8:1111:2222:3333:4444:5555:{:x}/128 ", 0x1000 + n);
    let port =
        crate::causes::made_up::roce(&"d".repeat(63), &(0..1024).map(entry).collect::<String>());
    let port = abridged(port, Some(1000));
    assert!(port.subnet(port.gid(1000).unwrap()).is_some() && port.gids.len() == MAX_GIDS);
    assert!(Message::Port(port).encode().len() < super::message::MAX_MESSAGE_BYTES);
}
