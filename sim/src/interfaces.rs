//! The network interfaces of an imitated machine, as the kernel would tell of them over netlink.
//! The numbers are those of Linux's rtnetlink.h, dcbnl.h and ethtool_netlink.h.

use crate::address::PortId;
use crate::settings::{self, Settings};
use crate::{Result, errno_of, sys};
use pingpong_adapters::{Addressing, Flaw, MachineDevice, Presence};
use rdma_sys::ibv_port_state::IBV_PORT_DOWN;
use socket2::{Domain, Socket, Type};
use std::io::Read;
use std::net::Ipv4Addr;
use std::os::fd::{IntoRawFd, RawFd};

const HEADER_BYTES: usize = 16;
const NESTED: u16 = 0x8000;
const RTM_GETDCB: u16 = 78;
/// The id of the generic family `ethtool`, which a kernel chooses at boot.
const ETHTOOL: u16 = 1000;

/// Returns a socket that answers as a netlink socket would.
pub fn open_socket(is_generic: bool) -> Result<RawFd> {
    let interface = |port: PortId| {
        Some(Interface { row: port.in_machine()?, settings: Settings::of(port).ok()? })
    };
    let all: Vec<_> = settings::ports()?.into_iter().filter_map(interface).collect();
    let (theirs, mut ours) = Socket::pair(Domain::UNIX, Type::SEQPACKET, None).map_err(errno_of)?;
    let serve = move || {
        let mut request = [0; 1024];
        while let Ok(length @ HEADER_BYTES..) = ours.read(&mut request) {
            let _ = ours.send(&respond(&all, is_generic, &request[..length]));
        }
    };
    sys::without_signals(|| std::thread::Builder::new().spawn(serve)).map_err(errno_of)?;
    Ok(theirs.into_raw_fd())
}

fn respond(all: &[Interface], is_generic: bool, request: &[u8]) -> Vec<u8> {
    let kind = u16::from_ne_bytes([request[4], request[5]]);
    let flags = u16::from_ne_bytes([request[6], request[7]]);
    let body = &request[HEADER_BYTES..];
    if i32::from(flags) & libc::NLM_F_DUMP == libc::NLM_F_DUMP {
        let bodies: Vec<_> = match kind {
            libc::RTM_GETLINK => all.iter().map(Interface::link).collect(),
            libc::RTM_GETADDR => all.iter().filter_map(Interface::address).collect(),
            libc::RTM_GETROUTE => all.iter().filter_map(Interface::default_route).collect(),
            _ => Vec::new(),
        };
        // Each kind's RTM_NEW is two below its RTM_GET.
        let messages = bodies.iter().flat_map(|body| message(kind - 2, body));
        return messages.chain(message(libc::NLMSG_DONE as u16, &[0; 4])).collect();
    }
    let reply = match (is_generic, kind) {
        (true, ETHTOOL) => ethtool(all, body),
        (true, _) => {
            let id = attribute(libc::CTRL_ATTR_FAMILY_ID as u16, &ETHTOOL.to_ne_bytes());
            Ok([vec![0; 4], id].concat())
        }
        (false, libc::RTM_GETROUTE) => look_up_route(all, body),
        (false, RTM_GETDCB) => dcb(all, body),
        _ => Err(libc::EOPNOTSUPP),
    };
    match reply {
        Ok(body) => message(kind, &body),
        Err(errno) => {
            let body = [&(-errno).to_ne_bytes(), &request[..HEADER_BYTES]].concat();
            message(libc::NLMSG_ERROR as u16, &body)
        }
    }
}

