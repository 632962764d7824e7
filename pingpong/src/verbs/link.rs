//! What a run may ask of its queues. Tests answer in virtual time, with no device.

use super::loans::Use;
use super::{RemoteBuffer, Slots, Span};
use crate::diagnosis::{Finding, Kind, Result};
use crate::settings::Op;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Send,
    /// An XRC send to another SRQ than the one that the QP was connected for.
    SendToQueue(u32),
    Write(RemoteBuffer),
    Read(RemoteBuffer),
    FetchAdd {
        at: RemoteBuffer,
        add: u64,
    },
    CompareSwap {
        at: RemoteBuffer,
        compare: u64,
        swap: u64,
    },
}

impl Operation {
    #[inline]
    pub fn op(self) -> Op {
        match self {
            Self::Send | Self::SendToQueue(_) => Op::Send,
            Self::Write(_) => Op::Write,
            Self::Read(_) => Op::Read,
            Self::FetchAdd { .. } => Op::FetchAdd,
            Self::CompareSwap { .. } => Op::CompareSwap,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct SendRequest {
    pub tag: u32,
    pub span: Span,
    pub operation: Operation,
    pub immediate: Option<u32>,
}

impl SendRequest {
    /// Returns what the device does with the request's span.
    #[inline]
    pub fn local_use(&self) -> Use {
        if self.operation.op().fetches() { Use::Writing } else { Use::Reading }
    }
}

pub enum Completion {
    Sent {
        qp_number: u32,
        tag: u32,
    },
    Received(Arrival),
    /// A completion from an unfinished list, on a device that signals every request.
    Partial,
}

/// A region, and a slot in it.
pub type SlotId = (u32, u32);

#[derive(Clone, Copy)]
pub struct Arrival {
    pub qp_number: u32,
    pub slot: SlotId,
    /// The length, including UD's routing header.
    pub length: u32,
    pub immediate: Option<u32>,
    /// The device's timestamp, if the CQ records them.
    pub timestamp: u64,
}

impl Arrival {
    /// Returns the immediate data of a message that must have some.
    pub fn number(&self) -> Result<u32> {
        self.immediate.ok_or_else(|| Kind::Corrupt.because(Finding::Unnumbered))
    }
}

/// A function that inspects a part of a span, given the part's offset in the span.
pub trait Inspect: FnMut(usize, &[u8]) -> Result<()> {}

impl<F: FnMut(usize, &[u8]) -> Result<()>> Inspect for F {}

/// A workload's view of its queues.
pub trait WorkQueues {
    fn now(&self) -> Instant;
    /// Registers slots that the peer cannot reach.
    fn add_slots(&mut self, count: u32, length: u32) -> Result<Slots>;
    fn read(&mut self, span: Span, inspect: impl Inspect) -> Result<()>;
    /// Returns the last byte of a span in host memory that the peer may write.
    fn last_byte(&self, span: Span) -> u8;
    /// Sets the last byte of a span in host memory that a prepared request sends. Call it only
    /// between two posts of that request.
    fn set_last_byte(&mut self, span: Span, byte: u8);
    fn write(&mut self, span: Span, edit: impl FnOnce(&mut [u8])) -> Result<()>;
    /// Posts a list of requests, of which only the last has a completion.
    fn send(&mut self, qp: usize, list: impl Iterator<Item = SendRequest>) -> Result<()>;
    /// Builds a request once, for up to `longest` of its kind in each later post. Its memory is the
    /// device's from now on.
    fn prepare(&mut self, qp: usize, request: SendRequest, longest: usize) -> Result<()>;
    fn send_prepared(&mut self, qp: usize) -> Result<()>;
    /// Posts a list of `count` prepared requests with this `tag`. If they have immediate data,
    /// `immediate` gives it, from a request's position and whether it is the last.
    fn send_prepared_list(
        &mut self,
        qp: usize,
        count: usize,
        tag: u32,
        immediate: impl Fn(usize, bool) -> u32,
    ) -> Result<()>;
    /// Posts a receive to `qp`, or to the queue that it shares.
    fn receive(&mut self, qp: usize, span: Span) -> Result<()>;
    /// Posts receives into the first slot, which is the device's from now on.
    fn receive_unread(&mut self, qp: usize, count: u32) -> Result<()>;
}

/// The driver's view of the queues.
pub trait Poller: WorkQueues {
    /// Polls briefly for completions, and returns how many there are.
    fn poll(&mut self) -> Result<usize> {
        self.poll_until(|_| false)
    }
    /// Polls as `poll` does, but stops as soon as `news` returns true.
    fn poll_until(&mut self, news: impl Fn(&Self) -> bool) -> Result<usize>;
    /// Takes one of the polled completions, and ends the loans of its request.
    fn completion(&mut self, position: usize) -> Result<Completion>;
    /// Sleeps until the queues or `also` have an event. Without a channel, it returns at once.
    fn sleep(&mut self, longest: Duration, also: Option<RawFd>) -> Result<Woken>;
    fn has_failed(&mut self) -> bool;
    /// Returns the next PSN that each QP expects and sends, as far as the device reports them.
    fn sequence_numbers(&self) -> Vec<u32> {
        Vec::new()
    }
    /// Returns only the PSNs that the QPs expect.
    fn expected_psns(&self) -> Vec<u32> {
        self.sequence_numbers().into_iter().step_by(2).collect()
    }
}

pub enum Woken {
    NeverSlept,
    ByCompletion,
    Otherwise,
}
