//! `ibv_pingpong serve`

use super::measure::read_connection;
use super::options::{SERVE, read_devices, value};
use super::output::{self, complain, print, print_json};
use super::units::{self, integer};
use crate::diagnosis::{Diagnosis, Dialect, Error, Finding, Result, escape};
use crate::measure::{Measurement, MemoryBudget, Report, Row, follow_any};
use crate::peer::{Caller, Listener};
use crate::session::Observer;
use crate::settings::{DeviceChoice, GpuChoice, LocalOptions};
use crate::verbs::Adapter;
use crate::{endpoint, host, os};
use getopts::Matches;
use ipnet::IpNet;
use std::ffi::OsString;
use std::net::IpAddr;
use std::process::ExitCode;
use std::sync::{Arc, mpsc};
use std::thread;

const MAX_CLIENTS: usize = 256;
/// This is twice what the largest test takes. The systemd unit has limits to match.
const DEFAULT_MEMORY: u64 = 8 << 30;

pub fn main(arguments: &[OsString]) -> Result<ExitCode> {
    let Some(matches) = SERVE.parse("serve", arguments)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let mut local = LocalOptions::default();
    read_connection(&matches, &mut local)?;
    let devices = read_devices(&matches)?;
    local.choose(devices.clone());
    let port = value(&matches, "port", "0 to 65535", integer)?.unwrap_or(local.tcp_port);
    let seats = |text: &str| integer(text).filter(|count| (1..=MAX_CLIENTS).contains(count));
    let seats = value(&matches, "max-clients", "1 to 256", seats)?.unwrap_or(16);
    let memory = value(&matches, "max-memory", "a size such as 8G", units::large_bytes)?;
    let budget = Arc::new(MemoryBudget::new(memory.unwrap_or(DEFAULT_MEMORY)));
    let allowed = read_subnets(&matches)?;
    let json = matches.opt_present("json");

    // Each client opens them afresh, so devices may come and go from now on.
    let adapters = host::open_choices(&mut local.clone())?;
    if let Some(choice) = &local.gpu {
        check_gpus(choice, &devices, &adapters)?;
    }
    drop(adapters);
    os::allow_all_descriptors();
    let mut listener = Listener::bind(local.bind, port)?;
    listener.allowed = allowed;
    let line = format!("waiting for clients on port {}\n", listener.port());
    output::announce(line, json);
    serve(listener, &local, seats, &budget, json)
}

/// Fails if an adapter cannot have its GPU's memory. This also spares the first client the driver's
/// slow start.
fn check_gpus(choice: &GpuChoice, devices: &DeviceChoice, adapters: &[Adapter]) -> Result<()> {
    let is_meant = host::gpus::is_meant(devices);
    for adapter in adapters.iter().filter(|adapter| is_meant(&adapter.name())) {
        endpoint::try_gpu(adapter, choice)?;
    }
    Ok(())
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
    // One record tells enough of any client, since it is never answered with records.
    let dialect = Dialect::Rc;
    let limit = local.stall_limit.time;
    let (leave, vacancies) = mpsc::channel();
    for _ in 0..seats {
        let _ = leave.send(());
    }
    loop {
        if vacancies.try_recv().is_err() {
            listener.while_busy(dialect, limit, || _ = vacancies.recv());
        }
        let caller = listener.wait(dialect, limit, &mut output::note)?;
        let local = local.clone();
        let seat = Seat(leave.clone());
        let budget = budget.clone();
        let started = thread::Builder::new().spawn(move || {
            serve_client(local, caller, &budget, json);
            drop(seat);
        });
        if let Some(errno) = started.err().and_then(|error| error.raw_os_error()) {
            output::note(Finding::System { action: "start a thread for a client".into(), errno });
        }
    }
}

/// A place for one client, which becomes free when this is dropped.
struct Seat(mpsc::Sender<()>);

impl Drop for Seat {
    fn drop(&mut self) {
        let _ = self.0.send(());
    }
}

fn serve_client(local: LocalOptions, caller: Caller, budget: &MemoryBudget, json: bool) {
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

#[test]
fn the_unit_has_room_for_the_clients_memory() {
    let unit = include_str!("../../../packaging/pingpong.service.in");
    for limit in ["LimitMEMLOCK", "MemoryMax"] {
        let line = format!("\n{limit}={}G\n", (DEFAULT_MEMORY >> 30) + 1);
        assert!(unit.contains(&line), "{line}");
    }
}
