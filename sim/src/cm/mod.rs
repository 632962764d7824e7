//! The kernel's side of rdma_cm, under the real librdmacm: event channels, and the commands that
//! are written to them.

mod connection;
mod id;
#[allow(unsafe_code)]
mod layout;
mod line;
mod place;

use crate::fork::PerProcess;
use crate::{Result, errno_of, notice, require, sys};
use id::Id;
use layout::*;
use rdma_sys::rdma_cm_event_type::*;
use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::Write;
use std::os::fd::{IntoRawFd, RawFd};

const MAX_IDS: usize = 1 << 16;

/// The program's memory, which commands point into.
pub trait Caller {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<()>;
    fn write(&self, address: u64, bytes: &[u8]) -> Result<()>;
}

struct Queued {
    /// The id that counts it, which for a request is the listener.
    owner: u32,
    group: Option<u32>,
    event: Event,
}

struct Channel {
    /// The program's descriptor is a copy of this. It can be read once for each event.
    count: File,
    events: VecDeque<Queued>,
}

impl Channel {
    fn push(&mut self, event: Queued) {
        self.events.push_back(event);
        let _ = self.count.write(&1_u64.to_ne_bytes());
    }

    fn withdraw(&mut self, chosen: impl Fn(&Queued) -> bool) -> VecDeque<Queued> {
        let taken: VecDeque<_>;
        (taken, self.events) = self.events.drain(..).partition(chosen);
        taken.iter().for_each(|_| sys::try_decrement(&self.count));
        taken
    }
}

/// A multicast group that an id has joined.
struct Joined {
    id: u32,
    reported: u32,
}

/// Handles are never reused, so a thread that outlives its id finds nothing.
#[derive(Default)]
struct Manager {
    process: u32,
    channels: BTreeMap<RawFd, Channel>,
    ids: BTreeMap<u32, Id>,
    groups: BTreeMap<u32, Joined>,
    handles: u32,
}

static MANAGER: PerProcess<Manager> = PerProcess::new();

pub fn open_channel() -> Result<RawFd> {
    let count = sys::semaphore()?;
    let fd = count.try_clone().map_err(errno_of)?.into_raw_fd();
    let mut manager = MANAGER.lock();
    manager.process = std::process::id();
    manager.close(fd);
    manager.channels.insert(fd, Channel { count, events: VecDeque::new() });
    Ok(fd)
}

/// Returns whether it was this process's. The child of a `vfork` sees its parent's.
pub fn close_channel(fd: RawFd) -> bool {
    let mut manager = MANAGER.lock();
    let own = manager.process == std::process::id();
    if own {
        manager.close(fd);
    }
    own
}

/// Whether a command must first wait until its channel can be read.
pub fn takes_an_event(fd: RawFd, command: &[u8]) -> bool {
    asks_for_an_event(command) && MANAGER.lock().channels.contains_key(&fd)
}

pub fn asks_for_an_event(command: &[u8]) -> bool {
    Head::read(command).command == GET_EVENT
}

const GET_EVENT: u32 = 12;

/// Fails with `EAGAIN` if the event that it was to take has been withdrawn.
pub fn execute(fd: RawFd, command: &[u8], caller: &impl Caller) -> Result<()> {
    let (head, body) = (Head::read(command), command.get(size_of::<Head>()..).ok_or(libc::EINVAL)?);
    let answer = |response: u64, bytes: &[u8]| {
        caller.write(response, &bytes[..bytes.len().min(head.bytes_out.into())])
    };
    let (question, order) = (Question::read(body), Order::read(body));
    let count = |count: u32| answer(question.response, &count.to_ne_bytes());
    let mut manager = MANAGER.lock();
    if !manager.channels.contains_key(&fd) {
        return Err(if manager.process == std::process::id() { libc::EBADF } else { libc::EACCES });
    }
    // In the order of `rdma_user_cm.h`.
    match head.command {
        0 => {
            let CreateId { uid, response, port_space, qp_type, .. } = Plain::read(body);
            answer(response, &manager.add(Id::new(fd, uid, port_space, qp_type)?)?.to_ne_bytes())
        }
        1 => count(manager.destroy(question.id)?),
        2 => {
            let Bind { address, id, .. } = Plain::read(body);
            manager.id(id)?.bind(address.needed()?)
        }
        3 => {
            let Resolve { source, destination, id } = Plain::read(body);
            let event = manager.id(id)?.resolve(source.get()?, destination.needed()?)?;
            manager.raise(id, event)
        }
        4 => {
            manager.id(order.id)?.resolve_route()?;
            manager.raise(order.id, Event::new(RDMA_CM_EVENT_ROUTE_RESOLVED, 0))
        }
        5 => answer(question.response, manager.id(question.id)?.route().bytes()),
        6 => manager.connect(Plain::read(body)),
        7 => manager.listen(order.id),
        8 => manager.accept(Plain::read(body)),
        9 => manager.reject(Plain::read(body)),
        10 => manager.disconnect(order.id),
        11 => {
            answer(question.response, manager.id(question.id)?.qp_attr(question.argument)?.bytes())
        }
        GET_EVENT => answer(question.response, manager.take_event(fd)?.bytes()),
        14 => {
            let (option, mut value) = (SetOption::read(body), [0; 4]);
            notice::unless_lacking(option.level != 0, "RDMA_OPTION_IB")?;
            caller
                .read(option.value, value.get_mut(..option.length as usize).ok_or(libc::EINVAL)?)?;
            manager.id(option.id)?.set_option(option.name, value)
        }
        // To notify of a first packet. No message of ours is lost, so there is nothing to make up for.
        15 => manager.id(order.id).map(drop),
        16 => count(manager.join(Plain::read(body))?),
        17 => count(manager.leave(question.id)?),
        18 => count(manager.migrate(question.id, fd)?),
        // librdmacm tries to bind an AF_IB address, and keeps to the older commands if it cannot.
        20 => Err(libc::EAFNOSUPPORT),
        _ => Err(notice::lacks("that command of rdma_cm")),
    }
}

