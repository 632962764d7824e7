//! What a run needs of the world. Tests supply one of their own, in virtual time.

use crate::diagnosis::Result;
use crate::peer::Message;
use crate::settings::Settings;
use crate::verbs::{Completion, SendRequest, Slots, Span};
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

/// A workload's view of its queues.
pub trait Link {
    fn now(&self) -> Instant;
    /// Registers `count` more places of `length` bytes.
    fn add_slots(&mut self, count: u32, length: u32) -> Result<Slots>;
    /// Shows `span` to `look`, in one or more parts, each with its offset.
    fn read(&mut self, span: Span, look: impl FnMut(usize, &[u8]) -> Result<()>) -> Result<()>;
    fn write(&mut self, span: Span, edit: impl FnOnce(&mut [u8])) -> Result<()>;
    /// Posts a list, of which only the last completes.
    fn send(&mut self, qp: usize, list: impl IntoIterator<Item = SendRequest>) -> Result<()>;
    /// Builds the request that `send_prepared` repeats. Its memory is the device's from now on.
    fn prepare(&mut self, qp: usize, request: SendRequest) -> Result<()>;
    fn send_prepared(&mut self, qp: usize) -> Result<()>;
    fn receive(&mut self, span: Span) -> Result<()>;
    /// Posts receives into the first slot, which is the device's from now on.
    fn receive_unread(&mut self, count: u32) -> Result<()>;
}

/// The driver's view of them.
pub trait Device: Link {
    /// Looks for completions, for a moment. Returns whether there are any.
    fn poll(&mut self) -> Result<bool>;
    fn next_completion(&mut self) -> Result<Option<Completion>>;
    /// Sleeps, if the queues have a channel, until they or `also` have something to say.
    fn sleep(&mut self, longest: Duration, also: Option<RawFd>) -> Result<Woken>;
    fn has_failed(&mut self) -> bool;
}

pub enum Woken {
    NeverSlept,
    ByCompletion,
    Otherwise,
}

/// The driver's view of the control channel.
pub trait Peer {
    fn tell(&mut self, message: &Message);
    /// The next message, if it comes within `longest`. The peer's failure is an error.
    fn hear(&mut self, longest: Duration) -> Result<Option<Message>>;
    fn asks_to_stop(&self) -> bool;
    fn descriptor(&self) -> Option<RawFd>;
}

/// The slot that every link starts with: room for a received message and its header.
pub fn first_slot(settings: &Settings) -> Slots {
    Slots { region: 0, count: 1, length: settings.slot_length() }
}

pub fn first_payload(settings: &Settings) -> Span {
    first_slot(settings).span(0).after(settings.service().header_bytes())
}
