//! One probe, which both sides make in step. It is of datagrams whatever the run was of, because
//! each of those passes or not by itself, with no answer and no retry.

use crate::causes::probes::{Arrivals, COPIES, SIZES, sizes};
use crate::diagnosis::{End, Error, Place, Result};
use crate::endpoint::{self, LocalPort};
use crate::os;
use crate::peer::{Control, Deadline, Message, Peer, Record};
use crate::settings::{Config, Settings, Transport};
use crate::verbs::{
    Adapter, Completion, Destination, Link, Operation, Poller, Queues, SendRequest, Shape, Span,
};
use std::ops::Range;
use std::time::Duration;

/// After the peer has said that it has sent them all.
const STRAGGLERS: Duration = Duration::from_millis(200);
const DATAGRAMS: u32 = SIZES.len() as u32 * COPIES as u32;

pub struct Prober {
    receiver: Queues,
    /// A QP for each size, since Soft-RoCE fails one whose packet its own interface drops.
    senders: Queues,
    port: LocalPort,
    settings: Settings,
    /// Each of its datagrams carries this, so only their receiver can know it.
    number: u32,
    /// That of the peer's, once one has come.
    heard: Option<u32>,
    seen: [[bool; COPIES as usize]; SIZES.len()],
}

/// Which addresses get a whole probe at once. Any other gets the smallest datagrams, and the rest
/// only when the peer has shown that it received one.
#[derive(Clone, Copy)]
pub enum Trust {
    Any,
    Only(Option<Record>),
}

/// Its packets are of the same class and partition as those of the `run`.
pub fn open(adapter: &Adapter, end: &End, run: &Settings, largest: u32) -> Result<Prober> {
    let settings = Settings {
        transport: Transport::Ud,
        size: largest,
        qps: 1,
        // With room for duplicates.
        rx_depth: 2 * DATAGRAMS,
        events: true,
        features: Default::default(),
        tuning: Default::default(),
        ..*run
    };
    let config = Config {
        settings,
        ib_port: end.port,
        gid_index: end.gid_index,
        ..Config::new(Transport::Ud)
    };
    let shape = Shape {
        send_depth: DATAGRAMS,
        spare_sends: 0,
        immediates: true,
        cq_entries: settings.rx_depth + DATAGRAMS,
        inline_wish: 0,
        ..endpoint::pingpong_shape(&config)
    };
    let create = |qps| {
        let regions = endpoint::create_regions(adapter, &config)?;
        endpoint::create_queues(regions, Shape { qps, ..shape }, settings.transport)
    };
    let mut receiver = create(1)?;
    receiver.cq().arm()?;
    receiver.receive_unread(0, settings.rx_depth)?;
    let senders = create(sizes(largest).len())?;
    let port = LocalPort::open(adapter, &config)?;
    let number = u32::from_ne_bytes(os::random_bytes()) >> 8;
    Ok(Prober { receiver, senders, port, settings, number, heard: None, seen: Default::default() })
}

pub enum Fate {
    /// Of ours, and of the peer's.
    Arrived([Arrivals; 2]),
    /// This side's device could not send or receive.
    Failed(Error),
    /// This side could not address the peer, or the peer could not take its part.
    Unsent,
}

