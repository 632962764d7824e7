//! Driving a trial's workloads on its connected QPs, and collecting what both sides have counted.

use super::flow::Flows;
use crate::diagnosis::{Error, Feature, Finding, Flaw, Kind, Progress, Result};
use crate::peer::{Measured, Message, Record, Share};
use crate::run::{
    Driver, Gaps, Lane, LaneGroup, Lanes, Meter, Part, QpIndex, Reading, Role, Supervisor, Workload,
};
use crate::session::{self, Connection, LocalEndpoint};
use crate::settings::Op;
use crate::stall_limit::StallLimit;
use crate::verbs::Queues;

/// From this many bytes on, a message on each QP may take a slow link longer than a stall limit.
const LONG_MESSAGES: u64 = 1 << 20;

/// What either side knows once a trial is over.
pub struct Finished {
    pub local: Record,
    pub remote: Record,
    pub flows: Flows,
    pub gaps: Option<Gaps>,
    pub reading: Option<Reading>,
    /// Whether its messages had numbers to tell duplicates and their order by.
    pub numbered: bool,
    pub inline: bool,
    /// After a failure, the figures are those from before it.
    pub failure: Option<Error>,
}

pub struct Stage<'run> {
    pub side: &'run mut LocalEndpoint,
    pub peer: &'run mut Connection,
    pub supervisor: &'run mut dyn Supervisor,
    pub limit: StallLimit,
    /// How many lanes a direction has. The client's come first.
    pub each_way: usize,
}

impl Stage<'_> {
    /// A side that sends has a `meter`. The workloads are told their lane's number, if there are several.
    pub fn play<L: Workload, F: Workload>(
        mut self,
        mut meter: Option<Box<Meter>>,
        mut lead: impl FnMut(&mut Lane<Queues>, Option<usize>, Box<Meter>) -> Result<L>,
        mut follow: impl FnMut(&mut Lane<Queues>, Option<usize>) -> Result<F>,
    ) -> Result<Finished> {
        let (link, qps_each) = (&mut self.side.queues, self.side.config.settings.qps as usize);
        let count = link.shape().qps / qps_each;
        if count == 1 {
            let whole = &mut Lane { link, first_qp: 0 };
            return match meter {
                Some(meter) => lead(whole, None, meter).and_then(|mut one| self.drive(&mut one)),
                None => follow(whole, None).and_then(|mut one| self.drive(&mut one)),
            };
        }
        let mut ranges = [0..self.each_way, self.each_way..count];
        ranges.rotate_left(usize::from(self.peer.role == Role::Server));
        let [led, followed] = ranges;
        let mut meters = meter
            .as_mut()
            .map(|total| total.split(self.each_way as u64, qps_each))
            .into_iter()
            .flatten();
        let leading = LaneGroup::new(link, led, qps_each, |lane, number| {
            lead(lane, Some(number), meters.next().expect("a side that leads has a meter"))
        })?;
        let following =
            LaneGroup::new(link, followed, qps_each, |lane, number| follow(lane, Some(number)))?;
        let mut lanes =
            Lanes::new(leading, following, QpIndex::new(link.completion_numbers()), meter);
        let mut finished = self.drive(&mut lanes)?;
        if finished.failure.is_none() {
            let total = Share {
                measured: finished.reading.as_ref().map(Measured::from),
                ..Share::default()
            };
            finished.flows = self.swap_shares([lanes.shares(), vec![total]].concat())?;
        }
        Ok(finished)
    }

    /// Where one kind of workload takes both parts.
    pub fn play_alike<W: Workload>(
        self,
        meter: Option<Box<Meter>>,
        make: impl Fn(&mut Lane<Queues>, Option<usize>, Part) -> Result<W>,
    ) -> Result<Finished> {
        self.play(
            meter,
            |link, lane, meter| make(link, lane, Part::Lead(meter)),
            |link, lane| make(link, lane, Part::Follow),
        )
    }

    /// The client speaks first. A server has no times, as after any other trial.
    fn swap_shares(&mut self, mut own: Vec<Share>) -> Result<Flows> {
        let (peer, limit) = (&mut *self.peer, self.limit);
        let send =
            |peer: &mut Connection| own.iter().for_each(|&share| peer.send(&Message::Lane(share)));
        let recv = |peer: &mut Connection| {
            let pick =
                |message| if let Message::Lane(share) = message { Some(share) } else { None };
            let next =
                |_| peer.expect(limit, pick)?.ok_or_else(|| Error::bad_message(Flaw::OutOfTurn));
            (0..own.len()).map(next).collect::<Result<Vec<_>>>()
        };
        if peer.role == Role::Client {
            send(peer);
            return Ok(Flows::of_lanes(&own, &recv(peer)?, self.each_way));
        }
        let mut theirs = recv(peer)?;
        send(peer);
        own.iter_mut().chain(&mut theirs).for_each(|share| share.measured = None);
        Ok(Flows::of_lanes(&theirs, &own, self.each_way))
    }

    pub(super) fn drive(&mut self, workload: &mut impl Workload) -> Result<Finished> {
        let Self { side, peer, supervisor, limit, .. } = self;
        peer.barrier(*limit)?;
        supervisor.traffic_begins();
        let mut driver = Driver::new(peer.control.as_mut(), *limit);
        driver.supervisor = Some(&mut **supervisor);
        let (size, shape) = (side.config.settings.size, *side.queues.shape());
        if peer.role == Role::Server && u64::from(size) * shape.qps as u64 >= LONG_MESSAGES {
            driver.follow_packets();
        }
        if peer.role == Role::Server && peer.sees_packets {
            // A reader sends nothing while the answers to a whole window are under way.
            let window = u64::from(size) * u64::from(shape.send_depth) * shape.qps as u64;
            let under_way = if shape.op.fetches() { window } else { 0 };
            if let Some(patience) = limit.for_bytes(under_way).time {
                driver.corroborate(patience);
            }
        }
        let (ran, theirs) =
            (driver.run(workload, &mut side.queues), driver.peer_counts.unwrap_or_default());
        supervisor.traffic_has_ended();
        let progress = Progress { goal: None, ..workload.progress() };
        let ran = ran.map_err(|error| {
            // No attribute tells of this, so the first post does.
            let lacking = error.kind() == Kind::Unsupported && shape.op != Op::Send;
            let (device, feature) = (side.port.end().device, Feature::OneSided);
            let error = error.because_all(lacking.then_some(Finding::Lacks { device, feature }));
            session::with_events(error, &mut side.queues)
        });
        if let Some(rest) = workload.meter().and_then(Meter::cut_rest) {
            supervisor.interval(rest);
        }
        let failure = ran.err().map(|error| session::explain(error, side, peer, progress));
        let reading = workload.meter().map(|meter| meter.reading(failure.is_some()));
        Ok(Finished {
            local: side.records()[0],
            remote: peer.remote.records[0],
            flows: match peer.role {
                Role::Client => {
                    Flows::single(workload.counts(), theirs, reading.as_ref().map(Measured::from))
                }
                Role::Server => Flows::single(theirs, workload.counts(), None),
            },
            gaps: workload.gaps().and_then(Gaps::measured),
            reading,
            numbered: true,
            inline: !shape.op.fetches() && side.queues.fits_inline(0, size),
            failure,
        })
    }
}
