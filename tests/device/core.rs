//! The core as other code calls it, within this process.

use crate::support::*;
use pingpong_core::diagnosis::{Kind, Result};
use pingpong_core::measure::{Limits, LocalPorts, Request, TestSpec, measure};
use pingpong_core::run::RunLength;
use pingpong_core::session::LocalEndpoint;
use pingpong_core::settings::{LocalOptions, Memory, Op, Settings, Transport};
use pingpong_core::verbs::*;
use std::iter::once;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

fn local() -> LocalOptions {
    LocalOptions { device: Some(DEVICE.name.clone()), ..LocalOptions::default() }
}

fn settings(transport: Transport) -> Settings {
    Settings { events: true, ..Settings::new(transport) }
}

fn regions(memory: Memory, size: u32, rights: Rights) -> Result<Regions> {
    let adapter = pingpong_core::host::open(Some(&DEVICE.name)).unwrap();
    Regions::new(&adapter, memory)?.begin(Slots::new(0, 1, size), 7, rights)
}

fn connect_to_itself(side: &mut LocalEndpoint) {
    let settings = side.settings;
    let source = side.port.source();
    let remote = side.records()[0];
    let to = Destination::new(settings, source, remote.psn, remote);
    side.queues.connect(0, &to).unwrap();
}

fn request(span: Span, operation: Operation) -> SendRequest {
    SendRequest { tag: 0, span, operation, immediate: None }
}

fn panics(action: impl FnOnce() -> Result<()>) -> bool {
    catch_unwind(AssertUnwindSafe(|| action().unwrap())).is_err()
}

/// Returns whether we may read the slot, and whether we may write it.
fn access(queues: &mut Queues, span: Span) -> [bool; 2] {
    [!panics(|| queues.read(span, |_, _: &[u8]| Ok(()))), !panics(|| queues.write(span, |_| ()))]
}

#[test]
fn memory_is_out_of_reach_until_its_completion_is_taken() {
    let mut side = LocalEndpoint::open(local(), settings(Transport::Rc)).unwrap();
    connect_to_itself(&mut side);
    let queues = &mut side.queues;
    let slots = queues.add_slots(4, 1000).unwrap();
    let spans = [0, 1, 2, 3].map(|index| slots.span(index));
    queues.receive(0, spans[0]).unwrap();
    queues.receive_unread(0, 1).unwrap();
    queues.send(0, spans[1..3].iter().map(|&span| request(span, Operation::Send))).unwrap();
    let expected = [[false, false], [true, false], [true, false], [true, true]];
    assert_eq!(spans.map(|span| access(queues, span)), expected);

    let mut taken = 0;
    wait_until("both have arrived, and their list has completed", || {
        for position in 0..queues.poll().unwrap() {
            // Taking a completion a second time releases nothing more.
            assert!(queues.completion(position).is_ok() && queues.completion(position).is_ok());
            taken += 1;
        }
        taken == 3
    });
    assert_eq!(spans.map(|span| access(queues, span)), [[true; 2]; 4]);
    assert_eq!(access(queues, Span::first_payload(&side.settings)), [false; 2]);
    assert_eq!(access(queues, Span { length: 1001, ..spans[3] }), [false; 2]);
}

#[test]
fn a_last_byte_is_set_only_where_the_device_does_not_write() {
    let queues = &mut LocalEndpoint::open(local(), settings(Transport::Rc)).unwrap().queues;
    let slots = queues.add_slots(2, 8).unwrap();
    queues.receive(0, slots.span(0)).unwrap();
    let refused = [slots.span(0), slots.span(1).first(0), slots.span(1)]
        .map(|span| catch_unwind(AssertUnwindSafe(|| queues.set_last_byte(span, 7))).is_err());
    assert_eq!(refused, [true, true, false]);
    let last_is_set = |_, bytes: &[u8]| {
        assert_eq!(bytes[7], 7);
        Ok(())
    };
    queues.read(slots.span(1), last_is_set).unwrap();
}

#[test]
fn what_a_provider_would_crash_on_never_reaches_it() {
    let mut side = LocalEndpoint::open(local(), settings(Transport::Ud)).unwrap();
    let span = Span::first_payload(&side.settings);
    assert!(side.queues.send(0, once(request(span, Operation::Send))).is_err());
    connect_to_itself(&mut side);
    assert!(side.queues.send_prepared(0).is_err());
    let write = Operation::Write(RemoteBuffer { address: 8, key: 0 });
    assert!(side.queues.send(0, once(request(span, write))).is_err());
    side.queues.prepare(0, request(span, Operation::Send), 1).unwrap();
    assert!(catch_unwind(AssertUnwindSafe(|| connect_to_itself(&mut side))).is_err());
    side.queues.send_prepared(0).unwrap();
}

