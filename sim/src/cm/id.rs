//! An `rdma_cm_id`: its addresses, and the attributes that it gives its QP.

use super::layout::{Address, CmEvent, Plain, QpAttr, RouteResponse, UdParam};
use super::route::{own_port_towards, port_at};
use super::sockets::{Claim, ListenName, PeerSocket};
use crate::address::PortId;
use crate::port::{self, PSN_MASK};
use crate::settings::{self, Settings};
use crate::{Result, require, sys};
use rdma_sys::ibv_port_state::IBV_PORT_ACTIVE;
use rdma_sys::ibv_qp_state::*;
use rdma_sys::ibv_qp_type::*;
use rdma_sys::rdma_cm_event_type::*;
use rdma_sys::rdma_port_space::*;
use rdma_sys::{ibv_access_flags as Access, ibv_qp_attr_mask as Mask};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::RawFd;

const QKEY: u32 = 0x0123_4567;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Idle,
    Bound,
    Listening,
    Resolved,
    Routed,
    RequestSent,
    ReplyReceived,
    RequestReceived,
    ReplySent,
    Connected,
    /// The requester has gone. The program learns of that only when it accepts.
    Abandoned,
    Ended,
}

/// The parameters that the two ends have agreed, as this end sees them.
#[derive(Clone, Copy, Default)]
pub struct Negotiated {
    pub peer_qp: u32,
    pub peer_psn: u32,
    pub max_dest_rd_atomic: u8,
    pub max_rd_atomic: u8,
    pub retries: u8,
    pub rnr_retries: u8,
}

pub struct Id {
    pub channel: RawFd,
    /// librdmacm's identifier for the id. The id of a request has none until it is accepted.
    pub uid: u64,
    pub reported: u32,
    pub state: State,
    pub port_space: u16,
    pub qp_type: u32,
    pub source: Option<SocketAddr>,
    pub destination: Option<SocketAddr>,
    pub own: Option<Settings>,
    pub peer: Option<PortId>,
    pub claim: Option<Claim>,
    pub peer_socket: Option<PeerSocket>,
    pub psn: u32,
    pub mtu: u8,
    pub negotiated: Option<Negotiated>,
    pub traffic_class: u8,
    pub timeout: u8,
    reuses_address: bool,
    pub ipv6_only: bool,
}

impl Drop for Id {
    fn drop(&mut self) {
        if let Some(peer_socket) = &self.peer_socket {
            peer_socket.shut_down();
        }
    }
}

fn random() -> fastrand::Rng {
    fastrand::Rng::with_seed(sys::now() ^ u64::from(std::process::id()) << 32)
}

impl Id {
    pub fn new(channel: RawFd, uid: u64, port_space: u16, qp_type: u8) -> Result<Self> {
        let qp_type = match port_space.into() {
            RDMA_PS_TCP => IBV_QPT_RC,
            RDMA_PS_UDP | RDMA_PS_IPOIB => IBV_QPT_UD,
            RDMA_PS_IB => qp_type.into(),
            _ => return Err(libc::EINVAL),
        };
        Ok(Self {
            channel,
            uid,
            reported: 0,
            state: State::Idle,
            port_space,
            qp_type,
            source: None,
            destination: None,
            own: None,
            peer: None,
            claim: None,
            peer_socket: None,
            psn: random().u32(..) & PSN_MASK,
            mtu: 0,
            negotiated: None,
            traffic_class: 0,
            timeout: 14,
            reuses_address: false,
            ipv6_only: false,
        })
    }

    pub fn is_datagram(&self) -> bool {
        self.qp_type == IBV_QPT_UD
    }

    pub fn own(&self) -> Result<&Settings> {
        self.own.as_ref().ok_or(libc::EINVAL)
    }

    pub fn expect(&self, state: State) -> Result<()> {
        require(self.state == state, libc::EINVAL)
    }

