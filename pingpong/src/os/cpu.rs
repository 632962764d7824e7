//! The CPU's vector instructions, and the cores that a thread may run on.

use std::io;

/// Runs `work` with AVX2 if the CPU has it, because distributions build without AVX2. This has an
/// effect only if `work` is inlined.
#[inline]
pub fn with_wide_vectors<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        unsafe fn widened<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the CPU has AVX2.
        return unsafe { widened(work) };
    }
    work()
}

/// The most cores that Linux can be built for.
const MAX_CPUS: usize = 8192;
const CPUS_IN_A_WORD: usize = libc::c_ulong::BITS as usize;
const WORDS: usize = MAX_CPUS / CPUS_IN_A_WORD;

/// A bit for each core. The `CpuSet` of rustix is not used, because it holds only 1024 cores.
type CpuSet = [libc::c_ulong; WORDS];

/// Returns the cores that the calling thread may run on.
pub fn allowed_cpus() -> Vec<usize> {
    let mut set: CpuSet = [0; WORDS];
    // SAFETY: the size is that of `set`.
    unsafe { libc::sched_getaffinity(0, size_of::<CpuSet>(), set.as_mut_ptr().cast()) };
    let is_allowed = |cpu: &usize| set[cpu / CPUS_IN_A_WORD] >> (cpu % CPUS_IN_A_WORD) & 1 != 0;
    (0..MAX_CPUS).filter(is_allowed).collect()
}

/// Returns how many threads can run at once, by the allowed cores and the cgroup's quota.
pub fn usable_cores() -> usize {
    std::thread::available_parallelism().map_or(1, Into::into)
}

/// Restricts the calling thread to `cpus`, and returns the core that it now runs on.
pub fn run_on(cpus: &[usize]) -> io::Result<usize> {
    let mut set: CpuSet = [0; WORDS];
    for cpu in cpus.iter().filter(|&&cpu| cpu < MAX_CPUS) {
        set[cpu / CPUS_IN_A_WORD] |= 1 << (cpu % CPUS_IN_A_WORD);
    }
    // SAFETY: the size is that of `set`.
    if unsafe { libc::sched_setaffinity(0, size_of::<CpuSet>(), set.as_ptr().cast()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the call has no preconditions.
    let current = unsafe { libc::sched_getcpu() };
    usize::try_from(current).map_err(|_| io::Error::last_os_error())
}
