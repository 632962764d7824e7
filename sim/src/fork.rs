//! Keeping a forked child apart from its parent's state.

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Differs from the parent's in the child of any fork since a [`PerProcess`] was first locked.
#[inline]
pub fn forks() -> u32 {
    FORKS.load(Relaxed)
}

/// A global that a forked child finds empty and unlocked.
pub struct PerProcess<T>(AtomicPtr<(u32, Mutex<T>)>);

impl<T: Default + Send> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    pub fn lock(&'static self) -> MutexGuard<'static, T> {
        static WATCHING: Once = Once::new();
        extern "C" fn count_fork() {
            FORKS.fetch_add(1, Relaxed);
        }
        // SAFETY: the handler only counts.
        WATCHING.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count_fork)) });
        loop {
            let current = self.0.load(Acquire);
            // SAFETY: what was once stored is never freed.
            if let Some((_, value)) = unsafe { current.as_ref() }.filter(|one| one.0 == forks()) {
                return value.lock().unwrap_or_else(PoisonError::into_inner);
            }
            let fresh = Box::into_raw(Box::new((forks(), Mutex::default())));
            if self.0.compare_exchange(current, fresh, AcqRel, Relaxed).is_err() {
                // SAFETY: no other thread has seen it.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}
