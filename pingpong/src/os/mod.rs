//! The system calls and CPU features that `std` does not wrap.

mod clock;
mod cpu;
mod files;
mod library;
mod process;
mod readiness;
mod signals;
mod system;
mod timeout;
mod udp;

pub use clock::{clock_ticks_per_second, monotonic_nanos, thread_cpu_nanos};
pub use cpu::{allowed_cpus, run_on, usable_cores, with_wide_vectors};
pub use files::{allows_execution, extended_attributes, terminal_columns};
pub use library::SharedLibrary;
pub(crate) use library::functions;
pub use process::{
    allow_all_descriptors, clear_errno, end_with_this_thread, is_in_container,
    locked_memory_limits, user_id,
};
pub use readiness::{poll, readable, watch_for_hang_up, watch_for_input, watch_for_output};
pub use signals::{INTERRUPTED, InterruptGuard, die_of_broken_pipe};
pub use system::{host_name, huge_page_size, interface_name, machine, page_size, random_bytes};
pub use timeout::interrupting_after;
pub use udp::{
    IcmpError, keep_icmp_errors, keep_times_to_live, next_icmp_error, next_time_to_live,
};
