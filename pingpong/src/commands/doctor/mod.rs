//! `ibv_pingpong doctor`: what this host has, and what stands in the way of a run.

use super::arguments::parse;
use super::flags::flags_of;
use super::output::{print, print_json};
use crate::causes::gid;
use crate::diagnosis::{Finding, GidEntry, PortState, Result};
use crate::host::{Network, find_device, list_devices, open_device, survey};
use crate::settings::{Config, Transport};
use crate::verbs::{Adapter, Port};
use crate::{endpoint, locked_memory, os};
use getopts::Options;
use serde::Serialize;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::process::ExitCode;

/// Below this, anything but the smallest runs will fail.
const LITTLE_LOCKED_MEMORY: u64 = 1 << 20;
const FLAGS: [&str; 7] = ["-o", "-O", "-P", "-t", "-j", "-N", "-U"];

/// docs/measuring.md describes these fields, which are those of `--json`.
#[derive(Default, Serialize)]
struct HostReport {
    ready: bool,
    locked_memory_bytes: Option<u64>,
    devices: Vec<DeviceReport>,
    problems: Vec<Problem>,
}

#[derive(Serialize)]
struct DeviceReport {
    name: String,
    transports: Vec<Transport>,
    flags: BTreeMap<&'static str, bool>,
    ports: Vec<PortReport>,
}

#[derive(Serialize)]
struct PortReport {
    port: u8,
    state: PortState,
    link: &'static str,
    lid: u16,
    active_mtu: u32,
    max_mtu: u32,
    gids: Vec<GidEntry>,
    chosen_gid_index: Option<u32>,
}

#[derive(Serialize)]
struct Problem {
    problem: String,
    command: Option<String>,
    #[serde(skip)]
    finding: Finding,
}

