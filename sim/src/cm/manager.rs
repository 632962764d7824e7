//! A process's event channels, ids and multicast groups, and the events that wait on each channel.

use super::id::Id;
use super::layout::{CmEvent, Join};
use crate::fork::PerProcess;
use crate::{Result, require, sys};
use rdma_sys::rdma_cm_event_type::RDMA_CM_EVENT_MULTICAST_JOIN;
use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::Write;
use std::os::fd::RawFd;

const MAX_IDS: usize = 1 << 16;

pub struct QueuedEvent {
    /// The id against which the event is counted. For a connection request, that is the listener.
    pub owner: u32,
    pub group: Option<u32>,
    pub event: CmEvent,
}

pub struct EventChannel {
    /// A semaphore that can be read once for each event. The program's descriptor is a copy of it.
    pub count: File,
    pub events: VecDeque<QueuedEvent>,
}

impl EventChannel {
    pub fn push(&mut self, event: QueuedEvent) {
        self.events.push_back(event);
        let _ = self.count.write(&1_u64.to_ne_bytes());
    }

    fn withdraw(&mut self, chosen: impl Fn(&QueuedEvent) -> bool) -> VecDeque<QueuedEvent> {
        let taken: VecDeque<_>;
        (taken, self.events) = self.events.drain(..).partition(chosen);
        for _ in &taken {
            sys::try_decrement(&self.count);
        }
        taken
    }
}

/// A multicast group that an id has joined.
struct JoinedGroup {
    id: u32,
    reported: u32,
}

/// The rdma_cm state of a process. Handles are never reused, so a thread that outlives its id finds
/// nothing.
#[derive(Default)]
pub struct Manager {
    pub process: u32,
    pub channels: BTreeMap<RawFd, EventChannel>,
    ids: BTreeMap<u32, Id>,
    groups: BTreeMap<u32, JoinedGroup>,
    handles: u32,
}

pub static MANAGER: PerProcess<Manager> = PerProcess::new();

impl Manager {
    pub fn id(&mut self, handle: u32) -> Result<&mut Id> {
        self.ids.get_mut(&handle).ok_or(libc::ENOENT)
    }

    pub fn channel_of(&mut self, handle: u32) -> Result<&mut EventChannel> {
        let fd = self.id(handle)?.channel;
        self.channels.get_mut(&fd).ok_or(libc::ENOENT)
    }

    fn new_handle(&mut self) -> Result<u32> {
        require(self.ids.len() + self.groups.len() < MAX_IDS, libc::ENOMEM)?;
        self.handles = self.handles.checked_add(1).ok_or(libc::ENOMEM)?;
        Ok(self.handles)
    }

    pub fn add(&mut self, id: Id) -> Result<u32> {
        let handle = self.new_handle()?;
        self.ids.insert(handle, id);
        Ok(handle)
    }

    pub fn raise(&mut self, id: u32, event: CmEvent) -> Result<()> {
        let event = CmEvent { uid: self.id(id)?.uid, id, ..event };
        self.channel_of(id)?.push(QueuedEvent { owner: id, group: None, event });
        Ok(())
    }

    pub fn take_event(&mut self, fd: RawFd) -> Result<CmEvent> {
        let queued = self.channels.get_mut(&fd).and_then(|channel| channel.events.pop_front());
        let QueuedEvent { owner, group, event } = queued.ok_or(libc::EAGAIN)?;
        self.id(owner)?.reported += 1;
        self.id(event.id)?.channel = fd;
        if let Some(joined) = group.and_then(|group| self.groups.get_mut(&group)) {
            joined.reported += 1;
        }
        Ok(event)
    }

    /// Destroys an id. Like `migrate` and `leave`, returns how many of its events the program has
    /// taken.
    pub fn destroy(&mut self, handle: u32) -> Result<u32> {
        let unseen = self.channel_of(handle)?.withdraw(|queued| queued.owner == handle);
        let id = self.ids.remove(&handle).ok_or(libc::ENOENT)?;
        // A request that the program has not yet seen is destroyed with its listener.
        for queued in &unseen {
            self.ids.remove(&queued.event.id);
        }
        self.groups.retain(|_, joined| joined.id != handle);
        Ok(id.reported)
    }

    pub fn close(&mut self, fd: RawFd) {
        self.channels.remove(&fd);
        self.ids.retain(|_, id| id.channel != fd);
        self.groups.retain(|_, joined| self.ids.contains_key(&joined.id));
    }

    pub fn migrate(&mut self, handle: u32, fd: RawFd) -> Result<u32> {
        let waiting = self.channel_of(handle)?.withdraw(|queued| queued.owner == handle);
        self.id(handle)?.channel = fd;
        for queued in waiting {
            self.id(queued.event.id)?.channel = fd;
            self.channel_of(handle)?.push(queued);
        }
        Ok(self.id(handle)?.reported)
    }

    /// Returns the membership's handle. librdmacm attaches the QP.
    pub fn join(&mut self, Join { uid, address, id, .. }: Join) -> Result<u32> {
        let group = self.id(id)?.group(address.needed()?)?;
        let handle = self.new_handle()?;
        self.groups.insert(handle, JoinedGroup { id, reported: 0 });
        let event =
            CmEvent { uid, id, ..CmEvent::new(RDMA_CM_EVENT_MULTICAST_JOIN, 0).with(&group) };
        self.channel_of(id)?.push(QueuedEvent { owner: id, group: Some(handle), event });
        Ok(handle)
    }

    pub fn leave(&mut self, handle: u32) -> Result<u32> {
        let JoinedGroup { id, reported } = self.groups.remove(&handle).ok_or(libc::ENOENT)?;
        self.channel_of(id)?.withdraw(|queued| queued.group == Some(handle));
        Ok(reported)
    }
}
