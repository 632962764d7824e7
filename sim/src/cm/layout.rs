//! The structs of `rdma_user_cm.h`, as far as librdmacm's commands need them.

use crate::Result;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};

/// A struct that can be converted to and from bytes.
///
/// # Safety
/// The type has only integers, and no padding.
pub unsafe trait Plain: Copy {
    /// Reads a value, and fills in zeros if `bytes` is too short. Older callers have shorter
    /// structs.
    fn read(bytes: &[u8]) -> Self {
        // SAFETY: any bytes are a valid value, and no more are copied than either side has.
        unsafe {
            let mut value: Self = std::mem::zeroed();
            (&raw mut value)
                .cast::<u8>()
                .copy_from(bytes.as_ptr(), bytes.len().min(size_of::<Self>()));
            value
        }
    }

    fn zeros() -> Self {
        Self::read(&[])
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: every byte is initialised.
        unsafe { std::slice::from_raw_parts(std::ptr::from_ref(self).cast(), size_of::<Self>()) }
    }
}

macro_rules! plain {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        #[repr(C)]
        pub struct $name { $(pub $field: $type),* }

        const _: () = assert!(size_of::<$name>() == 0 $(+ size_of::<$type>())*);
        // SAFETY: the fields below are made of integers, and their sizes add up.
        unsafe impl Plain for $name {}
    )*};
}

type Private = [u8; 256];

plain! {
    CommandHeader { command: u32, bytes_in: u16, bytes_out: u16 }
    /// A `sockaddr_in6`, or a `sockaddr_in` with padding.
    Address { family: u16, port: u16, ipv4: [u8; 4], ipv6: [u8; 16], scope: u32 }
    ConnParam {
        qp_number: u32,
        qkey: u32,
        private: Private,
        private_length: u8,
        srq: u8,
        responder_resources: u8,
        initiator_depth: u8,
        flow_control: u8,
        retries: u8,
        rnr_retries: u8,
        valid: u8,
    }
    AhAttr {
        gid: [u8; 16],
        flow_label: u32,
        source_index: u8,
        hop_limit: u8,
        traffic_class: u8,
        reserved: u8,
        lid: u16,
        service_level: u8,
        path_bits: u8,
        rate: u8,
        global: u8,
        port: u8,
        more_reserved: u8,
    }
    UdParam {
        qp_number: u32,
        qkey: u32,
        ah: AhAttr,
        private: Private,
        private_length: u8,
        reserved: [u8; 7],
    }

    CreateId { uid: u64, response: u64, port_space: u16, qp_type: u8, reserved: [u8; 5] }
    /// The layout of the commands that destroy, query, migrate and leave. Each has its own meaning
    /// for `argument`.
    Query { response: u64, id: u32, argument: u32 }
    Bind { response: u64, address: Address, id: u32 }
    Resolve { source: Address, destination: Address, id: u32 }
    /// The layout of the commands that resolve a route, listen, notify and disconnect.
    IdCommand { id: u32 }
    Connect { param: ConnParam, id: u32 }
    Accept { uid: u64, param: ConnParam, id: u32, reserved: u32 }
    Reject { id: u32, private_length: u8, reason: u8, reserved: u16, private: Private }
    Join { response: u64, uid: u64, address: Address, id: u32 }
    SetOption { value: u64, id: u32, level: u32, name: u32, length: u32 }

    CmEvent {
        uid: u64,
        id: u32,
        kind: u32,
        status: i32,
        detail: [u8; size_of::<UdParam>()],
        reserved: u32,
    }
    PathRecord {
        gids: [[u8; 16]; 2],
        lids: [u16; 2],
        raw: u32,
        flow_label: u32,
        reversible: u32,
        mtu: u32,
        pkey: u16,
        hop_limit: u8,
        traffic_class: u8,
        paths: u8,
        rest: [u8; 7],
    }
    RouteResponse {
        guid: u64,
        paths: [PathRecord; 2],
        source: Address,
        destination: Address,
        path_count: u32,
        port: u8,
        reserved: [u8; 3],
    }
    QpAttr {
        mask: u32,
        state: u32,
        current_state: u32,
        mtu: u32,
        migration: u32,
        qkey: u32,
        rq_psn: u32,
        sq_psn: u32,
        peer_qp: u32,
        access: u32,
        ah: AhAttr,
        alternate: AhAttr,
        unused: [u8; 26],
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        rnr_timer: u8,
        port: u8,
        timeout: u8,
        retries: u8,
        rnr_retries: u8,
        rest: [u8; 7],
    }

    /// A message between the two ends of a connection. This struct is ours, not the kernel's.
    Message {
        kind: u32,
        status: i32,
        psn: u32,
        param: ConnParam,
        source: Address,
        destination: Address,
        lid: u16,
        rail: u8,
        mtu: u8,
    }
}

impl Address {
    /// Returns the address, or `None` if its family is `AF_UNSPEC`.
    pub fn get(self) -> Result<Option<SocketAddr>> {
        let port = u16::from_be(self.port);
        match self.family.into() {
            libc::AF_UNSPEC => Ok(None),
            libc::AF_INET => Ok(Some((self.ipv4, port).into())),
            libc::AF_INET6 => {
                Ok(Some(SocketAddrV6::new(self.ipv6.into(), port, 0, self.scope).into()))
            }
            _ => Err(libc::EAFNOSUPPORT),
        }
    }

    pub fn needed(self) -> Result<SocketAddr> {
        self.get()?.ok_or(libc::EINVAL)
    }

    pub fn of(address: Option<SocketAddr>) -> Self {
        let Some(address) = address else { return Self::zeros() };
        let scope = if let SocketAddr::V6(address) = address { address.scope_id() } else { 0 };
        let known = Self { port: address.port().to_be(), scope, ..Self::zeros() };
        match address.ip() {
            IpAddr::V4(ip) => Self { family: libc::AF_INET as u16, ipv4: ip.octets(), ..known },
            IpAddr::V6(ip) => Self { family: libc::AF_INET6 as u16, ipv6: ip.octets(), ..known },
        }
    }
}

impl CmEvent {
    pub fn new(kind: u32, status: i32) -> Self {
        Self { kind, status, ..Self::zeros() }
    }

    pub fn with(mut self, detail: &impl Plain) -> Self {
        self.detail[..detail.bytes().len()].copy_from_slice(detail.bytes());
        self
    }
}
