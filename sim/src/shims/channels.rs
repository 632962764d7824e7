//! Descriptors that stand for `/dev/infiniband/rdma_cm`. A call on any other descriptor costs only
//! one look at a bitmap.

use super::{fail, next};
use crate::fork::Descriptors;
use crate::{Result, cm, errno_of, require, sys};
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{io, slice};

static MARKS: Descriptors = Descriptors::new();
/// The device number of the inode that all channels share. A mark alone is not proof, because
/// `dup2` may have closed a channel and left its mark.
static DEVICE: AtomicU64 = AtomicU64::new(0);

#[inline]
fn is_channel(fd: c_int) -> bool {
    MARKS.contains(fd) && sys::identity(fd).is_ok_and(|(device, _)| device == DEVICE.load(Relaxed))
}

pub fn open() -> c_int {
    let opened = sys::without_cancelling(cm::open_channel).and_then(|fd| {
        DEVICE.store(sys::identity(fd)?.0, Relaxed);
        require(MARKS.insert(fd), libc::EMFILE)?;
        Ok(fd)
    });
    opened.unwrap_or_else(fail)
}

/// The program's memory. The pointers in a command lead to librdmacm's structs or to an option's
/// value.
struct Program;

impl cm::Caller for Program {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        require(address != 0, libc::EFAULT)?;
        // SAFETY: the command says that this many bytes are readable at `address`.
        unsafe { into.as_mut_ptr().copy_from(address as *const u8, into.len()) };
        Ok(())
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        require(address != 0, libc::EFAULT)?;
        // SAFETY: the command says that this many bytes are writable at `address`.
        unsafe { bytes.as_ptr().copy_to(address as *mut u8, bytes.len()) };
        Ok(())
    }
}

/// Executes a command. The kernel keeps a channel open for a call that is waiting on it, even if
/// another thread closes it, so such a call blocks here too. rping ends that way, and would treat
/// an error as a failure.
#[cold]
fn execute(fd: c_int, command: &[u8]) -> Result<()> {
    match execute_while_open(fd, command) {
        Err(libc::EBADF) if cm::asks_for_an_event(command) => {
            // SAFETY: the call has no preconditions.
            unsafe { libc::pause() };
            Err(libc::EINTR)
        }
        done => done,
    }
}

fn execute_while_open(fd: c_int, command: &[u8]) -> Result<()> {
    loop {
        // The wait is a plain `read` with no lock held, so signals, cancellation and `O_NONBLOCK`
        // work as usual.
        let waits = cm::takes_an_event(fd, command);
        // SAFETY: the buffer has 8 bytes.
        if waits && unsafe { libc::read(fd, [0_u8; 8].as_mut_ptr().cast(), 8) } < 0 {
            return Err(errno_of(io::Error::last_os_error()));
        }
        match sys::without_cancelling(|| cm::execute(fd, command, &Program)) {
            Err(libc::EAGAIN) if waits => {}
            done => return done,
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn write(fd: c_int, bytes: *const u8, length: usize) -> isize {
    let next = next!(write: unsafe extern "C" fn(c_int, *const u8, usize) -> isize);
    // SAFETY: these are the caller's own arguments, so `bytes` has `length` bytes.
    unsafe {
        if is_channel(fd) && !bytes.is_null() {
            match execute(fd, slice::from_raw_parts(bytes, length)) {
                Ok(()) => length as isize,
                Err(errno) => fail(errno),
            }
        } else {
            next.map_or_else(|| fail(libc::ENOSYS), |next| next(fd, bytes, length))
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn close(fd: c_int) -> c_int {
    if is_channel(fd) && sys::without_cancelling(|| cm::close_channel(fd)) {
        MARKS.remove(fd);
    }
    next!(close: extern "C" fn(c_int) -> c_int).map_or_else(|| fail(libc::ENOSYS), |next| next(fd))
}

/// Defines `fstat` and its variants, because librdmacm checks that it has opened a character
/// device.
macro_rules! describing {
    ($($name:ident($($version:ident: $type:ty)?))*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($version: $type,)? fd: c_int, into: *mut c_void) -> c_int {
            let next = next!($name: unsafe extern "C" fn($($type,)? c_int, *mut c_void) -> c_int);
            let null = if is_channel(fd) { File::open("/dev/null").ok() } else { None };
            let fd = null.as_ref().map_or(fd, File::as_raw_fd);
            // SAFETY: these are the caller's own arguments, or another descriptor in place of its
            // own.
            next.map_or_else(|| fail(libc::ENOSYS), |next| unsafe { next($($version,)? fd, into) })
        }
    )*};
}

describing!(fstat() fstat64() __fstat64_time64());
describing!(__fxstat(version: c_int) __fxstat64(version: c_int));
