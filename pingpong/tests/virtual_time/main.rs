//! Two workloads against each other, each on the real driver, in virtual time.

mod figures;
mod knocking;
mod lanes;
mod network;

use fastrand::Rng;
use network::{Cable, Channel, End, Sent};
use pingpong_core::diagnosis::{Kind, Result};
use pingpong_core::peer::Counts;
use pingpong_core::run::stream::{self, Numbered, Sender, Sink};
use pingpong_core::run::*;
use pingpong_core::settings::Op::{self, *};
use pingpong_core::settings::Settings;
use pingpong_core::settings::Transport::{self, Rc, Srq, Uc, Ud};
use pingpong_core::stall_limit::StallLimit;
use pingpong_core::verbs::{RemoteBuffer, WorkQueues};
use std::time::{Duration, Instant};

/// The default stall limit.
const LIMIT: Duration = Duration::from_secs(10);
const WARMUP: u64 = 7;
const SEGMENT: u32 = 256;
/// Where the counters start. Sequence numbers travel as 31 or 32 bits.
const FIRSTS: [u64; 3] = [0, (1 << 31) - 20, (1 << 32) - 20];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Pingpong,
    Watch,
    Stream(u32),
    /// A stream with no immediate data, as on iWARP.
    Marked(u32),
    Reliable(u32),
}

const MODES: [(Transport, Op, Mode); 24] = [
    (Rc, Send, Mode::Pingpong),
    (Rc, Write, Mode::Pingpong),
    (Rc, Write, Mode::Watch),
    (Srq, Send, Mode::Pingpong),
    (Srq, Write, Mode::Pingpong),
    (Rc, Send, Mode::Stream(9)),
    (Rc, Write, Mode::Stream(9)),
    (Rc, Read, Mode::Stream(1)),
    (Srq, Send, Mode::Stream(16)),
    (Srq, Write, Mode::Stream(5)),
    (Srq, Read, Mode::Stream(16)),
    (Rc, FetchAdd, Mode::Stream(1)),
    (Srq, CompareSwap, Mode::Stream(16)),
    (Uc, Send, Mode::Stream(1)),
    (Uc, Write, Mode::Stream(8)),
    (Ud, Send, Mode::Stream(1)),
    (Ud, Send, Mode::Stream(32)),
    (Uc, Send, Mode::Reliable(1)),
    (Ud, Send, Mode::Reliable(1)),
    (Ud, Send, Mode::Reliable(12)),
    (Rc, Send, Mode::Marked(2)),
    (Rc, Send, Mode::Marked(33)),
    (Rc, Write, Mode::Marked(2)),
    (Rc, Write, Mode::Marked(9)),
];

#[derive(Clone, Copy, Debug)]
enum Fault {
    None,
    /// The given side gets no more turns after this long, as under SIGSTOP.
    Stop(usize, Duration),
    Cancel(usize, Duration),
    CorruptDuplicates,
}

/// One run to simulate. Side 0 is the client, which leads.
#[derive(Clone, Copy, Debug)]
struct Case {
    seed: u64,
    settings: Settings,
    op: Op,
    mode: Mode,
    first: u64,
    length: RunLength,
    trouble: f64,
    cable: Option<Cable>,
    fault: Fault,
}

struct Outcome {
    /// The result, or `None` for a side that was stopped first.
    verdict: Option<Result<()>>,
    took: Duration,
    counts: Counts,
    peer_counts: Option<Counts>,
    reading: Option<Reading>,
    sent: Sent,
}

/// Returns every mode from every start, `seeds` times over.
fn cases(seeds: u64) -> impl Iterator<Item = (Case, Rng)> {
    let kinds = MODES.into_iter().flat_map(|mode| FIRSTS.map(|first| (mode, first)));
    kinds.cycle().zip(0..seeds * 3 * MODES.len() as u64).map(
        |(((transport, op, mode), first), seed)| {
            let first = if mode == Mode::Watch { 0 } else { first };
            let mut rng = Rng::with_seed(seed);
            let mut settings = Settings::new(transport);
            settings.qps = if transport == Srq { rng.u32(1..6) } else { 1 };
            settings.rx_depth = settings.qps + rng.u32(..20);
            settings.size = if op.is_atomic() { Op::ATOMIC_BYTES } else { rng.u32(1..900) };
            settings.check = rng.u8(..4) > 0;
            let case = Case {
                seed,
                settings,
                op,
                mode,
                first,
                length: RunLength::Count(rng.u64(40..120)),
                trouble: rng.f64() / 5.0,
                cable: None,
                fault: Fault::None,
            };
            (case, rng)
        },
    )
}

