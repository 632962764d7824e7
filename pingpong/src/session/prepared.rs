//! The pingpong that two sides' settings call for.

use super::connection::Connection;
use super::observer::Observer;
use super::opened::Opened;
use super::postmortem::Postmortem;
use crate::diagnosis::{Diagnosis, Finding, Kind, Result, Setting};
use crate::peer::{Message, Record};
use crate::run::{Check, Driver, Gaps, Link, Payload, Pingpong, Role, Supervisor, Workload};
use crate::settings::Settings;
use crate::verbs::Queues;
use std::time::Duration;

/// It can run any number of times.
pub struct Prepared {
    pub connection: Connection,
    pub(crate) pingpong: Pingpong,
    limit: Option<Duration>,
    checked: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pub elapsed: Duration,
    /// Whether every byte that arrived was verified.
    pub checked: bool,
    pub gaps: Option<Gaps>,
}

/// On the connected QPs.
pub(crate) fn pingpong(
    queues: &mut Queues,
    connection: &Connection,
    payload: Payload,
) -> Result<Pingpong> {
    let numbers = Vec::from_iter(queues.qp_numbers().take(connection.paired));
    let mut pingpong = Pingpong::new(queues, payload, &numbers, connection.posted)?;
    if queues.shape().timestamps {
        pingpong.gaps = Some(Gaps::new(queues.regions().adapter().capabilities()?.timestamp_mask));
    }
    Ok(pingpong)
}

impl Prepared {
    pub fn new(
        side: &mut Opened,
        mut connection: Connection,
        observer: &mut dyn Observer,
    ) -> Result<Self> {
        let (settings, role) = (side.config.settings, connection.role);
        let limit = side.config.stall_limit_for(u64::from(settings.size) * u64::from(settings.qps));
        let mut prepare = || {
            let check = match connection.peer_settings() {
                Some(peer) if peer.check || settings.check => {
                    if let Some(sizes) = Finding::differs(Setting::Size, settings.size, peer.size) {
                        return Err(Kind::Mismatch.because(sizes));
                    }
                    Check::BothWays
                }
                None if settings.check && role == Role::Client => Check::Echo,
                _ => Check::Nothing,
            };
            let peer_qps = Record::count_used(&connection.remote) as u64;
            let qps = Finding::differs(Setting::Qps, settings.qps, peer_qps)
                .filter(|_| connection.remote.len() > 1);
            let payload = Payload::new(&mut side.queues, settings, role, check, None)?;
            qps.into_iter()
                .chain(payload.warning())
                .for_each(|finding| observer.note(finding.into()));
            let pingpong = pingpong(&mut side.queues, &connection, payload)?;
            connection.barrier(limit).map(|()| (pingpong, check != Check::Nothing))
        };
        let (pingpong, checked) = prepare().map_err(|error| connection.share(error))?;
        Ok(Self { connection, pingpong, limit, checked })
    }

    pub fn run(
        &mut self,
        side: &mut Opened,
        exchanges: u64,
        observer: &mut dyn Observer,
    ) -> Result<Outcome> {
        let (outcome, remarks) = self.run_for(side, exchanges, None)?;
        remarks.into_iter().for_each(|diagnosis| observer.note(diagnosis));
        Ok(outcome)
    }

    /// Also returns what is worth a note.
    pub(crate) fn run_for(
        &mut self,
        side: &mut Opened,
        exchanges: u64,
        supervisor: Option<&mut dyn Supervisor>,
    ) -> Result<(Outcome, Vec<Diagnosis>)> {
        let Self { connection, pingpong, limit, checked } = self;
        connection.tell(&Message::Start { exchanges });
        let started = connection.expect(*limit, |message| match message {
            Message::Start { exchanges: theirs } => {
                Some(Finding::differs(Setting::Iterations, exchanges, theirs))
            }
            _ => None,
        });
        let other_count = started.map_err(|error| connection.share(error))?.flatten();
        let suspects = suspects(&side.config.settings, connection.peer_settings());

        let mut driver =
            Driver::new(connection.control.as_mut(), supervisor, *limit, side.queues.now());
        if !suspects.is_empty() {
            driver.doubt();
        }
        pingpong.extend(exchanges);
        let (ran, elapsed) = (pingpong.run(&mut driver, &mut side.queues), driver.elapsed());
        let outcome = Outcome {
            elapsed: elapsed.unwrap_or_default(),
            checked: *checked,
            gaps: pingpong.gaps,
        };
        let Err(error) = ran else { return Ok((outcome, Vec::new())) };

        let workload = pingpong.workload();
        let postmortem = Postmortem::new(workload.counts(), workload.goal());
        if elapsed.is_none() {
            return Err(postmortem.explain(
                error,
                side,
                connection,
                suspects.into_iter().chain(other_count),
            ));
        }
        // All our own messages went and came, which is a pass to the originals. But -c also
        // vouches for the last of them, and only the peer can confirm that one.
        if connection.peer_failure() == Some(Kind::PeerFinished) {
            Ok((outcome, Vec::from_iter(other_count.map(Into::into))))
        } else if *checked {
            Err(connection.share(error.because(postmortem.progress())))
        } else {
            Ok((outcome, error.diagnoses().to_vec()))
        }
    }
}

/// The differences that should keep a run from working. It is tried all the same: some devices
/// tolerate them, and the others give the status line that scripts look for.
fn suspects(here: &Settings, peer: Option<Settings>) -> Vec<Finding> {
    let Some(peer) = peer else { return Vec::new() };
    let spans_packets =
        here.path_mtu().is_some_and(|mtu| here.size.max(peer.size) > mtu.min(peer.mtu));
    let mtus = Finding::differs(Setting::Mtu, here.mtu, peer.mtu).filter(|_| spans_packets);
    Finding::differs(Setting::Size, here.size, peer.size).into_iter().chain(mtus).collect()
}
