//! Waiting until a descriptor is ready.
//!
//! The `poll` of rustix is not used, because it takes only borrowed descriptors, while libibverbs
//! gives us raw ones and callers pass -1 for one that is absent.

use std::os::fd::RawFd;
use std::time::Duration;

pub fn watch_for_input(fd: RawFd) -> libc::pollfd {
    libc::pollfd { fd, events: libc::POLLIN, revents: 0 }
}

pub fn watch_for_output(fd: RawFd) -> libc::pollfd {
    libc::pollfd { fd, events: libc::POLLOUT, revents: 0 }
}

pub fn watch_for_hang_up(fd: RawFd) -> libc::pollfd {
    libc::pollfd { fd, events: libc::POLLRDHUP, revents: 0 }
}

/// Sleeps until a descriptor is ready, the time is up or a signal arrives.
pub fn poll(watched: &mut [libc::pollfd], limit: Option<Duration>) {
    let limit = limit.map(|limit| {
        // SAFETY: zero is a valid `timespec`, which on some targets has private padding.
        let mut time: libc::timespec = unsafe { std::mem::zeroed() };
        time.tv_sec = limit.as_secs().min(i32::MAX as u64) as _;
        time.tv_nsec = limit.subsec_nanos() as _;
        time
    });
    let limit = limit.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: the length is that of the slice, and the limit outlives the call.
    unsafe { libc::ppoll(watched.as_mut_ptr(), watched.len() as _, limit, std::ptr::null()) };
}

/// Returns which of `fds` can be read without blocking. A negative descriptor is ignored.
pub fn readable<const N: usize>(fds: [RawFd; N], limit: Option<Duration>) -> [bool; N] {
    let mut watched = fds.map(watch_for_input);
    poll(&mut watched, limit);
    watched.map(|fd| fd.revents != 0)
}
