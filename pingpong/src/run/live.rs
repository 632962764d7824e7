//! The real world, as a run sees it.

use super::link::{Device, Link, Peer, Woken};
use crate::diagnosis::Result;
use crate::endpoint;
use crate::os;
use crate::peer::{Control, Deadline, Message};
use crate::verbs::{Completion, Queues, SendRequest, Slots, Span};
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

/// Empty polls between two readings of the clock.
const POLLS_PER_CLOCK: u32 = 256;

impl Link for Queues {
    #[inline]
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn add_slots(&mut self, count: u32, length: u32) -> Result<Slots> {
        endpoint::add_slots(self, count, length)
    }

    fn read(&mut self, span: Span, look: impl FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
        Queues::read(self, span, look)
    }

    fn write(&mut self, span: Span, edit: impl FnOnce(&mut [u8])) -> Result<()> {
        Ok(Queues::write(self, span, edit)?)
    }

    #[inline]
    fn send(&mut self, qp: usize, list: impl IntoIterator<Item = SendRequest>) -> Result<()> {
        Ok(Queues::send(self, qp, list)?)
    }

    fn prepare(&mut self, qp: usize, request: SendRequest) -> Result<()> {
        Ok(Queues::prepare(self, qp, request)?)
    }

    #[inline(always)]
    fn send_prepared(&mut self, qp: usize) -> Result<()> {
        Ok(Queues::send_prepared(self, qp)?)
    }

    fn receive(&mut self, span: Span) -> Result<()> {
        Ok(Queues::receive(self, 0, span)?)
    }

    fn receive_unread(&mut self, count: u32) -> Result<()> {
        Ok(Queues::receive_unread(self, 0, count)?)
    }
}

impl Device for Queues {
    #[inline(always)]
    fn poll(&mut self) -> Result<bool> {
        let mut polls_left = POLLS_PER_CLOCK;
        while Queues::poll(self)? == 0 {
            polls_left -= 1;
            if polls_left == 0 || self.channel_fd().is_some() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    #[inline(always)]
    fn next_completion(&mut self) -> Result<Option<Completion>> {
        Queues::next_completion(self)
    }

    fn sleep(&mut self, longest: Duration, also: Option<RawFd>) -> Result<Woken> {
        let Some(channel) = self.channel_fd() else { return Ok(Woken::NeverSlept) };
        let watched = [channel, self.regions().adapter().async_fd(), also.unwrap_or(-1)];
        if !os::readable(watched, Some(longest))[0] {
            return Ok(Woken::Otherwise);
        }
        self.cq().rearm()?;
        Ok(Woken::ByCompletion)
    }

    fn has_failed(&mut self) -> bool {
        self.events().iter().any(|event| event.is_fatal())
    }
}

impl Peer for Control {
    fn tell(&mut self, message: &Message) {
        self.send(message);
    }

    fn hear(&mut self, longest: Duration) -> Result<Option<Message>> {
        self.receive(&Deadline::after(Some(longest)))
    }

    fn asks_to_stop(&self) -> bool {
        self.stop_requested
    }

    fn descriptor(&self) -> Option<RawFd> {
        Some(self.fd())
    }
}
