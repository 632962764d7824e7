//! Finding and opening a device, and asking it about itself.

use super::extended;
use super::handle::{Owned, Plain};
use crate::diagnosis::{AsyncEvent, GidEntry, GidType, PortState, Verb, VerbResult};
use crate::os;
use crate::settings::Protocol;
use rdma_sys::{ibv_port_state::*, *};
use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use std::mem::{MaybeUninit, offset_of};
use std::net::Ipv6Addr;
use std::os::fd::RawFd;
use std::ptr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub struct DeviceList {
    list: *mut *mut ibv_device,
    count: usize,
}

impl DeviceList {
    pub fn get() -> VerbResult<Self> {
        let mut count: c_int = 0;
        // SAFETY: `count` outlives the call.
        let list = unsafe { ibv_get_device_list(&mut count) };
        if list.is_null() {
            return Err(Verb::ListDevices.failed_with_errno());
        }
        Ok(Self { list, count: count as usize })
    }

    pub fn iter(&self) -> impl Iterator<Item = Device<'_>> {
        // SAFETY: the list has `count` devices, which live as long as it does.
        (0..self.count).map(|index| unsafe { Device::from_raw(*self.list.add(index)) })
    }
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        // SAFETY: the list is ours. Devices that were opened stay valid without it.
        unsafe { ibv_free_device_list(self.list) }
    }
}

#[derive(Clone, Copy)]
pub struct Device<'list>(*mut ibv_device, PhantomData<&'list DeviceList>);

impl Device<'_> {
    /// # Safety
    /// `raw` is an entry of a device list that outlives the result.
    pub unsafe fn from_raw(raw: *mut ibv_device) -> Self {
        Self(raw, PhantomData)
    }

    pub fn name(self) -> String {
        // SAFETY: the device is live, and its name is a C string.
        unsafe { CStr::from_ptr(ibv_get_device_name(self.0)) }.to_string_lossy().into_owned()
    }

    pub fn open(self) -> VerbResult<Adapter> {
        // SAFETY: the device is live, and the adapter owns the new context.
        unsafe {
            let owned = Owned::create(Verb::OpenDevice, || ibv_open_device(self.0))?;
            let lent = Adapter::lent(owned.raw());
            Ok(Adapter { owned: Arc::new(owned), ..lent })
        }
    }
}

/// An open device. Every object that is created on it holds a clone, and the last clone closes it.
#[derive(Clone)]
pub struct Adapter {
    raw: *mut ibv_context,
    /// The owned context, which is null if `raw` is only borrowed.
    pub(super) owned: Arc<Owned<ibv_context>>,
    name: String,
    protocol: Protocol,
    async_fd: RawFd,
    has_events: Arc<OnceLock<bool>>,
}

#[derive(Clone, Copy, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is an independent device capability")]
pub struct Capabilities {
    pub ports: u8,
    pub max_cq_entries: u32,
    pub max_queue_depth: u32,
    pub max_srq_depth: u32,
    pub reads: ReadDepth,
    pub atomics: bool,
    pub vendor: u32,
    pub rc_odp: bool,
    pub srq_odp: bool,
    pub xrc_odp: bool,
    pub implicit_odp: bool,
    pub timestamp_mask: u64,
    pub device_memory: u64,
}

impl Capabilities {
    /// MANA's provider leaves the functions that copy device memory uninitialised.
    pub fn copies_device_memory(&self) -> bool {
        const MICROSOFT: u32 = 0x1414;
        self.vendor != MICROSOFT
    }
}

/// How many RDMA reads and atomics may be outstanding.
#[derive(Clone, Copy, Debug)]
pub struct ReadDepth {
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
}

impl ReadDepth {
    pub const ONE: Self = Self { max_rd_atomic: 1, max_dest_rd_atomic: 1 };
}

#[derive(Clone, Copy, Debug)]
pub struct PortAttributes {
    pub number: u8,
    pub state: PortState,
    pub ethernet: bool,
    /// Whether the link layer is unspecified, as on EFA.
    pub unspecified: bool,
    /// Whether the port needs a GID in every address although it is not on Ethernet.
    pub needs_gid: bool,
    pub lid: u16,
    pub active_mtu: u32,
    pub max_mtu: u32,
    pub max_message_bytes: u32,
    pub pkeys: u16,
    gid_table_length: usize,
}

