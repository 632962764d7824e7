//! A lane is one workload's share of the QPs: one of them, or all that share a receive queue.

use crate::diagnosis::Result;
use crate::verbs::{Inspect, SendRequest, Slots, Span, WorkQueues};
use std::time::Instant;

/// The queues as a lane sees them, with its own QPs numbered from 0.
pub struct Lane<'queues, L> {
    pub queues: &'queues mut L,
    pub first_qp: usize,
}

impl<L: WorkQueues> WorkQueues for Lane<'_, L> {
    #[inline]
    fn now(&self) -> Instant {
        self.queues.now()
    }

    fn add_slots(&mut self, count: u32, length: u32) -> Result<Slots> {
        self.queues.add_slots(count, length)
    }

    fn read(&mut self, span: Span, inspect: impl Inspect) -> Result<()> {
        self.queues.read(span, inspect)
    }

    #[inline]
    fn last_byte(&self, span: Span) -> u8 {
        self.queues.last_byte(span)
    }

    #[inline]
    fn set_last_byte(&mut self, span: Span, byte: u8) {
        self.queues.set_last_byte(span, byte);
    }

    fn write(&mut self, span: Span, edit: impl FnOnce(&mut [u8])) -> Result<()> {
        self.queues.write(span, edit)
    }

    #[inline]
    fn send(&mut self, qp: usize, list: impl Iterator<Item = SendRequest>) -> Result<()> {
        self.queues.send(self.first_qp + qp, list)
    }

    fn prepare(&mut self, qp: usize, request: SendRequest, longest: usize) -> Result<()> {
        self.queues.prepare(self.first_qp + qp, request, longest)
    }

    #[inline(always)]
    fn send_prepared(&mut self, qp: usize) -> Result<()> {
        self.queues.send_prepared(self.first_qp + qp)
    }

    #[inline(always)]
    fn send_prepared_list(
        &mut self,
        qp: usize,
        count: usize,
        tag: u32,
        immediate: impl Fn(usize, bool) -> u32,
    ) -> Result<()> {
        self.queues.send_prepared_list(self.first_qp + qp, count, tag, immediate)
    }

    fn receive(&mut self, qp: usize, span: Span) -> Result<()> {
        self.queues.receive(self.first_qp + qp, span)
    }

    fn receive_unread(&mut self, qp: usize, count: u32) -> Result<()> {
        self.queues.receive_unread(self.first_qp + qp, count)
    }
}
