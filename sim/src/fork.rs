//! Keeping a forked child apart from its parent's state.

use std::os::fd::{AsRawFd, RawFd};
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

static FORKS: AtomicU32 = AtomicU32::new(0);
static UNINHERITED: Descriptors = Descriptors::new();

extern "C" fn begin_child() {
    FORKS.fetch_add(1, Relaxed);
    for (word, base) in UNINHERITED.0.iter().zip((0..).step_by(32)) {
        if word.load(Relaxed) == 0 {
            continue;
        }
        let marks = word.swap(0, Relaxed);
        for bit in (0..32).filter(|bit| marks >> bit & 1 != 0) {
            // SAFETY: the descriptor's owner belongs to the parent, and the child never uses or
            // drops that owner.
            unsafe { libc::close(base + bit) };
        }
    }
}

fn watch() {
    static WATCHING: Once = Once::new();
    // SAFETY: the handler takes no lock.
    WATCHING.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(begin_child)) });
}

/// A set of file descriptors that needs no lock.
pub struct Descriptors([AtomicU32; 1 << 15]);

impl Descriptors {
    pub const fn new() -> Self {
        Self([const { AtomicU32::new(0) }; 1 << 15])
    }

    #[inline]
    pub fn contains(&self, fd: RawFd) -> bool {
        self.0.get(fd as usize / 32).is_some_and(|word| word.load(Relaxed) >> (fd % 32) & 1 != 0)
    }

    /// Returns whether there was room.
    pub fn insert(&self, fd: RawFd) -> bool {
        let Some(word) = self.0.get(fd as usize / 32) else { return false };
        word.fetch_or(1 << (fd % 32), Relaxed);
        true
    }

    pub fn remove(&self, fd: RawFd) {
        if let Some(word) = self.0.get(fd as usize / 32) {
            word.fetch_and(!(1 << (fd % 32)), Relaxed);
        }
    }
}

/// A descriptor that closes in a forked child, where it would keep a lock or a name alive.
pub struct Uninherited<T: AsRawFd>(T);

impl<T: AsRawFd> Uninherited<T> {
    pub fn new(owner: T) -> Self {
        watch();
        UNINHERITED.insert(owner.as_raw_fd());
        Self(owner)
    }
}

impl<T: AsRawFd> std::ops::Deref for Uninherited<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: AsRawFd> Drop for Uninherited<T> {
    fn drop(&mut self) {
        UNINHERITED.remove(self.0.as_raw_fd());
    }
}

/// Returns a number that differs between a parent and its forked child. Only forks after the first
/// lock of a [`PerProcess`] are counted.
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
        watch();
        loop {
            let current = self.0.load(Acquire);
            // SAFETY: a pointer that has been stored is never freed.
            if let Some((_, value)) = unsafe { current.as_ref() }.filter(|one| one.0 == forks()) {
                return value.lock().unwrap_or_else(PoisonError::into_inner);
            }
            let fresh = Box::into_raw(Box::new((forks(), Mutex::default())));
            if self.0.compare_exchange(current, fresh, AcqRel, Relaxed).is_err() {
                // SAFETY: no other thread has seen `fresh`.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}
