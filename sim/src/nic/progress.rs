//! Working through what the links have brought.

use super::{Armed, Nic};
use crate::fabric::{Counter, Header, Link, NodeId, Urgency, Verdict};
use crate::{Result, sys};

/// Packets taken from one link before the next has its turn, and the program its completions.
const BURST: usize = 32;
/// After this many empty polls, another process may be waiting for this core.
const POLLS_PER_YIELD: u32 = 512;
const POLLS_PER_NUDGE: u32 = 64;
/// An idle poll watches the links this many times. Going round through the program and the lock
/// takes as long as many such looks, and a packet that lands meanwhile would wait.
const LOOKS_PER_POLL: usize = 24;

impl Nic {
    /// One step for a program that polls. Returns whether it should let others run.
    #[inline]
    pub fn poll(&mut self) -> bool {
        if self.empty_polls > 0 {
            self.watch_links();
        }
        let moved = self.step(false);
        self.empty_polls = if moved { 0 } else { self.empty_polls.wrapping_add(1) };
        if self.empty_polls % POLLS_PER_NUDGE == POLLS_PER_NUDGE - 1 {
            self.nudge_siblings();
        }
        self.empty_polls % POLLS_PER_YIELD == POLLS_PER_YIELD - 1
    }

    /// For a moment, or until one has news.
    #[inline]
    pub fn watch_links(&self) {
        // Pausing leaves a shared core to its other thread, and the slot's lines to their writer.
        let looks = self.links.iter().cycle().take(LOOKS_PER_POLL);
        looks.take_while(|link| !link.has_news()).for_each(|_| std::hint::spin_loop());
    }

    /// A thread that has both ends of a connection may be polling only this one.
    #[cold]
    fn nudge_siblings(&self) {
        for link in self
            .links
            .iter()
            .filter(|link| link.in_flight() > 0 && link.peer.is_sibling_of(&self.node))
        {
            link.peer.doorbell.nudge();
        }
    }

    /// Does what hardware would have done by now. Returns whether there is still more, which a
    /// peer that never pauses can keep true.
    pub fn catch_up(&mut self) -> bool {
        (0..16).all(|_| self.step(true))
    }

    /// Whether reads, atomics or several writes have come since the last time, so that more are
    /// likely.
    pub fn expects_more(&mut self) -> bool {
        std::mem::take(&mut self.one_sided) > 1
    }

    /// Returns whether anything moved.
    #[inline(always)]
    fn step(&mut self, hurry: bool) -> bool {
        if self.node.doorbell.has_callers() {
            self.reap_peers();
        }
        let mut moved = false;
        // Serving a link may add another, but removes none.
        for link in 0..self.links.len() {
            if self.links[link].has_packet() {
                self.take_packets(link);
                moved = true;
            } else if self.links[link].should_fetch(hurry) {
                self.links[link].fetch_acknowledgement();
                moved |= self.retire_packets(link);
            }
        }
        if !self.timed.is_empty() {
            self.run_timers();
        }
        moved
    }

    #[inline(never)]
    fn take_packets(&mut self, link: usize) {
        let mut urgency = Urgency::Ordinary;
        for _ in 0..BURST {
            let Some(header) = self.links[link].peek() else { break };
            self.links[link].acknowledge(header.consumed);
            self.retire_packets(link);
            let verdict = self.place(link, header);
            self.links[link].consume(verdict);
            self.traffic.count(&header, false);
            if let Verdict::NotReady(_) = verdict {
                self.counters.add(Counter::NoReceive, 1);
            }
            // The rest of a long write waits for this room, and its sender may not be polling
            // either.
            if !header.has(Header::LAST) {
                urgency = urgency.max(header.urgency());
                self.links[link].confirm();
            }
            let weight = u8::from(header.is_one_sided()) + u8::from(header.has(Header::ASKS));
            self.one_sided = self.one_sided.saturating_add(weight);
        }
        self.links[link].confirm();
        self.links[link].peer.doorbell.ring_if_wanted(urgency);
    }

    /// Returns whether there were any.
    #[inline(always)]
    fn retire_packets(&mut self, link: usize) -> bool {
        let mut any = false;
        while let Some((flight, verdict)) = self.links[link].retire() {
            if flight.answer.is_some() && verdict == Verdict::Accepted {
                self.land(link, &flight);
            }
            self.settle(flight, verdict);
            any = true;
        }
        while let Some(qp) = any.then(|| self.links[link].blocked.pop_front()).flatten() {
            self.unblock(qp);
            if self.links[link].blocked.back() == Some(&qp) {
                break;
            }
        }
        any
    }

    #[inline]
    pub(super) fn link_to(&mut self, peer: NodeId) -> Result<usize> {
        self.links
            .iter()
            .position(|link| link.peer.id == peer)
            .map_or_else(|| self.open_link(peer), Ok)
    }

    #[cold]
    fn open_link(&mut self, peer: NodeId) -> Result<usize> {
        self.links.push(sys::without_cancelling(|| Link::open(&self.node, peer))?);
        Ok(self.links.len() - 1)
    }

    /// Drops the links to dead peers, and then opens those of callers, who may have their ids.
    #[cold]
    pub fn reap_peers(&mut self) {
        self.publish_traffic();
        let mut callers = std::mem::take(&mut self.callers);
        callers.extend(self.node.doorbell.take_callers());
        sys::without_cancelling(|| self.bury_dead_peers());
        callers.retain(|&caller| self.link_to(caller).is_err_and(|errno| errno != libc::ENOENT));
        self.callers = callers;
    }

    #[cold]
    fn bury_dead_peers(&mut self) {
        while let Some(link) = self.links.iter().position(|link| !link.peer.is_alive()) {
            // A lane holds no more than this, unless something other than a peer is writing to it.
            (0..8).for_each(|_| self.take_packets(link));
            self.links[link].fetch_acknowledgement();
            self.retire_packets(link);
            let mut link = self.links.swap_remove(link);
            link.flights().for_each(|flight| self.settle(flight, Verdict::Ignored));
            link.blocked.drain(..).for_each(|qp| self.unblock(qp));
        }
    }

    /// Whether a program may be asleep until a completion comes.
    pub fn has_sleepers(&self) -> bool {
        self.cqs.iter().any(|(_, cq)| cq.armed != Armed::No && cq.channel.is_some())
    }

    /// Whether something must happen even if no peer ever rings again.
    #[inline]
    pub fn is_waiting(&self) -> bool {
        !self.timed.is_empty()
            || !self.callers.is_empty()
            || self.links.iter().any(|link| link.in_flight() > 0)
    }

    pub fn next_timer(&self) -> Option<u64> {
        self.timed.iter().filter_map(|&index| self.qps[index].sends.next_timer()).min()
    }
}
