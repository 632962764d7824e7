//! A server and its client in this process.

use crate::diagnosis::Result;
use crate::host;
use crate::measure::{self, Choices, Limits, Plan, Request};
use crate::run::Length;
use crate::session::{Connection, LocalEndpoint, Offer, Prepared};
use crate::settings::{Config, Op};
use std::sync::atomic::AtomicBool;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

const SERVER: &str = "127.0.0.1";
static NEVER: AtomicBool = AtomicBool::new(false);

/// The server tells its port once it listens.
type Serve = fn(Config, &dyn Fn(u16)) -> Result<()>;

/// As the drop-ins run.
pub fn exchange(config: Config) -> Result<()> {
    fn play(mut side: LocalEndpoint, connection: Connection) -> Result<()> {
        let exchanges = side.config.settings.iterations.into();
        Prepared::new(&mut side, connection, &mut ())?.run(&mut side, exchanges, None)?;
        side.close()
    }
    let serve: Serve = |config, listening| {
        let mut side = LocalEndpoint::new(config)?;
        let listener = side.listen(&mut ())?;
        listening(listener.port());
        let connection = side.serve_one(listener, &mut ())?;
        play(side, connection)
    };
    both_ends(config, serve, |config| {
        let mut side = LocalEndpoint::new(config)?;
        let connection = side.call(SERVER, Offer::Pingpong, &mut ())?;
        play(side, connection)
    })
}

/// As `ibv_pingpong` runs, for what the originals' exchange cannot connect.
pub fn measure(config: Config) -> Result<()> {
    let serve: Serve = |mut config, listening| {
        let adapters = host::open_choices(&mut config)?;
        let choices = Choices { adapters: &adapters, config: &config };
        let side = choices.open()?;
        let mut listener = side.listen(&mut ())?;
        listening(listener.port());
        let caller = side.await_caller(&mut listener, &mut ())?;
        measure::follow(choices, side, caller, &NEVER, &mut ()).verdict
    };
    both_ends(config, serve, |mut config| {
        let adapters = host::open_choices(&mut config)?;
        let request = Request {
            plan: Plan::new(Op::Send, config.settings.size, 1),
            length: Length::Count(config.settings.iterations.into()),
            warmup: Some(0),
            rate: None,
            interval: None,
            limits: Limits::default(),
            config,
        };
        measure::measure(&adapters, SERVER, &request, &NEVER, &mut ()).verdict
    })
}

fn both_ends(config: Config, serve: Serve, call: fn(Config) -> Result<()>) -> Result<()> {
    let ((tell_port, port), (tell_outcome, outcome)) = (mpsc::channel(), mpsc::channel());
    let server_config = config.clone();
    // Not joined: if the client fails before it calls, the server waits for ever.
    thread::spawn(move || {
        tell_outcome.send(serve(server_config, &move |port| tell_port.send(port).unwrap_or(())))
    });
    if let Ok(tcp_port) = port.recv() {
        call(Config { tcp_port, ..config.clone() })?;
    }
    let limit = Duration::from_secs(30);
    outcome.recv_timeout(limit).unwrap_or_else(|_| Err(config.stall_limit.map(|_| limit).error()))
}
