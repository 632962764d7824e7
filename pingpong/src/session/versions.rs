//! Finding the version of RoCE that an original client speaks.
//!
//! Its address does not tell: a link-local GID is at index 0 as v1 and at 1 as v2, and people type
//! both. But an RC client resends for half a second, so a server that hears nothing can try the other.

use super::{Connection, Opened};
use crate::diagnosis::{Finding, Kind, Result};
use crate::peer::Control;
use crate::run::{Driver, Pingpong, Role, Workload};
use crate::stall_limit::StallLimit;
use crate::verbs::{Link, Poller};
use std::time::Duration;

const TURN: Duration = Duration::from_millis(200);
/// Even, so that it ends with its first choice.
const SWITCHES: u32 = 6;

/// Runs until the first completion, where there is a doubt. Returns a note if the version has changed.
pub(super) fn find(
    side: &mut Opened,
    client: &mut Connection,
    pingpong: &mut Pingpong,
) -> Result<Option<Finding>> {
    let unknown =
        client.role == Role::Server && client.control.is_none() && side.config.gid_index.is_none();
    let can_try =
        side.config.settings.service().resends() && client.remote[0].gid.is_unicast_link_local();
    let mut changed = None;
    for _ in (0..SWITCHES).take_while(|_| unknown && can_try) {
        // The client's clock is running, so nothing comes before listening.
        if hears(side, client, pingpong)? {
            break;
        }
        let Some(other) = side.port.other_version() else { break };
        side.port.adopt(&other);
        if side.queues.disconnect()? {
            side.queues.receive_unread(0, side.config.settings.rx_depth)?;
        }
        side.connect(client)?;
        changed = changed.xor(Some(Finding::FoundVersion { entry: other }));
    }
    Ok(changed)
}

/// Within one turn. Where the device does not tell whether a part of a message has come, it may have.
fn hears(side: &mut Opened, client: &Connection, pingpong: &mut Pingpong) -> Result<bool> {
    let limit = StallLimit::default().map(|_| TURN);
    let (mut driver, mut workload) =
        (Driver::new(None::<&mut Control>, limit), pingpong.workload());
    while workload.activity() == 0 {
        match driver.turn(&mut workload, &mut side.queues) {
            Ok(true) => {}
            Err(error) if error.kind() == Kind::Stalled => {
                let expected = side.queues.sequence_numbers().into_iter().step_by(2);
                let first = client.remote[..client.paired].iter().map(|record| record.psn);
                return Ok(expected.take(client.paired).ne(first));
            }
            ended => return ended.map(|_| true),
        }
    }
    Ok(true)
}
