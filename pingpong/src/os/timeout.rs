//! Signal handlers that are installed only while they are needed.
//!
//! The signal-hook crate is not used, because it never restores a signal's earlier disposition,
//! which a library must do for the program that calls it.

use std::ffi::c_int;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

/// Ends the process as writing to a closed pipe ends a C program.
pub fn die_of_broken_pipe() {
    // SAFETY: neither call has preconditions.
    unsafe {
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        libc::raise(libc::SIGPIPE);
    }
}

pub static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// An installed signal handler. Dropping the guard restores the earlier disposition.
pub struct InterruptGuard {
    signal: c_int,
    previous: libc::sigaction,
}

impl InterruptGuard {
    /// Catches `signal` once, and only sets [`INTERRUPTED`]. A second signal ends the process.
    pub fn install(signal: c_int) -> Self {
        extern "C" fn record(_: c_int) {
            INTERRUPTED.store(true, Ordering::Relaxed);
        }
        Self::with(signal, record, libc::SA_RESETHAND | libc::SA_RESTART)
    }

    fn with(signal: c_int, handler: extern "C" fn(c_int), flags: c_int) -> Self {
        // SAFETY: zero is a valid `sigaction`, and our handlers at most store to an atomic.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = handler as usize;
            action.sa_flags = flags;
            let mut previous: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, &action, &mut previous);
            Self { signal, previous }
        }
    }
}

impl Drop for InterruptGuard {
    fn drop(&mut self) {
        // SAFETY: `previous` is an action that the kernel has returned.
        unsafe { libc::sigaction(self.signal, &self.previous, ptr::null_mut()) };
    }
}

/// One thread's claim on our SIGURG handler, which stays installed until the last claim is dropped.
struct UrgentHandler;

/// The number of claims, and the handler that they share.
static URGENT_USERS: Mutex<(usize, Option<InterruptGuard>)> = Mutex::new((0, None));

impl UrgentHandler {
    fn install() -> Self {
        extern "C" fn nothing(_: c_int) {}
        let (users, guard) = &mut *URGENT_USERS.lock().expect("no holder panics");
        *users += 1;
        guard.get_or_insert_with(|| InterruptGuard::with(libc::SIGURG, nothing, 0));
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