#[test]
fn a_region_over_all_memory_is_never_opened_to_the_peer() {
    let regions = regions(Memory::ImplicitOnDemand, 4096, Rights::NONE);
    assert_eq!(regions.is_ok(), DEVICE.report["flags"]["-O"] == true);
    let refusal = regions.and_then(|mut regions| regions.add(1, 64, Op::Write)).unwrap_err();
    let has_it = DEVICE.report["flags"]["-O"] == true;
    let expected = if has_it { "would open all memory" } else { "ibv_reg_mr failed" };
    assert!(refusal.summary().contains(expected), "{refusal}");
}

/// Opens queues whose first slot has this size and these rights.
fn queues_with(size: u32, rights: Rights) -> Queues {
    let shape = pingpong_core::endpoint::queue_shape(Op::Send, 1, &settings(Transport::Rc));
    Queues::create(regions(Memory::Pinned, size, rights).unwrap(), shape).unwrap()
}

#[test]
fn where_reads_land_on_iwarp_is_the_peers_to_write() {
    let queues = &mut queues_with(64, Rights { sink: true, ..Rights::NONE });
    let later = queues.add_slots(1, 64).unwrap();
    for span in [Slots::new(0, 1, 64).span(0), later.span(0)] {
        assert_eq!(access(queues, span), [true, false]);
    }
}

#[test]
fn a_region_that_ends_within_a_word_is_read_within_its_memory() {
    let queues = &mut queues_with(9, Rights::NONE.and(Op::Write));
    let is_whole = |_, bytes: &[u8]| {
        assert_eq!(bytes, [7; 9]);
        Ok(())
    };
    queues.read(Slots::new(0, 1, 9).span(0), is_whole).unwrap();
}

#[test]
fn a_later_run_gets_an_earlier_ones_buffers_refilled_and_with_no_other_rights() {
    let begin = |regions: Regions| regions.begin(Slots::new(0, 1, 64), 7, Rights::NONE).unwrap();
    let mut regions = regions(Memory::Pinned, 64, Rights::NONE).unwrap();
    let slots = regions.add(2, 64, Op::Write).unwrap();
    let first_name = regions.remote_name(slots);
    regions.write(slots.span(1), |bytes| bytes.fill(9)).unwrap();

    regions.retire(1 << 20);
    let mut regions = begin(regions);
    let for_reads = regions.add(2, 64, Op::Read).unwrap();
    let for_writes = regions.add(2, 64, Op::Write).unwrap();
    assert_ne!(regions.remote_name(for_reads), first_name);
    assert_eq!(regions.remote_name(for_writes), first_name);
    let is_blank = |_, bytes: &[u8]| {
        assert_eq!(bytes, [0; 64]);
        Ok(())
    };
    regions.read(for_writes.span(1), is_blank).unwrap();

    // Only the first slot fits, so the next run's slots are new.
    regions.retire(100);
    let mut regions = begin(regions);
    let slots = regions.add(2, 64, Op::Write).unwrap();
    assert_ne!(regions.remote_name(slots), first_name);
}

#[test]
fn a_measurement_returns_its_rows_and_its_verdict() {
    let handlers = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:\t")).unwrap();
        u64::from_str_radix(caught, 16).unwrap() & 1 << (libc::SIGINT - 1)
    };
    let adapter = pingpong_core::host::open(Some(&DEVICE.name)).unwrap();
    let (_server, tcp_port) = serve(tool("rc --forever").on_device());
    let sweep = |max_p99, cancelled| {
        let spec = TestSpec {
            sizes: vec![8, 16, 32],
            length: RunLength::Count(20),
            ..TestSpec::pingpong(settings(Transport::Rc))
        };
        let limits = Limits { max_p99: Some(max_p99), ..Limits::default() };
        let request = Request { limits, ..Request::new("localhost", spec) };
        let local = LocalOptions { tcp_port, ..local() };
        let ports = LocalPorts { adapters: std::slice::from_ref(&adapter), local: &local };
        let measured = measure(ports, &request, &AtomicBool::new(cancelled), &mut ());
        let rows: Vec<_> = measured.rows.iter().map(|row| (row.setup.size, row.iters)).collect();
        (rows, measured.verdict.err().map(|error| (error.kind(), error.diagnoses().len())))
    };
    let whole = vec![(8, 20), (16, 20), (32, 20)];
    let minute = Duration::from_secs(60);
    assert_eq!(sweep(minute, false), (whole.clone(), None));
    assert_eq!(sweep(Duration::from_nanos(1), false), (whole, Some((Kind::Limit, 3))));
    assert_eq!(sweep(minute, true), (vec![(8, 0)], Some((Kind::Limit, 2))));
    assert_eq!(handlers(), 0);
}
