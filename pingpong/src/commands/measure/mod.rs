//! `ibv_pingpong rc|uc|ud|srq|xrc`

mod columns;
mod heading;
mod options;
mod perftest;
mod request;
mod table;

pub use request::read_connection;

use super::output::{self, complain};
use crate::diagnosis::{Error, Result};
use crate::host;
use crate::measure::{Choices, follow, measure};
use crate::os::INTERRUPTED;
use crate::settings::{Config, Transport};
use request::{read_config, read_request, read_server};
use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::atomic::Ordering;
use table::Table;

pub fn main(transport: Transport, arguments: &[OsString]) -> Result<ExitCode> {
    let Some(matches) = options::parse(transport, arguments)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let host = matches.free.first();
    let (config, sizes) = read_config(transport, &matches)?;
    let json = matches.opt_present("json");
    match host {
        Some(host) => {
            let (host, far_end) = read_server(host)?;
            let mut request = read_request(Config { far_end, ..config }, sizes, &matches)?;
            let adapters = host::open_choices(&mut request.config)?;
            let table = &mut Table::new(json, matches.opt_present("histogram"));
            let measurement = measure(&adapters, host, &request, &INTERRUPTED, table);
            table.conclude(measurement)?;
        }
        None if sizes.smallest != sizes.largest => {
            return Err(Error::rule("a range or a list of sizes is for the client"));
        }
        None => serve(config, matches.opt_present("forever"), json)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn serve(mut config: Config, forever: bool, json: bool) -> Result<()> {
    let table = || Table::new(json, false);
    config.settings.validate()?;
    let mut adapters = host::open_choices(&mut config)?;
    let mut side = Choices { adapters: &adapters, config: &config }.open()?;
    let mut listener = side.listen(&mut table())?;
    let (transport, port) = (config.settings.transport, listener.port());
    let device = if let [only] = &adapters[..] { only.name() } else { "any device".into() };
    let line = format!("{transport} on {device}: waiting for a client on port {port}\n");
    output::announce(line, json);
    loop {
        let caller = side.await_caller(&mut listener, &mut table())?;
        let choices = Choices { adapters: &adapters, config: &config };
        let serve = || {
            let table = &mut table();
            let measurement = follow(choices, side, caller, &INTERRUPTED, table);
            table.conclude(measurement)
        };
        if !forever {
            drop(listener);
            return serve();
        }
        let verdict = listener.while_busy(transport.dialect(), config.stall_limit.time, serve);
        if let Err(error) = verdict.map_err(|error| error.in_dialect(transport.dialect())) {
            if json {
                output::print_json_error(&error);
            }
            complain(error);
        }
        output::all_written()?;
        if INTERRUPTED.load(Ordering::Relaxed) {
            return Ok(());
        }
        adapters = host::open_choices(&mut config)?;
        side = Choices { adapters: &adapters, config: &config }.open()?;
    }
}
