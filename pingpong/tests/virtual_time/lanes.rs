//! Several QPs in both directions.

use super::*;
use pingpong_core::peer::LaneCounts;

const EACH_WAY: usize = 3;

/// Returns the cases that stream sends, with their windows.
fn streams(seeds: u64) -> impl Iterator<Item = (Case, u32, Rng)> {
    cases(seeds).filter_map(|(case, rng)| match case.mode {
        Mode::Stream(window @ 2..) if case.op == Send => Some((case, window, rng)),
        _ => None,
    })
}

/// Returns each side's outcome, and its share of each lane.
fn run(
    case: &Case,
    window: u32,
    warmup: u64,
    dead_qp: Option<usize>,
) -> [(Outcome, Vec<LaneCounts>); 2] {
    let sides = run_with(case, window, [warmup; 2], dead_qp, |_| {});
    sides.map(|(outcome, mut lanes)| (outcome, lanes.lane_counts()))
}

fn run_with(
    case: &Case,
    window: u32,
    warmups: [u64; 2],
    dead_qp: Option<usize>,
    mut prepare: impl FnMut(&mut Lanes<Sender, Sink>),
) -> [(Outcome, Lanes<Sender, Sink>); 2] {
    println!("{case:?}");
    let layout = stream::StreamLayout::new(case.settings, Send, window);
    let qps = case.settings.qps as usize;
    let ends = network::connect(case.settings, layout.depths().0, case.trouble, case.seed);
    ends[0].network().dead_qp = dead_qp;
    let [mut client, mut server] = [0, 1].map(|side| {
        let end = &mut ends[side].clone();
        let lanes_of = |side: usize| side * EACH_WAY..(side + 1) * EACH_WAY;
        let mut total = Meter::new(warmups[side] * EACH_WAY as u64, case.length, qps);
        total.held = true;
        let mut meters = total.split(EACH_WAY as u64, qps);
        let messages = |lane: &mut Lane<End>, number, role| {
            Numbered::new(lane, role, layout.in_lane(Some(number)), None)
        };
        let leading = LaneGroup::new(end, lanes_of(side), qps, |lane, number| {
            Ok(Sender::new(messages(lane, number, Role::Leader)?, meters.next().unwrap()))
        });
        let following = LaneGroup::new(end, lanes_of(1 - side), qps, |lane, number| {
            messages(lane, number, Role::Follower).map(Sink::new)
        });
        let numbers = QpIndex::new((0..(2 * EACH_WAY * qps) as u32).map(|qp| [qp]));
        Lanes::new(leading.unwrap(), following.unwrap(), numbers, Some(total))
    });
    prepare(&mut client);
    prepare(&mut server);
    let [first, second] = case.drive(ends, &mut client, &mut server);
    [(first, client), (second, server)]
}

#[test]
fn every_message_of_every_lane_is_accounted_for() {
    for (case, window, _) in streams(4) {
        let sides = run(&case, window, WARMUP, None);
        for (side, (outcome, lane_counts)) in sides.iter().enumerate() {
            assert!(matches!(outcome.verdict, Some(Ok(()))), "{:?}", outcome.verdict);
            let total = |lane_counts: &[LaneCounts]| -> Counts {
                lane_counts[side * EACH_WAY..][..EACH_WAY].iter().map(|share| share.counts).sum()
            };
            let led = total(lane_counts);
            let followed = total(&sides[1 - side].1);
            assert_eq!(case.length, RunLength::Count(led.sent - WARMUP * EACH_WAY as u64));
            assert_eq!(
                followed.received + followed.duplicates + outcome.sent.lost_payloads,
                led.sent + outcome.sent.duplicated_payloads
            );
        }
    }
}

