//! A trial's traffic: its workloads on its connected QPs, and what both sides have counted.

use super::flow::Flows;
use super::trial::{Mode, Trial};
use crate::diagnosis::{Error, Feature, Finding, Kind, Progress, Result};
use crate::facts::GpuInUse;
use crate::peer::{LaneCounts, Measured, Message, Record};
use crate::run::reliable::ReliableChannel;
use crate::run::stream::{Numbered, Sender, Sink};
use crate::run::{
    Check, Driver, Gaps, Lane, LaneGroup, Lanes, Meter, Payload, Pingpong, QpIndex, Reading, Role,
    RunAs, Supervisor, Targets, Watch, Workload,
};
use crate::session::{self, Channel, FailedRun, LocalEndpoint};
use crate::settings::{Op, Settings};
use crate::stall_limit::StallLimit;
use crate::verbs::Queues;

/// From this many bytes on, a message on each QP may take a slow link longer than a stall limit.
const LONG_MESSAGES: u64 = 1 << 20;

/// What either side knows once a trial is over.
pub struct TrialResult {
    pub local: Record,
    pub remote: Record,
    /// This side's GPU and the peer's.
    pub gpus: [Option<GpuInUse>; 2],
    pub flows: Flows,
    pub gaps: Option<Gaps>,
    pub reading: Option<Reading>,
    /// Whether its messages had numbers, which show duplicates and reordering.
    pub numbered: bool,
    pub inline: bool,
    /// After a failure, the figures are those from before it.
    pub failure: Option<Error>,
}

pub struct TrialTraffic<'run> {
    pub trial: &'run Trial<'run>,
    pub limit: StallLimit,
    pub endpoint: &'run mut LocalEndpoint,
    pub remote: Record,
    pub remote_gpu: Option<GpuInUse>,
    pub targets: Option<Targets>,
    pub channel: &'run mut Channel,
    /// This side's device tells the PSNs of the peer's packets.
    pub sees_packets: bool,
    pub supervisor: &'run mut dyn Supervisor,
}

/// A lane's number, if the trial has several lanes.
type LaneNumber = Option<usize>;

