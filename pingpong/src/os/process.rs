//! This process's user, limits and children.

use rustix::process::{
    Resource, Rlimit, Signal, geteuid, getrlimit, set_parent_process_death_signal, setrlimit,
};
use std::env;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

pub fn user_id() -> u32 {
    geteuid().as_raw()
}

/// Looks for the marks that systemd, Kubernetes, Docker and Podman leave.
pub fn is_in_container() -> bool {
    ["container", "KUBERNETES_SERVICE_HOST"].iter().any(|name| env::var_os(name).is_some())
        || ["/.dockerenv", "/run/.containerenv"].iter().any(|file| Path::new(file).exists())
}

pub fn clear_errno() {
    // SAFETY: each thread has its own errno, at a location that is always valid.
    unsafe { *libc::__errno_location() = 0 };
}

/// Returns the soft and the hard `ulimit -l`, in bytes. `None` means unlimited.
pub fn locked_memory_limits() -> [Option<u64>; 2] {
    let limit = getrlimit(Resource::Memlock);
    [limit.current, limit.maximum]
}

/// Raises `ulimit -n` to its hard limit.
pub fn allow_all_descriptors() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// Has the kernel kill the child when the thread that spawns it ends, for whatever reason.
pub fn end_with_this_thread(command: &mut Command) {
    // SAFETY: the closure makes one system call, which is safe between fork and exec.
    unsafe {
        command.pre_exec(|| {
            let _ = set_parent_process_death_signal(Some(Signal::KILL));
            Ok(())
        })
    };
}