/// A supervisor that cancels the run at the given time, if there is one.
struct CancelAt(End, Option<Instant>);

impl Supervisor for CancelAt {
    fn has_cancelled(&self) -> bool {
        self.1.is_some_and(|time| self.0.now() >= time)
    }

    fn progress(&mut self, _: u64, _: Duration) {}
}

impl Case {
    /// Returns how many messages count as sent before the run.
    fn skipped(&self) -> u64 {
        let qps = if self.mode == Mode::Pingpong { self.settings.qps.into() } else { 1 };
        self.first / qps * qps
    }

    fn connect(&self, settings: Settings, send_depth: u32) -> ([End; 2], Box<Meter>) {
        let ends = network::connect(settings, send_depth, self.trouble, self.seed);
        ends[0].network().cable = self.cable;
        ends[0].network().arrived =
            matches!(self.fault, Fault::CorruptDuplicates).then(Default::default);
        let mut meter = Meter::new(self.skipped() + WARMUP, self.length, settings.qps as usize);
        meter.advance(self.skipped(), ends[0].now());
        (ends, meter)
    }

    fn targets(&self, end: &mut End, count: u32) -> Option<Targets> {
        if self.op == Send {
            return None;
        }
        let slots = end.add_slots(count, self.settings.size).unwrap();
        let targets =
            Targets { op: self.op, slots, remote: RemoteBuffer { address: 0, key: slots.region } };
        for index in self.first..self.first + u64::from(count) {
            let span = slots.span(index);
            let fill = |bytes: &mut [u8]| {
                if self.op.is_atomic() {
                    bytes.copy_from_slice(&targets.word_before(index).to_ne_bytes());
                } else if self.op == Read {
                    stream::fill_for_reading(span.slot.into(), bytes);
                }
            };
            end.write(span, fill).unwrap();
        }
        end.expose(slots, self.op);
        Some(targets)
    }

    fn run(&self) -> [Outcome; 2] {
        let settings = self.settings;
        let roles = [Role::Leader, Role::Follower];
        println!("{self:?}");
        match self.mode {
            Mode::Pingpong => {
                let (ends, meter) = self.connect(settings, 1);
                let [mut client, mut server] = [0, 1].map(|side| {
                    let end = &mut ends[side].clone();
                    let qps = QpIndex::new((0..settings.qps).map(|qp| [qp]));
                    let check = if settings.check { Check::BothWays } else { Check::Nothing };
                    let targets = self.targets(end, settings.qps);
                    let payload =
                        Payload::new(end, settings, roles[side], check, targets, None).unwrap();
                    let mut pingpong = Pingpong::new(end, payload, qps, 0).unwrap();
                    pingpong.skip(self.first / u64::from(settings.qps));
                    pingpong
                });
                client.take(RunAs::Leader(meter));
                server.take(RunAs::Follower);
                self.drive(ends, &mut client.workload(), &mut server.workload())
            }
            Mode::Watch => {
                let (ends, meter) = self.connect(settings, 1);
                let [mut client, mut server] = [(0, RunAs::Leader(meter)), (1, RunAs::Follower)]
                    .map(|(side, part)| {
                        let end = &mut ends[side].clone();
                        let targets = self.targets(end, 1).unwrap();
                        Watch::new(end, &settings, part, targets, None).unwrap()
                    });
                self.drive(ends, &mut client, &mut server)
            }
            Mode::Stream(window) | Mode::Marked(window) => {
                let mut layout = stream::StreamLayout::new(settings, self.op, window);
                if self.mode == Mode::Marked(window) {
                    layout = layout.without_immediates();
                }
                layout.first = self.first;
                let (ends, meter) = self.connect(settings, layout.depths().0);
                ends[0].network().is_lazy = self.mode == Mode::Marked(window);
                let [client, server] = [0, 1].map(|side| {
                    let end = &mut ends[side].clone();
                    let targets = self.targets(end, layout.targets());
                    Numbered::new(end, roles[side], layout, targets).unwrap()
                });
                self.drive(ends, &mut Sender::new(client, meter), &mut Sink::new(server))
            }
            Mode::Reliable(window) => {
                let mut layout = reliable::ReliableLayout::new(settings.size, SEGMENT, window);
                layout.first = self.first;
                let (ends, meter) = self.connect(settings, layout.depths().0);
                let [mut client, mut server] = [(0, RunAs::Leader(meter)), (1, RunAs::Follower)]
                    .map(|(side, part)| {
                        let end = &mut ends[side].clone();
                        reliable::ReliableChannel::new(end, &settings, part, layout).unwrap()
                    });
                self.drive(ends, &mut client, &mut server)
            }
        }
    }

