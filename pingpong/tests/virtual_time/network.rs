//! Two ends of a link and their control channel, with no device, socket or clock.
//!
//! This network is stricter than a device. It panics at memory that is touched while on loan, at a
//! send queue that overruns, and at a reliable message that finds no receive.

use fastrand::Rng;
use pingpong_core::diagnosis::Result;
use pingpong_core::peer::{Message, Peer};
use pingpong_core::settings::{Op, Settings};
use pingpong_core::verbs::loans::{Loans, Use};
use pingpong_core::verbs::*;
use std::cell::{RefCell, RefMut};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::os::fd::RawFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// What a side has sent, and what the link made of it.
#[derive(Clone, Default)]
pub struct Sent {
    pub lost: u64,
    pub duplicated: u64,
    /// The lost and the duplicated messages that were not empty.
    pub lost_payloads: u64,
    pub duplicated_payloads: u64,
    /// The first message's immediate data and payload.
    pub first: Option<(Option<u32>, Vec<u8>)>,
}

struct Region {
    slots: Slots,
    bytes: Vec<u8>,
    loans: Loans,
    exposed: bool,
}

type Lent = Vec<(Span, Use)>;

enum Event {
    Packet { qp: usize, request: SendRequest, bytes: Vec<u8> },
    Completion(Completion, Lent),
    Message(Message),
}

#[derive(Default)]
struct Host {
    regions: Vec<Region>,
    /// The receives that are posted to each receive queue.
    receives: BTreeMap<usize, VecDeque<(Span, Lent)>>,
    /// For each QP, its prepared request and the longest list of those.
    prepared: BTreeMap<usize, (SendRequest, usize)>,
    /// For each QP, the lengths of its outstanding lists.
    lists: BTreeMap<usize, VecDeque<usize>>,
    /// For each QP, the times of its last arrival and its last completion.
    latest: BTreeMap<usize, [Instant; 2]>,
    completed: VecDeque<(Completion, Lent)>,
    polled: VecDeque<(Completion, Lent)>,
    inbox: VecDeque<Message>,
    stop_received: bool,
    asleep_until: Option<Instant>,
    sent: Sent,
}

/// A link with a fixed rate, delay and outage, which leaves nothing to chance.
#[derive(Clone, Copy, Debug)]
pub struct Cable {
    pub bytes_per_s: f64,
    pub delay: Duration,
    /// The start and the length of the outage.
    pub outage: (Duration, Duration),
}

pub struct Network {
    pub cable: Option<Cable>,
    started: Instant,
    /// The time until which each direction of the cable is busy.
    busy: [Instant; 2],
    pub now: Instant,
    settings: Settings,
    send_depth: usize,
    /// The chance of each of loss, duplication and reordering, on a transport that does not
    /// retransmit.
    trouble: f64,
    /// A QP that loses every message.
    pub dead_qp: Option<usize>,
    /// Whether a request completes at once, and its memory is read only on arrival, as siw does.
    pub is_lazy: bool,
    /// The payloads that have arrived. If this is set, a payload that arrives again has a wrong
    /// bit.
    pub arrived: Option<BTreeSet<Vec<u8>>>,
    rng: Rng,
    events: BTreeMap<(Instant, u64), (usize, Event)>,
    scheduled: u64,
    hosts: [Host; 2],
}

#[derive(Clone)]
pub struct End(Rc<RefCell<Network>>, usize);

pub fn connect(settings: Settings, send_depth: u32, trouble: f64, seed: u64) -> [End; 2] {
    let now = Instant::now();
    let network = Rc::new(RefCell::new(Network {
        cable: None,
        started: now,
        busy: [now; 2],
        now,
        settings,
        send_depth: send_depth as usize,
        trouble: if settings.caps().reliable { 0.0 } else { trouble },
        dead_qp: None,
        is_lazy: false,
        arrived: None,
        rng: Rng::with_seed(seed),
        events: BTreeMap::new(),
        scheduled: 0,
        hosts: Default::default(),
    }));
    [0, 1].map(|side| {
        let mut end = End(network.clone(), side);
        end.add_slots(1, Slots::first(&settings).length).unwrap();
        end
    })
}

impl Host {
    fn bytes(&mut self, span: Span) -> &mut [u8] {
        let region = &mut self.regions[span.region as usize];
        assert!(span.offset + span.length <= region.slots.length);
        let start = span.slot as usize * region.slots.stride() as usize + span.offset as usize;
        &mut region.bytes[start..][..span.length as usize]
    }