pub fn main(arguments: &[OsString]) -> Result<ExitCode> {
    let mut options = Options::new();
    options.optmulti("d", "ib-dev", "look at this device only", "DEV");
    options.optflagmulti("", "json", "print one JSON object");
    let brief = "Usage: ibv_pingpong doctor [-d DEV] [--json]\n\n\
        Shows the RDMA devices, and how to mend each problem. Exits with 1 if no pingpong could run.";
    let Some(matches) = parse(options, brief, arguments, 0)? else { return Ok(ExitCode::SUCCESS) };
    let mut host =
        HostReport { locked_memory_bytes: os::locked_memory_limits()[0], ..HostReport::default() };
    if let Err(error) = host.examine(matches.opt_strs("ib-dev").pop().as_deref()) {
        host.add(error.findings());
    }
    if let Some((limit, remedy)) =
        locked_memory::limit().filter(|(limit, _)| *limit < LITTLE_LOCKED_MEMORY)
    {
        host.problems.retain(|problem| !matches!(problem.finding, Finding::LockedMemory { .. }));
        host.add([&Finding::LittleLockedMemory { limit, remedy }]);
    }
    if matches.opt_present("json") {
        print_json(&host)
    } else {
        print(&host)
    }
    Ok(if host.ready { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Whether the device gives what a run with `flag` needs. Only trying tells, for most of it.
fn attempt(adapter: &Adapter, transport: Transport, flag: &str) -> Result<()> {
    let mut config = Config::new(transport);
    config.settings.size = 256;
    config.settings.qps = 1;
    config.settings.features.odp = flag == "-P";
    for found in flags_of(transport).filter(|found| flag.ends_with(found.short)) {
        found.switch_on(&mut config);
    }
    let regions = endpoint::create_regions(adapter, &config)?;
    if flag == "-P" {
        regions.prefetch()?;
    }
    endpoint::create_queues(regions, endpoint::pingpong_shape(&config), transport).map(drop)
}

impl HostReport {
    fn add<'found>(&mut self, findings: impl IntoIterator<Item = &'found Finding>) {
        for finding in findings {
            let (problem, command) = (finding.to_string(), finding.command());
            self.problems.push(Problem { problem, command, finding: finding.clone() });
        }
    }

    fn examine(&mut self, wanted: Option<&str>) -> Result<()> {
        let list = list_devices(wanted)?;
        let only = find_device(&list, wanted)?.name();
        for device in list.iter().filter(|device| wanted.is_none() || device.name() == only) {
            match open_device(device) {
                Ok(adapter) => self.examine_device(&adapter),
                Err(error) => self.add(error.findings()),
            }
        }
        Ok(())
    }

    fn examine_device(&mut self, adapter: &Adapter) {
        let (name, iwarp, mut ports) = (adapter.name(), adapter.is_iwarp(), Vec::new());
        let attempts = Transport::ALL.map(|kind| attempt(adapter, kind, "").map(|()| kind));
        let transports = Vec::from_iter(attempts.iter().flatten().copied().filter(|_| !iwarp));
        if iwarp {
            self.add([&Finding::Iwarp { device: adapter.name() }]);
        } else if let (true, Err(error)) = (transports.is_empty(), &attempts[0]) {
            self.add(error.findings());
        }
        for Port { number: port, state, ethernet, lid, active_mtu, max_mtu, .. } in adapter.ports()
        {
            let Ok(found) = survey::port(adapter, port, &Network::read()) else { continue };
            let gids = found.gids.clone();
            let chosen = gid::choose(&found, None, None, &|_, _| true).filter(|_| ethernet);
            let unaddressed = ethernet && chosen.is_none() && !iwarp;
            self.add(&found.inactive().or(unaddressed.then_some(Finding::NoGids)));
            self.ready |= state == PortState::Active && !unaddressed && !transports.is_empty();
            let link = if ethernet { "Ethernet" } else { "InfiniBand" };
            let chosen_gid_index = chosen.map(|entry| entry.index);
            ports.push(PortReport {
                port,
                state,
                link,
                lid,
                active_mtu,
                max_mtu,
                gids,
                chosen_gid_index,
            });
        }
        let flags = FLAGS.map(|flag| (flag, attempt(adapter, Transport::Rc, flag).is_ok())).into();
        self.devices.push(DeviceReport { name, transports, flags, ports });
    }
}

impl fmt::Display for HostReport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let list =
            |items: Vec<&str>| if items.is_empty() { "none".into() } else { items.join(" ") };
        for DeviceReport { name, transports, flags, ports } in &self.devices {
            let transports = list(transports.iter().map(|transport| transport.name()).collect());
            let (working, failing) = FLAGS.into_iter().partition(|flag| flags[flag]);
            writeln!(out, "{name}\n  transports: {transports}")?;
            writeln!(out, "  flags that work: {}; that do not: {}", list(working), list(failing))?;
            for found @ PortReport { port, state, link, lid, active_mtu, max_mtu, .. } in ports {
                let lid = if *link == "Ethernet" { String::new() } else { format!(", LID {lid}") };
                writeln!(
                    out,
                    "  port {port}: {state}, {link}{lid}, MTU {active_mtu} of at most {max_mtu}"
                )?;
                for GidEntry { index, gid, kind, interface } in &found.gids {
                    let (kind, interface) =
                        (kind.to_string(), interface.as_deref().unwrap_or_default());
                    let mark = if found.chosen_gid_index == Some(*index) {
                        "<- used without -g"
                    } else {
                        ""
                    };
                    let line =
                        format!("    GID {index:<3} {kind:<10} {gid:<28} {interface:<8} {mark}");
                    writeln!(out, "{}", line.trim_end())?;
                }
            }
        }
        let limit = self.locked_memory_bytes.map(|limit| format!("{} KiB", limit / 1024));
        writeln!(out, "locked memory: {}", limit.as_deref().unwrap_or("unlimited"))?;
        for Problem { problem, finding, .. } in &self.problems {
            writeln!(
                out,
                "{}: {problem}",
                if *finding == Finding::TrySim { "hint" } else { "problem" }
            )?;
        }
        writeln!(out, "{} pingpong can run here.", if self.ready { "A" } else { "No" })
    }
}
