//! Counting traffic. The port's counters are shared between processes, so they are updated only now
//! and then.

use crate::fabric::{Counter, Counters, Header};

#[derive(Default)]
struct Totals {
    bytes: u64,
    packets: u64,
}

/// The traffic that has not yet been added to the port's counters.
#[derive(Default)]
pub struct Traffic {
    received: Totals,
    sent: Totals,
}

impl Traffic {
    #[inline(always)]
    pub fn count(&mut self, header: &Header, sent: bool) {
        // The data of a read or an atomic travels in the opposite direction to its request.
        let outgoing = sent != header.has(Header::NEEDS_RESPONSE);
        let totals = if outgoing { &mut self.sent } else { &mut self.received };
        let data = header.data_bytes() as u64;
        let mtu = header.kind >> 4;
        totals.bytes += data;
        totals.packets += 1 + if mtu == 0 { 0 } else { data.saturating_sub(1) >> (7 + mtu) };
    }

    pub fn publish(&mut self, counters: &Counters) {
        let Self { received, sent } = std::mem::take(self);
        counters.add(Counter::ReceivedBytes, received.bytes);
        counters.add(Counter::ReceivedPackets, received.packets);
        counters.add(Counter::SentBytes, sent.bytes);
        counters.add(Counter::SentPackets, sent.packets);
    }
}
