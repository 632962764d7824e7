//! A queue of events behind a descriptor that can be polled.

use crate::{Result, errno_of, sys};
use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Event {
    /// The address of the C object that the event is about.
    pub subject: usize,
    pub kind: u32,
}

impl Event {
    /// The subject of an event about the port.
    pub const PORT: usize = 0;
}

#[derive(Default)]
struct EventQueue {
    queue: VecDeque<Event>,
    /// For each subject, how many events were taken and not yet acknowledged.
    taken: BTreeMap<usize, u32>,
}

pub struct Events {
    count: File,
    state: Mutex<EventQueue>,
}

impl Events {
    pub fn new() -> Result<Self> {
        Ok(Self { count: sys::semaphore()?, state: Mutex::default() })
    }

    pub fn fd(&self) -> RawFd {
        self.count.as_raw_fd()
    }

    fn state(&self) -> MutexGuard<'_, EventQueue> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn raise(&self, subject: usize, kind: u32) {
        self.state().queue.push_back(Event { subject, kind });
        let _ = sys::without_cancelling(|| (&self.count).write(&1_u64.to_ne_bytes()));
    }

    /// Blocks, or fails with `EAGAIN` or `EINTR`, just as reading the descriptor would.
    pub fn take(&self) -> Result<Event> {
        loop {
            let _ = (&self.count).read(&mut [0; 8]).map_err(errno_of)?;
            let mut state = self.state();
            if let Some(event) = state.queue.pop_front() {
                *state.taken.entry(event.subject).or_default() += 1;
                return Ok(event);
            }
        }
    }

    pub fn acknowledge(&self, subject: usize, count: u32) {
        self.state().taken.entry(subject).and_modify(|taken| *taken = taken.saturating_sub(count));
    }

    /// Withdraws the events about an object that is being destroyed. Events that the program has
    /// taken must first be acknowledged. libibverbs waits for that for ever, and we wait a second.
    pub fn withdraw(&self, subject: usize) -> Result<()> {
        for _ in 0..1000 {
            let mut state = self.state();
            if state.taken.get(&subject).is_none_or(|&taken| taken == 0) {
                let queued = state.queue.len();
                state.taken.remove(&subject);
                state.queue.retain(|event| event.subject != subject);
                for _ in state.queue.len()..queued {
                    sys::try_decrement(&self.count);
                }
                return Ok(());
            }
            drop(state);
            std::thread::sleep(Duration::from_millis(1));
        }
        Err(libc::EBUSY)
    }
}
