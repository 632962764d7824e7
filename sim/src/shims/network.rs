//! The shims for `socket`, `connect` and `if_indextoname`.

use super::{fail, next};
use crate::address::PortId;
use crate::{interfaces, machine, settings};
use libc::{sockaddr, socklen_t};
use socket2::{SockAddr, SockAddrStorage};
use std::ffi::{c_char, c_int, c_uint};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

/// Refuses `NETLINK_RDMA`, through which a program would find the machine's real devices.
///
/// On an imitated machine, a netlink socket of type `SOCK_DGRAM` tells of its interfaces. iproute2
/// and libnl ask for `SOCK_RAW`, and need far more of the kernel than we imitate.
#[unsafe(no_mangle)]
extern "C" fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int {
    let is_imitated = || kind & 0xf == libc::SOCK_DGRAM && machine::imitated().is_some();
    match (family, protocol) {
        (libc::AF_NETLINK, libc::NETLINK_RDMA) => fail(libc::EPROTONOSUPPORT),
        (libc::AF_NETLINK, libc::NETLINK_ROUTE | libc::NETLINK_GENERIC) if is_imitated() => {
            interfaces::open_socket(protocol == libc::NETLINK_GENERIC).unwrap_or_else(fail)
        }
        _ => match next!(socket: extern "C" fn(c_int, c_int, c_int) -> c_int) {
            Some(next) => next(family, kind, protocol),
            None => fail(libc::ENOSYS),
        },
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn if_indextoname(index: c_uint, into: *mut c_char) -> *mut c_char {
    let mut interfaces = settings::ports().into_iter().flatten().map(PortId::interface);
    let next = next!(if_indextoname: unsafe extern "C" fn(c_uint, *mut c_char) -> *mut c_char);
    // SAFETY: the caller's buffer has room for any interface's name.
    unsafe {
        match (interfaces.find(|&(own, _)| own == index), next) {
            (Some((_, name)), _) => {
                into.copy_from(name.as_ptr().cast(), name.len());
                into.add(name.len()).write(0);
                into
            }
            (None, Some(next)) => next(index, into),
            (None, None) => fail(libc::ENOSYS),
        }
    }
}

/// Returns the address from which this host calls `peer`, unless the kernel would choose it anyway.
fn source_for(peer: IpAddr) -> Option<IpAddr> {
    let IpAddr::V4(called) = peer.to_canonical() else { return None };
    let rail = PortId::with_ipv4(called)?.device;
    let ports = settings::ports().ok()?;
    let own = match machine::imitated() {
        Some(_) => interfaces::egress(&ports, called)?.ipv4(),
        None => ports.into_iter().find(|port| port.device == rail)?.ipv4(),
    };
    let in_its_family = if peer.is_ipv4() { own.into() } else { own.to_ipv6_mapped().into() };
    (own != Ipv4Addr::LOCALHOST).then_some(in_its_family)
}

/// Makes a connection to a port come from one of this host's ports, as between real hosts.
#[unsafe(no_mangle)]
unsafe extern "C" fn connect(fd: c_int, to: *const sockaddr, length: socklen_t) -> c_int {
    let Some(next) =
        next!(connect: unsafe extern "C" fn(c_int, *const sockaddr, socklen_t) -> c_int)
    else {
        return fail(libc::ENOSYS);
    };
    // SAFETY: `to` has `length` bytes, and our own address outlives the call to `bind`.
    unsafe {
        let copy = |into: *mut SockAddrStorage, room: *mut socklen_t| {
            *room = length.min(*room);
            into.cast::<u8>().copy_from(to.cast(), *room as usize);
            Ok(())
        };
        let peer = if to.is_null() {
            None
        } else {
            SockAddr::try_init(copy).ok().and_then(|(_, peer)| peer.as_socket())
        };
        if let Some(own) = peer.and_then(|peer| source_for(peer.ip())) {
            let own = SockAddr::from(SocketAddr::new(own, 0));
            // This fails for a socket that is bound already, which keeps its address.
            libc::bind(fd, own.as_ptr().cast(), own.len());
        }
        next(fd, to, length)
    }
}
