//! A trial's traffic: its workloads on its connected QPs, and what both sides have counted.

use super::flow::Flows;
use super::threads::{self, ThreadFailure};
use super::trial::{Mode, Trial};
use crate::diagnosis::{Error, Feature, Finding, Kind, Progress, Result};
use crate::facts::GpuInUse;
use crate::peer::{Counts, LaneCounts, Measured, Message, Peer, Record};
use crate::run::reliable::ReliableChannel;
use crate::run::stream::{Numbered, Sender, Sink};
use crate::run::{
    Check, Driver, Gaps, Lane, LaneGroup, Lanes, Meter, Payload, Pingpong, QpIndex, Reading, Role,
    RunAs, SharedWarmUp, Supervisor, Targets, Watch, Workload,
};
use crate::session::{self, Channel, FailedRun, LocalEndpoint};
use crate::settings::{Op, Settings};
use crate::stall_limit::StallLimit;
use crate::verbs::Queues;
use std::time::Duration;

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

/// The queues of one thread, once they are connected.
pub struct ThreadQueues<'run> {
    /// The thread's part of the trial.
    pub trial: &'run Trial<'run>,
    pub endpoint: &'run mut LocalEndpoint,
    /// The address of the peer's first QP.
    pub remote: Record,
    pub targets: Option<Targets>,
    /// A side that sends has a meter.
    pub meter: Option<Box<Meter>>,
}

pub struct TrialTraffic<'run> {
    pub trial: &'run Trial<'run>,
    pub limit: StallLimit,
    pub threads: Vec<ThreadQueues<'run>>,
    pub remote_gpu: Option<GpuInUse>,
    pub channel: &'run mut Channel,
    /// This side's device tells the PSNs of the peer's packets.
    pub sees_packets: bool,
    pub supervisor: &'run mut dyn Supervisor,
}

/// The place of a lane's workload.
#[derive(Clone, Copy)]
struct LanePlace {
    /// The lane's number, if the trial has several lanes.
    number: Option<usize>,
    targets: Option<Targets>,
}

/// How long a driver waits, and what it takes for progress meanwhile.
#[derive(Clone, Copy)]
struct Patience {
    limit: StallLimit,
    follows_packets: bool,
    /// The peer's heartbeats count only while its packets are at most this far apart.
    packet_gap: Option<Duration>,
}

impl Patience {
    /// Runs `workload` to its end. Returns the peer's counts too.
    fn drive(
        self,
        workload: &mut impl Workload,
        queues: &mut Queues,
        peer: &mut dyn Peer,
        supervisor: &mut dyn Supervisor,
    ) -> (Counts, Result<()>) {
        let mut driver = Driver::supervised(peer, supervisor, self.limit);
        if self.follows_packets {
            driver.follow_packets();
        }
        if let Some(gap) = self.packet_gap {
            driver.require_packets_within(gap);
        }
        let ran = driver.run(workload, queues);
        let peer_counts = driver.peer_counts.unwrap_or_default();
        if let Some(rest) = workload.meter().and_then(Meter::cut_rest) {
            supervisor.interval(rest);
        }
        (peer_counts, ran)
    }
}

impl ThreadQueues<'_> {
    fn lanes<S: Workload, R: Workload>(
        &mut self,
        make_sender: impl Fn(&mut Lane<Queues>, LanePlace, Box<Meter>) -> Result<S>,
        make_receiver: impl Fn(&mut Lane<Queues>, LanePlace) -> Result<R>,
    ) -> Result<Lanes<S, R>> {
        let trial = self.trial;
        let each_way = trial.lanes_each_way();
        let place = |lane: usize| LanePlace {
            number: Some(trial.number_of(lane)),
            targets: (self.targets)
                .map(|all| Targets { slots: all.slots.part(lane % each_way, each_way), ..all }),
        };
        let queues = &mut self.endpoint.queues;
        let qps_each = trial.settings.qps as usize;
        let split = self.meter.as_mut().map(|total| total.split(each_way as u64, qps_each));
        let mut meters = split.into_iter().flatten();
        let senders =
            LaneGroup::new(queues, trial.lanes_of(trial.role), qps_each, |view, lane| {
                make_sender(
                    view,
                    place(lane),
                    meters.next().expect("a side that sends has a meter"),
                )
            })?;
        let peers_lanes = trial.lanes_of(trial.role.other());
        let receivers = LaneGroup::new(queues, peers_lanes, qps_each, |view, lane| {
            make_receiver(view, place(lane))
        })?;
        let qps = QpIndex::new(queues.completion_numbers());
        Ok(Lanes::new(senders, receivers, qps, self.meter.take()))
    }
}

