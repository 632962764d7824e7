//! Asks the kernel about links, addresses and routes. Unlike sysfs, netlink answers for the
//! caller's network namespace.
//!
//! netlink-packet-route rejects a whole message if it cannot parse one attribute, and attributes
//! vary between kernels. So each reply here has its header and only the attributes that we use.

use netlink_packet_core::{
    Emitable, NLM_F_DUMP, NLM_F_REQUEST, NetlinkDeserializable, NetlinkHeader, NetlinkMessage,
    NetlinkPayload, NlaBuffer, NlasIterator, Parseable, ParseableParametrized,
};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_packet_route::address::{AddressAttribute, AddressHeader, AddressMessage};
use netlink_packet_route::link::{InfoKind, LinkAttribute, LinkHeader, LinkInfo, LinkMessage};
use netlink_packet_route::route::{RouteAttribute, RouteHeader, RouteLwEnCapType, RouteMessage};
use socket2::{Domain, Socket, Type};
use std::convert::Infallible;
use std::io::{self, Read};
use std::time::Duration;

/// The most that the kernel puts in one datagram.
const MAX_DATAGRAM_BYTES: usize = 32 * 1024;

/// Returns every link, with its name, its hardware address, its master and its kind.
pub fn links() -> io::Result<Vec<LinkMessage>> {
    let replies = request(RouteNetlinkMessage::GetLink(LinkMessage::default()), NLM_F_DUMP)?;
    Ok(replies.iter().filter_map(NetlinkBody::to_link).collect())
}

/// Returns every IP address, with its `IFA_LOCAL` and its `IFA_ADDRESS`.
pub fn addresses() -> io::Result<Vec<AddressMessage>> {
    let replies = request(RouteNetlinkMessage::GetAddress(AddressMessage::default()), NLM_F_DUMP)?;
    Ok(replies.iter().filter_map(NetlinkBody::to_address).collect())
}

/// Returns the route that the kernel chooses for `query`, with its output interface.
pub fn route(query: RouteMessage) -> io::Result<Option<RouteMessage>> {
    let replies = request(RouteNetlinkMessage::GetRoute(query), 0)?;
    Ok(replies.iter().find_map(NetlinkBody::to_route))
}

/// The unparsed body of a reply: a fixed header, and then attributes.
struct NetlinkBody(Vec<u8>);

impl NetlinkDeserializable for NetlinkBody {
    type Error = Infallible;

    fn deserialize(_: &NetlinkHeader, payload: &[u8]) -> Result<Self, Infallible> {
        Ok(Self(payload.to_vec()))
    }
}

impl NetlinkBody {
    /// Returns the attributes after `header` that are of the `wanted` kinds.
    fn attributes(
        &self,
        header: &impl Emitable,
        wanted: &[u16],
    ) -> impl Iterator<Item = NlaBuffer<&[u8]>> {
        let all = NlasIterator::new(&self.0[header.buffer_len()..]).map_while(Result::ok);
        all.filter(|attribute| wanted.contains(&attribute.kind()))
    }

    fn to_link(&self) -> Option<LinkMessage> {
        const WANTED: &[u16] = &[libc::IFLA_IFNAME, libc::IFLA_ADDRESS, libc::IFLA_MASTER];
        let mut link = LinkMessage::default();
        link.header = LinkHeader::parse(&self.0).ok()?;
        let family = link.header.interface_family;
        link.attributes = self
            .attributes(&link.header, WANTED)
            .filter_map(|raw| LinkAttribute::parse_with_param(&raw, family).ok())
            .collect();
        let kind = self.kind_of_link(&link.header);
        link.attributes
            .extend(kind.map(|kind| LinkAttribute::LinkInfo(vec![LinkInfo::Kind(kind)])));
        Some(link)
    }

    fn kind_of_link(&self, header: &LinkHeader) -> Option<InfoKind> {
        let info = self.attributes(header, &[libc::IFLA_LINKINFO]).next()?;
        let mut nested = NlasIterator::new(info.value()).map_while(Result::ok);
        InfoKind::parse(&nested.find(|one| one.kind() == libc::IFLA_INFO_KIND)?).ok()
    }

    fn to_address(&self) -> Option<AddressMessage> {
        let mut address = AddressMessage::default();
        address.header = AddressHeader::parse(&self.0).ok()?;
        address.attributes = self
            .attributes(&address.header, &[libc::IFA_LOCAL, libc::IFA_ADDRESS])
            .filter_map(|raw| AddressAttribute::parse(&raw).ok())
            .collect();
        Some(address)
    }

    fn to_route(&self) -> Option<RouteMessage> {
        let mut route = RouteMessage::default();
        route.header = RouteHeader::parse(&self.0).ok()?;
        let context = (route.header.address_family, route.header.kind, RouteLwEnCapType::None);
        route.attributes = self
            .attributes(&route.header, &[libc::RTA_OIF])
            .filter_map(|raw| RouteAttribute::parse_with_param(&raw, context).ok())
            .collect();
        Some(route)
    }
}

/// Sends `message` to the kernel, and returns its replies.
fn request(message: RouteNetlinkMessage, flags: u16) -> io::Result<Vec<NetlinkBody>> {
    let mut socket = Socket::new(Domain::from(libc::AF_NETLINK), Type::DGRAM, None)?;
    socket.set_read_timeout(Some(Duration::from_secs(1)))?;
    socket.send(&encode(message, flags))?;

    let mut replies = Vec::new();
    let mut datagram = vec![0; MAX_DATAGRAM_BYTES];
    loop {
        let length = socket.read(&mut datagram)?;
        let mut rest = &datagram[..length];
        while !rest.is_empty() {
            let reply =
                NetlinkMessage::<NetlinkBody>::deserialize(rest).map_err(io::Error::other)?;
            rest = rest.get(reply.header.length.next_multiple_of(4) as usize..).unwrap_or_default();
            match reply.payload {
                NetlinkPayload::InnerMessage(payload) => replies.push(payload),
                NetlinkPayload::Error(error) => return Err(error.into()),
                _ => return Ok(replies),
            }
        }
        // Only a dump spans several datagrams, and only a dump ends with `NLMSG_DONE`.
        if flags != NLM_F_DUMP {
            return Ok(replies);
        }
    }
}

fn encode(message: RouteNetlinkMessage, flags: u16) -> Vec<u8> {
    let mut request = NetlinkMessage::from(message);
    request.header.flags = NLM_F_REQUEST | flags;
    request.finalize();
    let mut bytes = vec![0; request.buffer_len()];
    request.serialize(&mut bytes);
    bytes
}

#[test]
fn an_attribute_that_cannot_be_parsed_does_not_hide_its_link() {
    use netlink_packet_core::DefaultNla;
    let name = LinkAttribute::IfName("eth0".into());
    let too_short = |kind| LinkAttribute::Other(DefaultNla::new(kind, vec![1]));
    let mut sent = LinkMessage::default();
    sent.header.index = 7;
    sent.attributes = vec![too_short(libc::IFLA_MTU), too_short(libc::IFLA_MASTER), name.clone()];
    let mut bytes = vec![0; sent.buffer_len()];
    sent.emit(&mut bytes);
    assert!(LinkMessage::parse(&bytes[..]).is_err());

    let link = NetlinkBody(bytes).to_link().unwrap();
    assert_eq!((link.header.index, link.attributes), (7, vec![name]));
}
