//! Reads the figures of an earlier run from its `--json` output.

use super::saved::SavedLines;
use crate::causes::host_checks::Inspection;
use crate::diagnosis::{Error, Result, escape, over_limit};
use crate::facts::port_name;
use crate::mesh::fabric::Fabric;
use crate::mesh::inventory::HostProblem;
use crate::mesh::samples::median;
use crate::mesh::schedule::{PortId, PortPair};
use crate::mesh::thresholds::Speed;
use crate::settings::DeviceChoice;
use serde::Deserialize;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

const MAX_LINKS: u64 = 1 << 25;
const MAX_PLACES: u64 = 1 << 20;

/// A host, a device and a port.
type PortKey = (String, String, u8);

#[derive(Clone, Default)]
pub struct Baseline {
    places: HashMap<PortKey, usize>,
    links: Vec<([u32; 2], Speed)>,
}

#[derive(Deserialize)]
struct BaselineLine {
    r#type: String,
    host: Option<String>,
    device: Option<String>,
    port: Option<u8>,
    remote_host: Option<String>,
    remote_device: Option<String>,
    remote_port: Option<u8>,
    rtt_ns: Option<f32>,
    mbit_per_s: Option<f32>,
    remote_mbit_per_s: Option<f32>,
    /// Only the verdict's line has `links` and `complete`.
    links: Option<u64>,
    complete: Option<bool>,
}

impl BaselineLine {
    fn speed(&self) -> Option<Speed> {
        let mbit_per_s = self.mbit_per_s?.min(self.remote_mbit_per_s?);
        Some(Speed { mbit_per_s, rtt_ns: self.rtt_ns? })
    }

    /// An end that was absent has no device.
    fn ends(self) -> [Option<PortKey>; 2] {
        let ends = [
            (self.host, self.device, self.port),
            (self.remote_host, self.remote_device, self.remote_port),
        ];
        ends.map(|(host, device, port)| Some((host?, device?, port?)))
    }
}

impl Baseline {
    pub fn read(path: &Path) -> Result<Self> {
        let mut lines = SavedLines::open(path)?;
        let mut baseline = Self::default();
        let mut links = 0;
        let mut is_complete = false;
        while let Some(line) = lines.read::<BaselineLine>()? {
            // A baseline that lacks some links would let the loss of their ports pass.
            is_complete = line.r#type == "verdict" && line.links == Some(links);
            if is_complete && line.complete != Some(true) {
                return Err(lines.error("comes from a run that was interrupted"));
            }
            if line.r#type == "link" {
                links += 1;
                baseline.add(line)?;
            }
        }
        if !is_complete {
            Err(lines.not_one_run())
        } else if baseline.links.is_empty() {
            Err(lines.error("has no link with a measured speed"))
        } else {
            Ok(baseline)
        }
    }

    /// Adds a link. A link without figures still shows which ports existed.
    fn add(&mut self, line: BaselineLine) -> Result<()> {
        over_limit("the links of a baseline", self.links.len() as u64, MAX_LINKS)?;
        over_limit("the ports of a baseline", self.places.len() as u64, MAX_PLACES)?;
        let speed = line.speed();
        let [near, far] = line.ends().map(|place| {
            let next = self.places.len();
            Some(*self.places.entry(place?).or_insert(next) as u32)
        });
        if let (Some(near), Some(far), Some(speed)) = (near, far, speed) {
            self.links.push(([near, far], speed));
        }
        Ok(())
    }

    /// Returns the earlier figures of this fabric's links, and records the hosts and ports that
    /// have disappeared.
    pub fn apply(
        mut self,
        fabric: &mut Fabric,
        inspection: &Inspection,
    ) -> Result<HashMap<PortPair, Speed>> {
        let mut ports = vec![None; self.places.len()];
        for id in 0..fabric.ports.len() as PortId {
            let place = fabric
                .facts(id)
                .map(|facts| (fabric.host_of(id).name.clone(), facts.device.clone(), facts.number));
            if let Some(index) = place.and_then(|place| self.places.remove(&place)) {
                ports[index] = Some(id);
            }
        }
        let Inspection { choice, only_port, .. } = inspection;
        self.places.retain(|(_, device, number), _| {
            only_port.is_none_or(|only| only == *number) && !choice.excludes_port(device, *number)
        });
        self.note_missing_ports(fabric, choice);
        self.note_missing_hosts(fabric);
        let known = self.links.into_iter().filter_map(|(ends, speed)| {
            let [near, far] = ends.map(|end| ports[end as usize]);
            Some(([near?.min(far?), near?.max(far?)], speed))
        });
        let mut known: HashMap<_, _> = known.collect();
        cap_at_rail_median(fabric, &mut known);
        if known.is_empty() && !fabric.ports.is_empty() {
            return Err(Error::rule("--baseline has no link of these hosts and devices"));
        }
        Ok(known)
    }

    /// Gives a problem to each host that has lost a port. By now `places` holds only the ports that
    /// are not in the fabric.
    fn note_missing_ports(&self, fabric: &mut Fabric, choice: &DeviceChoice) {
        let ports = fabric.hosts.iter().flat_map(|host| &host.inventory.ports);
        let in_use: HashSet<_> = ports.map(|port| port.device.clone()).collect();
        for host in fabric.hosts.iter_mut().filter(|host| host.absent.is_none()) {
            // If `-d` names an interface that has gone, only the other hosts show its device.
            let lacks_any = !host.inventory.lacks.is_empty();
            for (_, device, number) in self.places.keys().filter(|(name, ..)| *name == host.name) {
                let is_wanted = choice.named.is_empty()
                    || choice.names(device)
                    || (lacks_any && in_use.contains(device));
                let is_left_out = host.inventory.problems.iter().any(|problem| {
                    problem.code == HostProblem::LEFT_OUT
                        && problem.device == Some(port_name(device, *number))
                });
                if is_wanted && !is_left_out {
                    let text =
                        format!("{} is in the baseline, but not in this run", escape(device));
                    let problem = HostProblem::new(HostProblem::ONLY_IN_BASELINE, None, text);
                    host.inventory.problems.push(problem);
                }
            }
        }
    }

    /// A missing host is not a fault, because a part of a cluster may be tested against the
    /// baseline of the whole cluster.
    fn note_missing_hosts(&self, fabric: &mut Fabric) {
        let mut left_out: BTreeSet<_> = self.places.keys().map(|(host, ..)| host).collect();
        for host in &fabric.hosts {
            left_out.remove(&host.name);
        }
        fabric.left_out = left_out.into_iter().map(|name| escape(name)).collect();
    }
}

