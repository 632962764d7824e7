//! `ibv_pingpong selftest`: both ends of every transport on each port.

mod cases;
mod full;
mod pair;
mod threads;

use super::output::{self, print, print_json};
use super::{options::SELFTEST, sim};
use crate::diagnosis::{Feature, Finding, Kind, Result};
use crate::facts::Port;
use crate::host::{self, Network, survey};
use crate::settings::{LocalOptions, Settings, Transport};
use crate::stall_limit::StallLimit;
use serde::Serialize;
use std::ffi::OsString;
use std::fmt;
use std::net::Ipv4Addr;
use std::process::{Command, ExitCode};

const EXCHANGES: u32 = 200;
/// Set in the process that `-d sim0` becomes.
const RELAUNCHED: &str = "PINGPONG_SELFTEST_ON_SIM";

/// docs/doctor.md describes these fields, which are those of `--json`.
#[derive(Serialize)]
struct TransportResult {
    device: String,
    port: u8,
    transport: Transport,
    qps: u32,
    size: u32,
    iters: u32,
    /// `None` if it was not tried, and `error` then says why.
    passed: Option<bool>,
    error: Option<String>,
}

pub fn main(arguments: &[OsString], sim_library: &[u8]) -> Result<ExitCode> {
    let Some(matches) = SELFTEST.parse("selftest", arguments)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let wanted = matches.opt_strs("ib-dev");
    if wanted.iter().any(|name| name == "sim0") && std::env::var_os(RELAUNCHED).is_none() {
        let mut again = Command::new("/proc/self/exe");
        return sim::exec(again.arg("selftest").args(arguments).env(RELAUNCHED, "1"), sim_library);
    }

    let (stall_limit, json) = (StallLimit::from_environment()?, matches.opt_present("json"));
    if matches.opt_present("full") {
        return full::main(&wanted, json);
    }
    let (opened, unopened): (Vec<_>, Vec<_>) =
        host::open_each(&wanted).into_iter().partition(Result::is_ok);
    let ports = survey::ports(&Vec::from_iter(opened.into_iter().flatten()), &Network::read());
    let mut status = if ports.is_empty() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
    for port in &ports {
        // A spare port fails nothing, while another can stand for the host or for its named device.
        let stands_in =
            |other: &Port| other.is_active() && (wanted.is_empty() || other.device == port.device);
        let spare = !port.is_active() && ports.iter().any(stands_in);
        if !json {
            print(format_args!(
                "{}, port {}\ntransport  QPs  bytes  exchanges  result\n",
                port.device, port.number
            ));
        }
        let mut tried = spare;
        for transport in Transport::ALL {
            let verdict = test(port, transport, stall_limit, spare);
            // Most adapters lack it.
            if transport == Transport::Xrc && (verdict.passed.is_none() || !port.is_active()) {
                continue;
            }
            tried |= verdict.passed.is_some();
            if verdict.passed == Some(false) {
                status = ExitCode::FAILURE;
            }
            if json { print_json(verdict) } else { print(verdict) }
        }
        if !tried {
            status = ExitCode::FAILURE;
        }
    }
    let failures = unopened.into_iter().filter_map(Result::err);
    match failures.reduce(|all, next| all.because_all(next.diagnoses().to_vec())) {
        Some(error) if ports.is_empty() || !wanted.is_empty() => return Err(error),
        // A container is often shown more devices than it was given.
        Some(error) => error.diagnoses().iter().cloned().for_each(output::note),
        None => {}
    }
    Ok(status)
}

fn test(
    port: &Port,
    transport: Transport,
    stall_limit: StallLimit,
    spare: bool,
) -> TransportResult {
    let (defaults, mtu) = (Settings::new(transport), port.active_mtu);
    let size = defaults.path_mtu().map_or(defaults.size.min(mtu), |_| defaults.size);
    // Both ends may share a core, and pollers would then take turns by the time slice.
    let settings =
        Settings { events: true, check: true, iterations: EXCHANGES, mtu, size, ..defaults };
    let local = LocalOptions {
        device: Some(port.device.clone()),
        ib_port: port.number,
        bind: Some(Ipv4Addr::LOCALHOST.into()),
        tcp_port: 0,
        stall_limit,
        ..LocalOptions::default()
    };
    let caps = transport.caps_on(port.protocol());
    let ran = match port.inactive() {
        Some(cause) => Err(Kind::Device.because(cause)),
        None if caps.connects_by_verbs && !caps.xrc => threads::pingpong(local, settings),
        None => threads::measurement(local, settings),
    };
    let lacks = |finding: &Finding| {
        matches!(
            finding,
            Finding::NoSuchTransport { .. }
                | Finding::Lacks { feature: Feature::Xrc | Feature::Unreliable, .. }
        )
    };
    let spare = spare || ran.as_ref().is_err_and(|error| error.findings().any(lacks));
    let error = ran.err().map(|error| error.in_dialect(transport.dialect()).summary());
    let passed = (!spare).then_some(error.is_none());
    let (device, qps) = (port.device.clone(), settings.qps);
    TransportResult {
        device,
        port: port.number,
        transport,
        qps,
        size,
        iters: EXCHANGES,
        passed,
        error,
    }
}

impl fmt::Display for TransportResult {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { transport, qps, size, iters, .. } = self;
        write!(out, "{transport:<9} {qps:>4} {size:>6} {iters:>10}  ")?;
        match (self.passed, &self.error) {
            (_, None) => writeln!(out, "pass"),
            (None, Some(why)) => writeln!(out, "not tried: {why}"),
            (_, Some(why)) => writeln!(out, "FAILED: {why}"),
        }
    }
}
