//! A queue of events behind a descriptor that can be polled.

use crate::{Result, errno_of, sys};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// `subject` is the address of the C object that the event is about.
#[derive(Clone, Copy)]
pub struct Event {
    pub subject: usize,
    pub kind: u32,
}

pub struct Events {
    count: File,
    queue: Mutex<VecDeque<Event>>,
}

impl Events {
    pub fn new() -> Result<Self> {
        Ok(Self { count: sys::semaphore()?, queue: Mutex::default() })
    }

    pub fn fd(&self) -> RawFd {
        self.count.as_raw_fd()
    }

    fn queue(&self) -> MutexGuard<'_, VecDeque<Event>> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn raise(&self, subject: usize, kind: u32) {
        self.queue().push_back(Event { subject, kind });
        let _ = (&self.count).write(&1_u64.to_ne_bytes());
    }

    /// Blocks, or fails with `EAGAIN` or `EINTR`, just as reading the descriptor would.
    pub fn take(&self) -> Result<Event> {
        loop {
            let _ = (&self.count).read(&mut [0; 8]).map_err(errno_of)?;
            if let Some(event) = self.queue().pop_front() {
                return Ok(event);
            }
        }
    }

    /// Withdraws the events about an object that is being destroyed.
    pub fn withdraw(&self, subject: usize) {
        self.queue().retain(|event| {
            if event.subject == subject {
                sys::try_decrement(&self.count);
            }
            event.subject != subject
        });
    }
}
