//! `ibv_pingpong doctor`: what this host has, and what stands in the way of a run.

use super::output::print;
use super::tool::{self, SCHEMA};
use crate::diagnosis::{Error, Finding, GidEntry, PortState, Result};
use crate::endpoint;
use crate::host::{find_device, gid, list_devices, open_device};
use crate::os;
use crate::settings::{Config, Features, Transport};
use crate::verbs::{Adapter, Port};
use getopts::Options;
use serde_json::{Value, json};
use std::ffi::OsString;
use std::fmt::Write;
use std::process::ExitCode;

/// Below this, anything but the smallest runs will fail.
const LITTLE_LOCKED_MEMORY: u64 = 1 << 20;

struct DeviceReport {
    name: String,
    ports: Vec<PortReport>,
    transports: Vec<Transport>,
    flags: Vec<(&'static str, bool)>,
}

struct PortReport {
    port: Port,
    gids: Vec<GidEntry>,
    chosen: Option<u32>,
}

#[derive(Default)]
struct Findings {
    devices: Vec<DeviceReport>,
    problems: Vec<Finding>,
    ready: bool,
}

pub fn main(arguments: &[OsString]) -> Result<ExitCode> {
    let mut options = Options::new();
    options.optmulti("d", "ib-dev", "look at this device only", "DEV").optflagmulti(
        "",
        "json",
        "print one JSON object",
    );
    let brief = "Usage: ibv_pingpong doctor [-d DEV] [--json]\n\n\
        Shows the RDMA devices, and how to mend each problem. Exits with 1 if no pingpong could run.";
    let Some(matches) = tool::parse(options, brief, arguments, 0)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let mut findings = Findings::default();
    if let Err(error) = findings.examine_host(matches.opt_strs("ib-dev").pop().as_deref()) {
        findings.add(&error);
    }
    if let Some(limit) = os::locked_memory_limit().filter(|&limit| limit < LITTLE_LOCKED_MEMORY) {
        findings.problems.retain(|finding| !matches!(finding, Finding::LockedMemory { .. }));
        findings.problems.push(Finding::LittleLockedMemory { limit });
    }
    print(if matches.opt_present("json") {
        format!("{}\n", findings.as_json())
    } else {
        findings.as_text()
    });
    Ok(if findings.ready { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Whether the device gives what a run needs. Only trying tells, for most of it.
fn attempt(adapter: &Adapter, transport: Transport, features: Features) -> Result<()> {
    let mut config = Config::new(transport);
    (config.settings.features, config.settings.size, config.settings.qps) = (features, 256, 1);
    let regions = endpoint::create_regions(adapter, &config)?;
    if let Some(refusal) = endpoint::prefetch(&regions, &config.settings) {
        return Err(Error::rule(refusal));
    }
    endpoint::create_queues(regions, endpoint::pingpong_shape(&config), transport).map(drop)
}

impl Findings {
    fn add(&mut self, error: &Error) {
        self.problems.extend(error.findings().cloned());
    }

    fn examine_host(&mut self, wanted: Option<&str>) -> Result<()> {
        let list = list_devices(wanted)?;
        let only = find_device(&list, wanted)?.name();
        for device in list.iter().filter(|device| wanted.is_none() || device.name() == only) {
            match open_device(device) {
                Ok(adapter) => self.examine_device(&adapter),
                Err(error) => self.add(&error),
            }
        }
        Ok(())
    }

    fn examine_device(&mut self, adapter: &Adapter) {
        let none = Features::default();
        let attempts =
            Transport::ALL.map(|transport| attempt(adapter, transport, none).map(|()| transport));
        let transports: Vec<_> =
            attempts.iter().flatten().copied().filter(|_| !adapter.is_iwarp()).collect();
        if adapter.is_iwarp() {
            self.problems.push(Finding::Iwarp { device: adapter.name() });
        } else if let (true, Err(error)) = (transports.is_empty(), &attempts[0]) {
            self.add(error);
        }
        let flags = [
            ("-o", Features { odp: true, ..none }),
            ("-O", Features { implicit_odp: true, ..none }),
            ("-P", Features { odp: true, prefetch: true, ..none }),
            ("-t", Features { timestamps: true, ..none }),
            ("-j", Features { device_memory: true, ..none }),
            ("-N", Features { new_send: true, ..none }),
            ("-U", Features { unprotected: true, ..none }),
        ];
        let flags = flags
            .map(|(flag, features)| (flag, attempt(adapter, Transport::Rc, features).is_ok()))
            .into();
        let ports = adapter.ports().map(|port| {
            let gids = adapter.gids(port.number).unwrap_or_default();
            let chosen =
                gid::choose(&gids, None, None).filter(|_| port.ethernet).map(|entry| entry.index);
            let unaddressed = port.ethernet && chosen.is_none() && !adapter.is_iwarp();
            self.problems.extend(port.inactive(adapter).or(unaddressed.then_some(Finding::NoGids)));
            self.ready |= port.state == PortState::Active && !unaddressed && !transports.is_empty();
            PortReport { port, gids, chosen }
        });
        let ports = ports.collect();
        self.devices.push(DeviceReport { name: adapter.name(), ports, transports, flags });
    }

    fn as_text(&self) -> String {
        let list =
            |items: Vec<&str>| if items.is_empty() { "none".into() } else { items.join(" ") };
        let mut text = String::new();
        for device in &self.devices {
            let flags = |works: bool| {
                list(
                    device.flags.iter().filter(|flag| flag.1 == works).map(|flag| flag.0).collect(),
                )
            };
            let transports =
                list(device.transports.iter().map(|transport| transport.name()).collect());
            let _ = writeln!(
                text,
                "{}\n  transports: {transports}\n  flags that work: {}; that do not: {}",
                device.name,
                flags(true),
                flags(false)
            );
            for PortReport { port, gids, chosen } in &device.ports {
                let link = if port.ethernet {
                    "Ethernet".into()
                } else {
                    format!("InfiniBand, LID {}", port.lid)
                };
                let _ = writeln!(
                    text,
                    "  port {}: {}, {link}, MTU {} of at most {}",
                    port.number, port.state, port.active_mtu, port.max_mtu
                );
                for entry in gids {
                    let interface = entry.interface.as_deref().unwrap_or_default();
                    let mark = if *chosen == Some(entry.index) { "<- used without -g" } else { "" };
                    let line = format!(
                        "    GID {:<3} {:<10} {:<28} {interface:<8} {mark}",
                        entry.index, entry.kind, entry.gid
                    );
                    let _ = writeln!(text, "{}", line.trim_end());
                }
            }
        }
        let limit = os::locked_memory_limit()
            .map_or("unlimited".into(), |limit| format!("{} KiB", limit / 1024));
        let _ = writeln!(text, "locked memory: {limit}");
        for finding in &self.problems {
            let _ = writeln!(
                text,
                "{}: {finding}",
                if *finding == Finding::TrySim { "hint" } else { "problem" }
            );
        }
        text + if self.ready { "A pingpong can run here.\n" } else { "No pingpong can run here.\n" }
    }

    fn as_json(&self) -> Value {
        let gid = |entry: &GidEntry| json!({"index": entry.index, "gid": entry.gid, "type": entry.kind.to_string(), "interface": entry.interface});
        let port = |PortReport { port, gids, chosen }: &PortReport| {
            json!({
                "port": port.number,
                "state": port.state.to_string(),
                "link": if port.ethernet { "Ethernet" } else { "InfiniBand" },
                "lid": port.lid,
                "active_mtu": port.active_mtu,
                "max_mtu": port.max_mtu,
                "gids": Vec::from_iter(gids.iter().map(gid)),
                "chosen_gid_index": chosen,
            })
        };
        let device = |device: &DeviceReport| {
            let flags: serde_json::Map<_, _> =
                device.flags.iter().map(|&(flag, works)| (flag.into(), works.into())).collect();
            json!({"name": device.name, "transports": device.transports, "flags": flags, "ports": Vec::from_iter(device.ports.iter().map(port))})
        };
        let problem = |finding: &Finding| {
            let text = finding.to_string();
            json!({"problem": text, "command": finding.command()})
        };
        json!({
            "schema": SCHEMA,
            "ready": self.ready,
            "locked_memory_bytes": os::locked_memory_limit(),
            "devices": Vec::from_iter(self.devices.iter().map(device)),
            "problems": Vec::from_iter(self.problems.iter().map(problem)),
        })
    }
}
