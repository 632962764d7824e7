//! One registered buffer, divided into slots that are lent to the device.

use super::buffer::Buffer;
use super::domain::Domain;
use super::handle::Owned;
use super::loans::{Loans, Use};
use super::{Inspect, RemoteBuffer, Rights, Slots, Span};
use crate::diagnosis::{Error, Result, Verb, VerbError, VerbResult};
use rdma_sys::{ibv_mr, ibv_sge};
use std::slice;
use std::sync::atomic::{AtomicU64, Ordering};

pub(super) struct Region {
    pub mr: Owned<ibv_mr>,
    pub buffer: Buffer,
    pub slots: Slots,
    pub rights: Rights,
    pub loans: Loans,
    /// The address by which the device knows the first byte.
    base: u64,
    lkey: u32,
    rkey: u32,
}

impl Region {
    /// `total` and `explain` are those of `Buffer::registered`.
    ///
    /// # Safety
    /// The domain outlasts the result.
    pub unsafe fn new(
        domain: &Domain,
        slots: Slots,
        rights: Rights,
        total: u64,
        explain: impl Fn(VerbError) -> Error,
    ) -> Result<Self> {
        let too_long = Verb::AllocBuffer.failed(libc::ENOMEM);
        let bytes = isize::try_from(slots.bytes()).map_err(|_| too_long)? as usize;
        // SAFETY: the domain outlasts both, and `release` deregisters the buffer before it is
        // freed.
        unsafe {
            let (buffer, mr) = Buffer::registered(domain, bytes, rights.flags(), total, explain)?;
            Ok(Self {
                base: buffer.device_address(),
                lkey: (*mr.raw()).lkey,
                rkey: (*mr.raw()).rkey,
                loans: Loans::new(slots.count),
                mr,
                buffer,
                slots,
                rights,
            })
        }
    }

    /// Readies the region for a run, and fills it with `fill`.
    ///
    /// # Safety
    /// No outstanding request names the region, and no connected peer has its key.
    pub unsafe fn reset(&mut self, fill: u8) -> Result<()> {
        self.loans = Loans::new(self.slots.count);
        // The QPs may be connected already, and the peer of a read learns the key of its sink.
        if self.rights.sink {
            self.loans.keep(Use::Writing);
        }
        // SAFETY: `Buffer::fill` has the same contract as this function.
        unsafe { self.buffer.fill(fill) }
    }

    pub fn remote_name(&self) -> RemoteBuffer {
        RemoteBuffer { address: self.base, key: self.rkey }
    }

    /// Returns where `span` starts. Panics unless it lies in one slot.
    #[inline]
    fn offset(&self, span: Span) -> usize {
        let Slots { count, length, .. } = self.slots;
        assert!(
            span.slot < count && span.offset <= length && span.length <= length - span.offset,
            "{span:?}"
        );
        (u64::from(span.slot) * self.slots.stride()) as usize + span.offset as usize
    }

    #[inline]
    pub fn sge(&self, span: Span) -> ibv_sge {
        ibv_sge { addr: self.base + self.offset(span) as u64, length: span.length, lkey: self.lkey }
    }

    /// Passes the bytes of `span` to `inspect`.
    pub fn read(&mut self, span: Span, mut inspect: impl Inspect) -> Result<()> {
        let offset = self.offset(span);
        let length = span.length as usize;
        if !self.rights.peer_can_write() {
            self.loans.assert_allow(span.slot, Use::Reading);
        } else if !self.buffer.is_staged() {
            return self.read_copies(offset, length, inspect);
        }
        self.buffer.download(offset..offset + length)?;
        // SAFETY: the span is in bounds, and the device does not write it: it is not lent for
        // that, or it is a staging copy.
        inspect(0, unsafe { slice::from_raw_parts(self.buffer.host.add(offset), length) })
    }

    /// Passes copies of the bytes, a page at a time, because the peer may be writing them.
    fn read_copies(&self, offset: usize, length: usize, mut inspect: impl Inspect) -> Result<()> {
        assert!(offset % 8 == 0, "a span that does not start a word");
        assert!((offset + length).next_multiple_of(8) <= self.buffer.host_bytes());
        // SAFETY: the words are aligned and were allocated, and we access them only atomically.
        let words: &[AtomicU64] = unsafe {
            slice::from_raw_parts(self.buffer.host.add(offset).cast(), length.div_ceil(8))
        };
        let mut page = [[0; 8]; 512];
        let mut shown = 0;
        for words in words.chunks(page.len()) {
            for (copy, word) in page.iter_mut().zip(words) {
                *copy = word.load(Ordering::Relaxed).to_ne_bytes();
            }
            let bytes = size_of_val(words).min(length - shown);
            inspect(shown, &page.as_flattened()[..bytes])?;
            shown += bytes;
        }
        Ok(())
    }

    #[inline]
    pub fn last_byte(&self, span: Span) -> u8 {
        assert!(self.rights.peer_can_write() && !self.rights.any_order && span.length > 0);
        let at = self.offset(span) + span.length as usize - 1;
        // SAFETY: the word is aligned and was allocated, and we access it only atomically.
        let word = unsafe { AtomicU64::from_ptr(self.buffer.host.add(at - at % 8).cast()) };
        word.load(Ordering::Acquire).to_ne_bytes()[at % 8]
    }

    #[inline]
    pub fn set_last_byte(&mut self, span: Span, byte: u8) {
        assert!(!self.buffer.is_staged() && span.length > 0);
        self.loans.assert_allow(span.slot, Use::Reading);
        let at = self.offset(span) + span.length as usize - 1;
        // SAFETY: the byte is in bounds, no reference to it is held, and the device only reads it.
        unsafe { self.buffer.host.add(at).write_volatile(byte) };
    }

    pub fn write(&mut self, span: Span, edit: impl FnOnce(&mut [u8])) -> Result<()> {
        let offset = self.offset(span);
        let length = span.length as usize;
        self.loans.assert_allow(span.slot, Use::Writing);
        // SAFETY: the span is in bounds, and not lent to the device.
        edit(unsafe { slice::from_raw_parts_mut(self.buffer.host.add(offset), length) });
        self.buffer.upload(offset..offset + length)
    }

    /// Deregisters and frees the memory. Memory that stays registered is never freed, since the
    /// device may still write it.
    pub fn release(&mut self) -> VerbResult<()> {
        if let Err(error) = self.mr.release() {
            self.buffer.leak_memory();
            return Err(error);
        }
        // SAFETY: the buffer is no longer registered.
        unsafe { self.buffer.free() }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        let _ = self.release();
    }
}
