//! `ibv_pingpong selftest`: both ends of every transport on one device.

use super::output::print;
use super::{arguments::parse, sim};
use crate::diagnosis::{PortState, Result};
use crate::host;
use crate::session::{Connection, Offer, Opened, Prepared};
use crate::settings::{Config, Settings, Transport};
use crate::stall_limit::StallLimit;
use getopts::Options;
use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::process::{Command, ExitCode};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

const EXCHANGES: u32 = 200;
/// Set in the process that `-d sim0` becomes.
const RELAUNCHED: &str = "PINGPONG_SELFTEST_ON_SIM";

pub fn main(arguments: &[OsString], sim_library: &[u8]) -> Result<ExitCode> {
    let mut options = Options::new();
    let help = "RDMA device (default: the first); sim0 is the software device";
    options.optmulti("d", "ib-dev", help, "DEV");
    let brief = "Usage: ibv_pingpong selftest [-d DEV]\n\nRuns both ends of every transport on one device, checking every byte.";
    let Some(matches) = parse(options, brief, arguments, 0)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let wanted = matches.opt_strs("ib-dev").pop();
    if wanted.as_deref() == Some("sim0") && std::env::var_os(RELAUNCHED).is_none() {
        let mut again = Command::new("/proc/self/exe");
        return sim::exec(again.arg("selftest").args(arguments).env(RELAUNCHED, "1"), sim_library);
    }

    let adapter = host::open(wanted.as_deref())?;
    let (ib_port, mtu) = adapter
        .ports()
        .min_by_key(|port| port.state != PortState::Active)
        .map_or((1, 1024), |port| (port.number, port.active_mtu));
    let stall_limit = StallLimit::from_environment()?;

    print(format_args!(
        "{}, port {ib_port}\ntransport  QPs  bytes  exchanges  result\n",
        adapter.name()
    ));
    let mut status = ExitCode::SUCCESS;
    for transport in Transport::ALL {
        let (device, bind) = (Some(adapter.name()), Some(Ipv4Addr::LOCALHOST.into()));
        let mut settings = Settings::new(transport);
        let size = settings.path_mtu().map_or(settings.size.min(mtu), |_| settings.size);
        // Both ends may share a core, and pollers would then take turns by the time slice.
        settings =
            Settings { events: true, check: true, iterations: EXCHANGES, mtu, size, ..settings };
        let config = Config {
            settings,
            device,
            bind,
            ib_port,
            stall_limit,
            tcp_port: 0,
            ..Config::new(transport)
        };
        let row =
            format!("{transport:<9} {:>4} {:>6} {EXCHANGES:>10}", settings.qps, settings.size);
        let result = both_ends(config).map_or_else(
            |error| format!("FAILED: {}", error.in_dialect(transport.dialect()).summary()),
            |()| "pass".into(),
        );
        status = if result == "pass" { status } else { ExitCode::FAILURE };
        print(format_args!("{row}  {result}\n"));
    }
    Ok(status)
}

fn both_ends(config: Config) -> Result<()> {
    let ((tell_port, port), (tell_outcome, outcome)) = (mpsc::channel(), mpsc::channel());
    let server_config = config.clone();
    // Not joined: if the client fails before it calls, the server waits for ever.
    thread::spawn(move || {
        let serve = move || {
            let mut side = Opened::new(server_config)?;
            let listener = side.listen(&mut ())?;
            let _ = tell_port.send(listener.port());
            let connection = side.serve_one(listener, &mut ())?;
            exchange(side, connection)
        };
        tell_outcome.send(serve())
    });
    if let Ok(tcp_port) = port.recv() {
        let mut side = Opened::new(Config { tcp_port, ..config.clone() })?;
        let connection = side.call("127.0.0.1", Offer::Pingpong, &mut ())?;
        exchange(side, connection)?;
    }
    let limit = Duration::from_secs(30);
    outcome.recv_timeout(limit).unwrap_or_else(|_| Err(config.stall_limit.map(|_| limit).error()))
}

fn exchange(mut side: Opened, connection: Connection) -> Result<()> {
    let mut prepared = Prepared::new(&mut side, connection, &mut ())?;
    prepared.run(&mut side, EXCHANGES.into(), None)?;
    side.close()
}