impl Adapter {
    /// # Safety
    /// `raw` is open for as long as any clone of the result lives.
    pub unsafe fn lent(raw: *mut ibv_context) -> Self {
        // SAFETY: an open context keeps its device alive.
        let (name, transport, async_fd) = unsafe {
            let device = (*raw).device;
            (Device::from_raw(device).name(), (*device).transport_type, (*raw).async_fd)
        };
        let protocol = match transport {
            ibv_transport_type::IBV_TRANSPORT_IWARP => Protocol::Iwarp,
            _ => Protocol::InfiniBand,
        };
        Self {
            raw,
            owned: Arc::new(Owned::NONE),
            name,
            protocol,
            async_fd,
            has_events: Arc::default(),
        }
    }

    pub(super) fn raw(&self) -> *mut ibv_context {
        self.raw
    }

    /// Closes the device as dropping does, but reports a failure.
    pub fn close(self) -> VerbResult<()> {
        match Arc::into_inner(self.owned) {
            Some(mut context) => context.release(),
            None => Ok(()),
        }
    }

    pub fn name(&self) -> String {
        self.name.clone()
    }

    pub fn protocol(&self) -> Protocol {
        self.protocol
    }

    /// Whether a thread can sleep until a completion. The first EFAs cannot, and no attribute says so.
    pub fn has_completion_events(&self) -> bool {
        let create_cq = || {
            // SAFETY: the context is open, and the CQ is dropped before its channel.
            unsafe {
                let channel =
                    Owned::create(Verb::CreateChannel, || ibv_create_comp_channel(self.raw))?;
                let create = || ibv_create_cq(self.raw, 1, ptr::null_mut(), channel.raw(), 0);
                Owned::create(Verb::CreateCq, create).map(drop)
            }
        };
        // Any other failure will come again, where it can be explained.
        *self
            .has_events
            .get_or_init(|| create_cq().err().is_none_or(|error| error.errno != libc::EOPNOTSUPP))
    }

    pub fn capabilities(&self) -> VerbResult<Capabilities> {
        let mut attr = ibv_device_attr_ex::zeroed();
        // SAFETY: the context is open, and the size given is that of `attr`.
        Verb::QueryDevice.check(unsafe {
            match extended::query_device_ex(self.raw, ptr::null(), &mut attr, size_of_val(&attr)) {
                libc::EOPNOTSUPP | libc::ENOSYS => ibv_query_device(self.raw, &mut attr.orig_attr),
                status => status,
            }
        })?;
        use {ibv_odp_general_caps as General, ibv_odp_transport_cap_bits as Bits};
        let general = |bit: General| attr.odp_caps.general_caps & u64::from(bit.0) != 0;
        let odp_for = |has: u32, receive: Bits| {
            let needed = (Bits::IBV_ODP_SUPPORT_SEND | receive).0;
            general(General::IBV_ODP_SUPPORT) && has & needed == needed
        };
        let rc = attr.odp_caps.per_transport_caps.rc_odp_caps;
        let basic = &attr.orig_attr;
        Ok(Capabilities {
            ports: basic.phys_port_cnt,
            max_cq_entries: basic.max_cqe as u32,
            max_queue_depth: basic.max_qp_wr as u32,
            max_srq_depth: basic.max_srq_wr as u32,
            reads: ReadDepth {
                max_rd_atomic: basic.max_qp_init_rd_atom.clamp(1, 255) as u8,
                max_dest_rd_atomic: basic.max_qp_rd_atom.clamp(1, 255) as u8,
            },
            atomics: basic.atomic_cap != ibv_atomic_cap::IBV_ATOMIC_NONE,
            vendor: basic.vendor_id,
            rc_odp: odp_for(rc, Bits::IBV_ODP_SUPPORT_RECV),
            srq_odp: odp_for(rc, Bits::IBV_ODP_SUPPORT_SRQ_RECV),
            xrc_odp: odp_for(attr.xrc_odp_caps, Bits::IBV_ODP_SUPPORT_SRQ_RECV),
            implicit_odp: general(General::IBV_ODP_SUPPORT_IMPLICIT),
            timestamp_mask: attr.completion_timestamp_mask,
            device_memory: attr.max_dm_size,
        })
    }

