//! A time limit for a system call that has none of its own.
//!
//! The signal-hook crate cannot do this. Its handlers restart the call, and it never restores a
//! signal's earlier disposition, which a library must do for the program that calls it.

use std::ffi::c_int;
use std::ptr;
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

/// A handler for SIGURG that does nothing. Dropping it restores the earlier disposition.
struct EmptyHandler {
    previous: libc::sigaction,
}

impl EmptyHandler {
    fn install() -> Self {
        extern "C" fn nothing(_: c_int) {}
        // SAFETY: zero is a valid `sigaction`, and the handler touches nothing.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = nothing as extern "C" fn(c_int) as usize;
            let mut previous: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGURG, &action, &mut previous);
            Self { previous }
        }
    }
}

impl Drop for EmptyHandler {
    fn drop(&mut self) {
        // SAFETY: `previous` is an action that the kernel has returned.
        unsafe { libc::sigaction(libc::SIGURG, &self.previous, ptr::null_mut()) };
    }
}

/// One thread's claim on our SIGURG handler, which stays installed until the last claim is dropped.
struct UrgentHandler;

/// The number of claims, and the handler that they share.
static URGENT_USERS: Mutex<(usize, Option<EmptyHandler>)> = Mutex::new((0, None));

impl UrgentHandler {
    fn install() -> Self {
        let (users, guard) = &mut *URGENT_USERS.lock().expect("no holder panics");
        *users += 1;
        guard.get_or_insert_with(EmptyHandler::install);
        Self
    }
}

impl Drop for UrgentHandler {
    fn drop(&mut self) {
        let (users, guard) = &mut *URGENT_USERS.lock().expect("no holder panics");
        *users -= 1;
        if *users == 0 {
            *guard = None;
        }
    }
}

/// Makes the system call in `call` fail with `EINTR`, if it still blocks after `limit`.
pub fn interrupting_after<T>(limit: Option<Duration>, call: impl FnOnce() -> T) -> T {
    // SAFETY: the call has no preconditions.
    let caller = unsafe { libc::pthread_self() } as usize;
    let (blocked, returned) = mpsc::channel::<()>();
    let is_late = move |wait| returned.recv_timeout(wait) == Err(RecvTimeoutError::Timeout);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut late = limit.is_some_and(&is_late);
            while late {
                let _handler = UrgentHandler::install();
                // SAFETY: the calling thread outlasts this scope.
                unsafe { libc::pthread_kill(caller as libc::pthread_t, libc::SIGURG) };
                late = is_late(Duration::from_millis(100));
            }
        });
        let _until_it_returns = blocked;
        call()
    })
}

#[test]
fn threads_that_are_interrupted_together_leave_no_handler() {
    let is_caught = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:\t")).unwrap();
        u64::from_str_radix(caught, 16).unwrap() & 1 << (libc::SIGURG - 1) != 0
    };
    let block = |limit_ms, for_ms| {
        let limit = Some(Duration::from_millis(limit_ms));
        interrupting_after(limit, || std::thread::sleep(Duration::from_millis(for_ms)));
    };
    // The thread that installs the handler is the first to finish.
    std::thread::scope(|scope| {
        scope.spawn(|| block(1, 60));
        scope.spawn(|| block(30, 90));
    });
    assert!(!is_caught());
}