    /// Returns exposed memory. The key is the region's number, and addresses count from its start.
    fn exposed(&mut self, at: RemoteBuffer, length: usize) -> &mut [u8] {
        let region = &mut self.regions[at.key as usize];
        assert!(region.exposed);
        &mut region.bytes[at.address as usize..][..length]
    }

    fn lend(&mut self, span: Span, to: Use) -> Option<(Span, Use)> {
        let loans = &mut self.regions[span.region as usize].loans;
        (span.length > 0 && loans.lend(span.slot, to)).then_some((span, to))
    }
}

impl Network {
    fn schedule(&mut self, at: Instant, side: usize, event: Event) {
        self.scheduled += 1;
        self.events.insert((at, self.scheduled), (side, event));
    }

    fn delay(&mut self) -> Duration {
        self.cable.map_or_else(|| Duration::from_micros(self.rng.u64(1..30)), |cable| cable.delay)
    }

    /// Returns when a message has left `side`, and whether the outage has lost it. RC retransmits
    /// after the outage.
    fn transmit(&mut self, side: usize, bytes: u32) -> (Instant, bool) {
        let Some(Cable { bytes_per_s, outage: (at, length), .. }) = self.cable else {
            return (self.now, false);
        };
        let outage = self.started + at..self.started + at + length;
        let mut start = self.busy[side].max(self.now);
        if outage.contains(&start) && self.settings.caps().reliable {
            start = outage.end;
        }
        self.busy[side] = start + Duration::from_secs_f64(f64::from(bytes) / bytes_per_s);
        (self.busy[side], outage.contains(&start))
    }

    /// Moves on to the next event, or to when one of the `running` sides wakes.
    pub fn advance(&mut self, running: [bool; 2]) {
        let wakes = (0..2).filter(|&side| running[side]);
        let wake = wakes.map(|side| self.hosts[side].asleep_until.unwrap_or(self.now)).min();
        self.now =
            self.events.keys().next().map(|key| key.0).into_iter().chain(wake).min().unwrap();
        while let Some(entry) = self.events.first_entry().filter(|entry| entry.key().0 <= self.now)
        {
            let (side, event) = entry.remove();
            self.hosts[side].asleep_until = None;
            match event {
                Event::Packet { qp, request, .. } if self.is_lazy => {
                    let bytes = self.hosts[1 - side].bytes(request.span).to_vec();
                    self.deliver(side, qp, request, &bytes)
                }
                Event::Packet { qp, request, mut bytes } => {
                    let again = self.arrived.as_mut().is_some_and(|all| !all.insert(bytes.clone()));
                    if let Some(last) = bytes.last_mut() {
                        *last ^= u8::from(again);
                    }
                    self.deliver(side, qp, request, &bytes)
                }
                Event::Completion(entry, lent) => {
                    self.hosts[side].completed.push_back((entry, lent))
                }
                Event::Message(message) => self.hosts[side].inbox.push_back(message),
            }
        }
    }

    fn deliver(&mut self, side: usize, qp: usize, request: SendRequest, bytes: &[u8]) {
        let queue = qp / self.settings.qps as usize;
        let caps = self.settings.caps();
        let [first, second] = &mut self.hosts;
        let (host, sender) = if side == 0 { (first, second) } else { (second, first) };
        match request.operation {
            Operation::Read(from) => {
                sender.bytes(request.span).copy_from_slice(host.exposed(from, bytes.len()));
                return;
            }
            Operation::FetchAdd { at, .. } | Operation::CompareSwap { at, .. } => {
                let word = host.exposed(at, 8);
                sender.bytes(request.span).copy_from_slice(word);
                let found = u64::from_ne_bytes(word.try_into().unwrap());
                let left = match request.operation {
                    Operation::FetchAdd { add, .. } => found.wrapping_add(add),
                    Operation::CompareSwap { compare, swap, .. } if compare == found => swap,
                    _ => found,
                };
                word.copy_from_slice(&left.to_ne_bytes());
                return;
            }
            Operation::Write(to) => host.exposed(to, bytes.len()).copy_from_slice(bytes),
            Operation::Send | Operation::SendToQueue(_) => {}
        }
        let is_send = matches!(request.operation, Operation::Send);
        let immediate = request.immediate;
        if !is_send && immediate.is_none() {
            return;
        }
        let Some((span, lent)) = host.receives.entry(queue).or_default().pop_front() else {
            assert!(!caps.reliable, "the receives ran dry");
            sender.sent.lost_payloads += u64::from(!bytes.is_empty());
            sender.sent.lost += 1;
            return;
        };
        if is_send {
            host.bytes(span.after(caps.header_bytes))[..bytes.len()].copy_from_slice(bytes);
        }
        let qp_number = qp as u32;
        let length = bytes.len() as u32 + caps.header_bytes;
        let arrival =
            Arrival { qp_number, slot: (span.region, span.slot), length, immediate, timestamp: 0 };
        host.completed.push_back((Completion::Received(arrival), lent));
    }
}