fn message(kind: u16, body: &[u8]) -> Vec<u8> {
    let length = (HEADER_BYTES + body.len()) as u32;
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &[0; 10], body].concat()
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = 4 + value.len();
    let mut bytes = [&(length as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(length.next_multiple_of(4), 0);
    bytes
}

/// Returns the value of the attribute of this `kind`, among those after the first `skip` bytes.
fn find(bytes: &[u8], mut skip: usize, kind: u16) -> Option<&[u8]> {
    loop {
        let &[a, b, c, d] = bytes.get(skip..)?.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = bytes.get(skip + 4..skip + length)?;
        if u16::from_ne_bytes([c, d]) & !NESTED == kind {
            return Some(value);
        }
        skip += length.next_multiple_of(4);
    }
}

fn look_up_route(all: &[Interface], query: &[u8]) -> Result<Vec<u8>> {
    let field = |kind| <[u8; 4]>::try_from(find(query, 12, kind)?).ok();
    let destination = field(libc::RTA_DST).ok_or(libc::ENETUNREACH)?.into();
    let is_bound = |one: &&Interface| match field(libc::RTA_OIF) {
        Some(index) => one.index() == index,
        None => {
            let has_own_table = one.row.network.addressing == Addressing::RoutedToLeaf;
            has_own_table && field(libc::RTA_SRC) == Some(one.settings.port.ipv4().octets())
        }
    };
    let ports: Vec<_> = all.iter().map(|one| one.settings.port).collect();
    let chosen = all.iter().find(is_bound).or_else(|| {
        let port = egress(&ports, destination)?;
        all.iter().find(|one| one.settings.port == port)
    });
    let chosen = chosen.filter(|one| {
        is_on_subnet(one.settings.port, destination) || one.default_route().is_some()
    });
    Ok(chosen.ok_or(libc::ENETUNREACH)?.route(libc::RT_TABLE_MAIN))
}

/// Returns the port through which the main routing table leads to `destination`.
pub fn egress(ports: &[PortId], destination: Ipv4Addr) -> Option<PortId> {
    let has_default_route = |port: &&PortId| {
        port.in_machine().is_some_and(|row| {
            row.network.addressing == Addressing::DefaultRoute && row.prefix_length().is_some()
        })
    };
    let on_subnet = ports.iter().find(|&&port| is_on_subnet(port, destination));
    on_subnet.or(ports.iter().find(has_default_route)).copied()
}

fn is_on_subnet(port: PortId, address: Ipv4Addr) -> bool {
    let prefix_length = port.in_machine().and_then(MachineDevice::prefix_length);
    let same_bits = (port.ipv4().to_bits() ^ address.to_bits()).leading_zeros();
    prefix_length.is_some_and(|length| same_bits >= length.into())
}

fn ethtool(all: &[Interface], request: &[u8]) -> Result<Vec<u8>> {
    const LINKSTATE_GET: u8 = 6;
    const PAUSE_GET: u8 = 21;
    const FEC_GET: u8 = 29;
    const NO_CABLE: u8 = 4;
    const REED_SOLOMON: u32 = 50;
    let index = find(request, 4, 1).and_then(|header| find(header, 0, 1));
    let one = all.iter().find(|one| Some(&one.index()[..]) == index).ok_or(libc::ENODEV)?;
    let pauses = u8::from(one.pfc() == 0);
    let attributes = match request[0] {
        LINKSTATE_GET if one.row.presence == Presence::Uncabled => attribute(5, &[NO_CABLE]),
        LINKSTATE_GET => Vec::new(),
        PAUSE_GET => [attribute(3, &[pauses]), attribute(4, &[pauses])].concat(),
        FEC_GET => attribute(4, &REED_SOLOMON.to_ne_bytes()),
        _ => return Err(libc::EOPNOTSUPP),
    };
    Ok([&request[..4], &attributes].concat())
}

/// The interfaces trust DSCP, and give eight code points to each priority, as mlx5 does.
fn dcb(all: &[Interface], request: &[u8]) -> Result<Vec<u8>> {
    const SELECTOR_DSCP: u8 = 5;
    let name = find(request, 4, 1).and_then(|name| name.strip_suffix(&[0]));
    let one = all.iter().find(|one| Some(one.row.interface.as_bytes()) == name);
    let mut pfc = [0; 136];
    pfc[..2].copy_from_slice(&[8, one.ok_or(libc::ENODEV)?.pfc()]);
    let application = |dscp: u8| {
        attribute(1, &[[SELECTOR_DSCP, dscp / 8], u16::from(dscp).to_ne_bytes()].concat())
    };
    let table: Vec<_> = (0..64).flat_map(application).collect();
    Ok([&request[..4], &attribute(13, &[attribute(2, &pfc), attribute(3, &table)].concat())]
        .concat())
}

struct Interface {
    row: &'static MachineDevice,
    settings: Settings,
}

impl Interface {
    fn index(&self) -> [u8; 4] {
        self.settings.port.interface().0.to_ne_bytes()
    }

    fn pfc(&self) -> u8 {
        let usual = self.row.network.lossless_priority.map_or(0, |priority| 1 << priority);
        self.settings.planted(Flaw::Pfc).unwrap_or(usual)
    }

    /// An IPoIB address ends with the port's GID, and a default RoCE GID derives from the MAC.
    fn hardware_address(&self) -> Vec<u8> {
        let gid = self.settings.port.link_local().octets();
        if self.settings.link.is_roce() {
            [&[self.settings.port.device << 2 | 2], &gid[9..11], &gid[13..]].concat()
        } else {
            [&[0; 4], &gid[..]].concat()
        }
    }

    fn link(&self) -> Vec<u8> {
        let carrier = if self.settings.state() == IBV_PORT_DOWN { 0 } else { libc::IFF_LOWER_UP };
        let name = attribute(libc::IFLA_IFNAME, format!("{}\0", self.row.interface).as_bytes());
        let address = attribute(libc::IFLA_ADDRESS, &self.hardware_address());
        let header = [[0; 4], self.index(), (libc::IFF_UP | carrier).to_ne_bytes(), [0; 4]];
        [header.concat(), name, address].concat()
    }

    fn address(&self) -> Option<Vec<u8>> {
        let header = [[libc::AF_INET as u8, self.row.prefix_length()?, 0, 0], self.index()];
        let address = attribute(libc::IFA_LOCAL, &self.settings.port.ipv4().octets());
        Some([header.concat(), address].concat())
    }

    fn default_route(&self) -> Option<Vec<u8>> {
        self.row.prefix_length()?;
        let table = match self.row.network.addressing {
            Addressing::DefaultRoute => libc::RT_TABLE_MAIN,
            Addressing::RoutedToLeaf => 100 + self.settings.port.device,
            _ => return None,
        };
        let gateway = self.settings.port.ipv4().to_bits() - 1;
        Some([self.route(table), attribute(libc::RTA_GATEWAY, &gateway.to_be_bytes())].concat())
    }

    fn route(&self, table: u8) -> Vec<u8> {
        let header = [libc::AF_INET as u8, 0, 0, 0, table, 0, 0, libc::RTN_UNICAST, 0, 0, 0, 0];
        [&header[..], &attribute(libc::RTA_OIF, &self.index())].concat()
    }
}