    fn drive(
        &self,
        mut ends: [End; 2],
        client: &mut impl Workload,
        server: &mut impl Workload,
    ) -> [Outcome; 2] {
        let start = ends[0].now();
        let lag = Duration::from_micros(1 << (self.seed % 11));
        let mut channels = ends.clone().map(|end| Channel(end, lag));
        let mut supervisors = ends.clone().map(|end| CancelAt(end, None));
        if let Fault::Cancel(side, after) = self.fault {
            supervisors[side].1 = Some(start + after);
        }
        let mut drivers =
            channels.each_mut().map(|channel| Driver::new(Some(channel), StallLimit::default()));
        for (driver, supervisor) in drivers.iter_mut().zip(&mut supervisors) {
            driver.supervisor = Some(supervisor);
        }
        drivers[0].start(client, &mut ends[0]).unwrap();
        drivers[1].start(server, &mut ends[1]).unwrap();

        let mut running = [true; 2];
        let mut verdicts = [None, None];
        let mut took = [Duration::ZERO; 2];
        for turn in 0.. {
            assert!(turn < 1_000_000, "it never ends");
            let elapsed = ends[0].now() - start;
            if let Fault::Stop(side, after) = self.fault {
                running[side] &= elapsed < after;
            }
            for side in [0, 1] {
                if !(running[side] && ends[side].wakes()) {
                    continue;
                }
                let turned = match side {
                    0 => drivers[0].turn(client, &mut ends[0]),
                    _ => drivers[1].turn(server, &mut ends[1]),
                };
                if !matches!(turned, Ok(true)) {
                    running[side] = false;
                    verdicts[side] = Some(turned.map(drop));
                    took[side] = elapsed;
                }
            }
            if running == [false; 2] {
                break;
            }
            ends[0].network().advance(running);
        }
        [0, 1].map(|side| Outcome {
            verdict: verdicts[side].take(),
            took: took[side],
            counts: [client.counts(), server.counts()][side],
            peer_counts: drivers[side].peer_counts,
            reading: if side == 0 { client.meter() } else { server.meter() }
                .map(|meter| meter.reading(false)),
            sent: ends[side].sent(),
        })
    }

    /// Asserts that both sides pass, that each has the other's counts, and that every message is
    /// accounted for. Returns how many were measured, and the outcomes.
    fn passes(&self) -> (u64, [Outcome; 2]) {
        let outcomes = self.run();
        let [client, server] = &outcomes;
        for side in &outcomes {
            assert!(matches!(side.verdict, Some(Ok(()))), "{:?}", side.verdict);
        }
        let sent = client.counts.sent;
        let measured = client.reading.as_ref().unwrap().count;
        assert_eq!(measured, sent.saturating_sub(self.skipped() + WARMUP));
        assert_eq!(server.peer_counts.unwrap().sent, sent);
        assert_eq!(client.peer_counts, Some(server.counts));
        let resends = self.settings.caps().reliable;
        let unseen = self.op.fetches() || self.op == Write && !self.settings.check;
        match self.mode {
            Mode::Stream(_) | Mode::Marked(_) if resends && unseen => {
                assert_eq!(client.counts.received, sent)
            }
            Mode::Stream(window) => {
                let arrivals = server.counts.received + server.counts.duplicates;
                assert_eq!(arrivals + client.sent.lost, sent + client.sent.duplicated);
                assert!(
                    server.counts.received <= sent
                        && server.counts.duplicates <= client.sent.duplicated
                );
                if window == 1 {
                    let echoes = client.counts.received - self.first + client.counts.duplicates;
                    assert_eq!(
                        echoes + server.sent.lost,
                        server.counts.sent + server.sent.duplicated
                    );
                }
            }
            _ => assert_eq!(server.counts.received, sent),
        }
        (measured, outcomes)
    }
}

