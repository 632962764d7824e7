//! The safe layer over librdmacm, which is loaded when it is first needed. It only connects QPs
//! that we have created, so they otherwise behave as they do without rdma_cm.

use super::attributes::Destination;
use super::handle::Plain;
use super::{Device, Queues};
use crate::diagnosis::{Error, Finding, Kind, Result, Verb};
use crate::os::{SharedLibrary, functions};
use libc::{ECONNREFUSED, EHOSTUNREACH, EINTR, ENETUNREACH, ETIMEDOUT};
use rdma_sys::{ibv_qp_state::*, rdma_cm_event_type::*, *};
use socket2::SockAddr;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::RawFd;
use std::rc::Rc;
use std::sync::OnceLock;
use std::time::Duration;
use std::{io, ptr};

functions! {
    struct Library {
        fn rdma_create_event_channel() -> *mut rdma_event_channel;
        fn rdma_destroy_event_channel(*mut rdma_event_channel) -> ();
        fn rdma_get_cm_event(*mut rdma_event_channel, *mut *mut rdma_cm_event) -> c_int;
        fn rdma_ack_cm_event(*mut rdma_cm_event) -> c_int;
        fn rdma_event_str(u32) -> *const c_char;
        fn rdma_create_id(*mut rdma_event_channel, *mut *mut rdma_cm_id, *mut c_void, u32) -> c_int;
        fn rdma_destroy_id(*mut rdma_cm_id) -> c_int;
        fn rdma_set_option(*mut rdma_cm_id, c_int, c_int, *const u8, usize) -> c_int;
        fn rdma_bind_addr(*mut rdma_cm_id, *const c_void) -> c_int;
        fn rdma_get_src_port(*mut rdma_cm_id) -> u16;
        fn rdma_listen(*mut rdma_cm_id, c_int) -> c_int;
        fn rdma_resolve_addr(*mut rdma_cm_id, *const c_void, *const c_void, c_int) -> c_int;
        fn rdma_resolve_route(*mut rdma_cm_id, c_int) -> c_int;
        fn rdma_init_qp_attr(*mut rdma_cm_id, *mut ibv_qp_attr, *mut c_int) -> c_int;
        fn rdma_connect(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
        fn rdma_accept(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
        fn rdma_establish(*mut rdma_cm_id) -> c_int;
    }
}

/// Calls a librdmacm function that fails with -1 and `errno`.
macro_rules! call {
    ($channel:expr, $name:ident($($argument:expr),*)) => {
        if ($channel.library.$name)($($argument),*) == 0 { Ok(()) } else { Err(failed(stringify!($name))) }
    };
}

fn failed(call: &str) -> Error {
    let errno = io::Error::last_os_error().raw_os_error().unwrap_or(0);
    Kind::Device.because(Finding::VerbFailed { call: call.into(), errno })
}

/// A connection request's private data, which says which QP the request is for.
pub type Ticket = [u8; 8];

pub enum CmEvent {
    /// A connection request. Dropping the id rejects it.
    Request(Id, Option<Ticket>),
    Step(IdHandle, Step),
}

pub enum Step {
    AddressResolved,
    RouteResolved,
    /// The peer has accepted, and waits for us to establish the connection. iWARP skips this step.
    Answered,
    Established,
    /// A failure, with the event's name and its status.
    Failed(String, i32),
}

/// A value that distinguishes one id from the others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct IdHandle(*mut rdma_cm_id);

pub struct EventChannel {
    library: &'static Library,
    raw: *mut rdma_event_channel,
}

impl EventChannel {
    pub fn open() -> Result<Rc<Self>> {
        static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();
        let library = LIBRARY
            .get_or_init(|| Library::find(SharedLibrary::open(&[c"librdmacm.so.1"])?))
            .as_ref();
        let library = library.ok_or_else(|| Kind::Unsupported.because(Finding::NoCmLibrary))?;
        // SAFETY: the call takes no arguments.
        let raw = unsafe { (library.rdma_create_event_channel)() };
        if raw.is_null() {
            return Err(match io::Error::last_os_error().raw_os_error() {
                Some(libc::ENOENT | libc::ENODEV) => Kind::Unsupported.because(Finding::NoCmDevice),
                _ => failed("rdma_create_event_channel"),
            });
        }
        Ok(Rc::new(Self { library, raw }))
    }

    pub fn fd(&self) -> RawFd {
        // SAFETY: the channel is live.
        unsafe { (*self.raw).fd }
    }

    /// Returns the next event. It blocks unless `fd` is readable.
    pub fn next_event(self: &Rc<Self>) -> Result<CmEvent> {
        let mut raw = ptr::null_mut();
        // SAFETY: the channel is live. The event is read before it is acknowledged, and has as much
        // private data as it says. A request's id is new, and ours to destroy.
        unsafe {
            call!(self, rdma_get_cm_event(self.raw, &mut raw))?;
            let rdma_cm_event { id, event: kind, status, .. } = *raw;
            let step = |step| CmEvent::Step(IdHandle(id), step);
            let event = match kind {
                RDMA_CM_EVENT_CONNECT_REQUEST => {
                    let rdma_conn_param { private_data, private_data_len, .. } = (*raw).param.conn;
                    let has_ticket = usize::from(private_data_len) >= size_of::<Ticket>();
                    let ticket = has_ticket.then(|| private_data.cast::<Ticket>().read());
                    CmEvent::Request(Id { raw: id, channel: self.clone() }, ticket)
                }
                RDMA_CM_EVENT_ADDR_RESOLVED => step(Step::AddressResolved),
                RDMA_CM_EVENT_ROUTE_RESOLVED => step(Step::RouteResolved),
                RDMA_CM_EVENT_CONNECT_RESPONSE => step(Step::Answered),
                RDMA_CM_EVENT_ESTABLISHED if status == 0 => step(Step::Established),
                _ => {
                    let name = CStr::from_ptr((self.library.rdma_event_str)(kind));
                    step(Step::Failed(name.to_string_lossy().into(), status))
                }
            };
            (self.library.rdma_ack_cm_event)(raw);
            Ok(event)
        }
    }
}

impl Drop for EventChannel {
    fn drop(&mut self) {
        // SAFETY: each id keeps its channel alive, so no id is left.
        unsafe { (self.library.rdma_destroy_event_channel)(self.raw) }
    }
}

/// An `rdma_cm_id`. Dropping it ends its connection.
pub struct Id {
    raw: *mut rdma_cm_id,
    channel: Rc<EventChannel>,
}

impl Id {
    pub fn new(channel: &Rc<EventChannel>, traffic_class: u8) -> Result<Self> {
        const RDMA_OPTION_ID: c_int = 0;
        const RDMA_OPTION_ID_TOS: c_int = 0;
        let mut raw = ptr::null_mut();
        let space = rdma_port_space::RDMA_PS_TCP;
        // SAFETY: the channel is live and outlasts the id, and the option is one byte long.
        unsafe {
            call!(channel, rdma_create_id(channel.raw, &mut raw, ptr::null_mut(), space))?;
            let id = Self { raw, channel: channel.clone() };
            // Even a 0 would replace the port's `default_roce_tos`, which lossless fabrics rely on.
            if traffic_class != 0 {
                call!(
                    channel,
                    rdma_set_option(raw, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &traffic_class, 1)
                )?;
            }
            Ok(id)
        }
    }

    pub fn handle(&self) -> IdHandle {
        IdHandle(self.raw)
    }

    /// Returns the device and the port that the kernel has chosen for this id, if it has yet.
    pub fn port(&self) -> Option<(String, u8)> {
        // SAFETY: the id is live. It keeps its context alive, and the context keeps its device
        // alive.
        unsafe {
            let device = (*self.raw).verbs.as_ref()?.device;
            Some((Device::from_raw(device).name(), (*self.raw).port_num))
        }
    }

    /// Returns the address at the other end of the connection.
    pub fn peer_address(&self) -> Option<IpAddr> {
        // SAFETY: the id is live, and the family says which view of its address is filled.
        unsafe {
            let address = &(*self.raw).route.addr.dst_addr_union;
            match c_int::from(address.dst_addr.sa_family) {
                libc::AF_INET => Some(address.dst_sin.sin_addr.s_addr.to_ne_bytes().into()),
                libc::AF_INET6 => {
                    Some(IpAddr::from(address.dst_sin6.sin6_addr.s6_addr).to_canonical())
                }
                _ => None,
            }
        }
    }

    /// Returns the index of the GID that the kernel has chosen, once the id has a route.
    pub fn gid_index(&self) -> Option<u32> {
        let mut attr = ibv_qp_attr { qp_state: IBV_QPS_RTR, ..Plain::zeroed() };
        let mut mask = 0;
        // SAFETY: the id is live, and both results outlive the call.
        unsafe { call!(self.channel, rdma_init_qp_attr(self.raw, &mut attr, &mut mask)) }.ok()?;
        (attr.ah_attr.is_global != 0).then_some(attr.ah_attr.grh.sgid_index.into())
    }

    /// Listens on `address`, and returns the port number.
    pub fn listen(&self, address: SocketAddr, backlog: usize) -> Result<u16> {
        let address = SockAddr::from(address);
        // SAFETY: the id is live, and the address outlives the call.
        unsafe {
            call!(self.channel, rdma_bind_addr(self.raw, address.as_ptr().cast()))?;
            call!(self.channel, rdma_listen(self.raw, backlog as c_int))?;
            Ok(u16::from_be((self.channel.library.rdma_get_src_port)(self.raw)))
        }
    }

    pub fn resolve_address(&self, ends: [SocketAddr; 2], limit: Duration) -> Result<()> {
        let ends = ends.map(SockAddr::from);
        let [from, to] = ends.each_ref().map(|address| address.as_ptr().cast());
        // SAFETY: the id is live, and the addresses outlive the call.
        unsafe { call!(self.channel, rdma_resolve_addr(self.raw, from, to, milliseconds(limit))) }
    }

    pub fn resolve_route(&self, limit: Duration) -> Result<()> {
        // SAFETY: the id is live.
        unsafe { call!(self.channel, rdma_resolve_route(self.raw, milliseconds(limit))) }
    }

    /// Requests a connection. On iWARP the kernel then takes the QP to RTS. The inner error is the
    /// `errno` of a network that has refused at once.
    pub fn connect(
        &self,
        queues: &mut Queues,
        qp: usize,
        to: &Destination,
        ticket: Ticket,
    ) -> Result<std::result::Result<(), i32>> {
        self.modify(queues, qp, to, &[IBV_QPS_INIT])?;
        let mut conn_param = conn_param(queues, qp, to);
        conn_param.private_data = ticket.as_ptr().cast();
        conn_param.private_data_len = ticket.len() as u8;
        queues.mark_connected(qp, to);
        // SAFETY: the id is live, and the parameters and the ticket outlive the call.
        let asked = unsafe { call!(self.channel, rdma_connect(self.raw, &mut conn_param)) };
        match io::Error::last_os_error().raw_os_error() {
            Some(errno @ (EINTR | ETIMEDOUT | ECONNREFUSED | EHOSTUNREACH | ENETUNREACH))
                if asked.is_err() =>
            {
                Ok(Err(errno))
            }
            _ => asked.map(Ok),
        }
    }

    /// Completes the connection after `Step::Answered`.
    pub fn establish(&self, queues: &Queues, qp: usize, to: &Destination) -> Result<()> {
        self.modify(queues, qp, to, &[IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS])?;
        // SAFETY: the id is live.
        unsafe { call!(self.channel, rdma_establish(self.raw)) }
    }

    pub fn accept(&self, queues: &mut Queues, qp: usize, to: &Destination) -> Result<()> {
        self.modify(queues, qp, to, &[IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS])?;
        queues.mark_connected(qp, to);
        // SAFETY: the id is live, and the parameters outlive the call.
        unsafe { call!(self.channel, rdma_accept(self.raw, &mut conn_param(queues, qp, to))) }
    }

    /// Takes the QP through `states`. The path, the QPN and the PSNs come from rdma_cm. The
    /// attributes that a run reports stay as the user asked.
    fn modify(&self, queues: &Queues, qp: usize, to: &Destination, states: &[u32]) -> Result<()> {
        for &qp_state in states {
            let mut given = ibv_qp_attr { qp_state, ..Plain::zeroed() };
            let mut mask = 0;
            // SAFETY: the id is live, and both results outlive the call.
            unsafe { call!(self.channel, rdma_init_qp_attr(self.raw, &mut given, &mut mask)) }?;
            let ibv_qp_attr { ah_attr, dest_qp_num, rq_psn, sq_psn, .. } = given;
            let ibv_qp_attr { pkey_index, port_num, qp_access_flags, .. } = given;
            let mut attr = ibv_qp_attr {
                ah_attr,
                dest_qp_num,
                rq_psn,
                sq_psn,
                pkey_index,
                port_num,
                qp_access_flags,
                ..to.attributes(qp_state)
            };
            // We never set up an alternate path.
            let mask = mask
                & !(ibv_qp_attr_mask::IBV_QP_ALT_PATH | ibv_qp_attr_mask::IBV_QP_PATH_MIG_STATE).0
                    as c_int;
            let verb = match qp_state {
                IBV_QPS_INIT => Verb::ToInit,
                IBV_QPS_RTR => Verb::ToRtr,
                _ => Verb::ToRts,
            };
            // SAFETY: the QP is live, and `attr` outlives the call.
            let status = unsafe { ibv_modify_qp(queues.qps[qp].raw.raw(), &mut attr, mask) };
            verb.check(status).map_err(|error| error.at(qp))?;
        }
        Ok(())
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: the id is live, and each of its events was acknowledged at once.
        unsafe { (self.channel.library.rdma_destroy_id)(self.raw) };
    }
}

fn conn_param(queues: &Queues, qp: usize, to: &Destination) -> rdma_conn_param {
    let attr = to.attributes(IBV_QPS_RTS);
    rdma_conn_param {
        private_data: ptr::null(),
        private_data_len: 0,
        responder_resources: attr.max_dest_rd_atomic,
        initiator_depth: attr.max_rd_atomic,
        flow_control: 1,
        retry_count: attr.retry_cnt,
        rnr_retry_count: attr.rnr_retry,
        srq: (!queues.qps[qp].srq.is_null()).into(),
        qp_num: queues.qps[qp].number,
    }
}

fn milliseconds(limit: Duration) -> c_int {
    limit.as_millis().clamp(1, c_int::MAX as u128) as c_int
}
