//! The ICMP errors that a UDP socket's datagrams cause. Reading them needs no privilege.

use socket2::Socket;
use std::ffi::c_int;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::{io, mem, ptr};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct IcmpError {
    pub from: Ipv4Addr,
    /// Whether the datagram's time to live has run out there.
    pub has_expired: bool,
    /// The datagram's first byte, if the error quotes it.
    pub first_byte: Option<u8>,
}

/// Has the socket keep its ICMP errors, and forbids fragments whatever MTU the kernel has learnt.
pub fn keep_icmp_errors(socket: &Socket) -> io::Result<()> {
    for (option, value) in [(libc::IP_RECVERR, 1), (libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_PROBE)]
    {
        let value: c_int = value;
        let length = size_of::<c_int>() as libc::socklen_t;
        // SAFETY: both options take an int, which outlives the call.
        let status = unsafe {
            libc::setsockopt(
                socket.as_raw_fd(),
                libc::SOL_IP,
                option,
                ptr::from_ref(&value).cast(),
                length,
            )
        };
        if status != 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

/// Returns the oldest error that has come, without waiting.
pub fn next_icmp_error(socket: &Socket) -> Option<IcmpError> {
    const TIME_EXCEEDED: u8 = 11;
    /// The one control message that such a socket gets.
    #[repr(C)]
    struct ErrorMessage {
        header: libc::cmsghdr,
        error: libc::sock_extended_err,
        sender: libc::sockaddr_in,
    }
    let mut byte = 0_u8;
    let mut data = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    // SAFETY: zeros are valid for both structs, and each buffer outlives the call with its length.
    let (length, report) = unsafe {
        let mut report: ErrorMessage = mem::zeroed();
        let mut message: libc::msghdr = mem::zeroed();
        message.msg_iov = &raw mut data;
        message.msg_iovlen = 1;
        message.msg_control = (&raw mut report).cast();
        message.msg_controllen = size_of::<ErrorMessage>() as _;
        let flags = libc::MSG_ERRQUEUE | libc::MSG_DONTWAIT;
        (libc::recvmsg(socket.as_raw_fd(), &mut message, flags), report)
    };
    if length < 0 || report.error.ee_origin != libc::SO_EE_ORIGIN_ICMP {
        return None;
    }
    Some(IcmpError {
        from: u32::from_be(report.sender.sin_addr.s_addr).into(),
        has_expired: report.error.ee_type == TIME_EXCEEDED,
        first_byte: (length > 0).then_some(byte),
    })
}
