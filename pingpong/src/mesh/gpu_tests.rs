//! The tests that compare a port's writes from GPU memory with those from host memory.

use super::fabric::Fabric;
use super::packing;
use super::samples::{GpuTest, median};
use super::schedule::{PortId, PortPair};
use std::collections::HashMap;

/// In one batch of tests, a port meets this many peers, or fewer of them again.
pub const TESTS_OF_A_BATCH: usize = 3;

/// A port's median rates in Mbit/s, first for its own writes and then for writes to it.
pub struct GpuRates {
    pub on_host: [Option<f32>; 2],
    pub on_gpu: [Option<f32>; 2],
}

impl GpuRates {
    pub fn of(tests: &[GpuTest]) -> Self {
        Self {
            on_host: [0, 1]
                .map(|way| median(tests.iter().filter_map(|test| test.on_host[way].mbit_per_s))),
            on_gpu: [0, 1]
                .map(|way| median(tests.iter().filter_map(|test| test.timed()?[way].mbit_per_s))),
        }
    }
}

/// Returns the tests of one port, from those of all ports in their order.
pub fn of_port(tests: &[GpuTest], port: PortId) -> &[GpuTest] {
    let first = tests.partition_point(|test| test.ends[0] < port);
    &tests[first..tests.partition_point(|test| test.ends[0] <= port)]
}

pub fn has_gpu(fabric: &Fabric, port: PortId) -> bool {
    fabric.facts(port).is_some_and(|facts| facts.gpu.is_some())
}

/// Pairs each port that `is_wanted` with the next healthy ports of its rail. Two ports with one GPU
/// take turns, as they would slow each other.
pub fn rounds(
    fabric: &Fabric,
    is_wanted: impl Fn(PortId) -> bool,
    is_healthy: impl Fn(PortId) -> bool,
) -> Vec<Vec<PortPair>> {
    let mut pairs = Vec::new();
    for turn in 0..TESTS_OF_A_BATCH {
        for rail in &fabric.rails {
            for (at, &port) in rail.iter().enumerate().filter(|&(_, &port)| is_wanted(port)) {
                let others = rail[at + 1..].iter().chain(&rail[..at]).copied();
                let peer = others.filter(|&peer| is_healthy(peer)).cycle().nth(turn);
                pairs.extend(peer.map(|peer| [port, peer]));
            }
        }
    }
    let ports = fabric.ports.len();
    let mut first_user = HashMap::new();
    let gpu_of = |port: PortId| {
        let address = fabric.facts(port).and_then(|facts| Some(&facts.gpu.as_ref()?.address));
        *first_user.entry((fabric.port(port).host, address)).or_insert(port) as usize
    };
    let gpus: Vec<_> = fabric.port_ids().map(gpu_of).collect();
    packing::pack_by(2 * ports, &pairs, |[own, peer]| {
        [own as usize, peer as usize, ports + gpus[own as usize]]
    })
}

#[test]
fn each_gpu_is_tested_often_enough_and_never_twice_at_once() {
    for hosts in 2..8 {
        let fabric = super::tests::gpus::fabric_with_gpus(hosts, 4);
        let rounds = rounds(&fabric, |_| true, |_| true);
        for round in &rounds {
            let gpus =
                round.iter().map(|ends| (fabric.port(ends[0]).host, fabric.port(ends[0]).rail / 2));
            assert_eq!(gpus.collect::<std::collections::HashSet<_>>().len(), round.len());
        }
        let tests = |port| rounds.iter().flatten().filter(|ends| ends[0] == port).count();
        assert!(fabric.port_ids().all(|port| tests(port) == 3) && rounds.len() <= 16, "{hosts}");
    }
}
