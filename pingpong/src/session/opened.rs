//! One side of a pingpong from start to end: open, meet the peer, run, close.

use super::connection::{Connection, Offer};
use super::postmortem;
use crate::diagnosis::{Diagnosis, Finding, Kind, Result, Setting};
use crate::endpoint::{Endpoint, pingpong_shape};
use crate::os;
use crate::peer::Message;
use crate::peer::{Caller, Listener, Record};
use crate::run::{self, Check, Driver, Link, Payload, Supervisor, Workload, first_payload};
use crate::run::{Gaps, Role};
use crate::settings::{Config, Transport};
use std::time::Duration;

/// Hears what a session has to show along the way.
pub trait Observer {
    fn local(&mut self, _records: &[Record]) {}
    fn remote(&mut self, _records: &[Record]) {}
    fn note(&mut self, _diagnosis: Diagnosis) {}
}

/// For callers that show nothing.
pub struct Unobserved;

impl Observer for Unobserved {}

/// Keeps the notes for later.
impl Observer for Vec<Diagnosis> {
    fn note(&mut self, diagnosis: Diagnosis) {
        self.push(diagnosis);
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pub elapsed: Duration,
    /// Whether every byte that arrived was verified.
    pub checked: bool,
    pub gaps: Option<Gaps>,
}

/// An endpoint that has yet to meet its peer.
pub struct Opened {
    pub endpoint: Endpoint,
}

impl Opened {
    pub fn new(config: Config) -> Result<Self> {
        let shape = pingpong_shape(&config);
        Ok(Self { endpoint: Endpoint::open(config, shape)? })
    }

    /// Listens, and only then shows the local addresses: scripts start the client on seeing them.
    pub fn listen(&self, observer: &mut dyn Observer) -> Result<Listener> {
        let listener = Listener::bind(self.endpoint.config.bind, self.endpoint.config.tcp_port);
        if let (Ok(listener), 0) = (&listener, self.endpoint.config.tcp_port) {
            observer.note(Finding::ListeningOn { port: listener.port() }.into());
        }
        observer.local(&self.endpoint.records());
        self.endpoint.warnings().for_each(|finding| observer.note(finding.into()));
        listener
    }

    /// Serves one client if there is no `host`, and otherwise calls it.
    pub fn connect(
        &mut self,
        host: Option<&str>,
        offer: Offer,
        observer: &mut dyn Observer,
    ) -> Result<Connection> {
        match host {
            Some(host) => Connection::call(&mut self.endpoint, host, offer, observer),
            None => self.serve(self.listen(observer)?, offer, observer),
        }
    }

    /// Serves one client, and stops listening as soon as it has called.
    pub fn serve(
        &mut self,
        listener: Listener,
        offer: Offer,
        observer: &mut dyn Observer,
    ) -> Result<Connection> {
        let caller = self.await_caller(&listener, observer)?;
        drop(listener);
        Connection::serve(&mut self.endpoint, caller, offer, observer)
    }

    pub fn await_caller(&self, listener: &Listener, observer: &mut dyn Observer) -> Result<Caller> {
        listener.wait(
            self.endpoint.transport().dialect(),
            self.endpoint.config.stall_limit,
            &mut |finding| observer.note(finding.into()),
        )
    }

    /// Makes ready the pingpong that the two sides' settings call for.
    pub fn prepare(
        &mut self,
        connection: &mut Connection,
        observer: &mut dyn Observer,
    ) -> Result<Pingpong> {
        let prepared = self.try_prepare(connection, observer);
        prepared.map_err(|error| connection.share(error))
    }

    fn try_prepare(
        &mut self,
        connection: &mut Connection,
        observer: &mut dyn Observer,
    ) -> Result<Pingpong> {
        let (endpoint, role) = (&mut self.endpoint, connection.role);
        let settings = endpoint.config.settings;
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
        if settings.transport == Transport::Srq {
            let peer_qps =
                connection.remote.iter().take_while(|record| **record != Record::UNUSED).count();
            Finding::differs(Setting::Qps, settings.qps, peer_qps as u64)
                .into_iter()
                .for_each(|finding| observer.note(finding.into()));
        }
        let payload = Payload::new(endpoint, settings, role, check, None)?;
        if let Some(warning) = payload.warning() {
            observer.note(warning.into());
        }
        let engine = pingpong(endpoint, payload, connection.paired, connection.posted)?;
        if let Some(control) = &mut connection.control {
            control.barrier(run_limit(endpoint))?;
        }
        Ok(Pingpong { engine, checked: check != Check::Nothing })
    }

