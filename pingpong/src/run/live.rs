//! The real world, as a run sees it.

use super::link::{Device, Link, Peer, Woken};
use crate::diagnosis::Result;
use crate::endpoint::Endpoint;
use crate::os;
use crate::peer::{Control, Deadline, Message};
use crate::verbs::{Access, Completion, SendRequest, Slots, Span};
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

/// Empty polls between two readings of the clock.
const POLLS_PER_CLOCK: u32 = 256;

impl Link for Endpoint {
    #[inline]
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn add_slots(&mut self, count: u32, length: u32) -> Result<Slots> {
        self.add_slots(count, length, Access::None)
    }

    fn read(&mut self, span: Span, mut look: impl FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
        look(0, self.verbs.read(span)?)
    }

    fn write(&mut self, span: Span, edit: impl FnOnce(&mut [u8])) -> Result<()> {
        Ok(self.verbs.write(span, edit)?)
    }

    fn send(&mut self, qp: usize, list: impl IntoIterator<Item = SendRequest>) -> Result<()> {
        for (position, request) in list.into_iter().enumerate() {
            self.verbs.prepare_send(position, &request);
        }
        self.send_prepared(qp)
    }

    fn prepare(&mut self, _: usize, request: SendRequest) {
        self.verbs.prepare_send(0, &request);
    }

    #[inline]
    fn send_prepared(&mut self, qp: usize) -> Result<()> {
        Ok(self.verbs.post_prepared_sends(qp)?)
    }

    fn receive(&mut self, span: Span) -> Result<()> {
        Ok(self.verbs.post_receive(u64::from(span.slot) << 32 | 1, span)?)
    }

    #[inline]
    fn receive_unread(&mut self, count: u32) -> Result<()> {
        Ok(self.verbs.post_prepared_receives(count)?)
    }
}

impl Device for Endpoint {
    #[inline(always)]
    fn poll(&mut self) -> Result<bool> {
        let mut polls_left = POLLS_PER_CLOCK;
        while self.verbs.poll(&mut self.batch)? == 0 {
            polls_left -= 1;
            if polls_left == 0 || self.verbs.channel_fd().is_some() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    #[inline(always)]
    fn next_completion(&mut self) -> Result<Option<Completion>> {
        self.batch.take()
    }

    fn sleep(&mut self, longest: Duration, also: Option<RawFd>) -> Result<Woken> {
        let Some(channel) = self.verbs.channel_fd() else { return Ok(Woken::NeverSlept) };
        let watched = [channel, self.verbs.context().async_fd(), also.unwrap_or(-1)];
        if !os::readable(watched, Some(longest))[0] {
            return Ok(Woken::Otherwise);
        }
        self.verbs.cq().rearm()?;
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