    pub fn port(&self, number: u8) -> VerbResult<PortAttributes> {
        const GRH_REQUIRED: u8 = 1;
        const LINK_LAYER_ETHERNET: u8 = 2;
        let mut attr = ibv_port_attr::zeroed();
        // SAFETY: the context is open, and this call writes a prefix of `attr`.
        let status = unsafe { ibv_query_port(self.raw, number, (&raw mut attr).cast()) };
        Verb::QueryPort.check(status)?;
        let ethernet = attr.link_layer == LINK_LAYER_ETHERNET;
        // Old kernels leave the link layer of InfiniBand unspecified too.
        let unspecified = attr.link_layer == 0 && attr.lid == 0;
        let bytes = |mtu: u32| 128 << mtu.min(5);
        Ok(PortAttributes {
            number,
            state: match attr.state {
                IBV_PORT_INIT => PortState::Init,
                IBV_PORT_ARMED => PortState::Armed,
                IBV_PORT_ACTIVE | IBV_PORT_ACTIVE_DEFER => PortState::Active,
                _ => PortState::Down,
            },
            ethernet,
            unspecified,
            needs_gid: unspecified || !ethernet && attr.flags & GRH_REQUIRED != 0,
            lid: attr.lid,
            active_mtu: bytes(attr.active_mtu),
            max_mtu: bytes(attr.max_mtu),
            max_message_bytes: attr.max_msg_sz,
            pkeys: attr.pkey_tbl_len,
            gid_table_length: attr.gid_tbl_len.max(0) as usize,
        })
    }

    /// Returns every port that can be queried.
    pub fn ports(&self) -> impl Iterator<Item = PortAttributes> {
        let count = self.capabilities().map_or(0, |has| has.ports);
        (1..=count).filter_map(|number| self.port(number).ok())
    }

    /// Returns the GID at `index`, which is all zeros for an empty entry.
    pub fn gid(&self, port: u8, index: u32) -> VerbResult<Ipv6Addr> {
        let mut gid = ibv_gid { raw: [0; 16] };
        // SAFETY: the context is open, and every view of the union is plain bytes.
        unsafe {
            Verb::QueryGid.check(ibv_query_gid(self.raw, port, index as c_int, &mut gid))?;
            Ok(gid.raw.into())
        }
    }

    /// Returns the entries of a port's GID table that are in use.
    pub fn gids(&self, port: u8) -> VerbResult<Vec<GidEntry>> {
        // The call covers every port, and fails unless there is room for them all.
        let room = self.ports().map(|port| port.gid_table_length).sum();
        let mut table: Vec<_> = (0..room).map(|_| ibv_gid_entry::zeroed()).collect();
        let start = table.as_mut_ptr();
        let size = size_of::<ibv_gid_entry>();
        // SAFETY: `table` has `room` entries of the size given.
        let count = unsafe { extended::_ibv_query_gid_table(self.raw, start, room, 0, size) };
        table.truncate(usize::try_from(count).map_err(|_| Verb::QueryGid.failed(-count as i32))?);
        let entries =
            table.iter().filter(|entry| entry.port_num == u32::from(port)).map(|entry| GidEntry {
                index: entry.gid_index,
                // SAFETY: every view of the union is plain bytes.
                gid: unsafe { entry.gid.raw }.into(),
                kind: match entry.gid_type {
                    0 => GidType::InfiniBand,
                    1 => GidType::RoceV1,
                    _ => GidType::RoceV2,
                },
                interface: os::interface_name(entry.ndev_ifindex),
            });
        Ok(entries.filter(|entry| entry.gid.to_bits() as u64 != 0).collect())
    }

    pub fn async_fd(&self) -> RawFd {
        self.async_fd
    }

    /// Returns the next queued event that could explain a failure on `port`. It never blocks.
    pub fn next_event(&self, port: u8) -> Option<AsyncEvent> {
        let explains = |&(event, event_port): &(AsyncEvent, c_int)| {
            event.is_fatal() || (event.concerns_a_port() && event_port == c_int::from(port))
        };
        std::iter::from_fn(|| self.take_event()).find(explains).map(|(event, _)| event)
    }

    /// Returns the next queued event, and its port if it concerns one. It never blocks.
    pub fn take_event(&self) -> Option<(AsyncEvent, c_int)> {
        if os::readable([self.async_fd()], Some(Duration::ZERO)) == [false] {
            return None;
        }
        let mut raw = MaybeUninit::<ibv_async_event>::zeroed();
        let raw = raw.as_mut_ptr();
        // SAFETY: the call fills the event. It is read as integers, never as the Rust enum.
        unsafe {
            if ibv_get_async_event(self.raw, raw) != 0 {
                return None;
            }
            let kind = raw.byte_add(offset_of!(ibv_async_event, event_type)).cast::<u32>().read();
            let port = raw.cast::<c_int>().read();
            ibv_ack_async_event(raw);
            Some((AsyncEvent(kind), port))
        }
    }
}
