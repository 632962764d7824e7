//! Completion queues, basic and extended, and their channels.

use super::handle::{Owned, Plain};
use super::memory::Domain;
use super::{Context, Result, extended};
use crate::diagnosis::{Status, Verb};
use rdma_sys::{ibv_create_cq_wc_flags as Fields, *};
use std::ffi::{CStr, c_int};
use std::{array, ptr};

const BATCH: usize = 32;

/// libibverbs' name for a status, which the originals print.
pub fn status_name(status: Status) -> String {
    // SAFETY: the call returns a static C string for any value.
    unsafe { CStr::from_ptr(ibv_wc_status_str(status.0)) }.to_string_lossy().into_owned()
}

#[repr(transparent)]
pub struct Completion(ibv_wc);

impl Completion {
    pub fn id(&self) -> u64 {
        self.0.wr_id
    }

    pub fn status(&self) -> Status {
        Status(self.0.status)
    }

    pub fn qp_number(&self) -> u32 {
        self.0.qp_num
    }

    /// How many bytes a receive took in, counting UD's routing header.
    pub fn length(&self) -> u32 {
        self.0.byte_len
    }

    pub fn immediate(&self) -> Option<u32> {
        // SAFETY: both views of the union are a u32.
        let value = unsafe { self.0.imm_data_invalidated_rkey_union.imm_data };
        (self.0.wc_flags & ibv_wc_flags::IBV_WC_WITH_IMM.0 != 0).then_some(u32::from_be(value))
    }
}

/// Room for the result of one poll.
pub struct Completions {
    entries: [Completion; BATCH],
    timestamps: [u64; BATCH],
    count: usize,
}

impl Default for Completions {
    fn default() -> Self {
        Self {
            entries: array::from_fn(|_| Completion(Plain::zeroed())),
            timestamps: [0; BATCH],
            count: 0,
        }
    }
}

impl Completions {
    #[inline]
    pub fn entries(&self) -> &[Completion] {
        &self.entries[..self.count]
    }

    /// One for each entry, on a queue that records them.
    pub fn timestamps(&self) -> &[u64] {
        &self.timestamps[..self.count]
    }
}

pub(super) struct CompletionQueue {
    pub(super) raw: Owned<ibv_cq>,
    pub(super) channel: Owned<ibv_comp_channel>,
    timestamps: bool,
}

impl CompletionQueue {
    pub fn channel(context: &Context) -> Result<Owned<ibv_comp_channel>> {
        // SAFETY: the context is open.
        Owned::created(unsafe { ibv_create_comp_channel(context.raw.0) }, Verb::CreateChannel)
    }

    pub fn create(
        context: &Context,
        domain: &Domain,
        channel: Owned<ibv_comp_channel>,
        entries: u32,
        timestamps: bool,
    ) -> Result<Self> {
        let entries = c_int::try_from(entries).map_err(|_| Verb::CreateCq.failed(libc::EINVAL))?;
        let raw = if timestamps || domain.parent().is_some() {
            let mut attr =
                ibv_cq_init_attr_ex { cqe: entries as u32, channel: channel.0, ..Plain::zeroed() };
            let fields = Fields::IBV_WC_EX_WITH_BYTE_LEN
                | Fields::IBV_WC_EX_WITH_IMM
                | Fields::IBV_WC_EX_WITH_QP_NUM;
            attr.wc_flags = fields.0.into();
            if timestamps {
                attr.wc_flags |= u64::from(Fields::IBV_WC_EX_WITH_COMPLETION_TIMESTAMP.0);
            }
            if let Some(parent) = domain.parent() {
                attr.comp_mask = ibv_cq_init_attr_mask::IBV_CQ_INIT_ATTR_MASK_PD.0;
                attr.parent_domain = parent;
            }
            // SAFETY: the context, channel and domain are live. An extended CQ starts with a CQ.
            unsafe { extended::create_cq_ex(context.raw.0, &mut attr) }.cast()
        } else {
            // SAFETY: the context is open, and the channel is its own or null.
            unsafe { ibv_create_cq(context.raw.0, entries, ptr::null_mut(), channel.0, 0) }
        };
        Ok(Self { raw: Owned::created(raw, Verb::CreateCq)?, channel, timestamps })
    }

    #[inline]
    pub fn poll(&mut self, batch: &mut Completions) -> Result<usize> {
        if self.timestamps {
            return self.poll_extended(batch);
        }
        // SAFETY: the CQ is live, and `entries` is BATCH `ibv_wc`s.
        let count =
            unsafe { ibv_poll_cq(self.raw.0, BATCH as c_int, batch.entries.as_mut_ptr().cast()) };
        batch.count = usize::try_from(count).map_err(|_| Verb::PollCq.failed(count))?;
        Ok(batch.count)
    }

    #[inline(never)]
    fn poll_extended(&mut self, batch: &mut Completions) -> Result<usize> {
        let cq = self.raw.0.cast::<ibv_cq_ex>();
        batch.count = 0;
        // SAFETY: the CQ was created extended, with each field that is read here.
        let status = unsafe {
            let mut status = ibv_start_poll(cq, &mut ibv_poll_cq_attr { comp_mask: 0 });
            while status == 0 {
                let entry = &mut batch.entries[batch.count].0;
                (entry.wr_id, entry.status) = ((*cq).wr_id, (*cq).status);
                entry.qp_num = ibv_wc_read_qp_num(cq);
                if entry.status == Status::SUCCESS.0 {
                    entry.byte_len = ibv_wc_read_byte_len(cq);
                    entry.wc_flags = ibv_wc_read_wc_flags(cq);
                    entry.imm_data_invalidated_rkey_union.imm_data = ibv_wc_read_imm_data(cq);
                    batch.timestamps[batch.count] = ibv_wc_read_completion_ts(cq);
                }
                batch.count += 1;
                status = if batch.count < BATCH { ibv_next_poll(cq) } else { libc::ENOENT };
            }
            if batch.count > 0 {
                ibv_end_poll(cq);
            }
            status
        };
        if status == libc::ENOENT { Ok(batch.count) } else { Err(Verb::PollCq.failed(status)) }
    }
}
