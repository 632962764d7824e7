//! `ibv_pingpong`: choosing the subcommand, and what its subcommands share.

use super::output::{self, print};
use super::{doctor, measure, selftest, sim};
use crate::diagnosis::{Error, Finding, Kind, Result};
use crate::settings::Transport;
use getopts::{Matches, Options};
use serde_json::json;
use std::ffi::OsString;
use std::process::ExitCode;

/// The version of what `--json` prints.
pub const SCHEMA: u32 = 1;

const HELP: &str = "\
Usage: ibv_pingpong COMMAND [OPTIONS]

Measures and diagnoses an RDMA link.

Commands:
    rc, uc, ud, srq   measure latency, bandwidth and loss: as the server, or as the client of HOST
    doctor            show the devices, and what stands in the way of a run
    selftest          run both ends of every transport on one device
    sim               run a program with the software device sim0

Options:
    -h, --help        show this, or after a command, its options
    -V, --version     show the version
";

/// `sim_library` is the shared object of the software device.
pub fn ibv_pingpong(sim_library: &'static [u8]) -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    let (command, rest) = arguments
        .split_first()
        .map_or((Default::default(), &[][..]), |(first, rest)| (first.to_string_lossy(), rest));
    let show = |text: &str| {
        print(text);
        Ok(ExitCode::SUCCESS)
    };
    let outcome = match &*command {
        "-h" | "--help" | "help" => show(HELP),
        "-V" | "--version" => show(concat!("ibv_pingpong ", env!("CARGO_PKG_VERSION"), "\n")),
        "doctor" => doctor::main(rest),
        "selftest" => selftest::main(rest, sim_library),
        "sim" => sim::main(rest, sim_library),
        "" => Err(usage_error("a command is missing")),
        name => match Transport::ALL.into_iter().find(|transport| transport.name() == name) {
            Some(transport) => measure::main(transport, rest)
                .map_err(|error| error.in_dialect(transport.dialect())),
            None => Err(usage_error(format!("there is no command '{name}'"))),
        },
    };
    if command != "sim" && rest.iter().any(|argument| argument == "--json") {
        outcome.as_ref().err().into_iter().for_each(print_json_error);
    }
    output::exit_status(outcome)
}

pub fn print_json_error(error: &Error) {
    print(format_args!(
        "{}\n",
        json!({"schema": SCHEMA, "error": error.summary(), "kind": error.kind()})
    ));
}

pub fn usage_error(flaw: impl Into<String>) -> Error {
    Kind::Invalid.because(Finding::Usage { flaw: flaw.into() })
}

/// Parses a subcommand's arguments, or returns `None` after showing the help that was asked for.
pub fn parse(
    mut options: Options,
    brief: &str,
    arguments: &[OsString],
    operands: usize,
) -> Result<Option<Matches>> {
    options.optflagmulti("h", "help", "show this");
    let matches = options.parse(arguments).map_err(|flaw| usage_error(flaw.to_string()))?;
    if matches.opt_present("help") {
        print(options.usage(brief));
        return Ok(None);
    }
    match matches.free.get(operands) {
        Some(extra) => Err(usage_error(format!("'{extra}' is one argument too many"))),
        None => Ok(Some(matches)),
    }
}

/// Reads an option's value with `read`, if it was given. The last one wins.
pub fn value<T>(
    matches: &Matches,
    name: &str,
    expected: &'static str,
    read: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>> {
    let Some(text) = matches.opt_strs(name).pop() else { return Ok(None) };
    read(&text).map(Some).ok_or_else(|| Error::bad_value(&format!("--{name}"), &text, expected))
}
