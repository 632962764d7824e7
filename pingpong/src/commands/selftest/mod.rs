//! `ibv_pingpong selftest`: both ends of every transport on each port.

mod cases;
mod full;
mod pair;
mod threads;

use super::options::{self, SELFTEST};
use super::output::{self, print, print_json};
use super::sim;
use crate::diagnosis::{Feature, Finding, Kind, Result};
use crate::facts::{GpuInUse, Port};
use crate::host::{self, Network, survey};
use crate::settings::{LocalOptions, Memory, Settings, Transport};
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
    gpu: Option<GpuInUse>,
}

pub fn main(arguments: &[OsString], sim_library: &[u8]) -> Result<ExitCode> {
    let Some(matches) = SELFTEST.parse("selftest", arguments)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let choice = options::read_devices(&matches)?;
    if choice.named.iter().any(|name| name == "sim0") && std::env::var_os(RELAUNCHED).is_none() {
        let mut again = Command::new("/proc/self/exe");
        return sim::exec(again.arg("selftest").args(arguments).env(RELAUNCHED, "1"), sim_library);
    }

    let local = LocalOptions {
        bind: Some(Ipv4Addr::LOCALHOST.into()),
        tcp_port: 0,
        stall_limit: StallLimit::from_environment()?,
        gpu: options::read_gpu(&matches)?,
        ..LocalOptions::default()
    };
    let json = matches.opt_present("json");
    if matches.opt_present("full") {
        return full::main(choice, options::last(&matches, "gpu"), json);
    }
    let (opened, unopened): (Vec<_>, Vec<_>) =
        host::open_each(&choice).into_iter().partition(Result::is_ok);
    let adapters: Vec<_> = opened.into_iter().flatten().collect();
    let mut ports = survey::ports(&adapters, &Network::read());
    ports.retain(|port| !port.is_excluded_by(&choice));
    if local.gpu.is_some() {
        let is_meant = host::gpus::is_meant(&choice);
        ports.retain(|port| is_meant(&port.device));
    }
    let mut passed = !ports.is_empty();
    for port in &ports {
        // A spare port fails nothing, while another can stand for the host or for its named device.
        let stands_in = |other: &Port| {
            other.is_active() && (choice.named.is_empty() || other.device == port.device)
        };
        let spare = !port.is_active() && ports.iter().any(stands_in);
        passed &= test_port(port, spare, &local, json);
        let remarks =
            local.gpu.as_ref().and_then(|gpu| host::gpus::remarks(gpu, &port.device).ok());
        for finding in remarks.into_iter().flatten() {
            output::note(finding);
        }
    }
    let failures = unopened.into_iter().filter_map(Result::err);
    if let Some(error) = failures.reduce(|all, next| all.because_all(next.diagnoses().to_vec())) {
        if ports.is_empty() || !choice.named.is_empty() {
            return Err(error);
        }
        // A container is often shown more devices than it was given.
        for diagnosis in error.diagnoses() {
            output::note(diagnosis.clone());
        }
    }
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Prints a result for each transport, and returns whether the port has passed.
fn test_port(port: &Port, spare: bool, local: &LocalOptions, json: bool) -> bool {
    if !json {
        let Port { device, number, .. } = port;
        print(format_args!("{device}, port {number}\ntransport  QPs  bytes  exchanges  result\n"));
    }
    let mut was_tried = spare;
    let mut has_failed = false;
    for transport in Transport::ALL {
        let result = test(port, transport, local, spare);
        // Most adapters lack xrc and srd, so their absence is not worth a line.
        if !Transport::CLASSIC.contains(&transport)
            && (result.passed.is_none() || !port.is_active())
        {
            continue;
        }
        was_tried |= result.passed.is_some();
        has_failed |= result.passed == Some(false);
        if json { print_json(result) } else { print(result) }
    }
    was_tried && !has_failed
}

fn test(port: &Port, transport: Transport, local: &LocalOptions, spare: bool) -> TransportResult {
    let defaults = Settings::new(transport);
    let mtu = port.active_mtu;
    let size = defaults.path_mtu().map_or(defaults.size.min(mtu), |_| defaults.size);
    let memory = if local.gpu.is_some() { Memory::Gpu } else { Memory::Pinned };
    let settings = Settings { check: true, iterations: EXCHANGES, mtu, size, memory, ..defaults };
    let local =
        LocalOptions { device: Some(port.device.clone()), ib_port: port.number, ..local.clone() };
    let ran = match port.inactive() {
        Some(cause) => Err(Kind::Device.because(cause)),
        None => threads::run(local, settings),
    };
    let lacks = |finding: &Finding| {
        matches!(
            finding,
            Finding::NoSuchTransport { .. }
                | Finding::Lacks { feature: Feature::Xrc | Feature::Unreliable, .. }
        )
    };
    let gpu = ran.as_ref().ok().cloned().flatten();
    let spare = spare || ran.as_ref().is_err_and(|error| error.findings().any(lacks));
    let error = ran.err().map(|error| error.in_dialect(transport.dialect()).summary());
    let passed = (!spare).then_some(error.is_none());
    let device = port.device.clone();
    let qps = settings.qps;
    TransportResult {
        device,
        port: port.number,
        transport,
        qps,
        size,
        iters: EXCHANGES,
        passed,
        error,
        gpu,
    }
}

impl fmt::Display for TransportResult {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { transport, qps, size, iters, .. } = self;
        write!(out, "{transport:<9} {qps:>4} {size:>6} {iters:>10}  ")?;
        match (self.passed, &self.error) {
            (_, None) => match &self.gpu {
                Some(gpu) => writeln!(out, "pass, on {gpu} by {}", gpu.registration),
                None => writeln!(out, "pass"),
            },
            (None, Some(why)) => writeln!(out, "not tried: {why}"),
            (_, Some(why)) => writeln!(out, "FAILED: {why}"),
        }
    }
}
