//! Examining the host. docs/doctor.md describes these fields, which are those of `--json`.

use super::gpus::GpuReport;
use super::port::{PortReport, obstacle};
use crate::causes::host_checks::{self, Inspected, Inspection};
use crate::commands::flags::{FlagValues, flags_of};
use crate::diagnosis::{Defect, Error, Finding, Result, printable, word};
use crate::facts::{Card, Engine, GpuInUse, Port, PortKind};
use crate::host::{self, Network, RoutingTables, Sysfs, survey};
use crate::settings::{GpuChoice, Op, Protocol, Transport};
use crate::verbs::{Adapter, Rights, cm};
use crate::{endpoint, locked_memory, os, rdma_cgroup};
use serde::Serialize;
use std::collections::BTreeMap;

pub const FLAGS: [&str; 7] = ["-o", "-O", "-P", "-t", "-j", "-N", "-U"];

#[derive(Default, Serialize)]
pub struct HostReport {
    pub host: String,
    pub ready: bool,
    #[serde(skip)]
    pub as_expected: bool,
    /// Whether `--gpu` has failed on some adapter.
    #[serde(skip)]
    pub lacks_gpu_memory: bool,
    pub locked_memory_bytes: Option<u64>,
    pub devices: Vec<DeviceReport>,
    pub gpus: Vec<GpuReport>,
    pub left_out: Vec<LeftOut>,
    pub problems: Vec<Problem>,
    #[serde(skip)]
    inspected: Vec<Inspected>,
}

#[derive(Serialize)]
#[expect(clippy::struct_excessive_bools, reason = "each is an independent device capability")]
pub struct DeviceReport {
    pub name: String,
    #[serde(flatten)]
    pub card: Card,
    #[serde(skip)]
    pub engine: Engine,
    pub iwarp: bool,
    /// What the `rdma.max` of a cgroup allows this process.
    pub cgroup_limits: Option<String>,
    pub transports: Vec<Transport>,
    pub rdma_write: bool,
    pub rdma_read: bool,
    pub completion_events: bool,
    pub flags: BTreeMap<&'static str, bool>,
    /// The GPU whose memory it has registered, if `--gpu` has asked for that.
    pub gpu: Option<GpuInUse>,
    pub ports: Vec<PortReport>,
}

/// A device or a port that was not judged, and that is no problem.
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
    fn of(finding: &Finding) -> Self {
        Self::new(finding, finding.command().unwrap_or("sudo dmesg".into()))
    }

    fn new(cause: &(impl Serialize + ToString), command: String) -> Self {
        let fields = serde_json::json!(cause);
        let code = fields["code"].as_str().unwrap_or_default().into();
        let device = fields["device"].as_str().map(Into::into);
        Self { code, problem: printable(&cause.to_string()), command, device }
    }
}

/// Tries to create what a run with `flag` needs, since no attribute tells of most of that.
fn attempt(adapter: &Adapter, transport: Transport, op: Op, flag: &str) -> Result<()> {
    let mut values = FlagValues::new(transport);
    values.settings.size = 256;
    values.settings.qps = 1;
    values.settings.check = true;
    values.memory.odp = flag == "-P";
    for found in flags_of(transport).filter(|found| flag.ends_with(found.short)) {
        values.switch_on(found);
    }
    let (local, settings) = values.finish()?;
    let regions = endpoint::create_regions(adapter, &local, &settings, Rights::NONE)?;
    if flag == "-P" {
        regions.prefetch()?;
    }
    let shape = endpoint::queue_shape(op, local.ib_port, &settings);
    endpoint::create_queues(regions, shape, transport)?;
    Ok(())
}

impl HostReport {
    pub fn gather(inspection: &Inspection) -> Self {
        let Inspection { choice, expected, .. } = inspection;
        let [locked_memory_bytes, _] = os::locked_memory_limits();
        let mut report = Self { host: os::host_name(), locked_memory_bytes, ..Self::default() };
        let network = Network::read();
        let mut adapters = Vec::new();
        let mut all_open = true;
        for opened in host::open_each(choice) {
            all_open &= opened.is_ok();
            match opened {
                Ok(adapter) => adapters.push(adapter),
                Err(error) => report.add_failure(&error),
            }
        }
        let ports = chosen_ports(&adapters, inspection, &network);
        let tables = RoutingTables::read();
        for adapter in &adapters {
            let own: Vec<_> = ports.iter().filter(|port| port.device == adapter.name()).collect();
            report.add_device(adapter, &own, &network, &tables);
            if let (Some(gpu), true) =
                (&inspection.gpu, own.iter().any(|port| port.kind.is_compute()))
            {
                report.try_gpu(adapter, gpu);
            }
        }
        report.ready &= all_open || choice.named.is_empty();
        if choice.named.is_empty() && report.ready && os::is_in_container() {
            report.leave_out_devices_of_other_containers();
        }
        let excluded = |name: &String| LeftOut {
            device: name.clone(),
            reason: "--exclude names it, if this host has it",
        };
        report.left_out.extend(choice.excluded.iter().map(excluded));
        report.check_locked_memory();

        let problem = |defect: Defect| Problem::new(&defect, defect.command());
        let defects = host_checks::defects(&report.inspected, &network.wiring());
        report.problems.extend(defects.into_iter().map(problem));
        if choice.named.is_empty() && report.ready {
            report.suggest_excluding(&ports);
        }
        let unmet = expected.unmet(&report.inspected);
        report.as_expected = unmet.is_empty();
        report.problems.extend(unmet.into_iter().map(problem));
        report
    }

