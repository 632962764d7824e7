//! Finding the version of RoCE that an original client speaks.
//!
//! Its address does not tell: a link-local GID is at index 0 as v1 and at 1 as v2, and people type
//! both. But an RC client resends for half a second, so a server that hears nothing can try the other.

use super::{Connection, LocalEndpoint};
use crate::diagnosis::{Finding, Kind, Result};
use crate::peer::{Control, TcpRole};
use crate::run::{Driver, Pingpong, Workload};
use crate::stall_limit::StallLimit;
use crate::verbs::{IfStuck, Lost, Poller, WorkQueues};
use std::time::Duration;

const TURN: Duration = Duration::from_millis(200);
/// The number is even, so that a vain search ends with the first choice.
const SWITCHES: u32 = 6;

/// Runs until the first completion, where there is a doubt. Returns a note if it has searched.
pub(super) fn find(
    endpoint: &mut LocalEndpoint,
    client: &Connection,
    pingpong: &mut Pingpong,
) -> Result<Option<Finding>> {
    let is_in_doubt = client.role == TcpRole::Server
        && client.channel.is_none()
        && endpoint.local.gid_index.is_none()
        && client.remote[0].gid.is_unicast_link_local();
    if !is_in_doubt || !endpoint.settings.caps().reliable {
        return Ok(None);
    }
    let depth = endpoint.settings.rx_depth;
    let mut found = None;
    for _ in 0..SWITCHES {
        // The client's clock is running, so nothing comes before listening.
        if receives_within_a_turn(endpoint, pingpong)? {
            break;
        }
        let (Some(own), Some(other)) = (endpoint.port.entry(), endpoint.port.other_version())
        else {
            break;
        };
        // This check comes last, since what arrives after it is lost.
        if may_have_received(endpoint, client) {
            break;
        }
        match endpoint.queues.disconnect(depth, IfStuck::Fail)? {
            Lost::Nothing => {}
            Lost::Receives => endpoint.queues.receive_unread(0, depth)?,
            Lost::Message => {
                return Err(Kind::Mismatch.because(Finding::LostInSearch { entry: own }));
            }
        }
        endpoint.port.adopt(&other);
        endpoint.connect_to_records(&client.remote)?;
        found = Some(Finding::FoundVersion { entry: other });
    }
    Ok(found)
}

fn receives_within_a_turn(endpoint: &mut LocalEndpoint, pingpong: &mut Pingpong) -> Result<bool> {
    let limit = StallLimit::default().map(|_| TURN);
    let mut driver = Driver::new(None::<&mut Control>, limit);
    let mut workload = pingpong.workload();
    while workload.activity() == 0 {
        match driver.turn(&mut workload, &mut endpoint.queues) {
            Ok(true) => {}
            Err(error) if error.kind() == Kind::Stalled => return Ok(false),
            ended => return ended.map(|_| true),
        }
    }
    Ok(true)
}

/// Whether a part of a message has come, or the device does not tell.
fn may_have_received(endpoint: &LocalEndpoint, client: &Connection) -> bool {
    let paired = endpoint.paired_qps(&client.remote);
    let expected = endpoint.queues.expected_psns().into_iter().take(paired);
    expected.ne(client.remote[..paired].iter().map(|record| record.psn))
}
