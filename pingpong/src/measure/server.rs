//! The server's side of a measurement. It prints nothing, and installs no signal handler.

use super::path;
use super::paths::{self, PathSurvey};
use super::recorder::Recorder;
use super::runner::TestRunner;
use super::sweep::{self, SweepEnd};
use super::{LocalPorts, Measurement, MemoryBudget, Report, TestSpec, plain};
use crate::diagnosis::{Diagnosis, End, Error, Finding, Flaw, Kind, Result};
use crate::host::{self, Network};
use crate::peer::{Caller, Listener, Message, Record};
use crate::run::Role;
use crate::session::{self, Channel, Observer, handshake};
use crate::settings::{LocalOptions, Memory, Settings};
use std::sync::atomic::AtomicBool;

/// Listens, once some port has shown that it can run these settings.
pub fn listen(
    ports: LocalPorts,
    settings: Settings,
    observer: &mut dyn Observer,
) -> Result<Listener> {
    let endpoint = ports.open_any(settings)?;
    let listener = endpoint.listen(observer)?;
    endpoint.close()?;
    Ok(listener)
}

/// Serves one client of the transport in `settings`. Setting `cancel` asks that client to stop.
pub fn follow(
    ports: LocalPorts,
    settings: Settings,
    caller: Caller,
    cancel: &AtomicBool,
    report: &mut impl Report,
) -> Measurement {
    let mut recorder = Recorder::new(cancel, report);
    recorder.set_peer_address(caller.wire.peer_address());
    let first = caller.records[0];
    let end = ports.best_for_plain_peer(&settings, caller.wire.local_address(), Some(&first));
    recorder.set_port(&end, &settings);
    let verdict = if first.asks_to_measure() {
        handshake::accept_measurement(caller, ports.local).and_then(|mut channel| {
            recorder.set_peer(&channel.peer);
            channel.local.end = end;
            follow_test(ports, settings, None, &mut channel, &mut recorder)
                .map_err(|error| channel.explain_together(error))
        })
    } else {
        follow_plain(ports, &end, settings, caller, &mut recorder)
    };
    recorder.conclude(verdict)
}

/// Serves one of the clients of `ibv_pingpong serve`, on whichever transport that client has.
pub fn follow_any(
    local: LocalOptions,
    caller: Caller,
    budget: &MemoryBudget,
    report: &mut impl Report,
) -> Measurement {
    let never = AtomicBool::new(false);
    let mut recorder = Recorder::new(&never, report);
    recorder.set_peer_address(caller.wire.peer_address());
    let first = caller.records[0];
    let verdict = handshake::accept_measurement(caller, &local).and_then(|mut channel| {
        open_and_follow(local, &first, budget, &mut channel, &mut recorder)
            .map_err(|error| channel.explain_together(error))
    });
    recorder.conclude(verdict)
}

/// A client learns nothing of the devices that `-d` or `--exclude` leaves out.
fn open_and_follow(
    mut local: LocalOptions,
    client: &Record,
    budget: &MemoryBudget,
    channel: &mut Channel,
    recorder: &mut Recorder<impl Report>,
) -> Result<()> {
    recorder.set_peer(&channel.peer);
    if local.names_devices() || !local.choice.excluded.is_empty() {
        channel.bounds.only_ports = Some(Vec::new());
    }
    if !channel.peer.measures {
        return Err(Kind::Mismatch.because(Finding::ClientCannotChoose));
    }
    let mut settings = Settings::new(channel.peer.settings.transport);
    if local.gpu.is_some() {
        settings.memory = Memory::Gpu;
    }
    let is_offered = |one: &Diagnosis| !matches!(one.finding, Finding::OtherDevices { .. });
    let adapters = host::open_choices(&mut local).map_err(|error| error.retaining(is_offered))?;
    let ports = LocalPorts { adapters: &adapters, local: &local };
    if let Some(offered) = &mut channel.bounds.only_ports {
        *offered = ports.usable(&settings, &Network::read());
    }
    channel.local.end = ports.best_for_plain_peer(&settings, channel.local.tcp, Some(client));
    follow_test(ports, settings, Some(budget), channel, recorder)
}

/// `own` are the settings of the server's own options.
fn follow_test(
    ports: LocalPorts,
    own: Settings,
    budget: Option<&MemoryBudget>,
    channel: &mut Channel,
    recorder: &mut Recorder<impl Report>,
) -> Result<()> {
    let local = ports.local;
    channel.local.settings = own;
    channel.send(&Message::Hello(session::hello(&channel.local)));
    channel.check_transport()?;
    recorder.report.connected();

    let network = Network::read();
    let offer = ports.offer(&own, &network, channel.local.tcp);
    let path = path::negotiate(channel, offer, local.stall_limit)?;
    let adapter = ports.adapter_of(path.local_end())?;
    match channel.control.expect(local.stall_limit, Some)? {
        Message::Test(json) => {
            let mut spec = read_spec(json, &own)?;
            path.fit(&mut spec);
            let mut runner = TestRunner::new(channel, path, adapter, local);
            if sweep::run(&mut runner, &spec, Role::Follower, budget, recorder)? == SweepEnd::Bye {
                return Ok(());
            }
        }
        Message::ProbeFlows { first } => {
            let _reservation =
                budget.map(|budget| budget.reserve(paths::MEMORY_BYTES)).transpose()?;
            channel.probes_failures = false;
            let settings = with_own_partition(channel.peer.settings, &own);
            settings.validate()?;
            let limit = local.stall_limit;
            PathSurvey { path: &path, adapter: &adapter, settings, first_label: first, limit }
                .run(channel)?;
        }
        _ => return Err(Error::bad_message(Flaw::OutOfTurn)),
    }
    // If the figures have missed a limit, the client sends its failure in place of this.
    let is_bye = |message| matches!(message, Message::Bye {}).then_some(());
    channel.control.expect(local.stall_limit, is_bye)
}

/// Returns the client's spec, with what the server's `own` options add to it.
fn read_spec(json: serde_json::Value, own: &Settings) -> Result<TestSpec> {
    let mut spec = TestSpec::from_json(json)?;
    if spec.settings.transport != own.transport {
        return Err(Error::bad_message(Flaw::BadValue));
    }
    if own.memory == Memory::Gpu {
        spec.follower_memory = Memory::Gpu;
    }
    spec.settings.check |= own.check;
    spec.settings.events |= own.events;
    spec.settings = with_own_partition(spec.settings, own);
    Ok(spec)
}

/// Partition tables differ from host to host, so an index that the server was given stands.
fn with_own_partition(clients: Settings, own: &Settings) -> Settings {
    match own.pkey_index {
        0 => clients,
        pkey_index => Settings { pkey_index, ..clients },
    }
}

fn follow_plain(
    ports: LocalPorts,
    end: &End,
    settings: Settings,
    caller: Caller,
    recorder: &mut Recorder<impl Report>,
) -> Result<()> {
    let mut endpoint = ports.open(end, settings)?;
    if caller.records[0].is_of_earlier_release() {
        recorder.note(Finding::EarlierClient);
    }
    let client = handshake::accept_pingpong(&mut endpoint, caller, recorder.report)?;
    plain::run(ports, endpoint, client, 0, recorder)
}
