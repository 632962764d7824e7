//! Making a context.

use super::{FullContext, unset_gid::Unconnected};
use crate::boundary::{guard_and_report, present, print_to_stderr, within};
use crate::common::{
    PP_MAX_QP, PP_NO_INLINE, PP_REMOTE_ATOMIC, PP_REMOTE_QP, PP_REMOTE_READ, PP_REMOTE_WRITE,
};
use crate::config;
use crate::fields::{Context, set};
use pingpong_core::diagnosis::{Error, Result, Verb};
use pingpong_core::settings::{LocalOptions, Memory, Op, Settings, TransportCaps};
use pingpong_core::verbs::raw::Handles;
use pingpong_core::verbs::{Device, Rights, Shape, Slots};
use pingpong_core::{endpoint, host};
use rdma_sys::{ibv_device, ibv_send_flags};
use std::ffi::{c_int, c_uint, c_void};
use std::sync::atomic::AtomicBool;
use std::{mem, ptr};

/// The headers leave 512 bytes before a harness's own fields. The harness's `ibv_port_attr` may be
/// shorter than ours, and the difference uses a few of those bytes.
const PRIVATE_BYTES: usize = 448;
const MAX_CONTEXT_BYTES: i64 = 1 << 30;
/// The alignment suits a harness whose fields have a cache line to themselves.
const ALIGNMENT: usize = 256;

/// The arguments of `pp_srq_init_ctx_ex`. The other init functions take some of them.
#[derive(Default)]
pub struct Creation {
    pub size: c_int,
    pub num_qp: c_int,
    pub rx_depth: c_int,
    pub tx_depth: c_int,
    pub port: c_int,
    pub use_event: c_int,
    pub is_server: c_int,
    pub flags: c_uint,
    pub context_size: usize,
}

impl Creation {
    /// Returns the arguments of the originals that have one QP.
    pub fn plain(size: c_int, rx_depth: c_int, port: c_int, use_event: c_int) -> Self {
        Self { size, num_qp: 1, rx_depth, port, use_event, ..Self::default() }
    }

    fn settings<C: Context>(&self) -> Result<Settings> {
        let legacy_only =
            PP_REMOTE_WRITE | PP_REMOTE_READ | PP_REMOTE_ATOMIC | PP_REMOTE_QP | PP_NO_INLINE;
        let flagged = config::with_flags(Settings::new(C::TRANSPORT), self.flags & !legacy_only)?;
        flagged.validate()?;
        Ok(Settings {
            // The core refuses a negative size with the originals' own line.
            size: self.size as u32,
            qps: within("num_qp", self.num_qp, 1, PP_MAX_QP as i64)?,
            rx_depth: within("rx_depth", self.rx_depth, 0, c_int::MAX)?,
            events: self.use_event != 0,
            ..flagged
        })
    }

    /// Returns the peer's rights over the buffer, and its rights through the QPs.
    fn rights(&self, caps: TransportCaps) -> Result<[Rights; 2]> {
        let has = |flag: c_uint| self.flags & flag != 0;
        let buffer = Rights {
            write: has(PP_REMOTE_WRITE),
            read: has(PP_REMOTE_READ),
            atomic: has(PP_REMOTE_ATOMIC),
            ..Rights::NONE
        };
        let all = Rights { write: caps.rdma_write, read: caps.rdma_read, ..buffer };
        Error::first_of([
            (buffer.write && !all.write, "ud has no RDMA write"),
            (buffer.read && !all.read, "only rc and srq have RDMA read"),
            (buffer.atomic && !caps.rdma_read, "only rc and srq have atomics"),
        ])?;
        Ok([buffer, if has(PP_REMOTE_QP) { all } else { buffer }])
    }

    fn shape(&self, settings: &Settings, rights: Rights) -> Result<Shape> {
        // A harness may use `send_flags` for longer messages of its own, so we ask for no more
        // inline space than the originals get.
        let shape = Shape {
            inline_wish: 0,
            rights,
            ..endpoint::queue_shape(Op::Send, self.port as u8, settings)
        };
        let Settings { qps, rx_depth, .. } = *settings;
        Ok(match within::<u32>("tx_depth", self.tx_depth, 0, c_int::MAX)? {
            0 => shape,
            send_depth => {
                let cq_entries = send_depth.saturating_mul(qps).saturating_add(rx_depth);
                Shape { send_depth, spare_sends: 0, cq_entries, ..shape }
            }
        })
    }
}

