//! `ibv_pingpong`: choosing the subcommand.

use super::drop_in::drop_in;
use super::options::usage_error;
use super::output::{self, print};
use super::{doctor, measure, mesh, selftest, serve, sim};
use crate::settings::Transport;
use std::ffi::OsString;
use std::process::ExitCode;

const HELP: &str = "\
Usage: ibv_pingpong COMMAND [OPTIONS]

Measures and diagnoses an RDMA link.

Commands:
    rc, uc, ud,       measure latency, bandwidth and loss on that transport: as the server, or as
    srq, xrc, srd     the client of HOST
    serve             be the server for every device and transport, and several clients at once
    mesh              test every link of a cluster, and name the parts at fault
    report            judge a saved mesh again, and write its page or other outputs
    doctor            show the devices, and what stands in the way of a run
    selftest          run both ends of every transport on each device
    sim               run a program with the software device sim0

Options:
    -h, --help        show this, or after a command, its options
    -V, --version     show the version
";

/// `sim_library` is the shared object of the software device.
pub fn ibv_pingpong(sim_library: &'static [u8]) -> ExitCode {
    // The selftest needs the drop-ins, which may not be installed beside it.
    let called = std::env::args_os().next().unwrap_or_default();
    if let Some(transport) =
        Transport::WITH_ORIGINAL.into_iter().find(|one| called == *one.command())
    {
        return drop_in(transport);
    }
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    let command = arguments.first().map(|first| first.to_string_lossy()).unwrap_or_default();
    let rest = arguments.get(1..).unwrap_or_default();
    let show = |text: &str| {
        print(text);
        Ok(ExitCode::SUCCESS)
    };
    let outcome = match &*command {
        "-h" | "--help" | "help" => show(HELP),
        "-V" | "--version" => show(concat!("ibv_pingpong ", env!("CARGO_PKG_VERSION"), "\n")),
        "doctor" => doctor::main(rest),
        "mesh" => mesh::main(rest),
        "report" => mesh::report::main(rest),
        "selftest" => selftest::main(rest, sim_library),
        "serve" => serve::main(rest),
        "sim" => sim::main(rest, sim_library),
        "" => Err(usage_error("", "a command is missing")),
        name => match Transport::ALL.into_iter().find(|transport| transport.name() == name) {
            Some(transport) => measure::main(transport, rest)
                .map_err(|error| error.in_dialect(transport.dialect())),
            None => Err(usage_error("", format!("there is no command '{name}'"))),
        },
    };
    let json = command != "sim" && rest.iter().any(|argument| argument == "--json");
    if let (true, Err(error)) = (json, &outcome) {
        output::print_json_error(error);
    }
    let on_error = if matches!(&*command, "mesh" | "report") {
        mesh::COULD_NOT_TEST.into()
    } else {
        ExitCode::FAILURE
    };
    output::exit_status(outcome.and_then(|status| output::all_written().map(|()| status)), on_error)
}
