//! The limits that a cgroup's `rdma.max` puts on this process's use of a device.

use crate::diagnosis::{Finding, VerbError};
use std::fs;
use std::path::{Path, PathBuf};

/// Returns a finding if a limit may have caused `error`. The kernel refuses with `EAGAIN`.
pub fn blame(error: VerbError, device: &str) -> Option<Finding> {
    if error.errno != libc::EAGAIN {
        return None;
    }
    let (limits, file) = limits(device)?;
    Some(Finding::CgroupLimit { device: device.into(), limits, file: file.display().to_string() })
}

/// Returns the nearest limits on this process's use of `device`, and the file that has them.
pub fn limits(device: &str) -> Option<(String, PathBuf)> {
    let folder = own_folder(&fs::read_to_string("/proc/self/cgroup").ok()?)?;
    folder.ancestors().find_map(|folder| limits_in(folder, device))
}

/// Returns the folder of this process's cgroup. In version 1, `rdma` has a hierarchy of its own.
fn own_folder(cgroups: &str) -> Option<PathBuf> {
    let path_after = |prefix| cgroups.lines().find_map(|line| Some(line.split_once(prefix)?.1));
    match path_after(":rdma:/") {
        Some(path) => Some(Path::new("/sys/fs/cgroup/rdma").join(path)),
        None => Some(Path::new("/sys/fs/cgroup").join(path_after("0::/")?)),
    }
}

/// A line of the file reads `mlx5_0 hca_handle=2 hca_object=max`.
fn limits_in(folder: &Path, device: &str) -> Option<(String, PathBuf)> {
    let file = folder.join("rdma.max");
    let text = fs::read_to_string(&file).ok()?;
    let values = text.lines().find_map(|line| line.strip_prefix(device)?.strip_prefix(' '))?;
    let limits: Vec<_> = values.split_whitespace().filter(|one| !one.ends_with("=max")).collect();
    (!limits.is_empty()).then(|| (limits.join(" "), file))
}

#[test]
fn the_cgroup_is_found_in_either_version() {
    for (cgroups, expected) in [
        ("0::/slurm/job_7\n", "/sys/fs/cgroup/slurm/job_7"),
        ("4:rdma:/pod\n1:name=systemd:/a\n0::/a\n", "/sys/fs/cgroup/rdma/pod"),
    ] {
        assert_eq!(own_folder(cgroups), Some(expected.into()));
    }
}
