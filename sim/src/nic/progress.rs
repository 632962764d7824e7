//! Making progress: handling the packets and acknowledgements that arrive on the links.

use super::{Armed, Nic};
use crate::fabric::{Counter, Header, Link, NodeId, PacketStatus, Urgency};
use crate::{Result, sys};

/// How many packets are taken from one link before the next link has its turn and the program gets
/// its completions.
const BURST: usize = 32;
/// After this many empty polls, another process may be waiting for this core.
const POLLS_PER_YIELD: u32 = 512;
const POLLS_PER_NUDGE: u32 = 64;
/// An idle poll checks the links this many times. Returning to the program and taking the lock
/// again costs as much as many checks, and a packet that arrives meanwhile would wait.
const CHECKS_PER_POLL: usize = 24;

impl Nic {
    /// Does one step for a program that polls `cq`. Returns whether the caller should yield the
    /// core.
    #[inline]
    pub fn poll(&mut self, cq: usize) -> bool {
        // A program that has asked for an event is about to sleep.
        if self.empty_polls > 0 && self.cqs[cq].armed == Armed::No {
            self.watch_links();
        }
        let moved = self.step(false);
        self.empty_polls = if moved { 0 } else { self.empty_polls.wrapping_add(1) };
        if self.empty_polls % POLLS_PER_NUDGE == POLLS_PER_NUDGE - 1 {
            self.nudge_siblings();
        }
        self.empty_polls % POLLS_PER_YIELD == POLLS_PER_YIELD - 1
    }

    /// Spins for a moment, or until a link has news.
    #[inline]
    pub fn watch_links(&self) {
        // Pausing leaves a shared core to its other thread, and the slot's cache lines to their
        // writer.
        for link in self.links.iter().cycle().take(CHECKS_PER_POLL) {
            if link.has_input() {
                break;
            }
            std::hint::spin_loop();
        }
    }

    /// Wakes the other open devices of this process that have our packets to read. A thread that
    /// has both ends of a connection may be polling only this end.
    #[cold]
    fn nudge_siblings(&self) {
        for link in &self.links {
            if link.in_flight() > 0 && link.peer.is_sibling_of(&self.node) {
                link.peer.doorbell.nudge();
            }
        }
    }

    /// Does what hardware would have done by now. Returns whether work remains, which is always so
    /// if a peer never pauses.
    pub fn catch_up(&mut self) -> bool {
        (0..16).all(|_| self.step(true))
    }

    /// Whether a read, an atomic or several writes have arrived since the last call, so that more
    /// are likely.
    pub fn expects_more(&mut self) -> bool {
        std::mem::take(&mut self.one_sided) > 1
    }

    /// Returns whether anything moved.
    #[inline(always)]
    fn step(&mut self, hurry: bool) -> bool {
        if self.node.doorbell.has_new_peers() {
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
            let status = self.place(link, header);
            self.links[link].consume(status);
            self.traffic.count(&header, false);
            if let PacketStatus::NotReady(_) = status {
                self.counters.add(Counter::OutOfBuffer, 1);
            }
            // The rest of a long write waits for this room, and its sender may not be polling.
            if !header.has(Header::LAST) {
                urgency = urgency.max(header.urgency());
                self.links[link].confirm();
            }
            let weight =
                u8::from(header.is_one_sided()) + u8::from(header.has(Header::NEEDS_RESPONSE));
            self.one_sided = self.one_sided.saturating_add(weight);
        }
        self.links[link].confirm();
        self.links[link].peer.doorbell.ring_if_wanted(urgency);
    }

    /// Handles the packets that the peer has acknowledged. Returns whether there were any.
    #[inline(always)]
    fn retire_packets(&mut self, link: usize) -> bool {
        let mut any = false;
        while let Some((packet, status)) = self.links[link].retire() {
            if packet.response.is_some() && status == PacketStatus::Accepted {
                self.take_response(link, &packet);
            }
            self.handle_status(packet, status);
            any = true;
        }
        if !any {
            return false;
        }
        while let Some(qp) = self.links[link].blocked.pop_front() {
            self.unblock(qp);
            if self.links[link].blocked.back() == Some(&qp) {
                break;
            }
        }
        true
    }

    #[inline]
    pub(super) fn link_to(&mut self, peer: NodeId) -> Result<usize> {
        match self.links.iter().position(|link| link.peer.id == peer) {
            Some(link) => Ok(link),
            None => self.open_link(peer),
        }
    }

    #[cold]
    fn open_link(&mut self, peer: NodeId) -> Result<usize> {
        self.links.push(sys::without_cancelling(|| Link::open(&self.node, peer))?);
        Ok(self.links.len() - 1)
    }

    /// Drops the links to dead peers, and then opens the links of new peers, which may have reused
    /// the ids of the dead.
    #[cold]
    pub fn reap_peers(&mut self) {
        self.publish_traffic();
        let mut new_peers = std::mem::take(&mut self.new_peers);
        new_peers.extend(self.node.doorbell.take_new_peers());
        sys::without_cancelling(|| self.drop_dead_links());
        new_peers.retain(|&peer| self.link_to(peer).is_err_and(|errno| errno != libc::ENOENT));
        self.new_peers = new_peers;
    }

    #[cold]
    fn drop_dead_links(&mut self) {
        while let Some(link) = self.links.iter().position(Link::has_ended) {
            // Eight bursts empty a lane, unless something other than a peer is writing to it.
            for _ in 0..8 {
                self.take_packets(link);
            }
            self.links[link].fetch_acknowledgement();
            self.retire_packets(link);
            let mut link = self.links.remove(link);
            for packet in link.sent_packets() {
                self.handle_status(packet, PacketStatus::Ignored);
            }
            for qp in link.blocked.drain(..) {
                self.unblock(qp);
            }
        }
    }

    /// A device without QPs keeps only its newest link. Otherwise a program that meets one peer
    /// after another would hold memory for each, and poll them all.
    pub(super) fn close_old_links(&mut self) {
        let Some(newest) = self.links.pop() else { return };
        self.links.retain(|link| !link.close_if_idle());
        self.links.push(newest);
    }

    /// Whether a program may be asleep until a completion comes.
    pub fn has_sleepers(&self) -> bool {
        self.cqs.iter().any(|(_, cq)| cq.armed != Armed::No && cq.channel.is_some())
    }

    /// Whether something must happen even if no peer ever rings again.
    #[inline]
    pub fn is_waiting(&self) -> bool {
        !self.timed.is_empty()
            || !self.new_peers.is_empty()
            || self.links.iter().any(|link| link.in_flight() > 0)
    }

    pub fn next_timer(&self) -> Option<u64> {
        self.timed.iter().filter_map(|&index| self.qps[index].sends.next_timer()).min()
    }
}
