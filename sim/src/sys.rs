//! The system calls that `std` does not wrap.

use crate::{Result, errno_of, require};
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::Error;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU32;
use std::time::Duration;

fn checked(status: c_int) -> Result<c_int> {
    if status < 0 { Err(errno_of(Error::last_os_error())) } else { Ok(status) }
}

pub fn set_errno(errno: i32) {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = errno };
}

/// Returns an id for the calling thread, which is never 0.
#[inline]
pub fn thread_id() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

pub fn page_size() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Returns the device and inode behind a descriptor.
pub fn identity(fd: c_int) -> Result<(u64, u64)> {
    // SAFETY: zero is a valid `stat64`, and it outlives the call.
    unsafe {
        let mut status: libc::stat64 = std::mem::zeroed();
        checked(libc::fstatat64(fd, c"".as_ptr(), &mut status, libc::AT_EMPTY_PATH))?;
        Ok((status.st_dev, status.st_ino))
    }
}

/// Returns the user at the other end of a Unix socket.
pub fn peer_user(fd: c_int) -> Result<u32> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = size_of::<libc::ucred>() as _;
    // SAFETY: `SO_PEERCRED` writes a `ucred`, and `length` is its size.
    let status = unsafe {
        libc::getsockopt(
            fd,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut length,
        )
    };
    checked(status)?;
    Ok(peer.uid)
}

/// Runs `work` with cancellation disabled. Otherwise `pthread_cancel` could end a thread at its
/// next `write` or `close`, while it holds our locks.
pub fn without_cancelling<T>(work: impl FnOnce() -> T) -> T {
    const DISABLED: c_int = 1;
    unsafe extern "C" {
        safe fn pthread_setcancelstate(state: c_int, previous: &mut c_int) -> c_int;
    }
    let mut previous = 0;
    pthread_setcancelstate(DISABLED, &mut previous);
    let done = work();
    pthread_setcancelstate(previous, &mut 0);
    done
}

pub fn user_id() -> u32 {
    // SAFETY: the call has no preconditions.
    unsafe { libc::geteuid() }
}

pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: this library is never unloaded.
    unsafe { libc::atexit(handler) };
}

/// Returns the time on the monotonic clock, in nanoseconds.
pub fn now() -> u64 {
    // SAFETY: zero is a valid `timespec`, and it outlives the call.
    let time = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time);
        time
    };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Hints that `value` will soon be written. This does nothing except on x86-64.
#[inline(always)]
pub fn prefetch_for_writing<T>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    for offset in (0..size_of::<T>()).step_by(64) {
        let line = ptr::from_ref(value).wrapping_byte_add(offset);
        // SAFETY: a prefetch changes nothing, and cannot fault.
        unsafe {
            std::arch::asm!(
                "prefetchw [{}]",
                in(reg) line,
                options(nostack, preserves_flags, readonly),
            )
        };
    }
    let _ = value;
}

/// A type that may live in memory that another process writes.
///
/// # Safety
/// Every bit pattern is valid, and every byte is inside an atomic or an `UnsafeCell`.
pub unsafe trait Shareable {}

/// A file mapped as a `T`.
pub struct Mapping<T: Shareable>(NonNull<T>);

// SAFETY: a `Shareable` is made for concurrent use.
unsafe impl<T: Shareable> Send for Mapping<T> {}
// SAFETY: a `Shareable` is made for concurrent use.
unsafe impl<T: Shareable> Sync for Mapping<T> {}

impl<T: Shareable> Mapping<T> {
    /// Reserves the file's pages first, so that a full /dev/shm is an error and not a SIGBUS.
    pub fn new(file: &File) -> Result<Self> {
        let fd = file.as_raw_fd();
        // SAFETY: the descriptor is open, and the kernel chooses the address.
        let start = unsafe {
            while let errno @ 1.. = libc::posix_fallocate(fd, 0, size_of::<T>() as libc::off_t) {
                require(errno == libc::EINTR, errno)?;
            }
            let start = libc::mmap(
                ptr::null_mut(),
                size_of::<T>(),
                libc::PROT_READ | libc::PROT_WRITE,
                libc::MAP_SHARED | libc::MAP_POPULATE,
                fd,
                0,
            );
            // In a forked child, the mapping would keep the file's lock alive.
            libc::madvise(start, size_of::<T>(), libc::MADV_DONTFORK);
            start
        };
        require(start != libc::MAP_FAILED, libc::ENOMEM)?;
        NonNull::new(start.cast()).map(Self).ok_or(libc::ENOMEM)
    }
}