/// Zeroed memory from `malloc`, which is freed unless it is handed over.
struct Block(*mut c_void);

impl Block {
    fn new(bytes: usize) -> Result<Self> {
        let mut start = ptr::null_mut();
        // SAFETY: the alignment is a power of two, and only what was allocated is written.
        unsafe {
            Verb::AllocBuffer.check(libc::posix_memalign(&mut start, ALIGNMENT, bytes))?;
            start.write_bytes(0, bytes);
        }
        Ok(Self(start))
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the block is from `posix_memalign`, and nobody else has it.
        unsafe { libc::free(self.0) }
    }
}

pub unsafe fn init<C: Context>(device: *mut ibv_device, asked: Creation) -> *mut C {
    const { assert!(size_of::<FullContext<C>>() - size_of::<C>() <= PRIVATE_BYTES) };
    let create = || {
        let settings = asked.settings::<C>()?;
        let local = LocalOptions { ib_port: asked.port as u8, ..LocalOptions::default() };
        let [buffer_rights, qp_rights] = asked.rights(settings.caps())?;
        let shape = asked.shape(&settings, qp_rights)?;
        let wanted = asked.context_size.try_into().unwrap_or(i64::MAX);
        let bytes = within::<usize>("the context's size", wanted, 0, MAX_CONTEXT_BYTES)?;
        let block = Block::new(bytes.max(size_of::<FullContext<C>>()))?;
        // SAFETY: the device is from a list that the harness holds.
        let device = unsafe { Device::from_raw(present(device, "ib_dev")?) };
        // SAFETY: zeros are a valid context.
        let public = unsafe { mem::zeroed::<C>() };
        let fields = public.fields();
        if settings.memory == Memory::OnDevice && fields.extras.dm.is_none() {
            return Err(Error::rule("only rc has PP_DEVICE_MEMORY"));
        }
        let adapter = host::open_device(device)?;
        let mut regions = endpoint::create_regions(&adapter, &local, &settings, buffer_rights)?;
        // The context is the harness's to close only if nothing else holds it.
        drop(adapter);
        if asked.is_server != 0 {
            regions.write(Slots::first(&settings).span(0), |bytes| {
                for byte in bytes {
                    *byte += 1;
                }
            })?;
        }
        if let Some(warning) = endpoint::prefetch(&regions, &settings) {
            print_to_stderr(&format_args!("{warning}\n"));
        }
        let queues = endpoint::create_queues(regions, shape, C::TRANSPORT)?;
        if settings.features.timestamps {
            let has = queues.regions().adapter().capabilities()?;
            set(fields.extras.timestamp_mask, has.timestamp_mask);
        }
        let inline = asked.flags & PP_NO_INLINE == 0 && queues.fits_inline(0, settings.size);
        let inline = if inline { ibv_send_flags::IBV_SEND_INLINE.0 } else { 0 };
        fields.send_flags.set((ibv_send_flags::IBV_SEND_SIGNALED.0 | inline) as c_int);
        fields.size.set(asked.size);
        fields.rx_depth.set(asked.rx_depth);
        set(fields.extras.num_qp, asked.num_qp);
        let first_qp = queues.qp_numbers().next().unwrap_or_default();
        Unconnected::new(queues.regions().adapter(), local.ib_port, first_qp)
            .register(block.0.addr());
        let created = queues.into_handles();
        fields.show(&created);
        let created = Handles { qps: Vec::new(), ..created };
        let should_report_depth = AtomicBool::new(asked.tx_depth == 0);
        let full_context = mem::ManuallyDrop::new(block).0.cast::<FullContext<C>>();
        // SAFETY: the block is large enough, and aligned.
        unsafe {
            full_context.write(FullContext {
                public,
                settings,
                rights: qp_rights,
                created,
                should_report_depth,
            })
        };
        Ok(full_context.cast())
    };
    guard_and_report(C::TRANSPORT.dialect(), create).unwrap_or(ptr::null_mut())
}
