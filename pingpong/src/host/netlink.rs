//! Asks the kernel about links, addresses, routes and neighbours. Unlike sysfs, netlink answers for the
//! caller's network namespace.
//!
//! netlink-packet-route rejects a whole message if it cannot parse one attribute, and attributes
//! vary between kernels. So each reply here has its header and only the attributes that we use.

use netlink_packet_core::{
    DefaultNla, Emitable, NLM_F_DUMP, NLM_F_REQUEST, NetlinkDeserializable, NetlinkHeader,
    NetlinkMessage, NetlinkPayload, NetlinkSerializable, NlaBuffer, NlasIterator, Parseable,
    ParseableParametrized,
};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_packet_route::address::{AddressAttribute, AddressHeader, AddressMessage};
use netlink_packet_route::link::{InfoKind, LinkAttribute, LinkHeader, LinkInfo, LinkMessage};
use netlink_packet_route::neighbour::{NeighbourAttribute, NeighbourHeader, NeighbourMessage};
use netlink_packet_route::route::{RouteAttribute, RouteHeader, RouteLwEnCapType, RouteMessage};
use socket2::{Domain, Protocol, Socket, Type};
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

/// Returns the routes of every table, with their interfaces and gateways.
pub fn routes() -> io::Result<Vec<RouteMessage>> {
    let replies = request(RouteNetlinkMessage::GetRoute(RouteMessage::default()), NLM_F_DUMP)?;
    Ok(replies.iter().filter_map(NetlinkBody::to_route).collect())
}

/// Returns every neighbour, with its IP address.
pub fn neighbours() -> io::Result<Vec<NeighbourMessage>> {
    let query = RouteNetlinkMessage::GetNeighbour(NeighbourMessage::default());
    Ok(request(query, NLM_F_DUMP)?.iter().filter_map(NetlinkBody::to_neighbour).collect())
}

/// A request that netlink-packet-route has no type for. Its fixed header starts with these bytes,
/// and is four bytes long.
pub struct RawRequest {
    pub protocol: i32,
    pub kind: u16,
    pub header: [u8; 2],
    pub attribute: DefaultNla,
}

impl RawRequest {
    /// Returns the attributes of the reply, or `None` if the kernel or the driver has no answer.
    pub fn send(self) -> Option<Vec<u8>> {
        let reply = exchange(self.protocol, self, 0).ok()?.pop()?;
        Some(reply.0.get(4..)?.to_vec())
    }
}

impl NetlinkSerializable for RawRequest {
    fn message_type(&self) -> u16 {
        self.kind
    }

    fn buffer_len(&self) -> usize {
        4 + self.attribute.buffer_len()
    }

    fn serialize(&self, buffer: &mut [u8]) {
        buffer[..2].copy_from_slice(&self.header);
        self.attribute.emit(&mut buffer[4..]);
    }
}

/// Returns the values of the `attributes` that are of this `kind`.
pub fn values(attributes: &[u8], kind: u16) -> impl Iterator<Item = Vec<u8>> {
    let all = NlasIterator::new(attributes).map_while(Result::ok);
    all.filter(move |one| one.kind() == kind).map(|one| one.value().to_vec())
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
        const RTA_VIA: u16 = 18;
        const WANTED: &[u16] =
            &[libc::RTA_OIF, libc::RTA_GATEWAY, RTA_VIA, libc::RTA_MULTIPATH, libc::RTA_PRIORITY];
        let mut route = RouteMessage::default();
        route.header = RouteHeader::parse(&self.0).ok()?;
        let context = (route.header.address_family, route.header.kind, RouteLwEnCapType::None);
        route.attributes = self
            .attributes(&route.header, WANTED)
            .filter_map(|raw| RouteAttribute::parse_with_param(&raw, context).ok())
            .collect();
        Some(route)
    }

    fn to_neighbour(&self) -> Option<NeighbourMessage> {
        let mut neighbour = NeighbourMessage::default();
        neighbour.header = NeighbourHeader::parse(&self.0).ok()?;
        let family = neighbour.header.family;
        neighbour.attributes = self
            .attributes(&neighbour.header, &[libc::NDA_DST])
            .filter_map(|raw| NeighbourAttribute::parse_with_param(&raw, family).ok())
            .collect();
        Some(neighbour)
    }
}

fn request(message: RouteNetlinkMessage, flags: u16) -> io::Result<Vec<NetlinkBody>> {
    exchange(libc::NETLINK_ROUTE, message, flags)
}

/// Sends `message` to the kernel, and returns its replies.
fn exchange(
    protocol: i32,
    message: impl NetlinkSerializable,
    flags: u16,
) -> io::Result<Vec<NetlinkBody>> {
    let protocol = Some(Protocol::from(protocol));
    let mut socket = Socket::new(Domain::from(libc::AF_NETLINK), Type::DGRAM, protocol)?;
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

fn encode(message: impl NetlinkSerializable, flags: u16) -> Vec<u8> {
    let mut request =
        NetlinkMessage::new(NetlinkHeader::default(), NetlinkPayload::InnerMessage(message));
    request.header.flags = NLM_F_REQUEST | flags;
    request.finalize();
    let mut bytes = vec![0; request.buffer_len()];
    request.serialize(&mut bytes);
    bytes
}

#[test]
fn an_attribute_that_cannot_be_parsed_does_not_hide_its_link() {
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