impl End {
    pub fn network(&self) -> RefMut<'_, Network> {
        self.0.borrow_mut()
    }

    fn host(&self) -> RefMut<'_, Host> {
        RefMut::map(self.network(), |network| &mut network.hosts[self.1])
    }

    pub fn sent(&self) -> Sent {
        self.host().sent.clone()
    }

    /// Returns whether this side has something to do now. If so, it counts as awake.
    pub fn wakes(&self) -> bool {
        let now = self.now();
        self.host().asleep_until.take_if(|until| *until <= now);
        self.host().asleep_until.is_none()
    }

    pub fn expose(&mut self, slots: Slots, op: Op) {
        let region = &mut self.host().regions[slots.region as usize];
        region.loans.keep(if op == Op::Read { Use::Reading } else { Use::Writing });
        region.exposed = true;
    }

    /// Returns at once, but the side gets no turn for `time`.
    fn sleep_for(&self, time: Duration) {
        self.host().asleep_until = if time.is_zero() { None } else { Some(self.now() + time) };
    }
}

impl WorkQueues for End {
    fn now(&self) -> Instant {
        self.0.borrow().now
    }

    fn add_slots(&mut self, count: u32, length: u32) -> Result<Slots> {
        let regions = &mut self.host().regions;
        let slots = Slots::new(regions.len() as u32, count, length);
        let bytes = vec![0; slots.bytes() as usize];
        regions.push(Region { slots, bytes, loans: Loans::new(count), exposed: false });
        Ok(slots)
    }

    fn read(&mut self, span: Span, mut inspect: impl Inspect) -> Result<()> {
        let mut host = self.host();
        let region = &host.regions[span.region as usize];
        if !region.exposed {
            region.loans.assert_allow(span.slot, Use::Reading);
        }
        inspect(0, host.bytes(span))
    }

    fn last_byte(&self, span: Span) -> u8 {
        *self.host().bytes(span).last().unwrap()
    }

    fn set_last_byte(&mut self, span: Span, byte: u8) {
        assert!(self.host().lists.values().all(|lists| lists.is_empty()), "a send is under way");
        self.host().regions[span.region as usize].loans.assert_allow(span.slot, Use::Reading);
        *self.host().bytes(span).last_mut().unwrap() = byte;
    }

    fn write(&mut self, span: Span, edit: impl FnOnce(&mut [u8])) -> Result<()> {
        self.host().regions[span.region as usize].loans.assert_allow(span.slot, Use::Writing);
        edit(self.host().bytes(span));
        Ok(())
    }

    fn send(&mut self, qp: usize, list: impl Iterator<Item = SendRequest>) -> Result<()> {
        let network = &mut *self.network();
        let side = self.1;
        let list: Vec<_> = list.collect();
        let [mut arrival, mut completion] =
            *network.hosts[side].latest.entry(qp).or_insert([network.now; 2]);
        let mut lent = Vec::new();
        for &request in &list {
            let lost = network.rng.f64() < network.trouble;
            let duplicated = network.rng.f64() < network.trouble;
            let reordered = network.rng.f64() < network.trouble;
            let (left_at, is_cut) = network.transmit(side, request.span.length);
            let lost = lost || is_cut || network.dead_qp == Some(qp);
            arrival = arrival.max(left_at + network.delay());
            let host = &mut network.hosts[side];
            lent.extend(host.lend(request.span, request.local_use()));
            let bytes = host.bytes(request.span).to_vec();
            host.sent.first.get_or_insert((request.immediate, bytes.clone()));
            host.sent.lost += u64::from(lost);
            host.sent.duplicated += u64::from(duplicated && !lost);
            host.sent.lost_payloads += u64::from(lost && !bytes.is_empty());
            host.sent.duplicated_payloads += u64::from(duplicated && !lost && !bytes.is_empty());
            for _ in 0..if lost { 0 } else { 1 + u32::from(duplicated) } {
                let at = arrival + network.delay() * u32::from(reordered);
                network.schedule(at, 1 - side, Event::Packet { qp, request, bytes: bytes.clone() });
            }
        }
        // The completion may well come after the reply.
        completion =
            completion.max(if network.is_lazy { network.now } else { arrival + network.delay() });
        let qp_number = qp as u32;
        let tag = list.last().unwrap().tag;
        network.schedule(
            completion,
            side,
            Event::Completion(Completion::Sent { qp_number, tag }, lent),
        );
        network.hosts[side].latest.insert(qp, [arrival, completion]);
        let lists = network.hosts[side].lists.entry(qp).or_default();
        lists.push_back(list.len());
        assert!(lists.iter().sum::<usize>() <= network.send_depth, "the send queue overran");
        Ok(())
    }