impl<T: Shareable> std::ops::Deref for Mapping<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the mapping is as large as a `T`, page-aligned, and lives as long as we do.
        unsafe { self.0.as_ref() }
    }
}

impl<T: Shareable> Drop for Mapping<T> {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the mapping any more.
        unsafe { libc::munmap(self.0.as_ptr().cast(), size_of::<T>()) };
    }
}

/// Applies `command` to a write lock on the whole file, and returns the lock's resulting type.
fn whole_file_lock(file: &File, command: c_int) -> Result<c_int> {
    // SAFETY: zero is a valid `flock`, and it outlives the call.
    unsafe {
        let mut lock = libc::flock { l_type: libc::F_WRLCK as _, ..std::mem::zeroed() };
        checked(libc::fcntl(file.as_raw_fd(), command, &mut lock))?;
        Ok(lock.l_type.into())
    }
}

/// Takes a lock that the kernel drops when its holder dies.
pub fn try_lock(file: &File) -> bool {
    whole_file_lock(file, libc::F_OFD_SETLK).is_ok()
}

pub fn is_locked(file: &File) -> bool {
    whole_file_lock(file, libc::F_OFD_GETLK) != Ok(libc::F_UNLCK)
}

/// Sleeps while `word` equals `value`, for at most `limit`. The word may be in shared memory.
pub fn futex_wait(word: &AtomicU32, value: u32, limit: Duration) {
    // This call takes the kernel's original timespec, whatever the C library's has become.
    let limit = [limit.as_secs() as libc::c_long, limit.subsec_nanos() as libc::c_long];
    // SAFETY: both pointers outlive the call.
    unsafe {
        libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAIT, value, limit.as_ptr())
    };
}

pub fn futex_wake(word: &AtomicU32) {
    // SAFETY: the pointer outlives the call.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, 1) };
}

/// Returns a descriptor that can be read once for each time that it was written.
pub fn semaphore() -> Result<File> {
    // SAFETY: a new descriptor has no other owner.
    unsafe {
        checked(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_SEMAPHORE))
            .map(|fd| File::from_raw_fd(fd))
    }
}

/// Reads a semaphore if that would not block, whatever mode its user has put it in.
pub fn try_decrement(semaphore: &File) {
    let mut count = 0_u64;
    let into = libc::iovec { iov_base: (&raw mut count).cast(), iov_len: size_of_val(&count) };
    // SAFETY: the vector describes `count`.
    unsafe { libc::preadv2(semaphore.as_raw_fd(), &into, 1, -1, libc::RWF_NOWAIT) };
}

/// Runs `spawn` with every signal blocked, so that a thread it starts never takes the program's.
pub fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    // SAFETY: zero is a valid `sigset_t`, and both sets outlive the calls.
    unsafe {
        let mut all: libc::sigset_t = std::mem::zeroed();
        let mut previous: libc::sigset_t = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut previous);
        let spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, &previous, ptr::null_mut());
        spawned
    }
}

/// Faults a range in, as pinning it would. Fails if the program itself could not access the range
/// in that way.
pub fn populate(address: usize, length: usize, write: bool) -> Result<()> {
    let page = page_size();
    let start = (address / page * page) as *mut c_void;
    let length = length.checked_add(address % page).ok_or(libc::EFAULT)?;
    let advice = if write { libc::MADV_POPULATE_WRITE } else { libc::MADV_POPULATE_READ };
    // SAFETY: neither call changes the memory's contents, and both cope with any address.
    let usable = unsafe {
        // Linux before 5.14 lacks this advice, and there we can only tell whether the range is
        // mapped.
        libc::madvise(start, length, advice) == 0
            || libc::madvise(start, 0, advice) != 0
                && libc::msync(start, length, libc::MS_ASYNC) == 0
    };
    require(usable, libc::EFAULT)
}
