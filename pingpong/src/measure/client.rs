//! The client's side of a measurement. It prints nothing, and installs no signal handler.

use super::path::{self, PathOffer, ServerPort};
use super::paths::PathSurvey;
use super::recorder::Recorder;
use super::runner::TestRunner;
use super::{Limits, LocalPorts, Measurement, Report, TestSpec, plain, sweep};
use crate::causes::flows::LAST_LABEL;
use crate::diagnosis::{End, Error, Finding, Kind, Result};
use crate::endpoint::check_srd_send;
use crate::facts::Named;
use crate::host::Network;
use crate::peer::{Message, Peer, Wire};
use crate::run::{Role, Supervisor};
use crate::session::handshake::{self, Purpose, Server};
use crate::session::{Channel, Connection, LocalEndpoint};
use crate::settings::{Op, Protocol, Settings};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

/// A test, with what concerns only the client that asks for it.
#[derive(Clone)]
pub struct Request {
    pub host: String,
    pub server_port: Option<ServerPort>,
    pub spec: TestSpec,
    /// No `-q` was given, so a stream gets as many QPs as the ports need.
    pub chooses_qps: bool,
    /// How often to report the figures of a trial that is still running.
    pub interval: Option<Duration>,
    pub limits: Limits,
    /// Whether to try the paths between the two ports, in place of a measurement.
    pub tries_paths: bool,
}

impl Request {
    /// Asks for only the rows of `spec`.
    pub fn new(host: &str, spec: TestSpec) -> Self {
        Self {
            host: host.into(),
            server_port: None,
            spec,
            chooses_qps: false,
            interval: None,
            limits: Limits::default(),
            tries_paths: false,
        }
    }
}

/// Setting `cancel` ends the measurement early, with the figures so far.
pub fn measure(
    ports: LocalPorts,
    request: &Request,
    cancel: &AtomicBool,
    report: &mut impl Report,
) -> Measurement {
    let mut recorder = Recorder::new(cancel, report);
    recorder.limits = request.limits;
    recorder.interval = request.interval;
    let verdict = call_and_lead(ports, request, &mut recorder);
    recorder.conclude(verdict)
}

fn call_and_lead(
    ports: LocalPorts,
    request: &Request,
    recorder: &mut Recorder<impl Report>,
) -> Result<()> {
    request.spec.validate(Protocol::InfiniBand)?;
    let (mut endpoint, wire) = open_and_dial(ports, request, recorder)?;
    let server = handshake::call(&mut endpoint, wire, Purpose::Measurement, recorder.report)
        .map_err(suggest_upgrade)?;
    recorder.report.connected();
    match server {
        Server::Measuring(mut channel) => {
            recorder.set_peer(&channel.peer);
            let led = endpoint.close().and_then(|()| lead(ports, request, &mut channel, recorder));
            // The server ends as the client does, since it receives one of these two messages.
            led.map_err(|error| channel.explain_together(error))?;
            channel.send(&Message::Bye {});
            Ok(())
        }
        Server::Plain(server) => lead_plain(ports, request, endpoint, server, recorder),
    }
}

/// The handshake needs the QPs of a plain pingpong, since the server may be an original. They are
/// created first, so that what this host lacks is found before the server is disturbed.
fn open_and_dial(
    ports: LocalPorts,
    request: &Request,
    recorder: &mut Recorder<impl Report>,
) -> Result<(LocalEndpoint, Wire)> {
    let spec = &request.spec;
    // A reliable message may be longer than any that the transport has.
    let size = if spec.segment.is_some() { 1 } else { spec.largest() };
    let settings = Settings { size, ..spec.settings };
    let mut endpoint = ports.open_any(settings)?;
    if spec.op == Op::Send && settings.caps().has_longer_writes_than_sends() {
        check_srd_send(endpoint.queues.regions().adapter(), endpoint.local.ib_port, size)?;
    }
    recorder.set_port(&endpoint.port.end(), &settings);
    let wire = endpoint.dial(&request.host, recorder.report)?;
    recorder.set_peer_address(wire.peer_address());

    // Only the call shows which port leads to the server.
    let end = ports.best_for_plain_peer(&settings, wire.local_address(), None);
    if end != (End { gid_index: None, ..endpoint.port.end() }) {
        endpoint.close()?;
        recorder.set_port(&end, &settings);
        endpoint = ports.open(&end, settings)?;
    }
    Ok((endpoint, wire))
}