    /// The originals' `-c`, for a server whose client sends no pattern: the pages whose first
    /// byte is not zero.
    pub fn pages_not_zeroed(&mut self) -> Result<Vec<usize>> {
        let endpoint = &mut self.endpoint;
        let span = first_payload(&endpoint.config.settings);
        let pages = endpoint.verbs.read(span).map(|bytes| {
            let first_bytes = bytes.iter().step_by(os::page_size()).enumerate();
            first_bytes.filter(|(_, byte)| **byte != 0).map(|(page, _)| page).collect()
        });
        pages.map_err(Into::into)
    }
}

pub(crate) fn pingpong(
    endpoint: &mut Endpoint,
    payload: Payload,
    qps: usize,
    posted: u32,
) -> Result<run::Pingpong> {
    let numbers = Vec::from_iter(endpoint.verbs.qp_numbers().take(qps));
    let mut pingpong = run::Pingpong::new(endpoint, payload, &numbers, posted)?;
    if endpoint.config.settings.features.timestamps {
        pingpong.gaps = Some(Gaps::new(endpoint.verbs.context().capabilities()?.timestamp_mask));
    }
    Ok(pingpong)
}

pub(crate) fn run_limit(endpoint: &Endpoint) -> Option<Duration> {
    let settings = &endpoint.config.settings;
    endpoint.config.stall_limit_for(u64::from(settings.size) * u64::from(settings.qps))
}

/// A pingpong that is ready to run, any number of times.
pub struct Pingpong {
    pub(crate) engine: run::Pingpong,
    checked: bool,
}

impl Pingpong {
    pub fn run(
        &mut self,
        endpoint: &mut Endpoint,
        connection: &mut Connection,
        exchanges: u64,
        observer: &mut dyn Observer,
    ) -> Result<Outcome> {
        self.run_paced(endpoint, connection, exchanges, None, observer)
    }

    pub(crate) fn run_paced(
        &mut self,
        endpoint: &mut Endpoint,
        connection: &mut Connection,
        exchanges: u64,
        supervisor: Option<Supervisor>,
        observer: &mut dyn Observer,
    ) -> Result<Outcome> {
        let limit = run_limit(endpoint);
        let peer_exchanges =
            connection.start(exchanges, limit).map_err(|error| connection.share(error))?;
        let counts =
            peer_exchanges.and_then(|peer| Finding::differs(Setting::Iterations, exchanges, peer));
        let suspects = postmortem::suspects(endpoint, connection.peer_settings());

        let supervisor =
            supervisor.map(|Supervisor { cancel, progress }| Supervisor { cancel, progress });
        let mut driver =
            Driver::new(connection.control.as_mut(), supervisor, limit, endpoint.now());
        if !suspects.is_empty() {
            driver.doubt();
        }
        self.engine.extend(exchanges);
        let ran = self.engine.run(&mut driver, endpoint);
        let own = self.engine.workload().counts();
        let goal = self.engine.workload().goal();
        let Some(elapsed) = driver.elapsed() else {
            let error = postmortem::with_events(ran.unwrap_err(), endpoint)
                .because_all(suspects)
                .because_all(counts);
            return Err(connection.explain(error, endpoint, own, goal));
        };
        if let Err(error) = ran {
            // All our own messages went and came, which is a pass to the originals. But -c also
            // vouches for the last of them, and only the peer can confirm that one.
            let outlasted = connection
                .control
                .as_ref()
                .is_some_and(|control| control.peer_failure == Some(Kind::PeerFinished));
            if self.checked && !outlasted {
                return Err(connection.share(error.because(Finding::Progress {
                    sent: own.sent,
                    received: own.received,
                    goal,
                })));
            }
            let remarks = if outlasted {
                Vec::from_iter(counts.map(Into::into))
            } else {
                error.diagnoses().to_vec()
            };
            remarks.into_iter().for_each(|finding| observer.note(finding));
        }
        Ok(Outcome { elapsed, checked: self.checked, gaps: self.engine.gaps })
    }
}

impl Connection {
    /// The opening barrier. Returns how many exchanges the peer will make, if it can tell us.
    fn start(&mut self, exchanges: u64, limit: Option<Duration>) -> Result<Option<u64>> {
        let Some(control) = &mut self.control else { return Ok(None) };
        control.send(&Message::Start { exchanges });
        control.expect(limit, |message| {
            if let Message::Start { exchanges } = message { Some(Some(exchanges)) } else { None }
        })
    }
}