pub fn run(
    peer: &mut Control,
    deadline: &Deadline,
    prober: Option<Prober>,
    target: Option<&Place>,
    trust: Trust,
) -> Result<Fate> {
    let records = Vec::from_iter(prober.as_ref().map(Prober::record));
    peer.send(&Message::addresses(records));
    let remote = peer.expect_by(deadline, |message| match message {
        Message::Addresses(theirs) => Some(theirs.records.first().copied()),
        _ => None,
    })?;
    let Some((mut prober, remote)) = prober.zip(remote) else { return Ok(Fate::Unsent) };
    // A QP drops whatever comes before it is connected.
    let listed = target.is_some_and(|Place { address, lid, .. }| {
        address.map_or(*lid == remote.lid, |address| address == remote.gid.to_canonical())
    });
    let connected = listed && !remote.names_a_group() && prober.connect(remote).is_ok();
    let all = sizes(prober.settings.size).len();
    let at_once = match trust {
        Trust::Only(proven) if !proven.is_some_and(|one| one.has_address_of(&remote)) => 1,
        _ => all,
    };
    barrier(peer, deadline)?;
    let mut outcome = if connected { prober.send(0..at_once) } else { Ok(()) };
    barrier(peer, deadline)?;
    if connected {
        outcome = outcome.and_then(|()| prober.collect(1));
    }
    peer.send(&Message::Heard { number: prober.heard });
    let told = peer.expect_by(deadline, |message| match message {
        Message::Heard { number } => Some(number),
        _ => None,
    })?;
    if told == Some(prober.number) {
        outcome = outcome.and_then(|()| prober.send(at_once..all));
    }
    barrier(peer, deadline)?;
    if prober.heard.is_some() {
        outcome = outcome.and_then(|()| prober.collect(all));
    }
    let theirs = outcome.map(|()| connected.then(|| prober.arrivals()));
    peer.send(&Message::Probed { arrived: theirs.as_ref().ok().copied().flatten() });
    let ours = peer.expect_by(deadline, |message| match message {
        Message::Probed { arrived } => Some(arrived),
        _ => None,
    })?;
    Ok(match (ours, theirs) {
        (_, Err(error)) => Fate::Failed(error),
        (Some(ours), Ok(Some(theirs))) => Fate::Arrived([ours, theirs]),
        _ => Fate::Unsent,
    })
}

fn barrier(peer: &mut Control, deadline: &Deadline) -> Result<()> {
    peer.send(&Message::Ready {});
    peer.expect_by(deadline, |message| matches!(message, Message::Ready {}).then_some(()))
}

impl Prober {
    fn record(&self) -> Record {
        self.port.record(self.receiver.qp_numbers().next().unwrap_or_default(), 0)
    }

    fn connect(&mut self, remote: Record) -> Result<()> {
        let to = Destination::new(self.settings, self.port.source(), 0, remote);
        self.receiver.connect(0, &to)?;
        for index in 0..sizes(self.settings.size).len() {
            self.senders.connect(index, &to)?;
        }
        Ok(())
    }

    /// Those of the sizes with these `indexes`. They take turns, so that a burst of losses falls on all alike.
    fn send(&mut self, indexes: Range<usize>) -> Result<()> {
        let settings = self.settings;
        for copy in 0..COPIES {
            for index in indexes.clone() {
                let span = Span::first_payload(&settings).first(SIZES[index]);
                let immediate = Some(self.number << 8 | (index as u32) << 4 | u32::from(copy));
                let request = SendRequest { tag: 0, span, operation: Operation::Send, immediate };
                self.senders.send(index, std::iter::once(request))?;
            }
        }
        Ok(())
    }

    /// Until all of the first `sizes` have come, or their stragglers' time is up.
    fn collect(&mut self, sizes: usize) -> Result<()> {
        let deadline = Deadline::after(Some(STRAGGLERS));
        loop {
            let is_late = deadline.has_passed();
            let polled = self.receiver.poll()?;
            for position in 0..polled {
                if let Completion::Received(arrival) = self.receiver.completion(position)? {
                    self.note(arrival.number()?);
                }
            }
            if self.seen[..sizes].as_flattened().iter().all(|&seen| seen) || is_late && polled == 0
            {
                return Ok(());
            } else if polled == 0 {
                self.receiver.sleep(deadline.left().unwrap_or_default(), None)?;
            }
        }
    }

    fn note(&mut self, immediate: u32) {
        let number = immediate >> 8;
        // Where two hosts have one address, our own come back.
        if number == self.number {
            return;
        }
        self.heard = Some(number);
        let copies = self.seen.get_mut((immediate >> 4 & 0xf) as usize);
        if let Some(seen) = copies.and_then(|copies| copies.get_mut((immediate & 0xf) as usize)) {
            *seen = true;
        }
    }

    fn arrivals(&self) -> Arrivals {
        Arrivals(self.seen.map(|copies| copies.map(u8::from).iter().sum()))
    }
}
