//! Before a plan, the client proves its RDMA address, so that no server can be aimed at a third host.

use super::stage::{Finished, Stage};
use super::trial::Trial;
use super::{Plan, Via};
use crate::diagnosis::{Error, Flaw, Result};
use crate::os;
use crate::peer::Record;
use crate::run::knock::{self, Doorkeeper, Knocker};
use crate::run::{Delay, Role};
use crate::session::Connection;
use crate::settings::{Config, Op, Settings, Tuning};
use crate::verbs::{Adapter, Link, Poller, Shape};
use std::num::NonZeroU32;

/// It takes the run's own transport and path, so on a dead link it fails as the run would have.
/// Returns also how long the client had to wait for the link.
pub fn run(
    adapter: &Adapter,
    run: &Config,
    via: Via,
    peer: &mut Connection,
) -> Result<(Finished, Delay)> {
    let settings = Settings {
        size: 1,
        qps: 1,
        rx_depth: knock::RECEIVES,
        events: true,
        check: false,
        features: Default::default(),
        tuning: Tuning { inline: None, hugepages: false, ..run.settings.tuning },
        ..run.settings
    };
    let config = Config { settings, ..run.clone() };
    let plan = Plan { via, ..Plan::new(Op::Send, settings.size, 1) };
    let trial = Trial::new(&config, &plan, settings.size, peer.role);
    if peer.role == Role::Server {
        if !peer.recv_addresses(trial.limit)? {
            return Err(Error::bad_message(Flaw::OutOfTurn));
        } else if peer.remote.records.iter().any(Record::names_a_group) {
            return Err(Error::bad_message(Flaw::BadValue));
        }
    }
    let shape = Shape { immediates: true, ..trial.shape(peer.role) };
    let (mut side, _, managed) = trial.connect(adapter, shape, peer)?;
    // A failure is explained for the run that was asked for.
    peer.own.settings = run.settings;
    let psns_before = side.queues.expected_psns();
    let mut stage =
        Stage { side: &mut side, peer, supervisor: &mut (), limit: trial.limit, each_way: 1 };
    let link = &mut stage.side.queues;
    let (finished, delay) = if stage.peer.role == Role::Client {
        let mut knocker = Knocker::new(link, &settings)?;
        let finished = stage.drive(&mut knocker)?;
        let arrived = finished.flows.forward.follower.received;
        (finished, knocker.delay(stage.side.queues.now(), arrived))
    } else {
        let number = NonZeroU32::new(u32::from_ne_bytes(os::random_bytes()));
        let mut doorkeeper = Doorkeeper::new(link, &settings, number.unwrap_or(NonZeroU32::MIN))?;
        (stage.drive(&mut doorkeeper)?, Delay::default())
    };
    if finished.failure.is_none() {
        // rdma_cm does not go by the records.
        peer.proven = (via == Via::Verbs).then_some(finished.remote);
        peer.sees_packets = side.queues.expected_psns() != psns_before;
        trial.hang_up(side, managed, peer)?;
    }
    Ok((finished, delay))
}
