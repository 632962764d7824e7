//! Examining the host. docs/doctor.md describes these fields, which are those of `--json`.

use crate::causes::gid;
use crate::causes::host_checks::{self, Inspected, Inspection};
use crate::commands::flags::{FlagValues, flags_of};
use crate::diagnosis::{Counters, Defect, Error, Finding, GidEntry, PortState, Result, printable};
use crate::facts::{Bond, Card, Engine, Interface, Port};
use crate::host::{self, Network, Sysfs, survey};
use crate::settings::{Op, Protocol, Transport};
use crate::verbs::{Adapter, PortAttributes, Rights, cm};
use crate::{endpoint, locked_memory, os};
use serde::Serialize;
use std::collections::BTreeMap;

pub const FLAGS: [&str; 7] = ["-o", "-O", "-P", "-t", "-j", "-N", "-U"];

#[derive(Default, Serialize)]
pub struct HostReport {
    pub host: String,
    pub ready: bool,
    #[serde(skip)]
    pub as_expected: bool,
    pub locked_memory_bytes: Option<u64>,
    pub devices: Vec<DeviceReport>,
    pub left_out: Vec<LeftOut>,
    pub problems: Vec<Problem>,
    #[serde(skip)]
    inspected: Vec<Inspected>,
}

#[derive(Serialize)]
pub struct DeviceReport {
    pub name: String,
    #[serde(flatten)]
    pub card: Card,
    #[serde(skip)]
    pub engine: Engine,
    pub iwarp: bool,
    pub transports: Vec<Transport>,
    pub flags: BTreeMap<&'static str, bool>,
    pub ports: Vec<PortReport>,
}

#[derive(Serialize)]
pub struct PortReport {
    pub port: u8,
    pub state: PortState,
    /// Why the port is not active.
    #[serde(skip)]
    pub inactive: Option<String>,
    pub link: &'static str,
    pub lid: u16,
    /// The start of the partition table, on InfiniBand.
    pub pkeys: Option<Vec<u16>>,
    pub gbit_per_s: Option<f64>,
    pub active_mtu: u32,
    pub max_mtu: u32,
    pub gids: Vec<GidEntry>,
    pub chosen_gid_index: Option<u32>,
    pub interfaces: Vec<Interface>,
    pub bond: Option<Bond>,
    /// The error counters that are not zero.
    pub counters: Option<Counters>,
}

/// A device of the host that was not checked, and that is no problem.
#[derive(Serialize)]
pub struct LeftOut {
    pub device: String,
    pub reason: &'static str,
}

#[derive(PartialEq, Serialize)]
pub struct Problem {
    pub code: String,
    pub problem: String,
    pub command: String,
    /// The device that the problem is about, if it is about one.
    #[serde(skip)]
    pub device: Option<String>,
}

impl Problem {
    fn new(cause: &(impl Serialize + ToString), command: String) -> Self {
        let fields = serde_json::json!(cause);
        let code = fields["code"].as_str().unwrap_or_default().into();
        let device = fields["device"].as_str().map(Into::into);
        Self { code, problem: printable(&cause.to_string()), command, device }
    }
}

/// Tries to create what a run with `flag` needs, since no attribute tells of most of that.
fn attempt(adapter: &Adapter, transport: Transport, flag: &str) -> Result<()> {
    let mut values = FlagValues::new(transport);
    values.settings.size = 256;
    values.settings.qps = 1;
    values.memory.odp = flag == "-P";
    for found in flags_of(transport).filter(|found| flag.ends_with(found.short)) {
        values.switch_on(found);
    }
    let (local, settings) = values.finish()?;
    let regions = endpoint::create_regions(adapter, &local, &settings, Rights::NONE)?;
    if flag == "-P" {
        regions.prefetch()?;
    }
    let shape = endpoint::queue_shape(Op::Send, local.ib_port, &settings);
    endpoint::create_queues(regions, shape, transport)?;
    Ok(())
}

impl HostReport {
    pub fn gather(inspection: &Inspection) -> Self {
        let Inspection { choice, expected, .. } = inspection;
        let [locked_memory_bytes, _] = os::locked_memory_limits();
        let mut report = Self { host: os::host_name(), locked_memory_bytes, ..Self::default() };
        let network = Network::read();
        let mut all_open = true;
        for opened in host::open_each(choice) {
            all_open &= opened.is_ok();
            match opened {
                Ok(adapter) => report.add_device(&adapter, inspection, &network),
                Err(error) => report.add_failure(&error),
            }
        }
        report.ready &= all_open || choice.named.is_empty();
        if choice.named.is_empty() && report.ready && os::is_in_container() {
            report.leave_out_devices_of_other_containers();
        }
        report.check_locked_memory();
        let unmet = expected.unmet(report.devices.len(), &report.inspected);
        report.as_expected = unmet.is_empty();
        let defects = host_checks::defects(&report.inspected, &network.wiring());
        let problem = |defect: Defect| Problem::new(&defect, defect.command());
        report.problems.extend(defects.into_iter().chain(unmet).map(problem));
        report
    }

    /// A pod sees all of the host's devices in sysfs, and has the files of only its own.
    fn leave_out_devices_of_other_containers(&mut self) {
        let is_missing_file = |problem: &Problem| problem.code == "no_device_file";
        let missing = self.problems.iter().filter(|problem| is_missing_file(problem));
        let reason = "this container has no file for it in /dev/infiniband";
        let devices = missing.filter_map(|problem| problem.device.clone());
        self.left_out.extend(devices.map(|device| LeftOut { device, reason }));
        self.problems.retain(|problem| !is_missing_file(problem));
    }

