//! Keeping a run on one core, or on the cores near its adapter. Memory that is first touched
//! afterwards comes from their NUMA node.

use super::sysfs::{Sysfs, text};
use crate::diagnosis::{Finding, Kind, Result};
use crate::os;
use crate::settings::Cpu;
use std::collections::BTreeMap;

/// Pins the calling thread. Returns the core, and a finding if the core should be near `device` and
/// is not.
pub fn pin(cpu: &Cpu, device: &str) -> Result<(usize, Option<Finding>)> {
    let (choices, is_far) = match cpu {
        Cpu::Number(number) => (vec![*number], false),
        Cpu::NearAdapter { allowed, half } => Sysfs::default().cores_for(device, allowed, *half),
    };
    // The scheduler knows which core is idle, so we let it choose and then stay on that core.
    let cpu = os::run_on(&choices).and_then(|chosen| os::run_on(&[chosen])).map_err(|error| {
        let action = format!("run on the cores {choices:?}");
        let errno = error.raw_os_error().unwrap_or(libc::EINVAL);
        Kind::Invalid.because(Finding::System { action, errno })
    })?;
    Ok((cpu, is_far.then(|| Finding::FarCpu { device: device.into(), cpu })))
}

/// Keeps the calling thread on the NUMA node of an adapter, until it is dropped.
pub struct NodeBinding {
    allowed_before: Vec<usize>,
}

impl NodeBinding {
    /// Returns `None` if that would change nothing, or might crowd the thread.
    pub fn to_device(device: &str) -> Option<Self> {
        let near = Sysfs::default().near_cores(device)?;
        Self::to_cores(&roomy_subset(&near, &os::allowed_cpus())?)
    }

    fn to_cores(cores: &[usize]) -> Option<Self> {
        let allowed_before = os::allowed_cpus();
        os::run_on(cores).ok()?;
        Some(Self { allowed_before })
    }
}

impl Drop for NodeBinding {
    fn drop(&mut self) {
        let _ = os::run_on(&self.allowed_before);
    }
}

/// Returns how many cores each port has when all work at once. `devices` names each port's device.
pub fn cores_of_a_port(devices: &[&str]) -> usize {
    Sysfs::default().cores_of_a_port(devices, &os::allowed_cpus(), os::usable_cores())
}

/// Returns the `allowed` cores that are `near`, if they are fewer but still enough.
fn roomy_subset(near: &[usize], allowed: &[usize]) -> Option<Vec<usize>> {
    /// Each port of a mesh polls on a core of its own, and up to this many ports share a node.
    const ENOUGH_CORES: usize = 8;
    let both: Vec<_> = allowed.iter().copied().filter(|cpu| near.contains(cpu)).collect();
    (ENOUGH_CORES..allowed.len()).contains(&both.len()).then_some(both)
}

impl Sysfs {
    /// Returns the cores of the device's NUMA node, or `None` for a software device.
    fn near_cores(&self, device: &str) -> Option<Vec<usize>> {
        let list = text(self.device(device).join("device/local_cpulist"))?;
        let mut cores = Vec::new();
        for range in list.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            cores.extend((first.parse::<u16>().ok()?..=last.parse().ok()?).map(usize::from));
        }
        Some(cores)
    }

    /// The ports that are bound to one NUMA node share its cores, however idle the other nodes are.
    fn cores_of_a_port(&self, devices: &[&str], allowed: &[usize], usable: usize) -> usize {
        let mut ports_of_nodes = BTreeMap::<Vec<usize>, usize>::new();
        for device in devices {
            if let Some(node) =
                self.near_cores(device).and_then(|near| roomy_subset(&near, allowed))
            {
                *ports_of_nodes.entry(node).or_default() += 1;
            }
        }
        let shares = ports_of_nodes.iter().map(|(node, ports)| node.len() / ports);
        shares.fold(usable / devices.len().max(1), usize::min)
    }

    /// Returns the cores to choose from, and whether they are far from `device`. The two sides take
    /// alternate cores, as `half` says. A software device is near every core.
    fn cores_for(&self, device: &str, allowed: &[usize], half: usize) -> (Vec<usize>, bool) {
        let of_node = self.near_cores(device);
        let is_near = |cpu: &usize| of_node.as_ref().is_none_or(|cores| cores.contains(cpu));
        let near: Vec<_> = allowed.iter().copied().filter(is_near).collect();
        let cores = if near.is_empty() { allowed } else { &near };
        let skipped = if cores.len() > 1 { half } else { 0 };
        (cores.iter().copied().skip(skipped).step_by(2).collect(), near.is_empty())
    }
}

#[test]
fn the_two_sides_share_out_the_allowed_cores_near_the_adapter() {
    let tree = super::sysfs::tests::Tree::new();
    tree.add("sys/class/infiniband/mlx5_0", "device/local_cpulist=2-4,9");
    let cores =
        |device, allowed: &[usize]| [0, 1].map(|half| tree.0.cores_for(device, allowed, half));
    assert_eq!(cores("mlx5_0", &[0, 2, 3, 4, 5, 9]), [(vec![2, 4], false), (vec![3, 9], false)]);
    assert_eq!(cores("mlx5_0", &[1, 9]), [(vec![9], false), (vec![9], false)]);
    assert_eq!(cores("mlx5_0", &[0, 1]), [(vec![0], true), (vec![1], true)]);
    assert_eq!(cores("rxe0", &[0, 1]), [(vec![0], false), (vec![1], false)]);
}

#[test]
fn a_thread_is_bound_to_its_node_only_where_it_has_room() {
    let cores = |range: std::ops::Range<usize>| range.collect::<Vec<_>>();
    for (near, allowed, expected) in [
        (0..56, 0..112, Some(0..56)),
        (0..56, 48..64, Some(48..56)),
        (0..4, 0..8, None),
        (0..56, 55..63, None),
        (0..56, 56..112, None),
        (0..56, 0..56, None),
    ] {
        assert_eq!(roomy_subset(&cores(near), &cores(allowed)), expected.map(cores));
    }
}

#[test]
fn a_port_has_its_share_of_its_node_and_of_the_quota() {
    let tree = super::sysfs::tests::Tree::new();
    for (device, cores) in [("a", "0-15"), ("b", "0-15"), ("c", "16-31")] {
        tree.add(
            &format!("sys/class/infiniband/{device}"),
            &format!("device/local_cpulist={cores}"),
        );
    }
    let allowed: Vec<_> = (0..32).collect();
    for (devices, usable, expected) in [
        (&["a", "c"][..], 32, 16),
        (&["a", "b"], 32, 8),
        (&["a", "a", "b", "c"], 32, 5),
        (&["a", "c"], 6, 3),
        (&["rxe0", "rxe1"], 32, 16),
    ] {
        assert_eq!(tree.0.cores_of_a_port(devices, &allowed, usable), expected, "{devices:?}");
    }
}

#[test]
fn a_binding_gives_the_thread_its_cores_back() {
    let all = os::allowed_cpus();
    let binding = NodeBinding::to_cores(&all[..1]);
    assert_eq!(os::allowed_cpus(), all[..1]);
    drop(binding);
    assert_eq!(os::allowed_cpus(), all);
}