    /// Sets one of the `RDMA_OPTION_ID_*` options. Its value is a byte or an int.
    pub fn set_option(&mut self, name: u32, value: [u8; 4]) -> Result<()> {
        match name {
            0 => self.traffic_class = value[0],
            1 => self.reuses_address = value != [0; 4],
            2 => self.ipv6_only = value != [0; 4],
            3 if value[0] < 32 => self.timeout = value[0],
            _ => return Err(libc::EINVAL),
        }
        Ok(())
    }

    /// Reserves an address. Fails if a listener there would hide another listener, or be hidden by
    /// one.
    pub fn claim(&self, address: SocketAddr) -> Result<Claim> {
        let ports = settings::ports()?;
        let name = ListenName::new(
            &Settings::of(ports[0])?,
            ports[0].host,
            self.port_space,
            address.ip(),
            address.port(),
        );
        let conflicts: Vec<IpAddr> = match name.ip {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => {
                ports.iter().map(|port| port.ipv4().into()).collect()
            }
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => vec![],
            IpAddr::V4(_) => vec![Ipv4Addr::UNSPECIFIED.into()],
            IpAddr::V6(_) => vec![Ipv6Addr::UNSPECIFIED.into()],
        };
        for ip in conflicts {
            Claim::new(name.at(ip))?;
        }
        Claim::new(name)
    }

    /// Reserves a free ephemeral port, and writes it into `address`.
    fn claim_any_port(&self, address: &mut SocketAddr) -> Result<Claim> {
        let mut rng = random();
        for _ in 0..100 {
            address.set_port(rng.u16(32768..61000));
            match self.claim(*address) {
                Err(libc::EADDRINUSE) => {}
                result => return result,
            }
        }
        Err(libc::EADDRNOTAVAIL)
    }

    pub fn bind(&mut self, mut address: SocketAddr) -> Result<()> {
        self.expect(State::Idle)?;
        let own = if address.ip().is_unspecified() {
            None
        } else {
            let port = port_at(address).ok_or(libc::ENODEV)?;
            let own = own_port_towards(port).or(Err(libc::ENODEV))?;
            require(own.port == port, libc::ENODEV)?;
            Some(own)
        };
        if address.port() == 0 {
            self.claim = Some(self.claim_any_port(&mut address)?);
        } else if !self.reuses_address {
            self.claim = Some(self.claim(address)?);
        }
        self.own = own;
        self.source = Some(address);
        self.state = State::Bound;
        Ok(())
    }

    /// Resolves the destination, and returns the event that reports the result.
    pub fn resolve(
        &mut self,
        source: Option<SocketAddr>,
        destination: SocketAddr,
    ) -> Result<CmEvent> {
        if self.state == State::Idle {
            let any =
                if destination.is_ipv4() { IpAddr::from([0; 4]) } else { IpAddr::from([0; 16]) };
            self.bind(source.unwrap_or((any, 0).into()))?;
        }
        self.expect(State::Bound)?;
        Ok(match self.resolve_destination(destination) {
            Ok(()) => CmEvent::new(RDMA_CM_EVENT_ADDR_RESOLVED, 0),
            Err(errno) => CmEvent::new(RDMA_CM_EVENT_ADDR_ERROR, -errno),
        })
    }

    fn resolve_destination(&mut self, mut destination: SocketAddr) -> Result<()> {
        let ip = destination.ip().to_canonical();
        let bound = self.own.as_ref().map(|own| own.port);
        let first = bound.unwrap_or(settings::ports()?[0]);
        let peer = if ip.is_multicast() || ip.is_unspecified() {
            Some(first)
        } else {
            port_at(destination)
        };
        let peer = peer
            .filter(|peer| bound.is_none_or(|own| own.network() == peer.network()))
            .ok_or(libc::EHOSTUNREACH)?;
        let own = match bound {
            Some(bound) => Settings::of(bound)?,
            None => own_port_towards(peer)?,
        };
        require(own.state() == IBV_PORT_ACTIVE, libc::ENETDOWN)?;
        let own_ip = if destination.is_ipv4() {
            own.port.ipv4().into()
        } else {
            own.port.ipv4().to_ipv6_mapped().into()
        };
        if ip.is_unspecified() {
            destination.set_ip(own_ip);
        }
        if let Some(source) = self.source.as_mut().filter(|source| source.ip().is_unspecified()) {
            source.set_ip(if ip == peer.ipv4() || ip.is_multicast() {
                own_ip
            } else {
                destination.ip()
            });
        }
        self.mtu = own.mtu_code();
        self.peer = Some(peer);
        self.destination = Some(destination);
        self.own = Some(own);
        self.state = State::Resolved;
        Ok(())
    }

