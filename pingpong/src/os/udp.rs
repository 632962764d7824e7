//! What a UDP socket can tell of the routers on its datagrams' way. None of it needs a privilege.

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

fn set_ip_option(socket: &Socket, option: c_int, value: c_int) -> io::Result<()> {
    let length = size_of::<c_int>() as libc::socklen_t;
    let value = ptr::from_ref(&value).cast();
    // SAFETY: the value is an int of that length, which outlives the call.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_IP, option, value, length) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Has the socket keep its ICMP errors, and forbids fragments whatever MTU the kernel has learnt.
pub fn keep_icmp_errors(socket: &Socket) -> io::Result<()> {
    set_ip_option(socket, libc::IP_RECVERR, 1)?;
    set_ip_option(socket, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_PROBE)
}

pub fn keep_times_to_live(socket: &Socket) -> io::Result<()> {
    set_ip_option(socket, libc::IP_RECVTTL, 1)
}

/// Returns the oldest error that has come, without waiting.
pub fn next_icmp_error(socket: &Socket) -> Option<IcmpError> {
    const TIME_EXCEEDED: u8 = 11;
    #[repr(C)]
    struct ExtendedError {
        error: libc::sock_extended_err,
        sender: libc::sockaddr_in,
    }
    // SAFETY: both fields hold only integers.
    let (first_byte, ExtendedError { error, sender }) =
        unsafe { receive(socket, libc::MSG_ERRQUEUE) }?;
    (error.ee_origin == libc::SO_EE_ORIGIN_ICMP).then_some(IcmpError {
        from: u32::from_be(sender.sin_addr.s_addr).into(),
        has_expired: error.ee_type == TIME_EXCEEDED,
        first_byte,
    })
}

/// Returns the time to live with which the oldest datagram has come, without waiting.
pub fn next_time_to_live(socket: &Socket) -> Option<u8> {
    // SAFETY: it is an integer.
    let (_, time_to_live) = unsafe { receive::<c_int>(socket, 0) }?;
    time_to_live.try_into().ok()
}

/// Returns a datagram's first byte, and the data of its one control message.
///
/// # Safety
/// Any bytes are a valid `T`.
unsafe fn receive<T>(socket: &Socket, flags: c_int) -> Option<(Option<u8>, T)> {
    #[repr(C)]
    struct ControlMessage<T> {
        header: libc::cmsghdr,
        data: T,
    }
    let mut byte = 0_u8;
    let mut data = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    // SAFETY: zeros are valid for both structs, and each buffer outlives the call with its length.
    unsafe {
        let mut control: ControlMessage<T> = mem::zeroed();
        let mut message: libc::msghdr = mem::zeroed();
        message.msg_iov = &raw mut data;
        message.msg_iovlen = 1;
        message.msg_control = (&raw mut control).cast();
        message.msg_controllen = size_of::<ControlMessage<T>>() as _;
        let length = libc::recvmsg(socket.as_raw_fd(), &mut message, flags | libc::MSG_DONTWAIT);
        (length >= 0).then_some(((length > 0).then_some(byte), control.data))
    }
}
