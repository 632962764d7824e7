//! Pinning a run to one core. Memory that is first touched afterwards comes from that core's NUMA
//! node.

use super::sysfs::{Sysfs, text};
use crate::diagnosis::{Finding, Kind, Result};
use crate::os;
use crate::settings::Cpu;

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

impl Sysfs {
    /// Returns the cores to choose from, and whether they are far from `device`. The two sides take
    /// alternate cores, as `half` says. A software device is near every core.
    fn cores_for(&self, device: &str, allowed: &[usize], half: usize) -> (Vec<usize>, bool) {
        let list = text(self.device(device).join("device/local_cpulist"));
        let holds = |range: &str, cpu: &usize| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            first.parse().is_ok_and(|first| *cpu >= first)
                && last.parse().is_ok_and(|last| *cpu <= last)
        };
        let is_near = |cpu: &usize| {
            list.as_ref().is_none_or(|list| list.split(',').any(|range| holds(range, cpu)))
        };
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
