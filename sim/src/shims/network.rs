//! The shims for `socket` and `connect`.

use super::{fail, next};
use crate::address::PortId;
use crate::settings;
use libc::{sockaddr, socklen_t};
use socket2::{SockAddr, SockAddrStorage};
use std::ffi::c_int;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

/// Refuses `NETLINK_RDMA`, through which a program would find the machine's real devices.
#[unsafe(no_mangle)]
extern "C" fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int {
    match next!(socket: extern "C" fn(c_int, c_int, c_int) -> c_int) {
        Some(next) if (family, protocol) != (libc::AF_NETLINK, libc::NETLINK_RDMA) => {
            next(family, kind, protocol)
        }
        _ => fail(libc::EPROTONOSUPPORT),
    }
}

/// Returns this host's address on the rail of `peer`, unless the kernel would choose it anyway.
fn source_for(peer: IpAddr) -> Option<IpAddr> {
    let IpAddr::V4(called) = peer.to_canonical() else { return None };
    let rail = PortId::with_ipv4(called)?.device;
    let own = settings::ports().ok()?.into_iter().find(|port| port.device == rail)?.ipv4();
    let in_its_family = if peer.is_ipv4() { own.into() } else { own.to_ipv6_mapped().into() };
    (own != Ipv4Addr::LOCALHOST).then_some(in_its_family)
}

/// Makes a connection to a port come from this host's port on the same rail, as between real hosts.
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
