//! The kernel's clocks.

use rustix::time::{ClockId, clock_gettime};

/// Reads the clock behind `Instant`, as a number that another process can compare with its own.
pub fn monotonic_nanos() -> u64 {
    read_clock(ClockId::Monotonic)
}

/// Returns the CPU time that the calling thread has used.
pub fn thread_cpu_nanos() -> u64 {
    read_clock(ClockId::ThreadCPUTime)
}

/// Returns the unit of the times in /proc/stat.
pub fn clock_ticks_per_second() -> u64 {
    rustix::param::clock_ticks_per_second()
}

fn read_clock(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