impl Manager {
    fn id(&mut self, handle: u32) -> Result<&mut Id> {
        self.ids.get_mut(&handle).ok_or(libc::ENOENT)
    }

    fn channel_of(&mut self, handle: u32) -> Result<&mut Channel> {
        let fd = self.id(handle)?.channel;
        self.channels.get_mut(&fd).ok_or(libc::ENOENT)
    }

    fn new_handle(&mut self) -> Result<u32> {
        require(self.ids.len() + self.groups.len() < MAX_IDS, libc::ENOMEM)?;
        self.handles = self.handles.checked_add(1).ok_or(libc::ENOMEM)?;
        Ok(self.handles)
    }

    fn add(&mut self, id: Id) -> Result<u32> {
        self.new_handle().inspect(|&handle| drop(self.ids.insert(handle, id)))
    }

    fn raise(&mut self, id: u32, event: Event) -> Result<()> {
        let event = Event { uid: self.id(id)?.uid, id, ..event };
        self.channel_of(id).map(|channel| channel.push(Queued { owner: id, group: None, event }))
    }

    fn take_event(&mut self, fd: RawFd) -> Result<Event> {
        let queued = self.channels.get_mut(&fd).and_then(|channel| channel.events.pop_front());
        let Queued { owner, group, event } = queued.ok_or(libc::EAGAIN)?;
        self.id(owner)?.reported += 1;
        self.id(event.id)?.channel = fd;
        if let Some(joined) = group.and_then(|group| self.groups.get_mut(&group)) {
            joined.reported += 1;
        }
        Ok(event)
    }

    /// Returns how many of its events were taken, as migrating and leaving do too.
    fn destroy(&mut self, handle: u32) -> Result<u32> {
        let unseen = self.channel_of(handle)?.withdraw(|queued| queued.owner == handle);
        let id = self.ids.remove(&handle).ok_or(libc::ENOENT)?;
        // A request that nobody has seen goes with its listener.
        unseen.iter().for_each(|queued| drop(self.ids.remove(&queued.event.id)));
        self.groups.retain(|_, joined| joined.id != handle);
        Ok(id.reported)
    }

    fn close(&mut self, fd: RawFd) {
        self.channels.remove(&fd);
        self.ids.retain(|_, id| id.channel != fd);
        self.groups.retain(|_, joined| self.ids.contains_key(&joined.id));
    }

    fn migrate(&mut self, handle: u32, fd: RawFd) -> Result<u32> {
        let waiting = self.channel_of(handle)?.withdraw(|queued| queued.owner == handle);
        self.id(handle)?.channel = fd;
        for queued in waiting {
            self.id(queued.event.id)?.channel = fd;
            self.channel_of(handle)?.push(queued);
        }
        Ok(self.id(handle)?.reported)
    }

    /// Returns the membership's handle. librdmacm attaches the QP.
    fn join(&mut self, Join { uid, address, id, .. }: Join) -> Result<u32> {
        let (group, handle) = (self.id(id)?.group(address.needed()?)?, self.new_handle()?);
        self.groups.insert(handle, Joined { id, reported: 0 });
        let event = Event { uid, id, ..Event::new(RDMA_CM_EVENT_MULTICAST_JOIN, 0).with(&group) };
        self.channel_of(id)?.push(Queued { owner: id, group: Some(handle), event });
        Ok(handle)
    }

    fn leave(&mut self, handle: u32) -> Result<u32> {
        let Joined { id, reported } = self.groups.remove(&handle).ok_or(libc::ENOENT)?;
        self.channel_of(id)?.withdraw(|queued| queued.group == Some(handle));
        Ok(reported)
    }
}
