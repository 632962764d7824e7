//! Sockets.

use super::{fail, next};
use crate::address::PortId;
use crate::settings;
use libc::{sockaddr, sockaddr_in, socklen_t};
use std::ffi::c_int;
use std::net::Ipv4Addr;

/// Through `NETLINK_RDMA` a program would find the machine's own devices.
#[unsafe(no_mangle)]
extern "C" fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int {
    match next!(socket: extern "C" fn(c_int, c_int, c_int) -> c_int) {
        Some(next) if (family, protocol) != (libc::AF_NETLINK, libc::NETLINK_RDMA) => {
            next(family, kind, protocol)
        }
        _ => fail(libc::EPROTONOSUPPORT),
    }
}

/// This host's address on the rail of `peer`, unless the kernel would choose that anyway.
fn source_for(peer: Ipv4Addr) -> Option<Ipv4Addr> {
    let rail = PortId::with_ipv4(peer)?.device;
    let own = settings::ports().ok()?.into_iter().find(|port| port.device == rail)?;
    Some(own.ipv4()).filter(|&own| own != Ipv4Addr::LOCALHOST)
}

/// A call to a port comes from the caller's port on that rail, as between real hosts.
#[unsafe(no_mangle)]
unsafe extern "C" fn connect(fd: c_int, to: *const sockaddr, length: socklen_t) -> c_int {
    const LENGTH: socklen_t = size_of::<sockaddr_in>() as socklen_t;
    let Some(next) =
        next!(connect: unsafe extern "C" fn(c_int, *const sockaddr, socklen_t) -> c_int)
    else {
        return fail(libc::ENOSYS);
    };
    // SAFETY: the address has that length, and ours outlives its call.
    unsafe {
        let peer =
            (length >= LENGTH && !to.is_null()).then(|| to.cast::<sockaddr_in>().read_unaligned());
        if let Some(mut address) = peer.filter(|peer| c_int::from(peer.sin_family) == libc::AF_INET)
        {
            if let Some(own) = source_for(u32::from_be(address.sin_addr.s_addr).into()) {
                (address.sin_addr.s_addr, address.sin_port) = (own.to_bits().to_be(), 0);
                // This fails for a socket that is bound already, which keeps its address.
                libc::bind(fd, (&raw const address).cast(), LENGTH);
            }
        }
        next(fd, to, length)
    }
}
