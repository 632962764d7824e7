//! Examining the host. docs/doctor.md describes these fields, which are those of `--json`.

use crate::causes::gid;
use crate::causes::host_checks::{self, Expected, Inspected};
use crate::commands::flags::{FlagValues, flags_of};
use crate::diagnosis::{Counters, Defect, Error, Finding, GidEntry, PortState, Result, printable};
use crate::facts::{Card, Engine, Interface};
use crate::host::{self, Network, Sysfs, survey};
use crate::settings::{Op, Protocol, Transport};
use crate::verbs::{Adapter, PortAttributes, Rights, cm};
use crate::{endpoint, locked_memory, os};
use serde::Serialize;
use std::collections::BTreeMap;

/// Below this, anything but the smallest runs will fail.
const LITTLE_LOCKED_MEMORY: u64 = 1 << 20;
pub const FLAGS: [&str; 7] = ["-o", "-O", "-P", "-t", "-j", "-N", "-U"];

#[derive(Default, Serialize)]
pub struct HostReport {
    pub host: String,
    pub ready: bool,
    #[serde(skip)]
    pub as_expected: bool,
    pub locked_memory_bytes: Option<u64>,
    pub devices: Vec<DeviceReport>,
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
    /// Why it is not active.
    #[serde(skip)]
    pub inactive: Option<String>,
    pub link: &'static str,
    pub lid: u16,
    pub gbit_per_s: Option<f64>,
    pub active_mtu: u32,
    pub max_mtu: u32,
    pub gids: Vec<GidEntry>,
    pub chosen_gid_index: Option<u32>,
    pub interfaces: Vec<Interface>,
    /// Those that are not zero.
    pub counters: Option<Counters>,
}

#[derive(PartialEq, Serialize)]
pub struct Problem {
    pub code: String,
    pub problem: String,
    pub command: String,
    /// The one that it is about, if it is about one.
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

/// Whether the device gives what a run with `flag` needs. Only trying tells, for most of it.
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
    /// Of the `wanted` devices, or else of all.
    pub fn gather(wanted: &[String], expected: &Expected) -> Self {
        let (host, [locked_memory_bytes, _]) = (os::host_name(), os::locked_memory_limits());
        let (mut report, network) =
            (Self { host, locked_memory_bytes, ..Self::default() }, Network::read());
        let mut all_open = true;
        for opened in host::open_each(wanted) {
            all_open &= opened.is_ok();
            match opened {
                Ok(adapter) => report.examine(&adapter, &network),
                Err(error) => report.add_failure(&error),
            }
        }
        report.ready &= all_open || wanted.is_empty();
        if let Some((limit, remedy)) =
            locked_memory::limit().filter(|(limit, _)| *limit < LITTLE_LOCKED_MEMORY)
        {
            report.problems.retain(|problem| problem.code != "locked_memory");
            report.add(&Finding::LittleLockedMemory { limit, remedy });
        }
        let unmet = expected.unmet(report.devices.len(), &report.inspected);
        report.as_expected = unmet.is_empty();
        let defects = host_checks::defects(&report.inspected, &network.wiring());
        let problem = |defect: Defect| Problem::new(&defect, defect.command());
        report.problems.extend(defects.into_iter().chain(unmet).map(problem));
        report
    }

    fn add(&mut self, finding: &Finding) {
        let problem = Problem::new(finding, finding.command().unwrap_or("sudo dmesg".into()));
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    fn add_failure(&mut self, error: &Error) {
        error.findings().for_each(|finding| self.add(finding));
    }

    fn examine(&mut self, adapter: &Adapter, network: &Network) {
        let (name, iwarp, sysfs) =
            (adapter.name(), adapter.protocol() == Protocol::Iwarp, Sysfs::default());
        let attempts = Transport::ALL.map(|kind| attempt(adapter, kind, "").map(|()| kind));
        let transports = Vec::from_iter(attempts.iter().flatten().copied());
        let without_cm = iwarp.then(cm::EventChannel::open).and_then(Result::err);
        without_cm.iter().for_each(|error| self.add_failure(error));
        if let (true, Err(error)) = (transports.is_empty(), &attempts[0]) {
            self.add_failure(error);
        }
        let (card, mut ports) = (sysfs.card(&name), Vec::new());
        for found @ PortAttributes {
            number,
            state,
            ethernet,
            unspecified,
            needs_gid,
            lid,
            active_mtu,
            max_mtu,
            ..
        } in adapter.ports()
        {
            let port = survey::describe(adapter, found, network);
            let chosen =
                gid::choose(&port, None, None, &|_, _| true).filter(|_| ethernet || needs_gid);
            let gidless = (ethernet || needs_gid) && chosen.is_none() && !iwarp;
            let unaddressed = (iwarp && gid::for_rdma_cm(&port, None, None, None).is_none())
                .then(|| Finding::CmNeedsAddress { device: name.clone(), ethernet });
            let obstacle = port.inactive().or(gidless.then_some(Finding::NoGids)).or(unaddressed);
            obstacle.iter().for_each(|finding| self.add(finding));
            self.ready |= obstacle.is_none() && without_cm.is_none() && !transports.is_empty();
            let gbit_per_s = sysfs.gbit_per_s(&name, number).filter(|_| port.is_active());
            let mut counters = sysfs.counters(&name, number);
            if let Some(counters) = &mut counters {
                counters.retain(|_, count| *count > 0);
            }
            ports.push(PortReport {
                port: number,
                state,
                inactive: port.inactive().map(|finding| finding.to_string()),
                link: match (ethernet, unspecified) {
                    (true, _) => "Ethernet",
                    (_, true) => "unspecified",
                    _ => "InfiniBand",
                },
                lid,
                gbit_per_s,
                active_mtu,
                max_mtu,
                gids: port.gids.clone(),
                chosen_gid_index: chosen.map(|entry| entry.index),
                interfaces: port.interfaces.clone(),
                counters,
            });
            self.inspected.push(Inspected { port, card: card.clone(), gbit_per_s });
        }
        let flags = FLAGS.map(|flag| (flag, attempt(adapter, Transport::Rc, flag).is_ok())).into();
        let engine = sysfs.engine(&name, adapter.capabilities().map_or(0, |has| has.vendor));
        self.devices.push(DeviceReport { name, card, engine, iwarp, transports, flags, ports });
    }
}