    fn check_locked_memory(&mut self) {
        /// Jobs on adapters register gigabytes, so the usual limit of 8 MiB stops them.
        const ENOUGH_FOR_JOBS: u64 = 1 << 30;
        /// Below this, anything but the smallest runs will fail.
        const ENOUGH_FOR_TESTS: u64 = 1 << 20;
        let has_adapter = self.devices.iter().any(|device| device.engine == Engine::Hardware);
        let enough = if has_adapter { ENOUGH_FOR_JOBS } else { ENOUGH_FOR_TESTS };
        if let Some((limit, remedy)) = locked_memory::limit().filter(|(limit, _)| *limit < enough) {
            self.problems.retain(|problem| problem.code != "locked_memory");
            self.add(&Finding::LittleLockedMemory { limit, remedy });
        }
    }

    fn add(&mut self, finding: &Finding) {
        let problem = Problem::new(finding, finding.command().unwrap_or("sudo dmesg".into()));
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    fn add_failure(&mut self, error: &Error) {
        for finding in error.findings() {
            self.add(finding);
        }
    }

    fn add_device(&mut self, adapter: &Adapter, inspection: &Inspection, network: &Network) {
        let name = adapter.name();
        let sysfs = Sysfs::default();
        let iwarp = adapter.protocol() == Protocol::Iwarp;
        let mut can_connect = true;
        if iwarp {
            if let Err(error) = cm::EventChannel::open() {
                self.add_failure(&error);
                can_connect = false;
            }
        }
        let transports = self.working_transports(adapter);
        let card = sysfs.card(&name);
        let mut ports = Vec::new();
        for attributes in adapter.ports() {
            let port = survey::describe(adapter, attributes, network);
            let is_other_port = inspection.only_port.is_some_and(|only| only != port.number);
            if is_other_port || port.is_excluded_by(&inspection.choice) {
                continue;
            }
            let report = PortReport::new(&port, attributes, network);
            match obstacle(&port, &report) {
                Some(finding) => self.add(&finding),
                None => self.ready |= can_connect && !transports.is_empty(),
            }
            let gbit_per_s = report.gbit_per_s;
            let bond = report.bond.clone();
            self.inspected.push(Inspected { port, card: card.clone(), gbit_per_s, bond });
            ports.push(report);
        }
        let flags = FLAGS.map(|flag| (flag, attempt(adapter, Transport::Rc, flag).is_ok())).into();
        let engine = sysfs.engine(&name, adapter.capabilities().map_or(0, |has| has.vendor));
        self.devices.push(DeviceReport { name, card, engine, iwarp, transports, flags, ports });
    }

    /// If none works, the failure of rc is the problem.
    fn working_transports(&mut self, adapter: &Adapter) -> Vec<Transport> {
        let mut working = Vec::new();
        let mut first_failure = None;
        for transport in Transport::ALL {
            match attempt(adapter, transport, "") {
                Ok(()) => working.push(transport),
                Err(error) => first_failure = first_failure.or(Some(error)),
            }
        }
        if let (true, Some(error)) = (working.is_empty(), first_failure) {
            self.add_failure(&error);
        }
        working
    }
}

impl PortReport {
    fn new(port: &Port, attributes: PortAttributes, network: &Network) -> Self {
        let sysfs = Sysfs::default();
        let mut counters = sysfs.counters(&port.device, port.number);
        if let Some(counters) = &mut counters {
            counters.retain(|_, count| *count > 0);
        }
        let has_any_route = |_: &GidEntry, _| true;
        let uses_gids = port.ethernet || port.needs_gid;
        let chosen = if uses_gids { gid::choose(port, None, None, &has_any_route) } else { None };
        let gbit_per_s = if port.is_active() { sysfs.gbit_per_s(port) } else { None };
        Self {
            port: port.number,
            state: port.state,
            inactive: port.inactive().map(|finding| finding.to_string()),
            link: match (port.ethernet, attributes.unspecified) {
                (true, _) => "Ethernet",
                (_, true) => "unspecified",
                _ => "InfiniBand",
            },
            lid: port.lid,
            pkeys: if port.ethernet { None } else { sysfs.pkeys(port) },
            gbit_per_s,
            active_mtu: port.active_mtu,
            max_mtu: attributes.max_mtu,
            gids: port.gids.clone(),
            chosen_gid_index: chosen.map(|entry| entry.index),
            interfaces: port.interfaces.clone(),
            bond: network.bond_of(port),
            counters,
        }
    }
}

/// Returns what keeps any run from using the port.
fn obstacle(port: &Port, report: &PortReport) -> Option<Finding> {
    if !port.is_active() {
        return port.inactive();
    }
    let lacks_a_gid = (port.ethernet || port.needs_gid) && report.chosen_gid_index.is_none();
    match port.protocol() {
        Protocol::InfiniBand if lacks_a_gid => Some(Finding::NoGids),
        Protocol::Iwarp if gid::for_rdma_cm(port, None, None, None).is_none() => {
            Some(Finding::CmNeedsAddress { device: port.device.clone(), ethernet: port.ethernet })
        }
        _ => None,
    }
}
