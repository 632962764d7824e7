//! The plain pingpong that two sides' settings call for.

use super::{Connection, FailedRun, LocalEndpoint, Observer, versions, with_events};
use crate::diagnosis::{Diagnosis, Error, Finding, Kind, Result, Setting, Side};
use crate::peer::{Message, Record};
use crate::run::{Check, Driver, Gaps, Payload, Pingpong, QpIndex, Role, Supervisor, Workload};
use crate::settings::Settings;
use crate::stall_limit::StallLimit;
use crate::verbs::Queues;
use std::time::Duration;

/// A pingpong whose receives are posted on both sides. It can run any number of times.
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

/// Returns a record for the gaps between receives, if those queues have timestamps.
pub fn gaps(queues: &Queues) -> Result<Option<Gaps>> {
    if !queues.shape().timestamps {
        return Ok(None);
    }
    Ok(Some(Gaps::new(queues.regions().adapter().capabilities()?.timestamp_mask)))
}

impl Prepared {
    pub fn new(
        endpoint: &mut LocalEndpoint,
        mut connection: Connection,
        observer: &mut dyn Observer,
    ) -> Result<Self> {
        let settings = endpoint.settings;
        let outstanding = u64::from(settings.size) * u64::from(settings.qps);
        let limit = endpoint.local.stall_limit.for_bytes(outstanding);
        let check = agree_on_check(&settings, &connection)
            .map_err(|error| connection.explain_together(error))?;
        let pingpong = post_receives(endpoint, &connection, check, observer)
            .map_err(|error| connection.explain_together(error))?;
        if let Some(channel) = &mut connection.channel {
            channel.barrier(limit).map_err(|error| channel.explain_together(error))?;
        }
        Ok(Self { connection, pingpong, limit, checked: check != Check::Nothing })
    }

    pub fn is_checked(&self) -> bool {
        self.checked
    }

    pub fn run(
        &mut self,
        endpoint: &mut LocalEndpoint,
        exchanges: u64,
        supervisor: Option<&mut dyn Supervisor>,
    ) -> Result<Outcome> {
        let other_count = self.swap_counts(exchanges)?;
        let Self { connection, pingpong, limit, .. } = self;
        let suspects = suspects(&endpoint.settings, connection.peer_settings());

        pingpong.extend(exchanges);
        let searched = versions::find(endpoint, connection, pingpong);
        let control = connection.channel.as_mut().map(|channel| &mut channel.control);
        let mut driver = Driver::new(control, *limit);
        driver.supervisor = supervisor.map(|supervisor| supervisor as _);
        if !suspects.is_empty() {
            driver.shorten_stall_limit();
        }
        let ran = searched.and_then(|note| {
            pingpong.run(&mut driver, &mut endpoint.queues)?;
            Ok(note)
        });
        let elapsed = driver.elapsed();

        let notes = match ran {
            Ok(note) => note.into_iter().map(Into::into).collect(),
            Err(error) if elapsed.is_some() => self.excuse_late_failure(error, other_count)?,
            Err(error) => {
                let error = with_events(error, &mut endpoint.queues);
                let failed = FailedRun {
                    endpoint,
                    remote: connection.remote[0],
                    role: connection.run_role(),
                    channel: connection.channel.as_mut(),
                    got: pingpong.workload().progress(),
                };
                return Err(failed.explain(error.because_all(suspects).because_all(other_count)));
            }
        };
        Ok(Outcome {
            elapsed: elapsed.unwrap_or_default(),
            checked: self.checked,
            gaps: self.pingpong.gaps.and_then(Gaps::measured),
            notes,
        })
    }

    /// Tells a peer of ours how many exchanges are to come. Returns a finding if its count differs.
    fn swap_counts(&mut self, exchanges: u64) -> Result<Option<Finding>> {
        let Some(channel) = &mut self.connection.channel else { return Ok(None) };
        channel.send(&Message::Start { exchanges });
        let started = channel.control.expect(self.limit, |message| match message {
            Message::Start { exchanges } => Some(exchanges),
            _ => None,
        });
        let theirs = started.map_err(|error| channel.explain_together(error))?;
        Ok(Finding::differs(Setting::Iterations, exchanges, theirs))
    }

    /// All of this side's messages went and came before the failure, which is a pass to the
    /// originals. Returns the notes for that pass, unless the failure puts it in doubt.
    fn excuse_late_failure(
        &mut self,
        error: Error,
        other_count: Option<Finding>,
    ) -> Result<Vec<Diagnosis>> {
        if self.connection.peer_failure() == Some(Kind::PeerFinished) {
            return Ok(other_count.into_iter().map(Into::into).collect());
        }
        let progress = self.pingpong.workload().progress();
        // -c also vouches for our last message, and only the peer can confirm that one. And what we
        // have received was no answer, if the peer has received nothing.
        if self.checked || progress.received > 0 && has_peer_received_nothing(&error) {
            return Err(self
                .connection
                .explain_together(error.because(Finding::Progress(progress))));
        }
        Ok(error.diagnoses().to_vec())
    }
}

fn agree_on_check(settings: &Settings, connection: &Connection) -> Result<Check> {
    match connection.peer_settings() {
        Some(peer) if peer.check || settings.check => {
            match Finding::differs(Setting::Size, settings.size, peer.size) {
                Some(sizes) => Err(Kind::Mismatch.because(sizes)),
                None => Ok(Check::BothWays),
            }
        }
        None if settings.check && connection.run_role() == Role::Leader => Ok(Check::Echo),
        _ => Ok(Check::Nothing),
    }
}

fn post_receives(
    endpoint: &mut LocalEndpoint,
    connection: &Connection,
    check: Check,
    observer: &mut dyn Observer,
) -> Result<Pingpong> {
    let settings = endpoint.settings;
    let paired = endpoint.paired_qps(&connection.remote);
    let queues = &mut endpoint.queues;
    let payload = Payload::new(queues, settings, connection.run_role(), check, None, None)?;
    if settings.caps().many_qps {
        let peer_qps = Record::count_used(&connection.remote) as u64;
        if let Some(finding) = Finding::differs(Setting::Qps, settings.qps, peer_qps) {
            observer.note(finding.into());
        }
    }
    if let Some(finding) = payload.warning() {
        observer.note(finding.into());
    }
    let qps = QpIndex::new(queues.completion_numbers().take(paired));
    let mut pingpong = Pingpong::new(queues, payload, qps, connection.posted)?;
    pingpong.gaps = gaps(queues)?;
    Ok(pingpong)
}

fn has_peer_received_nothing(error: &Error) -> bool {
    error.diagnoses().iter().any(|diagnosis| {
        diagnosis.side == Side::Remote
            && matches!(diagnosis.finding, Finding::Progress(got) if got.received == 0)
    })
}

/// Returns the differences that should keep a run from working. It is tried all the same: some
/// devices tolerate them, and the others give the status line that scripts look for.
fn suspects(here: &Settings, peer: Option<Settings>) -> Vec<Finding> {
    let Some(peer) = peer else { return Vec::new() };
    let mut suspects = Vec::new();
    suspects.extend(Finding::differs(Setting::Size, here.size, peer.size));
    let spans_packets =
        here.path_mtu().is_some_and(|mtu| here.size.max(peer.size) > mtu.min(peer.mtu));
    if spans_packets {
        suspects.extend(Finding::differs(Setting::Mtu, here.mtu, peer.mtu));
    }
    suspects
}
