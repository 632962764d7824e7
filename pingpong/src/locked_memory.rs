//! The limit on locked memory: whether it applies to this process, and who can raise it.

use crate::diagnosis::{Finding, Remedy, VerbError};
use crate::os;
use std::{env, fs};

/// Returns the limit in bytes and how to raise it, or `None` if no limit applies.
pub fn limit() -> Option<(u64, Remedy)> {
    let [soft, hard] = os::locked_memory_limits();
    let soft = soft?;
    let read = |name: &str| fs::read_to_string(format!("/proc/self/{name}")).unwrap_or_default();
    if is_exempt(&read("status"), &read("uid_map")) {
        return None;
    }
    let slurm = env::var_os("SLURM_JOB_ID").is_some();
    Some((soft, remedy(hard.is_some(), slurm, os::is_in_container(), &read("cgroup"))))
}

/// Returns a finding if the limit may have caused `error` in a run that registers `needed` bytes.
pub fn blame(error: VerbError, needed: u64) -> Option<Finding> {
    if !matches!(error.errno, libc::ENOMEM | libc::EPERM) {
        return None;
    }
    let (limit, remedy) = limit()?;
    let needed = needed.next_multiple_of(os::page_size() as u64);
    Some(Finding::LockedMemory { limit, needed, remedy })
}

/// `CAP_IPC_LOCK` counts only in the first user namespace.
fn is_exempt(status: &str, uid_map: &str) -> bool {
    const CAP_IPC_LOCK: u64 = 1 << 14;
    let effective = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let capabilities = effective.and_then(|hex| u64::from_str_radix(hex.trim(), 16).ok());
    capabilities.is_some_and(|all| all & CAP_IPC_LOCK != 0)
        && uid_map.split_whitespace().eq(["0", "0", "4294967295"])
}

fn remedy(has_hard_limit: bool, slurm: bool, container: bool, cgroup: &str) -> Remedy {
    let service = cgroup.lines().find_map(|line| {
        line.split_once(":/system.slice/")?.1.split('/').find(|unit| unit.ends_with(".service"))
    });
    if !has_hard_limit {
        Remedy::Shell
    } else if slurm {
        Remedy::Slurm
    } else if container {
        Remedy::Container
    } else if let Some(unit) = service.filter(|unit| !unit.starts_with("ssh")) {
        Remedy::Service { unit: unit.into() }
    } else {
        Remedy::Login
    }
}

#[test]
fn the_remedy_is_for_whoever_set_the_limit() {
    for (has_hard_limit, slurm, container, cgroup, expected) in [
        (false, true, true, "", "ulimit -l unlimited"),
        (true, true, true, "0::/system.slice/slurmd.service", "sudo systemctl edit slurmd"),
        (true, false, true, "0::/", "--ulimit memlock=-1"),
        (
            true,
            false,
            false,
            "0::/system.slice/a.slice/b@1.service/c",
            "sudo systemctl edit b@1.service",
        ),
        (true, false, false, "0::/system.slice/sshd.service", "limits.d"),
        (true, false, false, "0::/user.slice/user-9.slice/user@9.service/t.scope", "limits.d"),
    ] {
        let command = remedy(has_hard_limit, slurm, container, cgroup).command();
        assert!(command.contains(expected), "{cgroup}: {command}");
    }
}

#[test]
fn only_the_real_capability_lifts_the_limit() {
    const INITIAL_NAMESPACE: &str = "         0          0 4294967295\n";
    let cases = [
        ("4000", INITIAL_NAMESPACE),
        ("a80425fb", INITIAL_NAMESPACE),
        ("1ffffffffff", "0 1000 1\n"),
    ];
    let exempt =
        cases.map(|(bits, map)| is_exempt(&format!("CapPrm:\tffff\nCapEff:\t{bits}\n"), map));
    assert_eq!(exempt, [true, false, false]);
}
