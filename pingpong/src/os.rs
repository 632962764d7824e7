//! What `std` does not wrap of the C library and the CPU.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

pub fn page_size() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

pub fn huge_page_size() -> Option<usize> {
    let facts = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kib = facts.split_once("Hugepagesize:")?.1.split_whitespace().next()?;
    kib.parse::<usize>().ok().filter(|&kib| kib > 0).map(|kib| kib << 10)
}

/// Runs `work`, which must be inlined, with AVX2 if the CPU has it. Distributions build for none.
#[inline]
pub fn with_wide_vectors<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        unsafe fn widened<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the CPU has it.
        return unsafe { widened(work) };
    }
    work()
}

/// A bit for each core, up to the most that Linux can be built for.
type CpuSet = [libc::c_ulong; 8192 / CPUS_IN_A_WORD];
const CPUS_IN_A_WORD: usize = libc::c_ulong::BITS as usize;

/// For this thread.
pub fn allowed_cpus() -> Vec<usize> {
    let mut set: CpuSet = [0; size_of::<CpuSet>() / size_of::<libc::c_ulong>()];
    // SAFETY: the size is that of `set`.
    unsafe { libc::sched_getaffinity(0, size_of::<CpuSet>(), set.as_mut_ptr().cast()) };
    let has = |cpu: &usize| set[cpu / CPUS_IN_A_WORD] >> (cpu % CPUS_IN_A_WORD) & 1 != 0;
    (0..set.len() * CPUS_IN_A_WORD).filter(has).collect()
}

/// Keeps this thread to `cpus`, and returns the one that it is on.
pub fn run_on(cpus: &[usize]) -> std::io::Result<usize> {
    let set: CpuSet = std::array::from_fn(|word| {
        let own = cpus.iter().filter(|&cpu| cpu / CPUS_IN_A_WORD == word);
        own.fold(0, |bits, cpu| bits | 1 << (cpu % CPUS_IN_A_WORD))
    });
    // SAFETY: the size is that of `set`.
    let found = unsafe {
        match libc::sched_setaffinity(0, size_of::<CpuSet>(), set.as_ptr().cast()) {
            0 => libc::sched_getcpu(),
            failed => failed,
        }
    };
    usize::try_from(found).map_err(|_| std::io::Error::last_os_error())
}

/// The clock behind `Instant`, in a form that another process can read.
pub fn monotonic_nanos() -> u64 {
    read_clock(libc::CLOCK_MONOTONIC)
}

/// How long this thread has run.
pub fn thread_cpu_nanos() -> u64 {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID)
}

/// The unit of /proc/stat.
pub fn clock_ticks_per_second() -> u64 {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sysconf(libc::_SC_CLK_TCK) as u64 }
}

fn read_clock(clock: libc::clockid_t) -> u64 {
    // SAFETY: zero is a valid `timespec`, and it outlives the call.
    let time = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        libc::clock_gettime(clock, &mut time);
        time
    };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// For numbers that a stranger must not guess.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("Linux has random numbers, as `std` assumes too");
    bytes
}

pub fn user_id() -> u32 {
    // SAFETY: the call has no preconditions.
    unsafe { libc::geteuid() }
}

pub fn clear_errno() {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = 0 };
}

pub fn host_name() -> String {
    let name = std::fs::read("/proc/sys/kernel/hostname").unwrap_or_default();
    String::from_utf8_lossy(&name).trim().into()
}

/// `ulimit -l` in bytes, soft and hard. `None` is no limit.
pub fn locked_memory_limits() -> [Option<u64>; 2] {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` outlives the call.
    let known = unsafe { libc::getrlimit64(libc::RLIMIT_MEMLOCK, &mut limit) } == 0;
    [limit.rlim_cur, limit.rlim_max]
        .map(|bytes| (known && bytes != libc::RLIM64_INFINITY).then_some(bytes))
}

/// Raises `ulimit -n` as far as it may go.
pub fn allow_all_descriptors() {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` outlives both calls.
    unsafe {
        if libc::getrlimit64(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit64(libc::RLIMIT_NOFILE, &limit);
        }
    }
}

/// Of standard output.
pub fn terminal_columns() -> Option<usize> {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: that request fills a `winsize`.
    unsafe { libc::ioctl(libc::STDOUT_FILENO, libc::TIOCGWINSZ, &mut size) };
    (size.ws_col > 0).then_some(size.ws_col.into())
}

pub fn interface_name(index: u32) -> Option<String> {
    let mut name = [0 as c_char; libc::IF_NAMESIZE];
    // SAFETY: the buffer has the size that the call requires, and holds a C string on success.
    unsafe {
        let found = libc::if_indextoname(index, name.as_mut_ptr());
        (!found.is_null()).then(|| CStr::from_ptr(found).to_string_lossy().into_owned())
    }
}

