//! A server and its client in this process.

use crate::diagnosis::Result;
use crate::host;
use crate::measure::{self, LocalPorts, Request, TestSpec};
use crate::session::{Connection, LocalEndpoint, Prepared, handshake};
use crate::settings::{LocalOptions, Settings};
use std::sync::atomic::AtomicBool;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

const SERVER: &str = "127.0.0.1";
/// How long the server may take to end, once the client has.
const SERVER_LIMIT: Duration = Duration::from_secs(30);
static NEVER: AtomicBool = AtomicBool::new(false);

/// A server sends its TCP port on the channel once it listens.
type RunServer = fn(LocalOptions, Settings, mpsc::Sender<u16>) -> Result<()>;
type RunClient = fn(LocalOptions, Settings) -> Result<()>;

/// Runs a pingpong as the drop-ins do.
pub fn pingpong(local: LocalOptions, settings: Settings) -> Result<()> {
    run_both(local, settings, pingpong_server, pingpong_client)
}

/// Runs a pingpong as `ibv_pingpong` does, for what the originals' exchange cannot connect.
pub fn measurement(local: LocalOptions, settings: Settings) -> Result<()> {
    run_both(local, settings, measuring_server, measuring_client)
}

fn run_both(
    local: LocalOptions,
    settings: Settings,
    server: RunServer,
    client: RunClient,
) -> Result<()> {
    let (port_sender, port) = mpsc::channel();
    let (outcome_sender, outcome) = mpsc::channel();
    let servers_options = local.clone();
    // The thread is not joined: if the client fails before it calls, the server waits for ever.
    thread::spawn(move || outcome_sender.send(server(servers_options, settings, port_sender)));
    let limit = local.stall_limit.map(|_| SERVER_LIMIT);
    if let Ok(tcp_port) = port.recv() {
        client(LocalOptions { tcp_port, ..local }, settings)?;
    }
    outcome.recv_timeout(SERVER_LIMIT).unwrap_or_else(|_| Err(limit.error()))
}

fn pingpong_server(local: LocalOptions, settings: Settings, port: mpsc::Sender<u16>) -> Result<()> {
    let mut endpoint = LocalEndpoint::open(local, settings)?;
    let listener = endpoint.listen(&mut ())?;
    let _ = port.send(listener.port());
    let client = handshake::accept_one_pingpong(&mut endpoint, listener, &mut ())?;
    run_pingpong(endpoint, client)
}

fn pingpong_client(local: LocalOptions, settings: Settings) -> Result<()> {
    let mut endpoint = LocalEndpoint::open(local, settings)?;
    let server = handshake::call_for_pingpong(&mut endpoint, SERVER, &mut ())?;
    run_pingpong(endpoint, server)
}

fn run_pingpong(mut endpoint: LocalEndpoint, peer: Connection) -> Result<()> {
    let exchanges = endpoint.settings.iterations.into();
    Prepared::new(&mut endpoint, peer, &mut ())?.run(&mut endpoint, exchanges, None)?;
    endpoint.close()
}

fn measuring_server(
    mut local: LocalOptions,
    settings: Settings,
    port: mpsc::Sender<u16>,
) -> Result<()> {
    let adapters = host::open_choices(&mut local)?;
    let ports = LocalPorts { adapters: &adapters, local: &local };
    let mut listener = measure::listen(ports, settings, &mut ())?;
    let _ = port.send(listener.port());
    let caller = handshake::await_caller(&mut listener, &local, &settings, &mut ())?;
    measure::follow(ports, settings, caller, &NEVER, &mut ()).verdict
}

fn measuring_client(mut local: LocalOptions, settings: Settings) -> Result<()> {
    let adapters = host::open_choices(&mut local)?;
    let ports = LocalPorts { adapters: &adapters, local: &local };
    let spec = TestSpec { warmup: Some(0), ..TestSpec::pingpong(settings) };
    measure::measure(ports, &Request::new(SERVER, spec), &NEVER, &mut ()).verdict
}
