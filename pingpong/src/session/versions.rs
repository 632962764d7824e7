//! Finding the version of RoCE that an original client speaks.
//!
//! Its address does not tell: a link-local GID is at index 0 as v1 and at 1 as v2, and people type
//! both. But an RC client resends for half a second, so a server that hears nothing can try the other.

use super::{Connection, LocalEndpoint};
use crate::diagnosis::{Finding, Kind, Result};
use crate::peer::Control;
use crate::run::{Driver, Pingpong, Role, Workload};
use crate::stall_limit::StallLimit;
use crate::verbs::{IfStuck, Link, Lost, Poller};
use std::time::Duration;

const TURN: Duration = Duration::from_millis(200);
/// Even, so that it ends with its first choice.
const SWITCHES: u32 = 6;

/// Runs until the first completion, where there is a doubt. Returns a note if it has searched.
pub(super) fn find(
    side: &mut LocalEndpoint,
    client: &mut Connection,
    pingpong: &mut Pingpong,
) -> Result<Option<Finding>> {
    let unknown =
        client.role == Role::Server && client.control.is_none() && side.config.gid_index.is_none();
    let can_try = side.config.settings.service().resends()
        && client.remote.records[0].gid.is_unicast_link_local();
    let (mut found, depth) = (None, side.config.settings.rx_depth);
    for _ in (0..SWITCHES).take_while(|_| unknown && can_try) {
        // The client's clock is running, so nothing comes before listening.
        if hears(side, pingpong)? {
            break;
        }
        let (Some(own), Some(other)) = (side.port.entry(), side.port.other_version()) else {
            break;
        };
        // This is last, since what arrives from here on is lost.
        if may_have_heard(side, client) {
            break;
        }
        match side.queues.disconnect(depth, IfStuck::Fail)? {
            Lost::Nothing => {}
            Lost::Receives => side.queues.receive_unread(0, depth)?,
            Lost::Message => {
                return Err(Kind::Mismatch.because(Finding::LostInSearch { entry: own }));
            }
        }
        side.port.adopt(&other);
        side.connect(client)?;
        found = Some(Finding::FoundVersion { entry: other });
    }
    Ok(found)
}

/// Within one turn.
fn hears(side: &mut LocalEndpoint, pingpong: &mut Pingpong) -> Result<bool> {
    let limit = StallLimit::default().map(|_| TURN);
    let (mut driver, mut workload) =
        (Driver::new(None::<&mut Control>, limit), pingpong.workload());
    while workload.activity() == 0 {
        match driver.turn(&mut workload, &mut side.queues) {
            Ok(true) => {}
            Err(error) if error.kind() == Kind::Stalled => return Ok(false),
            ended => return ended.map(|_| true),
        }
    }
    Ok(true)
}

/// Whether a part of a message has come, or the device does not tell.
fn may_have_heard(side: &LocalEndpoint, client: &Connection) -> bool {
    let expected = side.queues.expected_psns().into_iter();
    let first = client.remote.records[..client.paired].iter().map(|record| record.psn);
    expected.take(client.paired).ne(first)
}
