//! `ibv_pingpong serve`

use super::arguments::{parse, value};
use super::measure::read_connection;
use super::output::{self, complain, print, print_json};
use super::units::{self, integer};
use crate::diagnosis::{Diagnosis, Dialect, Error, Finding, Result, escape};
use crate::measure::{Measurement, MemoryBudget, Report, Row, follow_any};
use crate::peer::{Caller, Listener};
use crate::session::Observer;
use crate::settings::LocalOptions;
use crate::{host, os};
use getopts::{Matches, Options};
use ipnet::IpNet;
use std::ffi::OsString;
use std::net::IpAddr;
use std::process::ExitCode;
use std::sync::{Arc, mpsc};
use std::thread;

const MAX_CLIENTS: usize = 256;
/// Room for the largest plan, and as much again. The systemd unit has limits to match.
const DEFAULT_MEMORY: u64 = 8 << 30;

const BRIEF: &str = "\
Usage: ibv_pingpong serve [OPTIONS]

Serves `ibv_pingpong rc|uc|ud|srq|xrc HOST[/DEVICE]` on every device, until it is ended.";

pub fn main(arguments: &[OsString]) -> Result<ExitCode> {
    let mut options = Options::new();
    options
        .optmulti("p", "port", "TCP port (default 18515)", "PORT")
        .optmulti("d", "ib-dev", "offer only this device or interface", "DEV")
        .optmulti("", "bind", "listen on this address only", "ADDRESS")
        .optmulti("", "allow", "answer only these subnets; may repeat (default all)", "CIDR")
        .optmulti("", "max-clients", "serve so many at once, up to 256 (default 16)", "N")
        .optmulti("", "max-memory", "all clients together may take this much (default 8G)", "SIZE")
        .optmulti("", "cpu", "serve on that core, or each client on one near its adapter", "N|auto")
        .optmulti(
            "",
            "timeout",
            "drop a client without progress for this long (default 10)",
            "SECONDS",
        )
        .optflagmulti("", "json", "print one JSON object for each size and each failure");
    let Some(matches) = parse("serve", options, BRIEF, arguments, 0)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let mut local = LocalOptions::default();
    read_connection(&matches, &mut local)?;
    Error::first_of([(
        matches.opt_count("ib-dev") > 1,
        "serve takes one -d, or offers every device",
    )])?;
    local.device = matches.opt_strs("ib-dev").pop();
    let port = value(&matches, "port", "0 to 65535", integer)?.unwrap_or(local.tcp_port);
    let seats = |text: &str| integer(text).filter(|count| (1..=MAX_CLIENTS).contains(count));
    let seats = value(&matches, "max-clients", "1 to 256", seats)?.unwrap_or(16);
    let memory = value(&matches, "max-memory", "a size such as 8G", units::large_bytes)?;
    let budget = Arc::new(MemoryBudget::new(memory.unwrap_or(DEFAULT_MEMORY)));
    let (allowed, json) = (read_subnets(&matches)?, matches.opt_present("json"));

    // Each client opens them afresh, so devices may come and go from now on.
    host::open_choices(&mut local.clone())?;
    os::allow_all_descriptors();
    let mut listener = Listener::bind(local.bind, port)?;
    listener.allowed = allowed;
    let line = format!("waiting for clients on port {}\n", listener.port());
    output::announce(line, json);
    serve(listener, &local, seats, &budget, json)
}

fn read_subnets(matches: &Matches) -> Result<Vec<IpNet>> {
    let subnet = |text: &str| {
        let read = text.parse().or(text.parse::<IpAddr>().map(IpNet::from));
        read.map(unmapped)
            .map_err(|_| Error::bad_value("--allow", text, "a subnet such as 10.1.0.0/16"))
    };
    matches
        .opt_strs("allow")
        .iter()
        .flat_map(|list| list.split(','))
        .map(str::trim)
        .map(subnet)
        .collect()
}

/// An IPv4 caller is known by its IPv4 address, even if it came through an IPv6 socket.
fn unmapped(subnet: IpNet) -> IpNet {
    const MAPPED_PREFIX: u8 = 96;
    match (subnet, subnet.addr().to_canonical()) {
        (IpNet::V6(_), address @ IpAddr::V4(_)) if subnet.prefix_len() >= MAPPED_PREFIX => {
            IpNet::new_assert(address, subnet.prefix_len() - MAPPED_PREFIX)
        }
        _ => subnet,
    }
}

/// Each client has a thread. Those for whom there is no seat wait in the listener's queue.
fn serve(
    mut listener: Listener,
    local: &LocalOptions,
    seats: usize,
    budget: &Arc<MemoryBudget>,
    json: bool,
) -> Result<ExitCode> {
    let (dialect, limit) = (Dialect::Rc, local.stall_limit.time);
    let (leave, vacancies) = mpsc::channel();
    (0..seats).for_each(|_| _ = leave.send(()));
    loop {
        if vacancies.try_recv().is_err() {
            listener.while_busy(dialect, limit, || _ = vacancies.recv());
        }
        let caller = listener.wait(dialect, limit, &mut output::note)?;
        let (local, seat) = (local.clone(), Seat(leave.clone()));
        let budget = budget.clone();
        let started = thread::Builder::new().spawn(move || {
            attend(local, caller, &budget, json);
            drop(seat);
        });
        if let Some(errno) = started.err().and_then(|error| error.raw_os_error()) {
            output::note(Finding::System { action: "start a thread for a client".into(), errno });
        }
    }
}

/// Vacated on drop.
struct Seat(mpsc::Sender<()>);

impl Drop for Seat {
    fn drop(&mut self) {
        let _ = self.0.send(());
    }
}

fn attend(local: LocalOptions, caller: Caller, budget: &MemoryBudget, json: bool) {
    let client = caller.wire.peer_address().map_or("a client".into(), |it| it.to_string());
    let mut log = Log { client, json };
    let Measurement { rows, verdict } = follow_any(local, caller, budget, &mut log);
    match (verdict, rows.last()) {
        (Err(error), _) if json => output::print_json_error(&error),
        (Err(error), _) => {
            complain(format_args!("pingpong: {}: {}\n", log.client, error.summary()))
        }
        (Ok(()), Some(row)) if !json => print(format_args!(
            "{}: served {} {} on {} to {}\n",
            log.client,
            row.setup.transport,
            row.setup.op.name(),
            row.circumstances.device.as_deref().unwrap_or_default(),
            escape(row.circumstances.remote_host.as_deref().unwrap_or_default()),
        )),
        (Ok(()), _) => {}
    }
}

/// Clients are served side by side, so each line says whose it is.
struct Log {
    client: String,
    json: bool,
}

impl Observer for Log {
    fn note(&mut self, diagnosis: Diagnosis) {
        complain(format_args!("pingpong: {}: note: {diagnosis}\n", self.client));
    }
}

impl Report for Log {
    fn row(&mut self, row: &Row) {
        if self.json {
            print_json(row);
        }
    }
}