    fn prepare(&mut self, qp: usize, request: SendRequest, longest: usize) -> Result<()> {
        self.host().regions[request.span.region as usize].loans.keep(request.local_use());
        self.host().prepared.insert(qp, (request, longest));
        Ok(())
    }

    fn send_prepared(&mut self, qp: usize) -> Result<()> {
        let (request, _) = self.host().prepared[&qp];
        WorkQueues::send(self, qp, [request].into_iter())
    }

    fn send_prepared_list(
        &mut self,
        qp: usize,
        count: usize,
        tag: u32,
        immediate: impl Fn(usize, bool) -> u32,
    ) -> Result<()> {
        let (like, longest) = self.host().prepared[&qp];
        assert!((1..=longest).contains(&count));
        let request = |position: usize| {
            let immediate = like.immediate.map(|_| immediate(position, position + 1 == count));
            SendRequest { tag, immediate, ..like }
        };
        WorkQueues::send(self, qp, (0..count).map(request))
    }

    fn receive(&mut self, qp: usize, span: Span) -> Result<()> {
        let queue = qp / self.network().settings.qps as usize;
        let lent = self.host().lend(span, Use::Writing).into_iter().collect();
        self.host().receives.entry(queue).or_default().push_back((span, lent));
        Ok(())
    }

    fn receive_unread(&mut self, qp: usize, count: u32) -> Result<()> {
        self.host().regions[0].loans.keep(Use::Writing);
        let span = self.host().regions[0].slots.span(0);
        for _ in 0..count {
            WorkQueues::receive(self, qp, span)?;
        }
        Ok(())
    }
}

impl Poller for End {
    fn poll_until(&mut self, _: impl Fn(&Self) -> bool) -> Result<usize> {
        let host = &mut *self.host();
        host.polled = std::mem::take(&mut host.completed);
        Ok(host.polled.len())
    }

    fn completion(&mut self, _: usize) -> Result<Completion> {
        let host = &mut *self.host();
        let (completion, lent) = host.polled.pop_front().unwrap();
        for (span, from) in lent {
            host.regions[span.region as usize].loans.give_back(span.slot, from);
        }
        if let Completion::Sent { qp_number, .. } = completion {
            host.lists.get_mut(&(qp_number as usize)).unwrap().pop_front();
        }
        Ok(completion)
    }

    fn sleep(&mut self, longest: Duration, _: Option<RawFd>) -> Result<Woken> {
        self.sleep_for(longest);
        Ok(Woken::Otherwise)
    }

    fn has_failed(&mut self) -> bool {
        false
    }
}

/// The control channel loses nothing, but it may overtake the link or lag behind it.
pub struct Channel(pub End, pub Duration);

impl Peer for Channel {
    fn send(&mut self, message: &Message) {
        let at = self.0.now() + self.1;
        let other = 1 - self.0.1;
        self.0.network().schedule(at, other, Event::Message(message.clone()));
    }

    fn receive(&mut self, limit: Option<Duration>) -> Result<Option<Message>> {
        let message = self.0.host().inbox.pop_front();
        self.0.host().stop_received |= message == Some(Message::Stop {});
        match (&message, limit.unwrap()) {
            (Some(_), _) => self.0.sleep_for(Duration::ZERO),
            (None, Duration::ZERO) => {}
            (None, limit) => self.0.sleep_for(limit),
        }
        Ok(message)
    }

    fn asks_to_stop(&self) -> bool {
        self.0.host().stop_received
    }

    fn fd(&self) -> RawFd {
        -1
    }
}
