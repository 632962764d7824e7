//! The figures, against a cable whose rate, delay and outage are known.

use super::*;

/// Returns every mode, on a cable that its window can fill.
fn on_cables() -> impl Iterator<Item = (Case, Cable, Rng)> {
    let cases = cases(1).filter(|(case, _)| case.first == 0);
    cases.map(|(mut case, mut rng)| {
        let delay = Duration::from_micros(rng.u64(5..50));
        let cable = Cable { bytes_per_s: 1e5 + 2e5 * rng.f64(), delay, outage: Default::default() };
        if !case.op.is_atomic() {
            case.settings.size = rng.u32(100..240);
        }
        (Case { trouble: 0.0, length: RunLength::Time(Duration::from_secs(4)), ..case }, cable, rng)
    })
}

fn reading(case: Case, cable: Cable) -> Reading {
    let [client, _] = Case { cable: Some(cable), ..case }.run();
    assert!(matches!(client.verdict, Some(Ok(()))), "{:?}", client.verdict);
    client.reading.unwrap()
}

#[test]
fn a_rate_is_the_cables_and_a_round_trip_is_no_shorter_than_it_allows() {
    for (case, cable, _) in on_cables() {
        let Reading { count, elapsed, round_trips, silences } = reading(case, cable);
        let size = f64::from(case.settings.size);
        let share = count as f64 * size / elapsed.as_secs_f64() / cable.bytes_per_s;
        assert!(share <= 1.01 && silences.outages_if_lossy().seconds == 0.0, "{share} {cable:?}");
        let Some(times) = round_trips else {
            // A reliable segment has a header of 8 bytes.
            assert!(share >= 0.9, "{share} {cable:?}");
            continue;
        };
        let crossings = if case.op.fetches() { 1.0 } else { 2.0 };
        let least_ns =
            1e9 * (2.0 * cable.delay.as_secs_f64() + crossings * size / cable.bytes_per_s);
        let queued = f64::from(case.settings.qps);
        assert!(times.min as f64 >= 0.998 * least_ns, "{} {least_ns}", times.min);
        assert!(times.p50 as f64 <= 1.1 * least_ns * queued, "{} {least_ns}", times.p50);
    }
}

#[test]
fn an_outage_is_measured_wherever_it_falls() {
    for (case, cable, mut rng) in on_cables() {
        for at_ms in [0, rng.u64(1..20), rng.u64(500..2000)] {
            let length = Duration::from_millis(rng.u64(600..1800));
            let cable = Cable { outage: (Duration::from_millis(at_ms), length), ..cable };
            let silences = reading(case, cable).silences;
            let window = match case.mode {
                Mode::Stream(window) | Mode::Marked(window) | Mode::Reliable(window) => window,
                _ => case.settings.qps,
            };
            // Some messages arrive as the outage begins, and a dead link is tried every 0.2 s.
            let message_s = f64::from(case.settings.size) / cable.bytes_per_s;
            let most = length.as_secs_f64() + 0.21 + message_s * f64::from(4 * window + 8);
            let least = length.as_secs_f64() - 2.0 * message_s;
            for found in [silences.longest().unwrap().seconds, silences.outages().seconds] {
                assert!((least..most).contains(&found), "{found} {cable:?}");
            }
        }
    }
}

/// With a plain peer each side stops at its count, though some QPs are then within a round trip.
#[test]
fn a_plain_run_on_several_qps_counts_every_round_trip() {
    const EXCHANGES: u64 = 40;
    for (mut case, _) in cases(20).filter(|(case, _)| case.mode == Mode::Pingpong) {
        case.settings.check = false;
        let settings = case.settings;
        let ends = network::connect(settings, 1, 0.0, case.seed);
        let plain = |mut end: End, role| {
            let payload = Payload::new(&mut end, settings, role, Check::Nothing, None, None);
            let qps = QpIndex::new((0..settings.qps).map(|qp| [qp]));
            let mut pingpong = Pingpong::new(&mut end, payload.unwrap(), qps, 0).unwrap();
            pingpong.extend(EXCHANGES);
            pingpong
        };
        let mut client = plain(ends[0].clone(), Role::Leader);
        let mut server = plain(ends[1].clone(), Role::Follower);
        client.meter = Some(Meter::new(0, RunLength::Count(EXCHANGES), settings.qps as usize));
        let [client, _] = case.drive(ends, &mut client.workload(), &mut server.workload());
        assert!(matches!(client.verdict, Some(Ok(()))), "{:?}", client.verdict);
        assert_eq!(client.reading.unwrap().count, EXCHANGES, "{case:?}");
    }
}
