//! The QPs of a probe. A probe is made of datagrams whatever the run's transport was, because each
//! datagram passes or not by itself, with no acknowledgement and no retransmission.

use crate::causes::probes::{Arrivals, COPIES, SIZES, sizes};
use crate::diagnosis::{End, Result};
use crate::endpoint::{self, LocalPort};
use crate::os;
use crate::peer::{Deadline, Record};
use crate::settings::{LocalOptions, Op, Settings, Transport, Tuning};
use crate::verbs::{
    Adapter, Completion, Destination, Operation, Poller, Queues, Rights, SendRequest, Shape, Span,
    WorkQueues,
};
use std::ops::Range;
use std::time::Duration;

/// How long to wait for datagrams after the peer has said that it has sent them all.
const STRAGGLERS: Duration = Duration::from_millis(200);
const DATAGRAMS: u32 = SIZES.len() as u32 * COPIES as u32;

pub struct Prober {
    receiver: Queues,
    /// Each size has a QP, since Soft-RoCE fails a QP whose packet its own interface drops.
    senders: Queues,
    port: LocalPort,
    settings: Settings,
    /// Each of our datagrams carries this random number, so only their receiver can know it.
    pub own_number: u32,
    /// The number in the peer's datagrams, once one has come.
    pub peer_number: Option<u32>,
    seen: [[bool; COPIES as usize]; SIZES.len()],
}

impl Prober {
    /// Its packets have the same class and partition as those of the `run`.
    pub fn open(adapter: &Adapter, end: &End, run: &Settings, largest: u32) -> Result<Self> {
        let settings = Settings {
            transport: Transport::Ud,
            size: largest,
            qps: 1,
            // This leaves room for duplicates.
            rx_depth: 2 * DATAGRAMS,
            events: adapter.has_completion_events(),
            tuning: Tuning::default(),
            ..run.without_features()
        };
        let local = LocalOptions::default().at(end);
        let shape = Shape {
            send_depth: DATAGRAMS,
            spare_sends: 0,
            immediates: true,
            cq_entries: settings.rx_depth + DATAGRAMS,
            inline_wish: 0,
            ..endpoint::queue_shape(Op::Send, end.port, &settings)
        };
        let create = |qps| {
            let regions = endpoint::create_regions(adapter, &local, &settings, Rights::NONE)?;
            endpoint::create_queues(regions, Shape { qps, ..shape }, settings.transport)
        };
        let mut receiver = create(1)?;
        if shape.events {
            receiver.cq().arm()?;
        }
        receiver.receive_unread(0, settings.rx_depth)?;
        Ok(Self {
            receiver,
            senders: create(sizes(largest).len())?,
            port: LocalPort::open(adapter, &local, &settings)?,
            settings,
            own_number: u32::from_ne_bytes(os::random_bytes()) >> 8,
            peer_number: None,
            seen: Default::default(),
        })
    }

    /// How many of `SIZES` it sends.
    pub fn size_count(&self) -> usize {
        sizes(self.settings.size).len()
    }

    pub fn record(&self) -> Record {
        self.port.record(self.receiver.qp_numbers().next().unwrap_or_default(), 0)
    }

    pub fn connect(&mut self, remote: Record) -> Result<()> {
        let to = Destination::new(self.settings, self.port.source(), 0, remote);
        self.receiver.connect(0, &to)?;
        for index in 0..self.size_count() {
            self.senders.connect(index, &to)?;
        }
        Ok(())
    }

    /// Sends the sizes with these `indexes`. They take turns, so that a burst of losses falls on
    /// all of them alike.
    pub fn send(&mut self, indexes: Range<usize>) -> Result<()> {
        for copy in 0..COPIES {
            for index in indexes.clone() {
                let span = Span::first_payload(&self.settings).first(SIZES[index]);
                let immediate = Some(self.own_number << 8 | (index as u32) << 4 | u32::from(copy));
                let request = SendRequest { tag: 0, span, operation: Operation::Send, immediate };
                self.senders.send(index, std::iter::once(request))?;
            }
        }
        Ok(())
    }

    /// Receives until every datagram of the first `sizes` has come, or the rest must be lost.
    pub fn receive(&mut self, sizes: usize) -> Result<()> {
        let deadline = Deadline::after(Some(STRAGGLERS));
        loop {
            let is_late = deadline.has_passed();
            let polled = self.receiver.poll()?;
            for position in 0..polled {
                if let Completion::Received(arrival) = self.receiver.completion(position)? {
                    self.count(arrival.number()?);
                }
            }
            let has_all = self.seen[..sizes].as_flattened().iter().all(|&seen| seen);
            if has_all || is_late && polled == 0 {
                return Ok(());
            }
            if polled == 0 {
                self.receiver.sleep(deadline.left().unwrap_or_default(), None)?;
            }
        }
    }

    fn count(&mut self, immediate: u32) {
        let number = immediate >> 8;
        // Where two hosts have one address, our own datagrams come back.
        if number == self.own_number {
            return;
        }
        self.peer_number = Some(number);
        let size = (immediate >> 4 & 0xf) as usize;
        let copy = (immediate & 0xf) as usize;
        if let Some(seen) = self.seen.get_mut(size).and_then(|copies| copies.get_mut(copy)) {
            *seen = true;
        }
    }

    pub fn arrivals(&self) -> Arrivals {
        Arrivals(self.seen.map(|copies| copies.iter().filter(|&&seen| seen).count() as u8))
    }
}
