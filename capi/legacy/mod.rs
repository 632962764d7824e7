//! What the four legacy interfaces share. A harness may change any field of its context, so each
//! call goes by the fields as it finds them.

mod connecting;
mod posting;

pub use connecting::{Path, call, connect, psns, records, serve};
pub use posting::{post_receives, post_send};

use crate::boundary::{aloud, borrow, complain, present, within};
use crate::common::PP_MAX_QP;
use crate::config;
use crate::fields::{Context, set};
use pingpong_core::diagnosis::Result;
use pingpong_core::settings::{Config, Settings};
use pingpong_core::verbs::raw::Handles;
use pingpong_core::verbs::{Device, Shape};
use pingpong_core::{endpoint, host};
use rdma_sys::{ibv_device, ibv_send_flags};
use std::ffi::{c_int, c_uint};
use std::{mem, ptr};

/// The context that the harness sees, and behind it what it was made from. That changes only at
/// closing, so no other call needs more than a shared reference. As with the originals, it is one
/// block from `malloc` that owns no other.
#[repr(C)]
struct Whole<C> {
    public: C,
    settings: Settings,
    /// Without the QPs.
    created: Handles,
}

unsafe fn whole<'call, C>(context: *mut C) -> Result<&'call Whole<C>> {
    // SAFETY: only `init` makes a context, as the start of a `Whole`.
    unsafe { borrow(context.cast(), "ctx") }
}

pub struct Creation {
    pub size: c_int,
    pub num_qp: c_int,
    pub rx_depth: c_int,
    pub port: c_int,
    pub use_event: c_int,
    pub flags: c_uint,
}

pub unsafe fn init<C: Context>(device: *mut ibv_device, asked: Creation) -> *mut C {
    let create = || {
        let mut config = Config::new(C::TRANSPORT);
        let features = config::features(asked.flags)?;
        Settings { features, ..config.settings }.validate()?;
        config.ib_port = asked.port as u8;
        config.settings = Settings {
            // The core refuses a negative size with the originals' own line.
            size: asked.size as u32,
            qps: within("num_qp", asked.num_qp, 1, PP_MAX_QP as i64)?,
            rx_depth: within("rx_depth", asked.rx_depth, 0, c_int::MAX)?,
            events: asked.use_event != 0,
            features,
            ..config.settings
        };
        // A harness may use `send_flags` for longer messages of its own, so we ask for no more
        // inline space than the originals get.
        let (shape, settings) =
            (Shape { inline_wish: 0, ..endpoint::pingpong_shape(&config) }, config.settings);
        // SAFETY: the device is from a list that the harness holds, and zeros are a valid context.
        let (device, public) =
            unsafe { (Device::from_raw(present(device, "ib_dev")?), mem::zeroed::<C>()) };
        let regions = endpoint::create_regions(&host::open_device(device)?, &config)?;
        if let Some(warning) = endpoint::prefetch(&regions, &settings) {
            complain(&format_args!("{warning}\n"));
        }
        let (queues, fields) =
            (endpoint::create_queues(regions, shape, C::TRANSPORT)?, public.fields());
        if features.timestamps {
            set(
                fields.extras.timestamp_mask,
                queues.regions().adapter().capabilities()?.timestamp_mask,
            );
        }
        let inline = if queues.fits_inline(0, settings.size) {
            ibv_send_flags::IBV_SEND_INLINE.0
        } else {
            0
        };
        fields.send_flags.set((ibv_send_flags::IBV_SEND_SIGNALED.0 | inline) as c_int);
        fields.size.set(asked.size);
        fields.rx_depth.set(asked.rx_depth);
        set(fields.extras.num_qp, asked.num_qp);
        let created = queues.into_handles();
        fields.show(&created);
        let created = Handles { qps: Vec::new(), ..created };
        Ok(Box::into_raw(Box::new(Whole { public, settings, created })).cast())
    };
    aloud(C::TRANSPORT.dialect(), create).unwrap_or(ptr::null_mut())
}

pub unsafe fn close<C: Context>(context: *mut C, num_qp: c_int) -> c_int {
    // SAFETY: `init` made a box, and the harness gives it up with what its fields hold.
    let closed = aloud(C::TRANSPORT.dialect(), || unsafe {
        let qps = within("num_qp", num_qp, 0, whole(context)?.settings.qps)?;
        let Whole { public, created, .. } = &mut *context.cast::<Whole<C>>();
        let mut left = public.fields().handles(created, qps);
        let closed = left.close();
        public.fields().show(&left);
        (created.base_pd, created.first_qp_ex) = (left.base_pd, left.first_qp_ex);
        Ok(closed.map(|()| drop(Box::from_raw(context.cast::<Whole<C>>())))?)
    });
    closed.is_none().into()
}