/// Whether code can be loaded from the file system that holds `path`.
pub fn allows_execution(path: &Path) -> bool {
    let Ok(path) = CString::new(path.as_os_str().as_bytes()) else { return false };
    let mut status = MaybeUninit::uninit();
    // SAFETY: the call fills `status` when it succeeds.
    unsafe {
        libc::statvfs(path.as_ptr(), status.as_mut_ptr()) == 0
            && status.assume_init().f_flag & libc::ST_NOEXEC == 0
    }
}

/// The names and values of a file's extended attributes, which include its ACL and security label.
pub fn extended_attributes(fd: RawFd) -> BTreeMap<CString, Vec<u8>> {
    /// Linux allows no more, for a value or for all the names.
    const MAX_BYTES: usize = 64 << 10;
    let mut names = vec![0_u8; MAX_BYTES];
    // SAFETY: the size is that of `names`.
    let length = unsafe { libc::flistxattr(fd, names.as_mut_ptr().cast(), MAX_BYTES) };
    names.truncate(length.max(0) as usize);
    let with_value = |name: &[u8]| {
        let name = CStr::from_bytes_with_nul(name).ok()?;
        let mut value = vec![0_u8; MAX_BYTES];
        // SAFETY: `name` is a C string, and the size is that of `value`.
        let length =
            unsafe { libc::fgetxattr(fd, name.as_ptr(), value.as_mut_ptr().cast(), MAX_BYTES) };
        value.truncate(length.max(0) as usize);
        Some((name.to_owned(), value))
    };
    names.split_inclusive(|&byte| byte == 0).filter_map(with_value).collect()
}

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

/// Which of `fds` can be read without blocking. Negative ones are left out.
pub fn readable<const N: usize>(fds: [RawFd; N], limit: Option<Duration>) -> [bool; N] {
    let mut watched = fds.map(watch_for_input);
    poll(&mut watched, limit);
    watched.map(|fd| fd.revents != 0)
}

/// So that the child is not left running, however we end.
pub fn end_with_this_thread(command: &mut Command) {
    // SAFETY: one system call is safe between fork and exec.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        })
    };
}

/// Ends the process as writing to a closed pipe ends a C program.
pub fn die_of_broken_pipe() {
    // SAFETY: neither call has preconditions.
    unsafe {
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        libc::raise(libc::SIGPIPE);
    }
}

pub static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// A signal's handler, until this is dropped.
pub struct InterruptGuard(c_int, libc::sigaction);

impl InterruptGuard {
    /// The first such signal only sets [`INTERRUPTED`]. A second ends the process.
    pub fn install(signal: c_int) -> Self {
        extern "C" fn record(_: c_int) {
            INTERRUPTED.store(true, Ordering::Relaxed);
        }
        Self::with(signal, record, libc::SA_RESETHAND | libc::SA_RESTART)
    }

    fn with(signal: c_int, handler: extern "C" fn(c_int), flags: c_int) -> Self {
        // SAFETY: zero is a valid `sigaction`, and our handlers at most store to an atomic.
        unsafe {
            let (mut action, mut previous): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) = (handler as usize, flags);
            libc::sigaction(signal, &action, &mut previous);
            Self(signal, previous)
        }
    }
}

impl Drop for InterruptGuard {
    fn drop(&mut self) {
        // SAFETY: this is the action that was in place before.
        unsafe { libc::sigaction(self.0, &self.1, ptr::null_mut()) };
    }
}

/// Our handler for SIGURG, until the last thread that needs it has dropped this.
struct UrgentHandler;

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
        guard.take_if(|_| *users == 0);
    }
}

/// Makes the system call in `call` fail with `EINTR`, if it still blocks after `limit`.
pub fn interrupting_after<T>(limit: Option<Duration>, call: impl FnOnce() -> T) -> T {
    // SAFETY: it takes no arguments.
    let caller = unsafe { libc::pthread_self() } as usize;
    let (blocked, returned) = mpsc::channel::<()>();
    let is_late = move |wait| returned.recv_timeout(wait) == Err(RecvTimeoutError::Timeout);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut late = limit.is_some_and(&is_late);
            while late {
                let _handler = UrgentHandler::install();
                // SAFETY: that thread outlasts this scope.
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
    // The first to install the handler is also the first to be done.
    std::thread::scope(|scope| {
        scope.spawn(|| block(1, 60));
        scope.spawn(|| block(30, 90));
    });
    assert!(!is_caught());
}