impl TrialTraffic<'_> {
    /// Runs the workload of the trial's mode.
    pub fn run(self) -> Result<TrialResult> {
        let settings = self.trial.settings;
        match self.trial.mode {
            Mode::Pingpong => self
                .run_symmetric(|queues, place, run_as| pingpong(queues, settings, run_as, place)),
            Mode::Watch => self.run_symmetric(|queues, place, run_as| {
                let targets = place.targets.expect("a watched trial writes");
                Watch::new(queues, &settings, run_as, targets, place.number)
            }),
            Mode::Reliable(layout) => self.run_symmetric(|queues, place, run_as| {
                ReliableChannel::new(queues, &settings, run_as, layout.in_lane(place.number))
            }),
            Mode::Stream(layout) => {
                let messages = |queues: &mut Lane<Queues>, place: LanePlace, role| {
                    Numbered::new(queues, role, layout.in_lane(place.number), place.targets)
                };
                let make_sender = |queues: &mut Lane<Queues>, place, meter| {
                    Ok(Sender::new(messages(queues, place, Role::Leader)?, meter))
                };
                let make_sink = |queues: &mut Lane<Queues>, place| {
                    Ok(Sink::new(messages(queues, place, Role::Follower)?))
                };
                if self.threads.len() > 1 {
                    self.run_threads(make_sender, make_sink)
                } else {
                    self.run_lanes(make_sender, make_sink)
                }
            }
        }
    }

    /// As `run_lanes`, where one kind of workload takes both roles.
    fn run_symmetric<W: Workload>(
        self,
        make: impl Fn(&mut Lane<Queues>, LanePlace, RunAs) -> Result<W>,
    ) -> Result<TrialResult> {
        self.run_lanes(
            |queues, place, meter| make(queues, place, RunAs::Leader(meter)),
            |queues, place| make(queues, place, RunAs::Follower),
        )
    }

    fn run_lanes<S: Workload, R: Workload>(
        mut self,
        make_sender: impl Fn(&mut Lane<Queues>, LanePlace, Box<Meter>) -> Result<S>,
        make_receiver: impl Fn(&mut Lane<Queues>, LanePlace) -> Result<R>,
    ) -> Result<TrialResult> {
        let only = &mut self.threads[0];
        if self.trial.all_lanes() > 1 {
            let mut lanes = only.lanes(make_sender, make_receiver)?;
            let result = self.drive(&mut lanes)?;
            return self.with_lanes(result, &mut lanes);
        }
        let lane = &mut Lane { queues: &mut only.endpoint.queues, first_qp: 0 };
        let place = LanePlace { number: None, targets: only.targets };
        match only.meter.take() {
            Some(meter) => {
                let mut sender = make_sender(lane, place, meter)?;
                self.drive(&mut sender)
            }
            None => {
                let mut receiver = make_receiver(lane, place)?;
                self.drive(&mut receiver)
            }
        }
    }

    fn run_threads(
        mut self,
        make_sender: impl Fn(&mut Lane<Queues>, LanePlace, Box<Meter>) -> Result<Sender>,
        make_sink: impl Fn(&mut Lane<Queues>, LanePlace) -> Result<Sink>,
    ) -> Result<TrialResult> {
        let each = self.threads.iter_mut().map(|thread| thread.lanes(&make_sender, &make_sink));
        let mut all_lanes: Vec<_> = each.collect::<Result<_>>()?;
        for (lanes, share) in all_lanes.iter_mut().zip(SharedWarmUp::of(self.threads.len())) {
            lanes.share_warm_up(share);
        }
        let patience = self.patience();
        self.channel.barrier(self.limit)?;

        self.supervisor.traffic_begins();
        let work = all_lanes.iter_mut().zip(&mut self.threads).map(|(lanes, thread)| {
            let queues = &mut thread.endpoint.queues;
            move |peer: &mut dyn Peer, supervisor: &mut dyn Supervisor| {
                patience.drive(lanes, queues, peer, supervisor).1
            }
        });
        let (peer_counts, failure) =
            threads::run_each(work.collect(), &mut self.channel.control, self.supervisor)?;
        self.supervisor.traffic_has_ended();

        let mut lanes = all_lanes.into_iter().reduce(Lanes::join).expect("a trial has a thread");
        let result = self.conclude(&mut lanes, peer_counts, failure);
        self.with_lanes(result, &mut lanes)
    }

    /// Waits until the peer has posted its receives, and then runs `workload` to its end.
    pub(super) fn drive(&mut self, workload: &mut impl Workload) -> Result<TrialResult> {
        let patience = self.patience();
        self.channel.barrier(self.limit)?;

        self.supervisor.traffic_begins();
        let queues = &mut self.threads[0].endpoint.queues;
        let (peer_counts, ran) =
            patience.drive(workload, queues, &mut self.channel.control, self.supervisor);
        self.supervisor.traffic_has_ended();

        let failure = ran.err().map(|error| ThreadFailure { thread: 0, error });
        Ok(self.conclude(workload, peer_counts, failure))
    }

    fn patience(&self) -> Patience {
        let mut patience = Patience { limit: self.limit, follows_packets: false, packet_gap: None };
        if self.trial.role == Role::Follower {
            let shape = self.trial.shape(0);
            let one_on_each_qp = u64::from(self.trial.settings.size) * shape.qps as u64;
            patience.follows_packets = one_on_each_qp >= LONG_MESSAGES;
            // A reader sends nothing while the answers to a whole window are on their way. Where no
            // PSN shows a packet, the sender's sign of progress waits behind a whole window too.
            let waits_for_window = shape.op.fetches() || !self.sees_packets;
            let window = if waits_for_window { shape.send_depth.into() } else { 0 };
            patience.packet_gap = self.limit.for_bytes(one_on_each_qp * window).time;
        }
        patience
    }

    fn conclude(
        &mut self,
        workload: &mut impl Workload,
        peer_counts: Counts,
        failure: Option<ThreadFailure>,
    ) -> TrialResult {
        let failure = failure.map(|failure| self.explain(failure, workload.progress()));
        let reading = workload.meter().map(|meter| meter.reading(failure.is_some()));
        let flows = match self.trial.role {
            Role::Leader => {
                Flows::single(workload.counts(), peer_counts, reading.as_ref().map(Measured::from))
            }
            Role::Follower => Flows::single(peer_counts, workload.counts(), None),
        };
        let ThreadQueues { endpoint, remote, .. } = &self.threads[0];
        let fetches = self.trial.spec.op.fetches();
        TrialResult {
            local: endpoint.records()[0],
            remote: *remote,
            gpus: [endpoint.queues.regions().gpu_in_use(), self.remote_gpu.clone()],
            flows,
            gaps: workload.gaps().and_then(Gaps::measured),
            reading,
            numbered: true,
            inline: !fetches && endpoint.queues.fits_inline(0, self.trial.settings.size),
            failure,
        }
    }

    fn explain(&mut self, failure: ThreadFailure, progress: Progress) -> Error {
        let ThreadFailure { thread, mut error } = failure;
        let ThreadQueues { endpoint, remote, .. } = &mut self.threads[thread];
        // No attribute of a device says that it has only sends, so the first post does.
        if error.kind() == Kind::Unsupported && self.trial.spec.op != Op::Send {
            let device = endpoint.port.end().device;
            error = error.because(Finding::Lacks { device, feature: Feature::OneSided });
        }
        let error = session::with_events(error, &mut endpoint.queues);
        let failed = FailedRun {
            endpoint,
            remote: *remote,
            channel: Some(self.channel),
            role: self.trial.role,
            got: Progress { goal: None, ..progress },
        };
        failed.explain(error)
    }

    /// Adds what each lane has done, or else which of them were dead.
    fn with_lanes(
        &mut self,
        mut result: TrialResult,
        lanes: &mut Lanes<impl Workload, impl Workload>,
    ) -> Result<TrialResult> {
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
    place: LanePlace,
) -> Result<impl Workload + use<>> {
    let check = if settings.check { Check::BothWays } else { Check::Nothing };
    let payload = Payload::new(view, settings, run_as.role(), check, place.targets, place.number)?;
    let numbers = view.queues.completion_numbers().skip(view.first_qp).take(settings.qps as usize);
    let qps = QpIndex::new(numbers);
    let mut pingpong = Pingpong::new(view, payload, qps, 0)?;
    pingpong.gaps = session::gaps(view.queues)?;
    pingpong.take(run_as);
    Ok(pingpong.into_workload())
}