/// An earlier release's `serve` hangs up on a client that it does not know.
fn suggest_upgrade(error: Error) -> Error {
    if error.has(&Finding::ExchangeEnded) {
        error.because(Finding::MaybeEarlierServer)
    } else {
        error
    }
}

fn lead(
    ports: LocalPorts,
    request: &Request,
    channel: &mut Channel,
    recorder: &mut Recorder<impl Report>,
) -> Result<()> {
    let local = ports.local;
    let mut spec = request.spec.clone();
    spec.settings.check |= channel.peer.settings.check;

    let network = Network::read();
    let offer = PathOffer {
        server_port: request.server_port.as_ref(),
        ..ports.offer(&spec.settings, &network, channel.local.tcp)
    };
    let path = path::negotiate(channel, offer, local.stall_limit)?;
    path.fit(&mut spec);
    if request.chooses_qps {
        spec = spec.spread_over(path.qps_to_fill(), path.protocol);
    }
    let first_label = fastrand::u16(..LAST_LABEL);
    channel.send(&if request.tries_paths {
        Message::ProbeFlows { first: first_label }
    } else {
        Message::Test(serde_json::json!(spec))
    });

    if let Some(finding) = path.different_mtus() {
        recorder.note(finding);
    }
    let has_chosen_a_port = ports.named() == Some(Named::One) || request.server_port.is_some();
    match path.detour() {
        Some(finding) if has_chosen_a_port => recorder.note(finding),
        Some(finding) => recorder.note_detour(finding)?,
        None => {}
    }
    if let (false, Some(finding)) = (has_chosen_a_port, path.off_the_rails(&request.host)) {
        recorder.note_detour(finding)?;
    }
    if let Some(finding) = path.missing_mate(request.server_port.is_some()) {
        recorder.note_detour(finding)?;
    }

    let adapter = ports.adapter_of(path.local_end())?;
    if request.tries_paths {
        channel.probes_failures = false;
        let survey = PathSurvey {
            path: &path,
            adapter: &adapter,
            settings: spec.settings,
            first_label,
            limit: local.stall_limit,
        };
        return survey.judge(&survey.run(channel)?, recorder);
    }
    let mut runner = TestRunner::new(channel, path, adapter, local);
    sweep::run(&mut runner, &spec, Role::Leader, None, recorder)?;
    check_limits(recorder, &spec, runner.channel.control.asks_to_stop())
}

fn lead_plain(
    ports: LocalPorts,
    request: &Request,
    endpoint: LocalEndpoint,
    mut server: Connection,
    recorder: &mut Recorder<impl Report>,
) -> Result<()> {
    let beyond_plain =
        if request.tries_paths { Some("--paths") } else { request.spec.beyond_plain() };
    let refusal = match (&request.server_port, beyond_plain) {
        (Some(_), _) => Finding::ServerCannotChoose,
        (None, Some(_)) if server.left_early() => {
            return Err(Kind::PeerLeft.because(Finding::PeerLeftEarly));
        }
        (None, Some(option)) => Finding::PlainServer { option: option.into() },
        (None, None) => {
            plain::run(ports, endpoint, server, request.spec.warmup.unwrap_or(0), recorder)?;
            return check_limits(recorder, &request.spec, false);
        }
    };
    if let Some(channel) = &server.channel {
        recorder.set_peer(&channel.peer);
    }
    Err(server.explain_together(Kind::Mismatch.because(refusal)))
}

/// A health check does not pass on only a part of what was asked.
fn check_limits(
    recorder: &mut Recorder<impl Report>,
    spec: &TestSpec,
    stopped_by_server: bool,
) -> Result<()> {
    let mut findings = recorder.limits.breaches(&recorder.rows, spec.largest());
    match (recorder.limits.is_health_check(), stopped_by_server) {
        (true, true) => findings.push(Finding::CutShort),
        (true, false) if recorder.has_cancelled() => findings.push(Finding::Interrupted),
        (false, true) => recorder.note(Finding::CutShort),
        _ => {}
    }
    if findings.is_empty() { Ok(()) } else { Err(Error::new(Kind::Limit).because_all(findings)) }
}
