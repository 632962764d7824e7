//! How much of a transfer's time went to this host's CPU, by the scheduler's own accounts.

use super::sysfs::{names, text};
use crate::facts::Engine;
use crate::os;
use serde::{Deserialize, Serialize};
use std::cell::OnceCell;
use std::fs::File;
use std::ops::{Add, Sub};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

const THREADS: &str = "/proc/self/task";

/// The CPU time of the threads that move a transfer's data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CpuTime {
    /// The time for which the threads ran. Polling for completions is not work, and is left out.
    pub worked_ns: u64,
    /// The time for which the threads waited for a core, or their process was stopped.
    pub waited_ns: u64,
}

impl Add for CpuTime {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            worked_ns: self.worked_ns.saturating_add(other.worked_ns),
            waited_ns: self.waited_ns.saturating_add(other.waited_ns),
        }
    }
}

impl Sub for CpuTime {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            worked_ns: self.worked_ns.saturating_sub(earlier.worked_ns),
            waited_ns: self.waited_ns.saturating_sub(earlier.waited_ns),
        }
    }
}

/// A heartbeat that detects when the process did not run at all, as under SIGSTOP or in a paused
/// VM. The scheduler does not count such a pause as waiting.
#[derive(Default)]
pub struct Pulse {
    last_beat_ns: AtomicU64,
    missed_ns: AtomicU64,
}

impl Pulse {
    pub const INTERVAL: Duration = Duration::from_millis(50);

    /// Records a heartbeat. One thread must call this at every `INTERVAL`.
    pub fn beat(&self) {
        self.missed_ns.store(self.missed_ns(), Relaxed);
        self.last_beat_ns.store(os::monotonic_nanos(), Relaxed);
    }

    /// Returns the total length of the pauses, including one from which the beating thread has not
    /// yet woken.
    fn missed_ns(&self) -> u64 {
        let gap = match self.last_beat_ns.load(Relaxed) {
            0 => 0,
            last => os::monotonic_nanos().saturating_sub(last),
        };
        let is_pause = u128::from(gap) > 2 * Self::INTERVAL.as_nanos();
        self.missed_ns.load(Relaxed) + if is_pause { gap } else { 0 }
    }
}

/// Runs `open`, and also returns the threads that `open` started. The software device starts one.
///
/// Any other code that may start a thread at the same time must also use this function.
pub fn with_new_threads<T>(open: impl FnOnce() -> T) -> (T, Vec<PathBuf>) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let list = || names(Path::new(THREADS)).unwrap_or_default();
    let before = list();
    let opened = open();
    let started = list().into_iter().filter(|thread| !before.contains(thread));
    (opened, started.map(|thread| Path::new(THREADS).join(thread)).collect())
}

/// A clock for the CPU time of the calling thread and of the device that it uses.
pub struct CpuClock<'run> {
    pub engine: Engine,
    own_thread: Schedstat,
    device_threads: Vec<Schedstat>,
    pulse: &'run Pulse,
}

impl<'run> CpuClock<'run> {
    pub fn new(engine: Engine, device_threads: &[PathBuf], pulse: &'run Pulse) -> Self {
        let own_thread = Schedstat::of(Path::new("/proc/thread-self"));
        let device_threads = device_threads.iter().map(|thread| Schedstat::of(thread)).collect();
        Self { engine, own_thread, device_threads, pulse }
    }

    /// Only the difference between two readings means anything. Both must agree on whether the
    /// calling thread `polls`.
    pub fn read(&self, polls: bool) -> CpuTime {
        // A running thread's own line in /proc is up to a tick old.
        let own = CpuTime {
            worked_ns: if polls { 0 } else { os::thread_cpu_nanos() },
            waited_ns: self.own_thread.read().waited_ns + self.pulse.missed_ns(),
        };
        match self.engine {
            Engine::Hardware => own,
            Engine::Kernel => own + kernel_time(),
            Engine::Process => self.device_threads.iter().map(Schedstat::read).fold(own, Add::add),
        }
    }
}

/// A thread's times, in the format of Linux's Documentation/scheduler/sched-stats.rst.
struct Schedstat {
    path: PathBuf,
    /// It stays open from the first reading on, since opening it takes longer than reading it.
    file: OnceCell<Option<File>>,
}

impl Schedstat {
    fn of(thread: &Path) -> Self {
        Self { path: thread.join("schedstat"), file: OnceCell::new() }
    }

    fn read(&self) -> CpuTime {
        let mut bytes = [0; 64];
        let file = self.file.get_or_init(|| File::open(&self.path).ok());
        let length = file.as_ref().and_then(|file| file.read_at(&mut bytes, 0).ok()).unwrap_or(0);
        let line = String::from_utf8_lossy(&bytes[..length]);
        let mut fields = line.split(' ').map(|field| field.parse().unwrap_or(0));
        CpuTime { worked_ns: fields.next().unwrap_or(0), waited_ns: fields.next().unwrap_or(0) }
    }
}

/// A kernel's software device works in threads and interrupts that are not ours, so all of the
/// kernel's time on every core counts. Documentation/filesystems/proc.rst gives the format.
fn kernel_time() -> CpuTime {
    let table = text("/proc/stat".into()).unwrap_or_default();
    parse_kernel_time(&table, os::clock_ticks_per_second())
}

fn parse_kernel_time(table: &str, ticks_per_second: u64) -> CpuTime {
    let totals = table.lines().next().unwrap_or_default().split_whitespace().skip(1);
    let ticks: Vec<u64> = totals.map(|field| field.parse().unwrap_or(0)).collect();
    let [_user, _nice, system, _idle, _iowait, irq, softirq, steal, ..] = ticks[..] else {
        return CpuTime::default();
    };
    let tick_ns = 1_000_000_000 / ticks_per_second;
    CpuTime { worked_ns: (system + irq + softirq) * tick_ns, waited_ns: steal * tick_ns }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_time_leaves_out_programs_and_idling() {
        let table = "cpu  900 80 7 5000 60 2 1 4 0 0\ncpu0 1 1 1 1 1 1 1 1 0 0";
        let expected = CpuTime { worked_ns: 100_000_000, waited_ns: 40_000_000 };
        assert_eq!(parse_kernel_time(table, 100), expected);
        assert_eq!(parse_kernel_time("", 100), CpuTime::default());
    }

    #[test]
    fn polling_is_no_work() {
        let pulse = Pulse::default();
        let clock = CpuClock::new(Engine::Hardware, &[], &pulse);
        assert!(clock.read(false).worked_ns > 0);
        assert_eq!(clock.read(true).worked_ns, 0);
    }

    #[test]
    fn each_reading_of_a_thread_is_current() {
        let times = Schedstat::of(Path::new("/proc/thread-self"));
        let before = times.read();
        // The scheduler settles a thread's account when it sleeps.
        std::thread::sleep(Duration::from_millis(1));
        assert!(times.read().worked_ns > before.worked_ns);
    }

    #[test]
    fn a_pause_counts_before_and_after_the_next_beat() {
        let pulse = Pulse::default();
        assert_eq!(pulse.missed_ns(), 0);
        pulse.last_beat_ns.store(os::monotonic_nanos() - 900_000_000, Relaxed);
        assert!(pulse.missed_ns() >= 900_000_000);
        pulse.beat();
        assert!(pulse.missed_ns() >= 900_000_000);
    }
}