/// Caps each link's figure at its rail's median, because a single figure may have been high by
/// luck.
fn cap_at_rail_median(fabric: &Fabric, speeds: &mut HashMap<PortPair, Speed>) {
    let mut of_rails = HashMap::<_, Vec<_>>::new();
    for (&ends, speed) in &*speeds {
        of_rails.entry(fabric.rails_of(ends)).or_default().push(speed.mbit_per_s);
    }
    let medians: HashMap<_, _> =
        of_rails.into_iter().filter_map(|(rails, rates)| Some((rails, median(rates)?))).collect();
    for (&ends, speed) in speeds {
        speed.mbit_per_s = speed.mbit_per_s.min(medians[&fabric.rails_of(ends)]);
    }
}

#[test]
fn a_port_that_was_named_by_its_interface_may_vanish_too() {
    let vanished = |lacks: Vec<usize>| {
        let mut hosts = crate::mesh::made_up::fabric(5, 2).hosts;
        for host in &mut hosts[2..] {
            host.inventory.ports.pop();
        }
        hosts[2].inventory.lacks = lacks;
        let places = [(0, 0), (1, 0), (2, 1), (2, 7)]
            .map(|(host, rail)| (format!("gpu0{host}"), format!("mlx5_{rail}"), 1));
        let links = vec![([0, 1], Speed { mbit_per_s: 1.0, rtt_ns: 1.0 })];
        let baseline = Baseline { places: places.into_iter().zip(0..).collect(), links };
        let mut fabric = Fabric::new(hosts);
        let choice = DeviceChoice { named: vec!["ib0".into(), "ib1".into()], excluded: vec![] };
        baseline.apply(&mut fabric, &Inspection { choice, ..Inspection::default() }).unwrap();
        let problems = fabric.hosts.iter().flat_map(|host| &host.inventory.problems);
        problems.filter(|problem| problem.code == HostProblem::ONLY_IN_BASELINE).count()
    };
    assert_eq!([vanished(vec![]), vanished(vec![1])], [0, 1]);
}
