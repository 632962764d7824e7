//! What faulty cables do to each packet. The sender works this out for the cables of both ports.

use super::Nic;
use super::faults::Transit;
use crate::address::PortId;
use crate::cable::Cable;
use crate::fabric::{Counter, Counters, FRAGMENT_BYTES, Node};
use crate::port::SRD_PACKET;
use crate::sys;
use pingpong_adapters::{MAX_DEVICES, MAX_HOSTS};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The time from a lost packet to the NAK that the next packet causes, without the cables' delay.
const GAP_NANOS: u64 = 10_000;

static FROM_PORTS: Timetable = Timetable::new();
static TO_PORTS: Timetable = Timetable::new();

/// When each port's cable will have carried all the packets that this process has scheduled on it,
/// in one direction.
struct Timetable([[AtomicU64; MAX_DEVICES as usize]; MAX_HOSTS as usize]);

impl Timetable {
    const fn new() -> Self {
        Self([const { [const { AtomicU64::new(0) }; MAX_DEVICES as usize] }; MAX_HOSTS as usize])
    }

    /// Returns when a packet that is `ready` at that time can start.
    fn reserve(&self, port: PortId, cable: Cable, ready: u64, length: usize) -> u64 {
        if !cable.bits_per_s.is_finite() {
            return ready;
        }
        let free = &self.0[usize::from(port.host)][usize::from(port.device)];
        let after = |free: u64| Some(free.max(ready) + cable.nanos_for(length));
        free.fetch_update(Relaxed, Relaxed, after).map_or(ready, |free| free.max(ready))
    }
}

/// The cables of a packet's sender and receiver.
struct Cables {
    near_port: PortId,
    far_port: PortId,
    near: Cable,
    far: Cable,
    /// The effect of the whole path.
    combined: Cable,
}

impl Cables {
    fn between(own: &Node, peer: &Node, now: u64) -> Self {
        let [near, far] = [own, peer].map(|node| {
            let has_gpu_memory = node.doorbell.dmabufs.load(Relaxed) > 0;
            let cable = Cable::at(now, node.port, &node.faults);
            if has_gpu_memory { cable.to_a_gpu() } else { cable }
        });
        let combined = match (own.port == peer.port, own.faults.is_empty()) {
            // Two processes on one port share a cable, and either may have been given its faults.
            (true, true) => far,
            (true, false) => near,
            (false, _) if own.port.is_internal() => Cable { down: true, ..near },
            (false, _) => near.then(far),
        };
        Self { near_port: own.port, far_port: peer.port, near, far, combined }
    }

    fn port_with_least_mtu(&self) -> PortId {
        if self.near.mtu == self.combined.mtu { self.near_port } else { self.far_port }
    }

    /// Picks the port whose cable lost a packet, in proportion to the two loss rates. `draw` is a
    /// random number from 0 up to 1.
    fn port_of_loss(&self, draw: f64) -> PortId {
        let is_near = draw * (self.near.loss + self.far.loss) < self.near.loss;
        if is_near { self.near_port } else { self.far_port }
    }
}

fn count_error(fabric: &str, port: PortId, counter: Counter) {
    if let Ok(counters) = Counters::of(fabric, port) {
        counters.add(counter, 1);
    }
}

impl Nic {
    /// Returns what happens to the QP's next packet, or `None` until that packet is due.
    #[cold]
    pub(super) fn next_transit(&mut self, index: usize, link: usize) -> Option<Transit> {
        if self.qps[index].sends.transit.is_none() {
            let now = sys::now();
            let (transit, due) = sys::without_cancelling(|| self.schedule_packet(index, link, now));
            let sends = &mut self.qps[index].sends;
            sends.transit = Some(transit);
            if due > now {
                sends.paused_until = Some(due);
                self.set_timer(index);
                return None;
            }
        }
        self.qps[index].sends.transit
    }

    /// Decides what happens to the QP's next packet, and returns that with the time when it is due.
    fn schedule_packet(&mut self, index: usize, link: usize, now: u64) -> (Transit, u64) {
        let qp = &mut self.qps[index];
        let link = &self.links[link];
        let cables = Cables::between(&self.node, &link.peer, now);
        let Cables { near, far, combined, .. } = cables;
        // No datagram is longer than a packet of SRD.
        let mtu = if qp.is_datagram() { SRD_PACKET as usize } else { 128 << qp.attr.path_mtu };
        let reliable = qp.is_reliable();
        let sends = &mut qp.sends;
        if !std::mem::replace(&mut sends.records_post_times, true) {
            for send in &mut sends.queue {
                send.posted = now;
            }
        }
        let more_queued = sends.cursor + 1 < sends.queue.len();
        let send = &mut sends.queue[sends.cursor];
        let left = (send.length - sends.offset) as usize;
        // Loss applies to single packets, so on a lossy path a fragment is at most one packet.
        let length = left.min(FRAGMENT_BYTES).min(if combined.loss > 0.0 { mtu } else { left });
        let fabric = &self.settings.fabric;
        if combined.down {
            return (Transit::Lost, now);
        }
        if length.min(mtu) > combined.mtu as usize {
            count_error(fabric, cables.port_with_least_mtu(), Counter::Discards);
            return (Transit::Lost, now);
        }
        let transit = if self.faults.draw() >= combined.loss {
            if sends.offset == 0 && send.flip.is_none() {
                send.flip = self.faults.corruption(combined.corrupt, send.length);
            }
            Transit::Arrives(length)
        } else {
            count_error(fabric, cables.port_of_loss(self.faults.draw()), Counter::ReceiveErrors);
            self.faults.lost += 1;
            if reliable && (length < left || more_queued) && self.faults.draw() >= combined.loss {
                count_error(fabric, link.peer.port, Counter::OutOfSequence);
                Transit::LostWithNak(GAP_NANOS + 2 * combined.delay_nanos)
            } else {
                Transit::Lost
            }
        };
        // Each cable carries one packet at a time.
        send.posted = send.posted.min(now);
        let start = FROM_PORTS.reserve(cables.near_port, near, send.posted, length);
        let start = TO_PORTS.reserve(cables.far_port, far, start, length);
        let trips = if send.awaits_response() { 2 } else { 1 };
        (transit, start + combined.nanos_for(length) + trips * combined.delay_nanos)
    }
}