    /// Adds to the report of the last device.
    fn try_gpu(&mut self, adapter: &Adapter, choice: &GpuChoice) {
        let device = adapter.name();
        match endpoint::try_gpu(adapter, choice) {
            Ok(gpu) => {
                if let Some(report) = self.devices.last_mut() {
                    report.gpu = Some(gpu);
                }
                for finding in host::gpus::remarks(choice, &device).unwrap_or_default() {
                    self.add(&finding);
                }
            }
            Err(error) => {
                self.lacks_gpu_memory = true;
                let mut findings = error.findings();
                let Some(first) = findings.next() else { return };
                // The causes are alternatives, and mending either one is enough.
                let mut problem = Problem::of(first);
                for cause in findings.map(Problem::of) {
                    problem.problem += &format!("; {}", cause.problem);
                }
                self.add_problem(problem);
            }
        }
    }

    /// A port that is down or has no address may be a spare that could not be told from a rail.
    fn suggest_excluding(&mut self, ports: &[Port]) {
        for problem in &mut self.problems {
            let mut own = ports.iter().filter(|port| Some(&port.device) == problem.device.as_ref());
            let spare = match problem.code.as_str() {
                "port_not_active" => own.find(|port| !port.is_active()),
                "no_address" | "no_own_interface" => own.find(|port| !port.kind.is_compute()),
                _ => None,
            };
            if let Some(port) = spare {
                let name = word(&port.name());
                problem.problem += &format!("; if it is unused, add --exclude {name}");
            }
        }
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
        self.add_problem(Problem::of(finding));
    }

    fn add_problem(&mut self, problem: Problem) {
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    fn add_failure(&mut self, error: &Error) {
        for finding in error.findings() {
            self.add(finding);
        }
    }

    fn add_device(
        &mut self,
        adapter: &Adapter,
        own: &[&Port],
        network: &Network,
        tables: &RoutingTables,
    ) {
        let name = adapter.name();
        let iwarp = adapter.protocol() == Protocol::Iwarp;
        let (transports, mut failure) = working_transports(adapter);
        if iwarp {
            failure = cm::EventChannel::open().err().or(failure);
        }
        let card = Sysfs::default().card(&name);
        let mut ports = Vec::new();
        for &port in own {
            let Ok(attributes) = adapter.port(port.number) else { continue };
            let report = PortReport::new(port, attributes, network, tables);
            let obstacle = obstacle(port, &report);
            self.ready |=
                obstacle.is_none() && failure.is_none() && port.kind != PortKind::Management;
            if let Some(reason) = port.kind.why_left_out() {
                self.left_out.push(LeftOut { device: port.name(), reason });
            } else {
                for finding in failure.iter().flat_map(Error::findings).chain(&obstacle) {
                    self.add(finding);
                }
                self.inspected.push(Inspected {
                    port: port.clone(),
                    card: card.clone(),
                    gbit_per_s: report.gbit_per_s,
                    bond: report.bond.clone(),
                    ethernet: report.ethernet.clone(),
                    routing: report.routing.clone(),
                });
            }
            ports.push(report);
        }
        // Both operations are part of rc, whereas on srd they depend on the device's generation.
        let has = |op| {
            transports.contains(&Transport::Rc) || attempt(adapter, Transport::Srd, op, "").is_ok()
        };
        self.devices.push(DeviceReport {
            rdma_write: has(Op::Write),
            rdma_read: has(Op::Read),
            completion_events: adapter.has_completion_events(),
            engine: host::engine(adapter),
            cgroup_limits: rdma_cgroup::limits(&name).map(|(limits, _)| limits),
            flags: FLAGS
                .map(|flag| (flag, attempt(adapter, Transport::Rc, Op::Send, flag).is_ok()))
                .into(),
            name,
            card,
            iwarp,
            transports,
            gpu: None,
            ports,
        });
    }
}

/// Ports that were named are all judged, so they are not classified.
fn chosen_ports(adapters: &[Adapter], inspection: &Inspection, network: &Network) -> Vec<Port> {
    let Inspection { choice, only_port, .. } = inspection;
    let mut ports = survey::ports(adapters, network);
    ports.retain(|port| {
        only_port.is_none_or(|only| only == port.number) && !port.is_excluded_by(choice)
    });
    if choice.named.is_empty() {
        host::classify(&mut ports, adapters, network);
    }
    ports
}

/// Returns the transports that work. If none does, it also returns the failure of rc.
fn working_transports(adapter: &Adapter) -> (Vec<Transport>, Option<Error>) {
    let mut working = Vec::new();
    let mut first_failure = None;
    for transport in Transport::ALL {
        match attempt(adapter, transport, Op::Send, "") {
            Ok(()) => working.push(transport),
            Err(error) => first_failure = first_failure.or(Some(error)),
        }
    }
    let failure = if working.is_empty() { first_failure } else { None };
    (working, failure)
}
