//! `ibv_pingpong rc|uc|ud|srq|xrc|srd`

mod columns;
mod heading;
mod paths;
mod request;
mod table;

pub use request::read_connection;

use super::options::parse_measuring;
use super::output::{self, complain};
use crate::diagnosis::{Error, Result};
use crate::host;
use crate::measure::{self, LocalPorts};
use crate::os::INTERRUPTED;
use crate::session::handshake;
use crate::settings::{LocalOptions, Settings, Transport};
use request::{read_request, read_shared};
use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::atomic::Ordering;
use table::Table;

pub fn main(transport: Transport, arguments: &[OsString]) -> Result<ExitCode> {
    let Some(matches) = parse_measuring(transport, arguments)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let json = matches.opt_present("json");
    let (mut local, spec) = read_shared(transport, &matches)?;
    match matches.free.first() {
        Some(server) => {
            let request = read_request(server, spec, &matches)?;
            let adapters = host::open_choices(&mut local)?;
            let ports = LocalPorts { adapters: &adapters, local: &local };
            let mut table = Table::new(json, matches.opt_present("histogram"));
            let measurement = measure::measure(ports, &request, &INTERRUPTED, &mut table);
            table.conclude(measurement)?;
        }
        None if spec.sizes.len() > 1 => {
            return Err(Error::rule("a range or a list of sizes is for the client"));
        }
        None => serve(local, spec.settings, matches.opt_present("forever"), json)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn serve(mut local: LocalOptions, settings: Settings, forever: bool, json: bool) -> Result<()> {
    settings.validate()?;
    let transport = settings.transport;
    let new_table = || Table::new(json, false);
    let mut adapters = host::open_choices(&mut local)?;
    let ports = LocalPorts { adapters: &adapters, local: &local };
    let mut listener = measure::listen(ports, settings, &mut new_table())?;
    let device = if let [only] = &adapters[..] { only.name() } else { "any device".into() };
    let port = listener.port();
    let line = format!("{transport} on {device}: waiting for a client on port {port}\n");
    output::announce(line, json);
    loop {
        let caller = handshake::await_caller(&mut listener, &local, &settings, &mut new_table())?;
        let ports = LocalPorts { adapters: &adapters, local: &local };
        let serve_caller = || {
            let mut table = new_table();
            let measurement = measure::follow(ports, settings, caller, &INTERRUPTED, &mut table);
            table.conclude(measurement)
        };
        if !forever {
            drop(listener);
            return serve_caller();
        }
        let dialect = transport.dialect();
        if let Err(error) = listener.while_busy(dialect, local.stall_limit.time, serve_caller) {
            let error = error.in_dialect(dialect);
            if json {
                output::print_json_error(&error);
            }
            complain(error);
        }
        output::all_written()?;
        if INTERRUPTED.load(Ordering::Relaxed) {
            return Ok(());
        }
        // Devices may have come and gone meanwhile.
        adapters = host::open_choices(&mut local)?;
    }
}
