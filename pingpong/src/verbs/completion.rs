//! Completion queues, basic and extended, and their channels.

use super::handle::{Owned, Plain};
use super::memory::Domain;
use super::{Adapter, Result, extended};
use crate::diagnosis::{Error, Finding, Kind, LegacyLine, Status, Verb};
use rdma_sys::{ibv_create_cq_wc_flags as Fields, *};
use std::ffi::{CStr, c_int};
use std::{array, ptr};

const BATCH: usize = 32;

/// libibverbs' name for a status, which the originals print.
fn status_name(status: Status) -> String {
    // SAFETY: the call returns a static C string for any value.
    unsafe { CStr::from_ptr(ibv_wc_status_str(status.0)) }.to_string_lossy().into_owned()
}

pub enum Completion {
    Sent { qp_number: u32, tag: u32 },
    Received(Arrival),
}

#[derive(Clone, Copy)]
pub struct Arrival {
    pub qp_number: u32,
    pub slot: u32,
    /// Counting UD's routing header.
    pub length: u32,
    pub immediate: Option<u32>,
    /// On a queue that records them.
    pub timestamp: u64,
}

impl Arrival {
    /// The immediate data of a message that must have some.
    pub fn number(&self) -> crate::diagnosis::Result<u32> {
        self.immediate.ok_or_else(|| Kind::Corrupt.because(Finding::Unnumbered))
    }
}

/// Room for the result of one poll.
pub struct Completions {
    entries: [ibv_wc; BATCH],
    timestamps: [u64; BATCH],
    count: usize,
    taken: usize,
}

impl Default for Completions {
    fn default() -> Self {
        Self {
            entries: array::from_fn(|_| Plain::zeroed()),
            timestamps: [0; BATCH],
            count: 0,
            taken: 0,
        }
    }
}

impl Completions {
    #[inline]
    pub fn take(&mut self) -> crate::diagnosis::Result<Option<Completion>> {
        let Some(entry) = self.entries[..self.count].get(self.taken) else { return Ok(None) };
        let (qp_number, tag, timestamp) =
            (entry.qp_num, (entry.wr_id >> 32) as u32, self.timestamps[self.taken]);
        self.taken += 1;
        // SAFETY: both views of the union are a u32.
        let immediate = u32::from_be(unsafe { entry.imm_data_invalidated_rkey_union.imm_data });
        let immediate =
            (entry.wc_flags & ibv_wc_flags::IBV_WC_WITH_IMM.0 != 0).then_some(immediate);
        match (Status(entry.status), entry.wr_id as u32) {
            (Status::SUCCESS, 1) => Ok(Some(Completion::Received(Arrival {
                qp_number,
                slot: tag,
                length: entry.byte_len,
                immediate,
                timestamp,
            }))),
            (Status::SUCCESS, 2) => Ok(Some(Completion::Sent { qp_number, tag })),
            (status, id) => Err(bad_completion(status, id, self.count)),
        }
    }
}

#[cold]
fn bad_completion(status: Status, id: u32, polled: usize) -> Error {
    let error = match status {
        Status::SUCCESS => {
            Error::new(Kind::Completion).then(format!("Completion for unknown wr_id {}", id as i32))
        }
        _ => Kind::Completion.because(Finding::FailedCompletion { status }).then(format!(
            "Failed status {} ({}) for wr_id {id}",
            status_name(status),
            status.0
        )),
    };
    error.then(LegacyLine::ParseCompletion(polled))
}

pub(super) struct CompletionQueue {
    pub(super) raw: Owned<ibv_cq>,
    pub(super) channel: Owned<ibv_comp_channel>,
    timestamps: bool,
}

impl CompletionQueue {
    pub fn channel(context: &Adapter) -> Result<Owned<ibv_comp_channel>> {
        // SAFETY: the context is open.
        Owned::created(unsafe { ibv_create_comp_channel(context.raw.0) }, Verb::CreateChannel)
    }

    pub fn create(
        context: &Adapter,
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
        batch.taken = 0;
        if self.timestamps {
            return self.poll_extended(batch);
        }
        // SAFETY: the CQ is live, and `entries` is BATCH `ibv_wc`s.
        let count = unsafe { ibv_poll_cq(self.raw.0, BATCH as c_int, batch.entries.as_mut_ptr()) };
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
                let entry = &mut batch.entries[batch.count];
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