#[test]
fn one_dead_qp_stalls_the_run() {
    for (case, window, mut rng) in streams(1).filter(|one| !one.0.settings.caps().reliable) {
        let case = Case { length: RunLength::Count(3000), ..case };
        let dead = rng.usize(..2 * EACH_WAY);
        let (leader, _) = &run(&case, window, 0, Some(dead))[dead / EACH_WAY];
        assert_eq!(leader.verdict.as_ref().unwrap().as_ref().unwrap_err().kind(), Kind::Stalled);
    }
}

#[test]
fn a_qp_that_never_gets_warm_does_not_hold_up_the_others() {
    for (case, window, _) in streams(1).filter(|one| !one.0.settings.caps().reliable) {
        let case = Case { length: RunLength::Time(Duration::from_millis(5)), trouble: 0.0, ..case };
        let [(leader, lane_counts), _] = run(&case, window, 500, Some(0));
        assert!(matches!(leader.verdict, Some(Ok(()))), "{:?}", leader.verdict);
        let measured =
            lane_counts[..EACH_WAY].iter().map(|share| share.measured.unwrap().count > 0);
        assert_eq!(measured.collect::<Vec<_>>(), [false, true, true]);
    }
}

#[test]
fn threads_begin_to_measure_together() {
    let (case, window, _) = streams(1).find(|(case, ..)| case.settings.transport == Rc).unwrap();
    let case = Case { trouble: 0.0, ..case };
    // The two sides stand for two threads, of which one has a far longer warm-up.
    let skew = |prepare: &mut dyn FnMut(&mut Lanes<Sender, Sink>)| {
        let starts = run_with(&case, window, [1, 1000], None, prepare).map(|(_, mut lanes)| {
            let meter = lanes.meter().unwrap();
            meter.now().unwrap() - meter.elapsed()
        });
        starts[0].max(starts[1]) - starts[0].min(starts[1])
    };
    let mut shares = SharedWarmUp::of(2);
    let together = skew(&mut |lanes| lanes.share_warm_up(shares.next().unwrap()));
    let apart = skew(&mut |_| {});
    let bound = Duration::from_micros(200);
    assert!(together <= bound && apart > 5 * bound, "{together:?} {apart:?}");
}

#[test]
fn a_side_whose_requests_complete_still_notices_that_its_peer_has_stopped() {
    let (case, ..) = streams(1).find(|(case, ..)| case.settings.transport == Rc).unwrap();
    let settings = Settings { check: false, ..case.settings };
    let layout = stream::StreamLayout::new(settings, Write, 4);
    let cable =
        Cable { bytes_per_s: 1e6, delay: Duration::from_millis(1), outage: Default::default() };
    for stopped in [0, 1] {
        let case = Case { op: Write, fault: Fault::Stop(stopped, Duration::from_secs(20)), ..case };
        let ends = network::connect(settings, layout.depths().0, 0.0, 0);
        ends[0].network().cable = Some(cable);
        let [mut client, mut server] = [0, 1].map(|side| {
            let end = &mut ends[side].clone();
            let targets = case.targets(end, 1);
            let mut total = Meter::new(0, RunLength::Time(Duration::from_secs(100)), 1);
            let mut meters = total.split(1, 1);
            let leading = LaneGroup::new(end, side..side + 1, 1, |lane, _| {
                Ok(Sender::new(
                    Numbered::new(lane, Role::Leader, layout, targets)?,
                    meters.next().unwrap(),
                ))
            });
            let following = LaneGroup::new(end, 1 - side..2 - side, 1, |lane, _| {
                Numbered::new(lane, Role::Follower, layout, targets).map(Sink::new)
            });
            Lanes::new(
                leading.unwrap(),
                following.unwrap(),
                QpIndex::new((0..2).map(|qp| [qp])),
                Some(total),
            )
        });
        let survivor = &case.drive(ends, &mut client, &mut server)[1 - stopped];
        assert_eq!(survivor.verdict.as_ref().unwrap().as_ref().unwrap_err().kind(), Kind::Stalled);
        assert!((29..=31).contains(&survivor.took.as_secs()), "{:?}", survivor.took);
    }
}