    pub fn resolve_route(&mut self) -> Result<()> {
        self.expect(State::Resolved)?;
        self.state = State::Routed;
        Ok(())
    }

    pub fn route(&self) -> RouteResponse {
        let mut response = RouteResponse {
            source: Address::of(self.source),
            destination: Address::of(self.destination),
            ..Plain::zeros()
        };
        if let Some(own) = &self.own {
            response.guid = own.port.guid().to_be();
            response.port = port::NUMBER;
            response.paths[0] = own.path_record(self.peer, self.mtu, self.traffic_class);
            response.path_count = (self.peer.is_some() && self.state != State::Resolved).into();
        }
        response
    }

    pub fn qp_attr(&self, state: u32) -> Result<QpAttr> {
        let own = self.own()?;
        let negotiated = self.negotiated.unwrap_or_default();
        let reliable = |mask: Mask| if self.qp_type == IBV_QPT_UC { Mask(0) } else { mask };
        let placement = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT;
        let mask = match state {
            _ if self.is_datagram() => placement | Mask::IBV_QP_QKEY,
            _ if state == IBV_QPS_INIT || self.negotiated.is_none() => {
                placement | Mask::IBV_QP_ACCESS_FLAGS
            }
            IBV_QPS_RTR => {
                let path = Mask::IBV_QP_AV
                    | Mask::IBV_QP_PATH_MTU
                    | Mask::IBV_QP_DEST_QPN
                    | Mask::IBV_QP_RQ_PSN;
                path | reliable(Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER)
            }
            IBV_QPS_RTS => {
                let retries =
                    Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
                Mask::IBV_QP_SQ_PSN | reliable(retries | Mask::IBV_QP_MAX_QP_RD_ATOMIC)
            }
            _ => return Err(libc::EINVAL),
        };
        let reading = Access::IBV_ACCESS_REMOTE_READ | Access::IBV_ACCESS_REMOTE_ATOMIC;
        let rights = Access::IBV_ACCESS_REMOTE_WRITE.0
            | if negotiated.max_dest_rd_atomic > 0 { reading.0 } else { 0 };
        Ok(QpAttr {
            mask: (mask | Mask::IBV_QP_STATE).0,
            state,
            mtu: self.mtu.into(),
            qkey: QKEY,
            rq_psn: negotiated.peer_psn,
            sq_psn: self.psn,
            peer_qp: negotiated.peer_qp,
            access: if self.negotiated.is_some() { rights } else { 0 },
            ah: self.peer.map_or(Plain::zeros(), |peer| own.towards(peer, self.traffic_class)),
            max_rd_atomic: negotiated.max_rd_atomic,
            max_dest_rd_atomic: negotiated.max_dest_rd_atomic,
            port: port::NUMBER,
            timeout: self.timeout,
            retries: negotiated.retries.min(7),
            rnr_retries: negotiated.rnr_retries.min(7),
            ..Plain::zeros()
        })
    }

    /// Returns the parameters for sending datagrams to the peer's QP.
    pub fn ud_param(&self, qp_number: u32, qkey: u32) -> Result<UdParam> {
        let ah = self.own()?.towards(self.peer.ok_or(libc::EINVAL)?, self.traffic_class);
        Ok(UdParam { qp_number, qkey: if qkey == 0 { QKEY } else { qkey }, ah, ..Plain::zeros() })
    }

    pub fn group(&self, address: SocketAddr) -> Result<UdParam> {
        require(self.is_datagram(), libc::EINVAL)?;
        let ah = self.own()?.towards_group(address.ip(), self.traffic_class)?;
        Ok(UdParam { qp_number: port::EVERY_QP, qkey: QKEY, ah, ..Plain::zeros() })
    }
}
