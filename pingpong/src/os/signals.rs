//! The signals that end a command. The C library never calls these.

use signal_hook::{flag, low_level};
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

/// Ends the process as writing to a closed pipe ends a C program.
pub fn die_of_broken_pipe() {
    let _ = low_level::emulate_default_handler(libc::SIGPIPE);
}

pub static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// While this lives, the first signal of one kind only sets [`INTERRUPTED`]. A second signal ends
/// the process, and so does any signal after the guard is dropped.
pub struct InterruptGuard {
    is_fatal: Arc<AtomicBool>,
}

impl InterruptGuard {
    pub fn install(signal: c_int) -> Self {
        let is_fatal = Arc::<AtomicBool>::default();
        // The actions run in this order, so the first signal finds `is_fatal` still unset.
        flag::register_conditional_default(signal, is_fatal.clone())
            .and_then(|_| flag::register(signal, is_fatal.clone()))
            .and_then(|_| flag::register(signal, INTERRUPTED.clone()))
            .expect("the signal can be caught");
        Self { is_fatal }
    }
}

impl Drop for InterruptGuard {
    fn drop(&mut self) {
        self.is_fatal.store(true, Ordering::Relaxed);
    }
}
