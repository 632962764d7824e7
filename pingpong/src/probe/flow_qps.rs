//! The QPs with which one side probes several flows. They are unreliable, so each packet passes or
//! not by itself.

use crate::causes::flows::{FlowArrivals, FlowRange};
use crate::causes::probes::{Arrivals, COPIES, SIZES, sizes};
use crate::diagnosis::{End, Result};
use crate::endpoint::{self, LocalPort};
use crate::os;
use crate::peer::{Deadline, Record};
use crate::run::QpIndex;
use crate::settings::{LocalOptions, Op, Settings, Tuning};
use crate::verbs::{
    Adapter, Completion, Destination, Operation, Poller, Queues, Rights, SendRequest, Shape, Span,
    WorkQueues,
};
use std::thread;
use std::time::Duration;

/// After each burst, a side waits this long for the peer's.
pub const BURST_TIME: Duration = Duration::from_millis(20);
/// The last packets are lost if none has come for this long.
const STRAGGLERS: Duration = Duration::from_millis(200);
/// A flow's queues have room for the bursts of every size.
const DEPTH: u32 = SIZES.len() as u32 * COPIES as u32;
/// The lowest byte of a packet's immediate data is the index of its size, or this.
const EXTRA: u32 = SIZES.len() as u32;

#[derive(Clone, Copy)]
pub struct Burst {
    flow: usize,
    /// The index of the packets' size, or `None` for extra packets.
    size: Option<usize>,
}

pub struct FlowQps {
    receivers: Queues,
    /// These are apart, since Soft-RoCE fails a QP whose packet its own interface drops.
    senders: Queues,
    bursts_in_flight: usize,
    /// How many extra packets of each flow had come by the end of its last burst.
    extra_seen: Vec<u32>,
    receiver_index: QpIndex,
    port: LocalPort,
    settings: Settings,
    flows: FlowRange,
    pub arrived: Vec<FlowArrivals>,
    /// Each of our packets carries this random number, so only their receiver can know it.
    pub own_number: u32,
    /// The number in the peer's packets, once one has come.
    pub peer_number: Option<u32>,
}

impl FlowQps {
    /// `run` has the transport, the class and the partition, and its `size` is the largest to send.
    pub fn open(adapter: &Adapter, end: &End, run: &Settings, flows: FlowRange) -> Result<Self> {
        let settings = Settings {
            qps: 1,
            rx_depth: DEPTH,
            events: adapter.has_completion_events(),
            tuning: Tuning::default(),
            ..run.without_features()
        };
        let local = LocalOptions::default().at(end);
        let shape = Shape {
            qps: flows.count.into(),
            send_depth: DEPTH,
            spare_sends: 0,
            immediates: true,
            cq_entries: DEPTH * u32::from(flows.count),
            inline_wish: 0,
            ..endpoint::queue_shape(Op::Send, end.port, &settings)
        };
        let create = |shape| {
            let regions = endpoint::create_regions(adapter, &local, &settings, Rights::NONE)?;
            endpoint::create_queues(regions, shape, settings.transport)
        };
        let mut receivers = create(Shape { send_depth: 1, ..shape })?;
        if shape.events {
            receivers.cq().arm()?;
        }
        for flow in 0..shape.qps {
            receivers.receive_unread(flow, DEPTH)?;
        }
        Ok(Self {
            receiver_index: QpIndex::new(receivers.completion_numbers()),
            receivers,
            senders: create(Shape { receive_depth: 1, events: false, ..shape })?,
            bursts_in_flight: 0,
            extra_seen: vec![0; shape.qps],
            port: LocalPort::open(adapter, &local, &settings)?,
            settings,
            flows,
            arrived: vec![FlowArrivals::default(); shape.qps],
            own_number: u32::from_ne_bytes(os::random_bytes()) >> 8,
            peer_number: None,
        })
    }

    /// The receivers' records come first.
    pub fn records(&self) -> Vec<Record> {
        let numbers = self.receivers.qp_numbers().chain(self.senders.qp_numbers());
        numbers.map(|number| self.port.record(number, 0)).collect()
    }

    /// `remote` are the peer's records, as many as ours.
    pub fn connect(&mut self, remote: &[Record], deadline: &Deadline) -> Result<()> {
        let (receivers, senders) = remote.split_at(self.arrived.len());
        for (flow, label) in self.flows.labels().enumerate() {
            if deadline.has_passed() {
                return Err(deadline.error());
            }
            let flow_label = if label == 0 { self.settings.flow_label } else { label.into() };
            let settings = Settings { flow_label, ..self.settings };
            let to = |remote| Destination::new(settings, self.port.source(), 0, remote);
            self.senders.connect(flow, &to(receivers[flow]))?;
            self.receivers.connect(flow, &to(senders[flow]))?;
        }
        Ok(())
    }

