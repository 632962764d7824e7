//! Keeping a run on one core. Memory that is first touched after that comes from the core's node.

use super::sysfs::{Sysfs, text};
use crate::diagnosis::{Finding, Kind, Result};
use crate::os;
use crate::settings::Cpu;

/// Returns the core, and a finding if it should have been near `device` and is not.
pub fn pin(cpu: &Cpu, device: &str) -> Result<(usize, Option<Finding>)> {
    let (choices, is_far) = match cpu {
        Cpu::Number(number) => (vec![*number], false),
        Cpu::NearAdapter { allowed, half } => Sysfs::default().cores_for(device, allowed, *half),
    };
    // The scheduler knows which of them is idle.
    let cpu = os::run_on(&choices).and_then(|chosen| os::run_on(&[chosen])).map_err(|error| {
        let (action, errno) = (format!("run on the cores {choices:?}"), error.raw_os_error());
        Kind::Invalid.because(Finding::System { action, errno: errno.unwrap_or(libc::EINVAL) })
    })?;
    Ok((cpu, is_far.then(|| Finding::FarCpu { device: device.into(), cpu })))
}

impl Sysfs {
    /// Also returns whether they are far from it. A software device is near to all.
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
        let near = Vec::from_iter(allowed.iter().copied().filter(is_near));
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
