//! The kernel's side of rdma_cm, under the real librdmacm: event channels, and the commands that
//! are written to them.

mod connection;
mod id;
#[allow(unsafe_code)]
mod layout;
mod line;
mod manager;
mod place;

use crate::{Result, errno_of, notice, sys};
use id::Id;
use layout::*;
use manager::{Channel, MANAGER};
use rdma_sys::rdma_cm_event_type::*;
use std::collections::VecDeque;
use std::os::fd::{IntoRawFd, RawFd};

/// The program's memory, which commands point into.
pub trait Caller {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<()>;
    fn write(&self, address: u64, bytes: &[u8]) -> Result<()>;
}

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
        // To notify of a first packet. No message of ours is lost, so there is nothing to make up
        // for.
        15 => manager.id(order.id).map(drop),
        16 => count(manager.join(Plain::read(body))?),
        17 => count(manager.leave(question.id)?),
        18 => count(manager.migrate(question.id, fd)?),
        // librdmacm tries to bind an AF_IB address, and keeps to the older commands if it cannot.
        20 => Err(libc::EAFNOSUPPORT),
        _ => Err(notice::lacks("that command of rdma_cm")),
    }
}
