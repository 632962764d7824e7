//! Counting payload. The port's counters are shared, so they get it only now and then.

use crate::fabric::{Counter, Counters, Header};

/// Bytes and packets, received and sent.
#[derive(Default)]
pub struct Traffic([[u64; 2]; 2]);

impl Traffic {
    #[inline(always)]
    pub fn count(&mut self, header: &Header, sent: bool) {
        // What a request asks for goes the other way.
        let [bytes, packets] = &mut self.0[usize::from(sent != header.has(Header::ASKS))];
        let (data, mtu) = (header.data_bytes() as u64, header.kind >> 4);
        *bytes += data;
        *packets += 1 + if mtu == 0 { 0 } else { data.saturating_sub(1) >> (7 + mtu) };
    }

    pub fn publish(&mut self, counters: &Counters) {
        use Counter::*;
        let amounts = std::mem::take(&mut self.0).into_iter().flatten();
        for (counter, amount) in
            [ReceivedBytes, ReceivedPackets, SentBytes, SentPackets].into_iter().zip(amounts)
        {
            counters.add(counter, amount);
        }
    }
}