#[test]
fn every_message_is_accounted_for_whatever_the_link_does() {
    let mut seen = [0; 4];
    for (case, _) in cases(8) {
        let (measured, [client, server]) = case.passes();
        assert!(matches!(case.length, RunLength::Count(count) if count == measured));
        let Counts { duplicates, reordered, .. } = server.counts;
        let counted = [client.sent.lost, duplicates, reordered, client.counts.retransmits];
        seen = [0, 1, 2, 3].map(|kind| seen[kind] + counted[kind]);
    }
    assert!(seen.iter().all(|&count| count > 500), "{seen:?}");
}

#[test]
fn on_a_sound_link_nothing_is_lost_and_the_samples_are_round_trips() {
    for (case, _) in cases(2) {
        let (_, [client, server]) = Case { trouble: 0.0, ..case }.passes();
        let Counts { duplicates, reordered, .. } = server.counts;
        assert_eq!([client.sent.lost, duplicates, reordered, client.counts.retransmits], [0; 4]);
        let times = client.reading.unwrap().round_trips;
        assert_eq!(
            times.is_some(),
            matches!(case.mode, Mode::Pingpong | Mode::Watch | Mode::Stream(1) | Mode::Reliable(1))
        );
        // Each way takes from 1 to 30 microseconds, and so does each completion.
        assert!(times.is_none_or(|times| times.min >= 2_000 && times.max < 120_000));
    }
}

#[test]
fn a_peer_that_stops_meets_the_limit_and_never_passes_for_finished() {
    let mut stalls = 0;
    for (case, mut rng) in cases(3) {
        let stopped = rng.usize(..2);
        let full_run = case.run()[0].took;
        let after = full_run.mul_f64(rng.f64());
        let outcomes = Case { fault: Fault::Stop(stopped, after), ..case }.run();
        let survivor = &outcomes[1 - stopped];
        match survivor.verdict.as_ref().unwrap() {
            Ok(()) => assert!(survivor.peer_counts.is_some()),
            Err(error) => {
                assert_eq!(error.kind(), Kind::Stalled);
                let took = survivor.took;
                let slack = Duration::from_secs(3);
                assert!(took >= LIMIT && took <= full_run + LIMIT + slack, "{took:?}");
                stalls += 1;
            }
        }
    }
    assert!(stalls > 100, "{stalls}");
}

#[test]
fn a_link_that_loses_everything_stalls_both_sides() {
    for (case, _) in cases(1).filter(|(case, _)| !case.settings.caps().reliable) {
        let length = RunLength::Count(1000);
        for side in (Case { trouble: 1.0, length, ..case }).run() {
            assert_eq!(side.verdict.unwrap().unwrap_err().kind(), Kind::Stalled);
        }
    }
}

#[test]
fn a_checked_run_finds_corruption_in_a_duplicate_that_it_drops() {
    for (mut case, _) in cases(3).filter(|(case, _)| !case.settings.caps().reliable) {
        case.settings.check = true;
        case.trouble = 0.2;
        let verdicts = Case { fault: Fault::CorruptDuplicates, ..case }.run().map(|it| it.verdict);
        let mut errors = verdicts.iter().flatten().filter_map(|verdict| verdict.as_ref().err());
        assert!(errors.any(|error| error.kind() == Kind::Corrupt), "{verdicts:?}");
    }
}

#[test]
fn a_duration_or_a_cancellation_on_either_side_ends_both_with_figures() {
    let soon = Duration::from_millis(2);
    let hour = RunLength::Time(Duration::from_secs(3600));
    for (case, mut rng) in cases(1) {
        let (_, [client, _]) = Case { length: RunLength::Time(soon), ..case }.passes();
        assert!(client.reading.unwrap().elapsed >= soon);
        let fault = Fault::Cancel(rng.usize(..2), soon);
        let (_, [client, _]) = Case { length: hour, fault, ..case }.passes();
        assert!(client.took < Duration::from_secs(5), "{:?}", client.took);
    }
}

#[test]
fn the_first_packets_are_those_of_the_release() {
    let first = |wanted: Mode| {
        let (case, _) = cases(1).find(|(case, _)| case.mode == wanted).unwrap();
        case.run()[0].sent.first.clone().unwrap()
    };
    let (ack, segment) = first(Mode::Reliable(1));
    assert_eq!(ack, Some(0xffff_ff9c));
    assert_eq!(segment[..8], [0xff, 0xff, 0xff, 0x9c, 0, 0, 0, 0x63]);
    assert_eq!(first(Mode::Stream(32)).0, Some(0));
}
