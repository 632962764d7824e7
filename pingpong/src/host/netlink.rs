//! Asking the kernel about links, addresses and routes. Unlike sysfs, it answers for this namespace.

use netlink_packet_core::{
    DefaultMessage, Emitable, NLM_F_DUMP, NLM_F_REQUEST, NetlinkHeader, NetlinkMessage,
    NetlinkPayload, NlasIterator,
};
use socket2::{Domain, Socket, Type};
use std::io::{self, Read};
use std::time::Duration;

/// A fixed header of `N` bytes, and attributes.
pub struct Reply<const N: usize> {
    pub header: [u8; N],
    attributes: Vec<u8>,
}

impl<const N: usize> Reply<N> {
    pub fn attribute(&self, kind: u16) -> Option<&[u8]> {
        let mut attributes = NlasIterator::new(&self.attributes).ok()?;
        attributes.find(|attribute| attribute.kind_bare() == kind).map(|found| found.value())
    }

    pub fn number(&self, kind: u16) -> Option<u32> {
        self.attribute(kind)?.try_into().ok().map(u32::from_ne_bytes)
    }

    /// The header's word at this offset.
    pub fn word(&self, offset: usize) -> u32 {
        u32::from_ne_bytes(std::array::from_fn(|byte| self.header[offset + byte]))
    }
}

pub fn dump<const N: usize>(kind: u16) -> io::Result<Vec<Reply<N>>> {
    ask(kind, NLM_F_DUMP, vec![0; N])
}

pub fn ask<const N: usize>(kind: u16, flags: u16, body: Vec<u8>) -> io::Result<Vec<Reply<N>>> {
    let mut socket = Socket::new(Domain::from(libc::AF_NETLINK), Type::DGRAM, None)?;
    socket.set_read_timeout(Some(Duration::from_secs(1)))?;
    let (mut header, mut request) = (NetlinkHeader::default(), Vec::new());
    header.flags = NLM_F_REQUEST | flags;
    let body = NetlinkPayload::InnerMessage(DefaultMessage::new(kind, body));
    NetlinkMessage::new(header, body).emit(&mut request).map_err(io::Error::other)?;
    socket.send(&request)?;

    // The kernel puts at most 32 KiB in a datagram.
    let (mut replies, mut datagram) = (Vec::new(), vec![0; 32 * 1024]);
    loop {
        let length = socket.read(&mut datagram)?;
        let mut rest = &datagram[..length];
        while !rest.is_empty() {
            let message = NetlinkMessage::<DefaultMessage>::deserialize(rest);
            let (header, payload) = message.map_err(io::Error::other)?.into_parts();
            rest = rest.get(header.length.next_multiple_of(4) as usize..).unwrap_or_default();
            let reply = match payload {
                NetlinkPayload::InnerMessage(reply) => reply,
                NetlinkPayload::Error(error) => return Err(error.into()),
                _ => return Ok(replies),
            };
            if let Some((&header, attributes)) = reply.payload().split_first_chunk() {
                replies.push(Reply { header, attributes: attributes.to_vec() });
            }
        }
        if flags != NLM_F_DUMP {
            return Ok(replies);
        }
    }
}
