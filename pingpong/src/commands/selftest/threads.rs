//! A server and its client in this process.

use crate::diagnosis::Result;
use crate::facts::GpuInUse;
use crate::host;
use crate::measure::{self, LocalPorts, Request, TestSpec};
use crate::session::handshake;
use crate::settings::{LocalOptions, Settings};
use crate::verbs::Adapter;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

const SERVER: &str = "127.0.0.1";
/// How long the server may take to end, once the client has.
const SERVER_LIMIT: Duration = Duration::from_secs(30);
static NEVER: AtomicBool = AtomicBool::new(false);

/// Runs a pingpong as `ibv_pingpong` does, and returns the GPU that has had its buffers.
pub fn run(local: LocalOptions, mut settings: Settings) -> Result<Option<GpuInUse>> {
    // Both ends may share a core, and pollers would then take turns by the time slice.
    let adapters = host::open_choices(&mut local.clone())?;
    settings.events = adapters.iter().all(Adapter::has_completion_events);
    let (port_sender, port) = mpsc::channel();
    let (outcome_sender, outcome) = mpsc::channel();
    let servers_options = local.clone();
    // The thread is not joined: if the client fails before it calls, the server waits for ever.
    thread::spawn(move || outcome_sender.send(server(servers_options, settings, port_sender)));
    let limit = local.stall_limit.map(|_| SERVER_LIMIT);
    let mut gpu = None;
    if let Ok(tcp_port) = port.recv() {
        gpu = client(LocalOptions { tcp_port, ..local }, settings)?;
    }
    outcome.recv_timeout(SERVER_LIMIT).unwrap_or_else(|_| Err(limit.error()))?;
    Ok(gpu)
}

/// Sends its TCP port on the channel once it listens.
fn server(mut local: LocalOptions, settings: Settings, port: mpsc::Sender<u16>) -> Result<()> {
    let adapters = host::open_choices(&mut local)?;
    let ports = LocalPorts { adapters: &adapters, local: &local };
    let mut listener = measure::listen(ports, settings, &mut ())?;
    let _ = port.send(listener.port());
    let caller = handshake::await_caller(&mut listener, &local, &settings, &mut ())?;
    measure::follow(ports, settings, caller, &NEVER, &mut ()).verdict
}

fn client(mut local: LocalOptions, settings: Settings) -> Result<Option<GpuInUse>> {
    let adapters = host::open_choices(&mut local)?;
    let ports = LocalPorts { adapters: &adapters, local: &local };
    let spec = TestSpec { warmup: Some(0), ..TestSpec::pingpong(settings) };
    let mut measurement = measure::measure(ports, &Request::new(SERVER, spec), &NEVER, &mut ());
    measurement.verdict.map(|()| measurement.rows.pop().and_then(|row| row.gpu))
}
