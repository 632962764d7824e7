//! The fields of a legacy context. A harness may change any of them, on any thread, so each is a
//! cell, and a call reads only those that the original would.

use pingpong_core::Transport;
use pingpong_core::verbs::raw::Handles;
use rdma_sys::*;
use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::ptr;

/// A transport's `struct pingpong_context`.
///
/// # Safety
/// All-zero bytes are a valid value, and every byte that a harness may write is in a cell.
pub unsafe trait Context: Sized {
    const TRANSPORT: Transport;

    fn fields(&self) -> Fields<'_>;
}

type Pointer<'context, T> = &'context Cell<*mut T>;

pub struct Fields<'context> {
    pub context: Pointer<'context, ibv_context>,
    pub channel: Pointer<'context, ibv_comp_channel>,
    pub pd: Pointer<'context, ibv_pd>,
    pub mr: Pointer<'context, ibv_mr>,
    pub cq: Pointer<'context, ibv_cq>,
    pub buf: Pointer<'context, c_char>,
    pub size: &'context Cell<c_int>,
    pub send_flags: &'context Cell<c_int>,
    pub rx_depth: &'context Cell<c_int>,
    pub room_for_qps: &'context [Cell<*mut ibv_qp>],
    pub extras: Extras<'context>,
}

/// The fields that only some transports have.
#[derive(Default)]
pub struct Extras<'context> {
    pub dm: Option<Pointer<'context, ibv_dm>>,
    pub other_cq: Option<Pointer<'context, ibv_cq>>,
    pub qpx: Option<Pointer<'context, ibv_qp_ex>>,
    pub timestamp_mask: Option<&'context Cell<u64>>,
    pub ah: Option<Pointer<'context, ibv_ah>>,
    pub srq: Option<Pointer<'context, ibv_srq>>,
    pub num_qp: Option<&'context Cell<c_int>>,
}

macro_rules! fields {
    ($context:ident, $qps:expr, $extras:expr) => {{
        let Self { context, channel, pd, mr, cq, buf, size, send_flags, rx_depth, .. } = $context;
        Fields {
            context,
            channel,
            pd,
            mr,
            cq,
            buf,
            size,
            send_flags,
            rx_depth,
            room_for_qps: $qps,
            extras: $extras,
        }
    }};
}

pub(crate) use fields;

/// Returns the field's value, or null if the transport lacks the field.
pub fn get<T>(field: Option<Pointer<T>>) -> *mut T {
    field.map_or(ptr::null_mut(), Cell::get)
}

pub fn set<T>(field: Option<&Cell<T>>, value: T) {
    if let Some(field) = field {
        field.set(value);
    }
}

impl Fields<'_> {
    pub fn qps(&self) -> &[Cell<*mut ibv_qp>] {
        let count = self.extras.num_qp.map_or(1, Cell::get).max(0) as usize;
        &self.room_for_qps[..count.min(self.room_for_qps.len())]
    }

    pub fn show(&self, handles: &Handles) {
        self.context.set(handles.context);
        self.channel.set(handles.channel);
        self.pd.set(handles.pd);
        self.mr.set(handles.mr);
        self.cq.set(handles.cq);
        self.buf.set(handles.buffer.cast());
        for (field, &qp) in self.room_for_qps.iter().zip(&handles.qps) {
            field.set(qp);
        }
        set(self.extras.dm, handles.dm);
        set(self.extras.other_cq, handles.cq);
        set(self.extras.qpx, handles.first_qp_ex);
        set(self.extras.srq, handles.srq);
        set(self.extras.ah, handles.ah);
    }

    /// Returns the CQ. It may be in two fields, and a harness that replaces it changes only the
    /// field that it knows.
    pub fn cq(&self, created: &Handles) -> *mut ibv_cq {
        match self.extras.other_cq {
            Some(other_cq) if self.cq.get() == created.cq => other_cq.get(),
            _ => self.cq.get(),
        }
    }

    /// Returns what the fields hold now, with only the first `qps` QPs. `created` is what they held
    /// at first.
    pub fn handles(&self, created: &Handles, qps: usize) -> Handles {
        Handles {
            context: self.context.get(),
            channel: self.channel.get(),
            pd: self.pd.get(),
            mr: self.mr.get(),
            dm: get(self.extras.dm),
            cq: self.cq(created),
            srq: get(self.extras.srq),
            qps: self.qps().iter().take(qps).map(Cell::get).collect(),
            ah: get(self.extras.ah),
            buffer: self.buf.get().cast(),
            ..*created
        }
    }
}
