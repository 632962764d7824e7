//! What a faulty way does to each packet. The sender works it out for both ports' cables.

use super::Nic;
use super::faults::Crossing;
use crate::cable::Cable;
use crate::fabric::{Counter, Counters, FRAGMENT_BYTES};
use crate::sys;

/// From a lost packet to the answer that the next one provokes, on top of the way's delay.
const GAP_NANOS: u64 = 10_000;

impl Nic {
    /// `None` until the packet is due.
    #[cold]
    pub(super) fn cross(&mut self, index: usize, link: usize) -> Option<Crossing> {
        if self.qps[index].sends.crossing.is_none() {
            let now = sys::now();
            let (crossing, due) = sys::without_cancelling(|| self.book(index, link, now));
            let sends = &mut self.qps[index].sends;
            sends.crossing = Some(crossing);
            if due > now {
                sends.paused_until = Some(due);
                self.set_timer(index);
                return None;
            }
        }
        self.qps[index].sends.crossing
    }

    /// Returns the packet's fate, and its time.
    fn book(&mut self, index: usize, link: usize, now: u64) -> (Crossing, u64) {
        let (qp, link) = (&mut self.qps[index], &mut self.links[link]);
        let [near, far] =
            [&*self.node, &link.peer].map(|node| Cable::at(now, node.port, &node.faults));
        let way = match (self.node.port == link.peer.port, self.node.faults.is_empty()) {
            // Two processes on one port have one cable, whichever was told of its faults.
            (true, true) => far,
            (true, false) => near,
            (false, _) => near.then(far),
        };
        let (mtu, reliable) =
            (if qp.is_datagram() { usize::MAX } else { 128 << qp.attr.path_mtu }, qp.is_reliable());
        let sends = &mut qp.sends;
        if !std::mem::replace(&mut sends.stamped, true) {
            sends.queue.iter_mut().for_each(|send| send.posted = now);
        }
        let (more_queued, send) =
            (sends.cursor + 1 < sends.queue.len(), &mut sends.queue[sends.cursor]);
        let left = (send.length - sends.offset) as usize;
        // Loss strikes packets, so then a fragment is no more than one.
        let length = left.min(FRAGMENT_BYTES).min(if way.loss > 0.0 { mtu } else { left });
        let blame = |near_share: f64, far_share: f64, draw: f64, counter| {
            let port = if draw * (near_share + far_share) < near_share {
                self.node.port
            } else {
                link.peer.port
            };
            Counters::of(&self.settings.fabric, port)
                .inspect(|counters| counters.add(counter, 1))
                .ok()
        };
        if way.down {
            return (Crossing::Vanishes, now);
        } else if length.min(mtu) > way.mtu as usize {
            let own = f64::from(near.mtu == way.mtu);
            blame(own, 1.0 - own, 0.0, Counter::Discards);
            return (Crossing::Vanishes, now);
        }
        let crossing = if self.faults.draw() >= way.loss {
            if sends.offset == 0 && send.flip.is_none() {
                send.flip = self.faults.corruption(way.corrupt, send.length);
            }
            Crossing::Passes(length)
        } else {
            blame(near.loss, far.loss, self.faults.draw(), Counter::Damaged);
            self.faults.lost += 1;
            if reliable && (length < left || more_queued) && self.faults.draw() >= way.loss {
                blame(0.0, 1.0, 0.0, Counter::OutOfSequence);
                Crossing::Missed(GAP_NANOS + 2 * way.delay_nanos)
            } else {
                Crossing::Vanishes
            }
        };
        // Each cable carries one packet at a time.
        send.posted = send.posted.min(now);
        let start = send.posted.max(self.cable_free).max(link.cable_free);
        for (free, cable) in [(&mut self.cable_free, near), (&mut link.cable_free, far)] {
            if cable.bits_per_s.is_finite() {
                *free = start + cable.nanos_for(length);
            }
        }
        let trips = if send.awaits_answer() { 2 } else { 1 };
        (crossing, start + way.nanos_for(length) + trips * way.delay_nanos)
    }
}
