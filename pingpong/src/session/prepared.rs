//! The pingpong that two sides' settings call for.

use super::{Connection, LocalEndpoint, Observer, explain, versions, with_events};
use crate::diagnosis::{Diagnosis, Error, Finding, Kind, Result, Setting, Side};
use crate::peer::{Message, Record};
use crate::run::{Check, Driver, Gaps, Payload, Pingpong, QpIndex, Role, Supervisor, Workload};
use crate::settings::Settings;
use crate::stall_limit::StallLimit;
use crate::verbs::Queues;
use std::time::Duration;

/// It can run any number of times.
pub struct Prepared {
    pub connection: Connection,
    pub(crate) pingpong: Pingpong,
    limit: StallLimit,
    checked: bool,
}

#[derive(Default)]
pub struct Outcome {
    pub elapsed: Duration,
    /// Whether every byte that arrived was verified.
    pub checked: bool,
    pub gaps: Option<Gaps>,
    pub notes: Vec<Diagnosis>,
}

/// For a pingpong on those queues.
pub fn gaps(queues: &Queues) -> Result<Option<Gaps>> {
    let has = queues.shape().timestamps.then(|| queues.regions().adapter().capabilities());
    Ok(has.transpose()?.map(|has| Gaps::new(has.timestamp_mask)))
}

impl Prepared {
    pub fn new(
        side: &mut LocalEndpoint,
        mut connection: Connection,
        observer: &mut dyn Observer,
    ) -> Result<Self> {
        let (settings, role) = (side.config.settings, connection.role);
        let limit =
            side.config.stall_limit.for_bytes(u64::from(settings.size) * u64::from(settings.qps));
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
            let peer_qps = Record::count_used(&connection.remote.records) as u64;
            let qps = Finding::differs(Setting::Qps, settings.qps, peer_qps)
                .filter(|_| connection.remote.records.len() > 1);
            let payload = Payload::new(&mut side.queues, settings, role, check, None, None)?;
            for finding in [qps, payload.warning()].into_iter().flatten() {
                observer.note(finding.into());
            }
            let qps = QpIndex::new(side.queues.completion_numbers().take(connection.paired));
            let mut pingpong = Pingpong::new(&mut side.queues, payload, qps, connection.posted)?;
            pingpong.gaps = gaps(&side.queues)?;
            connection.barrier(limit).map(|()| (pingpong, check != Check::Nothing))
        };
        let (pingpong, checked) = prepare().map_err(|error| connection.share(error))?;
        Ok(Self { connection, pingpong, limit, checked })
    }

    pub fn is_checked(&self) -> bool {
        self.checked
    }

    pub fn run(
        &mut self,
        side: &mut LocalEndpoint,
        exchanges: u64,
        supervisor: Option<&mut dyn Supervisor>,
    ) -> Result<Outcome> {
        let Self { connection, pingpong, limit, checked } = self;
        connection.send(&Message::Start { exchanges });
        let started = connection.expect(*limit, |message| match message {
            Message::Start { exchanges } => Some(exchanges),
            _ => None,
        });
        let theirs = started.map_err(|error| connection.share(error))?.unwrap_or(exchanges);
        let other_count = Finding::differs(Setting::Iterations, exchanges, theirs);
        let suspects = suspects(&side.config.settings, connection.peer_settings());

        pingpong.extend(exchanges);
        let switched = versions::find(side, connection, pingpong);
        let mut driver = Driver::new(connection.control.as_mut(), *limit);
        driver.supervisor = supervisor.map(|supervisor| supervisor as _);
        if !suspects.is_empty() {
            driver.doubt();
        }
        let ran =
            switched.and_then(|note| pingpong.run(&mut driver, &mut side.queues).map(|()| note));
        let elapsed = driver.elapsed();
        let progress = pingpong.workload().progress();
        let notes = match ran {
            Ok(note) => Vec::from_iter(note.map(Into::into)),
            Err(error) if elapsed.is_none() => {
                let error = with_events(error, &mut side.queues);
                let error = error.because_all(suspects).because_all(other_count);
                return Err(explain(error, side, connection, progress));
            }
            // All our own messages went and came, which is a pass to the originals. But -c also
            // vouches for the last of them, and only the peer can confirm that one.
            Err(_) if connection.peer_failure() == Some(Kind::PeerFinished) => {
                Vec::from_iter(other_count.map(Into::into))
            }
            // Nor can they have reached a peer that has received none.
            Err(error)
                if *checked || progress.received > 0 && has_peer_received_nothing(&error) =>
            {
                return Err(connection.share(error.because(Finding::Progress(progress))));
            }
            Err(error) => error.diagnoses().to_vec(),
        };
        let (elapsed, gaps) = (elapsed.unwrap_or_default(), pingpong.gaps.and_then(Gaps::measured));
        Ok(Outcome { elapsed, checked: *checked, gaps, notes })
    }
}

fn has_peer_received_nothing(error: &Error) -> bool {
    error.diagnoses().iter().any(|one| {
        one.side == Side::Remote
            && matches!(one.finding, Finding::Progress(got) if got.received == 0)
    })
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