    /// Returns a burst of each size for each flow, from the smallest size up, and then the bursts of
    /// that many `extra` packets.
    pub fn bursts(&self, extra: u32) -> Vec<Burst> {
        let flows = 0..self.arrived.len();
        let mut bursts = Vec::new();
        for size in 0..sizes(self.settings.size).len() {
            bursts.extend(flows.clone().map(|flow| Burst { flow, size: Some(size) }));
        }
        for _ in 0..extra / u32::from(COPIES) {
            bursts.extend(flows.clone().map(|flow| Burst { flow, size: None }));
        }
        bursts
    }

    /// Sends the burst, and waits briefly for the peer's.
    pub fn exchange(&mut self, Burst { flow, size }: Burst) -> Result<()> {
        let all = sizes(self.settings.size);
        let index = size.map_or(EXTRA, |size| size as u32);
        self.send_burst(flow, all[size.unwrap_or(all.len() - 1)], index, COPIES)?;
        let extra_before = self.extra_seen[flow];
        let is_done = |arrived: &[FlowArrivals]| {
            let FlowArrivals { sizes: Arrivals(counts), extra } = arrived[flow];
            // A flow that has lost all of the previous size is not worth waiting for.
            let is_blocked =
                size.unwrap_or(all.len()).checked_sub(1).is_some_and(|last| counts[last] == 0);
            is_blocked
                || size.map_or(extra - extra_before, |size| counts[size].into()) >= COPIES.into()
        };
        self.receive_until(is_done, BURST_TIME)?;
        self.extra_seen[flow] = self.arrived[flow].extra;
        Ok(())
    }

    /// Receives what is still on its way, once the peer has sent everything.
    pub fn receive_rest(&mut self, extra: u32) -> Result<()> {
        let count = sizes(self.settings.size).len();
        let is_whole = |flow: &FlowArrivals| {
            flow.extra >= extra && flow.sizes.0[..count].iter().all(|&copies| copies >= COPIES)
        };
        self.receive_until(|arrived| arrived.iter().all(is_whole), STRAGGLERS)
    }

    /// Sends that many extra packets on each flow.
    pub fn send_extra(&mut self, copies: u8) -> Result<()> {
        for flow in 0..self.arrived.len() {
            self.send_burst(flow, self.settings.size, EXTRA, copies)?;
        }
        Ok(())
    }

    /// Returns how many extra packets of each flow have come since the last call.
    pub fn take_extra(&mut self) -> Result<Vec<u32>> {
        for _ in 0..DEPTH * u32::from(self.flows.count) {
            if self.receive_once()? == 0 {
                break;
            }
        }
        Ok(self.arrived.iter_mut().map(|flow| std::mem::take(&mut flow.extra)).collect())
    }

    /// Returns how many completions there were.
    fn receive_once(&mut self) -> Result<usize> {
        let polled = self.receivers.poll()?;
        for position in 0..polled {
            if let Completion::Received(arrival) = self.receivers.completion(position)? {
                self.count(self.receiver_index.find(arrival.qp_number)?, arrival.number()?)?;
            }
        }
        Ok(polled)
    }

    fn send_burst(&mut self, flow: usize, size: u32, index: u32, copies: u8) -> Result<()> {
        // A send that has failed completes too, and simply does not arrive.
        let deadline = Deadline::after(Some(STRAGGLERS * 5));
        loop {
            self.bursts_in_flight = self.bursts_in_flight.saturating_sub(self.senders.poll()?);
            if self.bursts_in_flight < SIZES.len() || deadline.has_passed() {
                break;
            }
            thread::sleep(BURST_TIME / 20);
        }
        self.bursts_in_flight += 1;
        let span = Span::first_payload(&self.settings).first(size);
        let request = SendRequest {
            tag: 0,
            span,
            operation: Operation::Send,
            immediate: Some(self.own_number << 8 | index),
        };
        self.senders.send(flow, std::iter::repeat_n(request, copies.into()))
    }

    /// Also ends when nothing has come for the time of `patience`.
    fn receive_until(
        &mut self,
        is_done: impl Fn(&[FlowArrivals]) -> bool,
        patience: Duration,
    ) -> Result<()> {
        // A peer that never stops sending must not hold this side for ever.
        let limit = Deadline::after(Some(50 * patience));
        let mut quiet = Deadline::after(Some(patience));
        loop {
            let is_late = quiet.has_passed();
            let polled = self.receive_once()?;
            if polled > 0 {
                quiet = Deadline::after(Some(patience));
            }
            if is_done(&self.arrived) || is_late && polled == 0 || limit.has_passed() {
                return Ok(());
            } else if polled == 0 {
                self.receivers.sleep(quiet.left().unwrap_or_default(), None)?;
            }
        }
    }

    fn count(&mut self, flow: usize, immediate: u32) -> Result<()> {
        // Where two hosts have one address, our own packets come back.
        if immediate >> 8 == self.own_number {
            return Ok(());
        }
        self.peer_number = Some(immediate >> 8);
        let FlowArrivals { sizes, extra } = &mut self.arrived[flow];
        match sizes.0.get_mut(immediate as usize & 0xff) {
            Some(copies) => *copies = copies.saturating_add(1),
            None => *extra = extra.saturating_add(1),
        }
        self.receivers.receive_unread(flow, 1)
    }
}