impl TrialTraffic<'_> {
    /// Runs the workload of the trial's mode. A side that sends has a `meter`.
    pub fn run(self, meter: Option<Box<Meter>>) -> Result<TrialResult> {
        let settings = self.trial.settings;
        let all_targets = self.targets;
        let each_way = self.trial.spec.lanes as usize;
        let targets = |lane: LaneNumber| {
            let all = all_targets?;
            Some(Targets { slots: all.slots.part(lane.unwrap_or(0) % each_way, each_way), ..all })
        };
        match self.trial.mode {
            Mode::Pingpong => self.run_symmetric(meter, |queues, lane, run_as| {
                pingpong(queues, settings, run_as, targets(lane), lane)
            }),
            Mode::Watch => self.run_symmetric(meter, |queues, lane, run_as| {
                let targets = targets(lane).expect("a watched trial writes");
                Watch::new(queues, &settings, run_as, targets, lane)
            }),
            Mode::Reliable(layout) => self.run_symmetric(meter, |queues, lane, run_as| {
                ReliableChannel::new(queues, &settings, run_as, layout.in_lane(lane))
            }),
            Mode::Stream(layout) => {
                let messages = |queues: &mut Lane<Queues>, lane, role| {
                    Numbered::new(queues, role, layout.in_lane(lane), targets(lane))
                };
                self.run_lanes(
                    meter,
                    |queues, lane, meter| {
                        Ok(Sender::new(messages(queues, lane, Role::Leader)?, meter))
                    },
                    |queues, lane| Ok(Sink::new(messages(queues, lane, Role::Follower)?)),
                )
            }
        }
    }

    /// As `run_lanes`, where one kind of workload takes both roles.
    fn run_symmetric<W: Workload>(
        self,
        meter: Option<Box<Meter>>,
        make: impl Fn(&mut Lane<Queues>, LaneNumber, RunAs) -> Result<W>,
    ) -> Result<TrialResult> {
        self.run_lanes(
            meter,
            |queues, lane, meter| make(queues, lane, RunAs::Leader(meter)),
            |queues, lane| make(queues, lane, RunAs::Follower),
        )
    }

    fn run_lanes<S: Workload, R: Workload>(
        mut self,
        mut meter: Option<Box<Meter>>,
        mut make_sender: impl FnMut(&mut Lane<Queues>, LaneNumber, Box<Meter>) -> Result<S>,
        mut make_receiver: impl FnMut(&mut Lane<Queues>, LaneNumber) -> Result<R>,
    ) -> Result<TrialResult> {
        let trial = self.trial;
        let queues = &mut self.endpoint.queues;
        if trial.all_lanes() == 1 {
            let lane = &mut Lane { queues, first_qp: 0 };
            return match meter {
                Some(meter) => {
                    let mut sender = make_sender(lane, None, meter)?;
                    self.drive(&mut sender)
                }
                None => {
                    let mut receiver = make_receiver(lane, None)?;
                    self.drive(&mut receiver)
                }
            };
        }
        let qps_each = trial.settings.qps as usize;
        let split = meter.as_mut().map(|total| total.split(trial.spec.lanes.into(), qps_each));
        let mut meters = split.into_iter().flatten();
        let senders =
            LaneGroup::new(queues, trial.lanes_of(trial.role), qps_each, |lane, number| {
                make_sender(
                    lane,
                    Some(number),
                    meters.next().expect("a side that sends has a meter"),
                )
            })?;
        let peers_lanes = trial.lanes_of(trial.role.other());
        let receivers = LaneGroup::new(queues, peers_lanes, qps_each, |lane, number| {
            make_receiver(lane, Some(number))
        })?;
        let qps = QpIndex::new(queues.completion_numbers());
        let mut lanes = Lanes::new(senders, receivers, qps, meter);
        let mut result = self.drive(&mut lanes)?;
        if let Some(failure) = result.failure.take() {
            let dead_lanes = if failure.is_timeout() { lanes.dead_lanes() } else { None };
            result.failure = Some(failure.because_all(dead_lanes));
        } else {
            let mut lane_counts = lanes.lane_counts();
            let measured = result.reading.as_ref().map(Measured::from);
            lane_counts.push(LaneCounts { measured, ..LaneCounts::default() });
            result.flows = self.swap_lane_counts(lane_counts)?;
        }
        Ok(result)
    }

    /// Waits until the peer has posted its receives, and then runs `workload` to its end.
    pub(super) fn drive(&mut self, workload: &mut impl Workload) -> Result<TrialResult> {
        self.channel.barrier(self.limit)?;
        let size = self.trial.settings.size;
        let shape = *self.endpoint.queues.shape();

        self.supervisor.traffic_begins();
        let mut driver = Driver::new(Some(&mut self.channel.control), self.limit);
        driver.supervisor = Some(&mut *self.supervisor);
        if self.trial.role == Role::Follower {
            let one_on_each_qp = u64::from(size) * shape.qps as u64;
            if one_on_each_qp >= LONG_MESSAGES {
                driver.follow_packets();
            }
            // A reader sends nothing while the answers to a whole window are on their way. Where no
            // PSN shows a packet, the sender's sign of progress waits behind a whole window too.
            let waits_for_window = shape.op.fetches() || !self.sees_packets;
            let window = if waits_for_window { shape.send_depth.into() } else { 0 };
            if let Some(patience) = self.limit.for_bytes(one_on_each_qp * window).time {
                driver.require_packets_within(patience);
            }
        }
        let ran = driver.run(workload, &mut self.endpoint.queues);
        let peer_counts = driver.peer_counts.unwrap_or_default();
        self.supervisor.traffic_has_ended();

        if let Some(rest) = workload.meter().and_then(Meter::cut_rest) {
            self.supervisor.interval(rest);
        }
        let failure = ran.err().map(|error| self.explain(error, workload.progress()));
        let reading = workload.meter().map(|meter| meter.reading(failure.is_some()));
        let flows = match self.trial.role {
            Role::Leader => {
                Flows::single(workload.counts(), peer_counts, reading.as_ref().map(Measured::from))
            }
            Role::Follower => Flows::single(peer_counts, workload.counts(), None),
        };
        Ok(TrialResult {
            local: self.endpoint.records()[0],
            remote: self.remote,
            gpus: [self.endpoint.queues.regions().gpu_in_use(), self.remote_gpu.clone()],
            flows,
            gaps: workload.gaps().and_then(Gaps::measured),
            reading,
            numbered: true,
            inline: !shape.op.fetches() && self.endpoint.queues.fits_inline(0, size),
            failure,
        })
    }

    fn explain(&mut self, mut error: Error, progress: Progress) -> Error {
        // No attribute of a device says that it has only sends, so the first post does.
        if error.kind() == Kind::Unsupported && self.trial.spec.op != Op::Send {
            let device = self.endpoint.port.end().device;
            error = error.because(Finding::Lacks { device, feature: Feature::OneSided });
        }
        let error = session::with_events(error, &mut self.endpoint.queues);
        let failed = FailedRun {
            endpoint: self.endpoint,
            remote: self.remote,
            channel: Some(self.channel),
            role: self.trial.role,
            got: Progress { goal: None, ..progress },
        };
        failed.explain(error)
    }

    /// Swaps what each side has counted in each lane. The leader sends first.
    fn swap_lane_counts(&mut self, mut own: Vec<LaneCounts>) -> Result<Flows> {
        let each_way = self.trial.spec.lanes as usize;
        if self.trial.role == Role::Leader {
            self.send_lane_counts(&own);
            return Ok(Flows::of_lanes(&own, &self.recv_lane_counts(own.len())?, each_way));
        }
        let mut leaders = self.recv_lane_counts(own.len())?;
        self.send_lane_counts(&own);
        // A follower's row has no times, as after a trial in one lane.
        for lane in own.iter_mut().chain(&mut leaders) {
            lane.measured = None;
        }
        Ok(Flows::of_lanes(&leaders, &own, each_way))
    }

    fn send_lane_counts(&mut self, lane_counts: &[LaneCounts]) {
        for &lane in lane_counts {
            self.channel.send(&Message::Lane(lane));
        }
    }

    fn recv_lane_counts(&mut self, count: usize) -> Result<Vec<LaneCounts>> {
        let pick = |message| match message {
            Message::Lane(lane) => Some(lane),
            _ => None,
        };
        (0..count).map(|_| self.channel.control.expect(self.limit, pick)).collect()
    }
}

fn pingpong(
    view: &mut Lane<Queues>,
    settings: Settings,
    run_as: RunAs,
    targets: Option<Targets>,
    lane: LaneNumber,
) -> Result<impl Workload + use<>> {
    let check = if settings.check { Check::BothWays } else { Check::Nothing };
    let payload = Payload::new(view, settings, run_as.role(), check, targets, lane)?;
    let numbers = view.queues.completion_numbers().skip(view.first_qp).take(settings.qps as usize);
    let qps = QpIndex::new(numbers);
    let mut pingpong = Pingpong::new(view, payload, qps, 0)?;
    pingpong.gaps = session::gaps(view.queues)?;
    pingpong.take(run_as);
    Ok(pingpong.into_workload())
}
