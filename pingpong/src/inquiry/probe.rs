//! One probe, which both sides make in step. It is of datagrams whatever the run was of, because
//! each of those passes or not by itself, with no answer and no retry.

use crate::causes::probes::{Arrivals, COPIES, SIZES, sizes};
use crate::diagnosis::{End, Error, Place, Result};
use crate::endpoint::{self, LocalPort};
use crate::peer::{Control, Deadline, Message, Peer, Record};
use crate::settings::{Config, Settings, Transport};
use crate::verbs::{
    Adapter, Completion, Destination, Link, Operation, Poller, Queues, SendRequest, Shape, Span,
};
use std::time::Duration;

/// After the peer has said that it has sent them all.
const STRAGGLERS: Duration = Duration::from_millis(200);
const DATAGRAMS: u32 = SIZES.len() as u32 * COPIES as u32;

pub struct Prober {
    queues: Queues,
    port: LocalPort,
    settings: Settings,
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
    let regions = endpoint::create_regions(adapter, &config)?;
    let mut queues = endpoint::create_queues(regions, shape, settings.transport)?;
    queues.cq().arm()?;
    queues.receive_unread(0, settings.rx_depth)?;
    Ok(Prober { queues, port: LocalPort::open(adapter, &config)?, settings })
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
) -> Result<Fate> {
    let records = Vec::from_iter(prober.as_ref().map(Prober::record));
    peer.send(&Message::addresses(records));
    let remote = peer.expect_by(deadline, |message| match message {
        Message::Addresses(theirs) => Some(theirs.records.first().copied()),
        _ => None,
    })?;
    let Some((mut prober, remote)) = prober.zip(remote) else { return Ok(Fate::Unsent) };
    let mut barrier = || {
        peer.send(&Message::Ready {});
        peer.expect_by(deadline, |message| matches!(message, Message::Ready {}).then_some(()))
    };
    // A QP drops whatever comes before it is connected.
    let listed = target.is_some_and(|Place { address, lid, .. }| {
        address.map_or(*lid == remote.lid, |address| address == remote.gid.to_canonical())
    });
    let connected = listed && prober.connect(remote).is_ok();
    barrier()?;
    let sent = connected.then(|| prober.send());
    barrier()?;
    let theirs = sent.map(|sent| sent.and_then(|()| prober.collect())).transpose();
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

impl Prober {
    fn record(&self) -> Record {
        self.port.record(self.queues.qp_numbers().next().unwrap_or_default(), 0)
    }

    fn connect(&mut self, remote: Record) -> Result<()> {
        let to = Destination::new(self.settings, self.port.source(), 0, remote);
        Ok(self.queues.connect(0, &to)?)
    }

    /// The sizes take turns, so that a burst of losses falls on all alike.
    fn send(&mut self) -> Result<()> {
        let settings = self.settings;
        for copy in 0..COPIES {
            for (index, &size) in (0..).zip(sizes(settings.size)) {
                let span = Span::first_payload(&settings).first(size);
                let immediate = Some(u32::from_be_bytes([0, 0, index, copy]));
                let request = SendRequest { tag: 0, span, operation: Operation::Send, immediate };
                self.queues.send(0, std::iter::once(request))?;
            }
        }
        Ok(())
    }

    fn collect(&mut self) -> Result<Arrivals> {
        let (deadline, sizes) = (Deadline::after(Some(STRAGGLERS)), sizes(self.settings.size));
        let mut seen = [[false; COPIES as usize]; SIZES.len()];
        loop {
            let (late, polled) = (deadline.has_passed(), self.queues.poll()?);
            for position in 0..polled {
                if let Completion::Received(arrival) = self.queues.completion(position)? {
                    let [.., index, copy] = arrival.number()?.to_be_bytes().map(usize::from);
                    if let Some(seen) = seen.get_mut(index).and_then(|copies| copies.get_mut(copy))
                    {
                        *seen = true;
                    }
                }
            }
            if seen[..sizes.len()].as_flattened().iter().all(|&seen| seen) || late && polled == 0 {
                return Ok(Arrivals(seen.map(|copies| copies.map(u8::from).iter().sum())));
            } else if polled == 0 {
                self.queues.sleep(deadline.left().unwrap_or_default(), None)?;
            }
        }
    }
}
