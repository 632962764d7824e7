//! The kernel's side of rdma_cm, under the real librdmacm: event channels, and the commands that
//! are written to them.

mod connection;
mod id;
#[allow(unsafe_code)]
mod layout;
mod manager;
mod route;
mod sockets;

use crate::{Result, errno_of, notice, sys};
use id::Id;
use layout::*;
use manager::{EventChannel, MANAGER};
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
    manager.channels.insert(fd, EventChannel { count, events: VecDeque::new() });
    Ok(fd)
}

/// Closes a channel, and returns whether it belonged to this process. The child of a `vfork` sees
/// its parent's channels.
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
    CommandHeader::read(command).command == GET_EVENT
}

// These are the numbers of the commands in `rdma_user_cm.h`.
const CREATE_ID: u32 = 0;
const DESTROY_ID: u32 = 1;
const BIND_IP: u32 = 2;
const RESOLVE_IP: u32 = 3;
const RESOLVE_ROUTE: u32 = 4;
const QUERY_ROUTE: u32 = 5;
const CONNECT: u32 = 6;
const LISTEN: u32 = 7;
const ACCEPT: u32 = 8;
const REJECT: u32 = 9;
const DISCONNECT: u32 = 10;
const INIT_QP_ATTR: u32 = 11;
const GET_EVENT: u32 = 12;
const SET_OPTION: u32 = 14;
const NOTIFY: u32 = 15;
const JOIN_IP_MCAST: u32 = 16;
const LEAVE_MCAST: u32 = 17;
const MIGRATE_ID: u32 = 18;
const BIND: u32 = 20;

/// Executes a command on a channel. Fails with `EAGAIN` if the event that the command was to take
/// has been withdrawn.
pub fn execute(fd: RawFd, command: &[u8], caller: &impl Caller) -> Result<()> {
    let header = CommandHeader::read(command);
    let body = command.get(size_of::<CommandHeader>()..).ok_or(libc::EINVAL)?;
    let respond = |response: u64, bytes: &[u8]| {
        caller.write(response, &bytes[..bytes.len().min(header.bytes_out.into())])
    };
    let query = Query::read(body);
    let id_command = IdCommand::read(body);
    let count = |count: u32| respond(query.response, &count.to_ne_bytes());
    let mut manager = MANAGER.lock();
    if !manager.channels.contains_key(&fd) {
        return Err(if manager.process == std::process::id() { libc::EBADF } else { libc::EACCES });
    }
    match header.command {
        CREATE_ID => {
            let CreateId { uid, response, port_space, qp_type, .. } = Plain::read(body);
            respond(response, &manager.add(Id::new(fd, uid, port_space, qp_type)?)?.to_ne_bytes())
        }
        DESTROY_ID => count(manager.destroy(query.id)?),
        BIND_IP => {
            let Bind { address, id, .. } = Plain::read(body);
            manager.id(id)?.bind(address.needed()?)
        }
        RESOLVE_IP => {
            let Resolve { source, destination, id } = Plain::read(body);
            let event = manager.id(id)?.resolve(source.get()?, destination.needed()?)?;
            manager.raise(id, event)
        }
        RESOLVE_ROUTE => {
            manager.id(id_command.id)?.resolve_route()?;
            manager.raise(id_command.id, CmEvent::new(RDMA_CM_EVENT_ROUTE_RESOLVED, 0))
        }
        QUERY_ROUTE => respond(query.response, manager.id(query.id)?.route().bytes()),
        CONNECT => manager.connect(Plain::read(body)),
        LISTEN => manager.listen(id_command.id),
        ACCEPT => manager.accept(Plain::read(body)),
        REJECT => manager.reject(Plain::read(body)),
        DISCONNECT => manager.disconnect(id_command.id),
        INIT_QP_ATTR => {
            respond(query.response, manager.id(query.id)?.qp_attr(query.argument)?.bytes())
        }
        GET_EVENT => respond(query.response, manager.take_event(fd)?.bytes()),
        SET_OPTION => {
            let option = SetOption::read(body);
            let mut value = [0; 4];
            notice::refuse_if(option.level != 0, "RDMA_OPTION_IB")?;
            caller
                .read(option.value, value.get_mut(..option.length as usize).ok_or(libc::EINVAL)?)?;
            manager.id(option.id)?.set_option(option.name, value)
        }
        // The program reports a first packet, in case a CM message was lost. Ours are never lost.
        NOTIFY => manager.id(id_command.id).map(drop),
        JOIN_IP_MCAST => count(manager.join(Plain::read(body))?),
        LEAVE_MCAST => count(manager.leave(query.id)?),
        MIGRATE_ID => count(manager.migrate(query.id, fd)?),
        // librdmacm tries to bind an AF_IB address, and keeps to the older commands if it cannot.
        BIND => Err(libc::EAFNOSUPPORT),
        _ => Err(notice::unsupported("an rdma_cm command that the program sent")),
    }
}
